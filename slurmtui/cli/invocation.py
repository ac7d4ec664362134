"""What every command shares: the config, the clusters picked, common options and an event loop."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

import click

from slurmtui.cli.interrupts import run_until_interrupted
from slurmtui.cli.output import print_notes
from slurmtui.errors import UsageError

if TYPE_CHECKING:
    from slurmtui.model.question import Prompter
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.workspace import Workspace

Result = TypeVar("Result")


class Invocation:
    """The global options of one run of the program: the config file, and the clusters picked with -c."""

    def __init__(self) -> None:
        self.config_file: str | None = None
        self.command: str | None = None
        self.picked: list[str] = []

    def open_workspace(self, prompter: "Prompter") -> "Workspace":
        from slurmtui.config.load import find_config
        from slurmtui.services.workspace import Workspace, load_config

        path = find_config(self.config_file)
        workspace = Workspace(load_config(path), path, prompter, self.picked)
        workspace.transports.sharing.program = f"slurmtui {self.command}" if self.command else "the app"
        return workspace


def invocation() -> Invocation:
    return click.get_current_context().ensure_object(Invocation)


def _pick(context: click.Context, _: click.Parameter, names: tuple[str, ...]) -> None:
    context.ensure_object(Invocation).picked += names


cluster_option = click.option(
    "-c",
    "--cluster",
    metavar="NAME",
    multiple=True,
    expose_value=False,
    callback=_pick,
    help="A configured cluster, an ssh alias, or [user@]host[:port]. Repeatable.",
)
json_option = click.option("--json", "as_data", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def only_cluster(workspace: "Workspace", purpose: str, alternative: str = "") -> "Cluster":
    """Returns the one cluster in use. With several, raises a UsageError that asks for -c."""
    first, *others = clusters = workspace.require_clusters()
    if others:
        choices = " or ".join(f"-c {cluster.name}" for cluster in clusters)
        raise UsageError(
            f"Choose which cluster {purpose}", hint=f"Give one: {choices}\n{alternative}".strip()
        )
    return first


def run(work: "Callable[[Workspace], Awaitable[Result]]", *, unattended: bool = False) -> Result:
    """Runs `work` in an event loop with an open workspace, and returns its result.

    With `unattended`, it is not a foreground command: see `remote/reconnect.py` for what may prompt.
    """
    from slurmtui.cli.prompts import TerminalPrompter, can_answer
    from slurmtui.model.question import attended
    from slurmtui.services.local import never_wait_for_threads

    async def in_workspace() -> Result:
        never_wait_for_threads()
        async with invocation().open_workspace(TerminalPrompter()) as workspace:
            workspace.warn = lambda text: print_notes([text])
            try:
                with nullcontext() if unattended else attended(can_answer):
                    return await work(workspace)
            finally:
                print_notes(workspace.notes)

    return run_until_interrupted(in_workspace)


def finish(exit_code: int) -> None:
    """Exits the command with this code."""
    click.get_current_context().exit(exit_code)
