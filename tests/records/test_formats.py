"""Each row of the tables of formats, by its own samples, and real libraries' output."""

import itertools
import subprocess
import sys

import pytest

from logsidecar.records.formats import deaths, heads, prefixes, traces
from logsidecar.records.grammars import STEPS
from logsidecar.records.symptoms import symptom_of
from tests.records.decoding import SESSION, WRITTEN, Follower, decode, messages
from tests.records.trace_samples import FAILED_CHECK, PYTHON, SIGSEGV, TRACES, prefixed

PREFIXES = [sample for row in prefixes.PREFIXES for sample in row.samples]
HEADS = [sample for row in heads.HEADS for sample in row.samples]
NOTICES = [(row, sample) for row in deaths.NOTICES for sample in row.samples]


def test_every_row_has_a_sample_and_every_state_its_steps():
    assert all(row.samples for row in (*prefixes.PREFIXES, *heads.HEADS, *deaths.NOTICES))
    assert {row.name for row in traces.TRACES} <= TRACES.keys()
    assert {state for steps in STEPS.values() for _, state in steps} <= {"", *STEPS}


@pytest.mark.parametrize(("line", "level", "clock"), HEADS)
@pytest.mark.parametrize("prefix", ["", "(Trainer pid=463) [rank0]:"])
def test_a_head_gives_its_level_and_time_and_ends_before_the_text(prefix, line, level, clock):
    (record,) = decode(f"{prefix}{line}\n")
    assert record.get("level") == level
    assert record["time"].startswith(f"2026-03-01T{clock}" if clock else WRITTEN)
    assert symptom_of(prefix + line).headline == "text"


@pytest.mark.parametrize("outer", PREFIXES)
def test_prefixes_stack_in_any_order(outer):
    for prefix in (
        outer + inner for inner in ["", *PREFIXES] if not outer.endswith("]:") or inner[:1] != " "
    ):
        trace = prefixed(prefix, PYTHON)
        text = (
            f'{prefix}ERROR:root:a\n{prefix}b\n{trace}\n{prefix}{{"level": "warn", "msg": "c"}}\n'
        )
        assert [(each["message"], each.get("level")) for each in decode(text)] == [
            (f"{prefix}ERROR:root:a", "error"),
            (f"{prefix}b", None),
            (trace, "error"),
            (f"{prefix}c", "warning"),
        ]
        assert symptom_of(trace).headline == "KeyError: 'k'"


@pytest.mark.parametrize("head", [line[:-4] for line, level, _ in HEADS if level == "error"])
def test_a_trace_with_a_head_on_every_line_is_one_record(head):
    trace = prefixed(head, PYTHON)
    assert messages(decode(f"{trace}\nafter\n")) == [trace, "after"]


def test_two_writers_traces_do_not_merge_and_their_causes_keep_a_level():
    both = zip(*(prefixed(f"[rank{n}]: ", PYTHON).split("\n") for n in (0, 1)), strict=True)
    records = decode("\n".join(lines := [*itertools.chain(*both)]))
    assert messages(records) == lines
    assert [each["level"] for each in records[-2:]] == ["error"] * 2


@pytest.mark.parametrize(("row", "line"), NOTICES, ids=[row.name for row, _ in NOTICES])
def test_a_notice_of_death_has_a_level(row, line):
    forms = (
        ["(raylet) "]
        if row.needs_prefix
        else ["", "3: ", "2026-03-01 14:30:05,170\tINFO a.py:3 -- "]
    )
    assert {each["level"] for form in forms for each in decode(f"{form}{line}\n")} == {row.level}


@pytest.mark.parametrize(
    "line",
    [
        "Killed 3 idle workers",
        "Aborted requests: 0",
        "error: 0.25",
        "train error: 12%",
        "1: the first step",
        "E123 is an additive",
        "12:30:05 lunch",
        "May 5 samples be enough",
        "Job zoo entrypoint command exited with code 0",
    ],
)
def test_a_print_that_only_resembles_a_head_or_a_notice(line):
    assert [(each["time"], each.get("level")) for each in decode(f"{line}\n")] == [(WRITTEN, None)]


@pytest.mark.parametrize(
    ("stamp", "clock"),
    [
        ("12:30:05 AM", "00:30"),
        ("12:30:05 PM", "12:30"),
        ("02:30:05,120 pm", "14:30"),
        ("14:30:05 PM", "14:30"),
        ("06:30:05 AM PST", "14:30"),
        ("20:00:05 UTC+05:30", "14:30"),
        ("22:30:05 CST +0800", "14:30"),
        ("22:30:05 +0800 CST", "14:30"),
        ("11:00:05 -03:30", "14:30"),
        ("14:30:05 GET /", "14:30"),
        ("14:30:05 - a dash", "14:30"),
        ("02:30:05PM", "14:30"),
        ("02:30:05 p.m.", "14:30"),
        ("14:30:05,065-1234-a", "14:30"),
        ("22:30:05 CST", None),
        ("22:30:05 +08", None),
    ],
)
def test_a_time_is_right_or_is_not_used(stamp, clock):
    (record,) = decode(f"2026-03-01 {stamp} text\n")
    assert record["time"].startswith(f"2026-03-01T{clock}:05" if clock else WRITTEN)


def test_a_number_that_begins_a_message_is_no_year():
    assert decode("Mar  1 14:30:05 2048 samples\n")[0]["time"].startswith("2026-03-01T14:30")
    assert decode("Fri Mar  1 14:30:05 2019 samples\n")[0]["time"].startswith("2019-03-01T14:30")


PROGRAMS = {
    "loguru": "from loguru import logger\ntry: 1/0\nexcept Exception: logger.exception('no')",
    "rich": "import rich.traceback as t; t.install(show_locals=True)\ntry: [][0]\nfinally: 1/0",
    "structlog": "import structlog\nlog = structlog.get_logger()\n"
    "try: 1/0\nexcept Exception: log.exception('no')",
    "pydantic": "import pydantic as p; p.create_model('C', a=(int, ...), b=(int, ...))(a='x')",
    "futures": "import concurrent.futures as c\n"
    "c.ProcessPoolExecutor(1).submit(divmod, 1, 0).result()",
    "asyncio": "import asyncio as a\nasync def f(): 1/0\n"
    "async def main(): a.create_task(f()); await a.sleep(0.01)\na.run(main())",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_a_library_really_prints_is_one_record_with_its_cause(name, tmp_path):
    (script := tmp_path / "job.py").write_text(PROGRAMS[name])
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    printed = subprocess.run([sys.executable, script], **output).stdout.rstrip()
    assert [(each["message"], each["level"]) for each in decode(printed)] == [(printed, "error")]
    cause = "2 validation errors" if name == "pydantic" else "ZeroDivisionError"
    assert cause in symptom_of(printed).headline


STATE_DUMP = (
    "[2026-03-01 14:30:05,065 I 2 2] (raylet) a.cc:1: [state-dump]\n- a: 1\n\nEvent stats:\n\tb"
)
LOGGED = "2026-03-01 14:30:05,170\tINFO a.py:3 -- status"


@pytest.mark.parametrize(
    "name", ["raylet.out", "gcs_server.out", "monitor.log", "serve/proxy_a.log"]
)
def test_in_a_components_file_unstamped_lines_join_the_record_before(name):
    texts = [
        STATE_DUMP,
        f"{STATE_DUMP}\n{PYTHON}",
        f"{LOGGED}\n{PYTHON}",
        LOGGED,
        FAILED_CHECK,
        STATE_DUMP,
        SIGSEGV,
    ]
    records = decode("\n".join(texts), file=f"{SESSION}/logs/{name}")
    assert messages(records) == texts
    levels = ["info", "info", "error", "info", "fatal", "info", "fatal"]
    assert [each["level"] for each in records] == levels


def test_there_an_error_keeps_its_level():
    texts = [f"{LOGGED}: {PYTHON}", LOGGED, "ERROR: no such wheel", LOGGED, "free(): invalid size"]
    records = decode("\n".join(texts), file=f"{SESSION}/logs/runtime_env_setup-01000000.log")
    assert messages(records) == texts
    assert [each["level"] for each in records] == ["error", "info", "error", "info", "fatal"]


@pytest.mark.parametrize("name", ["raylet.err", "runtime_env_agent.out", "job-driver-a.log"])
def test_in_rays_other_files_they_do_not(name):
    assert messages(decode(STATE_DUMP, file=f"{SESSION}/logs/{name}")) == STATE_DUMP.split("\n")


def test_a_components_last_line_waits_only_a_moment():
    follower = Follower(file=f"{SESSION}/logs/monitor.log")
    assert messages(follower.write(f"{LOGGED}\n") + follower.wait(0.11)) == [LOGGED]
