"""Connections that drop and freeze, and logins that need the user."""

import asyncio
import contextlib
import gc
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from slurmtui.model.snapshot import Health
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.site import is_running, unique_sleep
from tests.support.terminal import Terminal
from tests.support.twins import start_twins

transports = pytest.mark.parametrize("transport", ["asyncssh", "openssh"])


@pytest.fixture
def twins(sandbox):
    return start_twins(sandbox)


def linked(sandbox, laptop, server="alpha", **settings):
    link = sandbox.link(server)
    sandbox.add_alias("far", link)
    laptop.configure(far={"host": "far"} | settings)
    return link


@pytest.fixture
def login_node_processes(sandbox):
    """Lists the user's processes that are no job's, and were not there before the test."""

    def listing():
        found = {}
        pids = subprocess.run(["pgrep", "-u", sandbox.user.name], capture_output=True, text=True).stdout
        for pid in pids.split():
            with contextlib.suppress(OSError):
                environment = Path(f"/proc/{pid}/environ").read_bytes()
                if b"SSH_CONNECTION=" in environment and b"_JOB_ID=" not in environment:
                    found[pid] = Path(f"/proc/{pid}/cmdline").read_bytes()
        return set(found.items())

    before = listing()
    return lambda: listing() - before


@pytest.mark.long
@transports
async def test_while_the_connection_is_down_rows_stay_stale_and_then_catch_up(
    sandbox, laptop, twins, transport
):
    link = linked(sandbox, laptop, transport=transport)
    async with laptop.app((80, 24)) as user:
        await user.see("● far", "first line from alpha")
        link.refuse(True)
        link.drop()
        await user.see("◌ far", "s old", "Trying again")
        for name in ("go", "stop"):
            (twins.folders["alpha"] / name).touch()
        await asyncio.to_thread(sandbox.wait_for, "alpha", twins.id, "FAILED")
        await user.see_row(twins.id, "◌ Running")
        await user.see("first line from alpha", "not updating")
        link.refuse(False)
        await user.see_row(twins.id, "Failed")
        await user.see("● far", "first line from alpha second line from alpha last line from alpha")
        assert user.screen.count("first line") == 1


@pytest.mark.long
@transports
async def test_a_frozen_connection_is_noticed_and_replaced(
    sandbox, laptop, twins, login_node_processes, transport
):
    link = linked(sandbox, laptop, transport=transport)
    async with laptop.app() as user:
        await user.see("● far", "first line from alpha")
        link.freeze()
        (twins.folders["alpha"] / "go").touch()
        await user.see("second line from alpha", "● far")
        await user.see_row("far", twins.id, "Running")
    link.drop()
    await eventually(lambda: not login_node_processes())


@transports
async def test_a_code_is_asked_once_and_a_reconnect_waits_for_a_key(sandbox, laptop, twins, transport):
    link = linked(sandbox, laptop, "mfa", transport=transport)
    server = sandbox.servers["mfa"]
    logins = server.logins()
    async with laptop.app((80, 24)) as user:
        await user.see(f"Log in to far ({sandbox.user.name}@", "One-time password")
        code = sandbox.next_code()
        await user.type(code)
        assert code not in user.screen
        await user.press("enter")
        await user.see("● far", "first line from alpha")
        held = sandbox.sbatch("alpha", "true", "--hold")
        await user.refresh_until_row(held, "Held")
        assert server.logins() == logins + 1

        link.drop()
        await user.see("✗ far", "Press r to log in")
        await user.press("j")
        await user.see("has not started yet")
        assert "One-time password" not in user.text
        await user.press("r")
        await user.see("One-time password")
        await user.type("000000")
        await user.press("enter")
        await user.see("✗ far", "Press r to log in")
        await user.see_row(twins.id, "◌ Running")
        await user.press("r")
        await user.see("One-time password")
        await user.type(sandbox.next_code())
        await user.press("enter")
        await user.see("● far")
    assert server.logins() == logins + 2


@pytest.mark.long
async def test_prompts_come_one_at_a_time_and_a_dismissed_one_is_not_repeated(sandbox, laptop):
    lines = ("KbdInteractiveAuthentication yes", "AuthenticationMethods publickey,keyboard-interactive")
    sandbox.add_alias("second", sandbox.add_server("second-code", *lines, pam=sandbox.code_pam))
    async with laptop.configure("mfa", "second", "beta").app() as user:
        await user.see("One-time password")
        await user.until(lambda: user.app.monitor.snapshots[2].health is Health.LIVE, "beta, meanwhile")
        assert len(user.app.screen_stack) == 2
        await user.press("escape")
        await user.see("not logged in", "One-time password")
        await user.type(sandbox.next_code())
        await user.press("enter")
        await user.until(lambda: [each.health for each in user.app.monitor.snapshots].count(Health.LIVE) == 2)
        await user.see("Press r to log in")
        assert len(user.app.screen_stack) == 1


async def test_an_unknown_host_key_is_asked_about_in_the_app(sandbox, laptop):
    known_hosts = laptop.folder / "known_hosts"
    sandbox.add_alias("new", sandbox.servers["alpha"], f"UserKnownHostsFile {known_hosts}")
    listing = subprocess.check_output(["ssh-keygen", "-lf", sandbox.host_key], text=True)
    async with laptop.configure("new").app((80, 24)) as user:
        await user.see(listing.split()[1])
        await user.type("yes")
        await user.press("enter")
        await user.see("● new")
    assert sandbox.host_key.with_suffix(".pub").read_text().split()[1] in known_hosts.read_text()


@pytest.mark.long
def test_a_command_asks_on_the_terminal_or_through_askpass_and_never_hangs(sandbox, laptop, twins):
    laptop.configure("mfa")
    assert "SSH_ASKPASS" in laptop.run("status", twins.id, code=4).stderr
    askpass = laptop.file("askpass", f"#!/bin/sh\necho {sandbox.next_code()}\n")
    askpass.chmod(0o755)
    assert laptop.run("status", twins.id, env={"SSH_ASKPASS": str(askpass)}).stdout == "RUNNING\n"
    with Terminal(laptop.argv("status", twins.id), size=(120, 24)) as terminal:
        terminal.see("One-time password")
        code = sandbox.next_code()
        terminal.type(f"{code}\r")
        terminal.see("RUNNING", "exit=0")
        assert code not in terminal.screen


@pytest.mark.long
def test_following_a_log_rides_out_a_drop_with_no_line_lost_or_doubled(sandbox, laptop, twins):
    link = linked(sandbox, laptop)
    with laptop.start("logs", "-f", twins.id) as follower:
        assert follower.stdout.readline() == b"first line from alpha\n"
        link.refuse(True)
        link.drop()
        assert b"trying again" in follower.stderr.readline()
        for name in ("go", "stop"):
            (twins.folders["alpha"] / name).touch()
        link.refuse(False)
        assert (follower.stdout.read(), follower.wait()) == (
            b"second line from alpha\nlast line from alpha\n",
            0,
        )


@pytest.mark.long
@transports
@pytest.mark.parametrize("connection_is", ["up", "frozen"])
def test_quitting_waits_for_nothing_and_leaves_nothing(
    sandbox, laptop, twins, login_node_processes, connection_is, transport
):
    stuck, tools = unique_sleep(), sandbox.folder("bin")
    sandbox.user.write(tools / "sacct", f"#!/bin/sh\ntrap '' TERM HUP\n{stuck}\n").chmod(0o755)
    link = linked(sandbox, laptop, setup=f"PATH={tools}:$PATH", transport=transport)
    with Terminal(laptop.argv()) as terminal:
        terminal.see("first line from alpha")
        wait_until(lambda: is_running(stuck))
        assert login_node_processes()
        if connection_is == "frozen":
            link.freeze()
        terminal.press("q")
        # Less than any time-out that it could be waiting for.
        terminal.see("exit=0", timeout=8)
    if connection_is == "frozen":
        link.drop()
    wait_until(lambda: not login_node_processes(), what="the login node to be clean")


def test_a_thread_that_hangs_does_not_delay_quitting(offline_laptop):
    """As one does on a mount that has died."""
    program = """
import pathlib, time
from slurmtui.cli.main import main

is_file = pathlib.Path.is_file
pathlib.Path.is_file = lambda path: time.sleep(600) if path.name == "stuck.sh" else is_file(path)
main()
"""
    offline_laptop.configure(box={"scheduler": "process"}).file("stuck.sh", "#!/bin/sh\n")
    argv = [sys.executable, "-c", program, "--config", offline_laptop.config]
    with Terminal(argv, cwd=offline_laptop.folder) as terminal:
        terminal.see("● box")
        terminal.type("sstuck.sh\r")
        terminal.see("Checking…")
        terminal.press("C-c")
        terminal.see("exit=0")


@pytest.mark.long
@pytest.mark.timeout(400)
@transports
async def test_fifty_cuts_at_random_moments(sandbox, laptop, twins, login_node_processes, transport, caplog):
    link = sandbox.link("alpha", rtt_ms=10)
    sandbox.add_alias("far", link)
    laptop.configure(far={"host": "far", "transport": transport})
    held = sandbox.sbatch("alpha", "true", "--hold")
    chance = random.Random(50)
    seen = set()

    def resources():
        gc.collect()
        return len(asyncio.all_tasks()), len(os.listdir("/proc/self/fd"))

    async with laptop.app() as user:
        monitor = user.app.monitor

        def watching():
            states = {job.id: job.state for job in monitor.snapshots[0].jobs}
            seen.add((states.get(twins.id), states.get(held)))
            return monitor.snapshots[0]

        await user.go_to(f"far:{twins.id}")
        await user.see("first line from alpha")
        await user.until(lambda: not watching().loading_history)
        # The browser's widgets stay once it has been opened, each with its task.
        await user.press("f")
        await user.see("item")
        await user.press("1")
        tasks, descriptors = resources()
        for cut in range(50):
            # Keys start polls and listings, so that cuts land in logins, shell starts and replies alike.
            await user.press(*chance.choice(["r", "1f", "1l", "1fr", "1lr"]))
            moment = asyncio.get_running_loop().time() + chance.choice([0.02, 0.2, 0.9]) * chance.random()
            await eventually(lambda moment=moment: watching() and asyncio.get_running_loop().time() >= moment)
            polled_at = watching().polled_at
            link.drop()
            if cut % 3 == 0:
                await user.until(
                    lambda at=polled_at: watching().polled_at > at and watching().health is Health.LIVE
                )
        (twins.folders["alpha"] / "go").touch()
        await user.press("1", "l", "r")
        await user.see("● far", "first line from alpha second line from alpha")
        # The pool may keep two more idle shells than it had then, each with its pipes and its reaper.
        await user.until(lambda: resources()[0] <= tasks + 4 and resources()[1] <= descriptors + 8, "no leak")
        await user.until(lambda: len(login_node_processes()) <= 16, "old shells to end")
    assert seen == {("RUNNING", "PENDING")}
    await eventually(lambda: not login_node_processes())
    await eventually(lambda: len(asyncio.all_tasks()) == 1, lambda: str(asyncio.all_tasks()))
    gc.collect()
    assert [
        record.getMessage() for record in caplog.records if record.levelname in ("ERROR", "WARNING")
    ] == []
