"""Lists Jobs and their pods, and turns them into `Job` records."""

import asyncio
import re
import shlex
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.errors import LoginRefused, Unreachable
from slurmtui.model.job import Details, Job, State
from slurmtui.model.job_id import group_id, index_ranges
from slurmtui.remote.command import SIGNALLED
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.manifest import GPU_RESOURCE
from slurmtui.schedulers.kubernetes.objects import (
    BatchJob,
    Condition,
    Event,
    Phase,
    Pod,
    Template,
    Workload,
    epoch,
    parse_events,
    parse_jobs_and_pods,
    quantity,
    workloads_of,
)
from slurmtui.schedulers.kubernetes.pods import NODE_REASONS, failure_count, try_note, why_no_node_fits

NO_POD = "NoPod"
_MAX_SIGNAL = 64
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_WAITING_NOTES = {
    "ContainerCreating": "its container is being prepared",
    "PodInitializing": "its init containers are running",
}

_Parsed = TypeVar("_Parsed")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_MAX_NAMES = 50
_POD_GRACE_SECONDS = 3


def records_of(workload: Workload, cluster: str, config: KubernetesConfig, now: int) -> list[Job]:
    """Returns the records of a Job, or of its tasks.

    The pods decide the state, as a Job calls itself running while its pod waits.
    """
    base = _base_record(workload, cluster, config.gpu_resource or GPU_RESOURCE)
    if not workload.is_indexed:
        return [_record(base, workload, workload.pods, _ending(workload, "Complete", "Failed"), config, now)]
    status, numbers = workload.job.status, workload.task_numbers
    ends = dict.fromkeys(_indexes(status.failed_indexes), Condition(type="Failed"))
    ends |= dict.fromkeys(_indexes(status.completed_indexes), Condition(type="Complete"))
    pods: dict[int | None, list[Pod]] = {}
    for pod in workload.pods:
        pods.setdefault(pod.index, []).append(pod)
    whole, records, waiting = _ending(workload, "Complete", "Failed"), [], []
    for index, number in enumerate(numbers):
        if index in pods or index in ends:
            task = replace(base, id=f"{base.id}_{number}")
            task = _record(task, workload, pods.get(index, []), ends.get(index) or whole, config, now)
            records.append(task if index in ends else _cancelled_if_skipped(task))
        else:
            waiting.append(number)
    if waiting:
        rest = _record(replace(base, id=group_id(base.id, sorted(waiting))), workload, [], whole, config, now)
        cap = workload.job.spec.parallelism
        if rest.reason == NO_POD and sum(job.active for job in records) >= cap:
            rest = replace(rest, reason="Parallelism", note=f"only {counted(cap, 'task')} may run at once")
        records.append(_cancelled_if_skipped(rest))
    return records


def _cancelled_if_skipped(task: Job) -> Job:
    """Returns a task that did not end by itself as cancelled, if a success policy completed its Job."""
    if task.state is not State.COMPLETED:
        return task
    return replace(task, state=State.CANCELLED, exit_code=None, note="not needed for the Job's success")


def as_cancelled(job: Job, now: int, native_state: str) -> Job:
    if not job.active:
        return job
    return replace(
        job,
        state=State.CANCELLED,
        native_state=native_state,
        reason=None,
        note=None,
        held=False,
        stops_if_held=False,
        end=now,
        elapsed=job.start and max(0, now - job.start),
    )


def _base_record(workload: Workload, cluster: str, gpu_resource: str) -> Job:
    metadata, spec = workload.job.metadata, workload.job.spec
    amounts = spec.template.main.resources
    requested = amounts.limits | amounts.requests
    limits = filter(None, (spec.template.spec.active_deadline_seconds, spec.active_deadline_seconds))
    return Job(
        cluster=cluster,
        id=metadata.name,
        uid=metadata.uid,
        tag=workload.job.submit_tag,
        name=workload.job.title,
        command=_command(workload),
        state=State.PENDING,
        cpus=quantity(requested.get("cpu")),
        gpus=quantity(requested.get(gpu_resource)),
        memory=quantity(amounts.limits.get("memory") or requested.get("memory")),
        details=Details(
            image=spec.template.main.image or None,
            node_selector=", ".join(map("=".join, spec.template.spec.node_selector.items())) or None,
        ),
        submit=epoch(metadata.creation_timestamp),
        time_limit=min(limits, default=None),
        workdir=_workdir(spec.template),
    )


def _command(workload: Workload) -> str | None:
    """Returns the container's command and arguments. An image's own entry point is not known."""
    container = workload.job.spec.template.main
    match argv := [*container.command, *container.args]:
        # As `command_for` wraps a script.
        case ["sh", "-c", _, "job", _, *arguments] if workload.job.submit_tag:
            argv = [workload.job.title, *arguments]
    return shlex.join(argv) or None


def _workdir(template: Template) -> str | None:
    """Returns the working directory, or else the first persistent mount, as the image's own is not known."""
    volumes = template.spec.volumes
    persistent = {
        volume.name for volume in volumes if volume.persistent_volume_claim or volume.host_path or volume.nfs
    }
    mounts = (mount.mount_path for mount in template.main.volume_mounts if mount.name in persistent)
    return template.main.working_dir or next(mounts, None)


def _indexes(text: str) -> list[int]:
    return [index for indexes in index_ranges(text) for index in indexes]


def _ending(workload: Workload, *types: str) -> Condition | None:
    conditions = workload.job.status.conditions
    return next(
        (condition for condition in conditions if condition.type in types and condition.status == "True"),
        None,
    )


def _record(
    job: Job,
    workload: Workload,
    pods: Sequence[Pod],
    ending: Condition | None,
    config: KubernetesConfig,
    now: int,
) -> Job:
    live = [pod for pod in pods if not pod.has_ended and not pod.metadata.deletion_timestamp]
    runs = [
        run
        for pod in pods
        for run in (pod.main_status.last_state.terminated, pod.main_status.latest_run)
        if run
    ]
    nodes = sorted({pod.spec.node_name for pod in live or pods[-1:]} - {""})
    job = replace(
        job,
        start=min(filter(None, (epoch(run.started_at) for run in runs)), default=None),
        node_list=",".join(nodes) or None,
        node_count=len(nodes) or None,
    )
    job = _ended(job, workload, pods, ending) if ending else _unfinished(job, workload, pods, live, config)
    until = job.end if job.has_ended else now
    return replace(job, elapsed=max(0, until - job.start)) if job.start and until else job


def _unfinished(
    job: Job, workload: Workload, pods: Sequence[Pod], live: Sequence[Pod], config: KubernetesConfig
) -> Job:
    """Returns the record of a job that has not ended: queued, suspended, running or waiting for a pod."""
    if workload.job.spec.suspend and (queue := workload.job.kueue_queue):
        note = f"waiting in Kueue's queue {queue}"
        return replace(
            job, native_state="Queued", reason="Kueue", note=note, start=None, node_list=None, node_count=None
        )
    if workload.job.spec.suspend:
        return replace(job, state=State.SUSPENDED, native_state="Suspended", held=True, note="suspended")
    if any(pod.main_status.state.running for pod in live or pods):
        return replace(
            job,
            state=State.RUNNING,
            native_state="Running" if live else "Terminating",
            note=try_note(workload, pods),
            stops_if_held=True,
        )
    if live:
        return _waiting(job, live[-1], try_note(workload, pods, is_next=True), config)
    if not pods and not failure_count(workload, pods):
        return replace(job, native_state="Pending", reason=NO_POD, note="has no pod yet")
    if _is_last_try(workload, pods):
        # The Job has yet to notice.
        return replace(job, state=State.RUNNING, native_state="Finishing")
    note = try_note(workload, pods, is_next=True) or "waiting to be started again"
    return replace(job, native_state="Pending", reason="BackOff", note=note)


def _is_last_try(workload: Workload, pods: Sequence[Pod]) -> bool:
    spec = workload.job.spec
    retries = spec.backoff_limit if spec.backoff_limit_per_index is None else spec.backoff_limit_per_index
    is_given_up = _ending(workload, "FailureTarget") is not None
    has_succeeded = bool(pods) and pods[-1].status.phase == "Succeeded"
    return has_succeeded or failure_count(workload, pods) > retries or is_given_up


def _waiting(job: Job, pod: Pod, next_try: str | None, config: KubernetesConfig) -> Job:
    """Returns the record of a job whose pod does not run. What keeps it from starting outranks `next_try`."""
    status = pod.status
    unscheduled = [
        condition
        for condition in status.conditions
        if condition.type == "PodScheduled" and condition.status == "False"
    ]
    waits = [
        (container, container.state.waiting)
        for container in (*status.init_container_statuses, pod.main_status, *status.container_statuses)
        if container.state.waiting
    ]
    if unscheduled:
        why = why_no_node_fits(unscheduled[0].message, pod.spec, config.gpu_type_label)
        return replace(job, native_state="Pending", reason=unscheduled[0].reason, note=why)
    if run := pod.main_status.state.terminated:
        if run.exit_code and pod.spec.restart_policy == "OnFailure":
            return replace(job, native_state="Pending", reason="BackOff", note=next_try)
        return replace(job, state=State.RUNNING, native_state="Finishing")
    if not waits:
        return replace(job, native_state="Pending", reason="Starting", note=next_try or "its pod is starting")
    container, wait = next((pair for pair in waits if pair[1].reason not in _WAITING_NOTES), waits[0])
    note = _WAITING_NOTES.get(wait.reason) or wait.message or wait.reason
    if wait.reason in _NO_IMAGE:
        note = f"cannot pull its image {container.image}"
    elif next_try and (container.last_state.terminated or wait.reason in _WAITING_NOTES):
        note = next_try
    return replace(job, native_state=wait.reason, reason=wait.reason, note=note)


def _ended(job: Job, workload: Workload, pods: Sequence[Pod], ending: Condition) -> Job:
    completed = ending.type == "Complete"
    matching = [pod for pod in pods if (pod.status.phase == "Succeeded") == completed]
    pod = matching[-1] if matching else Pod()
    run = pod.main_status.latest_run or Phase()
    # Kubernetes keeps no times for a task once its pod is gone.
    whole = ending if ending.last_transition_time else _ending(workload, "Complete", "Failed") or ending
    job = replace(
        job,
        start=job.start or (None if pods or workload.is_indexed else epoch(workload.job.status.start_time)),
        end=epoch(run.finished_at) or epoch(whole.last_transition_time),
        # The Job's status says less than its pod did, so a record from before the pod went outranks it.
        from_accounting=not matching,
    )
    if completed:
        return replace(job, state=State.COMPLETED, native_state="Complete", exit_code=0)
    return _failed(job, pod, run, ending)


def _failed(job: Job, pod: Pod, run: Phase, ending: Condition) -> Job:
    """Returns the record of a job that failed, with the cause that its last pod gives."""
    reason, code = pod.status.reason or run.reason, run.exit_code
    signal = code - SIGNALLED if code and SIGNALLED < code <= SIGNALLED + _MAX_SIGNAL else None
    job = replace(job, state=State.FAILED, native_state="Failed", exit_code=code, signal=signal)
    if "DeadlineExceeded" in (reason, ending.reason):
        # A limit counts from before the container starts.
        start = epoch(pod.status.start_time) or job.start
        return replace(job, state=State.TIMEOUT, native_state="DeadlineExceeded", start=start)
    if reason == "OOMKilled":
        return replace(job, state=State.OUT_OF_MEMORY, native_state=reason)
    if code and reason == "Error":
        return job
    # Any other message is the program's own, or the end of its log. A note goes to webhooks.
    node_message = run.message if run.reason in NODE_REASONS else ""
    note = pod.status.message or node_message or ending.message or "its pod is gone"
    return replace(job, native_state=reason or ending.reason or "Failed", note=note)


class Lister:
    """Fetches Jobs and their pods, in one call for a poll, and remembers what it last saw of each."""

    def __init__(self, kubectl: Kubectl, config: KubernetesConfig) -> None:
        self._kubectl = kubectl
        self._config = config
        self._selector = (f"--selector={config.selector}",) if config.selector else ()
        self.seen: dict[str, Workload | None] = {}
        """The workloads last seen, by name. None means that it is known not to exist."""

    async def everything(self) -> list[Workload]:
        if self._selector:
            workloads = await self._with_pods(await self.jobs(Lane.POLL), Lane.POLL)
        else:
            workloads = workloads_of(await self._objects(Lane.POLL, "jobs.batch,pods"))
        self.seen = dict.fromkeys(self.seen) | {
            workload.job.metadata.name: workload for workload in workloads
        }
        return workloads

    async def jobs(self, lane: Lane = Lane.ACTION) -> list[BatchJob]:
        found = await self._objects(lane, "jobs.batch", *self._selector)
        return [item for item in found if isinstance(item, BatchJob)]

    async def tagged(self, tag: str) -> str | None:
        """Returns the name of the Job with this submit tag, even if it is outside the selector."""
        found = await self._objects(Lane.ACTION, "jobs.batch")
        jobs = [item for item in found if isinstance(item, BatchJob) and item.submit_tag == tag]
        # A copy that was made with kubectl has the tag too.
        jobs.sort(key=lambda job: epoch(job.metadata.creation_timestamp) or 0)
        return jobs[0].metadata.name if jobs else None

    async def named(self, names: Collection[str]) -> list[Workload]:
        valid = sorted(filter(_NAME.fullmatch, names))
        found = await self._objects(Lane.ACTION, "jobs.batch", "--ignore-not-found", *valid) if valid else []
        workloads = await self._with_pods([item for item in found if isinstance(item, BatchJob)], Lane.ACTION)
        self.seen |= dict.fromkeys(names) | {workload.job.metadata.name: workload for workload in workloads}
        return workloads

    async def events(self, selector: str, lane: Lane = Lane.ACTION) -> list[Event]:
        reply = await self._kubectl.ask("get", "events", f"--field-selector={selector}", "-ojson", lane=lane)
        return sorted(await self._parse(parse_events, reply), key=lambda event: event.moment)

    def records(self, workloads: Sequence[Workload]) -> list[Job]:
        name, now = self._kubectl.host.name, int(time.time())
        return [job for workload in workloads for job in records_of(workload, name, self._config, now)]

    async def explained_records(self, workloads: Sequence[Workload], lane: Lane) -> list[Job]:
        """Returns the records, with the reason why a Job has no pod.

        Only an event shows that a quota or a policy keeps a pod from being created.
        """
        jobs = await asyncio.to_thread(self.records, workloads)
        if not any(
            job.reason == NO_POD and time.time() - (job.submit or 0) > _POD_GRACE_SECONDS for job in jobs
        ):
            return jobs
        why: dict[str | None, str] = {}
        with suppress(LoginRefused):
            why = {
                event.involved_object.uid: event.message
                for event in await self.events("reason=FailedCreate", lane)
            }
        return [
            replace(job, reason="FailedCreate", note=why[job.uid].rpartition("is forbidden: ")[2])
            if job.reason == NO_POD and job.uid in why
            else job
            for job in jobs
        ]

    async def _with_pods(self, jobs: Sequence[BatchJob], lane: Lane) -> list[Workload]:
        if not jobs:
            return []
        # Pods get the label only where the Job leaves its selector to the cluster.
        is_narrow = len(jobs) <= _MAX_NAMES and not any(job.spec.manual_selector for job in jobs)
        names = ",".join(job.metadata.name for job in jobs)
        selector = [f"--selector=job-name in ({names})"] if is_narrow else []
        pods = await self._objects(lane, "pods", *selector)
        return workloads_of([*jobs, *pods])

    async def _objects(self, lane: Lane, *arguments: str) -> list[BatchJob | Pod]:
        return await self._parse(
            parse_jobs_and_pods, await self._kubectl.ask("get", *arguments, "-ojson", lane=lane)
        )

    async def _parse(self, parse: Callable[[bytes], _Parsed], reply: bytes) -> _Parsed:
        try:
            return await asyncio.to_thread(parse, reply)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise Unreachable(
                f"The answer of kubectl for {self._kubectl.host.name} cannot be read",
                str(error),
                "Check that `kubectl get jobs -o json` prints JSON and nothing else.",
            ) from None
