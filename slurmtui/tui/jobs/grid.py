"""The grid of every cluster's jobs."""

import time
from collections.abc import Sequence

from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import is_task_group, overlaps
from slurmtui.model.job_report import where_or_why
from slurmtui.model.snapshot import Health, Snapshot, in_display_order
from slurmtui.model.units import format_age, format_duration
from slurmtui.tui.look import STATE_LOOKS, Tone
from slurmtui.tui.widgets.grid import Column, Grid

_GAUGE_CELLS = 6


class JobGrid(Grid[Job]):
    def __init__(self) -> None:
        super().__init__(lambda job: job.ref)
        self._snapshots: dict[str, Snapshot] = {}
        self._awaited: tuple[str, str] | None = None
        self._untouched = True

    def show_snapshots(self, snapshots: Sequence[Snapshot]) -> None:
        self._snapshots = {snapshot.cluster: snapshot for snapshot in snapshots}
        jobs = in_display_order(job for snapshot in snapshots for job in snapshot.jobs)
        self.show(jobs, self._columns_for(jobs), self._successor(jobs))
        if self._untouched:
            self.place_cursor(0)
            self._untouched = any(snapshot.health is Health.CONNECTING for snapshot in snapshots) or not jobs
        self._land()

    def hold_cursor(self) -> None:
        """Until now it kept to the top row while the clusters came in."""
        self._untouched = self._untouched and not self.rows

    def land_on(self, cluster: str, job_id: str) -> None:
        """Go to a job as soon as it is listed, unless the person moves first."""
        self._awaited = (cluster, job_id)
        self._land()

    def move(self, lines: int) -> None:
        self._awaited = None
        self.hold_cursor()
        super().move(lines)

    def _land(self) -> None:
        if self._awaited:
            cluster, job_id = self._awaited
            for index, job in enumerate(self.rows):
                if job.cluster == cluster and overlaps(job_id, job.id):
                    self._awaited, self._untouched = None, False
                    return self.place_cursor(index)
        return None

    def _successor(self, jobs: list[Job]) -> str | None:
        """Pending tasks get a new id whenever one starts, and the cursor stays with them."""
        if (current := self.current) is None or not is_task_group(current.id):
            return None
        heirs = [job for job in jobs if job.cluster == current.cluster and overlaps(current.id, job.id)]
        heirs.sort(key=lambda job: (job.id != current.id, not is_task_group(job.id)))
        return heirs[0].ref if heirs else None

    def _columns_for(self, jobs: list[Job]) -> list[Column[Job]]:
        cluster_width = max([7, *map(len, self._snapshots)])
        id_width = max([3, *(len(job.id) for job in jobs)])
        name_width = max([4, *(len(job.name) for job in jobs)])
        return [
            Column("Cluster", self._cluster, min(cluster_width, 10), min(cluster_width, 24)),
            Column("Job", lambda job: (job.id, "plain"), min(id_width, 13), min(id_width, 24)),
            Column("Name", lambda job: (job.name, "plain"), min(name_width, 12), min(name_width, 44)),
            Column("State", self._state, 11),
            Column("Elapsed", self._elapsed, 7, 10, right=True, dropped=1),
            Column("Limit", self._limit, _GAUGE_CELLS, dropped=2),
            Column("GPUs", lambda job: (str(job.gpus or ""), "plain"), 4, right=True, dropped=3),
            Column("Partition", lambda job: (job.partition or "", "muted"), 9, dropped=5),
            Column("Submitted", _submitted, 9, right=True, dropped=4),
            Column("Where / why", _where_or_why, 14, 200),
        ]

    def _is_fresh(self, job: Job) -> bool:
        return self._snapshots[job.cluster].health is Health.LIVE

    def _cluster(self, job: Job) -> tuple[str, Tone]:
        return job.cluster, "muted" if self._is_fresh(job) else "warning"

    def _state(self, job: Job) -> tuple[str, Tone]:
        label, tone = STATE_LOOKS[job.state]
        return (f"◌{label[1:]}", "muted") if job.active and not self._is_fresh(job) else (label, tone)

    def _seconds_run(self, job: Job) -> float | None:
        if job.start is None or job.elapsed is None:
            return None
        polled_at = self._snapshots[job.cluster].polled_at
        # With the link down nobody knows that it still runs, so its clock stops.
        if job.state is State.RUNNING and polled_at and self._is_fresh(job):
            return job.elapsed + max(0, time.time() - polled_at)
        return job.elapsed

    def _elapsed(self, job: Job) -> tuple[str, Tone]:
        seconds = self._seconds_run(job)
        if seconds is None:
            return "", "plain"
        text = f"{seconds // 86400:.0f}d {seconds % 86400 // 3600:.0f}h" if seconds >= 86400 else None
        return text or format_duration(seconds), "plain" if job.active else "muted"

    def _limit(self, job: Job) -> tuple[str, Tone]:
        seconds = self._seconds_run(job)
        if job.state is not State.RUNNING or seconds is None or not job.time_limit:
            return "", "plain"
        used = min(1, seconds / job.time_limit)
        filled = round(used * _GAUGE_CELLS)
        return "▰" * filled + "▱" * (_GAUGE_CELLS - filled), "warning" if used > 0.9 else "muted"


def _submitted(job: Job) -> tuple[str, Tone]:
    return (f"{format_age(time.time() - job.submit)} ago" if job.submit else ""), "muted"


def _where_or_why(job: Job) -> tuple[str, Tone]:
    return where_or_why(job), "bad" if job.state in FAILED_STATES else "muted"
