"""Asks Slurm's accounting, which can be off, down or hung while the controller is well."""

import math
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from slurmtui.errors import TimedOut
from slurmtui.remote.command import Command, Result
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import HistoryDown, Listing, NoHistory, WindowTooWide
from slurmtui.schedulers.slurm import sacct
from slurmtui.schedulers.slurm.records import (
    A_MOMENT,
    ACCOUNTING_TIMEOUT,
    NO_ACCOUNTING,
    has_failed,
    new_token,
    query,
)
from slurmtui.schedulers.slurm.times import Times

_TRY_AGAIN_AFTER = 30
_TOO_MUCH = ("Too wide of a date range", "Query result exceeds size limit")


class Accounting:
    def __init__(self, cluster: str, run: Callable[[Command, Lane], Awaitable[Result]], times: Times) -> None:
        self._cluster = cluster
        self._run = run
        self.times = times
        self._fields: frozenset[str] | None = None
        self._hung_at = -math.inf

    @property
    def hangs(self) -> bool:
        return time.monotonic() - self._hung_at < _TRY_AGAIN_AFTER

    @property
    def patience(self) -> float:
        """How long to wait for what a user has asked about one job."""
        return A_MOMENT if self.hangs else ACCOUNTING_TIMEOUT

    async def list(self, lane: Lane, *selection: str, seconds: float | None = None) -> Listing:
        """The jobs that these options of sacct select."""
        token, fields = new_token(), sacct.fields_among(await self.fields(lane, seconds))
        command = sacct.sacct_command(token, fields, *selection)
        # If it has just failed to list its fields, a second wait would be in vain.
        is_silent = self._fields is None and self.hangs
        result = await self.ask(command, A_MOMENT if is_silent else seconds or command.timeout, lane)
        if NO_ACCOUNTING in result.complaint:
            raise NoHistory(f"{self._cluster} keeps no accounting, so finished jobs soon leave the list")
        if any(text in result.complaint for text in _TOO_MUCH):
            raise WindowTooWide(
                f"Accounting on {self._cluster} refuses so long a span, so older jobs are missing",
                result.complaint,
                "Ask for a shorter one.",
            )
        if has_failed(result):
            if "Invalid field" in result.complaint:
                self.forget_fields()
            is_slow = self.hangs and seconds == A_MOMENT
            state = "is slow to answer" if is_slow else "is not answering"
            title = f"Accounting on {self._cluster} {state}, so finished jobs may be missing"
            raise HistoryDown(title, result.complaint, "Try again in a while.")
        read_time = await self.times.reader("sacct", result)
        return await sacct.parse_sacct(result.stdout, token, fields, self._cluster, read_time)

    async def ask(self, command: Command, seconds: float, lane: Lane = Lane.ACTION) -> Result:
        """A failure if it is silent for so long. After that, what would wait only a moment fails at once."""
        silent = Result(1, b"", f"{self._cluster}'s accounting gave no answer in time".encode())
        if seconds <= A_MOMENT and self.hangs:
            return silent
        try:
            result = await self._run(replace(command, timeout=seconds), lane)
        except TimedOut:
            self._hung_at = time.monotonic()
            return silent
        self._hung_at = -math.inf
        return result

    async def ask_unless_it_hangs(self, command: Command) -> Result:
        return await self.ask(command, self.patience)

    async def fields(self, lane: Lane, seconds: float | None) -> frozenset[str]:
        """Those that this site's sacct has. It connects to the database even to list them."""
        if self._fields is not None:
            return self._fields
        command = query("sacct", "--helpformat")
        reply = await self.ask(command, seconds or command.timeout, lane)
        fields = sacct.known_fields(reply.output)
        self._fields = None if has_failed(reply) and NO_ACCOUNTING not in reply.complaint else fields
        return fields

    async def has_field(self, name: str) -> bool | None:
        """None if sacct does not answer."""
        fields = await self.fields(Lane.ACTION, self.patience)
        return None if self._fields is None else name in fields

    def forget_fields(self) -> None:
        self._fields = None
