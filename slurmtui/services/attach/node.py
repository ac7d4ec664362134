"""One node of a running job, and how a command gets there."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec import Struct

from slurmtui.base.text import decode, first_few
from slurmtui.errors import ActionFailed, SlurmtuiError, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import explain
from slurmtui.remote.attached import Attached, Marker
from slurmtui.remote.command import Command, for_any_shell, quote
from slurmtui.remote.shell import Sink, keep_last
from slurmtui.schedulers.capabilities import SupportsExec, Tunnels
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.timings import timings

_SECONDS_TO_CONNECT = 10


class JobNode(Struct, frozen=True):
    cluster: Cluster
    job: Job
    node: str

    def __str__(self) -> str:
        return f"{self.job.ref} on {self.node}"

    @property
    def by_ssh(self) -> bool:
        return self.cluster.config.node_access == "ssh"

    async def address(self) -> str:
        return await _scheduler(self.cluster).address_of(self.node)

    async def command(self, text: str, *, terminal: bool) -> Command:
        """For the host, to run POSIX sh `text` here."""
        if not self.by_ssh:
            return _scheduler(self.cluster).enter(self.job, self.node, text, terminal=terminal)
        options = ("-t", "-enone") if terminal else ("-T", "-oBatchMode=yes")
        ssh = ("ssh", *options, f"-oConnectTimeout={_SECONDS_TO_CONNECT}", "--", await self.address())
        line = for_any_shell(f"cd -- {quote(self.job.workdir or '.')}; {text}")
        return Command((*ssh, line), shown=str(Command(ssh)))

    def refusal(self, said: str) -> SlurmtuiError:
        if isinstance(scheduler := self.cluster.scheduler, Tunnels):
            hint = "The job must be running, and for a shell its image needs `sh`."
            return scheduler.denial(said) or ActionFailed(f"Could not get inside {self}", said, hint)
        hint = (
            'Check that ssh to that node works from the login node, or remove node_access = "ssh".'
            if self.by_ssh
            else 'The job must be yours and running. Where ssh to nodes is allowed, try node_access = "ssh".'
        )
        return ActionFailed(f"Could not get inside {self}", said, hint)


def running_job(target: ResolvedJob) -> Job:
    """The job itself, or the one task of an array that runs."""
    running = [job for job in target.records if job.state is State.RUNNING]
    if len(running) > 1:
        choices = ", ".join(first_few([job.ref for job in running], 5))
        raise UsageError(f"{target.summary.ref} runs as several jobs", hint=f"Name one: {choices}")
    return running[0] if running else target.summary


async def nodes_of(cluster: Cluster, job: Job) -> list[JobNode]:
    """One for each node."""
    scheduler = _scheduler(cluster)
    if job.state is not State.RUNNING:
        why = explain(job)
        raise ActionFailed(
            f"{job.ref} is not running",
            f"It is {job.state}" + (f": {why}" if why else ""),
            "Try again once it runs." if job.active else "Its log and its files can still be read.",
        )
    await cluster.connect()
    if not (nodes := await scheduler.nodes_of(job)):
        raise ActionFailed(f"The nodes of {job.ref} are not known", hint="Try again in a moment.")
    return [JobNode(cluster, job, node) for node in nodes]


def pick_node(places: Sequence[JobNode], node: str | None) -> JobNode:
    """By name, or by position from 0."""
    for position, place in enumerate(places):
        if node in (None, place.node, str(position)):
            return place
    names = ", ".join(first_few([place.node for place in places], 10))
    raise UsageError(f"{places[0].job.ref} has no node {node}", hint=f"It runs on {names}.")


async def see_start(
    attached: Attached, started: Marker, refusal: Callable[[str], SlurmtuiError], show: Sink | None = None
) -> None:
    """Raises the refusal, with what was said, if the far end never starts.

    With `show`, a person watches and may be asked something, so there is no time limit.
    """
    said = bytearray()
    keep = keep_last(said, 2000)

    async def hear(data: bytes) -> None:
        await keep(data)
        if show:
            await show(data)

    try:
        async with asyncio.timeout(None if show else timings().start_in_a_job):
            if await attached.reach(started, hear) is not None:
                return
            await attached.exit_status()
    except TimeoutError:
        await keep(f"Nothing had started after {timings().start_in_a_job:g} s.".encode())
    raise refusal(decode(bytes(said)).replace("\r\n", "\n").strip())


def _scheduler(cluster: Cluster) -> SupportsExec:
    if not isinstance(cluster.scheduler, SupportsExec):
        raise ActionFailed(
            f"slurmtui has no way into a job on {cluster.name}",
            hint="If the site allows it, ssh to the node that `info` names.",
        )
    return cluster.scheduler
