"""Matches listed jobs to the parts of recorded runs, and tells the latest attempts from the earlier ones."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from slurmtui.model.completeness import placeholder_record
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import OTHER_TASKS, group_id, in_array, parent_id_of, task_index, task_ranges
from slurmtui.model.pool import is_worker
from slurmtui.model.run import Part, SubmitState, latest_attempts
from slurmtui.model.run_key import RunKey, array_key, inferred_run
from slurmtui.model.sweep import SweepTasks
from slurmtui.services.jobs.arrays import part_in


def by_job(records: Iterable[Job]) -> dict[RunKey, list[Job]]:
    """Returns the records of each job or array."""
    jobs: dict[RunKey, list[Job]] = {}
    for job in records:
        jobs.setdefault(array_key(job), []).append(job)
    return jobs


class RunParts:
    """The parts of one recorded run, oldest first."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.tag = parts[0].run
        self.key: RunKey = ("", self.tag, None)
        self._placeholders: dict[int, list[Job]] = {}
        self.positions: dict[tuple[str, str], list[int]] = {}
        """Where in `parts` those are that have a job, by its cluster and id."""
        for position, part in enumerate(parts):
            if part.sent is SubmitState.ACCEPTED:
                self.positions.setdefault((part.cluster, part.job_id), []).insert(0, position)

    def position_of(self, job: Job) -> int | None:
        """Returns which of the parts the record is of."""
        positions = self.positions.get((job.cluster, parent_id_of(job.id)), ())
        if not positions or job.run not in (None, self.tag):
            return None
        made = (position for position in positions if self.parts[position].made(job))
        return next(made, positions[0] if job.run else None)

    def part_of(self, job: Job) -> Part:
        return self.parts[self.position_of(job) or 0]

    def numbers_of(self, job: Job) -> Iterator[int | None]:
        """Yields the numbers in the run of a record's tasks. A job that is no array has the task None."""
        part, ranges = self.part_of(job), task_ranges(job.id)
        return (part.number_of(index) for span in ranges for index in span) if ranges else iter((None,))

    def placeholders(self, listed: Container[int], sample: Job) -> list[Job]:
        """Returns what stands for the latest attempts in the parts that are not at these positions."""
        missing = [position for position in range(len(self.parts)) if position not in listed]
        for position in set(missing) - self._placeholders.keys():
            part = self.parts[position]
            self._placeholders[position] = self.split(part, self._stand_in(part, sample))[0]
        return [job for position in reversed(missing) for job in self._placeholders[position]]

    @cached_property
    def _last_rerun(self) -> dict[int | None, Part]:
        reruns = latest_attempts([part for part in self.parts if part.is_rerun])
        return {number: part for number, (part, _) in reruns.items()}

    def split(self, part: Part, records: list[Job]) -> tuple[list[Job], list[Job]]:
        """Returns the part's records that still count, and those whose tasks a later part has.

        An earlier attempt counts until it has ended, so that nothing runs out of sight.
        """
        if not (redone := {number for number, last in self._last_rerun.items() if last is not part}):
            return records, []
        shift = part.number_of(0) or 0
        indexes = {number - shift for number in redone if number is not None and number >= shift}
        tasks = group_id(part.job_id, sorted(indexes))
        pairs: list[tuple[Job | None, Job | None]] = []
        for job in records:
            if job.active or job.id.endswith(OTHER_TASKS):
                pairs.append((job, None))
            elif not in_array(job.id):
                pairs.append((None, job) if redone >= set(map(part.number_of, part.tasks)) else (job, None))
            elif (index := task_index(job.id)) is not None:
                pairs.append((None, job) if index in indexes else (job, None))
            else:
                pairs.append((part_in(job, tasks, inverse=True), part_in(job, tasks)))
        return [job for job, _ in pairs if job], [job for _, job in pairs if job]

    def _stand_in(self, part: Part, sample: Job) -> list[Job]:
        """Returns what stands for a part that has no record. The first array lists those never submitted."""
        if part.sent is SubmitState.NEVER:
            return []
        is_sent = part.sent is SubmitState.ACCEPTED
        note = f"{part.ref} is not listed" if is_sent else "a submit has not finished"
        # A rerun that may not have happened replaces no task, so it counts as none.
        indexes = part.indexes if is_sent or not part.is_rerun else ()
        job = placeholder_record(replace(sample, id=part.job_id or sample.id), indexes, State.UNKNOWN, note)
        sweep = sample.sweep and part.share and SweepTasks(sample.sweep.sweep, part.share)
        return [
            replace(
                job,
                id=part.job_id if is_sent and not part.array else job.id,
                cluster=part.cluster,
                command=sample.command,
                run=self.tag,
                sweep=sweep,
                parameters=sweep.values_of(indexes[0]) if sweep and len(indexes) == 1 else None,
            )
        ]


class RunIndex:
    """Tells which run of several jobs a record is in: one that was recorded, or else one that is inferred."""

    def __init__(self, runs: Mapping[RunKey, RunParts] = {}) -> None:
        self.runs = runs
        self._by_job: dict[tuple[str, str], list[RunParts]] = {}
        for run in runs.values():
            for job in run.positions:
                self._by_job.setdefault(job, []).append(run)

    def key_of(self, job: Job) -> RunKey | None:
        for run in self._by_job.get((job.cluster, parent_id_of(job.id)), ()) if self._by_job else ():
            if run.position_of(job) is not None and not is_worker(job):
                return run.key
        return inferred_run(job)
