"""Adding a cluster: suggests hosts, then tests one any number of times and saves it, all on one login."""

import asyncio
import itertools
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.config.hosts import parse_address, read_ssh_hosts
from slurmtui.config.save import check_new_name, save_cluster
from slurmtui.config.schema import ClusterConfig, Config
from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.remote.transport import Channel, Stream, Transport, Window
from slurmtui.remote.transports import Transports
from slurmtui.schedulers.registry import DETECTION_ORDER, SCHEDULERS, detect_scheduler
from slurmtui.services.cluster import Cluster
from slurmtui.services.doctor import CheckStep, Report, check_connection, check_scheduler, failed
from slurmtui.services.local import LOCAL_CLUSTER, THIS_MACHINE
from slurmtui.services.workspace import Workspace

SCHEDULER_NAMES = tuple(name for name, declared in SCHEDULERS.items() if not declared.service)
"""Those that run on a host."""
NOT_DETECTED = tuple(name for name in SCHEDULER_NAMES if name not in DETECTION_ORDER)


class ClusterProbe:
    """A cluster that is being added: tests its config, and saves it."""

    def __init__(self, workspace: Workspace, host: str | None) -> None:
        """`host` is None for this machine. Raises UsageError if it is not an address."""
        self.config = ClusterConfig(host=host)
        """The config that was tested last, and would be saved."""
        self.suggested_name = _free_name(workspace, host)
        self.found_none = False
        """Whether detection found no scheduler."""
        self.startup_output = ""
        self._workspace = workspace
        self._transport = workspace.transports.create(host or LOCAL_CLUSTER, self.config)
        self._cluster_owns_transport = False

    async def test(self, report: Report, setup: str = "", scheduler: str | None = None) -> bool:
        """Returns whether commands run on the host. The scheduler is detected unless one is given."""
        self.config = replace(self.config, setup=setup or None, scheduler=scheduler or self.config.scheduler)
        self.found_none = False
        cluster = self._cluster(self.suggested_name, _BorrowedTransport(self._transport))
        try:
            if not await check_connection(cluster, report):
                return False
            self.startup_output = cluster.host.startup_output
            if scheduler is None:
                try:
                    found, cluster.scheduler = await detect_scheduler(cluster.host)
                except SlurmtuiError as error:
                    report(failed(CheckStep.SCHEDULER, error))
                    return True
                self.config = replace(self.config, scheduler=found)
                self.found_none = found == DETECTION_ORDER[-1]
            await check_scheduler(cluster, report)
            return True
        finally:
            await cluster.close()

    async def save(self, name: str) -> Cluster:
        """Writes the config file, and puts the cluster in the workspace on the connection that is open."""
        workspace = self._workspace
        # A cluster that was opened with -c is saved under its own name, and keeps running.
        same = [shown for shown in workspace.clusters if (shown.name, shown.config) == (name, self.config)]
        check_new_name(name, (other.name for other in workspace.clusters if other not in same))
        await asyncio.to_thread(save_cluster, workspace.config_path, name, self.config, SCHEDULERS)
        cluster = same[0] if same else self._cluster(name, self._transport)
        self._cluster_owns_transport = not same
        workspace.add(cluster)
        return cluster

    async def close(self) -> None:
        if not self._cluster_owns_transport:
            await self._transport.close()

    def _cluster(self, name: str, transport: Transport) -> Cluster:
        return Cluster(
            name,
            self.config,
            _ExistingTransport(transport),
            self._workspace.command_log,
            self._workspace.database,
            self._workspace.runs,
        )


def _free_name(workspace: Workspace, host: str | None) -> str:
    name = LOCAL_CLUSTER if host is None else parse_address(host).host
    if re.fullmatch(r"[0-9.]+|.*:.*", name):
        name = "cluster"
    elif name.count(".") > 1:
        # login2.frontier.example.org is known as frontier.
        name = re.sub(r"^(?:login|ssh|submit)[-0-9]*\.", "", name).partition(".")[0]
    name = re.sub(r"[^\w.-]", "-", name)
    taken = {known.lower() for known in workspace.config.clusters}
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(free for free in names if free.lower() not in taken)


class _ExistingTransport(Transports):
    """Gives a cluster a transport that exists already."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, config: ClusterConfig) -> Transport:
        return self._transport


class _BorrowedTransport:
    """A transport that outlives its borrower: a new `setup` needs new shells, but no new login."""

    needs_traffic = False
    shared = None

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def connected(self) -> bool:
        return self._transport.connected

    @property
    def fault(self) -> ConnectionLost | None:
        return self._transport.fault

    async def connect(self, *, may_ask: bool) -> None:
        await self._transport.connect(may_ask=may_ask)

    async def borrow(self) -> bool:
        return await self._transport.borrow()

    async def wait_lost(self) -> None:
        await self._transport.wait_lost()

    async def open(self, command_line: str, window: Window | None = None) -> Channel:
        return await self._transport.open(command_line, window)

    async def dial(self, address: str, port: int) -> Stream:
        return await self._transport.dial(address, port)

    async def open_subsystem(self, name: str) -> Channel:
        return await self._transport.open_subsystem(name)

    async def close(self) -> None:
        pass


class HostSuggestion(Struct, frozen=True):
    """A machine that a new cluster could be on."""

    host: str | None
    """None for this machine."""
    hostname: str = ""
    note: str = ""

    @property
    def label(self) -> str:
        return self.host or THIS_MACHINE


async def known_hosts(config: Config) -> list[HostSuggestion]:
    """Returns the hosts in the user's ssh config, and then this machine."""
    added = {cluster.host: f"added as {name}" for name, cluster in config.clusters.items()}
    hosts = await asyncio.to_thread(read_ssh_hosts)
    return [
        *(HostSuggestion(host.alias, host.hostname, added.get(host.alias, "")) for host in hosts),
        HostSuggestion(None, note=added.get(None, "no SSH")),
    ]


def matching_hosts(known: Sequence[HostSuggestion], typed: str) -> list[HostSuggestion]:
    """Returns the hosts that match, the best first, and last the typed text itself as an address."""
    typed = typed.strip().removeprefix("ssh ").strip()
    if not typed:
        return list(known)
    wanted = typed.lower()

    def name(suggestion: HostSuggestion) -> str:
        return (suggestion.host or LOCAL_CLUSTER).lower()

    found = [
        suggestion
        for suggestion in known
        if wanted in f"{name(suggestion)} {suggestion.label} {suggestion.hostname}".lower()
    ]
    found.sort(key=lambda suggestion: (name(suggestion) != wanted, not name(suggestion).startswith(wanted)))
    return (
        found
        if any(suggestion.host == typed for suggestion in found)
        else [*found, HostSuggestion(typed, note="as typed")]
    )
