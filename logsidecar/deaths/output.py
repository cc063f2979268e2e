"""The deaths in a passage of output, which may be one process's or a launcher's and its ranks'."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from logsidecar.deaths import last_words, merging
from logsidecar.deaths.last_words import NEAR_S, Who, Words, who_wrote
from logsidecar.deaths.model import Blame, Death, Weight, writer_fields
from logsidecar.deaths.passages import Said
from logsidecar.records.formats import launchers
from logsidecar.records.symptoms import symptom_of

# Of other lines of its writer's, how many may stand between an error and what ends with it.
_WITHIN_A_CRASH = _AFTER_A_LOGGED_ERROR = 3
_AFTER_AN_UNCAUGHT_ERROR = 200
_WRITERS_KEPT = 256  # the latest ones, among which a report finds its process
_MAX_RECORDS, _MAX_DEATHS = 6000, 1100  # the last ones of a passage, should it be a flood
_LOOKED_BACK = 200  # records, for a writer's last lines
_OF_CHILDREN_TOO = ("session", "submission_id", "host")
_TORCHRUNS_FILE = re.compile(r"(?:^|/)attempt_\d+/(\d{1,6})/std(?:out|err)\.log$")


@dataclass(eq=False)
class _Suspect:
    who: Who
    index: int  # of its first record
    words: Words | None = None
    reports: dict[str, Death] = field(default_factory=dict)  # by launcher
    lines_since: int = 0
    is_launcher: bool = False

    @property
    def is_dead(self) -> bool:
        return bool(self.reports or self.is_launcher or (self.words and self.words.is_fatal))

    def may_have_ended_as(self, report: Death) -> bool:
        if not all(merging.causes_agree(each, report) for each in self.reports.values()):
            return False
        if not self.words:
            return self.lines_since <= _AFTER_AN_UNCAUGHT_ERROR
        if not (self.words.is_fatal or self.words.looks_fatal):
            return self.lines_since <= _AFTER_A_LOGGED_ERROR and report.cause in (
                "exit",
                "exception",
            )
        # Where nothing says that it failed by itself, the words must be its very last.
        is_gone = report.weight == Weight.ENDED and report.cause == "killed"
        is_near = self.lines_since <= (_WITHIN_A_CRASH if is_gone else _AFTER_AN_UNCAUGHT_ERROR)
        return is_near and merging.causes_agree(self.words.death(), report)


class Output:
    def __init__(self, said: Sequence[Said]) -> None:
        self._said = said = said[-_MAX_RECORDS:]
        self._reporting: set[int] = set()  # the records that are a launcher's
        self._writers = [who_wrote(each.text) for each in said]
        self._suspects: list[_Suspect] = []
        self._recent: list[_Suspect] = []  # the latest first
        for index, each in enumerate(said):
            self._take(index, each, self._writers[index])
        ranks = {who.get("rank", who.get("local_rank")) for who in self._writers}
        self._has_ranks = len(ranks - {None}) > 1

    def _take(self, index: int, said: Said, who: Who) -> None:
        ends = list(launchers.ends_in(said.text))
        if ends or "closing signal SIG" in said.text:
            self._reporting.add(index)
        for end in ends:
            self._report(index, end.launcher, _death_of(end, said))
        is_summary = any(end.launcher == "torchrun's summary" for end in ends)
        if said.level in ("error", "fatal") and (is_summary or not ends):
            self._error(index, said, who, is_launcher=is_summary)
        elif not (ends or last_words.is_aftermath(said)):
            for suspect in self._recent:
                suspect.lines_since += _is_by(suspect.who, who)
            self._recent = [s for s in self._recent if s.lines_since <= _AFTER_AN_UNCAUGHT_ERROR]

    def _error(self, index: int, said: Said, who: Who, *, is_launcher: bool) -> None:
        if not (symptom := symptom_of(said.text)):
            return
        fresh = Words(dict(who))
        fresh.add(said, symptom)
        suspect = next((s for s in self._recent if not merging.conflict(s.who, fresh.who)), None)
        if suspect and not is_launcher and suspect.lines_since <= _WITHIN_A_CRASH:
            if suspect.words and not suspect.reports and suspect.words.takes(said, symptom):
                suspect.words.add(said, symptom)
                suspect.who, suspect.lines_since = fresh.who | suspect.who, 0
                return
            # Ray's driver may hear of a death before it is shown the crash.
            if not suspect.words and fresh.is_fatal and "pid" in suspect.who.keys() & who.keys():
                suspect.words, suspect.who = fresh, fresh.who | suspect.who
                return
        if fresh.is_fatal or fresh.looks_fatal or fresh.is_traceback or is_launcher:
            self._add(_Suspect(fresh.who, index, fresh, is_launcher=is_launcher))

    def _add(self, suspect: _Suspect) -> _Suspect:
        self._suspects.append(suspect)
        self._recent = [suspect, *self._recent[:_WRITERS_KEPT]]
        return suspect

    def _report(self, index: int, launcher: str, report: Death) -> None:
        who = report.writer
        if launcher == "SLURM":  # each step and the job tell of it
            same = [each for each in self._recent if each.who == who]
        else:
            fitting = (each for each in self._recent if launcher not in each.reports)
            same = [
                s
                for s in fitting
                if not merging.conflict(s.who, who) and s.may_have_ended_as(report)
            ]
        is_torchrun = launcher.startswith("torchrun")
        same = [each for each in same if not (is_torchrun and each.is_launcher)]
        same.sort(key=lambda each: not (each.is_launcher or merging.agree(each.who, who)))
        suspect = same[0] if same else self._add(_Suspect({}, index))
        suspect.reports[launcher] = report
        if not suspect.is_launcher:
            suspect.who = who | suspect.who

    def deaths(self, *, has_ended: bool, report: Death | None = None) -> list[Death]:
        """`has_ended`: its writer wrote no more after the passage. `report` says how it ended."""
        own = self._own(report) if has_ended else None
        # Only how it ended tells that its earlier tracebacks, which read the same, were deaths too.
        ended = [
            each
            for each in self._suspects
            if has_ended and each.words and each.words.looks_fatal and not each.lines_since
        ]
        last_errors = {_error_of(each) for each in (*ended, own) if each and each.words}
        found = {
            each: self._death(each)
            for each in self._suspects[-_MAX_DEATHS:]
            if each.is_dead or each is own or (each.words and _error_of(each) in last_errors)
            if each.reports or not (each.words and each.words.is_interrupt)
        }
        if own in found and own:
            known = writer_fields(self._said[own.index].fields)
            found[own].writer = known | found[own].writer
        if not report:
            return list(found.values())
        if own in found and own:
            merging.absorb(report, found.pop(own))
        else:
            report.last_lines = self._lines_before(len(self._said), {})
        if found and report.weight < Weight.OWN_WORDS:
            report.blame = Blame("child", NEAR_S)
        return [*found.values(), report]

    def _own(self, report: Death | None) -> _Suspect | None:
        """The last one, if it is the process that the file is named for."""
        for each in self._recent:
            is_child = "pid" in each.who or (self._has_ranks and each.who)
            if not (is_child or "name" in each.who):
                is_last = each.is_dead or bool(each.words and each.words.looks_fatal)
                fits = each.may_have_ended_as(report) if report else is_last
                lines = _AFTER_AN_UNCAUGHT_ERROR if report else _WITHIN_A_CRASH * each.is_dead
                return each if fits and each.lines_since <= lines else None
        return None

    def _death(self, suspect: _Suspect) -> Death:
        said = self._said[suspect.index]
        spoken = [suspect.words.death()] if suspect.words else []
        death, *others = [*spoken, *suspect.reports.values()]
        for other in others:
            merging.absorb(death, other)
        known = writer_fields(said.fields)
        shared = {key: value for key, value in known.items() if key in _OF_CHILDREN_TOO}
        if "session" not in known and "name" in known:
            shared["name"] = known["name"]
        if rank := _TORCHRUNS_FILE.search(said.reader.stream.file):
            shared["local_rank"] = int(rank[1])
        death.writer = shared | suspect.who
        if suspect.is_launcher:
            death.writer["name"], death.cause, death.place = "torchrun", "exit", ""
            death.is_reported = True
        else:
            death.last_lines = self._lines_before(suspect.index, suspect.who)
        return death

    def _lines_before(self, index: int, who: Who) -> list[str]:
        """Where a launcher marks each writer's lines, the writer's alone."""
        earlier = sorted({*range(max(index - _LOOKED_BACK, 0), index)} - self._reporting)
        writers, said = self._writers, self._said
        theirs = [at for at in earlier if not merging.conflict(writers[at], who)]
        marked = [at for at in theirs if merging.agree(writers[at], who)]
        if not any(said[at].level not in ("error", "fatal") for at in marked):
            marked = [at for at in theirs if not who or "pid" not in writers[at]]
        return last_words.last_lines(said[at] for at in marked[-3 * last_words.LAST_LINES :])


def _is_by(suspect: Who, writer: Who) -> bool:
    """Without marks, any line may be the suspect's."""
    return merging.agree(suspect, writer) if writer else not suspect.keys() & {"pid"}


def _error_of(suspect: _Suspect) -> tuple[object, ...] | None:
    words = suspect.words
    return (words.looks_fatal, words.symptoms[0], *sorted(suspect.who.items())) if words else None


def _death_of(end: launchers.End, said: Said) -> Death:
    weight = Weight.KILLER if end.cause in ("out_of_memory", "time_limit") else Weight.STATUS
    weight = Weight.ENDED if end.summary == launchers.NO_TRACE else weight
    times = said.time_ns, said.dating, said.written_ns
    death = Death(end.cause, end.summary, weight, *times, dict(end.who), [said.evidence])
    death.pod, death.is_reported = said.reader.pod, True
    if "SIGTERM" in end.summary:  # as a launcher stops the others when one has failed
        death.blame = Blame("peer", NEAR_S)
    return death
