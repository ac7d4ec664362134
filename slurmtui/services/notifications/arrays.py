"""Notifies of an array as one job, and of a sweep as one even if it took several arrays or clusters."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from slurmtui.base.cooperative import BATCH
from slurmtui.base.text import counted
from slurmtui.errors import SlurmtuiError
from slurmtui.model import run
from slurmtui.model.completeness import unlisted_tasks
from slurmtui.model.explanation import group_causes
from slurmtui.model.job import ACTIVE_STATES, FAILED_STATES, Job, State
from slurmtui.model.job_id import parent_id_of, records_under
from slurmtui.model.job_identity import is_earlier_run, is_same_job
from slurmtui.model.job_report import count_states, summarise
from slurmtui.model.merge import last_moment, without_duplicates
from slurmtui.model.run import SubmitState
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.explain import sample_evenly
from slurmtui.services.jobs.expected_tasks import forgotten_tasks
from slurmtui.services.jobs.lookup import ResolvedJob, describe_connected
from slurmtui.services.jobs.requeues import will_restart
from slurmtui.services.notifications import messages
from slurmtui.services.notifications.dedupe import EventFilter
from slurmtui.services.notifications.messages import MOST_LOGS, Failed, causes_of, scheduler_causes
from slurmtui.timings import timings

# A task that was cancelled in the queue may never reach accounting.
_WAIT_FOR_UNSEEN_TASKS = 100
_WAIT_FOR_OTHER_PARTS = 600
_ASK_AGAIN_AFTER = 60


class ArrayCounts:
    """The state counts of an array or heterogeneous job, updated with each record and never recounted."""

    def __init__(self, sample: Job) -> None:
        self.sample = sample
        self.records: dict[str, Job] = {}
        self.counts: Counter[State] = Counter()
        self.first_submit = sample.key[2] or 0
        self.last_submit = 0
        """The latest submit time. It rises when a task is requeued, after which the array ends again."""
        self.first_started: Job | None = None
        self.last_end = 0
        self.near_its_limit: Job | None = None
        self.seen_active = False

    @property
    def active(self) -> bool:
        return any(self.counts[state] for state in ACTIVE_STATES)

    def put(self, job: Job) -> None:
        self.remove(job.id)
        self.records[job.id] = job
        self.counts[job.state] += job.task_count
        self.first_submit = min(self.first_submit, job.key[2] or 0)
        self.last_submit = max(self.last_submit, job.submit or 0)
        if job.active:
            self.seen_active = True
        elif job.has_ended:
            self.last_end = max(self.last_end, last_moment(job))
        first = self.first_started
        if job.start and job.state is not State.PENDING and (not first or job.start < (first.start or 0)):
            self.first_started = job

    def remove(self, job_id: str) -> None:
        if job := self.records.pop(job_id, None):
            self.counts[job.state] -= job.task_count
            if job is self.near_its_limit:
                self.near_its_limit = None


def with_seen_ends(described: Sequence[Job], seen: Mapping[str, Sequence[Job]]) -> dict[str, list[Job]]:
    """Returns each array's records as the scheduler describes them, plus the ends that only the polls saw."""
    by_array: dict[str, dict[str, Job]] = {array_id: {} for array_id in seen}
    for job in described:
        by_array.get(parent_id_of(job.id), {})[job.id] = job
    for array_id, records in by_array.items():
        ended = [job for job in seen[array_id] if not job.active]
        lost = [job for job in ended if job.id not in records]
        overlapping = records_under([job.id for job in lost], list(records)) if lost else {}
        records.update((job.id, job) for job in lost if not overlapping[job.id])
        records.update(
            (job.id, job)
            for job in ended
            if records.get(job.id, job).state is State.UNKNOWN and job.has_ended
        )
    return {array_id: without_duplicates(records.values()) for array_id, records in by_array.items()}


class SweepArray(NamedTuple):
    """An array's id, with the `ArrayEvents` of its cluster."""

    owner: "ArrayEvents"
    id: str

    @property
    def array(self) -> ArrayCounts | None:
        return self.owner.by_id.get(self.id)


ArrayGroup = tuple[SweepArray, ...]
"""An array alone, or the arrays of a sweep in their order. The first stands for all."""


class ArrayEvents:
    """Detects the events of one cluster's arrays."""

    def __init__(
        self, cluster: Cluster, event_filter: EventFilter, all_clusters: Sequence["ArrayEvents"]
    ) -> None:
        self.cluster = cluster
        self.event_filter = event_filter
        self.by_id: dict[str, ArrayCounts] = {}
        self._all_clusters = all_clusters
        self._due: dict[str, float] = {}
        """When to check each array that may have something to report."""
        self._unknown_since: dict[ArrayGroup, float] = {}
        self._quarters_reported: dict[ArrayGroup, int] = {}
        self._sweeps: dict[str, ArrayGroup] = {}
        self._unwatched_parts: dict[ArrayGroup, list[run.Part]] = {}
        """The parts of a sweep that have no job, or are on a cluster that is not watched."""

    def enter(self, job_id: str, job: Job | None) -> None:
        array_id = parent_id_of(job_id)
        array = self.by_id.get(array_id)
        if job is None:
            if array is None:
                return
            array.remove(job_id)
        else:
            if array is None or not is_same_job(array.sample, job):
                if array and is_earlier_run(job, array.sample):
                    return
                array = self.by_id[array_id] = ArrayCounts(job)
            array.put(job)
            if messages.is_near_its_limit(job, self.event_filter.limit_warning):
                array.near_its_limit = job
        if array.seen_active or self.event_filter.is_new(array.last_end):
            self._due[array_id] = 0
        elif not array.records:
            del self.by_id[array_id]

    async def report_due(self) -> None:
        now = time.monotonic()
        due = [array_id for array_id, moment in self._due.items() if moment <= now]
        for start in range(0, len(due), BATCH):
            batch = due[start : start + BATCH]
            samples = {array_id: self.by_id[array_id].sample for array_id in batch if array_id in self.by_id}
            made = dict(zip(samples, await self.cluster.runs.parts_of(list(samples.values())), strict=True))
            groups: dict[ArrayGroup, str] = {}
            for array_id in batch:
                del self._due[array_id]
                if not (array := self.by_id.get(array_id)) or not array.records:
                    self.by_id.pop(array_id, None)
                elif group := await self._group_of(array_id, made.get(array_id)):
                    groups[group] = array_id
                else:
                    self._due[array_id] = 0
            milestones = {
                group: array_id for group, array_id in groups.items() if await self._check(group, array_id)
            }
            await self._confirm(milestones)

    async def _group_of(self, array_id: str, made: run.Part | None) -> ArrayGroup | None:
        """Returns the group that the array is in, or None while more of its sweep may yet be submitted."""
        if not made or not made.share:
            return (SweepArray(self, array_id),)
        if made.submit in self._sweeps:
            return self._sweeps[made.submit]
        parts = [
            part
            for part in await self.cluster.runs.store.parts_of(made.run) or [made]
            if part.submit == made.submit
        ]
        is_settled = all(part.is_resolved for part in parts)
        if not is_settled and self.cluster.host.now() - made.sent_between[1] < _WAIT_FOR_OTHER_PARTS:
            return None
        # Two names in the config can mean one cluster.
        owners = {owner.cluster: owner for owner in self._all_clusters}
        watched = {
            part: owners[cluster]
            for part in parts
            if part.sent is SubmitState.ACCEPTED and (cluster := cluster_of(part, list(owners)))
        }
        group = tuple(SweepArray(owner, part.job_id) for part, owner in watched.items()) or (
            SweepArray(self, array_id),
        )
        group[0].owner._unwatched_parts[group] = [
            part for part in parts if part not in watched and part != made
        ]
        if is_settled:
            self._sweeps[made.submit] = group
        return group

    async def _check(self, group: ArrayGroup, array_id: str) -> bool:
        """Reports what the polls are enough for. Returns whether the group seems to be at a milestone."""
        arrays = [array for part in group if (array := part.array)]
        counts = sum((array.counts for array in arrays), Counter[State]())
        event_filter, lead = group[0].owner.event_filter, group[0].array
        if any(array.active for array in arrays):
            self._unknown_since.pop(group, None)
            if lead:
                await self._report_running(group, lead, arrays, counts)
            quarters = messages.quarters_done(counts)
            return event_filter.wants("progress") and quarters > self._quarters_reported.get(group, 0)
        if not event_filter.wants("fail") or counts[State.UNKNOWN] == counts.total():
            return False
        if counts[State.UNKNOWN] and self._waits_for_outcomes(group):
            self._due[array_id] = 0
            return False
        submit = max(array.last_submit for array in arrays)
        return bool(await event_filter.unreported([f"{group[0].id} {submit} end"]))

    async def _report_running(
        self, group: ArrayGroup, lead: ArrayCounts, arrays: Sequence[ArrayCounts], counts: Counter[State]
    ) -> None:
        event_filter, stem = group[0].owner.event_filter, f"{group[0].id} {lead.first_submit}"
        begun = (job for array in arrays if (job := array.first_started))
        first = min(begun, key=lambda job: job.start or 0, default=None)
        is_new = first and event_filter.wants("start") and event_filter.is_new(first.start or 0)
        if first and is_new and await event_filter.unreported([f"{stem} start"]):
            job = replace(_as_one(group, first), state=State.RUNNING, node_list=None, first_submit=None)
            notification = messages.started(job, late=event_filter.is_late(first.start or 0))
            await event_filter.report(
                {f"{stem} start": replace(notification, text=counted(counts.total(), "task"))}
            )
        await self._report_limit(group, f"{stem} limit")

    async def _report_limit(self, group: ArrayGroup, key: str) -> None:
        event_filter = group[0].owner.event_filter
        for part in group if event_filter.wants("limit") else ():
            near = part.array and part.array.near_its_limit
            if (
                near
                and await event_filter.unreported([key])
                and not await will_restart(part.owner.cluster, near)
            ):
                await event_filter.report({key: messages.near_its_limit(near)})

    def _waits_for_outcomes(self, group: ArrayGroup, *, was_seen: bool = True) -> bool:
        now = time.monotonic()
        timeout = (
            timings().unknown_outcome_for_notification
            if was_seen
            else min(timings().unknown_outcome_for_notification, _WAIT_FOR_UNSEEN_TASKS)
        )
        return now - self._unknown_since.setdefault(group, now) < timeout

    async def _confirm(self, groups: dict[ArrayGroup, str]) -> None:
        """Reports the milestones that the scheduler confirms, since tasks can come and go between polls."""
        records: dict[SweepArray, Sequence[Job]] = {}
        for owner in dict.fromkeys(part.owner for group in groups for part in group):
            records |= await owner._describe([part for part in chain(*groups) if part.owner is owner])
        for group, array_id in groups.items():
            if not all(part in records for part in group):
                self._due.setdefault(array_id, 0 if not self.cluster.host.connected else _soon())
            elif not await self._report_milestone(group, [records[part] for part in group]):
                self._due.setdefault(array_id, _soon())

    async def _describe(self, parts: Sequence[SweepArray]) -> dict[SweepArray, Sequence[Job]]:
        """Returns the arrays' records, or nothing if the cluster cannot be asked. Only the poller logs in."""
        ids = list(dict.fromkeys(part.id for part in parts))
        try:
            answers = await describe_connected(self.cluster, ids)
        except SlurmtuiError:
            return {}
        described = [job for answer in answers if isinstance(answer, ResolvedJob) for job in answer.records]
        seen = {part.id: list(part.array.records.values()) if part.array else [] for part in parts}
        # In a thread, as 100,000 tasks would hold up the keyboard.
        records = await asyncio.to_thread(with_seen_ends, described, seen)
        for job_id, made in (
            await self.cluster.runs.parts_by_id([job_id for job_id in ids if not records[job_id]])
        ).items():
            records[job_id] = await forgotten_tasks(self.cluster, made[-1])
        return {part: records[part.id] for part in parts}

    async def _report_milestone(self, group: ArrayGroup, parts: Sequence[Sequence[Job]]) -> bool:
        """Reports the group's progress or end. Returns whether nothing is due until its tasks change."""
        tasks = list(chain(*parts))
        if not tasks:
            return True
        unknown = [task for task in tasks if task.state is State.UNKNOWN]
        others = unlisted_tasks(tasks[0], group[0].owner._unwatched_parts.get(group, ()))
        tasks += others
        counts, job = await asyncio.to_thread(lambda: (count_states(tasks), summarise(group[0].id, tasks)))
        event_filter, job = group[0].owner.event_filter, _as_one(group, job)
        if any(counts[state] for state in ACTIVE_STATES):
            await self._report_progress(group, job, counts)
            return any(part.array and part.array.active for part in group)
        if unknown and self._waits_for_outcomes(group, was_seen=any(task.start for task in unknown)):
            return False
        self._quarters_reported.pop(group, None)
        key = f"{group[0].id} {max(task.submit or 0 for task in tasks)} end"
        if await event_filter.unreported([key]):
            failed = [
                (part.owner.cluster, task)
                for part, own in zip(group, parts, strict=True)
                for task in own
                if task.state in FAILED_STATES
            ]
            late = event_filter.is_late(last_moment(job))
            notification = messages.array_ended(
                job, counts, await _causes(failed, causes_of), others, late=late
            )
            plain = messages.array_ended(
                job, counts, await _causes(failed, scheduler_causes), others, late=late
            )
            await event_filter.report({key: replace(notification, text_without_log=plain.text)})
        return True

    async def _report_progress(self, group: ArrayGroup, job: Job, counts: Counter[State]) -> None:
        """Notifies of the latest quarter of its tasks that is done, unless that was sent before."""
        event_filter = group[0].owner.event_filter
        quarters = messages.quarters_done(counts)
        if event_filter.wants("progress") and quarters and (lead := group[0].array):
            self._quarters_reported[group] = quarters
            # A requeue can take it back below a quarter that has been reported.
            keys = [f"{group[0].id} {lead.first_submit} quarter {done}" for done in range(quarters, 4)]
            if await event_filter.unreported(keys) == keys:
                await event_filter.report({keys[0]: messages.progressed(job, counts)})


async def _causes(failed: Failed, find: Callable[[Failed], Awaitable[list[str]]]) -> list[str]:
    """Returns the causes of failure, the commonest first. Of many tasks, only a sample's logs are read."""
    sample = sample_evenly(failed, MOST_LOGS)
    found = await find(sample)
    # Renumbered, as two arrays of a sweep have the same indexes.
    causes = group_causes((replace(job, id=f"0_{n}"), found[n]) for n, (_, job) in enumerate(sample))
    if len(causes) == 1 and len(sample) == len(failed):
        return [causes[0].text]
    of = "" if len(sample) == len(failed) else f" of {len(sample)} looked at"
    return [f"{cause.text} ({counted(len(cause.tasks), 'task')}{of})" for cause in causes]


def _as_one(group: ArrayGroup, job: Job) -> Job:
    return replace(job, cluster=group[0].owner.cluster.name, id=group[0].id, parameters=None)


def _soon() -> float:
    return time.monotonic() + _ASK_AGAIN_AFTER
