"""Lets everyone who asks one cluster about jobs share the calls, so that their number costs it nothing."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any
from weakref import WeakSet

from msgspec import Struct

from slurmtui.errors import NotFound, SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State
from slurmtui.model.outcome import Outcome
from slurmtui.services.actions import act
from slurmtui.services.cluster import Cluster
from slurmtui.services.job_records import Need
from slurmtui.services.jobs import Target, describe_connected


class _Shared:
    """Callers that overlap share one run and its failure. The run ends when the last of them leaves."""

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
    answers: dict[str, Target | SlurmtuiError]


class Interest:
    """The jobs that every round asks about, for as long as this object exists."""

    def __init__(self, job_ids: Sequence[str]) -> None:
        self.job_ids = job_ids


class Rounds:
    """The logins, looks at jobs and cancels on one cluster, of which those made together are one call."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._interests: WeakSet[Interest] = WeakSet()
        self._latest = _Round(float("-inf"), {})
        self._connecting, self._asking = _Shared(), _Shared()
        self._cancelling = asyncio.Lock()
        self._to_cancel: dict[asyncio.Future[list[Outcome]], Sequence[Job]] = {}

    async def connect(self) -> None:
        """Logs in once for all, so that a cluster that is out of reach is not dialled for each in turn."""
        await self._connecting.run(self._cluster.connect)

    def subscribe(self, job_ids: Sequence[str]) -> Interest:
        interest = Interest(job_ids)
        self._interests.add(interest)
        return interest

    async def look(self, job_ids: Sequence[str], need: Need = Need.STATE) -> list[Target | NotFound]:
        """Returns the jobs as they are now. Only a look at their state is shared."""
        if need is not Need.STATE:
            await self.connect()
            return await describe_connected(self._cluster, job_ids, need)
        now, interest = time.monotonic(), self.subscribe(job_ids)
        await self.connect()
        return (await self.answers(interest, newer_than=now))[1]

    async def answers(
        self, interest: Interest, *, newer_than: float
    ) -> tuple[float, list[Target | NotFound]]:
        """Returns when a round began, after that time of the monotonic clock, and what it found."""
        while self._latest.began <= newer_than or not self._latest.answers.keys() >= set(interest.job_ids):
            await self._asking.run(self._ask)
        found: list[Target | NotFound] = []
        for job_id in interest.job_ids:
            answer = self._latest.answers[job_id]
            if not isinstance(answer, Target | NotFound):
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
        began, callers = time.monotonic(), len(self._interests)
        job_ids = list(dict.fromkeys(job_id for interest in self._interests for job_id in interest.job_ids))
        answers = await self._describe(job_ids)
        doubtful = [job_id for job_id in job_ids if _is_doubtful(answers[job_id])]
        # With accounting down, another caller's live job would turn "cannot tell" into "no such job".
        if callers > 1 and 0 < len(doubtful) < len(job_ids):
            answers |= await self._describe(doubtful)
        self._latest = _Round(began, answers)

    async def _describe(self, job_ids: Sequence[str]) -> dict[str, Target | SlurmtuiError]:
        try:
            return dict(
                zip(job_ids, await describe_connected(self._cluster, job_ids, Need.STATE), strict=True)
            )
        except SlurmtuiError as error:
            return dict.fromkeys(job_ids, error)


def _is_doubtful(answer: Target | SlurmtuiError) -> bool:
    if isinstance(answer, Target):
        return bool(answer.notes) and all(job.state is State.UNKNOWN for job in answer.records)
    return isinstance(answer, NotFound) and bool(answer.detail)
