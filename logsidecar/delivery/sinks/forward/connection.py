"""One connection to a Forward server, with its handshake. It is made anew after any failure."""

import asyncio
import base64
import hashlib
import hmac
import os
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult

import msgpack

from logsidecar.delivery.sink import Outage, TimedOut, Unexplained
from logsidecar.delivery.sinks.common.credentials import Credentials, Login, cannot_connect
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S
from logsidecar.settings import SettingsError, SinkSettings
from logsidecar.units import KIB

ACCEPTED_URL = "forward://host[:port][/tag], with letters, digits and _-. in the tag"
_DEFAULT_PORT = 24224
_MAX_ANSWER_BYTES = 64 * KIB


class Security(NamedTuple):
    context: ssl.SSLContext | None
    key: str | None
    login: Login | None


class _Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.keeps_alive = True
        # Raw, as Fluent Bit's nonce is a string that is not UTF-8.
        self._answers = msgpack.Unpacker(raw=True, max_buffer_size=_MAX_ANSWER_BYTES)

    async def answer(self) -> Any:
        while True:
            for answer in self._answers:
                return answer
            if not (data := await self.reader.read(4 * KIB)):
                raise ConnectionResetError("it hung up")
            self._answers.feed(data)


class Connection:
    def __init__(self, sink: SinkSettings, url: SplitResult) -> None:
        try:
            self._host, self._port = url.hostname, _DEFAULT_PORT if url.port is None else url.port
        except ValueError:
            raise sink.invalid_url(ACCEPTED_URL) from None
        if not (self._host and self._port):
            raise sink.invalid_url(ACCEPTED_URL)
        self._server = url.netloc.rpartition("@")[2]
        self._key_option = sink.variable("SHARED_KEY")
        options = sink.options
        if (options.username or url.username) and not (
            options.shared_key or options.shared_key_file
        ):
            raise SettingsError(f"{sink.variable()} has a user; expected {self._key_option} too")
        self._credentials = Credentials(sink, url)
        self._uses_tls = self._credentials.uses_tls()
        self._timeout_s: float = options.timeout or DEFAULT_TIMEOUT_S
        self._link: _Link | None = None
        self._made_with: Security | None = None

    async def security(self) -> Security:
        """As its files are now."""
        context = await self._credentials.tls_context() if self._uses_tls else None
        return Security(
            context, await self._credentials.shared_key(), await self._credentials.login()
        )

    async def send(self, tag: str, entries: object, options: Mapping[str, object]) -> None:
        """Returns once the server has acknowledged them. Raises Outage."""
        chunk = base64.b64encode(os.urandom(16))
        message = msgpack.packb([tag, entries, {**options, "chunk": chunk.decode()}])
        security, awaited = await self.security(), "connection"
        if self._link and (security != self._made_with or self._link.reader.at_eof()):
            self.close()
        is_reusable = False
        try:
            async with asyncio.timeout(self._timeout_s):
                if (link := self._link) is None:
                    link = self._link = await self._connect(security)
                    if security.key:
                        awaited = f"greeting, which {self._key_option} needs,"
                        await self._shake_hands(link, security.key, security.login)
                awaited = "acknowledgement"
                link.writer.write(message)
                self._expect_ack(await link.answer(), chunk)
                is_reusable = link.keeps_alive
        except TimeoutError:
            raise TimedOut(f"no {awaited} from {self._server} in {self._timeout_s:g}s") from None
        except OSError as error:
            said = self._credentials.scrub(error.strerror or error)
            raise Unexplained(f"no {awaited} from {self._server}: {said}") from None
        except (msgpack.UnpackException, ValueError, TypeError, LookupError, AttributeError):
            raise Outage(f"{self._server} does not answer as a Forward server does") from None
        finally:
            if not is_reusable:
                self.close()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.writer.transport.abort()

    async def _connect(self, security: Security) -> _Link:
        self._made_with = security
        try:
            return _Link(
                *await asyncio.open_connection(self._host, self._port, ssl=security.context)
            )
        except OSError as error:
            raise Outage(cannot_connect(self._server, error, self._credentials.scrub)) from None

    async def _shake_hands(self, link: _Link, key: str, login: Login | None) -> None:
        _, offer = await link.answer()
        # Fluent Bit takes no salt but a string.
        salt, name = os.urandom(16).hex(), os.uname().nodename
        proof = _digest(salt, name, offer[b"nonce"], key)
        user = [login.username, _digest(offer.get(b"auth") or b"", *login)] if login else ["", ""]
        link.writer.write(msgpack.packb(["PING", name, salt, proof, *user]))
        _, is_admitted, reason, server_name, answer = await link.answer()
        if not is_admitted:
            raise Outage(
                f"authentication at {self._server} failed: {self._credentials.scrub(reason)}"
            )
        if not hmac.compare_digest(
            answer, _digest(salt, server_name, offer[b"nonce"], key).encode()
        ):
            raise Outage(f"{self._server} does not have the key in {self._key_option}")
        link.keeps_alive = offer.get(b"keepalive", True)

    def _expect_ack(self, answer: Any, chunk: bytes) -> None:
        if isinstance(answer, list) and answer[:1] == [b"HELO"]:
            raise Outage(f"{self._server} asks for a key; set {self._key_option}")
        if answer[b"ack"] != chunk:
            raise Outage(f"{self._server} acknowledged another chunk than was sent")


def _digest(*parts: str | bytes) -> str:
    return hashlib.sha512(b"".join(map(os.fsencode, parts))).hexdigest()
