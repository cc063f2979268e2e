import contextlib
import json
import os
import time
from datetime import UTC, datetime

import pytest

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


def workers_of(logs, text, age_s=0):
    with (path := logs / "train.log").open("w") as file:
        print(text, end="", file=file, flush=True)
        os.utime(path, (time.time() - age_s,) * 2)
        return json.loads(output("status", logs, "--workers", "--json", timezone="UTC"))["workers"]


BAR = " 20%|##  | 2/10 [00:02<00:08]"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (f"\r 10%|#   | 1/10 [00:01<00:09]\r{BAR}", BAR.strip()),
        (f"\r{BAR}" * 20_000, BAR.strip()),
        (f"[rank0]:{BAR}\n[rank0]:\n", BAR.strip()),
        ("config " + "x " * 20_000 + "\n", "config x x"),
        ("." * 20_000, "..."),
        ("." * 400_000, "..."),
    ],
    ids=["a bar", "a long bar", "a rank's bar", "a long line", "dots", "more dots"],
)
def test_a_last_line_that_is_a_bar_or_long(logs, text, start):
    [found] = workers_of(logs, "start\n" + text, age_s=600)
    assert found["last_line"].startswith(start)
    assert len(found["last_line"]) < 510
    assert found["last_line_seconds_ago"] >= 600


def test_ranks_behind_much_other_output(logs):
    found = workers_of(logs, "[rank0]: a\n[rank1]: b\n" + "the launcher waits\n" * 5000)
    assert {each.get("rank") for each in found} == {None, 0, 1}


@pytest.mark.parametrize("labels", [("", ""), ("0: ", "1: ")])
def test_a_process_is_one_row_whether_or_not_a_line_has_its_global_rank(logs, labels):
    one, other = f"{labels[0]}[default0]:", f"{labels[1]}[default{int(not labels[1])}]:"
    found = workers_of(logs, f"{one}[rank8]:a\n{other}[rank0]:b\n{one}step 2\n")
    assert {each.get("rank"): each["last_line"] for each in found} == {
        None: "step 2",
        8: "step 2",
        0: "b",
    }


def test_without_a_sidecar_a_ranks_silence_is_by_its_stamp_or_unknown(logs):
    old, new = (f"{datetime.fromtimestamp(time.time() - s, UTC):%F %T},000" for s in (600, 0))
    text = f"[rank0]: {old} INFO a\n[rank1]: {new} INFO b\n[rank2]: c\n[rank3]: d\n"
    found = {each.get("rank"): each for each in workers_of(logs, text)}
    ages = [found[rank]["last_line_seconds_ago"] for rank in range(4)]
    assert ages[0] >= 600 > max(ages[1], ages[3])
    assert (ages[2], found[0]["bytes_per_second"]) == (None, 0)


def test_local_ranks_of_two_nodes_are_told_apart(logs):
    marks = [(task, rank) for task in (0, 1) for rank in (0, 1)]
    found = workers_of(logs, "".join(f"{task}: [default{rank}]:step\n" for task, rank in marks))
    assert sorted((each["srun_task"], each["rank"]) for each in found if "rank" in each) == marks
