"""Runs the parts one after another, and prints their tables."""

import dataclasses
import importlib
import json
import os
import platform
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks import docs, peers
from benchmarks.bench import Bench, Skipped
from benchmarks.process import Failed
from benchmarks.table import Table

PARTS = (
    *("forwarding", "trickle", "options", "sinks", "loki_bytes", "distant", "start", "idle"),
    *("writer", "ray_print", "rotation", "capacity", "scaling"),
)


def _conditions(bench: Bench) -> Table:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    filesystems = {point: kind for _, point, kind, *_ in mounts}
    point = next(str(each) for each in bench.root.parents if str(each) in filesystems)
    table = Table("conditions", {"Conditions": "{}", "": "{}"})
    cores = f"{len(os.sched_getaffinity(0))} cores of {(processor or [platform.machine()])[0]}"
    table.add("Machine", f"{cores}, Linux {platform.release().split('-')[0]}, {filesystems[point]}")
    table.add("Programs", ", ".join([f"Python {platform.python_version()}", *peers.versions()]))
    table.add("Scale", f"{bench.scale:g}")
    table.add("Load average before the run", f"{os.getloadavg()[0]:.1f}")
    return table


@click.command(epilog=f"Parts: {', '.join(PARTS)}. FLUENT_BIT names Fluent Bit's executable.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS), metavar="[PART]...")
@click.option(
    "--scale",
    type=click.FloatRange(0, 10, min_open=True),
    default=1.0,
    help="Multiplies line counts, file counts and durations.",
)
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    default="/var/tmp",
    show_default=True,
    help="Where to make the files, on the filesystem to measure. It needs 10 GB.",
)
@click.option(
    "--json", "json_path", type=click.Path(path_type=Path), help="Also write the results here."
)
@click.option("--update-docs", is_flag=True, help="Put the results into docs/performance.md.")
def main(
    parts: tuple[str, ...], scale: float, directory: str, json_path: Path | None, update_docs: bool
) -> None:
    """Measure logsidecar and its peers. All parts take about 20 minutes, on Linux."""
    results: dict[str, object] = {}
    failed = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up

    def report(table: Table) -> None:
        click.echo(table.markdown())
        results[table.name] = dataclasses.asdict(table)
        if json_path:
            json_path.write_text(json.dumps(results, indent=1))
        if update_docs:
            docs.update(table)

    with tempfile.TemporaryDirectory(prefix="logsidecar-benchmark-", dir=directory) as root:
        bench = Bench(Path(root), scale)
        report(_conditions(bench))
        for part in parts or PARTS:
            started = time.monotonic()
            try:
                for table in importlib.import_module(f"benchmarks.parts.{part}").measure(bench):
                    report(table)
                click.echo(f"{part} took {time.monotonic() - started:.0f} s\n", err=True)
            except Skipped as reason:
                click.echo(f"{part} is skipped: {reason}\n", err=True)
            except Failed as reason:
                click.echo(f"{part} failed: {reason}\n", err=True)
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
