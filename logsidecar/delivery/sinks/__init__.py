"""The back ends, by URL scheme. Each is one module with a `create(sink, settings)`."""

import importlib
import logging
from typing import NamedTuple

from logsidecar.delivery.sink import Sink
from logsidecar.delivery.sinks.common.options import invalid_url
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.settings.sink_options import SINK_OPTIONS

logger = logging.getLogger(__name__)


class BackEnd(NamedTuple):
    module: str
    schemes: str
    options: str  # besides those that every sink takes
    extra: str = ""


_EVERY_SINK = "START INCLUDE EXCLUDE REDACT REDACT_PATTERN BATCH_BYTES BATCH_WAIT"
_FILTERS = "LEVEL MATCH DROP REPEATS RATE_LIMIT"
_CLIENT = (
    f"{_FILTERS} COMPRESS TIMEOUT TOKEN TOKEN_FILE USERNAME PASSWORD PASSWORD_FILE "
    "CA_FILE CERT_FILE KEY_FILE TLS_VERIFY"
)
_HTTP = f"{_CLIENT} HEADERS HEADERS_FILE CONTENT_TYPE"

BACK_ENDS = (
    BackEnd("stdout", "stdout", f"{_FILTERS} FORMAT"),
    BackEnd("file", "file", f"{_FILTERS} FORMAT"),
    BackEnd("http", "http https", f"{_HTTP} FORMAT"),
    BackEnd("loki", "loki+http loki+https", f"{_HTTP} TENANT RESTAMP_AFTER"),
    BackEnd("otlp", "otlp otlp+http otlp+https", f"{_HTTP} FORMAT", extra="otlp"),
    BackEnd(
        "opensearch",
        "opensearch+http opensearch+https elasticsearch+http elasticsearch+https",
        _HTTP,
    ),
    BackEnd("kafka", "kafka", f"{_CLIENT} TLS SASL", extra="kafka"),
    BackEnd("objects", "s3 gs az", "TIMEOUT ENDPOINT CA_FILE TLS_VERIFY", extra="objects"),
)
_ACCEPTED = (
    "stdout, file:///path, http(s)://host, loki+http(s)://host, otlp+http(s)://host, "
    "opensearch+http(s)://host/index, elasticsearch+http(s)://host/index, "
    "kafka://host:port/topic, s3://bucket, gs://bucket or az://container"
)


def create_sink(sink: SinkSettings, settings: Settings) -> Sink:
    """Raises SettingsError for settings that cannot work. Does no network I/O."""
    if sink.problem:
        raise SettingsError(sink.problem)
    scheme = sink.url.partition("://")[0]
    back_end = next((each for each in BACK_ENDS if scheme in each.schemes.split()), None)
    if back_end is None:
        raise invalid_url(sink, _ACCEPTED)
    try:
        module = importlib.import_module(f"{__name__}.{back_end.module}")
        created: Sink = module.create(sink, settings)
    except ImportError as error:
        if not back_end.extra:
            raise
        subject = f"{sink.variable()} is {sink.shown_url!r}, which"
        raise missing_extra(subject, back_end.extra, error) from None
    if sink.options["BATCH_BYTES"] is not None:
        created.batch_bytes = sink.options["BATCH_BYTES"]
    if sink.options["BATCH_WAIT"] is not None:
        created.batch_wait_s = sink.options["BATCH_WAIT"]
    _warn_of_ignored_options(sink, scheme, f"{_EVERY_SINK} {back_end.options}".split())
    return created


def missing_extra(subject: str, extra: str, error: ImportError) -> SettingsError:
    return SettingsError(
        f"{subject} needs the '{extra}' extra ({error}); "
        f"in a checkout of logsidecar, run: pip install '.[{extra}]'"
    )


def _warn_of_ignored_options(sink: SinkSettings, scheme: str, used: list[str]) -> None:
    for name, option in SINK_OPTIONS.items():
        if name not in used and sink.options[name] != option.default_value():
            logger.warning("%s has no effect on a sink of type %s", sink.variable(name), scheme)
