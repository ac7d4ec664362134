"""Folds the jobs of a run into one row: an array, a sweep over several arrays, a pool, and their reruns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import is_

from msgspec.structs import replace

from slurmtui.model.job import FAILED_STATES, Job, State, combined_state
from slurmtui.model.job_id import in_array, is_task_group, natural_order, split_id
from slurmtui.model.job_report import count_states, summarise
from slurmtui.model.pool import is_worker
from slurmtui.model.run_key import RunKey
from slurmtui.services.jobs.arrays import joined_id
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.run_parts import Attempts, RunParts, by_job


def log_owner(records: Sequence[Job], *, failed_first: bool = True) -> Job:
    """Returns the task whose log stands for all: the oldest that runs, else a failed one, else the last."""

    def rank(task: Job) -> tuple[int, int, int, str]:
        if task.state is State.RUNNING:
            return (0, task.start or 0, len(task.id), task.id)
        has_run = task.start is not None and not is_task_group(task.id)
        group = 3 if not has_run else 1 if failed_first and task.state in FAILED_STATES else 2
        return (group, -(task.end or 0), len(task.id), task.id)

    return min(records, key=rank)


class RunRow:
    """The records of a run, and the one record that sums up its latest attempts."""

    def __init__(
        self,
        key: RunKey,
        listed: list[Job],
        parts: RunParts | None = None,
        matching: "tuple[RunRow, Attempts] | None" = None,
    ) -> None:
        """`matching` makes it the row for those attempts of another that pass a filter."""
        self.key = key
        self.listed = listed
        """All that the clusters list of the run."""
        self.parts = parts
        self.whole, attempts = matching or (self, parts.sort_out(listed) if parts else Attempts(listed))
        self.records, self.earlier, self.unlisted = attempts
        self.is_pool = is_worker(listed[0])
        """Whether its jobs replace one another, so that only the live ones speak for it."""
        self.counts: Counter[State] = count_states([*self.records, *self.unlisted])
        self.summary = self._summarise()

    def _summarise(self) -> Job:
        """Returns the record for the row. Its id is one job's, so that a key for one job finds a job."""
        if not self.parts and not self.is_pool:
            return summarise(self.key[1], self.records)
        current = self._current
        state = combined_state([*current, *self.unlisted])
        lead = next((job for job in current if job.state is state), None) or (current or self.listed)[0]
        if self._has_tasks or lead.state is not state or not current:
            summary = summarise(split_id(lead.id)[0], [*current, *self.unlisted])
        else:
            summary = lead = log_owner([job for job in current if job.state is state])
        run = self.parts.tag if self.parts else lead.run
        return replace(summary, cluster=lead.cluster, workdir=lead.workdir, uid=lead.uid, run=run)

    @property
    def _has_tasks(self) -> bool:
        return in_array(self.listed[0].id) or bool(self.parts and self.parts.parts[0].array)

    @property
    def _current(self) -> list[Job]:
        """The records that speak for the run. For a pool, the live workers, or else the last that ran."""
        if not self.is_pool:
            return self.records
        return [job for job in self.in_order if job.active] or [self.representative]

    @property
    def is_one_job(self) -> bool:
        """Whether it is a single job that was rerun. Its row is then that of the latest attempt."""
        is_single = len(self.whole.records) == 1 and not self.whole.unlisted
        return is_single and not self.is_pool and not self._has_tasks

    @cached_property
    def first(self) -> Job:
        """A record of its oldest job, whose id the user was given for it."""
        if not (parts := self.parts):
            return self.listed[0]
        samples = (records[0] for records in by_job(self.listed).values())
        return min(samples, key=lambda job: parts.position_of(job) or 0)

    @cached_property
    def clusters(self) -> list[str]:
        """The clusters of its first job and of its listed latest attempts."""
        others = (job.cluster for job in self.records) if self.parts else ()
        return list(dict.fromkeys((self.first.cluster, *others)))

    @property
    def label(self) -> str:
        return f"{'pool' if self.is_pool else split_id(self.first.id)[0]} ×{self.counts.total():,}"

    def is_rerun(self, job: Job) -> bool:
        return bool(self.parts and self.parts.part_of(job).is_rerun)

    @cached_property
    def rerun_count(self) -> int:
        """How many of its tasks are at a later attempt than the first."""
        jobs = by_job([*self.records, *self.unlisted]).values() if self.parts else ()
        return sum(job.task_count for own in jobs if self.is_rerun(own[0]) for job in own)

    @cached_property
    def in_order(self) -> list[Job]:
        if self.is_pool:
            return sorted(self.records, key=lambda job: (job.active, natural_order(job.id)), reverse=True)
        if not (parts := self.parts):
            return sorted(self.records, key=lambda task: natural_order(task.id))
        numbered = [
            (shift + numbers[-1] if len(numbers := natural_order(task.id)) > 1 else -1, task)
            for own in by_job(self.records).values()
            for shift in [parts.part_of(own[0]).number_of(0) or 0]
            for task in own
        ]
        return [task for _, task in sorted(numbered, key=lambda pair: pair[0])]

    @cached_property
    def representative(self) -> Job:
        """The task whose log stands for the run. It is on the cluster of `summary`."""
        records = self.records or self.listed
        if self.parts:
            records = [job for job in records if job.cluster == self.summary.cluster]
        return log_owner(records, failed_first=not self.is_pool)

    @cached_property
    def _earlier_ids(self) -> set[int]:
        return set(map(id, self.earlier))

    def is_earlier(self, job: Job) -> bool:
        return id(job) in self._earlier_ids

    def speaks_for_it(self, job: Job) -> bool:
        """Whether a mark on the run's row is a mark on this record."""
        return job.active if self.is_pool else not self.is_earlier(job)

    def with_earlier(self, tasks: Sequence[Job]) -> Iterator[Job]:
        """Yields each of these latest attempts, and after it the earlier ones, the newest first."""
        by_number: dict[int | None, list[Job]] = {}
        for job in self.earlier:
            by_number.setdefault(self._number_of(job), []).append(job)
        for task in tasks:
            yield task
            if self.parts and self.is_rerun(task):
                for number in self.parts.numbers_of(task):
                    yield from by_number.pop(number, ())
        if self.whole is self:
            yield from (job for jobs in by_number.values() for job in jobs)

    def _number_of(self, job: Job) -> int | None:
        return next(self.parts.numbers_of(job)) if self.parts else None

    def filtered(self, wanted: JobFilter) -> "RunRow | None":
        """Returns the row for the latest attempts that match: itself for all of them, and None for none."""
        records = wanted.select(self.records)
        if not records and self.earlier:
            records = self._named_by_earlier_id(wanted)
        unlisted = wanted.select(self.unlisted) if self.unlisted else ()
        if _are_same(records, self.records) and _are_same(unlisted, self.unlisted):
            return self
        if not records and not unlisted:
            return None
        return RunRow(self.key, self.listed, self.parts, (self, Attempts(records, self.earlier, unlisted)))

    def _named_by_earlier_id(self, wanted: JobFilter) -> list[Job]:
        """Returns the latest attempts at the tasks whose earlier ones match, and only thanks to their ids."""
        named = (job for job in wanted.select(self.earlier) if not wanted.select([replace(job, id="")]))
        numbers = set(map(self._number_of, named))
        return [job for job in self.records if self._number_of(job) in numbers] if numbers else []

    @property
    def to_act_on(self) -> list[tuple[Job, Sequence[Job]]]:
        """The jobs for an action, each with its records. Under a filter, only the tasks that match."""
        if self.whole is not self:
            return [(task, [task]) for task in self.in_order]
        if not self.parts and not self.is_pool:
            return [(self.summary, self.records)]
        return [
            (replace(summarise(key[1], records), run=self.parts and self.parts.tag), records)
            for key, records in by_job(self._current).items()
        ]

    @property
    def as_one_job(self) -> Job | None:
        """The job for an action that takes only one: the newest of those with the most tasks.

        Under a filter its id names the tasks that match, so it is None unless they are of one array.
        """
        if self.whole is self and self.parts and self._has_tasks:
            jobs = by_job([*self.records, *self.earlier])
            key = max(jobs, key=lambda key: sum(job.task_count for job in jobs[key]))
            return summarise(key[1], jobs[key])
        if self.whole is self or self.is_pool:
            return self.summary
        if len(jobs := by_job(self.in_order)) != 1:
            return None
        ((key, tasks),) = jobs.items()
        if not in_array(tasks[0].id):
            return tasks[0]
        return replace(self.summary, id=joined_id(key[1], (task.id for task in tasks)))


def _are_same(some: Sequence[Job], others: Sequence[Job]) -> bool:
    return len(some) == len(others) and all(map(is_, some, others))
