"""How the commands behave in a shell."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.inspection.support import numbered, on_a_terminal, output, ray_logs, stamped, worker
from tests.support.sidecar import LOGSIDECAR, REPOSITORY, cli, environment


@pytest.mark.parametrize("arguments", ["", "--raw", "--json", "-f -n1", "-f --raw"])
def test_a_closed_pipe_ends_it_quietly(logs, arguments):
    (logs / "app.log").write_bytes(numbered(0, 20_000))
    command, pipe = [*LOGSIDECAR, "logs", logs, *arguments.split()], subprocess.PIPE
    with subprocess.Popen(command, env=environment(), stdout=pipe, stderr=pipe) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_output_into_the_directory_is_not_read_back(logs):
    (logs / "app.log").write_text("one\n")
    with (logs / "all.log").open("a") as file:
        print("earlier", file=file, flush=True)
        subprocess.run([*LOGSIDECAR, "logs", logs], env=environment(), stdout=file, check=True)
    assert (logs / "all.log").read_text() == "earlier\napp | one\n"


@pytest.mark.parametrize("arguments", ["logs", "logs --errors", "check"])
def test_colour_follows_the_terminal_and_no_color(logs, arguments):
    (logs / "app.log").write_text(stamped(0, "bad", "ERROR"))
    command = [*arguments.split(), logs]
    assert "\x1b[" in on_a_terminal(*command)
    assert "\x1b" not in on_a_terminal(*command, NO_COLOR="1") + output(*command)


@pytest.mark.parametrize("arguments", ["logs", "logs --errors", "logs nothing", "check"])
def test_a_log_cannot_drive_the_terminal(logs, arguments):
    (logs / "a\x1b]0;title\x07.log").write_text(stamped(0, "\x1b]0;title\x07\x9b2J", "ERROR"))
    result = cli(*arguments.split(), dir=logs)
    shown = result.stdout + result.stderr
    assert "title" in shown and not set(shown) & set("\x1b\x07\x9b")


def test_groups_of_context_are_parted_as_grep_parts_them(logs):
    (logs / "app.log").write_text("a\nhit\nb\nc\nd\nhit\n")
    shown = output("logs", logs, "--grep", "hit", "-C1").replace("app | ", "")
    assert shown.split() == ["a", "hit", "b", "--", "d", "hit"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("wroker", "did you mean worker?"),
        ("--actor Trianer", "recent records have Trainer"),
        ("--task train", "no record names one"),
        ("--pid 8", "recent records have 7"),
        ("--since 1h", "the newest record is from 2025-03-01 12:00:00"),
        ("--since 1h", "set --timezone"),
        ("--until 2020-01-01", "there are records from 2025-03-01 12:00:00 on"),
        ("--level error", "the highest among recent records is info"),
        ("--grep LOSS", "add -i"),
        ("--grep loss[0]", "add -F"),
        ("--grep convergd", "recent records have converged"),
        ("raylet", "nothing has been written to"),
        ("--include *.txt", "there are no logs in"),
    ],
)
def test_no_match_says_so_and_names_what_is_near(logs, arguments, hint):
    text = ":actor_name:Trainer\n" + stamped(0, "loss[0] converged")
    (ray_logs(logs) / worker(7)).write_text(text)
    (ray_logs(logs) / "raylet.out").touch()
    result = cli("logs", *arguments.split(), dir=logs, timezone="UTC")
    assert (result.returncode, result.stdout) == (1, "")
    assert hint in result.stderr


def test_a_missing_directory_points_at_one_that_is_near(logs, tmp_path):
    output("run", logs, "--once")
    result = cli("logs", dir=tmp_path / "absent", cwd=tmp_path)
    assert result.returncode == 1 and "try --dir logs" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--since soon", "--since is 'soon'; expected a duration"),
        ("--until 99999999w", "--until is '99999999w'"),
        ("--since 1m --until 5m", "--since is later than --until"),
        ("--grep (", "expected a regular expression"),
        ("--level loud", "expected debug, info"),
        ("--tail x", "expected a whole number"),
        ("-C 0", "--context needs --grep"),
        ("--raw --json", "--raw cannot be used with --json"),
        ("--errors -f", "--errors cannot be used with --follow"),
        ("--from ftp://u:secret@127.0.0.1", "expected a directory, s3://"),
        ("--from file:///absent -f", "cannot be followed"),
    ],
)
def test_bad_usage_names_the_cause(logs, arguments, complaint):
    result = cli("logs", *arguments.split(), dir=logs)
    assert result.returncode == 2
    assert complaint in result.stderr and "secret" not in result.stderr


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("logs ray", "raylet.out"),
        ("logs --level w", "warning"),
        ("logs --err", "--errors"),
        ("status --ver", "--verify"),
        ("check --rotate-m", "--rotate-method"),
    ],
)
def test_the_shell_completes(logs, words, offered):
    (logs / "raylet.out").touch()
    env = {
        "_LOGSIDECAR_COMPLETE": "bash_complete",
        "COMP_WORDS": f"logsidecar {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    code = "from logsidecar.cli import main; main(prog_name='logsidecar')"
    found = subprocess.check_output([sys.executable, "-c", code], env=environment(env, dir=logs))
    assert found.decode().split() == [f"plain,{offered}"]


@pytest.mark.parametrize("name", ["logs", "status", "check"])
def test_help_has_examples_and_loads_little_and_the_manual_has_every_option(name):
    result = cli(name, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"Examples:\n    logsidecar {name}" in result.stdout
    assert "logsidecar.settings" in result.stderr and "logsidecar.inspection" not in result.stderr
    manual = Path(REPOSITORY, "docs/commands.md").read_text()
    options = result.stdout.partition("Options:")[2].partition("-h, --help")[0].split()
    assert not [word for word in options if word[:2] == "--" and word.rstrip(":") not in manual]
