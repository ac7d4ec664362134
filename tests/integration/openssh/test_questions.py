"""ssh's questions, through SSH_ASKPASS."""

import asyncio
import re

import pytest

from slurmtui.errors import HostKeyNotTrusted, LoginNeeded, LoginRefused
from slurmtui.model.question import AnswerKind
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import (
    PASSWORD,
    PASSWORD_PAM,
    PERMIT_PAM,
    failure_of,
    keygen,
    never,
    until,
    works,
)
from tests.sandbox import SshServer


def counting_server(rig: OpenSshRig, *lines: str) -> SshServer:
    """Takes a password in either way, and notes in `answers` each one that arrives."""
    pam = f"auth optional pam_exec.so expose_authtok log={rig.folder}/answers /bin/true\n"
    lines = lines or ("PasswordAuthentication yes", "KbdInteractiveAuthentication yes")
    return rig.server(f"count-{rig.runtime.name}", *lines, pam=pam + PASSWORD_PAM + PERMIT_PAM)


def answers_received(rig: OpenSshRig) -> int:
    file = rig.folder / "answers"
    return file.read_text().count("***") if file.exists() else 0


def nested_ssh(rig: OpenSshRig, alias: str) -> str:
    return f"ProxyCommand ssh -F {rig.config} -W %h:%p {alias}"


async def test_every_round_is_shown_as_sent_and_no_answer_is_left_lying(rig: OpenSshRig) -> None:
    pam = "auth optional pam_echo.so Have your tökén ready\n" + PASSWORD_PAM + rig.sandbox.code_pam
    server = rig.server("accents", "KbdInteractiveAuthentication yes", "PubkeyAuthentication no", pam=pam)
    lying_about = []

    def look_around() -> str:
        files = [path.read_bytes() for path in rig.runtime.rglob("*") if path.is_file()]
        lying_about.extend([*files, *rig.our_processes()])
        assert [folder.stat().st_mode & 0o777 for folder in rig.runtime.iterdir()] == [0o700]
        return rig.sandbox.next_code()

    rig.prompter.answers = [PASSWORD, look_around]
    assert await works(rig.host("alpha", server, "BatchMode yes", "LogLevel QUIET"))
    first, second = rig.prompter.questions
    assert (first.host, first.kind) == (f"{rig.sandbox.user.name}@127.0.0.1", AnswerKind.SECRET)
    assert "Have your tökén ready" in first.instructions + first.prompt and first.prompt.endswith(
        "Password: "
    )
    assert second.prompt == f"One-time password (OATH) for `{rig.sandbox.user.name}': "
    assert lying_about and not any(PASSWORD.encode() in text for text in lying_about)


async def test_a_right_answer_may_be_followed_by_further_factors(rig: OpenSshRig) -> None:
    methods = "AuthenticationMethods password,publickey,keyboard-interactive"
    server = counting_server(rig, "KbdInteractiveAuthentication yes", "PasswordAuthentication yes", methods)
    rig.prompter.answers = [PASSWORD, PASSWORD]
    assert await works(rig.host("alpha", server))
    assert answers_received(rig) == 2


@pytest.mark.parametrize("method", ["password", "keyboard-interactive,password"])
@pytest.mark.parametrize("answer", ["wrong", None])
async def test_a_wrong_or_dismissed_answer_is_final(rig: OpenSshRig, method: str, answer: str | None) -> None:
    server = counting_server(rig)
    rig.prompter.answers = [answer]
    lines = [f"IdentityFile {rig.sandbox.wrong_key}", f"PreferredAuthentications publickey,{method}"]
    error = await failure_of(rig.host("alpha", server, *lines), LoginRefused)
    assert error.title == (
        "alpha refused the password or code" if answer else "The login to alpha was cancelled"
    )
    assert "the SSH key may be wrong" in error.detail and str(rig.sandbox.wrong_key) in error.detail
    await until(lambda: re.search("Connection (closed|reset)", server.log.read_text()))
    assert (len(rig.prompter.questions), answers_received(rig)) == (1, 1 if answer else 0)


async def test_a_passphrase_has_one_try(rig: OpenSshRig) -> None:
    key = rig.folder / "locked key"
    key.touch(0o600)
    key.write_bytes(rig.sandbox.key.read_bytes())
    keygen("-p", "-a", "1", "-N", "pass phrase", "-f", key)
    alpha = rig.host("alpha", counting_server(rig), f'IdentityFile "{key}"')
    rig.prompter.answers = ["wrong", "pass phrase"]
    assert (await failure_of(alpha, LoginRefused)).title == "The key for alpha was not unlocked"
    assert await works(alpha)
    assert all("passphrase" in question.prompt for question in rig.prompter.questions)


async def test_unattended_nothing_is_asked_and_a_host_that_asked_is_not_dialled(rig: OpenSshRig) -> None:
    link = rig.sandbox.link("mfa")
    alpha = rig.host("alpha", link)
    await failure_of(alpha, LoginNeeded, may_ask=False)
    assert not rig.prompter.questions
    rig.prompter.answers = [rig.sandbox.next_code]
    assert await works(alpha)
    link.refuse()
    link.drop()
    await alpha.wait_lost()
    # Dialling would end in Unreachable.
    await failure_of(alpha, LoginNeeded, may_ask=False)


async def test_typing_is_no_time_out(rig: OpenSshRig, monkeypatch: pytest.MonkeyPatch) -> None:
    async def an_hour_later() -> str:
        loop = asyncio.get_running_loop()
        clock = loop.time
        monkeypatch.setattr(loop, "time", lambda: clock() + 3600)
        # A turn of the loop, in which every timer that was running expires.
        await until(lambda: True)
        return rig.sandbox.next_code()

    rig.prompter.answers = [an_hour_later]
    assert await works(rig.host("alpha", "mfa", "ConnectTimeout 10"))


async def test_the_users_keepalive_does_not_cut_a_push_short(rig: OpenSshRig) -> None:
    pam = "auth required pam_exec.so /bin/sleep 1.5\n" + PERMIT_PAM
    server = rig.server("push", "KbdInteractiveAuthentication yes", "PubkeyAuthentication no", pam=pam)
    assert await works(rig.host("alpha", server, "ServerAliveInterval 1", "ServerAliveCountMax 1"))


async def test_closing_withdraws_a_question(rig: OpenSshRig) -> None:
    rig.prompter.answers = [never]
    alpha = rig.host("alpha", "mfa")
    connecting = asyncio.create_task(alpha.connect(may_ask=True))
    await until(lambda: rig.prompter.questions)
    await alpha.close()
    await asyncio.gather(connecting, return_exceptions=True)
    assert rig.prompter.withdrawn == 1


async def test_an_unknown_host_key_is_asked_about_on_a_jump_host_too(rig: OpenSshRig) -> None:
    known_hosts = rig.folder / "known_hosts"
    rig.host("gate", "beta", f"UserKnownHostsFile {known_hosts}")
    alpha = rig.host("alpha", "alpha", "ProxyJump gate")
    await failure_of(alpha, LoginNeeded, may_ask=False)
    rig.prompter.answers = [None, "yes"]
    error = await failure_of(alpha, HostKeyNotTrusted)
    assert error.title == "The host key of alpha's jump host was not accepted"
    assert not known_hosts.exists()
    assert await works(alpha)
    question = rig.prompter.questions[-1]
    assert question.kind is AnswerKind.YES_OR_NO
    assert keygen("-l", "-f", f"{rig.sandbox.host_key}.pub").split()[1] in question.instructions
    assert known_hosts.read_text()


async def test_each_hop_asks_in_its_own_name_and_clusters_share_a_jump_host(rig: OpenSshRig) -> None:
    me, other = rig.sandbox.user, rig.sandbox.other_user
    rig.host("gate", "mfa", f"User {other.name}")
    alpha, beta = rig.host("alpha", "mfa", "ProxyJump gate"), rig.host("beta", "beta", "ProxyJump gate")
    rig.prompter.answers = [lambda: rig.sandbox.next_code(other), rig.sandbox.next_code]
    assert await asyncio.gather(works(alpha), works(beta)) == [True, True]
    assert [each.host for each in rig.prompter.questions] == [
        f"{other.name}@127.0.0.1",
        f"{me.name}@127.0.0.1",
    ]


async def test_the_ssh_of_a_proxy_command_may_ask_once(rig: OpenSshRig) -> None:
    rig.host("gate", "mfa")
    alpha = rig.host("alpha", "alpha", nested_ssh(rig, "gate"))
    rig.prompter.answers = ["000000", rig.sandbox.next_code]
    await failure_of(alpha, LoginRefused)
    assert len(rig.prompter.questions) == 1
    assert await works(alpha)


async def test_a_login_message_blocks_nothing_but_shows_that_the_user_is_needed(rig: OpenSshRig) -> None:
    rig.host("gate", "beta")
    # Called as ssh calls it for a hardware key.
    proxy = rig.folder / "proxy"
    proxy.write_text(
        'SSH_ASKPASS_PROMPT=none "$SSH_ASKPASS" "Confirm user presence for key" </dev/null >/dev/null\n'
        f'exec ssh -F {rig.config} -W "$1" gate\n'
    )
    alpha = rig.host("alpha", "alpha", f"ProxyCommand sh {proxy} %h:%p")
    assert "Confirm user presence" in (await failure_of(alpha, LoginNeeded, may_ask=False)).detail
    assert await works(alpha)
    assert not rig.prompter.questions
