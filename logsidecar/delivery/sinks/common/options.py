"""What several sinks read from their settings in the same way."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from logsidecar.delivery.sink import Limits
from logsidecar.records import Records, ndjson
from logsidecar.settings import SettingsError, SinkSettings, values
from logsidecar.units import KIB

DEFAULT_TIMEOUT_S = 30.0
# With one batch in flight, this sets the rate to a distant server. It also sets the memory used.
REMOTE_LIMITS = Limits(batch_bytes=1536 * KIB)
DEFAULT_SERVICE = "logsidecar"

Encoder = Callable[[Sequence[Records]], bytes]


def first_variable(*names: str) -> tuple[str, str]:
    """The first of these that is set, and its value. If none is, the value is empty."""
    found = ((name, values.clean(os.getenv(name, ""))) for name in names)
    return next((each for each in found if each[1]), (names[-1], ""))


def split_url(sink: SinkSettings, accepted: str) -> SplitResult:
    with suppress(ValueError):
        if (url := urlsplit(sink.url)).netloc and sink.url.isprintable():
            return url
    raise sink.invalid_url(accepted)


def chosen_format(sink: SinkSettings, default: str, *others: str) -> str:
    if (chosen := sink.options.format or default) not in (default, *others):
        accepted = " or ".join((default, *others))
        raise SettingsError(sink.describe_invalid("FORMAT", f"{accepted} for this sink"))
    return chosen


def line_encoder(format_name: str, *, colour: bool = False) -> Encoder:
    if format_name == "json":
        return ndjson
    from logsidecar.records.text import TextFormatter

    formatter = TextFormatter(colour)
    return lambda records: formatter.format(records).encode()
