"""The jobs that the person has marked. A mark stays on its job through requeues and changing ids."""

from collections.abc import Iterable, Sequence

from slurmtui.model.array import Array, ArrayKey, fold_key, is_folded
from slurmtui.model.job import Job
from slurmtui.model.job_id import in_array
from slurmtui.model.task_mask import joined_id, part_in


class Marks:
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
        """What is marked of a record: itself, nothing, or a record of some of its tasks."""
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
        """The records of its marked tasks, and how many tasks those are. Kept, as each key press asks."""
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
