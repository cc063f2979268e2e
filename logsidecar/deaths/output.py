"""The deaths in a passage of output, which may be one process's or a launcher's and its ranks'."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from logsidecar.deaths import floods, last_words, merging
from logsidecar.deaths.last_words import NEAR_S, Who, Words, who_wrote
from logsidecar.deaths.model import Blame, Death, Weight, writer_fields
from logsidecar.deaths.passages import Said
from logsidecar.deaths.suspects import Suspect, Suspects, mark_of
from logsidecar.records.formats import launchers
from logsidecar.records.symptoms import symptom_of

# How many other lines may stand between an error and the end that it explains.
_OWN_LINES = 3
_LINES_AT_EXIT = 10
_OTHER_RANKS_LINES = 200
_MESSAGE_LINES = 30
_MAX_RECORDS, _MAX_DEATHS = 6000, 1100  # the last ones of a passage, should it be a flood
_MAX_REPORTS = 3 * _MAX_DEATHS  # of each launcher and cause
_LOOKED_BACK = 100  # records, for a writer's last lines
_OF_CHILDREN_TOO = ("session", "submission_id", "host")
_TORCHRUNS_FILE = re.compile(r"(?:^|/)attempt_\d+/(\d{1,6})/std(?:out|err)\.log$")


class Output:
    def __init__(self, said: Sequence[Said]) -> None:
        self._said = said = said[-_MAX_RECORDS:]
        self._writers = [who_wrote(each.text) for each in said]
        self._suspects = Suspects()
        self._reporting: set[int] = set()  # the records that are a launcher's
        self._message_lines: dict[object, int] = {}  # by mark: how many more an exception may have
        self._stopping_since = -_MAX_RECORDS
        self._reports: Counter[Hashable] = Counter()
        for index, each in enumerate(said):
            self._take(index, each, self._writers[index])
        ranks = {who.get("rank", who.get("local_rank")) for who in self._writers}
        self._has_ranks = len(ranks - {None}) > 1

    def _take(self, index: int, said: Said, who: Who) -> None:
        if launchers.STOPS_THE_REST.search(said.text):
            self._reporting.add(index)
            self._stopping_since = index if "srun" in said.text else self._stopping_since
            return
        message_lines = self._message_lines.pop(mark_of(who), 0)
        ends = []
        for end in launchers.ends_in(said.text):
            ends.append(end)
            self._reporting.add(index)
            self._reports[sort := (end.launcher, end.cause, "SIGTERM" in end.summary)] += 1
            if self._reports[sort] > _MAX_REPORTS:
                break
            self._report(index, end)
        is_summary = any(end.launcher == "torchrun's summary" for end in ends)
        if said.level in ("error", "fatal") and (is_summary or not ends):
            self._error(index, said, who, is_launcher=is_summary)
        elif message_lines and not (said.level or said.is_stamped):
            self._message_lines[mark_of(who)] = message_lines - 1
        elif not (ends or last_words.is_aftermath(said)):
            self._suspects.count_line(who)

    def _error(self, index: int, said: Said, who: Who, *, is_launcher: bool) -> None:
        if not (symptom := symptom_of(said.text)):
            return
        fresh, suspects = Words(dict(who)), self._suspects
        fresh.add(said, symptom)
        if fresh.looks_fatal and last_words.message_may_go_on(said.text):
            self._message_lines[mark_of(who)] = _MESSAGE_LINES
        suspect = next(iter(suspects.that_may_be(fresh.who)), None)
        if suspect and not is_launcher and suspects.lines_since(suspect) <= _OWN_LINES:
            if suspect.words and not suspect.reports and suspect.words.takes(said, symptom):
                suspect.words.add(said, symptom)
                suspects.name(suspect, fresh.who)
                suspects.restart_count(suspect)
                return
            # Ray's driver may hear of a death before it is shown the crash.
            if not suspect.words and fresh.is_fatal and "pid" in suspect.who.keys() & who.keys():
                suspect.words = fresh
                suspects.name(suspect, fresh.who)
                return
        if fresh.is_fatal or fresh.looks_fatal or fresh.is_traceback or is_launcher:
            suspects.add(Suspect(fresh.who, index, mark_of(who), fresh, is_launcher=is_launcher))

    def _report(self, index: int, end: launchers.End) -> None:
        is_stopped = index - self._stopping_since < _OTHER_RANKS_LINES
        report, who = _death_of(end, self._said[index], is_stopped=is_stopped), end.who
        same = self._suspects.that_may_be(who)
        if end.launcher == "SLURM":  # each step and the job tell of it
            same = [each for each in same if each.who == who]
        else:
            same = [each for each in same if end.launcher not in each.reports]
            same = [each for each in same if not (each.is_launcher and "torchrun" in end.launcher)]
            same.sort(key=lambda each: not (each.is_launcher or merging.agree(each.who, who)))
        lines = _OTHER_RANKS_LINES if end.is_certain else 0
        suspect = next((each for each in same if self._may_end_as(each, report, lines)), None)
        if suspect is None:
            suspect = self._suspects.add(Suspect({}, index, None, is_hearsay=True))
        suspect.reports[end.launcher] = report
        suspect.is_hearsay &= not end.is_certain
        if not suspect.is_launcher:
            self._suspects.name(suspect, who)

    def _may_end_as(self, suspect: Suspect, report: Death, lines: int) -> bool:
        """`lines` may have followed words that look fatal."""
        words, since = suspect.words, self._suspects.lines_since(suspect)
        if not all(merging.causes_agree(each, report) for each in suspect.reports.values()):
            return False
        if not words:
            return since <= lines
        is_status = report.cause == "exit" and report.weight == Weight.STATUS
        if words.is_pythons and is_status and report.headline != launchers.of_status(1)[1]:
            return False  # an uncaught exception gives no other
        if not (words.is_fatal or words.looks_fatal):
            return since <= _OWN_LINES and report.cause in ("exit", "exception")
        # Where nothing says that it failed by itself, the words must be its very last.
        is_gone = report.weight == Weight.ENDED and report.cause == "killed"
        is_near = since <= (_OWN_LINES if is_gone else lines)
        return is_near and merging.causes_agree(words.death(), report)

    def deaths(self, *, has_ended: bool, report: Death | None = None) -> list[Death]:
        """`has_ended`: its writer wrote no more after the passage. `report` says how it ended."""
        own = self._own(report) if has_ended else None
        suspects = floods.thinned(self._suspects.all, _MAX_DEATHS, _sort_of)
        # A status that the last words do not fit shows that they were outlived.
        last = (s for s in suspects if has_ended and (s.who or not report))
        ended = [s for s in last if self._looks_dead(s) and not self._suspects.lines_since(s)]
        # Only how it ended tells that its earlier tracebacks, which read the same, were deaths too.
        last_errors = {_error_of(each) for each in (*ended, own) if each and each.words}
        found = {
            each: self._death(each)
            for each in suspects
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

    def _looks_dead(self, suspect: Suspect) -> bool:
        is_last_line = suspect.is_hearsay and suspect.index == len(self._said) - 1
        return is_last_line or bool(suspect.words and suspect.words.looks_fatal)

    def _own(self, report: Death | None) -> Suspect | None:
        """The last one, if it is the process that the file is named for."""
        for each in reversed(self._suspects.all):
            if each.who.keys() & {"pid", "name"} or (self._has_ranks and each.who):
                continue
            if report:
                return each if self._may_end_as(each, report, _LINES_AT_EXIT) else None
            is_last = self._suspects.lines_since(each) <= _OWN_LINES * each.is_dead
            return each if is_last and (each.is_dead or self._looks_dead(each)) else None
        return None

    def _death(self, suspect: Suspect) -> Death:
        said = self._said[suspect.index]
        death, *others = _accounts(suspect)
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
        earlier = [
            at for at in range(max(index - _LOOKED_BACK, 0), index) if at not in self._reporting
        ]
        writers, said, marks = self._writers, self._said, {who.get(key) for key in merging.IDS}
        theirs = [
            at for at in earlier if not (who and writers[at]) or mark_of(writers[at]) in marks
        ]
        marked = [at for at in theirs if who and writers[at]]
        if any(said[at].level not in ("error", "fatal") for at in marked):
            theirs = marked
        return last_words.last_lines(said[at] for at in theirs[-2 * last_words.LAST_LINES :])


def _accounts(suspect: Suspect) -> list[Death]:
    return [*([suspect.words.death()] if suspect.words else []), *suspect.reports.values()]


def _sort_of(suspect: Suspect) -> Hashable:
    return tuple(map(floods.sort_of, _accounts(suspect)))


def _error_of(suspect: Suspect) -> tuple[object, ...] | None:
    words = suspect.words
    return (words.looks_fatal, words.symptoms[0], *sorted(suspect.who.items())) if words else None


def _death_of(end: launchers.End, said: Said, *, is_stopped: bool) -> Death:
    """A launcher stops the other ranks when one has failed."""
    weight = Weight.KILLER if end.cause in ("out_of_memory", "time_limit") else Weight.STATUS
    weight = Weight.ENDED if end.summary == launchers.NO_TRACE else weight
    times = said.time_ns, said.dating, said.written_ns
    death = Death(end.cause, end.summary, weight, *times, dict(end.who), [said.evidence])
    death.pod, death.is_reported = said.reader.pod, True
    if is_stopped and end.launcher == "srun" and "SIGKILL" in end.summary:
        death.headline, death.blame = (
            "Killed by srun, which was ending the step",
            Blame("peer", NEAR_S),
        )
    if "SIGTERM" in end.summary:
        death.blame = Blame("peer", NEAR_S)
    return death
