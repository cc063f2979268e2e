"""Every option of a sink, once: `SINK__<OPTION>` or `SINK_<NAME>__<OPTION>`."""

from logsidecar.settings import values
from logsidecar.settings.model import Setting

_OPTIONS = (
    Setting(
        "START",
        values.choice("oldest", "now"),
        "",
        "Where a new sink begins: oldest, or now (the default for stdout following on a terminal).",
    ),
    Setting("INCLUDE", values.globs, "", "Send only these files."),
    Setting("EXCLUDE", values.globs, "", "Do not send these files."),
    Setting("LEVEL", values.level, "", "Send this level and above. No level counts as info."),
    Setting("MATCH", values.regex, "", "Send only records that match this regular expression."),
    Setting("DROP", values.regex, "", "Do not send records that match this regular expression."),
    Setting(
        "REPEATS",
        values.duration,
        "",
        "Send a repeating line or cycle once, then its count this often.",
    ),
    Setting("RATE_LIMIT", values.count, "", "Most records a second from one file."),
    Setting(
        "REDACT", values.switch, "false", "Mask bearer tokens, cloud keys and passwords in URLs."
    ),
    Setting(
        "REDACT_PATTERN",
        values.regex,
        "",
        "Mask what matches this regular expression.",
        secret=True,
    ),
    Setting("FORMAT", values.choice("text", "json"), "", "text or json."),
    Setting("COMPRESS", values.choice("gzip", "none"), "", "gzip or none."),
    Setting("HEADERS", values.pairs, "", "Extra HTTP headers, name=value,...", secret=True),
    Setting("TOKEN_FILE", values.path, "", "File with a bearer token."),
    Setting("CA_FILE", values.path, "", "Certificates of a private CA."),
)

SINK_OPTIONS = {option.name: option for option in _OPTIONS}
