"""Tells of an array as one job, and of a sweep as one even if it took several arrays or clusters."""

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
from slurmtui.model.merge import last_moment, without_doubles
from slurmtui.model.run import SubmitState
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.explain import spread
from slurmtui.services.jobs.expected_tasks import forgotten_tasks
from slurmtui.services.jobs.lookup import ResolvedJob, describe_connected
from slurmtui.services.notifications import messages as words
from slurmtui.services.notifications.dedupe import EventFilter
from slurmtui.services.notifications.messages import MOST_LOGS, Failed, causes_of, scheduler_causes
from slurmtui.timings import timings

# An array or heterogeneous job, counted as its records change and never by going through them all.


class ArrayCounts:
    def __init__(self, sample: Job) -> None:
        self.sample = sample
        self.records: dict[str, Job] = {}
        self.counts: Counter[State] = Counter()
        self.first_submit = sample.key[2] or 0
        self.last_submit = 0
        """It rises when a task is requeued, after which the array ends a second time."""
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
    """Each family as the scheduler describes it, with the ends that only the polls still know of."""
    families: dict[str, dict[str, Job]] = {family_id: {} for family_id in seen}
    for job in described:
        families.get(parent_id_of(job.id), {})[job.id] = job
    for family_id, records in families.items():
        ended = [job for job in seen[family_id] if not job.active]
        lost = [job for job in ended if job.id not in records]
        overlapping = records_under([job.id for job in lost], list(records)) if lost else {}
        records.update((job.id, job) for job in lost if not overlapping[job.id])
        records.update(
            (job.id, job)
            for job in ended
            if records.get(job.id, job).state is State.UNKNOWN and job.has_ended
        )
    return {family_id: without_doubles(records.values()) for family_id, records in families.items()}


# A task that was cancelled in the queue may never reach accounting.
_WAIT_FOR_UNSEEN_TASKS = 100
_WAIT_FOR_OTHER_PARTS = 600
_ASK_AGAIN_AFTER = 60


class SweepArray(NamedTuple):
    owner: "ArrayEvents"
    id: str

    @property
    def family(self) -> ArrayCounts | None:
        return self.owner.families.get(self.id)


Whole = tuple[SweepArray, ...]
"""An array alone, or the arrays of a sweep in their order. The first stands for all."""


class ArrayEvents:
    """Those of one cluster."""

    def __init__(self, cluster: Cluster, news: EventFilter, all_clusters: Sequence["ArrayEvents"]) -> None:
        self.cluster = cluster
        self.news = news
        self.families: dict[str, ArrayCounts] = {}
        self._all_clusters = all_clusters
        self._due: dict[str, float] = {}
        """When to look at each family that may have something to tell."""
        self._unknown_since: dict[Whole, float] = {}
        self._quarters_told: dict[Whole, int] = {}
        self._sweeps: dict[str, Whole] = {}
        self._out_of_sight: dict[Whole, list[run.Part]] = {}
        """The parts of a sweep that have no job, or are on a cluster that is not watched."""

    def enter(self, job_id: str, job: Job | None) -> None:
        family_id = parent_id_of(job_id)
        family = self.families.get(family_id)
        if job is None:
            if family is None:
                return
            family.remove(job_id)
        else:
            if family is None or not is_same_job(family.sample, job):
                if family and is_earlier_run(job, family.sample):
                    return
                family = self.families[family_id] = ArrayCounts(job)
            family.put(job)
            if words.is_near_its_limit(job, self.news.limit_warning):
                family.near_its_limit = job
        if family.seen_active or self.news.is_new(family.last_end):
            self._due[family_id] = 0
        elif not family.records:
            del self.families[family_id]

    async def tell(self) -> None:
        now = time.monotonic()
        due = [family_id for family_id, moment in self._due.items() if moment <= now]
        for start in range(0, len(due), BATCH):
            some = due[start : start + BATCH]
            samples = {each: self.families[each].sample for each in some if each in self.families}
            made = dict(zip(samples, await self.cluster.runs.parts_of(list(samples.values())), strict=True))
            wholes: dict[Whole, str] = {}
            for family_id in some:
                del self._due[family_id]
                if not (family := self.families.get(family_id)) or not family.records:
                    self.families.pop(family_id, None)
                elif whole := await self._whole_of(family_id, made.get(family_id)):
                    wholes[whole] = family_id
                else:
                    self._due[family_id] = 0
            milestones = {whole: each for whole, each in wholes.items() if await self._look_at(whole, each)}
            await self._confirm(milestones)

    async def _whole_of(self, family_id: str, made: run.Part | None) -> Whole | None:
        """None while more of its sweep may yet be submitted."""
        if not made or not made.share:
            return (SweepArray(self, family_id),)
        if made.submit in self._sweeps:
            return self._sweeps[made.submit]
        parts = [
            each
            for each in await self.cluster.runs.store.parts_of(made.run) or [made]
            if each.submit == made.submit
        ]
        is_settled = all(each.is_settled for each in parts)
        if not is_settled and self.cluster.host.now() - made.sent_between[1] < _WAIT_FOR_OTHER_PARTS:
            return None
        # Two names in the config can mean one cluster.
        owners = {each.cluster: each for each in self._all_clusters}
        watched = {
            each: owners[cluster]
            for each in parts
            if each.sent is SubmitState.ACCEPTED and (cluster := cluster_of(each, list(owners)))
        }
        whole = tuple(SweepArray(owner, each.job_id) for each, owner in watched.items()) or (
            SweepArray(self, family_id),
        )
        whole[0].owner._out_of_sight[whole] = [each for each in parts if each not in watched and each != made]
        if is_settled:
            self._sweeps[made.submit] = whole
        return whole

    async def _look_at(self, whole: Whole, family_id: str) -> bool:
        """Tells what the polls are enough for. Returns whether it seems to have reached a milestone."""
        families = [family for part in whole if (family := part.family)]
        counts = sum((family.counts for family in families), Counter[State]())
        news, lead = whole[0].owner.news, whole[0].family
        if any(family.active for family in families):
            self._unknown_since.pop(whole, None)
            if lead:
                await self._tell_of_running(whole, lead, families, counts)
            quarters = words.quarters_done(counts)
            return news.wants("progress") and quarters > self._quarters_told.get(whole, 0)
        if not news.wants("fail") or counts[State.UNKNOWN] == counts.total():
            return False
        if counts[State.UNKNOWN] and self._waits_for_outcomes(whole):
            self._due[family_id] = 0
            return False
        submit = max(family.last_submit for family in families)
        return bool(await news.untold([f"{whole[0].id} {submit} end"]))

    async def _tell_of_running(
        self, whole: Whole, lead: ArrayCounts, families: Sequence[ArrayCounts], counts: Counter[State]
    ) -> None:
        news, stem = whole[0].owner.news, f"{whole[0].id} {lead.first_submit}"
        begun = (job for family in families if (job := family.first_started))
        first = min(begun, key=lambda job: job.start or 0, default=None)
        is_news = first and news.wants("start") and news.is_new(first.start or 0)
        if first and is_news and await news.untold([f"{stem} start"]):
            job = replace(_as_one(whole, first), state=State.RUNNING, node_list=None, first_submit=None)
            notification = words.started(job, late=news.is_late(first.start or 0))
            await news.tell({f"{stem} start": replace(notification, text=counted(counts.total(), "task"))})
        near = next((job for family in families if (job := family.near_its_limit)), None)
        if near and news.wants("limit") and await news.untold([f"{stem} limit"]):
            await news.tell({f"{stem} limit": words.near_its_limit(near)})

    def _waits_for_outcomes(self, whole: Whole, *, was_seen: bool = True) -> bool:
        now = time.monotonic()
        patience = (
            timings().unknown_outcome_of_a_notice
            if was_seen
            else min(timings().unknown_outcome_of_a_notice, _WAIT_FOR_UNSEEN_TASKS)
        )
        return now - self._unknown_since.setdefault(whole, now) < patience

    async def _confirm(self, wholes: dict[Whole, str]) -> None:
        """By asking the scheduler, since tasks can come and go between two polls."""
        records: dict[SweepArray, Sequence[Job]] = {}
        for owner in dict.fromkeys(part.owner for whole in wholes for part in whole):
            records |= await owner._describe([part for part in chain(*wholes) if part.owner is owner])
        for whole, family_id in wholes.items():
            if not all(part in records for part in whole):
                self._due.setdefault(family_id, 0 if not self.cluster.host.connected else _soon())
            elif not await self._tell_of_milestone(whole, [records[part] for part in whole]):
                self._due.setdefault(family_id, _soon())

    async def _describe(self, parts: Sequence[SweepArray]) -> dict[SweepArray, Sequence[Job]]:
        """Nothing if the cluster cannot be asked. It never logs in, which is the poller's to do."""
        ids = list(dict.fromkeys(part.id for part in parts))
        try:
            answers = await describe_connected(self.cluster, ids)
        except SlurmtuiError:
            return {}
        described = [job for each in answers if isinstance(each, ResolvedJob) for job in each.records]
        seen = {part.id: list(part.family.records.values()) if part.family else [] for part in parts}
        # In a thread, as 100,000 tasks would hold up the keyboard.
        records = await asyncio.to_thread(with_seen_ends, described, seen)
        for job_id, made in (
            await self.cluster.runs.parts_by_id([each for each in ids if not records[each]])
        ).items():
            records[job_id] = await forgotten_tasks(self.cluster, made[-1])
        return {part: records[part.id] for part in parts}

    async def _tell_of_milestone(self, whole: Whole, parts: Sequence[Sequence[Job]]) -> bool:
        """Returns whether that settles it, until its tasks change again."""
        tasks = list(chain(*parts))
        if not tasks:
            return True
        unknown = [task for task in tasks if task.state is State.UNKNOWN]
        others = unlisted_tasks(tasks[0], whole[0].owner._out_of_sight.get(whole, ()))
        tasks += others
        counts, job = await asyncio.to_thread(lambda: (count_states(tasks), summarise(whole[0].id, tasks)))
        news, job = whole[0].owner.news, _as_one(whole, job)
        if any(counts[state] for state in ACTIVE_STATES):
            await self._tell_of_progress(whole, job, counts)
            return any(part.family and part.family.active for part in whole)
        if unknown and self._waits_for_outcomes(whole, was_seen=any(task.start for task in unknown)):
            return False
        self._quarters_told.pop(whole, None)
        key = f"{whole[0].id} {max(task.submit or 0 for task in tasks)} end"
        if await news.untold([key]):
            failed = [
                (part.owner.cluster, task)
                for part, own in zip(whole, parts, strict=True)
                for task in own
                if task.state in FAILED_STATES
            ]
            late = news.is_late(last_moment(job))
            notification = words.array_ended(job, counts, await _causes(failed, causes_of), others, late=late)
            plain = words.array_ended(job, counts, await _causes(failed, scheduler_causes), others, late=late)
            await news.tell({key: replace(notification, text_without_log=plain.text)})
        return True

    async def _tell_of_progress(self, whole: Whole, job: Job, counts: Counter[State]) -> None:
        """Notifies of the latest quarter of its tasks that is done, unless that was sent before."""
        news = whole[0].owner.news
        quarters = words.quarters_done(counts)
        if news.wants("progress") and quarters and (lead := whole[0].family):
            self._quarters_told[whole] = quarters
            # A requeue can take it back below a quarter that has been told.
            keys = [f"{whole[0].id} {lead.first_submit} quarter {done}" for done in range(quarters, 4)]
            if await news.untold(keys) == keys:
                await news.tell({keys[0]: words.progressed(job, counts)})


async def _causes(failed: Failed, find: Callable[[Failed], Awaitable[list[str]]]) -> list[str]:
    """The commonest first. Of many tasks only some logs are read, so then no count is given."""
    sample = spread(failed, MOST_LOGS)
    found = await find(sample)
    # Numbered afresh, as two arrays of a sweep have the same indexes.
    causes = group_causes((replace(job, id=f"0_{n}"), found[n]) for n, (_, job) in enumerate(sample))
    if len(causes) == 1 and len(sample) == len(failed):
        return [causes[0].words]
    of = "" if len(sample) == len(failed) else f" of {len(sample)} looked at"
    return [f"{cause.words} ({counted(len(cause.tasks), 'task')}{of})" for cause in causes]


def _as_one(whole: Whole, job: Job) -> Job:
    return replace(job, cluster=whole[0].owner.cluster.name, id=whole[0].id, parameters=None)


def _soon() -> float:
    return time.monotonic() + _ASK_AGAIN_AFTER
