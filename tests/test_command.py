"""`logsidecar run -- COMMAND`."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.sidecar import LOGSIDECAR, cli, environment, read_ndjson, wait_for

# Prints the name of each signal that it gets, and exits with 5 after SIGTERM.
REPORT_SIGNALS = """
import signal
wanted = {signal.Signals["SIG" + name] for name in "HUP INT QUIT TERM USR1 USR2 WINCH".split()}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready")
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(number.name)
print("goodbye", end="")
raise SystemExit(5)
"""
REPORTER = (sys.executable, "-c", REPORT_SIGNALS)


def output(logs):
    return "".join(path.read_text() for path in logs.glob("*.out")).split()


@contextmanager
def on_a_terminal(*command):
    """Yields the process and the keyboard."""
    keyboard, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
    process = subprocess.Popen(
        [sys.executable, "-c", login, *map(str, command)], stdin=terminal, env=environment()
    )
    try:
        yield process, keyboard
    finally:
        process.terminate()
        os.close(keyboard)
        os.close(terminal)
        process.wait(timeout=60)


def test_output_is_forwarded_from_files_in_logs_and_the_status_comes_back(tmp_path):
    script = "echo out; printf 'no line end' >&2; cat; exit 42"
    result = cli("run", "--", "sh", "-c", script, cwd=tmp_path, sink__format="json")
    assert result.returncode == 42
    said = {r["file"]: r["message"] for r in map(json.loads, result.stdout.splitlines())}
    (out,) = (tmp_path / "logs").glob(f"sh-{os.uname().nodename}-*.out")
    assert said.pop("logsidecar-deaths.log").endswith(" died: Exit status 42")
    assert said == {out.name: "out", out.with_suffix(".err").name: "no line end"}


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "kill -KILL $$"], 128 + signal.SIGKILL),
        (["sh", "-c", "kill -PIPE $$"], 128 + signal.SIGPIPE),
        (["no-such-command"], 127),
        ([os.devnull], 126),
    ],
)
def test_the_status_is_a_shells(logs, command, status):
    result = cli("run", logs, "--", *command)
    assert result.returncode == status
    assert ("cannot run" in result.stderr) == (status in (126, 127))


def test_the_status_survives_a_parent_that_ignores_signals(sidecars, logs):
    ignoring = ("bash", "-c", 'trap "" CHLD INT; exec "$@"', "-", *LOGSIDECAR)
    sidecar = sidecars.start(logs, "--", "sh", "-c", "kill -INT $$", program=ignoring)
    assert sidecar.process.wait(timeout=60) == 128 + signal.SIGINT


def test_it_does_not_wait_for_an_orphan(logs):
    script = "(until [ -e go ]; do sleep 0.05; done; echo late) & echo early"
    try:
        result = cli("run", ".", "--", "sh", "-c", script, cwd=logs)
    finally:
        (logs / "go").touch()
    assert result.returncode == 0
    assert "early" in result.stdout
    wait_for(lambda: output(logs) == ["early", "late"], "the orphan's line")


def test_signals_are_forwarded_and_the_last_words_delivered(sidecars, logs, tmp_path):
    sink = tmp_path / "sink.ndjson"
    sidecar = sidecars.start(logs, "--", *REPORTER, sink=sink.as_uri())
    wait_for(lambda: output(logs) == ["ready"])
    names = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH"]
    for name in names:
        sidecar.process.send_signal(signal.Signals[name])
        wait_for(lambda name=name: name in output(logs), name)
    assert sidecar.stop() == 5
    *said, death = read_ndjson(sink)
    assert [record["message"] for record in said] == ["ready", *names, "goodbye"]
    assert death["summary"] == "Exit status 5"


def test_under_nohup_a_hangup_is_not_forwarded(sidecars, logs):
    sidecar = sidecars.start(logs, "--", *REPORTER, program=("nohup", *LOGSIDECAR))
    wait_for(lambda: output(logs) == ["ready"])
    sidecar.process.send_signal(signal.SIGHUP)
    assert sidecar.stop() == 5
    assert output(logs) == ["ready", "goodbye"]


def test_ctrl_c_reaches_the_command_once(logs):
    with on_a_terminal(*LOGSIDECAR, "run", logs, "--", *REPORTER) as (sidecar, keyboard):
        wait_for(lambda: output(logs) == ["ready"])
        # Held back, the sidecar's SIGINT cannot merge with one straight from the terminal.
        sidecar.send_signal(signal.SIGSTOP)
        os.waitpid(sidecar.pid, os.WUNTRACED)
        os.write(keyboard, b"\x03")
        echoed = b""
        while b"^C" not in echoed:
            echoed += os.read(keyboard, 4096)
        (file,) = logs.glob("*.out")
        os.kill(int(file.stem.rpartition("-")[2]), signal.SIGUSR1)
        wait_for(lambda: "SIGUSR1" in output(logs))
        sidecar.send_signal(signal.SIGCONT)
        wait_for(lambda: "SIGINT" in output(logs))
        sidecar.terminate()
        assert sidecar.wait(timeout=60) == 5
    assert output(logs) == ["ready", "SIGUSR1", "SIGINT", "goodbye"]


def test_ctrl_c_stops_what_a_script_is_waiting_for(logs):
    script = f"{sys.executable} -c 'import time; print(1); time.sleep(100)'; echo went on"
    with on_a_terminal(*LOGSIDECAR, "run", logs, "--", "bash", "-c", script) as (sidecar, keyboard):
        wait_for(lambda: output(logs))
        os.write(keyboard, b"\x03")
        assert sidecar.wait(timeout=60) == 128 + signal.SIGINT
    assert output(logs) == ["1"]


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_in_the_background_of_a_terminal_nothing_is_stopped(logs, verb):
    # With job control, `wait` returns 128 + SIGTTIN or SIGTTOU if the job is stopped.
    shell = ("bash", "-c", 'stty tostop; set -m; "$@" & wait $!', "-")
    arguments = (logs,) if verb == "run" else (logs, "w")
    reader = ("sh", "-c", "cat; cat /dev/tty; echo done; exit 9")
    with on_a_terminal(*shell, *LOGSIDECAR, verb, *arguments, "--", *reader) as (job, _):
        assert job.wait(timeout=60) == 9
    assert output(logs) == ["done"]


def test_as_a_containers_first_process_it_reaps_orphans(sidecars, logs):
    container = ("unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child")
    if subprocess.run(["env", *container, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace")
    # A zombie keeps its entry in /proc.
    script = "pid=$(sleep 0.2 & echo $!); while [ -e /proc/$pid ]; do sleep 0.05; done; exit 6"
    sidecar = sidecars.start(logs, "--", "sh", "-c", script, program=(*container, *LOGSIDECAR))
    assert sidecar.process.wait(timeout=60) == 6
