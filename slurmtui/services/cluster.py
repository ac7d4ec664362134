"""One cluster: its connection, its scheduler, its files, and the runs that its jobs belong to."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.config.hosts import parse_address
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError, Unreachable
from slurmtui.model.command_log import CommandLog
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of, task_ranges
from slurmtui.model.job_identity import fits_closely
from slurmtui.model.launch import listed_command
from slurmtui.model.run import Part, PullState, Run, SubmitState
from slurmtui.model.sweep import SweepTasks
from slurmtui.remote.host import Host
from slurmtui.remote.shell import Startup
from slurmtui.remote.transports import Transports
from slurmtui.schedulers.base import Listing, Scheduler
from slurmtui.schedulers.capabilities import Containers, ForgetsTasks, ObjectStore, PathMap, SupportsExec
from slurmtui.schedulers.registry import create_scheduler
from slurmtui.services.read_only import read_only_files, read_only_scheduler
from slurmtui.services.run_records import RunRecords
from slurmtui.store.cluster_store import ClusterStore, identity_of, place_of
from slurmtui.store.database import Database
from slurmtui.store.runs import ClusterAddress, RunStore
from slurmtui.store.transfers import CopiedFiles

# The scheduler and what reads files are imported at their first use, after the stored jobs show.
if TYPE_CHECKING:
    from slurmtui.remote.files.access import Files
    from slurmtui.remote.files.sftp.files import SftpFiles
    from slurmtui.remote.files.ssh import OtherHostFiles


class RunLookup:
    """Finds the run that a job of one cluster belongs to, and adds what the run knows to its records."""

    def __init__(
        self, store: RunStore, config: ClusterConfig, host: Host, scheduler: Callable[[], Scheduler]
    ) -> None:
        self.store = store
        self.address = ClusterAddress(identity_of(config), place_of(config))
        self.records = RunRecords(
            host, store, self.address, read_only=config.read_only or config.is_a_service
        )
        self._scheduler = scheduler
        self._sweeps: dict[str, SweepTasks] = {}
        """Each part's sweep tasks, by its tag. Cached, as a record that did not change must stay equal."""
        self.lookup_failed_at: dict[str, float] = {}
        """When the scheduler last could not say what an interrupted submit made, by the submit's tag."""
        self._tags: dict[tuple[str, int | None], str] = {}

    async def parts_by_id(self, job_ids: Collection[str]) -> dict[str, list[Part]]:
        """Returns all the parts that ever had each job id, the oldest first."""
        found: dict[str, list[Part]] = {}
        for part in await self.store.parts_with_ids(self.address, job_ids):
            if part.sent is SubmitState.ACCEPTED:
                found.setdefault(part.job_id, []).append(part)
        return found

    async def parts_of(self, jobs: Sequence[Job]) -> list[Part | None]:
        by_id = await self.parts_by_id({parent_id_of(job.id) for job in jobs})
        return [_part_that_made(by_id.get(parent_id_of(job.id), ()), job) for job in jobs]

    async def run_of(self, job: Job) -> tuple[Run, Part] | None:
        (part,) = await self.parts_of([job])
        run = part and (await self.store.runs([part.run])).get(part.run)
        return (run, part) if run and part else None

    async def pull_again(self, jobs: Sequence[Job]) -> None:
        """Marks the results of requeued jobs to be pulled again, if they have been pulled already."""
        pulled = {
            part.tag: replace(part, pull=PullState.TO_PULL)
            for part in await self.parts_of(jobs)
            if part and part.pull in (PullState.DONE, PullState.INCOMPLETE) and not part.cleaned_up
        }
        if pulled:
            await self.store.save(*pulled.values())

    async def with_runs(self, jobs: list[Job], *, may_ask: bool = True) -> list[Job]:
        """Returns the records with their runs, tags and sweep parameters.

        With `may_ask`, it may ask the scheduler whether a job that has the id of one of our runs is ours.
        """
        parent_ids: set[str] = set()
        async for batch in in_batches(jobs):
            parent_ids.update(parent_id_of(job.id) for job in batch)
        await self.records.read(jobs, parent_ids)
        if not (by_id := await self.parts_by_id(parent_ids)):
            return jobs
        runs = await self.store.runs({part.run for parts in by_id.values() for part in parts if part.share})
        tags = await self._tags_of_uncertain(jobs, by_id) if may_ask else {}
        done: list[Job] = []
        async for batch in in_batches(jobs):
            for job in batch:
                if parts := by_id.get(parent_id := parent_id_of(job.id)):
                    if parent_id in tags and _is_uncertain(parts, job):
                        job = replace(job, tag=tags[parent_id])
                    if part := _part_that_made(parts, job):
                        job = self._with_run(job, part, runs.get(part.run))
                done.append(job)
        return done

    async def _tags_of_uncertain(self, jobs: Sequence[Job], by_id: dict[str, list[Part]]) -> dict[str, str]:
        """Returns the tags of jobs that may be ours, by parent id.

        One query serves an array's requeued tasks.
        """
        newest: dict[str, Job] = {}
        async for batch in in_batches(jobs):
            for job in batch:
                if (parts := by_id.get(parent_id := parent_id_of(job.id))) and _is_uncertain(parts, job):
                    newest[parent_id] = max(
                        newest.get(parent_id, job), job, key=lambda record: record.submit or 0
                    )
        if not newest or not isinstance(scheduler := self._scheduler(), ForgetsTasks):
            return {}
        for parent_id, job in newest.items():
            with suppress(Unreachable):
                if (parent_id, job.submit) not in self._tags and (
                    tag := await scheduler.tag_of(job)
                ) is not None:
                    self._tags[parent_id, job.submit] = tag
        keys = ((parent_id, job.submit) for parent_id, job in newest.items())
        return {key[0]: self._tags[key] for key in keys if key in self._tags}

    def _with_run(self, job: Job, part: Part, run: Run | None) -> Job:
        has_lost_tag = not job.tag and part.job_tag and fits_closely(job, part.sent_between)
        tag, command = part.job_tag if has_lost_tag else job.tag, listed_command(part.command)
        job = replace(
            job, run=sys.intern(part.run), tag=tag, command=sys.intern(command) if command else job.command
        )
        if not (run and run.sweep and part.share and (indexes := task_ranges(job.id))):
            return job
        if not (sweep := self._sweeps.get(part.tag)):
            sweep = self._sweeps[part.tag] = SweepTasks(run.sweep, part.share)
        parameters = sweep.values_of(indexes[0].start) if job.task_count == 1 else None
        return replace(job, sweep=sweep, parameters=parameters)


def _part_that_made(parts: Sequence[Part], job: Job) -> Part | None:
    makers = [part for part in reversed(parts) if part.made(job)]
    return next((part for part in makers if fits_closely(job, part.sent_between)), next(iter(makers), None))


def _is_uncertain(parts: Sequence[Part], job: Job) -> bool:
    """Whether the job is later than a submit of ours with its id: either a requeue of that, or a new job."""
    if job.tag is not None or any(fits_closely(job, part.sent_between) for part in parts):
        return False
    return any(part.sent_between[1] < (job.submit or 0) for part in parts)


class Cluster:
    """A cluster's host, scheduler, files and stored jobs."""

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
        self.store = ClusterStore(database or Database(None), name, config)
        self.after_connect: Callable[[Cluster], Awaitable[None]] | None = None
        self.written = CopiedFiles(database.path.parent if database and database.path else None)
        self.likely_meant: str | None = None
        """The configured cluster that this name may be a typing mistake for."""
        self.local = config.host is None
        transport = transports.create(name, config)
        # On this machine the user's environment is already ours.
        startup = Startup(config.login_shell and (not self.local or bool(config.setup)), config.setup)
        self.host = Host(name, transport, startup, log, local=self.local)
        self.host.while_shell_starts = self._load_scheduler
        self.runs = RunLookup(runs or RunStore(None), config, self.host, lambda: self.scheduler)
        self._transport = transport
        self._sftp: SftpFiles | None = None
        self._other_files = _files_host(name, config, transports, log)

    @cached_property
    def scheduler(self) -> Scheduler:
        scheduler = create_scheduler(self.config, self.host)
        return (
            read_only_scheduler(scheduler, self.refuse_if_read_only) if self.config.read_only else scheduler
        )

    def _load_scheduler(self) -> None:
        # Its first use reports why it cannot be loaded.
        with suppress(SlurmtuiError):
            _ = self.scheduler

    @cached_property
    def host_files(self) -> "Files":
        """The files as the scheduler's host sees them, which `files` may not."""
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
        """The map from jobs' paths to the host's, or None where they are the same."""
        containers = self.containers
        return containers.path_map(self._storage) if containers else None

    @cached_property
    def files(self) -> "Files":
        """The cluster's files, by the paths that its jobs use."""
        return self._guarded(self.path_map.files) if self.path_map else self._storage

    @property
    def object_store(self) -> ObjectStore | None:
        if not isinstance(objects := self.path_map, ObjectStore):
            return None
        return read_only_scheduler(objects, self.refuse_if_read_only) if self.config.read_only else objects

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
    def can_enter_jobs(self) -> bool:
        return isinstance(self.scheduler, SupportsExec)

    @property
    def start_folder(self) -> str:
        """The folder of `files` to start in, where no job says where to look."""
        containers = self.containers
        return (containers.usual_folder or "/") if containers else self.host.account.start_folder

    @property
    def home(self) -> str | None:
        """The home folder in jobs' paths. None before the first login, and where those are a container's."""
        with suppress(SlurmtuiError):
            return None if self.containers else self.host.account.home
        return None

    def absolute(self, path: str) -> str:
        """Returns the absolute form of a path that the user typed, for `host_files`."""
        return self.host.account.absolute(path)

    def folder_of(self, job: Job) -> str:
        if job.workdir is None:
            if self.path_map:
                raise self.path_map.no_workdir(job)
            raise NotFound(f"The working directory of {job.ref} is not known")
        return job.workdir

    @property
    def writable_host(self) -> Host:
        """The host, for a command that changes something on it. A read-only cluster raises."""
        self.refuse_if_read_only()
        return self.host

    async def shell_for(self, path: str) -> tuple[Host, str]:
        """Returns a host whose commands can change this path of a job's, and the path on that host."""
        host = self.writable_host
        if not self.path_map:
            return host, path
        if self._other_files:
            await self._other_files.prepare()
        return self._other_files.host if self._other_files else host, self.path_map.stored_at(path)

    def expect_transfer(self, shells: int) -> None:
        """Has the shells for a transfer start together at the login, which saves their round trips later."""
        if shells > 1 and not self.local:
            (self._other_files.host if self._other_files else self.host).reserve(shells)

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

    async def connect_all(self) -> list[Host]:
        """Logs in to its files host too, which otherwise waits until a file is needed. Returns the hosts."""
        await self.connect()
        if self._other_files:
            await self._other_files.prepare()
        return self.hosts

    async def borrow_logins(self) -> None:
        """Connects to those of its hosts to which another slurmtui is logged in."""
        await asyncio.gather(*(host.borrow() for host in self.hosts))

    @property
    def hosts(self) -> list[Host]:
        return [self.host, *([self._other_files.host] if self._other_files else [])]

    async def list_jobs(self) -> Listing:
        await self.runs.records.prefetch()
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


def cluster_of(part: Part, among: Sequence[Cluster]) -> Cluster | None:
    """Returns the cluster that a part of a run went to, also after a rename or an edit of its `setup`."""
    matches = [
        cluster
        for cluster in among
        if cluster.runs.address.identity == part.identity
        or (cluster.runs.address.place, cluster.name) == (part.place, part.cluster)
    ]
    return next((cluster for cluster in matches if cluster.name == part.cluster), next(iter(matches), None))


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
