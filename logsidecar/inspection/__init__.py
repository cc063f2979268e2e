"""Looks at logs and at a sidecar from outside, and changes neither."""


class CannotInspect(Exception):
    """There is nothing to look at, or it cannot be read. The message says what to do."""
