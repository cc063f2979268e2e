"""Which deaths to keep of too many. The one that explains a flood is unlike the rest."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from logsidecar.deaths.model import Death

_Item = TypeVar("_Item")


def sort_of(death: Death) -> Hashable:
    return death.cause, bool(death.blame)


def thinned(items: Sequence[_Item], count: int, sort: Callable[[_Item], Hashable]) -> list[_Item]:
    """At most `count`, in their order. The earliest of the commonest sort give way first."""
    if len(items) <= count:
        return list(items)
    later: Counter[Hashable] = Counter()
    turns = {}
    for index in reversed(range(len(items))):
        later[key := sort(items[index])] += 1
        turns[index] = later[key]
    return [items[index] for index in sorted(sorted(turns, key=turns.__getitem__)[:count])]
