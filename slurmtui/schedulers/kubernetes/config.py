"""Kubernetes's keys in a cluster's config. Every start imports this file."""

from pathlib import Path

from msgspec import field

from slurmtui.config.pod_values import check_shared_memory, check_volumes, is_path
from slurmtui.config.schema import SchedulerConfig
from slurmtui.config.toml_file import wrong_key


class KubernetesConfig(SchedulerConfig, frozen=True, kw_only=True):
    gpu_resource: str | None = None
    context: str | None = None
    namespace: str | None = None
    selector: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    gpu_type_label: str = "nvidia.com/gpu.product"
    volumes: dict[str, str] = field(default_factory=dict)
    """By the path in the pod."""
    shared_memory: str | None = None
    workdir: str | None = None
    files_paths: dict[str, str] = field(default_factory=dict)
    """From a path in the pod to the same folder on the files host."""

    @property
    def identity(self) -> list[str | None]:
        return [self.context, self.namespace] if self.context or self.namespace else []

    def check(self, path: Path, key: str) -> None:
        check_volumes(path, f"{key}.volumes", self.volumes)
        check_shared_memory(path, f"{key}.shared_memory", self.shared_memory)
        paths = [("files_paths", each) for pair in self.files_paths.items() for each in pair]
        for name, text in (*paths, ("workdir", self.workdir or "/")):
            if not is_path(text):
                raise wrong_key(
                    path, f"{key}.{name}", f"{text!r} is not a whole path", "Start it with a slash."
                )
