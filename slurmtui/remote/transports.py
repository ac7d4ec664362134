"""Gives each cluster the transport that its config asks for."""

from collections.abc import Callable
from functools import cached_property

from slurmtui.config.schema import ClusterConfig
from slurmtui.model.question import Prompter
from slurmtui.remote.local import LocalTransport
from slurmtui.remote.openssh.master import UserMasters
from slurmtui.remote.sharing.login import SharedLogin, Sharing
from slurmtui.remote.ssh.dialer import Dialer, SshClient
from slurmtui.remote.ssh.loader import UnusableAsyncssh
from slurmtui.remote.transport import Transport


class Transports:
    """Creates the clusters' transports, which share jump hosts and unlocked keys, and closes them."""

    def __init__(
        self, prompter: Prompter, warn: Callable[[str], None] = lambda _: None, *, may_share: bool = False
    ) -> None:
        self.sharing = Sharing(prompter, warn)
        self._may_share = may_share
        self._warn = warn
        self._has_warned = False
        self._dialer = Dialer(prompter)
        self._user_masters = UserMasters()
        self.prompter = prompter

    def create(self, name: str, config: ClusterConfig) -> Transport:
        if config.host is None:
            return LocalTransport()
        return self._dialer.transport(
            name,
            config,
            borrow=None if config.transport == "asyncssh" else self._user_masters.borrow,
            client=self._openssh if config.transport == "openssh" else None,
            # Whoever insists on asyncssh may rely on it to use no other key, and no master.
            fall_back=None if config.transport == "asyncssh" else self._fall_back,
            shared=SharedLogin(self.sharing, name, config)
            if self._may_share and config.share_login
            else None,
        )

    @cached_property
    def _openssh(self) -> SshClient:
        from slurmtui.remote.openssh.login import OpenSshLogins

        return OpenSshLogins(self._user_masters)

    def _fall_back(self, error: UnusableAsyncssh) -> SshClient:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"{error.title}, so it uses the system's ssh. {error.detail} {error.hint}")
        return self._openssh

    async def close(self) -> None:
        await self._dialer.close()
        await self.sharing.close()
        await self._user_masters.close()
