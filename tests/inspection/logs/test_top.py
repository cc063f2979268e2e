import json
import random
import string

import pytest

from logsidecar.inspection.logs.top import KEPT
from tests.inspection.support import archive, output, ray_logs, stamped, worker
from tests.support.sidecar import cli


def top(logs, *args):
    return [
        json.loads(each) for each in output("logs", logs, "--top", "--json", *args).splitlines()
    ]


def test_lines_that_differ_in_numbers_and_ids_are_one(logs):
    chance = random.Random(1)
    stuck = [
        stamped(n, f"lease {chance.getrandbits(64):016x}0 waits {n * 7}ms") for n in range(9000)
    ]
    (logs / "raylet.log").write_text("".join(stuck))
    (logs / "a.log").write_text(stamped(1, "oops", "ERROR") * 3 + "once\n\n\n")
    size = sum(each.stat().st_size for each in logs.iterdir())
    archive(logs)
    first, second = top(logs)
    own = len("".join(stuck))
    assert first == {
        "line": stuck[0].rstrip(),
        "count": 9000,
        "bytes": own,
        "share": round(own / size, 4),
        "file": "raylet.log",
    }
    assert (second["count"], second["file"]) == (3, "a.log")
    assert [each["count"] for each in top(logs, "--level", "error")] == [3]
    assert [each["count"] for each in top(logs, "--tail", "1")] == [9000]
    assert output("logs", logs, "--top").startswith("9,000x")


def test_a_slow_repeat_is_found_among_more_kinds_than_are_kept(logs):
    chance = random.Random(2)
    lines = ["".join(chance.choices(string.ascii_uppercase, k=20)) for _ in range(8 * KEPT)]
    lines[::2000] = ["still waiting"] * 40
    (logs / "a.log").write_text("\n".join(lines))
    assert [(each["line"], each["count"]) for each in top(logs)] == [("still waiting", 40)]


def test_it_holds_a_bounded_number_of_kinds(logs):
    chance = random.Random(3)
    lines = ("".join(chance.choices(string.ascii_uppercase, k=20)) for _ in range(4 * KEPT))
    (logs / "a.log").write_text("still waiting\n" * 9 + "".join(f"{e}\n" * 2 for e in lines))
    assert 0 < len(top(logs, "--tail", 8 * KEPT)) <= 2 * KEPT


def test_long_lines_of_metrics_are_one(logs):
    chance = random.Random(4)
    values = (
        [chance.gauss() * 10 ** chance.randint(-9, 19) for _ in range(20)] for _ in range(3000)
    )
    lines = (" ".join(f"loss={value}" for value in each) + "\n" for each in values)
    (logs / "a.log").write_text("".join(lines))
    assert [each["count"] for each in top(logs)] == [3000]


@pytest.mark.parametrize("end", ["", "ms"])
def test_long_lists_of_numbers_are_one(logs, end):
    chance = random.Random(5)
    lists = (",".join(str(chance.randrange(999)) for _ in range(2000)) for _ in range(20))
    (logs / "a.log").write_text("".join(f"ids={each}{end}\n" for each in lists))
    assert [each["count"] for each in top(logs)] == [20]


def test_tail_says_how_many(logs):
    (logs / "a.log").write_text("".join(f"{each}\n" * 2 for each in string.ascii_uppercase))
    assert (len(top(logs)), len(top(logs, "--tail", "all"))) == (10, 26)
    result = cli("logs", logs, "--top", "--tail", "0")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("option", ["--grep", "--job"])
def test_nothing_matches(logs, option):
    (ray_logs(logs) / worker(7, "ffffffff")).write_text(":job_id:01000000\none\none\n")
    result = cli("logs", logs, "--top", option, "nosuch")
    assert (result.returncode, "no record matches" in result.stderr) == (1, True)


def test_no_repeat(logs):
    (logs / "a.log").write_text("one\ntwo\n")
    result = cli("logs", logs, "--top")
    assert (result.returncode, result.stdout) == (0, "")
    assert "no line is repeated" in result.stderr
