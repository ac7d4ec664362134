"""Folds the jobs of a run into one row. An array or a pool is a `RunRow`, and a run in parts has several."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import is_

from msgspec.structs import replace

from slurmtui.model.job import FAILED_STATES, Job, State, combined_state
from slurmtui.model.job_id import in_array, is_task_group, natural_order, split_id, task_index
from slurmtui.model.job_report import count_states, summarise
from slurmtui.model.pool import is_worker
from slurmtui.model.run_key import RunKey, array_key
from slurmtui.services.jobs.arrays import joined_id
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.run_parts import RunParts, by_job

_Chosen = list[tuple[Job, Sequence[Job]]]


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
    """The tasks of a run, each by its latest attempt, and the one record that sums them up."""

    earlier: Sequence[Job] = ()
    """The attempts that have ended and been rerun."""
    unlisted: Sequence[Job] = ()
    """Placeholders for the latest attempts that no cluster lists. They count, and cannot be acted on."""
    is_one_job = False
    """Whether it is a single job that was rerun. Its row is then that of the latest attempt."""
    is_pool = False
    """Whether its jobs replace one another, so that only the live ones speak for it."""
    rerun_count = 0

    def __init__(self, key: RunKey, records: list[Job], whole: "RunRow | None" = None) -> None:
        """With `whole`, the records are those of its tasks that pass a filter."""
        self.key = key
        self.records = records
        self.whole: RunRow = whole or self
        self.first = self.whole.records[0]
        """A record of its oldest job, whose id the user was given for it."""
        self.counts: Counter[State] = count_states(records)
        if is_worker(records[0]):
            # No id means all its workers. So the summary is a copy of one, and a key for one job finds a job.
            self.is_pool = True
            state = combined_state(self._live)
            self.summary = replace(log_owner([job for job in self._live if job.state is state]))
        else:
            self.summary = summarise(key[1], records)

    @property
    def label(self) -> str:
        return f"{'pool' if self.is_pool else split_id(self.first.id)[0]} ×{self.counts.total():,}"

    @cached_property
    def clusters(self) -> list[str]:
        return [self.first.cluster]

    @cached_property
    def in_order(self) -> list[Job]:
        if self.is_pool:
            return sorted(self.records, key=lambda job: (job.active, natural_order(job.id)), reverse=True)
        return sorted(self.records, key=_first_index)

    @cached_property
    def representative(self) -> Job:
        """The task whose log stands for the run. It is on the cluster of `summary`."""
        return log_owner(self.records, failed_first=not self.is_pool)

    @cached_property
    def _live(self) -> list[Job]:
        """A pool's live workers, or else the last that ran."""
        return [job for job in self.in_order if job.active] or [self.representative]

    def is_rerun(self, job: Job) -> bool:
        return False

    def is_earlier(self, job: Job) -> bool:
        return False

    def speaks_for_it(self, job: Job) -> bool:
        """Whether a mark on the run's row is a mark on this record."""
        return job.active if self.is_pool else not self.is_earlier(job)

    def with_earlier(self, tasks: Sequence[Job]) -> Iterator[Job]:
        """Yields each of these latest attempts, and after it the earlier ones, the newest first."""
        return iter(tasks)

    def filtered(self, wanted: JobFilter) -> "RunRow | None":
        """Returns the row for the tasks that match: itself for all of them, and None for none."""
        return self.narrowed(wanted.select(self.records))

    def narrowed(self, records: list[Job]) -> "RunRow | None":
        if _are_same(records, self.records):
            return self
        return RunRow(self.key, records, self) if records else None

    @property
    def to_act_on(self) -> _Chosen:
        """The jobs for an action, each with its records. Under a filter, only the tasks that match."""
        if self.whole is self and not self.is_pool:
            return [(self.summary, self.records)]
        return [(job, [job]) for job in (self._live if self.whole is self else self.in_order)]

    @property
    def every_job(self) -> _Chosen:
        """`to_act_on`, with a whole run's earlier attempts and a pool's earlier workers."""
        return [(job, [job]) for job in self.in_order] if self.is_pool else self.to_act_on

    @property
    def as_one_job(self) -> Job | None:
        """The job for an action that takes only one.

        Under a filter its id names the tasks that match, so it is None unless they are of one array.
        """
        if self.is_pool or self.whole is self:
            return self.summary
        return replace(self.summary, id=joined_id(self.key[1], (task.id for task in self.in_order)))


class _PartRow:
    """What is listed of one part of a run."""

    def __init__(self, parts: RunParts, position: int, listed: list[Job]) -> None:
        self.part, self.listed = parts.parts[position], listed
        latest, self.earlier = parts.split(self.part, listed)
        self.latest = RunRow(array_key(listed[0]), latest) if latest else None
        self._numbers: tuple[RunRow | None, list[int]] = (None, [])

    def numbers(self, row: RunRow) -> list[int]:
        """Returns where each of `row.in_order` stands in the whole run."""
        if self._numbers[0] is not row:
            shift = self.part.number_of(0) or 0
            self._numbers = (row, [shift + _first_index(job) for job in row.in_order])
        return self._numbers[1]


class RunInParts(RunRow):
    """A recorded run of several jobs: a sweep over several arrays, or whatever was rerun.

    It is summed up from a row for each part, so a poll costs only what the parts that changed do.
    """

    def __init__(
        self,
        parts: RunParts,
        listed: dict[int, _PartRow],
        matching: "tuple[RunInParts, dict[int, RunRow], Sequence[Job]] | None" = None,
    ) -> None:
        """`listed` is by position, the newest first. `matching` is what passes a filter of a whole run."""
        self.key, self.parts, self._listed = parts.key, parts, listed
        self.first = listed[min(listed)].listed[0]
        self.whole, self._rows, self.unlisted = matching or (
            self,
            {position: own.latest for position, own in listed.items() if own.latest},
            parts.placeholders(listed.keys(), self.first),
        )
        self.records = list(chain.from_iterable(row.records for row in self._rows.values()))
        self.earlier = list(chain.from_iterable(own.earlier for own in listed.values()))
        self.counts = count_states(self.unlisted)
        self.rerun_count = sum(job.task_count for job in self.unlisted if self.is_rerun(job))
        for position, row in self._rows.items():
            self.counts.update(row.counts)
            self.rerun_count += row.counts.total() if listed[position].part.is_rerun else 0
        self._has_tasks = bool(parts.parts[0].array) or in_array(self.first.id)
        self.is_one_job = not (self._has_tasks or self.whole.unlisted) and len(self.whole.records) == 1
        self.summary = self._summarise()

    @classmethod
    def of(cls, parts: RunParts, old: RunRow | None, gone: set[int], added: list[Job]) -> "RunInParts | None":
        """Returns the row with these records `added`, and without those whose `id` is in `gone`."""
        before = old._listed if isinstance(old, RunInParts) else {}
        is_alike = isinstance(old, RunInParts) and old.parts is parts
        listed = {
            position: own
            for position, own in before.items()
            if is_alike and gone.isdisjoint(map(id, own.listed))
        }
        others = (own.listed for position, own in before.items() if position not in listed)
        changed: dict[int, list[Job]] = {}
        for jobs in by_job([*(job for job in chain(*others) if id(job) not in gone), *added]).values():
            position = parts.position_of(jobs[0]) or 0
            changed.setdefault(position, list(listed[position].listed) if position in listed else []).extend(
                jobs
            )
        listed |= {position: _PartRow(parts, position, jobs) for position, jobs in changed.items()}
        return cls(parts, dict(sorted(listed.items(), reverse=True))) if listed else None

    def _summarise(self) -> Job:
        """Returns the record for the row, under the id of the newest job that is in the run's state."""
        jobs = [row.summary for row in self._rows.values()]
        state = combined_state([*jobs, *self.unlisted])
        lead = next((job for job in jobs if job.state is state), None)
        if lead and not self._has_tasks:
            return replace(lead, run=self.parts.tag)
        lead = lead or (jobs or [self.first])[0]
        summary = summarise(split_id(lead.id)[0], [*jobs, *self.unlisted], self.counts)
        return replace(summary, cluster=lead.cluster, workdir=lead.workdir, uid=lead.uid, run=self.parts.tag)

    @cached_property
    def clusters(self) -> list[str]:
        return list(dict.fromkeys((self.first.cluster, *(row.key[0] for row in self._rows.values()))))

    @cached_property
    def in_order(self) -> list[Job]:
        tasks = list(chain.from_iterable(row.in_order for row in self._rows.values()))
        numbers = list(chain(*(self._listed[position].numbers(row) for position, row in self._rows.items())))
        return list(map(tasks.__getitem__, sorted(range(len(tasks)), key=numbers.__getitem__)))

    @cached_property
    def representative(self) -> Job:
        here = (row for row in self._rows.values() if row.key[0] == self.summary.cluster)
        return log_owner([row.representative for row in here] or [self.first])

    def is_rerun(self, job: Job) -> bool:
        return self.parts.part_of(job).is_rerun

    @cached_property
    def _earlier_ids(self) -> set[int]:
        return set(map(id, self.earlier))

    def is_earlier(self, job: Job) -> bool:
        return id(job) in self._earlier_ids

    def with_earlier(self, tasks: Sequence[Job]) -> Iterator[Job]:
        by_number: dict[int | None, list[Job]] = {}
        for job in self.earlier:
            by_number.setdefault(self._number_of(job), []).append(job)
        for task in tasks:
            yield task
            for number in self.parts.numbers_of(task) if self.is_rerun(task) else ():
                yield from by_number.pop(number, ())
        if self.whole is self:
            yield from chain.from_iterable(by_number.values())

    def _number_of(self, job: Job) -> int | None:
        return next(self.parts.numbers_of(job))

    def filtered(self, wanted: JobFilter) -> RunRow | None:
        rows = {position: some for position, row in self._rows.items() if (some := row.filtered(wanted))}
        rows, unlisted = rows or self._named_by_earlier_id(wanted), wanted.select(self.unlisted)
        if rows == self._rows and _are_same(unlisted, self.unlisted):
            return self
        return RunInParts(self.parts, self._listed, (self, rows, unlisted)) if rows or unlisted else None

    def _named_by_earlier_id(self, wanted: JobFilter) -> dict[int, RunRow]:
        """Returns the latest attempts at the tasks whose earlier ones match, and only thanks to their ids."""
        named = (job for job in wanted.select(self.earlier) if not wanted.select([replace(job, id="")]))
        numbers = set(map(self._number_of, named))
        return {
            position: some
            for position, row in (self._rows.items() if numbers else ())
            if (some := row.narrowed([job for job in row.records if self._number_of(job) in numbers]))
        }

    @property
    def to_act_on(self) -> _Chosen:
        if self.whole is not self:
            return [(task, [task]) for task in self.in_order]
        return [(replace(row.summary, run=self.parts.tag), row.records) for row in self._rows.values()]

    @property
    def every_job(self) -> _Chosen:
        if self.whole is not self:
            return self.to_act_on
        jobs = (own.listed for own in self._listed.values())
        return [(summarise(split_id(records[0].id)[0], records), records) for records in jobs]

    @property
    def as_one_job(self) -> Job | None:
        """With no filter, the newest of the jobs that have the most tasks."""
        if self.whole is self:
            own = max(self._listed.values(), key=lambda own: own.part.task_count)
            return summarise(split_id(own.listed[0].id)[0], own.listed)
        if len(self._rows) != 1:
            return None
        (row,) = self._rows.values()
        if not in_array(row.first.id):
            return row.summary
        return replace(row.summary, id=joined_id(row.key[1], (task.id for task in row.in_order)))


def _first_index(job: Job) -> int:
    """Returns the index of the record's first task, or -1 if it names none."""
    index = task_index(job.id)
    return (*natural_order(job.id), -1, -1)[1] if index is None else index


def _are_same(some: Sequence[Job], others: Sequence[Job]) -> bool:
    return len(some) == len(others) and all(map(is_, some, others))
