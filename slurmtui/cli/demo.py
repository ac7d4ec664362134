"""The `demo` command, which shows the app with no cluster at hand."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from slurmtui.cli.interrupts import run_until_interrupted
from slurmtui.cli.invocation import finish
from slurmtui.cli.jobs import print_jobs
from slurmtui.cli.output import warn

if TYPE_CHECKING:
    from slurmtui.demo.site import Site
    from slurmtui.model.snapshot import Snapshot


@click.command()
@click.option("--no-ui", is_flag=True, help="Print the job table and exit.")
def demo(no_ui: bool) -> None:
    """Try the app on sample jobs that run on this machine."""
    from slurmtui.demo.site import running_site

    in_app = not no_ui and sys.stdin.isatty() and sys.stdout.isatty()
    warn("Starting sample jobs on this machine." + ("" if in_app else " They will be listed in about 10 s."))
    with running_site() as site:
        if in_app:
            run_until_interrupted(lambda: _start_jobs(site, wait=False))
            code = _open_app(site)
        else:
            code = print_jobs(run_until_interrupted(lambda: _start_jobs(site, wait=True)), as_data=False)
    warn(f"The sample jobs are gone.\nFor a real cluster, run: {_real_command()}")
    finish(code)


async def _start_jobs(site: "Site", *, wait: bool) -> "list[Snapshot]":
    from slurmtui.cli.prompts import TerminalPrompter
    from slurmtui.demo.sample_jobs import submit_samples, wait_for_typical_states

    async with site.open_workspace(TerminalPrompter()) as workspace:
        await submit_samples(workspace, site.layout)
        return await wait_for_typical_states(workspace) if wait else []


def _open_app(site: "Site") -> int:
    from slurmtui.demo.sample_jobs import write_first_script
    from slurmtui.tui.app import SlurmtuiApp

    banner = (
        "Demo: these sample jobs run on this machine. Press s to submit another.\n"
        f"For a real cluster, quit and run: {_real_command()}"
    )
    app = SlurmtuiApp(
        site.open_workspace,
        banner=banner,
        first_script=str(write_first_script(site.layout)),
        instead_of_adding=(
            "The demo keeps no config, so a cluster cannot be added here.\n"
            f"To add a real one, quit and run: {_program()}"
        ),
    )
    return app.run_in_terminal()


def _real_command() -> str:
    return f"{_program()} -c SSH_ALIAS"


def _program() -> str:
    """Returns how the user starts slurmtui: by name, or by path if it is not on PATH."""
    # After `make demo`, the program is in .venv and not on PATH.
    by_path = os.path.basename(sys.argv[0]) == "slurmtui" and not shutil.which("slurmtui")
    return sys.argv[0] if by_path else "slurmtui"
