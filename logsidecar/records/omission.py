"""Leaves out the fields that OMIT names."""

from dataclasses import replace

from logsidecar.records.model import Records

# Delivery tells records apart by these, so each encoder leaves them out itself.
_KEPT_UNTIL_SENT = ("file", "stream")


def without(names: frozenset[str], run: Records) -> Records:
    run = replace(run, omitted=names)
    run.common = {k: v for k, v in run.common.items() if k in _KEPT_UNTIL_SENT or run.sends(k)}
    if not run.sends("level"):
        run.levels = [None] * len(run)
    own_keys = {name.removeprefix("fields.") for name in names if name.startswith("fields.")}
    extras, run.extras = run.extras, {}
    for index, extra in extras.items():
        kept = {name: value for name, value in extra.items() if run.sends(name)}
        if own_keys and (fields := kept.pop("fields", None)):
            fields = {key: value for key, value in fields.items() if key not in own_keys}
            kept |= {"fields": fields} if fields else {}
        if kept:
            run.extras[index] = kept
    return run
