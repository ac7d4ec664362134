"""The commands that ask about jobs: `jobs`, `status`, `info` and `wait`."""

import time
from typing import TYPE_CHECKING

import click

from slurmtui.base.units import format_age, format_duration, format_time, parse_window
from slurmtui.cli.invocation import cluster_option, finish, json_option, run
from slurmtui.cli.output import print_data, print_error, print_json, print_notes, print_table, warn
from slurmtui.errors import Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import as_json, cause_or_explanation, where_or_why
from slurmtui.model.snapshot import Snapshot, in_display_order

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.option("--since", default="7d", show_default=True, metavar="SPAN", help="How far back: 90m, 12h, 30d.")
@click.option(
    "--filter",
    "filter_text",
    default="",
    metavar="TEXT",
    help="List only matching jobs, as in 'state:failed lr-'.",
)
@click.option("--offline", is_flag=True, help="List the jobs as last seen, without logging in.")
@json_option
def jobs(since: str, filter_text: str, offline: bool, as_data: bool) -> None:
    """List pending, running and recently finished jobs."""
    from slurmtui.services.jobs.listing import list_jobs

    window = parse_window(since)
    snapshots = run(
        lambda workspace: list_jobs(
            workspace, workspace.require_clusters(), window, filter_text, offline=offline, with_commands=False
        )
    )
    for snapshot in snapshots:
        if offline:
            warn(_age_of(snapshot))
        elif isinstance(error := snapshot.error, Unreachable):
            error.hint += "\n`slurmtui jobs --offline` lists the jobs as they were last seen."
    finish(print_jobs(snapshots, as_data=as_data))


def _age_of(snapshot: Snapshot) -> str:
    if snapshot.polled_at is None:
        known = "only jobs that you looked up are" if snapshot.jobs else "no jobs are"
        return f"{snapshot.cluster} has never been listed, so {known} saved."
    age = format_age(time.time() - snapshot.polled_at)
    return f"{snapshot.cluster} as it was {age} ago, at {format_time(snapshot.polled_at)}."


def print_jobs(snapshots: list[Snapshot], *, as_data: bool) -> int:
    """Prints the jobs as a table or JSON, then any notes and errors. Returns the exit code."""
    found = in_display_order(job for snapshot in snapshots for job in snapshot.jobs)
    errors = [snapshot.error for snapshot in snapshots if snapshot.error]
    if as_data:
        print_json([as_json(job) | {"explanation": cause_or_explanation(job)} for job in found])
    elif found:
        print_table([("JOB", "NAME", "STATE", "ELAPSED", "WHERE / WHY"), *map(_row, found)])
    elif not errors:
        warn("No jobs.")
    for snapshot in snapshots:
        print_notes(snapshot.notes)
    for error in errors:
        print_error(error)
    return max((error.exit_code for error in errors), default=0)


def _row(job: Job) -> tuple[str, ...]:
    elapsed = format_duration(job.elapsed) if job.start and job.elapsed is not None else "-"
    return (job.ref, job.name, job.state, elapsed, where_or_why(job))


@click.command()
@cluster_option
@click.argument("job")
def status(job: str) -> None:
    """Print a job's state, such as RUNNING."""
    from slurmtui.services.jobs.lookup import Need, find_job
    from slurmtui.services.runs.attempts import rest_of_sweeps

    async def work(workspace: "Workspace") -> State:
        resolved = await find_job(workspace, job, Need.STATE)
        print_notes([*resolved.notes, *await rest_of_sweeps(workspace, [resolved.summary])])
        return resolved.summary.state

    print_data(run(work))


@click.command()
@cluster_option
@click.argument("job")
@json_option
def info(job: str, as_data: bool) -> None:
    """Print a job's details, and why it is pending or failed."""
    from slurmtui.model.attempt_list import attempts_json, attempts_sections, restarts_json
    from slurmtui.model.explanation import Explanation
    from slurmtui.model.job_info import headline, sections
    from slurmtui.model.launch import Launch
    from slurmtui.services.explain import explain_job
    from slurmtui.services.jobs.lookup import Need, ResolvedJob, find_job
    from slurmtui.services.runs.attempts import attempt_history, rest_of_sweeps, run_outcome
    from slurmtui.services.runs.launch import find_launch

    async def work(
        workspace: "Workspace",
    ) -> tuple[ResolvedJob, Explanation, Launch, list[Job], tuple[State, str]]:
        resolved = await find_job(workspace, job, Need.FIGURES)
        why, notes = await explain_job(resolved)
        launch, missing = await find_launch(workspace, resolved)
        attempts, lost = await attempt_history(workspace, resolved)
        notes = tuple(dict.fromkeys((*notes, *missing, *lost)))
        print_notes([*notes, *await rest_of_sweeps(workspace, [resolved.summary])])
        return resolved, why, launch, attempts, await run_outcome(workspace, resolved)

    resolved, why, launch, attempts, (run_state, of_its_run) = run(work)
    found = resolved.summary
    if as_data:
        history = restarts_json(found, attempts) | {
            "attempts": attempts_json(attempts),
            "run_state": run_state,
        }
        print_json(as_json(found) | why.as_json() | launch.as_json() | history)
        return
    print_data(headline(found, why.headline, resolved.tasks))
    fix = [f"`slurmtui mend {found.ref}`: {why.fix.wording('this job')}"] if why.fix else []
    for text in (*why.lines, *fix):
        print_data(f"  {text}")
    if of_its_run:
        print_data(of_its_run)
    groups = attempts_sections(attempts) + sections(found, resolved.cluster.home, why.events, launch)
    width = max(len(label) for _, rows in groups for label, _ in rows)
    for title, rows in groups:
        print_data("")
        print_data(title)
        for label, value in rows:
            print_data(f"  {label:{width}}  {value}" if label else f"  {value}")


@click.command()
@cluster_option
@click.argument("references", nargs=-1, required=True, metavar="JOB...")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop waiting after this long. The jobs keep running.",
)
def wait(references: tuple[str, ...], timeout: float | None) -> None:
    """Wait until jobs end. Exits with 0 only if all completed."""
    from slurmtui.services.jobs.wait import wait_for
    from slurmtui.services.runs.attempts import rest_of_sweeps

    async def work(workspace: "Workspace") -> list[Job]:
        results = await wait_for(workspace, references, timeout, warn)
        jobs = [resolved.summary for resolved in results]
        unknown = (
            resolved for resolved, job in zip(results, jobs, strict=True) if job.state is State.UNKNOWN
        )
        print_notes(
            dict.fromkeys(
                note
                for resolved in unknown
                for note in (*resolved.notes, f"{resolved.summary.ref}: {where_or_why(resolved.summary)}")
            )
        )
        print_notes(await rest_of_sweeps(workspace, jobs))
        return jobs

    ended = run(work)
    for job in ended:
        print_data(f"{job.ref} {job.state}")
    if any(job.active for job in ended):
        warn(f"Gave up after {timeout:g} s. The jobs were not cancelled.")
    finish(0 if all(job.state is State.COMPLETED for job in ended) else 1)
