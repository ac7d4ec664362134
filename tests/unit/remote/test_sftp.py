"""The SFTP client against a server that does what OpenSSH never would."""

import asyncio
import struct
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.errors import ActionFailed, TimedOut, Unreachable
from slurmtui.remote.files.sftp.files import SftpFiles
from slurmtui.remote.files.sftp.packets import MalformedPacket, RequestType, parse_reply
from slurmtui.remote.files.sftp.session import MAX_WINDOW, RequestWindow
from tests.support.driver import eventually

CONTENT = bytes(range(251)) * 1000
STATUS, HANDLE, DATA, NAME, ATTRS = range(101, 106)
END = (STATUS, struct.pack(">I", 1))


def string(data):
    return struct.pack(">I", len(data)) + data


GREETING = string(b"\2\0\0\0\3")
A_FILE = struct.pack(">IQI", 5, len(CONTENT), 0o100644)


class Server:
    """A transport and its one channel. Reads are short, and replies come last first and split up."""

    connected = True

    def __init__(self, greeting=GREETING, names=(), stderr_text=b""):
        self.requests = []
        self.answering = True
        self._names = list(names)
        self._stderr_text = stderr_text
        self._held = []
        self._output = asyncio.Queue()
        self._output.put_nowait(greeting)

    async def open_subsystem(self, name):
        return self

    def write(self, data):
        if data[4] == 1:
            return
        kind, number, length = struct.unpack_from(">BII", data, 4)
        self.requests.append(kind)
        reply, body = self.answer(kind, data[13 + length :])
        self._held.append(string(struct.pack(">BI", reply, number) + body))
        if self.answering:
            asyncio.get_running_loop().call_soon(self.release)

    def release(self):
        while self._held:
            packet = self._held.pop()
            self._output.put_nowait(packet[:3])
            self._output.put_nowait(packet[3:])

    def answer(self, kind, rest):
        if kind in (RequestType.OPEN, RequestType.OPENDIR):
            return HANDLE, string(b"handle")
        if kind == RequestType.READ:
            offset, length = struct.unpack(">QI", rest)
            return DATA, string(CONTENT[offset:][: min(length, 10_000)])
        if kind == RequestType.READDIR and self._names:
            return NAME, struct.pack(">I", 1) + string(self._names.pop()) + string(b"") + A_FILE
        return (ATTRS, A_FILE) if kind == RequestType.STAT else END

    async def read(self):
        return await self._output.get()

    async def read_errors(self):
        stderr_text, self._stderr_text = self._stderr_text, b""
        return stderr_text

    def close(self):
        pass


def files_on(server, **options):
    files = SftpFiles("host", server, **options)
    files.aclose = files.close
    return aclosing(files)


async def test_short_and_reordered_replies_make_the_right_bytes():
    async with files_on(server := Server()) as files:
        assert (await files.read("/file", 7, 1 << 20)).data == CONTENT[7:]
        await eventually(lambda: server.requests[-1] == RequestType.CLOSE)


async def test_names_that_lead_elsewhere_are_ignored():
    names = [b".", b"..", b"", b"../up", b"/etc/passwd", b"a/b", b"nul\0", b"plain\xff"]
    async with files_on(Server(names=names)) as files:
        assert [entry.name for entry in (await files.walk("/folder")).entries] == ["plain\udcff"]


async def test_a_handle_that_arrives_after_a_cancellation_is_closed():
    async with files_on(server := Server()) as files:
        server.answering = False
        listing = asyncio.create_task(files.list("/folder"))
        await eventually(lambda: server.requests)
        listing.cancel()
        await asyncio.wait([listing])
        server.release()
        await eventually(lambda: server.requests == [RequestType.OPENDIR, RequestType.CLOSE])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"greeting": b"\n" + GREETING}, ActionFailed, "prints text that breaks SFTP"),
        ({"greeting": b"", "stderr_text": b"request failed"}, ActionFailed, "offer SFTP\nrequest failed"),
        ({"greeting": GREETING[:6]}, TimedOut, "no answer"),
        ({"greeting": GREETING + b"late words"}, Unreachable, "not SFTP"),
    ],
)
async def test_a_bad_start_is_explained(options, error, message):
    async with files_on(Server(**options), timeout=0.3) as files:
        with pytest.raises(error, match=message):
            await files.stat("/")


async def test_a_reply_of_the_wrong_kind_is_an_error():
    server = Server()
    server.answer = lambda *_: (DATA, string(b"data"))
    async with files_on(server) as files:
        with pytest.raises(Unreachable, match="not SFTP"):
            await files.stat("/")


@given(st.integers(100, 106), st.binary(max_size=60))
def test_any_packet_is_a_reply_or_garbled(kind, body):
    try:
        number, _ = parse_reply(bytes([kind]) + body)
    except MalformedPacket:
        return
    assert number == int.from_bytes(body[:4])


@pytest.mark.parametrize(("seconds_a_block", "widths"), [(0.0001, [MAX_WINDOW]), (0.02, range(4, 24))])
async def test_the_window_fills_a_fast_connection_and_spares_a_slow_one(seconds_a_block, widths):
    now = 0
    window, link = RequestWindow(lambda: now), asyncio.Lock()

    async def read_block():
        nonlocal now
        async with window.place(), link:
            await asyncio.sleep(0)
            now += seconds_a_block

    reads = [asyncio.create_task(read_block()) for _ in range(1500)]
    await reads[1000]
    assert window.width in widths
    await asyncio.gather(*reads)
