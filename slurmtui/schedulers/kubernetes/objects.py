"""The parts of Kubernetes' objects that are read. A container's `env` is not among them."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field

from slurmtui.model.job_id import index_ranges, task_ranges

NAME, TAG, TASKS = "slurmtui/name", "slurmtui/tag", "slurmtui/tasks"
"""Our annotations: the name as written, the submit that made it, and the task that each index stands for."""
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
"""The label that hands a Job to Kueue, which then suspends and resumes it by itself."""

_Item = TypeVar("_Item")
_SCALES = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_SCALES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}


class _Part(Struct, kw_only=True, rename="camel"):
    pass


class Reference(_Part):
    """A reference to another object, such as a pod's owner."""

    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(_Part):
    """An object's `metadata`."""

    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}
    owner_references: list[Reference] = []


class Condition(_Part):
    """An entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Phase(_Part):
    """The details of a container's state: waiting, running or terminated."""

    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(_Part):
    """A container's state, of which one field is set."""

    waiting: Phase | None = None
    running: Phase | None = None
    terminated: Phase | None = None


class ContainerStatus(_Part):
    """An entry of a pod's `status.containerStatuses`."""

    name: str = ""
    image: str = ""
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)

    @property
    def latest_run(self) -> Phase | None:
        return self.state.running or self.state.terminated or self.last_state.terminated

    @property
    def failed_runs(self) -> int:
        """How often it has failed in its pod. `restart_count` goes up only at the next start."""
        last = self.latest_run
        return self.restart_count + bool(last and (last.exit_code or last.reason == "OOMKilled"))


class Amounts(_Part):
    """A container's `resources`."""

    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Mount(_Part):
    """An entry of a container's `volumeMounts`."""

    name: str = ""
    mount_path: str = ""


class Container(_Part):
    """An entry of a pod's `spec.containers`."""

    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    working_dir: str = ""
    resources: Amounts = field(default_factory=Amounts)
    volume_mounts: list[Mount] = []


class Volume(_Part):
    """An entry of a pod's `spec.volumes`."""

    name: str = ""
    persistent_volume_claim: _Part | None = None
    host_path: _Part | None = None
    nfs: _Part | None = None


class PodSpec(_Part):
    """A pod's `spec`."""

    containers: list[Container] = []
    volumes: list[Volume] = []
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: _Part | None = None
    restart_policy: str = ""
    termination_grace_period_seconds: int = 30
    active_deadline_seconds: int | None = None


class PodStatus(_Part):
    """A pod's `status`."""

    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Template(_Part):
    """A Job's pod template."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)

    @property
    def main(self) -> Container:
        """The container that kubectl would pick."""
        wanted = self.metadata.annotations.get("kubectl.kubernetes.io/default-container")
        containers = self.spec.containers or [Container()]
        return next((container for container in containers if container.name == wanted), containers[0])


class Pod(Template, tag="Pod", tag_field="kind"):
    """A v1 Pod."""

    status: PodStatus = field(default_factory=PodStatus)

    @property
    def index(self) -> int | None:
        text = self.metadata.annotations.get("batch.kubernetes.io/job-completion-index", "")
        return int(text) if text.isdecimal() else None

    @property
    def earlier_failures(self) -> int:
        """How many of its task's pods failed before it, where each task has a limit of its own."""
        text = self.metadata.annotations.get("batch.kubernetes.io/job-index-failure-count", "")
        return int(text) if text.isdecimal() else 0

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def main_status(self) -> ContainerStatus:
        """The main container's status, or that of a failed init container which keeps it from starting."""
        statuses = self.status.container_statuses
        main = next((status for status in statuses if status.name == self.main.name), ContainerStatus())
        failed = (
            status
            for status in self.status.init_container_statuses
            if (run := status.latest_run) and run.exit_code
        )
        return main if main.latest_run else next(failed, main)


class JobSettings(_Part):
    """A Job's `spec`."""

    template: Template = field(default_factory=Template)
    completion_mode: str = ""
    completions: int | None = None
    parallelism: int = 1
    active_deadline_seconds: int | None = None
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _Part | None = None
    success_policy: _Part | None = None
    ttl_seconds_after_finished: int | None = None
    suspend: bool = False
    manual_selector: bool = False


class JobStatus(_Part):
    """A Job's `status`."""

    conditions: list[Condition] = []
    start_time: datetime | None = None
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""


class BatchJob(_Part, tag="Job", tag_field="kind"):
    """A batch/v1 Job."""

    metadata: Metadata
    spec: JobSettings = field(default_factory=JobSettings)
    status: JobStatus = field(default_factory=JobStatus)

    @property
    def title(self) -> str:
        return self.metadata.annotations.get(NAME) or self.metadata.name

    @property
    def kueue_queue(self) -> str | None:
        return self.metadata.labels.get(KUEUE_QUEUE)

    @property
    def submit_tag(self) -> str:
        return self.metadata.annotations.get(TAG, "")


class Event(_Part):
    """A v1 Event."""

    metadata: Metadata = field(default_factory=Metadata)
    involved_object: Reference = field(default_factory=Reference)
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: datetime | None = None

    @property
    def moment(self) -> int:
        return epoch(self.last_timestamp or self.metadata.creation_timestamp) or 0


class Items(_Part, Generic[_Item]):
    """A List of objects."""

    items: list[_Item]


class Workload(Struct, frozen=True):
    """A Job with its pods, the oldest first."""

    job: BatchJob
    pods: list[Pod]

    @property
    def is_indexed(self) -> bool:
        return self.job.spec.completion_mode == "Indexed"

    @property
    def task_numbers(self) -> Sequence[int]:
        """The array task number of each completion index."""
        count = self.job.spec.completions or 0
        ranges = index_ranges(self.job.metadata.annotations.get(TASKS, ""))
        fits = sum(map(len, ranges)) == count
        return [number for indexes in ranges for number in indexes] if fits else range(count)

    def pods_of(self, job_id: str) -> list[Pod]:
        tasks = task_ranges(job_id)
        numbers = self.task_numbers if tasks else ()
        return [
            pod
            for pod in self.pods
            if not tasks
            or (
                pod.index is not None
                and pod.index < len(numbers)
                and any(numbers[pod.index] in indexes for indexes in tasks)
            )
        ]


def parse_jobs_and_pods(reply: bytes) -> list[BatchJob | Pod]:
    """Parses kubectl's output: a list, a single object, or nothing. Raises msgspec.MsgspecError."""
    if not reply.strip():
        return []
    if msgspec.json.decode(reply, type=Reference).kind == "Job":
        return [msgspec.json.decode(reply, type=BatchJob)]
    return msgspec.json.decode(reply, type=Items[BatchJob | Pod]).items


def parse_events(reply: bytes) -> list[Event]:
    return msgspec.json.decode(reply, type=Items[Event]).items


def workloads_of(objects: Sequence[BatchJob | Pod]) -> list[Workload]:
    """Groups pods with their Jobs by owner, not by name: a replaced Job's pods can still be stopping."""
    found = {item.metadata.uid: Workload(item, []) for item in objects if isinstance(item, BatchJob)}
    pods = (item for item in objects if isinstance(item, Pod))
    for pod in sorted(pods, key=lambda pod: epoch(pod.metadata.creation_timestamp) or 0):
        for owner in pod.metadata.owner_references:
            if owner.uid in found:
                found[owner.uid].pods.append(pod)
    return list(found.values())


def epoch(moment: datetime | None) -> int | None:
    # A container that could not be started has the year 1970.
    return None if moment is None or moment.year <= 1970 else int(moment.timestamp())


def quantity(text: str | None) -> int | None:
    """Returns the value of `500m`, `2`, `16Gi` or `1e9`, rounded up."""
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?(?:[eE][0-9]{1,2})?)([A-Za-z]*)", text or "")
    if not found or found[2] not in _SCALES:
        return None
    return math.ceil(round(float(found[1]) * _SCALES[found[2]], 6))
