"""Loki's push and OTLP routes, as its source gives them and Loki 3.6 showed. It does not shard."""

import json
import re
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

SECOND, MIB = 10**9, 2**20
_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
# By their names in Loki's `limits_config`.
DEFAULT_LIMITS = {
    "allow_structured_metadata": True,
    "ingestion_rate_mb": 4,
    "ingestion_burst_size_mb": 6,
    "max_global_streams_per_user": 5000,
    "max_line_size": 256_000,
    "per_stream_rate_limit": 3 * MIB,
    "per_stream_rate_limit_burst": 15 * MIB,
}
_GRPC_BYTES = 4 * MIB


class Entry(NamedTuple):
    stamp: int
    line: str
    metadata: dict
    labels: dict


class _Bucket:
    def __init__(self, rate, burst):
        self._rate, self._burst, self._left, self._at = rate, burst, burst, time.monotonic()

    def allows(self, size):
        then, self._at = self._at, time.monotonic()
        self._left = min(self._left + (self._at - then) * self._rate, self._burst)
        allowed = size <= self._left
        self._left -= size * allowed
        return allowed


class LokiDouble:
    """A `respond` for a Receiver."""

    def __init__(self, max_chunk_age_s=7200, **limits):
        self._limits = limits = DEFAULT_LIMITS | limits
        self._behind = max_chunk_age_s * SECOND // 2
        self._rate = _Bucket(
            limits["ingestion_rate_mb"] * MIB, limits["ingestion_burst_size_mb"] * MIB
        )
        rates = limits["per_stream_rate_limit"], limits["per_stream_rate_limit_burst"]
        self._stream_rates = defaultdict(lambda: _Bucket(*rates))
        self._streams = {}
        self._newest = defaultdict(int)
        self._lock = threading.Lock()

    def entries(self, tenant="fake"):
        """By time. Loki promises no order for equal times, so these come in the worst."""
        with self._lock:
            streams = [each for (owner, _), each in self._streams.items() if owner == tenant]
            found = [entry for each in streams for entry in each.values()]
        found.reverse()
        return sorted(found, key=lambda entry: entry.stamp)

    def __call__(self, request):
        parse = {"/loki/api/v1/push": _parse, "/otlp/v1/logs": _parse_otlp}.get(request.path)
        if request.method != "POST" or not parse:
            return 404, {}, "404 page not found"
        try:
            items = parse(request)
        except (ValueError, KeyError, TypeError) as error:
            return 400, {}, f"loghttp.PushRequest: {error}"
        if not items:
            return 422, {}, "error at least one valid stream is required for ingestion"
        with self._lock:
            status, said = self._push(request.headers["X-Scope-OrgID"] or "fake", items)
        return 503 if status == 500 and parse is _parse_otlp else status, {}, said

    def _push(self, tenant, items):
        problems = [problem for item in items for e in item if (problem := self._invalid(e))]
        items = list(filter(None, ([e for e in item if not self._invalid(e)] for item in items)))
        size = sum(map(_size, items))
        if not self._rate.allows(size):
            return 429, f"ingestion rate limit exceeded for user {tenant}"
        if size > _GRPC_BYTES:
            return 500, f"grpc: received message larger than max ({size} vs. {_GRPC_BYTES})"
        # Only the last item's verdict comes back.
        if verdict := [None, *(self._store(tenant, item) for item in items)][-1]:
            return verdict
        count = f"{len(problems)} errors like: " if len(problems) > 1 else ""
        return (400, count + problems[0]) if problems else (204, "")

    def _store(self, tenant, item):
        key = tenant, tuple(sorted(item[0].labels.items()))
        if key not in self._streams:
            if len(self._streams) >= self._limits["max_global_streams_per_user"]:
                return 429, "maximum active stream limit exceeded when trying to create stream"
            self._streams[key] = {}
        if not self._stream_rates[key].allows(_size(item)):
            return 429, _ignored("Per stream rate limit exceeded", len(item), item)
        behind = 0
        for entry in item:
            if entry.stamp < self._newest[key] - self._behind:
                behind += 1
            else:
                self._newest[key] = max(self._newest[key], entry.stamp)
                self._streams[key].setdefault((entry.stamp, entry.line), entry)
        return (400, _ignored("entry too far behind", behind, item)) if behind else None

    def _invalid(self, entry):
        age, labels, metadata = time.time_ns() - entry.stamp, entry.labels, entry.metadata
        if len(labels) > 15:
            return f"entry for stream '{labels}' has {len(labels)} label names; limit 15"
        if any(len(value.encode()) > 2048 for value in labels.values()):
            return f"stream '{labels}' has label value too long"
        if age > 7 * 86400 * SECOND:
            return f"entry for stream '{labels}' has timestamp too old"
        if age < -600 * SECOND:
            return f"entry for stream '{labels}' has timestamp too new"
        if len(entry.line.encode()) > (most := self._limits["max_line_size"]):
            return f"max entry size '{most}' bytes exceeded for stream '{labels}'"
        if metadata and not self._limits["allow_structured_metadata"]:
            return f"stream '{labels}' includes structured metadata, but this feature is disallowed"
        if _metadata_size(entry) > 64_000:
            return f"stream '{labels}' has structured metadata too large"
        if len(metadata) > 128:
            return f"stream '{labels}' has too many structured metadata labels"
        return None


def _ignored(reason, count, item):
    first = f"entry with timestamp {item[0].stamp} ignored, reason: '{reason}',"
    return f"{first}\nuser 'fake', total ignored: {count} out of {len(item)}"


def _parse(request):
    if request.headers["Content-Type"] != "application/json":
        raise ValueError("snappy: corrupt input")
    items = []
    for stream in json.loads(request.body)["streams"]:
        labels = stream["stream"]
        if not labels or not all(map(_NAME.fullmatch, labels)):
            raise ValueError(f"Error parsing labels '{labels}'")
        items.append(entries := [])
        for stamp, line, *rest in stream["values"]:
            metadata = rest[0] if rest else {}
            texts = stamp, line, *metadata.values(), *labels.values()
            if not all(isinstance(text, str) for text in texts):
                raise TypeError("Value looks like a number or an object, but should be a string")
            if not all(map(_NAME.fullmatch, metadata)):
                raise ValueError(f"bad name among {list(metadata)}")
            entries.append(Entry(int(stamp), line, metadata, labels))
    return items


def _parse_otlp(request):
    """The records of one resource are one item."""
    entries = [
        Entry(
            record.time_unix_nano,
            record.body.string_value,
            _texts(record.attributes),
            {"service_name": _texts(logs.resource.attributes)["service_name"]},
        )
        for logs in ExportLogsServiceRequest.FromString(request.body).resource_logs
        for scope in logs.scope_logs
        for record in scope.log_records
    ]
    return [entries] if entries else []


def _texts(pairs):
    return {
        p.key.replace(".", "_"): str(getattr(p.value, p.value.WhichOneof("value"))) for p in pairs
    }


def _metadata_size(entry):
    return len("".join([*entry.metadata, *entry.metadata.values()]).encode())


def _size(entries):
    """As Loki's rate limits count it."""
    return sum(len(entry.line.encode()) + _metadata_size(entry) for entry in entries)
