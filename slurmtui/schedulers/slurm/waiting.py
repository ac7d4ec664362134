"""Why a job is pending (dependencies, limits, its position in the queue), and who cancelled a job."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from slurmtui.base.units import format_duration, format_size
from slurmtui.model.change import Change, Verb
from slurmtui.model.explanation import Explanation
from slurmtui.model.job import Job
from slurmtui.model.job_id import count_tasks, parent_id_of
from slurmtui.model.job_report import explain
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.spec import Resources
from slurmtui.remote.command import Command
from slurmtui.schedulers.capabilities import Explains
from slurmtui.schedulers.slurm import ids, parsing
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.records import SHORT_TIMEOUT, query

# Jobs that wait for anything else are not in line yet.
_IN_LINE = (None, "Priority", "Resources")
_DEPENDENCIES = {
    "afterok": "to succeed",
    "aftercorr": "to succeed, task by task",
    "afternotok": "to fail",
    "afterany": "to end",
    "after": "to start",
}

# The reasons that name a limit of a QOS or an account are built from a few words.
_REASON = re.compile(r"(Assoc|QOS)?(Grp|Max|Min)(\w+?)(?:Per(Job|Node|User|Account))?(?:Limit|NotSatisfied)?")
_TRES = {
    "cpu": "cpu",
    "mem": "mem",
    "node": "node",
    "gres": "gres/",
    "energy": "energy",
    "billing": "billing",
}
_SCOPES = {None: "", "Job": "", "Node": "PerNode", "User": "PU", "Account": "PA"}
_FOR_WHOM = {
    "Job": " for a job",
    "Node": " on a node",
    "User": " per user at once",
    "Account": " per account at once",
}


class SlurmWaiting(SlurmCalls, Explains):
    """The part of `Slurm` that explains why a job is pending, and who cancelled one."""

    async def why_waiting(self, job: Job) -> Explanation:
        selection = f"--jobs={ids.to_ask_for([job.id])[0]}"
        reply = await self._send(
            query("squeue", selection, "--all", "--states=PD", "--noheader", "--format=%S|%q|%a|%E")
        )
        start, qos, account, dependency = [*reply.output.strip().rpartition("\n")[2].split("|"), "", "", ""][
            :4
        ]
        read_time = await self._times.reader("squeue", reply)
        details = describe_dependencies(dependency)
        fix = Change(Verb.DROP_DEPENDENCY) if job.reason == "DependencyNeverSatisfied" else None
        if (job.reason or "").startswith(("Partition", "BadConstraints")):
            cluster_limits = await self.cluster_limits()
            asked = Resources(
                partition=job.partition, time=job.time_limit, nodes=job.node_count, memory=job.memory
            )
            excesses = cluster_limits.excesses(asked)
            in_each = self._partitions.excesses(job) if job.never_starts else []
            details += in_each or excesses.values()
            if (
                list(excesses) == ["time"]
                and job.never_starts
                and (longest := _longest_time(cluster_limits, asked))
            ):
                fix = Change(Verb.SET_TIME_LIMIT, time_limit=longest)
        elif found := await self._limit_that_was_hit(job, qos, account):
            details.append(found[0])
            fix = Change(Verb.SET_TIME_LIMIT, time_limit=found[1]) if found[1] and job.never_starts else None
        return Explanation(
            headline=explain(job),
            facts=tuple(details),
            estimated_start=None if job.never_starts or job.held else read_time(start),
            place=await self._queue_position(job) if job.reason in _IN_LINE and job.partition else None,
            fix=fix,
        )

    async def who_cancelled(self, job: Job) -> str | None:
        if not (uid := re.fullmatch(r"CANCELLED by ([0-9]+)", job.native_state or "")):
            return None
        return (await self._host.run(Command(("id", "-nu", uid[1])))).output.strip() or f"user {uid[1]}"

    async def _limit_that_was_hit(self, job: Job, qos: str, account: str) -> tuple[str, int | None] | None:
        """Returns a sentence on the limit that the reason names, and its seconds if it is a time limit."""
        if (limit := limit_named(job.reason or "")) is None:
            return None
        where = (
            ("qos", f"name={qos}")
            if limit.of_qos
            else ("associations", f"user={job.user}", f"account={account}")
        )
        reply = await self._accounting.ask(
            query("sacctmgr", "--noheader", "--parsable2", "show", *where, f"format={limit.field}"),
            SHORT_TIMEOUT,
        )
        # An account has a row on each cluster that shares the database.
        values = set(reply.output.split())
        if len(values) != 1:
            return None
        value = values.pop()
        sentence = describe_limit(limit, value, f"QOS {qos}" if limit.of_qos else f"account {account}", job)
        return (sentence, parsing.duration(value) if limit.resource == "wall" else None) if sentence else None

    async def _queue_position(self, job: Job) -> tuple[int, int] | None:
        layout = ("--states=PD", "--noheader", "--sort=-p,i", "--format=%i %r")
        return position_in_queue(
            (await self._send(query("squeue", f"--partition={job.partition}", *layout))).output, job.id
        )


def _longest_time(cluster_limits: ClusterLimits, asked: Resources) -> int | None:
    """Returns the most time that a partition allows, of those where only the time is too much."""
    named = filter(None, map(cluster_limits.partition, (asked.partition or "").split(",")))
    fitting = (
        partition
        for partition in named
        if list(cluster_limits.excesses(replace(asked, partition=partition.name))) == ["time"]
    )
    return max((partition.time for partition in fitting if partition.time), default=None)


def position_in_queue(queue: str, job_id: str) -> tuple[int, int] | None:
    """Returns the job's position in the queue, and the queue's length. Each task of an array counts."""
    position, length = None, 0
    for line in queue.splitlines():
        listed, _, reason = line.partition(" ")
        if parsing.word(reason) in _IN_LINE:
            position = position or (length + 1 if parent_id_of(listed) == parent_id_of(job_id) else None)
            length += count_tasks(listed)
    return (position, length) if position else None


def describe_dependencies(text: str) -> list[str]:
    """Returns a sentence for each dependency in `afterok:12(failed),afterany:13_*(unfulfilled)`."""
    return [
        f"Waits for job {job_id.removesuffix('_*')} {_DEPENDENCIES.get(kind, f'({kind})')}"
        + (", which can no longer happen" if state == "failed" else "")
        for kind, job_id, state in re.findall(r"(\w+):([^(,?]+)\((\w+)\)", text)
    ] + (["Waits for your other jobs of this name to end"] if "singleton" in text else [])


class Limit(NamedTuple):
    """A limit of a QOS or an account, as a pending reason names it."""

    of_qos: bool
    field: str
    """sacctmgr's name for it."""
    resource: str
    wording: str


def limit_named(reason: str) -> Limit | None:
    if not (found := _REASON.fullmatch(reason)):
        return None
    owner, kind, what, scope = found.groups()
    what = what.lower()
    resource = next((name for name in ("wall", "jobs", *_TRES) if what.startswith(name)), None)
    if resource is None or "minutes" in what:
        return None
    field = kind + {"wall": "Wall", "jobs": "Jobs"}.get(resource, "TRES") + _SCOPES[scope]
    wording = "requires {}" if kind == "Min" else "allows {}" + _FOR_WHOM.get(scope, " in total at once")
    return Limit(owner != "Assoc", field, resource, wording)


def describe_limit(limit: Limit, value: str, owner: str, job: Job) -> str | None:
    """Returns what was asked beside what is allowed. None if it is set elsewhere, as on a parent account."""
    if limit.resource in _TRES:
        value = ", ".join(item for item in value.split(",") if item.startswith(_TRES[limit.resource]))
    if not value:
        return None
    if limit.resource == "wall" and (seconds := parsing.duration(value)):
        value = format_duration(seconds)
    asked = {
        "wall": job.time_limit and format_duration(job.time_limit),
        "cpu": job.cpus and f"cpu={job.cpus}",
        "mem": job.memory and f"mem={format_size(job.memory)}",
        "node": job.node_count and f"node={job.node_count}",
        "gres": job.gpus and f"gres/gpu={job.gpus}",
    }.get(limit.resource)
    allowed = f"{owner} {limit.wording.format(f'{value} running' if limit.resource == 'jobs' else value)}"
    return f"Asks for {asked}, and {allowed}" if asked else allowed[0].upper() + allowed[1:]
