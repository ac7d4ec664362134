"""The master that is started where the user has none."""

import asyncio
import socket
from contextlib import suppress

import pytest

from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.remote.files.sftp.files import SftpFiles
from slurmtui.remote.transport import ChannelRefused
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import open_descriptors, run, until, works


async def test_commands_and_sftp_share_one_login(rig: OpenSshRig) -> None:
    server = rig.sandbox.servers["alpha"]
    before = server.logins()
    alpha = rig.host("alpha", server)
    assert await works(alpha)
    data = bytes(range(256)) * 20_000
    channel = await alpha.open(f"head -c {len(data)}; echo done >&2")
    channel.write(data)
    echoed = b""
    while more := await channel.read():
        echoed += more
    assert echoed == data and await channel.read_errors() == b"done\n"
    files = SftpFiles("alpha", alpha)
    assert await files.stat(str(rig.sandbox.user.home))
    await files.close()
    assert server.logins() == before + 1


async def test_a_missing_subsystem_ends_at_once(rig: OpenSshRig) -> None:
    alpha = rig.host("alpha", "nosftp")
    await alpha.connect(may_ask=False)
    assert await (await alpha.open_subsystem("sftp")).read() == b""
    assert await works(alpha)


async def test_a_refused_session_is_no_second_login(rig: OpenSshRig) -> None:
    server = rig.sandbox.servers["single"]
    before = server.logins()
    alpha = rig.host("alpha", server)
    await alpha.connect(may_ask=False)
    held = await alpha.open("cat")
    with pytest.raises(ChannelRefused):
        await alpha.open("true")
    held.close()
    assert alpha.connected and server.logins() == before + 1


async def test_the_cluster_config_overrides_the_ssh_config(rig: OpenSshRig) -> None:
    key = rig.folder / '100% "my" key'
    key.touch(0o600)
    key.write_bytes(rig.sandbox.key.read_bytes())
    rig.host("gate", "beta")
    rig.host("alpha", 1, "User nobody", f"IdentityFile {rig.sandbox.wrong_key}", "ProxyJump 127.0.0.1:1")
    user, gate = rig.sandbox.other_user.name, rig.sandbox.servers["beta"]
    keys = {"user": user, "port": rig.sandbox.servers["alpha"].port, "identity_file": str(key)}
    for jump_host, jumps in (("none", 0), ("gate", 1)):
        before = gate.logins()
        alpha = rig.transport("alpha", host="alpha", jump_host=jump_host, **keys)
        await alpha.connect(may_ask=False)
        assert await run(alpha, "id -un") == f"{user}\n".encode()
        assert gate.logins() == before + jumps


async def test_settings_meant_for_a_terminal_do_nothing(rig: OpenSshRig) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        lines = [
            "RequestTTY force",
            "RemoteCommand exit 1",
            "PermitLocalCommand yes",
            f"LocalCommand touch {rig.folder}/ran",
            f"LocalForward 127.0.0.1:{taken.getsockname()[1]} 127.0.0.1:1",
            "ExitOnForwardFailure yes",
            "ControlMaster auto",
            f"ControlPath {rig.runtime}/users-%n",
            "ControlPersist yes",
            "ForkAfterAuthentication yes",
            "StdinNull yes",
            "SessionType none",
            "LogLevel DEBUG3",
        ]
        rig.host("gate", "beta", *lines)
        alpha = rig.host("alpha", "alpha", "ProxyJump gate", *lines)
        assert await works(alpha, may_ask=False)
    await alpha.close()
    assert not (rig.folder / "ran").exists() and not list(rig.runtime.iterdir())


async def test_variables_are_sent_as_the_config_says(
    rig: OpenSshRig, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("MY_SENT", "a")
    monkeypatch.setenv("MY_SECRET", "b")
    alpha = rig.host("alpha", rig.server("variables", "AcceptEnv MY_*"), "SendEnv MY_S?NT", "SetEnv MY_SET=c")
    await alpha.connect(may_ask=False)
    assert await run(alpha, "echo $MY_SENT$MY_SECRET$MY_SET") == b"ac\n"


@pytest.mark.parametrize("jumping", [False, True])
async def test_a_drop_is_noticed_at_once_and_connecting_works_again(rig: OpenSshRig, jumping: bool) -> None:
    link = rig.sandbox.link("alpha")
    rig.host("gate", link)
    alpha = rig.host("alpha", "beta", "ProxyJump gate") if jumping else rig.host("alpha", link)
    await alpha.connect(may_ask=False)
    channel = await alpha.open("cat")
    link.drop()
    assert await channel.read() == b"" and not alpha.connected
    await alpha.wait_lost()
    with pytest.raises(ConnectionLost):
        await alpha.open("true")
    assert await works(alpha, may_ask=False)


async def test_closing_a_frozen_connection_ends_all_that_waits_on_it(rig: OpenSshRig) -> None:
    link = rig.sandbox.link("alpha")
    alpha = rig.host("alpha", link)
    await alpha.connect(may_ask=False)
    reading = asyncio.create_task((await alpha.open("cat")).read())
    link.freeze()
    opening = asyncio.create_task(alpha.open("true"))
    await until(lambda: True)
    await alpha.close()
    assert not list(rig.runtime.iterdir())
    assert await reading == b""
    with pytest.raises(ConnectionLost):
        await opening


async def test_cancelling_at_any_moment_leaks_nothing(rig: OpenSshRig) -> None:
    alpha = rig.host("alpha", "alpha")
    assert await works(alpha)
    await alpha.close()
    before = open_descriptors()
    for milliseconds in (*range(0, 30, 2), 60, 120, 240):
        connecting = asyncio.create_task(works(alpha))
        await asyncio.wait([connecting], timeout=milliseconds / 1000)
        connecting.cancel()
        await asyncio.wait([connecting])
        await alpha.close()
    await until(lambda: open_descriptors() <= before)


async def test_a_cut_at_any_moment_of_a_key_login_is_worth_retrying(rig: OpenSshRig) -> None:
    link = rig.sandbox.link("alpha")
    alpha = rig.host("alpha", link)
    for milliseconds in range(10, 250, 30):
        connecting = asyncio.create_task(alpha.connect(may_ask=False))
        await asyncio.wait([connecting], timeout=milliseconds / 1000)
        link.drop()
        with suppress(Unreachable):
            await connecting
        await alpha.close()
    assert await works(alpha, may_ask=False)
