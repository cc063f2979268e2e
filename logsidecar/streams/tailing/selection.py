"""Which directories and files under DIR are followed."""

import contextlib
import logging
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from logsidecar import ray
from logsidecar.globs import original_name, without_compression
from logsidecar.settings import STATE_DIR_NAME, Settings
from logsidecar.streams.mounts import KEPT_WHILE_OPEN

log = logging.getLogger(__name__)

# A finished file has this ending while it is being removed.
ASIDE_SUFFIX = ".logsidecar-aside"
_MAX_SYMLINKS = 1000
_SYMLINKS_NAMED = 20
# rsync writes its copy of `app.log` under such a name, and then renames it.
_COPY_UNDER_WAY = re.compile(r"(.*/|)\.([^/]+)\.(?![a-z]{6}|\d{6})[A-Za-z0-9]{6}")


class Selection:
    def __init__(self, settings: Settings) -> None:
        self.symlinks: set[str] = set()  # that would be followed if they were no links
        self.names_symlinks = False
        self._private_wanted = False
        self.change_settings(settings)

    def change_settings(self, settings: Settings) -> None:
        """A directory stays followed, or its files would seem to have been deleted."""
        self._settings = settings
        self._private_wanted |= any(ray.PRIVATE_DIRECTORY in p for p in settings.include.patterns)

    def files_in(
        self, directory: str, subdirectories: list[str]
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Each regular file with its path. At the end, adds the subdirectories to be followed."""
        names, links, prefix = [], [], os.path.join(directory, "")
        with os.scandir(self._settings.dir / directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    names.append(entry.name)
                elif entry.is_file(follow_symlinks=False):
                    if not (entry.name[0] == "." and KEPT_WHILE_OPEN.fullmatch(entry.name)):
                        yield prefix + entry.name, entry
                elif entry.is_symlink() and self._is_news(prefix + entry.name):
                    links.append(entry.name)
        subdirectories += self._followed(directory, names)
        if links:
            followed = set(self._followed(directory, names + links))
            for path in (prefix + name for name in links):
                is_directory = os.path.isdir(self._settings.dir / path)
                if path in followed if is_directory else self.wants(path):
                    self._pass_over(path)

    def _is_news(self, link: str) -> bool:
        return link not in self.symlinks and len(self.symlinks) < _MAX_SYMLINKS

    def _pass_over(self, link: str) -> None:
        self.symlinks.add(link)
        if self.names_symlinks and len(self.symlinks) <= _SYMLINKS_NAMED:
            log.warning("%s is a symlink, and is passed over", self._settings.dir / link)
        elif self.names_symlinks and len(self.symlinks) == _SYMLINKS_NAMED + 1:
            log.warning("there are more symlinks, which `logsidecar check` counts")

    def _followed(self, directory: str, names: Collection[str]) -> list[str]:
        """Ray's directory also holds runtime environments and spilled objects: no logs."""
        path = self._settings.dir / directory
        in_logs = ray.locate(f"{path}/_") is not None
        if not in_logs and ray.SESSION.fullmatch(path.name):
            names = [name for name in names if name == "logs"]
        elif not in_logs and (sessions := list(filter(ray.SESSION.fullmatch, names))):
            names = sessions
        shunned = (STATE_DIR_NAME, None if self._private_wanted else ray.PRIVATE_DIRECTORY)
        names = [name for name in names if name not in shunned]
        return [os.path.join(directory, n) for n in names if path / n != self._settings.state_dir]

    def wants(self, path: str) -> bool:
        path = path.removesuffix(ASIDE_SUFFIX)
        include, exclude = self._settings.include, self._settings.exclude
        if not include.match(path) or (exclude and exclude.match(path)):
            return False
        copy = _COPY_UNDER_WAY.fullmatch(path)
        return not (copy and include.match(copy[1] + copy[2]))


class OwnOutput:
    """Files that hold the sidecar's own output. Tailing one would feed it to itself for ever."""

    def __init__(self, sink_paths: Callable[[], Iterable[str]] = tuple) -> None:
        self._sink_paths = sink_paths
        self._descriptors = [f"/dev/fd/{fd}" for fd in (1, 2)]
        self._processes = list(_processes_downstream(self._descriptors))

    def includes(self, path: str, status: os.stat_result) -> bool:
        # What logrotate makes of a sink's file holds the same output.
        original = original_name(without_compression(path))
        if any(
            path == own or (original == own and path.startswith(own)) for own in self._sink_paths()
        ):
            return True
        written = [each for process in self._processes for each in _written_by(process)]
        return any(_is_same(each, status) for each in self._descriptors + written)


def _is_same(path: str, status: os.stat_result) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.stat(path), status)
    return False


def _written_by(process: Path) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for link in (process / "fd").iterdir():
            if link.lstat().st_mode & stat.S_IWUSR:
                yield str(link)


def _processes_downstream(outputs: list[str]) -> Iterator[Path]:
    """The rest of a shell pipeline, as in `logsidecar run . | tee all.log`."""
    outputs, seen = list(outputs), set()
    for output in outputs:
        with contextlib.suppress(OSError):
            pipe = os.stat(output)
            if not stat.S_ISFIFO(pipe.st_mode) or pipe.st_ino in seen:
                continue
            seen.add(pipe.st_ino)
            for process in Path("/proc").glob("[0-9]*"):
                if _is_same(f"{process}/fd/0", pipe):
                    outputs.append(f"{process}/fd/1")
                    yield process
