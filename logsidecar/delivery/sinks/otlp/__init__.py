"""OpenTelemetry's protocol over HTTP."""

import os
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult, unquote

from logsidecar.delivery.sink import Batch, Receipt, Request
from logsidecar.delivery.sinks.common.hosts import OwnHost, node_name
from logsidecar.delivery.sinks.common.http import HttpSink, ending_in, endpoint_url, http_url
from logsidecar.delivery.sinks.common.options import (
    DEFAULT_SERVICE,
    REMOTE_LIMITS,
    chosen_format,
    first_variable,
)
from logsidecar.delivery.sinks.common.stamps import Carry, Distinct, with_own_times
from logsidecar.delivery.sinks.otlp.model import Encoding
from logsidecar.names import readable_name
from logsidecar.settings import Settings, SettingsError, SinkSettings, values
from logsidecar.settings.sink_options import SINK_OPTIONS, parse_headers
from logsidecar.units import MIB

_PATH = "/v1/logs"
_DEFAULT_ENDPOINT = "http://localhost:4318"
_RESOURCE_NAMES = {
    "pod": "k8s.pod.name",
    "namespace": "k8s.namespace.name",
    "node": "k8s.node.name",
    "container": "k8s.container.name",
    "host": "host.name",
    "service_name": "service.name",
}


class OtlpSink(HttpSink):
    # Receivers add to a request and pass it on by gRPC, which takes 4 MiB.
    limits = REMOTE_LIMITS._replace(request_bytes=2 * MIB)

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        url, sink = _endpoint(sink), _with_standard_options(sink)
        chosen = chosen_format(sink, "protobuf", "json")  # only the first needs the extra
        kind: type[Encoding] = pkgutil.resolve_name(f"{__name__}.{chosen}:{chosen.title()}")
        root = readable_name(str(settings.dir))
        self._encoding = kind(_resource(settings), settings.labels, root)
        self._own_host = OwnHost(settings)
        self._stamps = Distinct()  # the records may end in Loki
        super().__init__(sink, url, kind.content_type)

    async def position(self) -> dict[str, Carry]:
        return self._stamps.position()

    def prepare(self, batch: Batch) -> Batch:
        return self._stamps.spread(with_own_times(batch))

    def _body(self, batch: Batch) -> Iterable[bytes]:
        return self._encoding.request(self._own_host.left_out_of(batch))

    async def send(self, request: Request) -> Receipt:
        answer = await self.post(request.body)
        self.raise_for_status(answer)
        count, reason = self._encoding.rejected(answer.body)
        if count <= 0:
            return Receipt()
        reason = self.scrub(reason) or "the receiver gave no reason"
        return Receipt(unnamed_refusals=min(count, len(request.batch)), unnamed_reason=reason)


def _protocol(text: str) -> str:
    return values.choice("http/protobuf", "http/json")(text).removeprefix("http/")


def _milliseconds(text: str) -> float | None:
    return values.count(text) / 1000 or None


def _headers(text: str) -> dict[str, str]:
    headers = {name: unquote(value) for name, value in parse_headers(text).items()}
    if not "".join(headers.values()).isprintable():
        raise ValueError("headers of printable text")
    return headers


# Each option's standard variable, after OTEL_EXPORTER_OTLP_[LOGS_].
_STANDARD_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "FORMAT": ("PROTOCOL", _protocol),
    "COMPRESS": ("COMPRESSION", SINK_OPTIONS["COMPRESS"].parse),
    "TIMEOUT": ("TIMEOUT", _milliseconds),
    "HEADERS": ("HEADERS", _headers),
    "CA_FILE": ("CERTIFICATE", values.path),
    "CERT_FILE": ("CLIENT_CERTIFICATE", values.path),
    "KEY_FILE": ("CLIENT_KEY", values.path),
}


def _standard(name: str) -> tuple[str, str]:
    """The variable that is in force, and its value."""
    return first_variable(f"OTEL_EXPORTER_OTLP_LOGS_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def _with_standard_options(sink: SinkSettings) -> SinkSettings:
    options = {}
    for option, (name, parse) in _STANDARD_VARIABLES.items():
        variable, text = _standard(name)
        # A pod's applications often speak gRPC, which says nothing of a URL given to the sidecar.
        for_others = option == "FORMAT" and values.word(text) == "grpc" and sink.url != "otlp"
        if text and getattr(sink.options, option.lower()) is None and not for_others:
            try:
                options[option.lower()] = parse(text)
            except ValueError as accepted:
                shown = "***" if SINK_OPTIONS[option].secret else text
                raise SettingsError(f"{variable} is {shown!r}; expected {accepted}") from None
    return replace(sink, options=replace(sink.options, **options))


def _endpoint(sink: SinkSettings) -> SplitResult:
    if sink.url != "otlp":
        if sink.options.endpoint:
            raise sink.invalid_url(f"just otlp, since {sink.variable('ENDPOINT')} is set")
        accepted = "otlp+http(s)://host[:port][/path], or otlp for OTEL_EXPORTER_OTLP_ENDPOINT"
        return ending_in(http_url(sink, accepted), _PATH)
    if sink.options.endpoint:
        return endpoint_url(sink, sink.variable("ENDPOINT"), sink.options.endpoint)
    variable, text = _standard("ENDPOINT")
    url = endpoint_url(sink, variable, text or _DEFAULT_ENDPOINT)
    return url if "_LOGS_" in variable else ending_in(url, _PATH)


def _resource(settings: Settings) -> dict[str, str]:
    resource = {"service.name": DEFAULT_SERVICE, "host.name": node_name(settings)}
    text = values.clean(os.getenv("OTEL_RESOURCE_ATTRIBUTES", ""))
    try:
        resource |= {unquote(key): unquote(value) for key, value in values.pairs(text).items()}
    except ValueError as accepted:
        raise SettingsError(f"OTEL_RESOURCE_ATTRIBUTES is {text!r}; expected {accepted}") from None
    if service := values.clean(os.getenv("OTEL_SERVICE_NAME", "")):
        resource["service.name"] = service
    resource |= {_RESOURCE_NAMES.get(key, key): value for key, value in settings.labels.items()}
    return {readable_name(key): readable_name(value) for key, value in resource.items()}
