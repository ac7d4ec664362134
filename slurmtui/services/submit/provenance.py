"""Where a submit comes from, as its parts record it: the command, and the commit of the code."""

from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.model.launch import GitState, submitted_command
from slurmtui.services.submit.plan import PlannedPart
from slurmtui.services.submit.request import PlanRequest


def command_of(request: PlanRequest, planned: PlannedPart) -> str:
    """Returns the job file's command, or else the script with its arguments."""
    origin = planned.origin or request.origin
    if origin and origin.part and planned.submission.is_from_job_file and not _is_edited(request):
        return request.spec.command or origin.part.command or submitted_command(planned.submission)
    return request.spec.command or submitted_command(planned.submission)


async def commits_of(request: PlanRequest, parts: Sequence[PlannedPart]) -> list[GitState | None]:
    """Returns each part's commit. Git is asked once for each folder."""
    last = {(part.cluster, part.submission.workdir): part for part in parts}
    found = {key: await _git_of(request, part) for key, part in last.items()}
    return [found[part.cluster, part.submission.workdir] for part in parts]


async def _git_of(request: PlanRequest, planned: PlannedPart) -> GitState | None:
    """Returns the state of the repository with the uploaded code, else the folder, else the script."""
    from slurmtui.services.runs.git import local_state, workdir_state

    spec, origin, cluster = request.spec, planned.origin or request.origin, planned.cluster
    workdir = planned.submission.workdir
    if spec.code:
        return await local_state(spec.code, is_uploaded=True)
    before = origin.part.git if origin and origin.part and workdir == origin.submission.workdir else None
    if origin and before and not before.runs_in_place:
        if planned.submission.script == origin.original.script:
            return before
        is_read_again = before.path == origin.source.script and not _is_edited(request)
        return await local_state(before.path) if is_read_again else replace(before, dirty=True)
    # A repository of the whole home folder is for its dot files.
    if (
        not cluster.containers
        and workdir != cluster.home
        and (state := await workdir_state(cluster, workdir))
    ):
        return state
    if spec.script and spec.script.content is None and (cluster.local or not spec.script.on_cluster):
        return await local_state(spec.script.path)
    return None


def _is_edited(request: PlanRequest) -> bool:
    script, origin = request.spec.script, request.origin
    return bool(script and origin and script.content != origin.submission.script)
