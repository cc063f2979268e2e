"""The command line: one module a command, each with a `command`. Parsing and printing only."""

import gc
import signal
import sys

_HELD_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def main(args: list[str] | None = None, prog_name: str | None = None) -> None:
    """Holds the signals that stop `run` until its thread takes them, so that each gets a drain.

    That comes before any import, as imports take seconds under a pod's CPU limit. A SIGTERM in
    that time would kill the process or, in a container's first one, be dropped. The image holds
    SIGTERM even earlier, so the other commands let it go.
    """
    is_run = (sys.argv[1:] if args is None else args)[:1] == ["run"]
    signal.pthread_sigmask(signal.SIG_BLOCK if is_run else signal.SIG_UNBLOCK, _HELD_SIGNALS)
    if is_run:  # imports and batches make many objects, and cycles only when they fail
        gc.set_threshold(50_000)

    from logsidecar.cli.group import group

    group(args, prog_name)
