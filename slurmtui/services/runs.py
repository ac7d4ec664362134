"""The jobs that slurmtui has submitted to one cluster, and what that adds to their records."""

import time

from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.model.job_id import family_of
from slurmtui.model.run import Run
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import SweepTasks
from slurmtui.services.batches import in_batches
from slurmtui.store.memory import Memory

# Another slurmtui stores a run only once the scheduler has answered, by when a poll may have seen the job.
_STORED_WITHIN = 300


class Runs:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._known: dict[str, Run] = {}
        self._tasks: dict[str, SweepTasks] = {}
        self._missed_at: dict[str, float] = {}
        self._unstored: dict[str, Submission] = {}

    async def remember(self, run: Run, submission: Submission) -> None:
        self._known[run.job_id] = run
        if not await self._memory.save_run(run, submission):
            self._unstored[run.job_id] = submission

    async def recall(self, job: Job) -> tuple[Run | None, Submission | None]:
        family = family_of(job.id)
        run = (await self._memory.runs([family])).get(family) or self._known.get(family)
        if run is None or not run.is_of(job):
            return None, None
        return run, self._unstored.get(family) or await self._memory.submission(family)

    async def with_parameters(self, jobs: list[Job]) -> list[Job]:
        if not any("_" in job.id for job in jobs):
            return jobs
        done: list[Job] = []
        async for batch in in_batches(jobs):
            now = time.monotonic()
            arrays = {family_of(job.id) for job in batch if "_" in job.id} - self._known.keys()
            if wanted := [
                each for each in arrays if now - self._missed_at.setdefault(each, now) < _STORED_WITHIN
            ]:
                self._known |= await self._memory.runs(wanted)
            done += map(self._with_parameters, batch) if self._known else batch
        return done

    def _with_parameters(self, job: Job) -> Job:
        run = self._known.get(family_of(job.id)) if "_" in job.id else None
        if run is None or run.sweep is None or run.share is None or not run.is_of(job):
            return job
        tasks = self._tasks.setdefault(run.job_id, SweepTasks(run.sweep, run.share))
        return replace(job, parameters=run.parameters_of(job), sweep=tasks)
