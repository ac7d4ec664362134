"""A connection to a pod's port, as the Kubernetes API gives it over a WebSocket (RFC 6455).

A message starts with its channel: 0 for data and 1 for errors. Each channel's first holds only the port.
"""

import asyncio
import base64
import os
import re
from collections.abc import Callable
from contextlib import suppress

from slurmtui.base.text import decode

_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_LAST, _MASKED = 0x80, 0x80
_DATA = b"\0"
# The protocol cannot close one direction. Under kubectl, too, the node ends a connection this long after.
_SECONDS_AFTER_END_OF_INPUT = 1


async def open_port(socket_path: str, path: str, on_error: Callable[[str], None]) -> "PortStream":
    """Opens a stream to the port. Raises OSError, also for a refused upgrade.

    `on_error` is called with the errors that the node sends later.
    """
    reader, writer = await asyncio.open_unix_connection(socket_path)
    try:
        lines = (
            f"GET {path} HTTP/1.1",
            "Host: localhost",
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
            "Sec-WebSocket-Protocol: v4.channel.k8s.io",
        )
        writer.write("\r\n".join([*lines, "", ""]).encode())
        try:
            head = decode(await reader.readuntil(b"\r\n\r\n"))
        except (EOFError, asyncio.LimitOverrunError):
            raise ConnectionError("kubectl gave no answer.") from None
        if not head.startswith("HTTP/1.1 101"):
            body = ""
            with suppress(TimeoutError):
                body = decode(await asyncio.wait_for(reader.read(2000), 1))
            message = re.search(r'"message": ?"((?:[^"\\]|\\.)*)"', body)
            status = head.partition("\r")[0].split(" ", 2)[-1]
            raise ConnectionError(
                f"({status}) " + (message[1].replace('\\"', '"') if message else body.strip())
            )
    except BaseException:
        writer.close()
        raise
    return PortStream(reader, writer, on_error)


class PortStream:
    """The byte stream to a pod's port, carried in WebSocket messages."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_error: Callable[[str], None]
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._on_error = on_error
        self._begun: set[bytes] = set()
        self._ending: asyncio.TimerHandle | None = None

    def write(self, data: bytes) -> None:
        self._send(_BINARY, _DATA + data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def read(self) -> bytes:
        with suppress(EOFError):
            while (message := await self._receive()) is not None:
                channel, data = message[:1], message[1:]
                if channel not in self._begun:
                    self._begun.add(channel)
                elif channel != _DATA:
                    self._on_error(decode(data))
                elif data:
                    if self._ending:
                        self.end_input()
                    return data
        return b""

    def end_input(self) -> None:
        if self._ending:
            self._ending.cancel()
        self._ending = asyncio.get_running_loop().call_later(_SECONDS_AFTER_END_OF_INPUT, self.close)

    def close(self) -> None:
        self._writer.close()

    async def _receive(self) -> bytes | None:
        """Returns the next message, or None once the server has closed."""
        message = b""
        while True:
            first, length = await self._reader.readexactly(2)
            if length >= 126:
                length = int.from_bytes(await self._reader.readexactly(2 if length == 126 else 8))
            payload, kind = await self._reader.readexactly(length), first & 0x0F
            if kind == _CLOSE:
                return None
            if kind == _PING:
                self._send(_PONG, payload)
            elif kind != _PONG:
                message += payload
                if first & _LAST:
                    return message

    def _send(self, kind: int, payload: bytes) -> None:
        size = len(payload)
        marker, width = (size, 0) if size < 126 else (126, 2) if size < 1 << 16 else (127, 8)
        head = bytes([_LAST | kind, _MASKED | marker]) + (size.to_bytes(width) if width else b"")
        mask = os.urandom(4)
        masked = int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        if not self._writer.is_closing():
            self._writer.write(head + mask + masked.to_bytes(size))
