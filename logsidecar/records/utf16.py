"""Lines of a UTF-16 file, by way of UTF-8."""

import codecs

from logsidecar.records.lines import Lines, split_lines
from logsidecar.records.model import Context, Timing


def split_utf16_lines(
    data: bytes, offset: int, state: Context, timing: Timing, encoding: str
) -> Lines:
    skipped = min(offset % 2, len(data))  # a start in the middle of a code unit
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    utf8 = decoder.decode(data[skipped:], timing.final).encode()
    lines = split_lines(utf8, 0, state, timing)

    in_file, position, previous = {}, offset + skipped, 0
    for start in [*lines.offsets, lines.end]:
        position += len(utf8[previous:start].decode().encode(encoding))
        in_file[start], previous = min(position, offset + len(data)), start
    lines.offsets = [in_file[start] for start in lines.offsets]
    lines.parts = {in_file[start]: part for start, part in lines.parts.items()}
    lines.end = in_file[lines.end]
    return lines
