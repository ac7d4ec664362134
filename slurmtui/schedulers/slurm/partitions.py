"""Whether a job that waits on a partition's limit is beyond every partition that it names.

Slurm's reason does not tell. It is about the partition that was tried last, and PartitionNodeLimit is also
given while nodes are down or drained.
"""

import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration
from slurmtui.model.job import Job, State
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.slurm import words
from slurmtui.schedulers.slurm.records import has_failed, query

_LIMITS = query("sinfo", "--all", "--noheader", "--format=%R|%l|%s|%D")
_ASK_AGAIN_AFTER = 300
_TOO_MUCH = {"PartitionTimeLimit": "time", "PartitionNodeLimit": "nodes"}


class Limits(NamedTuple):
    time: float
    nodes: float


class Partitions:
    def __init__(self, run: Callable[[Command], Awaitable[Result]]) -> None:
        self._run = run
        self._limits: dict[str, Limits] = {}
        self._asked_at = -math.inf

    async def judge(self, jobs: list[Job]) -> list[Job]:
        """Returns the jobs, with those doomed that no partition of theirs can take."""
        if not any(map(_is_undecided, jobs)):
            return jobs
        if time.monotonic() - self._asked_at > _ASK_AGAIN_AFTER:
            reply = await self._run(_LIMITS)
            self._limits = parse_partitions(reply.output)
            self._asked_at = -math.inf if has_failed(reply) else time.monotonic()
        return [_doomed(job) if _is_undecided(job) and self.excesses(job) else job for job in jobs]

    def excesses(self, job: Job) -> list[str]:
        """Returns a sentence for each of the job's partitions, or none if one of them may take it."""
        found = []
        for name in (job.partition or "").split(","):
            limits = self._limits.get(name, Limits(math.inf, math.inf))
            if job.time_limit and job.time_limit > limits.time:
                asked, allowed = format_duration(job.time_limit), format_duration(int(limits.time))
            elif job.node_count and job.node_count > limits.nodes:
                asked, allowed = counted(job.node_count, "node"), f"{limits.nodes:,}"
            else:
                return []
            found.append(f"Asks {asked}, but {name} allows {allowed}")
        return found


def parse_partitions(output: str) -> dict[str, Limits]:
    found: dict[str, Limits] = {}
    sizes: dict[str, int] = {}
    for line in output.splitlines():
        if len(fields := line.split("|")) == 4 and (count := words.number(fields[3])) is not None:
            name, limit, job_size, _ = fields
            sizes[name] = sizes.get(name, 0) + count
            # A partition with no nodes may be one that gets them on demand.
            nodes = min(words.number(job_size.rpartition("-")[2]) or math.inf, sizes[name] or math.inf)
            found[name] = Limits(words.duration(limit) or math.inf, nodes)
    return found


def _is_undecided(job: Job) -> bool:
    is_decided = job.doomed or job.note == words.TAKES_LESS_TIME
    return job.reason in _TOO_MUCH and job.state is State.PENDING and not is_decided


def _doomed(job: Job) -> Job:
    whose = "any of its partitions" if "," in (job.partition or "") else "its partition"
    why = f"asks more {_TOO_MUCH[job.reason or '']} than {whose} allows"
    return replace(job, doomed=True, note=f"{words.NEVER}: {why}")
