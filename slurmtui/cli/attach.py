"""The commands that get inside a job: `shell`, `allocate` and `forward`."""

from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, only_cluster, run
from slurmtui.cli.output import print_data, warn
from slurmtui.errors import UsageError

if TYPE_CHECKING:
    from slurmtui.services.attach.node import JobNode
    from slurmtui.services.workspace import Workspace

_node_option = click.option(
    "--node",
    metavar="NODE",
    help="One of the job's nodes, by name or by position from 0.  [default: 0]",
)


async def _find_node(workspace: "Workspace", job: str, node: str | None) -> "JobNode":
    from slurmtui.services.attach.node import nodes_of, pick_node, running_job
    from slurmtui.services.jobs.lookup import Need, find_job

    resolved = await find_job(workspace, job, Need.QUEUE)
    return pick_node(await nodes_of(resolved.cluster, running_job(resolved)), node)


@click.command()
@cluster_option
@click.argument("job")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@_node_option
def shell(job: str, command: tuple[str, ...], node: str | None) -> None:
    """Open a shell inside a running job, or run a command there.

    Exits with the exit code of the shell or command.
    """
    from slurmtui.services.attach.shell import run_shell

    async def work(workspace: "Workspace") -> int:
        return await run_shell(await _find_node(workspace, job, node), command)

    finish(run(work))


@click.command()
@cluster_option
@click.argument("native_options", nargs=-1, type=click.UNPROCESSED, metavar="[-- NATIVE_OPTIONS]")
def allocate(native_options: tuple[str, ...]) -> None:
    """Open a shell in a new interactive job, like salloc.

    The job ends with the shell. NATIVE_OPTIONS go to the scheduler, as in -- --gpus=1 --time=1:00:00.
    """
    from slurmtui.services.attach.shell import run_allocation

    async def work(workspace: "Workspace") -> int:
        return await run_allocation(only_cluster(workspace, "the job is for"), native_options)

    finish(run(work))


@click.command()
@cluster_option
@click.argument("job")
@click.argument("port", required=False, metavar="[PORT[:LOCAL_PORT]]")
@_node_option
def forward(job: str, port: str | None, node: str | None) -> None:
    """Forward a job's port to this machine, until the job ends.

    Listens on 127.0.0.1 and prints the address. With no PORT, uses the one in the job's log.
    """
    from slurmtui.services.attach.forward import Forward, Ports, parse_ports, ports_in_log

    requested = None if port is None else parse_ports(port)

    async def work(workspace: "Workspace") -> None:
        job_node = await _find_node(workspace, job, node)
        in_log = await ports_in_log(job_node.cluster, job_node.job)
        if requested is None and len(in_log) != 1:
            named = f"ports {', '.join(map(str, in_log))}" if in_log else "no port"
            raise UsageError(
                f"The log of {job_node.job.ref} mentions {named}",
                hint=f"Pick one, as in `slurmtui forward {job_node.job.ref} {next(iter(in_log), 8888)}`.",
            )
        ports = requested or Ports(next(iter(in_log)))
        forwarded = Forward(job_node, ports, in_log.get(ports.remote), warn)
        await forwarded.open()
        try:
            print_data(forwarded.url)
            warn(f"Forwarding port {ports.remote} of {job_node} until the job ends. Ctrl+C stops it.")
            await forwarded.wait_for_end()
        finally:
            await forwarded.close()
        warn(f"{job_node.job.ref} no longer runs there, so the forward is closed")

    run(work)
