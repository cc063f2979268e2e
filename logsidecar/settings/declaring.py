"""A setting is declared once, as a field of a dataclass."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Setting:
    name: str
    parse: Callable[[str], Any]
    default: str
    help: str
    secret: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.lower().replace("_", "-")

    def default_value(self) -> Any:
        return self.parse(self.default) if self.default else None


def setting(parse: Callable[[str], Any], default: str, help: str) -> Any:
    return field(metadata={"setting": (parse, default, help)})


def option(parse: Callable[[str], Any], help: str, default: str = "", secret: bool = False) -> Any:
    """Of a sink. It is None where it is not set, as each back end has its own defaults."""
    return field(default=None, metadata={"setting": (parse, default, help, secret)})


def declared(settings: type) -> dict[str, Setting]:
    named = ((each.name.upper(), each.metadata) for each in fields(settings))
    return {name: Setting(name, *about["setting"]) for name, about in named if about}
