"""Keeps a table in step with a monitor, without holding up the keyboard."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.merge import without_duplicates
from slurmtui.model.run import Part
from slurmtui.model.snapshot import Snapshot
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.run_parts import RunParts
from slurmtui.services.jobs.table import JobTable
from slurmtui.services.monitor import Monitor


class TableFeed:
    """Copies a monitor's snapshots into a `JobTable`."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.table = JobTable()
        self.listeners: list[Callable[[], None]] = []
        """The callbacks that run whenever a snapshot has been added to the table."""
        self._shown = {first.cluster: Snapshot(first.cluster) for first in monitor.snapshots}
        self._parts: dict[str, list[Part]] = {}

    @property
    def snapshots(self) -> list[Snapshot]:
        """The snapshots that the table holds, so that no cluster is called live above its old rows."""
        return list(self._shown.values())

    def latest(self, row: Job) -> Job:
        """Returns a row of the table as it is now, or as it was if it has left."""
        return self.table.latest(row) or row

    def show_notes(self) -> None:
        """Filters the rows again, as a note has changed."""
        self.table.arrange()
        for listener in self.listeners:
            listener()

    async def _changed_runs(self, snapshot: Snapshot) -> list[RunParts]:
        """Returns the listed runs of several parts whose parts are news, also from another process."""
        workspace = self._monitor.workspace
        listed = set(map(attrgetter("run"), snapshot.jobs)) - {None} | self._parts.keys()
        changed = []
        for run, count in (await workspace.runs.runs_in_parts()).items() if listed else ():
            known = self._parts.get(run, [])
            is_settled = len(known) == count and all(part.is_resolved for part in known)
            if run not in listed or is_settled:
                continue
            if (parts := await workspace.runs.parts_of(run)) and parts != known:
                self._parts[run] = parts
                changed.append(RunParts([_as_configured(part, workspace.clusters) for part in parts]))
        return changed

    async def _with_stored_parts(self) -> list[RunParts]:
        """Returns the runs with a part that is stored and not listed, as it ended before the window."""
        wanted = [
            (run, position, run.parts[position])
            for run in self.table.recorded_runs
            for position in run.missing
            if position not in run.stored and run.parts[position].job_id
        ]
        found: dict[RunParts, dict[int, list[Job]]] = {}
        for cluster in self._monitor.workspace.clusters:
            if not (own := [each for each in wanted if each[2].cluster == cluster.name]):
                continue
            stored = await cluster.store.load_by_parent({part.job_id for *_, part in own})
            ended = without_duplicates([job for job in stored if job.has_ended])
            by_id: dict[str, list[Job]] = {}
            for job in await cluster.runs.with_runs(ended, may_ask=False):
                by_id.setdefault(parent_id_of(job.id), []).append(job)
            for run, position, part in own:
                if jobs := [job for job in by_id.get(part.job_id, ()) if run.position_of(job) == position]:
                    found.setdefault(run, {at: old.listed for at, old in run.stored.items()})[position] = jobs
        return [RunParts(run.parts, stored) for run, stored in found.items()]

    async def _enter(self, snapshot: Snapshot, runs: Sequence[RunParts]) -> None:
        for step, _ in enumerate(self.table.update(snapshot.cluster, snapshot.jobs, runs)):
            if step:
                await yield_to_ui()

    async def run(self) -> None:
        while True:
            self._monitor.changed.clear()
            for snapshot in self._monitor.snapshots:
                if snapshot is not self._shown.get(snapshot.cluster):
                    await self._enter(snapshot, await self._changed_runs(snapshot))
                    await self._enter(snapshot, await self._with_stored_parts())
                    self._shown[snapshot.cluster] = snapshot
                    for listener in self.listeners:
                        listener()
            # After the rows, which a slow disk must not hold up. Another process may have written one.
            if await self._monitor.workspace.run_notes.load():
                self.show_notes()
            await self._monitor.changed.wait()


def _as_configured(part: Part, clusters: Sequence[Cluster]) -> Part:
    """Returns the part under the name that its cluster has now."""
    return replace(part, cluster=cluster.name) if (cluster := cluster_of(part, clusters)) else part
