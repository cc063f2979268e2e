"""A batch in the making, and the moves from which the same batch can be made again."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from logsidecar.account import SinkTotals
from logsidecar.delivery.sink import Batch, Excerpt
from logsidecar.records.model import Records
from logsidecar.streams.format import InFlight
from logsidecar.streams.model import Cursor
from logsidecar.streams.stream import Stream


class Move(NamedTuple):
    """One move of one cursor. Clocks decide where a record ends, so their readings are kept."""

    stream: str
    kind: Literal["read", "missing", "racy"]
    start: int
    end: int
    detail: Any  # read: the Timing; missing: the reason; racy: the stream's count of such cuts


@dataclass(slots=True)
class Draft:
    created_ns: int
    position: Any = None
    moves: list[Move] = field(default_factory=list)
    records: list[Records] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    cursors: dict[Stream, Cursor] = field(default_factory=dict)  # once it is acknowledged
    counts: SinkTotals = field(default_factory=SinkTotals)
    record_count: int = 0
    is_full: bool = False

    def add_records(self, records: Records) -> None:
        if len(records):
            self.records.append(records)
            self.record_count += len(records)

    def batch(self) -> Batch:
        return Batch(self.records[:], self.created_ns, self.excerpts[:], self.position)

    def in_flight(self) -> InFlight:
        return {
            "created_ns": self.created_ns,
            "position": self.position,
            "steps": self.moves,
            "records": self.record_count,
        }
