"""Waits for jobs to end.

All who ask one cluster about jobs share the calls, so their number costs nothing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from msgspec import Struct

from slurmtui.errors import NotAnswering, NotFound, SlurmtuiError, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State
from slurmtui.remote.reconnect import Outage
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.actions import Outcome, act
from slurmtui.services.jobs.lookup import Need, ResolvedJob, all_found, describe_connected, find_jobs
from slurmtui.services.workspace import Workspace
from slurmtui.timings import timings

_SLOWEST_POLL = 30
_SLOWDOWN_FACTOR = 1.25
# So that `--timeout 0` still logs in and prints the states.
_MIN_FIRST_LOOKUP_TIMEOUT = 5


class _SharedCall:
    """A call that overlapping callers share, with its failure.

    It is cancelled when the last of them leaves.
    """

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._callers = 0

    async def run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(work(), name="shared by several callers")
        self._callers += 1
        try:
            await asyncio.shield(self._task)
        finally:
            self._callers -= 1
            if not self._callers and self._task:
                self._task.cancel()
                self._task = None


class _Round(Struct, frozen=True):
    began: float
    answers: dict[str, ResolvedJob | SlurmtuiError]


class Subscription:
    """The jobs that every round asks about, for as long as this object exists."""

    def __init__(self, job_ids: Sequence[str]) -> None:
        self.job_ids = job_ids


class StatusBatcher:
    """Batches the logins, status queries and cancels on one cluster: those made together are one call."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._subscriptions: WeakSet[Subscription] = WeakSet()
        self._latest = _Round(float("-inf"), {})
        self._connecting, self._asking = _SharedCall(), _SharedCall()
        self._cancelling = asyncio.Lock()
        self._to_cancel: dict[asyncio.Future[list[Outcome]], Sequence[Job]] = {}

    async def connect(self) -> None:
        """Logs in once for all, so that a cluster that is out of reach is not dialled for each in turn."""
        await self._connecting.run(self._cluster.connect)

    def subscribe(self, job_ids: Sequence[str]) -> Subscription:
        subscription = Subscription(job_ids)
        self._subscriptions.add(subscription)
        return subscription

    async def look(self, job_ids: Sequence[str], need: Need = Need.STATE) -> list[ResolvedJob | NotFound]:
        """Returns the jobs as they are now. Only a query for their state is shared."""
        if need is not Need.STATE:
            await self.connect()
            return await describe_connected(self._cluster, job_ids, need)
        now, subscription = time.monotonic(), self.subscribe(job_ids)
        await self.connect()
        return (await self.answers(subscription, newer_than=now))[1]

    async def answers(
        self, subscription: Subscription, *, newer_than: float
    ) -> tuple[float, list[ResolvedJob | NotFound]]:
        """Returns the start time and the answers of a round that began after `newer_than` (monotonic)."""
        while self._latest.began <= newer_than or not self._latest.answers.keys() >= set(
            subscription.job_ids
        ):
            await self._asking.run(self._ask)
        found: list[ResolvedJob | NotFound] = []
        for job_id in subscription.job_ids:
            answer = self._latest.answers[job_id]
            if not isinstance(answer, ResolvedJob | NotFound):
                raise answer
            found.append(answer)
        return self._latest.began, found

    async def cancel(self, shown: Sequence[Job]) -> list[Outcome]:
        """Cancels the jobs. Whoever's turn it is sends the cancels of all who wait."""
        answer: asyncio.Future[list[Outcome]] = asyncio.get_running_loop().create_future()
        self._to_cancel[answer] = shown
        try:
            await asyncio.sleep(0)
            async with self._cancelling:
                if not answer.done():
                    await self._cancel_all()
            return answer.result()
        finally:
            del self._to_cancel[answer]

    async def _cancel_all(self) -> None:
        batch = {answer: shown for answer, shown in self._to_cancel.items() if not answer.done()}
        jobs = {job.ref: job for shown in batch.values() for job in shown}
        try:
            outcomes = await act(self._cluster, Change(Verb.CANCEL), [*jobs.values()])
        except SlurmtuiError as error:
            for answer in batch:
                answer.set_exception(error)
        else:
            by_ref = {outcome.ref: outcome for outcome in outcomes}
            for answer, shown in batch.items():
                answer.set_result([by_ref[job.ref] for job in shown])

    async def _ask(self) -> None:
        began, callers = time.monotonic(), len(self._subscriptions)
        job_ids = list(
            dict.fromkeys(job_id for subscription in self._subscriptions for job_id in subscription.job_ids)
        )
        answers = await self._describe(job_ids)
        uncertain = [job_id for job_id in job_ids if _is_uncertain(answers[job_id])]
        # With accounting down, another caller's live job would turn "cannot tell" into "no such job".
        if callers > 1 and 0 < len(uncertain) < len(job_ids):
            answers |= await self._describe(uncertain)
        self._latest = _Round(began, answers)

    async def _describe(self, job_ids: Sequence[str]) -> dict[str, ResolvedJob | SlurmtuiError]:
        try:
            return dict(
                zip(job_ids, await describe_connected(self._cluster, job_ids, Need.STATE), strict=True)
            )
        except SlurmtuiError as error:
            return dict.fromkeys(job_ids, error)


def _is_uncertain(answer: ResolvedJob | SlurmtuiError) -> bool:
    if isinstance(answer, ResolvedJob):
        return bool(answer.notes) and all(job.state is State.UNKNOWN for job in answer.records)
    return isinstance(answer, NotFound) and bool(answer.detail)


async def find_through_outages(
    workspace: Workspace, references: Sequence[str], need: Need, warn: Callable[[str], None]
) -> list[ResolvedJob]:
    """Finds the jobs, retrying while the controller does not answer.

    Any other failure may be a mistake, and is raised.
    """

    async def attempt() -> list[ResolvedJob]:
        return all_found(await find_jobs(workspace, references, need))

    return await Outage(warn).retry(attempt, NotAnswering)


async def look_through_outages(
    look: Callable[[], Awaitable[list[ResolvedJob]]], warn: Callable[[str], None]
) -> list[ResolvedJob]:
    """Returns jobs that were found before, once their cluster answers. It retries a lost connection too."""
    return await Outage(warn).retry(look)


async def wait_for(
    workspace: Workspace, references: Sequence[str], timeout: float | None, warn: Callable[[str], None]
) -> list[ResolvedJob]:
    """Returns the jobs once they have ended, or as they are `timeout` seconds after the call."""
    deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
    allowed = None if timeout is None else max(timeout, _MIN_FIRST_LOOKUP_TIMEOUT)
    try:
        async with asyncio.timeout(allowed):
            found = await find_through_outages(workspace, references, Need.STATE, warn)
    except TimeoutError:
        hint = "The jobs were not cancelled. Wait again, or with a longer --timeout."
        raise Unreachable(
            f"Gave up after {allowed:g} s, before the jobs' state was known", hint=hint
        ) from None
    clusters = dict.fromkeys(resolved.cluster for resolved in found)
    waiters = [
        Waiter([resolved for resolved in found if resolved.cluster is cluster], warn) for cluster in clusters
    ]
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await asyncio.gather(*(waiter.wait() for waiter in waiters))
    return [resolved for waiter in waiters for resolved in waiter.targets]


class Waiter:
    """Polls jobs of one cluster, all at once, until they end. It retries when the connection is lost."""

    def __init__(
        self,
        targets: Sequence[ResolvedJob],
        warn: Callable[[str], None],
        batcher: StatusBatcher | None = None,
    ) -> None:
        """Waiters that are given the same `batcher` share their polls."""
        self.targets = list(targets)
        self._cluster = targets[0].cluster
        self._interval = timings().first_poll_of_a_wait
        self._polled_at = self._active_at = time.monotonic()
        self.outage = Outage(warn)
        self._batcher = batcher or StatusBatcher(self._cluster)
        self._subscription = self._batcher.subscribe([resolved.job_id for resolved in targets])

    @property
    def finished(self) -> bool:
        if any(resolved.active for resolved in self.targets):
            return False
        if time.monotonic() - self._active_at > timings().unknown_outcome:
            return True
        return not any(map(self._may_get_outcome, self.targets))

    @property
    def is_settled(self) -> bool:
        """Whether `targets` can be acted on: it is not waiting for accounting to say how they ended."""
        return self.finished or any(resolved.active for resolved in self.targets)

    def _may_get_outcome(self, resolved: ResolvedJob) -> bool:
        if all(job.state is not State.UNKNOWN for job in resolved.records):
            return False
        # Accounting has long had the others, so it will never have the tasks that were not seen to start.
        ends = [job.end for job in resolved.records if job.end and job.start]
        is_old = bool(ends) and self._cluster.host.now() - max(ends) > timings().unknown_outcome
        return (
            resolved.history_down
            or not is_old
            or any(job.start and not job.has_ended for job in resolved.records)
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
        await self._batcher.connect()
        if self._delay > 0:
            return
        last_poll = self._polled_at
        self._polled_at, self._interval = (
            time.monotonic(),
            min(self._interval * _SLOWDOWN_FACTOR, _SLOWEST_POLL),
        )
        if any(resolved.active for resolved in self.targets):
            self._active_at = time.monotonic()
        self._polled_at, answers = await self._batcher.answers(self._subscription, newer_than=last_poll)
        self.targets = [
            answer
            if isinstance(answer, ResolvedJob) and answer.is_still(resolved)
            else resolved.after_vanishing()
            for resolved, answer in zip(self.targets, answers, strict=True)
        ]
        self.outage.end()

    @property
    def _delay(self) -> float:
        interval = max(self._interval, self._cluster.config.min_poll_interval)
        return max(0, self._polled_at + interval - time.monotonic())
