"""What may follow the seconds of a stamp: AM or PM, and a zone by its offset or its name."""

import re
from datetime import datetime, timedelta, timezone, tzinfo

_HOURS_BY_NAME = {
    **dict.fromkeys(("Z", "UTC", "GMT", "WET"), 0.0),
    **{
        "CET": 1,
        "WEST": 1,
        "WAT": 1,
        "CEST": 2,
        "EET": 2,
        "SAST": 2,
        "EEST": 3,
        "MSK": 3,
        "IDT": 3,
    },
    **{"PKT": 5, "WIB": 7, "ICT": 7, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9},
    **{"TRT": 3, "IRST": 3.5, "NPT": 5.75, "MYT": 8, "PHT": 8, "WITA": 8},
    **{"ACST": 9.5, "AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"BRT": -3, "ADT": -3, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7},
    **{"PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
# Several zones have each of these names, or it is a word too. A wrong time is worse than none.
_AMBIGUOUS = "CST|IST|BST|AST|GST|SST|ECT|MET|CAT|EAT|NST|NDT|AMT|ART"
_AMBIGUOUS += "|PET|COT|CLT|CLST|VET|WIT|BDT|PT|ET|CT"
_NAME = "|".join(name for name in (*_HOURS_BY_NAME, _AMBIGUOUS) if name != "Z")
_OFFSET = r"[+-](?:0\d|1[0-4])(?>(?::?(?:00|30|45))?)(?!:?\d)"
_HALF = r"[AP]M\b|[ap]m\b|[ap]\.m\."
ZONE = (
    rf"Z|{_OFFSET}|(?= ?[-+A-Zap])(?: ?(?:{_HALF})| (?=[+-]|(?:{_NAME})\b))"
    rf"(?: ?(?:(?:UTC|GMT)[+-]\d\d?(?::?\d\d)?"
    rf"|(?:(?:{_NAME}) )?{_OFFSET}\b|(?:{_NAME})\b))?(?<! )"
)
_PARTS = re.compile(r"(?i) ?(?:([AP])\.?M\b\.?)? ?([A-Z]{0,5}) ?(?:([+-])(\d\d??):?(\d\d)?)?")


def in_zone(wall: datetime, suffix: str, local: tzinfo | None) -> datetime | None:
    """`suffix` is what ZONE matched. None if there is no telling. Raises ValueError."""
    if not (parts := _PARTS.fullmatch(suffix)):
        return None
    half, name, sign, hours, minutes = parts.groups("")
    if half and 1 <= wall.hour <= 12:
        wall = wall.replace(hour=wall.hour % 12 + 12 * (half.upper() == "P"))
    if sign and not (name or minutes) and " " in suffix:
        return None  # as `date` names some zones, or a number that begins the message
    if sign:
        offset = timedelta(hours=int(sign + hours), minutes=int(sign + (minutes or "0")))
        return wall.replace(tzinfo=timezone(offset))
    if name in _HOURS_BY_NAME:
        return wall.replace(tzinfo=timezone(timedelta(hours=_HOURS_BY_NAME[name])))
    return None if name else wall.replace(tzinfo=local)


def hours_behind(stamp_ns: int, written_ns: int) -> float | None:
    """By how much a stamp is before the time of writing, if that looks like another zone's."""
    halves = round((behind_s := (written_ns - stamp_ns) / 1e9) / 1800)
    return halves / 2 if 2 <= abs(halves) <= 52 and abs(behind_s - 1800 * halves) < 20 else None


def advice(file: str, hours: float) -> tuple[str, str]:
    """What is wrong, and what to do."""
    how = f"{abs(hours):g} h {'behind' if hours > 0 else 'ahead of'} the clock"
    fix = "if its writer is in another zone, set TIMEZONE to that"
    return f"the stamps in {file} are {how}", fix
