import json

import pytest

from tests.records.decoding import WORKER, Follower, decode, messages
from tests.records.trace_samples import PYTHON

MIXED = f"DEBUG:a:one\nplain\nWARNING:a:two\nINFO:a:health\n{PYTHON}\n"


def stamped(second, text):
    return f"[2026-12-25 02:{second // 60:02}:{second % 60:02},000 I 7 7] a.cc:1: {text}\n"


def counted(records, name):
    return sum(record["fields"][name] for record in records if record.get("notice"))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"sink__level": "warning"}, ["WARNING:a:two", PYTHON]),
        ({"sink__level": "info"}, ["plain", "WARNING:a:two", "INFO:a:health", PYTHON]),
        ({"sink__match": "KeyError|one"}, ["DEBUG:a:one", PYTHON]),
        ({"sink__match": ":a:", "sink__drop": "health|one"}, ["WARNING:a:two"]),
    ],
)
def test_filters_choose_whole_records_and_count_the_rest(options, kept):
    follower = Follower(**options)
    assert messages(follower.write(MIXED) + follower.finish()) == kept
    assert follower.filtered_records == 5 - len(kept)
    assert follower.filtered_bytes == len(MIXED) - sum(len(message) + 1 for message in kept)


def test_the_parts_of_a_record_share_one_fate():
    line = "ERROR:a:dump " + "x" * 600_000
    assert "".join(messages(decode(f"{line}\nb\n", sink__match="dump"))) == line
    assert "".join(messages(decode(f"{line}\nb\n", sink__level="error"))) == line
    assert "".join(messages(decode(line, sink__repeats="1m"))) == line
    assert messages(decode(f"{line}\nb\n", sink__drop="dump")) == ["b"]


def test_globs_choose_files():
    wants = Follower(sink__include="*.err", sink__exclude="raylet.*").pipeline.wants
    names = ["a/worker.err", "a/worker.out", "a/raylet.err"]
    assert list(map(wants, names)) == [True, False, False]


@pytest.mark.parametrize("cycle", [1, 4, 8])
def test_a_storm_is_its_first_lines_and_then_counts_that_add_up(cycle):
    follower, records = Follower(sink__repeats="1m"), []
    for second in range(600):
        records += follower.write("".join(stamped(second, f"stuck {n}") for n in range(cycle)))
        records += follower.wait(1)
    records += follower.wait(60)
    assert messages(records[:cycle]) == [stamped(0, f"stuck {n}")[:-1] for n in range(cycle)]
    notices = records[cycle:]
    assert 9 * cycle <= len(notices) <= 11 * cycle
    for n in range(cycle):
        assert counted([r for r in notices if r["message"].endswith(f" {n}")], "repeated") == 599
    offsets = [record["offset"] for record in records]
    assert offsets == sorted(set(offsets))


def test_a_count_comes_before_the_next_new_line_and_at_exit():
    assert messages(decode("a\na\na\nb 1\nb 2\nb 2\nb 2\nb 2\n", sink__repeats="1m")) == [
        *("a", "repeated 2 times: a", "b 1", "b 2", "repeated 3 times: b 2")
    ]


def test_a_line_that_comes_back_after_a_quiet_period_is_sent_again():
    follower = Follower(sink__repeats="1m")
    assert messages(follower.write("a\n") + follower.wait(61) + follower.write("a\n")) == ["a", "a"]


def test_json_lines_repeat_only_if_their_fields_do():
    lines = [{"msg": "m", "ts": 1798165169 + n, "user": n // 3} for n in range(4)]
    records = decode("\n".join(map(json.dumps, lines)), sink__repeats="1m")
    assert messages(records) == ["m", "repeated 2 times: m", "m"]


def test_a_rate_limit_says_how_much_it_left_out():
    follower = Follower(sink__rate_limit=10)
    records = [r for n in range(100) for r in follower.write(f"line {n}\n")] + follower.wait(1.1)
    assert messages(records) == [
        *(f"line {n}" for n in range(10)),
        "left out 90 records over the limit of 10 a second",
    ]
    assert counted(records, "left_out") == follower.filtered_records == 90


def test_a_backlog_written_below_the_limit_is_sent_whole():
    backlog = "".join(stamped(n // 5, n) for n in range(1000))
    assert messages(decode(backlog, sink__rate_limit=5)) == backlog.splitlines()


def test_counts_add_up_under_both_repeats_and_a_rate_limit():
    text = "".join(f"line {n // 7}\n" for n in range(700))
    sent, repeated, left_out = decode(text, sink__repeats="1m", sink__rate_limit=2)
    assert sent["message"] == "line 0"
    assert (repeated["fields"], left_out["fields"]) == ({"repeated": 6}, {"left_out": 693})


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("Authorization: Bearer {} sent", "eyJhbGci.eyJzdWIi.Sfl-Kx_w=="),
        ("{{'authorization': 'Basic {}'}}", "dXNlcjpwYXNz"),
        ("postgres://user:{}@db:5432/app", "p@ss:word"),
        ("redis://:{}@cache", "hunter2"),
        ("key {} used", "AKIA" + "EXAMPLE0" * 2),
        ("AWS_SECRET_ACCESS_KEY={} next", "wJalr/K7MDENG+bPx"),
        ('sent {{"SecretAccessKey": "{}"}}', "wJalr/K7MDENG+bPx"),
        ("key {} used", "AIza" + "x" * 35),
        ("AccountName=a;AccountKey={};End=1", "Eby8vdM02x=="),
        ("https://a.example/b?sv=1&sig={}&se=2", "abc%2Bdef"),
        ("login password='{}' ok", "two words"),
        ("customer {} paid", "C-123456"),
    ],
)
def test_secrets_are_masked_in_message_and_fields(form, secret):
    def lines(value):
        line = form.format(value)
        return f"{line}\n" + json.dumps({"message": line, "deep": [{"note": line}]})

    def content(records):
        return [(record["message"], record.get("fields")) for record in records]

    masked = decode(lines(secret), sink__redact="true", sink__redact_pattern=r"C-\d+")
    assert content(masked) == content(decode(lines("[REDACTED]")))


def test_a_secret_is_masked_by_its_key_in_markers_and_in_counts():
    line = '{"msg": "Bearer hunter2", "db_password": "hunter2"}\n'
    text = f":actor_name:Db(redis://:hunter2@cache)\n{line * 3}"
    records = decode(text, file=WORKER, sink__redact="true", sink__repeats="1m")
    assert len(records) == 2
    assert "hunter2" not in json.dumps(records)


def test_ordinary_text_is_not_masked():
    line = "http://host:8265/a@b max_tokens=5 ssh://git@host key=1 wrong password for ASIA"
    assert messages(decode(line, sink__redact="true", sink__redact_pattern="z*")) == [line]


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN=%s",
        "BACKEND_TOKEN=%s",
        "HF_TOKEN_READ=%s",
        "hfToken: %s",
        "fit.py --wandb-key %s",
        '{"msg": "m", "argv": ["--password","%s"]}',
        "'a\\nhf_%s'",
        "export WANDB_API_KEY='%s'",
        "{'hub_token': '%s', 'lr': 0.1}",
        "OPENAI_KEY: %s",
        "login(token=%s)",
        "python fit.py --password %s --lr 1",
        "vllm serve --hf-token %s",
        "['fit.py', '--api-key', '%s']",
        "using hf_%s now",
        "git clone with ghp_%s",
        "Incorrect API key provided: sk-proj-%s.",
        '{"msg": "m", "env": {"HF_TOKEN": "%s"}}',
    ],
)
def test_what_ml_jobs_leak_is_masked(line):
    secret = "Zq7wXy9AbCdEfGh1JkLmNoP3"
    said = json.dumps(decode(line % secret, sink__redact="true"))
    assert secret not in said
    assert "[REDACTED]" in said


@pytest.mark.parametrize(
    "line",
    [
        "tokens=512 max_tokens=512 num_token=7 token=5 ms/token: 3.5",
        "eos_token=</s> pad_token='[PAD]' bos_token=start hub_token=None",
        "next token: international",
        "s/token=0.0123456s inter_token: 12ms SORT_KEY=ts --batch-token 4096",
        "pod sk-inference-worker-7d9f8 ready",
        "--max-tokens 512 --eos-token end --token-budget 5 --password --verbose",
        "hf_hub_download task-0123456789abcdef0123 sk-learn sort_key=length",
        '{"msg": "m", "eos_token": "end", "token": 7, "cache_key": "abc"}',
    ],
)
def test_a_models_tokens_are_no_secrets(line):
    assert decode(line, sink__redact="true") == decode(line)
