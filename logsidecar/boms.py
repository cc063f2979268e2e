"""Byte order marks. PowerShell's `>` writes UTF-16, into logs and into secrets alike."""

import codecs

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def utf16_encoding(head: bytes) -> str | None:
    """Given a file's first bytes."""
    return _ENCODINGS.get(head[:2])
