"""The settings in force, and those that work against each other."""

from collections.abc import Iterator

from logsidecar import ray
from logsidecar.inspection.checks import Finding
from logsidecar.names import readable_name
from logsidecar.settings import Settings
from logsidecar.settings.model import PREFIX, SETTINGS, Given


def in_force(settings: Settings) -> list[Given]:
    """With secrets masked."""
    defaults = {PREFIX + name: setting.default for name, setting in SETTINGS.items()}
    if settings.sinks[0].name == "default":
        defaults[f"{PREFIX}SINK"] = "stdout"
    found = {name: Given(name, text, "default") for name, text in defaults.items()}
    found |= {given.variable: given for given in settings.given}
    paths = {f"{PREFIX}DIR": str(settings.dir), f"{PREFIX}STATE_DIR": str(settings.state_dir)}
    shown = {name: readable_name(paths.get(name, given.shown)) for name, given in found.items()}
    return [Given(name, shown[name], given.origin) for name, given in found.items()]


def check_settings(settings: Settings) -> Iterator[Finding]:
    for warning in settings.warnings:
        yield Finding("warning", warning)
    if 0 < settings.disk_bytes < settings.rotate_bytes:
        text = "one live file at its limit is over the whole disk budget"
        yield Finding("warning", text, f"set {PREFIX}ROTATE_BYTES well below {PREFIX}DISK_BYTES")
    if ray.locate(f"{settings.state_dir}/_"):
        text = "the archive is inside Ray's logs/, where Ray may take segments for logs"
        yield Finding("warning", text, f"set {PREFIX}STATE_DIR to a directory outside it")
