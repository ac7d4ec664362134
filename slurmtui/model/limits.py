"""A cluster's partitions and their limits, and where a request exceeds them."""

from collections.abc import Mapping

from msgspec import Struct

from slurmtui.base.text import counted, suggest
from slurmtui.base.units import format_duration, format_size
from slurmtui.model.spec import Resources


class Partition(Struct, frozen=True, kw_only=True):
    """A partition's limits. CPUs, memory and GPUs are the most that one node has. None is no limit."""

    name: str
    is_default: bool = False
    time: int | None = None
    nodes: int | None = None
    cpus: int | None = None
    memory: int | None = None
    gpus: Mapping[str, int] = {}
    """The GPUs of one node, by type. The type is empty for GPUs without one."""
    total_gpus: Mapping[str, int] = {}
    """The GPUs of all its nodes together, by type. Empty if that is not known."""


class ClusterLimits(Struct, frozen=True, kw_only=True):
    """A cluster's partitions, and the QOS that each account may use. An empty field is not known."""

    partitions: tuple[Partition, ...] = ()
    qos_by_account: Mapping[str, tuple[str, ...]] = {}

    def partition(self, name: str | None) -> Partition | None:
        return next(
            (found for found in self.partitions if (found.name == name if name else found.is_default)), None
        )

    def qos(self, account: str | None) -> list[str]:
        usable = (names for owner, names in self.qos_by_account.items() if account in (None, owner))
        return sorted({name for names in usable for name in names})

    def excesses(self, asked: Resources, total_gpus: int = 0) -> dict[str, str]:
        """Returns a message for each resource that is over its limit. Of several partitions, one must fit."""
        names = asked.partition.split(",") if asked.partition else [None]
        known = [partition for name in names if (partition := self.partition(name))]
        if not known and asked.partition and self.partitions:
            fix = suggest(asked.partition, [partition.name for partition in self.partitions])
            return {"partition": f"There is no such partition. {fix}"}
        return min((_excesses(partition, asked, total_gpus) for partition in known), key=len, default={})


def _excesses(partition: Partition, asked: Resources, total_gpus: int) -> dict[str, str]:
    name, found = partition.name, {}
    if asked.time and partition.time and asked.time > partition.time:
        found["time"] = (
            f"Asks for {format_duration(asked.time)}, but {name} allows {format_duration(partition.time)}"
        )
    if asked.nodes and partition.nodes and asked.nodes > partition.nodes:
        found["nodes"] = f"Asks for {asked.nodes:,} nodes, but {name} allows {partition.nodes:,}"
    if asked.cpus and partition.cpus and asked.cpus > partition.cpus:
        found["cpus"] = f"Asks for {asked.cpus:,} CPUs, but a node of {name} has {partition.cpus:,}"
    if asked.memory and partition.memory and asked.memory > partition.memory:
        found["memory"] = (
            f"Asks for {format_size(asked.memory)}, but a node of {name} has {format_size(partition.memory)}"
        )
    return found | _gpu_excess(partition, asked, total_gpus)


def _gpu_excess(partition: Partition, asked: Resources, total_gpus: int) -> dict[str, str]:
    """Returns the first GPU limit that is exceeded: the type, the count on a node, or the count in all."""
    name = partition.name
    most = partition.gpus.get(asked.gpu_type, 0) if asked.gpu_type else sum(partition.gpus.values())
    if asked.gpu_type and not most:
        return {"gpu_type": f"{name} has no GPU of the type {asked.gpu_type}"}
    if asked.gpus and asked.gpus > most:
        return {"gpus": f"Asks for {counted(asked.gpus, 'GPU')}, but a node of {name} has {most or 'none'}"}
    if partition.total_gpus:
        in_all = sum(count for kind, count in partition.total_gpus.items() if asked.gpu_type in (None, kind))
        if total_gpus > (allowed := min(in_all, most * (partition.nodes or in_all))):
            return {"gpus": f"Asks for {total_gpus:,} GPUs in total, but {name} can give {allowed:,}"}
    return {}
