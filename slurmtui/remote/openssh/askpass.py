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

# The way by which ssh's questions reach the app: SSH_ASKPASS and a socket in a private folder.

# ssh takes a failed askpass for an empty answer and sends that to the server, so ssh must end first.
_SCRIPT = """#!/bin/sh
trap '' HUP TERM
{program} "$1" 2>/dev/null || kill -s TERM 0
"""


class Call:
    """One run of the askpass program."""

    def __init__(self, endpoint: Endpoint, message: str) -> None:
        self._endpoint = endpoint
        hint, _, self.prompt = message.partition("\n")
        self.is_notice = hint == "none"
        self.is_confirmation = hint == "confirm"

    def answer(self, text: str) -> None:
        self._endpoint.write(encode(f"{text}\n"))


class Askpass:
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

    async def next_call(self) -> Call | None:
        if self._taken == len(self._callers):
            return None
        caller = self._callers[self._taken]
        self._taken += 1
        message = b""
        while more := await caller.read():
            message += more
        return Call(caller, decode(message)) if message else None

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for caller in self._callers:
            caller.close()

    def _accept(self) -> None:
        with suppress(OSError):
            self._callers.append(Endpoint(self._listener.accept()[0].detach()))
            self._on_call()


# Putting the questions of one `ssh` to the person.

# ssh puts this before a prompt of the server's, which therefore cannot pass for one of ssh's own.
_SENDER = re.compile(r"\(\S+@\S+\) ")


class AskpassDialogue:
    def __init__(self, prompts: LoginPrompts, transcript: SshLog) -> None:
        self.needed_user = False
        """Whether the next login will need one too, as it will not for a host key."""
        self.answered = False
        self._prompts = prompts
        self._transcript = transcript
        self._last_prompt = ""

    async def take(self, call: Call) -> None:
        """Raises LoginFailure or PrompterFailure, and then ssh gets no answer at all."""
        if call.is_notice:
            self._take_notice(call.prompt)
        elif call.is_confirmation:
            agreed = await self._prompts.ask(call.prompt, AnswerKind.YES_OR_NO) == "yes"
            call.answer("yes" if agreed else "no")
        elif not _SENDER.match(call.prompt) and "continue connecting (yes/no" in call.prompt:
            await self._confirm_host_key(call.prompt)
            call.answer("yes")
        else:
            call.answer(await self._ask_secret(call.prompt))

    def raise_if_rejected(self) -> None:
        if self._transcript.rejected == "answer":
            raise self._transcript.evidence.wrong_answer()
        if self._transcript.rejected == "passphrase":
            raise LoginFailure(
                LoginRefused,
                "The key for {} was not unlocked",
                f"ssh did not accept the answer to: {self._last_prompt.strip()}",
                "Connect again to retry, or load the key with ssh-add.",
            )

    def _take_notice(self, notice: str) -> None:
        """Such as a hardware key's wish to be touched."""
        self.needed_user = self._transcript.may_wait_for_user = True
        if not self._prompts.may_ask:
            raise login_needed(notice)
        self._prompts.on_message(notice)

    async def _confirm_host_key(self, text: str) -> None:
        description, _, prompt = text.rpartition("\n")
        if not self._prompts.may_ask:
            raise login_needed(f"{description}\nThat key is not in known_hosts.")
        if await self._prompts.ask(prompt, AnswerKind.YES_OR_NO, description) != "yes":
            raise known_hosts.declined(description)

    async def _ask_secret(self, prompt: str) -> str:
        transcript, evidence = self._transcript, self._transcript.evidence
        self.needed_user = transcript.may_wait_for_user = True
        # The ssh of a ProxyCommand keeps no log for us, and shows a wrong answer only by asking again.
        if not transcript.reached_server and prompt == self._last_prompt:
            raise evidence.wrong_answer()
        self._last_prompt = prompt
        if transcript.reached_server and (sender := _SENDER.match(prompt)):
            prompt = prompt[sender.end() :]
        try:
            answer = await self._prompts.ask(prompt, AnswerKind.SECRET, evidence.take_server_messages())
        except LoginFailure as failure:
            if evidence.method != "publickey":
                failure.detail = evidence.after(failure.detail)
            raise
        except PrompterFailure as failure:
            raise evidence.unanswered(failure) from None
        if evidence.method != "publickey":
            self.answered, transcript.pending = True, "answer"
        else:
            transcript.pending = "passphrase"
        return answer
