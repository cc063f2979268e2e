"""Records as documents. `fields` goes as one string, so that no key of the user's is mapped."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from logsidecar.delivery.sinks.common.bodies import with_fields_as_text
from logsidecar.records import Records, dumps, json_objects, record_ids

# As in an index that is left to guess, so that a query for `pod.keyword` works in both.
_ALSO_KEYWORD = {"fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
_STRINGS: dict[str, Mapping[str, object]] = {
    **{name: {"type": "date"} for name in ("@timestamp", "time")},
    **{name: {"type": "text", **_ALSO_KEYWORD} for name in ("message", "fields", "logsidecar")},
    "*": {"type": "keyword", "ignore_above": 4096, **_ALSO_KEYWORD},
}
# Left to guess, an index takes `message` for a date if its first value looks like one, and finds
# one pod's records by a part of another's name.
NEW_INDEX = {
    "mappings": {
        "date_detection": False,
        "dynamic_templates": [
            {f"logsidecar_{name}": {"match": name, "match_mapping_type": "string", "mapping": kind}}
            for name, kind in _STRINGS.items()
        ],
    }
}
_ECS_NAMES = {
    "host": "host.name",
    "pid": "process.pid",
    "trace_id": "trace.id",
    "span_id": "span.id",
    "service_name": "service.name",
    "container": "container.name",
    "cluster": "orchestrator.cluster.name",
    "namespace": "orchestrator.namespace",
    "pod": "orchestrator.resource.name",
    "file": "log.file.path",
}

Document = dict[str, Any]


def bulk(run: Records, documents: Iterable[bytes], with_ids: bool) -> bytes:
    if not with_ids:
        return b"".join([b'{"create":{}}\n%b\n' % each for each in documents])
    pairs = zip(map(str.encode, record_ids(run)), documents, strict=True)
    return b"".join([b'{"create":{"_id":"%b"}}\n%b\n' % pair for pair in pairs])


class Layout:
    """The JSON record, plus `@timestamp`."""

    def of(self, run: Records) -> Iterable[bytes]:
        rows = zip(map(str.encode, run.times), json_objects(with_fields_as_text(run)), strict=True)
        return [b'{"@timestamp":"%b",%b' % (time, row[1:]) for time, row in rows]

    def bare(self, run: Records) -> Iterator[bytes]:
        """For an index that maps one of the record's names otherwise."""
        for row in run.sent_rows():
            document = {"@timestamp": row["time"], "message": row.pop("message")}
            yield dumps(document | {"logsidecar": dumps(row).decode()})


class Ecs(Layout):
    """The Elastic Common Schema. What it has no name for goes under `labels`, as text."""

    def __init__(self, root: str, host: str) -> None:
        self._root, self._host = root, host

    def of(self, run: Records) -> Iterator[bytes]:
        common = {"host": self._host} if run.sends("host") else {}
        common |= run.sent_common
        if "file" in common:
            common["file"] = f"{self._root}/{common['file']}"
        shared, has_offset = _nested(common), run.sends("offset")
        for index, level in enumerate(run.levels):
            extra = run.extras.get(index)
            document = _nested({**common, **extra}) if extra else dict(shared)
            document["@timestamp"], document["message"] = run.times[index], run.messages[index]
            log = document["log"] = dict(document.get("log", ()))
            if level:
                log["level"] = level
            if has_offset:
                log["offset"] = run.offsets[index]
            yield dumps(document)


def _nested(fields: Mapping[str, Any]) -> Document:
    document: Document = {}
    for key, value in fields.items():
        if key not in _ECS_NAMES and not isinstance(value, str):
            value = dumps(value).decode()
        *parents, name = (_ECS_NAMES.get(key) or f"labels.{key.replace('.', '_')}").split(".")
        place = document
        for parent in parents:
            place = place.setdefault(parent, {})
        place[name] = value
    return document
