"""Which files may be changed, when they are cut, and how."""

import os
import time
from typing import Literal

from logsidecar import ray
from logsidecar.rotation.syscalls import Abilities
from logsidecar.settings import Settings
from logsidecar.streams import Stream
from logsidecar.units import MIB, NS_PER_S

Method = Literal["collapse", "punch", "truncate"]

_JOB_DRIVER_FACTOR = 10
# Ray's log monitor needs a moment to find a new file, and would read a hole as NULs.
_NEW_FILE_GRACE_S = 2


def role(settings: Settings, stream: Stream) -> ray.Role | None:
    return ray.role(os.path.join(settings.dir, stream.file))


def may_cut(settings: Settings, stream: Stream) -> bool:
    return why_not_cut(settings, stream) is None


def why_not_cut(settings: Settings, stream: Stream) -> str | None:
    """Only logs are changed: a file that is merely named like one is left alone."""
    if not settings.rotate_bytes:
        return "ROTATE_BYTES is 0"
    if stream.past_backup:
        return "it is another rotator's backup"
    if stream.direct or (stream.text and stream.written) or role(settings, stream) is not None:
        return None
    return "not written to since logsidecar first ran here" if stream.text else "not text"


def may_remove(settings: Settings, stream: Stream) -> bool:
    """Once it is finished. `ray job logs` needs a job's file for as long as Ray runs."""
    kind = role(settings, stream)
    if not settings.rotate_bytes or kind is ray.Role.JOB_DRIVER or stream.past_backup:
        return False
    return stream.direct or kind is not None or (settings.remove_finished and stream.text)


def choose_method(settings: Settings, stream: Stream, abilities: Abilities) -> Method:
    """The one that is asked for if it can work, or else the best that does."""
    kind = role(settings, stream)
    if stream.presized:
        return "punch"  # a writer that has mapped its file dies if the file shrinks
    shrinks_cleanly = abilities.collapse and stream.appends
    if settings.rotate_method == "truncate" or not abilities.punch:
        return "truncate"
    if settings.rotate_method != "auto":
        return "collapse" if settings.rotate_method == "collapse" and shrinks_cleanly else "punch"
    # A hole harms Ray's readers of a job's log, but a writer without O_APPEND leaves one anyway.
    if kind is ray.Role.JOB_DRIVER and stream.appends:
        return "collapse" if abilities.collapse else "truncate"
    return "collapse" if shrinks_cleanly and kind is not ray.Role.FOLLOWED else "punch"


def limit(settings: Settings, stream: Stream) -> int:
    is_job_driver = role(settings, stream) is ray.Role.JOB_DRIVER
    return settings.rotate_bytes * (_JOB_DRIVER_FACTOR if is_job_driver else 1)


def slack(limit: int) -> int:
    """A cut begins this far short of the limit, as the writer does not wait for it."""
    return min(limit // 8, 8 * MIB)


def kept(limit: int) -> int:
    """What a punch at the limit leaves in place."""
    return limit - 2 * slack(limit)


def is_too_new(settings: Settings, stream: Stream) -> bool:
    recent = stream.found_at and time.monotonic() - stream.found_at < _NEW_FILE_GRACE_S
    return bool(recent) and role(settings, stream) is ray.Role.FOLLOWED


def idle_s(stream: Stream) -> float:
    """By either clock, as a cut touches the time stamp and a first look counts as growth."""
    unseen_s = time.monotonic() - max(stream.grew_at, stream.found_at)
    untouched_s = (time.time_ns() - stream.mtime_ns) / NS_PER_S
    return max(unseen_s, untouched_s) if stream.grew_at or stream.found_at else untouched_s
