"""A sweep can be several arrays on several clusters, so one id may be only a part of it."""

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
from slurmtui.services.run_progress import in_words
from slurmtui.services.workspace import Workspace


async def rest_of_sweeps(workspace: Workspace, jobs: Sequence[Job]) -> list[str]:
    """A sentence for each sweep of which these whole arrays leave out a part."""
    named = await _parts_by_submit(workspace, jobs)
    sentences = []
    for (run, submit), parts in named.items():
        every = [part for part in await workspace.runs.parts_of(run) or () if part.submit == submit]
        if rest := [part for part in every if part.tag not in {each.tag for each in parts}]:
            share, total = (sum(part.task_count for part in each) for each in (parts, every))
            refs, has = ", ".join(part.ref for part in parts), "has" if len(parts) == 1 else "have"
            sentences.append(
                f"{refs} {has} {share:,} of the {total:,} tasks of a sweep. The rest: {in_words(rest)}"
            )
    return sentences


async def _parts_by_submit(workspace: Workspace, jobs: Sequence[Job]) -> dict[tuple[str, str], list[Part]]:
    """The parts of sweeps that these whole arrays are, by the tags of their run and their submit."""
    named: dict[tuple[str, str], list[Part]] = {}
    for name in dict.fromkeys(job.cluster for job in jobs):
        own = [job for job in jobs if job.cluster == name and job.id == parent_id_of(job.id)]
        for part in await workspace.cluster(name).runs.parts_of(own):
            if part and part.share:
                named.setdefault((part.run, part.submit), []).append(part)
    return named


async def whole_sweep(workspace: Workspace, target: ResolvedJob) -> list[ResolvedJob]:
    """The targets that hold the latest attempt at each task of its sweep. For anything else, just itself.

    Raises if a part of the sweep cannot be had.
    """
    found = await target.cluster.runs.run_of(target.records[0])
    if target.job_id != parent_id_of(target.job_id) or not found or not found[0].sweep:
        return [target]
    run, named = found
    parts = await workspace.runs.parts_of(run.tag) or [named]
    # A rerun of the whole is a result of its own, and counts only for whoever names it.
    parts = [part for part in parts if not part.repeats_all or part.repeats_all == named.repeats_all]
    if unsent := [part for part in parts if part.submit == run.tag and part.sent is not SubmitState.ACCEPTED]:
        raise ActionFailed(
            f"The sweep of {target.summary.ref} is not whole: {in_words(unsent)}",
            hint=f"Submit it again, or name its tasks to take only those, as in {_tasks_ref(named)}.",
        )
    wanted: dict[Part, set[int]] = {}
    for part, index in latest_attempts(parts).values():
        wanted.setdefault(part, set()).add(index or 0)
    targets = []
    for part, indexes in wanted.items():
        try:
            whole = target if part.tag == named.tag else await _describe(workspace, part)
        except SlurmtuiError as error:
            raise ActionFailed(
                f"The sweep of {target.summary.ref} also has {counted(len(indexes), 'task')} in {part.ref}",
                error.title,
                f"Try again once that can be read, or name the tasks to take, as in {_tasks_ref(named)}.",
            ) from None
        own = group_id(part.job_id, sorted(indexes))
        records = [kept for job in whole.records if (kept := part_in(job, own))]
        targets += [replace(whole, records=records)] if records else []
    return targets


async def _describe(workspace: Workspace, part: Part) -> ResolvedJob:
    cluster = cluster_of(part, [*map(workspace.cluster, workspace.config.clusters), *workspace.clusters])
    if cluster is None:
        raise NotFound(f"{part.cluster} is not in the config, or points elsewhere now")
    (answer,) = await describe_each(cluster, [part.job_id])
    if isinstance(answer, NotFound):
        raise answer
    if not any(map(part.made, answer.records)):
        raise NotFound(f"The id of {part.ref} now means another job")
    return answer


def _tasks_ref(part: Part) -> str:
    return f"'{part.cluster}:{group_id(part.job_id, part.indexes or [0])}'"
