"""OpenSearch and Elasticsearch, by `_bulk`. A record is created under its id, so only once."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import orjson

from logsidecar.delivery.sink import Batch, Outage, Receipt, Request, TooLarge
from logsidecar.delivery.sinks.common.http import MAX_ANSWER_BYTES, HttpSink, http_url
from logsidecar.records import Records, dumps, ndjson, record_ids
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


class OpenSearchSink(HttpSink):
    _objection = b"_exception"

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        product = sink.url.partition("+")[0]
        accepted = f"{product}+http(s)://host[:port]/index, with a lower-case name for the index"
        url = http_url(sink, accepted)
        path = url.path.rstrip("/").removesuffix("/_bulk")
        if not _INDEX.fullmatch(unquote(path.rpartition("/")[2])):
            raise sink.invalid_url(accepted)
        query = "&".join(filter(None, (url.query, _VERDICTS_ONLY)))
        bulk_url = url._replace(path=f"{path}/_bulk", query=query)
        super().__init__(sink, bulk_url, "application/x-ndjson")
        self._index_url = url._replace(path=path, query="")
        self._index_prepared = False

    def _body(self, batch: Batch) -> Iterable[bytes]:
        return map(_documents, filter(None, batch.records)) if batch.records else [b"\n"]

    async def send(self, request: Request) -> Receipt:
        batch = request.batch
        if not self._index_prepared:
            await self._prepare_index()
        if not (indexes := list(await self._bulk(request.body, len(batch)))):
            return Receipt()
        bare = (_bare_document(batch.slice(index, index + 1).records[0]) for index in indexes)
        refused = await self._bulk(self.pack(bare)[0], len(indexes))
        return Receipt({indexes[position]: reason for position, reason in refused.items()})

    async def _prepare_index(self) -> None:
        """It is fine to fail: a data stream, or a user who may only write, needs no index made."""
        answer = await self.request("HEAD", self._index_url, None, {})
        if answer.status == 404:
            body, as_json = io.BytesIO(dumps(_NEW_INDEX)), {"Content-Type": "application/json"}
            answer = await self.request("PUT", self._index_url, body, as_json)
        self._index_prepared = answer.status not in (401, 429, 502, 503, 504)

    async def _bulk(self, documents: bytes, count: int) -> dict[int, str]:
        """Returns why, by position, for the documents that do not fit the mapping."""
        answer = await self.post(documents)
        if answer.status in (400, 422):  # the request is always well formed, whatever it holds
            raise Outage(self.describe(answer))
        self.raise_for_status(answer)
        if re.match(rb'\{\s*(?:"took":\s*\d+,\s*)?"errors":\s*false', answer.body):
            return {}
        if len(answer.body) >= MAX_ANSWER_BYTES:
            raise TooLarge("the answer is too long to read")
        try:
            failed = _failed_items(orjson.loads(answer.body), count)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Outage(f"not an answer to _bulk: {self.describe(answer)}") from None
        for status, reason in failed.values():
            if status != 400 or not _ABOUT_THE_DOCUMENT.match(reason):
                raise Outage(f"status {status} for a record: {self.scrub(reason)}")
        return {position: self.scrub(reason) for position, (_, reason) in failed.items()}


def _failed_items(answer: dict[str, Any], count: int) -> dict[int, tuple[int, str]]:
    if answer["errors"] is False:
        return {}
    failed = {}
    for position, item in zip(range(count), answer["items"], strict=True):
        (outcome,) = item.values()
        if outcome["status"] >= 300 and outcome["status"] != _ALREADY_THERE:
            error = outcome.get("error", {})
            reason = f"{error.get('type')}: {error.get('reason')}"
            failed[position] = outcome["status"], reason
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
