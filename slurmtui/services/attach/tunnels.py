"""Carries connections to a job's port: through a relay in the job, or the scheduler's forwarder."""

import asyncio
import inspect
import itertools
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress

from slurmtui.base.text import decode
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.remote.attached import Attached, Marker, attach
from slurmtui.remote.command import Command, to_shell_code
from slurmtui.remote.shell import discard, keep_last
from slurmtui.remote.transport import Channel, ChannelRefused, Stream
from slurmtui.schedulers.capabilities import Dial, Tunnels
from slurmtui.services.attach import relay_program
from slurmtui.services.attach.node import JobNode, wait_for_start
from slurmtui.services.attach.relay_program import CLOSE, DATA, HEADER, OPEN, PIECES_IN_FLIGHT, TAKEN
from slurmtui.timings import timings

_NEEDS_PYTHON = 'command -v python3 >/dev/null || { echo "There is no python3 on the node." >&2; exit 127; }'

_LOOPBACK = "127.0.0.1"


class ForwardProcess(ABC):
    """A command on the host that carries connections to a job's port.

    It starts at once, and lasts until it is closed, the job ends or the connection to the host is lost.
    """

    def __init__(self, run: Coroutine[None, None, None]) -> None:
        self._failure: SlurmtuiError | None = None
        self._ready_or_ended = asyncio.Event()
        """Set by `run` once it is ready, or has ended."""
        self._running = asyncio.create_task(run, name="carry connections to a port")

    @property
    def ended(self) -> bool:
        return self._running.done()

    async def connect(self) -> Stream | None:
        """Returns a connection, or None if nothing listens there. Raises if the command could not start."""
        await self._ready_or_ended.wait()
        if self._failure:
            raise self._failure
        return None if self.ended else await self._connect()

    async def close(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])

    @abstractmethod
    async def _connect(self) -> Stream | None: ...


class Relay(ForwardProcess):
    """Reaches a port as the job itself sees it, through one `relay_program` inside the job."""

    def __init__(self, job_node: JobNode, port: int) -> None:
        super().__init__(self._run(job_node, port))
        self._channel: Channel | None = None
        self._connections: dict[int, _RelayedStream] = {}
        self._numbers = itertools.count()

    async def _connect(self) -> Stream | None:
        number = next(self._numbers)

        def send(kind: int, data: bytes) -> None:
            if self._channel and number in self._connections:
                self._channel.write(HEADER.pack(kind, number, len(data)) + data)
            if kind == CLOSE:
                self._connections.pop(number, None)

        connection = self._connections[number] = _RelayedStream(send)
        send(OPEN, b"")
        if await connection.accepted:
            return connection
        connection.close()
        return None

    async def _run(self, job_node: JobNode, port: int) -> None:
        started = Marker(None)
        # Isolated, so that a queue.py in the job's folder is not taken for the library's.
        python = Command(("python3", "-I", "-c", inspect.getsource(relay_program), str(port)))
        text = f"{_NEEDS_PYTHON}; {started.printing()}; {to_shell_code(python)}"
        try:
            command = await job_node.command(text, terminal=False)
            async with attach(job_node.cluster.host, command, background=True) as attached:
                await wait_for_start(attached, started, job_node.refusal)
                self._channel = attached.channel
                self._ready_or_ended.set()
                await asyncio.gather(
                    self._receive(attached), attached.stderr.read_to(started.marker, discard)
                )
        except SlurmtuiError as error:
            self._failure = error
        finally:
            self._channel = None
            self._ready_or_ended.set()
            for connection in self._connections.values():
                connection.receive(CLOSE, b"")

    async def _receive(self, attached: Attached) -> None:
        buffer = bytearray()
        while data := await attached.stdout.read():
            buffer += data
            while len(buffer) >= HEADER.size:
                kind, number, length = HEADER.unpack_from(buffer)
                if len(buffer) < (end := HEADER.size + length):
                    break
                if connection := self._connections.get(number):
                    connection.receive(kind, bytes(buffer[HEADER.size : end]))
                del buffer[:end]


class _RelayedStream:
    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self.accepted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._send = send
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._credit = asyncio.Semaphore(PIECES_IN_FLIGHT)
        self._gone = False

    def receive(self, kind: int, data: bytes) -> None:
        if not self.accepted.done():
            self.accepted.set_result(kind == OPEN)
        self._gone |= kind == CLOSE
        if kind in (DATA, CLOSE):
            self._inbox.put_nowait(data)
        if kind in (TAKEN, CLOSE):
            self._credit.release()

    def write(self, data: bytes) -> None:
        self._send(DATA, data)

    async def drain(self) -> None:
        if not self._gone:
            await self._credit.acquire()

    async def read(self) -> bytes:
        if data := await self._inbox.get():
            self._send(TAKEN, b"")
        return data

    def end_input(self) -> None:
        self._send(DATA, b"")

    def close(self) -> None:
        self._send(CLOSE, b"")


class Tunnel(ForwardProcess):
    """Reaches a port through the scheduler's own forwarder, which runs on the host.

    It learns only after connecting that nothing listens, and then ends and calls `on_refused`.
    """

    _LISTENING = re.compile(rb"127\.0\.0\.1:([0-9]+)\D")

    def __init__(
        self, job_node: JobNode, scheduler: Tunnels, port: int, on_refused: Callable[[], None]
    ) -> None:
        super().__init__(self._run(scheduler, port))
        self._job_node = job_node
        self._on_refused = on_refused
        self._listens_on = ""

    async def _connect(self) -> Stream | None:
        if not self._listens_on:
            return None
        try:
            return await self._job_node.cluster.host.dial(_LOOPBACK, int(self._listens_on))
        except ChannelRefused:
            raise ActionFailed(f"{self._job_node.cluster.name} allows no TCP forwarding over SSH") from None

    async def _command(self, scheduler: Tunnels, port: int) -> Command:
        return scheduler.tunnel(self._job_node.node, port)

    async def _run(self, scheduler: Tunnels, port: int) -> None:
        job_node, stderr = self._job_node, bytearray()
        try:
            command = await self._command(scheduler, port)
            async with attach(job_node.cluster.host, command, background=True) as attached:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timings().start_in_a_job) as deadline:
                        await asyncio.gather(
                            self._find_port(attached, deadline), _collect_stderr(attached, stderr)
                        )
            if not self._listens_on:
                self._failure = job_node.refusal(decode(bytes(stderr)).strip())
            elif b"refused" in stderr:
                self._on_refused()
        except SlurmtuiError as error:
            self._failure = error
        finally:
            self._ready_or_ended.set()

    async def _find_port(self, attached: Attached, deadline: asyncio.Timeout) -> None:
        printed = b""
        while data := await attached.stdout.read():
            if not self._listens_on and (found := self._LISTENING.search(printed := printed + data)):
                self._listens_on = decode(found[1])
                deadline.reschedule(None)
                self._ready_or_ended.set()


class PrivateTunnel(Tunnel):
    """A tunnel over a Unix socket, for a forwarder on this machine, where any user could reach a port."""

    _LISTENING = re.compile(rb"(.+)\n")
    _socket_path = ""
    _dial: Dial | None = None

    async def _run(self, scheduler: Tunnels, port: int) -> None:
        # Not in TMPDIR, which can be too long for a socket's name.
        with tempfile.TemporaryDirectory(prefix="slurmtui-", dir="/tmp") as folder:
            self._socket_path = f"{folder}/api"
            await super()._run(scheduler, port)

    async def _command(self, scheduler: Tunnels, port: int) -> Command:
        command, self._dial = await scheduler.private_tunnel(self._job_node.node, port, self._socket_path)
        return command

    async def _connect(self) -> Stream | None:
        try:
            async with asyncio.timeout(timings().start_in_a_job):
                return await self._dial(self._on_error) if self._dial else None
        except OSError as error:
            raise self._job_node.refusal(str(error) or "It gave no answer.") from None

    def _on_error(self, error: str) -> None:
        if "refused" in error:
            self._on_refused()


async def _collect_stderr(attached: Attached, stderr: bytearray) -> None:
    keep = keep_last(stderr, 2000)
    while data := await attached.stderr.read():
        await keep(data)
