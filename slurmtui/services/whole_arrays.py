"""Keeps each array in a ledger whole, so that its row never speaks for only some of its tasks."""

import asyncio
from contextlib import suppress

from slurmtui.errors import LinkLost
from slurmtui.model.completeness import has_gaps, of_the_last_array, tasks_out_of_sight
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, natural_order
from slurmtui.model.job_identity import one_job
from slurmtui.model.merge import last_moment
from slurmtui.model.run import Sent
from slurmtui.schedulers.scheduler import ForgetsTasks
from slurmtui.services.cluster import Cluster
from slurmtui.services.history import HistoryReader
from slurmtui.services.ledger import Ledger
from slurmtui.services.runs.expected_tasks import learn_tasks, missing_tasks

# By then accounting has all that it will ever have of an array.
_SETTLED_AFTER = 600
_MOST_ASKED_ABOUT_AT_ONCE = 3


class WholeArrays:
    """Its work is in proportion to the arrays that changed."""

    def __init__(self, cluster: Cluster, ledger: Ledger, history: HistoryReader) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._history = history
        self._one_at_a_time = asyncio.Lock()
        self._history_was_whole = True
        self._awaits_more = False
        self._to_learn: dict[str, bool] = {}
        """Whether each is active."""
        self._horizon = 0.0
        self._learnt: set[tuple[str, bool]] = set()
        """Each array, once while it is active and once after."""
        self._asked: dict[str, frozenset[str]] = {}
        """For each array, what it lacked when accounting was last asked for it."""

    @property
    def has_questions(self) -> bool:
        """For the scheduler or for accounting, since the last `learn`."""
        return any(self._to_learn.values()) or self._awaits_more

    async def account_for_tasks(self, window: int) -> None:
        """Gives the ledger the tasks from before the window, and those with no record. Asks no cluster."""
        async with self._one_at_a_time:
            recovered = self._history.is_whole and not self._history_was_whole
            self._history_was_whole = self._history.is_whole
            if not (changed := self._ledger.take_changed_arrays(every=recovered)):
                return
            self._horizon = self._history.now() - window
            arrays = await asyncio.to_thread(
                lambda: {array: of_the_last_array(records) for array, records in changed.items() if records}
            )
            older = {array for array, records in arrays.items() if (records[0].key[2] or 0) < self._horizon}
            partial = {array for array, records in arrays.items() if self._may_lack_tasks(records)}
            missing = await missing_tasks(self._cluster, arrays, partial)
            stored = await self._stored(
                {array: arrays[array] for array in arrays if array in older or missing[array]}
            )
            arrays |= {array: [*arrays[array], *jobs] for array, jobs in stored.items()}
            missing |= await missing_tasks(self._cluster, {array: arrays[array] for array in stored}, partial)
            self._to_learn.update(await asyncio.to_thread(self._worth_learning, arrays))
            for array in changed:
                unsent = await self._never_submitted(arrays[array][0]) if array in arrays else []
                self._ledger.set_other_tasks(
                    array, [*stored.get(array, ()), *missing.get(array, ()), *unsent]
                )
                self._ask_accounting(array, arrays.get(array, []), missing.get(array, []), array in older)

    async def learn(self) -> bool:
        """Asks the scheduler which tasks some of the arrays have. Returns whether there were any."""
        # The newest first, and a few at each poll: only an array that has ended costs a query.
        ended = sorted((array for array, active in self._to_learn.items() if not active), key=natural_order)
        later = dict.fromkeys(ended[:-_MOST_ASKED_ABOUT_AT_ONCE], False)
        some, self._to_learn = self._to_learn.keys() - later.keys(), later
        self._awaits_more = False
        arrays = {
            array: of_the_last_array(records) for array in some if (records := self._ledger.tasks_of(array))
        }
        with suppress(LinkLost):
            partial = [array for array, records in arrays.items() if not self._is_settled(records)]
            await learn_tasks(self._cluster, arrays, partial)
            self._learnt.update((array, any(job.active for job in arrays[array])) for array in arrays)
        self._ledger.look_again_at(arrays)
        return bool(arrays)

    def _may_lack_tasks(self, records: list[Job]) -> bool:
        """Whether accounting has not answered for all the time that the array ran."""
        if self._history.is_whole or not isinstance(self._cluster.scheduler, ForgetsTasks):
            return False
        return not self._history.has_read(records[0].key[2] or 0, max(map(last_moment, records)) + 1)

    def _is_recent(self, records: list[Job]) -> bool:
        return any(job.active or last_moment(job) > self._history.now() - _SETTLED_AFTER for job in records)

    def _is_settled(self, records: list[Job]) -> bool:
        """Whether these are all the tasks that accounting will ever have."""
        is_in_the_window = (records[0].key[2] or 0) >= self._horizon
        return self._history.is_whole and is_in_the_window and not self._is_recent(records)

    def _worth_learning(self, arrays: dict[str, list[Job]]) -> dict[str, bool]:
        """To ask about every array in the history would burden accounting, whose list is seldom short."""
        found = {}
        for array, records in arrays.items():
            active = any(job.active for job in records)
            if (array, active) not in self._learnt and (active or has_gaps(records)):
                found[array] = active
        return found

    async def _never_submitted(self, job: Job) -> list[Job]:
        """If it is of a sweep's first array, the tasks that have no array. Else nothing would show them."""
        if not job.sweep or job.sweep.share.first or job.sweep.share.count == job.sweep.sweep.task_count:
            return []
        (first,) = await self._cluster.runs.parts_of([job])
        parts = (
            await self._cluster.runs.store.parts_of(first.run)
            if first and first.submit == first.run
            else None
        )
        return tasks_out_of_sight(
            job, (each for each in parts or () if each.sent is Sent.NEVER and each.submit == each.run)
        )

    async def _stored(self, arrays: dict[str, list[Job]]) -> dict[str, list[Job]]:
        """For each array, the ended tasks that only the store has."""
        found: dict[str, list[Job]] = {}
        for array, records in arrays.items():
            listed = {job.id for job in records}
            stored = [
                job
                for job in await self._cluster.memory.families([array])
                if job.array_id
                and job.id not in listed
                and not job.active
                and not is_task_group(job.id)
                and (job.submit == records[0].submit or one_job(job, records[0]))
            ]
            if stored:
                found[array] = await self._cluster.runs.with_runs(stored, may_ask=False)
        return found

    def _ask_accounting(self, array: str, records: list[Job], missing: list[Job], is_older: bool) -> None:
        lacking = frozenset(job.id for job in missing if job.state is State.UNKNOWN)
        if not records:
            self._asked.pop(array, None)
        elif (lacking and lacking != self._asked.get(array)) or (is_older and array not in self._asked):
            self._asked[array], self._awaits_more = lacking, True
            self._ledger.await_array(array, again=bool(lacking) and self._is_recent(records))
        elif not lacking and self._asked.get(array):
            self._asked[array] = lacking
            self._ledger.stop_awaiting(array)
