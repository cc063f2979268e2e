"""The ids that Ray's events and Serve's lines hold, as fields of their records."""

import re

import stringzilla

from logsidecar.records.formats import prefixes
from logsidecar.records.hints import has_shape
from logsidecar.records.lines import Lines
from logsidecar.records.model import Records

_EVENT_IDS = ("worker_id", "job_id", "submission_id")
# A level, a stamp, the deployment, the replica and then the request.
_SERVE = prefixes.RUN + r"[A-Z]{4,8} \d{4}-\S{5} \S{12} \S{1,300}+ \S{1,80}+ (\S{1,200}+) -- "
_SERVE_LINE, _ANY_SERVE_LINE = re.compile(_SERVE), re.compile(rf"\n(?!\[?\d){_SERVE}")


def add_ids(records: Records, lines: Lines, component: str) -> None:
    """Given the lines that the records were made of."""
    if component == "events" or stringzilla.contains(lines.ascii, '"request_id"'):
        for extra in records.extras.values():
            fields = extra.get("fields", {})
            own = fields.get("custom_fields") if component == "events" else None
            found = {name: own.get(name) for name in _EVENT_IDS} if isinstance(own, dict) else {}
            found["request_id"] = fields.get("request_id")
            extra |= {name: value for name, value in found.items() if value and type(value) is str}
    if has_shape(lines.ascii, "AAAA 0000-") and _ANY_SERVE_LINE.search(lines.joined):
        for index, match in enumerate(map(_SERVE_LINE.match, records.messages)):
            if match:
                records.extras.setdefault(index, {})["request_id"] = match[1]
