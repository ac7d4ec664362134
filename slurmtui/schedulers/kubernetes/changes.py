"""Cancels, suspends and resumes Jobs. The first two delete pods, so the logs are saved first."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress

from slurmtui.base.text import decode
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
            if verb is not Verb.CANCEL and workload.job.kueue_queue:
                refusals[workload.job.metadata.name] = (
                    "Kueue decides when it runs, and would undo that; set spec.active of its Workload instead"
                )
            elif verb is not Verb.RELEASE and (why := await self._why_logs_are_not_saved(workload)):
                refusals[workload.job.metadata.name] = why
            else:
                workloads.append(workload)
        if not workloads:
            return refusals
        try:
            if verb is Verb.CANCEL:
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

    async def remove(self, names: Sequence[str]) -> None:
        """Deletes these Jobs and waits until their pods are gone, so that two runs never write at once."""
        workloads = await self._lister.named(names)
        for workload in workloads:
            if why := await self._why_logs_are_not_saved(workload):
                raise ActionFailed(f"{workload.job.metadata.name} was not replaced", why)
        if workloads:
            await self._delete(workloads, "Replaced", "--cascade=foreground")

    async def manifests(self, names: Sequence[str]) -> dict[str, bytes]:
        """Returns, by name, the manifests from which these Jobs can be created again."""
        reply = await self._kubectl.ask("get", "jobs.batch", *names, "--ignore-not-found", "-ojson")
        return {
            job["metadata"]["name"]: json.dumps(as_submitted(job), indent=2).encode()
            for job in objects_in(decode(reply))
        }

    async def _delete(self, workloads: Sequence[Workload], native_state: str, option: str) -> None:
        manifests = await self.manifests([workload.job.metadata.name for workload in workloads])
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
