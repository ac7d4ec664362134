"""The `doctor` command, which finds the step to a cluster that fails."""

from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, run
from slurmtui.cli.output import print_data, print_error
from slurmtui.errors import UsageError

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
def doctor() -> None:
    """Check each cluster's connection, and say how to fix problems."""
    from slurmtui.services.doctor import CheckStep, failed

    try:
        code = run(_examine_all)
    except UsageError as error:
        print_data(str(failed(CheckStep.CONFIG, error)))
        raise
    finish(code)


async def _examine_all(workspace: "Workspace") -> int:
    from slurmtui.services.doctor import run_checks, what_is_running

    code, running = 0, await what_is_running()
    # One at a time, so that a login's question stands under the name of its cluster.
    for index, cluster in enumerate(workspace.require_clusters()):
        if index:
            print_data("")
        print_data(cluster.name)
        if error := await run_checks(workspace, cluster, lambda check: print_data(f"  {check}")):
            print_error(error)
            code = max(code, error.exit_code)
    if running:
        print_data("")
        print_data("running on this machine")
        for check in running:
            print_data(f"  {check}")
    return code
