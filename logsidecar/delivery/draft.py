"""A batch in the making, and the steps from which the same batch can be made again."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from logsidecar.account import SinkTotals
from logsidecar.delivery.sink import Batch, Excerpt
from logsidecar.records.model import Records
from logsidecar.streams.model import Cursor, Stream


class Step(NamedTuple):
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
    steps: list[Step] = field(default_factory=list)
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

    def recipe(self) -> dict[str, Any]:
        return {
            "created_ns": self.created_ns,
            "position": self.position,
            "steps": self.steps,
            "records": self.record_count,
        }
