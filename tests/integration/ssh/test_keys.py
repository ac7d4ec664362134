"""Logging in with key files, an agent and certificates."""

import asyncio
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from slurmtui.errors import KeyRefused, LoginNeeded, LoginRefused
from slurmtui.model.question import AnswerKind
from tests.integration.ssh.rig import Rig, failure_of, keygen, new_key, public, run, works
from tests.sandbox import SshServer, wait_until

PASSPHRASE = "pass phrase é"


@pytest.fixture
def server(rig: Rig) -> SshServer:
    """Takes the keys given to `authorize`, and certificates made by `certify`."""
    authority = rig.sandbox.root / "dial-user-authority"
    if not authority.exists():
        new_key(authority)
    return rig.server(
        "keys", f"AuthorizedKeysFile {rig.sandbox.root}/dial-authorized", f"TrustedUserCAKeys {authority}.pub"
    )


@pytest.fixture
def agent(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    socket = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(socket.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            yield socket
        finally:
            process.terminate()


def authorize(rig: Rig, key: Path) -> Path:
    file = rig.sandbox.root / "dial-authorized"
    file.write_text(public(key) + "\n")
    file.chmod(0o644)
    return key


def certify(rig: Rig, key: Path, validity: str = "-5m:+1h") -> None:
    authority = rig.sandbox.root / "dial-user-authority"
    keygen("-s", authority, "-I", "test", "-n", rig.sandbox.user.name, "-V", validity, f"{key}.pub")


def encrypted(key: Path, *options: str) -> Path:
    keygen("-p", "-a", "2", "-P", "", "-N", PASSPHRASE, "-f", key, *options)
    return key


def load_into_agent(*keys: Path) -> None:
    subprocess.run(["ssh-add", "-q", *keys], check=True)


def copy_of(key: Path, folder: Path) -> Path:
    return Path(shutil.copy(key, folder))


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
async def test_a_key_logs_in_once_without_a_question(rig: Rig, server: SshServer, kind: str) -> None:
    key = authorize(rig, new_key(rig.folder / "key", kind))
    alpha = rig.host("alpha", server, f"IdentityFile {rig.folder}/missing", f"IdentityFile {key}")
    before = server.logins()
    assert all(await asyncio.gather(works(alpha, may_ask=False), works(alpha, may_ask=False)))
    assert server.logins() == before + 1


async def test_a_refused_key_is_explained(rig: Rig) -> None:
    keys = [f"IdentityFile {rig.sandbox.wrong_key}", f"IdentityFile {rig.folder}/missing"]
    error = await failure_of(rig.host("perlmutter", "alpha", *keys), KeyRefused)
    assert error.title == "perlmutter refused the login: the SSH key may be wrong"
    for fact in (
        rig.sandbox.user.name,
        "127.0.0.1",
        f"Keys tried: {rig.sandbox.wrong_key}",
        "missing cannot",
    ):
        assert fact in error.detail


async def test_a_file_that_is_no_key_is_named(rig: Rig) -> None:
    (rig.folder / "key").write_bytes(b"\xff\x00 not a key")
    error = await failure_of(rig.host("alpha", "alpha", f"IdentityFile {rig.folder}/key"), KeyRefused)
    assert f"{rig.folder}/key cannot be used" in error.detail
    assert "Keys tried: none" in error.detail


async def test_the_cluster_config_overrides_the_ssh_config(rig: Rig) -> None:
    rig.host("alpha", "beta", "User nobody", f"IdentityFile {rig.sandbox.wrong_key}", "ProxyCommand false")
    rig.host("gate", "beta")
    user, port = rig.sandbox.other_user.name, rig.sandbox.servers["alpha"].port
    keys = {"identity_file": str(rig.sandbox.key), "jump_host": "gate"}
    for transport in (
        rig.transport("a", host="alpha", user=user, port=port, **keys),
        rig.transport("b", host=f"{user}@alpha:{port}", **keys),
    ):
        await transport.connect(may_ask=False)
        assert await run(transport, "echo $USER ${SSH_CONNECTION##* }") == f"{user} {port}\n".encode()


async def test_without_ssh_the_config_is_still_read(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    rig.host("gate", "beta")
    alpha = rig.host("alpha", "alpha", "ProxyJump gate")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(rig.folder))
        assert await works(alpha)


async def test_a_passphrase_is_asked_for_once_for_all_clusters_and_reconnects(rig: Rig) -> None:
    key = encrypted(copy_of(rig.sandbox.key, rig.folder))
    alpha, beta = (rig.host(name, name, f"IdentityFile {key}") for name in ("alpha", "beta"))
    error = await failure_of(alpha, LoginNeeded, may_ask=False)
    assert str(key) in error.detail

    rig.prompter.answers = ["wrong", "", PASSPHRASE]
    assert all(await asyncio.gather(works(alpha), works(beta)))
    first, second, _ = rig.prompter.questions
    assert str(key) in first.prompt and first.kind is AnswerKind.SECRET
    assert "wrong" in second.instructions
    await alpha.close()
    assert await works(alpha, may_ask=False)


@pytest.mark.parametrize("answers", [["a", "b", "c"], [None]])
async def test_a_key_that_stays_locked_ends_the_login(rig: Rig, answers: list[str | None]) -> None:
    key = encrypted(copy_of(rig.sandbox.key, rig.folder))
    rig.prompter.answers = [*answers]
    error = await failure_of(rig.host("alpha", "alpha", f"IdentityFile {key}"), LoginRefused)
    assert str(key) in error.detail
    assert len(rig.prompter.questions) == len(answers)


async def test_no_passphrase_is_asked_for_a_key_that_the_server_would_refuse(rig: Rig) -> None:
    key = encrypted(copy_of(rig.sandbox.wrong_key, rig.folder))
    await failure_of(rig.host("alpha", "alpha", f"IdentityFile {key}"), KeyRefused)
    assert await works(rig.host("beta", "beta", f"IdentityFile {key}", f"IdentityFile {rig.sandbox.key}"))


async def test_a_key_that_hides_its_public_half_is_unlocked_last(rig: Rig, server: SshServer) -> None:
    key = encrypted(authorize(rig, new_key(rig.folder / "old", "ecdsa")), "-m", "PEM")
    Path(f"{key}.pub").unlink()
    keys = [f"IdentityFile {key}", f"IdentityFile {rig.sandbox.key}"]
    assert await works(rig.host("alpha", "alpha", *keys))
    rig.prompter.answers = [PASSPHRASE]
    assert await works(rig.host("other", server, *keys))


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
async def test_the_agent_signs(rig: Rig, server: SshServer, agent: Path, kind: str) -> None:
    load_into_agent(authorize(rig, new_key(rig.folder / "key", kind)))
    assert await works(rig.host("alpha", server))
    await failure_of(rig.host("beta", server, "IdentityAgent none"), KeyRefused)
    await failure_of(rig.host("gamma", server, "IdentitiesOnly yes"), KeyRefused)


async def test_a_named_key_is_picked_out_of_a_full_agent(rig: Rig, server: SshServer, agent: Path) -> None:
    # sshd allows six tries, and 10.6 first lets six keys pass uncounted.
    keys = [new_key(rig.folder / f"key{number}") for number in range(14)]
    load_into_agent(*keys)
    right = encrypted(authorize(rig, keys[-1]))
    error = await failure_of(rig.host("alpha", server), KeyRefused)
    assert "key0 (in the agent)" in error.detail and "IdentitiesOnly" in error.hint
    assert await works(rig.host("beta", server, f"IdentityFile {right}"))
    assert await works(rig.host("gamma", server, f"IdentityFile {right}.pub", "IdentitiesOnly yes"))


async def test_a_dead_agent_is_passed_over(rig: Rig) -> None:
    assert await works(rig.host("alpha", "alpha", f"IdentityAgent {rig.folder}/gone"))


async def test_the_agent_is_forwarded_only_on_request(rig: Rig, agent: Path) -> None:
    load_into_agent(new_key(rig.folder / "forwarded"))
    plain, asking = rig.host("plain", "alpha"), rig.host("asking", "alpha", "ForwardAgent yes")
    for transport in (plain, asking):
        await transport.connect(may_ask=False)
    assert await run(plain, "echo $SSH_AUTH_SOCK") == b"\n"
    assert b"forwarded" in await run(asking, "ssh-add -l")


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
async def test_an_expired_certificate_is_named_and_its_renewal_is_picked_up(
    rig: Rig, server: SshServer, kind: str
) -> None:
    key = new_key(rig.folder / "key", kind)
    certify(rig, key, "20200101:20200102")
    alpha = rig.host("alpha", server, f"IdentityFile {key}")
    error = await failure_of(alpha, KeyRefused)
    assert error.title == "The SSH certificate for alpha has expired"
    assert f"{key}-cert.pub expired on 2020-01-02" in error.detail
    certify(rig, key)
    assert await works(alpha, may_ask=False)


async def test_a_certificate_may_lie_elsewhere_or_in_the_agent(
    rig: Rig, server: SshServer, agent: Path
) -> None:
    key = new_key(rig.folder / "key", "rsa")
    certify(rig, key)
    load_into_agent(key)
    moved = Path(f"{key}-cert.pub").rename(rig.folder / "moved")
    assert await works(rig.host("in-agent", server))
    lines = [f"IdentityFile {key}", f"CertificateFile {moved}", "IdentityAgent none"]
    assert await works(rig.host("elsewhere", server, *lines))
