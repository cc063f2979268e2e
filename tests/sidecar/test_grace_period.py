"""From SIGTERM to the SIGKILL that a kubelet sends when the grace period is over."""

import signal
import subprocess
import sys

import pytest

from tests.support.receiver import HANG
from tests.support.sidecar import LOGSIDECAR, environment, wait_for
from tests.support.writers import allocated, append, assert_same, lines, text

TERMINATE_ITSELF = "import signal; signal.raise_signal(signal.SIGTERM)"
# So that no test has to outlast the real default.
SHORT_DEFAULT = (
    sys.executable,
    "-c",
    "from logsidecar.cli import main; from logsidecar.settings.model import SETTINGS\n"
    "object.__setattr__(SETTINGS['DRAIN_TIMEOUT'], 'default', '0.5s'); main()",
)


@pytest.fixture
def message(tmp_path):
    path = tmp_path / "termination-log"
    path.touch()
    return path


@pytest.fixture
def start(sidecars, logs, receiver, message):
    """Starts a sidecar as the manifests set it up, with a sink that is down."""
    receiver.respond = lambda request: 503
    append(logs / "app.log", b"line\n")

    def start(*args, **settings):
        usual = {"sink": receiver.url, "drain_until_killed": True, "termination_log": message}
        return sidecars.start(logs, *args, **usual | settings).ready()

    return start


@pytest.mark.parametrize(
    ("args", "linger"),
    [((), "0"), ((), "1h"), (("--", "sleep", "600"), "0")],
    ids=["plain", "linger", "command"],
)
def test_after_sigterm_it_drains_for_as_long_as_it_takes(start, receiver, message, args, linger):
    sidecar = start(*args, program=SHORT_DEFAULT, linger=linger)
    sidecar.process.terminate()
    sidecar.wait_until_said("draining: sink default lacks 5 B")
    with pytest.raises(subprocess.TimeoutExpired):
        sidecar.process.wait(2)
    receiver.respond = lambda request: 200
    assert sidecar.process.wait(60) == (128 + signal.SIGTERM if args else 0)
    assert receiver.messages == ["line"]
    assert message.read_text() == ""
    assert sidecar.stderr.endswith("drained: no sink lacks anything\n")


def test_if_no_kill_follows_files_are_still_cut_and_delivered(start, logs, receiver, message):
    sidecar = start(rotate_bytes="64KiB")
    sidecar.process.terminate()
    sidecar.wait_until_said("503")
    append(logs / "app.log", data := text("app", 0, 5000))
    wait_for(lambda: allocated(logs / "app.log") <= 64 << 10, "a cut")
    wait_for(lambda: f"({len(data) + 5} bytes)" in message.read_text(), "the message")
    receiver.respond = lambda request: 200
    assert sidecar.process.wait(60) == 0
    assert_same(receiver.messages, ["line", *lines("app", 0, 5000)])


def test_a_drain_timeout_that_is_set_still_holds(start):
    assert start(drain_timeout="1s").stop() == 3


def test_the_default_timeout_holds_where_no_kill_is_expected(start, logs):
    assert start(program=SHORT_DEFAULT, drain_until_killed=False).stop() == 3
    assert start(program=SHORT_DEFAULT).stop(signal.SIGINT) == 3
    (logs / "done").touch()
    assert start(program=SHORT_DEFAULT, done_file=logs / "done").process.wait(60) == 3


def test_a_kill_finds_what_is_undelivered_already_told(start, logs, receiver, message):
    receiver.respond = lambda request: HANG
    sidecar = start(sink__timeout="1h")
    append(logs / "app.log", b"last words\n")
    sidecar.process.terminate()
    told = "sink default lacks 16 B (16 bytes) of app.log"
    sidecar.wait_until_said(told)
    wait_for(lambda: told in message.read_text(), "the message")
    assert sidecar.kill() == -signal.SIGKILL
    assert message.read_text().rstrip() == f"ended while draining: {told}"


def test_what_is_told_follows_the_drain(start, receiver, message):
    receiver.respond = lambda request: 503
    sidecar = start(sink_other=f"{receiver.url}/other")
    sidecar.process.terminate()
    wait_for(lambda: message.read_text().count("503") == 2, "both sinks")
    receiver.respond = lambda request: 200 if request.path == "/other" else 502
    wait_for(lambda: "other" not in (text := message.read_text()) and "502" in text, "one sink")
    sidecar.wait_until_said("502")
    [line] = message.read_text().rstrip().splitlines()
    assert "sink default lacks 5 B (5 bytes) of app.log" in line


def test_it_is_told_while_a_command_ignores_sigterm(start, logs, message):
    script = 'trap "" TERM; touch "$0/deaf"; while [ -e "$0/deaf" ]; do sleep 0.05; done'
    sidecar = start("--", "sh", "-c", script, logs)
    wait_for((logs / "deaf").exists, "the trap")
    try:
        sidecar.process.terminate()
        wait_for(lambda: "lacks 5 B" in message.read_text(), "the message")
    finally:
        (logs / "deaf").unlink()


def test_a_sigterm_during_the_first_import_gets_a_drain(sidecars, logs, receiver):
    terminate_at_click = (
        "import os, sys\n"
        "hook = lambda event, args: (event, *args[:1]) == ('import', 'click') and "
        "os.kill(os.getpid(), 15)\n"
        "sys.addaudithook(hook); from logsidecar.cli import main; main()"
    )
    append(logs / "app.log", b"line\n")
    program = (sys.executable, "-c", terminate_at_click)
    assert sidecars.start(logs, program=program, sink=receiver.url).process.wait(60) == 0
    assert receiver.messages == ["line"]


def test_a_sigterm_just_before_the_command_starts_is_passed_on(sidecars, logs):
    terminate_then_start = (
        "import os, signal; from logsidecar.cli import main\n"
        "from logsidecar.command import Command; start = Command.start\n"
        "def late_start(command):\n"
        "    os.kill(os.getpid(), 15)\n"
        "    while signal.sigpending(): os.sched_yield()\n"
        "    start(command)\n"
        "Command.start = late_start; main()"
    )
    program = (sys.executable, "-c", terminate_then_start)
    sidecar = sidecars.start(logs, "--", "sleep", "20", program=program)
    assert sidecar.process.wait(60) == 128 + signal.SIGTERM


def test_other_commands_let_go_of_a_sigterm_that_the_image_holds(logs):
    ended = subprocess.run(
        [*LOGSIDECAR, "exec", logs, "job", "--", sys.executable, "-c", TERMINATE_ITSELF],
        env=environment(),
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
    )
    assert ended.returncode == -signal.SIGTERM
