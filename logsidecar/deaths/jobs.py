"""Ties a job's submission id to its job id, which none of Ray's files states outright."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from logsidecar.deaths.model import Dating
from logsidecar.deaths.passages import Passages, Said
from logsidecar.names import StreamName
from logsidecar.records.fields import stream_fields
from logsidecar.streams import Reader
from logsidecar.units import KIB, NS_PER_S

_SAMPLE_BYTES = 32 * KIB  # from each end of the job's log
_FIRST_LINE_BYTES = 256
_OWN_PID = re.compile(r"\[\d{4}-\S+ \S+ [DIWEC] (\d{1,9}) \d+\] ")
_LOCAL_WORKER = re.compile(r"\((?:[^\n]{1,120}? |)pid=(\d{1,9})\) ")
_CONNECTED = "Connected to Ray cluster"
# A driver makes its core worker right after it has said that.
_BEFORE_NS, _AFTER_NS = NS_PER_S, 5 * NS_PER_S


class Sample:
    """What a job's log says of the processes that belong to it."""

    def __init__(self, passages: Passages, log: Reader) -> None:
        self._passages, self._log = passages, log
        self._session = stream_fields(log.stream).get("session")
        start = log.oldest()
        said = passages.read(log, start, start + _SAMPLE_BYTES)
        said += passages.read(log, max(log.end - _SAMPLE_BYTES, start + _SAMPLE_BYTES), log.end)
        self._own_pids = {int(match[1]) for each in said if (match := _OWN_PID.match(each.text))}
        self._workers = {int(m[1]) for each in said if (m := _LOCAL_WORKER.match(each.text))}
        self._workers_files = tuple(f"-{pid}.err" for pid in self._workers)
        self._connected = next((each for each in said if _CONNECTED in each.text), None)

    def needs(self, stream: StreamName) -> bool:
        """Whether `driver` has a use for it."""
        if not ("-core-driver-" in stream.file or stream.file.endswith(self._workers_files)):
            return False
        fields = stream_fields(stream)
        is_worker = fields.get("component") == "worker" and fields.get("pid") in self._workers
        is_driver = fields.get("component") == "core_driver"
        return (is_worker or is_driver) and fields.get("session") == self._session

    def driver(self, readers: Sequence[Reader]) -> dict[str, object]:
        """Its `job_id` and `pid`, as far as they can be told."""
        named = {r: stream_fields(r.stream) for r in readers if r.pod == self._log.pod}
        drivers = {r: fields for r, fields in named.items() if fields["component"] == "core_driver"}
        own = (fields["job_id"] for fields in drivers.values() if fields["pid"] in self._own_pids)
        votes = Counter(filter(None, (_job_of(r, f) for r, f in named.items() if r not in drivers)))
        by_workers = (job for job, _ in votes.most_common(1))
        for source in (own, by_workers, self._started_on_connecting(drivers)):
            for job in source:
                pids = [fields["pid"] for fields in drivers.values() if fields["job_id"] == job]
                return {"job_id": job, **({"pid": pids[0]} if pids else {})}
        return {}

    def _started_on_connecting(self, drivers: dict[Reader, dict[str, object]]) -> Iterator[object]:
        if not (self._connected and self._connected.dating == Dating.LOCAL):
            return
        gaps = []
        for reader, fields in drivers.items():
            if reader.written_ns >= self._connected.written_ns - _AFTER_NS or not reader.seen:
                gaps += [(gap, fields["job_id"]) for gap in self._gap(reader, self._connected)]
        near = sorted((abs(gap), job) for gap, job in gaps if -_BEFORE_NS <= gap <= _AFTER_NS)
        # Two jobs that were submitted together cannot be told apart in this way.
        if near and (len(near) == 1 or near[1][0] > 3 * near[0][0]):
            yield near[0][1]

    def _gap(self, driver: Reader, connected: Said) -> list[int]:
        first = self._passages.read(driver, 0, _FIRST_LINE_BYTES)[:1]
        return [each.time_ns - connected.time_ns for each in first if each.dating]


def _job_of(worker: Reader, fields: dict[str, object]) -> object:
    """A worker that was started before its job has the id in its first line."""
    first_line = min(worker.oldest() + _FIRST_LINE_BYTES, worker.end)
    return fields.get("job_id") or worker.markers_at(first_line).get("job_id")
