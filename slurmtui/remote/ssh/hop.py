"""One host on the way to a cluster, with all that the ssh config says about it."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

NewHostKeys = Literal["ask", "accept", "refuse"]


class Hop(Struct, frozen=True, kw_only=True):
    """Paths and commands have their `~` and `%` tokens expanded."""

    alias: str
    hostname: str
    port: int
    user: str

    proxy_command: str | None
    proxy_passes_descriptor: bool
    control_path: str | None
    address_family: str
    bind_address: str | None
    connect_timeout: float

    host_key_alias: str | None
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    revoked_host_keys: str | None
    hash_known_hosts: bool
    new_host_keys: NewHostKeys

    methods: tuple[str, ...]
    """The ways to log in that are allowed, in order of preference."""
    identity_files: tuple[str, ...]
    identity_files_are_defaults: bool
    certificate_files: tuple[str, ...]
    identities_only: bool
    agent: str | None
    forwarded_agent: str | None

    # An empty list of algorithms leaves the choice open.
    ciphers: tuple[str, ...]
    key_exchanges: tuple[str, ...]
    macs: tuple[str, ...]
    host_key_algorithms: tuple[str, ...]
    ca_signature_algorithms: tuple[str, ...]
    compression: bool

    send_env: tuple[str, ...]
    set_env: tuple[str, ...]

    ssh_options: tuple[str, ...] = ()
    """With these and the alias, `ssh` means this host."""
    goes_to_background: bool = False

    def without_alias(self) -> "Hop":
        """Equal for two aliases that mean the same login."""
        return replace(self, alias="", ssh_options=())

    @property
    def account(self) -> str:
        return f"{self.user}@{self.hostname}"

    @property
    def place(self) -> str:
        return self.hostname if self.port == 22 else f"{self.hostname} port {self.port}"


Route = tuple[Hop, ...]
"""The jump hosts in the order in which they are dialled, then the cluster's own host."""
