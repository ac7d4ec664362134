"""Riding the user's own ControlMaster, and what `auto` does with it."""

import asyncio
import os
import shutil
import signal

import pytest

from slurmtui.errors import ConnectionLost
from slurmtui.remote.transport import ChannelRefused, Transport
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import run, works
from tests.support.laptop import Laptop


async def client_port(transport: Transport) -> bytes:
    """Tells one connection from another."""
    await transport.connect(may_ask=False)
    return await run(transport, "echo $SSH_CLIENT")


@pytest.mark.parametrize("kind", ["auto", "openssh", "asyncssh"])
async def test_a_live_master_is_ridden_and_left_running(rig: OpenSshRig, kind: str) -> None:
    rig.start_user_master("alpha", "alpha")
    before = rig.sandbox.servers["alpha"].logins()
    alpha = rig.transport("alpha", host="alpha", transport=kind)
    assert await works(alpha, may_ask=False)
    await alpha.close()
    assert rig.openssh_connects("alpha")
    assert rig.sandbox.servers["alpha"].logins() == before + (kind == "asyncssh")


async def test_the_master_of_a_jump_host_is_ridden_too(rig: OpenSshRig) -> None:
    rig.start_user_master("gate", "beta")
    before = rig.sandbox.servers["beta"].logins()
    assert await works(rig.host("alpha", "alpha", "ProxyJump gate"))
    assert rig.sandbox.servers["beta"].logins() == before


async def test_a_full_or_dead_master_leads_to_no_login_until_the_next_connect(rig: OpenSshRig) -> None:
    master = rig.start_user_master("alpha", "single")
    server = rig.sandbox.servers["single"]
    before = server.logins()
    alpha = rig.transport("alpha", host="alpha", transport="auto")
    await alpha.connect(may_ask=False)
    held = []
    while not held:
        held += await asyncio.gather(alpha.open("cat"), return_exceptions=True)
        held = [each for each in held if not isinstance(each, ChannelRefused)]
    with pytest.raises(ChannelRefused):
        await alpha.open("true")
    master.kill()
    await alpha.wait_lost()
    with pytest.raises(ConnectionLost):
        await alpha.open("true")
    assert server.logins() == before
    # Its socket is still there.
    assert await works(alpha, may_ask=False)
    assert server.logins() == before + 1


async def test_auto_decides_at_each_connect(rig: OpenSshRig) -> None:
    link = rig.sandbox.link("alpha")
    rig.host("alpha", link, f"ControlPath {rig.runtime}/users-%n")
    alpha = rig.transport("alpha", host="alpha", transport="auto")
    assert await works(alpha) and not rig.leftovers()
    link.drop()
    await alpha.wait_lost()
    rig.start_user_master("alpha", link)
    link.refuse()
    assert await works(alpha)


async def test_auto_reads_the_ssh_config_once(rig: OpenSshRig, monkeypatch: pytest.MonkeyPatch) -> None:
    counter = rig.folder / "ssh"
    counter.write_text(f'#!/bin/sh\necho "$1" >> {rig.folder}/calls\nexec {shutil.which("ssh")} "$@"\n')
    counter.chmod(0o700)
    monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
    rig.host("alpha", "alpha")
    assert await works(rig.transport("alpha", host="alpha", transport="auto"))
    assert (rig.folder / "calls").read_text() == "-G\n"


async def test_a_command_needs_neither_a_login_nor_asyncssh(rig: OpenSshRig) -> None:
    rig.start_user_master("alpha", "alpha")
    before = rig.sandbox.servers["alpha"].logins()
    imports = Laptop(rig.folder, rig.config).configure("alpha").run("jobs", env={"PYTHONVERBOSE": "1"}).stderr
    assert "import 'slurmtui.remote.openssh.mux'" in imports and "import 'asyncssh" not in imports
    assert rig.sandbox.servers["alpha"].logins() == before


async def test_giving_up_on_a_session_does_the_master_no_harm(rig: OpenSshRig) -> None:
    master = rig.start_user_master("alpha", rig.sandbox.link("alpha", rtt_ms=40))
    alpha = rig.transport("alpha", host="alpha")
    await alpha.connect(may_ask=False)
    for milliseconds in (0, 1, 5, 20, 39, 41):
        opening = asyncio.create_task(run(alpha, "cat"))
        await asyncio.wait([opening], timeout=milliseconds / 1000)
        opening.cancel()
        await asyncio.wait([opening])
    assert await works(alpha) and master.poll() is None


@pytest.mark.long
async def test_a_freeze_is_noticed_and_a_quiet_connection_is_not_taken_for_one(rig: OpenSshRig) -> None:
    link = rig.sandbox.link("alpha")
    master = rig.start_user_master("ridden", link)
    rig.host("gate", link)
    frozen = [
        rig.transport("ridden", host="ridden"),
        rig.transport("auto", host="ridden", transport="auto"),
        rig.host("private", link, "ServerAliveInterval 600"),
        rig.host("behind", "beta", "ProxyJump gate"),
    ]
    quiet, full = rig.host("quiet", "alpha"), rig.host("full", "single")
    await asyncio.gather(quiet.connect(may_ask=False), full.connect(may_ask=False))
    held = await full.open("cat")
    before = [await client_port(transport) for transport in frozen]
    link.freeze()
    async with asyncio.timeout(15):
        await asyncio.gather(*(transport.wait_lost() for transport in frozen))
    assert quiet.connected and full.connected
    held.close()
    for transport, port in zip(frozen, before, strict=True):
        assert await client_port(transport) not in (port, b"")
    assert master.poll() is None


@pytest.mark.long
async def test_a_master_that_is_stuck_from_the_start_is_passed_over_until_it_moves(rig: OpenSshRig) -> None:
    master = rig.start_user_master("alpha", "alpha")
    alpha = rig.transport("alpha", host="alpha")
    ridden = await client_port(alpha)
    await alpha.close()
    master.send_signal(signal.SIGSTOP)
    assert await client_port(alpha) != ridden
    master.send_signal(signal.SIGCONT)
    await alpha.close()
    while await client_port(alpha) != ridden:
        await alpha.close()
