"""What stack traces look like: the lines that open one, and which line may follow which.

A line that leads to a state with `?` belongs to the trace only if a later line leads on to a state
without. After a state with `.`, what follows is more likely something else than more of the trace.
The state `end` takes no more lines, and the empty one refuses the line.
"""

from collections.abc import Mapping
from typing import NamedTuple

from logsidecar.records.formats import heads

Steps = tuple[tuple[str, str], ...]  # (next line, next state); the first to match wins


class Opening(NamedTuple):
    pattern: str
    state: str
    level: str | None
    joins: bool = True  # a log line before it, if that announces it


class Trace(NamedTuple):
    """Each has samples under its name, in tests/records/trace_samples.py."""

    name: str
    openings: tuple[Opening, ...]
    steps: Mapping[str, Steps]
    # A line is tried as an opening if it or one of the next two holds a hint or begins with a
    # start. Both are searched for in a whole chunk at once. Only a hint is found behind a head.
    starts: str = ""
    hints: tuple[str, ...] = ()
    # Unless it ends in Python's exception, the last match of this says what went wrong.
    cause: str = ""
    headline: str = r"\1"
    aborts: bool = False  # so the SIGABRT that follows is the same death


FATAL_PYTHON, FAILED_CHECK = "Fatal Python error: ", "Check failed: "
TRACEBACK = r"Traceback \(most recent call last\)"
_BLANK = r"\s*$"
_INDENTED = r"[ \t]+\S"
_HEADER = rf"(?!\{{).*{TRACEBACK}:\s*$"
_GROUP_HEADER = rf" *\+ Exception Group {TRACEBACK}:"
_RICH_HEADER = rf" *+[╭┌+][─-]++ {TRACEBACK} "
_RAY_TASK = r"(?!\{)(?=.*ray::).*\(\) \(pid=\d"
_FRAME = r'  File "'
_EXCEPTION = r"[A-Za-z_][\w.<>]*+(?:\([\w.]+\))?: |(?>(?:[\w<>]+\.)*)[A-Z]\w*:?$"
_CAUSE = r"The above exception was the direct cause|During handling of the above exception"
_STAMPED = r".{0,12}\d{4}-\d\d-\d\d[ T]\d\d:"
_THREAD = r"(?:Stack|(?:Current t|T)hread 0x\w+(?: \[.*\])?) \(most recent call first\):"
_RAY_LOG = r"(?:\[\d{4}-[^\]]{1,60}\] (?:\(\w+\) )?[\w.]+:\d+: )?"
_HOST = r"\[[\w.-]+ *:\d[\d: ]*\] "
_JAVA_FRAME = r"[ \t]+at (?:[^\s(]++(?: \[as \w+\])? ?\(|(?:new|async) |\S+:\d+(?: \{)?$)"
_JAVA_EXCEPTION = (
    r'(?:Exception in thread "[^"\n]{0,200}+" |)(?>(?:[a-z][\w$]{0,80}+\.){2,12})'
    r"[A-Z][\w$]{0,80}(?:Exception|Error): "
)
_GOROUTINE = r"goroutine \d+ [^\[]*\[.*\]:$|runtime stack:$"
_GO_CALL = r"[^\s(]++(?:\(.*)?\)$|created by |\.\.\..*elided"
_GO_NAME = r"[\w/-]{1,200}+\.[\w./()*\[\]-]{1,300}+$"
_GO_LINE = r"\t\S+\.(?:go|s):\d+$"
_WARNING = r":\d{1,7}: \w{0,60}Warning: "
_C10 = r"Exception raised from .*\(most recent call first\):"
_RUST = r"thread '[^\n]{0,200}?'(?: \(\d+\))? panicked at "
_TERMINATE = r"terminate called |libc\+\+abi(?:\.dylib)?: terminating "
_ASYNCIO = (
    r"(?:future|task|handle): <\w{0,40}(?:Task|Future|Handle) "
    r"|protocol: <[\w.]++ object |transport: <"
)
_REMOTE = r"[\w.]{0,80}RemoteTraceback: *$"
# Where a message ends is known only once something that belongs to the trace follows it.
_MESSAGE = (
    rf"(?!{_STAMPED}|\{{|{_HEADER}|{_RICH_HEADER}|{_FRAME}|Fatal Python|\*\*\* |{_TERMINATE}"
    rf"|{_RUST}|{_JAVA_EXCEPTION}|{_REMOTE}|{_ASYNCIO}|<--- "
    rf"|panic: |\S{{1,200}}+ line \d++: ++\d|\S{{0,300}}{_WARNING}|{heads.ANY})"
)
# What PyTorch adds to the errors of CUDA, ROCm and NCCL.
_GPU_NOTES = (
    *(
        "CUDA kernel errors might be",
        "HIP kernel errors might be",
        "For debugging consider passing",
    ),
    *("Compile with `TORCH_USE_", "Search for `", "Device-side assertion"),
)
_GPU_NOTE = "|".join((*_GPU_NOTES, r"nccl[A-Z]\w{1,40}: "))

_EXCEPTIONS: Steps = (
    (rf"[\w.()]{{1,200}}+: {_HEADER}", "python"),
    (r"[\w.]{0,80}ValidationError: \d+ validation errors? for", "pydantic."),
    (r"[\w.]{0,80}ChildFailedError: *$", "torchrun exception."),
    (r"ray\.exceptions\.OutOfMemoryError", "ray memory."),
    (r"[\w.]{0,200}(?:Error|Exception): ?$", "python bare."),  # its message begins with a newline
    (rf"(?={_EXCEPTION}).*:\s*$", "python details."),
    (_EXCEPTION, "python exception"),
)
_CHAIN: Steps = (
    (rf"{_CAUSE}|-- Process \d+ terminated with", "python cause"),
    (_MESSAGE, "python message?"),
)
_AFTER_EXCEPTION: Steps = (
    (rf"\t(?!at )|>$|{_GPU_NOTE}|The actor (?:is dead|never ran|died|'s)", "python exception"),
    (r"Last error:", "python last error"),
    (rf"Original {TRACEBACK}:", "python"),
    (r": (?:[\w$]+\.)+[A-Z]", "java"),  # by way of Py4J
    (_C10, "c10"),
    (_BLANK, "python blank?"),
    *_CHAIN,
)
_IN_PYTHON: Steps = (
    (rf"{_INDENTED}|> File \"", "python"),
    (_RAY_TASK, "python"),
    _EXCEPTIONS[0],
    (rf"{_HEADER}|{_STAMPED}", ""),
    *_EXCEPTIONS,
    (_BLANK, "python gap?"),
)
_IN_DUMP: Steps = (
    (_BLANK, "faulthandler gap?"),
    (r"Extension modules: ", "end"),
    (r"Python runtime state: ", "faulthandler"),
    (
        r'  (?:File ".*", line \S+ in |<|Garbage-collecting|Binary file|\.\.\.)',
        "faulthandler thread",
    ),
)
_IN_RAY_MEMORY: Steps = (
    (r"Refer to the documentation on how to address", "python exception"),
    (
        r"Memory on the node|OOM kill reason|Object store memory|Top \d+ memory|PID\t|\d+\t|- \w"
        r"|Eviction Stats|\(global lru\)|Ray killed|Considered workers|\[?Selected to kill",
        "ray memory.",
    ),
    _CHAIN[0],
    (_MESSAGE, "ray memory?"),
)
_IN_RICH_END: Steps = (
    (rf" *(?:{_CAUSE})", "python cause"),
    (r" {9,}(?:[\w.]+: |[A-Z]\w*$)", "python exception"),  # as RichHandler indents it
    *_EXCEPTIONS,
)
_AFTER_WHAT: Steps = ((_GPU_NOTE, "what."), (_C10, "c10"), (_MESSAGE, "what?"))
_IN_JAVA: Steps = (
    (rf"(?={_JAVA_FRAME}).* \{{$", "node properties"),
    (r"\s*(?:Caused by|Suppressed): ", "java cause"),
    (rf"{_JAVA_FRAME}|\s*\.\.\. \d+ ", "java"),
)
_IN_NODE_ABORT: Steps = (
    (r"-+ (?:Native|JavaScript) stack trace| *\d+: \S", "node abort"),
    (_BLANK, "node abort?"),
)
_IN_RUST: Steps = (
    (r"stack backtrace:| +\d+: | +at \S| *(?:left|right): ", "rust"),
    (r"note: ", "end"),
)

TRACES = (
    Trace(
        "exception group",
        (Opening(_GROUP_HEADER, "exception group", "error"),),
        {
            "exception group": (
                (_GROUP_HEADER, ""),
                (r" +[|+]", "exception group"),
                (_BLANK, "python message?"),
            )
        },
    ),
    Trace(
        "python",
        (
            Opening(_HEADER, "python", "error"),
            Opening(_RAY_TASK, "ray task?", "error"),
            Opening(r'  File ".*", line \d+(?:, in .*)?$', "python", "error"),
            Opening(_REMOTE, "python remote?", "error"),
            Opening(r"Stack \(most recent call last\):", "python stack", None),
        ),
        {
            "python": _IN_PYTHON,
            # Loguru and Ray put a blank line between frames, and loguru one before the exception.
            "python gap?": (
                (r'[ >] File ".*", line \d+, in ', "python"),
                (rf"{_HEADER}|{heads.ANY}", ""),
                *(
                    (rf"(?=\S*(?:Error|Exception|Exit|Interrupt|\.))(?:{p})", s)
                    for p, s in _EXCEPTIONS
                ),
            ),
            "python exception": _AFTER_EXCEPTION,
            "python details.": ((r" +(?! |File \"|\+ )\S", "python details."), *_AFTER_EXCEPTION),
            "python bare.": (
                (_BLANK, "python blank?"),
                _CHAIN[0],
                (_C10, "c10"),
                (_MESSAGE, "python details."),
            ),
            "python last error": ((_MESSAGE, "python exception"),),
            "python blank?": (
                (_C10, "c10"),
                (_JAVA_FRAME, "java"),  # as Spark wraps it
                (_BLANK, "python blank?"),
                *_CHAIN,
            ),
            "python message?": _CHAIN,
            "python cause": (
                (_BLANK, "python cause"),
                (_GROUP_HEADER, "exception group"),
                (_RICH_HEADER, "rich"),
                (rf"{_HEADER}|{_RAY_TASK}|{_FRAME}", "python"),
                *_EXCEPTIONS,
            ),
            "python remote?": ((r'"""$', "python cause"),),
            "python stack": ((r"  +\S", "python stack"),),
            "ray task?": ((rf"{_FRAME}|  At least one of|    \S", "python"),),
            "pydantic.": (
                (r"    For further information", "pydantic."),
                (r"  \S.*[\[(]type=", "pydantic."),
                (_BLANK, "python blank?"),
                _CHAIN[0],
                (rf"{_MESSAGE}(?:\S++$|  Value error, )", "pydantic field?"),
                _CHAIN[1],
            ),
            "pydantic field?": (
                (r"  (?!File )\S|.*\[type=\w++, input_value=", "pydantic."),
                _CHAIN[0],
                (_MESSAGE, "python message?"),
            ),
            "ray memory.": _IN_RAY_MEMORY,
            "ray memory?": _IN_RAY_MEMORY,
        },
        starts=rf'{_FRAME}|"""$',
        hints=("(most recent call ", "() (pid=", "The above exc", "During handling"),
    ),
    Trace(
        "torchrun",
        (),
        {
            "torchrun exception.": ((r"={20,} *$", "torchrun"), *_AFTER_EXCEPTION),
            "torchrun": (
                (r"={20,} *$", "end"),
                (r"\S.* FAILED *$|-{20,} *$|Failures:|Root Cause|\[\d+\]: *$|\s|$", "torchrun"),
            ),
        },
        cause=(
            r"^={20,}+\n(\S.{0,200} FAILED)\n(?>(?:(?!={20}|Root Cause).*+\n)*)"
            r"Root Cause.*+\n(?:.*+\n){0,6}?  exitcode ++: (-?\d++).*+\n"
            r"(?:.*\n)?(?:  traceback :( Signal \d+ \(\w+\)))?"
        ),
        headline=r"\1 with exit code \2\3",
    ),
    Trace(
        "rich",
        (Opening(_RICH_HEADER, "rich", "error"),),
        {
            "rich": ((r" *+[╰└+][─-]{10}", "rich end"), (r" *+[│|]", "rich")),
            "rich end": ((_RICH_HEADER, ""), (r" *+[╭│╰]", "rich end"), *_IN_RICH_END),
        },
    ),
    Trace(
        "asyncio",
        (Opening(_ASYNCIO, "asyncio", "error"),),
        {"asyncio": ((rf"{TRACEBACK}:", "python"), (r"(?:protocol|transport): <", "asyncio"))},
        starts=_ASYNCIO,
    ),
    Trace(
        "warning",
        (Opening(rf"(?!\{{).{{0,400}}?{_WARNING}", "warning.", "warning", joins=False),),
        {
            "warning.": ((r'  (?!File "|\+ )\S', "end"), (_MESSAGE, "warning?")),
            "warning?": ((r"  [\w.]{0,40}warn\w*\(", "end"), (_MESSAGE, "warning?")),
        },
        hints=("Warning: ",),
    ),
    Trace(
        "faulthandler",
        (
            Opening(FATAL_PYTHON, "faulthandler", "fatal"),
            Opening(r"Timeout \(\d+:[\d:.]+\)!$", "faulthandler", "error"),
            Opening(_THREAD, "faulthandler thread", "error"),
        ),
        {
            "faulthandler": ((_THREAD, "faulthandler thread"), *_IN_DUMP),
            "faulthandler thread": _IN_DUMP,
            "faulthandler gap?": (
                (rf"{_THREAD}|Current thread's C stack", "faulthandler thread"),
                *_IN_DUMP,
            ),
        },
        starts=r"Fatal Python|Timeout \(",
    ),
    Trace(
        "terminate",
        (Opening(_TERMINATE, "terminate", "fatal", joins=False),),
        {"terminate": ((r"  what\(\): ", "what."),), "what.": _AFTER_WHAT, "what?": _AFTER_WHAT},
        starts=_TERMINATE,
        cause=r"^terminate called after throwing an instance of '(.*)'\n  what\(\): +(.*)",
        headline=r"\1: \2",
        aborts=True,
    ),
    Trace(
        "c10",
        (Opening(_C10, "c10", "error"),),
        {
            "c10": (
                (r"frame #\d+: |#\d+ \S|C\+\+ CapturedTraceback:|<omitting python frames>", "c10"),
                (_BLANK, "python blank?"),
            )
        },
    ),
    Trace(
        "failed check",
        (
            Opening(
                r"\*\*\* (?:StackTrace Information|Check failure stack trace:) ", "check", "fatal"
            ),
        ),
        {
            "check": (
                (_STAMPED, ""),
                (r".*\[0x[0-9a-f]+\]|\s+@ +(?:0x|\(nil)|    \S.*\(\)$", "check"),
                (_BLANK, "end"),
            )
        },
        hints=("*** ",),
        cause=rf"({FAILED_CHECK}(?:(?!\\n\*\*\* ).)*)",
        aborts=True,
    ),
    Trace(
        "signal",
        (Opening(rf"{_RAY_LOG}\*\*\* SIG[A-Z]+ .*received", "signal", "fatal"),),
        {"signal": ((rf"{_RAY_LOG}(?:PC: | +)@ ", "signal"),)},
    ),
    Trace(
        "glibc",
        (Opening(r"\*\*\* (?:Error in `|glibc detected)", "glibc", "fatal", joins=False),),
        {
            "glibc": (
                (
                    r"={7} (?:Backtrace|Memory map)|\S+\[0x[0-9a-f]+\]$|[0-9a-f]+-[0-9a-f]+ [r-]",
                    "glibc",
                ),
            )
        },
    ),
    Trace(
        "ucx",
        (
            Opening(rf"(?:{_HOST})?Caught signal \d", "ucx", "fatal"),
            Opening(r"==== backtrace", "ucx frames", "fatal"),
        ),
        {
            "ucx": ((r"==== backtrace", "ucx frames"), (_BLANK, "ucx gap?")),
            "ucx gap?": ((r"==== backtrace", "ucx frames"),),
            "ucx frames": ((r" *\d+ +(?:0x|/|\S+\()", "ucx frames"), (r"={10,}$", "end")),
        },
        starts=r"Caught signal|==== backtrace|\[[\w.-]++ *+:\d",
        cause=r"(Caught signal \d+ \([^:)\n]*+)",
        headline=r"\1)",
    ),
    Trace(
        "open mpi",
        (Opening(rf"{_HOST}\*\*\* Process received signal", "mpi", "fatal"),),
        {
            "mpi": (
                (rf"{_HOST}\*\*\* End of error message", "end"),
                (
                    rf"{_HOST}(?:Signal|Failing at|Associated errno|\[ *\d+\])|\S+\[0x[0-9a-f]+\]$",
                    "mpi",
                ),
            )
        },
        cause=r"\] Signal: (.*)",
    ),
    Trace(
        "rust",
        (
            Opening(rf"{_RUST}.*:$", "rust message", "fatal", joins=False),
            Opening(_RUST, "rust", "fatal", joins=False),
        ),
        {"rust message": ((_MESSAGE, "rust"),), "rust": _IN_RUST},
        starts="thread '",
        cause=rf"^{_RUST}(?:.*:\n)?(.*)",
    ),
    Trace(
        "node abort",
        (
            Opening(r"<--- Last few GCs --->", "node heap?", "fatal", joins=False),
            Opening(r"FATAL ERROR: ", "node abort", "fatal", joins=False),
        ),
        {
            "node heap?": ((r"FATAL ERROR: ", "node abort"), (r"\s*$|\[\d+:|<--- ", "node heap?")),
            "node abort": _IN_NODE_ABORT,
            "node abort?": _IN_NODE_ABORT,
        },
        starts="FATAL ERROR: |<--- Last few",
        cause=r"^FATAL ERROR: (.*)",
    ),
    Trace(
        "go",
        (Opening(r"panic: |fatal error: ", "go?", "fatal"), Opening(_GOROUTINE, "go", "error")),
        {
            "go?": ((_GOROUTINE, "go"), (r"\s*$|\[signal |\t", "go?")),
            "go": (
                (_GO_CALL, "go call?"),
                (r"\t", "go"),
                (_BLANK, "go gap?"),
                (r"exit status \d", "end"),
            ),
            "go call?": ((r"\t", "go"), (_GO_CALL, "go call?")),
            "go gap?": ((_GOROUTINE, "go"),),
        },
        starts=r"panic: |fatal error: |goroutine \d|runtime stack",
        cause=r"^(panic: .*)",
    ),
    Trace(
        "zap",
        (Opening(rf"{_GO_NAME}(?<!Exception)(?<!Error)", "zap?", None),),
        {"zap?": ((_GO_LINE, "zap"),), "zap": ((_GO_NAME, "zap?"),)},
        starts=r"\t\S{1,300}\.go:\d",
    ),
    Trace(
        "java and node",
        (
            Opening(rf"(?={_JAVA_FRAME}).* \{{$", "node properties", "error"),
            Opening(_JAVA_FRAME, "java", "error"),
            Opening(_JAVA_EXCEPTION, "java message?", "error"),
            Opening(r"(?!\{)(?=.*(?:Exception|[Ee]rror|Throwable)\b)", "exception?", "error"),
        ),
        {
            "exception?": (
                _IN_JAVA[0],
                (_JAVA_FRAME, "java"),
                (_GPU_NOTE, "python exception"),
                (_GO_LINE, "zap"),
                (_BLANK, "exception gap?"),
            ),
            "exception gap?": ((_CAUSE, "python cause"),),
            "java": (*_IN_JAVA, (_BLANK, "node gap?")),
            "java cause": (*_IN_JAVA, (_MESSAGE, "java message?")),
            "java message?": (
                (_JAVA_FRAME, "java"),
                (_GPU_NOTE, "python exception"),
                _CHAIN[0],
                (
                    rf"{_MESSAGE}(?![\w.$]*(?:Error|Exception)(?:: |$)|Exception in )",
                    "java message?",
                ),
            ),
            "node properties": ((r"\}$", "java"), (r"  \S| {4,}\S", "node properties")),
            "node gap?": ((r"Node\.js v\d", "end"),),
        },
        starts=rf"[ \t]++at |{_JAVA_EXCEPTION}",
        hints=("\tat ", "  at ", "nccl", *_GPU_NOTES),
        cause=(
            r'^(?:Caused by: |Exception in thread "[^"\n]*+" |: |)'
            r"((?>(?:[\w$]++\.)*)\w{0,80}(?:Exception|Error|Throwable)\b.*)"
            r"(?=(?:\n(?![ \t]+at ).*){0,20}\n[ \t]+at )"
        ),
    ),
)
# These announce a trace, though they are no log lines.
HEADINGS = (
    r"Exception in thread .*:$|Exception ignored |Process [\w:-]+:$|Exception in callback "
    r"|(?:Task|Future) exception was never retrieved|Task was destroyed but it is pending"
)
# Finds a crash anywhere in a record that has no level, as when MULTILINE is off.
CRASH = (
    rf"(?m){TRACEBACK}|{FATAL_PYTHON}|\*\*\* SIG[A-Z]+ received|{FAILED_CHECK}"
    r"|terminate called |^panic: |^Exception in thread "
)
