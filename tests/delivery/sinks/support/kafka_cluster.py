"""librdkafka's mock cluster, and a gate before it for what it lacks: TLS, SASL and a size limit."""

import base64
import ctypes
import hashlib
import hmac
import struct
from pathlib import Path

import pytest

from tests.delivery.sinks.support.relay import Relay

TOPIC = "logs"
PRODUCE, SASL_HANDSHAKE, API_VERSIONS, INIT_PRODUCER_ID, SASL_AUTHENTICATE = 0, 17, 18, 22, 36
UNKNOWN_TOPIC, MESSAGE_TOO_LARGE, NOT_ENOUGH_REPLICAS, TOPIC_AUTHORIZATION_FAILED = 3, 10, 19, 29
_SASL_AUTHENTICATION_FAILED = 58
_MECHANISMS = (b"PLAIN", b"SCRAM-SHA-256", b"SCRAM-SHA-512", b"OAUTHBEARER")


class Cluster:
    """It keeps only about 5 MB a partition."""

    def __init__(self, brokers=1, partitions=4):
        self._client = pytest.importorskip("confluent_kafka", reason="needs confluent-kafka")
        packages = Path(self._client.__file__).parents[1]
        library = next(packages.glob("confluent_kafka*/**/librdkafka*"), None)
        if library is None:
            pytest.skip("needs confluent-kafka from a wheel, with librdkafka in it")
        self._library = ctypes.CDLL(str(library))
        for name in ("new", "conf_new", "mock_cluster_new"):
            getattr(self._library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        self._library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        config = ctypes.c_void_p(self._library.rd_kafka_conf_new())
        self._library.rd_kafka_conf_set(config, b"log_level", b"3", None, ctypes.c_size_t(0))
        self._handle = ctypes.c_void_p(
            self._library.rd_kafka_new(0, config, None, ctypes.c_size_t(0))
        )
        self._mock = ctypes.c_void_p(self._library.rd_kafka_mock_cluster_new(self._handle, brokers))
        self.brokers = self.call("cluster_bootstraps").decode()
        self._partitions = partitions
        self.call("topic_create", TOPIC.encode(), partitions, brokers)

    def call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._mock, *arguments)

    def fail_next_produce(self, error):
        self.call("push_request_errors", PRODUCE, ctypes.c_size_t(1), error)

    def advertise(self, port):
        """Sends the clients of the first broker to a relay."""
        self.call("broker_set_host_port", 1, b"127.0.0.1", port)

    def messages(self, **security):
        """All there is, as librdkafka's consumer reads it, checksums verified."""
        client = self._client
        consumer = client.Consumer(
            {
                "bootstrap.servers": self.brokers,
                "group.id": "test",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "check.crcs": True,
                "fetch.wait.max.ms": 5,
                **security,
            }
        )
        unfinished, found = set(range(self._partitions)), []
        consumer.assign([client.TopicPartition(TOPIC, number, 0) for number in unfinished])
        while unfinished:
            message = consumer.poll(60)
            assert message is not None, "the consumer timed out"
            if message.error():
                assert message.error().code() == client.KafkaError._PARTITION_EOF
                unfinished.discard(message.partition())
            else:
                found.append(message)
        consumer.close()
        return found

    def close(self):
        self.call("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)


class Gate(Relay):
    """While it is open, the cluster's clients come through it."""

    def __init__(self, cluster, tls=None, secret=None, max_request_bytes=1_048_588):
        super().__init__(f"kafka://{cluster.brokers}")
        self.tls, self.secret, self.max_request_bytes = tls, secret, max_request_bytes
        self.mechanisms = []
        self.acks = set()
        self.keys = set()  # of the requests
        self._cluster = cluster
        cluster.advertise(self.port)

    def messages(self):
        """Reads past the gate."""
        self._cluster.advertise(self._target.port)
        try:
            return self._cluster.messages()
        finally:
            self._cluster.advertise(self.port)

    def serve(self, client, server):
        if self.tls:
            client = self.tls.wrap_socket(client, server_side=True)
        admitted, exchange = self.secret is None, None
        with client, client.makefile("rb") as requests, server.makefile("rb") as answers:
            while request := _read_frame(requests):
                key, version, _, name_length = struct.unpack_from(">hhih", request)
                body = request[10 + name_length :]
                if key == SASL_HANDSHAKE:
                    self.mechanisms.append(body[2:].decode())
                    exchange = _exchange(body[2:].decode(), self.secret)
                    next(exchange)
                    names = b"".join(struct.pack(">h", len(name)) + name for name in _MECHANISMS)
                    answer = request[4:8] + struct.pack(">hi", 0, len(_MECHANISMS)) + names
                elif key == SASL_AUTHENTICATE:
                    reply, admitted = exchange.send(body[4:])
                    answer = request[4:8] + _authenticate_answer(reply)
                elif admitted or key == API_VERSIONS:
                    self._inspect(key, body)
                    server.sendall(struct.pack(">i", len(request)) + request)
                    answer = _read_frame(answers)
                    if key == API_VERSIONS and version == 0:
                        answer = _with_sasl_keys(answer)
                else:
                    return
                client.sendall(struct.pack(">i", len(answer)) + answer)

    def _inspect(self, key, body):
        self.keys.add(key)
        if key == PRODUCE:
            self.acks.add(struct.unpack_from(">h", body, 2)[0])
            if len(body) > self.max_request_bytes:
                self._cluster.fail_next_produce(MESSAGE_TOO_LARGE)


def _read_frame(file):
    return file.read(int.from_bytes(file.read(4)))


def _with_sasl_keys(answer):
    (count,) = struct.unpack_from(">i", answer, 6)
    keys = struct.pack(">6h", SASL_HANDSHAKE, 1, 1, SASL_AUTHENTICATE, 0, 0)
    return answer[:6] + struct.pack(">i", count + 2) + answer[10:] + keys


def _authenticate_answer(reply):
    if reply is None:
        said = b"Authentication failed: Invalid username or password"
        return struct.pack(">hh", _SASL_AUTHENTICATION_FAILED, len(said)) + said + bytes(4)
    return struct.pack(">hhi", 0, -1, len(reply)) + reply


def _exchange(mechanism, secret):
    """Is sent the client's messages. Yields the reply, or None to refuse, and whether it is in."""
    first = yield
    if mechanism.startswith("SCRAM"):
        yield from _scram(mechanism.removeprefix("SCRAM-").replace("-", "").lower(), secret, first)
    expected = f"\0ray\0{secret}" if mechanism == "PLAIN" else f"auth=Bearer {secret}\x01\x01"
    yield (b"", True) if first.endswith(expected.encode()) else (None, False)


def _scram(digest, password, first):
    """The server's side of RFC 5802."""
    bare = first.split(b",", 2)[2]
    challenge = b"r=%bserver,s=%b,i=4096" % (bare.split(b",r=")[1], base64.b64encode(b"salt"))
    final, _, proof = (yield challenge, False).rpartition(b",p=")
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), b"salt", 4096)
    client_key, server_key = (
        hmac.digest(salted, k, digest) for k in (b"Client Key", b"Server Key")
    )
    transcript = b",".join((bare, challenge, final))
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), transcript, digest)
    if base64.b64decode(proof) != bytes(a ^ b for a, b in zip(client_key, signature, strict=True)):
        yield None, False
    yield b"v=" + base64.b64encode(hmac.digest(server_key, transcript, digest)), True
