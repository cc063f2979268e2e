"""Spells a pattern of `re` so that the `regex` module, which can time out, reads it alike.

Left to itself, `regex` finds POSIX classes and fuzzy matching in what `re` takes literally, and
has other ideas of a word and a space.
"""

import importlib
import re
from collections.abc import Iterable
from typing import Any

_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "u": re.UNICODE}
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s\x1c-\x1f", "WORD": r"\p{L}\p{N}_"}
_ASCII_CLASSES = {"DIGIT": "0-9", "SPACE": r"\t-\r\x20", "WORD": "0-9A-Za-z_"}
_ANCHORS = {
    "AT_BEGINNING": "^",
    "AT_END": "$",
    "AT_BEGINNING_STRING": r"\A",
    "AT_END_STRING": r"\Z",
}
_REPEATS = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}
_FIXED = {"ANY": ".", "FAILURE": "(?!)", "NEGATE": "^"}


def respelled(pattern: re.Pattern[str], *, for_ascii: bool) -> str:
    """`for_ascii` gives a faster one, which is right for ASCII text only."""
    parsed = importlib.import_module("re._parser").parse(pattern.pattern, pattern.flags)
    names = {number: name for name, number in pattern.groupindex.items()}
    body = _Speller(names, for_ascii, bool(pattern.flags & re.ASCII)).sequence(parsed)
    # Version 1 has nested sets. It also has full case folding, which `re` has not.
    return f"(?V1{_letters(pattern.flags)})(?-f:{body})"


def _letters(flags: int) -> str:
    return "".join(letter for letter, flag in _FLAGS.items() if flags & flag)


def _character(code: int) -> str:
    return rf"\U{code:08x}"


class _Speller:
    def __init__(self, names: dict[int, str], for_ascii: bool, ascii_flag: bool) -> None:
        self._names = names
        self._for_ascii = for_ascii
        self._classes = _ASCII_CLASSES if ascii_flag else _CLASSES

    def sequence(self, items: Iterable[Any]) -> str:
        return "".join(
            self._simple(str(kind), value) or self._compound(str(kind), value)
            for kind, value in items
        )

    def _simple(self, kind: str, value: Any) -> str | None:
        match kind:
            case "LITERAL":
                return _character(value)
            case "NOT_LITERAL":
                return f"[^{_character(value)}]"
            case "RANGE":
                return "-".join(map(_character, value))
            case "CATEGORY":
                members = self._classes[str(value).rpartition("_")[2]]
                return f"[^{members}]" if "_NOT_" in str(value) else members
            case "AT":
                return _ANCHORS.get(str(value)) or self._boundary(str(value) == "AT_BOUNDARY")
            case "GROUPREF":
                return rf"\g<{value}>"
        return _FIXED.get(kind)

    def _boundary(self, wanted: bool) -> str:
        if self._for_ascii:
            return r"\b" if wanted else r"\B"
        word = f"[{self._classes['WORD']}]"
        after_word, elsewhere = "!=" if wanted else "=!"
        return f"(?-i:(?<={word})(?{after_word}{word})|(?<!{word})(?{elsewhere}{word}))"

    def _compound(self, kind: str, value: Any) -> str:
        match kind:
            case "IN":
                return f"[{self.sequence(value)}]"
            case "BRANCH":
                return f"(?:{'|'.join(map(self.sequence, value[1]))})"
            case "SUBPATTERN":
                return self._group(*value)
            case "ATOMIC_GROUP":
                return f"(?>{self.sequence(value)})"
            case "ASSERT" | "ASSERT_NOT":
                behind, sign = "<" if value[0] < 0 else "", "=" if kind == "ASSERT" else "!"
                return f"(?{behind}{sign}{self.sequence(value[1])})"
            case "GROUPREF_EXISTS":
                return f"(?({value[0]}){self.sequence(value[1])}|{self.sequence(value[2] or ())})"
        least, most, body = value
        most = "" if str(most) == "MAXREPEAT" else most
        return f"(?:{self.sequence(body)}){{{least},{most}}}{_REPEATS[kind]}"

    def _group(self, number: int | None, on: int, off: int, body: Any) -> str:
        if number:
            name = f"?P<{self._names[number]}>" if number in self._names else ""
            return f"({name}{self.sequence(body)})"
        has_type = on & (re.ASCII | re.UNICODE)
        inner = _Speller(self._names, self._for_ascii, bool(on & re.ASCII)) if has_type else self
        return f"(?{_letters(on)}-f{_letters(off)}:{inner.sequence(body)})"
