"""Both ends of a ControlMaster's socket, as in OpenSSH's PROTOCOL.mux.

`ssh -S` speaks this too, but logs in again when the master is gone or refuses, and costs a process.
"""

import os
import socket
import struct
from collections.abc import Sequence
from enum import IntEnum

from slurmtui.base.text import decode, encode
from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.transport import ChannelRefused

VERSION = 4
_NO_ESCAPE_CHARACTER = 0xFFFFFFFF
_LONGEST_MESSAGE = 1 << 18


class Kind(IntEnum):
    """The number that begins a message."""

    HELLO = 0x00000001
    NEW_SESSION = 0x10000002
    ALIVE_CHECK = 0x10000004
    NEW_STDIO_FORWARD = 0x10000008
    FAILURE = 0x80000003
    EXIT_MESSAGE = 0x80000004
    ALIVE = 0x80000005
    SESSION_OPENED = 0x80000006


class MasterGone(Exception):
    """No master listens there, or the other end hung up."""


class Message:
    """A message, whose fields are read in turn."""

    def __init__(self, data: bytes) -> None:
        self._rest = data
        self.kind = self.number()

    def number(self) -> int:
        return int.from_bytes(self._take(4))

    def text(self) -> str:
        return decode(self._take(self.number()))

    def _take(self, size: int) -> bytes:
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken


class MuxSocket:
    """One connection between a master and a client. It carries at most one session, which ends with it."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.setblocking(False)
        self._control = Endpoint(os.dup(self._socket.fileno()))

    def send(self, *fields: int | str) -> None:
        message = _pack(*fields)
        self._control.write(_pack(len(message)) + message)

    async def receive(self) -> Message:
        if (size := int.from_bytes(await self._read_exactly(4))) > _LONGEST_MESSAGE:
            raise MasterGone
        return Message(await self._read_exactly(size))

    async def receive_descriptor(self) -> int:
        await self._control.wait_readable()
        _, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        if not descriptors:
            raise MasterGone
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]

    async def wait_closed(self) -> None:
        while await self._control.read():
            pass

    def close(self) -> None:
        self._control.close()
        self._socket.close()

    async def _read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._control.read(size - len(data))):
                raise MasterGone
            data += more
        return data


class MuxClient(MuxSocket):
    """The client's end."""

    def __init__(self) -> None:
        super().__init__(socket.socket(socket.AF_UNIX))

    async def greet(self, path: str) -> None:
        try:
            self._socket.connect(path)
        except OSError:
            raise MasterGone from None
        self.send(Kind.HELLO, VERSION)
        hello = await self.receive()
        if (hello.kind, hello.number()) != (Kind.HELLO, VERSION):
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
        self.send(
            Kind.NEW_SESSION, request_id, reserved, *options, terminal_type or "", request, *environment
        )
        await self._hand_over(streams)

    async def open_tcp(self, address: str, port: int, streams: Sequence[int]) -> None:
        """Opens a TCP connection on this stdin and stdout, as `ssh -W` does."""
        self.send(Kind.NEW_STDIO_FORWARD, 0, "", address, port)
        await self._hand_over(streams)

    async def master_pid(self) -> int:
        self.send(Kind.ALIVE_CHECK, 0)
        return _after_id(await self.receive()).number()

    async def exit_status(self) -> int:
        """Returns the session's exit status. Raises MasterGone if it ends without one."""
        while (message := await self.receive()).kind != Kind.EXIT_MESSAGE:
            pass
        return _after_id(message).number()

    async def _hand_over(self, streams: Sequence[int]) -> None:
        # A long command line fills the socket, which on a Mac takes 8 KB.
        await self._control.drain()
        try:
            for stream in streams:
                socket.send_fds(self._socket, [b"\0"], [stream])
        except OSError:
            raise MasterGone from None
        if (reply := await self.receive()).kind != Kind.SESSION_OPENED:
            raise ChannelRefused(_after_id(reply).text())


def _after_id(reply: Message) -> Message:
    """Returns the reply, read up to what follows the number of its request or session."""
    reply.number()
    return reply


def _pack(*fields: int | str) -> bytes:
    return b"".join(
        struct.pack(">I", field) if isinstance(field, int) else _pack(len(encode(field))) + encode(field)
        for field in fields
    )
