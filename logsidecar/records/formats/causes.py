"""What a process's last words say of why it died, and whether another's death may be to blame."""

import re
import signal
from typing import Literal, NamedTuple

Cause = Literal[
    "exception",
    "segfault",
    "abort",
    "out_of_memory",
    "gpu_out_of_memory",
    "collective_timeout",
    "time_limit",
    "exit",
    "killed",
]


class Named(NamedTuple):
    """The pattern is searched for in a headline. The first row to match wins."""

    cause: Cause
    pattern: str
    samples: tuple[str, ...]


NAMED = (
    Named(
        "gpu_out_of_memory",
        r"(?:CUDA|HIP|XPU|MPS backend)(?: error:)? out of memory|_STATUS_ALLOC_FAILED"
        r"|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor|ResourceExhaustedError"
        r"|Cuda failure.{0,5} 'out of memory'|cudaErrorMemoryAllocation",
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
            "RuntimeError: CUDA error: out of memory",
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.",
        ),
    ),
    Named(
        "out_of_memory",
        r"MemoryError\b|std::bad_alloc|heap out of memory|memory allocation of \d+ bytes failed"
        r"|runtime: out of memory|DefaultCPUAllocator: (?:can't allocate|not enough) memory"
        r"|\[Errno 12\] ",
        (
            "MemoryError",
            "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB",
            "std::bad_alloc: std::bad_alloc",
            "java.lang.OutOfMemoryError: Java heap space",
        ),
    ),
    Named(
        "collective_timeout",
        r"Watchdog caught collective operation timeout|watchdog got stuck"
        r"|Timed out waiting \d+ms for (?:recv|send) operation|pass monitoredBarrier in",
        (
            "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, Timeout(ms)=600000)",
            "RuntimeError: [pair.cc:81] Timed out waiting 8000ms for recv operation to complete",
        ),
    ),
)
_NAMED = [(each.cause, re.compile(each.pattern)) for each in NAMED]
_BY_SIGNAL: dict[str, Cause] = {
    **dict.fromkeys(("SIGSEGV", "SIGBUS"), "segfault"),
    **dict.fromkeys(("SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"), "abort"),
}
# As shells, srun and faulthandler name them.
CRASH_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
SIGNAL_WORDS = CRASH_WORDS | {"Killed": "SIGKILL", "Terminated": "SIGTERM"}

# A process says these when one that it works beside has gone.
LOST_PEER = re.compile(
    r"gloo.{0,200}(?:Connection (?:closed|reset) by peer|Socket closed|Broken pipe)"
    r"|ncclRemoteError|remote process exited|DistNetworkError|SignalException: Process"
)
# And these when one that it started, or waits for, has.
LOST_CHILD = re.compile(
    r"ray\.exceptions\.(?:ActorDied|RayActor|ActorUnavailable|WorkerCrashed|OutOfMemory|NodeDied"
    r"|OwnerDied|ObjectLost|LocalRayletDied)Error|WorkerGroupError|TrainingFailedError"
    r"|ChildFailedError|Process(?:Exited|Raised)Exception|BrokenProcessPool|CalledProcessError"
    r"|DataLoader worker \(pid|EngineDeadError|Engine core initialization failed"
)
_TIMEOUT_MS = re.compile(r"Timeout\(ms\)=(\d{1,9})|waiting (\d{1,9})ms|Barrier in (\d{1,9}) ms")
_USUAL_TIMEOUT_S = 1800


def named_in(headline: str) -> Cause | None:
    return next((cause for cause, pattern in _NAMED if pattern.search(headline)), None)


def of_signal(name: str) -> Cause:
    return _BY_SIGNAL.get(name, "killed")


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def timeout_s(text: str) -> int:
    """How long a collective waited."""
    match = _TIMEOUT_MS.search(text)
    return int(match[match.lastindex or 0]) // 1000 if match else _USUAL_TIMEOUT_S
