"""Makes records of lines and their groups."""

from bisect import bisect_left

from logsidecar.records import parsing
from logsidecar.records.clock import Clock, written_times
from logsidecar.records.formats import deaths
from logsidecar.records.grouping import Grouped
from logsidecar.records.levels import RANKS
from logsidecar.records.lines import Lines
from logsidecar.records.model import Context, Marks, Parse, Part, Records


def assemble(
    lines: Lines,
    grouped: Grouped,
    marks: Marks,
    parse: Parse,
    clock: Clock,
    split: Context,
    keep_json: bool,
) -> tuple[Records, Context]:
    """`split`, given and returned, is the time and level of a record with parts still to come."""
    texts, offsets, groups = _first_lines(lines, grouped)
    records = Records({}, offsets, texts, written_times(offsets, marks), [None] * len(texts))
    parts = {bisect_left(offsets, offset): part for offset, part in lines.parts.items()}
    parts |= {index: part for index, (_, _, part) in groups.items() if part}

    if parse != "off" and texts:
        # Whatever a later part starts with, it is not the start of a record.
        hidden = {index: texts[index] for index, part in parts.items() if part.number > 1}
        for index in hidden:
            texts[index] = ""
        unchanged = len(texts) == len(lines.texts) and not hidden
        joined = lines.joined if unchanged else "\n".join(["", *texts])
        custom = None if isinstance(parse, str) else parse
        parsing.parse(records, joined, custom, clock, keep_json)
        for index, text in hidden.items():
            texts[index] = text
        hinted = (lines.offsets[index] for index in lines.containing(deaths.HINTS))
        firsts = ((bisect_left(offsets, offset), offset) for offset in hinted)
        parsing.note_deaths(
            records, {at for at, o in firsts if offsets[at : at + 1] == [o]} - {*hidden}
        )

    for index, (rest, level, _) in groups.items():
        texts[index] = "\n".join([texts[index], *rest])
        if level and RANKS[level] > RANKS[records.levels[index]]:
            records.levels[index] = level
    for index, part in sorted(parts.items()):
        if part.number > 1 and split:
            records.times[index], records.levels[index] = split["time"], split["level"]
        extra = records.extras.setdefault(index, {})
        extra["part"], split = part.number, {}
        if part.continued:
            extra["continued"] = True
            split = {"time": records.times[index], "level": records.levels[index]}
    return records, split


def _first_lines(
    lines: Lines, grouped: Grouped
) -> tuple[list[str], list[int], dict[int, tuple[list[str], str | None, Part | None]]]:
    """Each record's first line and offset, and by index each group's other lines."""
    texts: list[str] = []
    offsets: list[int] = []
    groups, position = {}, 0
    for start, stop, level, part in grouped.groups:
        texts += lines.texts[position : start + 1]
        offsets += lines.offsets[position : start + 1]
        rest = lines.texts[start + 1 : stop]
        if part and part.continued:
            rest.append("")  # keeps the newline, so that the parts need only be concatenated
        groups[len(texts) - 1], position = (rest, level, part), stop
    texts += lines.texts[position : grouped.count]
    offsets += lines.offsets[position : grouped.count]
    return texts, offsets, groups
