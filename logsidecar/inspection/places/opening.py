"""Opens whatever the user points at: a directory, a state directory or a bucket."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path

from logsidecar.inspection import CannotInspect
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.saved_state import SavedState
from logsidecar.inspection.places.volume import Volume
from logsidecar.settings import Settings, SettingsError, SinkOptions, values
from logsidecar.settings.model import COMMAND_DIR, PREFIX, STATE_DIR_NAME, mask_url
from logsidecar.streams import DamagedSegment, read_header
from logsidecar.streams.archive import segment_names
from logsidecar.streams.format import ARCHIVE, DATABASE, LOCK
from logsidecar.streams.state import tables

log = logging.getLogger(__name__)

_SCHEMES = ("s3", "gs", "az", "file")


def open_place(settings: Settings, origin: str | None, since_ns: int | None = None) -> Place:
    if origin and "://" in origin:
        _tell_of_bad_settings(settings)
        return _open_bucket(settings, origin, since_ns)
    volume = open_volume(settings, origin)
    volume.selection.names_symlinks = True
    return volume


def open_volume(settings: Settings, origin: str | None = None) -> Volume:
    _tell_of_bad_settings(settings)
    if settings.other_dir and not origin:
        log.info("reading %s; for %s, add --dir %s", settings.dir, settings.other_dir, COMMAND_DIR)
    path = Path(os.path.realpath(values.path(origin))) if origin else settings.dir
    if origin and not os.path.isdir(path):
        raise CannotInspect(f"{path} is not a directory")
    if has_state(path):
        chosen = dataclasses.replace(settings, dir=path.parent, state_dir=path)
        return Volume(chosen, with_files=path.name == STATE_DIR_NAME)
    root, state_dir = _watched_from(settings, path)
    if not (os.path.isdir(path) or (root == path and has_state(state_dir))):
        nearby = [each for each in (COMMAND_DIR, ".") if has_state(Path(each, STATE_DIR_NAME))]
        advice = f"try --dir {nearby[0]}" if nearby else f"name another with --dir or {PREFIX}DIR"
        raise CannotInspect(f"there is no directory {path}; {advice}")
    chosen = dataclasses.replace(settings, dir=root, state_dir=state_dir)
    return Volume(chosen, within="" if root == path else f"{path.relative_to(root)}/")


def _tell_of_bad_settings(settings: Settings) -> None:
    for problem in settings.passed_over:
        log.warning("passing over a setting: %s", problem)


def _watched_from(settings: Settings, path: Path) -> tuple[Path, Path]:
    """The watched directory that holds `path`, and its state directory."""
    if settings.state_dir != settings.dir / STATE_DIR_NAME:
        with contextlib.closing(SavedState(settings.state_dir)) as state:
            root = Path(state.read(tables.meta).get("root", settings.dir))
        if path.is_relative_to(root):
            return root, settings.state_dir
        if path.is_relative_to(settings.dir):  # it is mounted elsewhere than it was
            return settings.dir, settings.state_dir
    root = next((each for each in (path, *path.parents) if has_state(each / STATE_DIR_NAME)), path)
    return root, root / STATE_DIR_NAME


def has_state(directory: Path) -> bool:
    """Others also have a `state.db` or an `archive/`, but only this has both, or segments."""
    if os.path.exists(directory / DATABASE):
        return any(os.path.exists(directory / name) for name in (LOCK, ARCHIVE))
    return any(_is_segment(directory / name) for name in segment_names(directory)[:3])


def _is_segment(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(read_header(file))
    except (OSError, DamagedSegment):
        return False


def _open_bucket(settings: Settings, url: str, since_ns: int | None) -> Place:
    if url.partition("://")[0] not in _SCHEMES:
        accepted = "a directory, s3://, gs://, az:// or file://"
        raise SettingsError(f"--from is {mask_url(url)!r}; expected {accepted}")
    try:
        from logsidecar.inspection.places.bucket import Bucket
    except ImportError as error:
        from logsidecar.delivery.sinks import missing_extra

        raise missing_extra("--from with a URL", "objects", error) from None
    # The sink that writes to the bucket knows its endpoint and certificates.
    bucket = url.split("/")[:3]
    sinks = [sink for sink in settings.sinks if sink.url.split("/")[:3] == bucket]
    sinks += [sink for sink in settings.sinks if sink.url == "stdout"]
    return Bucket(url, sinks[0].options if sinks else SinkOptions(), since_ns)
