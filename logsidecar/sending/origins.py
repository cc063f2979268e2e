"""Whose logs they are. Each pod's are sent with the settings that its own sidecar had."""

import dataclasses
import hashlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from logsidecar.delivery.sinks.common.hosts import SettingsOfHost, host_name
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.settings import Settings
from logsidecar.streams import Reader
from logsidecar.streams.hosts import host_at
from logsidecar.streams.state import tables
from logsidecar.units import count_files

logger = logging.getLogger(__name__)

_UNKNOWN_HOST = "unknown"


class Origin(NamedTuple):
    settings: Settings
    readers: list[Reader]


def origins(
    settings: Settings, place: Place, readers: Sequence[Reader], *, is_here: bool
) -> list[Origin]:
    """The labels of `settings` are added to each origin's own. `is_here`: it is this host's."""
    saved = place.state.read(tables.meta).get("labels", {}) if isinstance(place, Volume) else {}
    groups: dict[tuple[Any, ...], Origin] = {}
    for reader in readers:
        _complete_name(reader, is_here)
        labels = {**saved, **reader.labels, **settings.labels}
        reading = getattr(reader, "reading", {})
        key = reader.pod, reader.stream[2:], repr(labels), repr(reading)
        if key not in groups:
            groups[key] = Origin(_settings_of(reader, settings, labels, reading), [])
        groups[key].readers.append(reader)
    if unseen := sum(not reader.seen for reader in readers):
        ids = "so their ids are not those that one would give"
        logger.info("no sidecar has seen %s, %s", count_files(unseen), ids)
    if any(host_name(origin.settings) == _UNKNOWN_HOST for origin in groups.values()):
        logger.info("nothing says which host wrote these logs; name it with --labels host=NAME")
    return list(groups.values())


def settings_of_volume(settings: Settings, volume: Volume) -> Settings:
    """Those of the sidecar that last ran there."""
    meta, state_dir = volume.state.read(tables.meta), volume.settings.state_dir
    host = host_at(meta.get("hosts", []), time.time_ns()) or os.uname().nodename
    labels, root = meta.get("labels", {}) | settings.labels, meta.get("root", settings.dir)
    return _of_host(settings, host, labels=labels, dir=Path(root), state_dir=state_dir)


def _of_host(settings: Settings, host: str, **changes: Any) -> Settings:
    own = {each.name: getattr(settings, each.name) for each in dataclasses.fields(Settings)}
    return SettingsOfHost(**own | changes, host=host)


def _settings_of(
    reader: Reader, settings: Settings, labels: Mapping[str, str], reading: Mapping[str, str]
) -> Settings:
    if reading:  # only a bucket has any, and only its extra has the module
        from logsidecar.delivery.sinks.objects.reading import with_reading_settings

        settings = with_reading_settings(settings, reading)
    host = reader.stream.host or _UNKNOWN_HOST
    return _of_host(settings, host, labels=labels, dir=Path(reader.stream.root))


def _complete_name(reader: Reader, is_here: bool) -> None:
    if is_here and not reader.stream.host:
        reader.stream = reader.stream._replace(host=os.uname().nodename)
    if isinstance(reader, VolumeReader) and not reader.seen:
        # Like a sidecar's, it must be unique anywhere. It is the same at each `send`.
        place = os.uname().nodename, reader.stream.first_path, reader.saved.identity
        digest = hashlib.sha256(ascii(place).encode()).hexdigest()
        reader.stream = reader.stream._replace(id=digest[:20])
