"""The keys of the config file. `make docs` copies the docstring under each into docs/config.md."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, field

from slurmtui.model.notification import Event

CONFIG_VERSION = 1


class JobKey(NamedTuple):
    """A key that a scheduler adds to a job file."""

    type: Any
    help: str
    """Its description in docs/config.md."""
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
    service: ClassVar[str] = ""
    """The scheduler's name, if it is a service that every machine reaches alike, with no host."""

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
    """An ssh alias or `[user@]host[:port]`. Leave it out for this machine."""
    scheduler: str = "slurm"
    """What runs the jobs."""
    ssh_config: str | None = None
    """Another ssh config, as with `ssh -F`."""
    user: str | None = None
    """Overrides `host` and the ssh config."""
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    """Overrides `host` and the ssh config."""
    identity_file: str | None = None
    """The only key to offer."""
    jump_host: str | None = None
    """A bastion, as with `ssh -J`, or `none`."""
    transport: Literal["auto", "asyncssh", "openssh"] = "auto"
    """`asyncssh` is built in. `openssh` runs your `ssh`, for Kerberos and hardware keys. `auto` uses a live
    ControlMaster, or else `asyncssh`."""
    share_login: bool = True
    """Let your other slurmtui processes [use this login](connecting.md#log-in-once-a-day), and use theirs."""
    files_host: str | None = None
    """A data transfer node to read logs and files on. SFTP is enough."""
    node_access: Literal["scheduler", "ssh"] = "scheduler"
    """Whether shells enter a job through the `scheduler` or by `ssh` to its node."""
    setup: str | None = None
    """Runs first in your login shell, as in `module load slurm`."""
    login_shell: bool = True
    """Turn it off if your start-up files exit or wait for input."""
    min_poll_interval: Annotated[float, Meta(ge=0, le=86400)] = 0
    """The fewest seconds between automatic polls."""
    read_only: bool = False
    """Refuse to submit, change jobs or write files."""
    scheduler_configs: tuple[SchedulerConfig, ...] = ()
    """The values of the keys that schedulers declare, where any was given. It is not a key itself."""

    @property
    def is_a_service(self) -> bool:
        """Whether its scheduler is reached with no host, and is not on this machine either."""
        return any(own.service == self.scheduler for own in self.scheduler_configs)

    def of(self, kind: type[Declared]) -> Declared:
        """Returns one scheduler's own keys."""
        return next((config for config in self.scheduler_configs if isinstance(config, kind)), kind())


class ChannelConfig(Struct, frozen=True, kw_only=True):
    """A notification channel's table. Without `events`, it uses those of `[notifications]`."""

    events: list[Event] | None = None
    """Replaces the list above. Every channel takes this key, and `[]` silences it."""


class TerminalConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.terminal]` table."""

    sequence: Literal["auto", "osc9", "osc99", "osc777"] = "auto"
    """`osc9`, `osc99` (kitty), `osc777` (foot, urxvt), or `auto` to guess."""


class WebhookConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.webhook]` table. Its repr hides the address, which is a secret."""

    url: str | None = None
    """The webhook's address."""
    url_file: str | None = None
    """A file that holds the address instead."""
    log_text: bool = False
    """Let messages quote logs, which can hold passwords."""

    def __repr__(self) -> str:
        return f"WebhookConfig(events={self.events!r})"

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """Hides the address, since Textual prints every frame's variables when it crashes."""
        yield "events", self.events


class CommandConfig(ChannelConfig, frozen=True, kw_only=True):
    """The `[notifications.command]` table."""

    run: str
    """The command line for `sh`."""
    timeout: Annotated[float, Meta(ge=1, le=86400)] = 60
    """The seconds that it may take."""


class NotificationsConfig(Struct, frozen=True, kw_only=True):
    """The `[notifications]` table. A channel is on if it has a table."""

    events: list[Event] = field(default_factory=lambda: ["end", "limit", "pool"])
    """Which events notify you. `end` includes `fail`."""
    limit_warning: str = "10m"
    """How long before a job's time limit `limit` is sent."""
    toast: ChannelConfig = ChannelConfig()
    """A message in the app. It needs no table."""
    terminal: TerminalConfig | None = None
    """A desktop notification, shown by the terminal."""
    bell: ChannelConfig | None = None
    """The terminal's bell."""
    webhook: WebhookConfig | None = None
    """A post in Slack's format."""
    command: CommandConfig | None = None
    """Your own command, on this machine."""

    def events_of(self, channel: ChannelConfig) -> list[Event]:
        events = self.events if channel.events is None else channel.events
        # A user who wants to know of a job's end would not want to miss its failure.
        return [*events, "fail"] if "end" in events else events


class Config(Struct, frozen=True, kw_only=True):
    """The whole config file."""

    version: int = CONFIG_VERSION
    """The file's format."""
    download_dir: str = "~/Downloads/slurmtui"
    """Downloads arrive here, in a folder for each job."""
    clusters: dict[str, ClusterConfig] = {}
    """`NAME` is the `alpha` of `alpha:48213`."""
    keys: dict[str, str] = {}
    """Other [keys for actions](keys.md)."""
    notifications: NotificationsConfig = field(default_factory=NotificationsConfig)
    """A [channel](notifications.md) is on if it has a table, such as `[notifications.bell]`."""
