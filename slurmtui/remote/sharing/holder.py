"""The holder of a login: it answers borrowers as an `ssh` ControlMaster would, on its own connection."""

import asyncio
import os
import socket
import termios
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from weakref import WeakSet

from msgspec.structs import replace

from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.openssh.mux import VERSION, Kind, MasterGone, Message, MuxSocket
from slurmtui.remote.sharing.borrower import STARTED_SHELL, Request, Status
from slurmtui.remote.sharing.relay import relay_session, relay_tcp, window_of
from slurmtui.remote.sharing.spare import SpareShell
from slurmtui.remote.shell import Shell, Startup
from slurmtui.remote.transport import (
    Channel,
    ChannelRefused,
    SshConnection,
    Stream,
    SubsystemRefused,
    TerminalRefused,
    Window,
)

_SAY_STILL_LOGGING_IN_EVERY = 0.5
_PAUSE_WITHOUT_DESCRIPTORS = 0.5


class Holder:
    """Lends one connection. It listens from before the login, so that others wait for that one."""

    _connection: SshConnection

    def __init__(
        self,
        listener: socket.socket,
        status: Status,
        idle_shell: Callable[[Startup], Awaitable[Shell | None]],
        on_need: Callable[[int], None],
    ) -> None:
        """`idle_shell` and `on_need` reach the shells of the process's own work."""
        self.path: str = listener.getsockname()
        self.status = status
        self.spare = SpareShell(lambda command_line: self._connection.open(command_line))
        self.taken_over: WeakSet[Stream] = WeakSet()
        """The channels that its owner opened, and must no longer close."""
        self._listener = listener
        self._idle_shell = idle_shell
        self._on_need = on_need
        self._release: Callable[[], Awaitable[None]] | None = None
        self._clients: dict[MuxSocket, asyncio.Task[None]] = {}
        self._borrowers: set[MuxSocket] = set()
        self._logging_out: list[MuxSocket] = []
        self._logged_in = asyncio.Event()
        self._ended = asyncio.Event()
        self._owner_has_left = False
        self._unused: asyncio.TimerHandle | None = None
        self._helpers = [asyncio.create_task(self._accept(), name="accept borrowers")]
        self.running = asyncio.create_task(self._run(), name="hold a login")

    @property
    def is_wanted(self) -> bool:
        """Whether it has a reason to stay once its owner has left."""
        return not self._ended.is_set() and bool(self._borrowers or self.status.kept_for)

    def lend(
        self, connection: SshConnection, release: Callable[[], Awaitable[None]], *, needed_user: bool
    ) -> None:
        """Starts to lend the connection. `release` is called when it no longer does."""
        self._connection, self._release = connection, release
        self.status = replace(
            self.status, state="ready", needed_user=needed_user, needs_traffic=connection.needs_traffic
        )
        self._logged_in.set()
        self._helpers.append(lost := asyncio.ensure_future(connection.wait_closed()))
        lost.add_done_callback(lambda _: self.end())

    def fail(self, *, unreachable: bool) -> None:
        """Ends after a failed login. Waiting in turn would be no help with a host that is out of reach."""
        if unreachable:
            self.status = replace(self.status, state="unreachable")
            for borrower in self._borrowers:
                self._send_status(borrower)
        self.end()

    def keep(self, seconds: int) -> None:
        self.status = replace(self.status, kept_for=seconds)
        self._time_disuse()

    def leave(self) -> None:
        """Records that its owner has finished. It then ends once it is unused."""
        self._owner_has_left = True
        self.status = replace(self.status, in_background=self.status.can_stay)
        self._time_disuse()

    def end(self) -> None:
        # At once: a borrower whose session ends asks next whether the holder is still there.
        with suppress(OSError):
            os.unlink(self.path)
        self._ended.set()

    def need_session(self, keep: int, asker: MuxSocket | None = None) -> bool:
        """Asks the others to close idle shells. Returns whether any other may have a session."""
        for borrower in self._borrowers - {asker}:
            borrower.send(Request.NEED_SESSION, keep)
        return self.spare.give_way() or bool(self._borrowers)

    async def _run(self) -> None:
        try:
            await self._ended.wait()
        finally:
            self.end()
            tasks = [*self._helpers, *self._clients.values()]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._listener.close()
            for client in self._clients:
                client.close()
            self.spare.close()
            try:
                if self._release:
                    await self._release()
            finally:
                for client in self._logging_out:
                    client.close()

    def _time_disuse(self) -> None:
        if self._unused:
            self._unused.cancel()
        is_unused = self._owner_has_left and not self._borrowers
        if self._logged_in.is_set():
            self._connection.is_unused = is_unused
        if is_unused and not self._ended.is_set():
            self._unused = asyncio.get_running_loop().call_later(self.status.kept_for, self.end)

    async def _accept(self) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(_PAUSE_WITHOUT_DESCRIPTORS)
                continue
            client = MuxSocket(accepted)
            self._clients[client] = asyncio.create_task(self._serve(client), name="serve a borrower")

    async def _serve(self, client: MuxSocket) -> None:
        try:
            with suppress(MasterGone, OSError, ValueError, termios.error):
                hello = await client.receive()
                is_lost = self._logged_in.is_set() and not self._connection.alive
                if (hello.kind, hello.number()) == (Kind.HELLO, VERSION) and not is_lost:
                    client.send(Kind.HELLO, VERSION)
                    while await self._answer(client, await client.receive()):
                        pass
        finally:
            del self._clients[client]
            if client not in self._logging_out:
                client.close()
            if client in self._borrowers:
                self._borrowers.remove(client)
                self._time_disuse()

    async def _answer(self, client: MuxSocket, message: Message) -> bool:
        """Answers one request. Returns whether the client may send another."""
        match message.kind:
            case Kind.NEW_SESSION | Kind.NEW_STDIO_FORWARD if self._logged_in.is_set():
                await self._open_for(client, message)
                return False
            case Kind.ALIVE_CHECK:
                # With no process id, the client does not signal a change of its terminal's size.
                client.send(Kind.ALIVE, message.number(), 0)
                return True
            case Request.NEED_SESSION:
                self.need_session(keep := message.number(), client)
                self._on_need(keep)
                return True
            case Request.BORROW:
                await self._admit(client, message.text())
            case Request.KEEP:
                self.keep(message.number())
            case Request.LOG_OUT:
                self.keep(0)
                if self.status.in_background:
                    self._logging_out.append(client)
                    self.end()
            case kind if kind != Request.STATUS:
                return False
        self._send_status(client)
        return True

    def _send_status(self, client: MuxSocket) -> None:
        status = replace(self.status, pid=os.getpid(), borrowers=len(self._borrowers))
        client.send(Request.STATUS, to_json(status))

    async def _admit(self, client: MuxSocket, cluster: str) -> None:
        self._borrowers.add(client)
        self._time_disuse()
        self.status = replace(self.status, clusters=tuple(dict.fromkeys((*self.status.clusters, cluster))))
        while not self._logged_in.is_set():
            self._send_status(client)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._logged_in.wait(), _SAY_STILL_LOGGING_IN_EVERY)
        # The borrower gives up meanwhile if the link is frozen, as after sleep.
        await self._connection.confirm()

    async def _open_for(self, client: MuxSocket, message: Message) -> None:
        request_id, _reserved = message.number(), message.text()
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(Endpoint(await client.receive_descriptor())))
                for _ in range(3 if message.kind == Kind.NEW_SESSION else 2)
            ]
            try:
                if message.kind == Kind.NEW_SESSION:
                    channel, window = await self._open_session(message, streams)
                    # Its session may be the one that the spare shell lacked.
                    stack.callback(self.spare.replace)
                    stack.callback(channel.close)
                    client.send(Kind.SESSION_OPENED, request_id, 0)
                    await relay_session(client, streams, channel, window)
                else:
                    stream = await self._connection.open_tcp(message.text(), message.number())
                    stack.callback(stream.close)
                    client.send(Kind.SESSION_OPENED, request_id, 0)
                    await relay_tcp(client, streams, stream)
            except SubsystemRefused:
                # As with OpenSSH, it is a session that ends at once.
                client.send(Kind.SESSION_OPENED, request_id, 0)
            except ChannelRefused as refusal:
                if self._connection.alive:
                    client.send(Kind.FAILURE, request_id, str(refusal))

    async def _open_session(self, message: Message, streams: list[Endpoint]) -> tuple[Channel, Window | None]:
        has_terminal, _x11, _agent, is_subsystem, _escape = (message.number() for _ in range(5))
        terminal_type, request = message.text(), message.text()
        if is_subsystem and request.startswith(STARTED_SHELL):
            startup = from_json(request.removeprefix(STARTED_SHELL), Startup)
            shell = await self.spare.take(startup) or await self._idle_shell(startup)
            self.spare.replace(startup)
            if not shell:
                raise ChannelRefused
            self.taken_over.add(shell.channel)
            streams[1].write(shell.introduction())
            return shell.channel, None
        if has_terminal:
            window = window_of(streams[0], terminal_type)
            # As with OpenSSH, the command then finds that it has none.
            with suppress(TerminalRefused):
                return await self._connection.open(request, window=window), window
        return await self._connection.open(request, subsystem=bool(is_subsystem)), None
