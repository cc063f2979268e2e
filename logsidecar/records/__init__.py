"""Turns the bytes of a stream into records. Nothing here does I/O."""
