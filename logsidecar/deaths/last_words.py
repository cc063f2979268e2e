"""What the errors of one writer, one after another, say of its death."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from logsidecar.deaths.model import Blame, Dating, Death, Weight
from logsidecar.deaths.passages import Said
from logsidecar.records.formats import causes, deaths, heads, prefixes, traces
from logsidecar.records.symptoms import ABORTED, Symptom, symptom_of
from logsidecar.records.told_deaths import CUT
from logsidecar.units import NS_PER_S

LAST_LINES = 10
_MAX_CHARS = 500  # of a line
_MAX_HEADLINE_CHARS = 1000  # CUDA takes some 800 to say that its memory is full
_MAX_RECORDS = 100
NEAR_S = 120
_CHILDS_S = 600
_NATIVE_STACK = "*** StackTrace Information"
_CREATION = "Exception raised in creation task"

Who = dict[str, int | str]

_NAMED_BY_PREFIX = re.compile(
    r"\[rank(?P<rank>\d{1,6})\]:|\[[a-z_]{2,30}(?P<local_rank>\d{1,6})\]:"
    r"|\((?:(?P<name>[^\n]{1,120}?) |)pid=(?P<pid>\d{1,9})|(?:^ *|\[\d+,)(?P<task>\d{1,5})[:\]]"
)
_RANK_IN_TEXT = re.compile(r"\bRank (\d{1,6})\]")
_CRASH_SIGNAL = re.compile(r"\((SIG(?:SEGV|BUS|ABRT|ILL|FPE))\)")
_RECEIVED_AT = re.compile(r" received at time=(\d{10})\b")
_CHILD_PROCESS = re.compile(r"Process ([\w:-]{1,80}):$")
# An exception that nothing caught has no log line before it, and begins at the outermost frame.
_UNCAUGHT = re.compile(
    rf"(?:{traces.TRACEBACK}:(?s:.*?)|[ +]*Exception Group {traces.TRACEBACK}:(?s:.*?)|)"
    r'(?<![^\n])[ |]+File "[^\n]*", line \d+(?:, in (?:<module>|_run_module_as_main))?(?:\n|$)'
    rf"|[╭┌+][─-]++ {traces.TRACEBACK}|{_CREATION}"
    r'|Exception in thread "main"|panic: |fatal error: |thread .{0,220} panicked at '
    r"|FATAL ERROR: |<--- Last few GCs|(?s:.*)\nNode\.js v\d"
)
_AFTERMATH = (
    *("wandb:", "note: ", "Node.js v", "exit status ", "srun: ", "Sentry is ", "Waiting up to "),
    *("Press Ctrl-", "Set the environment variable HYDRA", "Extension modules: "),
)
_LONG_MESSAGE = re.compile(r"(?:[.:,]|raise (?:.*\\n.*|[\w.]+\()(?:\n.*){1,8})\Z")
_BUILD_PATH = re.compile(r"\[[./]\S{1,300}/(?=[\w.]{1,80}:\d+\])")
_NAMED_PID = re.compile(r"(?:\tpid: |\.__init__\(\) \(pid=|DataLoader worker \(pid )(\d{1,9})")


def who_wrote(text: str) -> Who:
    """As far as the prefixes of a record tell."""
    who: Who = {}
    for match in _NAMED_BY_PREFIX.finditer(prefixes.of_writer(prefixes.prefix_of(text))):
        named = {key: value for key, value in match.groupdict().items() if value}
        who |= {key: value if key == "name" else int(value) for key, value in named.items()}
    if (task := who.pop("task", None)) is not None:
        who.setdefault("rank", task)
    return who


def unprefixed(text: str) -> str:
    prefix = prefixes.prefix_of(text)
    of_writer = prefixes.of_writer(prefix)
    return text[len(prefix) :].replace(f"\n{of_writer}", "\n") if prefix else text


@dataclass(eq=False)
class Words:
    who: Who
    records: list[Said] = field(default_factory=list)
    symptoms: list[Symptom] = field(default_factory=list)
    is_fatal: bool = False  # no process outlives these
    looks_fatal: bool = False  # if nothing follows
    is_complete: bool = False

    def takes(self, said: Said, symptom: Symptom) -> bool:
        """Whether that is more of the same death."""
        if len(self.records) >= _MAX_RECORDS:
            return False
        if self.symptoms[-1].kind == "fragment":
            return not unprefixed(said.text).startswith("Traceback")
        if self.is_complete or not (self.is_fatal or self.looks_fatal):
            return False
        if symptom.kind == "signal":
            return len({*self._received_at(), *_RECEIVED_AT.findall(said.text)}) < 2
        if symptom.kind == "abort":
            is_again = any(each == symptom or each.kind == "signal" for each in self.symptoms)
            return "recursively" in said.text or not is_again
        # A library may go on to complain, but a second uncaught exception is another process's.
        return not (self.is_fatal or _UNCAUGHT.match(unprefixed(said.text)))

    def add(self, said: Said, symptom: Symptom) -> None:
        text = unprefixed(said.text)
        self.records.append(said)
        self.symptoms.append(symptom)
        if child := _CHILD_PROCESS.match(text.partition("\n")[0]):
            self.who.setdefault("name", child[1])
        if (rank := _RANK_IN_TEXT.search(text)) and len(self.records) == 1:
            self.who.setdefault("rank", int(rank[1]))
        is_dump = traces.FATAL_PYTHON in text
        is_signal = symptom.kind == "signal" and _CRASH_SIGNAL.search(symptom.headline)
        is_native = symptom.kind == "abort" or "aught signal" in text or "] Signal: " in text
        # At a lower level, those are words that any program may log.
        self.is_fatal |= bool(
            child or is_dump or is_signal or (is_native and said.level == "fatal")
        )
        self.is_complete = is_dump or bool(child)
        self.looks_fatal |= bool(
            _UNCAUGHT.match(text)
            or (symptom.kind == "fragment" and text.startswith("Traceback"))
            or causes.named_in(symptom.headline) == "collective_timeout"
            or _is_last_complaint(text)
            or (said.level == "fatal" and _NATIVE_STACK in text)
        )

    def _received_at(self) -> list[str]:
        return [at for each in self.records for at in _RECEIVED_AT.findall(each.text)]

    @property
    def is_traceback(self) -> bool:
        return any(each.place for each in self.symptoms)

    @property
    def is_pythons(self) -> bool:
        return not self.is_fatal and "Traceback (most" in self.records[0].text

    @property
    def is_interrupt(self) -> bool:
        return self._symptom().headline.startswith("KeyboardInterrupt")

    def _symptom(self) -> Symptom:
        """The first thing that went wrong."""
        if self.symptoms[0].kind == "fragment":
            # Other ranks' lines have broken up the trace.
            parts = next((at for at, s in enumerate(self.symptoms) if s.kind != "fragment"), None)
            pieces = self.records[: None if parts is None else parts + 1]
            return symptom_of("\n".join(each.text for each in pieces)) or self.symptoms[0]
        return self.symptoms[0]

    def death(self) -> Death:
        symptom, first = self._symptom(), self.records[0]
        cause = causes.named_in(symptom.headline) or self._plain_cause(symptom)
        epochs = [int(each) * NS_PER_S for each in self._received_at()]
        time = (epochs[0], Dating.EPOCH) if epochs else (first.time_ns, first.dating)
        headline = _cut(_BUILD_PATH.sub("[", symptom.headline), _MAX_HEADLINE_CHARS)
        evidence = [first.evidence]
        death = Death(cause, headline, Weight.OWN_WORDS, *time, first.written_ns, {}, evidence)
        places = [symptom.place, *(each.place for each in self.symptoms)]
        death.place = max(places, key=lambda each: (" in " in each, bool(each)))
        death.place = _cut(death.place)
        death.first_line = _cut(first.text.partition("\n")[0], _MAX_HEADLINE_CHARS)
        death.writer, death.pod, death.blame = dict(self.who), first.reader.pod, self._blame(death)
        return death

    def _plain_cause(self, symptom: Symptom) -> causes.Cause:
        text = unprefixed(self.records[0].text)
        if signal := _CRASH_SIGNAL.search(symptom.headline):
            return causes.of_signal(signal[1])
        if self.is_fatal and re.search("Segmentation fault|Bus error", symptom.headline):
            return "segfault"
        is_abort = symptom.kind == "abort" or symptom.headline == ABORTED
        is_native = self.records[0].level == "fatal" and not _UNCAUGHT.match(text)
        return "abort" if is_abort or is_native else "exception"

    def _blame(self, death: Death) -> Blame | None:
        text = "\n".join(each.text for each in self.records)
        if death.cause == "collective_timeout":
            # The others may have worked on for a while before they came to the collective.
            return Blame("peer", causes.timeout_s(text) + _CHILDS_S // 2)
        if causes.LOST_PEER.search(text):
            return Blame("peer", NEAR_S)
        if causes.LOST_CHILD.search(text):
            named = _NAMED_PID.search(text)
            return Blame("child", _CHILDS_S, int(named[1]) if named else None)
        return None


def _is_last_complaint(text: str) -> bool:
    """As glibc and Rust make before they abort."""
    notice = deaths.notice_in(text, has_prefix=False)
    return bool(notice and notice.level == "fatal")


def message_may_go_on(text: str) -> bool:
    """Later lines of an exception's message look like any others, so this goes by its start."""
    return bool(_LONG_MESSAGE.search(text[-_MAX_CHARS * 2 :]))


def _cut(text: str, chars: int = _MAX_CHARS) -> str:
    """Between words, as redaction would not know the first half of a secret."""
    if len(text) <= chars:
        return text
    return text[:chars].rpartition(" ")[0] + CUT


def last_lines(said: Iterable[Said]) -> list[str]:
    """Of a long record only the first line, and of an error also the last."""
    lines: list[str] = []
    for each in said:
        if each.text.startswith(_CREATION):  # the trace that follows is a record of its own
            continue
        first, *rest = each.text.strip().split("\n")
        lines += [first, *rest[-1:]] if each.level in ("error", "fatal") else [first]
    return [_cut(line) for line in lines if unprefixed(line).strip("^~ ")][-LAST_LINES:]


def is_aftermath(said: Said) -> bool:
    """What a dying process, its libraries or its launcher may still write."""
    text = unprefixed(said.text)
    if said.level in ("warning", "error", "fatal") or not text[:1].strip():
        return True
    return text.startswith(_AFTERMATH) or bool(heads.head_of(text) and " NCCL INFO " in text)
