import json

import pytest

from logsidecar import ray
from tests.records.decoding import SESSION, WORKER, WORKER_ID, Follower, decode, messages

TQDM = '{"__magic_token__": "__ray_tqdm_magic_token__", "x": 1, "desc": "bar"}'


@pytest.mark.parametrize(
    ("name", "component", "fields"),
    [
        (
            f"old/worker-{WORKER_ID}-01000000-376.err.2",
            "worker",
            {"worker_id": WORKER_ID, "job_id": "01000000", "pid": 376, "iostream": "stderr"},
        ),
        (
            f"worker-{WORKER_ID}-ffffffff-376.out",
            "worker",
            {"worker_id": WORKER_ID, "pid": 376, "iostream": "stdout"},
        ),
        (
            f"python-core-driver-02000000{'f' * 48}_294.log",
            "core_driver",
            {"worker_id": "02000000" + "f" * 48, "job_id": "02000000", "pid": 294},
        ),
        ("job-driver-nightly-report.v2.log", "job_driver", {"submission_id": "nightly-report.v2"}),
        ("jobs/supervisor-raysubmit_7A.log", "job_supervisor", {"submission_id": "raysubmit_7A"}),
        (
            "serve/replica_shop_Model_kzhbgvme.log",
            "serve_replica",
            {"application": "shop", "deployment": "Model", "replica": "kzhbgvme"},
        ),
        ("serve/replica_my_app_My_Model_kzhbgvme.log", "serve_replica", {"replica": "kzhbgvme"}),
        ("raylet.1.out", "raylet", {"iostream": "stdout"}),
        ("events/event_CORE_WORKER_731.log", "events", {"pid": 731}),
    ],
)
def test_a_files_name_gives_fields(name, component, fields):
    (record,) = decode("a\n", file=f"{SESSION}/logs/{name}")
    for always in ("time", "message", "offset", "file", "stream"):
        del record[always]
    assert record == {"session": SESSION, "component": component, **fields}


def test_markers_become_fields_of_the_records_after_them():
    text = (
        ":job_id:01000000\nfirst\n:task_name:load\nno newline:task_name:other\n"
        f"{TQDM}\nhalf{TQDM}\n:actor_name:Trainer(rank=0, name='a b')\nlast\n"
    )
    records = decode(text, file=WORKER)
    assert [(r["message"], r.get("task_name"), r.get("actor_name")) for r in records] == [
        ("first", None, None),
        ("no newline", "load", None),
        ("half", "other", None),
        ("last", "other", "Trainer(rank=0, name='a b')"),
    ]
    assert {record["job_id"] for record in records} == {"01000000"}


def test_a_serve_replicas_marker_names_its_application_and_deployment():
    (record,) = decode(":actor_name:ServeReplica:my_app:My_Model\na\n", file=WORKER)
    assert (record["application"], record["deployment"]) == ("my_app", "My_Model")


@pytest.mark.parametrize(
    "line", ["the :task_name: marker", '{"note":":task_name:x"}', ":job_id:unknown"]
)
def test_text_that_mentions_a_marker_stays_text(line):
    assert messages(decode(line, file=WORKER)) == [line]
    assert ray.markers_after(f":task_name:a\n{line}\n".encode(), {}) == {"task_name": "a"}


def test_only_a_workers_output_has_markers_wherever_it_lies():
    text = ":task_name:load\na\n"
    assert messages(decode(text)) == [":task_name:load", "a"]
    assert messages(decode(text, file=WORKER.rpartition("/")[2])) == ["a"]


def test_a_reader_that_starts_after_the_markers_has_them():
    cut_away = b":job_id:01000000\n:task_name:a\nx:task_name:b\n:task_name:unfinish"
    follower = Follower(file=WORKER)
    follower.context = follower.pipeline.context_at(cut_away, ray.markers_after(cut_away, {}))
    (record,) = follower.write("a\n")
    assert (record["job_id"], record["task_name"]) == ("01000000", "b")


@pytest.mark.parametrize(
    "name",
    [
        "annotations_7.log",
        "runtime_env.log",
        "ray_process_exit.log",
        "debug_state.txt",
        "tpu_logs/a.log",
    ],
)
def test_each_of_rays_rarer_files_has_a_component(name):
    assert decode("text\n", file=f"{SESSION}/logs/{name}")[0]["component"]


def test_an_event_gives_the_ids_of_those_it_is_about():
    ids = {"worker_id": "ab", "job_id": "02000000", "submission_id": "zoo"}
    line = json.dumps({"message": "m", "custom_fields": ids | {"node_id": "cd"}, "pid": "286"})
    (record,) = decode(line, file=f"{SESSION}/logs/events/event_RAYLET.log")
    assert record.items() >= ids.items()
    assert "job_id" not in decode(line)[0]


@pytest.mark.parametrize(
    ("line", "request_id"),
    [
        ("INFO 2026-12-25 20:51:28,290 shop_Model 73uylcmm a459-9f22 -- GET / 200", "a459-9f22"),
        ("(ServeReplica:a:B pid=4) ERROR 2026-12-25 20:51:28,290 a_B 73uylcmm r1 -- failed", "r1"),
        ("INFO 2026-12-25 20:51:27,229 shop_Model 73uylcmm -- a -- b", None),
        ('{"message": "m", "request_id": "r2"}', "r2"),
    ],
)
def test_serves_lines_give_their_request(line, request_id):
    (record,) = decode(line, file=f"{SESSION}/logs/serve/replica_shop_Model_73uylcmm.log")
    assert record.get("request_id") == request_id
