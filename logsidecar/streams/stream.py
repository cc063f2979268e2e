"""A stream, and every way in which it changes. No other file assigns to its fields.

0 ──── segments ────▶ archived ──── live file ────▶ end

Each transition books its own bytes, so that the account adds up between any two of them.
"""

import bisect
import enum
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from logsidecar.account import SinkTotals, Totals
from logsidecar.streams import model
from logsidecar.streams.files import allocated, modified_ns
from logsidecar.streams.model import Cursor, FileId, Fingerprint, Intent, Layout, Mark, Piece

_UNREAD = Cursor()


class Phase(enum.Enum):
    LIVE = enum.auto()
    DETACHED = enum.auto()  # its file is gone from DIR, but still held open
    CLOSED = enum.auto()  # it has no live file any more, and will not grow


class Ledger:
    """Where streams book their changes. The catalog saves them; this one, for copies, does not."""

    def __init__(self) -> None:
        self.totals = Totals()
        self.sinks: dict[str, SinkTotals] = {}

    def changed(self, stream: "Stream") -> None: ...

    def grew(self, stream: "Stream") -> None:
        """It has changed only in the fields that the format calls GROWTH_KEYS."""

    def cursor_moved(self, stream: "Stream", sink: str) -> None: ...


_UNSAVED = Ledger()


@dataclass(slots=True, eq=False)
class Stream:
    id: str
    file: str  # its first path, relative to DIR; records carry this
    path: str  # where it is now
    identity: FileId = FileId(0, 0)
    phase: Phase = Phase.LIVE
    end: int = 0
    archived: int = 0
    freed: int = 0  # the live file no longer holds what lies before this
    layout: Layout = Layout()
    fingerprint: Fingerprint = Fingerprint()  # just before `end`
    seam: Fingerprint = Fingerprint()  # just after `archived`
    last_mark: Mark = (0, 0)
    mtime_ns: int = 0
    ctime_ns: int = 0  # which nobody can set back
    head: str = ""  # the first bytes, in hex
    markers: Mapping[str, str] = field(default_factory=lambda: model.NOTHING)  # at `archived`
    text: bool = True
    direct: bool = False  # made by exec or redirect
    written: bool = False  # since the sidecar first ran here
    appends: bool = True  # until a gap shows otherwise
    presized: bool = False  # its writer sizes the file first, so the file must never shrink
    past_backup: int = 0  # its file is a backup, made before this many of its last bytes came
    last_shift: int = 0  # how much the file last shrank, which is the least a gap can be
    intent: Intent | None = None  # a cut that may or may not be done
    cut_serial: int = 0  # raised before and after a cut that moves bytes, for outside readers
    racy_cuts: int = 0
    loss: str = ""  # why bytes last went missing
    merged: int = 0  # how many other dropped streams it stands for
    unknown: Mapping[str, Any] | None = None  # what a later release has saved of it
    pieces: list[Piece] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)

    # The rest holds for this process only.
    ledger: Ledger = _UNSAVED
    device: int = 0
    examined: bool = False  # its file has been compared with the rest
    size: int | None = None  # of the live file; None if the next look must examine it
    disk_bytes: int = 0
    found_at: float = 0  # monotonic; 0 if it was there at the start
    grew_at: float = 0  # monotonic
    frozen: bool = False  # a cut is under way: nothing else may change the stream

    def __post_init__(self) -> None:
        self._require(self.freed <= self.archived <= self.file_end, "has its offsets out of order")

    @property
    def closed(self) -> bool:
        return self.phase is Phase.CLOSED

    @property
    def detached(self) -> bool:
        return self.phase is Phase.DETACHED

    @property
    def file_end(self) -> int:
        """The live file holds what lies before this offset."""
        return self.end - self.past_backup

    @property
    def uncut_bytes(self) -> int:
        return self.file_end - self.freed

    @property
    def unarchived_bytes(self) -> int:
        return self.file_end - self.archived

    @property
    def delivered(self) -> int:
        """Every sink has what lies before this offset."""
        return min([self.cursors.get(sink, _UNREAD).offset for sink in self.ledger.sinks] or [0])

    def cursor(self, sink: str) -> Cursor:
        return self.cursors.get(sink, _UNREAD)

    def lag_bytes(self, sink: str) -> int:
        return self.end - self.cursor(sink).offset

    def is_through(self, sink: str, end: int) -> bool:
        offset, _, told_cuts, waiting = self.cursor(sink)
        return model.has_all(offset, told_cuts, waiting, end, self.racy_cuts)

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise ValueError(f"the stream of {self.file} {otherwise}")

    def _changed(self) -> None:
        self.__post_init__()
        self.ledger.changed(self)

    def _book_gone(self, start: int, end: int, reason: str, *, dropped: bool = False) -> int:
        """Returns how much of a range that has left the volume a sink had not got."""
        undelivered, totals = end - min(end, max(start, self.delivered)), self.ledger.totals
        totals.expired_bytes += end - start - undelivered
        if dropped:
            totals.dropped_bytes += undelivered
        else:
            totals.lost_bytes += undelivered
        self.loss = reason if undelivered else self.loss
        self._changed()
        return undelivered

    # What happens to its file

    def opened(self, identity: FileId, device: int) -> None:
        """Once set, the identity changes only to that of a copy."""
        self.identity, self.device = identity, device

    def change_file(self, layout: Layout, *, direct: bool) -> None:
        """Goes on in a copy of its file."""
        self._require(not (self.closed or self.frozen or self.intent), "cannot change its file")
        self.layout, self.direct, self.last_shift, self.size = layout, direct, 0, None
        self.cut_serial += 1
        self._changed()

    def lose_tail(self, fingerprint: Fingerprint, reason: str) -> int:
        """Its file is a copy that ends with the fingerprint's bytes. Returns how much is lost."""
        self.fingerprint = fingerprint
        self.past_backup = self.end - fingerprint.start - fingerprint.length
        return self._book_gone(self.file_end, self.end, reason)

    def lose_head(self, seam: Fingerprint, reason: str) -> int:
        """Someone has punched its file up to the seam. Returns how much is lost."""
        start, self.archived, self.seam = self.archived, seam.start, seam
        self.punched()
        return self._book_gone(start, self.archived, reason)

    def move(self, path: str) -> None:
        self._require(not self.closed, "is closed, and cannot move")
        self.path, self.phase = path, Phase.LIVE
        self._changed()

    def detach(self) -> None:
        self._require(not self.closed, "is closed already")
        self.phase = Phase.DETACHED
        self._changed()

    def close(self, reason: str) -> int:
        """Returns how many bytes were lost with the live file."""
        self._require(not self.closed, "is closed already")
        self.phase, self.intent, self.disk_bytes = Phase.CLOSED, None, 0
        return self._book_gone(self.archived, self.file_end, reason)

    def grow(self, end: int, fingerprint: Fingerprint, mark: Mark | None) -> None:
        self._require(end > self.end and not (self.closed or self.frozen), "cannot grow now")
        self.ledger.totals.written_bytes += end - self.end
        self.written = self.written or self.examined or self.mtime_ns > 0
        self.end, self.fingerprint, self.grew_at = end, fingerprint, time.monotonic()
        self.last_mark = mark or self.last_mark
        self.ledger.grew(self)

    def skip_gap(self, layout: Layout) -> None:
        """Its writer has shown that it does not append."""
        self.layout, self.appends, self.last_shift = layout.from_offset(self.archived), False, 0
        self._changed()

    def note_presized(self, presized: bool) -> None:
        self.presized = presized
        self._changed()

    def note_seam(self, seam: Fingerprint, head: bytes, *, is_text: bool) -> None:
        """With nothing archived yet, the seam is of the stream's first bytes."""
        self.seam = seam
        if not self.archived:
            self.head, self.text = head[:4].hex(), is_text
        self.ledger.grew(self)

    def note_status(self, status: os.stat_result, *, has_grown: bool = False) -> None:
        """Call this once the file has been found to hold what the stream says.

        If it `has_grown` in this very look, the ledger knows that already.
        """
        self.ctime_ns, self.disk_bytes = status.st_ctime_ns, allocated(status)
        if (seen := (status.st_size, modified_ns(status))) != (self.size, self.mtime_ns):
            is_first, self.examined, (self.size, self.mtime_ns) = not self.examined, True, seen
            if is_first:  # it may have found the file to be a copy, with another identity
                self.ledger.changed(self)
            elif not has_grown:
                self.ledger.grew(self)

    def unfree(self, offset: int) -> None:
        """A power cut can undo a punch, and a restored file may have blocks where it had a hole."""
        self.freed = min(self.freed, offset)
        self._changed()

    def rewind(self, end: int, size: int) -> None:
        """Gives up what a power cut took from the end of its file, which now has this size."""
        layout = self.layout
        if end < self.archived:  # all that is left of the file is in the archive, and more
            end, self.layout = self.archived, Layout(self.archived - size)
            self.freed = self.layout.base
        elif layout.gap_bytes and end <= layout.gap_at:
            self.layout, self.last_shift = Layout(layout.base), layout.gap_bytes
        if end < self.end:
            for sink, totals in self.ledger.sinks.items():
                if (cursor := self.cursor(sink)).offset > end:
                    totals.delivered_bytes -= cursor.offset - end
                    self.move_cursor(sink, cursor._replace(offset=end, context=None))
            self.ledger.totals.written_bytes -= self.end - end
            self.end, self.last_mark = end, (min(self.last_mark[0], end), self.last_mark[1])
        self._changed()

    def recognise_by(self, seam: Fingerprint) -> None:
        """Replaces a fingerprint whose bytes are gone."""
        self.seam = self.fingerprint = seam
        self._changed()

    # The archive

    def add_piece(self, piece: Piece) -> None:
        """Pieces may come in any order. What is skipped counts as expired, until it turns up."""
        totals, size = self.ledger.totals, piece.end - piece.start
        totals.written_bytes += max(piece.end - self.end, 0)
        totals.archived_bytes += size
        skipped = piece.start - self.archived
        totals.expired_bytes += skipped if skipped >= 0 else -size
        self.archived, self.end = max(self.archived, piece.end), max(self.end, piece.end)
        bisect.insort(self.pieces, piece)
        self._changed()

    def go_on_after(self, seam: Fingerprint, markers: Mapping[str, str]) -> None:
        """Takes over what follows its newest piece."""
        self.seam, self.markers = seam, model.shared(markers)
        if seam.length and self.fingerprint.start < self.archived:
            self.fingerprint = seam
        self._changed()

    def resume(self, noted: "Stream", *, may_have_collapsed: bool) -> None:
        """Takes over what its newest segment, which the state lacked, noted of the live file."""
        self.seam, self.markers = noted.seam, noted.markers
        # The last segment of a truncate says nothing new of the file.
        if not (self.intent == "truncate" and noted.layout == self.layout):
            if self.fingerprint.start < self.archived:
                self.fingerprint = noted.seam if noted.seam.length else noted.fingerprint
            self.path, self.identity, self.ctime_ns = noted.path, noted.identity, noted.ctime_ns
            self.text, self.direct, self.written = noted.text, noted.direct, noted.written
            self.layout, self.appends, self.presized = noted.layout, noted.appends, noted.presized
            self.last_shift, self.freed = noted.last_shift, noted.freed
            self.last_mark = max(self.last_mark, noted.last_mark)
            self.intent = "collapse" if may_have_collapsed else None
        self._changed()

    def load_piece(self, piece: Piece) -> Piece:
        """Takes the next of its saved pieces, whose bytes are booked already."""
        self.pieces.append(piece := piece._replace(stream=self.id))
        return piece

    def replace_piece(self, piece: Piece, *others: Piece) -> None:
        index = bisect.bisect_left(self.pieces, piece)
        self._require(self.pieces[index : index + 1] == [piece], "has no such piece")
        self.pieces[index : index + 1] = others

    def remove_range(
        self, piece: Piece, start: int, end: int, reason: str, *, dropped: bool
    ) -> list[Piece]:
        """Returns what is left of the piece. `dropped` bytes went by the user's choice."""
        after = piece._replace(start=end, at=piece.at + end - piece.start)
        left = [each for each in (piece._replace(end=start), after) if each.start < each.end]
        self.replace_piece(piece, *left)
        self._book_gone(start, end, reason, dropped=dropped)
        return left

    # Cuts

    def freeze(self) -> None:
        self._require(not self.frozen, "is being cut already")
        self.frozen = True

    def thaw(self) -> None:
        self.frozen = False

    def punched(self) -> None:
        """The live file has a hole for all that is archived."""
        self.freed, self.layout = self.archived, self.layout.from_offset(self.archived)
        self._changed()

    def begin_cut(self, intent: Intent) -> None:
        """Announces a collapse or a truncate. Save this durably before the system call."""
        self._require(self.frozen and not self.intent, "is not ready for a cut")
        self.intent, self.size = intent, None
        self.cut_serial += 1
        self._changed()

    def truncated(self) -> None:
        self._require(self.intent == "truncate", "was truncated without an intent")
        self.racy_cuts += 1
        self.ledger.totals.racy_cuts += 1
        self._changed()

    def lose_up_to(self, end: int, reason: str) -> int:
        """Books what a truncate took before it reached the archive. Returns how much is lost."""
        self.ledger.totals.written_bytes += end - self.end
        start, self.archived, self.end = self.archived, end, end
        return self._book_gone(start, end, reason)

    def shifted(self) -> None:
        """The live file now begins with the first byte that is not archived."""
        self._require(self.intent is not None, "was shifted without an intent")
        if self.intent == "truncate":
            self.seam = self.fingerprint = Fingerprint(self.archived)
        elif self.fingerprint.start < self.archived:
            self.fingerprint = self.seam
        self.last_shift = self.layout.position(self.archived)
        self.layout, self.freed = Layout(self.archived), self.archived
        self._changed()

    def end_cut(self) -> None:
        self.intent, self.size = None, None
        self.cut_serial += 1
        self._changed()

    # Delivery

    def load_cursor(self, sink: str, cursor: Cursor) -> None:
        self._require(cursor.offset <= self.end, "has a cursor past its end")
        self.cursors[sink] = cursor

    def move_cursor(self, sink: str, cursor: Cursor) -> None:
        self.cursors[sink] = cursor
        self.ledger.cursor_moved(self, sink)

    def forget_cursor(self, sink: str) -> None:
        self.cursors.pop(sink, None)
