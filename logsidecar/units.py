"""Sizes, durations and counts as people read them."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
NS_PER_S = 1_000_000_000


def format_size(count: float) -> str:
    for unit, scale in (("TiB", 1024 * GIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if abs(count) >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


def format_duration(seconds: float) -> str:
    for unit, scale in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= scale:
            return f"{seconds / scale:.1f}".removesuffix(".0") + unit
    return f"{seconds:.1f}".removesuffix(".0") + "s"


def count_files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"
