"""One node of a running job, and how a command gets there."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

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
from slurmtui.services.jobs.wait import Waiter
from slurmtui.timings import timings

_SECONDS_TO_CONNECT = 10


class JobNode(Struct, frozen=True):
    """One node of a running job."""

    cluster: Cluster
    job: Job
    node: str

    def __str__(self) -> str:
        return f"{self.job.ref} on {self.node}"

    @property
    def by_ssh(self) -> bool:
        return self.cluster.config.node_access == "ssh"

    @property
    def ends_commands(self) -> bool:
        """Whether the job's end also ends what `command` has started."""
        return not self.by_ssh and _scheduler(self.cluster).ends_commands

    def is_over(self, jobs: Iterable[Job]) -> bool:
        """Whether the job has left its nodes. After a requeue, too, a port there is somebody else's."""
        return not any(
            job.id == self.job.id
            and job.state in (State.RUNNING, State.SUSPENDED)
            and job.node_list == self.job.node_list
            for job in jobs
        )

    async def wait_for_end(self, warn: Callable[[str], None]) -> None:
        """Waits until the job has left, for a caller that does not poll. It survives a lost connection."""
        waiter = Waiter([ResolvedJob(self.cluster, self.job.id, [self.job])], warn)
        while not self.is_over(waiter.targets[0].records):
            await waiter.next_poll()

    async def address(self) -> str:
        return await _scheduler(self.cluster).address_of(self.node)

    async def command(self, text: str, *, terminal: bool) -> Command:
        """Returns the command that the cluster's host runs to execute POSIX sh `text` on this node."""
        if not self.by_ssh:
            return _scheduler(self.cluster).enter(self.job, self.node, text, terminal=terminal)
        options = ("-t", "-enone") if terminal else ("-T", "-oBatchMode=yes")
        ssh = ("ssh", *options, f"-oConnectTimeout={_SECONDS_TO_CONNECT}", "--", await self.address())
        line = for_any_shell(f"cd -- {quote(self.job.workdir or '.')}; {text}")
        return Command((*ssh, line), shown=str(Command(ssh)))

    def refusal(self, output: str) -> SlurmtuiError:
        """Returns the error for a failed attempt to enter the node."""
        if isinstance(scheduler := self.cluster.scheduler, Tunnels):
            hint = "The job must be running, and for a shell its image needs `sh`."
            return scheduler.denial(output) or ActionFailed(f"Could not connect to {self}", output, hint)
        hint = (
            'Check that ssh to that node works from the login node, or remove node_access = "ssh".'
            if self.by_ssh
            else 'The job must be yours and running. Where ssh to nodes is allowed, try node_access = "ssh".'
        )
        return ActionFailed(f"Could not connect to {self}", output, hint)


def running_job(resolved: ResolvedJob) -> Job:
    """Returns the job itself, or the one running task of a job array."""
    running = [job for job in resolved.records if job.state is State.RUNNING]
    if len(running) > 1:
        choices = ", ".join(first_few([job.ref for job in running], 5))
        raise UsageError(f"{resolved.summary.ref} runs as several jobs", hint=f"Name one: {choices}")
    return running[0] if running else resolved.summary


async def nodes_of(cluster: Cluster, job: Job) -> list[JobNode]:
    """Returns the nodes of a running job. Raises if it is not running, or cannot be entered."""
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


def pick_node(job_nodes: Sequence[JobNode], node: str | None) -> JobNode:
    """Returns the node with this name, or at this position from 0. The default is the first."""
    for position, job_node in enumerate(job_nodes):
        if node in (None, job_node.node, str(position)):
            return job_node
    names = ", ".join(first_few([job_node.node for job_node in job_nodes], 10))
    raise UsageError(f"{job_nodes[0].job.ref} has no node {node}", hint=f"It runs on {names}.")


async def wait_for_start(
    attached: Attached, started: Marker, refusal: Callable[[str], SlurmtuiError], show: Sink | None = None
) -> None:
    """Waits until the remote command has started. Raises `refusal` of its output if it never does.

    With `show`, the user watches and may be prompted, so there is no time limit.
    """
    output = bytearray()
    keep = keep_last(output, 2000)

    async def on_output(data: bytes) -> None:
        await keep(data)
        if show:
            await show(data)

    try:
        async with asyncio.timeout(None if show else timings().start_in_a_job):
            if await attached.reach(started, on_output) is not None:
                return
            await attached.exit_status()
    except TimeoutError:
        await keep(f"Nothing had started after {timings().start_in_a_job:g} s.".encode())
    raise refusal(decode(bytes(output)).replace("\r\n", "\n").strip())


def _scheduler(cluster: Cluster) -> SupportsExec:
    if not isinstance(cluster.scheduler, SupportsExec):
        raise ActionFailed(
            f"slurmtui cannot connect to a running job on {cluster.name}",
            hint="Its log and files show what it does."
            if cluster.containers
            else "If the site allows it, ssh to the node that `slurmtui info` shows.",
        )
    return cluster.scheduler
