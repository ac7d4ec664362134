"""What a cluster has, and how much of it is free."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from msgspec import Struct


class Amount(Struct, frozen=True):
    """How much of a resource is free, and how much there is."""

    free: int = 0
    total: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.free + other.free, self.total + other.total)


class Node(Struct, frozen=True, kw_only=True):
    """A compute node and its resources."""

    name: str
    state: str
    """The scheduler's own name for its state."""
    available: bool
    """Whether it takes new jobs, if it has room."""
    cpus: Amount
    memory: Amount
    gpus: Mapping[str, Amount] = {}
    """The GPUs by type. The type is empty for GPUs without one."""
    reason: str | None = None
    since: int | None = None


class FreeInPartition(Struct, frozen=True, kw_only=True):
    """What is free in one partition."""

    name: str
    is_default: bool = False
    closed: str | None = None
    """The scheduler's word for why it starts no jobs."""
    time_limit: int | None = None
    nodes: Amount = Amount()
    """The nodes. Only one that is wholly idle counts as free."""
    unavailable: int = 0
    cpus: Amount = Amount()
    memory: Amount = Amount()
    gpus: Mapping[str, Amount] = {}
    most_cpus: int = 0
    most_memory: int = 0
    most_gpus: int = 0
    """The most of each that is free on any one node."""


class NodeOutage(Struct, frozen=True, kw_only=True):
    """Nodes that take no jobs, for one reason."""

    nodes: Sequence[str]
    folded: str
    state: str
    reason: str | None
    since: int | None
    partitions: Sequence[str]


class User(Struct, frozen=True):
    """Who uses a box or a GPU: one of our tasks, or a person."""

    name: str | None
    """None for a process that cannot be seen, as from a container."""
    job: str | None = None
    job_name: str | None = None


class Gpu(Struct, frozen=True, kw_only=True):
    """One GPU of a box. What nvidia-smi does not tell is None."""

    index: int
    name: str | None
    memory: Amount | None
    utilization: int | None
    users: Sequence[User]
    is_checked: bool
    """Whether `users` covers other people too."""
    is_offered: bool
    """Whether the config lets jobs have it."""


class Box(Struct, frozen=True, kw_only=True):
    """A machine with no scheduler, and who uses it."""

    cpus: int
    load: float | None
    memory: Amount | None
    users: Sequence[User]
    gpus: Sequence[Gpu]


class FreeResources(Struct, frozen=True):
    """What is free in each of a cluster's partitions, and which nodes are down."""

    partitions: Sequence[FreeInPartition]
    outages: Sequence[NodeOutage] = ()
    notes: tuple[str, ...] = ()
    box: Box | None = None
    """The machine itself, where there are no partitions."""


class FairShare(Struct, frozen=True):
    """The user's fair-share factor under one account."""

    account: str
    partition: str | None
    factor: float | None
    """From 0 to 1. Jobs with a higher one start sooner."""


class NodeTally:
    """Adds up one partition, node by node, so that a caller can pause between thousands of them."""

    def __init__(self, name: str, *, is_default: bool, closed: str | None, time_limit: int | None) -> None:
        self._name, self._is_default, self._closed, self._time_limit = name, is_default, closed, time_limit
        self._nodes = self._cpus = self._memory = Amount()
        self._gpus: dict[str, Amount] = {}
        self._unavailable = self._most_cpus = self._most_memory = self._most_gpus = 0

    def add(self, node: Node) -> None:
        # No job can have memory or a GPU without a CPU beside it.
        usable = node.available and not self._closed and node.cpus.free > 0

        def counted(amount: Amount) -> Amount:
            return amount if usable else Amount(0, amount.total)

        self._nodes += Amount(int(usable and node.cpus.free == node.cpus.total), 1)
        self._unavailable += not node.available
        self._cpus += counted(node.cpus)
        self._memory += counted(node.memory)
        for kind, amount in node.gpus.items():
            self._gpus[kind] = self._gpus.get(kind, Amount()) + counted(amount)
        if usable:
            self._most_cpus = max(self._most_cpus, node.cpus.free)
            self._most_memory = max(self._most_memory, node.memory.free)
            self._most_gpus = max(self._most_gpus, sum(gpus.free for gpus in node.gpus.values()))

    def result(self) -> FreeInPartition:
        return FreeInPartition(
            name=self._name,
            is_default=self._is_default,
            closed=self._closed,
            time_limit=self._time_limit,
            nodes=self._nodes,
            unavailable=self._unavailable,
            cpus=self._cpus,
            memory=self._memory,
            gpus=dict(sorted(self._gpus.items())),
            most_cpus=self._most_cpus,
            most_memory=self._most_memory,
            most_gpus=self._most_gpus,
        )


def outages(unavailable: Iterable[tuple[Node, str]]) -> list[NodeOutage]:
    """Groups unavailable nodes by state and reason. A node is given once with each of its partitions."""
    groups: dict[tuple[str, str | None], tuple[dict[str, int | None], set[str]]] = {}
    for node, partition in unavailable:
        since, partitions = groups.setdefault((node.state, node.reason), ({}, set()))
        since[node.name] = node.since
        partitions.add(partition)
    return [
        NodeOutage(
            nodes=list(since),
            folded=fold_names(since),
            state=state,
            reason=reason,
            since=min(filter(None, since.values()), default=None),
            partitions=sorted(partitions),
        )
        for (state, reason), (since, partitions) in groups.items()
    ]


def fold_names(names: Iterable[str]) -> str:
    """Returns the names as a host list: `gpu-07`, `gpu-08` and `gpu-11` become `gpu-[07-08,11]`."""
    by_stem: dict[str, list[str]] = {}
    folded = []
    for name in names:
        if numbered := re.fullmatch(r"(.*?)([0-9]{1,9})", name):
            by_stem.setdefault(numbered[1], []).append(numbered[2])
        else:
            folded.append(name)
    for stem, numbers in by_stem.items():
        numbers.sort(key=lambda digits: (len(digits), digits))
        runs = groupby(enumerate(numbers), lambda pair: (int(pair[1]) - pair[0], len(pair[1])))
        spans = ([digits for _, digits in run] for _, run in runs)
        listed = ",".join(f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans)
        folded.append(f"{stem}[{listed}]" if numbers[1:] else stem + listed)
    return ",".join(folded)
