"""Asks qacct rarely. Each call reads the whole cell's accounting file, whatever is asked for."""

import asyncio
import math
import time
from collections.abc import Collection

from slurmtui.errors import Unreachable
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.gridengine import qacct
from slurmtui.schedulers.gridengine.qacct import Record

_REST_FOR_EACH_SECOND, _SHORTEST_REST = 20, 1
# History may trail by five minutes, and `wait` gives up on an unknown outcome after one.
_LONGEST_REST, _LONGEST_REST_IF_AWAITED = 240, 40
# History is asked for in steps, which one reading then answers.
_READ_AHEAD, _READ_AHEAD_FACTOR = 8 * 86400, 4
_MOST_NUMBERS = 5000


class Accounting:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._one_at_a_time = asyncio.Lock()
        self._records: dict[str, dict[tuple[str, int], Record]] = {}
        self._asked_about: set[str] = set()
        self._took = 0.0
        self._read_at = self._all_read_at = -math.inf
        self._read_since = math.inf
        self.notes: tuple[str, ...] = ()

    @property
    def numbers(self) -> list[str]:
        return list(self._records)

    def of(self, number: str) -> list[Record]:
        """Each task's last record, as far as they have been read. A reused number has several jobs'."""
        return list(self._records.get(number, {}).values())

    async def read_span(self, seconds: int, until: int) -> None:
        async with self._one_at_a_time:
            now = time.time()
            age = now - self._all_read_at
            is_covered = self._read_since <= now - seconds
            if is_covered and 0 <= age < max(until, self._rest(_LONGEST_REST)):
                return
            since = now - (seconds if is_covered else max(seconds * _READ_AHEAD_FACTOR, _READ_AHEAD))
            if is_covered:
                since = min(since, self._all_read_at - _LONGEST_REST)
            await self._read(qacct.qacct_command(self._host.account.user, since=since))
            self._read_since, self._all_read_at = min(since, self._read_since), now

    async def read_jobs(self, numbers: Collection[str], *, awaited: bool) -> None:
        """It does nothing while qacct rests, unless someone awaits a job that was never asked about."""
        async with self._one_at_a_time:
            rest = self._rest(_LONGEST_REST_IF_AWAITED if awaited else _LONGEST_REST)
            is_new = awaited and not self._asked_about.issuperset(numbers)
            if is_new or not 0 <= time.time() - self._read_at < rest:
                named = sorted(numbers) if len(numbers) <= _MOST_NUMBERS else ()
                await self._read(qacct.qacct_command(self._host.account.user, numbers=named))
                self._asked_about.update(numbers)

    def _rest(self, longest: float) -> float:
        return min(longest, max(_SHORTEST_REST, self._took * _REST_FOR_EACH_SECOND))

    async def _read(self, command: Command) -> None:
        began, name = time.monotonic(), self._host.name
        result = await self._host.run(command, Lane.HISTORY)
        self._took, self._read_at = time.monotonic() - began, time.time()
        records, status = await asyncio.to_thread(qacct.parse_qacct, result.output)
        said = result.complaint
        if status == NO_SUCH_PROGRAM:
            raise NoHistory(f"{name} has no qacct, so how jobs ended is not known")
        # The file is made when the first job ends. Some sites keep it from the login nodes.
        has_no_file = "No such file" in said and "accounting" in said
        is_empty = "not found" in said or said == "no jobs running since startup"
        if status != 0 and not (has_no_file or is_empty):
            raise Unreachable(
                f"qacct on {name} failed", said, "Ask whether you may read the accounting file."
            )
        self.notes = (
            (f"{name} has no accounting file, so how jobs ended is not known",) if has_no_file else ()
        )
        for record in records:
            self._records.setdefault(record.facts.number, {})[record.id, record.facts.submit] = record
