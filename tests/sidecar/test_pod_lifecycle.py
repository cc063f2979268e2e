"""The settings that fit `run` to the life of a pod or a batch job."""

import signal
import socket
import sys

import pytest

from tests.kubernetes.scraping import fetch, scrape
from tests.support.ports import free_ports
from tests.support.receiver import HANG
from tests.support.sidecar import cli, read_ndjson, wait_for

needs_leases = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell a writer")


@pytest.fixture
def port():
    return free_ports(1)[0]


@pytest.fixture
def worker(logs):
    with (logs / "worker.log").open("a", buffering=1) as file:
        yield file


def say(worker, receiver, line):
    print(line, file=worker)
    wait_for(lambda: line in receiver.messages, repr(line))


def exit_status(sidecar):
    return sidecar.process.wait(timeout=60)


@needs_leases
def test_linger_tails_until_the_last_writer_is_gone(logs, sidecars, receiver, worker):
    sidecar = sidecars.start(logs, sink=receiver.url, linger="1h").ready()
    say(worker, receiver, "working")
    sidecar.process.send_signal(signal.SIGTERM)
    # Several round trips, as a plain drain could also take the first.
    lines = [f"saving {number}" for number in range(3)]
    for line in lines:
        say(worker, receiver, line)
    with (logs / "cleanup.log").open("a", buffering=1) as cleanup:
        say(cleanup, receiver, "cleaning")
        worker.close()
        say(cleanup, receiver, "still cleaning")
        cleanup.write("no line end")
    assert exit_status(sidecar) == 0
    assert receiver.messages == ["working", *lines, "cleaning", "still cleaning", "no line end"]


@pytest.mark.parametrize("linger", ["0", "1s"])
def test_a_writer_that_stays_does_not_outlast_linger(logs, sidecars, receiver, worker, linger):
    sidecar = sidecars.start(logs, sink=receiver.url, linger=linger).ready()
    print("last words", file=worker)
    assert sidecar.stop() == 0
    assert receiver.messages == ["last words"]


@needs_leases
def test_linger_does_not_wait_where_nobody_writes(logs, sidecars, receiver):
    (logs / "finished.log").write_text("done\n")
    assert sidecars.start(logs, sink=receiver.url, linger="1h").ready().stop() == 0
    assert receiver.messages == ["done"]


def test_the_done_file_drains_and_ends_it(logs, tmp_path, sidecars, receiver, worker):
    done = tmp_path / "not yet made" / "done"
    sidecar = sidecars.start(logs, sink=receiver.url, done_file=done, linger="1h").ready()
    say(worker, receiver, "working")
    worker.close()
    (logs / "late.log").write_text("just before the end\n")
    done.parent.mkdir()
    done.touch()
    assert exit_status(sidecar) == 0
    assert receiver.messages == ["working", "just before the end"]


def test_a_job_that_was_done_before_the_sidecar_began(logs, receiver):
    (logs / "quick.log").write_text("quick\n")
    (logs / "done").touch()
    assert cli("run", logs, sink=receiver.url, done_file=logs / "done").returncode == 0
    assert receiver.messages == ["quick"]


def test_the_done_file_ends_a_linger(logs, sidecars, receiver, worker):
    sidecar = sidecars.start(logs, sink=receiver.url, done_file=logs / "done", linger="1h").ready()
    sidecar.process.send_signal(signal.SIGTERM)
    say(worker, receiver, "an orphan holds this file")
    (logs / "done").touch()
    assert exit_status(sidecar) == 0


@pytest.fixture
def termination_log(tmp_path):
    path = tmp_path / "termination-log"
    path.touch()
    return path


def test_the_termination_log_names_what_was_undelivered(
    logs, sidecars, receiver, worker, termination_log
):
    receiver.respond = lambda request: 503
    url = receiver.url.replace("//", "//me:hunter2@")
    sidecar = sidecars.start(
        logs,
        sink_audit=url,
        drain_timeout="4s",
        done_file=logs / "done",
        termination_log=termination_log,
    )
    worker.write("0123456789\n" * 7)
    wait_for(lambda: len(receiver.requests) > 1, "a second attempt")
    (logs / "done").touch()
    assert exit_status(sidecar) == 3
    told = termination_log.read_text()
    for fact in ("audit", "77 bytes", "worker.log", "503"):
        assert fact in told
    assert "hunter2" not in told


def test_the_termination_log_stays_empty_when_all_is_delivered(logs, worker, termination_log):
    print("line", file=worker)
    assert cli("run", logs, "--once", termination_log=termination_log).returncode == 0
    assert termination_log.read_text() == ""


def test_the_termination_log_says_why_it_could_not_start(logs, termination_log):
    (logs / ".logsidecar").write_text("a file in the way")
    assert cli("run", logs, termination_log=termination_log).returncode == 1
    assert "LOGSIDECAR_STATE_DIR" in termination_log.read_text()


def test_a_termination_log_that_cannot_be_written_changes_no_status(logs, receiver, worker):
    receiver.stop()
    print("line", file=worker)
    ended = cli("run", logs, "--once", sink=receiver.url, drain_timeout="1s", termination_log=logs)
    assert ended.returncode == 3


INVALID_SINKS = {
    "scheme": {"sink": "lokki+http://127.0.0.1:1"},
    "no host": {"sink": "http://"},
    "option": {"sink": "http://127.0.0.1:1", "sink__compress": "zip"},
    "absent file": {"sink": "https://127.0.0.1:1", "sink__ca_file": "/no/such/ca.pem"},
}


@pytest.mark.parametrize("mistake", INVALID_SINKS)
def test_an_invalid_sink_is_an_exit_by_default(logs, mistake):
    ended = cli("run", logs, "--once", **INVALID_SINKS[mistake])
    assert ended.returncode == 2
    assert "LOGSIDECAR_SINK" in ended.stderr


@pytest.mark.parametrize("mistake", INVALID_SINKS)
def test_an_invalid_sink_can_be_an_outage(logs, tmp_path, sidecars, port, worker, mistake):
    other, mended = tmp_path / "other.ndjson", tmp_path / "mended.ndjson"
    sidecar = sidecars.start(
        logs,
        when_sink_invalid="outage",
        sink_other=other.as_uri(),
        listen=f"127.0.0.1:{port}",
        rotate_bytes="256KiB",
        drain_timeout="2s",
        **INVALID_SINKS[mistake],
    ).ready()
    sidecar.wait_until_said("LOGSIDECAR_SINK")
    lines = [f"line {number} {'.' * 200}" for number in range(5000)]
    worker.write("\n".join(lines) + "\n")
    wait_for(lambda: scrape(port)["archived_bytes_total"] > 0, "rotation")
    wait_for(lambda: len(read_ndjson(other)) == len(lines), "the other sink")
    served = scrape(port)
    assert (served["sink_failing{default}"], served["sink_failing{other}"]) == (1, 0)
    assert served["sink_lag_bytes{default}"] == served["written_bytes_total"]
    assert fetch(port, "/healthz")[0] == 200
    assert sidecar.stop() == 3

    assert cli("run", logs, "--once", sink=mended.as_uri()).returncode == 0
    assert [record["message"] for record in read_ndjson(mended)] == lines


def test_a_secret_that_is_mounted_late_ends_the_outage(logs, tmp_path, sidecars, receiver, worker):
    token = tmp_path / "token"
    sidecar = sidecars.start(
        logs, when_sink_invalid="outage", sink=receiver.url, sink__token_file=token
    )
    print("early", file=worker)
    sidecar.wait_until_said(str(token))
    token.write_text("opensesame\n")
    wait_for(lambda: receiver.messages == ["early"], "the sink to recover")
    assert receiver.requests[-1].headers["Authorization"] == "Bearer opensesame"


def test_metrics_follow_an_outage_and_survive_a_restart(logs, sidecars, receiver, port, worker):
    settings = {"sink": receiver.url, "listen": f"127.0.0.1:{port}", "disk_bytes": "1GiB"}
    sidecar = sidecars.start(logs, **settings).ready()
    say(worker, receiver, "123456789")
    wait_for(lambda: scrape(port)["sink_delivered_records_total{default}"] == 1, "the count")
    receiver.stop()
    print("1234", file=worker)
    wait_for(lambda: scrape(port)["sink_failing{default}"], "the outage")
    wait_for(lambda: scrape(port)["sink_lag_seconds{default}"] > 0, "the lag")
    assert scrape(port)["sink_lag_bytes{default}"] == 5
    assert fetch(port, "/healthz") == (200, "ok\n")
    receiver.start()
    assert sidecar.stop() == 0

    sidecars.start(logs, **settings).ready()
    expected = {
        "written_bytes_total": 15,
        "sink_delivered_bytes_total{default}": 15,
        "sink_delivered_records_total{default}": 2,
        "sink_lag_bytes{default}": 0,
        "sink_lag_seconds{default}": 0,
        "sink_failing{default}": 0,
        "live_files": 1,
        "disk_budget_bytes": 2**30,
    }
    served = scrape(port)
    assert {name: served[name] for name in expected} == expected


def test_it_is_healthy_while_a_sink_hangs(logs, sidecars, receiver, port, worker):
    receiver.respond = lambda request: HANG
    sidecars.start(logs, sink=receiver.url, listen=f"127.0.0.1:{port}").ready()
    print("line", file=worker)
    wait_for(lambda: receiver.requests, "a request")
    assert fetch(port, "/healthz") == (200, "ok\n")


def test_it_is_healthy_before_ray_has_made_its_directory(tmp_path, sidecars, port):
    sidecars.start(tmp_path / "ray", listen=f"127.0.0.1:{port}").wait_until_said("waiting for")
    assert fetch(port, "/healthz") == (200, "ok\n")
    assert scrape(port)["live_files"] == 0


@pytest.mark.parametrize(("when_invalid", "status"), [("exit", 2), ("outage", 0)])
def test_a_port_in_use_is_named(logs, when_invalid, status):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ended = cli("run", logs, "--once", listen=address, when_sink_invalid=when_invalid)
    assert ended.returncode == status
    assert "LOGSIDECAR_LISTEN" in ended.stderr


def test_the_variables_of_a_service_named_logsidecar_are_ignored(logs):
    links = {
        "LOGSIDECAR_PORT": "tcp://127.0.0.1:9464",
        "LOGSIDECAR_PORT_9464_TCP_ADDR": "127.0.0.1",
        "LOGSIDECAR_SERVICE_HOST": "127.0.0.1",
        "LOGSIDECAR_SINK_PORT": "tcp://127.0.0.1:80",
    }
    (logs / "worker.log").write_text("line\n")
    ended = cli("run", logs, "--once", env=links)
    assert ended.returncode == 0
    assert "line" in ended.stdout
    assert "LOGSIDECAR_" not in ended.stderr
