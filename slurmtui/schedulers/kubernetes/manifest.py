"""Builds a batch/v1 Job from a script, applies a request to any Job, and writes one as YAML."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slurmtui.base.units import parse_size
from slurmtui.errors import UsageError
from slurmtui.model.job_id import index_list
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.schedulers.batch_script import JOB_ID
from slurmtui.schedulers.kubernetes import objects
from slurmtui.schedulers.kubernetes.config import HOST_IPC, KubernetesConfig
from slurmtui.schedulers.kubernetes.request import TASKS, PodRequest, command_for, runs_of

Object = dict[str, Any]

GPU_RESOURCE = "nvidia.com/gpu"
USUAL_PARALLELISM = 100
"""The default cap on tasks: each that may run is a pod at once, whether or not a node has room for it."""
# With its suffix, and the index in a pod's host name, a name must stay within 63 characters.
_LONGEST_STEM = 48
# Linux's limit for one argument.
_LONGEST_SCRIPT = 128 * 1024 - 1
_CONTROLLER_LABELS = ("controller-uid", "job-name")

_PLAIN_YAML = re.compile(
    r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][A-Za-z0-9_./-]*", re.IGNORECASE
)


def unique_name(name: str, tag: str) -> str:
    """Returns a Job name that is the same for one tag, so that the cluster itself refuses a duplicate."""
    stem = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:_LONGEST_STEM].strip("-") or "job"
    return f"{stem}-{hashlib.sha256(tag.encode()).hexdigest()[:5]}"


def for_script(submission: Submission, request: PodRequest, config: KubernetesConfig) -> Object:
    """Returns the Job that runs a script."""
    if not (image := request.image or config.image):
        raise UsageError(
            "No image is named for the pod",
            hint="Set `image` in the cluster's config, or `container` under [environment] in the job file.",
        )
    try:
        text = re.sub(r"\A(#!.*\n)(?:#SBATCH .*\n)+", r"\1", submission.script.decode())
    except UnicodeDecodeError:
        raise UsageError(f"{submission.file_name} is not in UTF-8", hint="Save it as UTF-8.") from None
    if len(text.encode()) > _LONGEST_SCRIPT:
        raise UsageError(
            "The script is longer than a pod's command may be (128 KiB)",
            hint="Upload it with [code] and call it, or sweep over fewer or shorter values.",
        )
    own_name = {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}
    container: Object = {"name": "job", "image": image}
    container |= {"workingDir": submission.workdir} if submission.workdir else {}
    container["command"] = command_for(text, submission.arguments)
    container["env"] = [{"name": JOB_ID, "valueFrom": own_name}]
    pod = {"restartPolicy": "Never", "containers": [container]}
    for mount, source in config.volumes.items():
        _mount(pod, container, mount, _volume(source))
    _share_memory(pod, container, None if request.shared_memory else config.shared_memory)
    labels = {"labels": dict(config.labels)} if config.labels else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"annotations": {objects.NAME: submission.file_name}, **labels},
        "spec": {"backoffLimit": 0, "template": {**({"metadata": labels} if labels else {}), "spec": pod}},
    }


def apply_request(job: Object, request: PodRequest, config: KubernetesConfig) -> None:
    """Changes the Job to match the request. What is not requested stays as it is."""
    spec, asked = job["spec"], request.asked
    pod = spec["template"]["spec"]
    container = pod["containers"][0]
    _set_resources(container, asked, config.gpu_resource or GPU_RESOURCE)
    if request.image:
        container["image"] = request.image
    if asked.gpu_type:
        pod.setdefault("nodeSelector", {})[config.gpu_type_label] = asked.gpu_type
    if request.exclude:
        _avoid_nodes(pod, request.exclude)
    if request.time_limit:
        # The pod's limit is for each task. The Job's would count the wait, and delete the log.
        spec.pop("activeDeadlineSeconds", None)
        pod["activeDeadlineSeconds"] = request.time_limit
    for name, source in request.secrets.items():
        secret, _, key = source.partition("/")
        _set_variable(container, name, valueFrom={"secretKeyRef": {"name": secret, "key": key or name}})
    for mount, source in request.volumes.items():
        _mount(pod, container, mount, _volume(source))
    _share_memory(pod, container, request.shared_memory)
    if request.held:
        spec["suspend"] = True
    if request.tasks:
        _make_indexed(job, container, request)
    if request.retries:
        spec["backoffLimitPerIndex" if "backoffLimitPerIndex" in spec else "backoffLimit"] = request.retries


def give_name(job: Object, submission: Submission, request: PodRequest) -> None:
    """Names and tags the Job.

    A manifest keeps a name that it has. Any other Job gets a unique one, so that runs never share `{out}`.
    """
    metadata = job["metadata"]
    annotations = metadata.setdefault("annotations", {})
    title = request.name or annotations.get(objects.NAME) or metadata.get("name")
    stem = metadata.pop("generateName", None)
    if request.name or submission.is_rerun or not metadata.get("name"):
        metadata["name"] = unique_name(title or stem or "", submission.tag)
        annotations |= {objects.NAME: title} if title else {}
    annotations[objects.TAG] = submission.tag


def as_submitted(job: Object) -> Object:
    """Returns a Job without the fields, added by the cluster, that keep it from being created again."""
    spec, metadata = job["spec"], job["metadata"]
    spec.pop("suspend", None)
    if not spec.get("manualSelector"):
        spec.pop("selector", None)
        for labels in (metadata.get("labels", {}), spec["template"].get("metadata", {}).get("labels", {})):
            for name in _CONTROLLER_LABELS:
                labels.pop(name, None)
                labels.pop(f"batch.kubernetes.io/{name}", None)
    metadata.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    own_metadata = {key: metadata[key] for key in ("name", "labels", "annotations") if key in metadata}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": own_metadata, "spec": spec}


def objects_in(reply: str) -> Iterator[Object]:
    """Yields the objects in kubectl's output, which is a List or one JSON text after another."""
    decoder, rest = json.JSONDecoder(), reply.strip()
    while rest:
        found, end = decoder.raw_decode(rest)
        yield from found["items"] if found.get("kind") == "List" else [found]
        rest = rest[end:].lstrip()


def _set_resources(container: Object, asked: Resources, gpu_resource: str) -> None:
    amounts = {
        "cpu": asked.cpus,
        "memory": asked.memory and f"{-(-asked.memory // 2**20)}Mi",
        gpu_resource: asked.gpus,
    }
    for resource, amount in amounts.items():
        # Both, since a namespace's quota can demand either.
        for bound in ("requests", "limits") if amount else ():
            container.setdefault("resources", {}).setdefault(bound, {})[resource] = str(amount)
    for bound in container.get("resources", {}).values() if asked.gpus == 0 else ():
        if isinstance(bound, dict):
            bound.pop(gpu_resource, None)


def _avoid_nodes(pod: Object, nodes: Sequence[str]) -> None:
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchFields", []).extend(others)


def _make_indexed(job: Object, container: Object, request: PodRequest) -> None:
    spec = job["spec"]
    if not any(variable.get("name") == JOB_ID for variable in container.get("env", ())):
        raise UsageError(
            "A manifest decides its own tasks, so some of them cannot be run alone",
            hint="Run all of it, or change `completions` in the manifest.",
        )
    if "backoffLimitPerIndex" not in spec:
        # With a limit for each index and none for the whole, one failure does not stop the others.
        spec["backoffLimitPerIndex"] = spec.pop("backoffLimit", 0)
    count = len(request.tasks)
    cap = request.max_running or spec.get("parallelism") or USUAL_PARALLELISM
    spec |= {"completionMode": "Indexed", "completions": count, "parallelism": min(cap, count)}
    job["metadata"].setdefault("annotations", {})[objects.TASKS] = index_list(request.tasks)
    _set_variable(container, TASKS, value=runs_of(request.tasks))


def _set_variable(container: Object, name: str, **source: object) -> None:
    others = [variable for variable in container.get("env", ()) if variable.get("name") != name]
    container["env"] = [*others, {"name": name, **source}]


def _volume(source: str) -> Object:
    if source.startswith("/"):
        return {"hostPath": {"path": source}}
    server, colon, path = source.partition(":")
    return (
        {"nfs": {"server": server, "path": path}}
        if colon
        else {"persistentVolumeClaim": {"claimName": source}}
    )


def _share_memory(pod: Object, container: Object, wanted: str | None) -> None:
    if wanted == HOST_IPC:
        pod["hostIPC"] = True
    elif size := parse_size(wanted or ""):
        _mount(pod, container, "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": str(size)}})


def _mount(pod: Object, container: Object, path: str, source: Mapping[str, object]) -> None:
    """Mounts a volume in place of what is at that path. A claim may be only once among a pod's volumes."""
    name = f"volume-{hashlib.sha256(json.dumps(source).encode()).hexdigest()[:6]}"
    mounts = [mount for mount in container.get("volumeMounts", ()) if mount.get("mountPath") != path]
    dropped = {mount.get("name") for mount in container.get("volumeMounts", ()) if mount not in mounts}
    unused = dropped - {mount.get("name") for mount in mounts} if len(pod["containers"]) == 1 else set()
    volumes = [volume for volume in pod.get("volumes", ()) if volume.get("name") not in (name, *unused)]
    container["volumeMounts"] = [*mounts, {"name": name, "mountPath": path}]
    pod["volumes"] = [*volumes, {"name": name, **source}]


def to_yaml(value: object) -> str:
    """Returns a manifest as YAML, for the user to read and save. What is sent to the cluster is JSON."""
    return "\n".join(_lines(value)) + "\n"


def _lines(value: object) -> list[str]:
    if isinstance(value, dict) and value:
        lines = []
        for key, item in value.items():
            first, *rest = nested = _lines(item)
            if isinstance(item, dict | list) and item:
                indent = "  " if isinstance(item, dict) else ""
                lines += [f"{_scalar(key)}:", *(indent + line for line in nested)]
            else:
                lines += [f"{_scalar(key)}: {first}", *(f"  {line}" for line in rest)]
        return lines
    if isinstance(value, list) and value:
        return [("  " if n else "- ") + line for item in value for n, line in enumerate(_lines(item))]
    if isinstance(value, str) and _suits_a_block(value):
        return ["|", *value[:-1].split("\n")]
    return [_scalar(value)]


def _suits_a_block(text: str) -> bool:
    is_trim = text.endswith("\n") and text == text.strip() + "\n" and len(text) > 1
    return is_trim and text.replace("\n", "").isprintable()


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_YAML.fullmatch(value):
        return value
    # Not JSON's escapes, as YAML has no surrogate pairs.
    spelled = (
        char if char.isprintable() else f"\\U{ord(char):08x}" for char in re.sub(r'(["\\])', r"\\\1", value)
    )
    return f'"{"".join(spelled)}"'
