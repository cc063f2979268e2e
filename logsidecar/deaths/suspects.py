"""The writers in one passage that may have died, and how much each has said since."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from logsidecar.deaths import merging
from logsidecar.deaths.last_words import Who, Words
from logsidecar.deaths.model import Death

_COMPARED = 20  # the latest of those with one number, or with none


@dataclass(eq=False)
class Suspect:
    who: Who
    index: int  # of its first record
    mark: object  # what its lines' prefixes call it
    words: Words | None = None
    reports: dict[str, Death] = field(default_factory=dict)  # by launcher
    is_launcher: bool = False
    is_hearsay: bool = False  # the only report is a word that a program might print too
    lines_before: int = 0

    @property
    def is_dead(self) -> bool:
        is_reported = bool(self.reports) and not self.is_hearsay
        return is_reported or self.is_launcher or bool(self.words and self.words.is_fatal)


def mark_of(who: Who) -> object:
    return next((who[key] for key in ("pid", "local_rank", "rank") if key in who), None)


class Suspects:
    def __init__(self) -> None:
        self.all: list[Suspect] = []
        self._by_number: dict[object, list[Suspect]] = defaultdict(list)
        self._lines: Counter[object] = Counter()  # by mark

    def add(self, suspect: Suspect) -> Suspect:
        self.all.append(suspect)
        self.name(suspect, {})
        self.restart_count(suspect)
        return suspect

    def name(self, suspect: Suspect, more: Who) -> None:
        suspect.who = more | suspect.who
        for number in _numbers(suspect.who):
            if suspect not in self._by_number[number][-_COMPARED:]:
                self._by_number[number].append(suspect)

    def that_may_be(self, who: Who) -> list[Suspect]:
        """The latest first."""
        lists = [self.all, *(self._by_number[number] for number in _numbers(who) | {None})]
        near = {each for suspects in lists for each in suspects[-_COMPARED:]}
        fitting = (each for each in near if not merging.conflict(each.who, who))
        return sorted(fitting, key=lambda each: (-each.index, str(each.who)))

    def count_line(self, who: Who) -> None:
        self._lines[mark_of(who)] += 1

    def restart_count(self, suspect: Suspect) -> None:
        suspect.lines_before = self._lines_of(suspect)

    def lines_since(self, suspect: Suspect) -> int:
        return self._lines_of(suspect) - suspect.lines_before

    def _lines_of(self, suspect: Suspect) -> int:
        """A line without a mark may be anyone's, but Ray marks all of a worker's."""
        if suspect.mark is None:
            return self._lines[None]
        is_rays = suspect.mark == suspect.who.get("pid")
        return self._lines[suspect.mark] + (0 if is_rays else self._lines[None])


def _numbers(who: Who) -> set[object]:
    return {who[key] for key in merging.IDS if key in who} or {None}
