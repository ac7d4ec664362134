"""The keys of the config file. `config.toml.example` explains each."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from slurmtui.model.notice import Event

CONFIG_VERSION = 1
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


class ChannelConfig(Struct, frozen=True, kw_only=True):
    events: list[Event] | None = None


class TerminalConfig(ChannelConfig, frozen=True, kw_only=True):
    sequence: Literal["auto", "osc9", "osc99", "osc777"] = "auto"


class WebhookConfig(ChannelConfig, frozen=True, kw_only=True):
    url: str | None = None
    url_file: str | None = None
    log_text: bool = False

    def __repr__(self) -> str:
        return f"WebhookConfig(events={self.events!r})"

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """Textual prints every frame's variables when it crashes."""
        yield "events", self.events


class CommandConfig(ChannelConfig, frozen=True, kw_only=True):
    run: str
    timeout: Annotated[float, Meta(ge=1, le=86400)] = 60


class NotificationsConfig(Struct, frozen=True, kw_only=True):
    """A channel is on if it has a table."""

    events: list[Event] = field(default_factory=lambda: ["end", "limit", "pool"])
    limit_warning: str = "10m"
    toast: ChannelConfig = ChannelConfig()
    terminal: TerminalConfig | None = None
    bell: ChannelConfig | None = None
    webhook: WebhookConfig | None = None
    command: CommandConfig | None = None

    def events_of(self, channel: ChannelConfig) -> list[Event]:
        events = self.events if channel.events is None else channel.events
        # Who waits for a job's end would not want to miss a bad one.
        return [*events, "fail"] if "end" in events else events


class Config(Struct, frozen=True, kw_only=True):
    version: int = CONFIG_VERSION
    download_dir: str = "~/Downloads/slurmtui"
    clusters: dict[str, ClusterConfig] = {}
    keys: dict[str, str] = {}
    notifications: NotificationsConfig = field(default_factory=NotificationsConfig)
