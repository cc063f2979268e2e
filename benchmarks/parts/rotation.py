"""Lines lost and CPU, beside logrotate's copytruncate, on the same writers."""

import io
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import Bench, find_program
from benchmarks.process import Process, logsidecar, wait_until_watching
from benchmarks.table import Table
from benchmarks.tally import Tally, unpacked
from benchmarks.writers import Written
from logsidecar.units import GIB, MIB

_WRITERS = 2
_LINES_PER_S = 50_000
_SECONDS = 15
_LOGROTATE_EVERY_S = 0.5

_Run = tuple[list[Written], float, list[Path]]  # with the CPU time and the archive's files


def _limit(bench: Bench) -> int:
    return bench.count(10 * MIB, MIB // 4)


def _with_logsidecar(bench: Bench, directory: Path, paths: Sequence[Path]) -> _Run:
    settings = {"rotate_bytes": _limit(bench), "sink": "stdout", "sink__exclude": "*"}
    with logsidecar(paths[0].parent, directory, None, **settings) as sidecar:
        wait_until_watching(sidecar)
        written = bench.write(paths, bench.seconds(_SECONDS), rate=_LINES_PER_S)
        return written, sidecar.stop().cpu_s, bench.segments(directory)


def _with_logrotate(bench: Bench, directory: Path, paths: Sequence[Path], extra: str = "") -> _Run:
    rules = f"size {_limit(bench)}\nrotate 100\ncopytruncate\ncompress\n{extra}"
    config = directory / "logrotate.conf"
    config.write_text(f"{' '.join(map(str, paths))} {{\n{rules}\n}}\n")
    config.chmod(0o644)
    used: list[float] = []

    def rotate() -> None:
        with Process([peers.LOGROTATE, "--state", directory / "state", config], directory) as run:
            used.append(run.wait())
        time.sleep(max(run.started_at + _LOGROTATE_EVERY_S - time.monotonic(), 0))

    written = bench.write(paths, bench.seconds(_SECONDS), rate=_LINES_PER_S, meanwhile=rotate)
    return written, sum(used), [*paths[0].parent.glob("*.gz"), *paths[0].parent.glob("*.zst")]


def _lost(path: Path, written: Written, archive: Sequence[Path]) -> int:
    """A segment may end within a line, so each writer's files are read as one."""
    tally = Tally(written.lines)
    for part in (each for each in archive if path.name in str(each)):
        tally.add_file(io.BytesIO(unpacked(part.read_bytes())))
    return tally.add_file(io.BytesIO(path.read_bytes().lstrip(b"\0"))).missing


def measure(bench: Bench) -> Iterator[Table]:
    table = Table(
        "rotation",
        {"Rotation alone": "{}", "Lines written": "{:,}", "Lines lost": "{:,}"}
        | {"CPU-seconds per GiB": "{:.1f}"},
    )
    tools = {"logsidecar, zstd": _with_logsidecar}
    if peers.LOGROTATE:
        tools["logrotate, gzip"] = _with_logrotate
    if peers.LOGROTATE and (program := find_program("zstd")):
        rules = f"compresscmd {program}\ncompressoptions -1\ncompressext .zst"
        tools["logrotate, zstd -1"] = partial(_with_logrotate, extra=rules)
    for name, run in tools.items():
        with bench.scratch() as directory:
            (directory / "logs").mkdir(0o755)
            paths = [directory / "logs" / f"app-{index}.log" for index in range(_WRITERS)]
            for path in paths:
                path.touch()
            written, cpu_s, archive = run(bench, directory, paths)
            lost = sum(_lost(*each, archive) for each in zip(paths, written, strict=True))
        size = sum(each.size for each in written)
        table.add(name, sum(each.lines for each in written), lost, cpu_s / size * GIB)
    yield table
