"""Takes Ray's control lines out of a worker's output."""

from collections.abc import Mapping

from logsidecar import ray
from logsidecar.records.lines import Lines

# The markers in force for the records after an offset.
Change = tuple[int, Mapping[str, str]]


def take_markers(lines: Lines, markers: Mapping[str, str]) -> list[Change]:
    """Removes the control lines from `lines`, keeping any text that they were glued to."""
    hinted = lines.containing(ray.CONTROL_LINE_HINTS)
    if not hinted:
        return []
    changes: list[Change] = []
    kept = [True] * len(lines.texts)
    for index in sorted(hinted):
        if match := ray.CONTROL_LINE.search(lines.texts[index]):
            offset = lines.offsets[index]
            lines.texts[index] = match.string[: match.start()]
            kept[index] = match.start() > 0 or offset in lines.parts
            if match["name"] and markers.get(match["name"]) != match["value"].strip():
                markers = {**markers, match["name"]: match["value"].strip()}
                changes.append((offset, markers))
    lines.keep(kept)
    return changes
