"""Installs the project as its users do. These tests need pip to reach a package index."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.scale import scaled
from tests.support.sidecar import REPOSITORY, environment

pytestmark = pytest.mark.timeout(900)
EXAMPLE_PASSED = re.compile(r"^total +92,000 +92,000 .*\nEvery line was forwarded", re.MULTILINE)


def run(*command, cwd, status=0):
    # pip may need a proxy, and nothing may lead back to the checkout.
    env = {k: v for k, v in os.environ.items() if k.upper().endswith("_PROXY")} | environment()
    env = {k: v for k, v in env.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    env["PIP_COMPILE"] = "false"  # most modules of the dependencies are never imported
    result = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    """A repository with what a commit of the working tree would hold."""
    if not (shutil.which("git") and (REPOSITORY / ".git").exists()):
        pytest.skip("needs git and a git checkout")
    if not importlib.util.find_spec("ensurepip"):
        pytest.skip("needs ensurepip (Debian: python3-venv)")
    copy = tmp_path / "a clone"
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-n", "-m", "Copy"]):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_example(clone, tmp_path, source):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    pip = (python, "-m", "pip")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", clone, cwd=tmp_path)
        (requirement,) = tmp_path.glob("logsidecar-*-py3-none-any.whl")
    else:
        requirement = f"git+{clone.as_uri()}"
    options = ("-c", clone / "requirements/base.txt")
    if scaled(True, False):  # the test of dev.py installs the dependencies in any case
        (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
        (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        options = ("--no-deps", "--ignore-installed")
    run(*pip, "install", *options, requirement, cwd=tmp_path)
    shutil.move(clone / "examples", tmp_path)
    shutil.rmtree(clone)

    assert list(tmp_path.glob("venv/lib/*/site-packages/logsidecar/py.typed"))
    assert "| hi" in run("venv/bin/logsidecar", "run", "--", "echo", "hi", cwd=tmp_path)
    assert EXAMPLE_PASSED.search(run(python, "examples/demo.py", cwd=tmp_path))


def test_dev_py_runs_the_example_on_a_fresh_clone_and_installs_once(clone, tmp_path):
    first = run(sys.executable, clone / "dev.py", "demo", cwd=tmp_path)
    assert first.startswith("Installing")
    assert EXAMPLE_PASSED.search(first)
    assert run(sys.executable, "dev.py", "setup", "base", cwd=clone) == ""
    assert run("git", "status", "--porcelain", cwd=clone) == ""

    with (clone / "requirements/base.txt").open("a") as requirements:
        requirements.write("not a requirement\n")
    for _ in range(2):  # a failure is not remembered as done
        assert "could not install" in run(sys.executable, "dev.py", "demo", cwd=clone, status=1)


def test_dev_py_names_the_python_that_it_needs():
    code = "import runpy, sys; sys.version_info = (3, 10); runpy.run_path('dev.py', {}, '__main__')"
    assert "needs Python 3.11" in run(sys.executable, "-c", code, cwd=REPOSITORY, status=1)


def test_each_requirements_file_holds_the_one_before():
    """dev.py relies on it to leave a fuller .venv alone."""
    base, test, ci = (
        {
            line.split()[0]
            for line in (REPOSITORY / f"requirements/{n}.txt").read_text().splitlines()
        }
        for n in ("base", "test", "ci")
    )
    assert base < test < ci
