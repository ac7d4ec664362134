"""The `notebook` command."""

import signal
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING

import click

from slurmtui.base.units import format_duration
from slurmtui.cli.interrupts import INTERRUPTED
from slurmtui.cli.invocation import cluster_option, finish, only_cluster, run
from slurmtui.cli.output import print_data, warn
from slurmtui.errors import ActionFailed

if TYPE_CHECKING:
    from slurmtui.services.attach.notebook import Notebook
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.submit.request import PlanRequest
    from slurmtui.services.workspace import Workspace

_LOOPBACK = "127.0.0.1"


@click.command(options_metavar="[OPTIONS] [FILE]")
@cluster_option
@click.argument("file_and_options", nargs=-1, metavar="[-- NATIVE_OPTIONS]")
@click.option("--venv", metavar="DIR", help="Activate this virtual environment of the cluster.")
@click.option("--conda", metavar="NAME", help="Activate this conda environment.")
@click.option("--module", "modules", metavar="NAME", multiple=True, help="Load this module. Repeatable.")
@click.option("--container", metavar="IMAGE", help="Run in this Apptainer image.")
@click.option("--workdir", metavar="DIR", help="Run in this folder of the cluster.")
@click.option("--ip", metavar="ADDRESS", help=f"Where Jupyter listens on its node.  [default: {_LOOPBACK}]")
@click.option("--new", is_flag=True, help="Start another, although a notebook is running.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("-y", "--yes", is_flag=True, help="Create the folder and upload large code without asking.")
def notebook(
    file_and_options: tuple[str, ...],
    workdir: str | None,
    ip: str | None,
    new: bool,
    no_browser: bool,
    yes: bool,
    **environment: object,
) -> None:
    """Start Jupyter in a job, or find it, and open it in the browser.

    FILE is a job file, whose resources, environment, folder and code are used. NATIVE_OPTIONS go to the
    scheduler, as in -- --gpus=1 --time=4:00:00.

    Prints the link and forwards it until the job ends. Ctrl+C asks whether to end the job.
    """
    from slurmtui.services.attach.notebook import (
        find_notebook,
        notebook_request,
        notebook_spec,
        refuse_if_no_notebooks,
    )

    has_file = bool(file_and_options) and not file_and_options[0].startswith("-")
    file, native_options = file_and_options[0] if has_file else None, file_and_options[has_file:]

    async def work(workspace: "Workspace") -> int:
        cluster = only_cluster(workspace, "the notebook is for")
        refuse_if_no_notebooks(cluster)
        spec = await notebook_spec(file, workdir, environment)
        if found := None if new else await find_notebook(cluster):
            warn(f"Found your notebook {found.ref}.")
            if file_and_options or workdir or ip or any(environment.values()):
                warn("It keeps the resources and environment that it has. Add --new to start another.")
        else:
            request = await notebook_request(cluster, spec, native_options, ip or _LOOPBACK)
            found = await _submit(workspace, cluster, request, yes=yes)
        return await _visit(found, opens_browser=not no_browser) if found else 1

    finish(run(work))


async def _submit(
    workspace: "Workspace", cluster: "Cluster", request: "PlanRequest", *, yes: bool
) -> "Notebook | None":
    from slurmtui.cli.submit import submit_asking
    from slurmtui.services.attach.notebook import Notebook

    submitter = await submit_asking(
        workspace, [cluster], request, lambda result: warn(f"Submitted {result.ref}."), yes=yes
    )
    return Notebook(cluster, submitter.submit_results[0].job_id, request.tag) if submitter else None


async def _visit(found: "Notebook", *, opens_browser: bool) -> int:
    """Serves the notebook until its job ends or the user leaves. Returns the exit code."""
    from slurmtui.cli.prompts import confirm
    from slurmtui.model.change import Change, Verb
    from slurmtui.services.jobs.actions import Effect, act

    is_left = True
    try:
        if not await _until_ctrl_c(_serve(found, opens_browser=opens_browser)):
            is_left = False
            warn(f"{found.ref} no longer runs there, so the notebook is closed")
            return 0
        warn("")
        if not found.job:
            return INTERRUPTED
        if not await confirm(f"End the job {found.ref}?"):
            return 0
        (outcome,) = await act(found.cluster, Change(Verb.CANCEL), [found.job])
        warn(str(outcome))
        is_left = outcome.effect is Effect.FAILED
        return int(is_left)
    finally:
        if is_left and (not found.job or found.job.active):
            warn(
                f"{found.ref} was not ended. `slurmtui notebook -c {found.cluster.name}` returns to it, "
                f"and `slurmtui cancel {found.ref}` ends it."
            )


async def _serve(found: "Notebook", *, opens_browser: bool) -> None:
    from slurmtui.services.attach.notebook import BrowserPage

    forward, page = await found.connect(warn), BrowserPage()
    try:
        print_data(forward.url)
        job = forward.job_node.job
        left = job.time_limit and max(0, job.time_limit - (job.elapsed or 0))
        limit = f", with {format_duration(left)} left" if left else ""
        warn(f"Jupyter runs in {forward.job_node}{limit}. Press Ctrl+C to leave.")
        try:
            if opens_browser:
                await page.open(forward.url)
        except ActionFailed as error:
            warn(f"{error.title}. {error.detail}")
        await forward.job_node.wait_for_end(warn)
    finally:
        page.remove()
        await forward.close()


async def _until_ctrl_c(work: Coroutine[None, None, None]) -> bool:
    """Does the work, and returns whether Ctrl+C on a terminal ended it.

    The usual handler would end the command, and with it the login that a cancel needs.
    """
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.create_task(work, name="serve a notebook")
    before = signal.getsignal(signal.SIGINT)
    if sys.stdin.isatty() and before is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        await asyncio.wait([task])
    finally:
        signal.signal(signal.SIGINT, before)
        if task.cancel():
            await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return task.cancelled()
