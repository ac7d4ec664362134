"""Commands over a connection."""

import asyncio
import os

import pytest

from slurmtui.errors import ConnectionLost
from slurmtui.remote.transport import Channel, ChannelRefused, Transport
from tests.integration.ssh.rig import Rig, run, until, works


async def open_when_allowed(transport: Transport, command_line: str) -> Channel:
    async with asyncio.timeout(10):
        while True:
            try:
                return await transport.open(command_line)
            except ChannelRefused:
                continue


async def test_bytes_pass_unchanged_and_without_a_terminal(rig: Rig) -> None:
    alpha = rig.host("alpha", "alpha", "RequestTTY force", "RemoteCommand false")
    await alpha.connect(may_ask=False)
    data = os.urandom(300_000)
    channel = await alpha.open(f"head -c {len(data)}; tty >&2")
    channel.write(data)
    received = b""
    while chunk := await channel.read():
        received += chunk
    assert received == data
    assert await channel.read_errors() == b"not a tty\n"
    assert await channel.read_errors() == b""
    channel.close()
    channel.close()
    channel.write(b"too late")


async def test_closing_a_channel_ends_its_input(rig: Rig) -> None:
    alpha = rig.host("alpha", "alpha")
    await alpha.connect(may_ask=False)
    file = rig.sandbox.folder("input") / "copy"
    channel = await alpha.open(f"cat >{file}.part && mv {file}.part {file}")
    channel.write(b"last words")
    channel.close()
    assert await channel.read() == b""
    await until(file.exists)
    assert file.read_bytes() == b"last words"


async def test_a_download_waits_for_its_reader_and_comes_in_large_chunks(rig: Rig) -> None:
    alpha = rig.host("alpha", rig.sandbox.link("alpha", rtt_ms=60))
    await alpha.connect(may_ask=False)
    folder = rig.sandbox.folder("download")
    channel = await alpha.open(f"cd {folder}; head -c 24M /dev/zero; touch a; head -c 40M /dev/zero; touch b")
    await until(lambda: (folder / "a").exists() and channel._channel._recv_window == 0)
    assert await works(alpha)
    assert not (folder / "b").exists()
    sizes = []
    while chunk := await channel.read():
        sizes.append(len(chunk))
    assert sum(sizes) == 64 << 20 and sizes[0] >= 1 << 20


async def test_a_refused_or_cancelled_channel_takes_no_session(rig: Rig) -> None:
    link = rig.sandbox.link("single", rtt_ms=20)
    alpha = rig.host("alpha", link)
    await alpha.connect(may_ask=False)
    opening = asyncio.create_task(alpha.open("cat"))
    await asyncio.sleep(0)
    opening.cancel()
    channel = await open_when_allowed(alpha, "cat")
    with pytest.raises(ChannelRefused):
        await alpha.open("true")
    channel.write(b"still here")
    assert await channel.read() == b"still here"


async def test_no_channel_opens_without_a_connection(rig: Rig) -> None:
    alpha = rig.host("alpha", "alpha")
    await alpha.wait_lost()
    with pytest.raises(ConnectionLost, match="alpha"):
        await alpha.open("true")


async def test_the_config_may_send_variables(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SITE_SENT", "a")
    server = rig.server("verbose", "AcceptEnv SITE_*", "LogLevel DEBUG1")
    alpha = rig.host("alpha", server, "SendEnv SITE_*", 'SetEnv SITE_SET="b c"', "Compression yes")
    await alpha.connect(may_ask=False)
    assert await run(alpha, "echo $SITE_SENT $SITE_SET") == b"a b c\n"


@pytest.mark.parametrize(
    ("choice", "cipher"),
    [("-aes192-cbc", "aes128-gcm@openssh.com"), ("aes256-ctr,aes128-gcm@openssh.com", "aes256-ctr")],
)
async def test_gcm_is_preferred_unless_the_config_chooses(rig: Rig, choice: str, cipher: str) -> None:
    server = rig.server("verbose", "AcceptEnv SITE_*", "LogLevel DEBUG1")
    assert await works(rig.host("alpha", server, f"Ciphers {choice}"))
    assert server.log.read_text().rpartition("server->client cipher: ")[2].startswith(cipher)


async def test_the_connection_survives_new_session_keys(rig: Rig) -> None:
    alpha = rig.host("alpha", rig.server("rekey", "RekeyLimit 256K"))
    await alpha.connect(may_ask=False)
    assert len(await run(alpha, "head -c 2M /dev/zero")) == 2 << 20
