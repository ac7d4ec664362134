"""The stand-in's Batch. It reads and writes Google's own messages, and really runs each task's runnables.

A VM is a process namespace with a /var/tmp of its own. A container is its command with a bare environment.
"""

import functools
import json
import os
import queue
import re
import shlex
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from google.cloud import batch_v1
from google.longrunning.operations_pb2 import Operation
from google.protobuf.json_format import MessageToDict

from tests.sandbox.commands import execute
from tests.sandbox.gcp_http import Reply, Status, page
from tests.sandbox.requirements import KernelUnfit

IMAGE = "python:3.12"
PREEMPTED, TIME_LIMIT = 50001, 50005

_CANCELLED = -1
_UNSHARE = (
    *("setpriv", "--pdeathsig", "KILL", "unshare", *(["--map-root-user"] if os.geteuid() else [])),
    *("--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
)
_QUOTA = (
    "Batch Error: code - CODE_GCE_QUOTA_EXCEEDED, description - Instance 'j-1' creation failed: "
    "Quota '{}' exceeded.  Limit: 0.0 in region {}."
)
_NO_SUCH_GPU = (
    "Batch Error: code - CODE_GCE_INVALID_FIELD_VALUE, description - "
    "The resource 'projects/123456/zones/{}-a/acceleratorTypes/{}' was not found"
)


@functools.cache
def check_namespaces():
    if (tried := execute(*_UNSHARE, "mount", "--bind", "/tmp", "/var/tmp")).returncode:
        raise KernelUnfit(f"A task cannot get namespaces: {tried.stderr}", "Run in a privileged container.")


@dataclass
class Job:
    message: batch_v1.Job
    request_id: str
    tasks: list[batch_v1.Task] = field(default_factory=list)
    stops: dict[int, int] = field(default_factory=dict)
    """The code with which each running task is to be ended."""
    is_cancelled: bool = False

    @property
    def spec(self):
        return self.message.task_groups[0].task_spec

    @property
    def policy(self):
        return self.message.allocation_policy.instances[0].policy


class Batch:
    def __init__(self, cloud, project, region):
        self.jobs: dict[str, Job] = {}
        self.used_up_quota = None
        """While it names one, jobs wait."""
        self.missing_gpus = set()
        self.lists_tasks = True
        self._cloud, self._project, self._region = cloud, project, region
        self._threads = []
        self._lock = threading.RLock()
        # A job must not reach the network, nor change this machine.
        (tools := cloud.root / "bin").mkdir()
        (tools / "apt-get").symlink_to("/bin/false")
        self.environment = {"PATH": f"{tools}:/usr/bin:/bin", "PIP_NO_INDEX": "1"}

    def preempt(self, job_id, position=0):
        self.jobs[job_id].stops[position] = PREEMPTED

    def close(self):
        for job in self.jobs.values():
            job.is_cancelled = True
        for thread in self._threads:
            thread.join()

    # The API

    def serve(self, request):
        project, region, rest = re.fullmatch(
            "/v1/projects/([^/]+)/locations/([^/]+)/jobs(.*)", request.path
        ).groups()
        if project != self._project:
            raise Status(403, f"Permission denied on resource project {project}.", "CONSUMER_INVALID")
        if region != self._region:
            raise Status(
                403, f"Location {region} is not found or access is unauthorized.", "LOCATION_POLICY_VIOLATED"
            )
        fields = {key: value for key, value in request.query.items() if key != "$alt"}
        with self._lock:
            match request.method, re.split("[/:]", rest)[1:]:
                case "POST", []:
                    return self._create(
                        _parsed(batch_v1.CreateJobRequest, fields | {"job": json.loads(request.body)})
                    )
                case "GET", []:
                    return self._list(_parsed(batch_v1.ListJobsRequest, fields))
                case "GET", [job_id]:
                    _parsed(batch_v1.GetJobRequest, fields)
                    return _reply(self._job(job_id).message)
                case "GET", [job_id, "taskGroups", "group0", "tasks"]:
                    asked = _parsed(batch_v1.ListTasksRequest, fields)
                    tasks = {task.name: task for task in self._job(job_id).tasks if self.lists_tasks}
                    listed, token = page(tasks, asked.page_token, min(asked.page_size, self._cloud.page_size))
                    return _reply(batch_v1.ListTasksResponse(tasks=listed, next_page_token=token))
                case "POST", [job_id, "cancel"]:
                    _parsed(batch_v1.CancelJobRequest, fields | json.loads(request.body or "{}"))
                    return self._cancel(self._job(job_id))
        raise AssertionError("no such method")

    def _job(self, job_id):
        if job_id not in self.jobs:
            raise Status(404, f"Resource 'jobs/{job_id}' was not found")
        return self.jobs[job_id]

    def _create(self, asked):
        assert (
            re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", asked.job_id) and uuid.UUID(asked.request_id).int
        )
        if same := next((job for job in self.jobs.values() if job.request_id == asked.request_id), None):
            return _reply(same.message)
        if asked.job_id in self.jobs:
            raise Status(409, f"Resource 'jobs/{asked.job_id}' already exists")
        job = Job(asked.job, asked.request_id)
        (group,) = job.message.task_groups
        assert 1 <= group.parallelism <= min(5000, group.task_count) and group.task_count <= 100_000
        assert job.spec.max_retry_count <= 10 and len(job.spec.lifecycle_policies) <= 1
        assert all(
            re.fullmatch("[a-z][a-z0-9_-]*=[a-z0-9_-]{0,63}", "=".join(pair))
            for pair in job.message.labels.items()
        )
        job.message.name = f"projects/123456/locations/{self._region}/jobs/{asked.job_id}"
        job.message.uid = f"{asked.job_id}-{uuid.uuid4()}"
        job.message.create_time = job.message.update_time = datetime.now(UTC)
        job.message.status.state = "QUEUED"
        self.jobs[asked.job_id] = job
        self._threads.append(threading.Thread(target=self._run_job, args=(job,), daemon=True))
        self._threads[-1].start()
        return _reply(job.message)

    def _list(self, asked):
        assert asked.order_by == "create_time desc"
        key, value = re.fullmatch(r'labels\.(\w+)="([\w-]*)"', asked.filter).groups()
        messages = (job.message for job in self.jobs.values() if job.message.labels.get(key) == value)
        jobs = {
            f"{1e10 - message.create_time.timestamp():018.6f} {message.uid}": message for message in messages
        }
        listed, token = page(jobs, asked.page_token, min(asked.page_size, self._cloud.page_size))
        return _reply(batch_v1.ListJobsResponse(jobs=listed, next_page_token=token))

    def _cancel(self, job):
        if job.message.status.state.name in ("SUCCEEDED", "FAILED"):
            raise Status(400, "The job has finished, and cannot be cancelled")
        if not job.is_cancelled:
            self._set_state(job, "CANCELLATION_IN_PROGRESS")
            job.is_cancelled = True
        return Reply.of(MessageToDict(Operation(name=f"operations/{uuid.uuid4()}")))

    # Running

    def _say(self, job, text):
        with self._lock:
            job.message.update_time = now = datetime.now(UTC)
            job.message.status.status_events.append(batch_v1.StatusEvent(description=text, event_time=now))

    def _set_state(self, job, state):
        with self._lock:
            if not job.is_cancelled or state == "CANCELLED":
                status = job.message.status
                self._say(
                    job, f"Job state is set from {status.state.name} to {state} for job {job.message.name}."
                )
                status.state = state

    def _set_task_state(self, task, state, code=None):
        with self._lock:
            text = f"Task state is updated from {task.status.state.name} to {state}"
            event = batch_v1.StatusEvent(description=text, event_time=datetime.now(UTC), task_state=state)
            if code:
                event.task_execution = batch_v1.TaskExecution(exit_code=code)
            task.status.status_events.append(event)
            task.status.state = state

    def _run_job(self, job):
        self._set_state(job, "SCHEDULED")
        if missing := {gpu.type_ for gpu in job.policy.accelerators} & self.missing_gpus:
            self._say(job, _NO_SUCH_GPU.format(self._region, *missing))
            return self._set_state(job, "FAILED")
        if self.used_up_quota:
            self._say(job, _QUOTA.format(self.used_up_quota, self._region))
        while self.used_up_quota and not job.is_cancelled:
            time.sleep(0.02)
        group, waiting = job.message.task_groups[0], queue.SimpleQueue()
        names = (f"{job.message.name}/taskGroups/group0/tasks/{number}" for number in range(group.task_count))
        job.tasks = [batch_v1.Task(name=name, status={"state": "PENDING"}) for name in names]
        for position in (*range(group.task_count), *[None] * group.parallelism):
            waiting.put(position)
        vms = [threading.Thread(target=self._run_vm, args=(job, waiting)) for _ in range(group.parallelism)]
        for step in (threading.Thread.start, threading.Thread.join):
            for vm in vms:
                step(vm)
        succeeded = all(task.status.state.name == "SUCCEEDED" for task in job.tasks)
        with self._lock:
            return self._set_state(
                job, "CANCELLED" if job.is_cancelled else "SUCCEEDED" if succeeded else "FAILED"
            )

    def _run_vm(self, job, waiting):
        """One VM, which keeps its disk from task to task unless it is preempted."""
        disk = self._cloud.root / uuid.uuid4().hex
        while (position := waiting.get()) is not None and not job.is_cancelled:
            task = job.tasks[position]
            for attempt in range(job.spec.max_retry_count + 1):
                with self._lock:
                    self._set_task_state(task, "ASSIGNED")
                    self._set_task_state(task, "RUNNING")
                    if job.message.status.state.name == "SCHEDULED":
                        self._set_state(job, "RUNNING")
                if (code := self._run_task(job, position, attempt, disk)) == _CANCELLED:
                    return
                disk = self._cloud.root / uuid.uuid4().hex if code == PREEMPTED else disk
                retried = [policy.action_condition.exit_codes for policy in job.spec.lifecycle_policies]
                if not code or attempt == job.spec.max_retry_count or (retried and code not in retried[0]):
                    self._set_task_state(task, "FAILED" if code else "SUCCEEDED", code)
                    break
                self._set_task_state(task, "PENDING", code)

    def _run_task(self, job, position, attempt, disk):
        (disk / "runnables").mkdir(parents=True, exist_ok=True)
        lines = [f"mount --bind {disk} /var/tmp || exit", ": >/var/tmp/runnables/failed"]
        for number, runnable in enumerate(job.spec.runnables):
            command = self._command(runnable, disk / "runnables" / str(number))
            # A background step that ends by itself counts like any other.
            noted = "" if runnable.ignore_exit_status else " || echo $? >>/var/tmp/runnables/failed"
            step = f"{{ {command}{noted}; }} 2>/dev/null {'&' if runnable.background else ';'}"
            lines.append(
                f"{{ {step} }}"
                if runnable.always_run
                else f"[ -s /var/tmp/runnables/failed ] || {{ {step} }}"
            )
        variables = {"BATCH_TASK_INDEX": str(position), "BATCH_TASK_RETRY_ATTEMPT": str(attempt)}
        deadline = time.monotonic() + job.spec.max_run_duration.total_seconds()
        argv = [
            *_UNSHARE,
            "sh",
            "-c",
            "\n".join([*lines, "exit $(head -n 1 /var/tmp/runnables/failed | grep . || echo 0)"]),
        ]
        with subprocess.Popen(
            argv, env=self.environment | variables, stdin=subprocess.DEVNULL, cwd="/"
        ) as vm:
            while vm.poll() is None:
                overdue = TIME_LIMIT if time.monotonic() > deadline else None
                if code := _CANCELLED if job.is_cancelled else job.stops.pop(position, overdue):
                    vm.kill()
                    return code
                time.sleep(0.02)
        return vm.returncode

    def _command(self, runnable, file):
        if container := runnable.container:
            assert list(container.volumes) == ["/var/tmp/slurmtui:/var/tmp/slurmtui"]
            bare = (f"{name}={text}" for name, text in self.environment.items())
            words = ["env", "-i", *bare, "IN_A_CONTAINER=yes", container.entrypoint, *container.commands]
            return shlex.join(words) if container.image_uri == IMAGE else "false"
        text = runnable.script.text
        file.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}")
        # Not run as a program, since another thread's fork may still have it open for writing.
        return f"{file.read_text().splitlines()[0][2:]} /var/tmp/runnables/{file.name}"


def _parsed(kind, fields):
    return kind.from_json(json.dumps(fields))


def _reply(message):
    return Reply(type(message).to_json(message).encode(), headers={"Content-Type": "application/json"})
