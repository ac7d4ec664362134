"""Folds the jobs of a run into one row: an array, a pool, a sweep over several arrays, or what was rerun."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import is_
from typing import TypeVar

from msgspec.structs import replace

from slurmtui.model.job import FAILED_STATES, Job, combined_state
from slurmtui.model.job_id import in_array, natural_order, split_id
from slurmtui.model.job_report import count_states, log_owner, summarise
from slurmtui.model.pool import is_worker
from slurmtui.model.run_key import RunKey
from slurmtui.services.jobs.arrays import joined_id
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.run_parts import ListedPart, RunParts

_Item = TypeVar("_Item")
_Chosen = list[tuple[Job, Sequence[Job]]]


class RunRow:
    """The latest attempts of a run, and the one record that sums them up.

    A run that was not recorded has one part. A run's tasks all count towards its state. Jobs that are no
    tasks, such as a pool's workers, replace one another: only the live ones count, or else the last.
    """

    def __init__(
        self, key: RunKey, parts: list[ListedPart], unlisted: Sequence[Job], whole: "RunRow | None" = None
    ) -> None:
        """`parts` are newest first. With `whole`, they have only those of its records that pass a filter."""
        self.key, self._parts = key, parts
        self._recorded = recorded = parts[0].run
        self.whole: RunRow = whole or self
        self.first: Job = whole.first if whole else parts[-1].listed[0]
        """A record of its oldest job, whose id the user was given for it."""
        self.unlisted = unlisted
        """Placeholders for the latest attempts that nothing has a record of. They cannot be acted on."""
        self.records = _joined([part.records for part in parts])
        self.earlier: list[Job] = whole.earlier if whole else _joined([part.earlier for part in parts])
        """The attempts that have ended and been rerun."""
        self._has_tasks = recorded.has_tasks or in_array(self.first.id)
        if self._has_tasks and len(parts) == 1 and not unlisted:
            self.counts, self.summary = parts[0].counts, parts[0].summary
        else:
            self.counts = count_states(unlisted)
            for part in parts:
                self.counts.update(part.counts)
            self.summary = self._summarise()

    @classmethod
    def of(
        cls, key: RunKey, recorded: RunParts, old: "RunRow | None", gone: set[int], added: list[Job]
    ) -> "RunRow | None":
        """Returns the row with these records `added`, and without those whose `id` is in `gone`.

        The parts that did not change are reused, so a poll costs only what the others do.
        """
        changed, listed = recorded.by_position(added), dict[int, ListedPart]()
        for part in (part for part in old._parts if part.position not in part.run.stored) if old else ():
            is_same = part.run is recorded and part.position not in changed
            if is_same and gone.isdisjoint(map(id, part.listed)):
                listed[part.position] = part
            elif kept := [job for job in part.listed if id(job) not in gone]:
                changed.setdefault(recorded.position_of(kept[0]) or 0, [])[:0] = kept
        listed |= {position: ListedPart(recorded, position, jobs) for position, jobs in changed.items()}
        if not listed:
            return None
        return cls(key, *recorded.completed(listed))

    def _summarise(self) -> Job:
        """Returns the record for the row, under the id of the newest job that is in the run's state."""
        jobs = self.jobs
        state = combined_state([*jobs, *self.unlisted])
        in_state = [job for job in jobs if job.state is state]
        if in_state and not self._has_tasks:
            # A copy, so that the row is told from that job's own.
            return replace(lead := log_owner(in_state), run=self._recorded.tag or lead.run)
        lead = (in_state or jobs or [self.first])[0]
        summary = summarise(split_id(lead.id)[0], [*jobs, *self.unlisted], self.counts)
        return replace(summary, cluster=lead.cluster, workdir=lead.workdir, uid=lead.uid, run=lead.run)

    @cached_property
    def _leading(self) -> _Chosen:
        """The jobs and arrays that give the run its state, each with its records."""
        if self._has_tasks or not self.records:
            return [(part.summary, part.records) for part in self._parts if part.records]
        live = [job for job in self.in_order if job.active] or [self.representative]
        return [(job, [job]) for job in live]

    @property
    def jobs(self) -> list[Job]:
        """A record for each of the jobs and arrays that give the run its state, the newest first."""
        return [job for job, _ in self._leading]

    @property
    def is_one_job(self) -> bool:
        """Whether it is a single job that was rerun. Its row is then that of the latest attempt."""
        is_single = not (self._has_tasks or self.whole.unlisted) and len(self.whole.records) == 1
        return is_single and bool(self._recorded.parts)

    @property
    def is_failing(self) -> bool:
        """Whether it has a failure that nothing has replaced."""
        return not FAILED_STATES.isdisjoint(+self.counts if self._has_tasks else [self.representative.state])

    @property
    def label(self) -> str:
        return f"{'pool' if is_worker(self.first) else split_id(self.first.id)[0]} ×{self.counts.total():,}"

    @cached_property
    def rerun_count(self) -> int:
        reruns = (each for each in self._parts if each.part and each.part.is_rerun)
        unlisted = sum(job.task_count for job in self.unlisted if self.is_rerun(job))
        return unlisted + sum(part.counts.total() for part in reruns)

    @cached_property
    def clusters(self) -> list[str]:
        return list(dict.fromkeys(job.cluster for job in (self.first, *self.jobs)))

    @cached_property
    def in_order(self) -> list[Job]:
        """The tasks by their numbers in the run, or else the jobs, live and new ones first."""
        if not self._has_tasks:
            return sorted(self.records, key=lambda job: (job.active, natural_order(job.id)), reverse=True)
        numbers = _joined([part.numbers for part in self._parts])
        return list(map(self.records.__getitem__, sorted(range(len(numbers)), key=numbers.__getitem__)))

    @cached_property
    def representative(self) -> Job:
        """The job or task whose log stands for the run. A task is on the cluster of `summary`."""
        if not self._has_tasks:
            return log_owner(self.records or [self.first], failed_first=False)
        here = (part for part in self._parts if part.records and part.summary.cluster == self.summary.cluster)
        return log_owner([part.representative for part in here] or [self.first])

    def is_rerun(self, job: Job) -> bool:
        return bool((part := self._recorded.part_of(job)) and part.is_rerun)

    @cached_property
    def _earlier_ids(self) -> set[int]:
        return set(map(id, self.earlier))

    def is_earlier(self, job: Job) -> bool:
        return id(job) in self._earlier_ids

    def speaks_for_it(self, job: Job) -> bool:
        """Whether a mark on the run's row is a mark on this record."""
        return not self.is_earlier(job) if self._has_tasks else job.active or job in self.jobs[:1]

    def with_earlier(self, tasks: Sequence[Job]) -> Iterator[Job]:
        """Yields each of these latest attempts, and after it the earlier ones, the newest first."""
        by_number: dict[int | None, list[Job]] = {}
        for job in self.earlier:
            by_number.setdefault(self._number_of(job), []).append(job)
        for task in tasks:
            yield task
            for number in self._recorded.numbers_of(task) if self.is_rerun(task) else ():
                yield from by_number.pop(number, ())
        if self.whole is self:
            yield from chain.from_iterable(by_number.values())

    def _number_of(self, job: Job) -> int | None:
        return next(self._recorded.numbers_of(job))

    def filtered(self, wanted: JobFilter) -> "RunRow | None":
        """Returns the row for the tasks that match: itself for all of them, and None for none."""
        matching = [wanted.select(part.records) for part in self._parts]
        if self.earlier and not any(matching):
            # The id of an earlier attempt finds the latest.
            named = (job for job in wanted.select(self.earlier) if not wanted.select([replace(job, id="")]))
            if numbers := set(map(self._number_of, named)):
                own = (part.records for part in self._parts)
                matching = [[job for job in records if self._number_of(job) in numbers] for records in own]
        unlisted = self.unlisted and wanted.select(self.unlisted)
        if not (any(matching) or unlisted):
            return None
        if _are_same(_joined(matching), self.records) and _are_same(unlisted, self.unlisted):
            return self
        pairs = zip(self._parts, matching, strict=True)
        parts = [ListedPart(part.run, part.position, part.listed, records) for part, records in pairs]
        return RunRow(self.key, parts, unlisted, self)

    @property
    def to_act_on(self) -> _Chosen:
        """The jobs for an action, each with its records. Under a filter, only the tasks that match."""
        return self._leading if self.whole is self else [(job, [job]) for job in self.in_order]

    @property
    def every_job(self) -> _Chosen:
        """`to_act_on`, with all that a whole run has replaced."""
        if self.whole is not self:
            return self.to_act_on
        if not self._has_tasks:
            return [(job, [job]) for job in (*self.in_order, *self.earlier)]
        return [(part.summary_of(part.listed), part.listed) for part in self._parts]

    @property
    def as_one_job(self) -> Job | None:
        """The job for an action that takes only one: the newest of those that have the most tasks.

        Under a filter its id names the tasks that match, so it is None unless they are of one array.
        """
        if not self._has_tasks and self.records:
            return self.summary
        if self.whole is self:
            largest = max(self._parts, key=lambda each: each.part.task_count if each.part else 0)
            return largest.summary_of(largest.listed)
        if len(jobs := self.jobs) != 1:
            return None
        tasks = [task.id for task in self.in_order if in_array(task.id)]
        return replace(jobs[0], id=joined_id(jobs[0].id, tasks)) if tasks else jobs[0]


def _joined(lists: list[list[_Item]]) -> list[_Item]:
    return lists[0] if len(lists) == 1 else list(chain.from_iterable(lists))


def _are_same(some: Sequence[Job], others: Sequence[Job]) -> bool:
    return len(some) == len(others) and all(map(is_, some, others))
