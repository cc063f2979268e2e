"""Reads a line as a JSON object without changing any of its values."""

import json
import math
from itertools import chain
from typing import Any

import orjson
import stringzilla

# Back ends refuse much deeper values, so such a line stays text.
MAX_DEPTH = 30
# Whatever may stand before a number becomes a space, which tells a number from the digits of an id.
_AS_ZEROS = bytes.maketrans(b"-123456789:,[\t\r", b"0" * 10 + b" " * 5)
_BEYOND_64_BITS = b" " + b"0" * 20


def all_begin_with_a_brace(joined: str, count: int) -> bool:
    """Of that many lines, each after a newline."""
    return joined.startswith("\n{") and stringzilla.count(joined, "\n{") == count


def load_objects(lines: dict[int, str]) -> dict[int, dict[str, Any]]:
    """Of lines that start with a brace, those that are JSON objects."""
    try:
        objects = dict(zip(lines, map(orjson.loads, lines.values()), strict=True))
    except orjson.JSONDecodeError:
        objects = {index: _load(line) for index, line in lines.items()}
    text = "".join(lines.values())
    if _may_hold_huge_integer(text):
        huge = (index for index, line in lines.items() if _may_hold_huge_integer(line))
        objects |= {index: _load_exactly(lines[index]) for index in huge}
    may_nest = "[" in text or stringzilla.count(text, "{") > len(lines)
    if may_nest and _any_nests(objects):
        for index, line in lines.items():
            if line.count("[") + line.count("{") > MAX_DEPTH and _too_deep(objects[index] or {}):
                objects[index] = None
    if all(objects.values()):
        return objects
    return {index: value for index, value in objects.items() if value}


def _any_nests(objects: dict[int, Any]) -> bool:
    values = chain.from_iterable(map(dict.values, filter(None, objects.values())))
    return not set(map(type, values)).isdisjoint((dict, list))


def _may_hold_huge_integer(text: str) -> bool:
    """orjson would round one to a float."""
    zeros = stringzilla.translate(text.encode(), _AS_ZEROS)
    return bool(stringzilla.contains(zeros, _BEYOND_64_BITS))


def _load(line: str) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return _load_exactly(line)


def _load_exactly(line: str) -> Any:
    """Numbers that JSON readers would refuse or round become strings."""
    try:
        value = _EXACT.decode(line)
        orjson.dumps(value)  # refuses half a surrogate pair
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        return None
    return value


def _integer(text: str) -> int | str:
    return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**64 else text


def _float(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text


_EXACT = json.JSONDecoder(parse_int=_integer, parse_float=_float, parse_constant=str)


def _too_deep(value: dict[str, Any]) -> bool:
    layer: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = chain(*(each.values() if isinstance(each, dict) else each for each in layer))
        layer = [child for child in children if isinstance(child, dict | list)]
    return bool(layer)
