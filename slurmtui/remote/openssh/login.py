"""Logging in to one host with the system's `ssh`, which then stays as a master."""

import asyncio
import math
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, closing
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

from slurmtui.errors import Unreachable, UsageError
from slurmtui.remote.openssh.askpass import Askpass, AskpassDialogue
from slurmtui.remote.openssh.master import Master, UserMasters
from slurmtui.remote.openssh.mux import MasterGone
from slurmtui.remote.openssh.ssh_log import SshLog, diagnose
from slurmtui.remote.ssh.config import DEFAULT_CONNECT_TIMEOUT, Hop
from slurmtui.remote.ssh.failures import LoginFailure
from slurmtui.remote.ssh.process import Subprocess
from slurmtui.remote.ssh.prompts import SECONDS_FOR_SECOND_FACTOR, LoginPrompts, login_needed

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


class MasterProcess(Subprocess):
    """An `ssh` master of our own, which neither outlives the app nor obeys settings meant for a terminal."""

    _folder: Path
    _on_log: Callable[[bytes], None] | None = None

    @classmethod
    async def dial(
        cls,
        hop: Hop,
        jump_socket: str | None,
        folder: Path,
        environment: Mapping[str, str],
        on_log: Callable[[bytes], None],
    ) -> Self:
        """Starts ssh. `on_log` gets its log, and empty bytes when it exits. `remove` deletes the folder."""
        ssh = _command(hop, jump_socket, control_socket(folder))
        process = await cls.start(
            ["/bin/sh", "-c", _GUARD, "sh", str(folder), *ssh], PIPE, DEVNULL, environment
        )
        process._folder, process._on_log = folder, on_log
        on_log(process._errors)
        return process

    @property
    def exited(self) -> bool:
        return self._exited.is_set()

    def stop_reporting(self) -> None:
        self._on_log = None

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._on_log:
            self._on_log(data)
        else:
            super().pipe_data_received(fd, data)

    def process_exited(self) -> None:
        super().process_exited()
        if self._on_log:
            self._on_log(b"")

    async def remove(self) -> None:
        try:
            await self.end()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def private_folder() -> Path:
    """Creates and returns a private folder with a short path, where programs may run. Raises OSError."""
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
    # ssh's clock would run on while a ProxyCommand asks the user something.
    options = [*_OVERRIDES, f"ConnectTimeout={0 if hop.proxy_command else math.ceil(hop.connect_timeout)}"]
    if jump_socket:
        # Not ProxyJump, whose ssh would get none of these options. `false` rules out a fresh login.
        relay = ["ssh", "-F", os.devnull, "-S", _escape_percent(jump_socket), "-oProxyCommand=false"]
        relay += ["-oIdentityFile=none", "-W", f"[{hop.hostname}]:{hop.port}", "--", hop.hostname]
        options += [f"ProxyCommand={_escape_percent(shlex.join(relay))}", "ProxyUseFdpass=no"]
    elif not hop.proxy_command:
        options.append("ProxyCommand=none")
    if hop.new_host_keys == "accept":
        # With `no`, ssh would go on past a changed key.
        options.append("StrictHostKeyChecking=accept-new")
    if hop.goes_to_background:
        # Only then, as versions before 8.7 reject the keyword.
        options.append("ForkAfterAuthentication=no")
    flags = ["-v", "-N", "-T", "-S", _escape_percent(socket), *(f"-o{option}" for option in options)]
    return ["ssh", *flags, *hop.ssh_options, "--", hop.alias]


def _escape_percent(text: str) -> str:
    return text.replace("%", "%%")


class OpenSshLogins:
    """Logs in with the system's `ssh`, and remembers which hosts cannot be logged in to without the user."""

    def __init__(self, user_masters: UserMasters) -> None:
        self._user_masters = user_masters
        self._need_user: set[Hop] = set()

    async def log_in(self, hop: Hop, jump: Master | None, prompts: LoginPrompts) -> Master:
        """Returns a master that is logged in. Raises LoginFailure or PrompterFailure."""
        if not shutil.which("ssh"):
            raise LoginFailure(
                UsageError,
                "Cannot find ssh to log in to {}",
                'Its config says transport = "openssh", but there is no `ssh` program on PATH.',
                'Install the OpenSSH client, or set transport = "auto".',
            )
        # A jump host, too, may have a master of the user's.
        if master := await self._user_masters.borrow(hop):
            return master
        if not prompts.may_ask and hop.without_alias() in self._need_user:
            # Merely starting such a login can ring a phone, or count as a failed try.
            raise login_needed(f"{hop.account} requires a password, code, passphrase, touch or approval.")
        attempt = _Attempt(hop, jump, prompts)
        try:
            master = await attempt.run()
            self._need_user.discard(hop.without_alias())
            return master
        except OSError as error:
            hint = "Check that `ssh -V` works, and that the temporary folder can be written."
            raise LoginFailure(Unreachable, "Cannot start ssh for {}", str(error), hint) from None
        finally:
            if attempt.dialogue.needed_user or prompts.took_approval:
                self._need_user.add(hop.without_alias())


class _Attempt:
    def __init__(self, hop: Hop, jump: Master | None, prompts: LoginPrompts) -> None:
        self._hop = hop
        self._jump = jump
        self._prompts = prompts
        self._ssh_log = SshLog(hop, prompts)
        self._activity = asyncio.Event()
        self.dialogue = AskpassDialogue(prompts, self._ssh_log)

    async def run(self) -> Master:
        folder = private_folder()
        async with AsyncExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            with closing(Askpass(folder, self._activity.set)) as askpass:
                jump_socket = self._jump.path if self._jump else None
                ssh = await MasterProcess.dial(
                    self._hop, jump_socket, folder, askpass.environment, self._read_log
                )
                on_failure.push_async_callback(ssh.remove)
                await self._wait_for_login(ssh, askpass, control_socket(folder))
            self._prompts.clear()
            master = Master(self._hop, control_socket(folder), self._jump)
            on_failure.push_async_callback(master.close)
            try:
                await master.attach()
            except MasterGone:
                raise await self._failure_after_exit(ssh) from None
            on_failure.pop_all()
        ssh.stop_reporting()
        master.watch(ssh.remove)
        return master

    def _read_log(self, log: bytes) -> None:
        self._ssh_log.feed(log)
        self._activity.set()

    async def _wait_for_login(self, ssh: MasterProcess, askpass: Askpass, socket: str) -> None:
        # The socket appears once ssh is logged in, and more of its log always follows.
        while not os.path.exists(socket):
            self._activity.clear()
            self.dialogue.raise_if_rejected()
            if ssh.exited:
                raise await self._failure_after_exit(ssh)
            if call := await askpass.next_call():
                await self.dialogue.handle(call)
                continue
            try:
                async with asyncio.timeout(max(self._silence_timeout, self._prompts.silence_timeout)):
                    await self._activity.wait()
            except TimeoutError:
                raise await self._failure(timed_out=True) from None

    @property
    def _silence_timeout(self) -> float:
        if self._ssh_log.may_wait_for_user:
            return SECONDS_FOR_SECOND_FACTOR
        if self._ssh_log.authenticating:
            return max(self._hop.connect_timeout, DEFAULT_CONNECT_TIMEOUT)
        # Longer than ssh's own limit, at which it goes on to the host's next address.
        return self._hop.connect_timeout + 1

    async def _failure_after_exit(self, ssh: MasterProcess) -> LoginFailure:
        await ssh.last_stderr()
        self.dialogue.raise_if_rejected()
        return await self._failure(timed_out=False)

    async def _failure(self, *, timed_out: bool) -> LoginFailure:
        return await diagnose(
            self._hop, self._ssh_log, self._prompts, answered=self.dialogue.answered, timed_out=timed_out
        )
