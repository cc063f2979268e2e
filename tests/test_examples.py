import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.sidecar import REPOSITORY, cli, environment, wait_for
from tests.support.volumes import mounted

EXAMPLES = REPOSITORY / "examples"
DEMO = (sys.executable, EXAMPLES / "demo.py")


def has_processes(group):
    """Zombies aside: whether an orphan is reaped is up to the machine's first process."""
    if not shutil.which("ps"):
        pytest.skip("needs ps (Debian: procps)")
    table = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True)
    return re.search(rf"^ *{group} +[^Z ]", table, re.MULTILINE) is not None


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    kept = tmp_path_factory.mktemp("demo") / "kept"
    with subprocess.Popen(
        [*DEMO, "--keep", kept],
        env=environment(rotate_bytes="nonsense", sink_other="stdout"),  # the user's own settings
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        said = process.stdout.read()
    assert process.returncode == 0, said
    return kept, said, process.pid


def test_the_demo_accounts_for_every_line_on_one_screen(demo):
    _, said, group = demo
    totals = re.search(r"^total(.*)", said.replace(",", ""), re.MULTILINE)[1]
    written, forwarded, archived, live = map(int, totals.split())
    assert written == forwarded == archived + live == 92_000
    assert archived > live
    rows = re.findall(r"^ +[\d,]+ +(\d+) KiB .* (\d+) segments", said, re.MULTILINE)
    sizes, segments = ([int(value) for value in column] for column in zip(*rows, strict=True))
    assert max(sizes) <= 512
    assert len(set(segments)) >= 3
    assert len(said.splitlines()) <= 24
    assert max(map(len, said.splitlines())) <= 80
    wait_for(lambda: not has_processes(group), "the demo's processes to end")


def test_the_demo_says_why_where_no_cut_is_lossless(tmp_path):
    with mounted("ramfs", tmp_path) as volume:
        command = [*volume.enter, *DEMO, "--keep", volume.path / "kept"]
        said = subprocess.run(command, env=environment(), capture_output=True, text=True).stdout
    assert "cannot be shown in this place:\n  logsidecar: warning: this filesystem" in said
    assert "\nlogsidecar: " not in said, "a notice was counted as a writer's line"


def swap_two_forwarded_lines(kept):
    path = kept / "sink.ndjson"
    text = path.read_text().replace("worker-2 step 000007", "\0")
    text = text.replace("worker-2 step 000008", "worker-2 step 000007")
    path.write_text(text.replace("\0", "worker-2 step 000008"))


def delete_a_segment(kept):
    min(kept.glob("logs/.logsidecar/archive/worker-2-*.zst")).unlink()


@pytest.mark.parametrize("damage", [swap_two_forwarded_lines, delete_a_segment])
def test_the_demos_check_can_fail(demo, damage, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    check = __import__("demo").check
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "copy"))
    written = {"worker-1": 30_000, "worker-2": 30_000, "worker-3": 30_000, "orphan": 2000}
    assert check(written)
    damage(tmp_path / "copy")
    assert not check(written)
    assert "MISMATCH: lines of worker-2" in capsys.readouterr().out


def test_an_interrupted_demo_leaves_nothing_behind(tmp_path):
    env = environment({"TMPDIR": str(tmp_path)})
    with subprocess.Popen(DEMO, env=env, stdout=subprocess.DEVNULL, process_group=0) as process:
        wait_for(lambda: list(tmp_path.glob("*/logs/worker-3-*.out")), "the workers")
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    wait_for(lambda: not has_processes(process.pid), "the demo's processes to end")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("victim", ["run logs", "worker-2"])
def test_the_demo_gives_up_on_a_process_that_does_not_go_on(tmp_path, victim, number):
    if not shutil.which("pgrep"):
        pytest.skip("needs pgrep (Debian: procps)")
    code = """import demo
def then_impatient(lines, writers, have_print=demo.have_print):
    written = have_print(lines, writers)
    if demo.PATIENCE_S > 1:
        input("under way\\n")
        demo.PATIENCE_S = 1
        for writer in writers.values():
            writer.settimeout(1)
    return written
demo.have_print = then_impatient
demo.main()"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    options = {"env": environment({"TMPDIR": str(tmp_path)}), "cwd": EXAMPLES, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", code], process_group=0, **options, **pipes
    ) as demo:
        assert "under way\n" in iter(demo.stdout.readline, "")
        os.kill(int(subprocess.check_output(["pgrep", "-P", str(demo.pid), "-f", victim])), number)
        _, errors = demo.communicate("\n", timeout=60)
    assert demo.returncode == 1
    assert errors.startswith("The demo failed: ")
    wait_for(lambda: not has_processes(demo.pid), "the demo's processes to end")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_pool_workers_write_to_their_own_files(logs, method):
    code = (
        "import multiprocessing, runpy, sys; multiprocessing.set_start_method(sys.argv.pop());"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    command = [sys.executable, "-c", code, EXAMPLES / "pool.py", logs, method]
    assert subprocess.check_output(command, env=environment()) == b"sum of squares: 506\n"

    forwarded = cli("run", logs, "--once", sink__format="json").stdout
    file_of = {r["message"]: r["file"] for r in map(json.loads, forwarded.splitlines())}
    for number in range(12):
        file = file_of[f"squaring {number}"]
        assert file.startswith("pool-")
        assert file_of[f"a child of task {number} writes to the same file"] == file


def test_gunicorn_workers_write_to_their_own_files(tmp_path):
    pytest.importorskip("gunicorn")
    app = shutil.copytree(EXAMPLES / "gunicorn", tmp_path / "app")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", f"--bind=fd://{listener.fileno()}", "app:app"],
            env=environment({"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}),
            cwd=app,
            pass_fds=[listener.fileno()],
        )
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=60)

    def logged():
        return "".join(path.read_text() for path in app.glob("logs/web-*.out"))

    try:
        client.request("GET", "/ping")
        assert client.getresponse().read() == b"hello\n"
        wait_for(lambda: '"GET /ping HTTP/1.1" 200' in logged(), "the access log")
        wait_for(lambda: len(list(app.glob("logs/web-*.out"))) == 2, "both workers' files")
    finally:
        client.close()
        server.terminate()
        server.wait(timeout=60)
    assert "handling '/ping'\n" in logged()
    assert not list(app.glob(f"logs/web-{os.uname().nodename}-{server.pid}.*"))
