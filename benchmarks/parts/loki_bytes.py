"""What Loki counts towards its limits and its bill, with more and fewer fields."""

import json
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.process import logsidecar
from benchmarks.receiver import Receiver
from benchmarks.table import Table

LEAN = "file,stream,offset,session,worker_id,iostream"
_LABELS = "cluster=training,namespace=ml,node=ip-10-0-1-17,pod=training-gpu-worker-x7k2p"


def _counted(push: bytes) -> int:
    """Each entry's line, and the names and values of its metadata."""
    entries = (entry for item in json.loads(push)["streams"] for entry in item["values"])
    texts = (
        line + "".join(k + v for m in rest for k, v in m.items()) for _, line, *rest in entries
    )
    return len("".join(texts).encode())


def measure(bench: Bench) -> Iterator[Table]:
    logs = corpus.ray_directory(bench.root / "loki_bytes", bench.count(200_000, 1000))
    size = sum(each.stat().st_size for each in logs.directory.rglob("*") if each.is_file())
    table = Table("loki_bytes", {"`OMIT`": "{}", "Bytes that Loki counts ÷ bytes of log": "{:.2f}"})
    for omit in ("", LEAN, "*"):
        sizes: list[int] = []
        with bench.scratch() as directory, Receiver(logs.records) as receiver:
            receiver.on_body = lambda push, sizes=sizes: sizes.append(_counted(push))
            settings = {"sink": f"loki+{receiver.url}", "sink__omit": omit, "labels": _LABELS}
            with logsidecar(logs.directory, directory, **settings) as sidecar:
                receiver.wait_for_all(sidecar)
        table.add(f"`{omit}`" if omit else "not set", sum(sizes) / size)
    yield table
