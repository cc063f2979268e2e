"""A Kafka producer that is made anew after any failure, and can be dropped at once."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any
from urllib.parse import SplitResult

from aiokafka import AIOKafkaProducer
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from aiokafka.record import default_records
from isal import isal_zlib

from logsidecar.delivery.sink import Outage, TimedOut, TooLarge
from logsidecar.delivery.sinks.common.bodies import GZIP_WBITS
from logsidecar.delivery.sinks.common.credentials import Credentials
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S
from logsidecar.settings import SinkSettings

ACCEPTED_URL = "kafka://host[:port][,host[:port]...]/topic"
_BROKER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)
_CLOSE_TIMEOUT_S = 0.5
_UNLIMITED_BYTES = 2**31 - 1  # the sink closes its batches itself

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _KeepLastComplaint(logging.Handler):
    """Why aiokafka cannot connect is only in its log, again at each attempt."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not message.startswith(("Sending username", "Unable to update metadata")):
            _complaints.get([])[:] = [message]


def _gzip(payload: bytes) -> bytes:
    """Its own gzip is fixed at level 9, and would take most of the sink's time."""
    return isal_zlib.compress(payload, 1, GZIP_WBITS)


_logger = logging.getLogger("aiokafka")
_logger.propagate, _logger.handlers = False, [_KeepLastComplaint(logging.WARNING)]
default_records.gzip_encode = _gzip
with contextlib.suppress(ImportError):
    from aiokafka.record._crecords import default_records as compiled

    compiled.gzip_encode = _gzip


class _TokenFromSettings(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    async def token(self) -> str | None:
        return await self._credentials.token()


class Connection:
    def __init__(self, sink: SinkSettings, url: SplitResult) -> None:
        self._brokers = url.netloc.rpartition("@")[2]
        for broker in self._brokers.split(","):
            match = _BROKER.fullmatch(broker)
            if not match or not 0 < int(match[1] or 1) < 65536:
                raise sink.invalid_url(ACCEPTED_URL)
        self._sink = sink
        self._credentials = Credentials(sink, url)
        self._uses_tls = self._credentials.uses_tls()
        self.timeout_s: float = sink.options.timeout or DEFAULT_TIMEOUT_S
        self._producer: AIOKafkaProducer | None = None
        self._made_with: list[Any] = []
        self._complaints: list[str] = []

    @contextlib.asynccontextmanager
    async def producer(self) -> AsyncIterator[AIOKafkaProducer]:
        """Raises Outage or TooLarge. After either, nothing that was queued is still on its way."""
        _complaints.set(self._complaints)
        self._complaints.clear()
        try:
            try:
                async with asyncio.timeout(self.timeout_s):
                    yield await self._started()
            except BaseException:
                await self.close()
                raise
        except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
            raise TooLarge(error.message) from None
        except TimeoutError:
            raise self._outage(f"no answer in {self.timeout_s:g}s", TimedOut) from None
        except (KafkaError, OSError, ValueError) as error:
            raise self._outage(str(error) or type(error).__name__) from None

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is None:
            return
        # `stop` would wait for ever for what is queued, and there is no public way to drop that.
        producer._closed = True
        parts = producer._sender.close(), producer.client.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*parts, return_exceptions=True), _CLOSE_TIMEOUT_S)
        await producer.client.close()  # what it connected to meanwhile

    async def _started(self) -> AIOKafkaProducer:
        security = await self.security()
        if security != self._made_with:
            await self.close()
        if self._producer is None:
            self._made_with = security
            context, mechanism, login = security
            protocol = ("SASL_" if mechanism else "") + ("SSL" if context else "PLAINTEXT")
            self._producer = AIOKafkaProducer(
                bootstrap_servers=self._brokers.split(","),
                client_id="logsidecar",
                acks="all",
                enable_idempotence=self._sink.options.idempotence,
                compression_type=None if self._sink.options.compress == "none" else "gzip",
                max_batch_size=_UNLIMITED_BYTES,
                request_timeout_ms=int(self.timeout_s * 1000),
                security_protocol=protocol,
                ssl_context=context,
                sasl_mechanism=mechanism or "PLAIN",
                sasl_plain_username=login and login.username,
                sasl_plain_password=login and login.password,
                sasl_oauth_token_provider=_TokenFromSettings(self._credentials),
            )
            await self._producer.start()
        return self._producer

    async def security(self) -> list[Any]:
        """The TLS context, SASL mechanism and login, as their files are now."""
        options, credentials = self._sink.options, self._credentials
        context = await credentials.tls_context() if self._uses_tls else None
        token, login = await credentials.token(), await credentials.login()
        mechanism = options.sasl or ("oauthbearer" if token else "plain" if login else "")
        if mechanism and not (token if mechanism == "oauthbearer" else login):
            needed = "TOKEN" if mechanism == "oauthbearer" else "USERNAME"
            raise Outage(self._sink.describe_invalid("SASL", f"{self._sink.variable(needed)} too"))
        return [context, mechanism.upper(), login]

    def _outage(self, problem: str, kind: type[Outage] = Outage) -> Outage:
        cause = self._complaints[0] if self._complaints else ""
        if cause and "Unable to bootstrap" in problem:
            problem, cause = cause, ""
        said = self._credentials.scrub(f"{problem} ({cause})" if cause else problem)
        return kind(f"Kafka at {self._brokers}: {said}")
