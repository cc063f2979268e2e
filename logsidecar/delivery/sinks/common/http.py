"""What all sinks that speak HTTP share: the request, its credentials, and what a status means."""

import contextlib
import email.utils
import ipaddress
import logging
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import orjson
from multidict import CIMultiDict
from yarl import URL

from logsidecar import __version__, certificates
from logsidecar.delivery.sink import (
    Batch,
    Outage,
    Rejected,
    Request,
    Sink,
    Throttled,
    TimedOut,
    TooLarge,
    Unexplained,
)
from logsidecar.delivery.sinks.common.bodies import pack
from logsidecar.delivery.sinks.common.credentials import Credentials, Login, cannot_connect
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S, REMOTE_LIMITS, split_url
from logsidecar.settings import SettingsError, SinkSettings, mask_url
from logsidecar.units import KIB, MIB

with certificates.not_loaded():
    import aiohttp

logger = logging.getLogger(__name__)

# Room for a verdict on every record of a batch.
MAX_ANSWER_BYTES = 16 * MIB
_SLICE_BYTES = 256 * KIB
# A server that passes a request on by gRPC gives that limit's error as a 429, 500 or 503.
_OVER_INNER_LIMIT = b"larger than max"

# Large pieces stay apart, as joining them takes a tenth of the work and as much memory again.
Body = bytes | list[bytes]
# Given a request's method, URL and body, it gives the headers that vouch for them.
Sign = Callable[[str, URL, bytes], Awaitable[Mapping[str, str]]]


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        with contextlib.suppress(ValueError):
            if isinstance(value := orjson.loads(self.body), dict):
                return value
        return {}


def http_url(sink: SinkSettings, accepted: str) -> SplitResult:
    """The sink's URL, with `loki+https` reduced to `https`."""
    url = split_url(sink, accepted)
    url = url._replace(scheme=url.scheme.rpartition("+")[2], fragment="")
    try:
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        valid = valid and " " not in url.netloc and bool(URL(url.geturl()).raw_host)
    except ValueError:
        valid = False
    if not valid:
        raise sink.invalid_url(accepted)
    return url


def endpoint_url(sink: SinkSettings, variable: str, text: str) -> SplitResult:
    """For a sink whose server is named by another variable than its own."""
    try:
        return http_url(replace(sink, url=text), "")
    except SettingsError:
        raise SettingsError(f"{variable} is {mask_url(text)!r}; expected http(s)://host") from None


def ending_in(url: SplitResult, path: str) -> SplitResult:
    """Users give a server's address, a prefix behind a gateway, or the whole endpoint."""
    return url._replace(path=url.path.rstrip("/").removesuffix(path) + path)


class HttpSink(Sink):
    """A request is one POST of what `_body` gives, unless a sink has an `encode` of its own."""

    limits = REMOTE_LIMITS
    # Some servers object to a request without records, which still shows that they are there.
    # This is a part of what the right kind of server says then; any objection will do if empty.
    _objection = b""
    _token_header = "Authorization", "Bearer {}"
    _keeps_cookies = False
    _sign: Sign | None = None

    def __init__(self, sink: SinkSettings, url: SplitResult, content_type: str) -> None:
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2])
        self._credentials = Credentials(sink, url)
        self.scrub = self._credentials.scrub
        self._gzip = sink.options.compress != "none"
        self._timeout_s: float = sink.options.timeout or DEFAULT_TIMEOUT_S
        content_type = sink.options.content_type or content_type
        self._headers = {"User-Agent": f"logsidecar/{__version__}", "Content-Type": content_type}
        self._proxy = _proxy_for(self._url)
        self._session: aiohttp.ClientSession | None = None
        if self._credentials.has_tls_options and url.scheme == "http" and not self._proxy:
            logger.warning("%s is not https, so its TLS options have no effect", sink.variable())

    def _body(self, batch: Batch) -> Iterable[bytes]:
        raise NotImplementedError

    async def open(self) -> None:
        await self._request_options()

    def encode(self, batch: Batch) -> Request:
        return Request(batch, *self.pack(self._body(batch)))

    async def check(self, *, strictly: bool = False) -> None:
        answer = await self.post(self.pack(self._body(Batch([], 0)))[0])
        is_known = self._objection in answer.body if self._objection else not strictly
        if not (answer.status in (400, 422) and is_known):
            try:
                self.raise_for_status(answer)
            except Rejected as error:
                raise Outage(str(error)) from None

    def pack(self, parts: Iterable[bytes]) -> tuple[Body, int]:
        if self._gzip:
            return pack(parts, gzip=True)
        pieces = [
            piece
            for is_large, group in groupby(parts, lambda part: len(part) > _SLICE_BYTES)
            for piece in (group if is_large else [pack(group, gzip=False)[0]])
        ]
        return pieces, sum(map(len, pieces))

    async def post(self, packed: Body) -> Response:
        encoding = {"Content-Encoding": "gzip"} if self._gzip else {}
        return await self.request("POST", self._url, packed, encoding)

    async def request(
        self, method: str, url: SplitResult, body: Body, headers: Mapping[str, str]
    ) -> Response:
        """Raises Outage if there is no answer. `url` is on the sink's own server."""
        options = await self._request_options()
        options["headers"].update(headers)
        address = URL(url._replace(netloc=self._url.netloc).geturl())
        pieces = [body] if isinstance(body, bytes) else body
        if self._sign:
            options["headers"].update(await self._sign(method, address, b"".join(pieces)))
        if self._session is None:
            timeout = aiohttp.ClientTimeout(self._timeout_s)
            jar = (
                aiohttp.CookieJar(unsafe=True) if self._keeps_cookies else aiohttp.DummyCookieJar()
            )
            self._session = aiohttp.ClientSession(timeout=timeout, cookie_jar=jar)
        try:
            data: object = None
            if (size := sum(map(len, pieces))) > _SLICE_BYTES:
                data, options["headers"]["Content-Length"] = _slices(pieces), str(size)
            elif method != "HEAD":
                data = b"".join(pieces)
            async with self._session.request(method, address, data=data, **options) as response:
                return Response(response.status, response.headers, await _read_body(response))
        except TimeoutError:
            raise TimedOut(f"no answer from {self._url.netloc} in {self._timeout_s:g}s") from None
        except (aiohttp.ClientConnectorError, ValueError) as error:
            raise Outage(self._explain(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unexplained(self._explain(error)) from None

    def raise_for_status(self, answer: Response) -> None:
        """Only a status that can be about the records blames them; all else is an outage."""
        if 200 <= answer.status < 300:
            return
        reason = self.describe(answer)
        if answer.status == 413 or _OVER_INNER_LIMIT in answer.body:
            raise TooLarge(reason)
        if answer.status in (400, 422):
            raise Rejected(reason)
        kinds = {408: TimedOut, 429: Throttled, 500: Unexplained, 504: TimedOut}
        raise kinds.get(answer.status, Outage)(
            reason, _retry_after_s(answer.headers.get("Retry-After", ""))
        )

    def describe(self, answer: Response) -> str:
        said = self.scrub(answer.body)
        if 300 <= answer.status < 400:
            target = mask_url(self.scrub(answer.headers.get("Location", "")))
            said = f"redirects are not followed; this one leads to {target!r}"
        return f"HTTP {answer.status}: {said}" if said else f"HTTP {answer.status}"

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _request_options(self) -> dict[str, Any]:
        headers = CIMultiDict(self._headers)
        if token := await self._credentials.token():
            name, form = self._token_header
            headers[name] = form.format(token)
        elif login := await self._credentials.login():
            headers["Authorization"] = login.basic()
        headers.update(await self._credentials.headers())
        # Following a redirect would turn the POST into a GET, which can answer 200.
        options: dict[str, Any] = {"headers": headers, "allow_redirects": False}
        if "https" in (self._url.scheme, self._proxy and self._proxy.scheme):
            options["ssl"] = await self._credentials.tls_context()
        if proxy := self._proxy:
            options["proxy"] = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
            if proxy.username:
                login = Login(unquote(proxy.username), unquote(proxy.password or ""))
                self.scrub.hide(login.password, login.basic())
                tunnelled = self._url.scheme == "https"
                to_proxy = options.setdefault("proxy_headers", {}) if tunnelled else headers
                to_proxy["Proxy-Authorization"] = login.basic()
        return options

    def _explain(self, error: Exception) -> str:
        server = self._url.netloc + (f" through {self._proxy.hostname}" if self._proxy else "")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return cannot_connect(server, error.certificate_error, self.scrub)
        if isinstance(error, aiohttp.ClientConnectorError):
            return cannot_connect(server, error.os_error, self.scrub)
        said = self.scrub(getattr(error, "strerror", None) or error)
        return f"request to {server} failed: {said or type(error).__name__}"


async def _slices(pieces: list[bytes]) -> AsyncIterator[memoryview]:
    """Given in one piece, a body would be copied whole on its way to the socket."""
    for piece in pieces:
        for start in range(0, len(piece), _SLICE_BYTES):
            yield memoryview(piece)[start : start + _SLICE_BYTES]


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while len(body) < MAX_ANSWER_BYTES and (data := await response.content.readany()):
        body += data
    return bytes(body)


def _retry_after_s(text: str) -> float | None:
    try:
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        return max(0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _proxy_for(url: SplitResult) -> SplitResult | None:
    """aiohttp's own lookup also reads .netrc, costs two thread hops a request and knows no CIDR."""
    proxies = urllib.request.getproxies_environment()
    kind = url.scheme if url.scheme in proxies else "all"
    if kind not in proxies or _is_exempt(url, proxies.get("no", "")):
        return None
    text = proxies[kind].strip()
    with contextlib.suppress(ValueError):
        proxy = urlsplit(text if "://" in text else f"http://{text}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    raise SettingsError(f"{kind.upper()}_PROXY is {mask_url(text)!r}; expected http(s)://host:port")


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    host = url.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or any(f".{own}".endswith(f".{name}") for own in (host, url.netloc)):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
