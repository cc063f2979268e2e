"""The highest write rates that a sidecar with a CPU limit keeps up with."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.process import logsidecar, wait_until_watching
from benchmarks.receiver import Receiver
from benchmarks.table import Table
from benchmarks.tally import unpacked
from benchmarks.throttle import throttled
from logsidecar.units import MIB

_LIMIT = 32 * MIB
_BOUND = 3 * _LIMIT  # delivery gives way at twice this limit
_FLOOD_PER_CORE, _LIGHT_PER_CORE = 500 * MIB, 25 * MIB
_STEP = 1.2
_MAX_STEPS = 6
_MAX_LAG_S = 1


class Trial(NamedTuple):
    rate: float  # bytes a second, as really written
    freed_rate: float
    peak_bytes: int  # that the live file occupied
    delivered_share: float
    lag_s: float  # of delivery, at the end
    cores_used: float
    memory_bytes: int
    means: str


def _last_offset(receiver: Receiver) -> int:
    lines = unpacked(receiver.last_body).splitlines()
    return int(json.loads(lines[-1])["offset"]) if lines else 0


def _trial(bench: Bench, cores: float, rate: float, seconds: float) -> Trial:
    with bench.scratch() as directory, Receiver(None) as receiver:
        path = corpus.worker_file(directory / "ray")
        path.touch()
        settings = {"sink": receiver.url, "rotate_bytes": _LIMIT, "disk_bytes": 0}
        with logsidecar(directory / "ray", directory, None, **settings) as sidecar:
            wait_until_watching(sidecar)
            occupied = [0]

            def look() -> None:
                time.sleep(0.02)
                occupied.append(path.stat().st_blocks * 512)

            with throttled(sidecar, cores) as means:
                cpu_s = sidecar.cpu_s()
                (written,) = bench.write([path], seconds, "blocks", rate, look)
                cpu_s, memory_bytes = sidecar.cpu_s() - cpu_s, sidecar.peak_bytes()
        delivered = _last_offset(receiver) / written.size
    return Trial(
        rate=written.size / written.seconds,
        freed_rate=(written.size - occupied[-1]) / written.seconds,
        peak_bytes=max(occupied),
        delivered_share=delivered,
        lag_s=(1 - delivered) * written.seconds,
        cores_used=cpu_s / written.seconds,
        memory_bytes=memory_bytes,
        means=means,
    )


def _highest(
    trial: Callable[[float], Trial], rate: float, holds: Callable[[Trial], bool], steps: int
) -> Trial | None:
    """Steps up from an estimate while the rate holds, or down until it does."""
    best = trial(rate)
    if not holds(best):
        lower = (trial(rate / _STEP**step) for step in range(1, steps))
        return next(filter(holds, lower), None)
    higher = (trial(rate * _STEP**step) for step in range(1, steps))
    return [best, *takewhile(holds, higher)][-1]


def _is_bounded(trial: Trial) -> bool:
    return trial.peak_bytes <= _BOUND


def _is_delivered(trial: Trial) -> bool:
    return _is_bounded(trial) and trial.lag_s <= _MAX_LAG_S


def measure(bench: Bench) -> Iterator[Table]:
    table = Table(
        "capacity",
        {"CPU limit": "{}", "What keeps up": "{}", "Written, MiB/s": "{:.1f}"}
        | {"Largest live file, MiB": "{:.0f}", "Delivered meanwhile": "{:.0%}"}
        | {"Peak memory, MiB": "{:.0f}"},
    )
    for name, cores, seconds in (("1 core", 1, 6), ("100m", 0.1, 20)):
        trial = partial(_trial, bench, cores, seconds=bench.seconds(seconds))
        # A flood shows how fast it can cut, and a light load what both jobs cost together.
        flood = trial(cores * _FLOOD_PER_CORE)
        light = trial(cores * _LIGHT_PER_CORE)
        for what, guess, holds in (
            ("rotation", max(flood.freed_rate, light.rate), _is_bounded),
            ("rotation and delivery", light.rate * cores / light.cores_used, _is_delivered),
        ):
            limit = f"{name}, by {flood.means}"
            if best := _highest(trial, min(guess, flood.rate), holds, bench.count(_MAX_STEPS, 2)):
                sizes = best.rate / MIB, best.peak_bytes / MIB
                table.add(limit, what, *sizes, best.delivered_share, best.memory_bytes / MIB)
            else:
                table.add(limit, f"{what}: at no rate tried", *[None] * 4)
    yield table
