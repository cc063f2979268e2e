"""`logsidecar exec` and `logsidecar.redirect`, on real processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from logsidecar.direct import forget_direct_file, is_direct_file
from tests.support.sidecar import LOGSIDECAR, cli, environment, wait_for

WITHOUT_ATTRIBUTES = "import os; vars(os).pop('setxattr', None)\n"  # as on macOS
DESCRIBE_DESCRIPTORS = """
import fcntl, os, stat
print(os.path.samestat(os.fstat(0), os.stat(os.devnull)))
for fd in (1, 2):
    print(stat.S_ISREG(os.fstat(fd).st_mode), bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND))
"""


def python(code, logs):
    return subprocess.run(
        [sys.executable, "-c", "from logsidecar import redirect\n" + textwrap.dedent(code)],
        env=environment({"PYTHONUNBUFFERED": ""}),
        cwd=logs,
        input="typed\n",
        capture_output=True,
        text=True,
        timeout=60,
    )


def only(logs, pattern):
    (path,) = logs.glob(pattern)
    return path


def is_direct(path):
    with path.open("rb") as file:
        return is_direct_file(file.fileno(), str(path))


def test_exec_becomes_the_command(logs):
    script = "echo $$; echo trouble >&2; exit 7"
    command = [*LOGSIDECAR, "exec", logs / "new", "etl", "--", "sh", "-c", script]
    with subprocess.Popen(command, env=environment()) as process:
        assert process.wait() == 7
    stem = logs / "new" / f"etl-{os.uname().nodename}-{process.pid}"
    assert only(logs, f"new/{stem.name}.out").read_text() == f"{process.pid}\n"
    assert only(logs, f"new/{stem.name}.err").read_text() == "trouble\n"


def test_exec_gives_appending_files_and_no_stdin(logs):
    command = [*LOGSIDECAR, "exec", logs, "w", "--", sys.executable, "-c", DESCRIBE_DESCRIPTORS]
    subprocess.run(command, env=environment(), input=b"typed\n", check=True)
    assert only(logs, "*.out").read_text().split() == ["True"] * 5


def test_exec_passes_arguments_unchanged(logs):
    arguments = ["--help", "--", "", "a b", "*", "\udcff"]
    assert cli("exec", logs, "w", "--", "printf", "%s|", *arguments).returncode == 0
    assert only(logs, "*.out").read_bytes() == b"--help|--||a b|*|\xff|"


def test_exec_loses_no_python_output_to_a_kill(logs):
    code = "import os; print('last words', end=''); os.kill(os.getpid(), 9)"
    result = cli("exec", logs, "w", "--", sys.executable, "-c", code, env={"PYTHONUNBUFFERED": ""})
    assert result.returncode == -signal.SIGKILL
    assert only(logs, "*.out").read_text() == "last words"


def test_exec_does_not_pass_on_pythons_ignored_sigpipe(logs):
    assert cli("exec", logs, "w", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_an_orphan_does_not_hold_the_callers_pipes(logs):
    script = "(until [ -e go ]; do sleep 0.05; done; echo late) &"
    try:
        assert cli("exec", ".", "w", "--", "sh", "-c", script, cwd=logs).returncode == 0
    finally:
        (logs / "go").touch()
    wait_for(lambda: only(logs, "*.out").read_text() == "late\n")


@pytest.mark.parametrize(
    ("content", "mode", "status", "reason"),
    [
        (None, 0, 127, "command not found"),
        (b"#!/bin/sh\n", 0o644, 126, "Permission denied"),
        (b"#!/bin/sh\r\necho hi\r\n", 0o755, 127, "CRLF"),
        (b"echo hi\n", 0o755, 126, "needs a #! line"),
    ],
)
def test_exec_says_why_a_command_cannot_start(logs, tmp_path, content, mode, status, reason):
    script = tmp_path / "script"
    if content:
        script.write_bytes(content)
        script.chmod(mode)
    result = cli("exec", logs, "w", "--", script)
    assert result.returncode == status
    assert reason in result.stderr
    assert only(logs, "*.err").read_text() == result.stderr


@pytest.mark.parametrize(("mode", "status"), [(None, 127), (0o644, 126)])
def test_a_directory_in_path_that_cannot_be_searched_changes_no_status(
    logs, tmp_path, mode, status
):
    (tmp_path / "closed").mkdir(mode=0)
    (tmp_path / "loop").symlink_to("loop")
    if mode:
        (tmp_path / "script").touch(mode)
    path = f"{tmp_path}/closed:{tmp_path}/loop:{tmp_path}"
    # Without these capabilities, root is kept out of a directory as anyone is.
    prefix = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    command = [*prefix, "env", f"PATH={path}", *LOGSIDECAR, "exec", logs, "w", "--", "script"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == status
    assert ("command not found" in result.stderr) == (status == 127)


@pytest.mark.parametrize("name", ["", "../up", "two\nlines", "x" * 151, "\udcff"])
def test_exec_refuses_a_bad_name(logs, name):
    result = cli("exec", logs / "new", name, "--", "true")
    assert result.returncode == 2
    assert "NAME" in result.stderr
    assert not list(logs.iterdir())


def test_exec_does_not_run_the_command_without_its_files(logs):
    (logs / "file").touch()
    result = cli("exec", logs / "file" / "logs", "w", "--", "touch", logs / "ran")
    assert result.returncode == 1
    assert re.fullmatch(r"logsidecar: cannot write logs in .*Not a directory.*\n", result.stderr)
    assert not (logs / "ran").exists()


def test_redirect_gives_appending_files_and_no_stdin(logs):
    python("redirect('.', 'w')" + DESCRIBE_DESCRIPTORS, logs)
    assert only(logs, "*.out").read_text().split() == ["True"] * 5


def test_redirect_covers_logging_c_and_children_without_a_flush(logs):
    code = """
        import ctypes, logging, os, sys
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        libc, held = ctypes.CDLL(None), sys.stdout
        print("python before")
        libc.puts(b"c before")
        redirect(".", "w")
        print("python")
        logging.warning("logging")
        held.write("held\\n")
        libc.puts(b"c")
        os.system("echo child; echo child >&2")
        print("no line end", end="")
        os._exit(0)
    """
    assert python(code, logs).stdout == "python before\nc before\n"
    assert only(logs, "*.out").read_text() == "python\nlogging\nheld\nc\nchild\nno line end"
    assert only(logs, "*.err").read_text() == "child\n"


def test_a_forked_child_gets_files_of_its_own(logs):
    code = """
        import os
        redirect(".", "w")
        print("parent", end=" ")
        if os.fork() == 0:
            redirect(".", "w")
            print("child")
        else:
            os.wait()
            print("again")
    """
    python(code, logs)
    assert sorted(path.read_text() for path in logs.glob("*.out")) == ["child\n", "parent again\n"]


def test_redirect_appends_to_a_file_of_the_same_name(logs):
    python("for word in 'ab': redirect('.', 'w'); print(word)", logs)
    assert only(logs, "*.out").read_text() == "a\nb\n"


def test_redirect_works_in_a_daemon_that_closed_its_descriptors(logs):
    code = """
        import os, sys
        os.closerange(0, 3)
        sys.stdout = sys.stderr = None
        redirect(".", "w")
        print("out")
        os.system("cat && echo err >&2")
    """
    assert python(code, logs).returncode == 0
    assert only(logs, "*.out").read_text() == "out\n"
    assert only(logs, "*.err").read_text() == "err\n"


@pytest.mark.parametrize("make", ["os.mkfifo(path)", "os.symlink('precious', path)"])
def test_redirect_writes_only_to_a_regular_file(logs, make):
    code = f"""
        import os
        path = f"w-{{os.uname().nodename}}-{{os.getpid()}}.err"
        {make}
        try:
            redirect(".", "w")
        except OSError as error:
            print(error.strerror, input())
    """
    assert python(code, logs).stdout == "Not a regular file typed\n"
    assert not (logs / "precious").exists()


def test_importing_redirect_loads_only_the_standard_library():
    code = "import sys; was = set(sys.modules); import logsidecar; print(*set(sys.modules) - was)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], env=environment()).split())
    names = {name.decode() for name in loaded}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"logsidecar"}
    assert not names & {"asyncio", "ctypes", "logging", "subprocess", "typing"}


@pytest.mark.parametrize("prelude", ["", WITHOUT_ATTRIBUTES], ids=["attribute", "marker"])
def test_a_direct_file_is_known_by_its_mark_and_not_by_its_name(logs, prelude):
    python(prelude + "redirect('.', 'w')", logs)
    path = only(logs, "*.out")
    assert is_direct(path)

    look_alike = logs / f"w-{os.uname().nodename}-0.out"
    shutil.copy2(path, look_alike)  # attributes too
    assert not is_direct(look_alike)
    assert is_direct(path.rename(f"{path}.1"))


def test_a_file_is_marked_from_the_moment_that_it_exists(logs):
    code = """
        import os, sys
        from logsidecar.direct import is_direct_file
        seen = []
        def look(event, arguments):
            if event == "os.setxattr":
                (path,) = (n for n in os.listdir() if n.endswith(".err" if seen else ".out"))
                seen.append(is_direct_file(arguments[0], path))
        sys.addaudithook(look)
        redirect(".", "w")
        print(seen)
    """
    python(code, logs)
    assert only(logs, "*.out").read_text() == "[True, True]\n"


def test_a_marker_goes_with_its_file_but_not_with_a_backup(logs):
    python(WITHOUT_ATTRIBUTES + "redirect('.', 'w')", logs)
    forget_direct_file(f"{only(logs, '*.out')}.1")
    assert is_direct(only(logs, "*.out"))

    for path in (only(logs, "*.out"), only(logs, "*.err")):
        path.unlink()
        forget_direct_file(str(path))
    assert not list(logs.iterdir())
