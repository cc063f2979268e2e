"""Runs users' patterns, any of which may backtrack for ever, within limits of CPU time."""

import contextlib
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from logsidecar.messages import Warnings
from logsidecar.records.dialect import respelled
from logsidecar.units import KIB

# For one text. A long one gets more, so that a pattern that is merely large gets through it.
LIMIT_S = 0.1
_CHARACTERS_PER_S = 64 * KIB
# A first try keeps the interpreter's lock, as handing it over costs more than most matches.
_FIRST_TRY_S = 0.002
_REMEMBERED = 1024


class OutOfTime(Exception):
    """The allowance is spent. This says nothing of the pattern: try again with a larger one."""


class GaveUp(Exception):
    """The pattern has reached its limit on this text."""


class Allowance:
    """CPU time of this thread, so that a process that is stopped or throttled loses none."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._until = time.thread_time() + seconds
        self._not_before = time.monotonic() + seconds

    @property
    def is_spent(self) -> bool:
        if time.monotonic() < self._not_before:  # which is far cheaper to ask
            return False
        left_s = self._until - time.thread_time()
        self._not_before = time.monotonic() + left_s
        return left_s <= 0

    def extend(self, seconds: float) -> None:
        self._until += seconds


_reading: ContextVar[tuple[str, Allowance | None]] = ContextVar("reading", default=("", None))


@contextlib.contextmanager
def reading(file: str, allowance: Allowance | None = None) -> Iterator[None]:
    """Meanwhile warnings name this file, and patterns raise OutOfTime to keep to the allowance."""
    token = _reading.set((file, allowance))
    try:
        yield
    finally:
        _reading.reset(token)


@cache
def built_in(pattern: str) -> re.Pattern[str]:
    """One of the formats' own, compiled at its first use. That can outlast a whole allowance."""
    started, compiled = time.thread_time(), re.compile(pattern)
    if allowance := _reading.get()[1]:
        allowance.extend(time.thread_time() - started)
    return compiled


class UserPattern:
    def __init__(self, pattern: re.Pattern[str], variable: str, fallback: str) -> None:
        """`fallback` tells the user what becomes of a text on which it gives up."""
        import regex

        spellings = (respelled(pattern, for_ascii=each) for each in (False, True))
        compiled = [regex.compile(each) for each in spellings]
        self._searches = [each.search for each in compiled]  # by whether the text is ASCII
        self._subs = [each.sub for each in compiled]
        self._variable, self._fallback = variable, fallback
        self._warnings = Warnings(__name__)
        self._given_up: deque[int] = deque(maxlen=_REMEMBERED)  # a text may be decoded many times

    def search(self, text: str) -> re.Match[str] | None:
        """Raises GaveUp."""
        match: re.Match[str] | None = self._run(self._searches[text.isascii()], text, text)
        return match

    def find(self, text: str) -> re.Match[str] | None:
        """None also if it gives up."""
        try:
            return self.search(text)
        except GaveUp:
            return None

    def sub(self, replace: Callable[[re.Match[str]], str], text: str) -> str:
        """Raises GaveUp."""
        replaced: str = self._run(self._subs[text.isascii()], text, replace, text)
        return replaced

    def _run(self, method: Callable[..., Any], text: str, *arguments: Any) -> Any:
        file, allowance = _reading.get()
        if allowance and allowance.is_spent:
            raise OutOfTime
        try:
            return method(*arguments, concurrent=False, timeout=_FIRST_TRY_S)
        except TimeoutError:
            pass
        limit_s = LIMIT_S + len(text) / _CHARACTERS_PER_S
        if hash(text) not in self._given_up:
            allowed_s = min(limit_s, allowance.seconds) if allowance else limit_s
            with contextlib.suppress(TimeoutError, MemoryError):
                return _within(allowed_s, method, arguments)
            if allowed_s < limit_s:
                raise OutOfTime
            self._given_up.append(hash(text))
        what = f"{self._variable} took over {limit_s:.1f}s on a text{file and f' of {file}'}"
        self._warnings.warn("slow", f"{what}, which {self._fallback}; make it backtrack less")
        raise GaveUp


def _within(seconds: float, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """`regex` counts the CPU time of the whole process, and other threads' must not count."""
    timeout_s = seconds
    while True:
        started = time.thread_time()
        try:
            return method(*arguments, concurrent=True, timeout=timeout_s)
        except TimeoutError:
            if time.thread_time() - started >= 0.9 * seconds:
                raise
        timeout_s *= 2
