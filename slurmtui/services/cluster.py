"""One cluster: its connection, its scheduler and its files."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.config.hosts import parse_address
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, NotFound, Unreachable
from slurmtui.model.command_log import CommandLog
from slurmtui.model.job import Job
from slurmtui.remote.host import Host
from slurmtui.remote.shell import Startup
from slurmtui.remote.transports import Transports
from slurmtui.schedulers.base import Listing, Scheduler
from slurmtui.schedulers.capabilities import Containers, PathMap
from slurmtui.schedulers.registry import create_scheduler
from slurmtui.services.read_only import read_only_files, read_only_scheduler
from slurmtui.services.runs.lookup import RunLookup
from slurmtui.store.database import Database
from slurmtui.store.job_cache import Memory
from slurmtui.store.runs import RunStore
from slurmtui.store.transfers import CopiedFiles

# The scheduler and what reads files are imported at their first use, after the remembered jobs show.
if TYPE_CHECKING:
    from slurmtui.remote.files.access import Files
    from slurmtui.remote.files.sftp.files import SftpFiles
    from slurmtui.remote.files.ssh import OtherHostFiles


class Cluster:
    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        transports: Transports,
        log: CommandLog,
        database: Database | None = None,
        runs: RunStore | None = None,
    ) -> None:
        self.name = name
        self.config = config
        self.memory = Memory(database or Database(None), name, config)
        self.runs = RunLookup(runs or RunStore(None), config, lambda: self.scheduler)
        self.after_connect: Callable[[Cluster], Awaitable[None]] | None = None
        self.written = CopiedFiles(database.path.parent if database and database.path else None)
        self.likely_meant: str | None = None
        """The configured cluster that this name may be a typing mistake for."""
        self.local = config.host is None
        transport = transports.create(name, config)
        # On this machine the user's environment is already ours.
        startup = Startup(config.login_shell and (not self.local or bool(config.setup)), config.setup)
        self.host = Host(name, transport, startup, log, local=self.local)
        self._transport = transport
        self._sftp: SftpFiles | None = None
        self._other_files = _files_host(name, config, transports, log)

    @cached_property
    def scheduler(self) -> Scheduler:
        scheduler = create_scheduler(self.config, self.host)
        return (
            read_only_scheduler(scheduler, self.refuse_if_read_only) if self.config.read_only else scheduler
        )

    @cached_property
    def host_files(self) -> "Files":
        """As the scheduler sees them, which `files` may not."""
        from slurmtui.remote.files.local import LocalFiles
        from slurmtui.remote.files.sftp.files import SftpFiles
        from slurmtui.remote.files.shell import ShellFiles
        from slurmtui.remote.files.ssh import ChosenFiles

        if self.local:
            return self._guarded(LocalFiles(self.name))
        self._sftp = SftpFiles(self.name, self._transport)
        return self._guarded(ChosenFiles(ShellFiles(self.host), self._sftp))

    @cached_property
    def path_map(self) -> PathMap | None:
        """None where jobs see the same paths as the host."""
        containers = self.containers
        return containers.path_map(self._storage) if containers else None

    @cached_property
    def files(self) -> "Files":
        """By the paths that its jobs use."""
        return self.path_map.files if self.path_map else self._storage

    @property
    def _storage(self) -> "Files":
        return self._guarded(self._other_files) if self._other_files else self.host_files

    @property
    def connected(self) -> bool:
        return self.host.connected

    @property
    def containers(self) -> Containers | None:
        return self.scheduler if isinstance(self.scheduler, Containers) else None

    @property
    def start_folder(self) -> str:
        """For `files`, where no job says where to look."""
        containers = self.containers
        return (containers.usual_folder or "/") if containers else self.host.account.start_folder

    def absolute(self, path: str) -> str:
        """Returns the whole form of a path that the user typed, for `host_files`."""
        return self.host.account.absolute(path)

    def folder_of(self, job: Job) -> str:
        if job.workdir is None:
            if self.path_map:
                raise self.path_map.no_workdir(job)
            raise NotFound(f"The working directory of {job.ref} is not known")
        return job.workdir

    async def shell_for(self, path: str) -> tuple[Host, str]:
        """Returns a host whose commands can change this path of a job's, and what they call it."""
        self.refuse_if_read_only()
        if not self.path_map:
            return self.host, path
        if self._other_files:
            await self._other_files.prepare()
        return self._other_files.host if self._other_files else self.host, self.path_map.stored_at(path)

    async def connect(self) -> None:
        """Logs in if need be. `remote/reconnect.py` says when that may prompt."""
        if self._other_files:
            self._other_files.expect_use()
        try:
            await self.host.connect()
        except Unreachable as error:
            if self.likely_meant:
                error.hint = f'Did you mean the cluster "{self.likely_meant}"?'
            raise
        if self.after_connect:
            await self.after_connect(self)

    async def list_jobs(self) -> Listing:
        listing = await self.scheduler.list_jobs()
        return Listing(await self.runs.with_runs(listing.jobs, may_ask=False), listing.notes)

    def _guarded(self, files: "Files") -> "Files":
        return read_only_files(files, self.refuse_if_read_only) if self.config.read_only else files

    def refuse_if_read_only(self) -> None:
        """Raises what a write through `scheduler` or `files` would.

        Call it to spare the user a login or a dialog, and before a command on `host` that changes anything.
        """
        if self.config.read_only:
            raise ActionFailed(
                f"{self.name} is read-only", hint="To change jobs there, remove read_only from its config."
            )

    async def close(self) -> None:
        await asyncio.gather(self.host.close(), *([self._other_files.close()] if self._other_files else []))
        if self._sftp:
            await self._sftp.close()


def _files_host(
    name: str, config: ClusterConfig, transports: Transports, log: CommandLog
) -> "OtherHostFiles | None":
    if config.files_host is None:
        return None
    from slurmtui.remote.files.sftp.files import SftpFiles
    from slurmtui.remote.files.ssh import OtherHostFiles

    name = f"{name}'s files host"
    login_user = config.user or (parse_address(config.host).user if config.host else None)
    user = parse_address(config.files_host).user or login_user
    transport = transports.create(name, replace(config, host=config.files_host, user=user, port=None))
    return OtherHostFiles(Host(name, transport, Startup(), log), SftpFiles(name, transport))
