"""The user's ssh config: from a cluster's config to the hosts that lead to it, as `ssh -G` sees them."""

import asyncio
import getpass
import hashlib
import os
import pwd
import re
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import printable_lines
from slurmtui.config.hosts import Address, is_user_name, parse_address
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable, UsageError
from slurmtui.remote.ssh.loader import import_with_asyncssh
from slurmtui.remote.ssh.process import Subprocess

NewHostKeys = Literal["ask", "accept", "refuse"]

DEFAULT_CONNECT_TIMEOUT = 15

_METHOD_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_NEW_HOST_KEYS: dict[str, NewHostKeys] = {"true": "refuse", "false": "accept", "accept-new": "accept"}
_DEFAULT_IDENTITY_FILES = ("~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
_STOCK_AES_CIPHERS = {
    "aes128-ctr",
    "aes192-ctr",
    "aes256-ctr",
    "aes128-gcm@openssh.com",
    "aes256-gcm@openssh.com",
}

_MAX_JUMPS = 10
_SECONDS_TO_RESOLVE = 30


class Hop(Struct, frozen=True, kw_only=True):
    """One host on the way to a cluster, with its ssh config. `~` and `%` tokens are already expanded."""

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
    """The options that `ssh` needs beside the alias to reach this host."""
    goes_to_background: bool = False

    def without_alias(self) -> "Hop":
        """Returns a copy that is equal for two aliases that mean the same login."""
        return replace(self, alias="", ssh_options=())

    def sent_variables(self) -> dict[str, str]:
        """Returns the environment variables that SendEnv names."""
        names = (name for name in os.environ if any(fnmatchcase(name, wanted) for wanted in self.send_env))
        return {name: os.environ[name] for name in names}

    @property
    def account(self) -> str:
        return f"{self.user}@{self.hostname}"

    @property
    def host_and_port(self) -> str:
        """The host name, with the port unless that is 22."""
        return self.hostname if self.port == 22 else f"{self.hostname} port {self.port}"


Route = tuple[Hop, ...]
"""The jump hosts in the order in which they are dialled, then the cluster's own host."""


def parse_settings(text: str) -> dict[str, list[str]]:
    """Returns the values of each keyword in the output of `ssh -G`."""
    values: dict[str, list[str]] = {}
    for line in text.split("\n"):
        keyword, _, value = line.partition(" ")
        if value:
            values.setdefault(keyword.lower(), []).append(value)
    return values


class Settings:
    """The settings of one host as `ssh -G` prints them, from which a Hop is made."""

    def __init__(self, alias: str, values: Mapping[str, list[str]], home: str) -> None:
        self._alias = alias
        self._values = values
        self._home = home
        hostname, port, user = (values[keyword][0] for keyword in ("hostname", "port", "user"))
        this_host = socket.gethostname()
        self._tokens = {
            "%": "%",
            "C": hashlib.sha1(os.fsencode(this_host + hostname + port + user)).hexdigest(),
            "d": home,
            "h": hostname,
            "i": str(os.getuid()),
            "j": self._one("proxyjump") or "",
            "k": self._one("hostkeyalias") or alias,
            "L": this_host.partition(".")[0],
            "l": this_host,
            "n": alias,
            "p": port,
            "r": user,
            "u": local_user(),
        }

    @property
    def proxy_jump(self) -> str | None:
        jump = self._one("proxyjump")
        return jump and self._expand(jump)

    def hop(self) -> Hop:
        command, revoked = self._one("proxycommand"), self._one("revokedhostkeys")
        identity_files = self._values.get("identityfile", _DEFAULT_IDENTITY_FILES)
        agent = self._agent(self._values.get("identityagent", ["SSH_AUTH_SOCK"])[0])
        return Hop(
            alias=self._alias,
            hostname=self._tokens["h"],
            port=int(self._tokens["p"]),
            user=self._tokens["r"],
            proxy_command=command and self._expand(command),
            proxy_passes_descriptor=self._is_on("proxyusefdpass"),
            # A master that asks would do so for every command and every keepalive.
            control_path=None if "ask" in (self._one("controlmaster") or "") else self._one("controlpath"),
            address_family=self._one("addressfamily") or "any",
            bind_address=self._one("bindaddress"),
            connect_timeout=float(self._one("connecttimeout") or 0) or DEFAULT_CONNECT_TIMEOUT,
            host_key_alias=self._one("hostkeyalias"),
            user_known_hosts=self._files("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"),
            global_known_hosts=self._files("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
            revoked_host_keys=revoked and self._path(revoked),
            hash_known_hosts=self._is_on("hashknownhosts"),
            new_host_keys=_NEW_HOST_KEYS.get(self._one("stricthostkeychecking") or "", "ask"),
            methods=self._methods(),
            identity_files=tuple(self._path(file) for file in identity_files if file != "none"),
            identity_files_are_defaults=set(_DEFAULT_IDENTITY_FILES) <= set(identity_files),
            certificate_files=tuple(map(self._path, self._values.get("certificatefile", ()))),
            identities_only=self._is_on("identitiesonly"),
            agent=agent,
            forwarded_agent=self._forwarded_agent(agent),
            ciphers=self._ciphers(),
            key_exchanges=self._names("kexalgorithms"),
            macs=self._names("macs"),
            host_key_algorithms=self._names("hostkeyalgorithms"),
            ca_signature_algorithms=self._names("casignaturealgorithms"),
            compression=self._is_on("compression"),
            send_env=tuple(self._values.get("sendenv", ())),
            set_env=tuple(self._values.get("setenv", ())),
            goes_to_background=self._is_on("forkafterauthentication"),
        )

    def _one(self, keyword: str) -> str | None:
        value = self._values.get(keyword, ["none"])[0]
        return None if value == "none" else value

    def _is_on(self, keyword: str) -> bool:
        return self._one(keyword) in ("yes", "true")

    def _names(self, keyword: str) -> tuple[str, ...]:
        return tuple(name for name in (self._one(keyword) or "").split(",") if name)

    def _methods(self) -> tuple[str, ...]:
        return tuple(
            method
            for method in self._names("preferredauthentications") or _METHOD_SWITCHES
            if method in _METHOD_SWITCHES and self._one(_METHOD_SWITCHES[method]) not in ("no", "false")
        )

    def _ciphers(self) -> tuple[str, ...]:
        """Returns the ciphers. AES-GCM is twice as fast, so it goes first if the list is OpenSSH's own."""
        ciphers = self._names("ciphers")
        if set(ciphers) >= _STOCK_AES_CIPHERS and ciphers[0].startswith("chacha20"):
            return tuple(sorted(ciphers, key=lambda name: "-gcm" not in name))
        return ciphers

    def _agent(self, value: str) -> str | None:
        if value == "SSH_AUTH_SOCK" or re.fullmatch(r"\$\w+", value):
            return os.environ.get(value.removeprefix("$")) or None
        return None if value == "none" else self._path(value)

    def _forwarded_agent(self, agent: str | None) -> str | None:
        value = self._one("forwardagent") or "no"
        return {"no": None, "yes": agent}[value] if value in ("no", "yes") else self._agent(value)

    def _files(self, keyword: str, default: str) -> tuple[str, ...]:
        # `ssh -G` joins these with spaces and quotes nothing, so only a path's start parts them.
        files = re.split(r" (?=[/~]|%d|\$\{)", self._values.get(keyword, [default])[0])
        return tuple(self._path(file) for file in files if file != "none")

    def _path(self, text: str) -> str:
        text = re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), self._expand(text))
        return self._home + text[1:] if text.startswith("~/") else os.path.expanduser(text)

    def _expand(self, text: str) -> str:
        return re.sub("%(.)", lambda token: self._tokens.get(token[1], token[0]), text)


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


async def resolve_route(cluster_name: str, config: ClusterConfig) -> Route:
    """Returns the hosts that lead to a cluster.

    Raises UsageError for a wrong address or ssh config, and Unreachable if `ssh -G` hangs.
    """
    typed = parse_address(config.host or cluster_name)
    if config.user and not is_user_name(config.user):
        raise UsageError(f"The user of {cluster_name} is not a user name", repr(config.user))
    address = Address(typed.host, config.user or typed.user, config.port or typed.port)
    *jumps, target = await _Resolver(cluster_name, config.ssh_config).route(address, config.jump_host)
    if config.identity_file:
        target = replace(
            target,
            identity_files=(config.identity_file,),
            identity_files_are_defaults=False,
            identities_only=True,
            ssh_options=(*target.ssh_options, *_only_key(config.identity_file)),
        )
    return (*jumps, target)


class _Resolver:
    def __init__(self, cluster_name: str, ssh_config: str | None) -> None:
        self._cluster_name = cluster_name
        self._ssh_config = ssh_config

    async def route(self, address: Address, jumps: str | None, depth: int = 0) -> Route:
        """Returns the route. As with `ssh -J`, `jumps` replaces the host's ProxyJump and ProxyCommand."""
        if depth > _MAX_JUMPS:
            raise UsageError(
                f"The jump hosts of {self._cluster_name} form a loop",
                f"The ssh config reaches {address.host} through itself.",
                "Give the first jump host `ProxyJump none`, above any `Host *`.",
            )
        settings = await self._settings(address)
        hop = replace(settings.hop(), ssh_options=self._options(address))
        if jumps := jumps or settings.proxy_jump:
            hop = replace(hop, proxy_command=None)
        if not jumps or jumps == "none":
            return (hop,)
        earlier, _, last = jumps.rpartition(",")
        return (*await self.route(parse_address(last), earlier, depth + 1), hop)

    def _options(self, address: Address) -> tuple[str, ...]:
        given = (("-F", self._ssh_config), ("-l", address.user), ("-p", address.port))
        return tuple(argument for option, value in given if value for argument in (option, str(value)))

    async def _settings(self, address: Address) -> Settings:
        try:
            ssh = await Subprocess.start(["ssh", "-G", "-T", *self._options(address), "--", address.host])
        except (FileNotFoundError, PermissionError):
            return await self._settings_without_ssh(address)
        except OSError as error:
            raise Unreachable(
                f"Cannot start ssh for {self._cluster_name}", str(error), "Check that `ssh -V` works."
            ) from None
        try:
            async with asyncio.timeout(_SECONDS_TO_RESOLVE):
                values = parse_settings(await ssh.output() or "")
            if not values.keys() >= {"hostname", "port", "user"}:
                raise self._unusable(address, await ssh.last_stderr())
        except TimeoutError:
            raise Unreachable(
                f"ssh did not finish reading its config for {self._cluster_name}",
                f"`ssh -G {address.host}` gave no answer in {_SECONDS_TO_RESOLVE} s.",
                "Check the `Match exec` and CanonicalizeHostname lines of your ssh config.",
            ) from None
        finally:
            await ssh.end()
        # ssh takes the home folder from the account, not from $HOME.
        return Settings(address.host, values, await asyncio.to_thread(_account_home))

    async def _settings_without_ssh(self, address: Address) -> Settings:
        await import_with_asyncssh("slurmtui.remote.ssh.config_file")
        from slurmtui.remote.ssh.config_file import read_settings

        try:
            return await asyncio.to_thread(read_settings, address, self._ssh_config)
        except (OSError, ValueError) as error:
            raise self._unusable(address, str(error)) from None

    def _unusable(self, address: Address, stderr_text: str) -> Unreachable | UsageError:
        detail = printable_lines(stderr_text)
        # CanonicalizeHostname makes `ssh -G` itself ask DNS.
        if "Could not resolve host" in stderr_text:
            return Unreachable(f"Cannot find {self._cluster_name}", detail, "Check your network or VPN.")
        return UsageError(
            f"The ssh config for {self._cluster_name} cannot be used",
            detail,
            f"Correct it until `ssh -G {address.host}` works.",
        )


def _only_key(path: str) -> tuple[str, str]:
    # Not -i, which falls back on the default keys if the file is missing.
    escaped = path.replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
    return "-oIdentitiesOnly=yes", f'-oIdentityFile="{escaped}"'


def _account_home() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return os.path.expanduser("~")
