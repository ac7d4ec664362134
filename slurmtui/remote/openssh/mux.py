"""A client of a ControlMaster's socket, as in OpenSSH's PROTOCOL.mux.

`ssh -S` speaks this too, but logs in again when the master is gone or refuses, and costs a process.
"""

import os
import socket
import struct
from collections.abc import Sequence

from slurmtui.base.text import decode, encode
from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.transport import ChannelRefused

_VERSION = 4
_HELLO = 0x00000001
_NEW_SESSION = 0x10000002
_ALIVE_CHECK = 0x10000004
_NEW_STDIO_FORWARD = 0x10000008
_EXIT_MESSAGE = 0x80000004
_SESSION_OPENED = 0x80000006
_NO_ESCAPE_CHARACTER = 0xFFFFFFFF
_LONGEST_MESSAGE = 1 << 18


class MasterGone(Exception):
    """No master listens there, or it hung up."""


class MuxClient:
    """A connection to a master's socket. It carries at most one session, which ends when it is closed."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._control = Endpoint(os.dup(self._socket.fileno()))

    async def greet(self, path: str) -> None:
        try:
            self._socket.connect(path)
        except OSError:
            raise MasterGone from None
        self._send(_HELLO, _VERSION)
        if not (await self._receive()).startswith(_pack(_HELLO, _VERSION)):
            raise MasterGone

    async def open_session(
        self,
        request: str,
        streams: Sequence[int],
        *,
        subsystem: bool,
        terminal_type: str | None,
        forward_agent: bool,
        environment: Sequence[str],
    ) -> None:
        """Hands the master stdin, stdout and stderr. Returns or refuses once the server has answered."""
        request_id, reserved, want_terminal, want_x11 = 0, "", terminal_type is not None, False
        options = (want_terminal, want_x11, forward_agent, subsystem, _NO_ESCAPE_CHARACTER)
        self._send(_NEW_SESSION, request_id, reserved, *options, terminal_type or "", request, *environment)
        await self._hand_over(streams)

    async def open_tcp(self, address: str, port: int, streams: Sequence[int]) -> None:
        """Opens a TCP connection on this stdin and stdout, as `ssh -W` does."""
        self._send(_NEW_STDIO_FORWARD, 0, "", address, port)
        await self._hand_over(streams)

    async def master_pid(self) -> int:
        self._send(_ALIVE_CHECK, 0)
        return int.from_bytes((await self._receive())[8:12])

    async def exit_status(self) -> int:
        """Returns the session's exit status. Raises MasterGone if it ends without one."""
        while not (message := await self._receive()).startswith(_pack(_EXIT_MESSAGE)):
            pass
        return int.from_bytes(message[8:12])

    async def _hand_over(self, streams: Sequence[int]) -> None:
        try:
            for stream in streams:
                socket.send_fds(self._socket, [b"\0"], [stream])
        except OSError:
            raise MasterGone from None
        reply = await self._receive()
        if not reply.startswith(_pack(_SESSION_OPENED)):
            raise ChannelRefused(decode(reply[12:]))

    async def wait_closed(self) -> None:
        while await self._control.read():
            pass

    def close(self) -> None:
        self._control.close()
        self._socket.close()

    def _send(self, *fields: int | str) -> None:
        message = _pack(*fields)
        self._control.write(_pack(len(message)) + message)

    async def _receive(self) -> bytes:
        if (size := int.from_bytes(await self._read_exactly(4))) > _LONGEST_MESSAGE:
            raise MasterGone
        return await self._read_exactly(size)

    async def _read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._control.read(size - len(data))):
                raise MasterGone
            data += more
        return data


def _pack(*fields: int | str) -> bytes:
    return b"".join(
        struct.pack(">I", field) if isinstance(field, int) else _pack(len(encode(field))) + encode(field)
        for field in fields
    )
