"""Work for a sidecar, to be interrupted after each of its system calls in turn."""

import os
import shutil
from collections import Counter

import pytest

from logsidecar.rotation.syscalls import probe
from tests.faults.site import SMALL, THOROUGH, Site
from tests.support.scale import scaled
from tests.support.writers import segments, unpack, unpunched

LOG = "app.log"


class Scenario:
    """`busy`: a writer adds a line after every step."""

    def __init__(self, decisive_step, *, path=LOG, busy=True, appends=True, **settings):
        self.decisive_step, self.busy, self.settings = decisive_step, busy, SMALL | settings
        self._flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appends else 0)
        self._path, self._fd = path, None

    def prepare(self, site):
        site.once()  # a file from before the first run would not be cut
        (site.logs / self._path).parent.mkdir(parents=True, exist_ok=True)
        self._fd = os.open(site.logs / self._path, self._flags)
        self.write(site, 1500)

    def write(self, site, count):
        os.write(self._fd, site.next_lines(LOG, count))

    def close(self):
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


class Removal(Scenario):
    """Two finished files share a segment, and are then removed."""

    def __init__(self):
        settings = {"remove_finished": "true", "max_files": 1, "finished_after": 0}
        super().__init__(f"unlink {LOG}.logsidecar-aside", busy=False, **settings)

    def prepare(self, site):
        for age, name in enumerate((LOG, "other.log", "newest.log")):
            site.write(name, 100)
            os.utime(site.logs / name, (1e9 + age,) * 2)


def collapse(**options):
    return Scenario(f"collapse {LOG}", rotate_method="collapse", **options)


def punch(**options):
    return Scenario(f"punch {LOG}", rotate_method="punch", **options)


def truncate(**options):
    """Its writer is quiet, since a line that races with this cut may be lost."""
    return Scenario(f"ftruncate {LOG}", rotate_method="truncate", busy=False, **options)


def kept_on_disk(site):
    """What `zstdcat` of the segments, followed by the live file, gives."""
    return unpack(segments(site.logs, state=site.state)) + unpunched(site.logs / LOG)


def skip_unless_it_collapses(directory):
    if not probe(directory).collapse:
        pytest.skip("this filesystem cannot collapse")


def at_every_step(scenario, scratch, check, **placement):
    """Calls `check(site, run)` with a fresh run held after each step that a whole run takes.

    Of a step that comes many times, the quick suite takes the first and the last.
    """

    def run_to(wanted):
        with Site(scratch, **placement, **scenario.settings) as site:
            seen = Counter()
            try:
                scenario.prepare(site)
                run = site.start("--once", stepwise=True)
                for step in run.steps():
                    seen[step] += 1
                    if (step, seen[step]) == wanted:
                        print(f"held after {step}, number {seen[step]}")
                        check(site, run)
                        break
                    if scenario.busy:
                        scenario.write(site, 1)
            finally:
                scenario.close()
        for part in (site.logs, site.state.parent):
            shutil.rmtree(part.parent, ignore_errors=True)
        return seen

    every = run_to(None)
    if not (every[scenario.decisive_step] or placement):
        skip_unless_it_collapses(scratch)
    assert every[scenario.decisive_step], every
    for step, count in every.items():
        if "sync" in step and not (placement or THOROUGH):
            continue  # only a power cut can tell it from the step before
        for number in scaled(sorted({1, count}), range(1, count + 1)):
            run_to((step, number))
