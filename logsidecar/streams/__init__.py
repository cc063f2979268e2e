"""Streams: every byte ever written to a file, addressed by an offset that never resets."""

from logsidecar.streams.archive import Archive
from logsidecar.streams.format import NewerFormat
from logsidecar.streams.model import (
    NOTHING,
    Chunk,
    Cursor,
    Fingerprint,
    Mark,
    Missing,
    Piece,
    Segment,
    Stale,
    Unavailable,
)
from logsidecar.streams.reader import EXPIRED, Reader
from logsidecar.streams.segments import DamagedSegment, SegmentBuilder, Segments, read_header
from logsidecar.streams.state.catalog import Catalog
from logsidecar.streams.state.directory import StateDirectory, StateLost
from logsidecar.streams.store import Store
from logsidecar.streams.stream import Stream
from logsidecar.streams.tailing.live import LiveFiles
