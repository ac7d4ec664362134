"""Connections to a port as the job itself sees it, all through one command inside the job."""

import asyncio
import inspect
import itertools
from collections.abc import Callable

from slurmtui.errors import SlurmtuiError
from slurmtui.remote.attached import Attached, Signpost, attach
from slurmtui.remote.command import Command, to_last_words
from slurmtui.remote.shell import discard
from slurmtui.remote.transport import Channel, Stream
from slurmtui.services.inside import relay_program
from slurmtui.services.inside.carrier import Carrier
from slurmtui.services.inside.place import Place, see_start
from slurmtui.services.inside.relay_program import CLOSE, DATA, HEADER, OPEN, PIECES_IN_FLIGHT, TAKEN

_NEEDS_PYTHON = 'command -v python3 >/dev/null || { echo "There is no python3 on the node." >&2; exit 127; }'


class Relay(Carrier):
    def __init__(self, place: Place, port: int) -> None:
        super().__init__(self._run(place, port))
        self._channel: Channel | None = None
        self._connections: dict[int, _Relayed] = {}
        self._numbers = itertools.count()

    async def _connect(self) -> Stream | None:
        number = next(self._numbers)

        def send(kind: int, data: bytes) -> None:
            if self._channel and number in self._connections:
                self._channel.write(HEADER.pack(kind, number, len(data)) + data)
            if kind == CLOSE:
                self._connections.pop(number, None)

        connection = self._connections[number] = _Relayed(send)
        send(OPEN, b"")
        if await connection.accepted:
            return connection
        connection.close()
        return None

    async def _run(self, place: Place, port: int) -> None:
        started = Signpost(None)
        # Isolated, so that a queue.py in the job's folder is not taken for the library's.
        python = Command(("python3", "-I", "-c", inspect.getsource(relay_program), str(port)))
        text = f"{_NEEDS_PYTHON}; {started.printing()}; {to_last_words(python)}"
        try:
            command = await place.command(text, terminal=False)
            async with attach(place.cluster.host, command, background=True) as attached:
                await see_start(attached, started, place.refusal)
                self._channel = attached.channel
                self._settled.set()
                await asyncio.gather(
                    self._receive(attached), attached.stderr.read_to(started.marker, discard)
                )
        except SlurmtuiError as error:
            self._failure = error
        finally:
            self._channel = None
            self._settled.set()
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


class _Relayed:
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
