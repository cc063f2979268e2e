"""Variables and flags, as people and manifests write them."""

import json

import pytest

from logsidecar.settings import SettingsError, load_settings
from logsidecar.settings.model import SETTINGS, mask_url
from tests.support.sidecar import REPOSITORY, cli


def load(**variables):
    return load_settings({f"LOGSIDECAR_{name}": value for name, value in variables.items()})


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("100MiB", 100 << 20),
        ("100Mi", 100 << 20),
        ("100MB", 100_000_000),
        ("104857600", 100 << 20),
        ("1.048576e+08", 100 << 20),  # what Helm makes of a large number
        ("1.5 gib", 3 << 29),
        ('"100MiB"\r', 100 << 20),
        (" '64KiB' ", 64 << 10),
        ("64KiB  # per file", 64 << 10),
        ("", 100 << 20),
    ],
)
def test_sizes(text, size):
    assert load(ROTATE_BYTES=text).rotate_bytes == size


@pytest.mark.parametrize(("text", "seconds"), [("20s", 20), ("5M", 300), ("1h30m", 5400), ("7", 7)])
def test_durations(text, seconds):
    assert load(DRAIN_TIMEOUT=text).drain_timeout == seconds


@pytest.mark.parametrize(
    ("name", "value", "accepted"),
    [
        ("ROTATE_BYTES", "lots", "100MiB"),
        ("ROTATE_BYTES", "-1", "100MiB"),
        ("ROTATE_METHOD", "copy", "collapse"),
        ("DRAIN_TIMEOUT", "soon", "20s"),
        ("TIMEZONE", "Mars/Olympus", "zone"),
        ("PARSE", "(", "regular expression"),
        ("INCLUDE", "*.{log,out}", "without braces"),
        ("INCLUDE", "*.log *.out", "commas"),
        ("EXCLUDE", "/var/log/app.log", "relative"),
        ("LISTEN", "nowhere", "port"),
        ("SINK", "ftp://host", "stdout"),
        ("SINK__FORMAT", "xml", "json"),
    ],
)
def test_a_bad_value_exits_2_with_one_line(logs, name, value, accepted):
    result = cli("run", logs, "--once", env={f"LOGSIDECAR_{name}": value})
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert all(part in line for part in (f"LOGSIDECAR_{name}", value, accepted))


def test_a_trailing_comment_is_no_part_of_a_value():
    plain = {"DIR": "/var/log", "LABELS": "a=b", "INCLUDE": "*.txt", "SINK": "http://host/path"}
    settings = load(**{name: f"{value}  # checked, twice" for name, value in plain.items()})
    assert (settings.dir, settings.labels) == (load(**plain).dir, {"a": "b"})
    assert (str(settings.include), settings.sinks[0].url) == ("*.txt", "http://host/path")


@pytest.mark.parametrize("around", ["{}", "{}\r", "{}\n", "'{}'", ' "{}" \r'])
@pytest.mark.parametrize("text", ["^ ", " a # b "])
def test_patterns_and_passwords_keep_their_spaces(around, text):
    names = "MULTILINE", "SINK__MATCH", "SINK__DROP", "SINK__REDACT_PATTERN", "SINK__PASSWORD"
    settings = load(**dict.fromkeys(names, around.format(text)))
    options = settings.sinks[0].options
    patterns = settings.multiline, options.match, options.drop, options.redact_pattern
    assert {options.password, *(each.pattern for each in patterns)} == {text}


def test_a_pattern_that_ends_in_a_space_drops_only_what_it_matches(logs):
    (logs / "a.log").write_text("kept\n indented\n")
    result = cli("run", logs, "--once", multiline="off", sink__drop="^ ", sink__format="json")
    assert [json.loads(line)["message"] for line in result.stdout.splitlines()] == ["kept"]


def test_a_flag_is_taken_as_typed():
    flags = {"SINK__DROP": '"a" ', "SINK__MATCH": " ", "SINK__PASSWORD": "'a'\n"}
    flags |= {"DIR": "/run #1 ", "SINK": "file:///out #1", "LABELS": "run=a #1", "INCLUDE": "a #1"}
    settings = load_settings({}, flags)
    (sink,) = settings.sinks
    assert (sink.options.drop.pattern, sink.options.match.pattern) == ('"a" ', " ")
    assert (sink.options.password, sink.url) == ("'a'\n", "file:///out #1")
    assert (str(settings.dir), str(settings.include)) == ("/run #1 ", "a #1")
    assert settings.labels == {"run": "a #1"}


def test_an_env_file_with_cr_line_ends_is_refused():
    with pytest.raises(SettingsError, match="line ends"):
        load(DIR="/var/log\rLOGSIDECAR_SINK=stdout")


def test_an_unknown_variable_gets_a_suggestion(logs):
    result = cli("run", logs, "--once", rotate_byte="1MiB")
    assert result.returncode == 0
    assert "did you mean LOGSIDECAR_ROTATE_BYTES?" in result.stderr


def test_what_kubernetes_injects_for_a_service_is_ignored():
    address = "tcp://10.0.0.1:9100"
    settings = load(PORT=address, SERVICE_HOST="10.0.0.1", PORT_9100_TCP=address, SINK_PORT=address)
    assert settings.warnings == ()
    assert [sink.url for sink in settings.sinks] == ["stdout"]


def test_a_flag_wins_over_its_variable(logs, tmp_path):
    (logs / "app.log").write_text("hello\n")
    copy = tmp_path / "copy"
    flags = ["--sink=stdout", "--sink--format", "json", "--labels", "from=flag", "--once=true"]
    flags += ["--sink-my-copy", copy.as_uri(), "--sink-my-copy--format=text"]
    result = cli("run", logs, *flags, labels="from=variable", sink__format="text")
    assert json.loads(result.stdout)["from"] == "flag"
    assert copy.read_text().endswith(" hello\n")


def test_a_sink_flag_given_twice_is_an_error(logs):
    result = cli("run", logs, "--once", "--sink", "stdout", "--sink", "file:///dev/null")
    assert (result.returncode, "--sink-NAME" in result.stderr) == (2, True)


def test_a_misspelt_sink_flag_is_an_error():
    with pytest.raises(SettingsError, match="did you mean LOGSIDECAR_SINK__FORMAT"):
        load_settings({}, {"SINK__FROMAT": "json"})


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://user:p/w@host/path?key=secret", "https://***@host/path?key=***"),
        ("user:secret@host", "***@host"),
        ("file:///logs/a@b", "file:///logs/a@b"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    assert mask_url(url) == shown


def test_help_lists_every_setting():
    help = cli("run", "--help").stdout
    assert [each.flag for each in SETTINGS.values() if each.flag not in help] == []


def test_the_manual_has_the_current_tables():
    from scripts.update_settings import with_current_tables

    manual = (REPOSITORY / "docs" / "settings.md").read_text()
    assert manual == with_current_tables(manual), "run: python scripts/update_settings.py"
