"""A connection that another slurmtui holds, and what is said to its holder beside OpenSSH's messages."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from typing import Literal

from msgspec import Struct

from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.remote.openssh.master import Master
from slurmtui.remote.openssh.mux import MasterGone, MuxClient
from slurmtui.remote.shell import Shell, Startup
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.transport import ChannelRefused
from slurmtui.timings import timings

STARTED_SHELL = "slurmtui-shell "
"""With a `Startup` after it, the subsystem that is a shell which the holder has started already."""


class Request(IntEnum):
    """Our own messages. `logout` sends them to holders of any release, so never renumber them."""

    STATUS = 0x20000001
    """Answered with a `Status`, as are the next three."""
    BORROW = 0x20000002
    """With a cluster's name. The holder stays until this client hangs up."""
    KEEP = 0x20000003
    """With the seconds for which it is to stay while nobody borrows."""
    LOG_OUT = 0x20000004
    NEED_SESSION = 0x20000005
    """In both directions, with the number of shells that each may keep."""


class Status(Struct, frozen=True, kw_only=True):
    """What a holder says of itself."""

    state: Literal["logging in", "unreachable", "ready"]
    pid: int = 0
    program: str
    """The command that logged in, as in `slurmtui watch`."""
    account: str
    clusters: tuple[str, ...]
    """The names under which the login has been used."""
    borrowers: int = 0
    kept_for: int = 0
    """The seconds for which it stays while nobody uses it."""
    can_stay: bool = False
    """Whether it can go to the background when its program ends."""
    in_background: bool = False
    needed_user: bool = False
    """Whether the login took a password, a code or an approval."""
    needs_traffic: bool = False

    def lends(self, *, must_stay: bool) -> bool:
        return self.state == "ready" and (self.can_stay or not must_stay)


async def ask(client: MuxClient, *request: int | str) -> Status:
    """Sends a request, if any, and returns the next status. Raises MasterGone, or TimeoutError if frozen."""
    if request:
        client.send(*request)
    async with asyncio.timeout(timings().frozen_holder):
        while (reply := await client.receive()).kind != Request.STATUS:
            pass
    try:
        return from_json(reply.text(), Status)
    except ValueError:
        raise MasterGone from None


async def greet(client: MuxClient, path: str) -> None:
    async with asyncio.timeout(timings().frozen_holder):
        await client.greet(path)


class Borrowed(Master):
    """The connection of a holder, which itself keeps it alive and notices a frozen link."""

    status: Status

    def __init__(self, hop: Hop, path: str, on_need: Callable[[int], None]) -> None:
        super().__init__(hop, path)
        self.found_unreachable = False
        self._on_need = on_need

    async def join(self, cluster: str, on_wait: Callable[[Status], None]) -> None:
        """Returns once the holder's login has ended, either way. Raises MasterGone or TimeoutError."""
        await greet(self._lifeline, self.path)
        self.status = await ask(self._lifeline, Request.BORROW, cluster)
        while self.status.state == "logging in":
            on_wait(self.status)
            self.status = await ask(self._lifeline)
        self.needs_traffic = self.status.needs_traffic
        self.found_unreachable = self.status.state == "unreachable"

    async def round_trip(self) -> None:
        await self.check()
        self.note_activity()

    async def started_shell(self, startup: Startup) -> Shell | None:
        """Returns a shell that the holder had ready, if it had one."""
        try:
            channel = await self.open(STARTED_SHELL + to_json(startup), subsystem=True)
        except ChannelRefused:
            return None
        return await Shell.taken_over(channel)

    def need_session(self, keep: int) -> None:
        self._lifeline.send(Request.NEED_SESSION, keep)

    async def _wait_for_hang_up(self) -> None:
        with suppress(MasterGone):
            while True:
                if (message := await self._lifeline.receive()).kind == Request.NEED_SESSION:
                    self._on_need(message.number())


async def tell(path: str, *request: int | str) -> Status:
    """Sends one request to a holder, and returns its status. Raises MasterGone or TimeoutError."""
    with closing(MuxClient()) as client:
        await greet(client, path)
        status = await ask(client, *request)
        if request[0] == Request.LOG_OUT and status.in_background:
            async with asyncio.timeout(timings().frozen_holder):
                await client.wait_closed()
        return status


async def first_ready(
    candidates: Sequence[Borrowed], cluster: str, on_wait: Callable[[Status], None], *, must_stay: bool
) -> Borrowed | None:
    """Returns the first whose holder is logged in, and closes the others."""

    async def join(candidate: Borrowed) -> Borrowed | None:
        with suppress(MasterGone, TimeoutError):
            await candidate.join(cluster, on_wait)
            if candidate.status.lends(must_stay=must_stay):
                return candidate
        return None

    joining, found = [asyncio.create_task(join(candidate)) for candidate in candidates], None
    try:
        for joined in asyncio.as_completed(joining):
            if found := await joined:
                found.watch()
                break
        return found
    finally:
        for task, candidate in zip(joining, candidates, strict=True):
            task.cancel()
            if candidate is not found:
                candidate.disconnect()
