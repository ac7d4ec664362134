"""One SFTP server on one channel: many requests at a time, each matched with its reply."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, SlurmtuiError, TimedOut, Unreachable
from slurmtui.remote.files.sftp import packets
from slurmtui.remote.files.sftp.packets import Garbled, Reply, Request, Status
from slurmtui.remote.files.sftp.window import RequestWindow
from slurmtui.remote.transport import Channel, Transport, link_lost

_KEPT_BYTES = 2000

_Expected = TypeVar("_Expected")
# None once the session has ended. An exception that nobody waits for would be printed.
Awaited = asyncio.Future[Reply | None]


class Declined(Exception):
    """The server would not do one request. The session goes on."""

    def __init__(self, status: Status) -> None:
        super().__init__(status.reason)
        self.code = status.code


class Session:
    def __init__(self, host: str, transport: Transport, channel: Channel, timeout: float) -> None:
        self.window = RequestWindow()
        self._host = host
        self._transport = transport
        self._channel = channel
        self._timeout = timeout
        self._number = 0
        self._awaited: dict[int, Awaited] = {}
        self._greeted = asyncio.Event()
        self._failure: SlurmtuiError | None = None
        self._silence: asyncio.TimerHandle | None = None
        self._complaint = b""
        self._reading_errors = asyncio.create_task(self._read_errors(), name="read SFTP's errors")
        self._reading = asyncio.create_task(self._read_replies(), name="read SFTP's replies")
        channel.write(packets.HELLO)
        self._restart_silence()

    @property
    def ended(self) -> bool:
        return self._failure is not None

    async def wait_ready(self) -> None:
        await self._greeted.wait()
        if self._failure:
            raise self._failure

    def send(self, kind: Request, subject: bytes, rest: bytes = b"") -> Awaited:
        awaited: Awaited = asyncio.get_running_loop().create_future()
        if self._failure:
            awaited.set_result(None)
            return awaited
        self._number = (self._number + 1) % (1 << 32)
        self._awaited[self._number] = awaited
        self._channel.write(packets.pack_request(kind, self._number, subject, rest))
        if self._silence is None:
            self._restart_silence()
        return awaited

    async def ask(
        self, kind: Request, subject: bytes, expected: type[_Expected], rest: bytes = b""
    ) -> _Expected:
        return self._checked(await self.send(kind, subject, rest), expected)

    async def do(self, kind: Request, subject: bytes, rest: bytes = b"") -> None:
        """A request that has no answer but whether it worked."""
        await self.confirm(self.send(kind, subject, rest))

    async def confirm(self, sent: Awaited) -> None:
        if (status := self._checked(await sent, Status)).code != packets.OK:
            raise Declined(status)

    @asynccontextmanager
    async def handle(
        self, kind: Request, path: bytes, rest: bytes = b"", on_close: Callable[[Awaited], None] | None = None
    ) -> AsyncIterator[bytes]:
        """An open file or folder. If the block ends well, `on_close` gets the CLOSE to confirm."""
        opening = self.send(kind, path, rest)
        try:
            # Shielded, because the server opens it even if the caller has left.
            yield (handle := self._checked(await asyncio.shield(opening), bytes))
        except BaseException:
            opening.add_done_callback(self._close_handle)
            raise
        closing = self.send(Request.CLOSE, handle)
        if on_close:
            on_close(closing)

    async def close(self) -> None:
        self._end(link_lost(self._host))
        await asyncio.wait([self._reading, self._reading_errors])

    def _close_handle(self, opening: Awaited) -> None:
        if isinstance(handle := opening.result(), bytes):
            self.send(Request.CLOSE, handle)

    def _checked(self, reply: Reply | None, expected: type[_Expected]) -> _Expected:
        if isinstance(reply, expected):
            return reply
        if isinstance(reply, Status):
            raise Declined(reply)
        raise self._end(self._garbled())

    async def _read_replies(self) -> None:
        buffer = bytearray()
        try:
            while data := await self._channel.read():
                buffer += data
                while (packet := packets.take_packet(buffer)) is not None:
                    self._receive(packet)
                self._restart_silence()
        except Garbled:
            self._end(self._garbled() if self._greeted.is_set() else self._disturbed(bytes(buffer)))
            return
        if not self._greeted.is_set():
            await asyncio.wait([self._reading_errors], timeout=1)
        if self._greeted.is_set() or not self._transport.connected:
            self._end(self._transport.fault or link_lost(self._host))
        else:
            self._end(not_offered(self._host, decode(bytes(buffer) + self._complaint).strip()))

    def _receive(self, packet: bytes) -> None:
        if not self._greeted.is_set():
            packets.check_greeting(packet)
            self._greeted.set()
            return
        number, reply = packets.parse_reply(packet)
        if (awaited := self._awaited.pop(number, None)) is None:
            raise Garbled
        if not awaited.cancelled():
            awaited.set_result(reply)

    async def _read_errors(self) -> None:
        while data := await self._channel.read_errors():
            self._complaint = (self._complaint + data)[-_KEPT_BYTES:]

    def _restart_silence(self) -> None:
        if self._silence:
            self._silence.cancel()
            self._silence = None
        if self._awaited or not self._greeted.is_set():
            self._silence = asyncio.get_running_loop().call_later(self._timeout, self._time_out)

    def _time_out(self) -> None:
        # A server works through its requests in turn, so one that is stuck holds up all later ones.
        self._end(timed_out(self._host, self._timeout))

    def _end(self, failure: SlurmtuiError) -> SlurmtuiError:
        """Returns why it ended, which is the first reason given."""
        if self._failure is None:
            self._failure = failure
            self._channel.close()
            self._reading.cancel()
            self._reading_errors.cancel()
            self._greeted.set()
            while self._awaited:
                if not (awaited := self._awaited.popitem()[1]).cancelled():
                    awaited.set_result(None)
            self._restart_silence()
        return self._failure

    def _disturbed(self, output: bytes) -> SlurmtuiError:
        return ActionFailed(
            f"Something on {self._host} prints into SFTP",
            decode(output.partition(b"\0")[0][:_KEPT_BYTES]).strip(),
            "Have start-up files there, such as .bashrc or .cshrc, print only in interactive shells.",
        )

    def _garbled(self) -> SlurmtuiError:
        hint = "Try again. If it stays so, check that `sftp HOST` works."
        return Unreachable(f"{self._host} sent a reply that is not SFTP", hint=hint)


def not_offered(host: str, detail: str = "") -> ActionFailed:
    return ActionFailed(f"{host} does not offer SFTP", detail, "Ask its administrators to enable it.")


def timed_out(host: str, seconds: float) -> TimedOut:
    return TimedOut(
        f"{host} gave no answer in {seconds:g} s",
        "While using SFTP",
        "A file system there may be stuck. Try again later.",
    )
