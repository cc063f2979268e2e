"""The loopback server for Fluent's Forward protocol. It acknowledges every message."""

import time
from socketserver import StreamRequestHandler

import msgpack

from benchmarks.receiver import Receiver


class ForwardHandler(StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Receiver

    def handle(self) -> None:
        messages = msgpack.Unpacker()
        while data := self.connection.recv(1 << 20):
            messages.feed(data)
            for _, entries, options in messages:
                self.server.take(entries)
                time.sleep(self.server.delay_s)
                self.wfile.write(msgpack.packb({"ack": options["chunk"]}))
