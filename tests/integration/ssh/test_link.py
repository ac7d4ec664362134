"""Hosts that cannot be reached, connections that fail, and giving up."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator

import pytest

from slurmtui.errors import ConnectionLost, Unreachable, UsageError
from slurmtui.remote.ssh import dialer
from slurmtui.remote.ssh.loader import UnusableAsyncssh
from tests.integration.ssh.rig import Rig, failure_of, is_running, never, open_descriptors, until, works

# Passes on 200 KB a second.
THROTTLE = """
import os, time
while data := os.read(0, 4096):
    os.write(1, data)
    time.sleep(len(data) / 200_000)
"""


@pytest.fixture
def silent_port() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


async def test_a_closed_port_is_explained(rig: Rig) -> None:
    link = rig.sandbox.link("alpha")
    link.refuse()
    error = await failure_of(rig.host("alpha", link), Unreachable)
    assert error.title == "alpha refused the connection"
    assert f"127.0.0.1 port {link.port}" in error.detail


async def test_the_first_host_is_dialled_once_while_asyncssh_loads(
    rig: Rig, monkeypatch: pytest.MonkeyPatch
) -> None:
    link, usual = rig.sandbox.link("alpha"), dialer.import_with_asyncssh

    async def load_once_dialled(module: str) -> None:
        await until(lambda: link.dials)
        await usual(module)

    monkeypatch.setattr(dialer, "import_with_asyncssh", load_once_dialled)
    rig.host("gate", link)
    behind = [rig.host(name, name, "ProxyJump gate") for name in ("alpha", "beta")]
    assert await asyncio.gather(*map(works, behind)) == [True, True]
    assert link.dials == 1


async def test_a_connection_that_was_begun_ahead_is_closed_if_no_login_takes_it(
    rig: Rig, monkeypatch: pytest.MonkeyPatch
) -> None:
    async def fail_once_dialled(module: str) -> None:
        accepted.append((await asyncio.to_thread(listener.accept))[0])
        raise UnusableAsyncssh("It has changed.")

    monkeypatch.setattr(dialer, "import_with_asyncssh", fail_once_dialled)
    accepted: list[socket.socket] = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await failure_of(rig.host("alpha", listener.getsockname()[1]), UnusableAsyncssh)
    with accepted[0] as ours:
        ours.settimeout(10)
        # It may be closed before its greeting has been sent.
        assert ours.makefile("rb").read() in (b"SSH-2.0-slurmtui\r\n", b"")


async def test_an_unknown_name_is_explained(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    def find_nothing(*_: object, **__: object) -> None:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", find_nothing)
    error = await failure_of(rig.host("alpha", "alpha", "HostName login.invalid"), Unreachable)
    assert error.title == "Cannot find alpha" and "login.invalid" in error.detail
    assert "Errno" not in error.detail and "HostName" not in error.hint
    error = await failure_of(rig.host("alfa", "alpha", "HostName alfa"), Unreachable)
    assert "no HostName for alfa" in error.hint


async def test_every_address_of_a_name_is_tried(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    dead = rig.sandbox.link("alpha")
    dead.refuse()
    ports = dead.port, rig.sandbox.servers["alpha"].port
    addresses = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: addresses)
    assert await works(rig.host("alpha", "alpha"))


async def test_a_silent_server_times_out(rig: Rig, silent_port: int) -> None:
    rig.host("gate", "beta")
    direct = rig.host("direct", silent_port, "ConnectTimeout 1")
    behind = rig.host("behind", silent_port, "ConnectTimeout 1", "ProxyJump gate")
    async with asyncio.timeout(10):
        errors = await asyncio.gather(failure_of(direct, Unreachable), failure_of(behind, Unreachable))
    assert [error.title for error in errors] == ["direct does not answer", "behind does not answer"]


@pytest.mark.parametrize(
    "reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"SSH-2.0-\xff\r\n" + b"\xff" * 99]
)
async def test_a_port_that_is_not_ssh_is_unreachable(rig: Rig, reply: bytes) -> None:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        await failure_of(rig.host("alpha", server.sockets[0].getsockname()[1]), Unreachable)


async def test_algorithms_that_do_not_meet_are_explained(rig: Rig) -> None:
    error = await failure_of(rig.host("alpha", "alpha", "Ciphers aes128-cbc"), Unreachable)
    assert error.title == "No cipher or algorithm in common with alpha"


async def test_a_wrong_ssh_config_is_explained(rig: Rig) -> None:
    assert "line" in (await failure_of(rig.host("alpha", "alpha", "Nonsense yes"), UsageError)).detail


async def test_a_drop_is_noticed_at_once_and_connecting_works_again(rig: Rig) -> None:
    link = rig.sandbox.link("alpha")
    alpha = rig.host("alpha", link)
    await alpha.connect(may_ask=False)
    channel = await alpha.open("cat")
    link.drop()
    async with asyncio.timeout(2):
        with pytest.raises(ConnectionLost):
            await alpha.open("true")
        await alpha.wait_lost()
        assert await channel.read() == await channel.read_errors() == b""
    channel.write(b"nobody listens")
    channel.close()
    assert not alpha.connected
    assert await works(alpha, may_ask=False)


async def test_a_cut_at_any_moment_of_a_key_login_is_worth_retrying(rig: Rig) -> None:
    link = rig.sandbox.link("beta")
    rig.host("gate", link)
    alpha = rig.host("alpha", "alpha", "ProxyJump gate")
    delay, finished = 0.01, False
    while not finished:
        connecting = asyncio.create_task(alpha.connect(may_ask=False))
        finished = bool((await asyncio.wait([connecting], timeout=delay))[0])
        link.drop()
        with contextlib.suppress(Unreachable):
            await connecting
        await alpha.close()
        delay *= 1.3


async def test_closing_a_frozen_connection_is_immediate_and_frees_its_sockets(rig: Rig) -> None:
    link = rig.sandbox.link("beta")
    rig.host("gate", link)
    alpha = rig.host("alpha", "alpha", "ProxyJump gate")
    before = open_descriptors()
    await alpha.connect(may_ask=False)
    link.freeze()
    opening = asyncio.create_task(alpha.open("true"))
    await asyncio.sleep(0)
    async with asyncio.timeout(1):
        await alpha.close()
        with pytest.raises(ConnectionLost):
            await opening
    link.drop()
    await until(lambda: open_descriptors() <= before)


async def test_closing_withdraws_a_question(rig: Rig) -> None:
    rig.prompter.answers = [never]
    connecting = asyncio.create_task(rig.host("alpha", "mfa").connect(may_ask=True))
    await until(lambda: rig.prompter.questions)
    await rig.dialer.close()
    assert rig.prompter.withdrawn == 1
    with pytest.raises(ConnectionLost):
        await connecting


@pytest.mark.parametrize("line", ["ProxyCommand sh {}", 'Match exec "sh {}"'])
async def test_cancelling_ends_a_program_that_hangs(rig: Rig, line: str) -> None:
    script, pid = rig.folder / "hang", rig.folder / "pid"
    script.write_text(f"trap '' HUP; echo $$ >{pid}; exec sleep 600")
    connecting = asyncio.create_task(rig.host("alpha", "alpha", line.format(script)).connect(may_ask=False))
    await until(lambda: pid.exists() and pid.read_text())
    connecting.cancel()
    await asyncio.wait([connecting])
    await until(lambda: not is_running(int(pid.read_text())))


async def test_cancelling_at_any_moment_leaks_nothing(rig: Rig) -> None:
    rig.host("gate", "beta")
    alpha = rig.host("alpha", "alpha", "ProxyJump gate")
    assert await works(alpha)
    await alpha.close()
    before, seconds = open_descriptors(), 0.001
    while not alpha.connected:
        try:
            async with asyncio.timeout(seconds):
                await alpha.connect(may_ask=False)
        except TimeoutError:
            seconds *= 1.3
            if not alpha.connected:
                assert asyncio.all_tasks() == {asyncio.current_task()}
                await until(lambda: open_descriptors() <= before)


@pytest.mark.long
async def test_a_freeze_is_noticed_within_15_seconds_wherever_it_is(rig: Rig) -> None:
    links = direct, to_gate, past_gate = [rig.sandbox.link("alpha") for _ in range(3)]
    rig.host("frozen-gate", to_gate)
    rig.host("gate", "beta")
    frozen = [
        rig.host("direct", direct),
        rig.host("behind", "beta", "ProxyJump frozen-gate"),
        rig.host("beyond", past_gate, "ProxyJump gate"),
    ]
    idle = rig.host("idle", "alpha", "ProxyJump gate")
    assert all(await asyncio.gather(*map(works, [idle, *frozen])))
    for link in links:
        link.freeze()
    async with asyncio.timeout(14):
        await asyncio.gather(*(transport.wait_lost() for transport in frozen))
    assert idle.connected
    assert all(await asyncio.gather(*map(works, frozen)))


@pytest.mark.long
async def test_a_download_on_a_slow_connection_is_no_freeze_for_anyone_on_it(rig: Rig) -> None:
    (rig.folder / "throttle.py").write_text(THROTTLE)
    rig.host("relay", "beta")
    slow = f"ssh -F {rig.config} -W %h:%p relay | {sys.executable} {rig.folder}/throttle.py"
    rig.host("gate", "beta", f"ProxyCommand {slow}")
    busy, idle = rig.host("busy", "alpha", "ProxyJump gate"), rig.host("idle", "beta", "ProxyJump gate")
    assert await works(busy) and await works(idle)
    # Twenty seconds' worth, all of it queued ahead of the replies to any keepalive.
    channel = await busy.open("head -c 4000000 /dev/zero")
    size = 0
    while chunk := await channel.read():
        size += len(chunk)
    assert size == 4_000_000
    assert busy.connected and idle.connected
