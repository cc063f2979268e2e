"""Settings in a directory, as the kubelet writes a ConfigMap."""

import shutil
import tempfile
from pathlib import Path


def mount(directory, files):
    directory.mkdir(exist_ok=True)
    version, current = Path(tempfile.mkdtemp(prefix="..", dir=directory)), directory / "..data"
    for name, content in files.items():
        (version / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    earlier = current.exists() and current.resolve()
    (directory / "..data_tmp").symlink_to(version.name)
    (directory / "..data_tmp").replace(current)
    for name in files:
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    for link in directory.iterdir():
        if not link.exists():
            link.unlink()
    if earlier:
        shutil.rmtree(earlier)
