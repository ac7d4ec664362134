"""A network link that can be slow, cut, frozen or down."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, Self

from tests.sandbox.ports import LOOPBACK

CHUNK = 1 << 18
# Bounds the data in flight, so a slow reader slows the sender as on a real link.
CHUNKS_IN_FLIGHT = 256


class _Connection:
    def __init__(self, delay: float) -> None:
        self._delay = delay
        self.writers: list[asyncio.StreamWriter] = []
        self.frozen = False

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Move one direction's data, each chunk leaving `delay` after it arrived."""
        clock = asyncio.get_running_loop().time
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_FLIGHT)

        async def receive() -> None:
            data = b"..."
            while data:
                try:
                    data = await reader.read(CHUNK)
                except OSError:
                    # Passed on like any other end, so that it cannot get through a frozen link.
                    data = b""
                await in_flight.put((clock() + self._delay, data))

        async with asyncio.TaskGroup() as group:
            group.create_task(receive())
            while True:
                due, data = await in_flight.get()
                await asyncio.sleep(due - clock())
                if self.frozen:
                    await asyncio.Future()
                if not data:
                    writer.write_eof()
                    return
                writer.write(data)
                await writer.drain()


class Link:
    """Relays `port` to `target`, both on loopback. Each method has taken effect when it returns."""

    def __init__(self, port: int, target: int, rtt_ms: float = 0) -> None:
        self.dials = 0
        self.port = port
        self._target = target
        self._delay = rtt_ms / 2000
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._listener: asyncio.Server | None = None
        # A thread of its own keeps data moving while a test blocks.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name=f"link-{port}", daemon=True)
        self._thread.start()
        self.refuse(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def drop(self) -> None:
        """Cut the open connections."""
        self._call(self._drop())

    def freeze(self) -> None:
        """Silence the open connections without closing them. New ones work."""
        self._call(self._freeze())

    def refuse(self, refusing: bool = True) -> None:
        """Refuse new connections, or accept them again. Open ones go on."""
        self._call(self._refuse(refusing))

    def drop_if_frozen(self) -> None:
        """The far end of a frozen connection never learns that the near end has gone."""
        if any(connection.frozen for connection in list(self._connections.values())):
            self.drop()

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self.refuse()
        self.drop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, action: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(action, self._loop).result()

    async def _drop(self) -> None:
        tasks = list(self._connections)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _freeze(self) -> None:
        for connection in self._connections.values():
            connection.frozen = True

    async def _refuse(self, refusing: bool) -> None:
        if refusing and self._listener:
            self._listener.close()
            self._listener = None
        elif not refusing and not self._listener:
            self._listener = await asyncio.start_server(self._accept, LOOPBACK, self.port, limit=CHUNK)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.dials += 1
        connection = _Connection(self._delay)
        connection.writers.append(writer)
        task = self._loop.create_task(self._relay(connection, reader, writer))
        self._connections[task] = connection
        # A callback, because a task cancelled before its first step runs no `finally`.
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        for writer in self._connections.pop(task).writers:
            if task.cancelled() or task.exception():
                writer.transport.abort()
            else:
                writer.close()

    async def _relay(
        self, connection: _Connection, near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter
    ) -> None:
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._target, limit=CHUNK)
        connection.writers.append(far_writer)
        async with asyncio.TaskGroup() as group:
            group.create_task(connection.carry(near_reader, far_writer))
            group.create_task(connection.carry(far_reader, near_writer))
