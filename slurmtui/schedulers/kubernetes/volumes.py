"""A pod's files: where its volumes are stored, and the local copies of its logs."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import Job
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.mapped import MappedFiles, MappedWriter, moved
from slurmtui.remote.files.writing import Writer
from slurmtui.schedulers.capabilities import PathMap

RELAYED_LOGS = "/pod-logs"
"""A virtual folder. What is under it is read from a copy of a pod's log."""
_HOW_TO_REACH = (
    'In the cluster\'s config, set files_host = "me@proxy:2222" to an SSH host that has the volume, and '
    'files_paths = { "/data" = "/export/me" } from its path in the pod to its path there.'
)


class Volumes(PathMap):
    """Maps a path in a pod to the files host, or to the local copy of a log."""

    how_to_reach = _HOW_TO_REACH

    def __init__(
        self,
        name: str,
        paths: Mapping[str, str],
        storage: Files,
        copy_of_log: Callable[[str], Awaitable[Path]],
    ) -> None:
        self._name = name
        self._copy_of_log = copy_of_log
        self._storage = storage
        self._copies = LocalFiles("this machine")
        self._paths = paths
        self.files = MappedFiles(self._to_read, self._to_write)

    def reaches(self, path: str) -> bool:
        return moved(path, self._paths) is not None

    def stored_at(self, path: str) -> str:
        if (stored := moved(path, self._paths)) is not None:
            return stored
        if not self._paths:
            raise self._no_storage()
        raise NotFound(
            f"{path} is only inside the pod",
            f"What can be reached is under {', '.join(self._paths)}.",
            "If it is on a volume, add that to files_paths in the cluster's config.",
        )

    def no_workdir(self, job: Job) -> NotFound:
        return NotFound(
            f"The working directory of {job.ref} is not known",
            "It has no workingDir and mounts no volume.",
            "" if self._paths else _HOW_TO_REACH,
        )

    def _no_storage(self) -> ActionFailed:
        return ActionFailed(f"The files of {self._name} need a files host", hint=_HOW_TO_REACH)

    async def _to_read(self, path: str) -> tuple[Files, str]:
        if path.startswith(f"{RELAYED_LOGS}/"):
            return self._copies, str(await self._copy_of_log(path))
        return self._storage, self.stored_at(path)

    async def _to_write(self) -> Writer:
        if not self._paths:
            raise self._no_storage()
        return MappedWriter(await self._storage.writer(), self._paths, self.stored_at)
