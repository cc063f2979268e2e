"""The one interface that every back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from logsidecar.names import StreamName
from logsidecar.records.model import Records
from logsidecar.streams.model import Chunk
from logsidecar.units import MIB


class Outage(Exception):
    """The back end took nothing for now. The same batch comes again, after a pause."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class LastingOutage(Outage):
    """An outage that will not end within a drain, so the exit does not wait for it."""


class Rejected(Exception):
    """The back end objects to something in the batch, and does not say which record."""


class TooLarge(Rejected):
    """The batch is over the back end's size limit."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Original bytes of a stream, for a raw sink. It ends at a line's end where it can."""

    stream: StreamName
    chunk: Chunk
    head: bytes  # the stream's first bytes, which tell its encoding
    markers: Mapping[str, str]  # in force at the chunk's start


@dataclass(frozen=True, slots=True)
class Batch:
    """What one `send` carries. A retry, also after a crash, carries an equal batch."""

    records: Sequence[Records]  # for a raw sink, only notices of loss
    created_ns: int
    excerpts: Sequence[Excerpt] = ()
    position: Any = None  # what `Sink.position` gave before the first attempt

    def __len__(self) -> int:
        return sum(map(len, self.records))

    def slice(self, start: int, stop: int) -> "Batch":
        kept = []
        for records in self.records:
            if start < len(records) and stop > 0:
                kept.append(records.slice(max(start, 0), stop))
            start, stop = start - len(records), stop - len(records)
        return replace(self, records=kept)


@dataclass(frozen=True, slots=True)
class Receipt:
    """The back end has the batch, but for the records that it refused for good."""

    refused: Mapping[int, str] = field(default_factory=dict)  # reason by index in the batch
    unnamed_refusals: int = 0  # refused without saying which
    unnamed_reason: str = ""


class Sink(ABC):
    """A back end. It sends one batch at a time, and leaves retrying to its caller.

    The constructor does no network I/O and raises SettingsError for settings that cannot work.
    No exception's message holds a secret.
    """

    batch_bytes: int = MIB  # of the stream, before encoding
    batch_wait_s: float = 0  # how long to wait for a batch to fill
    raw: bool = False  # takes excerpts, not records
    output_path: Path | None = None  # a local file it writes, which must never be tailed

    @property
    def bytes_taken(self) -> int:
        """Of the batch in hand, where a slow reader takes it bit by bit."""
        return 0

    @abstractmethod
    async def send(self, batch: Batch) -> Receipt:
        """Returns once the back end has the batch. Raises Outage or Rejected. Cancellable."""

    @abstractmethod
    async def check(self) -> None:
        """Raises Outage unless the back end answers. It delivers no record."""

    async def check_strictly(self) -> None:
        """As `check`, but an answer that any request might have got, a bare 400, will not do."""
        await self.check()

    def position(self) -> Any:
        """JSON that is saved before a batch is first sent, to undo a partial attempt by."""
        return None

    async def close(self) -> None:  # noqa: B027 - most sinks hold something, but not all
        """Releases connections, promptly."""
