"""Kubernetes's keys in a cluster's config and in a job file. Every start imports this file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta, field

from slurmtui.base.units import parse_size
from slurmtui.config.schema import JobKey, NativeFormat, SchedulerConfig
from slurmtui.config.toml_file import wrong_key

HOST_IPC = "host"
VOLUME_FORM = "CLAIM, /path/on/the/node or NFS-SERVER:/path"
SECRET_FORM = "SECRET/KEY"
SHARED_MEMORY_FORM = f'a size such as "8G", or "{HOST_IPC}"'

_OBJECT = r"[a-z0-9][a-z0-9.-]{0,252}"
_PATH = r"/[^\x00-\x1f\x7f]*"


def _is_path(text: str) -> bool:
    return re.fullmatch(_PATH, text) is not None


def is_volume(mount: str, source: str) -> bool:
    return _is_path(mount) and re.fullmatch(rf"{_OBJECT}|(?:[\w.-]+:)?{_PATH}", source) is not None


def is_secret(variable: str, source: str) -> bool:
    """Whether this is a variable and a `SECRET[/KEY]`. The key defaults to the variable's name."""
    is_variable = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable)
    return bool(is_variable and re.fullmatch(rf"{_OBJECT}(?:/[A-Za-z0-9_.-]+)?", source))


def is_shared_memory(text: str) -> bool:
    return text == HOST_IPC or bool(parse_size(text))


def _check_volumes(path: Path, key: str, volumes: Mapping[str, str]) -> None:
    for mount, source in volumes.items():
        if not is_volume(mount, source):
            hint = f'Write "/path/in/the/pod" = "SOURCE", where that is {VOLUME_FORM}.'
            raise wrong_key(path, f"{key}.{mount}", "not a volume", hint)


def _check_secrets(path: Path, key: str, secrets: Mapping[str, str]) -> None:
    # The wrong text is not quoted, as it may be the secret itself.
    for variable, source in secrets.items():
        if not is_secret(variable, source):
            hint = f'Write VARIABLE = "{SECRET_FORM}", naming a Secret of the cluster and never its value.'
            raise wrong_key(path, f"{key}.{variable}", "does not name a secret", hint)


def _check_shared_memory(path: Path, key: str, text: str | None) -> None:
    if text is not None and not is_shared_memory(text):
        raise wrong_key(path, key, f"{text[:80]!r} is not an amount", f"Give {SHARED_MEMORY_FORM}.")


class KubernetesConfig(SchedulerConfig, frozen=True, kw_only=True):
    """The keys of a Kubernetes cluster in the config."""

    job_keys: ClassVar[Mapping[str, JobKey]] = {
        "resources.shared_memory": JobKey(str, "Overrides the cluster's.", _check_shared_memory),
        "resources.retries": JobKey(
            Annotated[int, Meta(ge=0, le=1000)], "How often a failed task is restarted."
        ),
        "environment.secrets": JobKey(
            dict[str, str], 'Variables from Secrets, as in `{ TOKEN = "secret/key" }`.', _check_secrets
        ),
        "environment.volumes": JobKey(dict[str, str], "Added to the cluster's.", _check_volumes),
    }
    native_format: ClassVar[NativeFormat | None] = NativeFormat(
        "manifest",
        (".yaml", ".yml", ".json"),
        "Submit it to a Kubernetes cluster, or give a script or a job file.",
    )

    gpu_resource: str | None = None
    """The name for GPUs, by default `nvidia.com/gpu`."""
    context: str | None = None
    """By default kubectl's current one."""
    namespace: str | None = None
    """By default the context's."""
    selector: str | None = None
    """Lists only matching Jobs, as in `owner=me`."""
    labels: dict[str, str] = field(default_factory=dict)
    """Labels for the Jobs that you submit."""
    image: str | None = None
    """For jobs that name no `container`."""
    gpu_type_label: str = "nvidia.com/gpu.product"
    """The node label that `gpu_type` must match."""
    volumes: dict[str, str] = field(default_factory=dict)
    """Maps paths in the pod to a claim's name, `/path/on/the/node` or `nfs-server:/path`."""
    shared_memory: str | None = None
    """The size of `/dev/shm`, or `host` for hostIPC."""
    workdir: str | None = None
    """Where jobs run, by default the first of `files_paths` or `volumes`."""
    files_paths: dict[str, str] = field(default_factory=dict)
    """Maps folders in the pod to the same folders on `files_host`."""

    @property
    def identity(self) -> list[str | None]:
        return [self.context, self.namespace] if self.context or self.namespace else []

    def check(self, path: Path, key: str) -> None:
        _check_volumes(path, f"{key}.volumes", self.volumes)
        _check_shared_memory(path, f"{key}.shared_memory", self.shared_memory)
        paths = [("files_paths", folder) for pair in self.files_paths.items() for folder in pair]
        for name, text in (*paths, ("workdir", self.workdir or "/")):
            if not _is_path(text):
                raise wrong_key(
                    path, f"{key}.{name}", f"{text!r} is not an absolute path", "Start it with a slash."
                )
