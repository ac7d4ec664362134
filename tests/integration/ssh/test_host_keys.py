"""Host keys. Where it says so, the real `ssh` is asked for its verdict on the same files."""

import asyncio
import shutil
from pathlib import Path

import pytest

from slurmtui.errors import HostKeyNotTrusted, LoginNeeded
from slurmtui.model.question import AnswerKind
from slurmtui.remote.transport import Transport
from tests.integration.ssh.rig import Rig, failure_of, keygen, new_key, openssh_version, public, works
from tests.sandbox import SshServer

CERTIFICATES = {
    "valid": ["-n", "127.0.0.1,a.site,*.hpc.example,n?.lab,UPPER.site,[ab].set", "-V", "-5m:+1d"],
    "old": ["-n", "127.0.0.1", "-V", "20200101:20200102"],
    "nameless": [],
    "sha1": ["-n", "127.0.0.1", "-t", "ssh-rsa"],
}


@pytest.fixture(scope="module")
def keys(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    folder = tmp_path_factory.mktemp("host-keys")
    kinds = {"key": "ed25519", "second": "rsa", "other": "ed25519", "absent": "ecdsa", "authority": "ed25519"}
    keys = {name: new_key(folder / name, kind) for name, kind in kinds.items()}
    for name, options in CERTIFICATES.items():
        copy = shutil.copy(f"{keys['key']}.pub", folder / f"{name}.pub")
        keygen("-s", keys["second" if name == "sha1" else "authority"], "-h", "-I", name, *options, copy)
    return keys


def server_with(rig: Rig, keys: dict[str, Path], certificate: str = "valid") -> SshServer:
    lines = [f"HostKey {keys['key']}", f"HostKey {keys['second']}"]
    return rig.server(
        f"host-{certificate}", *lines, f"HostCertificate {keys['key'].parent}/{certificate}-cert.pub"
    )


def knowing(rig: Rig, keys: dict[str, Path], text: str, *lines: str, certificate: str = "valid") -> Transport:
    server = server_with(rig, keys, certificate)
    public_keys = {name: public(key) for name, key in keys.items()}
    public_keys["certificate"] = (keys["key"].parent / "valid-cert.pub").read_text().strip()
    known = rig.folder / "known"
    known.write_bytes(
        text.format(host=f"[127.0.0.1]:{server.port}", cut=public_keys["key"][:-8], **public_keys).encode()
    )
    return rig.host("alpha", server, f"UserKnownHostsFile {known} {rig.folder}/more", *lines)


def fingerprint(key: Path) -> str:
    return keygen("-l", "-f", f"{key}.pub").split()[1]


TRUSTED = {
    "plain": ["{host} {key}"],
    "changed, but known without the port": ["127.0.0.1 {key}\n{host} {other}"],
    "among others": ["{host} {other}\nx,{host},y {key} a comment"],
    "only its second key": ["{host} {second}"],
    "CRLF": ["# note\r\n\r\n{host} {key}\r\n"],
    "after malformed lines": [
        "junk\n{host} ssh-ed25519 !!\n|1|x {key}\n@what {host} {other}\n\t{host}\t{key}"
    ],
    "wildcard": ["[127.0.?.*]:* {key}"],
    "without the port": ["127.0.0.1 {key}"],
    "alias": ["login {key}\n{host} {other}", "HostKeyAlias Login"],
    "authority": ["@cert-authority {host} {authority}"],
    "authority without the port": ["@cert-authority 127.* {authority}"],
    "authority over an old key": ["{host} {other}\n@cert-authority * {authority}"],
    "authority for its alias": ["@cert-authority *.site {authority}", "HostKeyAlias a.site"],
    "wildcard principal": ["@cert-authority *.example {authority}", "HostKeyAlias Login1.a.hpc.example"],
    "principal with ?": ["@cert-authority * {authority}", "HostKeyAlias n7.lab"],
    "key beside a foreign authority": ["@cert-authority * {other}\n{host} {key}"],
}
UNKNOWN = {
    "empty": [""],
    "negated": ["*,!{host},!127.0.0.1 {key}"],
    "cut short": ["{host} {cut}"],
    "another port": ["[127.0.0.1]:1 {key}\n127.0.0.1 {other}"],
    "foreign authority": ["@cert-authority * {other}"],
    "certificate for another name": ["@cert-authority * {authority}", "HostKeyAlias elsewhere"],
    "beside the wildcard": ["@cert-authority * {authority}", "HostKeyAlias hpc.example"],
    "principal in capitals": ["@cert-authority * {authority}", "HostKeyAlias UPPER.site"],
    "principal with brackets": ["@cert-authority * {authority}", "HostKeyAlias a.set"],
    "authority for another port": ["@cert-authority [127.0.0.1]:1 {authority}"],
    "another alias": ["{host} {key}", "HostKeyAlias nothing"],
}
REFUSED = {
    "changed": ("has changed", "# note\n{host} {other}"),
    "revoked certificate": ("is revoked", "@cert-authority * {authority}\n@revoked * {certificate}"),
    "known under a type that it lacks": ("has changed", "# note\n{host} {absent}"),
    "revoked": ("is revoked", "{host} {key}\n@revoked * {key}"),
    "revoked under its certificate": ("is revoked", "@cert-authority * {authority}\n@revoked * {key}"),
    "revoked authority": ("is revoked", "@cert-authority * {authority}\n@revoked * {authority}"),
}


@pytest.mark.parametrize("case", TRUSTED)
async def test_trusted_as_by_openssh(rig: Rig, keys: dict[str, Path], case: str) -> None:
    await knowing(rig, keys, *TRUSTED[case]).connect(may_ask=False)
    # Older releases take a principal letter for letter.
    if "principal" not in case or openssh_version() >= (10, 5):
        assert rig.openssh_connects("alpha")


@pytest.mark.parametrize("case", UNKNOWN)
async def test_unknown_as_to_openssh(rig: Rig, keys: dict[str, Path], case: str) -> None:
    await failure_of(knowing(rig, keys, *UNKNOWN[case]), LoginNeeded, may_ask=False)
    assert not rig.openssh_connects("alpha")


@pytest.mark.parametrize("case", REFUSED)
async def test_refused_as_by_openssh_with_file_and_line(rig: Rig, keys: dict[str, Path], case: str) -> None:
    verdict, text = REFUSED[case]
    error = await failure_of(knowing(rig, keys, text, "StrictHostKeyChecking accept-new"), HostKeyNotTrusted)
    assert error.title == f"The host key of alpha {verdict}"
    assert f"{rig.folder}/known:2" in error.detail
    assert not rig.openssh_connects("alpha")


async def test_a_changed_key_is_refused_even_without_strict_checking(rig: Rig, keys: dict[str, Path]) -> None:
    error = await failure_of(
        knowing(rig, keys, "{host} {other}", "StrictHostKeyChecking no"), HostKeyNotTrusted
    )
    assert fingerprint(keys["key"]) in error.detail and fingerprint(keys["other"]) in error.detail
    assert "ssh-keygen -R" in error.hint


@pytest.mark.parametrize(
    ("certificate", "flaw"),
    [("old", "expired"), ("nameless", "names no host"), ("sha1", "signed with ssh-rsa")],
)
async def test_a_flawed_host_certificate_vouches_for_nothing(
    rig: Rig, keys: dict[str, Path], certificate: str, flaw: str
) -> None:
    known = "@cert-authority * {authority}\n@cert-authority * {second}"
    alpha = knowing(rig, keys, known, "StrictHostKeyChecking yes", certificate=certificate)
    assert flaw in (await failure_of(alpha, HostKeyNotTrusted)).detail
    # Older releases take a certificate without principals for any host.
    if certificate != "nameless" or openssh_version() >= (10, 5):
        assert not rig.openssh_connects("alpha")
    await knowing(rig, keys, known + "\n{host} {key}", certificate=certificate).connect(may_ask=False)
    assert rig.openssh_connects("alpha")


@pytest.mark.parametrize("hashed", ["yes", "no"])
async def test_an_unknown_key_is_shown_and_appended(rig: Rig, keys: dict[str, Path], hashed: str) -> None:
    alpha = knowing(rig, keys, "unfinished {other}", f"HashKnownHosts {hashed}")
    rig.prompter.answers = ["yes"]
    assert all(await asyncio.gather(works(alpha), works(rig.transport("twin", host="alpha"))))
    (question,) = rig.prompter.questions
    assert question.kind is AnswerKind.YES_OR_NO and fingerprint(keys["key"]) in question.instructions
    old, new = (rig.folder / "known").read_text().splitlines()
    assert old == f"unfinished {public(keys['other'])}"
    assert new.startswith("|1|" if hashed == "yes" else "[127.0.0.1]:")
    assert rig.openssh_connects("alpha")


@pytest.mark.parametrize("answer", [None, "no", ""])
async def test_a_declined_key_is_not_used(rig: Rig, keys: dict[str, Path], answer: str | None) -> None:
    rig.prompter.answers = [answer]
    before = server_with(rig, keys).logins()
    await failure_of(knowing(rig, keys, ""), HostKeyNotTrusted)
    assert (rig.folder / "known").read_text() == ""
    assert server_with(rig, keys).logins() == before


@pytest.mark.parametrize("setting", ["accept-new", "no"])
async def test_the_config_may_accept_new_keys(rig: Rig, keys: dict[str, Path], setting: str) -> None:
    assert await works(knowing(rig, keys, "", f"StrictHostKeyChecking {setting}"), may_ask=False)
    assert public(keys["key"]) in (rig.folder / "known").read_text()


async def test_hashed_entries_and_further_files_count(rig: Rig, keys: dict[str, Path]) -> None:
    alpha = knowing(rig, keys, "{host} {key}\n", f"GlobalKnownHostsFile {rig.folder}/global")
    file = rig.folder / "known"
    keygen("-H", "-f", file)
    for name in ("known", "more", "global"):
        file = file.rename(rig.folder / name)
        await alpha.connect(may_ask=False)
        await alpha.close()


@pytest.mark.parametrize("file", ["none", "/dev/null", "/dev/null/unwritable"])
async def test_with_nowhere_to_record_a_key_it_is_asked_about_once(rig: Rig, file: str) -> None:
    alpha = rig.host("alpha", "alpha", f"UserKnownHostsFile {file}")
    rig.prompter.answers = ["yes"]
    await alpha.connect(may_ask=True)
    await alpha.close()
    await alpha.connect(may_ask=False)
    assert len(rig.prompter.questions) == 1


async def test_revoked_host_keys_are_read(rig: Rig, keys: dict[str, Path]) -> None:
    alpha = knowing(rig, keys, "{host} {key}", f"RevokedHostKeys {rig.folder}/revoked")
    assert "cannot be checked" in (await failure_of(alpha, HostKeyNotTrusted)).title
    shutil.copy(f"{keys['key']}.pub", rig.folder / "revoked")
    assert "is revoked" in (await failure_of(alpha, HostKeyNotTrusted)).title


async def test_a_jump_hosts_key_is_verified_too(rig: Rig, keys: dict[str, Path]) -> None:
    knowing(rig, keys, "{host} {other}")
    error = await failure_of(rig.host("beta", "beta", "ProxyJump alpha"), HostKeyNotTrusted)
    assert error.title == "The host key of beta's jump host has changed"
