"""Directories of logs to forward, and what must arrive from each."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.lines import Format, Text, has_level

FILES = 16
LINES_PER_TRACEBACK = 500
RAY_SESSION = "session_2026-01-02_03-04-05_678901_7"
_RAY_WORKERS = 60
_LINES_PER_TASK = 200
MARKERS = (":job_id:01000000\n", ":actor_name:Trainer\n")


@dataclass
class Corpus:
    name: str
    directory: Path
    lines: int = 0
    records: int = 0  # once grouped; their serial numbers count up from 0
    size: int = 0
    markers: int = 0  # lines that only logsidecar reads and leaves out
    with_level: int = 0  # records

    def add(self, name: str, lines: int, form: Format, *, tracebacks: bool = True) -> None:
        self.write(name, self.generate(Text(self.records), lines, form, tracebacks=tracebacks))

    def add_worker(self, index: int, lines: int, form: Format, *, tracebacks: bool = True) -> None:
        records = self.generate(Text(self.records), lines, form, tracebacks=tracebacks)
        self.write(_worker_name(index), [*MARKERS, *records])
        self.markers += len(MARKERS)
        self.with_level += sum(map(has_level, records))

    def generate(self, text: Text, lines: int, form: Format, *, tracebacks: bool) -> list[str]:
        records: list[str] = []
        count, traceback_at = 0, LINES_PER_TRACEBACK // 2
        while count < lines:
            serial = self.records + len(records)
            if tracebacks and count >= traceback_at:
                record = form(text, serial, "ERROR") + text.traceback()
                traceback_at += LINES_PER_TRACEBACK
            else:
                record = form(text, serial, "")
            records.append(record)
            count += record.count("\n")
        self.records += len(records)
        return records

    def write(self, name: str, records: list[str]) -> None:
        path, data = self.directory / name, "".join(records).encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self.lines += data.count(b"\n")
        self.size += len(data)


def _worker_name(index: int) -> str:
    return f"{RAY_SESSION}/logs/worker-{Text(index).hex(56)}-01000000-{321 + index}.out"


def text(directory: Path, lines: int, files: int = FILES) -> Corpus:
    corpus = Corpus("text", directory)
    for index in range(files):
        corpus.add_worker(index, lines // files, (Text.python, Text.cpp)[index % 2])
    return corpus


def ml(directory: Path, lines: int) -> Corpus:
    corpus = Corpus("ml", directory)
    for index in range(FILES):
        corpus.add_worker(index, lines // FILES, Text.ml)
    return corpus


def json_lines(directory: Path, lines: int) -> Corpus:
    corpus = Corpus("json", directory)
    for index in range(FILES):
        corpus.add_worker(index, lines // FILES, Text.json, tracebacks=False)
    return corpus


def long_lines(directory: Path, lines: int, length: int) -> Corpus:
    filler = Text(0).message(0, 200_000).partition("seq_")[0]

    def form(text: Text, serial: int, level: str) -> str:
        line, at = text.python(serial, level), serial * 7919 % (len(filler) - length)
        return f"{line[:-1]} {filler[at : at + length - len(line)]}\n"

    corpus = Corpus("text", directory)
    for index in range(FILES):
        corpus.add_worker(index, lines // FILES, form)
    return corpus


def ray_directory(directory: Path, lines: int) -> Corpus:
    """A session laid out, named and marked as Ray does it, with five formats in it."""
    corpus, logs = Corpus("ray", directory), f"{RAY_SESSION}/logs"
    corpus.add(f"{logs}/raylet.out", lines // 10, Text.cpp, tracebacks=False)
    corpus.add(f"{logs}/gcs_server.out", lines // 20, Text.cpp, tracebacks=False)
    corpus.add(f"{logs}/dashboard.log", lines // 25, Text.python)
    corpus.add(f"{logs}/job-driver-raysubmit_7Qm2xKp9.log", lines // 25, Text.printed)
    corpus.add(f"{logs}/serve/replica_shop_Ranker_kzh3gvme.log", lines // 10, Text.serve)
    corpus.add(f"{logs}/events/event_GCS.log", lines // 50, Text.json, tracebacks=False)
    for index in range(_RAY_WORKERS):
        text = Text(-index - 1)
        worker, share = text.hex(56), lines // _RAY_WORKERS
        core = f"{logs}/python-core-worker-{worker}_{text.pid}.log"
        corpus.add(core, share * 15 // 100, Text.cpp, tracebacks=False)
        for suffix, form in ((".out", Text.printed), (".err", Text.python)):
            records = corpus.generate(text, share // 4, form, tracebacks=suffix == ".err")
            for at in range(0, len(records), _LINES_PER_TASK):
                records[at] = f":task_name:step_{text.hex(2)}\n{records[at]}"
            name = f"{logs}/worker-{worker}-01000000-{text.pid}{suffix}"
            corpus.write(name, [":job_id:01000000\n", *records])
    return corpus


def worker_file(directory: Path, index: int = 0) -> Path:
    """Where a Ray worker's stdout goes."""
    path = directory / _worker_name(index)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
