"""Browser logins, and errors of our own, as the app, the commands and the API show them."""

import os

import pytest

import slurmtui
from slurmtui.remote.ssh.connection import SshChannel
from slurmtui.remote.ssh.host_keys import HostKeyCheck
from tests.sandbox import wait_until
from tests.support.browser_login import LEGAL, LINK, MESSAGE, BrowserLogin


def browser_login(sandbox, laptop, **options):
    login = BrowserLogin(sandbox, in_banner=True, **options)
    sandbox.add_alias("browser", login.port)
    laptop.configure("browser")
    return login


@pytest.mark.long
async def test_the_app_shows_the_link_on_every_screen_and_takes_no_other_key(sandbox, laptop):
    login = browser_login(sandbox, laptop, banner="\n".join(f"Rule {n}." for n in range(15)))
    async with laptop.app((80, 24)) as user:
        await user.see("Logging in to browser", "[bold]WDJB-MJHT", "Copy the link", "1 Jobs")
        assert LINK in "".join(user.screen.split())
        await user.press("ctrl+n")
        await user.see("Rule 0.")
        await user.press("question_mark")
        await user.see("Keys", "Copy the link")
        await user.press("ctrl+l")
        await user.see("the link", "clipboard")
        assert user.app.clipboard == LINK
        await user.press("escape")
        login.decide("yes")
        await user.see("● browser")
        await user.see_no("Logging in to")


def test_a_command_prints_the_link_on_stderr_and_only_while_it_waits(sandbox, laptop):
    login = browser_login(sandbox, laptop)
    said = laptop.folder / "stderr"
    with said.open("w") as stderr, laptop.start("jobs", "--json", stderr=stderr) as process:
        wait_until(lambda: MESSAGE in said.read_text())
        login.decide("yes")
        assert b"WDJB" not in process.communicate(timeout=60)[0] and process.returncode == 0
    assert LEGAL not in laptop.run("jobs").stderr


def test_the_api_hands_the_link_to_its_callback(sandbox, laptop):
    login, shown = browser_login(sandbox, laptop), []

    def show(message):
        shown.append((message.target, MESSAGE in message.text))
        login.decide("yes")

    with slurmtui.Client(config=laptop.config, show=show) as client, pytest.raises(slurmtui.NotFound):
        client.attach("browser:999999")
    assert shown == [("browser", True)]


def broken(error):
    def fail(*_):
        raise error("hunter2")

    return fail


@pytest.mark.parametrize("error", [TypeError, ValueError])
async def test_a_bug_in_the_login_is_not_blamed_on_the_network(sandbox, laptop, monkeypatch, error):
    monkeypatch.setattr(HostKeyCheck, "verify", broken(error))
    async with slurmtui.AsyncClient(config=laptop.configure("alpha").config) as client:
        with pytest.raises(slurmtui.SlurmtuiError) as caught:
            await client.attach("alpha:1")
    assert caught.value.title == "An error in slurmtui broke the connection to alpha"
    assert not isinstance(caught.value, slurmtui.Unreachable) and "hunter2" not in str(caught.value)


async def test_a_bug_in_the_connection_is_not_retried_for_ever(sandbox, laptop, monkeypatch):
    logins = sandbox.servers["alpha"].logins()
    working = SshChannel.data_received
    monkeypatch.setattr(SshChannel, "data_received", broken(KeyError))
    async with laptop.configure("alpha").app() as user:
        await user.see("An error in slurmtui broke the connection to alpha", "KeyError", "✗ alpha")
        assert "network" not in user.screen
        assert sandbox.servers["alpha"].logins() == logins + 2
        monkeypatch.setattr(SshChannel, "data_received", working)
        await user.press("r")
        await user.see("● alpha")


def with_changed_asyncssh(laptop, change):
    """Returns the environment of a Python whose asyncssh has had this done to it."""
    (folder := laptop.folder / "changed").mkdir()
    (folder / "sitecustomize.py").write_text(f"import asyncssh\n{change}\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            "del asyncssh.connection.SSHConnection._validate_host_key",
            "SSHClientConnection._validate_host_key",
        ),
        ("del asyncssh.packet.PacketDecodeError", "PacketDecodeError"),
        ("asyncssh.kex.get_kex_algs = lambda kind: []", "kind"),
    ],
)
def test_the_systems_ssh_logs_in_when_asyncssh_has_changed(sandbox, laptop, change, named):
    laptop.configure("alpha", "beta")
    stderr = laptop.run("jobs", env=with_changed_asyncssh(laptop, change)).stderr
    warning = "note: slurmtui cannot use the installed asyncssh, so it uses the system's ssh."
    assert stderr.count(warning) == 1 and named in stderr and "Upgrade slurmtui" in stderr


def test_a_cluster_that_insists_on_asyncssh_is_not_handed_to_the_systems_ssh(sandbox, laptop):
    laptop.configure("alpha", alpha={"transport": "asyncssh"})
    env = with_changed_asyncssh(laptop, "del asyncssh.connection.SSHConnection._force_close")
    stderr = laptop.run("status", "1", env=env, code=2).stderr
    assert "cannot use the installed asyncssh" in stderr and "system's ssh" not in stderr
