"""Each process that still writes: how much, and what it said last. A hang or a flood shows."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from logsidecar import ray
from logsidecar.deaths import last_words, owners
from logsidecar.deaths.model import name_of, writer_fields
from logsidecar.deaths.passages import Passages, Said
from logsidecar.inspection.places.shelf import Shelf
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.status.document import BUSY_WINDOW_S, written_since
from logsidecar.inspection.terminal import Terminal, clipped, plain, shortened, table
from logsidecar.names import readable_name
from logsidecar.records.fields import stream_fields
from logsidecar.records.formats import prefixes
from logsidecar.streams import Reader
from logsidecar.units import KIB, NS_PER_S, format_duration, format_size

_TAIL_BYTES = 16 * KIB
_LONG_TAIL_BYTES = 256 * KIB  # in which a rank that has fallen silent is still found
_MAX_NAME_CHARS, _MAX_LINE_CHARS = 48, 500

Document = dict[str, Any]


def workers(volume: Volume) -> Document:
    """The busiest first, and then the longest silent last."""
    volume.forget_closed_before(now_ns := time.time_ns())
    shelf, passages = (
        Shelf(volume, lambda each: bool(owners.of_stream(each.stream))),
        Passages(volume.settings),
    )
    by_owner: dict[str, list[Reader]] = defaultdict(list)
    for reader in shelf.chosen:
        by_owner[owners.of_stream(reader.stream)].append(reader)
    documents: list[Document] = []
    for readers in by_owner.values():
        # A writer may open its file for each line.
        is_recent = any(
            now_ns - r.written_ns < volume.settings.finished_after * NS_PER_S for r in readers
        )
        is_held = {shelf.has_writer(each) for each in readers}
        holds_it = stream_fields(readers[0].stream).keys() & {"pid", "session"}
        if is_held != {False} or (is_recent and not holds_it):
            documents += _documents(passages, [r for r in readers if not r.finished], now_ns)
    documents.sort(key=lambda e: (-e["bytes_per_second"], e["last_line_seconds_ago"] or 0))
    return {"workers": documents}


def _documents(passages: Passages, readers: Sequence[Reader], now_ns: int) -> Iterator[Document]:
    if not readers:
        return
    main = min(readers, key=lambda each: each.end or 1 << 62)
    fields = stream_fields(main.stream)
    if ray.has_markers(main.stream.first_path):
        fields |= ray.marker_fields(main.markers_at(main.end))
    size = _TAIL_BYTES if fields.get("component") == "worker" else _LONG_TAIL_BYTES
    tails = [said for each in readers if (said := _tail(passages, each, size))]
    last = max((said[-1] for said in tails), key=lambda each: each.written_ns, default=None)
    since_ns = now_ns - BUSY_WINDOW_S * NS_PER_S
    recent = sum(written_since(each, since_ns) for each in readers if each.written_ns > since_ns)
    writer = writer_fields(fields)
    files = [readable_name(each.name) for each in readers]
    yield _document(writer, files, recent, last, last and now_ns - last.written_ns)
    if fields.get("component") != "worker":
        yield from _ranks(passages, tails, writer, now_ns)


def _tail(passages: Passages, reader: Reader, size: int) -> list[Said]:
    if (said := _not_blank(passages.tail(reader, size))) or reader.end <= size:
        return said
    # A bar or a row of dots may have grown for hours, so its age is that of its end.
    start = reader.end - _LONG_TAIL_BYTES
    said = _not_blank(passages.read(reader, start, reader.end, mid_line=True))
    return [each._replace(written_ns=reader.written_ns) for each in said[-1:]]


def _not_blank(said: list[Said]) -> list[Said]:
    return [each for each in said if _unmarked(each.text)]


def _marks(text: str) -> str:
    return prefixes.of_writer(prefixes.prefix_of(text))


def _unmarked(text: str) -> str:
    """A bar is left out only where something stands behind it."""
    return last_words.unprefixed(text).strip() or text.removeprefix(_marks(text)).strip()


def _line(said: Said) -> str:
    first, *rest = _unmarked(said.text).split("\n")
    line = rest[-1] if rest and said.level in ("error", "fatal") else first
    return clipped(line, _MAX_LINE_CHARS)


def _ranks(
    passages: Passages, tails: list[list[Said]], writer: Document, now_ns: int
) -> Iterator[Document]:
    """Where a launcher marks their lines in one file. Its rate counts them all."""
    lines: dict[object, list[tuple[Said, int | None]]] = defaultdict(list)
    names: dict[object, Document] = {}
    for said in tails:
        for each, time_ns in _dated(passages, said):
            who = last_words.who_wrote(each.text)
            if (number := who.get("local_rank", who.get("rank"))) is None:
                continue
            # torchrun marks each of a process's lines, and PyTorch adds the global rank to some.
            outer, is_global, _ = _marks(each.text).partition("[rank")
            key = outer if "local_rank" in who else number
            if is_global:
                names[key] = {"rank": who.get("rank", number)}
            elif key not in names:  # each of srun's tasks may be a torchrun, with a rank 0
                is_nested = "local_rank" in who and "rank" in who
                names[key] = {"rank": number} | ({"srun_task": who["rank"]} if is_nested else {})
            lines[key].append((each, time_ns))
    writer = {key: value for key, value in writer.items() if key != "pid"}
    since_ns = now_ns - BUSY_WINDOW_S * NS_PER_S
    for process, own in lines.items() if len(lines) > 1 else ():
        last, time_ns = max(reversed(own), key=lambda each: each[0].written_ns)
        recent = sum(len(e.text) + 1 for e, at in own if (at or e.written_ns) > since_ns)
        ranked = writer | names[process]
        yield _document(ranked, [last.evidence.file], recent, last, time_ns and now_ns - time_ns)


def _dated(passages: Passages, said: list[Said]) -> Iterator[tuple[Said, int | None]]:
    """Without a sidecar, a file's own time is that of its last line alone."""
    reader = said[-1].reader
    skew_ns = 0 if reader.seen else passages.skew_ns(reader)
    for each in said:
        if reader.seen or each is said[-1]:
            yield each, each.written_ns
        else:
            yield each, each.time_ns + skew_ns if each.dating else None


def _document(
    writer: Document, files: list[str], recent: int, last: Said | None, age_ns: int | None
) -> Document:
    return {
        "writer": name_of(writer, files[0]),
        **writer,
        "files": files,
        "bytes_per_second": round(recent / BUSY_WINDOW_S, 1),
        "last_line": last and _line(last),
        "last_line_seconds_ago": None if age_ns is None else round(max(age_ns, 0) / NS_PER_S, 1),
    }


def worker_lines(status: Document, terminal: Terminal) -> list[str]:
    if not (documents := status["workers"]):
        return ["no process has a log open for writing"]
    idle = [e for e in documents if e["writer"] == "worker" and e["last_line"] is None]
    shown = [each for each in documents if each not in idle]
    rows = [("WRITER", "PID", "JOB", "RATE", "SILENT"), *map(_row, shown)]
    title, *figures = table(rows, "<><>>")
    lines = [terminal.paint(f"{title}  LAST LINE", "bold")]
    for start, document in zip(figures, shown, strict=True):
        is_silent = (document["last_line_seconds_ago"] or 0) > BUSY_WINDOW_S
        line = clipped(
            f"{start:{len(title)}}  {plain(document['last_line'] or '')}", terminal.columns
        )
        lines.append(terminal.paint(line.rstrip(), "yellow" if is_silent else ""))
    return lines + [f"and {len(idle):,} of Ray's workers that have run nothing"] * bool(idle)


def _row(each: Document) -> tuple[str, ...]:
    name = each["writer"] + (f" rank {each['rank']}" if "rank" in each else "")
    name += f" of task {each['srun_task']}" if "srun_task" in each else ""
    silent_s, unknown = each["last_line_seconds_ago"], "?" if each["last_line"] else ""
    return (
        shortened(plain(name), _MAX_NAME_CHARS),
        str(each.get("pid", "")),
        plain(each.get("job_id", "")),
        f"{format_size(each['bytes_per_second'])}/s",
        unknown if silent_s is None else format_duration(silent_s),
    )
