"""Keeps the files that sinks write from being sent, by `send` or by a sidecar."""

import os
from collections.abc import Iterable, Sequence

from logsidecar.delivery.sinks import create_sink
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.volume import Volume
from logsidecar.settings import SettingsError, SinkOptions, SinkSettings
from logsidecar.streams import Reader
from logsidecar.streams.state import tables
from logsidecar.streams.tailing.selection import OwnOutput


def without_outputs(
    place: Place, sinks: Sequence[SinkSettings], readers: Sequence[Reader]
) -> list[Reader]:
    """Raises SettingsError for a sink whose file the directory's sidecar would follow."""
    if not (isinstance(place, Volume) and place.root):
        return list(readers)
    urls = place.state.read(tables.meta).get("sinks", {})
    sidecars = _paths(place, (SinkSettings(name, urls[name], SinkOptions()) for name in urls))
    own = _paths(place, sinks)
    for path in own - sidecars if urls else ():
        if path.startswith(inside := f"{place.root}/") and place.selection.wants(
            path[len(inside) :]
        ):
            problem = f"a sidecar would forward what is sent to {path}"
            raise SettingsError(f"{problem}; choose a file outside {place.root}")
    output = OwnOutput(lambda: own | sidecars)

    def is_output(reader: Reader) -> bool:
        path = f"{place.root}/{reader.path}"
        return not reader.seen and os.path.exists(path) and output.includes(path, os.stat(path))

    return [reader for reader in readers if not is_output(reader)]


def _paths(volume: Volume, sinks: Iterable[SinkSettings]) -> set[str]:
    files = (create_sink(each, volume.settings) for each in sinks if each.url.startswith("file:"))
    return {os.path.realpath(each.output_path) for each in files if each.output_path}
