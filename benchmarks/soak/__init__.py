"""A long run among faults. Its actors are generators, which yield how many seconds to wait."""

import itertools
import random
from collections.abc import Generator, Iterator, Sequence
from typing import TypeVar

Actor = Generator[float, None, None]
T = TypeVar("T")


def shuffled_forever(chance: random.Random, choices: Sequence[T]) -> Iterator[T]:
    """Each has its turn before any has another, so that a short run meets them all."""
    rounds = (chance.sample(choices, len(choices)) for _ in itertools.count())
    return itertools.chain.from_iterable(rounds)
