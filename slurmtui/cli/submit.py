"""The `submit` command."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, run
from slurmtui.cli.logs import LogPrinter
from slurmtui.cli.output import print_data, remark
from slurmtui.errors import NotFound, UsageError
from slurmtui.model.job import State
from slurmtui.model.job_report import explain

if TYPE_CHECKING:
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.workspace import Workspace


@click.command(options_metavar="[OPTIONS] [FILE]")
@cluster_option
@click.argument("arguments", nargs=-1, metavar="[-- NATIVE_OPTIONS]")
@click.option("--remote", metavar="PATH", help="Submit this script on the cluster, instead of a local FILE.")
@click.option("--workdir", metavar="DIR", help="Run in this folder of the cluster.")
@click.option("--follow", is_flag=True, help="Print the log until the job ends; exit 0 only if it completes.")
@click.option("--dry-run", is_flag=True, help="Print the script that would be submitted, and stop.")
def submit(
    arguments: tuple[str, ...], remote: str | None, workdir: str | None, follow: bool, dry_run: bool
) -> None:
    """Submit a batch script or a .toml job file, and print its cluster:id."""
    import asyncio

    from slurmtui.services import submit as service

    file, native_options = (remote, arguments) if remote else (next(iter(arguments), None), arguments[1:])
    if not file or (file.startswith("-") and not remote):
        raise UsageError(
            "No script was given", hint="Give a local FILE, or --remote PATH for one on the cluster."
        )
    request = service.SubmitRequest(
        file=file, on_cluster=bool(remote), workdir=workdir, native_options=native_options
    )

    async def work(workspace: "Workspace") -> int:
        cluster = _only_cluster(workspace)
        if dry_run:
            options = f", with {' '.join(native_options)}" if native_options else ""
            submission, notices = await service.prepare(cluster, request)
            remark("\n".join([*notices, f"Would run in {submission.workdir} on {cluster.name}{options}:"]))
            sys.stdout.buffer.write(submission.script)
            sys.stdout.buffer.flush()
            return 0
        try:
            receipt = await service.submit(cluster, request)
        except asyncio.CancelledError:
            if cluster.host.connected:
                remark(f"Interrupted. Look at `slurmtui jobs -c {cluster.name}` before submitting again.")
            raise
        print_data(receipt.ref)
        for notice in receipt.notices:
            remark(notice)
        return await _follow(cluster, receipt.job_id) if follow else 0

    finish(run(work))


def _only_cluster(workspace: "Workspace") -> "Cluster":
    clusters = workspace.require_clusters()
    if len(clusters) > 1:
        choices = " or ".join(f"-c {cluster.name}" for cluster in clusters)
        raise UsageError("It is not clear which cluster to submit to", hint=f"Give one: {choices}")
    return clusters[0]


async def _follow(cluster: "Cluster", job_id: str) -> int:
    from slurmtui.services.jobs import describe
    from slurmtui.services.logs.stream import LogStream

    with LogPrinter(job_id) as printer:
        stream = LogStream(await describe(cluster, job_id), printer)
        # How the job ended matters more here than that it left no log.
        with suppress(NotFound):
            await stream.follow()
    job = stream.target.summary
    why = explain(job)
    remark(f"{job.ref} ended {job.state}" + (f": {why}" if why else ""))
    return 0 if job.state is State.COMPLETED else 1
