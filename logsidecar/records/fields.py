"""What a file's name says about all of its records."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from logsidecar import ray
from logsidecar.globs import without_backup_number
from logsidecar.names import StreamName, readable_name

_IOSTREAMS = {"out": "stdout", "err": "stderr"}
_WITH_A_LETTER = r"[^-A-Za-z]*[A-Za-z][^-]*"
# NAME and host may both hold dashes, so they can be told apart only when neither does.
_DIRECT_FILE = re.compile(
    rf"(?:(?P<name>[^-]+)-(?P<host>{_WITH_A_LETTER})|.+-{_WITH_A_LETTER}(?:-[0-9]{{1,3}})?)"
    r"-(?P<pid>[1-9][0-9]{0,6})\.(?:out|err)"
)


def stream_fields(stream: StreamName) -> dict[str, Any]:
    return dict(_stream_fields(stream))


@lru_cache(maxsize=512)
def default_host(stream: StreamName) -> Mapping[str, str]:
    """For where neither the name nor a label gives one. A name can rule the stream's host out."""
    name = _base_name(stream.file)
    is_direct = _DIRECT_FILE.fullmatch(name) and not ray.name_fields(stream.first_path)
    is_anothers = is_direct and f"-{stream.host}-" not in name
    return {"host": readable_name(stream.host)} if stream.host and not is_anothers else {}


def names_its_host(file: str) -> bool:
    return "host" in _direct_file_fields(_base_name(file))


def _base_name(file: str) -> str:
    return without_backup_number(file).rpartition("/")[2]


@lru_cache(maxsize=512)
def _stream_fields(stream: StreamName) -> dict[str, Any]:
    file = readable_name(stream.file)
    name = _base_name(file)
    fields: dict[str, Any] = {"file": file, "stream": stream.id}
    fields |= ray.name_fields(f"{readable_name(stream.root)}/{file}") or _direct_file_fields(name)
    if iostream := _IOSTREAMS.get(name.rpartition(".")[2]):
        fields["iostream"] = iostream
    return fields


def _direct_file_fields(name: str) -> dict[str, Any]:
    match = _DIRECT_FILE.fullmatch(name)
    if match is None:
        return {}
    known = {key: value for key, value in match.groupdict().items() if value}
    return known | {"pid": int(match["pid"])}
