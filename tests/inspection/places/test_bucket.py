"""After the pod is gone."""

import shutil

from logsidecar.streams.segments import PieceHeader, SegmentBuilder
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS
from tests.inspection.support import (
    SESSION,
    append,
    messages,
    numbered,
    output,
    raw,
    ray_logs,
    records,
    stamped,
    worker,
)
from tests.support.receiver import Receiver
from tests.support.sidecar import cli


def upload(directory, bucket, pod, **settings):
    labels = f"cluster=c,pod={pod}"
    output("run", directory, "--once", sink=bucket.url, labels=labels, env=bucket.env, **settings)


def test_pods_are_read_as_one(bucket, tmp_path):
    written = {}
    for index, pod in enumerate(("head", "gpu-1")):
        lines = (stamped(2 * n + index, f"{pod} {n}") for n in range(5000))
        written[pod] = ":actor_name:Trainer\n" + "".join(lines)
        (ray_logs(tmp_path / pod) / worker(7)).write_text(written[pod])
        upload(tmp_path / pod, bucket, pod, sink__batch_bytes="64KiB")
        shutil.rmtree(tmp_path / pod)
    found = records(bucket.url, "--tail", "3", "--actor", "Trainer", env=bucket.env)
    assert [(each["cluster"], each["pod"], each["message"][-4:]) for each in found] == [
        ("c", "gpu-1", "4998"),
        ("c", "head", "4999"),
        ("c", "gpu-1", "4999"),
    ]
    text = output("logs", "--from", bucket.url, "--grep", " 1234$", env=bucket.env)
    assert [line.partition("|")[0] for line in text.splitlines()] == [
        "head  Trainer 7 ",
        "gpu-1 Trainer 7 ",
    ]
    assert raw(bucket.url, "gpu-1", env=bucket.env).decode() == written["gpu-1"]
    assert raw(f"{bucket.url}/c/head/", env=bucket.env).decode() == written["head"]
    output("logs", "--from", bucket.url, "--export", tmp_path / "out", env=bucket.env)
    for pod, text in written.items():
        assert (tmp_path / "out/c" / pod / SESSION / "logs" / worker(7)).read_text() == text


def test_small_files_that_share_an_object(bucket, logs):
    for pid in range(1, 200):
        (ray_logs(logs) / worker(pid)).write_text(f"from {pid}\n")
    upload(logs, bucket, "p")
    assert len(bucket.objects()) < 199
    assert messages(bucket.url, "--pid", "150", env=bucket.env) == ["from 150"]
    assert len(messages(bucket.url, env=bucket.env)) == 199


def test_redacted_uploads_read_on_from_one_to_the_next(bucket, logs):
    for text in ("pin=1\n", "pin=" + "1" * 50 + "\n", "end\n"):
        append(logs / "app.log", text)
        upload(logs, bucket, "p", sink__redact_pattern=r"\d+")
    assert raw(bucket.url, env=bucket.env) == b"pin=[REDACTED]\npin=[REDACTED]\nend\n"


def put(directory, start, data, file="app.log"):
    """One object of a downloaded bucket."""
    builder, stream = SegmentBuilder("zstd"), "0" * 20
    builder.write(data)
    piece = PieceHeader(stream, file, start, start + len(data), len(data), [(start, 10**18)])
    path = directory / f"c/p/no-session/app.log.{stream}.{start:016d}.zst"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(builder.finish([piece], "/logs", 0)))


def test_overlaps_are_read_once_and_gaps_are_told(logs):
    data = numbered(0, 100)
    for start, stop in ((0, 1000), (200, 300), (500, 2000), (3000, len(data))):
        put(logs, start, data[start:stop])
    result = cli("logs", "--from", f"file://{logs}", "--raw", text=False)
    assert (result.returncode, result.stdout) == (1, data[:2000] + data[3000:])
    assert b"from offset 2000, are missing: they are not in the bucket" in result.stderr


def test_export_stays_in_its_directory_whatever_a_header_says(logs, tmp_path):
    put(logs, 0, b"one\n", file="../../../escaped.log")
    output("logs", "--from", f"file://{logs}", "--export", tmp_path / "out")
    (restored,) = tmp_path.rglob("escaped.log")
    assert restored.is_relative_to(tmp_path / "out")


def test_a_bucket_that_refuses_gives_one_line_without_secrets():
    with Receiver(lambda request: 403) as receiver:
        given = {"sink": "s3://logs/ray", "sink__endpoint": receiver.url, "env": CLOUD_CREDENTIALS}
        result = cli("logs", "--from", "s3://logs", **given)
    assert result.returncode == 1 and receiver.requests
    assert result.stderr.count("\n") == 1 and "cannot read s3://logs" in result.stderr
    assert CLOUD_CREDENTIALS["AWS_SECRET_ACCESS_KEY"] not in result.stderr
