"""The first bytes by which a compressed file is known."""

import re

_COMPRESSED = re.compile(
    rb"""\x1f\x8b                       # gzip
    | \x28\xb5\x2f\xfd | [\x50-\x5f]\x2a\x4d\x18  # zstd, which may open with a frame to skip
    | \xfd7zX                           # xz
    | \x04\x22\x4d\x18                  # lz4
    | PK\x03\x04                        # zip
    | BZh[1-9](1AY&SY|\Z)               # bzip2
    """,
    re.VERBOSE,
)


def is_compressed(head: bytes) -> bool:
    return bool(_COMPRESSED.match(head))
