"""Stands between a sink and its server, so that a test can break the connection between them."""

import contextlib
import socket
import threading
from collections import Counter
from urllib.parse import urlsplit


class Relay:
    def __init__(self, target_url):
        self._down = self._mute = False
        self.refused = 0
        self.lost_answers = 0
        self.sent = bytearray()  # by all clients
        self.hangs_up_above = float("inf")  # bytes of a client's since its last answer
        self._unanswered = Counter()
        self._target = urlsplit(target_url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_answers(self):
        self._mute = True

    def cut(self):
        self._down = True
        for each in list(self._sockets):
            _hang_up(each)

    def mend(self):
        self._down = self._mute = False

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def serve(self, client, server):
        threading.Thread(target=self._pump, args=(server, client, True), daemon=True).start()
        self._pump(client, server, False)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(client,), daemon=True).start()

    def _connect(self, client):
        address = self._target.hostname, self._target.port
        with client, contextlib.suppress(OSError), socket.create_connection(address) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.append(each)
            if self._down:
                self.refused += 1
            else:
                self.serve(client, server)

    def _pump(self, source, destination, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if answers:
                    self._unanswered[destination] = 0
                else:
                    self.sent += data
                    self._unanswered[source] += len(data)
                    if self._unanswered[source] > self.hangs_up_above:
                        break
                if answers and self._mute:
                    self.lost_answers += 1
                else:
                    destination.sendall(data)
        _hang_up(source)
        _hang_up(destination)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
