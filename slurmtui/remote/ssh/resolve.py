"""From a cluster's config to the hosts that lead to it, as the user's `ssh` sees them."""

import asyncio
import os
import pwd

from msgspec.structs import replace

from slurmtui.base.text import printable_lines
from slurmtui.config.hosts import Address, is_user_name, parse_address
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable, UsageError
from slurmtui.remote.ssh.child import Child
from slurmtui.remote.ssh.hop import Route
from slurmtui.remote.ssh.library import import_with_asyncssh
from slurmtui.remote.ssh.settings import Settings, parse_settings

_MAX_JUMPS = 10
_SECONDS_TO_RESOLVE = 30


async def resolve_route(cluster_name: str, config: ClusterConfig) -> Route:
    """Raises UsageError for a wrong address or ssh config, and Unreachable if `ssh -G` hangs."""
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
        """`jumps` is as `ssh -J`: it replaces the host's own ProxyJump and ProxyCommand."""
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
        return tuple(word for option, value in given if value for word in (option, str(value)))

    async def _settings(self, address: Address) -> Settings:
        try:
            ssh = await Child.start(["ssh", "-G", "-T", *self._options(address), "--", address.host])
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
                raise self._unusable(address, await ssh.last_words())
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

    def _unusable(self, address: Address, complaint: str) -> Unreachable | UsageError:
        detail = printable_lines(complaint)
        # CanonicalizeHostname makes `ssh -G` itself ask DNS.
        if "Could not resolve host" in complaint:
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
