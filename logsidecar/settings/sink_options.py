"""Every option of a sink, once: `SINK__<OPTION>` or `SINK_<NAME>__<OPTION>`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from logsidecar.globs import Globs
from logsidecar.settings import values
from logsidecar.settings.declaring import declared, option
from logsidecar.settings.times import parse_time
from logsidecar.units import KIB, MIB

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*[=:](.*)", re.ASCII)
# A comma starts a header only before a name, so that `Accept=a/b, c/d` stays whole.
_BETWEEN_HEADERS = re.compile(r"\n|,(?=\s*(?:[\w.-]+\s*[=:]|$))")


def _header_value(text: str) -> str:
    if not text.isprintable():
        raise ValueError("one line of printable text")
    return text


def parse_headers(text: str, between: re.Pattern[str] = _BETWEEN_HEADERS) -> dict[str, str]:
    headers = {}
    for item in filter(None, map(values.clean, between.split(text))):
        match = _HEADER.fullmatch(item)
        if not match:
            raise ValueError("headers as name=value, separated by commas or line ends")
        headers[match[1]] = _header_value(values.clean(match[2]))
    return headers


def _start(text: str) -> str:
    """A time stays text, since it depends on TIMEZONE and on when the sink is new."""
    if values.word(text) in ("oldest", "now"):
        return values.word(text)
    try:
        parse_time(text, UTC, datetime.now(UTC))
    except ValueError as accepted:
        raise ValueError(f"oldest, now, {accepted}") from None
    return text


def _batch_bytes(text: str) -> int:
    size = values.size(text)
    if not KIB <= size <= 256 * MIB:
        raise ValueError("a size from 1KiB to 256MiB")
    return size


def _timeout(text: str) -> float:
    if not (seconds := values.duration(text)):
        raise ValueError("a duration above 0, such as 30s")
    return seconds


def _omitted(text: str) -> frozenset[str]:
    names = frozenset(values.items(text))
    if names & {"time", "message"} or any(re.search(r"\s|.\*|\*.", name) for name in names):
        raise ValueError("names of fields other than time and message, separated by commas, or *")
    return names


def _region(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+", text):
        raise ValueError("an AWS region, such as eu-west-1")
    return text


@dataclass(frozen=True)
class SinkOptions:
    start: str | None = option(
        _start,
        "Where a new sink begins: oldest, a time, a duration ago, or now (the default for stdout "
        "following on a terminal).",
    )
    include: Globs | None = option(values.globs, "Send only these files.")
    exclude: Globs | None = option(values.globs, "Do not send these files.")
    level: str | None = option(values.level, "Send this level and above. No level counts as info.")
    match: re.Pattern[str] | None = option(
        values.regex, "Send only records that match this regular expression."
    )
    drop: re.Pattern[str] | None = option(
        values.regex, "Do not send records that match this regular expression."
    )
    deduplicate: bool | None = option(
        values.switch, "Leave out the copies that Ray writes of a worker's lines.", "false"
    )
    repeats: float | None = option(
        values.duration, "Send a repeating line or cycle once, then its count this often."
    )
    rate_limit: int | None = option(values.count, "Most records a second from one file.")
    redact: bool | None = option(
        values.switch, "Mask bearer tokens, cloud keys and passwords in URLs.", "false"
    )
    redact_pattern: re.Pattern[str] | None = option(
        values.regex, "Mask what matches this regular expression.", secret=True
    )
    omit: frozenset[str] | None = option(
        _omitted, "Leave these fields out. * keeps only time and message."
    )
    keep_json: bool | None = option(
        values.switch, "Send a JSON line whole, as the message.", "false"
    )
    format: str | None = option(
        values.choice("text", "json", "protobuf", "ecs"),
        "text or json for stdout and files; protobuf or json for OTLP; json or ecs for OpenSearch.",
    )
    compress: str | None = option(values.choice("gzip", "none"), "gzip or none.")
    batch_bytes: int | None = option(_batch_bytes, "Most log text in one request or upload.")
    batch_wait: float | None = option(values.duration, "How long to wait for a batch to fill.")
    timeout: float | None = option(_timeout, "How long to wait for an answer. Default: 30s.")
    headers: dict[str, str] | None = option(
        parse_headers, "Extra HTTP headers, name=value,...", secret=True
    )
    headers_file: Path | None = option(values.path, "File with extra HTTP headers, one a line.")
    content_type: str | None = option(_header_value, "Content-Type of requests.")
    token: str | None = option(
        _header_value, "Bearer token, Splunk's token or Datadog's API key.", secret=True
    )
    token_file: Path | None = option(values.path, "File with that token.")
    username: str | None = option(str, "User for basic authentication or SASL.")
    password: str | None = option(
        values.password, "Password for basic authentication or SASL.", secret=True
    )
    password_file: Path | None = option(values.path, "File with that password.")
    ca_file: Path | None = option(values.path, "Certificates of a private CA.")
    cert_file: Path | None = option(
        values.path, "Client certificate, with its key unless KEY_FILE is set."
    )
    key_file: Path | None = option(values.path, "Key of the client certificate.")
    tls_verify: bool | None = option(values.switch, "false accepts any server's certificate.")
    tenant: str | None = option(_header_value, "Loki: the tenant, sent as X-Scope-OrgID.")
    restamp_after: float | None = option(
        values.duration, "Loki: file older records under the present time; 0 is never. Default: 6d."
    )
    endpoint: str | None = option(
        str, "Object storage, CloudWatch and OTLP: another server's URL.", secret=True
    )
    sigv4: bool | None = option(values.switch, "OpenSearch: sign requests for AWS.", "false")
    aws_service: str | None = option(
        values.choice("es", "aoss"), "OpenSearch: es or aoss, if the host's name does not say."
    )
    region: str | None = option(_region, "CloudWatch and Amazon OpenSearch: the AWS region.")
    log_stream: str | None = option(str, "CloudWatch: the log stream. Default: the pod or host.")
    shared_key: str | None = option(values.password, "Forward: the shared key.", secret=True)
    shared_key_file: Path | None = option(values.path, "File with that key.")
    tls: bool | None = option(
        values.switch, "Kafka and Forward: use TLS. A certificate option implies it."
    )
    idempotence: bool | None = option(
        values.switch, "Kafka: false is for a broker without idempotent producers.", "true"
    )
    sasl: str | None = option(
        values.choice("plain", "scram-sha-256", "scram-sha-512", "oauthbearer"),
        "Kafka: plain, scram-sha-256, scram-sha-512 or oauthbearer.",
    )


SINK_OPTIONS = declared(SinkOptions)
