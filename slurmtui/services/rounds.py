"""Lets everyone who asks one cluster about jobs share the calls, so that their number costs it nothing."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from msgspec import Struct

from slurmtui.errors import NotFound, SlurmtuiError
from slurmtui.model.job import State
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


class _Rounds:
    def __init__(self, cluster: Cluster) -> None:
        self.interests: WeakSet[Interest] = WeakSet()
        self.latest = _Round(float("-inf"), {})
        self.connecting, self.asking = _Shared(), _Shared()
        self._cluster = cluster

    async def ask(self) -> None:
        began, callers = time.monotonic(), len(self.interests)
        job_ids = list(dict.fromkeys(job_id for each in self.interests for job_id in each.job_ids))
        answers = await self._describe(job_ids)
        doubtful = [job_id for job_id in job_ids if _is_doubtful(answers[job_id])]
        # With accounting down, another caller's live job would turn "cannot tell" into "no such job".
        if callers > 1 and 0 < len(doubtful) < len(job_ids):
            answers |= await self._describe(doubtful)
        self.latest = _Round(began, answers)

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


# Each lives as long as someone has an interest in its cluster.
_ROUNDS: WeakValueDictionary[Cluster, _Rounds] = WeakValueDictionary()


class Interest:
    """While it exists, every round of calls to the cluster asks about these jobs too."""

    def __init__(self, cluster: Cluster, job_ids: Sequence[str] = ()) -> None:
        self.job_ids = job_ids
        self._cluster = cluster
        self._rounds = _ROUNDS.setdefault(cluster, _Rounds(cluster))
        self._rounds.interests.add(self)

    async def connect(self) -> None:
        """One login for all, so that a cluster that is out of reach is not dialled for each in turn."""
        await self._rounds.connecting.run(self._cluster.connect)

    async def answers(self, *, newer_than: float) -> tuple[float, list[Target | NotFound]]:
        """From a round that began after that time of the monotonic clock, and when it began."""
        rounds = self._rounds
        while rounds.latest.began <= newer_than or not all(
            job_id in rounds.latest.answers for job_id in self.job_ids
        ):
            await rounds.asking.run(rounds.ask)
        found: list[Target | NotFound] = []
        for job_id in self.job_ids:
            answer = rounds.latest.answers[job_id]
            if not isinstance(answer, Target | NotFound):
                raise answer
            found.append(answer)
        return rounds.latest.began, found
