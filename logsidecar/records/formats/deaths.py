"""Lines that tell of a death, and have no level or too low a one."""

import re
from typing import NamedTuple

from logsidecar.records.formats.heads import METRIC
from logsidecar.records.patterns import built_in


class Notice(NamedTuple):
    """The pattern is matched after the prefixes and the head. Each match holds one of the hints."""

    name: str
    level: str
    hints: tuple[str, ...]
    pattern: str
    samples: tuple[str, ...]
    headline: str = ""  # a template of the pattern's groups, where the whole line says too much
    needs_prefix: bool = False


_SIGNAL = "Killed|Aborted|Segmentation fault|Bus error|Illegal instruction|Floating point exception"
_HEAP = (
    *("free(): ", "malloc(): ", "realloc(): ", "munmap_chunk(): ", "malloc_consolidate(): "),
    *("double free or corruption", "corrupted size vs", "corrupted double-linked list"),
    *("Fatal glibc error", "*** stack smashing detected", "*** buffer overflow detected"),
)

NOTICES = (
    Notice(
        "a shell's",
        "fatal",
        tuple(_SIGNAL.split("|")),
        rf"(?:[^\s:]{{1,200}}+: line \d++: ++\d++ |\[\d++\][+-]? ++(?:\d++ )?)({_SIGNAL})(?::| |$)"
        rf"|(?:{_SIGNAL})(?: ++\(core dumped\)|: \d++)?$",
        (
            "run.sh: line 7:  3188 Killed                  python fit.py",
            "[1]+  Segmentation fault      (core dumped) ./solve",
            "Killed",
            "Bus error (core dumped)",
        ),
    ),
    Notice(
        "glibc's",
        "fatal",
        _HEAP,
        "|".join(map(re.escape, _HEAP)),
        ("double free or corruption (!prev)", "free(): invalid pointer"),
    ),
    Notice(
        "Rust's",
        "fatal",
        ("memory allocation of ", "fatal runtime error: "),
        r"memory allocation of \d++ bytes failed|fatal runtime error: ",
        ("memory allocation of 4096 bytes failed", "fatal runtime error: stack overflow"),
    ),
    Notice(
        "C++'s, apart from its `terminate called`",
        "fatal",
        ("what():  ",),
        r" {0,2}what\(\):  ",
        ("  what():  no shard",),
    ),
    Notice(
        "a failed assertion in C",
        "fatal",
        ("Assertion `",),
        r"\S{1,200}+ \S{1,300}:\d++: [^`]{0,2000}+`(?<=Assertion `)",
        ("solve: solve.c:4: main: Assertion `n > 0' failed.",),
    ),
    Notice(
        "a failed assertion in a CUDA kernel",
        "error",
        ("Assertion `",),
        r"\S{1,300}:\d++: (\S{1,200}) block: [^`]{0,100}(Assertion `.*)",
        ("a/Indexing.cu:12: select: block: [1,0,0], thread: [0,0,0] Assertion `i < n` failed.",),
        r"\1 \2",
    ),
    Notice(
        "SLURM's",
        "error",
        ("srun: ",),
        r"srun: (?:Job step aborted|Force Terminated|Terminating StepId|forcing job termination)",
        ("srun: Job step aborted: Waiting up to 32 seconds for job step to finish.",),
    ),
    Notice(
        "Open MPI's",
        "error",
        (" noticed that process rank ",),
        r"\w{1,20}+ noticed that process rank \d",
        ("mpirun noticed that process rank 1 with PID 0 on node n3 exited on signal 9 (Killed).",),
    ),
    Notice(
        "the kernel's",
        "fatal",
        ("ut of memory: Kill",),
        r".{0,80}?[Oo]ut of memory: Kill(?:ed)? process \d",
        ("[51.2] Memory cgroup out of memory: Killed process 412 (python) total-vm:9kB",),
    ),
    Notice(
        "Ray's, of a worker",
        "error",
        ("A worker died or was killed",),
        r"(A worker died or was killed[^.]{0,200})",
        ("A worker died or was killed while executing a task. To troubleshoot the problem, ...",),
        r"\1",
    ),
    Notice(
        "Ray's, of memory",
        "error",
        ("killed due to ",),
        r"(\d++ (?:worker\(s\) were|Workers \(tasks / actors\)) killed due to [^.,]{0,200})",
        ("1 worker(s) were killed due to the node running low on memory. Memory on the node ...",),
        r"\1",
    ),
    Notice(
        "Ray's, of a node",
        "error",
        ("has been marked dead", "Raylet is terminated"),
        r"The node with node id.{0,300} has been marked dead|Raylet is terminated[.:]",
        (
            "The node with node id: 0a1b and address: 10.0.0.7 has been marked dead because ...",
            "Raylet is terminated. Termination is unexpected.",
        ),
    ),
    Notice(
        "Ray's, of a job",
        "error",
        ("entrypoint command exited", "with a status FAILED", "' failed"),
        r"Job (\S{1,200}) entrypoint command exited with code -?[1-9]"
        r"|Completed a ray job (\S{1,200}) with a status FAILED|Job '(\S{1,200})' failed$",
        (
            "Job zoo entrypoint command exited with code 1 job_id=01000000",
            "Completed a ray job zoo with a status FAILED.",
            "Job 'zoo' failed",
        ),
        r"Job \1\2\3 failed",
    ),
    Notice(
        "an exception whose trace another writer's lines have broken up",
        "error",
        ("Error: ", "Exception: ", "AssertionError"),
        rf"(?>(?:\w{{1,80}}+\.){{0,10}})(?=[A-Z])\w{{0,80}}(?:Error|Exception): (?!{METRIC})"
        r"|AssertionError$",
        ("torch.OutOfMemoryError: CUDA out of memory.", "Exception: no rows", "AssertionError"),
        needs_prefix=True,
    ),
)
HINTS = tuple(dict.fromkeys(hint for each in NOTICES for hint in each.hints))


class Found(NamedTuple):
    level: str
    headline: str


def notice_in(text: str, *, has_prefix: bool) -> Found | None:
    for notice in NOTICES:
        is_possible = has_prefix or not notice.needs_prefix
        if is_possible and (match := built_in(notice.pattern).match(text)):
            return Found(notice.level, match.expand(notice.headline))
    return None
