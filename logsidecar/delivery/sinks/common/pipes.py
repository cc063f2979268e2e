"""Writes that may block for ever, kept off the event loop and out of the way of exit."""

import asyncio
import contextlib
import os
import queue
import select
import threading
from collections.abc import Callable
from concurrent.futures import Future

from logsidecar.delivery.sink import Batch
from logsidecar.delivery.sinks.common.options import Encoder

_Job = tuple[Callable[[], None], Future[None]]

_PIPE_BYTES = 64 * 1024  # a longer write would block without showing its progress


class WriterThread:
    """Runs jobs in order. Unlike an executor's threads, a stuck one does not delay exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="sink-writer", daemon=True).start()

    async def run(self, job: Callable[[], None]) -> None:
        """If cancelled, a job that has begun still ends before the next one begins."""
        done: Future[None] = Future()
        self._jobs.put((job, done))
        await asyncio.wrap_future(done)

    def close(self, last_job: Callable[[], None] | None = None) -> None:
        if last_job:
            self._jobs.put((last_job, Future()))
        self._jobs.put(None)

    def _work(self) -> None:
        for job, done in iter(self._jobs.get, None):
            if done.set_running_or_notify_cancel():
                try:
                    job()
                except Exception as error:
                    done.set_exception(error)
                else:
                    done.set_result(None)


class ResumingWriter:
    """For a pipe or terminal, where nothing can be taken back: a retry goes on where it stopped."""

    def __init__(self, encode: Encoder) -> None:
        self._encode = encode
        self._batch: Batch | None = None
        self._data = b""
        self.written = 0

    def write(self, descriptor: int, batch: Batch) -> None:
        if batch != self._batch:
            torn = self.written and self._data[self.written - 1] != ord("\n")
            self._data = (b"\n" if torn else b"") + self._encode(batch.records)
            self._batch, self.written = batch, 0
        while self.written < len(self._data):
            piece = memoryview(self._data)[self.written : self.written + _PIPE_BYTES]
            with contextlib.suppress(BlockingIOError):
                self.written += os.write(descriptor, piece)
                continue
            writable = select.poll()
            writable.register(descriptor, select.POLLOUT)
            writable.poll()

    def forget(self) -> None:
        """The batch is acknowledged, or its reader has gone with whatever it was given."""
        self._batch, self._data, self.written = None, b"", 0
