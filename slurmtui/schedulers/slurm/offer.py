"""Asks what a cluster offers: its partitions, the user's accounts, and the largest array."""

import math
import re

from slurmtui.model.limits import Offer, Partition
from slurmtui.remote.command import Command
from slurmtui.schedulers.slurm import words
from slurmtui.schedulers.slurm.records import query

_USUAL_LARGEST_ARRAY = 1001

# With --all, as a hidden partition can be used.
PARTITIONS = query("sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%s|%c|%m|%G|%D")
CONFIG = query("scontrol", "show", "config")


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


def parse_limits(partitions: str, associations: str, config: str) -> Offer:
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
    return Offer(partitions=tuple(found.values()), qos_by_account=qos)


def array_size(config: str) -> int:
    size = words.number(_setting(config, "MaxArraySize") or "")
    return _USUAL_LARGEST_ARRAY if size is None else size


def largest_array(config: str) -> int:
    """Indexes must be below MaxArraySize, and a site may allow even fewer tasks."""
    size = array_size(config)
    tasks = re.search(r"max_array_tasks=([0-9]+)", _setting(config, "SchedulerParameters") or "")
    return min(size, int(tasks[1])) if tasks else size


def cluster_name(config: str) -> str | None:
    return _setting(config, "ClusterName")


def min_job_age(config: str) -> float:
    """Seconds for which the controller keeps a job that has ended. Slurm's 0 means for ever."""
    seconds = words.number((_setting(config, "MinJobAge") or "").partition(" ")[0])
    return 0 if seconds is None else seconds or math.inf


def _setting(config: str, name: str) -> str | None:
    found = re.search(rf"^{name} += (.*)$", config, re.MULTILINE)
    return found[1].strip() if found else None


def _with_nodes(known: Partition, fields: list[str]) -> Partition:
    """Each kind of node has a line."""
    name, limit, size, cpus, megabytes, gres, nodes = fields
    gpus, total_gpus = dict(known.gpus), dict(known.total_gpus)
    for kind, count in words.gpus_by_type(gres).items():
        gpus[kind] = max(gpus.get(kind, 0), count)
        total_gpus[kind] = total_gpus.get(kind, 0) + count * (words.number(nodes) or 0)
    return Partition(
        name=known.name,
        is_default=name.endswith("*"),
        time=words.duration(limit),
        nodes=words.number(size.rpartition("-")[2]),
        cpus=max(known.cpus or 0, words.number(cpus.rstrip("+")) or 0) or None,
        memory=max(known.memory or 0, (words.number(megabytes.rstrip("+")) or 0) << 20) or None,
        gpus=gpus,
        total_gpus=total_gpus,
    )
