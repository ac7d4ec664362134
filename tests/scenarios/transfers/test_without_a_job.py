"""`ls`, `get`, `put` and the Files view with `cluster:PATH` and no job."""

import pytest

from slurmtui.errors import UsageError
from slurmtui.services.transfers.locations import split_location
from tests.support.twins import files_under


def test_a_path_is_told_from_a_job():
    assert split_location("me@host:2222:/a:/b") == ("me@host:2222", "/a:/b")
    assert split_location("alpha:~") == ("alpha", "~")
    assert [split_location(job) for job in ("12", "host:22:12_[1-9:2]", "k:train")] == [None] * 3
    for neither in ("alpha:data/x", "/data", "./a:/b", "~", "."):
        with pytest.raises(UsageError, match="neither"):
            split_location(neither)


@pytest.mark.long
async def test_files_go_up_and_down_with_every_guard(sandbox, laptop):
    user = sandbox.add_user(files={".ssh/secret": "key"})
    sandbox.add_alias("jobless", sandbox.servers["alpha"], user=user)
    laptop.configure(site={"host": "jobless"}, guest={"host": "jobless", "read_only": True})
    file, there = laptop.file("a.csv", "1"), user.home / "my data/in/a.csv"
    laptop.run("put", "site:~/my data", file, "--to", "in")
    assert [entry["name"] for entry in laptop.json("ls", "guest:~/my data", "in")] == ["a.csv"]
    assert "read-only" in laptop.run("put", "guest:~/other", file, code=1).stderr
    assert not (user.home / "other").exists()

    there.write_text("edited")
    assert "--overwrite" in laptop.run("put", "site:~/my data/in", file, code=1).stderr
    assert "--overwrite" in laptop.run("get", f"site:{there}", "-o", ".", code=1).stderr
    assert (there.read_text(), file.read_text()) == ("edited", "1")
    copy = laptop.downloads / "site" / there.relative_to("/")
    assert laptop.run("get", "site:~/my data/*/*.csv").stdout == f"{copy}\n"
    laptop.run("get", "site:~", "my data", "-o", "got")
    assert files_under(laptop.folder / "got") == {"my data/in/a.csv": b"edited"}
    laptop.run("get", "site:~/absent", code=5)
    assert "not expanded" in laptop.run("ls", "site:~root/x", code=2).stderr

    async with laptop.app((80, 24)) as person:
        await person.see("No jobs on site, guest")
        await person.press("2")
        await person.see("my data/")
        await person.press("h")
        await person.until(lambda: user.home.name in person.cursor_row)
        await person.press("d")
        await person.see("Download your home folder?")
        await person.press("n")
        assert person.app.monitor.transfers.transfers == []


@pytest.mark.long
async def test_kubernetes_goes_through_its_files_host_or_says_that_it_needs_one(team):
    laptop = team.laptop
    team.configure(over_ssh=True)
    laptop.run("put", "k:/data/in", laptop.file("a.csv", "1"))
    assert (team.storage / "in/a.csv").read_text() == "1"
    laptop.run("get", "k:/data/in", "-o", "got")
    assert files_under(laptop.folder / "got") == {"in/a.csv": b"1"}
    assert "such as k:/data" in laptop.run("ls", "k:~", code=2).stderr
    for has_files, shown in ((True, "in/"), (False, "need a files host")):
        team.configure(files=has_files)
        async with laptop.app() as person:
            await person.see("No jobs on k")
            await person.press("2")
            await person.see(shown)
    for command in (("ls", "k:/data"), ("get", "k:/data"), ("put", "k:/data", "a.csv")):
        assert "files_host" in laptop.run(*command, code=1).stderr
