"""Every cluster's jobs as the rows of one grid: folded, filtered, sorted and marked."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, is_

from slurmtui.model.columns import Sort, job_number
from slurmtui.model.job import LIVE_FIRST, Job, State
from slurmtui.model.job_id import in_array, is_task_group, overlaps
from slurmtui.model.job_report import count_states
from slurmtui.model.pool import PREFIX
from slurmtui.services.jobs.arrays import (
    Array,
    ArrayKey,
    array_key,
    fold,
    fold_key,
    is_folded,
    joined_id,
    part_in,
)
from slurmtui.services.jobs.filter import JobFilter

_Entry = tuple[int, str, int, Job]
_BATCH = 1500
_FEW = 100


class Marks:
    """The jobs that the user has marked. A mark stays on its job through requeues and changing ids."""

    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str, int | None], Job] = {}
        self.arrays: set[ArrayKey] = set()
        self.on_own_row: set[str] = set()
        """The refs of the tasks that were marked one by one, and not through their array's row."""
        self._records: dict[ArrayKey, set[str]] = {}
        # One id for all the marked tasks, since they join and leave the record that pending ones share.
        self._tasks: dict[ArrayKey, str] = {}
        self._found: dict[ArrayKey, tuple[Array, list[Job], int]] = {}

    def __bool__(self) -> bool:
        return bool(self.jobs or self.arrays or self._records)

    @property
    def arrays_in_part(self) -> Iterable[ArrayKey]:
        return self._records.keys()

    def part_of(self, job: Job) -> Job | None:
        """Returns what is marked of a record: itself, nothing, or a record of some of its tasks."""
        if not is_folded(job):
            return job if job.key in self.jobs else None
        key = fold_key(job)
        if key in self.arrays:
            # A mark on a pool is for its live workers.
            return job if job.active or in_array(job.id) else None
        if key not in self._records:
            return None
        return job if job.id in self._records[key] else part_in(job, self._tasks[key])

    def parts_of(self, array: Array) -> tuple[list[Job], int]:
        """Returns the records of an array's marked tasks, and their count. Cached, as each key press asks."""
        if array.key not in self._found or self._found[array.key][0] is not array:
            parts = [part for part in map(self.part_of, array.in_order) if part]
            self._found[array.key] = (array, parts, sum(part.task_count for part in parts))
        return self._found[array.key][1:]

    def has(self, job: Job) -> bool:
        return self.part_of(job) is job

    def has_all(self, array: Array) -> bool:
        return array.key in self.arrays or (array.key in self._records and all(map(self.has, array.records)))

    def has_some(self, array: Array) -> bool:
        if array.key not in self._records:
            return False
        return (
            bool(self.parts_of(array)[0]) if array.whole is array else any(map(self.part_of, array.records))
        )

    def set_job(self, job: Job, marked: bool) -> None:
        if marked:
            self.jobs[job.key] = job
        else:
            self.jobs.pop(job.key, None)

    def set_tasks(self, array: Array, tasks: Sequence[Job], marked: bool) -> None:
        ids = {task.id for task in tasks}
        others = joined_id(array.key[1], ids)
        kept = {
            rest.id
            for task in array.whole.records
            if (part := self.part_of(task)) and part.id not in ids
            if (rest := part_in(part, others, inverse=True))
        }
        self.set_array(array.key, False)
        if ids := kept | ids if marked else kept:
            self._records[array.key], self._tasks[array.key] = ids, joined_id(array.key[1], ids)

    def set_array(self, key: ArrayKey, marked: bool) -> None:
        self._records.pop(key, None)
        self._tasks.pop(key, None)
        self._found.pop(key, None)
        (self.arrays.add if marked else self.arrays.discard)(key)


def _entry(job: Job) -> _Entry:
    """Returns the sort entry: live jobs first, then the newest. It is one number, as that sorts quickest."""
    order = (LIVE_FIRST.get(job.state, 3) << 120) - ((job.submit or 0) << 64) - job_number(job)
    return (order, job.cluster, id(job), job)


class JobTable:
    """The rows of the job grid. A folded row is its `Array`'s summary.

    Call `arrange` after changing `filter`, `sort` or `opened`.
    """

    def __init__(self) -> None:
        self.rows: list[Job] = []
        self.filter = JobFilter()
        self.sort = Sort()
        self.opened: set[ArrayKey] = set()
        self.marks = Marks()
        self.counts: Counter[State] = Counter()
        self.matching_counts: Counter[State] = Counter()
        """The states of the jobs and tasks that pass the filter."""
        self._entered: dict[str, Sequence[Job]] = {}
        self._entries: list[_Entry] = []
        self._arrays: dict[ArrayKey, Array] = {}
        self._shown_arrays: dict[ArrayKey, Array] = {}

    @property
    def matching(self) -> int:
        return self.matching_counts.total()

    def update(self, cluster: str, jobs: Sequence[Job]) -> Iterator[None]:
        """Replaces a cluster's jobs, yielding between batches. Only the last step changes the table.

        A job that has not changed must be the same object, so that the work follows what is new.
        """
        before = self._entered.get(cluster, ())
        if jobs is before:
            return
        added: list[Job] = []
        removed: list[Job] = []
        yield from _missing_from(before, jobs, added)
        yield from _missing_from(jobs, before, removed)
        entries: list[_Entry] = []
        tasks: dict[ArrayKey, list[Job]] = {fold_key(job): [] for job in removed if is_folded(job)}
        counts = self.counts.copy()
        for start in range(0, len(added), _BATCH):
            batch = added[start : start + _BATCH]
            for job in batch:
                if in_array(job.id) or (job.name.startswith(PREFIX) and is_folded(job)):
                    tasks.setdefault(fold_key(job), []).append(job)
                else:
                    entries.append(_entry(job))
            counts += count_states(batch)
            yield
        arrays = yield from self._refold(tasks, removed)
        self._entered[cluster], self.counts = jobs, counts - count_states(removed)
        self._commit(entries, [job for job in removed if not is_folded(job)], arrays)

    def _refold(
        self, tasks: dict[ArrayKey, list[Job]], removed: list[Job]
    ) -> Generator[None, None, dict[ArrayKey, Array | None]]:
        """Returns each changed array with its new `tasks`, or None if it is now empty."""
        gone = set(map(id, removed))
        arrays: dict[ArrayKey, Array | None] = {}
        for count, (key, new) in enumerate(tasks.items(), 1):
            old = self._arrays[key].records if key in self._arrays else []
            records = [task for task in old if id(task) not in gone] + new
            arrays[key] = fold(records) if records else None
            if count % 20 == 0 or len(records) > _BATCH:
                yield
        return arrays

    def arrange(self) -> None:
        top = [entry[3] for entry in self._entries]
        self._shown_arrays, self.matching_counts = self._arrays, self.counts
        if self.filter:
            top = self._filtered(top)
        top = self.sort.apply(top)
        opened = {
            id(array.summary): self.sort.apply(array.in_order)
            for key in self.opened
            if (array := self._shown_arrays.get(key))
        }
        self.rows = (
            list(chain.from_iterable((row, *opened.get(id(row), ())) for row in top)) if opened else top
        )

    def array_at(self, row: Job) -> Array | None:
        """Returns the array that this row sums up."""
        array = self._summed_up_by(row)
        return array if array and array.summary is row else None

    def _summed_up_by(self, row: Job) -> Array | None:
        # The summary of an array with a pool's name looks like a worker.
        return self._shown_arrays.get(array_key(row)) or self._shown_arrays.get(fold_key(row))

    def array_above(self, row: Job) -> Array | None:
        """Returns the array that this row is a task of."""
        return self._shown_arrays.get(fold_key(row)) if is_folded(row) and not self.array_at(row) else None

    def latest(self, row: Job) -> Job | None:
        """Returns the row's job as it is now, even if the filter hides it."""
        jobs = self._entered.get(row.cluster, ())
        if (array := self._arrays.get(array_key(row))) and array.summary.id == row.id:
            return array.summary
        return next((job for job in jobs if job.id == row.id and job.key == row.key), None)

    def tasks_beside(self, task: Job) -> Sequence[Job]:
        """Returns the records of a task's array, even those that the filter hides."""
        array = self._arrays.get(array_key(task))
        return array.in_order if array else ()

    def index_of(self, row: Job, was_array: bool) -> int | None:
        """Returns the index now of a row of an earlier arrangement."""
        if not was_array and not is_folded(row):
            same = (index for index, job in enumerate(self.rows) if job.id == row.id and job.key == row.key)
            return next(same, None)
        if (array := self._summed_up_by(row)) is None:
            return None
        top = next(index for index, job in enumerate(self.rows) if job is array.summary)
        if was_array or array.key not in self.opened:
            return top
        tasks = self.rows[top + 1 : top + 1 + len(array.records)]
        successors = _successors(row, tasks)
        return top + 1 + tasks.index(successors[0]) if successors else top

    def is_marked(self, row: Job) -> bool:
        array = self.array_at(row)
        return self.marks.has_all(array) if array else self.marks.has(row)

    def is_marked_in_part(self, row: Job) -> bool:
        """Whether any of the tasks that the row stands for are marked."""
        array = self.array_at(row)
        return self.marks.has_some(array) if array else self.marks.part_of(row) is not None

    def mark(self, row: Job, marked: bool) -> None:
        if array := self.array_at(row):
            if not marked:
                self.marks.on_own_row -= {task.ref for task in array.records}
            if array.whole is array:
                self.marks.set_array(array.key, marked)
            else:
                self.marks.set_tasks(array, array.records, marked)
        elif array := self.array_above(row):
            self.marks.set_tasks(array, [row], marked)
            (self.marks.on_own_row.add if marked else self.marks.on_own_row.discard)(row.ref)
        else:
            self.marks.set_job(row, marked)

    def mark_all_that_match(self) -> None:
        arrays = {id(array.summary) for array in self._shown_arrays.values()}
        self.marks.jobs.update(
            (row.key, row) for row in self.rows if not is_folded(row) and id(row) not in arrays
        )
        for array in self._shown_arrays.values():
            self.mark(array.summary, True)

    @property
    def marked_count(self) -> int:
        keys = chain(self.marks.arrays, self.marks.arrays_in_part)
        return len(self.marks.jobs) + sum(self.marks.parts_of(self._arrays[key])[1] for key in keys)

    def chosen(self, cursor: Job | None) -> list[tuple[Job, Sequence[Job]]]:
        """Returns the jobs for an action, each with its records: the marked jobs, or else the cursor's."""
        if self.marks:
            return [*((job, [job]) for job in self.marks.jobs.values()), *self._marked_tasks()]
        array = self.array_at(cursor) if cursor else None
        if array is None:
            return [(cursor, [cursor])] if cursor else []
        return array.to_act_on

    def named(self, cursor: Job | None) -> set[str]:
        """Returns the refs of the chosen tasks that the user picked by their own rows."""
        return self.marks.on_own_row if self.marks or not cursor else {cursor.ref}

    def as_one_job(self, row: Job) -> Job:
        array = self.array_at(row)
        return array.as_one_job if array else row

    def _marked_tasks(self) -> Iterator[tuple[Job, Sequence[Job]]]:
        for key in self.marks.arrays:
            yield from self._arrays[key].to_act_on
        for key in self.marks.arrays_in_part:
            yield from ((part, [part]) for part in self.marks.parts_of(self._arrays[key])[0])

    def _commit(
        self, entries: list[_Entry], removed: list[Job], arrays: dict[ArrayKey, Array | None]
    ) -> None:
        if marked := self.marks.jobs:
            lost = {job.key for job in removed if marked.pop(job.key, None)}
            marked.update((job.key, job) for *_, job in (entries if lost else ()) if job.key in lost)
        for key, array in arrays.items():
            if old := self._arrays.pop(key, None):
                removed.append(old.summary)
            if array:
                self._arrays[key] = array
                entries.append(_entry(array.summary))
            else:
                self.marks.set_array(key, False)
        if len(removed) + len(entries) <= _FEW:
            for job in removed:
                del self._entries[bisect_left(self._entries, _entry(job)[:3])]
            for entry in entries:
                insort(self._entries, entry)
        else:
            gone = set(map(id, removed))
            self._entries = [entry for entry in self._entries if entry[2] not in gone] + entries
            self._entries.sort()
        self.arrange()

    def _filtered(self, top: list[Job]) -> list[Job]:
        standing_for: dict[int, Job | None] = {}
        self._shown_arrays = {}
        for key, array in self._arrays.items():
            if records := self.filter.select(array.records):
                is_whole = len(records) == len(array.records) and all(map(is_, records, array.records))
                self._shown_arrays[key] = array if is_whole else fold(records, array)
            standing_for[id(array.summary)] = self._shown_arrays[key].summary if records else None
        passed = self.filter.select_unshared(
            [row for row in top if id(row) not in standing_for] if standing_for else top
        )
        self.matching_counts = Counter(map(attrgetter("state"), passed))
        for array in self._shown_arrays.values():
            self.matching_counts.update(array.counts)
        if not standing_for:
            return passed
        kept = set(map(id, passed))
        return [shown for row in top if (shown := row if id(row) in kept else standing_for.get(id(row)))]


def _successors(row: Job, tasks: Sequence[Job]) -> list[Job]:
    """Returns the rows of an array that now stand for an earlier row."""
    successors = [task for task in tasks if task.id == row.id]
    # Pending tasks get a new id whenever one of them starts.
    successors = successors or [
        task for task in tasks if is_task_group(task.id) and overlaps(row.id, task.id)
    ]
    return successors or [task for task in tasks if is_task_group(row.id) and overlaps(row.id, task.id)]


def _missing_from(others: Sequence[Job], jobs: Sequence[Job], found: list[Job]) -> Iterator[None]:
    step = _BATCH * 20
    present: set[int] = set()
    for start in range(0, len(others), step):
        present.update(map(id, others[start : start + step]))
        if len(others) > step:
            yield
    for start in range(0, len(jobs), step):
        found += [job for job in jobs[start : start + step] if id(job) not in present]
        if len(jobs) > step:
            yield
