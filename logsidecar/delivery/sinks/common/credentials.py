"""Secrets and certificates, read again when their files change, and kept out of messages."""

import base64
import contextlib
import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from logsidecar.delivery.sink import Outage
from logsidecar.settings import SettingsError, SinkSettings, values
from logsidecar.settings.model import mask_url
from logsidecar.settings.sink_options import parse_headers
from logsidecar.units import KIB

_MAX_SECRET_BYTES = 64 * KIB
_MAX_REASON_CHARACTERS = 400
_REMEMBERED_SECRETS = 256
# Shorter values, such as `1` in a query, would blank out parts of every message.
_MIN_SECRET_CHARACTERS = 4


class Login(NamedTuple):
    username: str
    password: str

    def basic(self) -> str:
        return "Basic " + base64.b64encode(os.fsencode(":".join(self))).decode()


class Scrubber:
    """Makes what a server or a library said fit to show: servers do echo credentials."""

    def __init__(self) -> None:
        self._secrets: dict[str, None] = {}

    def hide(self, *secrets: str) -> None:
        for secret in secrets:
            # The last word of `Bearer abc` is the secret itself.
            for form in (secret, secret.rpartition(" ")[2], unquote(secret)):
                if len(form) >= _MIN_SECRET_CHARACTERS:
                    self._secrets.pop(form, None)
                    self._secrets[form] = None
        while len(self._secrets) > _REMEMBERED_SECRETS:
            del self._secrets[next(iter(self._secrets))]

    def __call__(self, said: object) -> str:
        text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        text = re.sub(r"\bhttps?://[^\s\"'<>]+", lambda url: mask_url(url[0]), text[: 8 * KIB])
        text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return text if len(text) <= _MAX_REASON_CHARACTERS else text[:_MAX_REASON_CHARACTERS] + "…"


class Credentials:
    """Each method reads its file anew, and raises Outage while that file is unusable."""

    def __init__(self, sink: SinkSettings, url: SplitResult) -> None:
        self._sink = sink
        self._username: str = sink.options["USERNAME"] or unquote(url.username or "")
        self._url_password = unquote(url.password or "")
        self.scrub = Scrubber()
        self.scrub.hide(url.password or "", *re.findall(r"(?:^|&)(?:[^=&]*=)?([^&]+)", url.query))
        if url.username and not url.password:
            self.scrub.hide(url.username)  # a token in the user's place
        self._refuse_contradictions()

    def token(self) -> str | None:
        token = self._secret("TOKEN")
        if token and not token.isprintable():
            raise self._unusable("TOKEN_FILE", "a file with one line")
        return token and re.sub(r"(?i)^bearer\s+", "", token)

    def login(self) -> Login | None:
        password = self._secret("PASSWORD") or self._url_password
        if not self._username and not password:
            return None
        login = Login(self._username, password)
        self.scrub.hide(login.basic())
        return login

    def headers(self) -> dict[str, str]:
        headers = dict(self._sink.options["HEADERS"] or {})
        if self._sink.options["HEADERS_FILE"]:
            try:
                headers |= parse_headers(self._read("HEADERS_FILE"), between=re.compile(r"\n"))
            except ValueError:
                raise self._unusable("HEADERS_FILE", "a file of 'Name: value' lines") from None
        self.scrub.hide(*headers.values())
        return headers

    def _secret(self, name: str) -> str | None:
        secret: str | None = self._sink.options[name]
        if self._sink.options[f"{name}_FILE"]:
            secret = self._read(f"{name}_FILE")
        self.scrub.hide(secret or "")
        return secret

    def _read(self, option: str) -> str:
        try:
            with open(self._sink.options[option], "rb") as file:
                data = file.read(_MAX_SECRET_BYTES + 1)
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
        except OSError as error:
            raise self._unusable(option, f"a readable file ({error.strerror})") from None
        except UnicodeError:
            raise self._unusable(option, "a text file") from None
        if len(data) > _MAX_SECRET_BYTES or not (text := values.clean(text)):
            raise self._unusable(option, "a file that is neither empty nor over 64 KiB")
        return text

    def _unusable(self, option: str, accepted: str) -> Outage:
        path = str(self._sink.options[option])
        return Outage(f"{self._sink.variable(option)} is {path!r}; expected {accepted}")

    def _refuse_contradictions(self) -> None:
        sink = self._sink
        names = ("TOKEN", "TOKEN_FILE", "PASSWORD", "PASSWORD_FILE")
        given = [sink.variable(name) for name in names if sink.options[name]]
        if self._url_password:
            given.append(f"a password in {sink.variable()}")
        if len(given) > 1:
            raise SettingsError(f"{' and '.join(given)} are set; expected only one of them")
        if (sink.options["PASSWORD"] or sink.options["PASSWORD_FILE"]) and not self._username:
            raise SettingsError(f"{given[0]} is set; expected {sink.variable('USERNAME')} too")


@contextlib.contextmanager
def system_certificates_hidden() -> Iterator[None]:
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        yield
    finally:
        if before is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = before


class Tls:
    """A client's TLS context, made again when a certificate is renewed."""

    def __init__(self, sink: SinkSettings) -> None:
        self._sink = sink
        self._files: dict[str, Path | None] = {
            name: sink.options[name] for name in ("CA_FILE", "CERT_FILE", "KEY_FILE")
        }
        self._made: tuple[list[bytes], ssl.SSLContext] | None = None
        if self._files["KEY_FILE"] and not self._files["CERT_FILE"]:
            key, certificate = sink.variable("KEY_FILE"), sink.variable("CERT_FILE")
            raise SettingsError(f"{key} is set; expected {certificate} too")

    @property
    def configured(self) -> bool:
        return any(self._files.values()) or self._sink.options["TLS_VERIFY"] is not None

    def context(self) -> ssl.SSLContext:
        contents = [self._read(name, path) for name, path in self._files.items() if path]
        if self._made is None or self._made[0] != contents:
            self._made = contents, self._make()
        return self._made[1]

    def _read(self, option: str, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                return file.read(4096 * KIB)
        except OSError as error:
            raise self._unusable(option, f"a readable file ({error.strerror})") from None

    def _make(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._files["CA_FILE"])
        except OSError:
            raise self._unusable("CA_FILE", "certificates in PEM format") from None
        if self._sink.options["TLS_VERIFY"] is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate := self._files["CERT_FILE"]:
            try:
                # Without a password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(certificate, self._files["KEY_FILE"], password="")
            except OSError:
                accepted = "a PEM certificate with its unencrypted key, there or in KEY_FILE"
                raise self._unusable("CERT_FILE", accepted) from None
        return context

    def _unusable(self, option: str, accepted: str) -> Outage:
        path = str(self._files[option])
        return Outage(f"{self._sink.variable(option)} is {path!r}; expected {accepted}")
