"""Tells the user, once each, of bytes that were asked for and cannot be had."""

import logging

from logsidecar.streams import EXPIRED, Missing, Reader
from logsidecar.units import format_size

logger = logging.getLogger(__name__)

_MAX_WARNINGS = 20


class Gaps:
    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self.incomplete = False  # for another reason than that old data has expired
        self._told: set[tuple[Reader, int]] = set()

    def note(self, reader: Reader, offset: int, missing: Missing) -> None:
        self.incomplete |= missing.reason != EXPIRED
        if self._quiet or (reader, missing.end) in self._told or len(self._told) > _MAX_WARNINGS:
            return
        self._told.add((reader, missing.end))
        if len(self._told) > _MAX_WARNINGS:
            logger.warning("more is missing; `logsidecar status --verify` lists it")
            return
        size = format_size(missing.end - offset)
        message = "%s of %s, from offset %d, are missing: %s"
        logger.warning(message, size, reader.name, offset, missing.reason)
