"""The images that the manifests name, made without a registry."""

import shutil
import tarfile

from logsidecar import __version__
from tests.kubernetes.containers import IMAGE
from tests.kubernetes.tools import program, run

SIDECAR_NAMES = [
    f"{place}/logsidecar:{__version__}" for place in ("docker.io/library", "registry.example.com")
]
PAUSE = "localhost/pause:1"
BUSYBOX = "docker.io/library/busybox:1.37"
RAY = "docker.io/rayproject/ray:2.61.0"


def save_images(engine, home):
    """Returns the archive. Ray's is a stand-in with the real one's user and offset from UTC."""
    tools = _static_tools(home)
    for name, changes in {
        PAUSE: ['ENTRYPOINT ["/bin/catatonit", "-P"]'],
        BUSYBOX: ["ENV PATH=/bin"],
        RAY: ["ENV PATH=/bin", "ENV TZ=PST8", "USER 1000:100"],
    }.items():
        engine.podman("import", *(f"--change={change}" for change in changes), tools, name)
    engine.podman("tag", IMAGE, *SIDECAR_NAMES)
    archive = home / "images.tar"
    names = [PAUSE, BUSYBOX, RAY, *SIDECAR_NAMES]
    engine.podman("save", "--multi-image-archive", f"--output={archive}", *names)
    return archive


def _static_tools(home):
    folder = home / "bin"
    folder.mkdir()
    folder.chmod(0o755)
    for name in ("busybox", "catatonit"):
        shutil.copy(program(name), folder)
    for name in set(run("busybox", "--list").stdout.split()) - {"busybox"}:
        (folder / name).symlink_to("busybox")
    with tarfile.open(home / "tools.tar", "w") as archive:
        archive.add(folder, "bin")
    return home / "tools.tar"
