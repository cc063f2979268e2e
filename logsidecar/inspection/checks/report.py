"""All the checks, by subject."""

from logsidecar.inspection.checks import Finding
from logsidecar.inspection.checks.files import check_files
from logsidecar.inspection.checks.filesystem import check_filesystem, try_cuts
from logsidecar.inspection.checks.ray_rotation import check_ray
from logsidecar.inspection.checks.settings import check_settings
from logsidecar.inspection.checks.sinks import check_sinks
from logsidecar.rotation.filesystems import UNTRIED
from logsidecar.rotation.memory import fit_budget
from logsidecar.settings import Settings


def run_checks(settings: Settings) -> dict[str, list[Finding]]:
    settings = fit_budget(settings)
    tried = try_cuts(settings)
    return {
        "settings": list(check_settings(settings)),
        "filesystem": list(check_filesystem(settings, tried)),
        "files": list(check_files(settings, UNTRIED if isinstance(tried, OSError) else tried)),
        "sinks": check_sinks(settings),
        "ray": list(check_ray(settings)),
    }
