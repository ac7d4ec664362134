"""Everything seen of one cluster's jobs, merged from its queue and its history."""

from collections.abc import Iterable

from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group
from slurmtui.model.merge import merge_record, outcome_unknown, settle, without_doubles

# Some jobs never reach accounting, such as array tasks cancelled in the queue.
_MAX_ASKS_PER_JOB = 12


class Ledger:
    """Only successful queries are entered, so a failed one changes no job."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._queued: set[str] = set()
        self._unconfirmed: dict[str, Job] = {}
        self._asks_left: dict[str, int] = {}

    @property
    def jobs(self) -> tuple[Job, ...]:
        return tuple(without_doubles(self._jobs.values()))

    @property
    def awaits_history(self) -> bool:
        return bool(self._asks_left)

    def enter_queue(self, jobs: Iterable[Job]) -> None:
        listed = {job.id: job for job in jobs}
        for job_id in self._queued - listed.keys():
            self._left_queue(self._jobs[job_id])
        for job in self._unconfirmed.values():
            if job.id not in listed and job.id not in self._jobs:
                self._jobs[job.id] = outcome_unknown(job)
        self._unconfirmed.clear()
        for job in listed.values():
            known = self._jobs.get(job.id)
            if known and known.active and not job.active:
                self._asks_left[job.id] = _MAX_ASKS_PER_JOB
            self._jobs[job.id] = merge_record(job, known if known and known.submit == job.submit else None)
        self._queued = set(listed)

    def enter_history(self, jobs: Iterable[Job]) -> None:
        for past in jobs:
            known = self._jobs.get(past.id)
            if past.active:
                # It may be newer than our last look at the queue. The next look decides.
                if known is None and not is_task_group(past.id):
                    self._unconfirmed[past.id] = past
            elif known is None:
                self._jobs[past.id] = past
            elif past.id not in self._queued:
                self._jobs[past.id] = settle(known, past)
                self._asks_left.pop(past.id, None)
            elif known.state is past.state:
                self._jobs[past.id] = merge_record(known, past)
                self._asks_left.pop(past.id, None)
        self._asks_left = {job_id: left - 1 for job_id, left in self._asks_left.items() if left > 1}

    def _left_queue(self, job: Job) -> None:
        if not job.active:
            return
        if is_task_group(job.id):
            # Pending tasks get a new id each time that one of them starts.
            del self._jobs[job.id]
        else:
            self._jobs[job.id] = outcome_unknown(job)
            self._asks_left[job.id] = _MAX_ASKS_PER_JOB
