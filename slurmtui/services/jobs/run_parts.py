"""Matches listed jobs to the parts of recorded runs, and tells the latest attempts from the earlier ones."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from msgspec.structs import replace

from slurmtui.model.completeness import indexes_of, placeholder_record
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import (
    OTHER_TASKS,
    group_id,
    in_array,
    natural_order,
    parent_id_of,
    split_id,
    task_index,
    task_ranges,
)
from slurmtui.model.job_report import count_states, log_owner, summarise
from slurmtui.model.pool import is_worker
from slurmtui.model.run import Part, SubmitState, latest_attempts
from slurmtui.model.run_key import RunKey, array_key, inferred_run
from slurmtui.model.sweep import SweepTasks
from slurmtui.services.jobs.arrays import part_in


class RunParts:
    """The parts of one recorded run, oldest first."""

    def __init__(self, parts: Sequence[Part], stored: Mapping[int, list[Job]] = {}) -> None:
        """`stored` has by position the store's records of parts that no cluster lists."""
        self.parts = parts
        self.tag = parts[0].run if parts else None
        self.key: RunKey = ("", self.tag or "", None)
        self.has_tasks = bool(parts and parts[0].array)
        self.stored = {at: ListedPart(self, at, jobs) for at, jobs in stored.items()}
        self.missing: list[int] = []
        """The positions of the parts that no cluster listed, when the run was last completed."""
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

    def by_position(self, jobs: list[Job]) -> dict[int, list[Job]]:
        """Returns the records of each part."""
        if not self.parts:
            return {0: jobs} if jobs else {}
        found: dict[int, list[Job]] = {}
        for _, group in groupby(jobs, array_key):
            records = list(group)
            found.setdefault(self.position_of(records[0]) or 0, []).extend(records)
        return found

    def part_of(self, job: Job) -> Part | None:
        return self.parts[self.position_of(job) or 0] if self.parts else None

    def numbers_of(self, job: Job) -> Iterator[int | None]:
        """Yields the numbers in the run of a record's tasks. A job that is no array has the task None."""
        shift, ranges = _shift(self.part_of(job)), task_ranges(job.id)
        return (shift + index for span in ranges for index in span) if ranges else iter((None,))

    def completed(self, listed: dict[int, "ListedPart"]) -> tuple[list["ListedPart"], list[Job]]:
        """Returns these parts with the stored ones, and placeholders for the rest. Both are newest first."""
        self.missing = [position for position in range(len(self.parts)) if position not in listed]
        for position in self.stored.keys() & listed.keys():
            # It may change while it is listed.
            del self.stored[position]
            self._placeholders.pop(position, None)
        parts = [part for _, part in sorted((self.stored | listed).items(), reverse=True)]
        for position in set(self.missing) - self._placeholders.keys():
            stand_in = self._stand_in(position, parts[-1].listed[0])
            self._placeholders[position] = self.split(self.parts[position], stand_in)[0]
        return parts, [job for position in reversed(self.missing) for job in self._placeholders[position]]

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
        shift = _shift(part)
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

    def _stand_in(self, position: int, sample: Job) -> list[Job]:
        """Returns what stands for a part's tasks that have no record. The first array has unsent ones."""
        part, stored = self.parts[position], self.stored[position].listed if position in self.stored else []
        lacking = sorted(set(part.indexes) - indexes_of(stored))
        is_whole = stored and not (lacking if part.array else in_array(stored[0].id))
        if is_whole or part.sent is SubmitState.NEVER:
            return []
        is_sent = part.sent is SubmitState.ACCEPTED
        note = f"{part.ref} is not listed" if is_sent else "a submit has not finished"
        # A rerun that may not have happened replaces no task, so it counts as none.
        indexes = lacking if is_sent or not part.is_rerun else ()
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


NOT_RECORDED = RunParts(())
"""Stands for the parts of a run that is only inferred from its jobs."""


class ListedPart:
    """The records of one part of a run. `records` are the latest attempts among those `listed`."""

    def __init__(self, run: RunParts, position: int, listed: list[Job], records: list[Job] | None = None):
        """`records` are those that pass a filter, if there is one."""
        self.run, self.position, self.listed = run, position, listed
        self.part = run.parts[position] if run.parts else None
        if records is None and self.part:
            self.records, self.earlier = run.split(self.part, listed)
        else:
            self.records, self.earlier = listed if records is None else records, []
        self.counts = count_states(self.records)
        self.summary = self.summary_of(self.records or listed[:1])

    def summary_of(self, records: list[Job]) -> Job:
        summary = summarise(split_id(records[0].id)[0], records)
        return replace(summary, run=self.run.tag) if self.run.tag else summary

    @cached_property
    def representative(self) -> Job:
        return log_owner(self.records)

    @cached_property
    def numbers(self) -> list[int]:
        """The number in the run of each record's first task."""
        shift = _shift(self.part)
        return [shift + _first_index(job) for job in self.records]


def _shift(part: Part | None) -> int:
    """Returns what turns the part's indexes into numbers in the run."""
    return (part and part.number_of(0)) or 0


def _first_index(job: Job) -> int:
    """Returns the index of the record's first task, or -1 if it names none."""
    index = task_index(job.id)
    return (*natural_order(job.id), -1, -1)[1] if index is None else index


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
