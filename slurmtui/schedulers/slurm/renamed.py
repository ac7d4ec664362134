"""The first name of a renamed job. Slurm expands `%x` at the start, but later tells only the new name."""

import posixpath
from collections.abc import Awaitable, Callable

from slurmtui.errors import NotFound
from slurmtui.model.job import Job
from slurmtui.model.submission import Recalled
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.slurm.records import query

_MOST_KEPT = 200


class FirstNames:
    """The names that jobs were submitted under. Slurm is asked once for each job or array."""

    def __init__(
        self, recall: Callable[[Job], Awaitable[Recalled]], ask: Callable[[Command], Awaitable[Result]]
    ) -> None:
        self._recall = recall
        self._ask = ask
        self._names: dict[object, str | None] = {}

    async def of(self, job: Job) -> str | None:
        key = (job.array_id or job.id, job.submit)
        if key not in self._names:
            name = await self._look_up(job)
            self._names = dict(list(self._names.items())[-_MOST_KEPT:]) | {key: name}
        return self._names[key]

    async def _look_up(self, job: Job) -> str | None:
        try:
            if name := (await self._recall(job)).first_name:
                return name
        except NotFound:
            pass
        # Unless it is told otherwise, sbatch names a job after its script.
        listed = await self._ask(
            query("squeue", f"--jobs={job.id}", "--states=all", "--noheader", "--format=%o")
        )
        return posixpath.basename(listed.output.partition("\n")[0]) or None
