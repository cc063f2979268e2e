"""Where every byte went. Sizes are of the original text unless they say otherwise."""

from dataclasses import dataclass, field, fields


@dataclass(slots=True)
class Totals:
    """Counts since the state was created.

    written = still live + still archived + expired + dropped + lost
    """

    written_bytes: int = 0
    archived_bytes: int = 0  # ever put into the archive
    compressed_bytes: int = 0  # what that took
    expired_bytes: int = 0  # gone from the volume after every sink had them
    dropped_bytes: int = 0  # deleted by WHEN_FULL=drop-oldest before every sink had them
    lost_bytes: int = 0  # deleted, truncated or damaged by others before every sink had them
    collapses: int = 0
    punches: int = 0
    racy_cuts: int = 0
    removed_files: int = 0
    damaged_segments: int = 0
    rotation_errors: int = 0
    deleted_refused_files: int = 0  # of records that were set aside, to make room


@dataclass(slots=True)
class SinkTotals:
    """written = delivered + filtered + refused + dropped + skipped + lag"""

    delivered_bytes: int = 0
    delivered_records: int = 0
    filtered_bytes: int = 0
    filtered_records: int = 0
    refused_bytes: int = 0  # set aside on disk
    refused_records: int = 0
    dropped_bytes: int = 0  # gone before this sink had them
    skipped_bytes: int = 0  # from before the sink began, or while it was not configured
    failures: int = 0  # attempts to send
    last_error: str = ""
    last_error_ns: int = 0
    failing: bool = False

    def add(self, batch: "SinkTotals") -> None:
        for name in (each.name for each in fields(self)):
            if name.endswith(("_bytes", "_records")):
                setattr(self, name, getattr(self, name) + getattr(batch, name))

    @property
    def settled_bytes(self) -> int:
        """All that is no longer part of the sink's lag."""
        unsent = self.filtered_bytes + self.dropped_bytes + self.skipped_bytes
        return self.delivered_bytes + self.refused_bytes + unsent


@dataclass(slots=True)
class SinkReport:
    name: str
    totals: SinkTotals
    lag_bytes: int
    lag_s: float  # age of the oldest undelivered byte


@dataclass(slots=True)
class DiskUse:
    """Allocated bytes."""

    live: int = 0
    archive: int = 0
    state: int = 0

    @property
    def total(self) -> int:
        return self.live + self.archive + self.state


@dataclass(slots=True)
class SettingsReport:
    """What has come of SETTINGS_FROM since the sidecar started."""

    changes: int = 0
    changed_ns: int = 0
    refused: str = ""  # why what it holds now is not in force
    need_restart: list[str] = field(default_factory=list)  # variables


@dataclass(slots=True)
class Report:
    """A sidecar at one instant."""

    budget_bytes: int
    totals: Totals = field(default_factory=Totals)
    disk: DiskUse = field(default_factory=DiskUse)
    live_files: int = 0
    uncuttable_files: int = 0  # over their limit, and not being cut
    sinks: list[SinkReport] = field(default_factory=list)
    settings: SettingsReport = field(default_factory=SettingsReport)
    deaths: dict[str, int] = field(default_factory=dict)  # told, by cause
