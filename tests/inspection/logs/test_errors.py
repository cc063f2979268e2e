import json
import re
import time

import pytest

from logsidecar.inspection.logs.errors import MAX_DISTINCT
from tests.inspection.support import on_a_terminal, output, ray_logs, stamped, worker
from tests.support.sidecar import cli, wait_for
from tests.support.writers import append, text

SEGFAULT_RECORDS = """\
[2025-03-01 12:00:01,832 E 703 703] logging.cc:496: *** SIGSEGV received at time=1740830401 ***
[2025-03-01 12:00:01,832 E 703 703] logging.cc:496: PC: @     0x7f0e92b74219  (unknown)  (unknown)
[2025-03-01 12:00:01,833 E 703 703] logging.cc:496:     @     0x7f0e92a5a050  (unknown)  (unknown)
"""
SEGFAULT = f"""\
:task_name:segv
*** SIGSEGV received at time=1740830401 on cpu 1 ***
PC: @     0x7f0e92b74219  (unknown)  (unknown)
{SEGFAULT_RECORDS}Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/usr/lib/python3.11/ctypes/__init__.py", line 519 in string_at
  File "/home/ray/app/app.py", line 42 in segv
"""
FAILED_CHECK = """\
[2025-03-01 12:15:44,052 C 271 271] (raylet) node_manager.cc:3595:  An unexpected system state \
has occurred. Check failed: port.has_value() Timed out waiting for a file
*** StackTrace Information ***
/home/ray/raylet(+0x10603ea) [0x5562639ef3ea] ray::operator<<()
"""


def traceback(exception, function="load"):
    frame = f'  File "/home/ray/app/app.py", line 18, in {function}\n    work()\n'
    return f"Traceback (most recent call last):\n{frame}{exception}\n"


def errors(directory, *args):
    said = output("logs", directory, "--errors", "--json", *args, timezone="UTC")
    return [json.loads(line) for line in said.splitlines()]


def crash_everything(logs):
    directory = ray_logs(logs)
    (directory / worker(703, suffix="err")).write_text(SEGFAULT)
    (directory / f"python-core-worker-{703:056x}_703.log").write_text(SEGFAULT_RECORDS)
    for name in ("raylet.out", "raylet.err"):
        (directory / name).write_text(FAILED_CHECK)
    driver = ""
    for pid in (1, 2, 3):
        failure = stamped(pid, "failed", "ERROR") + traceback(f"ValueError: bad batch {pid * 50}")
        own = f":actor_name:Loader\n{stamped(0, 'fine')}{failure * pid}"
        (directory / worker(pid, suffix="err")).write_text(own)
        driver += failure * pid
    (directory / "job-driver-a.log").write_text(driver)


def test_each_error_is_listed_once_however_many_files_tell_of_it(logs):
    crash_everything(logs)
    found = errors(logs)
    assert [(each["count"], each["level"], each["error"], each["place"]) for each in found] == [
        (1, "fatal", "Segmentation fault (SIGSEGV)", "app.py:42 in segv"),
        (1, "fatal", "Check failed: port.has_value() Timed out waiting for a file", None),
        (6, "error", "ValueError: bad batch 50 (also 100, 150 for 50)", "app.py:18 in load"),
    ]
    assert found[0]["workers"] == ["segv 703"]
    assert set(found[2]["workers"]) == {"Loader 1", "Loader 2", "Loader 3", "job-driver-a"}
    assert (found[2]["first"][11:19], found[2]["last"][11:19]) == ("12:00:01", "12:00:03")
    assert [each["count"] for each in errors(logs, "--pid", "2")] == [2]


def test_they_fit_a_screen(logs):
    crash_everything(logs)
    lines = on_a_terminal("logs", logs, "--errors", NO_COLOR="1", COLUMNS="60").splitlines()
    assert len(lines) == 6 and max(map(len, lines)) == 60
    assert lines[0] == "1x fatal  Segmentation fault (SIGSEGV)  at app.py:42 in segv"


def test_different_errors_stay_apart(logs):
    chained = "\nDuring handling of the above exception, another exception occurred:\n\n"
    record = {"level": "error", "msg": "failed", "exc_text": traceback("OSError: in JSON")}
    (logs / "app.log").write_text(
        traceback("KeyError: 'a'")
        + traceback("KeyError: 'b'")
        + traceback("KeyError: 'b'", "save")
        + traceback("KeyError: 'c'")
        + chained
        + traceback("app.Failed")
        + json.dumps(record)
        + "\n"
        + stamped(1, "disk 3 is full", "ERROR")
        + stamped(2, "disk 14 is full", "ERROR")
        + stamped(3, "only a warning about an ERROR", "WARNING")
    )
    assert sorted((each["error"], each["count"]) for each in errors(logs)) == [
        ("KeyError: 'a'", 1),
        ("KeyError: 'b'", 1),
        ("KeyError: 'b'", 1),
        ("OSError: in JSON", 1),
        ("app.Failed", 1),
        ("disk 3 is full (also 14 for 3)", 2),
    ]


def test_endless_variety_is_counted_together(logs):
    names = ("".join(chr(ord("g") + int(digit)) for digit in str(n)) for n in range(1500))
    (logs / "app.log").write_text("".join(stamped(0, name, "ERROR") for name in names))
    found = errors(logs)
    assert len(found) == MAX_DISTINCT + 1 and sum(each["count"] for each in found) == 1500


def test_no_error_is_good_news(logs):
    (logs / "app.log").write_text(stamped(0, "fine"))
    result = cli("logs", logs, "--errors")
    assert (result.returncode, result.stdout) == (0, "")
    assert "no crash or error in 1 file" in result.stderr


def test_segfaults_in_two_functions_are_two_errors_and_a_drivers_copy_is_none(logs):
    directory, driver = ray_logs(logs), ""
    for pid, function in ((1, "load"), (2, "save"), (3, "save")):
        crash = SEGFAULT.replace("in segv", f"in {function}")
        (directory / worker(pid, suffix="err")).write_text(crash)
        driver += "".join(f"(segv pid={pid}) {line}\n" for line in crash.splitlines()[1:])
    (directory / "job-driver-a.log").write_text(driver)
    found = {each["place"]: each["count"] for each in errors(logs)}
    assert found == {"app.py:42 in load": 1, "app.py:42 in save": 2}


def test_the_abort_after_an_uncaught_cxx_exception_is_the_same_error(logs):
    said = "terminate called after throwing an instance of 'E'\n  what():  no shard\n"
    abort = SEGFAULT.replace("SIGSEGV", "SIGABRT").replace("Segmentation fault", "Aborted")
    (ray_logs(logs) / worker(1, suffix="err")).write_text(said + abort)
    found = [(each["count"], each["error"], each["place"]) for each in errors(logs)]
    assert found == [(1, "E: no shard", "app.py:42 in segv")]


def test_a_piece_of_a_trace_is_listed_only_if_nothing_better_is_known(logs):
    piece = traceback("KeyError: 1").rpartition("KeyError")[0]
    (logs / "a.log").write_text(f"{piece}1 print\n")
    (logs / "b.log").write_text(f"{piece}1 print\n{traceback('KeyError: 1')}")
    found = {each["error"]: each["workers"] for each in errors(logs)}
    assert found == {"A traceback without its exception": ["a"], "KeyError: 1": ["b"]}


def test_a_long_headline_keeps_its_end_on_a_narrow_screen(logs):
    (logs / "app.log").write_text(stamped(0, f"run {'--flag ' * 90}exits with -9", "ERROR"))
    first, _ = on_a_terminal("logs", logs, "--errors", NO_COLOR="1", COLUMNS="60").splitlines()
    assert (len(first), first.endswith("exits with -9")) == (60, True)


@pytest.mark.parametrize("is_removed", [False, True])
def test_it_says_when_what_was_asked_for_has_expired(logs, sidecars, is_removed):
    limits = {"rotate_bytes": "64KiB", "max_age": "1s", "sink": "file:///dev/null"}
    sidecar = sidecars.start(logs, **limits).ready()
    append(logs / "quiet.log", b"fine\n")
    append(logs / "app.log", traceback("KeyError: 1").encode() + text("a", 0, 5000))
    wait_for(lambda: (logs / "app.log").stat().st_size < 65536 and not errors(logs))
    if is_removed:
        (logs / "app.log").unlink()
    assert sidecar.stop() == 0
    assert "have expired" in cli("logs", logs, "--errors").stderr


def test_one_old_stamp_before_a_print_is_no_sign_of_another_zone(logs):
    stamp = time.strftime("%F %T", time.gmtime(time.time() - 3600))
    for name, is_warned in (("a; b.log", False), ("c; d.log", True)):
        (logs / name).write_text(f"{stamp},000 INFO started\na print\n")
        assert ("1 h behind" in cli("check", logs, timezone="UTC").stdout) == is_warned


@pytest.mark.parametrize("hours", [-8, 0, 5.5])
def test_stamps_in_another_zone_are_named_by_logs_check_and_run(logs, hours):
    stamp = time.strftime("%F %T", time.gmtime(time.time() + 3600 * hours))
    (logs / "app.log").write_text(f"{stamp},000 ERROR no luck\n")
    commands = ("logs", "--errors", "--since", "5m"), ("check",), ("run", "--once")
    for command in commands:
        result = cli(*command, dir=logs, timezone="UTC")
        said = re.findall(r"stamps in app.log are (\S+) h", result.stdout + result.stderr)
        assert said == [f"{abs(hours):g}"] * bool(hours), command
