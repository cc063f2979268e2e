"""One trace of each kind, with the level that it should get."""

PYTHON = """\
Traceback (most recent call last):
  File "/home/ray/app/app.py", line 17, in load
    try: {}['k']
         ~~^^^^^
KeyError: 'k'"""

CHAIN = f"""\
{PYTHON}

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/home/ray/app/app.py", line 18, in load
    raise RuntimeError(text) from e
RuntimeError: CUDA error: out of memory
For debugging consider passing CUDA_LAUNCH_BLOCKING=1


During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/home/ray/app/app.py", line 20, in load
  [Previous line repeated 996 more times]
KeyboardInterrupt"""

EXCEPTION_GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "app.py", line 3, in <module>
  | ExceptionGroup: several (2 sub-exceptions)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "app.py", line 1, in f
    | ValueError: 1
    +---------------- 2 ----------------
    | TypeError: 2
    +------------------------------------"""

RAY_TASK = """\
ray::load() (pid=376, ip=10.0.0.4)
  File "app.py", line 3, in load
    raise ValueError("bad")
ValueError: bad"""

RAY_TASK_ERROR = f"""\
Traceback (most recent call last):
  File "worker.py", line 900, in get_objects
    raise value.as_instanceof_cause()
ray.exceptions.RayTaskError(ValueError): ray::train() (pid=377, ip=10.0.0.4)
  At least one of the input arguments for this task could not be computed:
ray.exceptions.RayTaskError: {RAY_TASK}"""

ACTOR_DIED = """\
Traceback (most recent call last):
  File "worker.py", line 900, in get_objects
ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.
\tclass_name: Trainer
\tpid: 463"""

SYNTAX_ERROR = """\
  File "app.py", line 1
    x = (
        ^
SyntaxError: '(' was never closed"""

FAULTHANDLER = """\
Fatal Python error: Segmentation fault

Thread 0x00007f0e8bfff6c0 (most recent call first):
  File "threading.py", line 320 in wait

Stack (most recent call first):
  File "/home/ray/app/app.py", line 42 in segv

Extension modules: msgpack._cmsgpack, ray._raylet (total: 2)"""

FAULTHANDLER_TIMEOUT = """\
Timeout (0:00:05)!
Thread 0x00007f0e8bfff6c0 (most recent call first):
  File "app.py", line 4 in <module>"""

FAILED_CHECK = """\
[2026-12-25 02:20:03,529 C 734 734] ray_config.cc:65: Check failed: known
*** StackTrace Information ***
/home/ray/lib/ray/_raylet.so(+0x179326a) [0x7ff4cff9326a] ray::operator<<()
/lib/x86_64-linux-gnu/libc.so.6(+0x2724a) [0x7ff4d0e4524a]
ray::check2(_start+0x21) [0x556cda4fc081] _start
"""

SIGSEGV = """\
*** SIGSEGV received at time=1798194001 on cpu 1 ***
PC: @     0x7f0e92b74219  (unknown)  (unknown)
    @     0x7f0e92a5a050  (unknown)  (unknown)"""

SIGSEGV_LOGGED = "\n".join(
    f"[2026-12-25 02:20:01,832 E 703 703] logging.cc:496: {line}" for line in SIGSEGV.split("\n")
)

UCX = """\
[gpu-7:4121 :0:4190] Caught signal 11 (Segmentation fault: address not mapped to object)
==== backtrace (tid:   4190) ====
 0 0x0000000000042520 __sigaction()  ???:0
 1  /usr/lib/libucs.so.0(ucs_handle_error+0x2e4) [0x7f2b1c0a1fc4]
10 0x0000000000094ac3 start_thread()  ???:0
================================="""

OPEN_MPI = """\
[gpu-7:04121] *** Process received signal ***
[gpu-7:04121] Signal: Segmentation fault (11)
[gpu-7:04121] Failing at address: (nil)
[gpu-7:04121] [ 0] /lib/libc.so.6(+0x42520)[0x7f2b1c042520]
[gpu-7:04121] *** End of error message ***"""

JAVA = """\
Exception in thread "main" java.lang.IllegalStateException: no state
\tat com.example.App.run(App.java:14)
\tat java.base/java.lang.Thread.run(Thread.java:833)
\tSuppressed: java.io.IOException: close
\t\tat com.example.App.close(App.java:30)
Caused by: java.lang.NullPointerException
\tat com.example.App.load(App.java:22)
\t... 2 more"""

GO = """\
panic: runtime error: invalid memory address or nil pointer dereference
[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x48f0b6]

goroutine 1 [running]:
main.(*Server).load(0x0, {0x4b1e20, 0x3})
\t/src/main.go:12 +0x16
main.main()
\t/src/main.go:20 +0x25

goroutine 7 [chan receive]:
created by main.start in goroutine 1
\t/src/main.go:8 +0x1a
exit status 2"""


C10 = """\
[E301 14:30:05.120482913 ProcessGroupNCCL.cpp:1895] terminated with exception: CUDA error: lost
CUDA kernel errors might be asynchronously reported at some other API call.

Exception raised from check at CUDAException.cpp:43 (most recent call first):
frame #0: c10::Error::Error(std::string) + 0x96 (0x7f10aa0011b6 in libc10.so)
frame #1: clone + 0x44 (0x7f10bb303a04 in libc.so.6)"""

TORCHRUN = f"""\
{PYTHON.rpartition(chr(10))[0]}
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
{"=" * 30}
fit.py FAILED
{"-" * 30}
Root Cause (first observed failure):
[0]:
  rank      : 1 (local_rank: 1)
  exitcode  : -9 (pid: 4101)
{"=" * 30}"""

RICH = """\
╭─────────── Traceback (most recent call last) ────────────╮
│ /srv/job/fit.py:31 in main                               │
╰──────────────────────────────────────────────────────────╯
ValueError: expected 3 channels"""

NCCL = f"""\
{PYTHON.rpartition(chr(10))[0]}
torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error
ncclSystemError: System call (e.g. socket, malloc) or external library call failed.
Last error:
socketStartConnect: Connect to 10.0.0.4<4121> failed"""

RUST = """\
thread 'main' panicked at src/main.rs:2:5:
no shard
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace"""

GLIBC = """\
*** Error in `./solve': free(): invalid pointer: 0x0000000001c2f010 ***
======= Backtrace: =========
/lib64/libc.so.6(+0x81329)[0x7f3a1c2b9329]"""

ZAP = "2026-03-01T14:30:05.120Z\tERROR\tno luck\nmain.(*Pool).Resize\n\t/src/pool.go:88"


def prefixed(prefix, trace):
    return "\n".join(prefix + line for line in trace.split("\n"))


TRACES = {
    "python": (PYTHON, "error"),
    "chain": (CHAIN, "error"),
    "thread": (f"Exception in thread Thread-1 (run):\n{PYTHON}", "error"),
    "exception group": (EXCEPTION_GROUP, "error"),
    "group as a cause": (
        f"{EXCEPTION_GROUP}\n\n"
        f"During handling of the above exception, another exception occurred:\n\n{PYTHON}",
        "error",
    ),
    "ray task": (RAY_TASK, "error"),
    "RayTaskError": (RAY_TASK_ERROR, "error"),
    "unhandled": (f"2026-12-25 02:20:00,910\tERROR worker.py:4 -- Unhandled: {RAY_TASK}", "error"),
    "without its first frame": (RAY_TASK.replace("\n", "\n    async for a in b(\n", 1), "error"),
    "actor died": (ACTOR_DIED, "error"),
    "syntax error": (SYNTAX_ERROR, "error"),
    "relayed by the driver": (prefixed("(Trainer pid=463, ip=10.0.0.4) ", CHAIN), "error"),
    "c10": (C10, "error"),
    "terminate": ("terminate called after throwing an instance of 'E'\n  what():  no", "fatal"),
    "torchrun": (TORCHRUN, "error"),
    "nccl": (NCCL, "error"),
    "rich": (RICH, "error"),
    "asyncio": (f"Task exception was never retrieved\nfuture: <Task finished>\n{PYTHON}", "error"),
    "warning": ("fit.py:12: FutureWarning: going away\n  warnings.warn(", "warning"),
    "rust": (RUST, "fatal"),
    "node abort": ("FATAL ERROR: heap out of memory\n 1: 0xa11000 node::Abort() [node]", "fatal"),
    "glibc": (GLIBC, "fatal"),
    "zap": (ZAP, "error"),
    "vllm": (prefixed("(Core pid=70) ERROR 03-01 14:30:05 [core.py:710] ", CHAIN), "error"),
    "of a rank": (prefixed("[rank3]: ", PYTHON), "error"),
    "faulthandler": (FAULTHANDLER, "fatal"),
    "faulthandler timeout": (FAULTHANDLER_TIMEOUT, "error"),
    "failed check": (FAILED_CHECK, "fatal"),
    "signal": (SIGSEGV, "fatal"),
    "sigsegv logged": (SIGSEGV_LOGGED, "fatal"),
    "ucx": (UCX, "fatal"),
    "open mpi": (OPEN_MPI, "fatal"),
    "java and node": (JAVA, "error"),
    "java logged": (f"2026-12-25 02:20:00.910 ERROR [main] App - no luck\n{JAVA}", "error"),
    "go": (GO, "fatal"),
}
