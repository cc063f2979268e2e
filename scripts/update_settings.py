"""Rewrites the tables of settings.md from the code."""

import re
from pathlib import Path

from logsidecar.settings.model import SETTINGS
from logsidecar.settings.sink_options import SINK_OPTIONS


def table(heading, settings):
    rows = [f"| {heading} | Default | Meaning |", "|---|---|---|"]
    for each in settings:
        rows.append(f"| `{each.name}` | {each.default and f'`{each.default}`'} | {each.help} |")
    return "\n".join(rows) + "\n"


def with_current_tables(manual):
    for heading, settings in (("Setting", SETTINGS), ("Option", SINK_OPTIONS)):
        before, after = re.split(rf"^\| {heading} \|.*\n(?:\|.*\n)*", manual, flags=re.MULTILINE)
        manual = before + table(heading, settings.values()) + after
    return manual


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "docs/settings.md"
    path.write_text(with_current_tables(path.read_text()))
