"""From no config to jobs in the grid, by key presses; and the command log."""

import os
import shutil
import socket
import tomllib
from pathlib import Path

import pytest

from tests.support.laptop import PROGRAM
from tests.support.terminal import Terminal


def saved(laptop):
    return tomllib.loads(laptop.config.read_text())["clusters"]


async def enter(user, text):
    await user.type(text)
    await user.press("enter")


async def test_the_first_run_ends_in_the_grid_on_one_code(sandbox, newcomer):
    job = sandbox.sbatch("alpha", "true", "--hold")
    logins = sandbox.servers["mfa"].logins()
    async with newcomer.app((80, 24)) as user:
        await user.see("Welcome", "slurmtui demo", "alpha", "beta")
        await user.type("MF")
        await user.see_no("beta")
        await user.press("enter")
        await user.see("One-time password")
        await enter(user, sandbox.next_code())
        await user.see("✓ Slurm 2", "● slurm", "Enter Save")
        assert not newcomer.config.exists()
        await enter(user, "work")
        await user.see("● work", "Saved work")
        await user.see_row("work", job, "Held")
    assert sandbox.servers["mfa"].logins() == logins + 1
    expected = 'version = 1\n\n[clusters.work]\nhost = "mfa"\nscheduler = "slurm"\n'
    assert newcomer.config.read_text() == expected


@pytest.mark.long
async def test_slurms_commands_with_no_config_are_no_cluster(newcomer, monkeypatch):
    monkeypatch.delenv("SLURM_CONF", raising=False)
    for tool in ("sbatch", "squeue"):
        # With no network, as Slurm would ask DNS for a controller.
        real = shutil.which(tool, path=os.defpath)
        newcomer.file(tool, f'#!/bin/sh\nexec unshare --net {real} "$@"\n').chmod(0o755)
    async with newcomer.app((80, 24)) as user:
        await user.see("Welcome")
        await enter(user, "this")
        await user.see("No scheduler was found")
    newcomer.config.touch()
    assert '[clusters.local]\n  scheduler = "process"' in newcomer.run("jobs", code=2).stderr
    advice = newcomer.run("jobs", "-c", "local", code=3).stderr
    assert "find no slurm.conf" in advice
    newcomer.config.write_text(advice[advice.index("[clusters") : advice.index("`slurmtui jobs")])
    assert newcomer.json("jobs") == []


@pytest.mark.long
async def test_a_code_that_is_typed_again_is_never_shown(sandbox, newcomer):
    async with newcomer.app((80, 24)) as user:
        await enter(user, "mfa")
        await user.see("One-time password")
        await enter(user, "000000")
        await user.see("Enter Test", "Host mfa")
        await user.type("975319")
        await user.see("Typing is ignored")
        assert "9753" not in user.screen
        await user.press("enter")
        await user.see("One-time password")
        await user.press("escape")
        await user.see("Enter Test")
        await user.press("tab", "x")
        await user.see("Host mfax")


@pytest.mark.long
async def test_the_rest_of_a_password_goes_nowhere_when_the_server_hangs_up(sandbox, laptop):
    link = sandbox.link("mfa")
    sandbox.add_alias("hangs-up", link)
    async with laptop.configure("hangs-up").app((80, 24)) as user:
        await user.see("One-time password")
        await user.type("12")
        link.drop()
        await user.see("The login has ended")
        await user.type("/hunter2")
        assert "hunter2" not in user.screen
        await user.press("enter")
        await user.see_no("The login has ended")


@pytest.mark.long
async def test_a_failure_is_explained_and_keeps_what_was_typed(sandbox, newcomer):
    address = f"{sandbox.user.name}@127.0.0.1:{sandbox.servers['beta'].port}"
    async with newcomer.app((80, 24)) as user:
        await enter(user, "badkey")
        await user.see("refused the login", "Host badkey")
        await user.press("ctrl+u")
        await enter(user, f"{address}:")
        await user.see("is not an SSH address", f"Host {address}:")
        await user.press("backspace", "enter")
        await user.see("Enter Save")
        await user.press("enter")
        await user.see("● cluster")
    assert saved(newcomer) == {"cluster": {"host": address, "scheduler": "slurm"}}


@pytest.mark.long
async def test_slurm_behind_a_setup_line_is_found_on_the_same_login(sandbox, newcomer, without_slurm):
    account = sandbox.add_user(files={".profile": f"PATH={without_slurm}\n"})
    sandbox.add_alias("modules", sandbox.servers["single"], user=account)
    logins = sandbox.servers["single"].logins()
    async with newcomer.app((80, 24)) as user:
        await enter(user, "modules")
        await user.see("No scheduler was found", "● process")
        await enter(user, "exit")
        await user.see("did not start", "Enter Test again")
        await user.press("ctrl+u")
        await enter(user, "modul load")
        await user.see("No scheduler was found", "modul: command not found")
        await user.press("ctrl+u")
        await enter(user, "PATH=/usr/bin")
        await user.see("✓ Slurm 2", "● slurm", "Enter Save")
        await user.press("enter")
        await user.see("No jobs on modules")
    assert sandbox.servers["single"].logins() == logins + 1
    assert saved(newcomer) == {"modules": {"host": "modules", "scheduler": "slurm", "setup": "PATH=/usr/bin"}}


@pytest.mark.long
async def test_the_empty_grid_leads_back_and_this_machine_can_be_added(newcomer):
    async with newcomer.app((80, 24)) as user:
        await user.press("escape")
        await user.see_no("Welcome")
        await user.see("Press A to add one")
        await user.press("A")
        await enter(user, "this")
        await user.see("✓ this machine", "No scheduler was found")
        await user.press("enter")
        await user.see("No jobs on local")
    assert saved(newcomer) == {"local": {"scheduler": "process"}}


@pytest.mark.long
async def test_a_cluster_is_added_later_and_comments_stay(newcomer):
    mine = b'# my clusters\r\n[clusters.alpha]\r\nhost = "alpha"  # the big one\r\n'
    newcomer.config.write_bytes(mine)
    async with newcomer.app() as user:
        await user.see("● alpha")
        await user.press("C")
        await user.see("A Add a cluster")
        await user.press("A")
        await user.see("added as alpha")
        await user.press("down", "enter")
        await user.see("Name beta")
        await enter(user, "Alpha")
        await user.see("already a cluster named Alpha")
        await user.press("ctrl+u")
        await user.type("box")
        await user.press("down", "left", "enter")
        await user.see("✓ plain processes", "Enter Save")
        await user.press("enter")
        await user.see("● alpha ● box")
        await user.press("ctrl+p")
        await user.type("add clu")
        await user.see("add a cluster")
        await user.press("enter")
        await user.see("added as box")
    added = b'\r\n[clusters.box]\r\nhost = "beta"\r\nscheduler = "process"\r\n'
    assert newcomer.config.read_bytes() == mine + added


@pytest.mark.long
async def test_a_test_that_hangs_can_be_stopped(newcomer):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with newcomer.app((80, 24)) as user:
            await enter(user, f"127.0.0.1:{silent.getsockname()[1]}")
            await user.see("Testing 127.0.0.1")
            await user.press("escape")
            await user.see("was stopped")
            await user.press("ctrl+u")
            await enter(user, "alpha")
            await user.see("Enter Save")
    assert not newcomer.config.exists()


def test_a_cluster_opened_with_c_can_be_saved_by_keys_typed_ahead(newcomer):
    with Terminal([*PROGRAM, "-c", "beta"]) as terminal:
        terminal.see("● beta")
        terminal.type("Abeta\r")
        terminal.see("Enter Save")
        terminal.press("Enter")
        terminal.see("Saved beta")
        assert terminal.screen.count("● beta") == 1
    assert "[clusters.beta]" in Path(os.environ["XDG_CONFIG_HOME"], "slurmtui/config.toml").read_text()


@pytest.mark.long
def test_the_demo_says_how_to_add_a_real_cluster():
    with Terminal([*PROGRAM, "demo"]) as terminal:
        terminal.see("● alpha")
        terminal.press("A")
        terminal.see("cannot be added here", "To add a real one, quit and run:")
        terminal.press("Escape")
        terminal.see("s Submit")
        terminal.press("C-c")
        terminal.see("exit=0")


@pytest.mark.long
async def test_the_command_log_is_live_and_holds_no_secret(sandbox, laptop):
    laptop.configure("mfa", mfa={"setup": "export LICENCE=from-setup"})
    script = laptop.file("job.sh", "#!/bin/sh\ntrue\n")
    async with laptop.app() as user:
        await user.see("One-time password")
        await enter(user, code := sandbox.next_code())
        await user.see("● mfa")
        await user.press("s")
        await user.type(str(script))
        await user.press("up", "up", "up")
        await enter(user, "--hold --export=TOKEN=hunter2")
        await user.see("Submitted mfa:")
        await user.press("L")
        await user.see_row("Time", "Cluster", "Took", "Outcome", "Command")

        grid = user.app.screen.query_one("Grid")
        count = len(grid.rows)
        user.app.monitor.refresh()
        await user.until(lambda: len(grid.rows) > count and grid.current is grid.rows[-1], "a newer entry")

        shown = user.text
        await user.press("g")
        await user.see_row("mfa", "connected", "(log in)")
        while not grid.current.text.startswith("sbatch"):
            await user.press("j")
        await user.see_row("mfa", "exit 0", "sbatch")
        await user.press("enter")
        await user.see("Outcome exit 0", "--export=***")
        shown += user.text + "".join(f"{entry.text} {entry.outcome}" for entry in grid.rows)
    assert [secret for secret in (code, "from-setup", "hunter2") if secret in shown] == []
