"""OpenSearch and Elasticsearch, by `_bulk`. A record is created under its id, so only once."""

import logging
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request, Throttled, TooLarge
from logsidecar.delivery.sinks.common.hosts import OwnHost, host_name
from logsidecar.delivery.sinks.common.http import MAX_ANSWER_BYTES, Body, HttpSink, http_url
from logsidecar.delivery.sinks.common.options import REMOTE_LIMITS, chosen_format
from logsidecar.delivery.sinks.opensearch import documents
from logsidecar.delivery.sinks.opensearch.verdicts import VERDICTS_ONLY, Failure, failures_in
from logsidecar.names import readable_name
from logsidecar.records import dumps
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.units import MIB

logger = logging.getLogger(__name__)

_INDEX = re.compile(r'<[^<>]+>|[^A-Z\\/*?"<>|\s,#:_+-][^A-Z\\/*?"<>|\s,#:]*')
# Under a backlog, a look for the index before each request would halve the rate.
_BACKLOG_RECORDS, _LOOK_EVERY_S = 1000, 1
# No index and no pipeline takes a key twice, so this goes as far as a record and is never stored.
_PROBE = b'{"create":{}}\n{"message":"logsidecar check","message":""}\n'


class OpenSearchSink(HttpSink):
    limits = REMOTE_LIMITS._replace(request_bytes=10 * MIB)  # of Amazon's small instances
    _objection = b"_exception"

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        product = sink.url.partition("+")[0]
        accepted = f"{product}+http(s)://host[:port]/index, with a lower-case name for the index"
        url = http_url(sink, accepted)
        path = url.path.rstrip("/").removesuffix("/_bulk")
        if not _INDEX.fullmatch(unquote(path.rpartition("/")[2])):
            raise sink.invalid_url(accepted)
        query = "&".join(filter(None, (url.query, VERDICTS_ONLY)))
        bulk_url = url._replace(path=f"{path}/_bulk", query=query)
        super().__init__(sink, bulk_url, "application/x-ndjson")
        self._sink = sink
        self._index_url = url._replace(path=path, query="")
        self._next_look_at = 0.0
        self._may_look = self._with_ids = True
        self._has_warned = False
        self._layout = documents.Layout()
        self._own_host = OwnHost(settings)
        self._has_host_field = chosen_format(sink, "json", "ecs") == "json"
        if not self._has_host_field:
            self._layout = documents.Ecs(readable_name(str(settings.dir)), host_name(settings))
        if sink.options.sigv4:
            self._sign_for_aws(url.hostname or "")

    def _sign_for_aws(self, host: str) -> None:
        from logsidecar.delivery.sinks.common import aws

        sink, options = self._sink, self._sink.options
        if options.token or options.token_file or options.username or "@" in sink.url:
            raise SettingsError(sink.describe_invalid("SIGV4", "false, with a token or a user"))
        service = options.aws_service or ("aoss" if ".aoss." in host else "es")
        self._sign = aws.Signer(sink, service, aws.region_of(sink, host), self.scrub)

    def _body(self, batch: Batch) -> Iterable[bytes]:
        batch = batch if self._has_host_field else self._own_host.left_out_of(batch)
        runs = filter(None, batch.records)
        bodies = (documents.bulk(run, self._layout.of(run), self._with_ids) for run in runs)
        return bodies if batch.records else [b"\n"]

    async def send(self, request: Request) -> Receipt:
        batch = request.batch
        if len(batch) < _BACKLOG_RECORDS or time.monotonic() > self._next_look_at:
            await self._prepare_index()
        failed = await self._bulk(request.body, range(len(batch)))
        if self._with_ids and any(each.is_about_the_id for each in failed.values()):
            logger.info(
                "sink %s takes no ids, so what is sent again is stored again", self._sink.name
            )
            self._with_ids = False
            failed = await self._bulk(self.encode(batch).body, range(len(batch)))
        is_about_the_host = [each.is_about_the_host for each in failed.values()]
        if self._has_host_field and 0 < sum(is_about_the_host) == len(batch):
            fix = f"for an index with ECS mappings, set {self._sink.variable('FORMAT')}=ecs"
            logger.info("sink %s takes no field host, so it is left out; %s", self._sink.name, fix)
            self._has_host_field = False
            failed = await self._bulk(self.encode(batch).body, range(len(batch)))
        if failed:
            _note_stored(request, range(len(batch)), failed)
            failed = await self._send_bare(request, failed)
        self._raise_for_outage(failed)
        request.stored.clear()  # the receipt speaks for the whole request
        return Receipt({index: self.scrub(each.reason) for index, each in failed.items()})

    async def check(self, *, strictly: bool = False) -> None:
        await super().check(strictly=strictly)
        if not strictly:
            await self._prepare_index()
            self._raise_for_outage(await self._bulk(self.pack([_PROBE])[0], [0]))

    async def _send_bare(self, request: Request, failed: dict[int, Failure]) -> dict[int, Failure]:
        """Sends again what did not fit the mapping. Returns all that is still not stored."""
        if not (indexes := [at for at, each in failed.items() if each.is_about_the_mapping]):
            return failed
        runs = request.batch.stamped_runs([range(index, index + 1) for index in indexes])
        bodies = (documents.bulk(run, self._layout.bare(run), self._with_ids) for run, _ in runs)
        again = await self._bulk(self.pack(bodies)[0], indexes)
        _note_stored(request, indexes, again)
        if stored := [index for index in indexes if index not in again]:
            self._warn_of_bare(failed[stored[0]].reason)
        return {at: each for at, each in failed.items() if not each.is_about_the_mapping} | again

    def _warn_of_bare(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            what = (
                "records that do not fit the index are stored with all their fields in one string"
            )
            fix = f"; for an index with ECS mappings, set {self._sink.variable('FORMAT')}=ecs"
            fix = "" if self._sink.options.format == "ecs" else fix
            logger.warning("sink %s: %s (%s)%s", self._sink.name, what, self.scrub(reason), fix)

    def _raise_for_outage(self, failed: Mapping[int, Failure]) -> None:
        for each in failed.values():
            if each.is_about_the_cluster:
                kind = Throttled if each.status == 429 else Outage
                raise kind(f"status {each.status} for a record: {self.scrub(each.reason)}")

    async def _prepare_index(self) -> None:
        """One that is deleted, or named by the date, would otherwise be made by guesswork.

        It is fine to fail: a data stream, or a user who may only write, needs no index made.
        """
        if not self._may_look:
            return
        answer = await self.request("HEAD", self._index_url, b"", {})
        if answer.status == 404:
            body, as_json = dumps(documents.NEW_INDEX), {"Content-Type": "application/json"}
            answer = await self.request("PUT", self._index_url, body, as_json)
        # A user without the right would otherwise fill the audit log.
        self._may_look = answer.status != 403
        self._next_look_at = time.monotonic() + _LOOK_EVERY_S

    async def _bulk(self, body: Body, indexes: Sequence[int]) -> dict[int, Failure]:
        """Given each document's index in the request. Returns those that were not stored."""
        answer = await self.post(body)
        if answer.status in (400, 422):  # the request is always well formed, whatever it holds
            raise Outage(self.describe(answer))
        if answer.status in (401, 403):
            self._may_look = True  # with the right credentials, it may
        self.raise_for_status(answer)
        try:
            return failures_in(answer.body, indexes)
        except (ValueError, LookupError, TypeError, AttributeError):
            if len(answer.body) >= MAX_ANSWER_BYTES:
                raise TooLarge("the answer is too long to read") from None
            raise Outage(f"not an answer to _bulk: {self.describe(answer)}") from None


def _note_stored(request: Request, sent: Sequence[int], failed: Mapping[int, Failure]) -> None:
    request.stored += (range(index, index + 1) for index in sent if index not in failed)
