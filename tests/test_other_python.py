"""The tests that depend most on the interpreter, under another version and build of it."""

import os
import shlex
import subprocess

import pytest

from tests.support.sidecar import REPOSITORY, environment

PYTHON = os.environ.get("TEST_OTHER_PYTHON")


@pytest.mark.skipif(not PYTHON, reason="TEST_OTHER_PYTHON names no Python with the tests' packages")
@pytest.mark.parametrize(
    "chosen",
    [
        "tests/test_command.py tests/test_direct.py",
        "tests/delivery/sinks/test_http.py -k 'tls or certificate'",
        "tests/rotation/test_cuts.py tests/faults/test_format.py",
        "tests/records/test_patterns.py tests/records/test_parsing.py tests/settings",
    ],
)
def test_under_another_python(chosen, tmp_path):
    options = "-q", "-n0", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/run"
    result = subprocess.run(
        [PYTHON, "-m", "pytest", *options, *shlex.split(chosen)],
        env=environment({"FULL_SIZE": ""}),
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr
