"""SETTINGS_FROM: env files as people save them, and directories as Kubernetes mounts them."""

import json
import os
import re

import pytest

from logsidecar.settings import SettingsError, load_settings
from logsidecar.settings.changes import NEED_A_RESTART
from tests.support.mounted import mount
from tests.support.sidecar import REPOSITORY, cli

CLEAN = "LOGSIDECAR_ROTATE_BYTES=1MiB\nLOGSIDECAR_LABELS=team=café,a=b\n"


def load(*paths, flags=None, to_run=True, **variables):
    variables["LOGSIDECAR_SETTINGS_FROM"] = ",".join(map(str, paths))
    return load_settings(variables, flags, to_run=to_run)


@pytest.fixture
def env_file(tmp_path):
    def write(content):
        path = tmp_path / "settings.env"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  # why\n\n# more\n"),
        CLEAN.replace("LOGSIDECAR", "  export LOGSIDECAR").replace("\n", " \t\n"),
        "LOGSIDECAR_ROTATE_BYTES = '1MiB'\nlogsidecar_labels=\"team=café,\n  a=b\"\n",
        "LOGSIDECAR_ROTATE_BYTES=\u201c1MiB\u201d\nT=café\nLOGSIDECAR_LABELS=team=${T},a=${U:-b}\n",
        f"LOGSIDECAR_ROTATE_BYTES=9\nLOGSIDECAR_MAX_AGE=\nOTHERS=${{UNSET}}\n{CLEAN}",
    ],
)
def test_an_env_file_as_people_save_it(env_file, content):
    settings = load(env_file(content))
    assert (settings.rotate_bytes, settings.labels) == (1 << 20, {"team": "café", "a": "b"})
    assert settings.warnings == ()


@pytest.mark.parametrize(
    "line",
    [
        "JAVA_OPTS=-DAWS_SECRET_ACCESS_KEY=x",
        r"LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN=\S+|AWS_SECRET_ACCESS_KEY=x",
        "LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN=.*",
        "LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN=[^ ]+",
        'LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN="[^"]+"',
        'LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN="?[^" ]+',
        r"LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN= *\S+",
        r"LOGSIDECAR_SINK__REDACT_PATTERN=AWS_SESSION_TOKEN=?\S+",
        "LOGSIDECAR_SINK__DROP=AWS_SESSION_TOKEN=.",
        "LOGSIDECAR_SINK__MATCH=AWS_SESSION_TOKEN=$",
        r"LOGSIDECAR_MULTILINE=AWS_SESSION_TOKEN=\S",
        "LOGSIDECAR_SINK__DROP=^AWS_SECRET_ACCESS_KEY=",
        "LOGSIDECAR_LABELS=team=ml,AWS_REGION=x",
    ],
)
def test_a_value_may_name_a_clouds_variable(env_file, line):
    assert load(env_file(f"{line}\nLOGSIDECAR_MAX_FILES=7\n")).max_files == 7


def test_single_quotes_keep_everything(env_file):
    text = r' "\bx${y} #1" '
    path = env_file(f"LOGSIDECAR_SINK__PASSWORD='{text}'\nLOGSIDECAR_SINK__DROP=\\bx\\d$\n")
    options = load(path).sinks[0].options
    assert (options.password, options.drop.pattern) == (text, r"\bx\d$")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("LOGSIDECAR_SINK__TOKEN: hunter2", "line 3 cannot be read"),
        ("LOGSIDECAR_SINK__TOKEN='hunter2", "line 3 cannot be read"),
        ("hunter2", "line 3 cannot be read"),
        ("LOGSIDECAR_SINK__TOKEN=${hunter2}", "line 3 has a ${NAME} that is not set"),
        (r'LOGSIDECAR_SINK__DROP="\bhunter2"', "single quotes"),
        ("LOGSIDECAR_MAX_FILES=5LOGSIDECAR_SINK__TOKEN=hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_MAX_FILES=5AWS_SECRET_ACCESS_KEY=hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_MAX_FILES=AWS_SESSION_TOKEN=hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=YQ==AZURE_STORAGE_KEY=hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=bAZURE_STORAGE_SAS_TOKEN=?sig=hunter2", "line 3 has two variables"),
        ('LOGSIDECAR_LABELS=a=bGOOGLE_SERVICE_ACCOUNT_KEY={"k":"hunter2"}', "has two variables"),
        ("LOGSIDECAR_LABELS=a=bAZURE_CLIENT_SECRET=.hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=bAZURE_CLIENT_SECRET=~hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=bAZURE_CERTIFICATE_PASSWORD=!hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=bAZURE_PASSWORD=(hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS=a=b|AZURE_PASSWORD=hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_SINK__DROP=aAZURE_STORAGE_SAS_TOKEN=?sig=hunter2", "has two variables"),
        ("LOGSIDECAR_SINK__DROP=aAZURE_CLIENT_SECRET=.hunter2", "line 3 has two variables"),
        ("LOGSIDECAR_LABELS='a=b\nLOGSIDECAR_SINK__TOKEN=hunter2'", "further variables"),
        ("LOGSIDECAR_DIR=/a\0b", "NUL"),
        ("LOGSIDECAR_MAX_FILES=many", "line 3) is 'many'; expected a whole number"),
        ("#" * (1 << 20), "over 1 MiB"),
        ("LOGSIDECAR_LABELS=a=\udce9", "not text in UTF-8"),
    ],
    ids=lambda each: repr(each[:40]),
)
def test_a_mistake_is_named_with_its_place_and_without_its_secret(env_file, line, cause):
    path = env_file(f"# mine\n\n{line}\n".encode(errors="surrogateescape"))
    with pytest.raises(SettingsError) as raised:
        load(path)
    assert cause in str(raised.value) and str(path) in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_path_that_is_missing_or_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("none", "No such file"), ("pipe", "not a regular file")):
        with pytest.raises(SettingsError, match=cause):
            load(tmp_path / name)


def test_a_mounted_directory_may_hold_other_files(tmp_path):
    files = {"LOGSIDECAR_SINK__PASSWORD": " a #b${c}\n", "LOGSIDECAR_LABELS": "pod=${POD},a=b\n"}
    mount(tmp_path, files | {"key.der": b"\xff\0", "token": b"\xff", "LOGSIDECAR_DIR~": "/old"})
    settings = load(tmp_path, POD="head")
    assert settings.sinks[0].options.password == " a #b${c}"
    assert (settings.labels, settings.warnings) == ({"pod": "head", "a": "b"}, ())


def test_flags_win_over_later_paths_over_earlier_ones_over_variables(env_file, tmp_path):
    names = "MAX_FILES", "MAX_AGE", "LINGER", "FINISHED_AFTER"
    first = env_file("".join(f"LOGSIDECAR_{name}=2\n" for name in names[1:]))
    mount(tmp_path / "second", {f"LOGSIDECAR_{name}": "3" for name in names[2:]})
    variables = {f"LOGSIDECAR_{name}": "1" for name in names}
    settings = load(first, tmp_path / "second", flags={names[3]: "4"}, **variables)
    assert [getattr(settings, name.lower()) for name in names] == [1, 2, 3, 4]


def test_names_that_do_nothing_get_a_warning(env_file):
    path = env_file("SINK=stdout\nLOGSIDECAR_MAX_FILE=1\nLOGSIDECAR_SETTINGS_FROM=a\nOTHERS=1\n")
    no_prefix, nested, misspelt = load(path).warnings
    assert no_prefix.endswith("did you mean LOGSIDECAR_SINK?") and "nested" in nested
    assert misspelt.endswith("did you mean LOGSIDECAR_MAX_FILES?") and "line 2" in misspelt


def test_an_env_file_in_a_directory_gets_a_warning(env_file, tmp_path):
    path = env_file(CLEAN)
    assert load(tmp_path).warnings[0].startswith(f"{path} has no effect")


def test_the_flag_may_be_given_twice(env_file, logs, tmp_path):
    mount(tmp_path / "second", {"LOGSIDECAR_MAX_FILES": "7"})
    flags = "--settings-from", env_file(CLEAN), "--settings-from", tmp_path / "second"
    checked = json.loads(cli("check", logs, "--json", *flags).stdout)["settings"]
    assert checked["LOGSIDECAR_ROTATE_BYTES"]["value"] == "1MiB"
    assert checked["LOGSIDECAR_MAX_FILES"]["value"] == "7"


def test_a_reader_passes_over_a_bad_change_but_would_send_nothing_by_it(env_file):
    path = env_file(f"{CLEAN}LOGSIDECAR_MAX_FILES=many\nLOGSIDECAR_SINK__REDACT_PATTERN=(\n")
    settings = load(path, to_run=False, LOGSIDECAR_MAX_FILES="7")
    assert (settings.rotate_bytes, settings.max_files) == (1 << 20, 7)
    assert "'many'" in settings.passed_over[0]
    assert "REDACT_PATTERN" in settings.sinks[0].problem
    for line in ("SINK__REDACT true", "SINK_REDACT=true", "EXCLUDE=/secret.log"):
        assert load(env_file(f"LOGSIDECAR_{line}"), to_run=False).sinks[0].problem


def test_a_reader_passes_over_a_directory_that_cannot_work(env_file, logs):
    path = env_file(f"LOGSIDECAR_STATE_DIR={logs.parent}")
    settings = load(path, to_run=False, flags={"DIR": str(logs)})
    assert settings.state_dir == logs / ".logsidecar" and "STATE_DIR" in settings.passed_over[0]


def test_every_command_sees_them(env_file, logs):
    (logs / "app.txt").write_text("hello\n")
    path = env_file(f"{CLEAN}LOGSIDECAR_DIR={logs}\nLOGSIDECAR_INCLUDE=*.txt\n")
    assert "hello" in cli("run", "--once", settings_from=path).stdout
    assert json.loads(cli("logs", "--json", settings_from=path).stdout)["team"] == "café"
    assert json.loads(cli("status", "--json", "--settings-from", path).stdout)["dir"] == str(logs)
    checked = json.loads(cli("check", "--json", settings_from=path).stdout)["settings"]
    assert checked["LOGSIDECAR_ROTATE_BYTES"] == {"value": "1MiB", "from": "file"}


def test_a_sinks_own_variables_are_exported(env_file, logs, receiver):
    (logs / "app.log").write_text("hello\n")
    path = env_file(f"LOGSIDECAR_SINK=otlp+{receiver.url}\nOTEL_SERVICE_NAME=from-the-file\n")
    cli("run", logs, "--once", settings_from=path, sink__format="json", drain_timeout="1s")
    assert b"from-the-file" in receiver.requests[0].body


def test_the_manual_lists_what_needs_a_restart():
    manual = (REPOSITORY / "docs" / "settings.md").read_text()
    [row] = re.findall(r"(.*)\| These need a restart", manual)
    assert {"SETTINGS_FROM", *re.findall(r"\w+", row)} == set(NEED_A_RESTART)
