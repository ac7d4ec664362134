"""The jobs whose logs are kept side by side."""

from collections.abc import Sequence

from slurmtui.errors import UsageError
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group
from slurmtui.model.snapshot import Snapshot

MOST_PINS = 4


class Pins:
    def __init__(self) -> None:
        self.jobs: list[Job] = []

    def toggle(self, job: Job) -> bool:
        """Returns whether it is now pinned."""
        others = [each for each in self.jobs if each.key != job.key]
        if len(others) < len(self.jobs):
            self.jobs = others
            return False
        if is_task_group(job.id):
            raise UsageError(f"No task of {job.ref} has started yet", hint="Pin one once it has.")
        if len(self.jobs) == MOST_PINS:
            raise UsageError(f"{MOST_PINS} logs are pinned, which is the most", hint="Unpin one first.")
        self.jobs.append(job)
        return True

    def update(self, snapshots: Sequence[Snapshot]) -> None:
        """A job that is no longer listed stays as it was last seen."""
        listed = {snapshot.cluster: snapshot.jobs for snapshot in snapshots}
        self.jobs = [
            next((job for job in listed.get(pin.cluster, ()) if job.id == pin.id and job.key == pin.key), pin)
            for pin in self.jobs
        ]
