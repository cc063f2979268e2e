"""No built-in pattern takes more than linear time, on lines that are generated from it."""

import importlib
import pkgutil
import random
import re
import time
from itertools import combinations_with_replacement
from re import _compiler, _parser

import pytest

from logsidecar import ray, records
from logsidecar.globs import Globs
from logsidecar.inspection import logs
from logsidecar.records import formats, grammars, redaction
from logsidecar.records.formats import deaths, heads, traces
from tests.support.scale import scaled
from tests.support.sidecar import REPOSITORY

# That is 5,000,000,000 steps for a quadratic pattern, and milliseconds for a linear one.
CHARACTERS = 100_000
TOO_MUCH_CPU_S = 1
ALPHABET = "a1 A.:-\t/("
# These are only ever tried at the start of a text.
ANCHORED = {"_DIRECT_FILE", "_FOLLOWED", "_WORKER_OUTPUT", "_CLOCK", "_HEADINGS"}
ANCHORED |= {"_SOURCE", "_RUN", "_PARTS", "_SERVE_LINE", "_SECRET_VARIABLE", "_TRACEBACK"}


def built_in_patterns():
    names = ["ray", "globs", "settings.values", "delivery.sinks.objects.bucket"]
    modules = [f"logsidecar.{name}" for name in names]
    for package in (records, formats, logs):
        modules += [m.name for m in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    for module in modules:
        for name, value in vars(importlib.import_module(module)).items():
            if isinstance(value, re.Pattern):
                yield value.fullmatch if name in ANCHORED else value.findall
    steps = [*grammars.OPENINGS, *(step for steps in grammars.STEPS.values() for step in steps)]
    yield from (re.compile(pattern).match for pattern, *_ in steps)
    yield from (re.compile(row.pattern).match for row in (*heads.HEADS, *deaths.NOTICES))
    yield from (re.compile(f"(?m){row.cause}").findall for row in traces.TRACES if row.cause)
    yield from (re.compile(pattern).findall for _, pattern in redaction._BUILT_IN)
    yield from (re.compile(pattern).fullmatch for _, pattern in ray._NAMES)
    yield Globs(["*a*a*a*b", "a/**/a*/*a*b"])._paths.match


def example(items, choose):
    """A text that the parsed pattern is likely to match, with None around each repeated part."""
    for kind, value in items:
        if kind is _parser.LITERAL:
            yield chr(value)
        elif kind in (_parser.ANY, _parser.IN, _parser.NOT_LITERAL):
            fits = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)])).match
            fitting = list(filter(fits, ALPHABET)) or list(filter(fits, map(chr, range(0x2600))))
            yield choose(fitting)
        elif kind is _parser.BRANCH:
            yield from example(choose(value[1]), choose)
        elif kind in (_parser.SUBPATTERN, _parser.ASSERT, _parser.ATOMIC_GROUP):
            yield from example(value if kind is _parser.ATOMIC_GROUP else value[-1], choose)
        elif str(kind).endswith("REPEAT"):
            border = [None] if value[1] is _parser.MAXREPEAT else []
            yield from (*border, *list(example(value[2], choose)) * max(value[0], 1), *border)


def adverse_lines(pattern):
    """Each begins like a match, repeats a stretch of it, and then fails."""
    choose, stretches = random.Random(0).choice, set()
    for _ in range(scaled(4, 12)):
        pieces = [""]
        for each in example(_parser.parse(pattern.pattern, pattern.flags), choose):
            pieces[-1:] = [pieces[-1], ""] if each is None else [pieces[-1] + each]
        for first, last in combinations_with_replacement(range(len(pieces)), 2):
            if (first == 0 or last - first < 3) and (part := "".join(pieces[first : last + 1])):
                stretches.add(("".join(pieces[:first]), part))
    for start, part in sorted(stretches):
        line = f"{start}{part * (CHARACTERS // len(part))}\x01"
        yield line.encode("latin-1") if isinstance(pattern.pattern, bytes) else line


def slow_line(run):
    for line in adverse_lines(run.__self__):
        started = time.thread_time()
        run(line)
        if time.thread_time() - started > TOO_MUCH_CPU_S:
            return line[:80]
    return None


def test_built_in_patterns_are_linear():
    runs = set(built_in_patterns())
    assert len(runs) > 80
    assert {run.__self__.pattern: line for run in runs if (line := slow_line(run))} == {}


@pytest.mark.parametrize(
    ("pattern", "line"), [(r"\[a:\d+[\d: ]*\]", "[a:11111"), (r"<\?xml.*?>", "<?xml<?xml")]
)
def test_the_lines_that_make_a_pattern_quadratic_are_generated(pattern, line):
    assert any(each.startswith(line) for each in adverse_lines(re.compile(pattern)))


def test_no_group_is_possessive():
    """Before Python 3.11.5, as in Debian 12, one can keep what its failed last turn took.

    An atomic group around it means the same, and works there.
    """
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[{\d,]+\}\}?)\+")
    sources = (REPOSITORY / "logsidecar").rglob("*.py")
    assert [path.name for path in sources if possessive.search(path.read_text())] == []
