"""The Batch job for a request, as JSON, and the settings that are read back from one."""

import json
import re
from importlib.resources import files
from typing import Any

from msgspec import Struct

from slurmtui.base.text import decode
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.errors import UsageError
from slurmtui.model.job_id import index_list
from slurmtui.model.submission import Submission
from slurmtui.remote.command import quote
from slurmtui.schedulers.batch_script import portable_interpreter
from slurmtui.schedulers.gcp.config import GcpConfig, is_loopback
from slurmtui.schedulers.gcp.machines import ATTACHED_GPUS
from slurmtui.schedulers.gcp.request import VmRequest
from slurmtui.schedulers.gcp.vm import HOME
from slurmtui.timings import timings

SETTINGS_VERSION = 1
OWNER_LABEL = "slurmtui_owner"
PREEMPTED = 50001

_LARGEST_DEFINITION = 1_000_000
_SETTINGS = re.compile(r"(?m)^cat >settings.json <<'END'\n(.*)$")
_HELPER = f"exec python3 {HOME}/vm.py"

# Batch gives a VM to one task after another, so each starts by emptying the folder.
_PREPARE = """#!/bin/sh
rm -rf {home} && mkdir -p {home} && cd {home} || exit
cat >settings.json <<'END'
{settings}
END
cat >vm.py <<'END'
{helper}END
exec python3 vm.py prepare
"""

# Through a pipe, since `>/dev/stderr` would empty a file. What the job left running may keep the pipe open.
_RUN = """cd {home} && . ./variables && mkfifo pipe && touch began && cd work || exit
cat <../pipe >>../log &
copier=$!
(
{environment}
exec {command}
) >../pipe 2>&1 </dev/null
status=$?
(sleep 5; kill $copier) >/dev/null 2>&1 &
wait $copier
exit $status
"""
_PYTHON = """command -v python >/dev/null ||
  {{ mkdir {home}/bin && ln -s "$(command -v python3)" {home}/bin/python; PATH=$PATH:{home}/bin; }}"""
# Debian's Python makes no venv without a further package.
_VENV = """python3 -c 'import ensurepip' 2>/dev/null ||
  {{ apt-get -qq update && apt-get -qq install python3-venv; }} >/dev/null || exit
python3 -m venv {home}/venv && . {home}/venv/bin/activate &&
  pip install --quiet --disable-pip-version-check -r {file} || exit"""


class Settings(Struct, frozen=True, kw_only=True):
    """What `vm.py` needs, and what Batch has no field for. It is stored in the job's definition."""

    version: int = SETTINGS_VERSION
    job_id: str
    name: str
    submission: Submission
    tasks: str
    """The indexes that Batch's tasks stand for, in rising order, such as `1,3-9`. Empty for no array."""
    bucket: str
    endpoint: str
    needs_token: bool
    run: str
    """The shell text that runs the job's script."""
    log_interval: float
    files_interval: float


def settings_in(script: str) -> Settings | None:
    """Returns the settings in a job's first runnable, or None if slurmtui did not write that."""
    try:
        return (
            from_json(found[1].encode(), Settings, SETTINGS_VERSION)
            if (found := _SETTINGS.search(script))
            else None
        )
    except ValueError:
        return None


def job_definition(request: VmRequest, config: GcpConfig, owner: str) -> dict[str, Any]:
    """Returns the job to create. Raises UsageError if it is larger than Batch allows."""
    machine, labels = request.machine, {OWNER_LABEL: owner}
    task: dict[str, Any] = {
        "runnables": _runnables(request, config),
        "computeResource": {
            "cpuMilli": 1000 * (machine.cpus or request.asked.cpus or 1),
            "memoryMib": -(-(machine.memory or request.asked.memory or 500 << 20) // 2**20),
        },
        "maxRunDuration": f"{request.time_limit}s",
        "maxRetryCount": request.restarts,
    }
    if request.restarts:
        # Without it, every failure would be retried.
        task["lifecyclePolicies"] = [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [PREEMPTED]}}]
    policy: dict[str, Any] = {
        "machineType": machine.type,
        "provisioningModel": "SPOT" if request.spot else "STANDARD",
        # It has the Python that vm.py needs, which the default image for containers lacks.
        "bootDisk": {"image": "batch-debian", "sizeGb": request.disk},
    }
    if machine.gpu_type in ATTACHED_GPUS:
        policy["accelerators"] = [{"type": ATTACHED_GPUS[machine.gpu_type], "count": machine.gpus}]
    counts = {"taskCount": request.task_count, "parallelism": request.at_once, "taskCountPerNode": 1}
    definition = {
        "labels": labels,
        "taskGroups": [{"taskSpec": task, **counts}],
        "allocationPolicy": {
            "instances": [{"policy": policy, "installGpuDrivers": machine.needs_drivers}],
            "labels": labels,
            **({"serviceAccount": {"email": config.service_account}} if config.service_account else {}),
        },
    }
    if len(json.dumps(definition)) > _LARGEST_DEFINITION:
        raise UsageError(
            f"The script of {request.name} is too large for Google Cloud, which takes 1 MB for a whole job",
            hint="Keep data and long lists of values in a file of the code.",
        )
    return definition


def _runnables(request: VmRequest, config: GcpConfig) -> list[dict[str, Any]]:
    prepare = _PREPARE.format(
        home=HOME,
        settings=to_json(_settings(request, config)),
        helper=files(__package__).joinpath("vm.py").read_text(),
    )
    job: dict[str, Any] = {"script": {"text": f"exec sh {HOME}/run.sh"}}
    if request.image:
        # PyTorch's data loaders need more shared memory than Docker gives.
        options = "--ipc=host --user=root" + (" --gpus all" if request.machine.needs_drivers else "")
        container = {"imageUri": request.image, "entrypoint": "sh", "commands": [f"{HOME}/run.sh"]}
        job = {"container": container | {"volumes": [f"{HOME}:{HOME}"], "options": options}}
    return [
        {"script": {"text": prepare}},
        # No step runs after a time limit or a preemption, so this one uploads as the job goes.
        # The last step kills it, which Batch would count as a failure.
        {"script": {"text": f"{_HELPER} upload"}, "background": True, "ignoreExitStatus": True},
        job,
        {"script": {"text": f"{_HELPER} finish"}, "alwaysRun": True},
    ]


def _settings(request: VmRequest, config: GcpConfig) -> Settings:
    submission = request.submission
    words = (f"{HOME}/script", *submission.arguments)
    command = " ".join((portable_interpreter(decode(submission.script)), *map(quote, words)))
    environment = "" if request.image else _PYTHON.format(home=HOME)
    if request.requirements:
        environment = _VENV.format(home=HOME, file=quote(request.requirements))
    return Settings(
        job_id=request.job_id,
        name=request.name,
        submission=submission,
        tasks=index_list(sorted({index for indexes in request.tasks for index in indexes})),
        bucket=config.bucket or "",
        endpoint=config.storage_endpoint.rstrip("/"),
        needs_token=not is_loopback(config.storage_endpoint),
        run=_RUN.format(home=HOME, environment=environment, command=command),
        log_interval=timings().cloud_log,
        files_interval=timings().cloud_files,
    )
