"""The back ends, by URL scheme. Each is imported only when it is used."""

import logging
import pkgutil
from typing import Any, NamedTuple, NoReturn

from logsidecar.delivery.sink import Batch, Outage, Sink
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.settings.sink_options import SINK_OPTIONS

logger = logging.getLogger(__name__)


class BackEnd(NamedTuple):
    factory: str  # MODULE:NAME, called with the sink's settings and the sidecar's
    schemes: str
    options: str  # besides those that every sink takes
    extra: str = ""
    raw: bool = False  # as its sink is


_EVERY_SINK = "START INCLUDE EXCLUDE REDACT REDACT_PATTERN BATCH_BYTES BATCH_WAIT"
_FILTERS = "LEVEL MATCH DROP DEDUPLICATE REPEATS RATE_LIMIT OMIT KEEP_JSON"
_REMOTE = f"{_FILTERS} TIMEOUT CA_FILE CERT_FILE KEY_FILE TLS_VERIFY"
_LOGIN = "USERNAME PASSWORD PASSWORD_FILE"
_CLIENT = f"{_REMOTE} COMPRESS TOKEN TOKEN_FILE {_LOGIN}"
_HTTP = f"{_CLIENT} HEADERS HEADERS_FILE CONTENT_TYPE"
_SEARCH_SCHEMES = "opensearch+http opensearch+https elasticsearch+http elasticsearch+https"
_FORWARD = f"{_REMOTE} COMPRESS {_LOGIN} TLS SHARED_KEY SHARED_KEY_FILE"
_OBJECTS = "TIMEOUT ENDPOINT CA_FILE TLS_VERIFY"

BACK_ENDS = (
    BackEnd("stdout:create", "stdout", f"{_FILTERS} FORMAT"),
    BackEnd("file:create", "file", f"{_FILTERS} FORMAT"),
    BackEnd("http:WebhookSink", "http https", f"{_HTTP} FORMAT"),
    BackEnd("loki:LokiSink", "loki+http loki+https", f"{_HTTP} TENANT RESTAMP_AFTER"),
    BackEnd("otlp:OtlpSink", "otlp otlp+http otlp+https", f"{_HTTP} FORMAT ENDPOINT", "otlp"),
    BackEnd(
        "opensearch:OpenSearchSink",
        _SEARCH_SCHEMES,
        f"{_HTTP} FORMAT SIGV4 AWS_SERVICE REGION",
        "aws",
    ),
    BackEnd("splunk:SplunkSink", "splunk+http splunk+https", _HTTP),
    BackEnd("datadog:DatadogSink", "datadog+http datadog+https", _HTTP),
    BackEnd(
        "cloudwatch:CloudWatchSink", "cloudwatch", f"{_REMOTE} ENDPOINT REGION LOG_STREAM", "aws"
    ),
    BackEnd("forward:ForwardSink", "forward", _FORWARD, "forward"),
    BackEnd("kafka:KafkaSink", "kafka", f"{_CLIENT} TLS SASL IDEMPOTENCE", "kafka"),
    BackEnd("objects:ObjectSink", "s3 gs az", _OBJECTS, "objects", raw=True),
)
_ACCEPTED = (
    "stdout, file:///path, http(s)://host, loki+http(s)://host, otlp+http(s)://host, "
    "opensearch+http(s)://host/index, elasticsearch+http(s)://host/index, "
    "splunk+http(s)://host:port, datadog+http(s)://host, cloudwatch://group, forward://host:port, "
    "kafka://host:port/topic, s3://bucket, gs://bucket or az://container"
)


def create_sink(sink: SinkSettings, settings: Settings) -> Sink:
    """Raises SettingsError for settings that cannot work. `Sink.open` reads its files."""
    if sink.problem:
        raise SettingsError(sink.problem)
    scheme = sink.url.partition("://")[0]
    if (back_end := _back_end_of(sink)) is None:
        raise sink.invalid_url(_ACCEPTED)
    try:
        created: Sink = pkgutil.resolve_name(f"{__name__}.{back_end.factory}")(sink, settings)
    except ImportError as error:
        if not back_end.extra:
            raise
        subject = f"{sink.variable()} is {sink.shown_url!r}, which"
        raise missing_extra(subject, back_end.extra, error) from None
    chosen = {"batch_bytes": sink.options.batch_bytes, "batch_wait_s": sink.options.batch_wait}
    given: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
    created.limits = created.limits._replace(**given)
    used = f"{_EVERY_SINK} {back_end.options}".split()
    for name, option in SINK_OPTIONS.items():
        is_set = getattr(sink.options, name.lower()) not in (None, option.default_value())
        if is_set and name not in used:
            logger.warning("%s has no effect on a sink of type %s", sink.variable(name), scheme)
    return created


def _back_end_of(sink: SinkSettings) -> BackEnd | None:
    scheme = sink.url.partition("://")[0]
    return next((each for each in BACK_ENDS if scheme in each.schemes.split()), None)


class InvalidSink(Sink):
    """Stands in for one that cannot be created, where the user would rather have an outage."""

    def __init__(self, sink: SinkSettings, problem: str) -> None:
        # Bytes that give no record are passed over for other sinks, but a bucket is owed them.
        back_end = _back_end_of(sink)
        self.raw = back_end is None or back_end.raw
        self._problem = problem

    def encode(self, batch: Batch) -> NoReturn:
        raise Outage(self._problem)

    async def open(self, *_: object, **__: object) -> NoReturn:
        raise Outage(self._problem)

    send = check = open  # every call is the same outage


def missing_extra(subject: str, extra: str, error: ImportError) -> SettingsError:
    fix = f"in a checkout of logsidecar, run: pip install '.[{extra}]'"
    return SettingsError(f"{subject} needs the '{extra}' extra ({error}); {fix}")
