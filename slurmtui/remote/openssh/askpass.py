"""Puts the prompts of the system's `ssh` to the user, through SSH_ASKPASS."""

import asyncio
import os
import re
import shlex
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from slurmtui.base.text import decode, encode
from slurmtui.errors import LoginRefused
from slurmtui.model.question import AnswerKind
from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.openssh.ssh_log import SshLog
from slurmtui.remote.ssh import known_hosts
from slurmtui.remote.ssh.failures import LoginFailure, PrompterFailure
from slurmtui.remote.ssh.prompts import LoginPrompts, login_needed

# ssh takes a failed askpass for an empty answer and sends that to the server, so ssh must end first.
_SCRIPT = """#!/bin/sh
trap '' HUP TERM
{program} "$1" 2>/dev/null || kill -s TERM 0
"""

# ssh puts this before a prompt of the server's, which therefore cannot pass for one of ssh's own.
_SENDER = re.compile(r"\(\S+@\S+\) ")


class AskpassCall:
    """One run of the askpass program."""

    def __init__(self, endpoint: Endpoint, message: str) -> None:
        self._endpoint = endpoint
        hint, _, self.prompt = message.partition("\n")
        self.is_notification = hint == "none"
        self.is_confirmation = hint == "confirm"

    def answer(self, text: str) -> None:
        self._endpoint.write(encode(f"{text}\n"))


class Askpass:
    """Receives ssh's prompts, through an SSH_ASKPASS script and a socket in a private folder."""

    def __init__(self, folder: Path, on_call: Callable[[], None]) -> None:
        self._script = folder / "askpass"
        self._on_call = on_call
        self._callers: list[Endpoint] = []
        self._taken = 0
        path = str(folder / "questions")
        program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("askpass_program.py")), path]
        self._script.write_bytes(os.fsencode(_SCRIPT.format(program=shlex.join(program))))
        self._script.chmod(0o700)
        self._listener = socket.create_server(path, family=socket.AF_UNIX)
        self._listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    @property
    def environment(self) -> dict[str, str]:
        # Before version 8.4, ssh uses an askpass only if DISPLAY is set.
        ours = {"SSH_ASKPASS": str(self._script), "SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS_PROMPT": ""}
        return {"DISPLAY": "", **os.environ, **ours}

    async def next_call(self) -> AskpassCall | None:
        if self._taken == len(self._callers):
            return None
        caller = self._callers[self._taken]
        self._taken += 1
        message = b""
        while more := await caller.read():
            message += more
        return AskpassCall(caller, decode(message)) if message else None

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for caller in self._callers:
            caller.close()

    def _accept(self) -> None:
        with suppress(OSError):
            self._callers.append(Endpoint(self._listener.accept()[0].detach()))
            self._on_call()


class AskpassDialogue:
    """Puts the prompts of one `ssh` to the user, and passes the answers back."""

    def __init__(self, prompts: LoginPrompts, ssh_log: SshLog) -> None:
        self.needed_user = False
        """Whether this login needed the user in a way that the next will too, unlike for a new host key."""
        self.answered = False
        self._prompts = prompts
        self._ssh_log = ssh_log
        self._last_prompt = ""

    async def handle(self, call: AskpassCall) -> None:
        """Handles one prompt. If it raises LoginFailure or PrompterFailure, ssh gets no answer at all."""
        if call.is_notification:
            self._show_notification(call.prompt)
        elif call.is_confirmation:
            agreed = await self._prompts.ask(call.prompt, AnswerKind.YES_OR_NO) == "yes"
            call.answer("yes" if agreed else "no")
        elif not _SENDER.match(call.prompt) and "continue connecting (yes/no" in call.prompt:
            await self._confirm_host_key(call.prompt)
            call.answer("yes")
        else:
            call.answer(await self._ask_secret(call.prompt))

    def raise_if_rejected(self) -> None:
        if self._ssh_log.rejected == "answer":
            raise self._ssh_log.auth_log.wrong_answer()
        if self._ssh_log.rejected == "passphrase":
            raise LoginFailure(
                LoginRefused,
                "The key for {} was not unlocked",
                f"ssh did not accept the answer to: {self._last_prompt.strip()}",
                "Connect again to retry, or load the key with ssh-add.",
            )

    def _show_notification(self, text: str) -> None:
        """Shows a message that takes no answer, such as a request to touch a hardware key."""
        self.needed_user = self._ssh_log.may_wait_for_user = True
        if not self._prompts.may_ask:
            raise login_needed(text)
        self._prompts.on_message(text)

    async def _confirm_host_key(self, text: str) -> None:
        description, _, prompt = text.rpartition("\n")
        if not self._prompts.may_ask:
            raise login_needed(f"{description}\nThat key is not in known_hosts.")
        if await self._prompts.ask(prompt, AnswerKind.YES_OR_NO, description) != "yes":
            raise known_hosts.declined(description)

    async def _ask_secret(self, prompt: str) -> str:
        ssh_log, auth_log = self._ssh_log, self._ssh_log.auth_log
        self.needed_user = ssh_log.may_wait_for_user = True
        # The ssh of a ProxyCommand keeps no log for us, and shows a wrong answer only by asking again.
        if not ssh_log.reached_server and prompt == self._last_prompt:
            raise auth_log.wrong_answer()
        self._last_prompt = prompt
        if ssh_log.reached_server and (sender := _SENDER.match(prompt)):
            prompt = prompt[sender.end() :]
        try:
            answer = await self._prompts.ask(prompt, AnswerKind.SECRET, auth_log.take_server_messages())
        except LoginFailure as failure:
            if auth_log.method != "publickey":
                failure.detail = auth_log.with_context(failure.detail)
            raise
        except PrompterFailure as failure:
            raise auth_log.unanswered(failure) from None
        if auth_log.method != "publickey":
            self.answered, ssh_log.pending = True, "answer"
        else:
            ssh_log.pending = "passphrase"
        return answer
