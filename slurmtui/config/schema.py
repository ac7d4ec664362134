"""The keys of the config file. `config.toml.example` explains each, and those that schedulers add."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, field

from slurmtui.model.notification import Event

CONFIG_VERSION = 1


class JobKey(NamedTuple):
    """A key that a scheduler adds to a job file."""

    type: Any
    check: Callable[[Path, str, Any], None] | None = None
    """Raises WrongKey for a value that its type allows and the scheduler does not."""


class NativeFormat(NamedTuple):
    """A kind of file, other than a script, that a scheduler takes as a job."""

    name: str
    suffixes: tuple[str, ...]
    hint: str
    """The advice for a user who gives such a file to another scheduler."""


class SchedulerConfig(Struct, frozen=True, kw_only=True):
    """The base for the keys that a scheduler adds to a cluster's table. Each has a default."""

    job_keys: ClassVar[Mapping[str, JobKey]] = {}
    """The keys that it adds to a job file, each as `resources.NAME` or `environment.NAME`."""
    native_format: ClassVar[NativeFormat | None] = None

    @property
    def identity(self) -> list[str | None]:
        """The values that tell two clusters on one host apart. What is stored is keyed by them."""
        return []

    def check(self, path: Path, key: str) -> None:
        """Raises WrongKey for a value that its type allows and the scheduler does not."""


Declared = TypeVar("Declared", bound=SchedulerConfig)
Schedulers = Mapping[str, type[SchedulerConfig]]
"""What each scheduler declares, by its name. `schedulers/registry.py` has the table."""


class ClusterConfig(Struct, frozen=True, kw_only=True):
    """A `[clusters.NAME]` table."""

    host: str | None = None
    scheduler: str = "slurm"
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
    scheduler_configs: tuple[SchedulerConfig, ...] = ()
    """The values of the keys that schedulers declare, where any was given. It is not a key itself."""

    def of(self, kind: type[Declared]) -> Declared:
        """Returns one scheduler's own keys."""
        return next((config for config in self.scheduler_configs if isinstance(config, kind)), kind())


class ChannelConfig(Struct, frozen=True, kw_only=True):
    """A notification channel's table. Without `events`, it uses those of `[notifications]`."""

    events: list[Event] | None = None


class TerminalConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.terminal]` table."""

    sequence: Literal["auto", "osc9", "osc99", "osc777"] = "auto"


class WebhookConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.webhook]` table. Its repr hides the address, which is a secret."""

    url: str | None = None
    url_file: str | None = None
    log_text: bool = False

    def __repr__(self) -> str:
        return f"WebhookConfig(events={self.events!r})"

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """Hides the address, since Textual prints every frame's variables when it crashes."""
        yield "events", self.events


class CommandConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.command]` table."""

    run: str
    timeout: Annotated[float, Meta(ge=1, le=86400)] = 60


class NotificationsConfig(Struct, frozen=True, kw_only=True):
    """The `[notifications]` table. A channel is on if it has a table."""

    events: list[Event] = field(default_factory=lambda: ["end", "limit", "pool"])
    limit_warning: str = "10m"
    toast: ChannelConfig = ChannelConfig()
    terminal: TerminalConfig | None = None
    bell: ChannelConfig | None = None
    webhook: WebhookConfig | None = None
    command: CommandConfig | None = None

    def events_of(self, channel: ChannelConfig) -> list[Event]:
        events = self.events if channel.events is None else channel.events
        # A user who wants to know of a job's end would not want to miss its failure.
        return [*events, "fail"] if "end" in events else events


class Config(Struct, frozen=True, kw_only=True):
    """The whole config file."""

    version: int = CONFIG_VERSION
    download_dir: str = "~/Downloads/slurmtui"
    clusters: dict[str, ClusterConfig] = {}
    keys: dict[str, str] = {}
    notifications: NotificationsConfig = field(default_factory=NotificationsConfig)
