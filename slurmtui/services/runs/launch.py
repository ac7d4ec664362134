"""Finds how a job was launched: from its run where slurmtui submitted it, and else from the scheduler."""

from contextlib import suppress

from msgspec.structs import replace

from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.job import Job
from slurmtui.model.launch import Launch, submitted_command
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.workspace import Workspace


async def launch_of(cluster: Cluster, job: Job) -> Launch:
    """Returns how the job of this record was launched, without its note. Raises if the scheduler fails."""
    (part,) = await cluster.runs.parts_of([job])
    submission = await cluster.runs.store.submission(part.tag) if part else None
    if part and submission:
        return Launch(
            command=part.command or submitted_command(submission),
            options=" ".join(submission.native_options),
            resources=resources_of(cluster, job, submission),
            git=part.git,
        )
    kept = await cluster.scheduler.launch_of(job)
    return replace(
        kept,
        command=(part and part.command) or kept.command,
        resources=resources_of(cluster, job, None),
        git=part.git if part else None,
    )


async def find_launch(workspace: Workspace, resolved: ResolvedJob) -> tuple[Launch, tuple[str, ...]]:
    """Returns how a job was launched, and notes on what is missing. A scheduler that fails is only a note."""
    cluster, job = resolved.cluster, resolved.records[0]
    missing: tuple[str, ...] = ()
    try:
        launch = await launch_of(cluster, job)
    except SlurmtuiError as error:
        launch = Launch(command=job.command, resources=resources_of(cluster, job, None))
        missing = (error.title,)
    await workspace.run_notes.load()
    return replace(launch, note=workspace.run_notes.of(job)), missing


def resources_of(cluster: Cluster, job: Job, submission: Submission | None) -> Resources:
    """Returns what the job asked for. What it left open is filled in from its record."""
    asked = Resources()
    # Options that were pieced together from accounting need not parse.
    with suppress(UsageError):
        asked = cluster.scheduler.requested_resources(submission) if submission else asked
    gpus = job.gpus and job.gpus // (job.node_count or 1)
    return replace(
        asked,
        cpus=asked.cpus or job.cpus,
        gpus=asked.gpus or gpus,
        memory=asked.memory or job.memory,
        time=asked.time or job.time_limit,
        nodes=asked.nodes or job.node_count,
        partition=asked.partition or job.partition,
    )
