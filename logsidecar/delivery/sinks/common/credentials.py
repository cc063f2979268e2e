"""Secrets and certificates, read again when their files change, and kept out of messages."""

import base64
import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

import aiofiles.os

from logsidecar.boms import utf16_encoding
from logsidecar.concurrency import Threads
from logsidecar.delivery.sink import Outage
from logsidecar.settings import SettingsError, SinkSettings, mask_url, values
from logsidecar.settings.sink_options import parse_headers
from logsidecar.units import KIB

_MAX_SECRET_BYTES = 64 * KIB
_MAX_FILE_BYTES = 4096 * KIB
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


def cannot_connect(server: str, error: Exception, scrub: Scrubber) -> str:
    if problem := getattr(error, "verify_message", None):
        return f"cannot trust {server}: {problem}; a private CA goes in the option CA_FILE"
    if isinstance(error, ConnectionError) and error.errno:
        return f"cannot connect to {server}: {os.strerror(error.errno)}"
    return f"cannot connect to {server}: {scrub(getattr(error, 'strerror', None) or repr(error))}"


@aiofiles.os.wrap
def _read_file(path: Path) -> bytes:
    """In one job, as a cancelled `aiofiles.open` waits for its stalled file to close."""
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES)


class Credentials:
    """Each method reads its file anew, and raises Outage while that file is unusable."""

    def __init__(self, sink: SinkSettings, url: SplitResult) -> None:
        self._sink = sink
        self._options = options = sink.options
        self._thread = Threads(1, "sink")
        self._tls: tuple[list[bytes], ssl.SSLContext] | None = None
        has_certificate = bool(options.ca_file or options.cert_file)
        self.has_tls_options = has_certificate or options.tls_verify is not None
        self._username = sink.options.username or unquote(url.username or "")
        self._url_password = unquote(url.password or "")
        self.scrub = Scrubber()
        self.scrub.hide(url.password or "", *re.findall(r"(?:^|&)(?:[^=&]*=)?([^&]+)", url.query))
        if url.username and not url.password:
            self.scrub.hide(url.username)  # a token in the user's place
        self._refuse_contradictions()

    async def token(self) -> str | None:
        token = await self._secret(self._options.token, "TOKEN_FILE", self._options.token_file)
        if token and not token.isprintable():
            raise self._unusable("TOKEN_FILE", "a file with one line")
        return token and re.sub(r"(?i)^(bearer|splunk)\s+", "", token)

    async def shared_key(self) -> str | None:
        given, path = self._options.shared_key, self._options.shared_key_file
        return await self._secret(given, "SHARED_KEY_FILE", path)

    def uses_tls(self) -> bool:
        """For a sink whose URL does not say. Raises SettingsError."""
        if self._options.tls is False and self.has_tls_options:
            accepted = "true, since other TLS options are set"
            raise SettingsError(self._sink.describe_invalid("TLS", accepted))
        return bool(self._options.tls or self.has_tls_options)

    async def login(self) -> Login | None:
        given, path = self._options.password, self._options.password_file
        password = await self._secret(given, "PASSWORD_FILE", path) or self._url_password
        if not self._username and not password:
            return None
        login = Login(self._username, password)
        self.scrub.hide(login.basic())
        return login

    async def headers(self) -> dict[str, str]:
        headers = dict(self._options.headers or {})
        if path := self._options.headers_file:
            try:
                headers |= parse_headers(await self._text("HEADERS_FILE", path), re.compile(r"\n"))
            except ValueError:
                raise self._unusable("HEADERS_FILE", "a file of 'Name: value' lines") from None
        self.scrub.hide(*headers.values())
        return headers

    async def tls_context(self) -> ssl.SSLContext:
        """The same one, until a certificate is renewed."""
        options = self._options
        paths = {"CA": options.ca_file, "CERT": options.cert_file, "KEY": options.key_file}
        contents = [await self._read(f"{name}_FILE", path) for name, path in paths.items() if path]
        if self._tls is None or self._tls[0] != contents:
            self._tls = contents, await self._thread.run(self._make_tls_context)
        return self._tls[1]

    def _make_tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._options.ca_file)
        except OSError:
            raise self._unusable("CA_FILE", "certificates in PEM format") from None
        # From Python 3.13 this flag refuses a CA made by plain `openssl req`, which curl takes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self._options.tls_verify is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate := self._options.cert_file:
            try:
                # Without a password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(certificate, self._options.key_file, password="")
            except OSError:
                accepted = "a PEM certificate with its unencrypted key, there or in KEY_FILE"
                raise self._unusable("CERT_FILE", accepted) from None
        return context

    async def _secret(self, given: str | None, option: str, path: Path | None) -> str | None:
        secret = await self._text(option, path) if path else given
        self.scrub.hide(secret or "")
        return secret

    async def _text(self, option: str, path: Path) -> str:
        data = await self._read(option, path)
        try:
            text = data.decode(utf16_encoding(data) or "utf-8")
        except UnicodeError:
            raise self._unusable(option, "a text file") from None
        if len(data) > _MAX_SECRET_BYTES or not values.clean(text):
            raise self._unusable(option, "a file that is neither empty nor over 64 KiB")
        is_password = option in ("PASSWORD_FILE", "SHARED_KEY_FILE")
        return values.unquoted(text) if is_password else values.clean(text)

    async def _read(self, option: str, path: Path) -> bytes:
        try:
            return await _read_file(path, executor=self._thread)
        except OSError as error:
            raise self._unusable(option, f"a readable file ({error.strerror})") from None

    def _unusable(self, option: str, accepted: str) -> Outage:
        return Outage(self._sink.describe_invalid(option, accepted))

    def _refuse_contradictions(self) -> None:
        sink, options = self._sink, self._options
        secrets = options.token, options.token_file, options.password, options.password_file
        names = ("TOKEN", "TOKEN_FILE", "PASSWORD", "PASSWORD_FILE")
        given = [sink.variable(name) for name, value in zip(names, secrets, strict=True) if value]
        if self._url_password:
            given.append(f"a password in {sink.variable()}")
        if len(given) > 1:
            raise SettingsError(f"{' and '.join(given)} are set; expected only one of them")
        if (options.password or options.password_file) and not self._username:
            raise SettingsError(f"{given[0]} is set; expected {sink.variable('USERNAME')} too")
        if options.shared_key and options.shared_key_file:
            both = f"{sink.variable('SHARED_KEY')} and {sink.variable('SHARED_KEY_FILE')}"
            raise SettingsError(f"{both} are set; expected only one of them")
        if options.key_file and not options.cert_file:
            key, certificate = sink.variable("KEY_FILE"), sink.variable("CERT_FILE")
            raise SettingsError(f"{key} is set; expected {certificate} too")
