"""A directory of logs, a file sink, and the sidecars that a test runs on them."""

import itertools
import json
import os
import re

from tests.faults.launcher import Run
from tests.support.sidecar import wait_for
from tests.support.writers import append, assert_same, line, lines, text, unpunched

# Segments of 64 KiB, so that a few thousand lines make several.
SMALL = {"rotate_bytes": "64KiB", "disk_bytes": "1MiB"}
THOROUGH = bool(os.environ.get("THOROUGH_FAULTS"))
_BAD_NEWS = re.compile(
    "are lost|lost its|dropped|damaged|been deleted|someone else|Traceback|error:"
)
_numbers = itertools.count()


class Site:
    def __init__(self, scratch, volume=None, on_volume=("logs", "state", "sink"), **settings):
        name = f"site-{next(_numbers)}"
        self.scratch, self._volume = scratch / name, volume

        def place(part, path):
            """As the test finds it, and as the sidecar does."""
            tops = (volume.seen, volume.path) if volume and part in on_volume else (scratch,) * 2
            return [top / name / path for top in tops]

        self.logs, logs = place("logs", "logs")
        self.state, state = place("state", "logs/.logsidecar")
        self.sink, sink = place("sink", "sink.ndjson")
        self.scratch.mkdir()
        self.logs.mkdir(parents=True)
        self.settings = {"dir": logs, "state_dir": state, "sink": f"file://{sink}", **settings}
        self.counts = {}
        self.runs = []
        self.may_repeat = set()
        self.may_be_torn = False  # a write to the sink was cut short, and cannot be made again

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for run in self.runs:
            run.kill()
        if failure:
            print(self.said)

    # The sidecar

    def start(self, *args, **settings):
        said = self.scratch / f"said-{len(self.runs)}"
        self.runs.append(Run(said, *args, volume=self._volume, **self.settings | settings))
        return self.runs[-1]

    def once(self, status=0, **settings):
        run = self.start("--once", **settings)
        assert run.wait() == status, run.stderr
        return run

    def start_in_an_outage(self, **settings):
        blocked = self.scratch / "not-a-directory"
        blocked.touch()
        outage = {"sink": f"file://{blocked}/sink", "drain_timeout": "0.5s"}
        return self.start(**outage | settings).ready()

    def wait_until_cut(self, name):
        wait_for(lambda: len(unpunched(self.logs / name)) < 64 << 10, f"a cut of {name}")

    @property
    def said(self):
        return "\n".join(run.stderr for run in self.runs)

    def assert_no_bad_news(self):
        assert not _BAD_NEWS.search(self.said.replace(str(self.scratch), "")), self.said

    # The logs. `tag` tells one writer's lines from another's, and is the file's name by default.

    def next_lines(self, tag, count):
        start = self.counts.get(tag, 0)
        self.counts[tag] = start + count
        return text(tag, start, start + count)

    def write(self, name, count, tag=None):
        append(self.logs / name, self.next_lines(tag or name, count))

    def written(self, tag):
        return lines(tag, 0, self.counts[tag])

    # The sink

    @property
    def records(self):
        rows = self.sink.read_bytes().split(b"\n")[:-1] if self.sink.exists() else []
        torn = [row for row in rows if self.may_be_torn and not row.endswith(b"}")][:1]
        return [json.loads(row) for row in rows if row not in torn]

    @property
    def notices(self):
        return [each for each in self.records if each["message"].startswith("logsidecar: ")]

    def received(self, *tags):
        messages = (record["message"] for record in self.records)
        found = [each for each in messages if each.partition(" ")[0] in tags]
        if not self.may_repeat:
            return found
        first_at = {each: at for at, each in reversed(list(enumerate(found)))}
        return [m for at, m in enumerate(found) if first_at[m] == at or m not in self.may_repeat]

    def wait_for_delivery(self, *tags):
        for tag in tags or self.counts:
            last = json.dumps(line(tag, self.counts[tag] - 1)).encode()
            wait_for(lambda last=last: self.sink.exists() and last in self.sink.read_bytes(), tag)

    def assert_each_line_once(self):
        """In order, and nothing else."""
        for tag in self.counts:
            assert_same(self.received(tag), self.written(tag))
        assert len(self.records) - len(self.notices) == sum(self.counts.values())

    def assert_once_up_to(self, tag, least):
        """For a file that lost its end: the lines up to some point. The last may be torn."""
        written, received = self.written(tag), self.received(tag)
        if received and received[-1] not in written[len(received) - 1 : len(received)]:
            torn = received.pop()
            assert any(each.startswith(torn) and each != torn for each in written), torn
        assert_same(received, written[: max(len(received), least)])

    def assert_no_gap(self):
        """Every line, first received in order."""
        for tag in self.counts:
            whole = set(self.written(tag))
            firsts = [each for each in dict.fromkeys(self.received(tag)) if each in whole]
            assert_same(firsts, self.written(tag))
