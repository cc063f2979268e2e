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
from logsidecar.streams import Reader
from logsidecar.units import KIB, NS_PER_S, format_duration, format_size

_TAIL_BYTES = 16 * KIB
_SHARED_TAIL_BYTES = 256 * KIB  # in which a rank that has fallen silent is still found
_MAX_NAME_CHARS = 48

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
    tails = [said for each in readers if (said := _not_blank(passages.tail(each, _TAIL_BYTES)))]
    last = max(tails, key=lambda said: said[-1].written_ns)[-1] if tails else None
    since_ns = now_ns - BUSY_WINDOW_S * NS_PER_S
    recent = sum(written_since(each, since_ns) for each in readers if each.written_ns > since_ns)
    writer = writer_fields(fields)
    files = [readable_name(each.name) for each in readers]
    yield _document(writer, files, recent, last, now_ns)
    if last and any(map(_rank, tails[-1] + tails[0])) and fields.get("component") != "worker":
        yield from _ranks(passages, readers, writer, now_ns)


def _not_blank(said: list[Said]) -> list[Said]:
    return [each for each in said if each.text.strip()]


def _rank(said: Said) -> tuple[str, int | str] | None:
    who = last_words.who_wrote(said.text)
    return next(((key, who[key]) for key in ("rank", "local_rank") if key in who), None)


def _ranks(
    passages: Passages, readers: Sequence[Reader], writer: Document, now_ns: int
) -> Iterator[Document]:
    """Where a launcher marks their lines in one file. Its rate counts them all."""
    latest: dict[int | str, Said] = {}
    said = [each for r in readers for each in _not_blank(passages.tail(r, _SHARED_TAIL_BYTES))]
    for each in sorted(said, key=lambda each: each.written_ns):
        if rank := _rank(each):
            latest[rank[1]] = each
    writer = {key: value for key, value in writer.items() if key != "pid"}
    for number, last in latest.items() if len(latest) > 1 else ():
        own = (e for e in said if (_rank(e) or ("", ""))[1] == number)
        recent = sum(
            len(e.text) + 1 for e in own if now_ns - e.written_ns < BUSY_WINDOW_S * NS_PER_S
        )
        yield _document(writer | {"rank": number}, [last.evidence.file], recent, last, now_ns)


def _document(
    writer: Document, files: list[str], recent: int, last: Said | None, now_ns: int
) -> Document:
    return {
        "writer": name_of(writer, files[0]),
        **writer,
        "files": files,
        "bytes_per_second": round(recent / BUSY_WINDOW_S, 1),
        "last_line": last
        and last_words.unprefixed("".join(last_words.last_lines([last], at_most=1))),
        "last_line_seconds_ago": last and round(max(now_ns - last.written_ns, 0) / NS_PER_S, 1),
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
    silent_s = each["last_line_seconds_ago"]
    return (
        shortened(plain(name), _MAX_NAME_CHARS),
        str(each.get("pid", "")),
        plain(each.get("job_id", "")),
        f"{format_size(each['bytes_per_second'])}/s",
        "" if silent_s is None else format_duration(silent_s),
    )
