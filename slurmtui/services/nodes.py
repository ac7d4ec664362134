"""Each cluster's free resources: read once for a command or polled for the app, and formatted for both."""

import math
import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, local_time
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.nodes import Amount, Box, FairShare, FreeInPartition, FreeResources, Gpu, NodeOutage, User
from slurmtui.schedulers.capabilities import Nodes
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.schedule import PollSchedule

NOT_SUPPORTED = "nodes are not listed for its scheduler"
# Listing every node is heavier on a controller than listing one user's jobs.
_MIN_INTERVAL = 30
# Slurm works fair share out this often, unless a site says otherwise.
_FAIR_SHARE_INTERVAL = 300


class NodesReport(Struct, frozen=True):
    """One cluster's free resources and fair share. After a failure, `room` is the last answer."""

    cluster: str
    supported: bool = True
    free: FreeResources | None = None
    taken_at: float | None = None
    error: SlurmtuiError | None = None
    shares: Sequence[FairShare] | None = None
    why_no_shares: str | None = None

    @property
    def fair_share(self) -> str:
        if not self.shares:
            return f"fair share unknown: {self.why_no_shares}" if self.why_no_shares else ""
        return "fair share " + ", ".join(
            f"{'unknown' if share.factor is None else format(share.factor, '.2f')} in {share.account}"
            + (f" ({share.partition})" if share.partition else "")
            for share in self.shares
        )

    def as_json(self) -> dict[str, object]:
        free = self.free
        return {
            "cluster": self.cluster,
            "supported": self.supported,
            "error": self.error.title if self.error else None,
            "partitions": [_partition_json(partition) for partition in free.partitions] if free else None,
            "unavailable": [_outage_json(outage) for outage in free.outages] if free else None,
            "box": _box_json(free.box) if free and free.box else None,
            "fair_share": None if self.shares is None else [asdict(share) for share in self.shares],
        }


class Device(Struct, frozen=True):
    """A box's CPUs, or one of its GPUs, as text."""

    label: str
    model: str
    load: str
    memory: str
    users: str
    is_free: bool = False


def devices(box: Box) -> list[Device]:
    load = "" if box.load is None else f"{box.load:.1f}"
    memory = format_memory(box.memory) if box.memory else ""
    return [Device(counted(box.cpus, "CPU"), "", load, memory, _users(box.users)), *map(_gpu, box.gpus)]


def _gpu(gpu: Gpu) -> Device:
    nobody = "none of our tasks" if not gpu.is_checked else "free" if gpu.is_offered else "idle"
    return Device(
        f"GPU {gpu.index}",
        (gpu.name or "").removeprefix("NVIDIA "),
        "" if gpu.utilization is None else f"{gpu.utilization}%",
        format_memory(gpu.memory) if gpu.memory else "",
        (_users(gpu.users) or nobody) + ("" if gpu.is_offered else " (not in gpu_ids)"),
        gpu.is_checked and gpu.is_offered and not gpu.users,
    )


def _users(users: Sequence[User]) -> str:
    """Returns other people first, so that a narrow column keeps them, then our tasks by job."""
    jobs: dict[str, list[User]] = {}
    for user in users:
        if user.job:
            jobs.setdefault(parent_id_of(user.job), []).append(user)
    people = [user.name or "an unknown user" for user in users if not user.job]
    ours = [
        f"{first.job_name} (job {f'{job_id}, {len(more) + 1} tasks' if more else first.job})"
        for job_id, (first, *more) in jobs.items()
    ]
    return ", ".join(people + ours)


def partition_label(partition: FreeInPartition) -> str:
    closed = f" ({partition.closed})" if partition.closed else ""
    return partition.name + ("*" if partition.is_default else "") + closed


def format_amount(amount: Amount) -> str:
    return f"{amount.free}/{amount.total}"


def format_memory(amount: Amount) -> str:
    power = next((power for power in (5, 4, 3) if amount.total >= 10 * 1024**power), 3)
    digits = 0 if amount.total >= 100 * 1024**power else 1
    free, total = (
        f"{size / 1024**power:.{digits}f}" if size else "0" for size in (amount.free, amount.total)
    )
    return f"{free}/{total} {'GTP'[power - 3]}iB"


def format_gpus(kind: str, amount: Amount) -> str:
    return f"{format_amount(amount)} {kind}".rstrip()


def format_limit(partition: FreeInPartition) -> str:
    return format_duration(partition.time_limit) if partition.time_limit else "none"


def _partition_json(partition: FreeInPartition) -> dict[str, object]:
    most = {"cpus": partition.most_cpus, "memory": partition.most_memory, "gpus": partition.most_gpus}
    return {
        "name": partition.name,
        "default": partition.is_default,
        "state": partition.closed or "up",
        "time_limit": partition.time_limit,
        "nodes": asdict(partition.nodes) | {"unavailable": partition.unavailable},
        "cpus": asdict(partition.cpus),
        "memory": asdict(partition.memory),
        "gpus": [{"type": kind or None, **asdict(amount)} for kind, amount in partition.gpus.items()],
        "most_on_one_node": most,
    }


def _box_json(box: Box) -> dict[str, object]:
    def use(device: Box | Gpu) -> dict[str, object]:
        users = [{"user": user.name, "job": user.job} for user in device.users]
        return {"memory": asdict(device.memory) if device.memory else None, "used_by": users}

    gpus = [
        {"index": gpu.index, "name": gpu.name, "utilization": gpu.utilization}
        | use(gpu)
        | {"offered": gpu.is_offered, "checked": gpu.is_checked}
        for gpu in box.gpus
    ]
    return {"cpus": box.cpus, "load": box.load, **use(box), "gpus": gpus}


def _outage_json(outage: NodeOutage) -> dict[str, object]:
    return {
        "nodes": outage.nodes,
        "state": outage.state,
        "reason": outage.reason,
        "since": local_time(outage.since).isoformat() if outage.since else None,
        "partitions": outage.partitions,
    }


class NodesPoller:
    """Polls one cluster's nodes, so that a slow cluster delays no other."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.schedule = PollSchedule(max(_MIN_INTERVAL, cluster.config.min_poll_interval))
        self.report = NodesReport(cluster.name, supported=isinstance(cluster.scheduler, Nodes))
        self._reading = self._hurried = False
        self._shares_at = -math.inf

    @property
    def is_due(self) -> bool:
        """Whether to read now. Never while disconnected: logging in is left to the cluster's poller."""
        ready = self.report.supported and self.cluster.host.connected and not self._reading
        return ready and (self._hurried or self.schedule.delay() == 0)

    def hurry(self) -> None:
        """Makes a read due now, as the user asked."""
        self._hurried, self._shares_at = True, -math.inf

    async def read_if_due(self) -> None:
        if self.is_due:
            self._reading, self._hurried = True, False
            try:
                await self.read()
            finally:
                self._reading = False

    async def read(self) -> NodesReport:
        """Returns a new report.

        It never raises: after a failure, the report has the last answer and the error.
        """
        scheduler = self.cluster.scheduler
        if not isinstance(scheduler, Nodes):
            return self.report
        self.schedule.polling()
        try:
            await self.cluster.connect()
            free = await scheduler.list_nodes()
        except SlurmtuiError as error:
            self.schedule.failed(connected=True)
            self.report = replace(self.report, error=error)
            return self.report
        self.schedule.succeeded()
        self.report = replace(self.report, free=free, taken_at=time.time(), error=None)
        if abs(time.time() - self._shares_at) >= _FAIR_SHARE_INTERVAL:
            self._shares_at = time.time()
            try:
                self.report = replace(self.report, shares=await scheduler.fair_shares(), why_no_shares=None)
            except SlurmtuiError as error:
                self.report = replace(self.report, shares=None, why_no_shares=error.title)
        return self.report
