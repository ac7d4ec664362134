"""Passwords and one-time codes, through PAM."""

import asyncio
import logging

import pytest

from slurmtui.errors import KeyRefused, LoginNeeded, LoginRefused
from slurmtui.model.question import AnswerKind
from tests.integration.ssh.rig import PASSWORD, PASSWORD_PAM, PERMIT_PAM, Rig, failure_of, never, until, works
from tests.sandbox import SshServer


def password_server(rig: Rig) -> SshServer:
    return rig.server("password", "PasswordAuthentication yes", pam=PASSWORD_PAM + PERMIT_PAM)


async def test_a_password_follows_a_refused_key_and_is_not_logged(
    rig: Rig, caplog: pytest.LogCaptureFixture
) -> None:
    caplog.set_level(logging.DEBUG)
    rig.prompter.answers = [PASSWORD]
    assert await works(rig.host("alpha", password_server(rig), f"IdentityFile {rig.sandbox.wrong_key}"))
    (question,) = rig.prompter.questions
    assert (question.host, question.kind) == (f"{rig.sandbox.user.name}@127.0.0.1", AnswerKind.SECRET)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize("answer", ["wrong", "caf\udce9", None])
async def test_a_wrong_or_dismissed_password_is_final_and_names_the_key(rig: Rig, answer: str | None) -> None:
    rig.prompter.answers = [answer]
    alpha = rig.host("alpha", password_server(rig), f"IdentityFile {rig.sandbox.wrong_key}")
    error = await failure_of(alpha, LoginRefused)
    assert "the SSH key may be wrong" in error.detail and str(rig.sandbox.wrong_key) in error.detail
    assert len(rig.prompter.questions) == 1


async def test_a_wrong_code_is_not_followed_by_another_method(rig: Rig) -> None:
    lines = ["KbdInteractiveAuthentication yes", "PasswordAuthentication yes", "PubkeyAuthentication no"]
    rig.prompter.answers = ["000000"]
    server = rig.server("either", *lines, pam=rig.sandbox.code_pam)
    error = await failure_of(rig.host("alpha", server), LoginRefused)
    assert error.title == "alpha refused the password or code"
    assert "000000" not in str(error)
    assert len(rig.prompter.questions) == 1


async def test_every_round_is_shown_as_the_server_sent_it(rig: Rig) -> None:
    pam = "auth optional pam_echo.so Have your token ready\n" + PASSWORD_PAM + rig.sandbox.code_pam
    server = rig.server("rounds", "KbdInteractiveAuthentication yes", "PubkeyAuthentication no", pam=pam)
    rig.prompter.answers = [PASSWORD, rig.sandbox.next_code]
    assert await works(rig.host("alpha", server))
    first, second = rig.prompter.questions
    assert first.prompt.endswith("Password: ")
    assert "Have your token ready" in first.instructions + first.prompt
    assert second.prompt == f"One-time password (OATH) for `{rig.sandbox.user.name}': "


async def test_a_right_answer_may_be_followed_by_further_factors(rig: Rig) -> None:
    server = rig.server(
        "factors",
        "KbdInteractiveAuthentication yes",
        "PasswordAuthentication yes",
        "AuthenticationMethods password,publickey,keyboard-interactive",
        pam=PASSWORD_PAM + PERMIT_PAM,
    )
    rig.prompter.answers = [PASSWORD, PASSWORD]
    assert await works(rig.host("alpha", server))
    assert len(rig.prompter.questions) == 2


async def test_a_dialogue_that_fails_without_a_question_is_tried_once(rig: Rig) -> None:
    server = rig.server("mute", "KbdInteractiveAuthentication yes", pam="auth required pam_deny.so\n")
    error = await failure_of(rig.host("alpha", server, f"IdentityFile {rig.sandbox.wrong_key}"), KeyRefused)
    assert "the SSH key may be wrong" in error.title
    assert "no more tries" not in error.hint


async def test_methods_that_the_config_turns_off_are_not_used(rig: Rig) -> None:
    error = await failure_of(rig.host("alpha", "mfa", "KbdInteractiveAuthentication no"), LoginRefused)
    assert error.title == "alpha accepted the key, but requires a second factor"
    error = await failure_of(
        rig.host("beta", "beta", "PreferredAuthentications gssapi-with-mic"), LoginRefused
    )
    assert error.title == "beta offers no usable way to log in"


async def test_unattended_a_host_that_took_a_code_is_not_dialled(rig: Rig) -> None:
    link = rig.sandbox.link("mfa")
    alpha = rig.host("alpha", link)
    await failure_of(alpha, LoginNeeded, may_ask=False)
    assert not rig.prompter.questions

    rig.prompter.answers = [rig.sandbox.next_code, rig.sandbox.next_code]
    assert await works(alpha)
    link.refuse()
    link.drop()
    await alpha.wait_lost()
    # Dialling would end in Unreachable.
    await failure_of(alpha, LoginNeeded, may_ask=False)
    link.refuse(False)
    assert await works(alpha)
    assert len(rig.prompter.questions) == 2


@pytest.mark.parametrize("error", [LoginNeeded("Nobody to ask"), ValueError("a bug"), OSError("no terminal")])
async def test_an_error_of_the_prompter_comes_out_as_it_is(rig: Rig, error: Exception) -> None:
    def fail() -> str:
        raise error

    rig.prompter.answers = [fail]
    with pytest.raises(type(error)) as caught:
        await rig.host("alpha", "mfa").connect(may_ask=True)
    assert caught.value is error


async def test_typing_is_no_time_out(rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
    typed = asyncio.Event()

    async def slowly() -> str:
        await typed.wait()
        return rig.sandbox.next_code()

    rig.prompter.answers = [slowly]
    connecting = asyncio.create_task(works(rig.host("alpha", "mfa", "ConnectTimeout 10")))
    await until(lambda: rig.prompter.questions)
    loop = asyncio.get_running_loop()
    clock = loop.time
    monkeypatch.setattr(loop, "time", lambda: clock() + 3600)
    # A turn of the loop, in which every timer that was running expires.
    await until(lambda: True)
    typed.set()
    assert await connecting


async def test_a_hang_up_withdraws_the_question(rig: Rig) -> None:
    link = rig.sandbox.link("mfa")
    rig.prompter.answers = [never]
    failing = asyncio.create_task(failure_of(rig.host("alpha", link), LoginRefused))
    await until(lambda: rig.prompter.questions)
    link.drop()
    assert (await failing).title == "alpha closed the connection while waiting for your answer"
    assert rig.prompter.withdrawn == 1
