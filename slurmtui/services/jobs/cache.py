"""Everything seen of one cluster's jobs, merged from its queue, its history and the store."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import chain

from msgspec.structs import replace

from slurmtui.model.job import Job, State, with_cause
from slurmtui.model.job_id import (
    common_tasks,
    in_array,
    is_heterogeneous,
    is_task_group,
    overlaps,
    parent_id_of,
    split_id,
    task_ranges,
)
from slurmtui.model.job_identity import is_earlier_run, is_same_job
from slurmtui.model.launch import fuller_command
from slurmtui.model.merge import (
    after_leaving_queue,
    as_part,
    inherit,
    is_folded_into,
    last_moment,
    merge_accounting,
    merge_live,
    merge_stored,
    with_requeued_apart,
    without_duplicates,
    without_started_tasks,
)

# Some jobs never reach accounting, such as array tasks cancelled in the queue.
_LOOKUP_DELAYS = (1, 4, 8, 15, 30, 60, 120, 300, 600)
_END_TIME_BUCKET = 300
_MOST_AWAITED_COMMANDS = 100


class JobCache:
    """One cluster's jobs. Only successful queries are entered, so a failed one changes no job.

    An entry costs work in proportion to what is entered. A job that did not change stays the same object.
    """

    def __init__(self, *, awaits_commands: bool = True) -> None:
        self._awaits_commands = awaits_commands
        self._jobs: dict[str, Job] = {}
        self._earlier: dict[str, list[Job]] = {}
        """Jobs whose id has been reused."""
        self._published: tuple[Job, ...] | None = ()
        self._queued: dict[str, Job] | None = None
        self._listed: dict[str, Job] = {}
        self._unconfirmed: dict[str, Job] = {}
        self._stored_active: list[Job] = []
        self._lookups: dict[str, tuple[int, float]] = {}
        """For each job whose end is awaited: how often history was asked, and when to ask next."""
        self._arrays: dict[str, Job] = {}
        self._waiting: dict[str, list[Job]] = {}
        """For each array, the queue's records that stand for several waiting tasks."""
        self._folded: dict[str, Job] = {}
        """The last record of each task that has gone back into a record in `_waiting`."""
        self._ended_while_waiting: set[str] = set()
        """Arrays with a task that history lists as ended, and the queue as waiting."""
        self._parts: dict[str, str] = {}
        """The ids of heterogeneous jobs' parts, by their own numbers."""
        self._remainders: dict[str, str] = {}
        self._ids_by_end: dict[int, list[str]] = {}
        self._ends: list[int] = []
        self._changes: dict[str, Job | None] | None = None
        self._task_ids: dict[str, dict[str, None]] = {}
        self._changed_arrays: set[str] = set()
        self._active_in_history: dict[str, dict[str, Job]] = {}
        self._other_tasks: dict[str, list[Job]] = {}
        """For each array, the tasks that are not entered. They are published, and are no changes."""

    @property
    def jobs(self) -> tuple[Job, ...]:
        if self._published is None:
            newest: Iterable[Job] = self._jobs.values()
            if spelled_out := set(filter(self._is_spelled_out, self._other_tasks)):
                newest = (job for job in newest if job.id not in spelled_out)
            if requeued := self._requeued_in_ranges():
                newest = with_requeued_apart(newest, requeued)
            self._published = tuple(chain(newest, *self._earlier.values(), *self._other_tasks.values()))
        return self._published

    def take_changes(self) -> dict[str, Job | None]:
        """Returns the jobs changed since the last call, by id, with None for a dropped one. At first, all."""
        changes, self._changes = self._changes, {}
        return dict(self._jobs) if changes is None else changes

    def tasks_of(self, array: str) -> list[Job]:
        """Returns an array's records, with the one under its bare id that can be its cancelled remainder."""
        ids = self._task_ids.get(array, ())
        tasks = [self._jobs[job_id] for job_id in ids]
        tasks += (job for job_id in (ids if self._earlier else ()) for job in self._earlier.get(job_id, ()))
        bare = self._jobs.get(array)
        return [*tasks, bare] if tasks and bare else tasks

    def active_in_history(self, array: str) -> list[Job]:
        """Returns an array's records that history has listed as active, which may have been out of date."""
        return list(self._active_in_history.get(array, {}).values())

    def take_changed_arrays(self, *, every: bool) -> dict[str, list[Job]]:
        """Returns the records of each array that changed since the last call."""
        changed, self._changed_arrays = self._changed_arrays, set()
        return {
            array: self.tasks_of(array) for array in (changed | self._task_ids.keys() if every else changed)
        }

    def mark_changed(self, arrays: Iterable[str]) -> None:
        self._changed_arrays.update(arrays)

    def set_other_tasks(self, array: str, jobs: list[Job]) -> None:
        if jobs != self._other_tasks.get(array, []):
            self._other_tasks[array], self._published = jobs, None
            if not jobs:
                del self._other_tasks[array]

    def await_array(self, array: str, *, again: bool) -> None:
        """Schedules a history lookup of all the array's tasks: once, or with `again` for a while."""
        self._lookups[array] = (0 if again else len(_LOOKUP_DELAYS), 0)

    def stop_awaiting(self, job_id: str) -> None:
        self._lookups.pop(job_id, None)

    def enter_queue(self, jobs: Iterable[Job]) -> list[Job]:
        """Adds a whole queue listing. Returns the jobs that left the queue unseen."""
        self.enter_listed(jobs)
        return self.end_listing()

    def enter_listed(self, jobs: Iterable[Job]) -> None:
        """Adds a batch of a queue listing. Call `end_listing` after the last."""
        for job in jobs:
            known = self._match(job)
            if known is None:
                self._note_array(job)
            elif job != known:
                if known.active and not job.active:
                    self._lookups[job.id] = (0, 0)
                job = merge_live(known, job)
            if job.id not in (self._queued or ()):
                job = self._with_accounted_command(job)
                self._await_command(job)
            self._listed[job.id] = self._put(job, known)
            self._note_part(job)

    def end_listing(self) -> list[Job]:
        """Returns the jobs that turn out to have left the queue unseen."""
        before = chain((self._queued or {}).values(), self._stored_active)
        self._queued, self._listed, self._stored_active = self._listed, {}, []
        self._fold_requeued_tasks()
        gone = [known for job in before if not self._is_queued(job) and (known := self._match(job))]
        unconfirmed = map(self._under_its_id, self._unconfirmed.values())
        gone += [job for job in unconfirmed if job.id not in self._jobs and not self._is_folded(job)]
        self._unconfirmed.clear()
        return [unknown for job in gone if job.active and (unknown := self._left_queue(job))]

    def enter_history(self, jobs: Iterable[Job]) -> None:
        for past in map(self._under_its_id, jobs):
            if past.active:
                if array := past.array_id:
                    self._active_in_history.setdefault(array, {})[past.id] = past
                    self._changed_arrays.add(array)
                    self._published = None if past.restarts else self._published
                self._enter_command(past)
                # It may be newer than our last look at the queue. The next look decides.
                if past.id not in self._jobs and not is_task_group(past.id):
                    self._unconfirmed[past.id] = past
                continue
            if self._is_folded(past):
                if (last := self._folded.get(past.id)) and not is_earlier_run(last, past):
                    continue
                # It may have run since our last look at the queue. The next look decides.
                self._ended_while_waiting.add(parent_id_of(past.id))
            past = inherit(self._arrays.get(parent_id_of(past.id)), past) if self._arrays else past
            known = self._match(past)
            if known is None:
                self._put(past, None)
                continue
            is_queued = self._is_queued(known)
            if (not is_queued or known.state is past.state) and not is_earlier_run(past, known):
                self._lookups.pop(past.id, None)
            self._put(merge_accounting(known, past, is_queued=is_queued), known)

    def enter_stored(self, jobs: Iterable[Job]) -> None:
        """Adds jobs from the store. What this process has seen for itself takes precedence."""
        for job in map(self._under_its_id, jobs):
            self._note_array(job)
            if self._is_folded(job):
                self._folded.setdefault(job.id, job)
                continue
            if known := self._match(job):
                self._put(merge_stored(known, job, is_queued=self._is_queued(known)), known)
            elif not job.active:
                self._put(job, None)
                if not job.has_ended:
                    # An earlier run has asked already, so once more will do.
                    self._lookups[job.id] = (len(_LOOKUP_DELAYS), 0)
            elif self._queued is None:
                self._stored_active.append(self._put(job, None))
            else:
                # Another process may have seen it since our last look.
                self.enter_history([job])
            self._note_part(job)

    def enter_cause(self, job: Job) -> None:
        """Adds the cause that was read from a job's log, unless the job has started again since."""
        if (known := self._match(job)) and known.start == job.start:
            self._put(with_cause(known, job.details.cause), known)

    def forget(self, job: Job) -> None:
        """Drops every record of a job or a whole array that has been removed."""
        for known in self.tasks_of(job.id) or self._with_id(job.id):
            if is_same_job(known, job):
                self._drop(known)
                self._lookups.pop(known.id, None)
        self._lookups.pop(job.id, None)
        self.set_other_tasks(job.id, [])

    def _with_accounted_command(self, job: Job) -> Job:
        """Returns a newly listed job with its arguments, if history had it first."""
        past = self._unconfirmed.get(job.id)
        if not past or past.submit != job.submit or past.command == job.command:
            return job
        return replace(job, command=fuller_command(job.command, past.command))

    def _await_command(self, job: Job) -> None:
        """Schedules one history lookup if Slurm's queue gave no arguments, as for --wrap and in 26.05."""
        may_lack_some = (
            self._awaits_commands and job.raw_id and not job.run and " " not in (job.command or "")
        )
        if may_lack_some and job.active and len(self._lookups) < _MOST_AWAITED_COMMANDS:
            self._lookups.setdefault(job.id, (len(_LOOKUP_DELAYS), 0))

    def _enter_command(self, past: Job) -> None:
        """Adds an active job's arguments, which Slurm's accounting has and its queue may not."""
        if past.command and (known := self._match(past)) and known.command != past.command:
            self._put(replace(known, command=fuller_command(known.command, past.command)), known)

    def awaited(self, now: float) -> list[str]:
        """Returns the ids that history should be asked about now."""
        return [job_id for job_id, (_, due) in self._lookups.items() if due <= now]

    def asked_about(self, job_ids: Iterable[str], now: float) -> None:
        for job_id in job_ids:
            count, _ = self._lookups.pop(job_id, (len(_LOOKUP_DELAYS), 0))
            if count < len(_LOOKUP_DELAYS):
                self._lookups[job_id] = (count + 1, now + _LOOKUP_DELAYS[count])

    def await_nothing(self) -> None:
        self._lookups.clear()

    def age_out(self, horizon: float, at_most: int) -> bool:
        """Drops about `at_most` jobs that ended before `horizon`. Returns whether more are left."""
        kept = []
        while self._ends and self._ends[0] < horizon and at_most > 0:
            ids = self._ids_by_end[self._ends[0]]
            job_id = ids.pop()
            if not ids:
                del self._ids_by_end[heappop(self._ends)]
            for job in self._with_id(job_id):
                if job.active:
                    continue
                if last_moment(job) >= horizon or job_id in self._lookups or self._is_queued(job):
                    kept.append(job)
                else:
                    self._drop(job)
                    self._active_in_history.pop(parent_id_of(job.id), None)
                    at_most -= 1
        for job in {job.key: job for job in kept}.values():
            self._index_by_end(job)
        return at_most <= 0

    def _is_spelled_out(self, array: str) -> bool:
        """Whether an array's cancelled remainder, under its bare id, also has a record with its tasks."""
        bare = self._jobs.get(array)
        if not bare or bare.start or bare.state is not State.CANCELLED:
            return False
        stand_ins = (job for job in self._other_tasks[array] if not job.raw_id)
        return any((job.state, job.end) == (bare.state, bare.end) for job in stand_ins)

    def _left_queue(self, job: Job) -> Job | None:
        if not (left := after_leaving_queue(job)):
            self._drop(job)
            return None
        self._lookups[job.id] = (0, 0)
        if is_heterogeneous(job.id) and job.raw_id and not job.start:
            self._lookups[job.raw_id] = (0, 0)
        return self._put(left, self._match(job))

    def _fold_requeued_tasks(self) -> None:
        """Drops the records of tasks that the queue, just listed, counts among those that wait."""
        before, self._waiting = self._waiting, {}
        for job in (self._queued or {}).values():
            if job.state is State.PENDING and is_task_group(job.id):
                self._waiting.setdefault(parent_id_of(job.id), []).append(job)
        for array, groups in self._waiting.items():
            if array in self._ended_while_waiting or _has_grown(before.get(array, ()), groups):
                for task in self.tasks_of(array):
                    if self._is_folded(task):
                        self._drop(task)
                        self._lookups.pop(task.id, None)
                        self._folded[task.id] = task
        self._ended_while_waiting.clear()
        for task in [task for task in self._folded.values() if not self._is_folded(task)]:
            del self._folded[task.id]
            if not self._is_queued(task):
                self._lookups[task.id] = (0, 0)

    def _requeued_in_ranges(self) -> list[Job]:
        """Returns the tasks that have run and are back in a waiting range, as accounting lists them."""
        tasks = {
            task.id: replace(task, state=State.PENDING, restarts=(task.restarts or 0) + 1)
            for task in self._folded.values()
            if task.start
        }
        for array in self._waiting:
            tasks |= {
                task.id: task
                for task in self.active_in_history(array)
                if task.restarts and task.state is State.PENDING and task.id not in tasks
            }
        return [task for task in tasks.values() if task.id not in self._jobs]

    def _is_folded(self, job: Job) -> bool:
        groups = self._waiting and self._waiting.get(job.array_id or "")
        return bool(groups and not self._is_queued(job) and is_folded_into(groups, job))

    def _under_its_id(self, job: Job) -> Job:
        return as_part(self._jobs.get(self._parts[job.id]), job) if job.id in self._parts else job

    def _note_part(self, job: Job) -> None:
        """Indexes a part of a heterogeneous job, and merges in what was entered under its plain number."""
        if not is_heterogeneous(job.id) or not job.raw_id or job.id not in self._jobs:
            return
        self._parts[job.raw_id] = job.id
        if (plain := self._jobs.get(job.raw_id)) and (past := self._under_its_id(plain)) is not plain:
            self._drop(plain)
            self.enter_history([past] if past.has_ended else [])

    def _is_queued(self, job: Job) -> bool:
        listed = self._listed.get(job.id) or (self._queued or {}).get(job.id)
        return listed is not None and (listed.submit == job.submit or is_same_job(listed, job))

    def _with_id(self, job_id: str) -> list[Job]:
        newest = self._jobs.get(job_id)
        return [newest, *self._earlier.get(job_id, ())] if newest else []

    def _match(self, job: Job) -> Job | None:
        newest = self._jobs.get(job.id)
        if newest is None or newest.submit == job.submit:
            return newest
        return next((known for known in self._with_id(job.id) if is_same_job(known, job)), None)

    def _note_array(self, job: Job) -> None:
        if job.stdout_pattern and (array := job.array_id):
            known = self._arrays.get(array)
            if known is None or is_earlier_run(known, job):
                self._arrays[array] = job

    def _put(self, job: Job, known: Job | None) -> Job:
        """Puts the job in place of `known`. Returns the object that stands for it."""
        if known is not None and job == known:
            return known
        if job.start is None and not job.active and not self._drop_duplicates(job):
            return job
        if self._jobs.get(job.id) is known:
            self._jobs[job.id] = job
            self._note_change(job.id)
        else:
            self._set(job.id, [job, *(other for other in self._with_id(job.id) if other is not known)])
        if not job.active and (known is None or known.active or last_moment(known) != last_moment(job)):
            self._index_by_end(job)
        if self._remainders and job.array_id:
            self._trim_remainder(job)
        return job

    def _trim_remainder(self, entered: Job) -> None:
        """Takes started tasks out of accounting's cancelled remainder, as they can come in another reply."""
        array = parent_id_of(entered.id)
        remainder = self._jobs.get(self._remainders.get(array, ""))
        if not (remainder and remainder.from_accounting and overlaps(entered.id, remainder.id)):
            return
        tasks = self.tasks_of(array) if entered is remainder else [entered]
        started = [task for task in tasks if task.start]
        left = without_started_tasks([*started, remainder])[len(started) :]
        if left != [remainder]:
            self._drop(remainder)
            for job in left:
                self._put(job, self._match(job))

    def _drop(self, job: Job) -> None:
        self._set(job.id, [other for other in self._with_id(job.id) if other is not job])
        if job.raw_id and self._remainders.get(job.raw_id) == job.id:
            del self._remainders[job.raw_id]
        if job.raw_id and self._parts.get(job.raw_id) == job.id:
            del self._parts[job.raw_id]

    def _set(self, job_id: str, jobs: list[Job]) -> None:
        self._earlier.pop(job_id, None)
        if jobs:
            self._jobs[job_id], *earlier = sorted(jobs, key=lambda job: job.submit or 0, reverse=True)
            if earlier:
                self._earlier[job_id] = earlier
        else:
            self._jobs.pop(job_id, None)
        self._note_change(job_id)

    def _note_change(self, job_id: str) -> None:
        self._published = None
        array, is_a_task = split_id(job_id)[0], in_array(job_id)
        if is_a_task and job_id in self._jobs:
            self._task_ids.setdefault(array, {})[job_id] = None
        elif is_a_task and array in self._task_ids:
            self._task_ids[array].pop(job_id, None)
            if not self._task_ids[array]:
                del self._task_ids[array]
        if is_a_task or array in self._task_ids:
            self._changed_arrays.add(array)
        if self._changes is not None:
            self._changes[job_id] = self._jobs.get(job_id)

    def _drop_duplicates(self, job: Job) -> bool:
        """Keeps only the best record of an array's cancelled remainder. Returns whether that is this job."""
        if not job.raw_id:
            return True
        ids = {job.raw_id, self._remainders.get(job.raw_id, job.id)} - {job.id}
        rivals = [rival for job_id in ids if (rival := self._jobs.get(job_id)) and rival.raw_id == job.raw_id]
        kept = without_duplicates([*rivals, job])
        for rival in rivals:
            if rival not in kept:
                self._drop(rival)
        if job in kept and job.array_id:
            self._remainders[job.raw_id] = job.id
        return job in kept

    def _index_by_end(self, job: Job) -> None:
        bucket = last_moment(job) // _END_TIME_BUCKET * _END_TIME_BUCKET
        if bucket not in self._ids_by_end:
            self._ids_by_end[bucket] = []
            heappush(self._ends, bucket)
        self._ids_by_end[bucket].append(job.id)


def _has_grown(before: Sequence[Job], groups: Sequence[Job]) -> bool:
    """Whether the groups have a task that those before did not."""
    if [job.id for job in before] == [job.id for job in groups]:
        return False
    ranges = [indexes for job in groups for indexes in task_ranges(job.id)]
    kept = sum(len(both) for job in before for indexes in ranges for both in common_tasks(job.id, indexes))
    return kept < sum(map(len, ranges))
