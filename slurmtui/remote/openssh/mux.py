"""A client of a ControlMaster's socket, as in OpenSSH's PROTOCOL.mux.

`ssh -S` speaks this too, but logs in afresh when the master is gone or refuses, and costs a process.
"""

import socket
import struct
from collections.abc import Sequence

from slurmtui.model.text import decode, encode
from slurmtui.remote.openssh.endpoint import Endpoint
from slurmtui.remote.transport import ChannelRefused

_VERSION = 4
_HELLO = 0x00000001
_NEW_SESSION = 0x10000002
_SESSION_OPENED = 0x80000006
_NO_ESCAPE_CHARACTER = 0xFFFFFFFF
_LONGEST_MESSAGE = 1 << 18


class MasterGone(Exception):
    """No master listens there, or it hung up."""


class MuxClient:
    """Carries at most one session, which ends when this is closed."""

    def __init__(self) -> None:
        self._control = Endpoint(socket.socket(socket.AF_UNIX))

    async def greet(self, path: str) -> None:
        try:
            self._control.socket.connect(path)
        except OSError:
            raise MasterGone from None
        self._send(_HELLO, _VERSION)
        if not (await self._receive()).startswith(_pack(_HELLO, _VERSION)):
            raise MasterGone

    async def open_session(
        self,
        request: str,
        streams: Sequence[socket.socket],
        *,
        subsystem: bool,
        forward_agent: bool,
        environment: Sequence[str],
    ) -> None:
        """Hands the master stdin, stdout and stderr. Returns or refuses once the server has answered."""
        request_id, reserved, terminal_type, want_terminal, want_x11 = 0, "", "", False, False
        wishes = (want_terminal, want_x11, forward_agent, subsystem, _NO_ESCAPE_CHARACTER)
        self._send(_NEW_SESSION, request_id, reserved, *wishes, terminal_type, request, *environment)
        try:
            for stream in streams:
                socket.send_fds(self._control.socket, [b"\0"], [stream.fileno()])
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
