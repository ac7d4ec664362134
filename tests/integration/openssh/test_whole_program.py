"""The services and the commands over the system's ssh."""

import asyncio
import signal
import sys

import pytest

from slurmtui.model.question import attended
from slurmtui.remote.command import Command
from slurmtui.remote.shell_pool import ShellPool
from slurmtui.services.transfers.download import Download
from tests.integration.openssh.rig import OpenSshRig
from tests.integration.ssh.rig import until
from tests.support.laptop import Laptop
from tests.support.site import Site, is_running, unique_sleep

APP = """
import asyncio, sys
from slurmtui.config.schema import ClusterConfig
from slurmtui.remote.command import Command
from slurmtui.remote.host import Host
from slurmtui.remote.shell import Startup
from slurmtui.remote.transports import Transports
from slurmtui.model.question import attended

class Silent:
    async def ask(self, question):
        print("asked", flush=True)
        await asyncio.Event().wait()

async def main(ssh_config, *argv):
    transports = Transports(Silent())
    def host(alias):
        config = ClusterConfig(host=alias, ssh_config=ssh_config, transport="openssh")
        return Host(alias, transports.create(alias, config), Startup())
    await (alpha := host("alpha")).connect()
    with attended():
        await asyncio.gather(alpha.run(Command(argv)), host("asking").connect())

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("alias", "servers"),
    [("alpha", ["alpha"]), ("single", ["single"]), ("noisy", ["alpha"]), ("behind", ["mfa", "beta"])],
)
async def test_a_job_its_log_and_a_download_take_one_login(
    rig: OpenSshRig, alias: str, servers: list[str]
) -> None:
    sandbox = rig.sandbox
    before = [sandbox.servers[name].logins() for name in servers]
    laptop = Laptop(rig.folder, sandbox.ssh_config).configure(site={"host": alias, "transport": "openssh"})
    folder = sandbox.folder("a run", sandbox.csh_user if alias == "noisy" else None)
    rig.prompter.answers = [sandbox.next_code]
    async with laptop.workspace(rig.prompter) as workspace:
        site = Site(laptop, workspace.cluster("site"), folder)
        with attended():
            await site.cluster.connect()
        job = await site.submit("head -c 3000000 /dev/urandom > model.bin; echo trained")
        await site.until(job, "COMPLETED")
        listed, log = await asyncio.gather(site.listed(), site.log(job))
        assert job in listed and log == "trained\n"
        await Download(site.cluster, [str(folder / "model.bin")], rig.folder / "out").run()
        assert (rig.folder / "out/model.bin").read_bytes() == (folder / "model.bin").read_bytes()
    assert [sandbox.servers[name].logins() for name in servers] == [count + 1 for count in before]
    assert len(rig.prompter.questions) == (alias == "behind")


@pytest.mark.parametrize("ridden", [False, True])
async def test_quitting_ends_a_command_that_hangs(rig: OpenSshRig, ridden: bool) -> None:
    (rig.start_user_master if ridden else rig.host)("alpha", "alpha")
    laptop = Laptop(rig.folder, rig.config).configure("alpha", alpha={"transport": "openssh"})
    sleep = unique_sleep()
    async with laptop.workspace() as workspace:
        await (cluster := workspace.cluster("alpha")).connect()
        hanging = asyncio.create_task(cluster.host.run(Command(tuple(sleep.split()))))
        await until(lambda: is_running(sleep))
    await asyncio.gather(hanging, return_exceptions=True)
    await until(lambda: not is_running(sleep))


async def test_nothing_outlives_a_killed_app(rig: OpenSshRig) -> None:
    server = rig.server("killed", "PasswordAuthentication yes", "PubkeyAuthentication no")
    rig.host("gate", "beta")
    rig.host("alpha", "alpha", "ProxyJump gate")
    rig.host("asking", server)
    sleep = unique_sleep()
    argv = [sys.executable, "-c", APP, str(rig.config), *sleep.split()]
    app = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
    try:
        assert await app.stdout.readline() == b"asked\n"
        await until(lambda: is_running(sleep))
        assert rig.leftovers()
    finally:
        app.send_signal(signal.SIGKILL)
        await app.wait()
    await until(lambda: not rig.leftovers() and not is_running(sleep))
    await until(lambda: "Connection closed" in server.log.read_text())
    assert "Failed" not in server.log.read_text()


@pytest.mark.long
async def test_an_idle_connection_leaves_nothing_in_the_servers_log(rig: OpenSshRig, monkeypatch) -> None:
    touches = []
    touch = ShellPool.touch
    monkeypatch.setattr(ShellPool, "touch", lambda pool: touches.append(pool) or touch(pool))
    laptop = Laptop(rig.folder, rig.sandbox.ssh_config).configure(
        site={"host": "alpha", "transport": "openssh"}
    )
    log = rig.sandbox.servers["alpha"].log
    async with laptop.workspace() as workspace:
        await workspace.cluster("site").connect()
        before = log.read_text().count("slurmtui-keepalive")
        await until(lambda: len(touches) == 2)
        assert log.read_text().count("slurmtui-keepalive") == before


def test_doctor_passes_through_the_systems_ssh(laptop) -> None:
    laptop.configure(
        site={"host": "alpha", "transport": "openssh"}, bad={"host": "badkey", "transport": "openssh"}
    )
    assert "✗" not in laptop.run("doctor", "-c", "site").stdout
    assert "key may be wrong" in laptop.run("doctor", "-c", "bad", code=4).stderr
