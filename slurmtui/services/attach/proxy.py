"""An ssh server inside a running job, on this process's stdin and stdout, as ssh's ProxyCommand needs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.resources import files

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.remote.attached import Attached, Marker, attach
from slurmtui.remote.shell import discard
from slurmtui.services.attach.node import JobNode, wait_for_start
from slurmtui.services.attach.shell import copy_output, pass_on_input, write_output
from slurmtui.services.cluster import Cluster
from slurmtui.store.ssh_files import SshFiles

_NO_SSHD = "There is no sshd on the node."


def check_job(cluster: Cluster, job: Job, submitted: int | None = None) -> None:
    """Raises if ssh cannot or should not enter the job. `submitted` tells it from a later one with its id."""
    if cluster.containers or not cluster.can_enter_jobs:
        raise ActionFailed(
            f"slurmtui cannot bring ssh into a job on {cluster.name}",
            "That takes Slurm, or a machine with no scheduler.",
            "Use `slurmtui shell`, `get` and `put`." if cluster.can_enter_jobs else "Use `get` and `put`.",
        )
    if submitted is not None and submitted not in (job.submit, job.first_submit):
        raise NotFound(
            f"{job.ref} is not the job that this ssh entry was made for",
            "Its id has been used again, or it was requeued.",
            f"If you mean this job, {job.name}, run `slurmtui code` or `slurmtui proxy --ssh-config` again.",
        )


async def check_sshd(job_node: JobNode, ssh_files: SshFiles) -> None:
    """Raises unless an sshd starts there, since an editor would not show the proxy's error."""
    async with _sshd(job_node, ssh_files) as attached:
        attached.channel.end_input()
        await asyncio.gather(copy_output(attached.stdout, discard), copy_output(attached.stderr, discard))
        await attached.exit_status()


async def run_proxy(job_node: JobNode, ssh_files: SshFiles, warn: Callable[[str], None]) -> int:
    """Carries one ssh connection until it or the job ends. Returns the exit status."""
    async with _sshd(job_node, ssh_files) as attached:

        async def carry() -> int:
            await asyncio.gather(copy_output(attached.stdout, write_output), _report(attached, warn))
            return await attached.exit_status()

        async def watch_job() -> int:
            await job_node.wait_for_end(warn)
            raise ActionFailed(f"{job_node.job.ref} no longer runs there")

        feeding = asyncio.create_task(pass_on_input(attached.channel), name="pass on stdin")
        ways_to_end = [asyncio.create_task(carry(), name="carry an ssh connection")]
        if not job_node.ends_commands:
            ways_to_end.append(asyncio.create_task(watch_job(), name="wait for the job's end"))
        try:
            ended, _ = await asyncio.wait(ways_to_end, return_when=asyncio.FIRST_COMPLETED)
            return ended.pop().result()
        finally:
            for task in (feeding, *ways_to_end):
                task.cancel()


@asynccontextmanager
async def _sshd(job_node: JobNode, ssh_files: SshFiles) -> AsyncIterator[Attached]:
    job, host = job_node.job, job_node.cluster.host
    if job.user not in (None, host.account.user):
        raise ActionFailed(f"{job.ref} belongs to {job.user}", hint="You can only enter your own jobs.")

    def refusal(output: str) -> SlurmtuiError:
        if _NO_SSHD not in output:
            return job_node.refusal(output)
        return ActionFailed(
            f"There is no sshd on {job_node.node}, where {job.ref} runs",
            "ssh and editors need that program there, though it need not be running.",
            "Put one on the PATH with `setup` in the config. `slurmtui shell` works without it.",
        )

    keys, started = await ssh_files.keys_for_sshd(), Marker(None)
    text = f"started() {{ {started.printing()}; }}\n{files(__package__).joinpath('sshd.sh').read_text()}"
    async with attach(host, await job_node.command(text, terminal=False)) as attached:
        # On stdin, as other users can read a command line.
        attached.channel.write(keys)
        await wait_for_start(attached, started, refusal)
        yield attached


async def _report(attached: Attached, warn: Callable[[str], None]) -> None:
    while data := await attached.stderr.read():
        if text := decode(data).strip():
            warn(text)
