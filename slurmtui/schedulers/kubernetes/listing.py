"""Asks for Jobs and their pods, in one call for a poll, and remembers what it last saw of each."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from slurmtui.errors import LoginRefused, Unreachable
from slurmtui.model.job import Job
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.manifest import GPU_RESOURCE
from slurmtui.schedulers.kubernetes.objects import (
    BatchJob,
    Event,
    Family,
    Pod,
    epoch,
    families_of,
    parse_events,
    parse_jobs_and_pods,
)
from slurmtui.schedulers.kubernetes.records import NO_POD, records_of

_Parsed = TypeVar("_Parsed")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_MOST_NAMES = 50
_POD_COMES_WITHIN = 3


class Lister:
    def __init__(self, kubectl: Kubectl, config: KubernetesConfig) -> None:
        self._kubectl = kubectl
        self._gpu_resource = config.gpu_resource or GPU_RESOURCE
        self._selector = (f"--selector={config.selector}",) if config.selector else ()
        self.seen: dict[str, Family | None] = {}
        """By name. None is for one that is known not to be there."""

    async def everything(self) -> list[Family]:
        if self._selector:
            families = await self._with_pods(await self.jobs(Lane.POLL), Lane.POLL)
        else:
            families = families_of(await self._objects(Lane.POLL, "jobs.batch,pods"))
        self.seen = dict.fromkeys(self.seen) | {each.job.metadata.name: each for each in families}
        return families

    async def jobs(self, lane: Lane = Lane.ACTION) -> list[BatchJob]:
        found = await self._objects(lane, "jobs.batch", *self._selector)
        return [each for each in found if isinstance(each, BatchJob)]

    async def tagged(self, tag: str) -> str | None:
        """The name of the Job that this submit made, also if it is outside the selector."""
        found = await self._objects(Lane.ACTION, "jobs.batch")
        jobs = [each for each in found if isinstance(each, BatchJob) and each.submit_tag == tag]
        # A copy that was made with kubectl has the tag too.
        jobs.sort(key=lambda job: epoch(job.metadata.creation_timestamp) or 0)
        return jobs[0].metadata.name if jobs else None

    async def named(self, names: Collection[str]) -> list[Family]:
        valid = sorted(filter(_NAME.fullmatch, names))
        found = await self._objects(Lane.ACTION, "jobs.batch", "--ignore-not-found", *valid) if valid else []
        families = await self._with_pods([each for each in found if isinstance(each, BatchJob)], Lane.ACTION)
        self.seen |= dict.fromkeys(names) | {each.job.metadata.name: each for each in families}
        return families

    async def events(self, selector: str, lane: Lane = Lane.ACTION) -> list[Event]:
        reply = await self._kubectl.ask("get", "events", f"--field-selector={selector}", "-ojson", lane=lane)
        return sorted(await self._parse(parse_events, reply), key=lambda event: event.moment)

    def records(self, families: Sequence[Family]) -> list[Job]:
        name, now = self._kubectl.host.name, int(time.time())
        return [job for family in families for job in records_of(family, name, self._gpu_resource, now)]

    async def explained_records(self, families: Sequence[Family], lane: Lane) -> list[Job]:
        """Only an event tells that a quota or a policy keeps a pod from being made."""
        jobs = await asyncio.to_thread(self.records, families)
        if not any(
            job.reason == NO_POD and time.time() - (job.submit or 0) > _POD_COMES_WITHIN for job in jobs
        ):
            return jobs
        why: dict[str | None, str] = {}
        with suppress(LoginRefused):
            why = {
                each.involved_object.uid: each.message
                for each in await self.events("reason=FailedCreate", lane)
            }
        return [
            replace(job, reason="FailedCreate", note=why[job.uid].rpartition("is forbidden: ")[2])
            if job.reason == NO_POD and job.uid in why
            else job
            for job in jobs
        ]

    async def _with_pods(self, jobs: Sequence[BatchJob], lane: Lane) -> list[Family]:
        if not jobs:
            return []
        # Pods get the label only where the Job leaves its selector to the cluster.
        is_narrow = len(jobs) <= _MOST_NAMES and not any(job.spec.manual_selector for job in jobs)
        names = ",".join(job.metadata.name for job in jobs)
        selector = [f"--selector=job-name in ({names})"] if is_narrow else []
        pods = await self._objects(lane, "pods", *selector)
        return families_of([*jobs, *pods])

    async def _objects(self, lane: Lane, *words: str) -> list[BatchJob | Pod]:
        return await self._parse(
            parse_jobs_and_pods, await self._kubectl.ask("get", *words, "-ojson", lane=lane)
        )

    async def _parse(self, parse: Callable[[bytes], _Parsed], reply: bytes) -> _Parsed:
        try:
            return await asyncio.to_thread(parse, reply)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise Unreachable(
                f"The answer of kubectl for {self._kubectl.host.name} cannot be read",
                str(error),
                "Check that `kubectl get jobs -o json` prints JSON and nothing else.",
            ) from None
