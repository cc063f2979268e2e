"""Format 1: every file name, table and key that is saved. docs/format.md says what they mean.

None of them may be renamed. A key, column or table that is not listed here is a later release's,
and is kept as it is. Two documents are stored whole for their owners, and are as fixed as the rest:
a cursor's context, from records/pipeline.py, and an upload's `about`.
"""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from logsidecar.account import SinkTotals, Totals
from logsidecar.streams.hosts import Hosts
from logsidecar.streams.model import FileId, Fingerprint, Layout, Mark, shared
from logsidecar.streams.stream import Phase, Stream

VERSION = 1

# In the state directory.
DATABASE = "state.db"
ARCHIVE = "archive"
DAMAGED = "damaged"
REFUSED = "refused"
PARTIAL = "partial.tmp"
RESERVE = "reserve"
LOCK = "lock"
# In DIR/.logsidecar, wherever the state directory is.
ROTATION_LOCK = "rotation.lock"
COMMANDS = "commands"

SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, document TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE streams (
    id TEXT PRIMARY KEY, closed INTEGER NOT NULL, end INTEGER NOT NULL, document TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE marks (
    stream TEXT, offset INTEGER, time_ns INTEGER NOT NULL, PRIMARY KEY (stream, offset)
) WITHOUT ROWID;
CREATE TABLE segments (
    name TEXT PRIMARY KEY, disk_bytes INTEGER NOT NULL, size INTEGER NOT NULL,
    created_ns INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE pieces (
    stream TEXT, start INTEGER, end INTEGER NOT NULL, segment TEXT NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (stream, start)
) WITHOUT ROWID;
CREATE INDEX pieces_by_segment ON pieces (segment);
CREATE TABLE cursors (
    stream TEXT, sink TEXT, offset INTEGER NOT NULL, context TEXT, racy_cuts INTEGER NOT NULL,
    waiting INTEGER NOT NULL, PRIMARY KEY (stream, sink)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""

# Added to any state that lacks it. A release that does not read the journal goes on from the other
# tables alone, and its first change to them must void what is in it.
JOURNAL_SCHEMA = """
BEGIN;
CREATE TABLE IF NOT EXISTS journal (time_ns INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TRIGGER IF NOT EXISTS meta_updated AFTER UPDATE ON meta BEGIN DELETE FROM journal; END;
CREATE TRIGGER IF NOT EXISTS stream_updated AFTER UPDATE ON streams BEGIN DELETE FROM journal; END;
CREATE TRIGGER IF NOT EXISTS stream_deleted AFTER DELETE ON streams BEGIN DELETE FROM journal; END;
COMMIT;
"""
# The keys of a stream's document that change as its file grows, in their order in an entry.
GROWTH_KEYS = (
    *("end", "fingerprint", "last_mark", "mtime_ns", "ctime_ns"),
    *("written", "seam", "head", "text"),
)

Document = dict[str, Any]


class NewerFormat(Exception):
    """Written by a later release. It must be left as it is."""


def to_json(value: Any) -> str:
    # Unlike orjson, json keeps the surrogate escapes of names that are not UTF-8.
    return json.dumps(value, separators=(",", ":"), default=dict)


class JournalEntry(TypedDict):
    meta: dict[str, str]  # documents as text, by key
    growth: dict[str, Sequence[Any]]  # by stream
    cursors: list[Sequence[Any]]  # rows of that table
    marks: list[Sequence[Any]]  # likewise


# The meta table


class Uncut(TypedDict):
    """The files that are not being cut, though they should be."""

    count: int
    largest: list[list[str]]  # [path, why]


class SettingsDocument(TypedDict):
    """What has come of SETTINGS_FROM in the latest run."""

    changed_ns: int
    refused: str
    need_restart: list[str]
    in_force: NotRequired[dict[str, str]]  # for a restart to fall back on; nothing of a sink's


class Deaths(TypedDict):
    counts: dict[str, int]  # of those told, by cause
    told_until_ns: int  # all that was written before has been searched


class Meta(TypedDict, total=False):
    """Beside these it has the keys TOTALS and, for each sink, SINK and the sink's name."""

    running: bool
    root: str
    hosts: Hosts
    labels: dict[str, str]
    volume: list[int]  # the identities of DIR and of the lock file
    mount: str | None
    first_run_ns: int
    sinks: dict[str, str]  # masked URLs by name
    budget_bytes: int
    rotate_bytes: int
    remove_finished: bool
    uncut: Uncut
    settings: SettingsDocument | None
    expired_until_ns: int
    deaths: Deaths


class InFlight(TypedDict):
    """How to build a batch again after a crash."""

    created_ns: int
    position: Any
    steps: list[Any]  # [stream, "read" | "missing" | "racy", start, end, Timing | reason | count]
    records: NotRequired[int]
    starts: NotRequired[int]  # a checksum of their offsets
    through: NotRequired[int]  # how many of its first records the back end has
    added: NotRequired[int]  # bytes of memory that a search for a refused record has added


class SinkDocument(TypedDict, total=False):
    totals: Document
    in_flight: InFlight | None
    removed: bool
    scheme: str  # of the sink that gave the batch in flight its position


TOTALS, SINK = "totals", "sink:"
_COUNTERS = {
    Totals: """written_bytes archived_bytes compressed_bytes expired_bytes dropped_bytes lost_bytes
        collapses punches racy_cuts removed_files damaged_segments rotation_errors
        deleted_refused_files""",
    SinkTotals: """delivered_bytes delivered_records filtered_bytes filtered_records refused_bytes
        refused_records dropped_bytes skipped_bytes failures last_error last_error_ns failing""",
}


def read_totals(totals: Totals | SinkTotals, document: Document) -> None:
    for key in document.keys() & _COUNTERS[type(totals)].split():
        setattr(totals, key, document[key])


def write_totals(totals: Totals | SinkTotals, document: Document) -> None:
    document.update({key: getattr(totals, key) for key in _COUNTERS[type(totals)].split()})


# A stream's document

# Each key, with the value that it has when it is left out.
_STREAM_KEYS: Document = {
    **dict.fromkeys(("file", "head", "loss"), ""),
    **dict.fromkeys(("path", "intent"), None),  # the path is then the same as "file"
    **dict.fromkeys(("end", "archived", "freed", "last_shift", "cut_serial", "racy_cuts"), 0),
    **dict.fromkeys(("mtime_ns", "ctime_ns", "past_backup"), 0),
    **dict.fromkeys(("identity", "last_mark"), (0, 0)),
    **dict.fromkeys(("layout", "fingerprint", "seam"), (0, 0, 0)),
    **dict.fromkeys(("text", "appends"), True),
    **dict.fromkeys(("direct", "written", "presized", "closed"), False),
    "markers": {},
    "merged": 0,
}
_WHEN_CLOSED = (
    "file",
    "end",
    "archived",
    "mtime_ns",
    "head",
    "racy_cuts",
    "closed",
    "loss",
    "merged",
)
_READERS: dict[str, Callable[[Any], Any]] = {
    "identity": FileId._make,
    "layout": Layout._make,
    "fingerprint": Fingerprint._make,
    "seam": Fingerprint._make,
    "last_mark": tuple,
    "markers": shared,
    "head": sys.intern,
}


def stream_document(stream: Stream) -> str:
    """Leaves defaults out, as there can be a row for each of 100,000 files."""
    keys = _WHEN_CLOSED if stream.closed else _STREAM_KEYS
    document = {key: value for key in keys if (value := getattr(stream, key)) != _STREAM_KEYS[key]}
    if stream.path == stream.file:
        document.pop("path", None)
    return to_json({**document, **(stream.unknown or {})})


def stream_from_document(stream_id: str, document: Document, **others: Any) -> Stream:
    known, unknown = {"path": document["file"]}, {}
    for key, value in document.items():
        if key in _STREAM_KEYS:
            known[key] = _READERS[key](value) if key in _READERS else value
        else:
            unknown[key] = value
    phase = Phase.CLOSED if known.pop("closed", False) else Phase.LIVE
    return Stream(stream_id, phase=phase, unknown=unknown or None, **known, **others)


# A segment's header


@dataclass(slots=True)
class PieceHeader:
    """One range of one stream. A segment's content is its pieces, one after another."""

    stream: str
    file: str
    start: int
    end: int
    size: int  # of the content: `end - start`, unless it is redacted
    marks: list[Mark] = field(default_factory=list)
    markers: dict[str, str] = field(default_factory=dict)  # in force at `start`
    head: str = ""  # the stream's first bytes, in hex
    live: Document | None = None  # how to find the rest in the live file, if state is lost


@dataclass(slots=True)
class Header:
    root: str
    created_ns: int
    pieces: list[PieceHeader]
    frames: list[int]  # compressed sizes; each but the last holds FRAME_BYTES
    about: Document  # an uploader's labels and host, and whether it redacted
    compression: str = ""
    length: int = 0  # of the header itself


_HEADER_KEYS = ("root", "created_ns", "pieces", "frames", "about")
_PIECE_KEYS = ("stream", "file", "start", "end", "size", "marks", "markers", "head", "live")
_LIVE_KEYS = "path ctime_ns text direct written appends last_shift identity layout"


def header_document(header: Header) -> str:
    document = {"logsidecar": VERSION} | {key: getattr(header, key) for key in _HEADER_KEYS}
    pieces = [{key: getattr(piece, key) for key in _PIECE_KEYS} for piece in header.pieces]
    return to_json({**document, "pieces": pieces})


def header_from_document(document: Document, compression: str, length: int) -> Header:
    if document["logsidecar"] > VERSION:
        raise NewerFormat(f"segment format {document['logsidecar']}; this reads {VERSION}")
    known = {key: document[key] for key in _HEADER_KEYS}
    pieces = [PieceHeader(**{key: each[key] for key in _PIECE_KEYS}) for each in known["pieces"]]
    for piece in pieces:
        piece.marks = [(offset, time_ns) for offset, time_ns in piece.marks]
    known["pieces"] = pieces
    return Header(**known, compression=compression, length=length)


def live_document(
    stream: Stream, tail: Fingerprint, seam: Fingerprint, markers: Mapping[str, str]
) -> Document:
    """`tail` is of the piece's last bytes, `seam` of the next, and `markers` hold in between."""
    noted = {key: getattr(stream, key) for key in _LIVE_KEYS.split()}
    if stream.presized:
        noted["presized"] = True
    return noted | {"tail": tail, "seam": seam, "markers": markers}


def stream_from_piece(piece: PieceHeader, live: Document) -> Stream:
    """The stream as it was when the piece had just been archived."""
    noted = {key: live[key] for key in (*_LIVE_KEYS.split(), "seam", "markers")}
    noted |= {"file": piece.file, "fingerprint": live["tail"], "last_mark": piece.marks[-1]}
    noted["presized"] = live.get("presized", False)
    offsets = {"freed": piece.start, "archived": piece.end, "end": piece.end}
    return stream_from_document(piece.stream, noted | offsets)
