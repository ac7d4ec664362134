"""Cancels, removes, suspends and resumes Jobs. All but the last delete pods, so the logs are saved first."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from slurmtui.base.text import counted, decode, first_few
from slurmtui.base.units import format_duration
from slurmtui.errors import ActionFailed, ConnectionLost, LoginRefused, SlurmtuiError, Unreachable
from slurmtui.model.change import Verb
from slurmtui.model.job_id import is_task_group, parent_id_of
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.listing import Lister, as_cancelled
from slurmtui.schedulers.kubernetes.logs import LogCopier
from slurmtui.schedulers.kubernetes.manifest import as_submitted, objects_in
from slurmtui.schedulers.kubernetes.objects import Workload
from slurmtui.store.kubernetes_archive import Archive, Deleted, log_name

_TIME_TO_STOP = 300


class Changer:
    """Applies changes to Jobs, and archives the logs and records of those that it deletes."""

    def __init__(self, kubectl: Kubectl, lister: Lister, copier: LogCopier, archive: Archive) -> None:
        self._kubectl = kubectl
        self._lister = lister
        self._copier = copier
        self._archive = archive

    async def change(self, verb: Verb, job_ids: Sequence[str]) -> dict[str, str]:
        """Applies the verb. Returns the reason for each job that was refused."""
        refusals = {
            job_id: f"Kubernetes cannot {verb} one task alone, but only all of {parent_id_of(job_id)}"
            for job_id in job_ids
            if job_id != parent_id_of(job_id)
        }
        workloads = []
        for workload in await self._lister.named([job_id for job_id in job_ids if job_id not in refusals]):
            if why := await self._why_not(verb, workload):
                refusals[workload.job.metadata.name] = why
            else:
                workloads.append(workload)
        if not workloads:
            return refusals
        try:
            if verb in (Verb.CANCEL, Verb.REMOVE):
                await self._delete(workloads, "Deleted", "--wait=false")
            else:
                patch = json.dumps({"spec": {"suspend": verb is Verb.HOLD}})
                await self._kubectl.do("patch", *_references(workloads), "--type=merge", f"--patch={patch}")
        except ActionFailed as error:
            return refusals | {
                workload.job.metadata.name: error.detail or error.title for workload in workloads
            }
        # Save what they printed in between, and on being told to stop.
        for workload in workloads if verb is not Verb.RELEASE else ():
            with suppress(SlurmtuiError):
                await self._save_logs(workload, only_live=True)
        return refusals

    async def make_way(self, names: Sequence[str], on_wait: Callable[[str], None]) -> None:
        """Deletes these Jobs and waits until their pods are gone, so that two runs never write at once."""
        workloads = await self._lister.named(names)
        refs = ", ".join(first_few([f"{self._kubectl.host.name}:{name}" for name in names], 3))
        on_wait(f"Saving the log of {refs} before it is replaced")
        for workload in workloads:
            if why := await self._why_logs_are_not_saved(workload):
                raise ActionFailed(f"{workload.job.metadata.name} was not replaced", why)
        if live := [pod for workload in workloads for pod in workload.pods if not pod.has_ended]:
            grace = format_duration(max(pod.spec.termination_grace_period_seconds for pod in live))
            on_wait(f"Waiting for {counted(len(live), 'pod')} of {refs} to stop (grace period {grace})")
        if workloads:
            await self._delete(workloads, "Replaced", "--cascade=foreground")

    async def manifests(self, uids: Mapping[str, str]) -> dict[str, bytes]:
        """Returns, by name, a manifest to create each of these Jobs again. `uids` is by name too."""
        reply = await self._kubectl.ask("get", "jobs.batch", *uids, "--ignore-not-found", "-ojson")
        return {
            job["metadata"]["name"]: json.dumps(as_submitted(job), indent=2).encode()
            for job in objects_in(decode(reply))
            if job["metadata"]["uid"] == uids.get(job["metadata"]["name"])
        }

    async def _why_not(self, verb: Verb, workload: Workload) -> str | None:
        """Returns why the verb must not be applied, having saved the logs that it would lose."""
        if verb in (Verb.HOLD, Verb.RELEASE) and workload.job.kueue_queue:
            return "Kueue decides when it runs, and would undo that; set spec.active of its Workload instead"
        if verb is Verb.REMOVE and any(job.active for job in self._lister.records([workload])):
            return "it has not finished"
        return None if verb is Verb.RELEASE else await self._why_logs_are_not_saved(workload)

    async def _delete(self, workloads: Sequence[Workload], native_state: str, option: str) -> None:
        uids = {workload.job.metadata.name: workload.job.metadata.uid for workload in workloads}
        manifests = await self.manifests(uids)
        # Saving logs takes time, and kubectl deletes by name.
        workloads = [workload for workload in workloads if workload.job.metadata.name in manifests]
        if not workloads:
            return
        # Archived first, so that no job is gone without a record. A record counts only once its Job is gone.
        for workload in workloads:
            name, now = workload.job.metadata.name, int(time.time())
            jobs = [as_cancelled(job, now, native_state) for job in self._lister.records([workload])]
            deleted = Deleted(jobs, manifests.get(name, b""))
            await asyncio.to_thread(self._archive.keep, name, workload.job.metadata.uid, deleted)
        try:
            arguments = ("delete", *_references(workloads), "--ignore-not-found", option)
            await self._kubectl.do(*arguments, timeout=_TIME_TO_STOP)
        except (ActionFailed, LoginRefused):
            for workload in await self._lister.named(list(manifests)):
                await asyncio.to_thread(
                    self._archive.forget, workload.job.metadata.name, workload.job.metadata.uid
                )
            raise

    async def _why_logs_are_not_saved(self, workload: Workload) -> str | None:
        try:
            await self._save_logs(workload)
        except ConnectionLost:
            raise
        except (ActionFailed, Unreachable) as error:
            return (
                f"its log would be lost, as it cannot be saved ({error.detail or error.title}); "
                f"`kubectl delete job {workload.job.metadata.name}` ends it regardless"
            )
        return None

    async def _save_logs(self, workload: Workload, *, only_live: bool = False) -> None:
        for job in await asyncio.to_thread(self._lister.records, [workload]):
            if not is_task_group(job.id) and (job.active or not only_live):
                await self._copier.update(self._archive.log(log_name(job)), workload.pods_of(job.id))


def _references(workloads: Sequence[Workload]) -> list[str]:
    return [f"job.batch/{workload.job.metadata.name}" for workload in workloads]
