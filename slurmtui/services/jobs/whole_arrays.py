"""Keeps each array in a job cache complete, so that its row never speaks for only some of its tasks."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.errors import ConnectionLost
from slurmtui.model.completeness import as_index_list, split_by_array, unlisted_tasks
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.job_identity import is_same_job
from slurmtui.model.merge import is_folded_into, last_moment
from slurmtui.model.run import SubmitState
from slurmtui.schedulers.capabilities import ForgetsTasks
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.expected_tasks import Arrays, learn_tasks, missing_tasks, yet_to_learn
from slurmtui.services.jobs.history import HistoryReader
from slurmtui.services.jobs.schedule import wait_at_most

# By then accounting has all that it will ever have of an array.
_SETTLED_AFTER = 600
_TRY_AGAIN_AFTER = 30


class WholeArrays:
    """Adds the tasks that a cache's arrays lack. Its work is in proportion to the arrays that changed."""

    def __init__(self, cluster: Cluster, cache: JobCache, history: HistoryReader) -> None:
        self._cluster = cluster
        self._cache = cache
        self._history = history
        self._lock = asyncio.Lock()
        self._is_watching, self._was_loading, self._history_was_whole = False, False, True
        self._horizon = 0.0
        self._seen: set[str] = set()
        self._came_late: set[str] = set()
        """Old arrays that accounting has only now begun to list, as from a backlog, until `learn` runs."""
        self._awaits_more = False
        self._to_learn: set[str] = set()
        self._just_ended: set[str] = set()
        """The ended arrays in `_to_learn` that the queue listed, so nothing shows that they lack tasks."""
        self._ends_learnt = asyncio.Event()
        self._learnt: set[tuple[str, bool]] = set()
        """The arrays that `learn` has done, with whether each was active: it does each once in each state."""
        self._unanswered: set[str] = set()
        """The arrays that accounting did not answer for."""
        self._retry_at = 0.0
        self._asked: dict[str, frozenset[str]] = {}
        """For each array, what it lacked when accounting was last asked for it."""

    @property
    def has_questions(self) -> bool:
        """Whether anything came up to ask the scheduler or accounting since the last `learn`."""
        return self._awaits_more or bool(self._to_learn - self._unanswered)

    async def account_for_tasks(self, window: int, *, loading: bool = False) -> None:
        """Adds the tasks from before the window, and those with no record, to the cache. Asks no cluster."""
        async with self._lock:
            is_whole = self._history.is_whole
            every = (is_whole and not self._history_was_whole) or (self._was_loading and not loading)
            self._was_loading, self._history_was_whole = loading, is_whole
            self._is_watching |= loading
            if not (changed := self._cache.take_changed_arrays(every=every)):
                return
            self._horizon = self._history.now() - window
            by_id = await asyncio.to_thread(
                lambda: {key: split_by_array(tasks) for key, tasks in changed.items()}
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
                self._cache.set_other_tasks(array, others.get(array, []))
                if not found:
                    self._asked.pop(array, None)
                    self._seen.discard(array)
                    self._came_late.discard(array)

    async def wait_for_ended(self, seconds: float) -> bool:
        """Lets `learn` get to the arrays that have just ended. Returns whether there were any."""
        if not self._just_ended:
            return False
        self._ends_learnt.clear()
        await wait_at_most(seconds, self._ends_learnt)
        self._just_ended.clear()
        return True

    async def learn(self) -> bool:
        """Asks the scheduler which tasks some of the arrays have. Returns whether there were any."""
        later = self._to_learn & self._unanswered if time.monotonic() < self._retry_at else set()
        found = {array: self._cache.tasks_of(array) for array in self._to_learn - later}
        self._to_learn, self._awaits_more = later, False
        if not found:
            return False
        arrays = await asyncio.to_thread(
            lambda: {array: split_by_array(records)[0] for array, records in found.items() if records}
        )
        may_ask, unanswered = self._history.may_ask, set(arrays)
        with suppress(ConnectionLost):
            partial = {array for array, records in arrays.items() if not self._is_final(records)}
            unanswered = await learn_tasks(self._cluster, arrays, partial, may_ask=may_ask)
            if unanswered:
                self._retry_at = time.monotonic() + _TRY_AGAIN_AFTER
        states = {(array, any(job.active for job in records)) for array, records in arrays.items()}
        unanswered |= {array for array, active in states if not active and not may_ask}
        self._learnt.update(state for state in states if state[0] not in unanswered)
        self._came_late -= arrays.keys() - unanswered
        self._unanswered = (self._unanswered - arrays.keys()) | unanswered
        self._cache.mark_changed(arrays)
        self._just_ended -= {array for array, active in states if not active}
        if not self._just_ended:
            self._ends_learnt.set()
        return bool(arrays)

    async def _not_loaded_yet(self, arrays: Arrays) -> dict[str, list[Job]]:
        missing = await missing_tasks(self._cluster, arrays, await self._unchecked(arrays))
        return {array: _as_not_loaded(jobs) for array, jobs in missing.items()}

    async def _other_tasks(self, arrays: Arrays) -> dict[str, list[Job]]:
        """Returns, for each array, the records that the cache lacks. It notes what is worth asking about."""
        partial = {array for array, records in arrays.items() if self._may_lack_tasks(records)}
        to_learn = await self._yet_to_learn(arrays)
        unchecked = await self._unchecked({array: arrays[array] for array in to_learn}) - partial
        partial |= unchecked | (self._came_late & arrays.keys())
        hints = {
            array: hint for array, records in arrays.items() if (hint := self._index_hint(array, records))
        }
        missing = await missing_tasks(self._cluster, arrays, partial, hints)
        stored = {
            array: jobs
            for array, records in arrays.items()
            if (missing[array] or self._predates_window(records))
            and (jobs := await self._stored(array, records))
        }
        fuller = {array: [*arrays[array], *jobs] for array, jobs in stored.items()}
        missing |= await missing_tasks(self._cluster, fuller, partial, hints)
        arrays = {**arrays, **fuller}
        self._to_learn.update(to_learn)
        self._just_ended.update(
            array
            for array in to_learn - unchecked - self._unanswered
            if not any(job.active for job in arrays[array])
        )
        others = {}
        for array, records in arrays.items():
            if array in unchecked and array not in self._unanswered:
                missing[array] = _as_not_loaded(missing[array])
            else:
                self._ask_accounting(array, records, missing[array])
            others[array] = [
                *stored.get(array, ()),
                *missing[array],
                *await self._never_submitted(records[0]),
            ]
        return others

    def _index_hint(self, array: str, records: Sequence[Job]) -> str | None:
        """Returns an ended array's indexes, with those that accounting once listed as active.

        Their ends may be in accounting's backlog.
        """
        listed = [job for job in self._cache.active_in_history(array) if job.submit == records[0].submit]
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

    def _predates_window(self, records: Sequence[Job]) -> bool:
        """Whether the array is older than the window, so that some tasks may have ended before it."""
        return (records[0].key[2] or 0) < self._horizon

    def _is_recent(self, records: Sequence[Job]) -> bool:
        since = self._history.now() - _SETTLED_AFTER
        return any(job.active or last_moment(job) > since for job in records)

    def _is_final(self, records: Sequence[Job]) -> bool:
        """Whether these are all the tasks that accounting will ever have."""
        return self._history.is_whole and not self._predates_window(records) and not self._is_recent(records)

    async def _unchecked(self, arrays: Arrays) -> set[str]:
        """Returns the arrays that only accounting has listed, which does not say if they had more tasks."""
        unseen = {array: jobs for array, jobs in arrays.items() if all(job.from_accounting for job in jobs)}
        found = set(await yet_to_learn(self._cluster, unseen))
        return found if found and isinstance(self._cluster.scheduler, ForgetsTasks) else set()

    async def _yet_to_learn(self, arrays: Arrays) -> set[str]:
        """Returns the arrays to ask the scheduler about."""
        states = {array: any(job.active for job in records) for array, records in arrays.items()}
        new = {
            array: arrays[array]
            for array, active in states.items()
            if array in self._came_late or (array, active) not in self._learnt
        }
        wanted = await yet_to_learn(self._cluster, new)
        self._learnt.update((array, states[array]) for array in new.keys() - wanted.keys())
        self._came_late -= new.keys() - wanted.keys()
        return set(wanted)

    async def _never_submitted(self, job: Job) -> list[Job]:
        """Returns a sweep's tasks that have no array, if the job is in its first. Nothing else shows them."""
        if not job.sweep or job.sweep.share.first or job.sweep.share.count == job.sweep.sweep.task_count:
            return []
        (first,) = await self._cluster.runs.parts_of([job])
        if not first or first.submit != first.run:
            return []
        parts = await self._cluster.runs.store.parts_of(first.run) or ()
        return unlisted_tasks(
            job, (part for part in parts if (part.sent, part.submit) == (SubmitState.NEVER, part.run))
        )

    async def _stored(self, array: str, records: Sequence[Job]) -> list[Job]:
        """Returns the ended tasks that only the store has."""
        listed = {job.id for job in records}
        waiting = [job for job in records if job.active and is_task_group(job.id)]
        stored = [
            job
            for job in await self._cluster.store.load_by_parent([array])
            if job.array_id
            and job.id not in listed
            and not job.active
            and not is_task_group(job.id)
            and not is_folded_into(waiting, job)
            and (job.submit == records[0].submit or is_same_job(job, records[0]))
        ]
        return await self._cluster.runs.with_runs(stored, may_ask=False)

    def _ask_accounting(self, array: str, records: Sequence[Job], missing: Sequence[Job]) -> None:
        lacking = frozenset(job.id for job in missing if job.state is State.UNKNOWN)
        if (lacking and lacking != self._asked.get(array)) or (
            self._predates_window(records) and array not in self._asked
        ):
            self._asked[array], self._awaits_more = lacking, True
            self._cache.await_array(array, again=bool(lacking) and self._is_recent(records))
        elif not lacking and self._asked.get(array):
            self._asked[array] = lacking
            self._cache.stop_awaiting(array)


def _as_not_loaded(jobs: Sequence[Job]) -> list[Job]:
    return [replace(job, note="not loaded yet") if job.state is State.UNKNOWN else job for job in jobs]
