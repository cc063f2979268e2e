"""Widens a query to what Ray keeps under another name."""

import dataclasses
from collections.abc import Iterator

from logsidecar import ray
from logsidecar.deaths.finder import Finder
from logsidecar.inspection.logs.query import Filter, Query, Tie
from logsidecar.inspection.logs.search import Place
from logsidecar.inspection.places.shelf import Shelf
from logsidecar.records.fields import stream_fields
from logsidecar.settings import Settings
from logsidecar.streams import Reader

# The word asks for the process. A file's name or a glob asks for files.
_CONTROLLER = ("controller", "controller_")


def with_ties(settings: Settings, place: Place, query: Query, *, of_files: bool = False) -> Query:
    """As things stand now. A job that has yet to connect has no job id."""
    is_latest = "latest" in query.fields.get("session", ())
    words = [each for each in query.patterns if each.rpartition("/")[2].lower() in _CONTROLLER]
    by_name, of_controller = Filter(Query(words)), bool(words) and not of_files
    if not ("job" in query.fields or is_latest or of_controller):
        return query

    def is_telling(reader: Reader) -> bool:
        if "job-driver-" in reader.stream.file:
            return "job" in query.fields
        return of_controller and "controller_" in reader.stream.file and by_name.wants(reader)

    shelf = Shelf(place, is_telling)
    if is_latest:
        sessions = (ray.SESSION.search(each.first_path) for each in shelf.names)
        latest = max((match[0] for match in sessions if match), default="latest")
        named = [latest if each == "latest" else each for each in query.fields["session"]]
        query = dataclasses.replace(query, fields={**query.fields, "session": named})
    return dataclasses.replace(query, ties=frozenset(_ties(settings, shelf, query)))


def _ties(settings: Settings, shelf: Shelf, query: Query) -> Iterator[Tie]:
    finder, jobs = Finder(settings, shelf.files), query.fields.get("job", ())
    by_job = Filter(Query(fields={"job": jobs}))
    # A submission id tells which logs to read, and a job id does not.
    is_by_name = any(by_job.wants(each) for each in shelf.chosen) and len(jobs) == 1
    for reader in shelf.chosen:
        fields = stream_fields(reader.stream)
        if fields.get("component") == "serve_controller":
            yield Tie(fields["session"], "pid", fields["pid"], reader.pod)
        elif "submission_id" in fields and (by_job.wants(reader) or not is_by_name):
            ids = {"submission_id": fields["submission_id"], **finder.driver_of(reader)}
            if "job_id" in ids and by_job.has_fields(ids, ""):
                yield from (
                    Tie(fields["session"], key, ids[key]) for key in ("submission_id", "job_id")
                )
