"""Whether Ray still writes through pipes."""

from collections.abc import Iterator

from logsidecar.inspection.checks import Finding
from logsidecar.rotation import ray_pipes
from logsidecar.settings import Settings


def check_ray(settings: Settings) -> Iterator[Finding]:
    session = ray_pipes.newest_session(settings.dir)
    if verdict := ray_pipes.of_session(session) if session else ray_pipes.of_this_environment():
        yield Finding(*verdict)
