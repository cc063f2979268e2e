"""Why an answer may lack what was asked for, though nothing failed."""

import time
from collections.abc import Sequence

from logsidecar.inspection.logs.query import Query
from logsidecar.inspection.logs.search import Place
from logsidecar.records import Pipeline, zones
from logsidecar.seeking import sample
from logsidecar.streams import Reader
from logsidecar.units import KIB, NS_PER_S, count_files, format_size

_SAMPLED_FILES, _SAMPLE_BYTES = 20, 4 * KIB
_LIVE_NS = 86400 * NS_PER_S


def about_expiry(query: Query, place: Place, readers: Sequence[Reader]) -> str | None:
    since_ns = query.since_ns or 0
    cut_short = [r for r in readers if r.oldest() and since_ns <= r.time_ns_at(r.oldest())]
    if cut_short:
        size = format_size(sum(reader.oldest() for reader in cut_short))
        return f"the first {size} of {count_files(len(cut_short))} have expired, and were not read"
    if since_ns < place.expired_until_ns():
        return "some of this directory's logs of that time have expired, and were not read"
    return None


def about_zone(pipeline: Pipeline, readers: Sequence[Reader]) -> tuple[str, str] | None:
    """The last stamp of a file is about as late as its last write.

    If prints follow it, it may just be old, so another file must agree.
    """
    live = (each for each in readers if time.time_ns() - each.written_ns < _LIVE_NS)
    seen = set()
    for reader in sorted(live, key=lambda each: -each.written_ns)[:_SAMPLED_FILES]:
        times, stamped = sample(pipeline, reader, max(reader.end - _SAMPLE_BYTES, reader.oldest()))
        if hours := stamped and zones.hours_behind(times[stamped - 1], reader.written_ns):
            if stamped == len(times) or hours < 0 or hours in seen:
                return zones.advice(reader.name, hours)
            seen.add(hours)
    return None
