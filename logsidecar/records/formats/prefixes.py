"""What launchers put before every line of a writer's. They stack in any order."""

import re
from typing import NamedTuple


class Prefix(NamedTuple):
    name: str
    pattern: str
    samples: tuple[str, ...]


_ADDRESS = r"(?:, ip=[^)\n]{1,45})?"
PREFIXES = (
    Prefix(
        "Ray's own",
        rf"\((?:raylet|gcs_server|autoscaler|scheduler)(?: \+[\dhms]{{1,20}})?{_ADDRESS}\) ",
        ("(raylet) ", "(raylet, ip=10.0.0.7) ", "(autoscaler +1m5s) "),
    ),
    Prefix(
        "Ray's and vLLM's workers",
        rf"\((?:[^\n]{{1,120}}? |)pid=\w{{1,20}}{_ADDRESS}\) ",
        (
            "(Trainer pid=463, ip=10.0.0.4) ",
            "(pid=4411) ",
            "(pid=gcs_server) ",
            "(MapWorker(MapBatches(Embed)) pid=9) ",
            "(VllmWorker rank=1 pid=74) ",
        ),
    ),
    Prefix("PyTorch's rank", r"\[rank\d{1,6}\]: ?", ("[rank3]: ", "[rank3]:")),
    Prefix("torchrun --tee", r"\[[a-z_]{2,30}\d{1,6}\]:", ("[default0]:",)),
    Prefix("srun --label", r" {0,4}+\d{1,5}+: ", ("0: ", " 12: ")),
    Prefix("mpirun --tag-output", r"\[\d{1,6},\d{1,6}\]<std(?:out|err)>:", ("[1,0]<stderr>:",)),
)
# tqdm ends its bar with no newline, so whatever is written next stands behind it.
_TITLE = r"[\w /()=-]{1,60}+: "
_BAR = (
    rf"(?:{_TITLE}|) {{0,2}}+\d{{1,3}}%\|[^|\n]{{0,300}}+\| [^\[\n]{{0,40}}+\[[^\]\n]{{0,300}}+\]"
)
_ANY = "|".join((_BAR, *(each.pattern for each in PREFIXES)))
# The lookaheads only rule out most lines sooner.
_MAY_BE_TITLED = rf"(?=[^:]{{1,60}}+: {{1,3}}+\d++%)(?:\d|{_TITLE}[ \d]{{3}}%)"
RUN = rf"(?>(?:(?=[(\[ ]|\d{{1,5}}+(?:: |%)|{_MAY_BE_TITLED})(?:{_ANY})){{0,6}})"
_RUN, _ONE = re.compile(RUN), re.compile(_ANY)
_LOGGERS_RANK = re.compile(r"\[rank\d{1,6}\]:$")
_PID = re.compile(r"pid=(\d{1,10})")
# Ray's driver prints one of many like lines, with this after it.
REPEATED = r" \[repeated \d{1,10}x across cluster\]"
_REPEATED = re.compile(REPEATED)


def prefix_of(line: str) -> str:
    match = _RUN.match(line)
    return match[0] if match else ""


def of_writer(prefix: str) -> str:
    """Without a progress bar, which only one line has."""
    if "%|" not in prefix:
        return prefix
    return "".join(each[0] for each in _ONE.finditer(prefix) if "%|" not in each[0])


def without_count(text: str) -> str:
    return text[: match.start()] if (match := _REPEATED.search(text)) else text


def on_later_lines(prefix: str) -> str:
    """PyTorch's loggers put the rank only on the first line of a message."""
    return _LOGGERS_RANK.sub("", prefix)


def pid_in(prefix: str) -> int | None:
    """Of the outermost writer, whose own file has the line too."""
    return int(match[1]) if (match := _PID.search(prefix)) else None
