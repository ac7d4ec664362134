"""The way by which ssh's questions reach the app: SSH_ASKPASS and a socket in a private folder."""

import asyncio
import os
import shlex
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from slurmtui.base.text import decode, encode
from slurmtui.remote.endpoint import Endpoint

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
