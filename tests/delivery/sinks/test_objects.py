import gzip
import json
import time
from datetime import timedelta

import obstore
import pytest

from logsidecar.delivery.sink import Excerpt, Outage
from logsidecar.delivery.sinks.objects import MAX_SEPARATE_OBJECTS
from logsidecar.delivery.sinks.objects.bucket import open_store
from logsidecar.names import StreamName
from logsidecar.settings import SinkOptions
from logsidecar.streams.model import Chunk
from logsidecar.streams.segments import zstd
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS, Bucket
from tests.support.receiver import Receiver
from tests.support.sidecar import cli, wait_for

SESSION = "session_2026-01-02_03-04-05_000006_7"


@pytest.fixture
def bucket():
    return Bucket("s3")


def excerpt(data, stream="s1", offset=0, name="raylet.out", markers=None):
    source = StreamName(stream, f"{SESSION}/logs/{name}", "/tmp/ray")
    return Excerpt(source, Chunk(offset, data, [(0, time.time_ns())]), data[:64], markers or {})


def upload(driver, *excerpts):
    driver.send(batch := driver.batch(excerpts=excerpts))
    return batch


@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_objects_are_the_original_bytes_under_keys_that_say_whose(drive, scheme):
    bucket = Bucket(scheme)
    driver = drive(bucket.url, labels="cluster=c,pod=p-1", endpoint=bucket.endpoint)
    driver.check()
    upload(driver, excerpt(b"one\r\n"), excerpt(b"\xfftwo\n", offset=5))
    upload(driver, excerpt(b"three", offset=10))
    assert {key: zstd.decompress(data) for key, data in bucket.objects().items()} == {
        f"c/p-1/{SESSION}/raylet.out.s1.0000000000000000.zst": b"one\r\n\xfftwo\n",
        f"c/p-1/{SESSION}/raylet.out.s1.0000000000000010.zst": b"three",
    }


def test_gcs_is_sent_the_object_with_its_token(receiver, drive):
    receiver.respond = lambda request: (200, {"ETag": '"1"'}, "")
    upload(drive("gs://logs/ray", labels="pod=p", endpoint=receiver.url), excerpt(b"one\n"))
    (request,) = receiver.requests
    assert (request.method, request.headers["Authorization"]) == ("PUT", "Bearer test-token")
    assert request.path.startswith("/logs/ray")
    assert zstd.decompress(request.raw_body) == b"one\n"


def test_a_repeat_doubles_no_byte_even_from_the_next_pod(bucket, drive):
    batch = upload(drive(bucket.url, labels="pod=a", endpoint=bucket.endpoint), excerpt(b"one\n"))
    drive(bucket.url, labels="pod=b", endpoint=bucket.endpoint).send(batch)
    assert [content for _, _, content in bucket.pieces()] == [b"one\n"]


def test_thousands_of_tiny_files_take_few_requests(bucket, drive):
    tiny = [excerpt(b"%d\n" % n, f"s{n:04}", name=f"worker-{n}.out") for n in range(3000)]
    upload(drive(bucket.url, endpoint=bucket.endpoint), *tiny)
    assert len(bucket.objects()) <= MAX_SEPARATE_OBJECTS + 1
    found = [(piece.file, content) for _, piece, content in bucket.pieces()]
    assert found == [(each.stream.file, each.chunk.data) for each in tiny]


@pytest.mark.parametrize("name", ["a b#?%.log", "caf\udce9.log", "../up.log", "x" * 255])
def test_any_file_name_gives_a_key_under_the_pod(bucket, drive, name):
    upload(drive(bucket.url, labels="pod=p", endpoint=bucket.endpoint), excerpt(b"1\n", name=name))
    (key,) = bucket.objects()
    assert key.startswith(f"default/p/{SESSION}/")
    assert bucket.pieces()[0][1].file.endswith(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_redacted_objects_say_so_and_keep_no_trace_of_the_secret(bucket, drive, encoding):
    driver = drive(bucket.url, endpoint=bucket.endpoint, redact_pattern="hunter[0-9]")
    upload(driver, excerpt("is hunter2\n".encode(encoding), markers={"task_name": "hunter2"}))
    ((header, piece, content),) = bucket.pieces()
    assert content.decode(encoding) == "is [REDACTED]\n"
    assert header.about["redacted"] is True
    assert "hunter2" not in f"{header}{bytes.fromhex(piece.head).decode(encoding)}"


def test_notices_of_loss_are_uploaded(bucket, drive):
    drive(bucket.url, endpoint=bucket.endpoint).send(records(["9 bytes were dropped"]))
    (data,) = bucket.objects().values()
    assert json.loads(data)["message"] == "9 bytes were dropped"


def test_a_wrong_key_is_an_outage_that_does_not_show_it(bucket, drive, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(Outage, match="403") as caught:
        upload(drive(bucket.url, endpoint=bucket.endpoint), excerpt(b"one\n"))
    assert "wrong-secret" not in str(caught.value)


def test_tls_is_verified(stack, drive, authority):
    answer = 200, {"ETag": '"1"'}, ""
    server = stack.enter_context(Receiver(lambda request: answer, authority.server()))
    with pytest.raises(Outage, match=r"(?i)issuer|certificate"):
        upload(drive("s3://logs", endpoint=server.url), excerpt(b"one\n"))
    upload(drive("s3://logs", endpoint=server.url, ca_file=authority.ca_file), excerpt(b"one\n"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "trigger", [{"sink__batch_wait": "0.2s"}, {"sink__batch_bytes": "1KiB"}], ids=["age", "size"]
)
def test_uploads_while_running(bucket, logs, sidecars, trigger):
    settings = {"sink": bucket.url, "sink__endpoint": bucket.endpoint, **trigger}
    sidecars.start(logs, env=CLOUD_CREDENTIALS, **settings).ready()
    (logs / "app.log").write_bytes(b"line\n" * 1000)
    wait_for(bucket.objects, "an upload, before the default minute is over", timeout=45)


def test_two_pods_of_one_name_do_not_collide(bucket, tmp_path):
    for text in ("first\n", "second\n"):
        (directory := tmp_path / text.strip()).mkdir()
        (directory / "app.log").write_text(text)
        settings = {"sink": bucket.url, "sink__endpoint": bucket.endpoint, "labels": "pod=p"}
        cli("run", directory, "--once", env=CLOUD_CREDENTIALS, compression="gzip", **settings)
    assert sorted(map(gzip.decompress, bucket.objects().values())) == [b"first\n", b"second\n"]


class CreateOnly:
    """A `respond` like a bucket whose objects cannot be replaced."""

    def __init__(self, says_exists=True):
        self.objects, self.failing, self._says_exists = {}, None, says_exists
        self.may_read = False

    def __call__(self, request):
        if self.failing and self.failing in request.path:
            return 503
        if request.method == "PUT" and request.path not in self.objects:
            self.objects[request.path] = request.raw_body
            return 200, {"ETag": '"1"'}, ""
        if request.method == "HEAD" and self.may_read:
            about = {"ETag": '"1"', "Last-Modified": "Fri, 02 Jan 2026 03:04:05 GMT"}
            return 200, about, self.objects[request.path]
        asks = request.headers["x-goog-if-generation-match"] or request.headers["If-None-Match"]
        return 412 if asks and self._says_exists else 403

    def contents(self):
        return sorted(zstd.decompress(data) for data in self.objects.values() if data)


@pytest.mark.parametrize("scheme", ["gs", "s3", "az"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_retry_on_a_create_only_bucket_goes_through(receiver, drive, scheme, restarts):
    receiver.respond = store = CreateOnly()
    driver = drive(f"{scheme}://logs", endpoint=receiver.url)
    driver.check()
    driver.check()
    store.failing = "second"
    batch = driver.batch(excerpts=[excerpt(b"one\n"), excerpt(b"two\n", "s2", name="second")])
    with pytest.raises(Outage, match="503"):
        driver.send(batch)
    store.failing = None
    (drive(f"{scheme}://logs", endpoint=receiver.url) if restarts else driver).send(batch)
    assert store.contents() == [b"one\n", b"two\n"]


@pytest.mark.parametrize("says_exists", [True, False])
def test_a_longer_range_whose_key_is_taken_gets_another(receiver, drive, says_exists):
    receiver.respond = store = CreateOnly(says_exists)
    for data in (b"one\n", b"one\ntwo\n"):  # as after a loss of the state
        upload(drive("gs://logs", endpoint=receiver.url), excerpt(data))
    assert store.contents() == [b"one\n", b"one\ntwo\n"]


def test_so_it_does_in_a_retry_if_the_size_may_be_read(receiver, drive):
    receiver.respond = store = CreateOnly()
    store.may_read, driver = True, drive("gs://logs", endpoint=receiver.url)
    upload(driver, excerpt(b"one\n"))
    store.failing, batch = "raylet", driver.batch(excerpts=[excerpt(b"one\n" + b"0123456789\n")])
    with pytest.raises(Outage, match="503"):
        driver.send(batch)
    store.failing = None
    driver.send(batch)
    assert store.contents() == [b"one\n", b"one\n0123456789\n"]


def test_the_endpoint_option_wins_over_every_variable(stack, receiver, drive, monkeypatch):
    receiver.respond, other = CreateOnly(), stack.enter_context(Receiver())
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, other.url)
    monkeypatch.setenv("AWS_CHECKSUM_ALGORITHM", "sha256")  # which Object Lock needs
    upload(drive("s3://logs", endpoint=receiver.url), excerpt(b"one\n"))
    assert (receiver.respond.contents(), other.requests) == ([b"one\n"], [])
    assert receiver.requests[0].headers["x-amz-checksum-sha256"]


@pytest.mark.parametrize("endpoint", ["https://s3.test", "https://logs.s3.test"])
def test_in_the_virtual_hosted_style_the_bucket_is_in_the_host(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")
    store = open_store("s3://logs", SinkOptions(endpoint=endpoint))
    assert obstore.sign(store, "GET", "key", timedelta(minutes=1)).startswith(
        "https://logs.s3.test/key"
    )


@pytest.mark.parametrize("form", ["connection string", "command line"])
def test_the_variables_of_azures_own_tools(drive, monkeypatch, form):
    bucket, key = Bucket("az"), CLOUD_CREDENTIALS["AZURE_STORAGE_ACCOUNT_KEY"]
    text = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={key};BlobEndpoint="
    variables, options = {"AZURE_STORAGE_CONNECTION_STRING": f"{text}{bucket.endpoint};"}, {}
    if form == "command line":
        variables = {"AZURE_STORAGE_ACCOUNT": "test", "AZURE_STORAGE_KEY": key}
        options = {"endpoint": bucket.endpoint}
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    upload(drive(bucket.url, **options), excerpt(b"one\n"))
    assert [content for _, _, content in bucket.pieces()] == [b"one\n"]
