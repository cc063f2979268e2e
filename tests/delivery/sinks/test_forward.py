import contextlib
import socket
import threading

import msgpack
import pytest

from logsidecar.delivery.sink import Outage, Receipt
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.fluent import forward_server
from tests.support.sidecar import wait_for


@pytest.fixture
def server(stack, tmp_path):
    def start(**options):
        address, rows = stack.enter_context(forward_server(tmp_path, **options))
        return f"forward://{address}", rows

    return start


@pytest.mark.parametrize("compress", ["gzip", "none"])
def test_an_entry_is_the_record_at_its_own_time(server, drive, compress):
    url, rows = server()
    fields = {"a": [1, 2.5, None, {"é": True}]}
    run = records(["", "€\n"], at=1_800_000_000.25, level="info", extras={1: {"fields": fields}})
    driver = drive(f"{url}/ray.worker", compress=compress)
    driver.check()
    assert driver.send(run) == Receipt()
    wait_for(lambda: len(rows()) == 2)
    expected = [row | {"date": 1_800_000_000.25, "tag": "ray.worker"} for row in run.rows()]
    assert [{"tag": "ray.worker"} | row for row in rows()] == expected  # Fluent Bit prints no tag


def test_tls_a_user_and_a_key_that_changes(server, drive, authority, tmp_path):
    certificate = authority.issue("server")
    url, rows = server(key="second-key", users={"ray": "a-password"}, certificate=certificate)
    (key := tmp_path / "key").write_text("first-key\n")
    login = {"shared_key_file": key, "username": "ray"}
    with pytest.raises(Outage, match="CA_FILE"):
        drive(url, tls="true", **login).check()
    driver = drive(url, ca_file=authority.ca_file, password="a-password", **login)
    with pytest.raises(Outage):
        driver.check()
    key.write_text("second-key\n")
    with pytest.raises(Outage):
        drive(url, ca_file=authority.ca_file, password="another", **login).check()
    driver.send(records("a"))
    assert [row["message"] for row in wait_for(rows)] == ["a"]


@pytest.mark.parametrize(
    ("key", "options", "said"),
    [
        ("a-key", {}, "asks for a key"),
        (None, {"shared_key": "a-key", "timeout": "1s"}, "no greeting"),
    ],
)
def test_a_key_on_one_side_only_is_named(server, drive, key, options, said):
    url, _ = server(key=key)
    with pytest.raises(Outage, match=said):
        drive(url, **options).check()


@pytest.fixture
def scripted(stack):
    """A server that says these things to its first client, whatever it is sent."""

    def start(*answers):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def serve():
            with contextlib.suppress(OSError), listener.accept()[0] as client:
                client.sendall(b"".join(map(msgpack.packb, answers)))
                while client.recv(4096):
                    pass

        threading.Thread(target=serve, daemon=True).start()
        return f"forward://127.0.0.1:{listener.getsockname()[1]}"

    return start


@pytest.mark.parametrize(
    ("answers", "said"),
    [([], "no acknowledgement"), ([{"ack": "x"}], "another chunk"), ([72], "as a Forward server")],
)
def test_only_the_chunks_own_ack_is_delivery(scripted, drive, answers, said):
    with pytest.raises(Outage, match=said):
        drive(scripted(*answers), timeout="1s").send(records("a"))


def test_a_server_that_does_not_know_the_key_gets_no_record(scripted, drive):
    url = scripted(["HELO", {"nonce": b"n", "auth": ""}], ["PONG", True, "", "server", "0" * 128])
    with pytest.raises(Outage, match="does not have the key"):
        drive(url, shared_key="a-key").send(records("a"))
