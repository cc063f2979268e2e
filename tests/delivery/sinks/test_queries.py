"""Every LogQL query of the manual, with the settings that it gives."""

import json
import re

from benchmarks.parts.loki_bytes import LEAN
from tests.delivery.sinks.support.loki import loki
from tests.support.sidecar import REPOSITORY, cli
from tests.support.writers import append

SESSION = "session_2026-01-02_03-04-05_000006_7"
FAILED, OTHER_JOB = "ERROR: the loss is not a number", "ERROR: another job's"
STEP = '{"message": "a step", "user": 7}'
ANNOTATION = json.dumps(
    {
        **{"annotation_source": "ray.train", "event": "controller_state_change"},
        **{"session_name": SESSION, "message": "RUNNING", "tags": {"ray_train_run_name": "a"}},
    }
)
# By a part that tells each query from the others.
ANSWERS = {
    "job_id=": [FAILED],
    "count_over_time": {"p-1": 2},
    "user=": [STEP],
    "annotation_source": [ANNOTATION],
}


def test_each_query_finds_what_it_is_for(logs, tmp_path):
    pages = "".join(
        page.read_text() for page in (*REPOSITORY.glob("docs/*.md"), REPOSITORY / "README.md")
    )
    queries = re.findall(r'^.*\{service_name=".*', pages, re.MULTILINE)
    assert f"LOGSIDECAR_SINK__OMIT={LEAN}\n" in pages

    session = logs / SESSION / "logs"
    append(session / f"worker-{'a' * 56}-02000000-7.out", f"{FAILED}\nfine\n{STEP}\n".encode())
    append(session / f"worker-{'b' * 56}-03000000-8.out", f"{OTHER_JOB}\n".encode())
    append(session / "annotations_7.log", f"{ANNOTATION}\n".encode())
    with loki(tmp_path) as server:
        options = {
            "sink__omit": LEAN,
            "sink__keep_json": "true",
            "labels": "cluster=training,pod=p-1",
        }
        assert cli("run", logs, "--once", sink=f"loki+{server.url}", **options).returncode == 0
        found = {}
        for query in queries:
            if not query.startswith("RAY_"):
                (part,) = (part for part in ANSWERS if part in query)
                found[part] = server.query(query)
    assert found == ANSWERS
