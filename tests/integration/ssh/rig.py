"""A dialer, a scripted prompter and a private ssh config, for one test."""

import asyncio
import inspect
import os
import re
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import SlurmtuiError
from slurmtui.model.question import LoginMessage, Question
from slurmtui.remote.ssh.dialer import Dialer
from slurmtui.remote.transport import Transport
from tests.sandbox import Link, Sandbox, SshServer, wait_until
from tests.sandbox.sshd import with_defaults

PASSWORD = "open-sesame"
PASSWORD_PAM = f"auth requisite pam_exec.so quiet expose_authtok /usr/bin/grep -qzx {PASSWORD}\n"
PERMIT_PAM = "".join(f"{stage} required pam_permit.so\n" for stage in ("auth", "account", "session"))

Answer = str | None | Callable[[], str | Awaitable[str | None]]
Failure = TypeVar("Failure", bound=SlurmtuiError)


class ScriptedPrompter:
    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self.questions: list[Question] = []
        self.withdrawn = 0
        self.messages: list[LoginMessage] = []
        self.on_show: list[LoginMessage] = []

    def show(self, message: LoginMessage) -> Callable[[], None]:
        self.messages.append(message)
        self.on_show.append(message)
        return lambda: self.on_show.remove(message)

    async def ask(self, question: Question) -> str | None:
        self.questions.append(question)
        assert self.answers, f"unexpected: {question}"
        answer = self.answers.pop(0)
        given = answer() if callable(answer) else answer
        try:
            return await given if inspect.isawaitable(given) else given
        except asyncio.CancelledError:
            self.withdrawn += 1
            raise


class Rig:
    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self.sandbox = sandbox
        self.folder = folder
        self.prompter = ScriptedPrompter()
        self.dialer = Dialer(self.prompter)
        self.config = folder / "ssh_config"
        self.config.touch()

    def server(self, name: str, *lines: str, pam: str | None = None) -> SshServer:
        """Started once, and then shared by the tests that use the name."""
        name = f"dial-{name}"
        return self.sandbox.servers.get(name) or self.sandbox.add_server(name, *lines, pam=pam)

    def host(self, alias: str, server: SshServer | Link | str | int, *lines: str) -> Transport:
        """Add a Host block whose `lines` beat the defaults, and return a transport to it."""
        target = self.sandbox.servers[server] if isinstance(server, str) else server
        defaults = [
            "HostName 127.0.0.1",
            f"Port {target if isinstance(target, int) else target.port}",
            f"User {self.sandbox.user.name}",
            f"IdentityFile {self.sandbox.key}",
            f"UserKnownHostsFile {self.sandbox.known_hosts}",
            "GlobalKnownHostsFile /dev/null",
        ]
        with self.config.open("a") as file:
            print(f"Host {alias}", *with_defaults(lines, defaults), sep="\n", file=file)
        return self.transport(alias, host=alias)

    def transport(self, name: str, **keys: Any) -> Transport:
        return self.dialer.transport(name, ClusterConfig(ssh_config=str(self.config), **keys))

    def openssh_connects(self, alias: str) -> bool:
        argv = ["ssh", "-F", str(self.config), "-oBatchMode=yes", "-oUpdateHostKeys=no", alias, "true"]
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def openssh_version() -> tuple[int, ...]:
    said = subprocess.run(["ssh", "-V"], check=True, capture_output=True, text=True).stderr
    return tuple(map(int, re.findall(r"\d+", said)[:2]))


def keygen(*arguments: str | Path) -> str:
    return subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True, text=True).stdout


def new_key(path: Path, kind: str = "ed25519", *options: str) -> Path:
    keygen(
        "-t",
        kind,
        *(["-b", "2048"] if kind == "rsa" else []),
        "-N",
        "",
        "-C",
        path.name,
        "-f",
        path,
        *options,
    )
    return path


def public(key: Path) -> str:
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


async def run(transport: Transport, command_line: str) -> bytes:
    channel = await transport.open(command_line)
    output = bytearray()
    while chunk := await channel.read():
        output += chunk
    channel.close()
    return bytes(output)


async def works(transport: Transport, *, may_ask: bool = True) -> bool:
    await transport.connect(may_ask=may_ask)
    return await run(transport, "echo ok") == b"ok\n"


async def failure_of(transport: Transport, kind: type[Failure], *, may_ask: bool = True) -> Failure:
    with pytest.raises(kind) as caught:
        await transport.connect(may_ask=may_ask)
    error = caught.value
    assert type(error) is kind, str(error)
    assert len(error.title) <= 80 and "\n" not in error.title
    assert error.detail and error.hint
    assert not transport.connected
    return error


async def until(condition: Callable[[], object]) -> None:
    await asyncio.to_thread(wait_until, condition)


async def never() -> None:
    await asyncio.Event().wait()


def open_descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
