"""What a server says without asking, and who is named and blamed, on both transports."""

import asyncio
import os
import subprocess

import pytest

from slurmtui.errors import LoginNeeded, LoginRefused, Unreachable
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import PERMIT_PAM, failure_of, public, until, works
from tests.support.browser_login import LEGAL, MESSAGE, BrowserLogin, message_login, take_time_to_approve

pytestmark = pytest.mark.parametrize("transport", ["asyncssh", "openssh"])


def cluster(rig: OpenSshRig, transport: str, server, *lines: str):
    known = rig.folder / "known"
    known.write_text(f"* {public(rig.sandbox.host_key)}\n")
    rig.host("far", server, f"UserKnownHostsFile {known}", *lines)
    return rig.transport("alpha", host="far", transport=transport)


async def test_a_message_is_shown_while_the_server_waits(rig: OpenSshRig, transport, monkeypatch) -> None:
    async with message_login(rig.sandbox) as login:
        alpha = cluster(rig, transport, login.port)
        connecting = asyncio.create_task(alpha.connect(may_ask=True))
        await until(lambda: any(MESSAGE in each.text for each in rig.prompter.on_show))
        assert rig.prompter.on_show[0].sender == f"alpha ({rig.sandbox.user.name}@127.0.0.1)"
        loop = asyncio.get_running_loop()
        clock = loop.time
        monkeypatch.setattr(loop, "time", lambda: clock() + 600)
        # A turn of the loop, in which every shorter timer expires.
        await until(lambda: True)
        login.decide("yes")
        await connecting
        assert not rig.prompter.on_show and not rig.prompter.questions

        await alpha.close()
        await failure_of(alpha, LoginNeeded, may_ask=False)
        login.decide("")
        failing = asyncio.create_task(failure_of(alpha, LoginRefused))
        await until(lambda: any(MESSAGE in each.text for each in rig.prompter.on_show))
        login.decide("no")
        assert (await failing).title == "alpha did not complete the login"
        assert not rig.prompter.on_show


async def test_a_banner_is_shown_only_before_a_wait(rig: OpenSshRig, transport) -> None:
    login = BrowserLogin(rig.sandbox, in_banner=True)
    alpha = cluster(rig, transport, login.port)
    connecting = asyncio.create_task(works(alpha))
    await until(lambda: rig.prompter.on_show)
    assert rig.prompter.on_show[0].text == f"{LEGAL}\n{MESSAGE}"
    await take_time_to_approve()
    login.decide("yes")
    assert await connecting
    await alpha.close()
    await failure_of(alpha, LoginNeeded, may_ask=False)
    # Once it lets the user straight in, it is dialled unasked again.
    assert await works(alpha)
    await alpha.close()
    assert await works(alpha, may_ask=False)
    assert len(rig.prompter.messages) == 1 and not rig.prompter.on_show


async def test_a_link_from_a_proxy_command_is_shown_and_waited_for(rig: OpenSshRig, transport) -> None:
    approved, proxy = rig.folder / "approved", rig.folder / "proxy"
    rig.host("direct", "alpha")
    port = rig.sandbox.servers["alpha"].port
    proxy.write_text(
        f"echo '{MESSAGE}' >&2; until [ -e {approved} ]; do sleep 0.05; done\n"
        f"exec ssh -F {rig.config} -W 127.0.0.1:{port} direct\n"
    )
    alpha = cluster(rig, transport, "alpha", f"ProxyCommand sh {proxy}", "ConnectTimeout 1")
    connecting = asyncio.create_task(works(alpha))
    await until(lambda: rig.prompter.on_show or connecting.done())
    assert [each.text for each in rig.prompter.on_show] == [MESSAGE]
    approved.touch()
    assert await connecting and not rig.prompter.on_show

    # The same URL again is only a login message, and must not hide an outage.
    await alpha.close()
    approved.unlink()
    await failure_of(alpha, Unreachable, may_ask=False)
    assert len(rig.prompter.messages) == 1


async def test_a_push_that_comes_with_no_message_is_not_sent_unasked(rig: OpenSshRig, transport) -> None:
    pushes = rig.sandbox.folder("push") / "sent"
    pushes.touch()
    pushes.chmod(0o666)
    pushes.with_name("push").write_text(f"echo sent >> {pushes}; sleep 2.6\n")
    pam = f"auth requisite pam_exec.so quiet /bin/sh {pushes.with_name('push')}\n{PERMIT_PAM}"
    lines = ("KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive")
    alpha = cluster(rig, transport, rig.sandbox.add_server(f"push-{transport}", *lines, pam=pam).port)
    await alpha.connect(may_ask=True)
    await alpha.close()
    await failure_of(alpha, LoginNeeded, may_ask=False)
    assert pushes.read_text() == "sent\n"


async def test_a_push_that_is_never_approved_is_a_refusal_and_no_outage(rig: OpenSshRig, transport) -> None:
    pam = f"auth requisite pam_exec.so quiet /bin/sleep 6\n{PERMIT_PAM}"
    lines = ("KbdInteractiveAuthentication yes", "PubkeyAuthentication no", "LoginGraceTime 4")
    server = rig.sandbox.add_server(f"no-push-{transport}", *lines, pam=pam)
    error = await failure_of(cluster(rig, transport, server.port), LoginRefused)
    assert error.title == "alpha did not complete the login"


async def test_a_question_names_the_cluster_and_the_hop(rig: OpenSshRig, transport) -> None:
    banner = rig.sandbox.folder("banner") / "text"
    banner.write_text(LEGAL)
    lines = ("KbdInteractiveAuthentication yes", "PubkeyAuthentication no", f"Banner {banner}")
    rig.host("gate", rig.server("announcing", *lines, pam=rig.sandbox.code_pam))
    rig.prompter.answers = [rig.sandbox.next_code] * 2
    assert await works(cluster(rig, transport, "mfa", "ProxyJump gate"))
    asked = [(question.target, question.banner) for question in rig.prompter.questions]
    assert asked == [("alpha's jump host gate", LEGAL), ("alpha", "")]


async def test_without_a_ticket_kinit_is_advised(rig: OpenSshRig, transport, monkeypatch) -> None:
    if b"gssapi" not in subprocess.check_output(["ssh", "-F", os.devnull, "-G", "127.0.0.1"]):
        pytest.skip("this OpenSSH is built without Kerberos")
    (rig.folder / "krb5.conf").write_text(
        "[libdefaults]\ndns_lookup_kdc = false\ndns_canonicalize_hostname = false\n"
    )
    monkeypatch.setenv("KRB5_CONFIG", str(rig.folder / "krb5.conf"))
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{rig.folder}/no-ticket")
    server = rig.server("kerberos", "GSSAPIAuthentication yes", "PubkeyAuthentication no")
    error = await failure_of(cluster(rig, transport, server, "GSSAPIAuthentication yes"), LoginRefused)
    assert "`kinit`" in error.hint
    assert ("no valid Kerberos ticket" if transport == "openssh" else 'transport = "openssh"') in error.hint
    rig.host("plain", "alpha", f"IdentityFile {rig.sandbox.wrong_key}")
    with pytest.raises(LoginRefused) as caught:
        await rig.transport("plain", host="plain", transport=transport).connect(may_ask=True)
    assert "kinit" not in str(caught.value)
