"""SFTP sessions: many requests in flight on one channel, with reads asked for ahead."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import TypeVar

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, SlurmtuiError, TimedOut, Unreachable
from slurmtui.model.files import FileEntry
from slurmtui.remote.files.access import kind_of, map_concurrently
from slurmtui.remote.files.sftp import packets
from slurmtui.remote.files.sftp.packets import (
    END_OF_FILE,
    Attributes,
    MalformedPacket,
    Names,
    Reply,
    RequestType,
    Status,
    pack_range,
)
from slurmtui.remote.shell import Sink
from slurmtui.remote.transport import (
    Channel,
    ChannelRefused,
    SubsystemRefused,
    Transport,
    connection_lost_error,
)
from slurmtui.timings import timings

MAX_WINDOW = 256
_NARROWEST = 2
_TOLERATED_QUEUE_SECONDS = 0.15

_MAX_ERROR_BYTES = 2000

_Expected = TypeVar("_Expected")

_BLOCK = 64 << 10
# Too little to clog a connection, and many small files need more slots than a new window has.
_SMALL_READ = 8 << 10
_MAX_PAGES_AHEAD = 32


class RequestWindow:
    """The limit on the bulk reads that are in flight at once.

    It widens until replies begin to queue, since all else on the connection waits in that same queue.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.width = 2 * _NARROWEST
        self._clock = clock
        self._slots = asyncio.Semaphore(self.width)
        self._quickest = math.inf

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Holds one slot of the window for the block, whose duration widens or narrows the window."""
        await self._slots.acquire()
        change, began = 0, self._clock()
        try:
            yield
            change = self._change_after(self._clock() - began)
        finally:
            self.width += change
            for _ in range(1 + change):
                self._slots.release()

    def _change_after(self, seconds: float) -> int:
        self._quickest = min(self._quickest, seconds)
        if seconds - self._quickest > _TOLERATED_QUEUE_SECONDS:
            return -1 if self.width > _NARROWEST else 0
        # A quick reply proves nothing of a width that is not used up.
        return 1 if self._slots.locked() and self.width < MAX_WINDOW else 0


# None once the session has ended. An exception that nobody waits for would be printed.
PendingReply = asyncio.Future[Reply | None]


class RequestFailed(Exception):
    """The server answered one request with an error status. The session goes on."""

    def __init__(self, status: Status) -> None:
        super().__init__(status.reason)
        self.code = status.code


class Session:
    """One SFTP server on one channel: many requests at a time, each matched with its reply."""

    def __init__(self, host: str, transport: Transport, channel: Channel, timeout: float) -> None:
        self.window = RequestWindow()
        self._host = host
        self._transport = transport
        self._channel = channel
        self._timeout = timeout
        self._number = 0
        self._pending: dict[int, PendingReply] = {}
        self._greeted = asyncio.Event()
        self._failure: SlurmtuiError | None = None
        self._silence: asyncio.TimerHandle | None = None
        self._stderr_text = b""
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

    def send(self, kind: RequestType, path_or_handle: bytes, rest: bytes = b"") -> PendingReply:
        pending: PendingReply = asyncio.get_running_loop().create_future()
        if self._failure:
            pending.set_result(None)
            return pending
        self._number = (self._number + 1) % (1 << 32)
        self._pending[self._number] = pending
        self._channel.write(packets.pack_request(kind, self._number, path_or_handle, rest))
        if self._silence is None:
            self._restart_silence()
        return pending

    async def ask(
        self, kind: RequestType, path_or_handle: bytes, expected: type[_Expected], rest: bytes = b""
    ) -> _Expected:
        """Sends a request and returns its reply, which must be of the `expected` type."""
        return self._checked(await self.send(kind, path_or_handle, rest), expected)

    async def do(self, kind: RequestType, path_or_handle: bytes, rest: bytes = b"") -> None:
        """Sends a request whose only reply is a status, and raises unless that is OK."""
        await self.confirm(self.send(kind, path_or_handle, rest))

    async def confirm(self, sent: PendingReply) -> None:
        """Waits for the status of a request that was sent, and raises unless it is OK."""
        if (status := self._checked(await sent, Status)).code != packets.OK:
            raise RequestFailed(status)

    @asynccontextmanager
    async def handle(
        self,
        kind: RequestType,
        path: bytes,
        rest: bytes = b"",
        on_close: Callable[[PendingReply], None] | None = None,
    ) -> AsyncIterator[bytes]:
        """Opens a file or folder for the block. If that ends well, `on_close` gets the CLOSE to confirm."""
        opening = self.send(kind, path, rest)
        try:
            # Shielded, because the server opens it even if the caller has left.
            yield (handle := self._checked(await asyncio.shield(opening), bytes))
        except BaseException:
            opening.add_done_callback(self._close_handle)
            raise
        closing = self.send(RequestType.CLOSE, handle)
        if on_close:
            on_close(closing)

    async def close(self) -> None:
        self._end(connection_lost_error(self._host))
        await asyncio.wait([self._reading, self._reading_errors])

    def _close_handle(self, opening: PendingReply) -> None:
        if isinstance(handle := opening.result(), bytes):
            self.send(RequestType.CLOSE, handle)

    def _checked(self, reply: Reply | None, expected: type[_Expected]) -> _Expected:
        if isinstance(reply, expected):
            return reply
        if isinstance(reply, Status):
            raise RequestFailed(reply)
        raise self._end(self._garbled())

    async def _read_replies(self) -> None:
        buffer = bytearray()
        try:
            while data := await self._channel.read():
                buffer += data
                while (packet := packets.take_packet(buffer)) is not None:
                    self._receive(packet)
                self._restart_silence()
        except MalformedPacket:
            self._end(self._garbled() if self._greeted.is_set() else self._stray_output(bytes(buffer)))
            return
        if not self._greeted.is_set():
            await asyncio.wait([self._reading_errors], timeout=1)
        if self._greeted.is_set() or not self._transport.connected:
            self._end(self._transport.fault or connection_lost_error(self._host))
        else:
            self._end(not_offered(self._host, decode(bytes(buffer) + self._stderr_text).strip()))

    def _receive(self, packet: bytes) -> None:
        if not self._greeted.is_set():
            packets.check_greeting(packet)
            self._greeted.set()
            return
        number, reply = packets.parse_reply(packet)
        if (pending := self._pending.pop(number, None)) is None:
            raise MalformedPacket
        if not pending.cancelled():
            pending.set_result(reply)

    async def _read_errors(self) -> None:
        while data := await self._channel.read_errors():
            self._stderr_text = (self._stderr_text + data)[-_MAX_ERROR_BYTES:]

    def _restart_silence(self) -> None:
        if self._silence:
            self._silence.cancel()
            self._silence = None
        if self._pending or not self._greeted.is_set():
            self._silence = asyncio.get_running_loop().call_later(self._timeout, self._time_out)

    def _time_out(self) -> None:
        # A server works through its requests in turn, so one that is stuck holds up all later ones.
        self._end(timed_out(self._host, self._timeout))

    def _end(self, failure: SlurmtuiError) -> SlurmtuiError:
        """Ends the session, and returns the first failure that was given as the reason."""
        if self._failure is None:
            self._failure = failure
            self._channel.close()
            self._reading.cancel()
            self._reading_errors.cancel()
            self._greeted.set()
            while self._pending:
                if not (pending := self._pending.popitem()[1]).cancelled():
                    pending.set_result(None)
            self._restart_silence()
        return self._failure

    def _stray_output(self, output: bytes) -> SlurmtuiError:
        return ActionFailed(
            f"Something on {self._host} prints text that breaks SFTP",
            decode(output.partition(b"\0")[0][:_MAX_ERROR_BYTES]).strip(),
            "Have start-up files there, such as .bashrc or .cshrc, print only in interactive shells.",
        )

    def _garbled(self) -> SlurmtuiError:
        hint = "Try again. If it keeps failing, check that `sftp HOST` works."
        return Unreachable(f"{self._host} sent a reply that is not SFTP", hint=hint)


def not_offered(host: str, detail: str = "") -> ActionFailed:
    return ActionFailed(f"{host} does not offer SFTP", detail, "Ask its administrators to enable it.")


def timed_out(host: str, seconds: float) -> TimedOut:
    return TimedOut(
        f"{host} gave no answer in {seconds:g} s",
        "While using SFTP",
        "A file system there may be stuck. Try again later.",
    )


class Sessions:
    """The SFTP sessions of one transport, opened when needed and again after they end.

    There is one for bulk data and one for the rest, or one for both where the server allows no more.
    """

    def __init__(self, host: str, transport: Transport, timeout: float) -> None:
        self._host = host
        self._transport = transport
        self._timeout = timeout
        self._by_bulk: dict[bool, Session] = {}
        self._opening = asyncio.Lock()

    async def get(self, *, bulk: bool) -> Session:
        if not (session := self._live(bulk)):
            async with self._opening:
                session = self._by_bulk[bulk] = self._live(bulk) or await self._open(bulk)
        await session.wait_ready()
        return session

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._by_bulk.values()))

    def _live(self, bulk: bool) -> Session | None:
        session = self._by_bulk.get(bulk)
        return session if session and not session.ended else None

    async def _open(self, bulk: bool) -> Session:
        for pause in (0, *timings().sftp_retries):
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(self._timeout):
                    channel = await self._transport.open_subsystem("sftp")
            except ChannelRefused:
                if other := self._live(not bulk):
                    return other
            except SubsystemRefused:
                raise not_offered(self._host) from None
            except TimeoutError:
                raise timed_out(self._host, self._timeout) from None
            else:
                return Session(self._host, self._transport, channel, self._timeout)
        raise Unreachable(
            f"{self._host} allows no more sessions, so SFTP cannot start",
            hint="Ask its administrators to raise MaxSessions.",
        )


async def read_range(session: Session, handle: bytes, span: range, *, bulk: bool) -> bytes:
    blocks: list[bytes] = []

    async def collect(data: bytes) -> None:
        blocks.append(data)

    await stream_range(session, handle, span, collect, bulk=bulk)
    return b"".join(blocks)


async def stream_range(session: Session, handle: bytes, span: range, sink: Sink, *, bulk: bool) -> None:
    """Passes a range of an open file to `sink`, in order and without gaps. Stops where the file ends."""
    ahead: deque[asyncio.Task[bytes]] = deque()
    offset = span.start
    try:
        while ahead or offset < span.stop:
            while offset < span.stop and len(ahead) < MAX_WINDOW:
                length = min(_BLOCK, span.stop - offset)
                ahead.append(asyncio.create_task(_read_block(session, handle, offset, length, bulk)))
                offset += length
            if data := await ahead.popleft():
                await sink(data)
            if len(data) < _BLOCK:
                return
    finally:
        for reading in ahead:
            reading.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)


async def _read_block(session: Session, handle: bytes, offset: int, length: int, bulk: bool) -> bytes:
    data = b""
    async with session.window.place() if bulk and length > _SMALL_READ else nullcontext():
        # A server may send less than was asked for, even before the end.
        while len(data) < length:
            rest = pack_range(offset + len(data), length - len(data))
            try:
                more = await session.ask(RequestType.READ, handle, bytes, rest)
            except RequestFailed as error:
                if error.code != END_OF_FILE:
                    raise
                break
            if not more:
                break
            data += more
    return data[:length]


async def read_names(session: Session, folder: bytes, limit: int | None = None) -> Names:
    """Returns the folder's entries with plain names, as any other could lead a walk out of the folder."""
    async with session.handle(RequestType.OPENDIR, folder) as handle:

        async def read_page(_: int) -> Names:
            try:
                return await session.ask(RequestType.READDIR, handle, list)
            except RequestFailed as error:
                if error.code != END_OF_FILE:
                    raise
                return []

        names: Names = []
        count = 2
        while True:
            pages = await map_concurrently(read_page, range(count), count)
            names += [named for page in pages for named in page if _is_plain(named[0])]
            if not all(pages) or (limit and len(names) >= limit):
                return names
            count = min(4 * count, _MAX_PAGES_AHEAD)


def entry_of(name: str, found: Attributes, link_target: str | None = None) -> FileEntry:
    mode = found.mode
    return FileEntry(name, kind_of(mode), found.size, float(found.modified), mode & 0o7777, link_target)


def _is_plain(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
