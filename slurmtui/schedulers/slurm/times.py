"""Reads Slurm's times, also where a site's wrapper keeps SLURM_TIME_FORMAT from a tool.

The tool then prints local time with no zone. Such a wrapper may pass TZ on, drop it, or set its own, so the
tool is asked what time it is.
"""

import io
import re
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, partial

from msgspec.structs import replace

from slurmtui.errors import NotAnswering
from slurmtui.remote.command import Command, Result, script
from slurmtui.schedulers.slurm import words
from slurmtui.schedulers.slurm.records import query

ReadTime = Callable[[str], int | None]
"""Returns epoch seconds, or None for what is no time."""

_LOCAL_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}")
_MAY_HAVE_ONE = re.compile(rb"T[0-9][0-9]:[0-9][0-9]:")
_CTIME = re.compile(r"[A-Z][a-z]{2} +[0-9]{1,2} [0-9]{2}:[0-9]{2}:[0-9]{2} [0-9]{4}")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# With these options, each prints the time and little else.
_TELLS_THE_TIME = {
    "squeue": ("--long", "--me", "--local", "--states=BOOT_FAIL"),
    "sinfo": ("--long", "--summarize", "--local"),
    "sacct": ("--verbose", "--noheader", "--allocations", "--starttime=now-1seconds", "--endtime=now"),
}
# No place has this offset, so a tool that shows it has been given our TZ.
_ODD_TZ, _ODD_OFFSET = "ODD-3:07", timedelta(hours=3, minutes=7)
_LEEWAY = timedelta(minutes=3)
_ZONE_FILES = (
    # With no such file, a machine keeps UTC.
    script("read-time-zone", "[ ! -e /etc/localtime ] || cat /etc/localtime"),
    script("read-time-zone", 'cd "${TZDIR:-/usr/share/zoneinfo}" && zone=${TZ:?} && cat -- "${zone#:}"'),
)


class Times:
    def __init__(self, cluster: str, run: Callable[[Command], Awaitable[Result]]) -> None:
        self._cluster = cluster
        self._run = run
        self._zones: dict[str, tzinfo | None] = {}

    async def reader(self, tool: str, reply: Result) -> ReadTime:
        """Returns what reads the times in a tool's reply. Asks nothing where they are epoch seconds."""
        if not _MAY_HAVE_ONE.search(reply.stdout):
            return words.number
        if tool not in self._zones:
            self._zones[tool] = await self._zone_of(tool)
        zone = self._zones[tool]
        return cache(partial(read_time, zone=zone)) if zone else words.number

    async def _zone_of(self, tool: str) -> tzinfo | None:
        """Returns the zone in which the tool answers a query, or None if it is none that the node knows."""
        asking = query(tool, *_TELLS_THE_TIME[tool], through=f'date +%s; exec {tool} "$@"')
        reply = await self._run(replace(asking, env={**asking.env, "TZ": _ODD_TZ}))
        epoch = words.number(reply.output.partition("\n")[0])
        shown = _shown_time(reply.complaint if tool == "sacct" else reply.output)
        if not (epoch and shown):
            if reply.status:
                title = f"{tool} on {self._cluster} is not answering"
                raise NotAnswering(title, reply.complaint[-2000:], "Try again in a while.")
            return None
        now = datetime.fromtimestamp(epoch, UTC)
        if abs(shown - now - _ODD_OFFSET) < _LEEWAY:
            return UTC
        for argv in _ZONE_FILES:
            zone = _zone_in(await self._run(Command(argv)))
            if zone and abs(shown.replace(tzinfo=None) - now.astimezone(zone).replace(tzinfo=None)) < _LEEWAY:
                return zone
        return None


def read_time(text: str, zone: tzinfo = UTC) -> int | None:
    """Returns epoch seconds for those, or for a time in Slurm's default format."""
    if _LOCAL_TIME.fullmatch(text):
        with suppress(ValueError):
            return int(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp())
    return words.number(text)


def _shown_time(text: str) -> datetime | None:
    """Returns the last time like `Jan 02 17:40:14 2027`, as if in UTC. A wrapper's own lines come first."""
    with suppress(IndexError, ValueError):
        month, *numbers = re.split("[ :]+", _CTIME.findall(text)[-1])
        day, hour, minute, second, year = map(int, numbers)
        return datetime(year, _MONTHS.index(month) + 1, day, hour, minute, second, tzinfo=UTC)
    return None


def _zone_in(file: Result) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    if file.status:
        return None
    try:
        return ZoneInfo.from_file(io.BytesIO(file.stdout)) if file.stdout else UTC
    except (ValueError, struct.error):
        return None
