"""Loki's push API with its default limits, as its documentation and source give them."""

import json
import re
import threading
import time
from collections import defaultdict
from typing import NamedTuple

SECOND = 10**9
_NAME = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")


class Entry(NamedTuple):
    stamp: int
    line: str
    metadata: dict
    labels: dict


class LokiDouble:
    """A `respond` for a Receiver. `budget` is what is left of a rate limit, in bytes."""

    def __init__(self):
        self.budget = float("inf")
        self.refused = []
        self._streams = defaultdict(dict)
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
        if (request.method, request.path) != ("POST", "/loki/api/v1/push"):
            return 404, {}, "404 page not found"
        try:
            entries = _parse(request)
        except (ValueError, KeyError, TypeError) as error:
            return 400, {}, f"loghttp.PushRequest: {error}"
        if not entries:
            return 422, {}, "error at least one valid stream is required for ingestion"
        size = sum(len(entry.line.encode()) + _size(entry.metadata) for entry in entries)
        with self._lock:
            if size > min(self.budget, 6 << 20):
                return 429, {}, "Ingestion rate limit exceeded for user fake"
            self.budget -= size
            tenant = request.headers["X-Scope-OrgID"] or "fake"
            problems = list(filter(None, (self._store(tenant, entry) for entry in entries)))
            self.refused += problems
        if not problems:
            return 204
        if "too far behind" in problems[0]:
            return 400, {}, f"{problems[0]}\ntotal ignored: {len(problems)} out of {len(entries)}"
        count = f"{len(problems)} errors like: " if len(problems) > 1 else ""
        return 400, {}, count + problems[0]

    def _store(self, tenant, entry):
        if problem := _invalid(entry):
            return problem
        key = tenant, tuple(sorted(entry.labels.items()))
        if entry.stamp < self._newest[key] - 3600 * SECOND:
            return f"entry with timestamp {entry.stamp} ignored, reason: 'entry too far behind',"
        self._newest[key] = max(self._newest[key], entry.stamp)
        self._streams[key].setdefault((entry.stamp, entry.line), entry)
        return None


def _parse(request):
    if request.headers["Content-Type"] != "application/json":
        raise ValueError("snappy: corrupt input")
    entries = []
    for stream in json.loads(request.body)["streams"]:
        labels = stream["stream"]
        if not labels or not all(map(_NAME.fullmatch, labels)):
            raise ValueError(f"Error parsing labels '{labels}'")
        for stamp, line, *rest in stream["values"]:
            metadata = rest[0] if rest else {}
            texts = stamp, line, *metadata.values(), *labels.values()
            if not all(isinstance(text, str) for text in texts):
                raise TypeError("Value looks like a number or an object, but should be a string")
            if not all(map(_NAME.fullmatch, metadata)):
                raise ValueError(f"bad name among {list(metadata)}")
            entries.append(Entry(int(stamp), line, metadata, labels))
    return entries


def _size(pairs):
    return len("".join([*pairs, *pairs.values()]).encode())


def _invalid(entry):
    stream, age = f"stream '{entry.labels}'", time.time_ns() - entry.stamp
    if len(entry.labels) > 15:
        return f"entry for {stream} has {len(entry.labels)} label names; limit 15"
    if any(len(value.encode()) > 2048 for value in entry.labels.values()):
        return f"{stream} has label value too long"
    if age > 7 * 86400 * SECOND:
        return f"entry for {stream} has timestamp too old"
    if age < -600 * SECOND:
        return f"entry for {stream} has timestamp too new"
    if len(entry.line.encode()) > 256_000:
        return f"Max entry size '256000' bytes exceeded for {stream}"
    if _size(entry.metadata) > 64_000:
        return f"{stream} has structured metadata too large"
    if len(entry.metadata) > 128:
        return f"{stream} has too many structured metadata labels"
    return None
