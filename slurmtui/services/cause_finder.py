"""Reads the logs of the failed jobs on screen in the background, to say why they failed."""

import asyncio
import time
from collections.abc import Sequence

from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.schedulers.capabilities import RelaysLogs
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer

_DEBOUNCE_SECONDS = 0.3
_PAUSE_AFTER_A_GUESS = 1
_TRY_AGAIN_AFTER = 300


class CauseFinder:
    """Finds the causes of one cluster's failed jobs, one at a time. It never logs in."""

    def __init__(self, cluster: Cluster, explainer: Explainer) -> None:
        self._cluster = cluster
        self._explainer = explainer
        self._wanted: list[Job] = []
        self._changed = asyncio.Event()
        self._retry_at: dict[object, float] = {}

    def want(self, visible: Sequence[Job], selected: Job | None) -> None:
        """Replaces the jobs to look at, so that those that were scrolled past cost nothing."""
        wanted = list(filter(self._is_due, visible))
        if wanted and isinstance(self._cluster.scheduler, RelaysLogs):
            # Such a log can only be fetched whole.
            wanted = [job for job in wanted if job is selected]
        wanted.sort(key=lambda job: (job is not selected, _log_must_be_guessed(job)))
        if wanted != self._wanted:
            self._wanted = wanted
            self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            while self._changed.is_set():
                self._changed.clear()
                await asyncio.sleep(_DEBOUNCE_SECONDS)
            while self._wanted and not self._changed.is_set():
                if self._is_due(job := self._wanted.pop(0)):
                    await self._find(job)

    def _is_due(self, job: Job) -> bool:
        return (
            job.cluster == self._cluster.name
            and self._explainer.needs_log(job)
            and self._cluster.connected
            and self._retry_at.get(job.key, 0) <= time.monotonic()
        )

    async def _find(self, job: Job) -> None:
        try:
            await self._explainer.cause(self._cluster, job)
        except ConnectionLost:
            return
        except SlurmtuiError:
            self._retry_at[job.key] = time.monotonic() + _TRY_AGAIN_AFTER
        if _log_must_be_guessed(job):
            await asyncio.sleep(_PAUSE_AFTER_A_GUESS)


def _log_must_be_guessed(job: Job) -> bool:
    """Whether finding its log takes a query of accounting, which all of a cluster's users share."""
    return not (job.stdout or job.stdout_pattern)
