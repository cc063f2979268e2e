"""Goes from the few lines that tell of a death to the files of the process that died."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import stringzilla

from logsidecar import ray
from logsidecar.deaths import jobs, last_words, merging, owners, passages, ray_reports
from logsidecar.deaths.exits import Exit
from logsidecar.deaths.model import Dating, Death, Evidence, Weight, writer_fields
from logsidecar.deaths.output import Output
from logsidecar.deaths.passages import Passages, Said
from logsidecar.globs import without_backup_number
from logsidecar.names import StreamName, is_deaths_file, readable_name
from logsidecar.records.fields import stream_fields
from logsidecar.records.formats import launchers, prefixes
from logsidecar.records.lines import without_colours
from logsidecar.settings import Settings
from logsidecar.streams import Chunk, Reader
from logsidecar.units import KIB, NS_PER_S

_CRASHES = (
    *(b"*** SIG", b"Fatal Python error", b"terminate called", b"Check failed", b"aught signal "),
    *(b"Process received signal", b"in _bootstrap\n", b"*** StackTrace"),
)
_ANYWHERE = (*_CRASHES, *map(str.encode, launchers.HINTS))
# These tell of a death only if they are the last that a process wrote.
_AT_THE_END = (
    *(b'  File "', b"Traceback (most", b"panic", b"\ngoroutine ", b"Exception in thread"),
    *(b"\tat ", b"Node.js v", b"FATAL ERROR: ", b"Watchdog caught", b"(): ", b" corrupt"),
    *(b"Assertion `", b" bytes failed"),
)
_AT_A_WORKERS_END = (
    b"Fatal Python error",
    b"*** SIG",
    b"Extension modules: ",
    b"in creation task",
    b" [0x",
)
END_BYTES = 8 * KIB
_TAIL_BYTES = 64 * KIB  # the longest record
_REPORT_BYTES = 16 * KIB
_LOG_THEIR_CRASHES = ("raylet", "gcs_server")
_JOBS_TRIED = 10
_WROTE_ON_NS, _AT_EXIT_NS = 10 * NS_PER_S, NS_PER_S
_WITNESS_FILE = re.compile(
    r"(?:raylet[.\d]*\.out|event_(?:RAYLET|GCS|JOBS)\.log|supervisor-.*|exit\.log)$"
)
_STOPS = (-1, -2, -13, -15, 129, 130, 141, 143)  # a hang-up, Ctrl-C, a closed pipe, SIGTERM

Kind = Literal["witness", "daemon", "worker", "output"]


def kind_of(stream: StreamName) -> Kind | None:
    """How a stream is searched. None if it is read only once its writer is known to be dead."""
    name = without_backup_number(stream.file).rpartition("/")[2]
    # Most of a node's files are ruled out by a glance.
    if owners.worker_in(name):
        return "worker" if name.endswith(".err") else None
    if is_deaths_file(name) or name.startswith("event_CORE_WORKER_"):
        return None
    fields = stream_fields(stream)
    component = fields.get("component")
    if component is None:
        return "output"
    if component in ray_reports.WITNESSES and _WITNESS_FILE.search(name):
        return "witness"
    return "daemon" if component == "gcs_server" and name.endswith(".out") else None


def may_be_last_words(end: bytes, kind: Kind) -> bool:
    """Given the last END_BYTES of a file."""
    hints = _AT_A_WORKERS_END if kind == "worker" else (*_AT_THE_END, *_ANYWHERE)
    return any(stringzilla.contains(end, each) for each in hints)


def has_hints(reader: Reader, kind: Kind, start: int, stop: int) -> bool:
    """False if `Finder.search` would find nothing. It takes a few milliseconds at most."""
    witness = ray_reports.WITNESSES.get(stream_fields(reader.stream).get("component", ""))
    hints = _ANYWHERE if kind == "output" else (*_CRASHES, *(witness.hints if witness else ()))
    return kind != "worker" and next(passages.hits(reader, start, stop, hints), None) is not None


class Files(NamedTuple):
    """What a volume, a bucket and the sidecar each know of their files."""

    of: owners.FilesOf
    matching: Callable[[Callable[[StreamName], bool]], Sequence[Reader]]
    has_writer: Callable[[Reader], bool | None]


class Finder:
    def __init__(self, settings: Settings, files: Files) -> None:
        self.exits: dict[str, Exit] = {}
        self._passages = Passages(settings)
        self._files = files
        self._finished_after_ns = int(settings.finished_after * NS_PER_S)

    def search(self, reader: Reader, kind: Kind, start: int, stop: int) -> Iterator[Death]:
        """The deaths that a range tells of, whatever follows it. Ray's lack their cause as yet."""
        if kind == "output":
            found = passages.hits(reader, start, stop, _ANYWHERE, _tells_of_death)
            # The latest first, for a caller that has had enough.
            for first, last in reversed(passages.around(found, _TAIL_BYTES, _TAIL_BYTES)):
                said = self._passages.read(reader, first, last)
                # One that begins near either edge may be cut short, and is in the next range too.
                inner = range(first and first + END_BYTES, last - END_BYTES)
                deaths = self._in_output(reader, said, has_ended=False)
                yield from (d for d in deaths if any(e.offset in inner for e in d.evidence))
        elif kind != "worker":
            yield from self._in_rays_log(reader, start, stop)

    def _in_rays_log(self, reader: Reader, start: int, stop: int) -> Iterator[Death]:
        component = stream_fields(reader.stream)["component"]
        witness = ray_reports.WITNESSES.get(component)
        found = passages.hits(reader, start, stop, witness.hints) if witness else iter(())
        reach = _REPORT_BYTES if component != "raylet" else KIB
        for first, last in reversed(passages.around(found, reach, reach)):
            said = self._passages.read(reader, first, last)
            # The last one may be cut short, and is then in the next range if it matters.
            whole = said if last >= reader.end else said[:-1]
            reports = [death for each in whole for death in ray_reports.deaths_in(each)]
            yield from self._in_its_zone(reader, reports)
        if component in _LOG_THEIR_CRASHES and list(passages.hits(reader, start, stop, _CRASHES)):
            # The raylet also quotes its workers' errors, but its own crash ends its log.
            tail = self._passages.tail(reader, _TAIL_BYTES)
            yield from self._own_death(reader, tail)

    def has_ended(self, reader: Reader) -> bool:
        if reader.finished or self._exit_of(reader):
            return True
        has_writer = self._files.has_writer(reader)
        is_idle = time.time_ns() - reader.written_ns > self._finished_after_ns
        return is_idle if has_writer is None else not has_writer

    def may_be_dying(self, reader: Reader, kind: Kind) -> bool:
        """Whether its last lines would tell of a death, should nothing follow them."""
        if kind not in ("worker", "output"):
            return False
        start = max(reader.end - END_BYTES, reader.oldest())
        if not isinstance(found := reader.read(start, END_BYTES), Chunk):
            return False
        return not reader.seekable or may_be_last_words(found.data, kind)

    def at_the_end(self, reader: Reader, kind: Kind) -> list[Death]:
        """The deaths in its last lines, given that its writer is gone."""
        said = self._passages.tail(reader, _TAIL_BYTES if kind == "worker" else 3 * _TAIL_BYTES)
        if kind == "worker":
            return self._own_death(reader, said)
        # With its status known, `of_exit` tells how the command itself ended.
        others = self._files.of(reader.pod, owners.of_stream(reader.stream))
        # Python flushes stdout at its exit, unless `exec` has made it unbuffered.
        slack_ns = _AT_EXIT_NS if "pid" in stream_fields(reader.stream) else _WROTE_ON_NS
        wrote_on = any(each.written_ns > reader.written_ns + slack_ns for each in others)
        return self._in_output(reader, said, has_ended=not (wrote_on or self._exit_of(reader)))

    def _own_death(self, reader: Reader, said: list[Said]) -> list[Death]:
        """Of a process of Ray's, which has an owner, whatever its children said."""
        deaths = Output(said).deaths(has_ended=True)
        own = [each for each in deaths if "component" in each.writer][-1:]
        is_creation = any("in creation task" in each.text for each in said[-3:])
        own = [each for each in own if each.cause != "exception" or is_creation]
        for death in own:
            death.owner, death.last_lines = owners.of_stream(reader.stream), []
        return self._in_its_zone(reader, own)

    def _in_output(self, reader: Reader, said: list[Said], *, has_ended: bool) -> list[Death]:
        deaths = self._in_its_zone(reader, Output(said).deaths(has_ended=has_ended))
        for death in deaths[-1:] if has_ended else ():
            self._add_other_output(death, reader, owners.of_stream(reader.stream))
        return deaths

    def _in_its_zone(self, reader: Reader, deaths: list[Death]) -> list[Death]:
        stamped = [each for each in deaths if each.dating == Dating.LOCAL]
        skew_ns = self._passages.skew_ns(reader) if stamped else 0
        for death in stamped if skew_ns else ():
            death.time_ns, death.skew_ns = death.time_ns + skew_ns, skew_ns
        return deaths

    def _exit_of(self, reader: Reader) -> Exit | None:
        found = self.exits.get(owners.of_stream(reader.stream)) if self.exits else None
        # A restarted container has the same pid, and so the same files.
        return found if found and reader.written_ns < found.time_ns + _WROTE_ON_NS else None

    def of_exit(self, ended: Exit) -> list[Death]:
        readers = self._files.of("", ended.owner)
        if not (ended.status and readers) or (ended.was_asked and ended.status in _STOPS):
            return []
        main = _main(readers)
        cause, headline = launchers.of_status(ended.status)
        times = ended.time_ns, Dating.EPOCH, ended.time_ns
        writer = writer_fields(stream_fields(main.stream))
        report = Death(cause, headline, Weight.STATUS, *times, writer, [_end_of(main)])
        report.is_reported = True
        if main.written_ns > ended.time_ns + _WROTE_ON_NS:  # an orphan has written since
            return [report]
        deaths = self._ending(report, main, ended.owner)
        is_interrupt = report.headline.startswith("KeyboardInterrupt")
        return [each for each in deaths if not (each is report and is_interrupt)]

    def explain(self, death: Death) -> list[Death]:
        """Adds what its own files say. Returns it, and any of its children that they show dead."""
        if death.writer["component"] == "driver":
            self._take_for_its_job(death)
        readers = self._files.of(death.pod, death.owner)
        if not readers:
            return [death]
        main = _main(readers)
        death.writer |= writer_fields(stream_fields(main.stream))
        if ray.has_markers(main.stream.first_path):
            death.writer |= ray.marker_fields(main.markers_at(main.end))
            if "actor_name" in death.writer:
                death.writer.pop("task_name", None)
        if death.writer["component"] == "raylet":
            first = self._passages.read(main, 0, END_BYTES)
            found = (re.search(r"node_id=([0-9a-f]{56})", each.text) for each in first)
            death.writer |= next(({"node_id": match[1]} for match in found if match), {})
        deaths = self._ending(death, main, death.owner)
        if death.writer["component"] != "job_driver":
            return [death]
        driver = self.driver_of(main)
        death.writer |= driver
        for child in deaths:
            child.writer |= {key: value for key, value in driver.items() if key == "job_id"}
        return deaths

    def _take_for_its_job(self, driver: Death) -> None:
        session = driver.writer["session"]
        logs = self._files.matching(
            lambda each: "/job-driver-" in f"/{each.file}" and session in each.first_path
        )
        logs = sorted(logs, key=lambda each: abs(each.written_ns - driver.written_ns))
        for log in (each for each in logs[:_JOBS_TRIED] if each.pod == driver.pod):
            if self.driver_of(log).get("job_id") == driver.writer.get("job_id", ""):
                driver.owner = owners.of_stream(log.stream)
                return

    def driver_of(self, log: Reader) -> dict[str, object]:
        sample = jobs.Sample(self._passages, log)
        return sample.driver(self._files.matching(sample.needs))

    def _ending(self, death: Death, main: Reader, owner: str) -> list[Death]:
        said = _since_its_last_task(self._passages.tail(main, 2 * _TAIL_BYTES))
        if death.writer.get("component") == "job_driver":
            # Each node tells of its own workers.
            said = [each for each in said if not prefixes.prefix_of(each.text).startswith("(")]
        before = death.evidence
        deaths = Output(said).deaths(has_ended=True, report=death)
        self._in_its_zone(main, [each for each in deaths if each is not death])
        if all(each.stream != main.stream.id for each in death.evidence):
            death.evidence = [_end_of(main), *sorted(before, reverse=True)]
        self._add_other_output(death, main, owner)
        return deaths

    def _add_other_output(self, death: Death, main: Reader, owner: str) -> None:
        """The two files' lines cannot be put in order, so each gives half."""
        others = [each for each in self._files.of(main.pod, owner) if each.end and each is not main]
        others = [each for each in others if each.stream.id != main.stream.id]
        if not others or death.writer.get("component") in _LOG_THEIR_CRASHES:
            return
        other = max(others, key=lambda each: each.written_ns)
        said = _since_its_last_task(self._passages.tail(other, END_BYTES))
        theirs = (
            e for e in said if not merging.conflict(last_words.who_wrote(e.text), death.writer)
        )
        if lines := last_words.last_lines(theirs):
            room = last_words.LAST_LINES
            own = death.last_lines[-max(room // 2, room - len(lines)) :]
            lines = [line for line in lines if line not in own][len(own) - room :]
            # A crash makes its file the later one, and says nothing of the lines before it.
            is_later = other.written_ns > main.written_ns or death.weight == Weight.OWN_WORDS
            death.last_lines = own + lines if is_later else lines + own
            death.evidence.insert(1, said[-1].evidence)


@lru_cache(maxsize=64)
def _tells_of_death(line: bytes) -> bool:
    """Some of the hints are everyday words."""
    if any(hint in line for hint in (*_CRASHES, b"Root Cause")):
        return True
    text = without_colours(line.decode(errors="replace")).rstrip()
    return any(end.is_certain for end in launchers.ends_in(text))


def _main(readers: Sequence[Reader]) -> Reader:
    """The file that a crash would be in. Ray's C++ daemons log theirs, and share their stderr."""

    def worth(reader: Reader) -> tuple[bool, int]:
        logs_its_crash = stream_fields(reader.stream).get("component") in _LOG_THEIR_CRASHES
        return owners.is_errors(
            reader.stream
        ) != logs_its_crash and reader.end > 0, reader.written_ns

    return max(readers, key=worth)


def _end_of(reader: Reader) -> Evidence:
    return Evidence(readable_name(reader.stream.file), reader.stream.id, reader.end)


def _since_its_last_task(said: list[Said]) -> list[Said]:
    """A worker runs one task after another."""
    task = said[-1].fields.get("task_name") if said else None
    others = (at for at, each in enumerate(said) if each.fields.get("task_name") != task)
    return said[max(others, default=-1) + 1 :]
