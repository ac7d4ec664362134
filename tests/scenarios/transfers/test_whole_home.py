"""A job that ran in the home folder is not downloaded whole unless the user says so."""

import pytest

import slurmtui
from tests.support.driver import eventually
from tests.support.terminal import Terminal


@pytest.fixture
def jobs(sandbox, laptop):
    """Held, in the home folder, above it, and in it by way of a link."""
    user = sandbox.add_user(files={".ssh/secret": "key"})
    sandbox.add_alias("homely", sandbox.servers["alpha"], user=user)
    laptop.configure(site={"host": "homely"})
    (link := sandbox.folder("elsewhere", user) / "link").symlink_to(user.home)
    return [
        "site:" + sandbox.sbatch("alpha", "true", "--hold", f"--chdir={folder}", user=user)
        for folder in (user.home, user.home.parent, link)
    ]


@pytest.mark.long
def test_get_and_the_api_refuse_without_a_dot_and_a_terminal_asks(laptop, jobs):
    for ref in jobs:
        assert f"get {ref} ." in laptop.run("get", ref, code=2).stderr
    for folder in ("~", "~/", "~/..", "~/../*", laptop.json("info", jobs[2])["workdir"]):
        assert "whole home folder" in laptop.run("get", f"site:{folder}", code=2).stderr
    with slurmtui.Client(config=laptop.config) as client, pytest.raises(slurmtui.UsageError, match="home"):
        client.attach(jobs[0]).download()
    for answer, code in (("n", 1), ("y", 0)):
        assert not laptop.downloads.exists()
        with Terminal(laptop.argv("get", jobs[0])) as terminal:
            terminal.see("[y/N]")
            terminal.type(f"{answer}\n")
            terminal.see(f"exit={code}")
    laptop.run("get", jobs[0], ".", "-o", "meant")
    assert list(laptop.downloads.rglob("secret")) and list((laptop.folder / "meant").rglob("secret"))


@pytest.mark.long
async def test_the_app_says_so_and_offers_no_dot(laptop, jobs):
    home, _, linked = jobs
    async with laptop.app() as user:
        await user.go_to(home)
        await user.press("D", "enter")
        await user.see("No path was given")
        await user.press("escape")
        await user.go_to(linked)
        for keys in (("d", "y"), ("D", "enter")):
            await user.press(*keys)
            await user.see("contains your whole home folder")
            await user.press("n")
        assert user.app.monitor.transfers.transfers == []
        await user.go_to(home)
        await user.press("d")
        await user.see("contains your whole home folder")
        await user.press("y")
        await eventually(lambda: list(laptop.downloads.rglob("secret")))
