"""Every option of a sink, once: `SINK__<OPTION>` or `SINK_<NAME>__<OPTION>`."""

import re

from logsidecar.settings import values
from logsidecar.settings.model import Setting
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


def _batch_bytes(text: str) -> int:
    size = values.size(text)
    if not KIB <= size <= 256 * MIB:
        raise ValueError("a size from 1KiB to 256MiB")
    return size


def _timeout(text: str) -> float:
    if not (seconds := values.duration(text)):
        raise ValueError("a duration above 0, such as 30s")
    return seconds


_OPTIONS = (
    Setting(
        "START",
        values.choice("oldest", "now"),
        "",
        "Where a new sink begins: oldest, or now (the default for stdout following on a terminal).",
    ),
    Setting("INCLUDE", values.globs, "", "Send only these files."),
    Setting("EXCLUDE", values.globs, "", "Do not send these files."),
    Setting("LEVEL", values.level, "", "Send this level and above. No level counts as info."),
    Setting("MATCH", values.regex, "", "Send only records that match this regular expression."),
    Setting("DROP", values.regex, "", "Do not send records that match this regular expression."),
    Setting(
        "REPEATS",
        values.duration,
        "",
        "Send a repeating line or cycle once, then its count this often.",
    ),
    Setting("RATE_LIMIT", values.count, "", "Most records a second from one file."),
    Setting(
        "REDACT", values.switch, "false", "Mask bearer tokens, cloud keys and passwords in URLs."
    ),
    Setting(
        "REDACT_PATTERN",
        values.regex,
        "",
        "Mask what matches this regular expression.",
        secret=True,
    ),
    Setting(
        "FORMAT",
        values.choice("text", "json", "protobuf"),
        "",
        "text or json for stdout and files; protobuf or json for OTLP.",
    ),
    Setting("COMPRESS", values.choice("gzip", "none"), "", "gzip or none."),
    Setting("BATCH_BYTES", _batch_bytes, "", "Most log text in one request or upload."),
    Setting("BATCH_WAIT", values.duration, "", "How long to wait for a batch to fill."),
    Setting("TIMEOUT", _timeout, "", "How long to wait for an answer. Default: 30s."),
    Setting("HEADERS", parse_headers, "", "Extra HTTP headers, name=value,...", secret=True),
    Setting("HEADERS_FILE", values.path, "", "File with extra HTTP headers, one a line."),
    Setting("CONTENT_TYPE", _header_value, "", "Content-Type of requests."),
    Setting("TOKEN", _header_value, "", "Bearer token.", secret=True),
    Setting("TOKEN_FILE", values.path, "", "File with a bearer token."),
    Setting("USERNAME", str, "", "User for basic authentication or SASL."),
    Setting("PASSWORD", str, "", "Password for basic authentication or SASL.", secret=True),
    Setting("PASSWORD_FILE", values.path, "", "File with that password."),
    Setting("CA_FILE", values.path, "", "Certificates of a private CA."),
    Setting(
        "CERT_FILE", values.path, "", "Client certificate, with its key unless KEY_FILE is set."
    ),
    Setting("KEY_FILE", values.path, "", "Key of the client certificate."),
    Setting("TLS_VERIFY", values.switch, "", "false accepts any server's certificate."),
    Setting("TENANT", _header_value, "", "Loki: the tenant, sent as X-Scope-OrgID."),
    Setting(
        "RESTAMP_AFTER",
        values.duration,
        "",
        "Loki: file older records under the present time; 0 is never. Default: 6d.",
    ),
    Setting("ENDPOINT", str, "", "Object storage: another server's URL.", secret=True),
    Setting("TLS", values.switch, "", "Kafka: use TLS. A certificate option implies it."),
    Setting(
        "SASL",
        values.choice("plain", "scram-sha-256", "scram-sha-512", "oauthbearer"),
        "",
        "Kafka: plain, scram-sha-256, scram-sha-512 or oauthbearer.",
    ),
)

SINK_OPTIONS = {option.name: option for option in _OPTIONS}
