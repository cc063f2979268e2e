"""Settings that cannot work are refused at start, in one line that shows no secret."""

import re
import subprocess
import sys

import pytest

from logsidecar.settings import SettingsError
from logsidecar.settings.sink_options import SINK_OPTIONS
from tests.support.sidecar import REPOSITORY, environment

HOST = "127.0.0.1:1"


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        (f"loki://{HOST}", {}, "loki+http(s)://host"),
        ("http://", {}, "http(s)://host"),
        ("http://me:hunter2@127.0.0.1:port", {}, "***@127.0.0.1:port"),
        ("file://out.ndjson", {}, "three slashes"),
        ("file:///", {}, "not of a directory"),
        ("stdout", {"format": "protobuf"}, "text or json"),
        (f"opensearch+http://{HOST}", {}, "/index"),
        (f"elasticsearch+http://{HOST}/Logs", {}, "lower-case"),
        (f"opensearch+http://{HOST}/i", {"sigv4": "true"}, "set LOGSIDECAR_SINK__REGION"),
        (f"opensearch+http://me:hunter2@{HOST}/i", {"sigv4": "true"}, "a token or a user"),
        (f"otlp+http://{HOST}", {"endpoint": f"http://{HOST}"}, "just otlp"),
        ("stdout", {"omit": "pid,message"}, "other than time and message"),
        ("stdout", {"omit": "pid file"}, "separated by commas"),
        ("cloudwatch://my group", {"endpoint": f"http://{HOST}"}, "letters, digits"),
        ("cloudwatch://group", {}, "set LOGSIDECAR_SINK__REGION"),
        ("cloudwatch://group", {"endpoint": HOST}, "http(s)://host"),
        ("cloudwatch://g", {"endpoint": f"http://{HOST}", "log_stream": "a:b"}, "no : or *"),
        ("forward://127.0.0.1:port", {}, "forward://host"),
        (f"forward://{HOST}/a tag", {}, "in the tag"),
        (f"forward://me:hunter2@{HOST}", {}, "SINK__SHARED_KEY too"),
        (f"forward://{HOST}", {"shared_key": "hunter2", "shared_key_file": "/k"}, "only one"),
        (f"kafka://{HOST}", {}, "/topic"),
        (f"kafka://me:hunter2@{HOST},/t", {}, "/topic"),
        (f"kafka://{HOST}/t", {"sasl": "scram-sha-512"}, "SINK__USERNAME too"),
        (f"kafka://{HOST}/t", {"tls": "off", "tls_verify": "true"}, "other TLS options"),
        (f"s3://me:hunter2@{HOST}/b", {"endpoint": f"http://{HOST}"}, "ENDPOINT"),
        ("s3://b", {"endpoint": HOST}, "http(s)://host"),
        (f"http://{HOST}", {"token": "hunter2", "password": "hunter2"}, "only one"),
        (f"http://{HOST}", {"password": "hunter2"}, "SINK__USERNAME too"),
        (f"http://{HOST}", {"headers": "hunter2"}, "name=value"),
        (f"http://{HOST}", {"token_file": "/missing"}, "SINK__TOKEN_FILE is '/missing'"),
        (f"https://{HOST}", {"ca_file": __file__}, "PEM"),
    ],
)
def test_refused(drive, url, options, said):
    with pytest.raises(SettingsError, match=re.escape(said)) as caught:
        drive(url, **options)
    assert re.fullmatch("LOGSIDECAR_SINK.*", str(caught.value))
    assert "hunter2" not in str(caught.value)


def test_an_option_of_another_sink_gets_a_warning(drive, caplog):
    drive(f"http://{HOST}", tenant="a")
    assert "LOGSIDECAR_SINK__TENANT has no effect" in caplog.text


def create_in_new_process(url, before=""):
    program = f"""
import os, sys
{before}
from logsidecar.delivery.sinks import create_sink
from logsidecar.settings import load_settings
settings = load_settings(os.environ)
create_sink(settings.sinks[0], settings)
print(*sys.modules)"""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment(sink=url), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        (f"kafka://{HOST}/t", "aiokafka", "kafka"),
        (f"otlp+http://{HOST}", "opentelemetry", "otlp"),
        ("s3://b", "obstore", "objects"),
        ("cloudwatch://group", "awscrt", "aws"),
        (f"forward://{HOST}", "msgpack", "forward"),
    ],
)
def test_a_missing_extra_says_what_to_install(url, module, extra):
    result = create_in_new_process(url, before=f"sys.modules[{module!r}] = None")
    assert f"pip install '.[{extra}]'" in result.stderr


def test_a_sink_loads_no_library_of_another():
    loaded = create_in_new_process("stdout").stdout.split()
    assert "logsidecar.delivery.sinks.stdout" in loaded
    assert not {"aiohttp", "aiokafka", "awscrt", "msgpack", "obstore", "google.protobuf"} & set(
        loaded
    )


def test_the_manual_names_every_option():
    manual = (REPOSITORY / "docs" / "sinks.md").read_text()
    assert [name for name in SINK_OPTIONS if f"`{name}`" not in manual] == []
