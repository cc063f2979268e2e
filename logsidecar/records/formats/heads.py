"""What loggers put before a message: its time, its level and its source."""

import re
from typing import NamedTuple

from logsidecar.records.clock import CLOCK, MINUTE, MONTH_NAME_STAMPS, SECOND
from logsidecar.records.levels import BY_NAME, WORDS
from logsidecar.records.patterns import built_in
from logsidecar.records.zones import ZONE


class Head(NamedTuple):
    """Groups are named `level` or `later_level`, and as `Clock.of_groups` takes them.

    A sample is a line whose text is `text`, its level, and its time on 1 March 2026 if it has one.
    """

    name: str
    pattern: str
    samples: tuple[tuple[str, str | None, str | None], ...]


class Found(NamedTuple):
    level: str | None
    groups: dict[str, str]
    end: int  # where the message begins


UPPER = "|".join(WORDS)
_OTHER_CASE = "|".join(spelling for word in WORDS for spelling in (word.lower(), word.title()))
GAP = r"[ \t\[\]|:-]"
_LEVEL = rf"(?P<level>{UPPER})"
_LETTER = r"(?P<level>[DIWECF])"
_DATE = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"
_NCCL = r"[\w.-]{1,80}+:\d++:\d++ \[\d++\] (?:\S{1,200}+ ){0,2}?NCCL "
_THEN_LEVEL = (
    # Up to two words, such as a logger's name and a pid, or a thread's name may stand before it.
    rf"{GAP}++(?:level=||(?:[^\s\[\]|:]{{1,80}}+{GAP}++){{1,2}}?(?:level=|)"
    rf"|(?<=\[)[^\]\n]{{1,120}}+\] ++|{_NCCL})"
    rf"(?P<later_level>[DIWECF](?= \d++ \d++\]| [\w./-]{{1,200}}+:\d++\])|{UPPER}"
    rf"|(?<=[\[=\t])(?:{_OTHER_CASE})|(?<=[\dZ\]] )(?:{_OTHER_CASE})(?=:))\b"
)
_SOME_CLOCK = rf"\d\d?:\d\d:\d\d(?:[.,]\d{{1,9}})?(?:{ZONE})?"
METRIC = r"-?\d++\.\d++(?!\.)|tensor\(|nan$"  # the value after a name such as `error`
_AT = "14:30:05"

# Parsing reads this row for a whole chunk at once, by the order of its groups.
ISO = Head(
    "an ISO stamp",
    rf"\[?+(?:|{_LEVEL}(?:\]?:? ++|:)\[?+)(?P<stamp>{MINUTE}):(?P<second>{SECOND})"
    rf"(?:[.,](?P<fraction>\d{{1,6}}+)\d*+|)(?P<zone>{ZONE}|)(?:{_THEN_LEVEL}|)",
    (
        ("[2026-03-01 14:30:05,065 E 270 270] (raylet) main.cc:283: text", "error", _AT),
        ("2026-03-01 14:30:05,170\tINFO utils.py:307 -- text", "info", _AT),
        ("INFO 2026-03-01 14:30:05,868 shop_Model kzhbgvme -- text", "info", _AT),
        ("2026-03-01 14:30:05.120 | ERROR    | __main__:go:39 - text", "error", _AT),
        ("2026-03-01 14:30:05 [warning  ] text", "warning", _AT),
        ("2026-03-01 14:30:05.120345: W tensorflow/core/op.cc:18] text", "warning", _AT),
        ("WARNING:2026-03-01 14:30:05,120:jax._src.xla_bridge:966: text", "warning", _AT),
        ("[2026-03-01 14:30:05,210] [ERROR] [launch.py:325:handler] text", "error", _AT),
        ("2026-03-01 14:30:05,320 [worker for task 9] ERROR com.acme.Row - text", "error", _AT),
        ("[2026-03-01 14:30:05] n3:41:45 [1] net.cc:11 NCCL WARN text", "warning", _AT),
        ("[2026-03-01T14:30:05.123] error: text", "error", _AT),
        ("2026-03-01 02:30:05 PM - fit - INFO - text", "info", _AT),
        ("2026-03-01 23:30:05 JST INFO text", "info", _AT),
        ("2026-03-01 22:30:05 GMT+8 INFO text", "info", _AT),
        ("2026-03-01 20:00:05 IST INFO text", "info", None),
    ),
)
HEADS = (
    ISO,
    Head(
        "absl, before it is set up",
        rf"{_LETTER}0000 00:00:(?P<epoch>\d{{10}}\.\d{{1,9}})(?= )",
        (("E0000 00:00:1772375405.320345      61 cuda_dnn.cc:522] text", "error", _AT),),
    ),
    Head(
        "glog, absl, klog and PyTorch's C++",
        rf"\[?{_LETTER}(?P<year>\d{{4}})?(?P<month>\d\d?)(?P<day>\d\d) {CLOCK}(?<=\d{{3}})(?= )",
        (
            ("F0301 14:30:05.120345    61 pool.cc:88] text", "fatal", _AT),
            ("W20260301 14:30:05.065000 7 server.cc:12] text", "warning", _AT),
            ("[E301 14:30:05.120482913 ProcessGroupNCCL.cpp:632] text", "error", _AT),
            ("E0301 14:30:05.120000 41 torch/distributed/api.py:869] text", "error", _AT),
        ),
    ),
    Head(
        "PyTorch's C++ before 2.4",
        rf"\[{_LETTER}(?= [\w./]{{1,200}}+:\d++\])",
        (("[E ProcessGroupNCCL.cpp:474] text", "error", None),),
    ),
    Head(
        "vLLM",
        rf"\[?{_LEVEL} (?P<month>\d\d)-(?P<day>\d\d) {CLOCK}\b",
        (("ERROR 03-01 14:30:05 [core.py:710] text", "error", _AT),),
    ),
    Head(
        "transformers",
        rf"\[{_LEVEL}\|[\w.]{{1,80}}+:\d++\](?: {_DATE} {CLOCK} >>)?",
        (("[ERROR|trainer.py:410] 2026-03-01 14:30:05,120 >> text", "error", _AT),),
    ),
    Head(
        "NeMo",
        rf"\[NeMo {_LETTER} {_DATE} {CLOCK}",
        (("[NeMo W 2026-03-01 14:30:05 exp_manager:77] text", "warning", _AT),),
    ),
    Head(
        "NCCL",
        rf"{_NCCL}{_LEVEL}\b",
        (
            ("node03:410:455 [1] transport/net_ib.cc:112 NCCL WARN text", "warning", None),
            ("node03:410:455 [1] NCCL INFO text", "info", None),
        ),
    ),
    Head("wandb", rf"wandb: {_LEVEL}\b", (("wandb: ERROR text", "error", None),)),
    *(
        Head(f"a month's name, {order}", rf"\[?{stamp}(?:{_THEN_LEVEL}|)", samples)
        for (order, samples), stamp in zip(
            {
                "after the day": (("01-Mar-2026 14:30:05.120 SEVERE text", "error", _AT),),
                "before the day and the year": (
                    ("Mar 01, 2026 2:30:05 PM WARNING text", "warning", _AT),
                ),
                "after a weekday": (
                    ("[Sun Mar 01 14:30:05 2026] [error] text", "error", _AT),
                    ("Sun Mar  1 06:30:05 PST 2026 text", None, _AT),
                ),
                "before the day": (("Mar  1 14:30:05 text", None, _AT),),
            }.items(),
            MONTH_NAME_STAMPS,
            strict=True,
        )
    ),
    Head(
        "a date whose order is unknown, or a time alone, as of Spark, log4j and rich",
        rf"\[?(?:\d\d?[/.-]\d\d?[/.-]\d{{2,4}},? |){_SOME_CLOCK}{_THEN_LEVEL}",
        (
            ("26/03/01 14:30:05 ERROR text", "error", None),
            ("03/01/2026 14:30:05 - ERROR - __main__ - text", "error", None),
            ("14:30:05.220 [main] WARN  com.acme.Pool - text", "warning", None),
            ("[03/01/26 14:30:05] ERROR    text", "error", None),
        ),
    ),
    Head(
        "rich, within the same second",
        rf" {{11,20}}+(?=[A-Z ]{{8}} \S){_LEVEL}(?= )",
        ((f"{' ' * 20}WARNING  text", "warning", None),),
    ),
    Head(
        "a level alone",
        rf"\[?{_LEVEL}(?=[:\]]| ++[-|\[])",
        (("WARNING:root:text", "warning", None), ("[ERROR] text", "error", None)),
    ),
    Head(
        "a program's complaint, as of SLURM, compilers and argparse",
        r"(?:[\w./-]{1,200}+(?>(?::\d++){0,2}): |)"
        rf"(?P<level>error|fatal|warning)(?: error)?(?=: (?!{METRIC}|[-\d.e%]++$))",
        (
            ("slurmstepd: error: text", "error", None),
            ("kernel.cu:12:3: warning: text", "warning", None),
            ("fatal: text", "fatal", None),
        ),
    ),
)
# What may stand between a head and its message. A trace's indentation follows its last space.
_SOURCE = re.compile(
    r"[ \t][\w/.-]{1,200}+:\d++ --(?: |$)"
    r"|[ \d\]:]{0,40}+(?:\(\w{1,40}\) |\[|)[\w/.-]{1,200}+"
    r"(?::\d++(?::\w{1,80}+)?\]|(?:(?<=\.cc)|(?<=\.h)|(?<=\.py)|(?<=\.cpp)):\d++:)(?: |$)"
    r"|:[\w.]{1,200}+:\d++: "
    r"|[^\n]{0,200}?\.(?:cc|h):\d++ \(PID: [^\n]{0,80}?\)\):"
    # A plain word before a dash is a logger's name only if it is set off from the level too.
    r"|(?: {0,8}+[|\]-][ |\]-]{0,20}+| ++(?=\[|\w{0,80}+[.:]))"
    r"(?:\[[^\]]{1,120}+\] )?[\w.$<>:]{1,200}+ {1,20}+- "
    r"|:[\w.]{1,80}+:(?! )"
    r"|(?>(?: {0,8}+[\]:|>-]){0,3})[ \t]?"
)
# Serve puts its level first, and after the stamp its deployment, replica and request.
_SERVES_SOURCE = re.compile(r"(?: \S{1,200}+){1,4} --(?: |$)")


def anonymous(pattern: str) -> str:
    return re.sub(r"\(\?P<\w+>", "(?:", pattern)


ANY = "|".join(anonymous(each.pattern) for each in HEADS)
OTHER_THAN_ISO = "|".join(anonymous(each.pattern) for each in HEADS if each is not ISO)
_ROWS = [f"(?a){each.pattern}" for each in HEADS]
# Its group has the number of the row that matches, which is not the first.
_WHICH = "(?a)" + "|".join(f"({anonymous(each.pattern)})" for each in HEADS[1:])


def head_of(line: str, start: int = 0) -> Found | None:
    match = built_in(_ROWS[0]).match(line, start)
    if not match and (which := built_in(_WHICH).match(line, start)) and which.lastindex:
        match = built_in(_ROWS[which.lastindex]).match(line, start)
    if not match:
        return None
    groups = match.groupdict("")
    source = _SOURCE.match(line, match.end())
    if groups.get("level") and groups.get("stamp"):
        source = _SERVES_SOURCE.match(line, match.end()) or source
    level = BY_NAME.get(groups.get("level") or groups.get("later_level", ""))
    return Found(level, groups, (source or match).end())
