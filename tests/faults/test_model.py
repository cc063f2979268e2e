"""Random mixes of writes, cuts, renames, truncates, outages, crashes and restarts.

The model is a list of the lines that each file was given. A file sink must end up with each of
them once and in order, less the undelivered end of any file that was destroyed.
"""

import contextlib
import itertools
import os
from dataclasses import dataclass

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.faults.site import THOROUGH, Site
from tests.support.scale import scaled
from tests.support.writers import assert_same, segments, text, unpack, unpunched

NAMES = st.sampled_from(["a.log", "deep/b.log"])
COUNTS = st.sampled_from([1, 30, 400, 1200, 2500])


@dataclass
class File:
    tag: str
    fd: int


class Sidecar(RuleBasedStateMachine):
    def __init__(self, scratch):
        super().__init__()
        self.site = Site(scratch, rotate_bytes="64KiB", disk_bytes="16MiB", drain_timeout="20s")
        self.files = {}  # by name
        self.owed = {}  # of each destroyed file, how many lines had been made safe
        self.tags = (f"file{number}" for number in itertools.count())
        self.run, self.is_held = None, False
        self.site.sink.touch()

    @initialize(
        method=st.sampled_from(["collapse", "punch"]),
        compression=st.sampled_from(["zstd", "gzip"]),
        appends=st.booleans(),
    )
    def first_run(self, method, compression, appends):
        self.site.settings |= {"rotate_method": method, "compression": compression}
        self.flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appends else 0)
        self.site.once()

    # What writers and others do

    @rule(name=NAMES, count=COUNTS)
    def write(self, name, count):
        if name not in self.files:
            (self.site.logs / name).parent.mkdir(exist_ok=True)
            self.files[name] = File(next(self.tags), os.open(self.site.logs / name, self.flags))
        file = self.files[name]
        os.write(file.fd, self.site.next_lines(file.tag, count))

    @rule(name=NAMES, count=COUNTS)
    def rotate(self, name, count):
        self.write(name, count)
        path = self.site.logs / name
        backups = len(list(path.parent.glob(f"{path.name}.*")))
        for number in range(backups, 0, -1):
            os.rename(f"{path}.{number}", f"{path}.{number + 1}")
        os.rename(path, f"{path}.1")
        os.close(self.files.pop(name).fd)

    # A truncate that races with a cut may cost new lines too, so the sidecar is not running free.
    @precondition(lambda self: not self.run or self.is_held)
    @rule(name=NAMES, count=COUNTS, deletes=st.booleans())
    def destroy(self, name, count, deletes):
        if file := self.files.pop(name, None):
            path = self.site.logs / name
            written = text(file.tag, 0, self.site.counts[file.tag])
            had_left = len(written) - len(unpunched(path))
            self.owed[file.tag] = written[: max(had_left, 0)].count(b"\n")
            os.close(file.fd)
            path.unlink() if deletes else os.truncate(path, 0)
        self.write(name, count)

    @rule(down=st.booleans())
    def set_outage(self, down):
        self.site.sink.chmod(0 if down else 0o644)

    # What happens to the sidecar

    @rule(name=NAMES, count=COUNTS, steps=st.integers(4, 40))
    def restart_and_hold(self, name, count, steps):
        self.kill()
        self.write(name, count)
        self.run = self.site.start("--once", stepwise=True, drain_timeout="0.3s")
        self.is_held = len(list(itertools.islice(self.run.steps(), steps))) == steps

    @rule()
    def run_freely(self):
        self.kill()
        self.run = self.site.start(drain_timeout="0.3s").ready()

    @rule()
    def kill(self):
        if self.run:
            assert self.run.kill() in (0, 3, -9), self.run.stderr
        self.run, self.is_held = None, False

    @precondition(lambda self: self.run)
    @rule()
    def stop(self):
        self.run.release()
        assert (self.run.wait() if self.is_held else self.run.stop()) in (0, 3), self.run.stderr
        self.run, self.is_held = None, False

    @rule()
    def deliver_and_compare(self):
        site = self.site
        self.kill()
        self.set_outage(down=False)
        site.once()
        for tag in site.counts:
            if tag in self.owed:
                site.assert_once_up_to(tag, self.owed[tag])
            else:
                assert_same(site.received(tag), site.written(tag))
        assert self.owed or not site.notices
        assert "Traceback" not in site.said
        archived = b"".join(unpack([path]) for path in segments(site.logs))
        for name, file in self.files.items():
            written, live = text(file.tag, 0, site.counts[file.tag]), unpunched(site.logs / name)
            assert written.endswith(live)
            cut = written[: len(written) - len(live)]
            assert cut[-200:] in archived
            assert len(live) <= 64 << 10

    def teardown(self):
        with self.site, contextlib.ExitStack() as cleanup:
            for file in self.files.values():
                cleanup.callback(os.close, file.fd)
            self.deliver_and_compare()


def test_any_mix_of_faults_agrees_with_the_model(tmp_path):
    chosen = settings(
        max_examples=int(os.environ.get("MODEL_EXAMPLES", 300 if THOROUGH else scaled(3, 8))),
        stateful_step_count=25,
        phases=[Phase.generate],  # real processes do not repeat exactly enough to shrink
    )
    run_state_machine_as_test(lambda: Sidecar(tmp_path), settings=chosen)
