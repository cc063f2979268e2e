"""Three workers print while the sidecar rotates and forwards. Then every line is checked."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import demo_worker

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOGSIDECAR = (sys.executable, "-m", "logsidecar")
WORKERS = ("worker-1", "worker-2", "worker-3")
ROUNDS, LINES_PER_ROUND, ORPHAN_LINES = 8, 3750, 2000
LIMIT_KIB = 512
PATIENCE_S = 60  # for any one step
SIDECAR_ARGUMENTS = ("run", "logs", "--rotate-bytes", f"{LIMIT_KIB}KiB")
LOGS = Path("logs")
ARCHIVE = LOGS / ".logsidecar" / "archive"
FORWARDED = Path("sink.ndjson")
SIDECAR_MESSAGES = Path("sidecar.txt")


def start(stack: ExitStack, *arguments: str, **options) -> subprocess.Popen:
    env = {k: v for k, v in os.environ.items() if not k.upper().startswith("LOGSIDECAR_")}
    process = stack.enter_context(subprocess.Popen([*LOGSIDECAR, *arguments], env=env, **options))
    stack.callback(process.kill)
    return process


def wait_until(condition: Callable[[], bool], what: str, sidecar: subprocess.Popen) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if sidecar.poll() is not None:
            raise ChildProcessError(f"the sidecar exited with status {sidecar.returncode}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.02)


def start_sidecar(stack: ExitStack) -> subprocess.Popen:
    print("$ logsidecar", *SIDECAR_ARGUMENTS, f"--sink file://$PWD/{FORWARDED} &")
    with SIDECAR_MESSAGES.open("wb") as messages:
        sink = FORWARDED.absolute().as_uri()
        sidecar = start(stack, *SIDECAR_ARGUMENTS, "--sink", sink, stderr=messages)
    wait_until(lambda: b"watching" in SIDECAR_MESSAGES.read_bytes(), "its start", sidecar)
    return sidecar


def start_worker(stack: ExitStack, name: str) -> tuple[subprocess.Popen, socket.socket]:
    """The socket tells it when to print, so a slow machine shows the same as a fast one."""
    ours, theirs = socket.socketpair()
    stack.enter_context(ours).settimeout(PATIENCE_S)
    with theirs:
        command = [sys.executable, demo_worker.__file__, name, str(theirs.fileno())]
        command += ["--leave-orphan"] if name == WORKERS[-1] else []
        return start(stack, "exec", "logs", name, "--", *command, pass_fds=[theirs.fileno()]), ours


def have_print(lines: int, writers: dict[str, socket.socket]) -> dict[str, int]:
    """Returns how many lines each has written in all."""
    for writer in writers.values():
        writer.send(b"%d" % lines)
    answers = {name: writer.recv(32) for name, writer in writers.items()}
    if not all(answers.values()):
        raise ChildProcessError("a worker exited early")
    return {name: int(answer) for name, answer in answers.items()}


def kib(paths: Iterable[Path]) -> int:
    """Without the holes of a file cut in place, or the blocks that xfs sets aside past its end."""
    return sum(min(each.st_size, each.st_blocks * 512) for each in map(os.stat, paths)) // 1024


def live_kib() -> list[int]:
    return [kib(LOGS.glob(f"{name}-*.out")) for name in WORKERS]


def print_in_rounds(writers: dict[str, socket.socket], sidecar: subprocess.Popen) -> dict[str, int]:
    print("\nlines each", *(f"{name + '.out':>13}" for name in WORKERS), "  archive")
    for _ in range(ROUNDS):
        written = have_print(LINES_PER_ROUND, writers)
        wait_until(lambda: max(live_kib()) <= LIMIT_KIB, "a rotation", sidecar)
        live = (f"{size:9,} KiB" for size in live_kib())
        segments = list(ARCHIVE.glob("*.zst"))
        archive = f"  {len(segments):2} segments, {kib(segments):,} KiB"
        print(f"{written[WORKERS[0]]:10,}", *live, archive)
    return written


def run_job() -> dict[str, int]:
    """Returns how many lines each writer says that it wrote."""
    with ExitStack() as stack:
        sidecar = start_sidecar(stack)
        print(f"$ logsidecar exec logs worker-N -- python demo_worker.py &  # {len(WORKERS)} times")
        workers, sockets = zip(*(start_worker(stack, name) for name in WORKERS), strict=True)
        written = print_in_rounds(dict(zip(WORKERS, sockets, strict=True)), sidecar)
        for worker, control in zip(workers, sockets, strict=True):
            control.send(b"0")
            worker.wait(PATIENCE_S)
        print(f"\nThe workers have exited. {WORKERS[-1]} left an orphan, which goes on printing.")
        written |= have_print(ORPHAN_LINES, {"orphan": sockets[-1]})
        stopping = time.monotonic()
        sidecar.terminate()
        if sidecar.wait(PATIENCE_S):
            raise ChildProcessError(f"the sidecar exited with status {sidecar.returncode}")
        took_s = time.monotonic() - stopping
        print(f"The orphan lives on. On SIGTERM the sidecar drained and exited in {took_s:.2f} s.")
    return written


def by_writer(lines: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for line in lines:
        found[line.partition(" ")[0]].append(line)
    return found


def read_disk() -> tuple[list[str], list[str]]:
    """The archived lines, as `zstdcat` gives them, and those that are only in live files."""
    archived, live = [], []
    for name in WORKERS:
        segments = sorted(ARCHIVE.glob(f"{name}-*.out.*.zst"))
        old = b"".join(zstd.decompress(path.read_bytes()) for path in segments)
        (file,) = LOGS.glob(f"{name}-*.out")
        new = file.read_bytes()
        if new.startswith(b"\0"):  # where a file cannot shrink, it is cut in place
            new = new[len(old) :]
        lines = (old + new).decode().splitlines()
        archived += lines[: old.count(b"\n")]
        live += lines[old.count(b"\n") :]
    return archived, live


def check(written: dict[str, int]) -> bool:
    records = map(json.loads, FORWARDED.read_bytes().splitlines())
    messages = [record["message"] for record in records if not record.get("notice")]
    found = forwarded, archived, live = [by_writer(lines) for lines in (messages, *read_disk())]
    print(
        f"\n{'lines':8}", *(f"{h:>11}" for h in ("written", "forwarded", "archived", "still live"))
    )
    wrong = []
    for name in dict.fromkeys([*written, *forwarded, *archived, *live]):
        expected = [demo_worker.line(name, number) for number in range(written.get(name, 0))]
        counts = (len(expected), *(len(place[name]) for place in found))
        print(f"{name:8}", *(f"{count:11,}" for count in counts))
        if forwarded[name] != expected or archived[name] + live[name] != expected:
            wrong.append(name)
    totals = (sum(written.values()), *(sum(map(len, place.values())) for place in found))
    print(f"{'total':8}", *(f"{total:11,}" for total in totals))
    for said in SIDECAR_MESSAGES.read_text().splitlines():
        if "cuts are by truncate" in said:
            print(f"A lossless cut cannot be shown in this place:\n  {said}")
    if wrong:
        print(f"MISMATCH: lines of {', '.join(wrong)} are missing, repeated or out of order.")
    elif not any(archived.values()):
        print("MISMATCH: nothing was rotated.")
    else:
        print("Every line was forwarded once, in order, and is in the archive or a live file.")
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="DIR", help="work in this new directory, and keep it")
    keep = parser.parse_args().keep
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="logsidecar-demo-") as scratch:
        try:
            if keep:
                os.makedirs(keep)
            os.chdir(keep or scratch)
        except OSError as error:
            parser.error(f"cannot make {keep}: {error.strerror}")
        try:
            if check(run_job()):
                return
        except (OSError, subprocess.TimeoutExpired) as error:
            print(f"The demo failed: {error}", file=sys.stderr)
        said = (path.read_text() for path in (*Path().glob("*.txt"), *LOGS.glob("*.err")))
        sys.exit(f"The sidecar and the workers said:\n{''.join(said)}")


if __name__ == "__main__":
    main()
