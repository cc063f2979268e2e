"""Real servers, and how each is read back. .ci/setup.d/20-back-ends.sh provides them."""

import base64
import contextlib
import email.utils
import hmac
import io
import json
import os
import subprocess
import urllib.error
import urllib.request
import uuid

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from logsidecar.delivery.sinks.objects.bucket import open_store
from logsidecar.settings import SinkOptions
from logsidecar.streams.segments import read_content, read_header
from tests.support.ports import free_ports
from tests.support.receiver import Receiver
from tests.support.sidecar import wait_for

_AZURE_KEY = b"test-secret"
# Dummies, so that no client goes looking for real ones.
CLOUD_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_STORAGE_ACCOUNT_NAME": "test",
    "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(_AZURE_KEY).decode(),
    "GOOGLE_BEARER_TOKEN": "test-token",
}
_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def named_by(variable, what):
    return os.getenv(variable) or pytest.skip(f"needs {what}, named by {variable}")


def call(method, url, body=None, headers=None):
    """The status and the body. The status is 0 if the server is not there."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = headers or {"Content-Type": "application/json"}
    try:
        request = urllib.request.Request(url, data, headers, method=method)
        with _without_proxy.open(request, timeout=120) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
    except OSError:
        return 0, b""


@contextlib.contextmanager
def running(*command, env=None, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env or {}, **options) as process:
        try:
            yield
        finally:
            process.kill()


class Index:
    """A name in OpenSearch that nothing has used yet."""

    def __init__(self):
        self.server = named_by("TEST_OPENSEARCH_URL", "OpenSearch")
        self.name = f"test-{uuid.uuid4().hex}"
        health = f"{self.server}/_cluster/health?wait_for_status=yellow"
        wait_for(lambda: call("GET", health)[0] == 200, "OpenSearch", timeout=240)

    def call(self, method, path="", body=None):
        """A path that begins with a slash is not under the index."""
        path = path if path.startswith("/") else f"/{self.name}/{path}"
        status, answer = call(method, self.server + path, body)
        assert status == 200, answer
        return json.loads(answer)

    def documents(self, query=None):
        if call("POST", f"{self.server}/{self.name}/_refresh")[0] != 200:
            return []
        search = {"size": 10_000, "query": query or {"match_all": {}}}
        status, answer = call("POST", f"{self.server}/{self.name}/_search?scroll=20s", search)
        hits = []
        while status == 200 and (page := json.loads(answer))["hits"]["hits"]:
            hits += page["hits"]["hits"]
            status, answer = call(
                "POST", f"{self.server}/_search/scroll", _scroll(page, scroll="20s")
            )
        if status == 200:
            call("DELETE", f"{self.server}/_search/scroll", _scroll(page))
        return sorted((hit["_source"] for hit in hits), key=lambda found: found.get("offset", 0))


def _scroll(page, **more):
    return {"scroll_id": page["_scroll_id"], **more}


class Bucket:
    """A prefix that nothing has used yet. CLOUD_CREDENTIALS must be in the environment."""

    def __init__(self, scheme):
        self.url = f"{scheme}://logs/{uuid.uuid4().hex}"
        if scheme == "s3":
            self.server, self.path = named_by("TEST_S3_URL", "an S3 server"), ""
            wait_for(self._is_writable, "the S3 server", timeout=240)
        else:
            self.server, self.path = named_by("TEST_AZURE_URL", "Azurite"), "/test"
            wait_for(self._create_container, "Azurite", timeout=240)
        self.endpoint = self.server + self.path

    def objects(self):
        store = open_store(self.url, SinkOptions(endpoint=self.endpoint))
        keys = sorted(item["path"] for item in store.list().collect())
        return {key: bytes(store.get(key).bytes()) for key in keys}

    def pieces(self):
        """(header, piece, content) of every range, in the order of the streams."""
        found = []
        for key, data in self.objects().items():
            if not key.endswith(".ndjson"):
                header = read_header(file := io.BytesIO(data))
                content = io.BytesIO(b"".join(read_content(file, header)))
                found += [(header, piece, content.read(piece.size)) for piece in header.pieces]
        return sorted(found, key=lambda each: (each[1].stream, each[1].start))

    def _is_writable(self):
        # SeaweedFS makes a bucket at its first object.
        with contextlib.suppress(Exception):
            return open_store("s3://logs", SinkOptions(endpoint=self.server)).put("ready", b"ready")

    def _create_container(self):
        headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        listed = "".join(f"{name}:{value}\n" for name, value in headers.items())
        signed = "PUT" + "\n" * 12 + listed + "/test/test/logs\nrestype:container"
        signature = base64.b64encode(hmac.digest(_AZURE_KEY, signed.encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey test:{signature}"
        status, _ = call("PUT", f"{self.server}/test/logs?restype=container", None, headers)
        return status in (201, 409)


@contextlib.contextmanager
def collector():
    """Rotel, passing on what it has decoded. Yields its URL and the receiver behind it."""
    program = named_by("TEST_ROTEL", "the OTLP collector Rotel")
    grpc, http = (f"127.0.0.1:{port}" for port in free_ports(2))
    with Receiver() as behind:
        options = (
            f"--otlp-grpc-endpoint {grpc} --otlp-http-endpoint {http} --batch-timeout 20ms "
            f"--exporter otlp --otlp-exporter-protocol http --otlp-exporter-endpoint {behind.url}"
        )
        with running(program, "start", *options.split()):
            wait_for(lambda: call("GET", f"http://{http}")[0], "Rotel")
            yield f"http://{http}", behind


def otlp_records(receiver):
    """(resource, record) for all that came as protobuf."""
    accepted = [request for request in list(receiver.requests) if request.accepted]
    return [
        (resource_logs.resource, record)
        for request in accepted
        for resource_logs in ExportLogsServiceRequest.FromString(request.body).resource_logs
        for scope_logs in resource_logs.scope_logs
        for record in scope_logs.log_records
    ]


def otlp_attributes(pairs):
    assert len({pair.key for pair in pairs}) == len(pairs), "a key is there twice"
    return {pair.key: _otlp_value(pair.value) for pair in pairs}


def _otlp_value(wrapped):
    kind = wrapped.WhichOneof("value")
    if kind == "array_value":
        return list(map(_otlp_value, wrapped.array_value.values))
    if kind == "kvlist_value":
        return otlp_attributes(wrapped.kvlist_value.values)
    return getattr(wrapped, kind)
