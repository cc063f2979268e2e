"""The progress bar of `--once`."""

import contextlib
import os
from collections.abc import Callable, Iterator

from logsidecar.messages import StderrHandler
from logsidecar.settings import Settings

# Is told each sink's lag in bytes.
ShowProgress = Callable[[dict[str, int]], None]


@contextlib.contextmanager
def progress_bar(settings: Settings, messages: StderrHandler) -> Iterator[ShowProgress]:
    """It stays away from a terminal that records are printed on."""
    shares_terminal = os.isatty(1) and any(s.url.startswith("stdout") for s in settings.sinks)
    if not (settings.once and os.isatty(2)) or shares_terminal:
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = "{task.description}", BarColumn(), DownloadColumn(True), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    totals: dict[str, int] = {}
    tasks = {sink.name: bar.add_task(f"sink {sink.name}") for sink in settings.sinks}

    def show(lags: dict[str, int]) -> None:
        for name, size in lags.items():
            total = totals.setdefault(name, size)
            bar.update(tasks[name], total=total, completed=total - size)

    plain_write = messages.write
    with bar:
        messages.write = lambda text: bar.console.out(text, end="", highlight=False)
        try:
            yield show
        finally:
            messages.write = plain_write
