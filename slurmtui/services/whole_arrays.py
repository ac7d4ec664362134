"""Keeps each array in a ledger whole, so that its row never speaks for only some of its tasks."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.errors import LinkLost
from slurmtui.model.completeness import as_index_list, has_gaps, split_by_array, tasks_out_of_sight
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, natural_order
from slurmtui.model.job_identity import one_job
from slurmtui.model.merge import last_moment
from slurmtui.model.run import Sent
from slurmtui.schedulers.scheduler import ForgetsTasks
from slurmtui.services.cluster import Cluster
from slurmtui.services.history import HistoryReader
from slurmtui.services.ledger import Ledger
from slurmtui.services.runs.expected_tasks import Arrays, learn_tasks, missing_tasks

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
        self._is_watching, self._was_loading, self._history_was_whole = False, False, True
        self._horizon = 0.0
        self._seen: set[str] = set()
        self._came_late: set[str] = set()
        """Old arrays that accounting has only now begun to list, as from a backlog. Until they are learnt."""
        self._awaits_more = False
        self._to_learn: dict[str, bool] = {}
        """Whether each is active."""
        self._learnt: set[tuple[str, bool]] = set()
        """Each array, once while it is active and once after."""
        self._asked: dict[str, frozenset[str]] = {}
        """For each array, what it lacked when accounting was last asked for it."""

    @property
    def has_questions(self) -> bool:
        """For the scheduler or for accounting, since the last `learn`."""
        return (
            any(self._to_learn.values()) or self._awaits_more or bool(self._came_late & self._to_learn.keys())
        )

    async def account_for_tasks(self, window: int, *, loading: bool = False) -> None:
        """Gives the ledger the tasks from before the window, and those with no record. Asks no cluster."""
        async with self._one_at_a_time:
            is_whole = self._history.is_whole
            every = (is_whole and not self._history_was_whole) or (self._was_loading and not loading)
            self._was_loading, self._history_was_whole = loading, is_whole
            self._is_watching |= loading
            if not (changed := self._ledger.take_changed_arrays(every=every)):
                return
            self._horizon = self._history.now() - window
            by_id = await asyncio.to_thread(
                lambda: {key: split_by_array(each) for key, each in changed.items()}
            )
            last = {array: found[0] for array, found in by_id.items() if found}
            if self._is_watching and not loading and not every:
                self._came_late.update(
                    array for array in last.keys() - self._seen if self._is_late(last[array])
                )
            self._seen.update(last)
            others = await (self._not_loaded_yet(last) if loading else self._other_tasks(last))
            for array, found in by_id.items():
                # The earlier arrays that had its id.
                for records in found[1:]:
                    others[array] += (await missing_tasks(self._cluster, {array: records}, ()))[array]
                self._ledger.set_other_tasks(array, others.get(array, []))
                if not found:
                    self._asked.pop(array, None)
                    self._seen.discard(array)
                    self._came_late.discard(array)

    async def learn(self) -> bool:
        """Asks the scheduler which tasks some of the arrays have. Returns whether there were any."""
        # The newest first, and a few at each poll: only an array that has ended costs a query.
        ended = sorted((array for array, active in self._to_learn.items() if not active), key=natural_order)
        later = dict.fromkeys(ended[:-_MOST_ASKED_ABOUT_AT_ONCE], False)
        some, self._to_learn, self._awaits_more = self._to_learn.keys() - later.keys(), later, False
        arrays = {
            array: found[0] for array in some if (found := split_by_array(self._ledger.tasks_of(array)))
        }
        with suppress(LinkLost):
            partial = [array for array, records in arrays.items() if not self._is_settled(records)]
            await learn_tasks(self._cluster, arrays, partial)
            self._learnt.update((array, any(job.active for job in arrays[array])) for array in arrays)
            self._came_late -= arrays.keys()
        self._ledger.look_again_at(arrays)
        return bool(arrays)

    async def _not_loaded_yet(self, arrays: Arrays) -> dict[str, list[Job]]:
        return {
            array: [
                replace(job, note="not loaded yet") if job.state is State.UNKNOWN else job for job in jobs
            ]
            for array, jobs in (await missing_tasks(self._cluster, arrays, ())).items()
        }

    async def _other_tasks(self, arrays: Arrays) -> dict[str, list[Job]]:
        """For each array, the records that the ledger lacks. It notes what is worth asking about."""
        partial = {array for array, records in arrays.items() if self._may_lack_tasks(records)}
        partial |= self._came_late & arrays.keys()
        hints = {array: hint for array, records in arrays.items() if (hint := self._hint(array, records))}
        missing = await missing_tasks(self._cluster, arrays, partial, hints)
        stored = {
            array: jobs
            for array, records in arrays.items()
            if (missing[array] or self._is_older(records)) and (jobs := await self._stored(array, records))
        }
        fuller = {array: [*arrays[array], *jobs] for array, jobs in stored.items()}
        missing |= await missing_tasks(self._cluster, fuller, partial, hints)
        arrays = {**arrays, **fuller}
        self._to_learn.update(await asyncio.to_thread(self._worth_learning, arrays, missing))
        others = {}
        for array, records in arrays.items():
            self._ask_accounting(array, records, missing[array])
            others[array] = [
                *stored.get(array, ()),
                *missing[array],
                *await self._never_submitted(records[0]),
            ]
        return others

    def _hint(self, array: str, records: Sequence[Job]) -> str | None:
        """Its indexes, with those that accounting once listed as active. Their ends may be in its backlog."""
        listed = [job for job in self._ledger.active_in_history(array) if job.submit == records[0].submit]
        return (
            as_index_list([*records, *listed]) if listed and not any(job.active for job in records) else None
        )

    def _may_lack_tasks(self, records: Sequence[Job]) -> bool:
        """Whether accounting has not answered for all the time that the array ran."""
        if self._history.is_whole or not isinstance(self._cluster.scheduler, ForgetsTasks):
            return False
        return not self._history.has_read(records[0].key[2] or 0, max(map(last_moment, records)) + 1)

    def _is_late(self, records: Sequence[Job]) -> bool:
        """Whether an array that is first seen now should have been seen before."""
        is_old = (records[0].key[2] or 0) < self._history.now() - _SETTLED_AFTER
        return is_old and self._is_recent(records) and isinstance(self._cluster.scheduler, ForgetsTasks)

    def _is_older(self, records: Sequence[Job]) -> bool:
        """Than the window, so that some of its tasks may have ended before that."""
        return (records[0].key[2] or 0) < self._horizon

    def _is_recent(self, records: Sequence[Job]) -> bool:
        since = self._history.now() - _SETTLED_AFTER
        return any(job.active or last_moment(job) > since for job in records)

    def _is_settled(self, records: Sequence[Job]) -> bool:
        """Whether these are all the tasks that accounting will ever have."""
        return self._history.is_whole and not self._is_older(records) and not self._is_recent(records)

    def _worth_learning(self, arrays: Arrays, missing: Mapping[str, Sequence[Job]]) -> dict[str, bool]:
        """To ask about every array in the history would burden accounting, whose list is seldom short."""
        found = {}
        for array, records in arrays.items():
            active = any(job.active for job in records)
            is_doubtful = self._is_recent(records) or missing[array] or has_gaps(records)
            if array in self._came_late or (is_doubtful and (array, active) not in self._learnt):
                found[array] = active
        return found

    async def _never_submitted(self, job: Job) -> list[Job]:
        """If it is of a sweep's first array, the tasks that have no array. Else nothing would show them."""
        if not job.sweep or job.sweep.share.first or job.sweep.share.count == job.sweep.sweep.task_count:
            return []
        (first,) = await self._cluster.runs.parts_of([job])
        if not first or first.submit != first.run:
            return []
        parts = await self._cluster.runs.store.parts_of(first.run) or ()
        return tasks_out_of_sight(
            job, (each for each in parts if (each.sent, each.submit) == (Sent.NEVER, each.run))
        )

    async def _stored(self, array: str, records: Sequence[Job]) -> list[Job]:
        """The ended tasks that only the store has."""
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
        return await self._cluster.runs.with_runs(stored, may_ask=False)

    def _ask_accounting(self, array: str, records: Sequence[Job], missing: Sequence[Job]) -> None:
        lacking = frozenset(job.id for job in missing if job.state is State.UNKNOWN)
        if (lacking and lacking != self._asked.get(array)) or (
            self._is_older(records) and array not in self._asked
        ):
            self._asked[array], self._awaits_more = lacking, True
            self._ledger.await_array(array, again=bool(lacking) and self._is_recent(records))
        elif not lacking and self._asked.get(array):
            self._asked[array] = lacking
            self._ledger.stop_awaiting(array)
