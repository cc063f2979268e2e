"""Amazon CloudWatch Logs. An event's message is the JSON record, in one log stream for each pod."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from logsidecar.delivery.sink import Batch, Outage, Receipt, Rejected, Request, Throttled, TooLarge
from logsidecar.delivery.sinks.common import aws
from logsidecar.delivery.sinks.common.hosts import host_name
from logsidecar.delivery.sinks.common.http import HttpSink, Response, endpoint_url
from logsidecar.delivery.sinks.common.options import REMOTE_LIMITS, first_variable
from logsidecar.delivery.sinks.common.stamps import MILLISECOND_NS, Window
from logsidecar.records import dumps, json_objects
from logsidecar.settings import Settings, SettingsError, SinkSettings
from logsidecar.units import KIB, MIB

_DAY_MS = 86_400_000
_EVENT_OVERHEAD_BYTES = 26
# CloudWatch takes 14 days behind and two hours ahead.
_WINDOW = Window(behind_s=13 * 86400, ahead_s=110 * 60, step_s=12 * 3600)
_ENDPOINT_VARIABLES = "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS", "AWS_ENDPOINT_URL"


class _Event(NamedTuple):
    time_ms: int
    index_in_request: int
    message: bytes


class CloudWatchSink(HttpSink):
    # A request holds less text than this anyway, and AWS's library takes memory of its own.
    limits = REMOTE_LIMITS._replace(
        batch_bytes=768 * KIB, request_bytes=MIB, request_records=10_000
    )

    def __init__(self, sink: SinkSettings, settings: Settings) -> None:
        group = sink.url.partition("://")[2]
        if not re.fullmatch(r"[\w./#-]{1,512}", group, re.ASCII):
            raise sink.invalid_url("cloudwatch://group, of letters, digits and _-/.#")
        stream = sink.options.log_stream or re.sub("[:*]", "_", host_name(settings))[:512]
        if not re.fullmatch(r"[^:*]{1,512}", stream):
            raise SettingsError(
                sink.describe_invalid("LOG_STREAM", "up to 512 characters, no : or *")
            )
        variable, endpoint = sink.variable("ENDPOINT"), sink.options.endpoint
        if not endpoint:
            variable, endpoint = first_variable(*_ENDPOINT_VARIABLES)
        region = aws.region_of(sink, endpoint, "us-east-1" if endpoint else "")
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        url = endpoint_url(sink, variable, endpoint or f"https://logs.{region}.{domain}")
        super().__init__(sink, url, "application/x-amz-json-1.1")
        self._sign = aws.Signer(sink, "logs", region, self.scrub)
        self._group = {"logGroupName": group}
        self._stream = self._group | {"logStreamName": stream}

    def prepare(self, batch: Batch) -> Batch:
        return _WINDOW.fit(batch)

    def encode(self, batch: Batch) -> Request:
        messages = list(chain.from_iterable(map(json_objects, batch.records)))
        times_ms = (stamp // MILLISECOND_NS for stamp in batch.stamps)
        events = sorted(map(_Event, times_ms, range(len(messages)), messages))
        return Request(batch, events, sum(map(len, messages)) + _EVENT_OVERHEAD_BYTES * len(events))

    async def send(self, request: Request) -> Receipt:
        refused: dict[int, str] = {}
        for events in _within_a_day(request.body):
            # A group's retention can be as short as a day, and a clock can be wrong.
            if dropped := await self._put(events):
                _note_stored(request, set(events).difference(dropped))
                now_ms = time.time_ns() // MILLISECOND_NS
                dropped = await self._put([each._replace(time_ms=now_ms) for each in dropped])
            reason = "CloudWatch dropped it for its time; is this machine's clock right?"
            refused |= {each.index_in_request: reason for each in dropped}
            if len(events) < len(request.body) and not dropped:
                _note_stored(request, events)
        request.stored.clear()  # the receipt speaks for the whole request
        return Receipt(refused)

    async def check(self, *, strictly: bool = False) -> None:
        """An event that is too old needs every permission, and is not stored."""
        await self._put([_Event(time.time_ns() // MILLISECOND_NS - 30 * _DAY_MS, 0, b"check")])

    async def _put(self, events: Sequence[_Event]) -> list[_Event]:
        """Returns those that were dropped under the answer's 200."""
        listed = [{"timestamp": each.time_ms, "message": each.message.decode()} for each in events]
        answer = await self._call("PutLogEvents", self._stream | {"logEvents": listed})
        if _error_type(answer) == "ResourceNotFoundException":
            await self._create_stream()
            answer = await self._call("PutLogEvents", self._stream | {"logEvents": listed})
        self._raise_for_error(answer)
        info = answer.json().get("rejectedLogEventsInfo") or {}
        first = max(info.get(f"{why}LogEventEndIndex", -1) for why in ("tooOld", "expired"))
        # Servers differ on whether the event at this index is dropped too. A repeat beats a gap.
        if 0 <= first < len(events) and _is_over_a_day_old(events[first]):
            first += 1
        stop = info.get("tooNewLogEventStartIndex", len(events))
        return [*events[: max(first, 0)], *events[max(stop, first) :]]

    async def _create_stream(self) -> None:
        answer = await self._call("CreateLogStream", self._stream)
        if _error_type(answer) == "ResourceNotFoundException":
            self._raise_for_error(await self._call("CreateLogGroup", self._group))
            answer = await self._call("CreateLogStream", self._stream)
        self._raise_for_error(answer)

    async def _call(self, action: str, parameters: dict[str, Any]) -> Response:
        target = {"X-Amz-Target": f"Logs_20140328.{action}"}
        return await self.request("POST", self._url, dumps(parameters), target)

    def _raise_for_error(self, answer: Response) -> None:
        """Nearly every error is a 400, so its type decides."""
        kind, reason = _error_type(answer), self.describe(answer)
        if kind in ("ResourceAlreadyExistsException", "DataAlreadyAcceptedException"):
            return
        if kind == "InvalidParameterException":
            raise TooLarge(reason) if b"too large" in answer.body.lower() else Rejected(reason)
        if kind == "ThrottlingException":
            raise Throttled(reason)
        if answer.status in (400, 422) or answer.body.lstrip().startswith(b"<"):
            raise Outage(reason)
        self.raise_for_status(answer)


def _error_type(answer: Response) -> str:
    return str(answer.json().get("__type", "")).rpartition("#")[2]


def _is_over_a_day_old(event: _Event) -> bool:
    return event.time_ms < time.time_ns() // MILLISECOND_NS - _DAY_MS


def _within_a_day(events: list[_Event]) -> Iterator[list[_Event]]:
    """One call may span no more."""
    while events:
        count = bisect_left(events, events[0].time_ms + _DAY_MS, key=attrgetter("time_ms"))
        yield events[:count]
        events = events[count:]


def _note_stored(request: Request, events: Iterable[_Event]) -> None:
    request.stored += (range(each.index_in_request, each.index_in_request + 1) for each in events)
