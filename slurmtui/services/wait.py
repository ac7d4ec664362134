"""Waiting for jobs to end, politely."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from slurmtui.errors import NotAnswering, Unreachable
from slurmtui.model.job import State
from slurmtui.remote.reconnect import Outage
from slurmtui.services.job_records import Need
from slurmtui.services.jobs import Target, all_found, find_jobs
from slurmtui.services.rounds import Rounds
from slurmtui.services.workspace import Workspace
from slurmtui.timings import timings

_SLOWEST_POLL = 30
_SLOWING = 1.25
# So that `--timeout 0` still logs in and tells the states.
_LEAST_FOR_A_FIRST_LOOK = 5


async def find_through_outages(
    workspace: Workspace, references: Sequence[str], need: Need, remark: Callable[[str], None]
) -> list[Target]:
    """Rides out a controller that does not answer. Any other failure may be a mistake, and is raised."""

    async def attempt() -> list[Target]:
        return all_found(await find_jobs(workspace, references, need))

    return await Outage(remark).retry(attempt, NotAnswering)


async def look_through_outages(
    look: Callable[[], Awaitable[list[Target]]], remark: Callable[[str], None]
) -> list[Target]:
    """Returns jobs that were found before, once their cluster answers. It rides out a lost connection too."""
    return await Outage(remark).retry(look)


async def wait_for(
    workspace: Workspace, references: Sequence[str], timeout: float | None, remark: Callable[[str], None]
) -> list[Target]:
    """The jobs once they have ended, or as they are `timeout` seconds after the call."""
    deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
    allowed = None if timeout is None else max(timeout, _LEAST_FOR_A_FIRST_LOOK)
    try:
        async with asyncio.timeout(allowed):
            found = await find_through_outages(workspace, references, Need.STATE, remark)
    except TimeoutError:
        hint = "The jobs were left alone. Wait again, or with a longer --timeout."
        raise Unreachable(f"Gave up after {allowed:g} s, with no word of the jobs", hint=hint) from None
    clusters = dict.fromkeys(target.cluster for target in found)
    waiters = [
        Waiter([target for target in found if target.cluster is cluster], remark) for cluster in clusters
    ]
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await asyncio.gather(*(waiter.wait() for waiter in waiters))
    return [target for waiter in waiters for target in waiter.targets]


class Waiter:
    """Follows jobs of one cluster. It rides out a lost link, and asks about all of them at once."""

    def __init__(
        self, targets: Sequence[Target], remark: Callable[[str], None], rounds: Rounds | None = None
    ) -> None:
        """Waiters that are given the same `rounds` share their polls."""
        self.targets = list(targets)
        self._cluster = targets[0].cluster
        self._interval = timings().first_poll_of_a_wait
        self._polled_at = self._active_at = time.monotonic()
        self.outage = Outage(remark)
        self._rounds = rounds or Rounds(self._cluster)
        self._interest = self._rounds.subscribe([target.job_id for target in targets])

    @property
    def finished(self) -> bool:
        if any(target.active for target in self.targets):
            return False
        if time.monotonic() - self._active_at > timings().unknown_outcome:
            return True
        return not any(map(self._may_hear_more, self.targets))

    @property
    def is_settled(self) -> bool:
        """Whether `targets` can be acted on: it is not waiting for accounting to say how they ended."""
        return self.finished or any(target.active for target in self.targets)

    def _may_hear_more(self, target: Target) -> bool:
        if all(job.state is not State.UNKNOWN for job in target.records):
            return False
        # Accounting has long had the others, so it will never have the tasks that were not seen to start.
        ends = [job.end for job in target.records if job.end and job.start]
        is_old = bool(ends) and self._cluster.host.now() - max(ends) > timings().unknown_outcome
        return (
            target.history_down
            or not is_old
            or any(job.start and not job.has_ended for job in target.records)
        )

    async def wait(self) -> None:
        while not self.finished:
            await self.next_poll()

    async def next_poll(self) -> None:
        """Waits until a poll is due, and tries it."""
        await self.rest()
        async with self.outage.ride_out():
            await self.poll_if_due()

    async def rest(self) -> None:
        await asyncio.sleep(self._delay)

    async def poll_if_due(self) -> None:
        await self._rounds.connect()
        if self._delay > 0:
            return
        last_poll = self._polled_at
        self._polled_at, self._interval = time.monotonic(), min(self._interval * _SLOWING, _SLOWEST_POLL)
        if any(target.active for target in self.targets):
            self._active_at = time.monotonic()
        self._polled_at, answers = await self._rounds.answers(self._interest, newer_than=last_poll)
        self.targets = [
            answer if isinstance(answer, Target) and answer.is_still(target) else target.after_vanishing()
            for target, answer in zip(self.targets, answers, strict=True)
        ]
        self.outage.end()

    @property
    def _delay(self) -> float:
        interval = max(self._interval, self._cluster.config.min_poll_interval)
        return max(0, self._polled_at + interval - time.monotonic())
