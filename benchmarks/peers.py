"""The forwarders that are compared, each set up for the same job."""

import glob
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import find_program
from benchmarks.corpus import RAY_SESSION, Corpus
from benchmarks.process import Process, logsidecar
from benchmarks.receiver import Receiver

FLUENT_BIT = os.environ.get("FLUENT_BIT") and os.path.abspath(os.environ["FLUENT_BIT"])
# Debian's rsyslog speaks HTTP only through this module, from rsyslog-elasticsearch.
RSYSLOG = find_program("rsyslogd") if glob.glob("/usr/lib/*/rsyslog/omelasticsearch.so") else None
LOGROTATE = find_program("logrotate")


class Job(NamedTuple):
    corpus: Corpus
    parsed: bool  # and grouped
    gzip: bool


Start = Callable[[Job, Receiver, Path], Process]


def start_logsidecar(job: Job, receiver: Receiver, directory: Path, **others: str) -> Process:
    mode, compress = "auto" if job.parsed else "off", "gzip" if job.gzip else "none"
    settings = {"parse": mode, "multiline": mode, "sink__compress": compress, **others}
    return logsidecar(job.corpus.directory, directory, None, sink=receiver.url, **settings)


def _section(title: str, *settings: str) -> str:
    return "".join([f"[{title}]\n", *(f"    {each}\n" for each in settings)])


_STAMP = r"(?<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+)"
_TIME_FORMAT = "Time_Format %Y-%m-%d %H:%M:%S,%L"
_PATTERNS = {
    "text": (rf"^\[?{_STAMP}\s(?<level>[A-Z]+) ", _TIME_FORMAT),
    "serve": (rf"^(?<level>[A-Z]+) {_STAMP} ", _TIME_FORMAT),
    "vllm": (
        r"^(?:\e\S+ pid=\d+\S+ )?(?<level>[A-Z]+) (?<time>\d\d-\d\d \d\d:\d\d:\d\d) ",
        "Time_Format %m-%d %H:%M:%S",
    ),
    "loguru": (
        rf"^{_STAMP.replace(',', '[.]')} \| (?<level>[A-Z]+) ",
        _TIME_FORMAT.replace(",", "."),
    ),
}
_FILE_NAME = (
    r"(?<session>session_[^/]+)/logs/(?:(?<component>[a-z-]+)-(?<worker_id>\h{56})"
    r"(?:-(?<job_id>\h{8}))?[-_](?<pid>\d+))?"
)
_PARSERS = "".join(
    [
        *(
            _section("PARSER", f"Name {name}", "Format regex", f"Regex {pattern}", time_format)
            for name, (pattern, time_format) in _PATTERNS.items()
        ),
        _section("PARSER", "Name json", "Format json", "Time_Key asctime", _TIME_FORMAT),
        _section("PARSER", "Name file", "Format regex", f"Regex {_FILE_NAME}"),
        _section(
            "MULTILINE_PARSER",
            "name traceback",
            "type regex",
            "flush_timeout 500",
            r'rule "start_state" "/^(?!Traceback|\s|\w+Error)/" "rest"',
            r'rule "rest" "/^(?:Traceback|\s|\w+Error)/" "rest"',
        ),
    ]
)


def _parser_filter(key: str, *parsers: str, preserve: bool = True) -> str:
    keeps = "Reserve_Data On", f"Preserve_Key {'On' if preserve else 'Off'}"
    chosen = (f"Parser {name}" for name in parsers)
    return _section("FILTER", "Name parser", "Match *", f"Key_Name {key}", *chosen, *keeps)


def start_fluent_bit(
    job: Job, receiver: Receiver, directory: Path, *, limit: str = "", flush_s: float = 0.2
) -> Process:
    """It is told each corpus's formats, where logsidecar has to find them out."""
    logs, kind = job.corpus.directory / RAY_SESSION / "logs", job.corpus.name
    paths = f"{logs}/*.*"
    reading, filters = ["multiline.parser traceback"], _parser_filter("log", "text")
    if not job.parsed:
        reading, filters = [], ""
    elif kind == "json":
        reading, filters = ["Parser json"], ""
    elif kind == "ml":
        filters = _parser_filter("log", "vllm", "text", "loguru")
    elif kind == "ray":
        paths += f",{logs}/*/*.*"
        filters = _parser_filter("log", "text", "serve", "json") + _parser_filter("file", "file")
    if limit:
        reading.append(f"Mem_Buf_Limit {limit}")
    service = _section(
        "SERVICE", f"Flush {flush_s}", "Grace 1", "Log_Level warn", "Parsers_File parsers"
    )
    tail = _section(
        "INPUT",
        *("Name tail", f"Path {paths}", "Read_from_Head On", "Path_Key file", "DB offsets.db"),
        *("DB.locking On", "Buffer_Chunk_Size 256k", "Buffer_Max_Size 1M", *reading),
    )
    output = _section(
        "OUTPUT",
        *("Name http", "Match *", "Host 127.0.0.1", f"Port {receiver.port}"),
        *("Format json_lines", "Json_Date_Format iso8601", *["Compress gzip"] * job.gzip),
    )
    (directory / "parsers").write_text(_PARSERS)
    (directory / "main.conf").write_text(service + tail + filters + output)
    return Process([FLUENT_BIT, "-c", directory / "main.conf"], directory)


def start_rsyslog(job: Job, receiver: Receiver, directory: Path) -> Process:
    logs = job.corpus.directory / RAY_SESSION / "logs"
    (directory / "main.conf").write_text(f"""
        global(workDirectory="{directory}")
        module(load="imfile")
        module(load="omelasticsearch")
        template(name="record" type="list" option.jsonf="on") {{
            property(outname="time" name="timegenerated" dateFormat="rfc3339" format="jsonf")
            property(outname="file" name="$!metadata!filename" format="jsonf")
            property(outname="message" name="msg" format="jsonf")
        }}
        main_queue(queue.size="20000" queue.dequeueBatchSize="4096" queue.workerThreads="1")
        input(type="imfile" file="{logs}/*.out" tag="app" addMetadata="on")
        action(type="omelasticsearch" server="127.0.0.1" serverport="{receiver.port}"
               template="record" bulkmode="on" maxbytes="4m")
    """)
    return Process([RSYSLOG, "-n", "-f", directory / "main.conf", "-i", "NONE"], directory)


def able_to_do(job: Job) -> dict[str, Start]:
    """Debian's rsyslog cannot compress a request."""
    tools: dict[str, Start] = {"logsidecar": start_logsidecar}
    if FLUENT_BIT:
        tools["Fluent Bit"] = start_fluent_bit
        tools["Fluent Bit, 32m"] = partial(start_fluent_bit, limit="32m")
    if RSYSLOG and not job.parsed and not job.gzip:
        tools["rsyslog"] = start_rsyslog
    return tools


def versions() -> list[str]:
    asked = (FLUENT_BIT, "--version", 3), (RSYSLOG, "-v", 2), (LOGROTATE, "--version", 2)
    return [
        " ".join(subprocess.check_output([program, flag], text=True).split()[:words])
        for program, flag, words in asked
        if program
    ]
