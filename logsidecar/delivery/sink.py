"""The one interface that every back end implements."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

from logsidecar.names import StreamName
from logsidecar.records import Records
from logsidecar.streams import Chunk
from logsidecar.units import MIB


class Outage(Exception):
    """The back end took nothing for now. The same batch comes again, after a pause."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class LastingOutage(Outage):
    """An outage that will not end within a drain, so the exit does not wait for it."""


class TimedOut(Outage):
    """No answer came in time, which may be for the request's size."""


class Throttled(Outage):
    """A rate limit, which for a request above its burst never ends."""


class Unexplained(Outage):
    """A hang-up or an internal error, which may be for the request's size or for one record."""


class Rejected(Exception):
    """The back end objects to something in the request, and does not say which record."""


class TooLarge(Rejected):
    """The request is over the back end's size limit."""


class Excerpt(NamedTuple):
    """Original bytes of a stream, for a raw sink. It ends at a line's end where it can."""

    stream: StreamName
    chunk: Chunk
    head: bytes  # the stream's first bytes, which tell its encoding
    markers: Mapping[str, str]  # in force at the chunk's start


@dataclass(frozen=True, slots=True)
class Batch:
    """What is read for a sink in one go. A retry, also after a crash, has an equal batch."""

    records: Sequence[Records]  # for a raw sink, only notices of loss
    created_ns: int
    excerpts: Sequence[Excerpt] = ()
    position: Any = None  # what `Sink.position` gave before the first attempt
    stamps: Sequence[int] = ()  # one for each record, if `Sink.prepare` gives any

    def __len__(self) -> int:
        return sum(map(len, self.records))

    def runs(self) -> Iterator[tuple[Records, range]]:
        """Each with the indexes that its records have in the batch."""
        start = 0
        for records in self.records:
            yield records, range(start, start := start + len(records))

    def stamped_runs(
        self, parts: Sequence[range] | None = None
    ) -> Iterator[tuple[Records, Sequence[int]]]:
        """Each run that has records, with their stamps; or only what lies within these parts."""
        starts = [0, *accumulate(map(len, self.records))]
        for part in [range(starts[-1])] if parts is None else parts:
            while part:
                number = bisect_right(starts, part.start) - 1
                run, first = self.records[number], part.start - starts[number]
                if (count := min(len(run) - first, len(part))) < len(run):
                    run = run.slice(first, first + count)
                yield run, self.stamps[part.start : part.start + count]
                part = part[count:]

    def slice(self, start: int, stop: int) -> "Batch":
        if (start, stop) == (0, len(self)):
            return self
        kept = [
            records.slice(max(start - run.start, 0), stop - run.start)
            for records, run in self.runs()
            if max(start, run.start) < min(stop, run.stop)
        ]
        return replace(self, records=kept, stamps=self.stamps[start:stop])


@dataclass(slots=True)
class Request:
    """A batch or a part of one, encoded. A send that raises says here how far it got."""

    batch: Batch
    body: Any
    size: int  # before compression
    written: int = 0  # bytes that a pipe has taken; the same request then comes again
    stored: list[range] = field(default_factory=list)  # records that the back end has


class Limits(NamedTuple):
    batch_bytes: int = MIB  # of the stream, before encoding
    batch_wait_s: float | None = None  # how long to wait for a batch to fill; None to be paced
    request_bytes: int = sys.maxsize  # as `Request.size` counts them
    request_records: int = sys.maxsize
    parallel_requests: int = 1  # more only if the back end puts records in order by itself


@dataclass(frozen=True, slots=True)
class Receipt:
    """The back end has the request, but for the records that it refused for good."""

    refused: Mapping[int, str] = field(default_factory=dict)  # reason by index in the request
    unnamed_refusals: int = 0  # refused without saying which
    unnamed_reason: str = ""


class Sink(ABC):
    """A back end. It encodes, sends and classifies answers; its caller splits and retries.

    Nothing here may block the event loop, and no exception's message may hold a secret. The
    constructor does no I/O, and raises SettingsError for settings that cannot work.
    """

    limits = Limits()  # those of requests may change between two of them
    raw = False  # takes excerpts, not records
    splits_itself = False  # takes a batch as one request, and encodes a part of it at a time
    output_path: str | None = None  # a local file it writes, which must never be tailed
    is_guest = False  # a sidecar may write to the same place, and nothing of its may be undone

    async def open(self) -> None:  # noqa: B027 - not every sink has files
        """Reads the files that its options name. Raises Outage, and may be called again."""

    async def position(self) -> Any:
        """JSON that is saved before a batch is first sent, to undo a partial attempt by."""
        return None

    def prepare(self, batch: Batch) -> Batch:
        """Sees the whole batch before any part of it is encoded, and again after an outage."""
        return batch

    @abstractmethod
    def encode(self, batch: Batch) -> Request: ...

    @abstractmethod
    async def send(self, request: Request) -> Receipt:
        """Returns once the back end has it. Raises Outage or Rejected. Cancellable."""

    @abstractmethod
    async def check(self, *, strictly: bool = False) -> None:
        """Raises Outage where a batch would, as far as that shows without delivering a record.

        `strictly`: an answer that any request might have got, such as a bare 400, will not do.
        """

    async def close(self) -> None:  # noqa: B027 - most sinks hold something, but not all
        """Releases connections, promptly."""
