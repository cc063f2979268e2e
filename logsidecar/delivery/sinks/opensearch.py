"""OpenSearch and Elasticsearch, by `_bulk`. A record is created under its id, so only once."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote

import orjson

from logsidecar.delivery.sink import Batch, Outage, Receipt, Sink, TooLarge
from logsidecar.delivery.sinks.common.http_client import MAX_ANSWER_BYTES, HttpClient, http_url
from logsidecar.delivery.sinks.common.options import REMOTE_BATCH_BYTES, invalid_url
from logsidecar.records.encoding import dumps, ndjson, record_ids
from logsidecar.records.model import Records
from logsidecar.settings import Settings, SinkSettings

_INDEX = re.compile(r'<[^<>]+>|[^A-Z\\/*?"<>|\s,#:_+-][^A-Z\\/*?"<>|\s,#:]*')
_VERDICTS_ONLY = "filter_path=errors,items.*.status,items.*.error.type,items.*.error.reason"
_ALREADY_THERE = 409
# Any other error, such as a closed index, is no fault of the record's.
_ABOUT_THE_DOCUMENT = re.compile(
    r"(mapper_parsing|document_parsing|strict_dynamic_mapping|mapper)_exception"
    r"|illegal_argument_exception: .*(mapp|field)"
)
# Left to guess, an index takes `message` for a date if its first value looks like one.
_NEW_INDEX = {
    "mappings": {
        "date_detection": False,
        "dynamic_templates": [
            {f"logsidecar_{name}": {"match": name, "mapping": {"type": "date"}}}
            for name in ("@timestamp", "time")
        ],
    }
}


class _Verdict(NamedTuple):
    status: int
    reason: str


class OpenSearchSink(Sink):
    batch_bytes = REMOTE_BATCH_BYTES

    def __init__(self, sink: SinkSettings, index_url: SplitResult) -> None:
        self._index_url = index_url._replace(query="")
        query = "&".join(filter(None, (index_url.query, _VERDICTS_ONLY)))
        self._client = HttpClient(sink, index_url, "application/x-ndjson")
        self._bulk_url = index_url._replace(path=f"{index_url.path}/_bulk", query=query)
        self._index_prepared = False

    async def send(self, batch: Batch) -> Receipt:
        if not self._index_prepared:
            await self._prepare_index()
        conflicts = await self._bulk(map(_documents, filter(None, batch.records)), len(batch))
        if not conflicts:
            return Receipt()
        indexes = list(conflicts)
        bare = (_bare_document(batch.slice(index, index + 1).records[0]) for index in indexes)
        refused = await self._bulk(bare, len(indexes))
        return Receipt({indexes[position]: reason for position, reason in refused.items()})

    async def check(self) -> None:
        await self._client.probe(b"\n", self._bulk_url, objection=b"_exception")

    async def close(self) -> None:
        await self._client.close()

    async def _prepare_index(self) -> None:
        """It is fine to fail: a data stream, or a user who may only write, needs no index made."""
        answer = await self._client.request("HEAD", self._index_url, None, {})
        if answer.status == 404:
            body, as_json = io.BytesIO(dumps(_NEW_INDEX)), {"Content-Type": "application/json"}
            answer = await self._client.request("PUT", self._index_url, body, as_json)
        self._index_prepared = answer.status not in (401, 429, 502, 503, 504)

    async def _bulk(self, documents: Iterable[bytes], count: int) -> dict[int, str]:
        """Returns why, by position, for the documents that do not fit the mapping."""
        answer = await self._client.post(documents, self._bulk_url)
        if answer.status in (400, 422):  # the request is always well formed, whatever it holds
            raise Outage(self._client.describe(answer))
        self._client.raise_for_status(answer)
        if re.match(rb'\{\s*(?:"took":\s*\d+,\s*)?"errors":\s*false', answer.body):
            return {}
        if len(answer.body) >= MAX_ANSWER_BYTES:
            raise TooLarge("the answer is too long to read")
        try:
            failed = _failed_items(orjson.loads(answer.body), count)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Outage(f"not an answer to _bulk: {self._client.describe(answer)}") from None
        for status, reason in failed.values():
            if status != 400 or not _ABOUT_THE_DOCUMENT.match(reason):
                raise Outage(f"status {status} for a record: {self._client.scrub(reason)}")
        return {
            position: self._client.scrub(verdict.reason) for position, verdict in failed.items()
        }


def _failed_items(answer: dict[str, Any], count: int) -> dict[int, _Verdict]:
    if answer["errors"] is False:
        return {}
    failed = {}
    for position, item in zip(range(count), answer["items"], strict=True):
        (outcome,) = item.values()
        if outcome["status"] >= 300 and outcome["status"] != _ALREADY_THERE:
            error = outcome.get("error", {})
            reason = f"{error.get('type')}: {error.get('reason')}"
            failed[position] = _Verdict(outcome["status"], reason)
    return failed


def _documents(run: Records) -> bytes:
    """`fields` goes as one string, so that no key or type of the user's reaches the mapping."""
    extras = {
        index: extra | {"fields": dumps(extra["fields"]).decode()} if "fields" in extra else extra
        for index, extra in run.extras.items()
    }
    # Without each line's opening brace, so that a key can go before the others.
    rests = ndjson([replace(run, extras=extras)])[1:-1].split(b"\n{")
    heads = [
        f'{{"create":{{"_id":"{record_id}"}}}}\n{{"@timestamp":"{time}",'.encode()
        for record_id, time in zip(record_ids(run), run.times, strict=True)
    ]
    return b"\n".join(map(bytes.__add__, heads, rests)) + b"\n"


def _bare_document(record: Records) -> bytes:
    """For an index that maps one of the record's names otherwise, as ECS does `host`."""
    (row,) = record.rows()
    document = {"@timestamp": row["time"], "message": row.pop("message")}
    action = {"create": {"_id": record_ids(record)[0]}}
    return b"%b\n%b\n" % (dumps(action), dumps(document | {"logsidecar": dumps(row).decode()}))


def create(sink: SinkSettings, settings: Settings) -> Sink:
    product = sink.url.partition("+")[0]
    accepted = f"{product}+http(s)://host[:port]/index, with a lower-case name for the index"
    url = http_url(sink, accepted)
    path = url.path.rstrip("/").removesuffix("/_bulk")
    if not _INDEX.fullmatch(unquote(path.rpartition("/")[2])):
        raise invalid_url(sink, accepted)
    return OpenSearchSink(sink, url._replace(path=path))
