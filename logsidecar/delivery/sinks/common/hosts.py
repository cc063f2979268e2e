"""The host that a sink speaks for."""

import os
from dataclasses import dataclass, replace

from logsidecar.delivery.sink import Batch
from logsidecar.names import readable_name
from logsidecar.records import Records
from logsidecar.records.fields import names_its_host
from logsidecar.settings import Settings


@dataclass(frozen=True)
class SettingsOfHost(Settings):
    """For a sink that is sent what another host wrote."""

    host: str = ""


def node_name(settings: Settings) -> str:
    return settings.host if isinstance(settings, SettingsOfHost) else os.uname().nodename


def host_name(settings: Settings) -> str:
    """What tells this sidecar's logs from those of the others: the pod, if there is one."""
    return settings.labels.get("pod") or settings.labels.get("host") or node_name(settings)


class OwnHost:
    """For a back end with a place of its own for the host, where a field would clash with it."""

    def __init__(self, settings: Settings) -> None:
        self._name = "" if "host" in settings.labels else readable_name(node_name(settings))

    def left_out_of(self, batch: Batch) -> Batch:
        return replace(batch, records=list(map(self._left_out, batch.records)))

    def _left_out(self, run: Records) -> Records:
        if run.common.get("host") != self._name or names_its_host(run.common["file"]):
            return run
        return replace(run, common={k: v for k, v in run.common.items() if k != "host"})
