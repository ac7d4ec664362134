"""The clusters that one run of the program works with."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from slurmtui.base.text import closest
from slurmtui.config.hosts import parse_address
from slurmtui.config.load import load_file, to_config
from slurmtui.config.paths import state_folder
from slurmtui.config.schema import ClusterConfig, Config
from slurmtui.errors import UsageError
from slurmtui.model.command_log import CommandLog
from slurmtui.model.question import Prompter
from slurmtui.remote.transports import Transports
from slurmtui.schedulers.registry import SCHEDULERS, has_local_slurm
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import LOCAL_CLUSTER, THIS_MACHINE
from slurmtui.services.notes import Notes
from slurmtui.store.database import Database
from slurmtui.store.runs import RunStore


def load_config(path: Path) -> Config:
    """Returns the config in a file, with the keys that schedulers declare."""
    return load_file(path, SCHEDULERS)


def config_from_table(path: Path, table: dict[str, object]) -> Config:
    """Returns the config in a table made in code. Only its keys' names and types are checked."""
    return to_config(path, table, SCHEDULERS)


class Workspace:
    """The config, clusters and local stores.

    It connects to nothing until asked. Leaving it as a context closes every connection.
    """

    def __init__(
        self,
        config: Config,
        config_path: Path,
        prompter: Prompter,
        picked: Sequence[str] = (),
        *,
        remember: bool = True,
    ) -> None:
        self.config = config
        self.config_path = config_path
        self.command_log = CommandLog()
        self.transports = Transports(prompter, lambda text: self.warn(text), may_share=remember)
        self.state_folder = state_folder() if remember else None
        self.database = Database(self.state_folder)
        self.runs = RunStore(self.state_folder)
        self.warn: Callable[[str], None] = lambda _: None
        """Shows the user a warning. Each front end sets it."""
        self._adopted: set[Cluster] = set()
        self._opened: dict[str, Cluster] = {}
        self.run_notes = Notes(self.state_folder, self._opened)
        names = picked or list(config.clusters) or ([LOCAL_CLUSTER] if has_local_slurm() else [])
        self.clusters = list(dict.fromkeys(self.cluster(name) for name in names))

    def cluster(self, name: str) -> Cluster:
        """Returns a configured cluster, else this machine for `local`, else an ssh alias or address."""
        ignoring_case = (known for known in self.config.clusters if known.lower() == name.lower())
        name = name if name in self.config.clusters else next(ignoring_case, name)
        if name not in self._opened:
            self._opened[name] = Cluster(
                name, self._config_of(name), self.transports, self.command_log, self.database, self.runs
            )
            self._take_in(self._opened[name])
            if name not in self.config.clusters:
                self._opened[name].likely_meant = closest(name, self.config.clusters)
        return self._opened[name]

    def add(self, cluster: Cluster) -> None:
        """Adds a cluster that has just been saved to the config file."""
        self.config = replace(self.config, clusters=self.config.clusters | {cluster.name: cluster.config})
        self._opened[cluster.name] = cluster
        self._take_in(cluster)
        if cluster not in self.clusters:
            self.clusters.append(cluster)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings about the stores on this machine."""
        return tuple(
            dict.fromkeys(self.database.notes + self.runs.notes + self.run_notes.store.database.notes)
        )

    @cached_property
    def this_machine(self) -> Cluster:
        """This machine as a cluster, used only for its files."""
        return Cluster(THIS_MACHINE, ClusterConfig(), self.transports, self.command_log)

    def require_clusters(self) -> list[Cluster]:
        if not self.clusters:
            from slurmtui.config.save import without_a_scheduler

            raise UsageError(
                "No cluster is configured",
                hint="Name one with -c, as an ssh alias or user@host, "
                f"or run `slurmtui` to add one to {self.config_path}.\n"
                + without_a_scheduler(LOCAL_CLUSTER, None),
            )
        return self.clusters

    async def close(self) -> None:
        await asyncio.gather(
            self.database.close(),
            self.runs.database.close(),
            self.run_notes.store.database.close(),
            *(cluster.close() for cluster in self._opened.values()),
        )
        await self.transports.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _take_in(self, cluster: Cluster) -> None:
        cluster.after_connect = self._resolve_interrupted
        cluster.runs.records.notes = self.run_notes.store

    async def _resolve_interrupted(self, cluster: Cluster) -> None:
        if cluster not in self._adopted:
            self._adopted.add(cluster)
            await self.runs.adopt(cluster.runs.address, cluster.name)
        if unresolved := await self.runs.unresolved_parts():
            from slurmtui.services.run_progress import resolve_interrupted

            await resolve_interrupted(cluster, unresolved, self.warn)

    def _config_of(self, name: str) -> ClusterConfig:
        if name in self.config.clusters:
            return self.config.clusters[name]
        if name == LOCAL_CLUSTER:
            return ClusterConfig()
        parse_address(name)
        return ClusterConfig(host=name)
