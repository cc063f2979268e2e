"""Turns the bytes of a stream into records. Nothing here does I/O."""

from logsidecar.records.encoding import dumps, epoch_ns, json_objects, ndjson, record_ids
from logsidecar.records.model import (
    CHUNK_BYTES,
    RECORD_SPAN_BYTES,
    Context,
    Decoded,
    Records,
    Timing,
)
from logsidecar.records.pipeline import Pipeline
