#!/usr/bin/env python3
"""Sets up .venv if need be, then runs the demo or the tests. Needs only Python 3.11+.

usage: python3 dev.py demo
       python3 dev.py test [PYTEST ARGUMENTS]
       python3 dev.py setup [base|test|ci]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent
VENV = REPOSITORY / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "installed-by-dev.py"
# Each of these files in requirements/ holds all that the one before it does.
LEVELS = ("base", "test", "ci")


def succeeds(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def fingerprint(level):
    """Has the repository's path in it, because a .venv does not survive a move."""
    inputs = (REPOSITORY / "pyproject.toml", REPOSITORY / "requirements" / f"{level}.txt")
    return b"\n".join([bytes(REPOSITORY), level.encode(), *(path.read_bytes() for path in inputs)])


def is_set_up(level):
    if not (PYTHON.exists() and STAMP.exists()):
        return False
    return STAMP.read_bytes() in map(fingerprint, LEVELS[LEVELS.index(level) :])


def make_venv():
    moved = STAMP.exists() and not STAMP.read_bytes().startswith(bytes(REPOSITORY) + b"\n")
    if moved or not succeeds(PYTHON, "-c", "import tomllib"):  # new in Python 3.11
        import venv

        venv.create(VENV, clear=True, symlinks=True)


def installer():
    """Debian's python3 comes without ensurepip, so any other installer at hand will do."""
    if succeeds(PYTHON, "-m", "pip", "--version") or succeeds(PYTHON, "-m", "ensurepip"):
        return [PYTHON, "-m", "pip", "install", "--disable-pip-version-check"]
    if succeeds(sys.executable, "-m", "pip", "--python", PYTHON, "--version"):
        return [sys.executable, "-m", "pip", "--python", PYTHON, "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", PYTHON]
    sys.exit(
        "dev.py: this Python has neither ensurepip nor pip. Install uv, or on Debian and Ubuntu: "
        "sudo apt install python3-venv"
    )


def set_up(level):
    if is_set_up(level):
        return
    requirements = f"requirements/{level}.txt"
    print(f"Installing {requirements} into .venv (only this once) ...", file=sys.stderr, flush=True)
    try:
        make_venv()
        STAMP.unlink(missing_ok=True)
    except OSError as error:
        sys.exit(f"dev.py: cannot make {VENV}: {error}")
    command = [*installer(), "--quiet", "--requirement", requirements, "--editable", "."]
    if subprocess.run(command, cwd=REPOSITORY).returncode:
        sys.exit(f"dev.py: could not install {requirements}; the reason is above")
    STAMP.write_bytes(fingerprint(level))


def run_in_venv(*arguments):
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])
    os.chdir(REPOSITORY)
    os.execv(PYTHON, [PYTHON, *arguments])


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what tells an older Python
        found = sys.version.split()[0]
        sys.exit(f"dev.py: needs Python 3.11 or newer, but {sys.executable} is {found}")
    if task == "demo":
        set_up("base")
        run_in_venv("examples/demo.py", *arguments)
    elif task == "test":
        set_up("test")
        run_in_venv("-m", "pytest", *arguments)
    elif task == "setup" and len(arguments) <= 1 and set(arguments) <= set(LEVELS):
        set_up(arguments[0] if arguments else "test")
    else:
        asked = task in ("-h", "--help")
        print(__doc__, end="", file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
