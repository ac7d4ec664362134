"""The commands that get inside a job: `shell`, `allocate`, `forward`, `proxy` and `code`."""

import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from slurmtui.base.text import encode
from slurmtui.cli.interrupts import INTERRUPTED
from slurmtui.cli.invocation import cluster_option, finish, only_cluster, run, yes_option
from slurmtui.cli.output import print_bytes, print_data, warn
from slurmtui.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable

    from slurmtui.model.job import Job
    from slurmtui.services.attach.node import JobNode
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.workspace import Workspace

_node_option = click.option(
    "--node",
    metavar="NODE",
    help="One of the job's nodes, by name or by position from 0.  [default: 0]",
)


async def _find_node(
    workspace: "Workspace", job: str, node: str | None, check: "Callable[[Cluster, Job], None] | None" = None
) -> "JobNode":
    from slurmtui.services.attach.node import nodes_of, pick_node, running_job
    from slurmtui.services.jobs.lookup import Need, find_job

    resolved = await find_job(workspace, job, Need.QUEUE)
    if check:
        check(resolved.cluster, running_job(resolved))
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
            await job_node.wait_for_end(warn)
        finally:
            await forwarded.close()
        warn(f"{job_node.job.ref} no longer runs there, so the forward is closed")

    run(work)


@click.command()
@cluster_option
@click.argument("job")
@_node_option
@click.option("--ssh-config", is_flag=True, help="Print the entry for `ssh -F`, for a host named job.")
@click.option(
    "--submitted",
    type=int,
    metavar="SECONDS",
    help="Refuse a job that was not submitted at this Unix time, as a later one with its id was not.",
)
def proxy(job: str, node: str | None, ssh_config: bool, submitted: int | None) -> None:
    """Carry ssh into a running job, as a ProxyCommand.

    ssh, rsync, scp and editors then work inside the job, with its GPUs and limits:

    \b
      slurmtui proxy JOB --ssh-config > job.ssh
      ssh -F job.ssh job nvidia-smi
    """
    from slurmtui.services.attach.proxy import check_job, check_sshd, run_proxy
    from slurmtui.services.attach.ssh_entry import ssh_entry, ssh_files_of

    if not ssh_config and sys.stdin.isatty():
        raise UsageError(
            "`slurmtui proxy` is for ssh to run", hint="Add --ssh-config to print the entry that ssh needs."
        )

    async def work(workspace: "Workspace") -> int:
        job_node = await _find_node(workspace, job, node, partial(check_job, submitted=submitted))
        if not ssh_config:
            return await run_proxy(job_node, ssh_files_of(workspace), warn)
        await check_sshd(job_node, ssh_files_of(workspace))
        print_bytes(encode(ssh_entry(workspace, job_node, "job")))
        return 0

    try:
        finish(run(work))
    except KeyboardInterrupt:
        # ssh ends every proxy with SIGHUP, and click would print an empty line for that.
        finish(INTERRUPTED)


@click.command()
@cluster_option
@click.argument("job")
@_node_option
@yes_option
def code(job: str, node: str | None, yes: bool) -> None:
    """Open VS Code on a running job's folder, inside the job.

    The first time, it asks to add one line to ~/.ssh/config. VS Code installs its own server on the cluster.
    """
    from slurmtui.cli.prompts import confirm
    from slurmtui.services.attach.editor import find_editor, open_editor
    from slurmtui.services.attach.proxy import check_job

    editor = find_editor()

    async def may_include(reason: str) -> bool:
        warn(reason)
        return yes or await confirm("Add it?")

    async def work(workspace: "Workspace") -> None:
        job_node = await _find_node(workspace, job, node, check_job)
        warn(await open_editor(workspace, editor, job_node, may_include))

    run(work)
