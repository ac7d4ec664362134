"""A failed login reads the same as with asyncssh."""

import asyncio
import socket
from pathlib import Path

import pytest

from slurmtui.errors import (
    HostKeyNotTrusted,
    KeyRefused,
    LoginRefused,
    SlurmtuiError,
    Unreachable,
    UsageError,
)
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import failure_of, keygen, new_key, public


async def failure_of_both(rig: OpenSshRig, kind: type[SlurmtuiError]) -> SlurmtuiError:
    ours = await failure_of(rig.transport("alpha", host="alpha"), kind)
    theirs = await failure_of(rig.transport("alpha", host="alpha", transport="asyncssh"), kind)
    assert (ours.title, ours.hint) == (theirs.title, theirs.hint), ours.detail
    assert "debug1" not in ours.detail
    return ours


async def test_a_refused_key(rig: OpenSshRig) -> None:
    rig.host("alpha", "alpha", f"IdentityFile {rig.sandbox.wrong_key}", "LogLevel QUIET")
    error = await failure_of_both(rig, KeyRefused)
    assert error.title == "alpha refused the login: the SSH key may be wrong"
    assert all(
        word in error.detail for word in (rig.sandbox.user.name, "127.0.0.1", str(rig.sandbox.wrong_key))
    )


async def test_a_missing_key_is_named(rig: OpenSshRig) -> None:
    rig.host("alpha", "alpha", f"IdentityFile {rig.folder}/gone")
    assert f"{rig.folder}/gone" in (await failure_of_both(rig, KeyRefused)).detail


async def test_an_expired_certificate(rig: OpenSshRig) -> None:
    key, authority = new_key(rig.folder / "key"), new_key(rig.folder / "authority")
    keygen("-s", authority, "-I", "old", "-V", "20200101:20200102", f"{key}.pub")
    rig.host("alpha", "alpha", f"IdentityFile {key}")
    assert "expired on 2020-01-02" in (await failure_of_both(rig, KeyRefused)).detail


async def test_a_further_step_that_the_config_forbids(rig: OpenSshRig) -> None:
    rig.host("alpha", "mfa", "KbdInteractiveAuthentication no")
    assert "second factor" in (await failure_of_both(rig, LoginRefused)).title


@pytest.mark.parametrize("checking", ["ask", "no"])
async def test_a_changed_host_key(rig: OpenSshRig, checking: str) -> None:
    file = rig.folder / "known_hosts"
    file.write_text(
        f"# old\n[127.0.0.1]:{rig.sandbox.servers['alpha'].port} {public(rig.sandbox.wrong_key)}\n"
    )
    rig.host("alpha", "alpha", f"UserKnownHostsFile {file}", f"StrictHostKeyChecking {checking}")
    assert f"{file}:2" in (await failure_of_both(rig, HostKeyNotTrusted)).detail


@pytest.mark.parametrize("revoked", [False, True])
async def test_a_forbidden_host_key(rig: OpenSshRig, revoked: bool) -> None:
    file = rig.folder / "known_hosts"
    file.write_text(f"@revoked * {public(rig.sandbox.host_key)}\n" * revoked)
    rig.host("alpha", "alpha", f"UserKnownHostsFile {file}", "StrictHostKeyChecking yes")
    assert "SHA256:" in (await failure_of_both(rig, HostKeyNotTrusted)).detail


@pytest.mark.parametrize("line", ["ProxyJump none", "ProxyJump gate", "ProxyCommand sh -c 'exit 1'"])
async def test_a_host_that_is_down(rig: OpenSshRig, line: str) -> None:
    link = rig.sandbox.link("alpha")
    link.refuse()
    rig.host("gate", "beta")
    rig.host("alpha", link, line)
    await failure_of_both(rig, Unreachable)


async def test_algorithms_that_do_not_meet(rig: OpenSshRig) -> None:
    rig.host("alpha", "alpha", "Ciphers aes128-cbc")
    await failure_of_both(rig, Unreachable)


async def test_a_server_that_names_its_algorithms_and_hangs_up_at_once(rig: OpenSshRig) -> None:
    kexinit = b"\x14" + bytes(16) + b"\0\0\0\x04none" * 10 + bytes(5)
    packet = (len(kexinit) + 6).to_bytes(4) + b"\x05" + kexinit + bytes(5)

    async def answer(reader, writer):
        writer.write(b"SSH-2.0-Old\r\n" + packet)
        writer.write_eof()
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        rig.host("alpha", server.sockets[0].getsockname()[1])
        error = await failure_of(rig.transport("alpha", host="alpha", transport="asyncssh"), Unreachable)
    assert error.title == "No cipher or algorithm in common with alpha"


async def test_a_silent_server(rig: OpenSshRig) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        alpha = rig.host("alpha", listener.getsockname()[1], "ConnectTimeout 1")
        assert (await failure_of(alpha, Unreachable)).title == "alpha does not answer"


async def test_without_ssh(rig: OpenSshRig, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    alpha = rig.host("alpha", "alpha")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "no `ssh` program on PATH" in (await failure_of(alpha, UsageError)).detail
