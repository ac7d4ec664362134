"""A cluster's limits (partitions, the user's accounts, the largest array), and the jobs that exceed them."""

import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration
from slurmtui.model.job import Job, State
from slurmtui.model.limits import ClusterLimits, Partition
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.slurm import parsing
from slurmtui.schedulers.slurm.records import has_failed, query

_USUAL_LARGEST_ARRAY = 1001

# With --all, as a hidden partition can be used.
PARTITIONS = query("sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%s|%c|%m|%G|%D")
CONFIG = query("scontrol", "show", "config")

_PARTITION_LIMITS = query("sinfo", "--all", "--noheader", "--format=%R|%l|%s|%D")
_REFRESH_AFTER = 300
_RESOURCE_BY_REASON = {"PartitionTimeLimit": "time", "PartitionNodeLimit": "nodes"}


def associations(user: str) -> Command:
    return query(
        "sacctmgr",
        "--noheader",
        "--parsable2",
        "show",
        "associations",
        f"user={user}",
        "format=cluster,account,qos",
    )


def parse_limits(partitions: str, associations: str, config: str) -> ClusterLimits:
    cluster = cluster_name(config)
    qos: dict[str, tuple[str, ...]] = {}
    for line in associations.splitlines():
        if len(fields := line.split("|")) == 3 and cluster in (None, fields[0]):
            qos[fields[1]] = tuple({*qos.get(fields[1], ()), *filter(None, fields[2].split(","))})
    found: dict[str, Partition] = {}
    for line in partitions.splitlines():
        if len(fields := line.split("|")) == 7:
            name = fields[0].removesuffix("*")
            found[name] = _with_nodes(found.get(name) or Partition(name=name), fields)
    return ClusterLimits(partitions=tuple(found.values()), qos_by_account=qos)


def array_size(config: str) -> int:
    """Returns MaxArraySize, from the output of `scontrol show config`."""
    size = parsing.number(_setting(config, "MaxArraySize") or "")
    return _USUAL_LARGEST_ARRAY if size is None else size


def largest_array(config: str) -> int:
    """Returns the most tasks of an array. Indexes must be below MaxArraySize, and a site may allow fewer."""
    size = array_size(config)
    tasks = re.search(r"max_array_tasks=([0-9]+)", _setting(config, "SchedulerParameters") or "")
    return min(size, int(tasks[1])) if tasks else size


def cluster_name(config: str) -> str | None:
    return _setting(config, "ClusterName")


def min_job_age(config: str) -> float:
    """Returns the seconds for which the controller keeps a job that has ended. Slurm's 0 means for ever."""
    seconds = parsing.number((_setting(config, "MinJobAge") or "").partition(" ")[0])
    return 0 if seconds is None else seconds or math.inf


def _setting(config: str, name: str) -> str | None:
    found = re.search(rf"^{name} += (.*)$", config, re.MULTILINE)
    return found[1].strip() if found else None


def _with_nodes(known: Partition, fields: list[str]) -> Partition:
    """Returns the partition with one more line of sinfo added. Each kind of node has a line."""
    name, limit, size, cpus, megabytes, gres, nodes = fields
    gpus, total_gpus = dict(known.gpus), dict(known.total_gpus)
    for kind, count in parsing.gpus_by_type(gres).items():
        gpus[kind] = max(gpus.get(kind, 0), count)
        total_gpus[kind] = total_gpus.get(kind, 0) + count * (parsing.number(nodes) or 0)
    return Partition(
        name=known.name,
        is_default=name.endswith("*"),
        time=parsing.duration(limit),
        nodes=parsing.number(size.rpartition("-")[2]),
        cpus=max(known.cpus or 0, parsing.number(cpus.rstrip("+")) or 0) or None,
        memory=max(known.memory or 0, (parsing.number(megabytes.rstrip("+")) or 0) << 20) or None,
        gpus=gpus,
        total_gpus=total_gpus,
    )


class PartitionLimits(NamedTuple):
    """A partition's time limit in seconds, and the most nodes that it can give one job."""

    time: float
    nodes: float


class Partitions:
    """Decides whether a job that waits on a partition's limit exceeds every partition that it names.

    Slurm's reason does not say. It is about the partition that was tried last, and PartitionNodeLimit is also
    given while nodes are down or drained.
    """

    def __init__(self, run: Callable[[Command], Awaitable[Result]]) -> None:
        self._run = run
        self._limits: dict[str, PartitionLimits] = {}
        self._asked_at = -math.inf

    async def mark_never_starting(self, jobs: list[Job]) -> list[Job]:
        """Returns the jobs, with `never_starts` set on those that none of their partitions can take."""
        if not any(map(_is_undecided, jobs)):
            return jobs
        if time.monotonic() - self._asked_at > _REFRESH_AFTER:
            reply = await self._run(_PARTITION_LIMITS)
            self._limits = parse_partitions(reply.output)
            self._asked_at = -math.inf if has_failed(reply) else time.monotonic()
        return [_as_never_starting(job) if _is_undecided(job) and self.excesses(job) else job for job in jobs]

    def excesses(self, job: Job) -> list[str]:
        """Returns a sentence for each of the job's partitions, or none if one of them may take it."""
        found = []
        for name in (job.partition or "").split(","):
            limits = self._limits.get(name, PartitionLimits(math.inf, math.inf))
            if job.time_limit and job.time_limit > limits.time:
                asked, allowed = format_duration(job.time_limit), format_duration(int(limits.time))
            elif job.node_count and job.node_count > limits.nodes:
                asked, allowed = counted(job.node_count, "node"), f"{limits.nodes:,}"
            else:
                return []
            found.append(f"Asks for {asked}, but {name} allows {allowed}")
        return found


def parse_partitions(output: str) -> dict[str, PartitionLimits]:
    found: dict[str, PartitionLimits] = {}
    sizes: dict[str, int] = {}
    for line in output.splitlines():
        if len(fields := line.split("|")) == 4 and (count := parsing.number(fields[3])) is not None:
            name, limit, job_size, _ = fields
            sizes[name] = sizes.get(name, 0) + count
            # A partition with no nodes may be one that gets them on demand.
            nodes = min(parsing.number(job_size.rpartition("-")[2]) or math.inf, sizes[name] or math.inf)
            found[name] = PartitionLimits(parsing.duration(limit) or math.inf, nodes)
    return found


def _is_undecided(job: Job) -> bool:
    is_decided = job.never_starts or job.note == parsing.TAKES_LESS_TIME
    return job.reason in _RESOURCE_BY_REASON and job.state is State.PENDING and not is_decided


def _as_never_starting(job: Job) -> Job:
    whose = "any of its partitions" if "," in (job.partition or "") else "its partition"
    why = f"asks for more {_RESOURCE_BY_REASON[job.reason or '']} than {whose} allows"
    return replace(job, never_starts=True, note=f"{parsing.NEVER}: {why}")
