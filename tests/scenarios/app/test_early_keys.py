"""What the app does with keys, and says, before the cluster has answered."""

import asyncio

import pytest

from slurmtui.remote.ssh.dialer import _SshTransport
from slurmtui.tui.submit import rerun
from tests.support.inside import running

pytestmark = pytest.mark.long


async def test_a_key_pressed_as_the_rerun_dialog_opens_neither_closes_it_nor_submits(
    offline_laptop, tmp_path, monkeypatch
):
    laptop = offline_laptop.configure(box={"scheduler": "process"})
    script = laptop.file("a.sh", "#!/bin/sh\necho once >>ran\n")
    ref = laptop.run("submit", script, "--workdir", tmp_path, "--follow").stdout.split()[0]
    answered, prepare = asyncio.Event(), rerun.prepare_failed

    async def slowly(*arguments):
        await answered.wait()
        return await prepare(*arguments)

    monkeypatch.setattr(rerun, "prepare_failed", slowly)
    async with laptop.app((80, 24)) as user:
        await user.see("a.sh", "Done")
        await user.press("R", "n")
        await user.see_no("Rerun box")
        await user.press("R", "R", "y", "Y", "e", "a", "m")
        await user.see(f"Rerun {ref}", "Too early")
        answered.set()
        await user.see("y Submit")
        assert (tmp_path / "ran").read_text() == "once\n"
        await user.press("a", "m", "Y")
        await user.see("Submitted box:")
        await user.until(lambda: (tmp_path / "ran").read_text() == "once\nonce\n")


async def test_the_network_is_not_blamed_while_the_login_is_under_way(sandbox, laptop, monkeypatch):
    running(sandbox, script="echo first line; sleep 300")
    async with laptop.configure("alpha").app((80, 24)) as user:
        await user.see("first line")
    answered, connect = asyncio.Event(), _SshTransport.connect

    async def slowly(transport, **options):
        await answered.wait()
        await connect(transport, **options)

    monkeypatch.setattr(_SshTransport, "connect", slowly)
    async with laptop.app((80, 24)) as user:
        await user.see("connecting", "alpha is not connected yet")
        assert "VPN" not in user.text
        answered.set()
        await user.see("first line")
