"""Commands that change jobs, and report what happened to each."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, run, yes_option
from slurmtui.cli.output import print_data, print_error, print_notes, warn
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.model.change import Change, Verb, signal_change, time_limit_change
from slurmtui.model.job_id import is_task_group
from slurmtui.services.jobs.actions import (
    Chosen,
    Effect,
    act,
    cost_of,
    job_label,
    refuse_if_unable,
    tasks_affected,
)

if TYPE_CHECKING:
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.jobs.lookup import ResolvedJob
    from slurmtui.services.workspace import Workspace

# Holding and releasing lose nothing, and each undoes the other.
_HARMLESS = (Verb.HOLD, Verb.RELEASE)


def _on_jobs(function: Callable[..., None]) -> Callable[..., None]:
    jobs = click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
    return cluster_option(jobs(yes_option(function)))


def _plain_command(verb: Verb, text: str, name: str | None = None) -> click.Command:
    @click.command(name or verb.value, help=text)
    @_on_jobs
    def command(jobs: tuple[str, ...], yes: bool) -> None:
        finish(run(lambda workspace: _change(workspace, Change(verb), jobs, yes=yes)))

    return command


cancel = _plain_command(Verb.CANCEL, "Cancel jobs.")
hold = _plain_command(Verb.HOLD, "Keep pending jobs from starting. On Kubernetes, suspend a Job.")
release = _plain_command(Verb.RELEASE, "Let held jobs start.")
requeue = _plain_command(
    Verb.REQUEUE,
    "Put jobs back in the queue, to run again from the start.\n\n"
    "A job array's finished tasks run again only if named, as in 12_[0-2].",
)
rm = _plain_command(
    Verb.REMOVE,
    "Remove finished jobs, but never their files.\n\n"
    "On Kubernetes it saves the logs and deletes the Job. On a machine with no scheduler it forgets the job.",
    "rm",
)


@click.command()
@click.argument("name")
@_on_jobs
def signal(name: str, jobs: tuple[str, ...], yes: bool) -> None:
    """Send a signal, such as USR1, to running jobs."""
    change = signal_change(name)
    finish(run(lambda workspace: _change(workspace, change, jobs, yes=yes)))


@click.command("time-limit")
@click.argument("time")
@_on_jobs
def time_limit(time: str, jobs: tuple[str, ...], yes: bool) -> None:
    """Change the time limit (walltime) of jobs, such as to 2h."""
    change = time_limit_change(time)
    finish(run(lambda workspace: _change(workspace, change, jobs, yes=yes)))


@click.command()
@cluster_option
@click.argument("job")
@yes_option
def mend(job: str, yes: bool) -> None:
    """Fix a pending job that can never start.

    Lowers its time limit to what is allowed, or drops its dependencies if one has failed.
    """
    from slurmtui.services.explain import Explainer
    from slurmtui.services.jobs.lookup import Need, find_job

    async def work(workspace: "Workspace") -> int:
        resolved = await find_job(workspace, job, Need.QUEUE)
        summary = resolved.summary
        if not summary.never_starts:
            raise ActionFailed(f"{summary.ref} is not stuck in the queue, so there is nothing to fix")
        explanation = await Explainer().explain(
            resolved.cluster, summary, [task for task in resolved.tasks if task.active]
        )
        if explanation.fix is None:
            raise ActionFailed(
                f"{summary.ref} cannot be fixed without submitting it again",
                "\n".join([explanation.headline or "", *explanation.facts]),
                f"Cancel it, and run `slurmtui rerun {summary.ref} -- OPTIONS` with corrected options.",
            )
        for fact in explanation.facts:
            warn(fact)
        return await _change(workspace, explanation.fix, (summary.ref,), yes=yes)

    finish(run(work))


async def _change(workspace: "Workspace", change: Change, references: tuple[str, ...], *, yes: bool) -> int:
    """Applies the change to the named jobs, after confirming if needed. Returns the exit code."""
    import asyncio

    from slurmtui.cli.prompts import confirm
    from slurmtui.services.jobs.lookup import Need, find_jobs
    from slurmtui.services.runs.attempts import rest_of_sweeps

    resolved_jobs: dict[str, ResolvedJob] = {}
    codes = []
    for found in await find_jobs(workspace, references, Need.QUEUE):
        try:
            if isinstance(found, SlurmtuiError):
                raise found
            refuse_if_unable(found.cluster, change.verb)
            resolved_jobs[found.summary.ref] = found
        except SlurmtuiError as error:
            print_error(error)
            codes.append(error.exit_code)
    chosen = [pair for resolved in resolved_jobs.values() for pair in _jobs_to_change(change.verb, resolved)]
    named = [
        job_label(job, tasks)
        for job, records in chosen
        if (tasks := tasks_affected(change.verb, job, records))
    ]
    cost = cost_of(change.verb, chosen)
    print_notes(await rest_of_sweeps(workspace, [resolved.summary for resolved in resolved_jobs.values()]))
    if (
        named
        and not yes
        and (cost or change.verb not in _HARMLESS)
        and not await confirm(f"{cost or ''} {change.wording(', '.join(named))}?".strip())
    ):
        warn("Nothing was changed.")
        return 1
    clusters = dict.fromkeys(resolved.cluster for resolved in resolved_jobs.values())
    for cluster_codes in await asyncio.gather(*(_change_on(cluster, change, chosen) for cluster in clusters)):
        codes += cluster_codes
    return codes[0] if len(set(codes)) == 1 else 1


def _jobs_to_change(verb: Verb, resolved: "ResolvedJob") -> Chosen:
    """Returns the jobs to act on, each with its records.

    A range is requeued task by task if some have ended, since only those may run a second time.
    """
    summary = resolved.summary
    if verb is Verb.REQUEUE and summary.array_id and len({job.active for job in resolved.records}) > 1:
        tasks = [(job, [job]) for job in resolved.records if not is_task_group(job.id)]
        return tasks or [(summary, resolved.records)]
    return [(summary, resolved.records)]


async def _change_on(cluster: "Cluster", change: Change, chosen: Chosen) -> list[int]:
    """Applies the change to one cluster's jobs, and returns an exit code for each outcome."""
    try:
        outcomes = await act(cluster, change, [job for job, _ in chosen if job.cluster == cluster.name])
    except SlurmtuiError as error:
        print_error(error)
        return [error.exit_code]
    for outcome in outcomes:
        print_data(str(outcome))
    return [int(outcome.effect is Effect.FAILED) for outcome in outcomes]
