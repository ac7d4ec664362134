"""Queries accounting with sacct, which has finished jobs for good, but late, and never jobs that are held."""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cache, lru_cache
from operator import itemgetter

from msgspec.structs import replace

from slurmtui.errors import TimedOut
from slurmtui.model.job import ACTIVE_STATES, NO_DETAILS, Details, Job, State
from slurmtui.model.launch import listed_command
from slurmtui.model.merge import without_started_tasks
from slurmtui.remote.command import Command, Result
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import HistoryDown, Listing, NoHistory, WindowTooWide
from slurmtui.schedulers.slurm import ids, parsing
from slurmtui.schedulers.slurm.log_paths import uses
from slurmtui.schedulers.slurm.parsing import ReadTime, Times
from slurmtui.schedulers.slurm.records import (
    ACCOUNTING_TIMEOUT,
    NO_ACCOUNTING,
    SHORT_TIMEOUT,
    Reader,
    has_failed,
    new_token,
    query,
    to_listing,
)
from slurmtui.schedulers.slurm.submit_line import split_line

_SINCE_20_11 = (
    *("JobID", "JobIDRaw", "JobName", "User", "State", "Partition", "NodeList", "NNodes", "NCPUS"),
    *("AllocTRES", "Submit", "Start", "End", "ElapsedRaw", "CPUTimeRAW", "TimelimitRaw", "ExitCode"),
    *("ConsumedEnergyRaw", "WorkDir"),
)
FIELDS = (*_SINCE_20_11, "StdOut", "StdErr", "Restarts", "SLUID", "SubmitLine")

# sacct prints nothing until the database has answered in full.
_WINDOW_TIMEOUT_FACTOR = 10

_TRY_AGAIN_AFTER = 30
_TOO_WIDE_ERRORS = ("Too wide of a date range", "Query result exceeds size limit")


def list_fields() -> Command:
    return query("sacct", "--helpformat")


def known_fields(help_text: str) -> frozenset[str]:
    """Parses `--helpformat`. Any other name would fail the command, or select a field that starts with it."""
    names = frozenset(help_text.split())
    return names if "JobIDRaw" in names else frozenset(_SINCE_20_11)


def fields_among(known: Collection[str], wanted: Sequence[str] = FIELDS) -> list[str]:
    return [field for field in wanted if field in known]


def sacct_command(token: str, fields: Sequence[str], *selection: str) -> Command:
    layout = (
        "--noheader",
        "--parsable",
        "--noconvert",
        f"--delimiter={token}",
        f"--format={','.join(fields)}",
    )
    timeout_factor = 1 if selection[0].startswith("--jobs=") else _WINDOW_TIMEOUT_FACTOR
    return query("sacct", *selection, "--allocations", *layout, timeout_factor=timeout_factor)


def window(user: str, seconds: int, until: int) -> tuple[str, ...]:
    """Returns the options that select a time span: relative, as an absolute time is in the cluster's zone."""
    return (f"--user={user}", f"--starttime=now-{seconds}seconds", f"--endtime=now-{until}seconds")


async def parse_sacct(
    output: bytes, token: str, fields: Sequence[str], cluster: str, read_time: ReadTime = parsing.number
) -> Listing:
    # Jobs are listed in order, so equal times are close together.
    read = _reader(fields, cluster, lru_cache(maxsize=2048)(read_time))
    listing = await to_listing(output, token, len(fields), read, "sacct")
    return replace(listing, jobs=without_started_tasks(listing.jobs))


def _reader(fields: Sequence[str], cluster: str, read_time: ReadTime) -> Reader:
    """Returns the record parser for one reply. Its caches save work, and make equal values one object."""
    in_order = itemgetter(*(fields.index(field) if field in fields else -1 for field in FIELDS))
    shared, word, path, number = cache(str), cache(parsing.word), cache(parsing.path), cache(parsing.number)
    gpu_count, minutes, outcome = cache(parsing.gpu_count), cache(_minutes), cache(_outcome)
    memory, has_token = cache(parsing.memory_per_node), cache(uses)

    # An array's tasks, which share a line, are listed together.
    @lru_cache(maxsize=256)
    def command(line: str, name: str) -> str | None:
        return shared(text) if (text := listed_command(split_line(line, name)[1])) else None

    def read(values: list[str]) -> Job | None:
        values.append("")
        (
            job_id, raw_id, name, user, native_state, partition, nodes, node_count, cpus, tres, submit,
            start, end, elapsed, cpu_time, time_limit, exit_code, energy, workdir, stdout, stderr,
            restarts, sluid, line,
        ) = in_order(values)  # fmt: skip
        # When a quick job's end arrives before its start, accounting holds a blank record for some seconds.
        if not workdir and name == "allocation":
            return None
        state, native_state, note, code, signal = outcome(native_state, exit_code)
        node_list = word(nodes)
        return Job(
            cluster=cluster,
            id=ids.checked(job_id, raw_id),
            raw_id=raw_id,
            details=Details(sluid=word(sluid)) if has_token("S", stdout, stderr) else NO_DETAILS,
            restarts=number(restarts),
            from_accounting=True,
            name=shared(name),
            command=command(line, name) if line else None,
            user=shared(user) or None,
            state=state,
            native_state=native_state,
            note=note,
            partition=word(partition),
            node_list=node_list,
            node_count=number(node_count),
            cpus=number(cpus),
            gpus=gpu_count(tres),
            memory=memory(tres),
            submit=read_time(submit),
            # Before 22.05 a job cancelled in the queue "starts" when it ends.
            start=read_time(start) if node_list else None,
            end=read_time(end),
            elapsed=number(elapsed),
            cpu_time=number(cpu_time),
            time_limit=minutes(time_limit),
            exit_code=code,
            signal=signal,
            # Zero means that nothing was measured.
            consumed_energy=number(energy) or None,
            workdir=path(workdir),
            stdout_pattern=path(stdout),
            stderr_pattern=path(stderr or stdout),
        )

    return read


def _minutes(text: str) -> int | None:
    minutes = parsing.number(text)
    return None if minutes is None else minutes * 60


def _outcome(native_state: str, exit_code: str) -> tuple[State, str, str | None, int | None, int | None]:
    """Returns the state, Slurm's own state, the note, the exit code and the signal."""
    state = parsing.common_state(native_state)
    code, signal = (None, None) if state in ACTIVE_STATES else parsing.exit_status(exit_code)
    if native_state == "FAILED" and not code and not signal:
        # Through 25.05 sacct takes 128 off a code of 128 or more, so this may have been `exit 128`.
        code = None
    return state, native_state, parsing.note_for(native_state, None, signal), code, signal


class Accounting:
    """Slurm's accounting, which can be off, down or hung while the controller is healthy."""

    def __init__(self, cluster: str, run: Callable[[Command, Lane], Awaitable[Result]], times: Times) -> None:
        self._cluster = cluster
        self._run = run
        self.times = times
        self._fields: frozenset[str] | None = None
        self._hung_at = -math.inf

    @property
    def hangs(self) -> bool:
        """Whether a query has timed out lately."""
        return time.monotonic() - self._hung_at < _TRY_AGAIN_AFTER

    @property
    def knows_fields(self) -> bool:
        return self._fields is not None

    @property
    def timeout(self) -> float:
        """The seconds to wait for what a user has asked about one job."""
        return SHORT_TIMEOUT if self.hangs else ACCOUNTING_TIMEOUT

    async def list(self, lane: Lane, *selection: str, seconds: float | None = None) -> Listing:
        """Returns the jobs that these options of sacct select."""
        token, fields = new_token(), fields_among(await self.fields(lane, seconds))
        command = sacct_command(token, fields, *selection)
        # If it has just failed to list its fields, a second wait would be in vain.
        is_silent = self._fields is None and self.hangs
        result = await self.ask(command, SHORT_TIMEOUT if is_silent else seconds or command.timeout, lane)
        if NO_ACCOUNTING in result.stderr_text:
            raise NoHistory(
                f"{self._cluster} has no job accounting (sacct), so finished jobs soon leave the list"
            )
        if any(text in result.stderr_text for text in _TOO_WIDE_ERRORS):
            raise WindowTooWide(
                f"Accounting on {self._cluster} refuses such a long time range, so older jobs are missing",
                result.stderr_text,
                "Ask for a shorter time range.",
            )
        if has_failed(result):
            if "Invalid field" in result.stderr_text:
                self.forget_fields()
            is_slow = self.hangs and seconds == SHORT_TIMEOUT
            state = "is slow to answer" if is_slow else "is not answering"
            title = f"Accounting on {self._cluster} {state}, so finished jobs may be missing"
            raise HistoryDown(title, result.stderr_text, "Try again in a while.")
        read_time = await self.times.reader("sacct", result)
        return await parse_sacct(result.stdout, token, fields, self._cluster, read_time)

    async def ask(self, command: Command, seconds: float, lane: Lane = Lane.ACTION) -> Result:
        """Returns the result, or a failure after `seconds`. Short queries then fail at once for a while."""
        timed_out = Result(1, b"", f"{self._cluster}'s accounting gave no answer in time".encode())
        if seconds <= SHORT_TIMEOUT and self.hangs:
            return timed_out
        try:
            result = await self._run(replace(command, timeout=seconds), lane)
        except TimedOut:
            self._hung_at = time.monotonic()
            return timed_out
        self._hung_at = -math.inf
        return result

    async def ask_unless_it_hangs(self, command: Command) -> Result:
        return await self.ask(command, self.timeout)

    async def fields(self, lane: Lane, seconds: float | None) -> frozenset[str]:
        """Returns the fields that this site's sacct has. It connects to the database even to list them."""
        if self._fields is not None:
            return self._fields
        command = list_fields()
        reply = await self.ask(command, seconds or command.timeout, lane)
        fields = known_fields(reply.output)
        self._fields = None if has_failed(reply) and NO_ACCOUNTING not in reply.stderr_text else fields
        return fields

    async def has_field(self, name: str) -> bool | None:
        """Whether this site's sacct has the field. None if sacct does not answer."""
        fields = await self.fields(Lane.ACTION, self.timeout)
        return None if self._fields is None else name in fields

    def forget_fields(self) -> None:
        self._fields = None
