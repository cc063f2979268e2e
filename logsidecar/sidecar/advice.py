"""Warns of what, around the sidecar, keeps it from doing what the user expects."""

import asyncio
import logging
import math
import os
import time

from logsidecar import ray
from logsidecar.concurrency import on_disk_thread
from logsidecar.rotation import ray_pipes
from logsidecar.settings import STATE_DIR_NAME, Settings
from logsidecar.streams import Store
from logsidecar.streams.format import DATABASE
from logsidecar.streams.state import lock

log = logging.getLogger(__name__)

_POLL_S = 2
_LONGEST_PAUSE_S = 60
USE_SEND = "`logsidecar send --sink URL` sends all that it holds, archive included"


def warn_of_another_state(settings: Settings) -> None:
    """What one sidecar has cut is known only to its own state."""
    usual = settings.dir / STATE_DIR_NAME
    if settings.state_dir != usual and os.path.exists(usual / DATABASE):
        other = f"another sidecar has kept state in {usual}"
    elif not settings.rotate_bytes and lock.is_being_rotated(settings.dir):
        other = f"another sidecar is rotating {settings.dir}"
    else:
        return
    log.warning("%s, and this run cannot see what that one has cut; %s", other, USE_SEND)


def tell_of_the_wait(settings: Settings, other: lock.AlreadyRunning) -> None:
    log.info("%s; the command runs regardless, and this takes over if that ends", other.fact)
    for sink in settings.sinks:
        if sink.scheme != "stdout":
            message = "until then only that one's sinks get its output; for %s, give another DIR"
            log.warning(message, sink.shown_url)


async def watch_rays_rotation(store: Store) -> None:
    """Ray usually starts later, and from another container its pipes show only by a backup."""
    root, known = store.settings.dir, set[str]()
    look_at, pause_s = math.inf, _POLL_S
    while not store.settings.once:
        paths = (f"{root}/{each}/_" for each in store.discovery.directories)
        sessions = {place[0] for place in map(ray.locate, paths) if place}
        if sessions - known:
            look_at, pause_s = 0, _POLL_S
        known = sessions
        if time.monotonic() >= look_at:
            is_told = await warn_of_rays_rotation(store.settings)
            look_at = math.inf if is_told else time.monotonic() + pause_s
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        await asyncio.sleep(_POLL_S)


async def warn_of_rays_rotation(settings: Settings) -> bool:
    """False if it cannot be told yet."""

    def find_out() -> ray_pipes.Verdict | None:
        session = ray_pipes.newest_session(settings.dir)
        return ray_pipes.of_session(session) if session else None

    verdict = await on_disk_thread(find_out)
    tell(verdict)
    return verdict is not None and verdict.kind != "note"


def tell(verdict: ray_pipes.Verdict | None) -> None:
    if verdict and verdict.kind in ("warning", "failure"):
        log.warning("%s; %s", verdict.text, verdict.fix)
