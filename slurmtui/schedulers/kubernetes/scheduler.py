"""The scheduler for Kubernetes."""

import asyncio
import posixpath
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from slurmtui.base.units import format_time
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, LoginRefused, NotFound, SlurmtuiError, WrongWorkdir
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.spec import MAX_TASKS, Environment, JobSpec, Resources
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command
from slurmtui.remote.files.access import Files
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import Listing, under
from slurmtui.schedulers.capabilities import (
    Containers,
    Dial,
    HasEvents,
    History,
    NativeFile,
    PathMap,
    RelaysLogs,
    Replaces,
    SupportsExec,
    Tunnels,
)
from slurmtui.schedulers.kubernetes import request
from slurmtui.schedulers.kubernetes.changes import Changer
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.kubernetes.expiry import Expiry
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.listing import Lister
from slurmtui.schedulers.kubernetes.logs import LogCopier
from slurmtui.schedulers.kubernetes.objects import Pod, Workload
from slurmtui.schedulers.kubernetes.submitting import KubernetesSubmitter
from slurmtui.schedulers.kubernetes.volumes import RELAYED_LOGS, Volumes
from slurmtui.schedulers.sbatch.request import SbatchDialect
from slurmtui.store.kubernetes_archive import Archive, Deleted, log_name

_JUST_DELETED = 300
_MAX_EVENTS = 15
_LOG_PATH = re.compile(rf"{RELAYED_LOGS}/(?P<name>(?P<uid>[\w-]+)/(?P<id>[\w.-]+)\.log)")


class Kubernetes(SbatchDialect, Containers, SupportsExec, HasEvents, History, RelaysLogs, Replaces, Tunnels):
    """Kubernetes Jobs in one namespace, with a local archive of those that slurmtui has deleted."""

    verbs = frozenset({Verb.CANCEL, Verb.HOLD, Verb.RELEASE, Verb.REMOVE})
    first_index = 0
    unused_resources = frozenset({"partition", "account", "qos"})

    def __init__(self, host: Host, cluster: ClusterConfig) -> None:
        self._host = host
        self._config = config = cluster.of(KubernetesConfig)
        self._has_files_host = bool(cluster.files_host)
        self._kubectl = Kubectl(host, config)
        self._archive = Archive(cluster.host, config.context, config.namespace)
        self._lister = Lister(self._kubectl, config)
        self._copier = LogCopier(self._kubectl)
        self._changer = Changer(self._kubectl, self._lister, self._copier, self._archive)
        self._expiry = Expiry(self._lister, self._archive)
        self._submitter = KubernetesSubmitter(
            self._kubectl, self._lister, self._archive, self._expiry, config
        )

    async def version(self) -> str | None:
        result = await self._host.run(self._kubectl.command("version"))
        server = re.search(r"Server Version:.*?v([0-9][\w.+-]*)", result.output)
        return (
            None if result.status == NO_SUCH_PROGRAM else f"Kubernetes {server[1] if server else ''}".strip()
        )

    # Listing

    async def list_jobs(self) -> Listing:
        workloads = await self._lister.everything()
        await self._expiry.note(workloads)
        jobs = await self._lister.explained_records(workloads, Lane.POLL)
        deleted = await asyncio.to_thread(self._archive.deleted, since=time.time() - _JUST_DELETED)
        return Listing(jobs + self._last_of_each_name(deleted, workloads))

    async def describe(self, *job_ids: str) -> Listing:
        names = frozenset(map(parent_id_of, job_ids))
        workloads = await self._lister.named(names)
        await self._expiry.note(workloads)
        await self._expiry.archive_ends(names, Lane.ACTION)
        jobs = await self._lister.explained_records(workloads, Lane.ACTION)
        deleted = await asyncio.to_thread(self._archive.deleted, names=names)
        # Or an earlier Job of that name would speak for one that expired unseen.
        jobs += self._last_of_each_name(deleted + await self._expiry.unknown(names), workloads)
        return Listing(under(job_ids, jobs))

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        """Returns the Jobs that were deleted from this machine, as Kubernetes keeps no history."""
        return Listing(
            self._records(await asyncio.to_thread(self._archive.deleted, since=time.time() - seconds))
        )

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        names = frozenset(map(parent_id_of, job_ids))
        await self._expiry.archive_ends(names, Lane.HISTORY)
        return Listing(self._records(await asyncio.to_thread(self._archive.deleted, names=names)))

    async def events(self, job: Job) -> Sequence[str]:
        if not (workload := await self._workload(job.id, job.uid or "")):
            return []
        pods = workload.pods_of(job.id)
        troubled = [pod for pod in pods if pod.status.phase in ("Pending", "Failed")]
        uids = [workload.job.metadata.uid, *(pod.metadata.uid for pod in (troubled or pods)[-1:])]
        try:
            events = [
                event for uid in uids for event in await self._lister.events(f"involvedObject.uid={uid}")
            ]
        except LoginRefused as error:
            return [error.title]
        # The scheduler repeats itself in events of their own.
        last, counts = {}, Counter[str]()
        for event in sorted(events, key=lambda event: event.moment):
            text = f"{event.reason}: {event.message}"
            last[text] = event.moment
            counts[text] += max(1, event.count)
        return [
            f"{format_time(last[text])[11:]} {text}" + (f" (×{counts[text]})" if counts[text] > 1 else "")
            for text in sorted(last, key=last.__getitem__)[-_MAX_EVENTS:]
        ]

    # Submitting

    @property
    def usual_folder(self) -> str | None:
        return self._config.workdir or next(iter(self._config.files_paths or self._config.volumes), None)

    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        return request.render_script(spec, task_range)

    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        return super().with_resources(submission, request.with_pod_options(wanted, Environment()), name)

    def without_dependencies(self, submission: Submission) -> Submission:
        return replace(super().without_dependencies(submission), is_rerun=True)

    async def cluster_limits(self) -> ClusterLimits:
        # A user who is confined to a namespace may not list nodes.
        return ClusterLimits()

    async def largest_array(self) -> int:
        return MAX_TASKS

    def check_native_file(self, spec: JobSpec, file_name: str) -> None:
        if spec.code or spec.workdir:
            raise WrongWorkdir(
                f"{file_name} is a manifest, which sets its own working directory",
                hint="Set workingDir in it, and leave out [code] and the working directory.",
            )

    async def native_file(self, submission: Submission) -> NativeFile:
        return NativeFile("job.yaml", await self._submitter.manifest(submission))

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        return await self._submitter.warnings_for(submission)

    async def submit(self, submission: Submission) -> SubmitResult:
        return await self._submitter.submit(submission)

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        return await self._submitter.find_submitted(submission, age)

    async def replace(self, submission: Submission, on_wait: Callable[[str], None]) -> SubmitResult:
        return await self._submitter.submit(submission, partial(self._changer.make_way, on_wait=on_wait))

    async def original_submission(self, job: Job) -> OriginalSubmission:
        name = parent_id_of(job.id)
        deleted = await asyncio.to_thread(self._archive.deleted, names=frozenset({name}))
        manifest = next((entry.manifest for entry in deleted if entry.jobs[0].uid == job.uid), None)
        if not manifest and (workload := await self._current(job)):
            manifest = (await self._changer.manifests({name: workload.job.metadata.uid})).get(name)
        if not manifest:
            raise NotFound(f"The Job of {job.ref} has been deleted", hint="Submit it as a new job.")
        return OriginalSubmission(
            Submission(script=manifest, file_name=f"{name}.json", workdir=job.workdir or "")
        )

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        return await self._changer.change(change.verb, job_ids)

    # Logs and files

    def path_map(self, storage: Files) -> PathMap:
        paths = self._config.files_paths or ({"/": "/"} if self._has_files_host else {})
        return Volumes(self._host.name, paths, storage, self._copy_of_log)

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        return [LogFile(posixpath.join(RELAYED_LOGS, log_name(job)))]

    async def _copy_of_log(self, path: str) -> Path:
        """Updates and returns the local copy of a log. It only grows, and exists once the job has run."""
        if not (found := _LOG_PATH.fullmatch(path)):
            raise NotFound(f"{path} is not a job's log", hint="`slurmtui logs JOB` prints a pod's log.")
        copy = self._archive.log(found["name"])
        if workload := await self._workload(found["id"], found["uid"]):
            await self._copier.refresh(copy, workload.pods_of(found["id"]))
        return copy

    # Attaching

    async def nodes_of(self, job: Job) -> Sequence[str]:
        """Returns the job's running pods, each of which looks like a machine of its own from inside."""
        workload = await self._current(job)
        pods = workload.pods_of(job.id) if workload else []
        return [pod.metadata.name for pod in pods if _can_be_entered(pod)]

    async def address_of(self, node: str) -> str:
        raise ActionFailed(
            "A pod can only be reached through kubectl", hint="Remove node_access from the config."
        )

    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        args = (
            "exec",
            "--quiet",
            "--stdin",
            *(["--tty"] if terminal else []),
            f"pod/{node}",
            "--",
            "sh",
        )
        return replace(self._kubectl.command(*args, "-c", text), shown=str(self._kubectl.command(*args)))

    def tunnel(self, node: str, port: int) -> Command:
        return self._kubectl.command("port-forward", "--address=127.0.0.1", f"pod/{node}", f":{port}")

    async def private_tunnel(self, node: str, port: int, socket_path: str) -> tuple[Command, Dial]:
        from slurmtui.schedulers.kubernetes.websocket import open_port

        args = (
            "get",
            "pods",
            f"--field-selector=metadata.name={node}",
            "--output=jsonpath={.items[*].metadata.namespace}",
        )
        if not (namespace := (await self._kubectl.ask(*args)).decode(errors="replace").strip()):
            raise ActionFailed(f"The pod {node} is gone")
        path = f"/api/v1/namespaces/{namespace}/pods/{node}/portforward"
        options = (f"--unix-socket={socket_path}", f"--accept-paths=^{path}$", "--append-server-path")
        return self._kubectl.command("proxy", *options), partial(
            open_port, socket_path, f"{path}?ports={port}"
        )

    def denial(self, said: str) -> SlurmtuiError | None:
        return self._kubectl.denial(said)

    async def _current(self, job: Job) -> Workload | None:
        """Fetches the job's workload. Returns None if it is gone, or another Job has taken its name."""
        await self._lister.named([parent_id_of(job.id)])
        return await self._workload(job.id, job.uid or "")

    async def _workload(self, job_id: str, uid: str) -> Workload | None:
        """Returns the workload as the last poll saw it, and fetches it if no poll has."""
        name = parent_id_of(job_id)
        if name not in self._lister.seen:
            await self._lister.named([name])
        workload = self._lister.seen.get(name)
        return workload if workload and workload.job.metadata.uid.startswith(uid) else None

    def _last_of_each_name(self, deleted: Sequence[Deleted], live: Sequence[Workload]) -> list[Job]:
        """Returns the last deleted Job of each name that is not live, as a listing has each id once."""
        taken = {workload.job.metadata.name for workload in live}
        in_order = sorted(deleted, key=lambda entry: entry.jobs[0].submit or 0)
        last = {parent_id_of(entry.jobs[0].id): entry for entry in in_order}
        return self._records([entry for name, entry in last.items() if name not in taken])

    def _records(self, deleted: Sequence[Deleted]) -> list[Job]:
        """Returns the records of deleted Jobs, except of any whose deletion never took effect."""
        live = {workload.job.metadata.uid for workload in self._lister.seen.values() if workload}
        jobs = (job for entry in deleted for job in entry.jobs if job.uid not in live)
        return [
            replace(job, cluster=self._host.name, details=replace(job.details, is_deleted=True))
            for job in jobs
        ]


def _can_be_entered(pod: Pod) -> bool:
    return pod.main_status.state.running is not None and not pod.metadata.deletion_timestamp
