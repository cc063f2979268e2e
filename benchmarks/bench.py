"""What the parts of one run share: its scale, its scratch space and its corpora."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from benchmarks import corpus, writers
from benchmarks.corpus import Corpus
from benchmarks.lines import Text
from benchmarks.process import Process
from benchmarks.writers import Written
from logsidecar.units import KIB, MIB


class Skipped(Exception):
    """This machine lacks something that a part needs."""


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class Bench:
    def __init__(self, root: Path, scale: float) -> None:
        self.root = root
        self.scale = scale
        self.rotate_bytes = self.count(100 * MIB, 256 * KIB)  # the default, at full scale
        self.runs = 1 if scale < 0.1 else 3  # of which the median counts

    def count(self, full: int, least: int = 1) -> int:
        return max(round(full * self.scale), least)

    def seconds(self, full: float) -> float:
        return max(full * self.scale, 0.3)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        os.sync()  # or the next run's first fsync would pay for the last one's files
        with tempfile.TemporaryDirectory(dir=self.root) as directory:
            yield Path(directory)

    @staticmethod
    def segments(directory: Path) -> list[Path]:
        """The archive of the sidecar that was started in this directory."""
        return sorted((directory / "state" / "archive").rglob("*.zst"))

    def write(
        self,
        paths: Sequence[Path],
        seconds: float,
        kind: str = "lines",
        rate: float = 0,
        meanwhile: Callable[[], object] = lambda: time.sleep(0.1),
    ) -> list[Written]:
        """Runs a writer for each path to its end."""
        with contextlib.ExitStack() as stack:
            running = []
            for path in paths:
                directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.root)))
                command = writers.command(self.pool, path, seconds, kind, rate)
                running.append(stack.enter_context(Process(command, directory)))
            while any(each.running for each in running):
                meanwhile()
            for each in running:
                each.wait()
            return [Written(*json.loads(each.stdout.read_text())) for each in running]

    @cached_property
    def text(self) -> Corpus:
        return corpus.text(self.root / "text", self.count(1_500_000, 8000))

    @cached_property
    def ml(self) -> Corpus:
        return corpus.ml(self.root / "ml", self.count(1_000_000, 8000))

    @cached_property
    def json_lines(self) -> Corpus:
        return corpus.json_lines(self.root / "json", self.count(1_000_000, 1000))

    @cached_property
    def ray_directory(self) -> Corpus:
        return corpus.ray_directory(self.root / "ray", self.count(500_000, 2000))

    @cached_property
    def pool(self) -> Path:
        """Lines for writers to repeat: more than a segment holds, so that none compresses away."""
        pool = Corpus("text", self.root / "pool")
        pool.add("lines", self.count(100_000, 1000), Text.python, tracebacks=False)
        return pool.directory / "lines"
