"""Puts results into the page on performance, each table between its pair of comments."""

import re

from benchmarks import chart
from benchmarks.process import REPOSITORY
from benchmarks.table import Table

PAGE = REPOSITORY / "docs" / "performance.md"


def with_table(page: str, table: Table) -> str:
    place = re.compile(rf"(<!-- {table.name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = place.subn(lambda match: f"{match[1]}\n{table.markdown()}\n{match[2]}", page)
    if count != 1:
        raise LookupError(f"{PAGE.name} needs one <!-- {table.name} -->, and has {count}")
    return page


def update(table: Table) -> None:
    PAGE.write_text(with_table(PAGE.read_text(), table))
    if table.name == "forwarding":
        PAGE.with_suffix(".svg").write_text(chart.bars(table))
