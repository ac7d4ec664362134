"""Finds the run that a job of one cluster belongs to, and adds what the run knows to its records."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable
from slurmtui.model.job import Job
from slurmtui.model.job_id import family_of, task_ranges
from slurmtui.model.job_identity import fits_closely
from slurmtui.model.run import Part, Pull, Run, Sent
from slurmtui.model.sweep import SweepTasks
from slurmtui.schedulers.base import Scheduler
from slurmtui.schedulers.capabilities import ForgetsTasks
from slurmtui.store.job_cache import identity_of, place_of
from slurmtui.store.runs import Address, RunStore


class RunLookup:
    def __init__(self, store: RunStore, config: ClusterConfig, scheduler: Callable[[], Scheduler]) -> None:
        self.store = store
        self.address = Address(identity_of(config), place_of(config))
        self._scheduler = scheduler
        self._sweeps: dict[str, SweepTasks] = {}
        """By the part's tag. A record that did not change must stay equal."""
        self._tags: dict[tuple[str, int | None], str] = {}

    async def parts_by_id(self, job_ids: Collection[str]) -> dict[str, list[Part]]:
        """All that ever had each id, the oldest first."""
        found: dict[str, list[Part]] = {}
        for part in await self.store.parts_with_ids(self.address, job_ids):
            if part.sent is Sent.ACCEPTED:
                found.setdefault(part.job_id, []).append(part)
        return found

    async def parts_of(self, jobs: Sequence[Job]) -> list[Part | None]:
        by_id = await self.parts_by_id({family_of(job.id) for job in jobs})
        return [_maker(by_id.get(family_of(job.id), ()), job) for job in jobs]

    async def run_of(self, job: Job) -> tuple[Run, Part] | None:
        (part,) = await self.parts_of([job])
        run = part and (await self.store.runs([part.run])).get(part.run)
        return (run, part) if run and part else None

    async def pull_again(self, jobs: Sequence[Job]) -> None:
        """For jobs that were requeued, perhaps after their results had been pulled."""
        pulled = {
            part.tag: replace(part, pull=Pull.OWED)
            for part in await self.parts_of(jobs)
            if part and part.pull in (Pull.DONE, Pull.INCOMPLETE) and not part.cleaned_up
        }
        if pulled:
            await self.store.save(*pulled.values())

    async def with_runs(self, jobs: list[Job], *, may_ask: bool = True) -> list[Job]:
        """The records with their tags and parameters. It may ask if a job with our id is ours."""
        families: set[str] = set()
        async for batch in in_batches(jobs):
            families.update(family_of(job.id) for job in batch)
        if not (by_id := await self.parts_by_id(families)):
            return jobs
        runs = await self.store.runs({part.run for parts in by_id.values() for part in parts if part.share})
        tags = await self._tags_in_doubt(jobs, by_id) if may_ask else {}
        done: list[Job] = []
        async for batch in in_batches(jobs):
            for job in batch:
                if parts := by_id.get(family := family_of(job.id)):
                    if family in tags and _is_in_doubt(parts, job):
                        job = replace(job, tag=tags[family])
                    if part := _maker(parts, job):
                        job = self._with_run(job, part, runs.get(part.run))
                done.append(job)
        return done

    async def _tags_in_doubt(self, jobs: Sequence[Job], by_id: dict[str, list[Part]]) -> dict[str, str]:
        """By id. One question serves all the requeued tasks of an array."""
        newest: dict[str, Job] = {}
        async for batch in in_batches(jobs):
            for job in batch:
                if (parts := by_id.get(family := family_of(job.id))) and _is_in_doubt(parts, job):
                    newest[family] = max(newest.get(family, job), job, key=lambda each: each.submit or 0)
        if not newest or not isinstance(scheduler := self._scheduler(), ForgetsTasks):
            return {}
        for family, job in newest.items():
            with suppress(Unreachable):
                if (family, job.submit) not in self._tags and (
                    tag := await scheduler.tag_of(job)
                ) is not None:
                    self._tags[family, job.submit] = tag
        keys = ((family, job.submit) for family, job in newest.items())
        return {key[0]: self._tags[key] for key in keys if key in self._tags}

    def _with_run(self, job: Job, part: Part, run: Run | None) -> Job:
        if not job.tag and part.job_tag and fits_closely(job, part.sent_between):
            job = replace(job, tag=part.job_tag)
        if not (run and run.sweep and part.share and (indexes := task_ranges(job.id))):
            return job
        if not (sweep := self._sweeps.get(part.tag)):
            sweep = self._sweeps[part.tag] = SweepTasks(run.sweep, part.share)
        parameters = sweep.values_of(indexes[0].start) if job.task_count == 1 else None
        return replace(job, sweep=sweep, parameters=parameters)


def _maker(parts: Sequence[Part], job: Job) -> Part | None:
    makers = [part for part in reversed(parts) if part.made(job)]
    return next((part for part in makers if fits_closely(job, part.sent_between)), next(iter(makers), None))


def _is_in_doubt(parts: Sequence[Part], job: Job) -> bool:
    """Whether it is later than a submit of ours with its id, and so either a requeue of that or a new job."""
    if job.tag is not None or any(fits_closely(job, part.sent_between) for part in parts):
        return False
    return any(part.sent_between[1] < (job.submit or 0) for part in parts)
