"""Jump hosts and proxy commands."""

import asyncio

import pytest

from slurmtui.errors import ConnectionLost, LoginNeeded, LoginRefused, Unreachable
from slurmtui.remote.transport import Transport
from tests.integration.ssh.rig import Rig, failure_of, is_running, never, until, works


def two_behind_gate(rig: Rig) -> tuple[Transport, Transport]:
    return rig.host("alpha", "alpha", "ProxyJump gate"), rig.host("beta", "beta", "ProxyJump gate")


async def test_every_host_of_a_chain_may_ask(rig: Rig) -> None:
    rig.host("outer", "mfa")
    rig.host("middle", "beta", "ProxyJump outer")
    rig.host("inner", "mfa", "ProxyCommand false")
    other = rig.sandbox.other_user
    alpha = rig.host("alpha", "mfa", f"ProxyJump middle,{other.name}@inner")
    rig.prompter.answers = [
        rig.sandbox.next_code,
        lambda: rig.sandbox.next_code(other),
        rig.sandbox.next_code,
    ]
    assert await works(alpha)
    users = [question.host.partition("@")[0] for question in rig.prompter.questions]
    assert users == [rig.sandbox.user.name, other.name, rig.sandbox.user.name]


async def test_clusters_share_one_login_to_their_jump_host(rig: Rig) -> None:
    gate = rig.host("gate", "mfa")
    alpha, beta = two_behind_gate(rig)
    before = rig.sandbox.servers["mfa"].logins()
    rig.prompter.answers = [rig.sandbox.next_code]
    assert all(await asyncio.gather(works(alpha), works(beta), works(gate)))

    channel = await gate.open("cat")
    await asyncio.gather(gate.wait_lost(), gate.close(), alpha.close())
    assert await channel.read() == b""
    assert await works(beta)
    assert await works(alpha, may_ask=False)
    assert rig.sandbox.servers["mfa"].logins() == before + 1

    await asyncio.gather(alpha.close(), beta.close())
    await failure_of(alpha, LoginNeeded, may_ask=False)


@pytest.mark.parametrize("answer", ["000000", None])
async def test_one_refusal_at_the_jump_host_is_one_prompt(rig: Rig, answer: str | None) -> None:
    rig.host("gate", "mfa")
    alpha, beta = two_behind_gate(rig)
    rig.prompter.answers = [answer]
    first, second = await asyncio.gather(failure_of(alpha, LoginRefused), failure_of(beta, LoginRefused))
    assert "alpha's jump host" in first.title and "beta's jump host" in second.title
    assert len(rig.prompter.questions) == 1
    rig.prompter.answers = [rig.sandbox.next_code]
    assert await works(beta)


async def test_cancelling_one_cluster_does_not_fail_the_other(rig: Rig) -> None:
    rig.host("gate", "mfa")
    alpha, beta = two_behind_gate(rig)
    rig.prompter.answers = [never, rig.sandbox.next_code]
    first = asyncio.create_task(works(alpha))
    await until(lambda: rig.prompter.questions)
    second = asyncio.create_task(works(beta))
    first.cancel()
    assert await second


async def test_trouble_behind_the_jump_host_costs_no_second_code(rig: Rig) -> None:
    link = rig.sandbox.link("alpha")
    rig.host("gate", "mfa")
    alpha = rig.host("alpha", link, "ProxyJump gate")
    rig.prompter.answers = [rig.sandbox.next_code]
    link.refuse()
    assert (await failure_of(alpha, Unreachable)).title == "The jump host cannot reach alpha"
    link.refuse(False)
    assert await works(alpha, may_ask=False)
    link.drop()
    await alpha.wait_lost()
    assert await works(alpha, may_ask=False)


async def test_losing_the_jump_host_loses_all_behind_it(rig: Rig) -> None:
    link = rig.sandbox.link("beta")
    rig.host("gate", link)
    alpha, beta = two_behind_gate(rig)
    assert all(await asyncio.gather(works(alpha), works(beta)))
    link.drop()
    async with asyncio.timeout(2):
        await asyncio.gather(alpha.wait_lost(), beta.wait_lost())
    with pytest.raises(ConnectionLost):
        await alpha.open("true")
    assert all(await asyncio.gather(works(alpha, may_ask=False), works(beta, may_ask=False)))


async def test_a_proxy_command_runs_in_a_shell_may_chatter_and_is_ended(rig: Rig) -> None:
    rig.host("gate", "beta")
    chatter = f"(trap '' HUP; while echo noise >&2; do sleep 0.01; done) >&- & echo $! >{rig.folder}/pid"
    script = rig.folder / "chatter"
    script.write_text(chatter)
    alpha = rig.host("alpha", "alpha", f"ProxyCommand=sh {script} && ssh -F {rig.config} -W %h:%p gate")
    assert await works(alpha)
    pid = int((rig.folder / "pid").read_text())
    assert is_running(pid)
    await alpha.close()
    await until(lambda: not is_running(pid))


async def test_a_failing_proxy_command_shows_its_stderr(rig: Rig) -> None:
    error = await failure_of(rig.host("alpha", "alpha", "ProxyCommand echo no VPN for %n >&2"), Unreachable)
    assert error.title == "The ProxyCommand of alpha failed"
    assert error.detail.endswith("\nno VPN for alpha")


async def test_a_proxy_command_that_is_refused_is_not_worth_retrying(rig: Rig) -> None:
    rig.host("gate", "beta", f"IdentityFile {rig.sandbox.wrong_key}")
    alpha = rig.host("alpha", "alpha", f"ProxyCommand ssh -F {rig.config} -W %h:%p gate")
    assert "Permission denied" in (await failure_of(alpha, LoginRefused)).detail
