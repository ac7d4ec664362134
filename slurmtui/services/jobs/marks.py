"""The jobs, runs and tasks that the user has marked."""

from collections.abc import Iterable, Sequence
from itertools import chain

from slurmtui.model.job import Job
from slurmtui.model.job_id import split_id
from slurmtui.model.run_key import RunKey
from slurmtui.services.jobs.arrays import joined_id, part_in
from slurmtui.services.jobs.run_row import RunRow

# For each job or array, the ids of its marked records. And one id for all their tasks, since those join and
# leave the record that pending ones share.
_Tasks = dict[RunKey, tuple[set[str], str]]


class Marks:
    """What is marked. A mark stays on its job through requeues and changing ids."""

    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str, int | None], Job] = {}
        self.runs: set[RunKey] = set()
        self.on_own_row: set[str] = set()
        """The refs of the tasks that were marked one by one, and not through their run's row."""
        self._tasks: dict[RunKey, _Tasks] = {}
        self._found: dict[RunKey, tuple[RunRow, list[Job], int]] = {}

    def __bool__(self) -> bool:
        return bool(self.jobs or self.runs or self._tasks)

    @property
    def runs_in_part(self) -> Iterable[RunKey]:
        return self._tasks.keys()

    def part_of(self, run: RunRow, job: Job) -> Job | None:
        """Returns what is marked of a run's record: itself, nothing, or a record of some of its tasks."""
        if run.key in self.runs:
            return job if run.speaks_for_it(job) else None
        if run.key not in self._tasks or not (marked := self._tasks[run.key].get(_job_of(job))):
            return None
        return job if job.id in marked[0] else part_in(job, marked[1])

    def parts_of(self, run: RunRow) -> tuple[list[Job], int]:
        """Returns the records of a run's marked tasks, and their count. Cached, as each key press asks."""
        if run.key not in self._found or self._found[run.key][0] is not run:
            parts = [part for job in chain(run.in_order, run.earlier) if (part := self.part_of(run, job))]
            self._found[run.key] = (run, parts, sum(part.task_count for part in parts))
        return self._found[run.key][1:]

    def has_all(self, run: RunRow) -> bool:
        if run.key not in self._tasks:
            return run.key in self.runs
        return all(self.part_of(run, job) is job for job in run.records)

    def has_some(self, run: RunRow) -> bool:
        if run.key not in self._tasks:
            return False
        if run.whole is run:
            return bool(self.parts_of(run)[0])
        return any(self.part_of(run, job) for job in run.records)

    def set_job(self, job: Job, marked: bool) -> None:
        if marked:
            self.jobs[job.key] = job
        else:
            self.jobs.pop(job.key, None)

    def set_tasks(self, run: RunRow, tasks: Sequence[Job], marked: bool) -> None:
        named, kept = _ids_of(tasks), list(tasks) if marked else []
        for part in self.parts_of(run.whole)[0]:
            if not (own := named.get(_job_of(part))):
                kept.append(part)
            elif part.id not in own[0] and (rest := part_in(part, own[1], inverse=True)):
                kept.append(rest)
        self.set_run(run.key, False)
        if kept:
            self._tasks[run.key] = _ids_of(kept)

    def set_run(self, key: RunKey, marked: bool) -> None:
        self._tasks.pop(key, None)
        self._found.pop(key, None)
        (self.runs.add if marked else self.runs.discard)(key)

    def move(self, job: Job, old: RunKey | None, new: RunKey) -> None:
        """Takes the marks along when a job or an array turns out to be a part of a larger run."""
        if (old in self.runs) if old else self.jobs.pop(job.key, None):
            self.set_run(new, True)
        elif old in self._tasks and new not in self.runs:
            self._tasks[new] = self._tasks.get(new, {}) | self._tasks.pop(old)


def _job_of(record: Job) -> RunKey:
    return (record.cluster, split_id(record.id)[0], record.uid)


def _ids_of(records: Iterable[Job]) -> _Tasks:
    ids: dict[RunKey, set[str]] = {}
    for job in records:
        ids.setdefault(_job_of(job), set()).add(job.id)
    return {key: (own, joined_id(key[1], own)) for key, own in ids.items()}
