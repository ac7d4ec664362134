"""One cluster: its connection, its scheduler and its files."""

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, Unreachable
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.choice import ChosenFiles
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.through_sftp import SftpFiles
from slurmtui.remote.files.through_shell import ShellFiles
from slurmtui.remote.host import Host
from slurmtui.remote.local import LocalTransport
from slurmtui.remote.shell import Startup
from slurmtui.remote.ssh.dialer import Dialer
from slurmtui.schedulers.registry import create_scheduler


class Cluster:
    def __init__(self, name: str, config: ClusterConfig, dialer: Dialer) -> None:
        self.name = name
        self.config = config
        self.likely_meant: str | None = None
        """The configured cluster that this name may be a typing mistake for."""
        self.local = config.host is None
        transport = LocalTransport() if self.local else dialer.transport(name, config)
        # On this machine the user's environment is already ours.
        startup = Startup(config.login_shell and (not self.local or bool(config.setup)), config.setup)
        self.host = Host(name, transport, startup, local=self.local)
        self.scheduler = create_scheduler(config, self.host)
        self._sftp = SftpFiles(name, transport)
        self.files: Files = LocalFiles(name) if self.local else ChosenFiles(ShellFiles(self.host), self._sftp)

    async def connect(self, *, may_ask: bool = True) -> None:
        try:
            await self.host.connect(may_ask=may_ask)
        except Unreachable as error:
            if self.likely_meant:
                error.hint = f'Did you mean the cluster "{self.likely_meant}"?'
            raise

    def refuse_if_read_only(self) -> None:
        if self.config.read_only:
            raise ActionFailed(
                f"{self.name} is read-only", hint="To change jobs there, remove read_only from its config."
            )

    async def close(self) -> None:
        await self.host.close()
        await self._sftp.close()
