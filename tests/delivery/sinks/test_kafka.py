import asyncio
import contextlib
import json
import random

import pytest

from logsidecar.delivery.sink import Outage, Receipt
from tests.delivery.sinks.support import kafka_cluster
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.kafka_cluster import TOPIC, Cluster, Gate


@pytest.fixture
def cluster(stack):
    return stack.enter_context(contextlib.closing(Cluster()))


@pytest.fixture
def gate(stack, cluster):
    return stack.enter_context(contextlib.closing(Gate(cluster)))


@pytest.fixture
def url(gate):
    return f"kafka://127.0.0.1:{gate.port}/{TOPIC}"


def texts(source):
    return [json.loads(message.value())["message"] for message in source.messages()]


@pytest.mark.parametrize("compress", ["gzip", "none"])
def test_each_stream_stays_in_order_in_one_partition(stack, drive, compress):
    cluster = stack.enter_context(contextlib.closing(Cluster(brokers=3)))
    driver = drive(f"kafka://{cluster.brokers}/{TOPIC}", compress=compress)
    driver.check()
    runs = [
        records([f"é\r{n}" for n in range(50)], stream=f"s{stream}", start=1000 * turn)
        for turn in range(2)
        for stream in range(12)
    ]
    assert [driver.send(*runs[:18]), driver.send(*runs[18:])] == [Receipt(), Receipt()]
    found = cluster.messages()
    assert len({message.partition() for message in found}) > 1
    for first, second in zip(runs[:12], runs[12:], strict=True):
        own = [message for message in found if message.key().decode() == first.common["stream"]]
        assert [json.loads(message.value()) for message in own] == [*first.rows(), *second.rows()]
        assert len({message.partition() for message in own}) == 1


def test_waits_for_all_replicas(cluster, gate, url, drive):
    cluster.fail_next_produce(kafka_cluster.NOT_ENOUGH_REPLICAS)
    assert drive(url).send(records("ab")) == Receipt()
    assert (gate.acks, texts(gate)) == ({-1}, ["a", "b"])


def test_a_batch_over_the_limit_goes_in_parts_and_only_a_huge_record_is_refused(gate, url, drive):
    gate.max_request_bytes = 20_000
    noise = random.Random(0).randbytes
    lines = [noise(500).hex() for _ in range(100)]
    receipt = drive(url).deliver(records([*lines[:60], noise(50_000).hex(), *lines[60:]]))
    assert list(receipt.refused) == [60]
    assert "MESSAGE_SIZE_TOO_LARGE" in receipt.refused[60]
    assert texts(gate) == lines


def test_a_retry_repeats_nothing_that_a_broker_acknowledged(stack, drive):
    cluster = stack.enter_context(contextlib.closing(Cluster(brokers=2)))
    for partition in range(4):
        cluster.call("partition_set_leader", TOPIC.encode(), partition, 1 + partition % 2)
    driver = drive(f"kafka://{cluster.brokers}/{TOPIC}")
    batch = driver.batch(*(records([f"{n}"], stream=f"s{n}") for n in range(10)))
    cluster.fail_next_produce(kafka_cluster.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(Outage, match="TopicAuthorizationFailed"):
        driver.send(batch)
    assert 0 < len(texts(cluster)) < 10
    driver.send(batch)
    assert sorted(texts(cluster)) == list("0123456789")


def test_a_failed_send_leaves_nothing_running(cluster, url, drive):
    driver = drive(url, timeout="5s")
    driver.send(records("a"))
    cluster.call("broker_set_rtt", 1, 60_000)
    with pytest.raises(Outage, match="no answer in 5s"):
        driver.send(records("b"))

    async def other_tasks():
        others = asyncio.all_tasks() - {asyncio.current_task()}
        return others and (await asyncio.wait(others, timeout=3))[1]

    assert not driver.run(other_tasks())


@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-256", "scram-sha-512", "oauthbearer"])
def test_sasl_over_tls_with_a_secret_that_changes(gate, url, drive, authority, tmp_path, mechanism):
    gate.tls, gate.secret = authority.server(), "second-secret"
    secret = tmp_path / "secret"
    secret.write_text("first-secret\n")
    login = {"username": "ray", "password_file": secret}
    options = {"token_file": secret} if mechanism == "oauthbearer" else login
    driver = drive(url, sasl=mechanism, ca_file=authority.ca_file, **options)
    with pytest.raises(Outage, match="Authentication failed") as raised:
        driver.send(records("a"))
    assert "first-secret" not in str(raised.value)
    secret.write_text("second-secret\n")
    driver.send(records("a"))
    assert (set(gate.mechanisms), texts(gate)) == ({mechanism.upper()}, ["a"])


def test_tls_is_verified_and_can_show_a_client_certificate(gate, url, drive, authority):
    gate.tls = authority.server(needs_client_certificate=True)
    with pytest.raises(Outage, match="certificate verify failed"):
        drive(url, tls="true").check()
    with pytest.raises(Outage):
        drive(url, ca_file=authority.ca_file).check()
    certificate, key = authority.issue("sidecar")
    drive(url, ca_file=authority.ca_file, cert_file=certificate, key_file=key).send(records("a"))
    assert texts(gate) == ["a"]


def test_a_topic_that_does_not_exist_is_named(cluster, url, drive):
    cluster.call("topic_set_error", TOPIC.encode(), kafka_cluster.UNKNOWN_TOPIC)
    with pytest.raises(Outage, match=f"(?i)topic {TOPIC} not found"):
        drive(url, timeout="5s").check()


@pytest.mark.parametrize("idempotence", [True, False])
def test_idempotence_can_be_turned_off(gate, url, drive, idempotence):
    drive(url, idempotence=idempotence).send(records("ab"))
    assert (kafka_cluster.INIT_PRODUCER_ID in gate.keys, gate.acks) == (idempotence, {-1})
    assert texts(gate) == ["a", "b"]
