"""A borrower's session in the holder: the bytes between its descriptors and a channel of the connection."""

import asyncio
import termios
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from slurmtui.remote.endpoint import Endpoint
from slurmtui.remote.openssh.mux import Kind, MuxSocket
from slurmtui.remote.transport import Channel, Stream, Window

# OpenSSH's clients signal their master instead, which a holder in a Python program could not handle.
_LOOK_AT_SIZE_EVERY = 0.1


def window_of(terminal: Endpoint, kind: str) -> Window:
    rows, columns = termios.tcgetwinsize(terminal.descriptor)
    return Window(kind, columns, rows)


async def relay_session(
    client: MuxSocket, streams: Sequence[Endpoint], channel: Channel, window: Window | None
) -> None:
    """Relays until the command has ended, or the borrower hangs up."""
    stdin, stdout, stderr = streams

    async def to_the_end() -> None:
        await asyncio.gather(_copy_out(channel.read, stdout), _copy_out(channel.read_errors, stderr))
        if (status := await channel.exit_status()) is not None:
            client.send(Kind.EXIT_MESSAGE, 0, status)

    beside = [_copy_in(stdin, channel), *([_follow_size(stdin, channel, window)] if window else [])]
    await _until_first(client.wait_closed(), to_the_end(), beside=beside)


async def relay_tcp(client: MuxSocket, streams: Sequence[Endpoint], stream: Stream) -> None:
    """Relays until the borrower hangs up, since either direction may end before the other."""
    stdin, stdout = streams
    await _until_first(client.wait_closed(), beside=[_copy_in(stdin, stream), _copy_out(stream.read, stdout)])


async def _until_first(*endings: Awaitable[None], beside: Sequence[Awaitable[None]]) -> None:
    tasks = [asyncio.ensure_future(work) for work in (*endings, *beside)]
    try:
        await asyncio.wait(tasks[: len(endings)], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


async def _copy_in(source: Endpoint, stream: Stream) -> None:
    while data := await source.read():
        stream.write(data)
        await stream.drain()
    stream.end_input()


async def _copy_out(read: Callable[[], Awaitable[bytes]], target: Endpoint) -> None:
    while data := await read():
        target.write(data)
        await target.drain()
    target.close()


async def _follow_size(terminal: Endpoint, channel: Channel, window: Window) -> None:
    with suppress(termios.error):
        while not terminal.closed:
            if (now := window_of(terminal, window.kind)) != window:
                channel.resize(window := now)
            await asyncio.sleep(_LOOK_AT_SIZE_EVERY)
