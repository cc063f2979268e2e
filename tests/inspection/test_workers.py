import contextlib
import json
import os
import time

from tests.inspection.support import numbered, output, ray_logs, worker


def test_a_flood_comes_first_and_a_hung_rank_shows_its_last_line(logs):
    texts = {
        7: b":actor_name:Rank\nentering all_reduce\n",
        8: b":task_name:flood\n" + numbered(0, 5000),
        9: b":actor_name:Dead\ngone\n",
        10: b"",
    }
    with contextlib.ExitStack() as held:
        for pid, text in texts.items():
            (path := ray_logs(logs) / worker(pid)).write_bytes(text)
            if pid != 9:
                held.enter_context(path.open("a"))
        os.utime(ray_logs(logs) / worker(7), (time.time() - 600,) * 2)
        found = json.loads(output("status", logs, "--workers", "--json"))["workers"]
        text = output("status", logs, "--workers")
    assert [(each["writer"], each["pid"]) for each in found] == [
        *(("flood", 8), ("worker", 10), ("Rank", 7))
    ]
    assert found[0]["bytes_per_second"] == round(len(texts[8]) / 60, 1)
    assert found[0]["last_line"].startswith("line 000004999")
    assert found[2]["last_line_seconds_ago"] >= 600
    _, _, hung, idle = text.splitlines()
    assert hung.split()[:5] == ["Rank", "7", "01000000", "0", "B/s"]
    assert hung.endswith("  entering all_reduce")
    assert idle == "and 1 of Ray's workers that have run nothing"


def test_ranks_that_share_a_file(logs):
    with (logs / "train.log").open("w", buffering=1) as file:
        file.write("[default1]:step 1\n[default0]:step 1\n[default0]:step 2\n")
        found = json.loads(output("status", logs, "--workers", "--json"))["workers"]
    assert {each.get("rank"): each["last_line"] for each in found} == {
        None: "step 2",
        0: "step 2",
        1: "step 1",
    }
