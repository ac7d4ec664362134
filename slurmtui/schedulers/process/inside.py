"""Getting inside a job that is a plain process: a shell on its host, in its folder."""

from collections.abc import Sequence

from slurmtui.model.job import Job
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.schedulers.capabilities import Enterable


class ProcessInside(Enterable):
    _host: Host

    async def nodes_of(self, job: Job) -> Sequence[str]:
        return [job.node_list or self._host.name]

    async def address_of(self, node: str) -> str:
        return "localhost"

    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        return Command(script("enter", text), cwd=job.workdir, shown=f"(enter job {job.id})")
