"""Times, amounts and task lists, as Grid Engine writes them."""

import re
from calendar import timegm

from slurmtui.model.job_id import task_ranges

IN_UTC = {"TZ": "UTC0", "LC_ALL": "C"}
"""The environment for qstat and qacct, which print times in their own time zone without naming it."""

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"(?P<clock>[0-9]{2}:[0-9]{2}:[0-9]{2})"
_YEAR, _MONTH, _DAY = r"(?P<year>[0-9]{4})", r"(?P<month>[0-9]{2})", r"(?P<day>[0-9]{1,2})"
_TIME_FORMATS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}-{_MONTH}-{_DAY}[T ]{_CLOCK}",
        rf"\w+ (?P<month>{'|'.join(_MONTHS)}) +{_DAY} {_CLOCK} {_YEAR}",
        rf"{_MONTH}/{_DAY}/{_YEAR} {_CLOCK}",
    )
]
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]*)?"
_LATEST_EPOCH = 10**11


def parse_timestamp(text: str) -> int | None:
    """Returns the Unix time of a timestamp in any of Grid Engine's forms."""
    if re.fullmatch(r"[0-9]{1,18}", text):
        # Later forks count in milliseconds or microseconds.
        epoch = int(text)
        while epoch > _LATEST_EPOCH:
            epoch //= 1000
        return epoch or None
    if not (found := next(filter(None, (pattern.match(text) for pattern in _TIME_FORMATS)), None)):
        return None
    month = _MONTHS.index(found["month"]) + 1 if found["month"] in _MONTHS else int(found["month"])
    if not 1 <= month <= 12 or int(found["year"]) <= 1970:
        return None
    return timegm((int(found["year"]), month, int(found["day"]), *map(int, found["clock"].split(":"))))


def leading_int(text: str | None) -> int | None:
    """Returns the integer that the text starts with."""
    return int(found[0]) if (found := re.match("[0-9]{1,18}", text or "")) else None


def seconds(text: str | None) -> int | None:
    """Returns the seconds in `300`, or in `H:M:S` of which any part may be empty."""
    if not text or not re.fullmatch(rf"{_NUMBER}|(?:[0-9]{{0,9}}:){{2}}[0-9]{{0,9}}", text):
        return None
    return sum(int(float(part or 0)) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def amount(text: str | None) -> float | None:
    """Returns the value of a number with a unit such as `s`, `GB` or `G`.

    A lower-case `k`, `m`, `g` or `t` counts in thousands.
    """
    if not (found := re.fullmatch(rf"({_NUMBER})([kmgtKMGT]?)[Bs]?", text or "")):
        return None
    power = " kmgt".index(found[2].lower() or " ")
    return float(found[1]) * float((1000 if found[2].islower() else 1024) ** power)


def requests(text: str) -> dict[str, str]:
    """Returns the resources in the value of `-l`."""
    pairs = (pair.partition("=") for pair in re.split(r"[,\s]+", text) if pair)
    return {name: value if equals else "true" for name, equals, value in pairs}


def indexes(job_id: str) -> set[int]:
    """Returns the task indexes in an id. An array has at most max_aj_tasks, so they fit in a set."""
    return {index for tasks in task_ranges(job_id) for index in tasks}
