"""Which sinks drop-oldest may drop from. One that works first gets a fair chance to catch up."""

from collections.abc import Callable
from typing import NamedTuple

from logsidecar.streams import Catalog

TRIAL_S = 20


class _Trial(NamedTuple):
    since: float
    lag_bytes: int


class SlowSinks:
    def __init__(self, catalog: Catalog, now: Callable[[], float]) -> None:
        self._catalog, self._now = catalog, now
        self._trials: dict[str, _Trial] = {}
        self._too_slow: set[str] = set()
        self._reviewed_at = now()

    @property
    def are_on_trial(self) -> bool:
        """Meanwhile rotation must not hold delivery back."""
        return bool(self._trials) and not self._has_lapsed()

    def _has_lapsed(self) -> bool:
        return self._now() - self._reviewed_at > TRIAL_S

    def review(self) -> set[str]:
        """Call this while a backlog fills the archive. Returns the failing and the too slow."""
        catalog, now = self._catalog, self._now()
        if self._has_lapsed():
            self._trials, self._too_slow = {}, set()
        self._reviewed_at = now
        failing = {name for name, totals in catalog.sinks.items() if totals.failing}
        behind = set().union(*map(catalog.sinks_lacking, catalog.segments.values())) - failing
        self._too_slow &= behind
        trials, self._trials = self._trials, {}
        for name in behind - self._too_slow:
            trial = trials.get(name)
            if trial and now - trial.since < TRIAL_S:
                self._trials[name] = trial
            elif trial and catalog.lag_bytes(name) >= trial.lag_bytes:
                self._too_slow.add(name)
            else:
                self._trials[name] = _Trial(now, catalog.lag_bytes(name))
        return failing | self._too_slow
