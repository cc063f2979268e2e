"""A death, as far as the logs that have been read tell of it."""

import enum
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from logsidecar.records.clock import time_text
from logsidecar.records.formats.causes import Cause

MAY_BE_THE_KERNEL = (
    "the kernel's OOM killer is one possibility: look for it in `dmesg`, "
    "or for OOMKilled in `kubectl describe pod`"
)
_PID_AND_ENDING = re.compile(r"(?:(?<=\D)-\d{1,7}(?=\.err)|)\.(?:out|err|log)$")
# The fields of a record that name its writer, and those that only a launcher knows.
WRITER_FIELDS = (
    *("session", "component", "pid", "worker_id", "job_id", "submission_id", "actor_name"),
    *("task_name", "application", "deployment", "name", "host", "node_id", "rank", "local_rank"),
)


class Evidence(NamedTuple):
    file: str
    stream: str
    offset: int


class Dating(enum.IntEnum):
    """Where a time comes from. A higher one replaces a lower."""

    WRITING = 0  # when its file was written, which a copy does not keep
    LOCAL = 1  # a stamp, whose zone may be another
    EPOCH = 2


class Weight(enum.IntEnum):
    """How much the source of a cause can know. A higher one replaces a lower."""

    ENDED = 0  # a witness saw only that it is gone
    STATUS = 1
    OWN_WORDS = 2
    KILLER = 3


class Blame(NamedTuple):
    """Whose death would explain this one."""

    whom: Literal["peer", "child"]
    within_s: int
    pid: int | None = None


@dataclass(eq=False)
class Death:
    cause: Cause
    headline: str
    weight: Weight
    time_ns: int
    dating: Dating
    written_ns: int  # of its first evidence
    writer: dict[str, Any]
    evidence: list[Evidence]
    pod: str = ""
    owner: str = ""  # whose files these are, where Ray's names tell: see `owners.py`
    place: str = ""
    first_line: str = ""  # of its own words
    last_lines: list[str] = field(default_factory=list)
    blame: Blame | None = None
    is_reported: bool = False  # by another than itself
    is_told: bool = False  # by a sidecar, to its sinks
    # What was added to its stamp for the zone. Beside an epoch time it is certain, else a guess.
    skew_ns: int | None = None
    leader: "Death | None" = None

    @property
    def summary(self) -> str:
        return f"{self.headline}; {MAY_BE_THE_KERNEL}" if self.may_be_the_kernel else self.headline

    @property
    def may_be_the_kernel(self) -> bool:
        return self.cause == "killed" and (
            self.weight == Weight.ENDED or "SIGKILL" in self.headline
        )

    @property
    def name(self) -> str:
        """What stays the same when it is started again."""
        return name_of(self.writer, self.evidence[0].file)

    @property
    def rank(self) -> int | None:
        rank: int | None = self.writer.get("rank", self.writer.get("local_rank"))
        return rank

    @property
    def who(self) -> str:
        rank = "" if self.rank is None else f" rank {self.rank}"
        return self.name + rank + (f" (pid {self.writer['pid']})" if "pid" in self.writer else "")

    def document(self) -> dict[str, Any]:
        """As `why --json` and the sinks have it."""
        return {
            "time": time_text(self.time_ns),
            "cause": self.cause,
            "summary": self.summary,
            **({"place": self.place} if self.place else {}),
            "follower": self.leader is not None,
            **({"follows": self.leader.who} if self.leader else {}),
            **self.writer,
            **({"pod": self.pod.rpartition("/")[2]} if self.pod else {}),
            "last_lines": self.last_lines,
            "evidence": [each._asdict() for each in self.evidence],
        }


def name_of(writer: dict[str, Any], file: str) -> str:
    for key in ("actor_name", "task_name", "name"):
        if key in writer:
            return str(writer[key])
    if "submission_id" in writer:
        return f"job {writer['submission_id']}"
    if "local_rank" in writer and file.endswith(("stdout.log", "stderr.log")):
        return "torchrun"
    return writer.get("component") or _PID_AND_ENDING.sub("", file)


def writer_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: fields[key] for key in WRITER_FIELDS if key in fields}
