"""Picks the tasks of a run whose latest attempt failed, to submit them again."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.text import counted, first_few
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import State
from slurmtui.model.job_id import in_array, short_id
from slurmtui.model.spec import Resources
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.runs.attempts import LatestAttempts, RerunInDoubt, find_latest
from slurmtui.services.submit.rerun import Rerun, describe_failures, failed_tasks, prepare_rerun
from slurmtui.services.workspace import Workspace

_MOST_NAMED = 5


class NothingFailed(ActionFailed):
    """No task is known to have failed at its latest attempt."""


async def prepare_failed(workspace: Workspace, named: ResolvedJob) -> Rerun:
    """Returns the rerun of each task of the job's run whose latest attempt ended without completing.

    Each task is submitted as that attempt was. Raises NothingFailed if there are none.
    """
    named.cluster.refuse_if_read_only()
    latest = await find_latest(workspace, named)
    if doubt := next((error for error in latest.unknown if isinstance(error, RerunInDoubt)), None):
        raise doubt
    failed = [job for job in latest.jobs if _has_failed(job)]
    if not failed:
        raise _nothing_failed(named, latest)
    rerun = _together([await prepare_rerun(job) for job in failed], failed)
    left_out = (f"Left out: {error.title}. {error.detail}".strip() for error in latest.unknown)
    return replace(rerun, warnings=(*rerun.warnings, *left_out))


async def prepare_sweep(workspace: Workspace, named: Sequence[ResolvedJob], *, only_failed: bool) -> Rerun:
    """Returns one rerun for a job, or for the arrays that one submit made."""
    if named[1:]:
        parts = [(await each.cluster.runs.parts_of(each.records[:1]))[0] for each in named]
        submits = {part and part.submit for part in parts}
        if None in submits or len(submits) > 1 or any(in_array(each.job_id) for each in named):
            raise UsageError("These are not the arrays of one sweep", hint="Rerun each by itself.")
    if only_failed:
        return await prepare_failed(workspace, named[0])
    return await prepare_all(named)


async def prepare_all(named: Sequence[ResolvedJob]) -> Rerun:
    """Returns one rerun of all the tasks of these jobs, which are of one run."""
    first, *others = reruns = [await prepare_rerun(each) for each in named]
    warnings = tuple(dict.fromkeys(text for each in reruns for text in each.warnings))
    together = _together(reruns, named) if others else first
    return replace(together, repeats_others=True, warnings=warnings)


def _nothing_failed(named: ResolvedJob, latest: LatestAttempts) -> NothingFailed:
    if unknown := next(iter(latest.unknown), None):
        return NothingFailed(unknown.title, unknown.detail, unknown.hint)
    jobs = (job.summary for job in latest.jobs if job.summary.ref != named.summary.ref)
    others = ", ".join(first_few([f"{short_id(job.ref)} ({job.state.lower()})" for job in jobs], _MOST_NAMED))
    return NothingFailed(
        f"Nothing failed in {named.summary.ref}",
        others and f"Only the latest attempt at each task counts. Its run also has {others}.",
        "Leave out --failed to run it all again.",
    )


def _together(reruns: Sequence[Rerun], failed: Sequence[ResolvedJob]) -> Rerun:
    first, *others = reruns
    states = Counter(state for job in failed for state in failed_tasks(job.records, None).values())
    return replace(
        first,
        others=tuple(others),
        failed_summary=describe_failures(states) if others else first.failed_summary,
        uncertainties=tuple(dict.fromkeys(text for each in reruns for text in each.uncertainties)),
        warnings=(
            *(f"Of these, {counted(len(each.failed), 'task')} as in {each.job.ref}" for each in others),
            *dict.fromkeys(text for each in reruns for text in each.warnings),
        ),
        more=first.more or (Resources() if any(each.more for each in others) else None),
        proposal=" ".join(dict.fromkeys(each.proposal for each in reruns if each.proposal)),
    )


def _has_failed(job: ResolvedJob) -> bool:
    return any(
        record.task_count and not record.active and record.state is not State.COMPLETED
        for record in job.records
    )
