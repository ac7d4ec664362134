"""Finds out how a Job ended that `ttlSecondsAfterFinished` deleted before it was seen to end.

Its events outlast it, usually by an hour. They say only how it ended, so the rest is stored while it runs.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, LoginRefused
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.merge import outcome_unknown
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.kubernetes.listing import Lister
from slurmtui.schedulers.kubernetes.objects import Event, Workload
from slurmtui.store.kubernetes_archive import Archive, Deleted

_ENDS = {
    "Completed": State.COMPLETED,
    "DeadlineExceeded": State.TIMEOUT,
    "BackoffLimitExceeded": State.FAILED,
    "PodFailurePolicy": State.FAILED,
}


class Expiry:
    """Keeps track of the Jobs that delete themselves, and archives each one's end."""

    def __init__(self, lister: Lister, archive: Archive) -> None:
        self._lister = lister
        self._archive = archive
        self._stored: dict[str, list[tuple[str, State]]] = {}

    async def note(self, workloads: Sequence[Workload]) -> None:
        """Stores the records of those that will expire, if they have changed."""
        for workload in workloads:
            spec, metadata = workload.job.spec, workload.job.metadata
            # Under a success policy, a Job completes though some of its tasks have not.
            if spec.ttl_seconds_after_finished is None or spec.success_policy:
                continue
            jobs = self._lister.records([workload])
            if (states := [(job.id, job.state) for job in jobs]) != self._stored.get(metadata.uid):
                self._stored[metadata.uid] = states
                with suppress(ActionFailed):
                    await asyncio.to_thread(self._archive.keep_expiring, metadata.name, metadata.uid, jobs)

    async def unknown(self, names: frozenset[str]) -> list[Deleted]:
        """Returns the Jobs of these names whose end is not archived, as they would be if they are gone."""
        expiring = await asyncio.to_thread(self._archive.expiring, names)
        return [
            Deleted([outcome_unknown(job) if job.active else job for job in jobs], b"") for jobs in expiring
        ]

    async def archive_ends(self, names: frozenset[str], lane: Lane) -> None:
        """Archives each Job of these names that has expired, if an event says how it ended."""
        expiring = await asyncio.to_thread(self._archive.expiring, names)
        if unseen := {parent_id_of(jobs[0].id) for jobs in expiring} - self._lister.seen.keys():
            await self._lister.named(unseen)
        live = {workload.job.metadata.uid for workload in self._lister.seen.values() if workload}
        if not (gone := [jobs for jobs in expiring if jobs[0].uid not in live]):
            return
        with suppress(LoginRefused, ActionFailed):
            events = await self._lister.events("involvedObject.kind=Job", lane)
            ends = {event.involved_object.uid: event for event in events if event.reason in _ENDS}
            for jobs in gone:
                end = ends.get(uid := jobs[0].uid or "")
                # A Job's failure does not say which of its tasks failed.
                if end and (_ENDS[end.reason] is State.COMPLETED or not jobs[0].array_id):
                    deleted = Deleted([_ended(job, end) for job in jobs], b"")
                    await asyncio.to_thread(self._archive.keep, parent_id_of(jobs[0].id), uid, deleted)


def _ended(job: Job, end: Event) -> Job:
    if not job.active:
        return job
    completed = _ENDS[end.reason] is State.COMPLETED
    return replace(
        job,
        state=_ENDS[end.reason],
        native_state="Complete" if completed else end.reason,
        exit_code=0 if completed else None,
        reason=None,
        note=None if completed else end.message,
        held=False,
        stops_if_held=False,
        end=end.moment,
        elapsed=job.start and max(0, end.moment - job.start),
        from_accounting=True,
    )
