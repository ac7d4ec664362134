"""What is used of Batch's jobs and tasks, read from Google's messages."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from slurmtui.model.job_id import index_ranges
from slurmtui.schedulers.gcp.definition import OWNER_LABEL, Settings, settings_in
from slurmtui.schedulers.gcp.machines import machine_of_type

ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


class Event(Struct, frozen=True):
    """A change in the state of a job or a task."""

    time: int
    text: str
    state: str = ""
    exit_code: int | None = None


class BatchTask(Struct, frozen=True):
    """One task, as Batch lists it."""

    position: int
    state: str
    events: list[Event]


class BatchJob(Struct, frozen=True, kw_only=True):
    """What is used of a job as Batch lists it. `settings` is None unless slurmtui submitted it."""

    id: str
    uid: str
    owner: str | None
    state: str
    created: int
    updated: int
    events: list[Event]
    task_count: int
    time_limit: int | None
    machine_type: str
    cpus: int | None
    memory: int | None
    gpus: int | None
    image: str | None
    max_restarts: int
    settings: Settings | None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def end(self) -> int:
        return self.events[-1].time if self.events else self.updated

    @property
    def indexes(self) -> Sequence[int]:
        """The index of each task, by its position. Empty if the job is no array."""
        if self.settings:
            return [index for span in index_ranges(self.settings.tasks) for index in span]
        return range(self.task_count if self.task_count > 1 else 0)

    def first_event_about(self, pattern: str) -> Event | None:
        return next((event for event in self.events if re.search(pattern, event.text)), None)


def _name_of(message: Any, field: str) -> str:
    """Returns the name of an enum's value. One that is newer than Google's client has only a number."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def _events(status: Any) -> list[Event]:
    events = (
        Event(
            event.event_time.seconds,
            event.description,
            _name_of(event, "task_state"),
            event.task_execution.exit_code if event.HasField("task_execution") else None,
        )
        for event in sorted(status.status_events, key=lambda event: event.event_time.ToNanoseconds())
    )
    return list(events)


def read_job(wrapped: Any) -> BatchJob:
    # The protobuf inside is many times quicker to read.
    job = type(wrapped).pb(wrapped)
    group = job.task_groups[0] if job.task_groups else job.task_groups.add()
    instances, spec = job.allocation_policy.instances, group.task_spec
    policy = (instances[0] if instances else instances.add()).policy
    attached = sum(accelerator.count for accelerator in policy.accelerators)
    return BatchJob(
        id=job.name.rpartition("/")[2],
        uid=job.uid,
        owner=job.labels.get(OWNER_LABEL),
        state=_name_of(job.status, "state"),
        created=job.create_time.seconds,
        updated=job.update_time.seconds,
        events=_events(job.status),
        task_count=group.task_count or 1,
        time_limit=spec.max_run_duration.seconds or None,
        machine_type=policy.machine_type,
        cpus=spec.compute_resource.cpu_milli // 1000 or None,
        memory=spec.compute_resource.memory_mib << 20 or None,
        gpus=attached or machine_of_type(policy.machine_type).gpus or None,
        image=next(filter(None, (each.container.image_uri for each in spec.runnables)), None),
        max_restarts=spec.max_retry_count,
        settings=settings_in(spec.runnables[0].script.text) if spec.runnables else None,
    )


def read_task(wrapped: Any) -> BatchTask:
    task = type(wrapped).pb(wrapped)
    return BatchTask(int(task.name.rpartition("/")[2]), _name_of(task.status, "state"), _events(task.status))
