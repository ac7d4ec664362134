"""When a login may prompt for a one-time code, against a server that wants one and drops the connection."""

import asyncio
import time
from contextlib import suppress

import pytest

from slurmtui.errors import KeyRefused, LoginNeeded, LoginRefused
from slurmtui.model.question import attended
from tests.support.browser_login import LINK, BrowserLogin, take_time_to_approve
from tests.support.driver import eventually
from tests.support.terminal import Terminal


class Answers:
    def __init__(self, *answers):
        self.left = list(answers)

    async def ask(self, question):
        return self.left.pop(0)()


@pytest.fixture
def link(sandbox, laptop):
    with sandbox.link("mfa") as link:
        sandbox.add_alias("far", link)
        laptop.configure(far={"host": "far"})
        yield link


async def drop(link, host):
    link.drop()
    await eventually(lambda: not host.connected)


async def test_only_a_request_that_is_still_open_may_prompt(sandbox, laptop, link):
    async with laptop.workspace(Answers(sandbox.next_code, sandbox.next_code)) as workspace:
        cluster, go = workspace.cluster("far"), asyncio.Event()

        async def in_the_background():
            await go.wait()
            await cluster.connect()

        with attended():
            left_running = asyncio.create_task(in_the_background())
            await cluster.connect()
        await drop(link, cluster.host)
        go.set()
        with pytest.raises(LoginNeeded):
            await left_running
        assert link.dials == 1
        with attended():
            await cluster.connect()


@pytest.mark.parametrize("host", ["host", "files_host"])
async def test_a_refused_login_is_repeated_only_for_a_later_request(sandbox, laptop, link, host):
    laptop.configure(far={"host": "alpha", host: "far"})
    async with laptop.workspace(Answers(lambda: "000000", sandbox.next_code)) as workspace:
        cluster = workspace.cluster("far")

        async def use():
            await cluster.connect()
            await cluster.files.stat("/")

        with attended():
            for _ in range(2):
                with pytest.raises(LoginRefused, match="refused the password or code"):
                    await use()
        with pytest.raises(LoginRefused, match="refused the password or code"):
            await use()
        assert link.dials == 1
        with attended():
            await use()


async def test_a_files_host_that_refused_the_key_is_tried_again_after_a_pause(sandbox, laptop, set_timings):
    """`watch` makes no request while its cluster stays connected, and has later results to pull."""
    with sandbox.link("alpha") as link:
        sandbox.add_alias("far", link, key=sandbox.wrong_key)
        laptop.configure(far={"host": "alpha", "files_host": "far"})
        async with laptop.workspace(Answers()) as workspace:
            cluster = workspace.cluster("far")
            await cluster.connect()

            async def is_reached():
                with suppress(KeyRefused):
                    return await cluster.files.stat("/")

            assert not await is_reached()
            sandbox.add_alias("far", link)
            set_timings(refused_key=4)
            began = time.monotonic()
            async with asyncio.timeout(12):
                while not await is_reached():
                    await asyncio.sleep(0.1)
            assert time.monotonic() - began > 3.5
            assert link.dials == 2


def test_a_command_asks_again_on_its_terminal(sandbox, laptop, link):
    job = sandbox.sbatch("alpha", "true", "--hold")
    with Terminal(laptop.argv("logs", "-f", job), size=(120, 24)) as terminal:
        terminal.see("One-time password")
        terminal.press(sandbox.next_code(), "Enter")
        terminal.see("has not started yet")
        link.drop()
        terminal.see_match(r"(?s)has not started yet.*One-time password")
        terminal.press("000000", "Enter")
        terminal.see("refused the password or code", "exit=4")


@pytest.mark.long
def test_a_command_with_no_terminal_does_not_start_a_second_browser_login(sandbox, laptop):
    login, job = BrowserLogin(sandbox, in_banner=True), sandbox.sbatch("alpha", "true", "--hold")
    with sandbox.link(login.name) as link:
        sandbox.add_alias("far", link)
        with laptop.configure("far").start("logs", "-f", job) as follower:
            lines = (line.decode() for line in follower.stderr)
            assert any(LINK in line for line in lines)
            asyncio.run(take_time_to_approve())
            login.decide("yes")
            assert any("has not started yet" in line for line in lines)
            link.drop()
            assert follower.wait(20) == 4
            assert "Logging in to far needs your input" in "".join(lines)
