"""Looking at a job's working directory."""

from slurmtui.model.files import FileEntry, FileKind, by_name
from slurmtui.model.job import Job
from slurmtui.services.cluster import Cluster


def path_in_workdir(cluster: Cluster, job: Job, path: str = ".") -> str:
    return cluster.host.account.absolute(path, cluster.folder_of(job))


async def list_folder(cluster: Cluster, folder: str) -> list[FileEntry]:
    return by_name(await cluster.files.list(folder))


async def list_path(cluster: Cluster, path: str) -> list[FileEntry]:
    """A folder's entries, or the one file."""
    entry = await cluster.files.stat(path)
    return await list_folder(cluster, path) if entry.kind is FileKind.FOLDER else [entry]
