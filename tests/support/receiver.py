"""An HTTP server on loopback that keeps what it is sent, and answers as a test tells it to."""

import gzip
import json
import socket
import struct
import threading
from dataclasses import dataclass
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# What `respond` may return besides a status or (status, headers, body).
HANG = "hang"  # no answer until the receiver stops
RESET = "reset"  # a TCP reset
ACCEPT_THEN_RESET = "accept, then reset"  # the records are kept, but the sender cannot know


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    raw_body: bytes
    client_certificate: dict | None = None
    accepted: bool = False

    @property
    def body(self):
        zipped = self.headers["Content-Encoding"] == "gzip"
        return gzip.decompress(self.raw_body) if zipped else self.raw_body

    @cached_property
    def records(self):
        return [json.loads(line) for line in self.body.split(b"\n") if line]


class Receiver:
    """`stop()` makes it refuse connections, and `start()` brings it back on the same port."""

    def __init__(self, respond=None, tls=None, host="127.0.0.1"):
        self.respond = respond or (lambda request: 200)
        self.requests = []
        self.tls = tls
        self.host, self.port = host, 0
        self._server = None
        self._reservation = None

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    @property
    def records(self):
        """The NDJSON records of the accepted requests, in order of arrival."""
        return [record for r in list(self.requests) if r.accepted for record in r.records]

    @property
    def messages(self):
        return [record["message"] for record in self.records]

    def start(self):
        self._server = _Server(self)
        self.port = self._server.server_address[1]
        self._release_port()
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        if self._server:
            self._server.stop()
            self._server = None
            # Bound but not listening: nobody else is given the port meanwhile.
            self._reservation = socket.socket()
            self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._reservation.bind((self.host, self.port))

    def _release_port(self):
        if self._reservation:
            self._reservation.close()
            self._reservation = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._release_port()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, receiver):
        super().__init__((receiver.host, receiver.port), _Handler)
        self.receiver = receiver
        self.stopped = threading.Event()
        self.connections = set()

    def finish_request(self, connection, address):
        try:
            if self.receiver.tls:
                connection = self.receiver.tls.wrap_socket(connection, server_side=True)
            self.connections.add(connection)
            super().finish_request(connection, address)
        except OSError:
            pass  # the client went away, or failed the handshake
        finally:
            self.connections.discard(connection)
            connection.close()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            try:
                connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"] or 0)
        raw_body = self.rfile.read(length)
        if len(raw_body) < length or self.server.stopped.is_set():
            self.close_connection = True
            return
        receiver = self.server.receiver
        certificate = self.connection.getpeercert() if receiver.tls else None
        request = Request(self.command, self.path, self.headers, raw_body, certificate)
        receiver.requests.append(request)
        answer = receiver.respond(request)
        if answer in (HANG, RESET, ACCEPT_THEN_RESET):
            request.accepted = answer == ACCEPT_THEN_RESET
            self._drop_connection(wait=answer == HANG)
            return
        status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        body = body.encode() if isinstance(body, str) else body
        request.accepted = 200 <= status < 300
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = do_HEAD = do_CONNECT = do_POST

    def _drop_connection(self, wait):
        if wait:
            self.server.stopped.wait()
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def log_message(self, *_):
        pass
