"""Gives each cluster the transport that its config asks for."""

from slurmtui.config.schema import ClusterConfig
from slurmtui.model.question import Prompter
from slurmtui.remote.local import LocalTransport
from slurmtui.remote.ssh.dialer import Dialer
from slurmtui.remote.transport import Transport


class Transports:
    def __init__(self, prompter: Prompter) -> None:
        self._dialer = Dialer(prompter)

    def create(self, name: str, config: ClusterConfig) -> Transport:
        return LocalTransport() if config.host is None else self._dialer.transport(name, config)

    async def close(self) -> None:
        await self._dialer.close()
