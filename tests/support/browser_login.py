"""Servers that say something without asking, and then wait until the login is approved elsewhere."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import asyncssh

from tests.integration.ssh.rig import PERMIT_PAM, openssh_version
from tests.sandbox import Sandbox

LINK = "https://login.hpc.example/device?user_code=WDJB-MJHT&state=" + "0123456789abcdef" * 6
MESSAGE = f"Open {LINK} and enter [bold]WDJB-MJHT"
LEGAL = "Authorised users only. See https://hpc.example/terms."


async def take_time_to_approve() -> None:
    """From the showing of a banner until its wait is too long for anything but a user."""
    await asyncio.sleep(1.1)


class BrowserLogin:
    """A real sshd, whose PAM waits for `decide`."""

    def __init__(self, sandbox: Sandbox, *, in_banner: bool, banner: str = LEGAL) -> None:
        folder = sandbox.folder("login")
        self._verdict = folder / "verdict"
        wait = folder / "wait"
        wait.write_text(f"until [ -s {self._verdict} ]; do sleep 0.05; done; grep -q yes {self._verdict}\n")
        (folder / "banner").write_text(f"{banner}\n{MESSAGE}" if in_banner else f"{banner}\n")
        (folder / "message").write_text(MESSAGE)
        waiting = f"requisite pam_exec.so quiet /bin/sh {wait}\n"
        lines = [f"Banner {folder}/banner"]
        if in_banner:
            pam = f"account {waiting}"
        else:
            pam = f"auth optional pam_echo.so file={folder}/message\nauth {waiting}"
            lines += ["KbdInteractiveAuthentication yes", "PubkeyAuthentication no"]
        self.name = f"browser-{len(sandbox.servers)}"
        self.port = sandbox.add_server(self.name, *lines, pam=pam + PERMIT_PAM).port

    def decide(self, verdict: str) -> None:
        """With "", the next login waits again."""
        self._verdict.write_text(verdict)


class _Rounds(asyncssh.SSHServer):
    """Sends the message as sshd does from 10.3: at once, in a round with no prompt."""

    def __init__(self, verdict: Path) -> None:
        self._verdict = verdict

    def kbdint_auth_supported(self):
        return True

    def get_kbdint_challenge(self, username, lang, submethods):
        return "", MESSAGE, "", []

    async def validate_kbdint_response(self, username, responses):
        while not (self._verdict.exists() and (verdict := self._verdict.read_text())):
            await asyncio.sleep(0.05)
        return verdict == "yes"


@asynccontextmanager
async def message_login(sandbox: Sandbox):
    """A login that gives its link in a PAM message, which an older sshd would hold back."""
    login = BrowserLogin(sandbox, in_banner=False)
    if openssh_version() >= (10, 3):
        yield login
        return
    host_keys = [str(sandbox.host_key)]
    async with asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=lambda: _Rounds(login._verdict),
        server_host_keys=host_keys,
        login_timeout=0,
    ) as server:
        login.port = server.get_port()
        yield login
