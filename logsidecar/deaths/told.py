"""A death as a line of the sidecar's own stream. docs/format.md describes it."""

from collections.abc import Iterator
from typing import Any

import orjson

from logsidecar.deaths.model import Blame, Dating, Death, Evidence, Weight, writer_fields
from logsidecar.records import dumps
from logsidecar.records.told_deaths import OWN_KEY


def to_line(death: Death) -> bytes:
    place = f" at {death.place}" if death.place else ""
    own = {
        "headline": death.headline,
        "first_line": death.first_line,
        "weight": int(death.weight),
        "time_ns": death.time_ns,
        "written_ns": death.written_ns,
        "dating": int(death.dating),
        "owner": death.owner,
        "blame": death.blame and list(death.blame),
        "reported": death.is_reported,
    }
    message = f"{death.who} died{place}: {death.summary}"
    return dumps({"level": "fatal", "message": message, **death.document(), OWN_KEY: own}) + b"\n"


def from_lines(data: bytes, pod: str) -> Iterator[Death]:
    for line in data.splitlines():
        try:
            yield _death(orjson.loads(line), pod)
        except (ValueError, LookupError, TypeError):  # redaction can break a line of an upload
            continue


def _death(document: dict[str, Any], pod: str) -> Death:
    own = document[OWN_KEY]
    evidence = [Evidence(*(each[key] for key in Evidence._fields)) for each in document["evidence"]]
    times = int(own["time_ns"]), Dating(own["dating"]), int(own["written_ns"])
    what = document["cause"], str(own["headline"]), Weight(own["weight"])
    death = Death(*what, *times, writer_fields(document), [evidence[0], *evidence[1:]], pod)
    death.place, death.last_lines = document.get("place", ""), list(document["last_lines"])
    death.blame = Blame(*own["blame"]) if own["blame"] else None
    death.owner, death.is_reported, death.is_told = own["owner"], own["reported"], True
    return death
