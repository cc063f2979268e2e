"""Strict doubles of Splunk's and Datadog's intakes, from the limits that their makers publish."""

import json
import time

TOKEN = "test-token"


def _splunk(status, code, text, headers=None, **more):
    return status, headers or {}, json.dumps({"text": text, "code": code, **more})


class SplunkDouble:
    """A `respond` for a Receiver. With `acks`, an event is indexed only at the second poll."""

    def __init__(self, acks=False):
        self.events = []
        self.loses_acked = 0  # requests that are accepted and never indexed
        self._acks, self._waiting = acks, []

    def __call__(self, request):
        if request.headers["Authorization"] != f"Splunk {TOKEN}":
            return _splunk(403, 4, "Invalid token")
        if self._acks and not request.headers["X-Splunk-Request-Channel"]:
            return _splunk(400, 10, "Data channel is missing")
        if request.path == "/services/collector/ack" and self._acks:
            return self._poll(request)
        if request.path != "/services/collector/event":
            return _splunk(404, 404, "The requested URL was not found on this server.")
        if len(request.body) > 1_000_000:
            return 413, {}, "Content-Length too large (maximum is 1000000)"
        if not request.body:
            return _splunk(400, 5, "No data")
        for number, event in enumerate(events := request.records):
            if problem := self._problem(event):
                self.events += events[:number]
                return _splunk(400, *problem, **{"invalid-event-number": number})
        if not self._acks:
            self.events += events
            return _splunk(200, 0, "Success")
        self._waiting.append([] if self.loses_acked else [None, events])
        self.loses_acked = max(self.loses_acked - 1, 0)
        return _splunk(
            200, 0, "Success", {"Set-Cookie": "lb=1; Path=/"}, ackId=len(self._waiting) - 1
        )

    def _problem(self, event):
        if event.get("index", "main") != "main":
            return 7, "Incorrect index"
        if "event" not in event:
            return 12, "Event field is required"
        if not event["event"]:
            return 13, "Event field cannot be blank"
        return (6, "Invalid data format") if event["event"]["message"] == "poison" else None

    def _poll(self, request):
        (ack,) = json.loads(request.body)["acks"]
        # Without the cookie, the question reaches another server.
        steps = self._waiting[ack] if request.headers["Cookie"] == "lb=1" else []
        events = steps.pop(0) if steps else None
        self.events += events or []
        return 200, {}, json.dumps({"acks": {ack: bool(events)}})


class DatadogDouble:
    """A `respond` for a Receiver. It drops some entries after a 202, as Datadog does."""

    def __init__(self):
        self.entries = []

    def __call__(self, request):
        if request.path != "/api/v2/logs":
            return 404
        if request.headers["DD-API-KEY"] != TOKEN:
            return 403, {}, '{"errors":[{"status":"403","title":"Forbidden"}]}'
        entries = json.loads(request.body, object_pairs_hook=_without_twins)
        if len(request.body) > 5_000_000 or len(entries) > 1000:
            return 413
        for entry in entries:
            age_h = (time.time() - entry["timestamp"] / 1000) / 3600
            if -2 < age_h < 18 and _attributes(entry) <= 256:
                self.entries.append(entry)
        return 202, {}, "{}"


def _without_twins(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def _attributes(value):
    return sum(map(_attributes, value.values())) if isinstance(value, dict) else 1
