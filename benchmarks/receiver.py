"""The loopback server that every tool sends to. It says yes to any protocol over HTTP."""

import queue
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks.process import Failed, Process
from benchmarks.tally import Tally, unpacked

# A tool is given up once it has neither sent nor worked for this long.
_GIVE_UP_S = 5
_WORK_S = 0.2
_ANSWERS = {"_bulk": b'{"errors":false,"items":[]}', "/services/collector": b'{"code":0}'}


class Incomplete(Failed):
    """The tool went quiet before every record had arrived."""


class Receiver(ThreadingHTTPServer):
    """Bodies are read after the answer, so that checking them does not slow the sender."""

    request_queue_size = 256

    def __init__(
        self, expected: int | None, *, delay_s: float = 0, timed: bool = False, handler: Any = None
    ) -> None:
        """With `expected` None, it discards what it gets."""
        super().__init__(("127.0.0.1", 0), handler or _Handler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.delay_s = delay_s
        self.tally = Tally(expected or 0)
        self.size = 0  # of the bodies, as sent
        self.requests = self.json_lines = 0
        self.with_level = 0
        self.first_at = self.last_at = 0.0
        self.last_body = b""
        self.arrived_at: dict[int, float] = {}  # by serial number, if `timed`
        self.on_body: Callable[[bytes], None] = lambda body: None
        self._timed, self._discards = timed, expected is None
        self._bodies: queue.Queue[tuple[float, bytes] | None] = queue.Queue(64)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        threading.Thread(target=self._count, daemon=True).start()

    def take(self, body: bytes) -> None:
        self.last_at, self.last_body = time.monotonic(), body
        self.first_at = self.first_at or self.last_at
        if not self._discards:
            self._bodies.put((self.last_at, body))

    def _count(self) -> None:
        for arrived_at, packed in iter(self._bodies.get, None):
            body = unpacked(packed)
            self.on_body(body)
            self.size += len(packed)
            self.requests += 1
            self.json_lines += body.count(b"\n")
            self.with_level += body.count(b'"level":')
            serials = self.tally.add(body)
            if self._timed:
                self.arrived_at.update(dict.fromkeys(serials, arrived_at))

    def wait_for_all(self, tool: Process) -> None:
        worked_at, cpu_s = time.monotonic(), tool.cpu_s()

        def is_over() -> bool:
            nonlocal worked_at, cpu_s
            if tool.cpu_s() > cpu_s + _WORK_S:
                worked_at, cpu_s = time.monotonic(), tool.cpu_s()
            silent_s = time.monotonic() - max(self.last_at, worked_at)
            return self.tally.complete or silent_s > _GIVE_UP_S

        tool.wait_until(is_over, "delivered every record")
        if missing := self.tally.missing:
            raise Incomplete(f"{missing} records never arrived. It said: {tool.said[-2000:]}")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # as when a tool is stopped
            super().handle_error(request, client_address)

    def server_close(self) -> None:
        self.shutdown()
        self._bodies.put(None)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Receiver

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError
        self.server.take(body)
        time.sleep(self.server.delay_s)
        self._answer(b"".join(said for part, said in _ANSWERS.items() if part in self.path))

    do_PUT = do_POST

    def do_GET(self) -> None:
        self._answer(b"")

    do_HEAD = do_GET

    def _answer(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
