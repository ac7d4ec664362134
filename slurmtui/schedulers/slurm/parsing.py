"""Parses the values that Slurm prints: states, reasons, resources and times."""

import io
import re
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, partial

from msgspec.structs import replace

from slurmtui.base.units import parse_duration, parse_size
from slurmtui.errors import NotAnswering
from slurmtui.model.job import State
from slurmtui.remote.command import Command, Result, script
from slurmtui.schedulers.slurm.records import query

_STATES = {
    **dict.fromkeys(
        (
            "PENDING",
            "REQUEUED",
            "REQUEUED_CRON",
            "REQUEUE_FED",
            "REQUEUE_HOLD",
            "RESV_DEL_HOLD",
            "SPECIAL_EXIT",
            "EXPEDITING",
        ),
        State.PENDING,
    ),
    # A flag hides the base state, so a job that is still cleaning up has no outcome yet.
    **dict.fromkeys(
        ("RUNNING", "CONFIGURING", "COMPLETING", "STAGE_OUT", "RESIZING", "SIGNALING"), State.RUNNING
    ),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), State.SUSPENDED),
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL"), State.FAILED),
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REVOKED"), State.CANCELLED),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), State.TIMEOUT),
    "COMPLETED": State.COMPLETED,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}

_STATE_NOTES = {
    "COMPLETING": "ending",
    "CONFIGURING": "its nodes are starting",
    "NODE_FAIL": "a node failed",
    "BOOT_FAIL": "a node failed to boot",
    "PREEMPTED": "preempted by another job",
    "DEADLINE": "missed its deadline",
    "REVOKED": "started on another cluster of the federation",
}

_REASON_NOTES = {
    "Priority": "behind other jobs in the queue",
    "Resources": "waiting for free resources",
    "Dependency": "waiting for another job",
    "DependencyNeverSatisfied": "its dependency failed",
    "JobHeldUser": "held by you",
    "JobHeldAdmin": "held by an administrator",
    "JobArrayTaskLimit": "waiting for a slot in its array",
    "BeginTime": "waiting for its begin time",
    "PartitionTimeLimit": "asks for more time than its partition allows",
    "PartitionNodeLimit": "its partition cannot give it that number of nodes now",
    "PartitionConfig": "asks for more than its partition allows",
    "MaxMemPerLimit": "asks for more memory than its partition allows",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is inactive",
    "Reservation": "waiting for its reservation",
    "Licenses": "waiting for a licence",
    "BadConstraints": "no node meets its constraints",
    "InvalidAccount": "Slurm reports its account as invalid",
    "InvalidQOS": "its QOS is not valid",
    "AccountNotAllowed": "its partition does not allow its account",
    "QOSNotAllowed": "its partition does not allow its QOS",
    "JobHoldMaxRequeue": "held after too many requeues",
    "launch failed requeued held": "held after it failed to launch",
    "job requeued in held state": "requeued and held",
}

NEVER = "will never start"
TAKES_LESS_TIME = "asks for more than its partition allows, but may start with less time (--time-min)"
# Not InvalidAccount, which is also shown for a while where accounting is off or has been down.
_NEVER_STARTS_ANYWHERE = ("DependencyNeverSatisfied", "InvalidQOS")
_NEVER_STARTS_IN_A_PARTITION = (
    *("PartitionTimeLimit", "PartitionConfig", "MaxMemPerLimit", "BadConstraints"),
    *("AccountNotAllowed", "QOSNotAllowed"),
)
_LIMIT = re.compile(r"(Assoc|QOS)(Grp|Max|Min)")

_GPUS = re.compile(r"(?:^|,)gpu:(?:(?!no_consume:)([^:,]*):)?(?:no_consume:)?([0-9]{1,6})(?=,|$)")
_NOTHING = frozenset({"", "(null)", "N/A", "n/a", "None", "None assigned", "Unknown"})

# No signal has this number. Slurm reports it when it could not start the script.
_LAUNCH_FAILURE = 53

ReadTime = Callable[[str], int | None]
"""Returns epoch seconds, or None for what is no time."""

_LOCAL_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}")
_MAY_HAVE_LOCAL_TIME = re.compile(rb"T[0-9][0-9]:[0-9][0-9]:")
_CTIME = re.compile(r"[A-Z][a-z]{2} +[0-9]{1,2} [0-9]{2}:[0-9]{2}:[0-9]{2} [0-9]{4}")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# With these options, each prints the time and little else.
_CLOCK_OPTIONS = {
    "squeue": ("--long", "--me", "--local", "--states=BOOT_FAIL"),
    "sinfo": ("--long", "--summarize", "--local"),
    "sacct": ("--verbose", "--noheader", "--allocations", "--starttime=now-1seconds", "--endtime=now"),
}
# No time zone has this offset, so a tool that shows it has been given our TZ.
_ODD_TZ, _ODD_OFFSET = "ODD-3:07", timedelta(hours=3, minutes=7)
_LEEWAY = timedelta(minutes=3)
_ZONE_FILES = (
    # With no such file, a machine keeps UTC.
    script("read-time-zone", "[ ! -e /etc/localtime ] || cat /etc/localtime"),
    script("read-time-zone", 'cd "${TZDIR:-/usr/share/zoneinfo}" && zone=${TZ:?} && cat -- "${zone#:}"'),
)


def common_state(native_state: str) -> State:
    """Returns the State for one of Slurm's. sacct appends " by UID" to CANCELLED."""
    return _STATES.get(native_state.partition(" ")[0], State.UNKNOWN)


def note_for(native_state: str, reason: str | None, signal: int | None, partition: str = "") -> str | None:
    """Returns a few words for the user on the job's state or pending reason, if there are any to add."""
    state = common_state(native_state)
    if state is State.UNKNOWN:
        return f"Slurm says {native_state}"
    if state is State.PENDING:
        reason = reason or ""
        if "," in partition and (reason == "PartitionNodeLimit" or _never_starts_in_a_partition(reason)):
            return f"waiting; it does not fit some of its partitions ({reason})"
        why = _why_it_waits(reason)
        return f"{NEVER}: {why}" if never_starts(reason) else why
    if native_state == "FAILED" and signal == _LAUNCH_FAILURE:
        return "could not start; does the log's folder exist?"
    return _STATE_NOTES.get(native_state)


def never_starts(reason: str, partition: str = "") -> bool:
    """Whether the reason alone shows that the job can never start. Of several partitions, it is about one."""
    return reason in _NEVER_STARTS_ANYWHERE or ("," not in partition and _never_starts_in_a_partition(reason))


def _never_starts_in_a_partition(reason: str) -> bool:
    # A partition can have a QOS and associations of its own.
    is_a_limit_on_one_job = _LIMIT.match(reason) and re.search("PerJob|PerNode|^QOSMin", reason)
    return reason in _NEVER_STARTS_IN_A_PARTITION or bool(is_a_limit_on_one_job)


def is_partly_held(reason: str | None) -> bool:
    """Whether some tasks of a record are held. squeue joins the reasons of folded tasks with commas."""
    return reason is not None and "," in reason and "JobHeld" in reason


def _why_it_waits(reason: str) -> str | None:
    """Returns the reason in plain words, or None to have Slurm's own shown."""
    if is_partly_held(reason):
        return "some of these tasks are held"
    if limit := _LIMIT.match(reason):
        owner = "its QOS" if limit[1] == "QOS" else "your account"
        if limit[2] == "Min":
            return f"asks for less than {owner} requires ({reason})"
        if "PerJob" in reason or "PerNode" in reason:
            return f"asks for more than {owner} allows ({reason})"
        return f"at a limit of {owner} ({reason})"
    code, _, detail = reason.partition(", ")
    if code == "ReqNodeNotAvail":
        return "waiting for nodes that are not available" + (f" ({detail})" if detail else "")
    return _REASON_NOTES.get(reason)


def word(text: str) -> str | None:
    """Returns the text, or None for any of Slurm's spellings of "no value", such as `(null)`."""
    return None if text in _NOTHING else text


def path(text: str) -> str | None:
    """Returns the path, or None. Fewer spellings mean None than in `word`: a log can be called None."""
    return None if text in ("", "(null)", "N/A") else text


def number(text: str) -> int | None:
    """Returns the number or None. Also for epoch seconds, where Slurm has several words for "no time"."""
    # Slurm's "no value" is near 2**64, which fits in no database column.
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def duration(text: str) -> int | None:
    return parse_duration(text) if ":" in text else None


def exit_status(text: str) -> tuple[int | None, int | None]:
    """Returns the exit code and signal. squeue before 23.02 prints a raw wait status, not `code:signal`."""
    code, colon, signal = text.partition(":")
    if colon:
        return number(code), number(signal) or None
    if (status := number(text)) is None or status > 0xFFFF:
        return None, None
    return (0, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, None)


def gpu_count(tres: str) -> int | None:
    """Returns the GPUs in a TRES list. `gres/gpu=2` is the total, and includes any `gres/gpu:a100=2`."""
    if total := re.search(r"(?:^|,)gres/gpu=([0-9]+)", tres):
        return int(total[1])
    return sum(map(int, re.findall(r"(?:^|,)gres/gpu:[^=,]+=([0-9]+)", tres))) or None


def gpus_by_type(gres: str) -> dict[str, int]:
    """Parses a node's `gpu:a100:4(S:0-1),mps:400`, in which a type can come more than once."""
    counts: dict[str, int] = {}
    for kind, count in _GPUS.findall(re.sub(r"\([^)]*\)", "", gres)):
        counts[kind] = counts.get(kind, 0) + int(count)
    return {kind: count for kind, count in counts.items() if count}


def memory_per_node(tres: str) -> int | None:
    amount, nodes = (
        re.search(r"(?:^|,)mem=([0-9.]+[KMGT])", tres),
        re.search(r"(?:^|,)node=([1-9][0-9]*)", tres),
    )
    total = parse_size(amount[1]) if amount else None
    return total // int(nodes[1]) if total and nodes else total


class Times:
    """Reads Slurm's times, also where a site's wrapper keeps SLURM_TIME_FORMAT from a tool.

    The tool then prints local time with no zone. Such a wrapper may pass TZ on, drop it, or set its own, so
    the tool is asked what time it is.
    """

    def __init__(self, cluster: str, run: Callable[[Command], Awaitable[Result]]) -> None:
        self._cluster = cluster
        self._run = run
        self._zones: dict[str, tzinfo | None] = {}

    async def reader(self, tool: str, reply: Result) -> ReadTime:
        """Returns a parser for the times in a tool's reply. Asks nothing where they are epoch seconds."""
        if not _MAY_HAVE_LOCAL_TIME.search(reply.stdout):
            return number
        if tool not in self._zones:
            self._zones[tool] = await self._zone_of(tool)
        zone = self._zones[tool]
        return cache(partial(read_time, zone=zone)) if zone else number

    async def _zone_of(self, tool: str) -> tzinfo | None:
        """Returns the zone in which the tool answers a query, or None if it is none that the node knows."""
        command = query(tool, *_CLOCK_OPTIONS[tool], through=f'date +%s; exec {tool} "$@"')
        reply = await self._run(replace(command, env={**command.env, "TZ": _ODD_TZ}))
        epoch = number(reply.output.partition("\n")[0])
        shown = _shown_time(reply.stderr_text if tool == "sacct" else reply.output)
        if not (epoch and shown):
            if reply.status:
                title = f"{tool} on {self._cluster} is not answering"
                raise NotAnswering(title, reply.stderr_text[-2000:], "Try again in a while.")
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
    """Returns epoch seconds, from epoch seconds or a time in Slurm's default format."""
    if _LOCAL_TIME.fullmatch(text):
        with suppress(ValueError):
            return int(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp())
    return number(text)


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
