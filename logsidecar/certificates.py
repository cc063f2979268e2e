"""Keeps aiohttp from loading the system's certificates twice as it is imported.

That takes an eighth of a start, and 3 MiB, for contexts that no sink uses: each gives its own with
every request. One that did not would trust no server.
"""

import contextlib
import ssl
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def not_loaded() -> Iterator[None]:
    """On this thread alone, as another may be making a sink's context just then."""
    load, importer = ssl.SSLContext.set_default_verify_paths, threading.get_ident()

    def load_elsewhere(context: ssl.SSLContext) -> None:
        if threading.get_ident() != importer:
            load(context)

    ssl.SSLContext.set_default_verify_paths = load_elsewhere  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        ssl.SSLContext.set_default_verify_paths = load  # type: ignore[method-assign]
