"""Ray directories to look at, and ways to look."""

import json
import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta

from tests.support.sidecar import LOGSIDECAR, cli, environment, wait_for

SESSION = "session_2026-01-02_03-04-05_000006_7"
START = datetime(2025, 3, 1, 12, tzinfo=UTC)
SMALL_LIMIT = {"rotate_bytes": "128KiB", "sink": "file:///dev/null"}


def ray_logs(directory):
    path = directory / SESSION / "logs"
    path.mkdir(parents=True, exist_ok=True)
    return path


def worker(pid, job="01000000", suffix="out"):
    return f"worker-{pid:056x}-{job}-{pid}.{suffix}"


def moment(seconds):
    return START + timedelta(seconds=seconds)


def stamped(seconds, message, level="INFO"):
    return f"{moment(seconds).isoformat(timespec='milliseconds')} {level} {message}\n"


def numbered(start, stop, name="line"):
    return b"".join(
        b"%b %09d %b\n" % (name.encode(), n, b"x" * (n % 90)) for n in range(start, stop)
    )


def append(path, data):
    with path.open("ab") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


def archive(directory, **settings):
    """Lets a sidecar see the directory once, and cut what is large."""
    result = cli("run", directory, "--once", **SMALL_LIMIT | settings)
    assert result.returncode == 0, result.stderr


def segments(directory):
    return sorted((directory / ".logsidecar/archive").iterdir())


def output(*args, status=0, **keywords):
    result = cli(*args, **keywords)
    assert result.returncode == status, result.stderr
    return result.stdout


def raw(directory, *args, **keywords):
    return output("logs", directory, "--raw", *args, text=False, **keywords)


def records(directory, *args, **keywords):
    text = output("logs", "--from", directory, "--json", *args, **keywords)
    return [json.loads(line) for line in text.split("\n")[:-1]]


def messages(directory, *args, **keywords):
    return [record["message"] for record in records(directory, *args, **keywords)]


def status_of(directory, *args, status=0):
    return json.loads(output("status", directory, "--json", *args, status=status))


def fingerprint(directory):
    """Changes if anything under the directory does."""
    found = {path: path.lstat() for path in (directory, *directory.rglob("*"))}
    return {path: (each.st_size, each.st_mtime_ns) for path, each in found.items()}


def on_a_terminal(*args, **env):
    ours, theirs = pty.openpty()
    env = environment({"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "80"} | env)
    with subprocess.Popen([*LOGSIDECAR, *map(str, args)], env=env, stdout=theirs):
        os.close(theirs)
        shown = b""
        try:
            while data := os.read(ours, 65536):
                shown += data
        except OSError:
            pass  # how Linux says that the other end has closed
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


class Follower:
    """A command that goes on printing."""

    def __init__(self, path, *args):
        self.path, self.stderr_path = path, path.with_suffix(".stderr")
        with path.open("wb") as stdout, self.stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen(
                [*LOGSIDECAR, *map(str, args)], env=environment(), stdout=stdout, stderr=stderr
            )

    def wait_for(self, text):
        def shown():
            assert self.process.poll() is None, self.stderr_path.read_text()
            data = self.path.read_bytes()
            return data if text in data else None

        return wait_for(shown, repr(text))
