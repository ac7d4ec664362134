"""Where a submit comes from, as its parts record it: the command, and the commit of the code."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from slurmtui.model.launch import GitState, submitted_command
from slurmtui.services.submit.plan import PlannedPart, PlanRequest


def command_of(request: PlanRequest, planned: PlannedPart) -> str:
    """Returns the job file's command, or else the script with its arguments."""
    origin = request.origin
    if origin and origin.part and planned.submission.is_from_job_file and not _is_edited(request):
        return request.spec.command or origin.part.command or submitted_command(planned.submission)
    return request.spec.command or submitted_command(planned.submission)


async def git_of(request: PlanRequest, planned: PlannedPart) -> GitState | None:
    """Returns the state of the repository on this machine that the code, or else the script, comes from."""
    from slurmtui.services.runs.git import git_state

    spec, origin, is_here = request.spec, request.origin, planned.cluster.local
    if spec.code:
        return await asyncio.to_thread(git_state, Path(spec.code), is_uploaded=True)
    if origin:
        before = origin.part.git if origin.part else None
        if not before or planned.submission.workdir != origin.submission.workdir:
            return None
        if not before.runs_in_place:
            return replace(before, dirty=True) if _is_edited(request) else before
        paths = [before.path]
    else:
        paths = [spec.script.path] if spec.script and (is_here or not spec.script.on_cluster) else []
        paths += [planned.submission.workdir] if is_here and not planned.cluster.containers else []
    for path in paths:
        if state := await asyncio.to_thread(git_state, Path(path).absolute(), is_uploaded=False):
            return replace(state, runs_in_place=is_here)
    return None


def _is_edited(request: PlanRequest) -> bool:
    script, origin = request.spec.script, request.origin
    return bool(script and origin and script.content != origin.submission.script)
