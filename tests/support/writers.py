"""Numbered lines, a process that writes them flat out, and reading them back from disk.

usage: writers.py PATH NAME append|plain BURST PAUSE_ABOVE
"""

import contextlib
import gzip
import hashlib
import mmap
import os
import select
import subprocess
import sys

# In 1601, 1970 and 2400. The first and the last are too far off for 64 bits of nanoseconds.
ODD_TIMES_S = (-11_644_473_600, 0, 13_569_465_600)


def line(name, number):
    """Of varied length, and about half as compressible as real logs."""
    noise = hashlib.blake2b(f"{name}{number}".encode(), digest_size=24).hexdigest()
    return f"{name} {number:09d} step finished {noise[: 16 + number % 32]}"


def lines(name, start, stop):
    return [line(name, number) for number in range(start, stop)]


def text(name, start, stop):
    return "".join(f"{each}\n" for each in lines(name, start, stop)).encode()


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


class Writer:
    """One write a line. While the file holds more than `pause_above`, it pauses after each."""

    def __init__(self, path, name, *, appends=True, burst=1000, pause_above=0):
        self.name = name
        arguments = [path, name, "append" if appends else "plain", burst, pause_above]
        self.process = subprocess.Popen(
            [sys.executable, __file__, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def stop(self):
        """Returns how many lines it wrote."""
        return int(self.process.communicate(timeout=60)[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class PresizedFile(contextlib.AbstractContextManager):
    """Sized a step ahead of its text, and filled in place: `how` is "fallocate" or "mmap"."""

    def __init__(self, path, how, step=128 << 10):
        self._fd, self._how, self._step = os.open(path, os.O_RDWR | os.O_CREAT), how, step
        self._end = self._size = 0

    def write(self, data):
        assert os.fstat(self._fd).st_size == self._size, "a writer that maps it would get SIGBUS"
        start, self._end = self._end, self._end + len(data)
        if self._end > self._size:
            old, self._size = self._size, (self._end // self._step + 1) * self._step
            if self._how == "mmap":
                os.ftruncate(self._fd, self._size)
            else:
                os.posix_fallocate(self._fd, old, self._size - old)
        if self._how == "mmap":
            with mmap.mmap(self._fd, self._size) as memory:
                memory[start : self._end] = data
        else:
            os.pwrite(self._fd, data, start)

    def close(self):
        os.close(self._fd)

    def __exit__(self, *_):
        self.close()


def segments(logs, name="", state=None):
    directory = (state or logs / ".logsidecar") / "archive"
    return sorted(directory.glob(f"{name.replace('/', '+')}*"))


def unpack(paths):
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return b"".join(
        (gzip if path.suffix == ".gz" else zstd).decompress(path.read_bytes()) for path in paths
    )


def unpunched(path):
    """A live file without its holes."""
    with path.open("rb") as file:
        return b"".join(block.strip(b"\0") for block in iter(lambda: file.read(4096), b""))


def on_disk(logs, name):
    """What `zstdcat` of a file's segments, followed by the live file, gives."""
    return unpack(segments(logs, f"{name}.")) + unpunched(logs / name)


def allocated(*paths):
    """As kubelet counts a volume."""
    total = 0
    for top in paths:
        for path in (top, *top.rglob("*")) if top.is_dir() else (top,):
            try:
                total += path.lstat().st_blocks * 512
            except FileNotFoundError:
                continue
    return total


def assert_same(found, expected):
    """pytest's own comparison of long sequences takes minutes."""
    if found != expected:
        pairs = enumerate(zip(found, expected, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(found), len(expected)))
        near = 80 if isinstance(found, bytes) else 2
        raise AssertionError(
            f"{len(found)} found, {len(expected)} expected; they differ from {at}:\n"
            f"{found[at : at + near]!r}\n{expected[at : at + near]!r}"
        )


def _data_bytes(fd):
    """Not the blocks, of which xfs allocates many ahead."""
    total = end = 0
    with contextlib.suppress(OSError):
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            total += end - start
    return total


def _write(path, name, mode, burst, pause_above):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if mode == "append" else 0))
    reader = os.open(path, os.O_RDONLY)
    count, pause_s = 0, 0
    while not select.select([0], [], [], pause_s)[0]:
        pause_s = 0.0002 if 0 < int(pause_above) < _data_bytes(reader) else 0
        for _ in range(1 if pause_s else int(burst)):
            os.write(fd, f"{line(name, count)}\n".encode())
            count += 1
    print(count)


if __name__ == "__main__":
    _write(*sys.argv[1:])
