"""`run -- COMMAND` as it is typed into a shell on a terminal."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from logsidecar.settings import load_settings
from logsidecar.settings.model import SETTINGS
from tests.support.sidecar import LOGSIDECAR, cli, environment, read_ndjson, wait_for
from tests.support.terminals import PROMPT, Shell

# Prints NAME-0, then COUNT more lines each time that a file NAME.go appears, until NAME.end does.
ON_CUE = """
import os, sys, time
name, count, number = sys.argv[1], int(sys.argv[2]), 0
print(f"{name}-0")
while not os.path.exists(f"{name}.end"):
    if os.path.exists(f"{name}.go"):
        os.unlink(f"{name}.go")
        for number in range(number + 1, number + count + 1):
            print(f"{name}-{number}")
    time.sleep(0.02)
print(f"{name}-last", end="", file=sys.stderr)
sys.exit(7)
"""


@pytest.fixture
def shells(tmp_path):
    (tmp_path / "cue.py").write_text(ON_CUE)
    opened = []
    yield lambda: opened.append(Shell(tmp_path)) or opened[-1]
    for each in opened:
        each.close()


@pytest.fixture
def shell(shells):
    return shells()


def shown(screen):
    return [line.partition("| ")[2] for line in screen.splitlines() if "| " in line]


def state_of_command(tmp_path):
    [out] = (tmp_path / "logs").glob("*.out")
    stat = Path(f"/proc/{out.stem.rpartition('-')[2]}/stat").read_text()
    return stat.rpartition(") ")[2][0]


@pytest.mark.parametrize("has_ray", [False, True])
def test_the_readmes_lines_work_in_sequence(tmp_path, has_ray):
    own_tmp = ("unshare", "--map-root-user", "--mount")
    if subprocess.run([*own_tmp, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    # All of /tmp but ray stays in sight, since the checkout and the test's files may be there.
    script = f"""mkdir view; mount -t tmpfs none view
        for each in /tmp/*/; do
            case "$PWD/ $PYTHONPATH/ $1" in *$each*) mkdir view/${{each#/tmp/}}
            mount --bind $each view/${{each#/tmp/}};; esac
        done
        mount --rbind view /tmp; cd "$PWD"; {"mkdir /tmp/ray" if has_ray else ":"}
        "$@" run -- "$1" -c '1/0' >/dev/null 2>&1
        "$@" logs --errors; "$@" status"""
    command = [*own_tmp, "sh", "-c", script, "-", *LOGSIDECAR]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    if has_ray:
        assert result.stderr.count(f"reading /tmp/ray; for {tmp_path}/logs, add --dir logs") == 2
    else:
        assert (result.returncode, result.stderr) == (0, "")
        assert "ZeroDivisionError" in result.stdout and "stopped cleanly" in result.stdout


def test_a_sidecar_waits_for_rays_directory_even_beside_logs(logs, monkeypatch):
    monkeypatch.chdir(logs.parent)
    assert load_settings({}, to_run=True).dir == SETTINGS["DIR"].default_value().resolve()


def test_two_runs_each_show_their_own_and_the_second_takes_over(shells, tmp_path):
    first, second, count = shells(), shells(), 20_000
    run = "logsidecar run --rotate-bytes 32KiB --sink stdout --sink-all file://./all.ndjson"
    first.start(f"{run} -- $PYTHON cue.py a 1")
    on_first = first.until("a-0")
    second.start(f"{run} -- $PYTHON cue.py b {count}")
    (tmp_path / "b.go").touch()
    on_second = second.until(f"b-{count}\n")
    wait_for(lambda: list(tmp_path.glob("logs/.logsidecar/archive/*")), "a cut by the first")
    (tmp_path / "a.end").touch()
    on_first += first.until(PROMPT)
    on_second += second.until("sink default: stdout")
    (tmp_path / "b.go").touch()
    on_second += second.until(f"b-{2 * count}\n")
    (tmp_path / "b.end").touch()
    on_second += second.until(PROMPT)
    assert second.run("echo $?") == "7\n"

    of_second = [*(f"b-{number}" for number in range(2 * count + 1)), "b-last"]
    assert (shown(on_first), shown(on_second)) == (["a-0", "a-last"], of_second)
    records = read_ndjson(tmp_path / "all.ndjson")
    lines = sorted(each["message"] for each in records if "cause" not in each)
    assert lines == sorted(["a-0", "a-last", *of_second]) and len(records) == len(lines) + 2


def test_a_second_run_that_ends_first_prints_by_its_own_options(sidecars, logs, tmp_path):
    first = sidecars.start(logs, "--", "sleep", "200").ready()
    script = "echo one; echo two; printf three >&2; exit 4"
    options = {"sink__format": "json", "sink__drop": "two"}
    result = cli("run", logs, "--", "sh", "-c", script, **options)
    printed = [json.loads(line)["message"] for line in result.stdout.splitlines()]
    assert (result.returncode, printed) == (4, ["one", "three"])
    first.stop()
    assert first.stdout_path.read_text() == ""


def test_what_head_left_is_not_shown_by_the_next_run(shell):
    assert shown(shell.run("logsidecar run -- seq 200000 | head -1")) == ["1"]
    screen = shell.run("logsidecar run -- echo mine")
    assert shown(screen) == ["mine"] and "from before this command" in screen
    assert shell.run("logsidecar logs --dir logs seq | wc -l") == "200000\n"
    assert shell.run("logsidecar status logs >/dev/null; echo $?") == "0\n"


def test_a_run_whose_sidecar_fails_still_shows_its_command(logs, tmp_path):
    (tmp_path / "file").touch()
    result = cli("run", logs, "--", "echo", "mine", state_dir=tmp_path / "file" / "state")
    assert (result.returncode, shown(result.stdout)) == (0, ["mine"])
    assert "cannot start" in result.stderr


def test_other_logs_that_the_command_writes_are_shown(logs):
    result = cli("run", ".", "--", "sh", "-c", "echo own >train.log", cwd=logs)
    assert shown(result.stdout) == ["own"]


@pytest.mark.parametrize("flags", ["", "-i"])
def test_ctrl_z_stops_the_command_too(shell, tmp_path, flags):
    shell.start(f"logsidecar run {flags} -- $PYTHON cue.py a 1")
    shell.until("a-0")
    for number, resume in enumerate(("fg", "bg", "fg"), 1):
        if number != 3:
            shell.type("\x1a")
            assert "Stopped" in shell.until(PROMPT)
            wait_for(lambda: state_of_command(tmp_path) == "T", "the command to stop")
        shell.start(resume)
        (tmp_path / "a.go").touch()
        shell.until(f"a-{number}")
    (tmp_path / "a.end").touch()
    shell.until(PROMPT)
    assert shell.run("echo $?") == "7\n"


def test_a_stopped_command_goes_on_if_its_sidecar_is_killed(shell, tmp_path):
    shell.start("logsidecar run -- sh -c '$PYTHON cue.py a 1; echo ended'")
    shell.until("a-0")
    shell.type("\x1a")
    shell.until(PROMPT)
    wait_for(lambda: state_of_command(tmp_path) == "T", "the command to stop")
    (tmp_path / "a.end").touch()
    shell.run("kill -KILL %1")
    [out] = (tmp_path / "logs").glob("*.out")
    wait_for(lambda: "ended" in out.read_text(), "the command and its child to go on")


def test_a_killed_command_does_not_leave_the_terminal_without_echo(shell):
    before = shell.run("stty -a")
    shell.run("logsidecar run -i -- sh -c 'stty -echo; kill -KILL $$'")
    shell.type("stty -a\n")
    assert before in shell.until(PROMPT)


def test_a_second_run_prints_nothing_by_a_sink_that_lacks_its_redaction(sidecars, logs):
    sidecars.start(logs).ready()
    options = {"sink__redact_pattern": "hunter(", "when_sink_invalid": "outage"}
    result = cli("run", logs, "--", "echo", "hunter2", **options)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("name", ["KILL", "SEGV"])
def test_a_killed_command_is_reported_after_its_last_words(shell, name):
    screen = shell.run(f"logsidecar run -- sh -c 'echo last words; ulimit -c 0; kill -{name} $$'")
    assert f"sh was killed by SIG{name}" in screen.splitlines()[-1] and "last words" in screen
    assert "was killed" not in shell.run("logsidecar run -- sh -c 'exit 137'")


def test_a_debugger_prompts_and_reads(shell, tmp_path):
    (tmp_path / "train.py").write_text("x = 6\nbreakpoint()\nprint('\\033[2Jdone', x)\n")
    shell.start("logsidecar run -i -- $PYTHON train.py")
    shell.until("\n(Pdb) ")
    shell.type("p x * 7\n")
    assert shell.until("(Pdb) ") == "p x * 7\n42\n(Pdb) "
    shell.type("continue\n")
    assert shell.until(PROMPT) == f"continue\n\\x1b[2Jdone 6\n{PROMPT}"
    assert "(Pdb) 42" in shell.run("logsidecar logs --dir logs")


def test_an_interactive_command_has_the_terminal_and_gets_ctrl_c_once(shell, tmp_path):
    (tmp_path / "ask.py").write_text(
        "import getpass, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGINT, signal.SIGUSR1})\n"
        "print('got', getpass.getpass('Key: ')[::-1], 'from', __import__('os').getppid(), '.')\n"
        "while (sent := signal.sigwaitinfo(wanted)).si_signo == signal.SIGINT:\n"
        "    print('sender', sent.si_pid)\n"
    )
    shell.start("logsidecar run -i -- $PYTHON ask.py")
    shell.until("Key: ")
    shell.type("secret\n")
    assert "secret" not in shell.until("got terces from ")
    sidecar = shell.until(" .").split()[0]
    for _ in range(10):  # a second copy could merge with the first, but hardly each time
        shell.type("\x03")
        assert shell.until("sender 0\n").count("sender") == 1
    os.kill(int(sidecar), signal.SIGUSR1)
    assert "sender" not in shell.until(PROMPT)


@pytest.mark.parametrize("verb", ["run", "exec logs w"])
def test_piped_input_is_passed_on_or_gets_a_warning(shell, tmp_path, verb):
    (tmp_path / "input").write_text("piped\n")
    assert "-i passes it on" in shell.run(f"logsidecar {verb} -- cat <input")
    assert "piped" not in "".join(path.read_text() for path in tmp_path.glob("logs/*.out"))
    assert "warning" not in shell.run(f"cat input | logsidecar {verb} -i -- cat")
    assert "piped" in "".join(path.read_text() for path in tmp_path.glob("logs/*.out"))
    assert "warning" not in shell.run(f"true | logsidecar {verb} -- cat")


def test_input_that_comes_late_gets_the_warning_and_stays_unread(shell, tmp_path):
    late = "(until [ -e now ]; do sleep 0.05; done; echo late)"
    shell.start(f"{late} | (logsidecar run -- $PYTHON cue.py a 1; cat)")
    assert "warning" not in shell.until("a-0")
    (tmp_path / "now").touch()
    shell.until("-i passes it on")
    (tmp_path / "a.end").touch()
    assert shell.until(PROMPT).endswith(f"\nlate\n{PROMPT}")


@pytest.mark.parametrize("verb", [("run", "."), ("exec", ".", "w")])
def test_merged_output_keeps_its_order(logs, verb):
    script = "for n in $(seq 200); do echo $n >&$((n % 2 + 1)); done"
    result = cli(*verb, "--merge", "--", "bash", "-c", script, cwd=logs)
    expected = [str(number) for number in range(1, 201)]
    [only] = logs.glob("[!.]*")
    assert only.read_text().split() == expected
    assert shown(result.stdout) == (expected if verb[0] == "run" else [])
