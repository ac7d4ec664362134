"""Plain processes leave a record of their time, and of nothing else."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from slurmtui.model.job import Job
from slurmtui.remote.host import Host

if TYPE_CHECKING:
    from slurmtui.model.usage import Measured


class ProcessUsage:
    _host: Host

    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, "Measured"]:
        from slurmtui.model.usage import Measured

        note = "With no scheduler, CPU, memory, GPU use and energy are not recorded."
        return {job.id: Measured(final=not job.active, notes=(note,)) for job in jobs}
