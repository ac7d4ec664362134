"""The files of jobs that run in containers: their volumes, where those are stored, and their relayed logs."""

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.mapped import MappedFiles, MappedWriter, moved
from slurmtui.remote.files.writing import Writer
from slurmtui.schedulers.capabilities import RELAYED_LOGS, RelaysLogs
from slurmtui.schedulers.scheduler import Scheduler
from slurmtui.services.local import THIS_MACHINE

HOW_TO_REACH_FILES = (
    'In the cluster\'s config, set files_host = "me@proxy:2222" to an SSH host that has the volume, and '
    'files_paths = { "/data" = "/export/me" } from its path in the pod to its path there.'
)


class Volumes:
    def __init__(self, name: str, config: ClusterConfig, scheduler: Scheduler, storage: Files) -> None:
        self._name = name
        self._scheduler = scheduler
        self._storage = storage
        self._copies = LocalFiles(THIS_MACHINE)
        self._paths = config.files_paths or ({"/": "/"} if config.files_host else {})
        self.files: Files = MappedFiles(self._to_read, self._to_write)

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

    def _no_storage(self) -> ActionFailed:
        return ActionFailed(f"The files of {self._name} need a files host", hint=HOW_TO_REACH_FILES)

    async def _to_read(self, path: str) -> tuple[Files, str]:
        if path.startswith(f"{RELAYED_LOGS}/") and isinstance(self._scheduler, RelaysLogs):
            return self._copies, str(await self._scheduler.copy_of_log(path))
        return self._storage, self.stored_at(path)

    async def _to_write(self) -> Writer:
        if not self._paths:
            raise self._no_storage()
        return MappedWriter(await self._storage.writer(), self._paths, self.stored_at)
