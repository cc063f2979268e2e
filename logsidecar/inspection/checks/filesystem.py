"""Whether the directories can be used, and which cuts work in them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from logsidecar.inspection.checks import Finding
from logsidecar.rotation.filesystems import probe
from logsidecar.rotation.syscalls import Abilities
from logsidecar.settings import PREFIX, Settings
from logsidecar.streams.files import nearest
from logsidecar.streams.mounts import is_gvisor
from logsidecar.streams.state.lock import running_owner
from logsidecar.units import format_size


def try_cuts(settings: Settings) -> Abilities | OSError:
    """On a scratch file that has no name, on DIR's filesystem."""
    try:
        return probe(nearest(settings.dir), nearest(settings.state_dir))
    except OSError as error:
        return error


def check_filesystem(settings: Settings, tried: Abilities | OSError) -> Iterator[Finding]:
    yield _directory(settings.dir)
    yield from _state_directory(settings)
    if not settings.rotate_bytes:
        yield Finding("note", "ROTATE_BYTES is 0, so no file is cut and nothing bounds them")
    elif isinstance(tried, OSError):
        text = f"cannot try the cuts on a scratch file in {settings.dir}: {tried.strerror}"
        fix = f"let uid {os.geteuid()} write there; until then files are cut by punch"
        yield Finding("warning", text, fix)
    else:
        yield from _cuts(settings, tried)
        yield _lease(tried)


def _directory(path: Path) -> Finding:
    try:
        os.scandir(path).close()
    except FileNotFoundError:
        text = f"{path} does not exist yet; the sidecar will wait for it"
        return Finding("warning", text, f"if the logs are elsewhere, set {PREFIX}DIR")
    except OSError as error:
        text = f"cannot list {path} as uid {os.geteuid()}: {error.strerror}"
        return Finding("failure", text, "run as the user who writes the logs (runAsUser)")
    return Finding("ok", f"{path} can be read")


def _state_directory(settings: Settings) -> Iterator[Finding]:
    path = settings.state_dir
    try:
        with tempfile.TemporaryFile(dir=nearest(path), buffering=0) as scratch:
            scratch.write(b"\n")
    except OSError as error:
        text = f"cannot write in {path} as uid {os.geteuid()}: {error.strerror}"
        fix = f"make it writable, or set {PREFIX}STATE_DIR to a directory that is"
        yield Finding("failure", text, fix)
        return
    if locked := [each for each in path.glob("*") if not os.access(each, os.W_OK)]:
        text = f"uid {os.geteuid()} may not write {locked[0]}"
        yield Finding("failure", text, f"run as its owner, or: chown -R {os.geteuid()} {path}")
        return
    owner = running_owner(path)
    yield Finding("ok", f"{path} can be written" + (f"; in use by {owner}" if owner else ""))
    if (size := shutil.disk_usage(nearest(path)).total) < settings.disk_bytes:
        text = f"the budget is {format_size(settings.disk_bytes)}, on a disk of {format_size(size)}"
        yield Finding("warning", text, f"set {PREFIX}DISK_BYTES below the disk's size")


def _cuts(settings: Settings, abilities: Abilities) -> Iterator[Finding]:
    wanted = settings.rotate_method
    if abilities.collapse:
        yield Finding("ok", "collapse works: a cut loses nothing, and the file shrinks")
    elif wanted == "collapse":
        fix = f"set {PREFIX}ROTATE_METHOD=auto, or {_better_place('ext4 or xfs')}"
        yield Finding("failure", "ROTATE_METHOD is collapse, which does not work here", fix)
    else:
        yield Finding("note", "collapse does not work here")
    racy = "a line written during a cut is lost"
    if abilities.punch:
        yield Finding("ok", "punch works: a cut loses nothing, and the file keeps its offsets")
    elif wanted != "truncate":
        fix = f"{_better_place()}, or accept it with {PREFIX}ROTATE_METHOD=truncate"
        yield Finding(
            "failure", f"punch does not work {_here()}, so cuts are by truncate: {racy}", fix
        )
    if wanted == "truncate":
        fix = f"set {PREFIX}ROTATE_METHOD=auto" if abilities.punch else _better_place()
        yield Finding("warning", f"ROTATE_METHOD is truncate: {racy}", fix)


def _lease(abilities: Abilities) -> Finding:
    if abilities.lease:
        return Finding("ok", "leases work: a file that nobody writes can be told, and removed")
    text = f"leases do not work {_here()}, so finished files are cut but never removed"
    return Finding("warning", text, _better_place())


def _here() -> str:
    return "under gVisor, on any volume" if is_gvisor() else "here"


def _better_place(kinds: str = "ext4, xfs, btrfs or tmpfs, such as an emptyDir") -> str:
    if is_gvisor():
        return "run without gVisor (the pod's runtimeClassName)"
    return f"use a Linux volume on {kinds}"
