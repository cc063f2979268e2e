"""A status document, for people."""

from collections.abc import Iterator
from pathlib import Path

from logsidecar.inspection.status.document import Document, adds_up
from logsidecar.inspection.terminal import Terminal, plain, table
from logsidecar.streams.refused import RefusedFiles
from logsidecar.units import format_duration, format_size

_ON_THE_VOLUME = {
    "live_bytes": "still live",
    "archived_bytes": "archived",
    "expired_bytes": "expired",
    "dropped_bytes": "dropped",
    "lost_bytes": "lost",
}
_OF_A_SINK = {
    "delivered_bytes": "delivered",
    "lag_bytes": "waiting",
    "filtered_bytes": "filtered",
    "refused_bytes": "set aside",
    "dropped_bytes": "dropped",
    "skipped_bytes": "skipped",
}
_EVENTS = {
    "collapses": "collapses",
    "punches": "punches",
    "racy_cuts": "racy cuts",
    "removed_files": "files removed",
    "damaged_segments": "damaged segments",
    "deleted_refused_files": "files of refused records deleted",
    "rotation_errors": "errors",
}
_TITLE_WIDTH = 10


def status_lines(status: Document, terminal: Terminal) -> list[str]:
    rotation = status["rotation"]
    events = [f"{name} {rotation[key]:,}" for key, name in _EVENTS.items() if rotation[key]]
    sections = {
        "Sidecar": list(_sidecar(status, terminal)),
        "Settings": list(_settings(status["settings"], terminal)) if status["settings"] else [],
        "Disk": list(_disk(status, terminal)),
        "Rotation": [", ".join(events) or "no cut yet"],
        "Not cut": list(_uncut(status["files"], terminal)),
        "Largest": _files(status["files"]["largest"], "disk_bytes", ""),
        "Busiest": _files(status["files"]["busiest"], "bytes_per_second", "/s"),
        "Sinks": [line for sink in status["sinks"] for line in _sink(sink, status, terminal)],
        "Account": [] if status["state_lost"] else list(_account(status, terminal)),
        "Verified": list(_verified(status["verify"], terminal)) if "verify" in status else [],
    }
    return [
        terminal.paint(f"{'' if index else title:{_TITLE_WIDTH}}", "" if index else "bold") + line
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    ]


def _sidecar(status: Document, terminal: Terminal) -> Iterator[str]:
    if status["running"]:
        yield f"{terminal.paint('running', 'green')}, {plain(status['owner'])}"
    elif status["state_lost"]:
        yield f"{terminal.paint('not running', 'red')}; its state is lost, but not its archive"
    else:
        how = "it stopped cleanly" if status["stopped_cleanly"] else "it did not stop cleanly"
        yield f"{terminal.paint('not running', 'red')}; {how}"
    yield f"{plain(status['dir'])}, {status['files']['live']:,} live files"


def _settings(settings: Document, terminal: Terminal) -> Iterator[str]:
    if (ago_s := settings["changed_seconds_ago"]) is not None:
        yield f"changed {format_duration(ago_s)} ago"
    if why := settings["refused"]:
        yield terminal.paint(f"a change is refused, and the old ones go on: {plain(why)}", "red")
    if names := settings["need_restart"]:
        yield terminal.paint(f"a restart is needed for {plain(', '.join(names))}", "yellow")


def _disk(status: Document, terminal: Terminal) -> Iterator[str]:
    disk = status["disk"]
    used, budget = disk["total_bytes"], disk["budget_bytes"]
    share = f" of {format_size(budget)} ({used / budget:.0%})" if budget else ", with no budget"
    yield terminal.paint(format_size(used) + share, "red" if 0 < budget < used else "")
    ratio = f" (compressed {disk['compression_ratio']:.1f}:1)" if disk["compression_ratio"] else ""
    live, archive, state = (format_size(disk[f"{x}_bytes"]) for x in ("live", "archive", "state"))
    yield f"live {live}, archive {archive}{ratio}, state {state}"


def _files(files: list[Document], key: str, unit: str) -> list[str]:
    return table([(format_size(each[key]) + unit, _name(each)) for each in files], "><")


def _uncut(files: Document, terminal: Terminal) -> Iterator[str]:
    for each in files["largest_uncuttable"]:
        yield terminal.paint(f"{_name(each)}: {plain(each['reason'])}", "red")
    if others := files["uncuttable"] - len(files["largest_uncuttable"]):
        yield f"and {others:,} more"


def _name(file: Document) -> str:
    """A session's name is long, and tells little."""
    return plain(file["file"].split("/logs/")[-1])


def _sink(sink: Document, status: Document, terminal: Terminal) -> Iterator[str]:
    lag = f"{format_size(sink['lag_bytes'])} and {format_duration(sink['lag_seconds'])} behind"
    state = lag if sink["lag_bytes"] else "up to date"
    if sink["failing"]:
        state = terminal.paint(f"failing, {state}", "red")
    yield f"{plain(sink['name'])} ({plain(sink['url'])}): {state}"
    if sink["last_error"]:
        ago = format_duration(sink["last_error_seconds_ago"] or 0)
        yield f"  last error, {ago} ago: {plain(sink['last_error'])}"
    if sink["refused_records"]:
        where = plain(RefusedFiles(Path(status["state_dir"]), sink["name"]).pattern)
        yield f"  records refused: {sink['refused_records']:,}, set aside in {where}"


def _account(status: Document, terminal: Terminal) -> Iterator[str]:
    account = status["account"]
    yield f"{account['written_bytes']:,} bytes written"
    sums = [("volume", account, _ON_THE_VOLUME)]
    sums += [(f"sink {plain(sink['name'])}", sink, _OF_A_SINK) for sink in status["sinks"]]
    rows = []
    for title, amounts, shares in sums:
        named = enumerate((shares | {"unaccounted_bytes": "unaccounted"}).items())
        terms = [f"{amounts[key]:,} {name}" for at, (key, name) in named if amounts[key] or at < 2]
        rows.append((title, f"= {' + '.join(terms)}"))
    yield from table(rows, "<<")
    if not adds_up(status):
        yield terminal.paint("it does not add up, which is a fault in logsidecar", "red")
    if account["unseen_bytes"] and not status["running"]:
        yield f"{account['unseen_bytes']:,} more bytes have been written since it stopped"


def _verified(result: Document, terminal: Terminal) -> Iterator[str]:
    what = f"{result['segments']:,} segments, {format_size(result['bytes'])} of text"
    sound = terminal.paint("every checksum is right, and there is no gap", "green")
    yield what if result["problems"] else f"{what}: {sound}"
    yield from (terminal.paint(plain(problem), "red") for problem in result["problems"])
