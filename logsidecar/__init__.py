"""Tail, rotate without loss, compress and forward worker logs."""

from logsidecar.direct import redirect

__all__ = ["redirect"]
__version__ = "0.3.0"
