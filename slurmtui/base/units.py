"""Parses and formats durations, sizes and times."""

import re
from datetime import UTC, datetime

from slurmtui.base.text import counted
from slurmtui.errors import UsageError

LONGEST_WINDOW = 3650 * 86400

_SECONDS_IN = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_SPAN = rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?)\s*({_UNIT})"
_CLOCK = re.compile(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{2})")


def parse_duration(text: str) -> int | None:
    """Returns the seconds in `90m`, `1h 30m`, `2 days`, `MM:SS`, `HH:MM:SS`, `D-HH:MM` or `D-HH:MM:SS`."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = clock.groups()
        if days and hours is None:
            hours, minutes, seconds = minutes, seconds, None
        return int(days or 0) * 86400 + int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds or 0)
    if re.fullmatch(rf"(?:{_SPAN}\s*)+", text):
        return round(sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in re.findall(_SPAN, text)))
    return None


def parse_window(text: str) -> int:
    seconds = parse_duration(text)
    if not seconds or seconds > LONGEST_WINDOW:
        raise UsageError(f"{text!r} is not a duration of up to 3650d", hint="Write it as 90m, 12h or 7d.")
    return seconds


def format_span(seconds: int) -> str:
    """Returns the duration in the largest unit that gives it exactly: `7 days`, `36 hours`."""
    unit = next(unit for unit in ("day", "hour", "minute", "second") if seconds % _SECONDS_IN[unit[0]] == 0)
    return counted(seconds // _SECONDS_IN[unit[0]], unit)


def parse_size(text: str) -> int | None:
    """Returns the bytes in `16G`, `16GB` or `16 GiB`, which all mean the same, as they do to schedulers."""
    size = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([kmgt])i?b?", text.strip().lower())
    return round(float(size[1]) * 1024 ** ("kmgt".index(size[2]) + 1)) if size else None


def format_duration(seconds: float) -> str:
    """Returns the duration as Slurm writes it: `3:41`, `1:12:09`, `2-00:00:00`."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}-{hours:02}:{minutes:02}:{seconds:02}"
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_age(seconds: float) -> str:
    """Returns the age in its largest whole unit: `40s`, `3m`, `2d`."""
    for unit in "dhm":
        if seconds >= _SECONDS_IN[unit]:
            return f"{int(seconds // _SECONDS_IN[unit])}{unit}"
    return f"{max(0, int(seconds))}s"


def format_size(size: float) -> str:
    if size < 1024:
        return f"{int(size)} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):
        size /= 1024
        if size < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:.1f} PiB"


def local_time(epoch: float) -> datetime:
    # A file can claim any time at all.
    return datetime.fromtimestamp(min(max(epoch, 0), 2.5e11), UTC).astimezone()


def format_time(epoch: float) -> str:
    return local_time(epoch).strftime("%Y-%m-%d %H:%M:%S")
