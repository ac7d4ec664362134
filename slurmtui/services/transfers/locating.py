"""Finds a job's working directory, and paths in it. Most of what that takes is imported late."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_plain_number, split_cluster
from slurmtui.schedulers.capabilities import FindsFolders
from slurmtui.services.cluster import Cluster
from slurmtui.services.workspace import Workspace


class WholeHome(UsageError):
    """All of a home folder would be downloaded, and the person has not said that they mean it."""

    def __init__(self, job: Job) -> None:
        super().__init__(
            f"The working directory of {job.ref} holds your whole home folder, .ssh and its keys too",
            f"It is {job.workdir}",
            f'Name the paths. A dot means all of it: `get {job.ref} .`, or download(".") in Python.',
        )


async def locate_job(workspace: Workspace, reference: str) -> tuple[Cluster, Job]:
    """Only its id and its folder are sure to be filled in. All of it takes `find_job` three round trips."""
    name, job_id = split_cluster(reference)
    if name or len(workspace.clusters) == 1:
        cluster = workspace.cluster(name) if name else workspace.clusters[0]
        if is_plain_number(job_id):
            await cluster.connect()
            scheduler = cluster.scheduler
            if isinstance(scheduler, FindsFolders) and (folder := await scheduler.find_folder(job_id)):
                return cluster, Job(
                    cluster=cluster.name, id=job_id, name="", state=State.UNKNOWN, workdir=folder
                )
    from slurmtui.services.jobs.lookup import find_job

    target = await find_job(workspace, reference)
    return target.cluster, target.summary


async def locate_sources(cluster: Cluster, job: Job, paths: Sequence[str]) -> list[str]:
    """Paths or globs in its working directory. With none, that folder itself, unless it is `WholeHome`."""
    from slurmtui.services.files import path_in_workdir
    from slurmtui.services.transfers.globs import expand_remote

    if not paths and await holds_home(cluster, job):
        raise WholeHome(job)
    sources = []
    for path in paths or ["."]:
        sources += await expand_remote(cluster, path_in_workdir(cluster, job, path), job.workdir)
    return sources


async def holds_home(cluster: Cluster, job: Job) -> bool:
    """Whether its working directory is the home folder or above it, with links followed."""
    folder = cluster.folder_of(job)
    await cluster.connect()
    if plainly_holds_home(cluster, job):
        return True
    # A folder that cannot be entered gives nothing away, and the download says why.
    with suppress(ActionFailed, NotFound):
        if cluster.path_map:
            # Nothing tells whose home a container's folder is.
            await cluster.files.stat(posixpath.join(folder, ".ssh"))
            return True
        writer = await cluster.files.writer()
        return _holds(await writer.real_path(folder), await writer.real_path(cluster.host.account.home))
    return False


def plainly_holds_home(cluster: Cluster, job: Job) -> bool:
    """By the names alone, which takes no round trip."""
    if cluster.path_map or job.workdir is None or not cluster.host.connected:
        return False
    with suppress(SlurmtuiError):
        return _holds(job.workdir, cluster.host.account.home)
    return False


def _holds(folder: str, home: str) -> bool:
    return PurePosixPath(posixpath.normpath(home)).is_relative_to(posixpath.normpath(folder))
