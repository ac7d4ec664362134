"""Which jobs the Plot tab compares, and whether they are all that there are.

The app's start imports this, so the ranking is imported when it is first needed.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import in_array, parent_id_of
from slurmtui.services.jobs.arrays import joined_id
from slurmtui.tui.pane import Selection


class RankedRuns(NamedTuple):
    """The latest attempt at each task of the runs that are ranked."""

    refs: list[str]
    """What was looked up."""
    by_job: list[list[Job]]
    notes: list[str]


class ComparedJobs:
    """The jobs that a selection stands for. Once its runs are looked up, those are their latest attempts."""

    def __init__(self, tasks_beside: Callable[[Job], Sequence[Job]]) -> None:
        self.selection: Selection | None = None
        self.runs: RankedRuns | None = None
        """None until they are ranked."""
        self._tasks_beside = tasks_beside

    @property
    def jobs(self) -> Sequence[Job]:
        selection = self.selection
        jobs = (selection.marked or selection.records or [selection.writer]) if selection else ()
        if len(jobs) < 2 and self.runs is None:
            return jobs
        from slurmtui.services.metrics.ranking import as_listed_now, without_earlier_attempts

        if self.runs is None:
            return without_earlier_attempts(jobs)
        tasks = (as_listed_now(own, self._tasks_beside(own[0]) or jobs) for own in self.runs.by_job)
        return [*(job for job in jobs if not job.run), *chain.from_iterable(tasks)]

    @property
    def run_refs(self) -> list[str]:
        """The refs of the compared jobs that are in a run, or of their marked tasks. Empty under a filter."""
        selection = self.selection
        if selection is None or (selection.unfiltered and not selection.marked):
            return []
        ids: dict[str, list[str]] = {}
        for job in selection.marked or selection.records:
            if job.run:
                ids.setdefault(f"{job.cluster}:{parent_id_of(job.id)}", []).append(job.id)
        in_part = selection.marked_in_part
        return [joined_id(ref, own) if in_part and in_array(own[0]) else ref for ref, own in ids.items()]

    def why_only_a_part(self, *, is_ranked: bool) -> SlurmtuiError | None:
        """Returns the reason that tasks are missing from the comparison, if any are.

        Tasks that were marked one by one are meant to be compared among themselves.
        """
        from slurmtui.services.metrics.ranking import why_only_a_part

        if is_ranked and self.runs is None and self.run_refs:
            return SlurmtuiError("Not every task of the run has been found")
        if (selection := self.selection) is None or selection.marked_in_part:
            return None
        if self.runs:
            # The tasks of those runs were looked up, and are all there.
            return why_only_a_part([job for job in self.jobs if not job.run], selection.listed_since)
        if selection.marked:
            return why_only_a_part(self.jobs, selection.listed_since)
        task_count = selection.unfiltered.total() if selection.unfiltered else None
        return why_only_a_part(selection.records, selection.listed_since, task_count)

    def notes(self, *, is_ranked: bool) -> list[str]:
        """Returns the warnings on which tasks are compared."""
        notes = []
        if (selection := self.selection) and selection.marked_in_part:
            notes.append("Only the marked tasks")
        elif selection and selection.unfiltered and not selection.marked:
            notes.append(f"Only the tasks that match the filter, of {selection.unfiltered.total():,}")
        elif part := self.why_only_a_part(is_ranked=is_ranked):
            notes.append(part.title)
        return notes + (self.runs.notes if self.runs else [])
