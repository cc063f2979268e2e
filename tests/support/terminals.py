"""An interactive shell on a pseudo-terminal, which a test types into and reads."""

import contextlib
import os
import pty
import re
import select
import shlex
import subprocess
import sys

from tests.support.sidecar import LOGSIDECAR, environment, wait_for

_LOGIN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
PROMPT = "prompt>"


class Shell:
    """`logsidecar` and `$PYTHON` are commands in it."""

    def __init__(self, cwd):
        self._keyboard, terminal = pty.openpty()
        self._screen, self._read_to = "", 0
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LOGIN, "bash", "--norc", "--noediting", "+o", "history", "-i"],
            stdin=terminal,
            cwd=cwd,
            env=environment({"PS1": PROMPT, "NO_COLOR": "1", "PYTHON": sys.executable}),
        )
        os.close(terminal)
        self.until(PROMPT)
        self.run(f"alias logsidecar='{shlex.join(LOGSIDECAR)}'")

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def until(self, text):
        """Returns what has come since the last call, up to and with this text."""

        def find():
            while select.select([self._keyboard], [], [], 0)[0]:
                self._screen += os.read(self._keyboard, 65536).decode().replace("\r", "")
            return re.compile(re.escape(text)).search(self._screen, self._read_to)

        start, self._read_to = self._read_to, wait_for(find, repr(text)).end()
        return self._screen[start : self._read_to]

    def start(self, line):
        self.type(f"{line}\n")
        self.until(f"{line}\n")

    def run(self, line):
        self.start(line)
        return self.until(PROMPT).removesuffix(PROMPT)

    def close(self):
        print(self._screen)  # pytest shows it when the test fails
        os.close(self._keyboard)  # the shell passes the hang-up on to its jobs
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=30)
        self._process.kill()
