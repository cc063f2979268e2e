"""Parts of the bodies that several sinks send."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace

from isal import isal_zlib

from logsidecar.records import Records, dumps

GZIP_WBITS = 31


def pack(parts: Iterable[bytes], *, gzip: bool) -> tuple[bytes, int]:
    """A body and its plain size. Each part is compressed as it comes, to spare memory."""
    body, size = io.BytesIO(), 0
    compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, GZIP_WBITS)
    for part in parts:
        size += len(part)
        body.write(compressor.compress(part) if gzip else part)
    body.write(compressor.flush() if gzip else b"")
    return body.getvalue(), size


def json_array(before: bytes, items: Iterable[bytes], after: bytes) -> Iterator[bytes]:
    """The parts of a body that has one large array in it."""
    yield before + b"["
    for index, item in enumerate(items):
        yield from (b",", item) if index else (item,)
    yield b"]" + after


def with_fields_as_text(run: Records, above: int = -1) -> Records:
    """`fields` becomes one JSON string, if it may have more keys than `above` at all its levels."""
    texts = {
        index: extra | {"fields": text}
        for index, extra in run.extras.items()
        if "fields" in extra and (text := dumps(extra["fields"]).decode()).count('":') > above
    }
    return replace(run, extras=run.extras | texts)
