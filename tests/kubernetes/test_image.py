"""The image, confined as in a pod. There is no kubelet: the tests start and stop the containers."""

import json
from pathlib import Path

import pytest

from logsidecar.settings import load_settings
from tests.kubernetes.scraping import fetch, scrape
from tests.kubernetes.tools import component_sidecar, run, sidecar_variables
from tests.support.ports import free_ports
from tests.support.sidecar import REPOSITORY, cli, read_ndjson, wait_for

WRITER = Path(__file__).with_name("numbered_writer.py")


@pytest.fixture
def engine(built):
    yield built
    built.remove_containers()


class Pod:
    """An emptyDir, a termination log, and the sidecar as the kustomize component sets it up."""

    def __init__(self, engine, home):
        self._engine = engine
        self.volume, self.out = home / "ray", home / "out"
        self.termination_log = home / "termination-log"
        self.volume.mkdir()
        self.out.mkdir()
        self.termination_log.touch()
        for path in (self.volume, self.out, self.termination_log):
            path.chmod(0o777)
        [self.port] = free_ports(1)

    def start_writer(self, user):
        return self._engine.python(WRITER, f"--user={user}", f"--volume={self.volume}:/tmp/ray")

    def stop_writer(self, writer):
        (self.volume / "stop").touch()
        assert writer.wait() == 0, writer.output
        return [f"line {number} {'.' * 200}" for number in range(int(writer.output))]

    def start_sidecar(self, user, **settings):
        settings = {
            "listen": f"127.0.0.1:{self.port}",
            "rotate_bytes": "1MiB",
            "sink": "file:///out/all.ndjson",
            "drain_timeout": "100s",
        } | settings
        sidecar = self._engine.start(
            *(f"--user={user}", "--network=host", "--memory=128m"),
            *(f"--volume={self.volume}:/tmp/ray", f"--volume={self.out}:/out"),
            f"--volume={self.termination_log}:/dev/termination-log",
            variables=sidecar_variables(component_sidecar())
            | {f"LOGSIDECAR_{name.upper()}": value for name, value in settings.items()},
        )
        wait_for(lambda: "watching" in sidecar.output, "the sidecar")
        return sidecar

    def wait_for_cuts(self, more):
        def cuts():
            return scrape(self.port)["cuts_total{punch}"]

        wanted = cuts() + more
        wait_for(lambda: cuts() >= wanted, "cuts")


@pytest.fixture
def pod(engine, tmp_path):
    return Pod(engine, tmp_path)


@pytest.mark.parametrize("user", ["1000:100", "1000670000:0"], ids=["ray", "openshift"])
def test_exact_lines_through_cuts_a_kill_and_sigterm(pod, user):
    sidecar = pod.start_sidecar(user)
    writer = pod.start_writer(user)
    pod.wait_for_cuts(2)
    assert sidecar.stop("KILL") == 137
    sidecar = pod.start_sidecar(user)
    pod.wait_for_cuts(2)
    assert fetch(pod.port, "/healthz")[0] == 200
    assert scrape(pod.port)["racy_cuts_total"] == 0
    lines = pod.stop_writer(writer)
    assert sidecar.stop() == 0, sidecar.output

    records = read_ndjson(pod.out / "all.ndjson")
    assert [record["message"] for record in records] == lines
    labels = {
        "pod": "metadata.name",
        "namespace": "metadata.namespace",
        "node": "spec.nodeName",
        "cluster": "metadata.labels['ray.io/cluster']",
        "group": "metadata.labels['ray.io/group']",
    }
    assert all(record.items() >= labels.items() for record in records)
    [log] = pod.volume.glob("session_*/logs/*.out")
    assert log.stat().st_blocks * 512 < log.stat().st_size / 2
    assert pod.termination_log.read_text() == ""
    assert cli("logs", "--raw", dir=pod.volume).stdout.splitlines() == lines


def test_a_wrong_sink_stops_no_rotation_and_is_in_the_termination_log(pod):
    sidecar = pod.start_sidecar("1000", sink="lokki+http://127.0.0.1:1", drain_timeout="2s")
    writer = pod.start_writer("1000")
    pod.wait_for_cuts(2)
    pod.stop_writer(writer)
    assert fetch(pod.port, "/healthz")[0] == 200
    assert sidecar.stop() == 3
    assert "lokki" in pod.termination_log.read_text()


def test_another_uid_is_told_and_still_forwards(pod):
    sidecar = pod.start_sidecar("2000")
    writer = pod.start_writer("1000")
    wait_for(lambda: scrape(pod.port)["uncuttable_files"] == 1, "the file to outgrow its limit")
    lines = pod.stop_writer(writer)
    assert sidecar.stop() == 0, sidecar.output
    assert "uid" in sidecar.output
    assert [record["message"] for record in read_ndjson(pod.out / "all.ndjson")] == lines


def test_it_has_the_extras_zones_and_bytecode_and_is_not_root(engine):
    check = engine.python(
        "import os, sys, zoneinfo, aiokafka, obstore, opentelemetry.proto, logsidecar.sidecar\n"
        "zoneinfo.ZoneInfo('Asia/Kolkata')\n"
        "cached = filter(None, (vars(m).get('__cached__') for m in list(sys.modules.values())))\n"
        "print(os.getuid(), os.getgid(), [path for path in cached if not os.path.exists(path)])"
    )
    assert (check.wait(), check.output) == (0, "1000 100 []\n")


def test_as_the_first_process_it_reaps_orphans_and_passes_on_sigterm(engine, pod):
    script = """
        trap 'exit 7' TERM
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.05; done
        echo reaped
        while :; do sleep 0.05; done
    """
    container = engine.start(
        *("--network=none", f"--volume={pod.volume}:/logs"),
        command=["run", "/logs", "--", "sh", "-c", script],
    )
    wait_for(lambda: "reaped" in container.output, "the orphan to be reaped")
    assert container.stop() == 7


def test_hadolint_finds_no_fault():
    run("hadolint", REPOSITORY / "docker/Dockerfile")


def test_compose_reads_its_file_and_the_sidecar_its_settings():
    path = REPOSITORY / "docker/compose.yaml"
    config = json.loads(run("docker-compose", "--file", path, "config", "--format=json").stdout)
    ray, sidecar = config["services"]["ray"], config["services"]["logsidecar"]
    settings = load_settings(sidecar["environment"])
    assert settings.warnings == ()
    assert ray["environment"]["RAY_ROTATION_MAX_BYTES"] == "0"
    assert ray["environment"]["TZ"] == sidecar["environment"]["TZ"]
    [shared] = sidecar["volumes"]
    assert shared in ray["volumes"]
    assert Path(shared["target"]).resolve() == settings.dir
    for service in config["services"].values():
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or Path(mount["source"]).is_file()
