"""The settings by which a sidecar made records, so that the same can be made of its uploads."""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from logsidecar.settings import Settings
from logsidecar.settings.model import SETTINGS

_NAMES = ("PARSE", "MULTILINE", "TIMEZONE")


def reading_settings(settings: Settings) -> dict[str, str]:
    """As a user would give them."""
    chosen = {"PARSE": settings.parse, "MULTILINE": settings.multiline}
    texts = {name: v.pattern if isinstance(v, re.Pattern) else v for name, v in chosen.items()}
    zone = str(settings.timezone or _own_zone())
    return texts | {"TIMEZONE": re.sub(r"^UTC(?=[+-])", "", zone)}


def with_reading_settings(settings: Settings, texts: Mapping[str, Any]) -> Settings:
    """What the user has given wins."""
    parsed = {}
    for name in _NAMES:
        if (text := texts.get(name)) and not settings.is_given(name):
            with contextlib.suppress(ValueError):
                parsed[name.lower()] = SETTINGS[name].parse(str(text))
    return replace(settings, **parsed)


def _own_zone() -> str:
    if not (time.timezone or time.daylight):
        return "UTC"
    named = os.getenv("TZ") or os.path.realpath("/etc/localtime")
    return named.removeprefix(":").rpartition("zoneinfo/")[2]
