"""Users' patterns: what they mean, and what happens when they backtrack."""

import hashlib
import re
import subprocess
import sys
import threading
import time

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from logsidecar.records import patterns
from logsidecar.records.patterns import Allowance, GaveUp, OutOfTime, UserPattern, reading
from logsidecar.records.redaction import MASK, Redactor
from tests.records.decoding import decode, messages
from tests.support.scale import scaled
from tests.support.sidecar import environment

BACKTRACKS, SLOW = r"^(?P<word>(a|aa)+)$", "a" * 80 + "!"


def user_pattern(text):
    return UserPattern(re.compile(text), "VARIABLE", "is left")


def assert_reads_as_re_does(pattern, text):
    def shown(match):
        return match and f"<{match.span()} {match.groupdict()}>"

    own, reference = user_pattern(pattern), re.compile(pattern)
    assert shown(own.search(text)) == shown(reference.search(text))
    assert own.sub(shown, text) == reference.sub(shown, text)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"[[:alpha:]]", "x a]"),
        (r"[a&&b][a||c]", "&|"),
        (r"/user/{i}|{e<=1}", "/user/{i} {e<=1}"),
        (r"\bERROR\b", "\u26a0\ufe0fERROR"),
        (r"\w+", "m\u00b2 e\u0301"),
        (r"\s", "\x1c"),
        (r"(?i)strasse", "Stra\u00dfe"),
        (r"(?x) a{1, 2} # [", "a{1,2}"),
        (r"(?a)\w+(?u:\w)", "a\u00e9\u00e9"),
        (r"(?P<q>['\"])(?P<n>\d)?(?(n)x|y)(?P=q)", "'1x' \"y\""),
    ],
)
def test_what_the_two_libraries_read_differently_means_what_it_does_in_re(pattern, text):
    assert_reads_as_re_does(pattern, text)


ATOMS = r"a b S 1 . ^ $ \w \W \s \S \d \b \B \A \Z [^a] [^\W\d] [a-s,] \n \u00e9".split()  # noqa: SIM905
FORMS = ["{}{}", "{}|{}", "({})*{}", "({})+?{}", "(?:{}){{1,2}}{}", "(?>{}){}", "({})?+{}"]
FORMS += ["(?={}){}", "(?!{}){}", "(?<=a){}{}", "(?i:{}){}", "(?ms:{}){}", "(?P<n>{}){}(?P=n)"]


def combined(parts):
    return st.builds(str.format, st.sampled_from(FORMS), parts, parts)


@settings(max_examples=scaled(200, 3000))
@given(
    st.recursive(st.sampled_from(ATOMS), combined, max_leaves=5),
    st.text("absS1 ,\n\u00e9\u00c9\u00b2\u0301", min_size=1, max_size=8),
)
def test_any_pattern_means_what_it_does_in_re(pattern, text):
    assume(pattern.count("(?P<n>") < 2)
    assert_reads_as_re_does(pattern, text)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("sink__match", ["aa", SLOW]),
        ("sink__drop", [SLOW, "b"]),
        ("sink__redact_pattern", [MASK, MASK, "b"]),
        ("parse", ["aa", SLOW, "b"]),
        ("multiline", [f"aa\n{SLOW}\nb"]),
    ],
)
def test_a_pattern_that_backtracks_takes_the_safe_side_and_is_named(setting, expected, caplog):
    records = decode(f"aa\n{SLOW}\nb\n", **{setting: BACKTRACKS})
    assert messages(records) == expected
    assert ["fields" in each for each in records[1:]] == [False] * (len(expected) - 1)
    (warning,) = caplog.messages
    assert warning.startswith(f"LOGSIDECAR_{setting.upper()} ")
    assert "app.log" in warning
    assert SLOW not in warning


def test_of_many_lines_only_the_slow_one_is_masked_whole(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.02)
    redactor = Redactor(False, user_pattern(r"(a|aa)+;|BEGIN\n.*\nEND"))
    assert redactor.lines(f"1\n{SLOW}\nBEGIN\nkey\nEND\n2\n") == f"1\n{MASK}\n{MASK}\n2\n"


def test_lines_that_are_slow_only_together_are_all_masked(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.02)
    assert (
        Redactor(False, user_pattern(r"(a\n|a\na\n)+;")).lines("a\n" * 80 + "!;\n") == f"{MASK}\n"
    )


def test_a_spent_allowance_is_no_verdict(caplog):
    pattern = user_pattern(BACKTRACKS)
    with reading("app.log", Allowance(0.01)):
        for text in (SLOW, "aa"):
            with pytest.raises(OutOfTime):
                pattern.search(text)
    assert not caplog.messages


def test_other_threads_do_not_use_up_the_limit():
    def work():
        while not done.is_set():
            hashlib.sha256(bytes(1 << 20))  # which runs without the interpreter's lock

    pattern, done = user_pattern(BACKTRACKS), threading.Event()
    (thread := threading.Thread(target=work)).start()
    started = time.thread_time()
    try:
        with pytest.raises(GaveUp):
            pattern.search(SLOW)
        assert time.thread_time() - started > 0.9 * patterns.LIMIT_S
    finally:
        done.set()
        thread.join()


def test_time_without_the_cpu_does_not_use_up_the_limit():
    def as_if_stopped(_):
        time.sleep(1.5 * patterns.LIMIT_S)
        return ""

    with reading("app.log", Allowance(0.05)):
        pattern = user_pattern("a")
        assert [pattern.sub(as_if_stopped, text) for text in ("a" + "b" * 5000 + "a", "a")] == [
            "b" * 5000,
            "",
        ]


def test_the_library_is_loaded_only_for_a_pattern(logs):
    def imported(**chosen):
        command = [sys.executable, "-X", "importtime", "-m", "logsidecar", "run", logs, "--once"]
        said = subprocess.run(command, env=environment(**chosen), capture_output=True, check=True)
        return re.search(rb"\| +regex$", said.stderr, re.MULTILINE)

    assert not imported(sink__redact="true")
    assert imported(sink__match="a")
