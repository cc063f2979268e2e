"""The settings in force and the findings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from logsidecar.inspection.checks import Finding
from logsidecar.inspection.terminal import Terminal, plain, table
from logsidecar.settings.model import Given

_STYLES = {"ok": "green", "note": "dim", "warning": "yellow", "failure": "alarm"}


def check_lines(
    given: Sequence[Given], findings: Mapping[str, Sequence[Finding]], terminal: Terminal
) -> Iterator[str]:
    for subject, found in findings.items():
        if found or subject == "settings":
            yield terminal.paint(subject.capitalize(), "bold")
        if subject == "settings":
            yield from _settings(given, terminal)
        for verdict, text, fix in found:
            yield f"  {terminal.paint(f'{verdict:8}', _STYLES[verdict])} {plain(text)}"
            if fix:
                yield f"{'':11}{'' if verdict == 'note' else 'fix: '}{plain(fix)}"
    verdicts = [finding.verdict for found in findings.values() for finding in found]
    counts = {verdict: verdicts.count(verdict) for verdict in ("failure", "warning")}
    summary = ", ".join(f"{n} {name}{'s' * (n != 1)}" for name, n in counts.items())
    yield terminal.paint(summary, "alarm" if counts["failure"] else "bold")


def _settings(given: Sequence[Given], terminal: Terminal) -> Iterator[str]:
    shown = [each for each in given if each.shown]
    rows = [(f"  {each.origin:8} {each.variable}", plain(each.shown)) for each in shown]
    for each, line in zip(shown, table(rows, "<<"), strict=True):
        yield terminal.paint(line, "dim" if each.origin == "default" else "")


def check_document(
    given: Sequence[Given], findings: Mapping[str, Sequence[Finding]]
) -> dict[str, Any]:
    rows = [
        {"subject": subject, "verdict": verdict, "text": plain(text), "fix": plain(fix) or None}
        for subject, found in findings.items()
        for verdict, text, fix in found
    ]
    return {
        "ok": all(row["verdict"] != "failure" for row in rows),
        "settings": {each.variable: {"value": each.shown, "from": each.origin} for each in given},
        "findings": rows,
    }
