"""The keys of the config file. `config.toml.example` explains each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

SchedulerName = Literal["slurm", "process", "gridengine", "kubernetes"]


class ClusterConfig(Struct, frozen=True, kw_only=True):
    host: str | None = None
    scheduler: SchedulerName = "slurm"
    ssh_config: str | None = None
    user: str | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    identity_file: str | None = None
    jump_host: str | None = None
    transport: Literal["auto", "asyncssh", "openssh"] = "auto"
    files_host: str | None = None
    node_access: Literal["scheduler", "ssh"] = "scheduler"
    setup: str | None = None
    login_shell: bool = True
    min_poll_interval: Annotated[float, Meta(ge=0, le=86400)] = 0
    read_only: bool = False
    gpu_resource: str | None = None
    """What the site calls a GPU: `gpu` on Grid Engine and `nvidia.com/gpu` on Kubernetes, if not given."""
    parallel_environment: str | None = None
    memory_resource: str | None = None
    context: str | None = None
    namespace: str | None = None
    selector: str | None = None
    labels: dict[str, str] = {}
    image: str | None = None
    gpu_type_label: str = "nvidia.com/gpu.product"
    volumes: dict[str, str] = {}
    """By the path in the pod."""
    shared_memory: str | None = None
    workdir: str | None = None
    files_paths: dict[str, str] = {}
    """From a path in the pod to the same folder on the files host."""


class Config(Struct, frozen=True, kw_only=True):
    version: int = 1
    download_dir: str = "~/Downloads/slurmtui"
    clusters: dict[str, ClusterConfig] = {}
    keys: dict[str, str] = {}
