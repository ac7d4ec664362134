"""The `login` and `logout` commands, which keep a shared login open and end it."""

from typing import TYPE_CHECKING

import click

from slurmtui.base.units import format_span, parse_window
from slurmtui.cli.invocation import cluster_option, finish, invocation, run
from slurmtui.cli.output import print_data, print_error, print_notes, warn
from slurmtui.errors import SlurmtuiError

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.option(
    "--idle",
    default="12h",
    show_default=True,
    metavar="SPAN",
    help="Log out once it is unused for this long.",
)
def login(idle: str) -> None:
    """Log in once, for all later commands, scripts and apps.

    The login stays open in the background until `logout`, or until its connection is lost.
    """
    from slurmtui.services.logins import keep_login, logs_in, use_lasting_logins

    seconds = parse_window(idle)

    async def work(workspace: "Workspace") -> int:
        use_lasting_logins(workspace)
        clusters, code = workspace.require_clusters(), 0
        # Unless it is asked for by name, one that keeps to itself is no failure.
        skips_some = not invocation().picked and any(cluster.config.share_login for cluster in clusters)
        for cluster in clusters:
            if not logs_in(cluster):
                print_data(f"{cluster.name}: needs no login")
            elif skips_some and not cluster.config.share_login:
                print_data(f"{cluster.name}: skipped, as it has share_login = false")
            else:
                try:
                    await keep_login(cluster, seconds)
                except SlurmtuiError as error:
                    print_error(error)
                    code = max(code, error.exit_code)
                else:
                    until = f"until `slurmtui logout`, or until unused for {format_span(seconds)}"
                    print_data(f"{cluster.name}: logged in {until}")
        return code

    finish(run(work))


@click.command()
@cluster_option
def logout() -> None:
    """End the logins that are open in the background.

    Whatever still uses one loses its connection.
    """
    from slurmtui.services.detached_watch import find_watcher
    from slurmtui.services.logins import log_out

    async def work(workspace: "Workspace") -> int:
        logins = await log_out(workspace.clusters if invocation().picked else ())
        for found in logins:
            if found.status and found.status.in_background:
                print_data(f"{', '.join(found.status.clusters)}: logged out")
            else:
                warn(f"{found}. That login lasts until the process ends.")
        if not logins:
            warn("No login is open.")
        if watcher := await find_watcher():
            print_notes([f"The watcher (process {watcher.pid}) runs until `slurmtui watch --stop`."])
        return 0 if all(found.status and found.status.in_background for found in logins) else 1

    finish(run(work))
