"""Which of the files that are there would be cut or removed, and whether they can be."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator

from logsidecar.direct import is_direct_file
from logsidecar.inspection.checks import Finding
from logsidecar.inspection.logs import caveats
from logsidecar.inspection.places.volume import Volume
from logsidecar.inspection.places.volume_reader import VolumeReader
from logsidecar.records import Pipeline
from logsidecar.rotation import policy
from logsidecar.rotation.diagnosis import diagnose, refuse_hard_link
from logsidecar.rotation.syscalls import Abilities
from logsidecar.settings import PREFIX, Settings
from logsidecar.streams import Stream, files
from logsidecar.streams.tailing import content
from logsidecar.units import count_files, format_size

_NAMED = 3


def check_files(settings: Settings, abilities: Abilities) -> Iterator[Finding]:
    """Files with the same prospects are told of together."""
    if not os.path.isdir(settings.dir):
        return
    groups: dict[Finding, list[VolumeReader]] = defaultdict(list)
    with contextlib.closing(Volume(settings)) as volume:
        for reader in volume.readers():
            if not reader.saved.closed and os.path.lexists(settings.dir / reader.path):
                for finding in _prospects(settings, abilities, reader):
                    groups[finding].append(reader)
        if advice := caveats.about_zone(Pipeline(settings), volume.readers()):
            yield Finding("warning", *advice)
    if links := sorted(volume.selection.symlinks):
        fix = f"set {PREFIX}DIR to a directory that holds the files themselves"
        yield _about(links, Finding("note", "would be passed over, being symlinks", fix))
    if volume.unreadable:
        paths = [path or "." for path in sorted(volume.unreadable)]
        yield _about(paths, _unreadable())
    elif not groups:
        fix = f"if there should be some, look at {PREFIX}DIR and {PREFIX}INCLUDE"
        yield Finding("note", f"no file matches {settings.include} yet", fix)
    for finding, readers in sorted(groups.items(), key=lambda group: group[0]):
        largest = sorted(readers, key=lambda reader: reader.saved.freed - reader.end)
        yield _about([os.path.basename(reader.path) for reader in largest], finding)


def _about(names: list[str], finding: Finding) -> Finding:
    listed = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return finding._replace(text=f"{count_files(len(names))} {finding.text}: {listed}")


def _unreadable() -> Finding:
    fix = "run as the user who writes the logs (runAsUser)"
    return Finding("failure", f"cannot be read by uid {os.geteuid()}", fix)


def _prospects(settings: Settings, abilities: Abilities, reader: VolumeReader) -> list[Finding]:
    try:
        fd = files.open_beneath(settings.dir, reader.path)
    except OSError as error:
        return [] if files.is_absent(error) else [_unreadable()]
    with files.closing(fd):
        stream = _as_the_sidecar_sees(settings, reader, fd)
        if not policy.may_cut(settings, dataclasses.replace(stream, written=True)):
            why = ", not being text" if settings.rotate_bytes else ""
            return [Finding("note", f"would never be changed{why}")]
        if obstacle := _obstacle(settings, reader.path, fd):
            return [obstacle]
        return [_cut(settings, abilities, stream), *_removal(settings, abilities, stream, fd)]


def _as_the_sidecar_sees(settings: Settings, reader: VolumeReader, fd: int) -> Stream:
    end, mtime_ns = max(reader.end, reader.saved.end), reader.written_ns
    stream = dataclasses.replace(reader.saved, end=end, mtime_ns=mtime_ns, path=reader.path)
    if reader.seen:
        return stream
    start = content.leading_hole(fd, os.fstat(fd).st_size)
    text = content.looks_like_text(os.pread(fd, content.FINGERPRINT_BYTES, start))
    direct = is_direct_file(fd, str(settings.dir / reader.path))
    return dataclasses.replace(stream, text=text, direct=direct)


def _obstacle(settings: Settings, path: str, fd: int) -> Finding | None:
    try:
        os.close(files.open_beneath(settings.dir, path, os.O_RDWR))
        refuse_hard_link(fd)
    except OSError as error:
        if not files.is_absent(error):
            cause, fix = diagnose(error, os.fstat(fd).st_uid) or (files.reason(error), "")
            return Finding("failure", f"cannot be cut ({cause})", fix)
    return None


def _cut(settings: Settings, abilities: Abilities, stream: Stream) -> Finding:
    limit = policy.limit(settings, stream)
    method = policy.choose_method(settings, stream, abilities)
    when = f"at {format_size(limit)}"
    if not policy.may_cut(settings, stream):
        when += ", once written to"
    elif stream.uncut_bytes > limit:
        when = f"now, being over {format_size(limit)}"
    if method == "truncate":
        return Finding("note", f"would be cut by truncate, which is racy, {when}")
    return Finding("ok", f"would be cut by {method} {when}")


def _removal(settings: Settings, abilities: Abilities, stream: Stream, fd: int) -> list[Finding]:
    if not (abilities.lease and policy.may_remove(settings, stream)):
        return []
    if not os.access((settings.dir / stream.path).parent, os.W_OK):
        fix = f"let uid {os.geteuid()} write their directory"
        return [Finding("warning", "cannot be removed when finished", fix)]
    # A lease makes whoever opens the file wait, so it is taken only on an idle one.
    has_writer = policy.idle_s(stream) < settings.finished_after or files.has_writer(fd)
    if has_writer is None:
        fix = f"run as uid {os.fstat(fd).st_uid} (runAsUser): only the owner can take a lease"
        return [Finding("warning", "cannot be told to be finished, and so would stay", fix)]
    when = "when finished and" if has_writer else "as finished, when"
    return [Finding("ok", f"would be archived and removed {when} room is short")]
