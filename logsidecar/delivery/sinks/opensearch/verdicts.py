"""What an answer to `_bulk` says of each document."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson

_OF_AN_ITEM = "status", "error.type", "error.reason", "failure_store"
VERDICTS_ONLY = "filter_path=errors," + ",".join(f"items.*.{name}" for name in _OF_AN_ITEM)
_ALREADY_THERE = 409
_NO_ERRORS = re.compile(rb'\{\s*(?:"took":\s*\d+,\s*)?"errors":\s*false')
_IN_FAILURE_STORE = "failure_store: Elasticsearch put it in the data stream's failure store"
_ABOUT_THE_MAPPING = re.compile(
    r"(mapper_parsing|document_parsing|strict_dynamic_mapping|mapper)_exception|failure_store"
    r"|illegal_argument_exception: .*(mapp|immense term|[Ll]imit of total fields)"
)
# These come with a 400 or a 500 too, and may befall one shard alone. A reason can quote the record.
_ABOUT_THE_CLUSTER = re.compile(
    r"\w*(block|closed|index_not_found|node|shard|primary|transport|timeout|circuit|rejected"
    r"|i_o_|engine|translog|file|lock_obtain|access_denied|corrupt|illegal_state"
    r"|security|interrupted|cancelled|master|cluster|validation)\w*:"
    r"|\w+: (pipeline with id|no write index|only write ops|Validation Failed)"
)


class Failure(NamedTuple):
    status: int
    reason: str

    @property
    def is_about_the_cluster(self) -> bool:
        """Any other failure is the record's, as from an ingest pipeline, if others are taken."""
        return self.status not in (201, 400, 500) or bool(_ABOUT_THE_CLUSTER.match(self.reason))

    @property
    def is_about_the_mapping(self) -> bool:
        return bool(_ABOUT_THE_MAPPING.match(self.reason))

    @property
    def is_about_the_host(self) -> bool:
        """Many templates make an object of it, and a strict mapping may lack it."""
        return self.is_about_the_mapping and "[host]" in self.reason

    @property
    def is_about_the_id(self) -> bool:
        """Amazon's serverless collections of time series take none."""
        return self.reason.startswith("illegal_argument_exception: Document ID is not supported")


def failures_in(body: bytes, indexes: Sequence[int]) -> dict[int, Failure]:
    """Raises whatever indexing does, if the body is not such an answer."""
    if _NO_ERRORS.match(body) and b'"failure_store"' not in body:
        return {}
    answer, failed = orjson.loads(body), {}
    if answer["errors"] is False and "items" not in answer:
        return {}
    for index, item in zip(indexes, answer["items"], strict=True):
        (outcome,) = item.values()
        if outcome.get("failure_store") == "used":  # where no ordinary search finds it
            failed[index] = Failure(201, _IN_FAILURE_STORE)
        elif outcome["status"] >= 300 and outcome["status"] != _ALREADY_THERE:
            error = outcome.get("error", {})
            failed[index] = Failure(
                outcome["status"], f"{error.get('type')}: {error.get('reason')}"
            )
    return failed
