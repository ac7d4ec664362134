"""The `submit` and `rerun` commands."""

import shlex
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from slurmtui.base.text import counted, printable, printable_lines
from slurmtui.cli.invocation import cluster_option, finish, invocation, only_cluster, run, yes_option
from slurmtui.cli.output import print_bytes, print_data, print_table, warn
from slurmtui.errors import ActionFailed, NameTaken, UsageError

if TYPE_CHECKING:
    from slurmtui.model.submission import SubmitResult
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.runs.pull import ResultsPull
    from slurmtui.services.submit.plan import SubmitPlan
    from slurmtui.services.submit.request import PlanRequest
    from slurmtui.services.submit.rerun import Rerun
    from slurmtui.services.submit.submitter import Submitter
    from slurmtui.services.submit.workdir import MissingWorkdir
    from slurmtui.services.workspace import Workspace

_MOST_LISTED = 20

_follow_option = click.option(
    "--follow",
    is_flag=True,
    help="Print the log and pull the results. Exits with 0 only if the job completes.",
)


@click.command(options_metavar="[OPTIONS] [FILE]")
@cluster_option
@click.argument("file_and_options", nargs=-1, metavar="[-- NATIVE_OPTIONS]")
@click.option("--remote", metavar="PATH", help="Submit this script on the cluster, instead of a local FILE.")
@click.option(
    "--args", "arguments", metavar="TEXT", default="", help="The script's arguments, quoted as in a shell."
)
@click.option("--workdir", metavar="DIR", help="Run in this folder of the cluster.")
@click.option("--code", metavar="DIR", help="Upload a snapshot of this local folder, and run in it.")
@_follow_option
@click.option("--dry-run", is_flag=True, help="Print the files, script and tasks without submitting.")
@click.option("--replace", is_flag=True, help="On Kubernetes, first delete a job of the same name.")
@click.option("--soonest", is_flag=True, help="Print each cluster's estimated start without submitting.")
@yes_option
def submit(
    file_and_options: tuple[str, ...],
    remote: str | None,
    arguments: str,
    workdir: str | None,
    code: str | None,
    follow: bool,
    dry_run: bool,
    replace: bool,
    soonest: bool,
    yes: bool,
) -> None:
    """Submit a job, and print its cluster:id.

    FILE is a batch script, a .toml job file or a Kubernetes manifest. NATIVE_OPTIONS go to the scheduler,
    as in -- --time=2:00:00.

    With -c repeated, a sweep is split across those clusters.
    """
    from slurmtui.services.submit.plan import plan
    from slurmtui.services.submit.submit_request import SubmitRequest

    file, native_options = (
        (remote, file_and_options) if remote else (next(iter(file_and_options), None), file_and_options[1:])
    )
    if not file or (file.startswith("-") and not remote):
        raise UsageError(
            "No script was given", hint="Give a local FILE, or --remote PATH for one on the cluster."
        )
    try:
        script_arguments = tuple(shlex.split(arguments))
    except ValueError:
        raise UsageError("--args has a quote that is not closed", hint="Quote them as in a shell.") from None
    submit_request = SubmitRequest(
        file=file,
        on_cluster=bool(remote),
        workdir=workdir,
        code=code,
        native_options=native_options,
        arguments=script_arguments,
    )

    async def work(workspace: "Workspace") -> int:
        clusters: Sequence[Cluster] = workspace.require_clusters()
        request = await submit_request.read()
        if soonest:
            return await _print_soonest(workspace, request)
        if not invocation().picked:
            clusters = [only_cluster(workspace, "to submit to")]
        clusters = await _without_those_down(clusters, request, yes=yes)
        if dry_run:
            await _print_upload_list(request)
            _print_plan(await plan(clusters, request))
            return 0
        return await _submit(workspace, clusters, request, follow=follow, replace=replace, yes=yes)

    finish(run(work))


@click.command()
@cluster_option
@click.argument("job")
@click.argument("native_options", nargs=-1, metavar="[-- NATIVE_OPTIONS]")
@click.option("--failed", is_flag=True, help="Rerun only the run's tasks whose latest attempt failed.")
@click.option("--more", is_flag=True, help="Double the time or memory that the job ran out of.")
@click.option("--new-code", is_flag=True, help="Use the code and script as they are now.")
@click.option("--same-code", is_flag=True, help="Use the code and script as they were.")
@click.option("--inexact", is_flag=True, help="Rerun even if the original options are uncertain.")
@_follow_option
@yes_option
def rerun(
    job: str,
    native_options: tuple[str, ...],
    failed: bool,
    more: bool,
    new_code: bool,
    same_code: bool,
    inexact: bool,
    follow: bool,
    yes: bool,
) -> None:
    """Submit a job again, and print the new cluster:id.

    Uses its original script, folder and options. NATIVE_OPTIONS are added to those.
    If the code or script has changed, it lists the files and asks which to use. With --yes, it uses the same.
    """
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.runs.attempts import rest_of_sweeps
    from slurmtui.services.submit.rerun import prepare_rerun
    from slurmtui.services.submit.rerun_failed import prepare_failed

    if new_code and same_code:
        raise UsageError("Both --new-code and --same-code were given", hint="Keep one of them.")

    async def work(workspace: "Workspace") -> int:
        named = await find_job(workspace, job)
        prepared = await (prepare_failed(workspace, named) if failed else prepare_rerun(named))
        is_new = await _wants_new_code(prepared, True if new_code else False if same_code else None, yes=yes)
        if is_new is None:
            warn("Nothing was submitted.")
            return 1
        source = prepared.origin(only_failed=failed, more=more, options=native_options, new_code=is_new)
        submission = source.submission
        what = f"{prepared.failed_summary} of " if failed and prepared.failed else ""
        warn(printable(f"Rerun of {what}{prepared.job.ref} in {source.place}:"))
        warn(f"  {printable(submission.as_words)}")
        for warning in (
            prepared.second_copy(source, only_failed=failed),
            *prepared.warnings,
            *await rest_of_sweeps(workspace, [] if failed else [prepared.job]),
            prepared.proposal + (" Add --more to request that." if prepared.more and not more else ""),
        ):
            if warning:
                warn(warning)
        if prepared.uncertainties and not inexact:
            raise ActionFailed(
                f"How {prepared.job.ref} was submitted is not known exactly",
                printable_lines("\n".join(prepared.uncertainties)),
                "If the command above is right, add --inexact. In the app, R opens it in the form.",
            )
        if not yes and not await _confirm_submit("Submit it?"):
            return 1
        return await _submit(workspace, [prepared.cluster], source.request(), follow=follow, yes=yes)

    finish(run(work))


async def _without_those_down(
    clusters: "Sequence[Cluster]", request: "PlanRequest", *, yes: bool
) -> "Sequence[Cluster]":
    from slurmtui.cli.prompts import confirm
    from slurmtui.services.submit.clusters import SomeDown, clusters_to_use

    async def may_skip(down: SomeDown) -> bool:
        options = " ".join(f"-c {cluster.name}" for cluster in down.others)
        down.hint = f"Nothing was submitted. To use the others, give only {options}, or add --yes."
        if yes:
            warn(printable(down.warning))
        return yes or (sys.stdin.isatty() and await confirm(f"{down.title}. {down.question}"))

    return await clusters_to_use(clusters, request.spec, may_skip)


async def _wants_new_code(rerun: "Rerun", chosen: bool | None, *, yes: bool) -> bool | None:
    """Lists what has changed, and returns whether to read the code anew, or None if the user declines."""
    from slurmtui.cli.prompts import ask

    changes, lost = rerun.all_changes, rerun.lost_snapshot
    if changes:
        warn(printable(changes.summary + (f", in {changes.source.code}:" if changes.files else ":")))
        for text in changes.lines(_MOST_LISTED):
            warn(f"  {printable(text)}")
    if chosen is not None:
        return chosen or rerun.can_upload_the_same
    if lost or not changes:
        return False
    if yes:
        warn("This uses the same code as before. Add --new-code for the code as it is now.")
        return False
    hint = "Add --new-code or --same-code, and --yes to confirm."
    # Not n, which is also no.
    return {"new": True, "same": False}.get(await ask("Rerun with which code? [new/same]", hint))


async def _confirm_submit(question: str) -> bool:
    from slurmtui.cli.prompts import confirm

    if not (agreed := await confirm(question)):
        warn("Nothing was submitted.")
    return agreed


async def _submit(
    workspace: "Workspace",
    clusters: "Sequence[Cluster]",
    request: "PlanRequest",
    *,
    follow: bool,
    replace: bool = False,
    yes: bool = False,
) -> int:
    """Submits the request, and follows its jobs if asked to. Returns the exit code."""
    pulls: list[ResultsPull] = []
    submitter = await submit_asking(
        workspace,
        clusters,
        request,
        lambda result: print_data(result.ref),
        pulls=pulls if follow else None,
        replace=replace,
        yes=yes,
    )
    if not submitter:
        return 1
    if follow:
        from slurmtui.cli.following import Follower

        return await Follower(workspace, submitter.submit_results, pulls).follow()
    if submitter.is_recorded and any(part.destination for part in submitter.parts):
        warn("Its results are pulled while the app or `slurmtui watch` runs, now or later.")
    return 0


async def submit_asking(
    workspace: "Workspace",
    clusters: "Sequence[Cluster]",
    request: "PlanRequest",
    accepted: "Callable[[SubmitResult], None]",
    *,
    pulls: "list[ResultsPull] | None" = None,
    replace: bool = False,
    yes: bool = False,
) -> "Submitter | None":
    """Submits the request, asking on the terminal. Returns the closed submitter, or None if declined.

    The pulls of its results are taken and added to `pulls`, if that is given.
    """
    import asyncio

    from slurmtui.cli.progress import showing_progress, warn_above_bar
    from slurmtui.cli.prompts import confirm
    from slurmtui.services.submit.submitter import Submitter

    shown: list[str] = []

    async def may_upload(size_warning: str) -> bool:
        return yes or await _confirm_submit(f"{size_warning} Upload it?")

    async def may_spend(cost: str) -> bool:
        warn(cost)
        shown.extend(cost.split("\n"))
        return yes or await _confirm_submit("This costs money. Submit it?")

    async def may_make(missing: "MissingWorkdir") -> bool:
        missing.hint = "Create the working directory first, or add --yes to have it created."
        if yes:
            warn(printable(f"Creating {missing.path} on {missing.cluster.name}"))
        return yes or (sys.stdin.isatty() and await confirm(f"{missing.title}. Create it?"))

    async def may_replace(taken: NameTaken) -> bool:
        return sys.stdin.isatty() and await confirm(f"{taken.title}. {taken.detail} Replace it?")

    submitter = Submitter(
        clusters,
        request,
        workspace.config.download_dir,
        may_upload=may_upload,
        may_spend=may_spend,
        may_make=may_make,
        may_replace=may_replace,
        replaces=replace,
        on_wait=lambda text: warn_above_bar(printable(text)),
        accepted=accepted,
    )
    try:
        async with showing_progress(lambda: submitter.upload):
            if not await submitter.submit():
                return None
        if pulls is not None:
            pulls += submitter.take_pulls()
    except asyncio.CancelledError:
        if submitter.parts:
            warn("Interrupted. Check `slurmtui jobs` before you submit again: the job may exist.")
        raise
    finally:
        for warning in submitter.warnings if submitter.submit_results else ():
            if warning not in shown:
                warn(warning)
        await submitter.close()
    return submitter


async def _print_upload_list(request: "PlanRequest") -> None:
    if request.spec.code:
        from slurmtui.services.runs.code import scan_code

        code = await scan_code(request.spec.code, request.spec.input_files, request.spec.include)
        code.check_venv(request.spec.environment.venv)
        warn(printable(f"Would upload {counted(len(code.sizes), 'file')} from {code.root}:"))
        for line in filter(None, (*(f"  {name}" for name in code.sizes), code.size_warning, *code.warnings)):
            warn(printable(line))


async def _print_soonest(workspace: "Workspace", request: "PlanRequest") -> int:
    from slurmtui.services.submit.estimate import rank

    estimates = await rank(workspace.clusters, request)
    print_table([(estimate.cluster, estimate.summary) for estimate in estimates])
    return 0 if estimates[0].seconds is not None else 1


def _print_plan(planned: "SubmitPlan") -> None:
    """Prints a dry run. Only the script goes to stdout, with the tasks as comments, so it can be run."""
    from slurmtui.model.sweep import SweepTasks, format_parameters

    for warning in filter(None, (*planned.warnings, planned.cost)):
        warn(warning)
    sweep = planned.request.spec.sweep
    for part in planned.parts:
        submission = part.submission
        options = f", with {' '.join(part.options)}" if part.options else ""
        if part.inherited:
            warn(printable(part.inherited))
        warn(f"Would run in {submission.place} on {part.cluster.name}{options}:")
        script = part.shown
        print_bytes(
            printable_lines(script.decode(errors="replace")).encode() if sys.stdout.isatty() else script
        )
        if sweep and (task_range := part.share):
            values_of = SweepTasks(sweep, task_range).values_of
            lines = (
                f"# task {task_range.number_of(index)}: {format_parameters(values_of(index))}"
                for index in task_range.indexes
            )
            click.echo("\n".join(map(printable, lines)))
