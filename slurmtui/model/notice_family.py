"""An array or heterogeneous job, counted as its records change and never by going through them all."""

from collections import Counter
from collections.abc import Mapping, Sequence

from slurmtui.model.job import ACTIVE_STATES, Job, State
from slurmtui.model.job_id import family_of, records_under
from slurmtui.model.merge import last_moment, without_doubles


class SeenFamily:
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
        families.get(family_of(job.id), {})[job.id] = job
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
