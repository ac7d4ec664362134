"""A cluster's free room as people and scripts read it. The app and the CLI both show these."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from slurmtui.base.units import format_duration, local_time
from slurmtui.errors import SlurmtuiError
from slurmtui.model.nodes import Amount, FairShare, Outage, PartitionRoom, Room

NOT_SUPPORTED = "nodes are not listed for its scheduler"


class Survey(Struct, frozen=True):
    """What is known of one cluster. After a failure, `room` is the last answer."""

    cluster: str
    supported: bool = True
    room: Room | None = None
    taken_at: float | None = None
    error: SlurmtuiError | None = None
    shares: Sequence[FairShare] | None = None
    why_no_shares: str | None = None

    @property
    def fair_share(self) -> str:
        if not self.shares:
            return f"fair share unknown: {self.why_no_shares}" if self.why_no_shares else ""
        return "fair share " + ", ".join(
            f"{'unknown' if each.factor is None else format(each.factor, '.2f')} in {each.account}"
            + (f" ({each.partition})" if each.partition else "")
            for each in self.shares
        )

    def as_json(self) -> dict[str, object]:
        room = self.room
        return {
            "cluster": self.cluster,
            "supported": self.supported,
            "error": self.error.title if self.error else None,
            "partitions": [_partition_json(each) for each in room.partitions] if room else None,
            "unavailable": [_outage_json(each) for each in room.outages] if room else None,
            "fair_share": None if self.shares is None else [asdict(each) for each in self.shares],
        }


def partition_label(partition: PartitionRoom) -> str:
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


def format_limit(partition: PartitionRoom) -> str:
    return format_duration(partition.time_limit) if partition.time_limit else "none"


def _partition_json(partition: PartitionRoom) -> dict[str, object]:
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


def _outage_json(outage: Outage) -> dict[str, object]:
    return {
        "nodes": outage.nodes,
        "state": outage.state,
        "reason": outage.reason,
        "since": local_time(outage.since).isoformat() if outage.since else None,
        "partitions": outage.partitions,
    }
