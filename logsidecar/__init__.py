"""Tail, rotate without loss, compress and forward worker logs."""

__version__ = "0.1.0"
