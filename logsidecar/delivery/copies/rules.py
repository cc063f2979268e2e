"""Which of Ray's files repeat which others. A rule only says where to look, and for what.

Originals rank before their copies, so that no two records are ever left out for each other: a
worker's stdout, its stderr, a job's log, then Data's main log and Train's log of the application.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson

from logsidecar import ray
from logsidecar.records.formats.prefixes import without_count
from logsidecar.records.storms import Row
from logsidecar.records.text import with_details

# With `ip=` the worker's file is on another node, and the line is all that this one has.
_LOCAL_WORKER = re.compile(r"\((?>(?:(?!pid=).){0,300})pid=(\d{1,10})\)(?: |$)")
_STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
_SERVE_HEAD = re.compile(rf"[A-Z]{{4,8}} ({_STAMP}) .{{1,800}}? --(?: |$)")
_DATA_HEAD = re.compile(rf"{_STAMP}\t[A-Z]{{4,8}} \S{{1,300}}+ --(?: |$)")
_DATA_LOG = re.compile(r"(?:ray-data/)?ray-data(?P<part>-.+)?\.log")
_TRAIN_LOG = re.compile(r"(?:train/)?ray-train-(?P<kind>app|sys)-\w+-(?P<id>[0-9a-f]{56})\.log")


class Where(NamedTuple):
    """The files of the copy's session that may have the original."""

    tags: tuple[str, ...]  # as `tags_of` gives them, the likeliest first
    actor: str = ""  # only the workers whose actor has this name
    by_stamp: bool = False  # their lines are compared as `stamp_and_text` spells them


class Claim(NamedTuple):
    """What has to be found for a record to be a copy."""

    where: Where
    lines: Sequence[tuple[str, ...]]  # each in all the spellings that will do
    in_any_order: bool = False  # the first spelling may also lie before what was last found


Rule = Callable[[Row], Claim | None]


def tags_of(path: str) -> list[str]:
    """What a file can be the original for. Each tag begins with its session."""
    session, name = ray.locate(path) or ("", "")
    fields, tags = ray.name_fields(path) if session else {}, []
    if fields.get("component") == "worker":
        tags = [f"pid {fields['pid']}", f"worker {fields.get('worker_id')}"]
        tags.append("stderr" if name.endswith(".err") else f"stdout {fields['pid']}")
    elif fields.get("component") == "job_driver":
        tags = ["driver"]
    elif (data := _DATA_LOG.fullmatch(name)) and not data["part"]:
        tags = ["data"]
    elif (train := _TRAIN_LOG.fullmatch(name)) and train["kind"] == "app":
        tags = [f"train {train['id']}"]
    return [f"{session} {tag}" for tag in tags]


def rule_for(path: str, actor_name: Callable[[], str]) -> Rule | None:
    """None for a file that repeats no other."""
    if not (place := ray.locate(path)):
        return None
    fields, name = ray.name_fields(path), place[1]
    component = str(fields.get("component"))
    if component == "worker" and name.endswith(".err") and actor_name() == "RayTrainWorker":
        # Train prints a line, and then logs it to stderr.
        return partial(_of_train, Where((f"stdout {fields['pid']}",)))
    if component == "job_driver":
        return _of_the_driver
    if component.startswith("serve_"):
        return partial(_of_serve, _serve_writer(name, fields))
    if data := _DATA_LOG.fullmatch(name):
        return partial(_of_data, ("data",) if data["part"] else ())
    if train := _TRAIN_LOG.fullmatch(name):
        others = (f"train {train['id']}",) if train["kind"] == "sys" else ()
        return partial(_of_train, Where((f"worker {train['id']}", *others)))
    return None


def actor_key(actor_name: str) -> str:
    """A replica's log has an underscore where its actor's name has a colon."""
    return actor_name.replace(":", "_")


def stamp_and_text(line: str) -> str:
    """All that a line of Serve's has in common with its JSON form."""
    head = _SERVE_HEAD.match(line)
    return f"{head[1]} {line[head.end() :]}" if head else line


def _of_the_driver(row: Row) -> Claim | None:
    lines = row.message.split("\n")
    if not (prefix := _LOCAL_WORKER.match(lines[0])):
        # With a logging configuration the driver adds no prefix.
        text, fields = _as_json(row)
        if not (worker := fields.get("worker_id")):
            return None
        return Claim(Where((f"worker {worker}",)), _spelled(text if row.extra else row.message))
    # A count also stands for the lines of other workers, which may be on other nodes.
    if not all(line.startswith(prefix[0]) and without_count(line) == line for line in lines):
        return None
    texts = [line[prefix.end() :] for line in lines]
    # A blank line has no text to lose, and any other blank would pass for its original.
    own = [(text,) for text in texts if text.strip() or row.extra]
    return Claim(Where((f"pid {prefix[1]}",)), own, in_any_order=True)


def _serve_writer(name: str, fields: Mapping[str, Any]) -> Where:
    if "pid" in fields:
        return Where((f"pid {fields['pid']}",))
    if "replica" not in fields:
        return Where(("stderr",), "ProxyActor")
    deployment = name.removeprefix("serve/replica_").rpartition("_")[0]
    return Where(("stderr",), f"ServeReplica_{deployment}")


def _of_serve(writer: Where, row: Row) -> Claim | None:
    """Its stderr is text, whatever its own file is."""
    message, fields = _as_json(row)
    if not fields:
        return Claim(writer, _spelled(message))
    if fields.get("log_to_stderr") is False:
        return None
    where = Where((f"worker {fields['worker_id']}",)) if "worker_id" in fields else writer
    return Claim(where._replace(by_stamp=True), _spelled(f"{fields.get('asctime')} {message}"))


def _of_data(main_log: tuple[str, ...], row: Row) -> Claim | None:
    """A driver's stderr has the whole line, and a worker's only the message."""
    if row.level == "debug" and not main_log:
        return None
    message, fields = _as_json(row)
    writer = f"worker {fields['worker_id']}" if "worker_id" in fields else "stderr"
    where, (first, *others) = Where((*main_log, "driver", writer)), message.split("\n")
    if head := _DATA_HEAD.match(first):
        spellings = first, first[head.end() :]
    else:
        source = f"{fields.get('levelname', (row.level or '').upper())} {fields.get('filename')}"
        spellings = f"{fields.get('asctime')}\t{source}:{fields.get('lineno')} -- {first}", first
    return Claim(where, [spellings, *((line,) for line in others)], in_any_order=True)


def _of_train(where: Where, row: Row) -> Claim:
    return Claim(where, _spelled(_as_json(row)[0]))


def _spelled(message: str) -> list[tuple[str, ...]]:
    return [(line,) for line in message.split("\n")]


def _as_json(row: Row) -> tuple[str, Mapping[str, Any]]:
    """The message with any trace, and the keys, whether or not the line has been parsed."""
    if row.extra and "fields" in row.extra:
        return with_details(row.message, row.extra), row.extra["fields"]
    if row.message.startswith('{"asctime"'):
        try:
            whole = orjson.loads(row.message)
            return with_details(str(whole["message"]), {"fields": whole}), whole
        except (ValueError, KeyError):
            pass
    return row.message, {}
