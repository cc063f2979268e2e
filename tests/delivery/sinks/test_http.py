"""The `http` sink, and what every sink that speaks HTTP shares with it."""

import base64
import shutil

import pytest

from logsidecar.delivery.sink import (
    Outage,
    Receipt,
    Rejected,
    Throttled,
    TimedOut,
    TooLarge,
    Unexplained,
)
from tests.delivery.sinks.support.direct import records
from tests.delivery.sinks.support.servers import call
from tests.support.ports import free_ports
from tests.support.receiver import HANG, RESET, Receiver
from tests.support.sidecar import cli, wait_for

SUCCESS = 200, {}, '{"errors":false}'
SECRET = "s3cr3t/p@ss"


@pytest.fixture(params=["{}", "loki+{}", "otlp+{}", "opensearch+{}/logs"])
def sink_url(request):
    return request.param.format


@pytest.fixture
def serve(stack):
    return lambda tls=None: stack.enter_context(Receiver(lambda request: SUCCESS, tls))


def send(driver):
    return driver.send(records(["hi"]))


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def test_records_go_as_gzipped_ndjson(receiver, drive):
    runs = [records(["é\n\u2028", ""], level="info", pid=1), records(["b"], stream="s2")]
    assert drive(f"{receiver.url}/in?a=b%20c").send(*runs) == Receipt()
    (request,) = receiver.requests
    assert request.records == [row for run in runs for row in run.rows()]
    assert request.path == "/in?a=b%20c"
    assert request.headers["Content-Type"] == "application/x-ndjson"
    assert request.headers["Content-Encoding"] == "gzip"


def test_large_and_small_runs_make_one_body_without_compression(receiver, drive):
    sizes = (1, 2, 300, 1, 600, 300, 3)
    runs = [records([f"{at}" * 1000] * size, stream=f"s{at}") for at, size in enumerate(sizes)]
    assert drive(receiver.url, compress="none").send(*runs) == Receipt()
    (request,) = receiver.requests
    assert request.records == [row for run in runs for row in run.rows()]
    assert request.headers["Content-Length"] == str(len(request.raw_body))


def test_plain_text_without_compression(receiver, drive):
    send(drive(receiver.url, format="text", compress="none"))
    assert receiver.requests[0].raw_body == b"s1 | hi\n"


@pytest.mark.parametrize(
    ("answer", "raised"),
    [(400, Rejected), (422, Rejected), (413, TooLarge), (HANG, TimedOut)]
    + [(429, Throttled), (500, Unexplained), (RESET, Unexplained)]
    + [(status, TimedOut) for status in (408, 504)]
    + [(status, Outage) for status in (401, 403, 404, 503)],
)
def test_only_a_status_about_the_records_blames_them(receiver, drive, answer, raised):
    receiver.respond = lambda request: answer
    with pytest.raises(raised) as caught:
        drive(receiver.url, timeout="0.2s" if answer == HANG else "60s").request(records(["hi"]))
    assert caught.type is raised


def test_retry_after(serve, drive, sink_url):
    server = serve()
    server.respond = lambda request: (429, {"Retry-After": "7"}, "")
    with pytest.raises(Outage) as caught:
        send(drive(sink_url(server.url)))
    assert caught.value.retry_after_s == 7


def test_a_redirect_is_not_delivery(serve, drive, sink_url):
    server, login_page = serve(), serve()
    server.respond = lambda request: (302, {"Location": login_page.url}, "")
    with pytest.raises(Outage, match="redirects are not followed"):
        send(drive(sink_url(server.url)))
    assert not login_page.requests


def test_check_tells_a_working_server_from_others(serve, drive, sink_url):
    server = serve()
    driver = drive(sink_url(server.url))
    driver.check()
    server.respond = lambda request: 401
    with pytest.raises(Outage, match="401"):
        driver.check()
    server.stop()
    with pytest.raises(Outage):
        driver.check()
    with pytest.raises(Outage, match="Connection refused"):
        drive(sink_url(server.url)).check()


@pytest.mark.parametrize("url", ["loki+{}", "opensearch+{}/logs"])
def test_check_is_not_satisfied_by_a_server_of_another_kind(receiver, drive, url):
    receiver.respond = lambda request: (400, {}, "no handler found")
    with pytest.raises(Outage, match="no handler"):
        drive(url.format(receiver.url)).check()


def test_tls_is_verified_unless_turned_off(serve, drive, sink_url, authority):
    url = sink_url(serve(authority.server()).url)
    with pytest.raises(Outage, match=r"cannot trust.*CA_FILE"):
        send(drive(url))
    assert send(drive(url, ca_file=authority.ca_file)) == Receipt()
    assert send(drive(url, tls_verify="false")) == Receipt()
    misnamed = sink_url(serve(authority.server(address="127.0.0.2")).url)
    with pytest.raises(Outage, match="mismatch"):
        send(drive(misnamed, ca_file=authority.ca_file))


@pytest.mark.parametrize("as_proxy", [False, True])
def test_the_systems_certificates_are_trusted(serve, receiver, authority, logs, as_proxy):
    server = serve(authority.server())
    (logs / "a.log").write_text("hi\n")
    env = {"SSL_CERT_FILE": str(authority.ca_file), "HTTP_PROXY": server.url}
    cli("run", logs, "--once", env=env, sink=receiver.url if as_proxy else server.url)
    assert server.messages == ["hi"]


def test_a_renewed_client_certificate_is_used(serve, drive, sink_url, authority):
    server = serve(authority.server(needs_client_certificate=True))
    with pytest.raises(Outage):
        send(drive(sink_url(server.url), ca_file=authority.ca_file))
    files = authority.issue("first")
    options = {"ca_file": authority.ca_file, "cert_file": files[0], "key_file": files[1]}
    send(driver := drive(sink_url(server.url), **options))
    assert "first" in str(server.requests[-1].client_certificate["subject"])
    for renewed, file in zip(authority.issue("second"), files, strict=True):
        shutil.copy(renewed, file)
    send(driver)
    assert "second" in str(server.requests[-1].client_certificate["subject"])


def test_credentials_and_headers(serve, drive, sink_url):
    server = serve()

    def headers(url=server.url, **options):
        send(drive(sink_url(url), **options))
        return server.requests[-1].headers

    assert headers(token="abc")["Authorization"] == "Bearer abc"
    assert headers(username="ray", password=SECRET)["Authorization"] == basic(f"ray:{SECRET}")
    in_url = server.url.replace("//", "//ray:s3cr3t%2Fp%40ss@")
    assert headers(in_url)["Authorization"] == basic(f"ray:{SECRET}")
    custom = headers(headers="Authorization=ApiKey a==,Accept=a/b, c/d", content_type="x/y")
    assert [custom[name] for name in ("Authorization", "Accept")] == ["ApiKey a==", "a/b, c/d"]
    assert custom["Content-Type"] == "x/y"


@pytest.mark.parametrize(
    ("option", "line", "expected"),
    [
        ("token_file", "{}", "Bearer {}".format),
        ("password_file", "{}", lambda secret: basic(f"ray:{secret}")),
        ("password_file", " {} # ", lambda secret: basic(f"ray: {secret} # ")),
        ("headers_file", "Authorization: Key {}", "Key {}".format),
    ],
)
def test_secret_files_are_read_again(serve, drive, sink_url, tmp_path, option, line, expected):
    server, file = serve(), tmp_path / "secret"
    file.write_text(line.format("start"))
    driver = drive(sink_url(server.url), username="ray", **{option: file})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text(line.format(encoding) + "\r\n", encoding)
        send(driver)
        assert server.requests[-1].headers["Authorization"] == expected(encoding)
    file.unlink()
    with pytest.raises(Outage, match=option.upper()):
        send(driver)


@pytest.mark.parametrize(
    "options",
    [{"token": SECRET}, {"username": "ray", "password": SECRET}, {"headers": f"X-Key={SECRET}"}],
)
def test_a_secret_that_the_server_echoes_is_not_repeated(serve, drive, sink_url, options):
    server = serve()
    server.respond = lambda request: (
        401,
        {},
        f"\x1b[2J{SECRET} {request.headers['Authorization']} {request.path} denied",
    )
    with pytest.raises(Outage, match="denied") as caught:
        send(drive(sink_url(server.url) + "?key=in-query", **options))
    for hidden in (SECRET, basic(f"ray:{SECRET}").split()[1], "in-query", "\x1b"):
        assert hidden not in str(caught.value)


def test_no_secret_reaches_messages_status_check_or_metrics(receiver, sidecars, logs):
    receiver.respond = lambda request: (401, {}, f"denied {request.path} {request.headers}")
    (logs / "a.log").write_text("hi\n")
    settings = {
        "sink": receiver.url.replace("//", "//ray:hunter2-url@") + "/?key=hunter2-query",
        "sink__headers": "X-Key=hunter2-header",
        "drain_timeout": "1s",
    }
    (port,) = free_ports(1)
    sidecar = sidecars.start(logs, listen=f"127.0.0.1:{port}", **settings).wait_until_said("denied")
    url = f"http://127.0.0.1:{port}/metrics"
    shown = [wait_for(lambda: call("GET", url)[1], "metrics").decode()]
    sidecar.stop()
    for command in (["status"], ["status", "--json"], ["check"]):
        result = cli(*command, dir=logs, **settings)
        assert "denied" in result.stdout + result.stderr
        shown += [result.stdout, result.stderr]
    for hidden in ("hunter2", basic("ray:hunter2-url").split()[1]):
        assert hidden not in "".join([*shown, sidecar.stderr])


def test_proxy_variables(serve, drive, sink_url, monkeypatch):
    server, proxy = serve(), serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:pass@"))
    send(drive(sink_url(server.url)))
    assert not server.requests
    assert proxy.requests[-1].path.startswith(server.url)
    assert proxy.requests[-1].headers["Proxy-Authorization"] == basic("me:pass")
    for exempt in ("127.0.0.1", "other, 127.0.0.0/8", "*"):
        monkeypatch.setenv("NO_PROXY", exempt)
        server.requests.clear()
        send(drive(sink_url(server.url)))
        assert server.requests


def test_an_https_proxy_never_sees_the_token(serve, drive, authority, monkeypatch):
    server, proxy = serve(authority.server()), serve()
    proxy.respond = lambda request: 407
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with pytest.raises(Outage, match="407"):
        send(drive(server.url, token=SECRET))
    assert [(r.method, r.headers["Authorization"]) for r in proxy.requests] == [("CONNECT", None)]
