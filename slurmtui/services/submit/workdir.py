"""Chooses and checks the folder that a job runs in."""

import posixpath
from pathlib import Path, PurePosixPath

from slurmtui.errors import (
    NotFound,
    NoWorkdir,
    WrongWorkdir,
)
from slurmtui.model.files import FileKind
from slurmtui.model.run import Part
from slurmtui.model.spec import file_safe
from slurmtui.model.submission import Submission
from slurmtui.remote.files.access import Files
from slurmtui.services.cluster import Cluster
from slurmtui.services.submit.request import PlanRequest

_RUNS = "slurmtui-runs"


class MissingWorkdir(NoWorkdir):
    """The working directory that was asked for does not exist, and could be created."""

    def __init__(self, cluster: Cluster, path: str, error: NotFound) -> None:
        super().__init__(error.title, error.detail, "Create the working directory first, or choose another.")
        self.cluster = cluster
        self.path = path


def refuse_if_cleaned_up(part: Part | None) -> None:
    if part and part.cleaned_up:
        raise NoWorkdir(
            f"The code of {part.ref} has been cleaned up from {part.workdir}",
            hint="Submit its job file again.",
        )


async def checked_folder(cluster: Cluster, folder: str) -> str:
    """Returns the absolute path of a working directory, and raises if it is missing.

    Slurm would accept a folder that is not there, and run the job in /tmp.
    """
    path = _absolute(cluster, folder)
    if (files := job_files(cluster, path)) is None:
        return path
    try:
        entry = await files.stat(path)
    except NotFound as error:
        raise MissingWorkdir(cluster, path, error) from None
    if entry.kind is not FileKind.FOLDER:
        raise WrongWorkdir(
            f"{path} on {cluster.name} is not a folder", hint="Choose another working directory."
        )
    return path


def _absolute(cluster: Cluster, folder: str) -> str:
    if not cluster.containers:
        return cluster.absolute(folder)
    usual = cluster.containers.usual_folder
    if folder.startswith("~") or (folder and not usual and not folder.startswith("/")):
        raise WrongWorkdir(
            f"{folder} is not a path in a container",
            hint="Give an absolute path, such as /data/run.",
        )
    return posixpath.normpath(posixpath.join(usual or "", folder)) if folder or usual else ""


def job_files(cluster: Cluster, folder: str) -> Files | None:
    """Returns the files through which the folder can be seen, or None if only the job will see it."""
    if not cluster.path_map:
        return cluster.host_files
    return cluster.files if folder and cluster.path_map.reaches(folder) else None


def gets_new_folder(cluster: Cluster) -> bool:
    """Whether a submit that names no folder gets one of its own, even without code."""
    return bool(cluster.containers and cluster.containers.copies_folder)


def runs_folder(cluster: Cluster) -> str:
    """Returns the folder in which submits get their own."""
    return posixpath.join(cluster.start_folder, _RUNS) if cluster.path_map else f"~/{_RUNS}"


async def workdir_for(cluster: Cluster, request: PlanRequest, file_name: str, usual_folder: str) -> str:
    spec, path_map = request.spec, cluster.path_map
    if spec.code or (gets_new_folder(cluster) and not spec.workdir):
        name = file_safe(f"{spec.name or Path(file_name).stem}-{cluster.name}")
        parent, origin = _absolute(cluster, spec.workdir or runs_folder(cluster)), request.origin
        if origin and origin.source.code and parent == origin.submission.workdir:
            # Beside the snapshot that it takes the place of, and never in it.
            parent = posixpath.dirname(parent)
        workdir = posixpath.join(parent, f"{name}-{request.tag}")
    elif path_map and not spec.workdir:
        # Unchecked, as that would cost a login to the files host.
        workdir = _absolute(cluster, "")
    else:
        workdir = await checked_folder(cluster, spec.workdir or usual_folder)
    if path_map and (spec.code or spec.pull):
        path_map.stored_at(workdir or "/")
    if not spec.code and (files := job_files(cluster, workdir)):
        for name in dict.fromkeys((*spec.input_files[:1], *spec.input_files[-1:])):
            try:
                await files.stat(posixpath.join(workdir, name))
            except NotFound as error:
                error.hint = "The sweep needs it. Add [code] to upload it, or run in a folder that has it."
                raise
    return workdir


def in_snapshot(cluster: Cluster, submission: Submission) -> tuple[Submission, str]:
    """Returns the submission with an option such as --chdir overruled if it leads out, and the warning."""
    scheduler, snapshot = cluster.scheduler, submission.workdir
    name, folder = scheduler.folder_option(submission) or ("", ".")
    path = PurePosixPath(posixpath.normpath(posixpath.join(snapshot, folder)))
    if not name or (path.is_relative_to(snapshot) and not folder.startswith(("~", "$"))):
        return submission, ""
    warning = f"{name} {folder} is not used, as the job runs in the snapshot of its code"
    return scheduler.with_options(submission, (name, snapshot)), warning
