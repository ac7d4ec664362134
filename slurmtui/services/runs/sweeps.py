"""Finds the rest of a sweep, which can be several job arrays on several clusters."""

from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import group_id, parent_id_of
from slurmtui.model.run import Part, SubmitState, latest_attempts
from slurmtui.services.cluster import cluster_of
from slurmtui.services.jobs.arrays import part_in
from slurmtui.services.jobs.lookup import ResolvedJob, describe_each
from slurmtui.services.run_progress import describe_parts
from slurmtui.services.workspace import Workspace


async def rest_of_sweeps(workspace: Workspace, jobs: Sequence[Job]) -> list[str]:
    """Returns a sentence for each sweep of which these whole arrays leave out a part."""
    named = await _parts_by_submit(workspace, jobs)
    sentences = []
    for (run, submit), parts in named.items():
        all_parts = [part for part in await workspace.runs.parts_of(run) or () if part.submit == submit]
        if rest := [part for part in all_parts if part.tag not in {own.tag for own in parts}]:
            count, total = (sum(part.task_count for part in group) for group in (parts, all_parts))
            refs, has = ", ".join(part.ref for part in parts), "has" if len(parts) == 1 else "have"
            sentences.append(
                f"{refs} {has} {count:,} of the {total:,} tasks of a sweep. The rest: {describe_parts(rest)}"
            )
    return sentences


async def _parts_by_submit(workspace: Workspace, jobs: Sequence[Job]) -> dict[tuple[str, str], list[Part]]:
    """Returns the parts of sweeps that these whole arrays are, by the tags of their run and their submit."""
    named: dict[tuple[str, str], list[Part]] = {}
    for name in dict.fromkeys(job.cluster for job in jobs):
        own = [job for job in jobs if job.cluster == name and job.id == parent_id_of(job.id)]
        for part in await workspace.cluster(name).runs.parts_of(own):
            if part and part.share:
                named.setdefault((part.run, part.submit), []).append(part)
    return named


async def whole_sweep(workspace: Workspace, resolved: ResolvedJob) -> list[ResolvedJob]:
    """Returns the arrays that hold the latest attempt at each task of the job's sweep, or else the job.

    Raises ActionFailed if a part of the sweep was not submitted or cannot be read.
    """
    found = await resolved.cluster.runs.run_of(resolved.records[0])
    if resolved.job_id != parent_id_of(resolved.job_id) or not found or not found[0].sweep:
        return [resolved]
    run, named = found
    parts = await workspace.runs.parts_of(run.tag) or [named]
    # A rerun of the whole is a result of its own, and counts only for whoever names it.
    parts = [part for part in parts if not part.repeats_all or part.repeats_all == named.repeats_all]
    if unsent := [part for part in parts if part.submit == run.tag and part.sent is not SubmitState.ACCEPTED]:
        raise ActionFailed(
            f"The sweep of {resolved.summary.ref} is incomplete: {describe_parts(unsent)}",
            hint=f"Submit it again, or name its tasks to take only those, as in {_tasks_ref(named)}.",
        )
    wanted: dict[Part, set[int]] = {}
    for part, index in latest_attempts(parts).values():
        wanted.setdefault(part, set()).add(index or 0)
    arrays = []
    for part, indexes in wanted.items():
        try:
            whole = resolved if part.tag == named.tag else await _describe(workspace, part)
        except SlurmtuiError as error:
            raise ActionFailed(
                f"The sweep of {resolved.summary.ref} also has {counted(len(indexes), 'task')} in {part.ref}",
                error.title,
                f"Try again once that can be read, or name the tasks to take, as in {_tasks_ref(named)}.",
            ) from None
        own = group_id(part.job_id, sorted(indexes))
        records = [record for job in whole.records if (record := part_in(job, own))]
        arrays += [replace(whole, records=records)] if records else []
    return arrays


async def _describe(workspace: Workspace, part: Part) -> ResolvedJob:
    cluster = cluster_of(part, [*map(workspace.cluster, workspace.config.clusters), *workspace.clusters])
    if cluster is None:
        raise NotFound(f"{part.cluster} is not in the config, or points elsewhere now")
    (found,) = await describe_each(cluster, [part.job_id])
    if isinstance(found, NotFound):
        raise found
    if not any(map(part.made, found.records)):
        raise NotFound(f"The id of {part.ref} now belongs to another job")
    return found


def _tasks_ref(part: Part) -> str:
    return f"'{part.cluster}:{group_id(part.job_id, part.indexes or [0])}'"
