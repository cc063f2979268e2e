"""A part's result, as plain values and as Markdown."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Table:
    name: str  # of its place in the docs
    columns: dict[str, str]  # a format string for each heading
    rows: list[list[Any]] = field(default_factory=list)

    def add(self, *values: Any) -> None:
        """None is a cell with nothing measured."""
        self.rows.append(list(values))

    def markdown(self) -> str:
        forms = self.columns.values()
        rule = ["---" if form == "{}" else "--:" for form in forms]
        cells = (
            ["" if v is None else form.format(v) for form, v in zip(forms, row, strict=True)]
            for row in self.rows
        )
        return "".join(f"| {' | '.join(row)} |\n" for row in (self.columns, rule, *cells))
