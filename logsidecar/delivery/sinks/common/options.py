"""What several sinks read from their settings in the same way."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from logsidecar.records.encoding import ndjson
from logsidecar.records.model import Records
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.units import KIB

DEFAULT_TIMEOUT_S = 30.0
# With one batch in flight, this sets the rate to a distant server. It also sets the memory used.
REMOTE_BATCH_BYTES = 1536 * KIB
DEFAULT_SERVICE = "logsidecar"

Encoder = Callable[[Sequence[Records]], bytes]


class Origin(NamedTuple):
    """What tells this sidecar's logs from those of the others."""

    cluster: str | None
    host: str  # the pod, if there is one


def origin(settings: Settings) -> Origin:
    labels = settings.labels
    host = labels.get("pod") or labels.get("host") or os.uname().nodename
    return Origin(labels.get("cluster"), host)


def invalid_url(sink: SinkSettings, accepted: str) -> SettingsError:
    return SettingsError(f"{sink.variable()} is {sink.shown_url!r}; expected {accepted}")


def invalid_option(sink: SinkSettings, name: str, accepted: str) -> SettingsError:
    """For an option that is not a secret."""
    shown = str(sink.options[name])
    return SettingsError(f"{sink.variable(name)} is {shown!r}; expected {accepted}")


def split_url(sink: SinkSettings, accepted: str) -> SplitResult:
    try:
        url = urlsplit(sink.url)
    except ValueError:
        raise invalid_url(sink, accepted) from None
    if not url.netloc or not sink.url.isprintable():
        raise invalid_url(sink, accepted)
    return url


def chosen_format(sink: SinkSettings, default: str, *others: str) -> str:
    chosen: str = sink.options["FORMAT"] or default
    if chosen not in (default, *others):
        raise invalid_option(sink, "FORMAT", " or ".join((default, *others)) + " for this sink")
    return chosen


def line_encoder(format_name: str, *, colour: bool = False) -> Encoder:
    if format_name == "json":
        return ndjson
    from logsidecar.records.text import TextFormatter

    formatter = TextFormatter(colour)
    return lambda records: formatter.format(records).encode()
