"""Makes the manual's pictures from what the commands really print.

python scripts/make_picture.py [DIRECTORY]
"""

import contextlib
import io
import os
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

LOGSIDECAR = (sys.executable, "-m", "logsidecar")
COLUMNS = 96
PICTURES = {
    "why.svg": ("why",),
    "commands.svg": ("logs --errors", "logs --grep shard --tail 1", "status"),
}
# Workers that log a great deal: two outlive bad input, one crashes, and one never gets going.
WORKER = """\
import ctypes, faulthandler, logging, random, sys

def load(step):
    raise ValueError(f"shard {step // 100} has no labels")

def all_reduce():
    ctypes.string_at(0)

faulthandler.enable()
if sys.argv[1] == "evaluator":
    print("loading the checkpoint")
    open("model.pt")
logging.basicConfig(level="INFO", format="%(asctime)s %(levelname)s %(message)s")
for step in range(1, 60_000):
    logging.info("step %d loss %.4f", step, random.random())
    if sys.argv[1] == "loader" and step % 9000 == 0:
        try:
            load(step)
        except ValueError:
            logging.exception("skipping a batch")
if sys.argv[1] == "trainer":
    all_reduce()
"""
# Rich's own frame loads its font from the web.
FRAME = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, "DejaVu Sans Mono", Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def on_a_terminal(arguments: list[str], environment: dict[str, str]) -> str:
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*LOGSIDECAR, *arguments], env=environment, stdout=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def run_workers(scratch: Path, environment: dict[str, str]) -> None:
    (scratch / "train.py").write_text(WORKER)
    for name in ("loader", "loader", "trainer", *["evaluator"] * 3):
        command = [*LOGSIDECAR, "exec", "logs", name, "--", sys.executable, "train.py", name]
        subprocess.run(command, env=environment, cwd=scratch, check=False)


def draw(target: Path, commands: tuple[str, ...], environment: dict[str, str]) -> None:
    console = Console(record=True, width=COLUMNS, file=io.StringIO(), color_system="truecolor")
    for line in commands:
        console.print(f"[green]$[/] [bold]logsidecar {line}[/]", highlight=False)
        console.print(Text.from_ansi(on_a_terminal(line.split(), environment).rstrip()))
        console.print(end="" if line == commands[-1] else "\n")
    target.write_text(console.export_svg(title="", theme=MONOKAI, code_format=FRAME, unique_id="t"))


def main() -> None:
    directory = Path(*sys.argv[1:2] or [Path(__file__).parents[1], "docs"])
    with tempfile.TemporaryDirectory(prefix="job-") as scratch:
        environment = {
            "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
            "TERM": "xterm",
            "COLUMNS": str(COLUMNS),
            "LOGSIDECAR_DIR": f"{scratch}/logs",
            "LOGSIDECAR_ROTATE_BYTES": "1MiB",
            "LOGSIDECAR_SINK": f"file://{scratch}/warnings.ndjson",
            "LOGSIDECAR_SINK__LEVEL": "warning",
        }
        with subprocess.Popen([*LOGSIDECAR, "run"], env=environment) as sidecar:
            try:
                run_workers(Path(scratch), environment)
                time.sleep(3)  # for the sink to catch up
                for name, commands in PICTURES.items():
                    draw(directory / name, commands, environment)
            finally:
                sidecar.terminate()


if __name__ == "__main__":
    main()
