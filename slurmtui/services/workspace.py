"""The clusters that one run of the program works with."""

import asyncio
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from slurmtui.config.paths import state_folder
from slurmtui.config.schema import ClusterConfig, Config
from slurmtui.errors import UsageError
from slurmtui.model.address import parse_address
from slurmtui.model.command_log import CommandLog
from slurmtui.model.question import Prompter
from slurmtui.model.suggest import closest
from slurmtui.remote.transports import Transports
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import LOCAL_CLUSTER, THIS_MACHINE
from slurmtui.store.database import Database


class Workspace:
    """Connects to nothing until asked. Leaving it as a context closes every connection."""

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
        self.transports = Transports(prompter)
        self.state_folder = state_folder() if remember else None
        self.database = Database(self.state_folder)
        self._opened: dict[str, Cluster] = {}
        names = picked or list(config.clusters) or ([LOCAL_CLUSTER] if shutil.which("sbatch") else [])
        self.clusters = list(dict.fromkeys(self.cluster(name) for name in names))

    def cluster(self, name: str) -> Cluster:
        """A configured cluster, else this machine for `local`, else an ssh alias or address."""
        same_letters = (known for known in self.config.clusters if known.lower() == name.lower())
        name = name if name in self.config.clusters else next(same_letters, name)
        if name not in self._opened:
            self._opened[name] = Cluster(
                name, self._config_of(name), self.transports, self.command_log, self.database
            )
            if name not in self.config.clusters:
                self._opened[name].likely_meant = closest(name, self.config.clusters)
        return self._opened[name]

    def add(self, cluster: Cluster) -> None:
        """Take in a cluster that has just been saved to the config file."""
        self.config = replace(self.config, clusters=self.config.clusters | {cluster.name: cluster.config})
        self._opened[cluster.name] = cluster
        if cluster not in self.clusters:
            self.clusters.append(cluster)

    @cached_property
    def this_machine(self) -> Cluster:
        """For its files alone."""
        return Cluster(THIS_MACHINE, ClusterConfig(), self.transports, self.command_log)

    def require_clusters(self) -> list[Cluster]:
        if not self.clusters:
            raise UsageError(
                "No cluster is configured",
                hint="Name one with -c, as an ssh alias or user@host, "
                f"or run `slurmtui` to add one to {self.config_path}.",
            )
        return self.clusters

    async def close(self) -> None:
        await asyncio.gather(self.database.close(), *(cluster.close() for cluster in self._opened.values()))
        await self.transports.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _config_of(self, name: str) -> ClusterConfig:
        if name in self.config.clusters:
            return self.config.clusters[name]
        if name == LOCAL_CLUSTER:
            return ClusterConfig()
        parse_address(name)
        return ClusterConfig(host=name)
