"""As much of LogQL as the manual uses, for the double. Anything else is an error."""

import json
import re
from collections import Counter

_TEXT = r'"(?:[^"\\]|\\.)*"'
_MATCHER = rf"(\w+)(=~?)({_TEXT})"
_STAGE = re.compile(
    rf"\s*\|(?:= (?P<has>{_TEXT})| json(?P<json>(?:,? \w+={_TEXT})*)| (?P<filter>{_MATCHER}))"
)
_COUNT = re.compile(r"sum by \((\w+)\) \(count_over_time\((.*) \[\w+\]\)\)")


def run(query, entries):
    """The lines of a log query, or the count for each value of a metric query's label."""
    if count := _COUNT.fullmatch(query):
        return dict(Counter(labels[count[1]] for _, labels in _select(count[2], entries)))
    return [line for line, _ in _select(query, entries)]


def _select(query, entries):
    selector, _, stages = query.partition("}")
    assert re.fullmatch(rf"\{{{_MATCHER}(, {_MATCHER})*", selector), selector
    assert not _STAGE.sub("", stages), stages
    for entry in entries:
        labels = entry.labels | entry.metadata
        if _match(selector, entry.labels) and all(
            _passes(stage, entry.line, labels) for stage in _STAGE.finditer(stages)
        ):
            yield entry.line, labels


def _match(matchers, labels):
    return all(
        re.fullmatch(
            json.loads(text) if sign == "=~" else re.escape(json.loads(text)), labels.get(name, "")
        )
        for name, sign, text in re.findall(_MATCHER, matchers)
    )


def _passes(stage, line, labels):
    if stage["has"]:
        return json.loads(stage["has"]) in line
    if stage["filter"]:
        return _match(stage["filter"], labels)
    found = json.loads(line) if line.startswith("{") else {}
    if wanted := re.findall(_MATCHER, stage["json"]):
        found = {name: found.get(json.loads(key), "") for name, _, key in wanted}
    for name, value in found.items():
        labels.setdefault(name, value if isinstance(value, str) else json.dumps(value))
    return True
