"""An `ssh` master of our own, which neither outlives the app nor obeys settings meant for a terminal."""

import math
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

from slurmtui.remote.ssh.child import Child
from slurmtui.remote.ssh.hop import Hop

# A socket's path has room for 103 bytes on macOS, and ssh adds 17 to it for a moment.
_LONGEST_PARENT = 55

# The app holds the other end of stdin, so `read` returns however the app ends.
_GUARD = """
exec 3<&0 </dev/null
{ trap '' HUP TERM; read -r _ <&3; kill -s TERM 0; rm -rf -- "$1"; kill -s KILL 0; } 2>/dev/null &
shift
exec "$@" 3<&-
"""

_OVERRIDES = (
    "BatchMode=no",
    "ClearAllForwardings=yes",
    "ControlMaster=yes",
    "ControlPersist=no",
    "ForwardX11=no",
    "NumberOfPasswordPrompts=1",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ServerAliveInterval=0",
    "Tunnel=no",
    "UpdateHostKeys=no",
)


class MasterProcess(Child):
    _folder: Path
    _on_news: Callable[[bytes], None] | None = None

    @classmethod
    async def dial(
        cls,
        hop: Hop,
        jump_socket: str | None,
        folder: Path,
        environment: Mapping[str, str],
        on_news: Callable[[bytes], None],
    ) -> Self:
        """`on_news` gets its log, and an empty piece when it exits. The folder goes when it is ended."""
        ssh = _command(hop, jump_socket, control_socket(folder))
        process = await cls.start(
            ["/bin/sh", "-c", _GUARD, "sh", str(folder), *ssh], PIPE, DEVNULL, environment
        )
        process._folder, process._on_news = folder, on_news
        on_news(process._errors)
        return process

    @property
    def exited(self) -> bool:
        return self._exited.is_set()

    def stop_reporting(self) -> None:
        self._on_news = None

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._on_news:
            self._on_news(data)
        else:
            super().pipe_data_received(fd, data)

    def process_exited(self) -> None:
        super().process_exited()
        if self._on_news:
            self._on_news(b"")

    async def remove(self) -> None:
        try:
            await self.end()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def private_folder() -> Path:
    """One with a short path, where programs may run. Raises OSError."""
    for parent in (os.environ.get("XDG_RUNTIME_DIR"), tempfile.gettempdir(), "/tmp", "/var/tmp"):
        if (
            parent
            and len(os.fsencode(parent)) <= _LONGEST_PARENT
            and os.access(parent, os.W_OK | os.X_OK)
            and not os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0)
        ):
            return Path(tempfile.mkdtemp(prefix="slurmtui-", dir=parent))
    raise OSError("no temporary folder has a short path and lets programs run; set TMPDIR to one")


def control_socket(folder: Path) -> str:
    return str(folder / "master")


def _command(hop: Hop, jump_socket: str | None, socket: str) -> list[str]:
    # ssh's clock would run on while a ProxyCommand asks the person something.
    options = [*_OVERRIDES, f"ConnectTimeout={0 if hop.proxy_command else math.ceil(hop.connect_timeout)}"]
    if jump_socket:
        # Not ProxyJump, whose ssh would get none of these options. `false` rules out a fresh login.
        relay = ["ssh", "-F", os.devnull, "-S", _literal(jump_socket), "-oProxyCommand=false"]
        relay += ["-oIdentityFile=none", "-W", f"[{hop.hostname}]:{hop.port}", "--", hop.hostname]
        options += [f"ProxyCommand={_literal(shlex.join(relay))}", "ProxyUseFdpass=no"]
    elif not hop.proxy_command:
        options.append("ProxyCommand=none")
    if hop.new_host_keys == "accept":
        # With `no`, ssh would go on past a changed key.
        options.append("StrictHostKeyChecking=accept-new")
    if hop.goes_to_background:
        # Only then, as versions before 8.7 reject the keyword.
        options.append("ForkAfterAuthentication=no")
    flags = ["-v", "-N", "-T", "-S", _literal(socket), *(f"-o{option}" for option in options)]
    return ["ssh", *flags, *hop.ssh_options, "--", hop.alias]


def _literal(text: str) -> str:
    return text.replace("%", "%%")
