"""The `pool` command."""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from slurmtui.base.text import counted
from slurmtui.cli.invocation import cluster_option, invocation, only_cluster, run
from slurmtui.cli.output import log, warn

if TYPE_CHECKING:
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.argument("file")
@click.option("--retire", is_flag=True, help="Ask every worker to exit, and wait until all have.")
def pool(file: str, retire: bool) -> None:
    """Scale a pool of worker jobs to a queue of tasks.

    FILE is a .toml pool file. Runs until interrupted. The workers keep running, and the next start
    takes them over.
    """
    import asyncio

    from slurmtui.config.paths import local_path
    from slurmtui.services.pools.autoscaler import load_pool, open_pool

    definition = load_pool(local_path(file))
    picked = invocation().picked

    async def work(workspace: "Workspace") -> None:
        cluster, rules = _cluster(workspace, None if picked else definition.cluster), definition.rules
        with open_pool(workspace, cluster, definition, log, retire=retire) as autoscaler:
            goal = "retiring every worker" if retire else f"{rules.min} to {counted(rules.max, 'worker')}"
            log(f"Pool {definition.name} on {cluster.name}: {goal}, checking every {autoscaler.interval:g}s")
            try:
                await autoscaler.run()
            except asyncio.CancelledError:
                if sys.stderr.isatty():
                    # Past the terminal's ^C.
                    warn("")
                log(_stop_message(autoscaler.worker_count, file, cluster.name if picked else None))
                raise

    run(work)


def _cluster(workspace: "Workspace", named: str | None) -> "Cluster":
    if named:
        return workspace.cluster(named)
    return only_cluster(
        workspace, "the pool is for", 'Or write cluster = "NAME" at the top of the pool file.'
    )


def _stop_message(workers: int | None, file: str, picked: str | None) -> str:
    if workers == 0:
        return "Stopped, with no workers"
    retire = shlex.join(["slurmtui", "pool", *(["-c", picked] if picked else []), file, "--retire"])
    left = counted(workers, "worker") if workers else "any workers"
    return (
        f"Stopped, leaving {left} for the pool to take over when it starts again.\nTo retire them: {retire}"
    )
