"""The files of set-aside records."""

import json
import os
import random
import shutil
import signal
import subprocess

import pytest

from logsidecar.streams.refused import RefusedFiles, read_refused


@pytest.fixture
def files(tmp_path):
    return RefusedFiles(tmp_path, "default")


def line(number, noise=0):
    row = {"offset": number, "message": random.Random(number).randbytes(noise).hex()}
    return json.dumps(row).encode() + b"\n"


def offsets(files):
    return [row["offset"] for path in files.paths() for row in read_refused(path)]


def test_they_roll_and_stay_in_order_whatever_their_compression(files):
    for number in range(12):
        files.add([line(number, 100_000)], "gzip" if number in (4, 5) else "zstd")
    assert offsets(files) == [*range(12)]
    endings = [path.name.removeprefix("default.ndjson.") for path in files.paths()]
    assert endings == ["000001.zst", "000002.zst", "000003.gz", "000004.zst", "zst"]
    files.paths()[0].unlink()
    files.add([line(12)], "zstd")
    assert offsets(files) == [*range(3, 13)]


def test_uncompressed_files_stay_and_are_read_first(files, tmp_path):
    (directory := tmp_path / "refused").mkdir()
    earlier = {"default.ndjson.1": line(0), "default.ndjson": line(1) + b'{"torn'}
    for name, data in earlier.items():
        (directory / name).write_bytes(data)
    files.add([line(2, 300_000)], "zstd")
    files.add([line(3)], "zstd")
    RefusedFiles(tmp_path, "default_two").add([line(9)], "zstd")
    assert offsets(files) == [0, 1, 2, 3]
    assert {name: (directory / name).read_bytes() for name in earlier} == earlier


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(("compression", "tool"), [("zstd", "zstdcat"), ("gzip", "zcat")])
def test_a_kill_in_mid_write_leaves_them_readable(files, compression, tool):
    def lines_until_killed():
        yield line(1, 1_000_000)
        os.kill(os.getpid(), signal.SIGKILL)

    def content():
        command = f"{tool} {files.pattern}"
        return subprocess.run(command, shell=True, capture_output=True, check=True).stdout

    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    files.add([line(0)] * 1000, compression)
    assert files.paths()[0].stat().st_size < 1000
    if not (child := os.fork()):
        try:
            files.add(lines_until_killed(), compression)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert content() == line(0) * 1000
    files.add([line(2)], compression)
    assert content() == line(0) * 1000 + line(2)
