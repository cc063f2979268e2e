"""Masks secrets in text and in the fields of records."""

import re
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import Any

import stringzilla

from logsidecar.records import hints, json_lines
from logsidecar.records.encoding import dumps
from logsidecar.records.model import Records
from logsidecar.records.patterns import GaveUp, UserPattern
from logsidecar.settings import SinkSettings

MASK = "[REDACTED]"

_SECRET_NAME = (
    r"secret_?access_?key|session_?token|account_?key|shared_?access_?key|client_?secret"
    r"|api[_-]?key|access_token|auth_token|private_key|password|passwd"
)
_ASSIGNED = r"""\\?["']?[ \t]{0,8}[=:][ \t]{0,8}"""
_VALUE = r"""(?:(?<=["'])[^"'\\\r\n]+|[^\s"'\\&;,]+)"""
# Raw text may have a colour between a word and its value.
_SPACE = r"(?:[ \t]|%20|\x1b\[[\d;]{0,16}m){1,8}"
# A tokenizer's settings and a model's counts are named like tokens too.
_OF_A_MODEL = "bos eos pad unk sep cls mask per next last first max new num start end stop special"
_OF_A_MODEL += " eot image video audio padding"
_TOKEN = "token" + "".join(f"(?<!(?<![a-z]){word}.token)" for word in _OF_A_MODEL.split())
_QUOTE = r"""(?>(?:\\?["'])?)"""
_NO_SECRET = (
    r"(?![<\[({]|(?:-?\d{1,9}+(?>(?:\.\d++)?)[mun]?s?|none|null|true|false)"
    r"""(?![^\s"'\\&;,)}\]]))"""
)
_NAMED_TOKEN = (
    rf"(?i)((?:(?:(?<=[a-z0-9][_-])|(?-i:(?<=[a-z])(?=Token))){_TOKEN}|secret|secret_key)"
    rf"(?:_?\d{{1,3}}|_read|_write|){_ASSIGNED}{_QUOTE}){_NO_SECRET}{_VALUE}"
    rf"|((?:{_TOKEN}|(?-i:(?<=[A-Z])_KEY)){_ASSIGNED}{_QUOTE}){_NO_SECRET}"
    # These names are as often harmless, so the value must be long or hold a digit.
    r"(?=[\w.~+/=-]{16}|[a-z_.~+/=-]{0,15}+\d)[\w.~+/=-]{8,}+"
)
_MAY_NAME_ONE = re.compile(r"(?i)token|secret|key")
_TO_ITS_VALUE = rf"""(?:=|[ \t]{{1,8}}|\\?["'], ?\\?["']){_QUOTE}"""
_FLAG = (
    r"(?i)(--(?:\w[\w-]{0,40}?[_-]|)"
    rf"(?:(?:password|passwd|secret|(?:api|access|secret|wandb)[_-]?key){_TO_ITS_VALUE}"
    rf"|{_TOKEN}{_TO_ITS_VALUE}{_NO_SECRET}))(?!-){_VALUE}"
)
_KEY = (
    r"()(?:(?<![\w-])|(?<=\\[nt])|(?<=%\w\w))"
    r"(?:(?:hf|gh[pousr])_[A-Za-z0-9]{20,}+|github_pat_\w{20,}+"
    # A pod's name may begin so too, but is in lower case and has short words.
    r"|sk-(?=[a-z0-9_-]{0,40}+[A-Z]|(?:[a-z0-9]{1,12}+-){0,3}\w{16})[\w-]{16,}+)"
)
# (hints, pattern). A pattern runs only on text that holds one of its hints in lower case, and
# its group is kept.
_BUILT_IN = (
    (("bearer",), rf"(?i)(bearer{_SPACE})[\w.~+/=-]+"),
    (("authorization",), rf"""(?i)(authorization{_ASSIGNED}\\?["']?(?:basic|token) )[\w+/=.-]+"""),
    (("@",), r"(://[^\s:/@]{0,256}+:)[^\s/]{1,512}(?=@)"),
    (("akia", "asia"), r"()(?:AKIA|ASIA)[A-Z0-9]{16}"),
    (("aiza", "ya29."), r"()(?:AIza[\w-]{35}|ya29\.[\w.-]{20,})"),
    (
        ("sig=", "signature=", "-token="),
        r"(?i)([?&;](?:sig|[\w-]{0,9}signature|x-amz-security-token)=)[^\s&\"']+",
    ),
    (
        ("private key-----",),
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[A-Za-z0-9+/=\r\n]|\\[rn])+(?<![\r\n])",
    ),
    (
        ("key", "token", "secret", "passw"),
        rf"""(?i)((?:{_SECRET_NAME}){_ASSIGNED}(?:\\?["'])?){_VALUE}""",
    ),
    (("token", "secret", "_key"), _NAMED_TOKEN),
    (("-passw", "-secret", "key", "token"), _FLAG),
    (("hf_", *(f"gh{kind}_" for kind in "pousr"), "github_pat_", "sk-"), _KEY),
)
_KEYS_END = (
    r"(?m)^(?:[A-Za-z0-9+/=]+\n)+"
    r"(?=-----END [A-Z ]{0,20}PRIVATE KEY-----)"
)
# No rule looks at a name that goes on after these, as the `tokens` of a model's every line do.
_NAME_ENDINGS = {word: re.compile(word.encode() + rb"(?![a-z])") for word in ("key", "token")}
_HINTS = tuple({hint for own, _ in _BUILT_IN for hint in own} - _NAME_ENDINGS.keys())
_TO_LOWER = bytes(range(256)).lower()
_LIKE_ASCII = {"\N{KELVIN SIGN}": "k", "\N{LATIN SMALL LETTER LONG S}": "s"}  # if case is ignored


class Redactor:
    def __init__(self, built_in: bool, pattern: UserPattern | None) -> None:
        rules = _BUILT_IN if built_in else ()
        self._built_in = [(hint, re.compile(regex)) for own, regex in rules for hint in own]
        self._secret_name = re.compile(rf"(?i)(?:{_SECRET_NAME})$" if built_in else "(?!)")
        self._pattern = pattern

    @property
    def has_pattern(self) -> bool:
        return bool(self._pattern)

    def text(self, text: str) -> str:
        return self._by_pattern(_by_rules(text, self._built_in))

    def lines(self, text: str) -> str:
        """For many lines at once. If a few are too much for the pattern, only those are lost."""
        text = _by_rules(text, self._built_in)
        try:
            return self._pattern.sub(_mask_unless_empty, text) if self._pattern else text
        except GaveUp:
            lines = text.split("\n")
        # The pattern still has to see the rest as a whole, as a secret may span lines.
        rest = "\n".join(MASK if self._gives_up(line) else line for line in lines)
        masked = self._by_pattern(rest)
        return f"{MASK}\n" if masked == MASK and text.endswith("\n") else masked

    def safe_apart(self, lines: list[str]) -> list[str]:
        """Those of some lines that hold no part of a longer secret, which may begin before them."""
        text = "\n".join(lines)
        together = set(self.lines(text).split("\n"))
        # A key is sought in the text as it was, since the user's pattern may mask a part of it.
        of_keys = "".join(re.findall(_KEYS_END, text)).split() if self._built_in else []
        # A pattern with ^ or $ may match a line only when it is alone.
        return [e for e in lines if e not in of_keys and together & {e, self.text(e)}]

    def value(self, value: Any) -> Any:
        """Masks within a JSON value, and all of what a key names as a secret."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                self.text(key): MASK if self._names_a_secret(key, item) else self.value(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            pairs = pairwise([None, *value])
            return [MASK if self._is_its_flag(*pair) else self.value(pair[1]) for pair in pairs]
        if self._pattern and type(value) in (int, float) and self.text(str(value)) != str(value):
            return MASK
        return value

    def redact(self, records: Records, keep_json: bool = False) -> None:
        # A whole JSON line is masked value by value, so that it stays JSON and no escape hides one.
        objects = _take_objects(records) if keep_json else {}
        for index in self._suspects(records.messages):
            records.messages[index] = _by_rules(records.messages[index], self._built_in)
        if self._pattern:
            records.messages = list(map(self._by_pattern, records.messages))
        for index, fields in objects.items():
            records.messages[index] = dumps(self.value(fields)).decode()
        extras = list(records.extras.values())
        if not self._pattern:
            extras = [
                extras[at] for at in self._suspects([dumps(each).decode() for each in extras])
            ]
        for extra in extras:
            for key in extra.keys() - {"part", "continued", "notice"}:
                extra[key] = self.value(extra[key])

    def _suspects(self, texts: list[str]) -> set[int]:
        """The indexes of the texts in which a built-in rule may find something."""
        if not (self._built_in and texts):
            return set()
        joined = "\n".join(texts)
        for other, letter in _LIKE_ASCII.items():
            if other in joined:
                joined = joined.replace(other, letter)
        lower = stringzilla.translate(hints.as_ascii(joined), _TO_LOWER)
        found = list(hints.positions(lower, _HINTS))
        for word, at_the_end in _NAME_ENDINGS.items():
            if stringzilla.contains(lower, word):
                found += [match.start() for match in at_the_end.finditer(lower)]
        stops = list(accumulate(len(text) + 1 for text in texts)) if found else []
        return {bisect_right(stops, position) for position in found}

    def _names_a_secret(self, key: str, item: object) -> bool:
        if self._secret_name.search(key):
            return True
        if not (self._built_in and isinstance(item, str) and _MAY_NAME_ONE.search(key)):
            return False
        match = re.search(_NAMED_TOKEN, f"{key}={item[:200]}")
        return bool(match and match.start() < len(key))

    def _is_its_flag(self, before: object, item: object) -> bool:
        """In a command's arguments."""
        is_flag = self._built_in and isinstance(before, str) and before.startswith("--")
        return bool(is_flag and isinstance(item, str) and re.match(_FLAG, f"{before} {item}"))

    def _gives_up(self, text: str) -> bool:
        try:
            if self._pattern:
                self._pattern.sub(_mask_unless_empty, text)
        except GaveUp:
            return True
        return False

    def _by_pattern(self, text: str) -> str:
        try:
            return self._pattern.sub(_mask_unless_empty, text) if self._pattern else text
        except GaveUp:
            return MASK


def _take_objects(records: Records) -> dict[int, dict[str, Any]]:
    lines = enumerate(records.messages)
    objects = json_lines.load_objects({at: line for at, line in lines if line.lstrip()[:1] == "{"})
    for index in objects:
        records.messages[index] = ""
    return objects


def _by_rules(text: str, rules: list[tuple[str, re.Pattern[str]]]) -> str:
    lower = text.lower()
    for hint, pattern in rules:
        if hint in lower:
            text = pattern.sub(_mask_after_name, text)
    return text


def _mask_after_name(match: re.Match[str]) -> str:
    return match[match.lastindex or 0] + MASK


def _mask_unless_empty(match: re.Match[str]) -> str:
    return MASK if match[0] else ""


def redactor(sink: SinkSettings) -> Redactor | None:
    built_in, chosen = bool(sink.options.redact), sink.options.redact_pattern
    pattern = chosen and UserPattern(chosen, sink.variable("REDACT_PATTERN"), "is masked whole")
    return Redactor(built_in, pattern) if built_in or pattern else None
