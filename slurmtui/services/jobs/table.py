"""Every cluster's jobs as the rows of one grid: folded, filtered, sorted and marked."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, compress, count
from operator import attrgetter, is_not

from slurmtui.model.columns import Sort, job_number
from slurmtui.model.job import LIVE_FIRST, Job, State
from slurmtui.model.job_id import is_task_group, overlaps, parent_id_of
from slurmtui.model.run_key import RunKey, array_key
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.marks import Marks
from slurmtui.services.jobs.run_parts import NOT_RECORDED, RunIndex, RunParts
from slurmtui.services.jobs.run_row import RunRow

_BATCH = 1500
_FEW = 100
_state_of = attrgetter("state")


def _order(job: Job) -> tuple[int, int, int, str]:
    """Returns the key of the default order: live jobs first, then the newest."""
    return (LIVE_FIRST.get(job.state, 3), -(job.submit or 0), -job_number(job), job.cluster)


class JobTable:
    """The rows of the job grid. A run of several jobs or tasks has one row, its `RunRow`'s summary.

    Call `arrange` after changing `filter`, `sort`, `opened` or `with_attempts`.
    """

    def __init__(self) -> None:
        self.rows: list[Job] = []
        self.filter = JobFilter()
        self.sort = Sort()
        self.opened: set[RunKey] = set()
        self.with_attempts: set[RunKey] = set()
        """The runs that, once opened, list their tasks' earlier attempts too."""
        self.marks = Marks()
        self.counts: Counter[State] = Counter()
        """The states of the jobs and tasks, each by its latest attempt."""
        self.matching_counts: Counter[State] = Counter()
        """The states of those that pass the filter."""
        self._index = RunIndex()
        self._entered: dict[str, Sequence[Job]] = {}
        self._top: list[Job] = []
        """The jobs that are on their own and the runs' summaries, in the default order."""
        self._runs: dict[RunKey, RunRow] = {}
        self._shown_runs: dict[RunKey, RunRow] = {}
        self._by_summary: dict[int, RunRow] = {}
        self._rows_under: dict[RunKey, list[Job]] = {}

    @property
    def matching(self) -> int:
        return self.matching_counts.total()

    @property
    def recorded_runs(self) -> list[RunParts]:
        """The recorded runs of several parts that have a row."""
        return [run for key, run in self._index.runs.items() if key in self._runs]

    def update(self, cluster: str, jobs: Sequence[Job], runs: Sequence[RunParts] = ()) -> Iterator[None]:
        """Replaces a cluster's jobs, yielding between batches. Only the last step changes the table.

        `runs` are the recorded runs whose parts are news. A job that has not changed must be the same object,
        so that the work follows what is new.
        """
        before = self._entered.get(cluster, ())
        if jobs is before and not runs:
            return
        added, removed = yield from _differences(before, jobs)
        index = RunIndex({**self._index.runs, **{run.key: run for run in runs}}) if runs else self._index
        moved = yield from self._moved(runs, index)
        gone = set(map(id, removed))
        unchanged = [job for job in moved if id(job) not in gone]
        gone.update(map(id, unchanged))
        new: dict[RunKey, list[Job]] = {run.key: [] for run in runs}
        alone, left, counts = list[Job](), list[Job](), self.counts.copy()
        for batch in _batches([*removed, *unchanged]):
            for job in batch:
                if key := self._index.key_of(job):
                    new.setdefault(key, [])
                else:
                    left.append(job)
            yield
        for batch in _batches([*added, *unchanged]):
            known = len(alone)
            for job in batch:
                (new.setdefault(key, []) if (key := index.key_of(job)) else alone).append(job)
            counts.update(map(_state_of, alone[known:]))
            yield
        counts.subtract(Counter(map(_state_of, left)))
        rows = yield from self._refold(new, gone, index)
        top = yield from _reordered(
            self._top,
            left + [self._runs[key].summary for key in rows if key in self._runs],
            alone + [run.summary for run in rows.values() if run],
        )
        self._carry_over(moved, index)
        self._entered[cluster], self._index, self.counts, self._top = jobs, index, counts, top
        self._commit(alone, left, rows)

    def _moved(self, runs: Sequence[RunParts], index: RunIndex) -> Generator[None, None, list[Job]]:
        """Returns the entered jobs that turn out to be in these runs, as when one has just been rerun."""
        found: list[Job] = []
        for cluster, jobs in self._entered.items():
            ids = {job_id for run in runs for name, job_id in run.positions if name == cluster}
            for batch in _batches(jobs if ids else (), _BATCH * 10):
                found += [job for job in batch if parent_id_of(job.id) in ids]
                yield
        return [job for job in found if index.key_of(job) != self._index.key_of(job)]

    def _carry_over(self, moved: Sequence[Job], index: RunIndex) -> None:
        """Keeps open and marked what was so before it joined a run."""
        for job in {array_key(job): job for job in moved}.values():
            if key := index.key_of(job):
                self.marks.move(job, old := self._index.key_of(job), key)
                if old in self.opened:
                    self.opened.add(key)

    def _refold(
        self, new: dict[RunKey, list[Job]], gone: set[int], index: RunIndex
    ) -> Generator[None, None, dict[RunKey, RunRow | None]]:
        """Returns each changed run with its `new` records, or None if it is now empty."""
        rows: dict[RunKey, RunRow | None] = {}
        for done, (key, added) in enumerate(new.items(), 1):
            recorded = index.runs.get(key, NOT_RECORDED)
            rows[key] = row = RunRow.of(key, recorded, self._runs.get(key), gone, added)
            if done % 20 == 0 or (row and len(row.records) > _BATCH):
                yield
        return rows

    def arrange(self) -> None:
        top = self._top
        self._shown_runs, self.matching_counts = self._runs, self.counts
        if self.filter:
            top = self._filtered(top)
        top = self.sort.apply(top)
        self._by_summary = {id(run.summary): run for run in self._shown_runs.values()}
        opened = [run for key in self.opened if (run := self._shown_runs.get(key))]
        self._rows_under = {run.key: self._unfolded(run) for run in opened}
        under = {id(run.summary): self._rows_under[run.key] for run in opened}
        self.rows = list(chain.from_iterable((row, *under.get(id(row), ())) for row in top)) if under else top

    def _unfolded(self, run: RunRow) -> list[Job]:
        if run.is_one_job:
            return list(run.earlier)
        tasks = self.sort.apply(run.in_order)
        return list(run.with_earlier(tasks)) if run.key in self.with_attempts else tasks

    def shows_attempts(self, run: RunRow) -> bool:
        return run.key in self.opened and (run.is_one_job or run.key in self.with_attempts)

    def run_at(self, row: Job) -> RunRow | None:
        """Returns the run whose row this is."""
        return self._by_summary.get(id(row))

    def tasks_at(self, row: Job) -> RunRow | None:
        """Returns the run whose row this is, unless the row is one job's latest attempt."""
        run = self.run_at(row)
        return run if run and not run.is_one_job else None

    def run_above(self, row: Job) -> RunRow | None:
        """Returns the run that this row is a task or an earlier attempt of."""
        key = None if self.run_at(row) else self._index.key_of(row)
        return self._shown_runs.get(key) if key else None

    def run_of(self, job: Job) -> RunRow | None:
        """Returns the shown run that a record or a summary is of, even one of an earlier arrangement."""
        # An array's summary has the array's bare id.
        keys = (array_key(job), self._index.key_of(job))
        return next((self._shown_runs[key] for key in keys if key in self._shown_runs), None)

    def latest(self, row: Job) -> Job | None:
        """Returns the row's job as it is now, even if the filter hides it."""
        jobs = self._entered.get(row.cluster, ())
        if (run := self._runs.get(array_key(row))) and run.summary.id == row.id:
            return run.summary
        return next((job for job in jobs if job.id == row.id and job.key == row.key), None)

    def tasks_beside(self, task: Job) -> Sequence[Job]:
        """Returns the records of a task's array, even those that the filter hides or that were rerun."""
        key = array_key(task)
        run = self._runs.get(self._index.key_of(task) or key)
        return [job for job in chain(run.in_order, run.earlier) if array_key(job) == key] if run else ()

    def index_of(self, row: Job, was_run: bool) -> int | None:
        """Returns the index now of a row of an earlier arrangement. `was_run` says that it was a run's."""
        if not was_run and not self._index.key_of(row):
            same = (index for index, job in enumerate(self.rows) if job.id == row.id and job.key == row.key)
            return next(same, None)
        if (run := self.run_of(row)) is None:
            return None
        top = next(index for index, job in enumerate(self.rows) if job is run.summary)
        tasks = [] if was_run else self._rows_under.get(run.key, [])
        successors = _successors(row, tasks)
        return top + 1 + tasks.index(successors[0]) if successors else top

    def index_of_job(self, cluster: str, job_id: str, tag: str = "") -> int | None:
        """Returns the index of a job's row, or of its run's. The newest, if the id has been used before.

        With the `tag` of its submit, it is never an earlier job that had its name.
        """
        jobs = self._entered.get(cluster, ())
        found = [job for job in jobs if job.id.startswith(job_id) and parent_id_of(job.id) == job_id]
        found = [job for job in found if not (tag and job.uid) or job.tag == tag]
        if not found:
            return None
        job = max(found, key=lambda job: job.submit or 0)
        return self.index_of(job, self._index.key_of(job) is not None)

    def is_marked(self, row: Job) -> bool:
        if run := self.run_at(row):
            return self.marks.has_all(run)
        run = self.run_above(row)
        return self.marks.part_of(run, row) is row if run else row.key in self.marks.jobs

    def is_marked_in_part(self, row: Job) -> bool:
        """Whether any of the tasks that the row stands for are marked."""
        if run := self.run_at(row):
            return self.marks.has_some(run)
        run = self.run_above(row)
        return bool(run and self.marks.part_of(run, row))

    def mark(self, row: Job, marked: bool) -> None:
        if run := self.run_at(row):
            if not marked:
                self.marks.on_own_row -= {task.ref for task in chain(run.records, run.earlier)}
            if run.whole is run and not (run.is_one_job and run.key in self.marks.runs_in_part):
                self.marks.set_run(run.key, marked)
            else:
                self.marks.set_tasks(run, run.records, marked)
        elif run := self.run_above(row):
            self.marks.set_tasks(run, [row], marked)
            (self.marks.on_own_row.add if marked else self.marks.on_own_row.discard)(row.ref)
        else:
            self.marks.set_job(row, marked)

    def mark_all_that_match(self) -> None:
        under = {id(row) for rows in self._rows_under.values() for row in rows}
        self.marks.jobs.update(
            (row.key, row) for row in self.rows if id(row) not in under and id(row) not in self._by_summary
        )
        for run in self._shown_runs.values():
            self.mark(run.summary, True)

    @property
    def marked_count(self) -> int:
        keys = chain(self.marks.runs, self.marks.runs_in_part)
        return len(self.marks.jobs) + sum(self.marks.parts_of(self._runs[key])[1] for key in keys)

    def chosen(self, cursor: Job | None, *, with_earlier: bool = False) -> list[tuple[Job, Sequence[Job]]]:
        """Returns the jobs for an action, each with its records: the marked jobs, or else the cursor's."""
        if self.marks:
            return [*((job, [job]) for job in self.marks.jobs.values()), *self._marked_tasks(with_earlier)]
        if run := cursor and self.run_at(cursor):
            return run.every_job if with_earlier else run.to_act_on
        return [(cursor, [cursor])] if cursor else []

    def unlisted(self, cursor: Job | None) -> list[Job]:
        """Returns the placeholders of the chosen runs, for the tasks that an action cannot reach."""
        runs = (
            map(self._runs.get, self.marks.runs) if self.marks else [self.run_at(cursor) if cursor else None]
        )
        return [job for run in runs if run for job in run.unlisted]

    def named(self, cursor: Job | None) -> set[str]:
        """Returns the refs of the chosen tasks that the user picked by their own rows."""
        return self.marks.on_own_row if self.marks or not cursor else {cursor.ref}

    def as_one_job(self, row: Job) -> Job | None:
        """Returns the job for an action that takes only one, or None if the filter picks tasks of several."""
        run = self.run_at(row)
        return run.as_one_job if run else row

    def _marked_tasks(self, with_earlier: bool) -> Iterator[tuple[Job, Sequence[Job]]]:
        for key in self.marks.runs:
            yield from self._runs[key].every_job if with_earlier else self._runs[key].to_act_on
        for key in self.marks.runs_in_part:
            yield from ((part, [part]) for part in self.marks.parts_of(self._runs[key])[0])

    def _commit(self, alone: list[Job], left: list[Job], runs: dict[RunKey, RunRow | None]) -> None:
        if marked := self.marks.jobs:
            lost = {job.key for job in left if marked.pop(job.key, None)}
            marked.update((job.key, job) for job in (alone if lost else ()) if job.key in lost)
        for key, run in runs.items():
            if old := self._runs.pop(key, None):
                self.counts.subtract(old.counts)
            if run:
                self._runs[key] = run
                self.counts.update(run.counts)
            else:
                self.marks.set_run(key, False)
        self.counts = +self.counts
        self.arrange()

    def _filtered(self, top: list[Job]) -> list[Job]:
        standing_for: dict[int, Job | None] = {}
        self._shown_runs = {}
        for key, run in self._runs.items():
            if matching := run.filtered(self.filter):
                self._shown_runs[key] = matching
            standing_for[id(run.summary)] = matching.summary if matching else None
        passed = self.filter.select_unshared(
            [row for row in top if id(row) not in standing_for] if standing_for else top
        )
        self.matching_counts = Counter(map(_state_of, passed))
        for run in self._shown_runs.values():
            self.matching_counts.update(run.counts)
        if not standing_for:
            return passed
        kept = set(map(id, passed))
        return [shown for row in top if (shown := row if id(row) in kept else standing_for.get(id(row)))]


def _successors(row: Job, tasks: Sequence[Job]) -> list[Job]:
    """Returns the rows of a run that now stand for an earlier row."""
    tasks = [task for task in tasks if task.cluster == row.cluster and task.uid == row.uid]
    successors = [task for task in tasks if task.id == row.id]
    # Pending tasks get a new id whenever one of them starts.
    successors = successors or [
        task for task in tasks if is_task_group(task.id) and overlaps(row.id, task.id)
    ]
    return successors or [task for task in tasks if is_task_group(row.id) and overlaps(row.id, task.id)]


def _batches(jobs: Sequence[Job], size: int = _BATCH) -> Iterator[Sequence[Job]]:
    return (jobs[start : start + size] for start in range(0, len(jobs), size))


def _differences(before: Sequence[Job], jobs: Sequence[Job]) -> Generator[None, None, list[list[Job]]]:
    """Returns the objects that only `jobs` has, and those that only `before` has."""
    # Most keep their place, and a set of them all would take megabytes.
    moved = bytes(map(is_not, before, jobs))
    old, new = ([*compress(each, moved), *each[len(moved) :]] for each in (before, jobs))
    return [(yield from _without(new, old)), (yield from _without(old, new))]


def _without(jobs: list[Job], others: Sequence[Job]) -> Generator[None, None, list[Job]]:
    """Returns a new list of the objects that are not among the others."""
    if not (jobs and others):
        return jobs.copy()
    step, unwanted, kept = _BATCH * 20, set[int](), list[Job]()
    for batch in _batches(others, step):
        unwanted.update(map(id, batch))
        if len(others) > step:
            yield
    for batch in _batches(jobs, step):
        kept += [job for job in batch if id(job) not in unwanted]
        if len(jobs) > step:
            yield
    return kept


def _reordered(rows: list[Job], removed: list[Job], added: list[Job]) -> Generator[None, None, list[Job]]:
    """Returns a new list of the rows in order. No sort keys are kept, as they take 160 bytes a job."""
    rows = yield from _without(rows, removed if len(removed) > _FEW else ())
    for job in removed if len(removed) <= _FEW else ():
        at = bisect_left(rows, _order(job), key=_order)
        del rows[next(index for index in count(at) if rows[index] is job)]
    for batch in _batches(added):
        _insert(rows, sorted(batch, key=_order), 0, len(rows))
        if len(added) > _BATCH:
            yield
    return rows


def _insert(rows: list[Job], added: list[Job], low: int, high: int) -> None:
    """Merges a sorted list into the rows from `low` to `high`, with few looks at the rows in between."""
    low = bisect_left(rows, _order(added[0]), low, high, key=_order)
    high = bisect_left(rows, _order(added[-1]), low, high, key=_order)
    if high - low <= 4 * len(added):
        rows[low:high] = sorted(rows[low:high] + added, key=_order) if high > low else added
    else:
        _insert(rows, added[len(added) // 2 :], low, high)
        _insert(rows, added[: len(added) // 2], low, high)
