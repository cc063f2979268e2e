"""The writers' half of the state machine in test_model.py, and what their files must hold."""

import itertools
import os
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from tests.support.writers import ODD_TIMES_S, PresizedFile, append, segments, text, unpack

LIMIT = 64 << 10
RAY = "ray/session_2026-01-01_00-00-00_000000_1/logs"
JOB, WORKER = f"{RAY}/job-driver-a.log", f"{RAY}/worker-a.out"
PLAIN = ["a.log", "deep/b.log"]
PRESIZED = ["fallocate.log", "mmap.log"]
NAMES = st.sampled_from([*PLAIN, *PLAIN, *PRESIZED, JOB, WORKER])
COUNTS = st.sampled_from([1, 30, 400, 1200, 2500])
DEAD = "dead"  # the one tag of many files, so its lines come in any order


@dataclass
class File:
    tag: str
    writer: Any


class Files(RuleBasedStateMachine):
    def __init__(self, site):
        super().__init__()
        self.site = site
        self.appends = True
        self.files = {}  # by name
        self.names = {}  # by tag
        self.owed = {}  # of each destroyed file, how many lines had been made safe
        self.is_running_free = False
        self._echoed = set()  # tags
        self._tags = (f"file{number}" for number in itertools.count())
        (site.logs / RAY / "old").mkdir(parents=True)
        (site.logs / "deep").mkdir()

    def _open(self, name):
        path = self.site.logs / name
        if name in PRESIZED:
            return PresizedFile(path, path.stem)
        return path.open("ab" if self.appends else "wb", buffering=0)

    def _begin(self, name, writer):
        self.files[name] = File(tag := next(self._tags), writer)
        self.names[tag] = name

    @rule(name=NAMES, count=COUNTS)
    def write(self, name, count):
        if name not in self.files:
            self._begin(name, self._open(name))
        file = self.files[name]
        # A job's log is first cut at ten times the limit.
        file.writer.write(self.site.next_lines(file.tag, count * (5 if name == JOB else 1)))

    @rule(name=st.sampled_from(PLAIN), count=COUNTS)
    def rotate(self, name, count):
        self.write(name, count)
        path = self.site.logs / name
        backups = len(list(path.parent.glob(f"{path.name}.*")))
        for number in range(backups, 0, -1):
            os.rename(f"{path}.{number}", f"{path}.{number + 1}")
        os.rename(path, f"{path}.1")
        self.files.pop(name).writer.close()

    @rule(count=COUNTS)
    def move_to_old(self, count):
        self.write(WORKER, count)
        file = self.files.pop(WORKER)
        (self.site.logs / WORKER).rename(self.site.logs / RAY / f"old/worker-{file.tag}.out")
        file.writer.close()

    @rule(name=NAMES, seconds=st.sampled_from(ODD_TIMES_S))
    def set_time(self, name, seconds):
        self.write(name, 1)
        os.utime(self.site.logs / name, (seconds, seconds))

    def leave_dead_files(self, count):
        for _ in range(count):
            path = self.site.logs / RAY / f"worker-{next(self._tags)}.out"
            append(path, self.site.next_lines(DEAD, 2))

    def _forget(self, name):
        self.owed[self.files[name].tag] = self._cut(name).count(b"\n")
        return self.files.pop(name).writer

    # A truncate that races with a cut may cost new lines too, so the sidecar is not running free.
    @precondition(lambda self: not self.is_running_free)
    @rule(name=st.sampled_from(PLAIN), count=COUNTS, deletes=st.booleans())
    def destroy(self, name, count, deletes):
        if name in self.files:
            self._forget(name).close()
            path = self.site.logs / name
            path.unlink() if deletes else os.truncate(path, 0)
        self.write(name, count)

    @precondition(lambda self: not self.is_running_free)
    @rule(count=COUNTS)
    def echo_into_cut_files(self, count):
        """`echo > file`, under a writer that goes on."""
        for name in [name for name in self.files if name not in PRESIZED and self._cut(name)]:
            self._begin(name, self._forget(name))
            (self.site.logs / name).write_bytes(b"\n")
            self._echoed.add(self.files[name].tag)
            self.write(name, count)

    def _live(self, name):
        return (self.site.logs / name).read_bytes().replace(b"\0", b"")

    def _cut(self, name):
        """What has left the file. The rest must be in it."""
        tag, live = self.files[name].tag, self._live(name)
        written = b"\n" * (tag in self._echoed) + text(tag, 0, self.site.counts[tag])
        assert written.endswith(live), name
        return written[: len(written) - len(live)].removeprefix(b"\n")

    def assert_files_are_cut(self, *, archive_is_whole):
        archived = b"".join(unpack([path]) for path in segments(self.site.logs))
        for name in self.files:
            assert self._cut(name)[-200:] in archived or not archive_is_whole, name
            assert len(self._live(name)) <= LIMIT * (10 if name == JOB else 1), name
