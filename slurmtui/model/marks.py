"""The jobs that the person has marked. A mark stays on its job through requeues and changing ids."""

from collections.abc import Iterable

from slurmtui.model.array import Array, ArrayKey, fold_key, is_folded
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group, task_ranges


class Marks:
    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str, int | None], Job] = {}
        self.arrays: set[ArrayKey] = set()
        self.on_own_row: set[str] = set()
        """The refs of the tasks that were marked one by one, and not through their array's row."""
        self._tasks: dict[ArrayKey, set[str]] = {}
        # Kept as ranges, so that a marked task that starts is still marked under its new id.
        self._pending: dict[ArrayKey, list[range]] = {}

    def __bool__(self) -> bool:
        return bool(self.jobs or self.arrays or self._tasks)

    @property
    def arrays_in_part(self) -> Iterable[ArrayKey]:
        return self._tasks.keys()

    def has(self, job: Job) -> bool:
        if not is_folded(job):
            return job.key in self.jobs
        key = fold_key(job)
        if key in self.arrays:
            # A mark on a pool is for its live workers.
            return job.active or "_" in job.id
        if job.id in self._tasks.get(key, ()):
            return True
        marked = self._pending.get(key)
        return bool(marked) and all(
            any(_within(part, each) for each in marked or ()) for part in task_ranges(job.id)
        )

    def has_all(self, array: Array) -> bool:
        return array.key in self.arrays or (array.key in self._tasks and all(map(self.has, array.records)))

    def set_job(self, job: Job, marked: bool) -> None:
        if marked:
            self.jobs[job.key] = job
        else:
            self.jobs.pop(job.key, None)

    def set_tasks(self, array: Array, tasks: Iterable[Job], marked: bool) -> None:
        chosen = {task.id for task in tasks}
        kept = {task.id for task in array.whole.records if self.has(task)}
        self.set_array(array.key, False)
        if ids := kept | chosen if marked else kept - chosen:
            self._tasks[array.key] = ids
            self._pending[array.key] = [
                part for each in ids if is_task_group(each) for part in task_ranges(each)
            ]

    def set_array(self, key: ArrayKey, marked: bool) -> None:
        self._tasks.pop(key, None)
        self._pending.pop(key, None)
        (self.arrays.add if marked else self.arrays.discard)(key)


def _within(part: range, whole: range) -> bool:
    return (
        bool(part)
        and part[0] in whole
        and part[-1] in whole
        and (len(part) == 1 or part.step % whole.step == 0)
    )
