"""Transfers in the background of the app."""

import random
import re
from pathlib import Path

import pytest

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.services.metrics.compare import save_table
from slurmtui.services.transfers.paths import expand_local
from tests.support.browsing import answer, browse, point_at, start_job
from tests.support.driver import eventually

pytestmark = pytest.mark.long

BIG = random.Random(7).randbytes(1 << 20) * 150


@pytest.fixture
def link(sandbox, laptop):
    """So long that the large file takes some seconds."""
    with sandbox.link("alpha", rtt_ms=200) as link:
        sandbox.add_alias("slow", link)
        laptop.configure(far={"host": "slow"})
        yield link


def queue(user):
    return user.app.monitor.transfers


async def until_under_way(user):
    await user.until(lambda: (report := queue(user).transfers[0].report) and report.done_bytes > 2 << 20)


async def test_marked_files_go_down_and_patterns_go_up(sandbox, laptop):
    job, folder = start_job(sandbox, {"a.csv": "a", "b.csv": "b", "c.txt": "c"})
    for name in ("one.py", "two.py", "with space.txt"):
        laptop.file(name, name)
    async with laptop.app() as user:
        await browse(user, f"alpha:{job}")
        await user.press("slash")
        await user.type("*.csv")
        await user.press("enter", "asterisk")
        await user.see("2 marked")
        await user.press("d", "escape")
        await user.see("2 files downloaded")
        assert sorted(path.name for path in laptop.downloads.glob("*/[!.]*")) == ["a.csv", "b.csv"]

        await answer(user, "u", "They go to", f"{laptop.folder}/*.py")
        await user.see("2 files uploaded")
        await answer(user, "u", "They go to", f"{laptop.folder}/with space.txt")
        await point_at(user, "with space.txt")
        assert (folder / "two.py").read_text() == "two.py"
        await answer(user, "u", "They go to", f"{laptop.folder}/absent")
        await user.see("does not exist")
        await user.press("escape", "3")
        await user.see_row("↑ one.py and 1 more", "Done")
        await user.press("x")
        await user.see("No transfers")


async def test_a_transfer_shows_its_speed_and_can_be_cancelled_and_retried(sandbox, laptop, link):
    job, _ = start_job(sandbox, {"big.bin": BIG, "small.txt": "still browsing"})
    async with laptop.app((80, 24)) as user:
        await browse(user, f"far:{job}")
        await user.press("d", "j")
        await user.see("still browsing")
        assert queue(user).under_way
        await user.press("3")
        await user.until(
            lambda: re.search(r"big.bin .* \d+% +150.0 MiB +[\d.]+ .iB/s +\d+:\d\d", user.screen)
        )
        await user.press("c")
        await user.see_row("big.bin", "Cancelled")
        assert list(laptop.downloads.glob("*/big.bin")) == []
        await user.press("R")
        await user.see_row("big.bin", "Done", timeout=90)
        assert queue(user).transfers[0].report.resumed_bytes > 0
    assert (laptop.downloads / f"far-{job}/big.bin").read_bytes() == BIG


async def test_a_transfer_outlasts_the_connection_and_the_app(sandbox, laptop, link):
    job, _ = start_job(sandbox, {"big.bin": BIG})
    async with laptop.app() as user:
        await browse(user, f"far:{job}")
        await user.press("d", "3")
        await until_under_way(user)
        link.refuse()
        link.drop()
        await user.see_row("big.bin", "Offline")
        link.refuse(False)
        await user.press("r")
        await user.until(lambda: queue(user).transfers[0].report.resumed_bytes)
        await user.press("q")
        await user.see("Quitting stops 1 transfer")
        await user.press("y")
    assert list(laptop.downloads.glob("*/big.bin")) == []
    async with laptop.app() as user:
        await user.see("1 file downloaded", "of it resumed", timeout=90)
    assert (laptop.downloads / f"far-{job}/big.bin").read_bytes() == BIG
    assert list(laptop.state.glob("transfers/*")) == []


async def test_a_transfer_waits_for_a_files_host_that_stays_down(sandbox, laptop, link):
    job, _ = start_job(sandbox, {"big.bin": BIG})
    async with laptop.configure(far={"host": "alpha", "files_host": "slow"}).app() as user:
        await browse(user, f"far:{job}")
        await user.press("d", "3")
        await until_under_way(user)
        link.refuse()
        link.drop()
        log = user.app.workspace.command_log
        await user.until(lambda: any(entry.failed and entry.text == "(log in)" for entry in log.entries))
        await user.see_row("big.bin", "Offline", "150.0 MiB")
        await user.see("once far's files host is connected")
        link.refuse(False)
        await user.see("1 file downloaded", "of it resumed", timeout=90)
    assert (laptop.downloads / f"far-{job}/big.bin").read_bytes() == BIG


WRITES_AT_THE_END = (
    "until [ -e go ]; do sleep 0.2; done; mkdir -p out; echo 1 > out/a.csv; echo 2 > b.csv; echo 3 > c.pt"
)


async def set_pull(user, ref, text):
    await user.go_to(ref)
    await answer(user, "D", f"Pull when {ref} ends", text)
    await user.see("Results will be pulled")


async def test_a_pull_waits_for_the_job_and_not_for_a_lost_connection(sandbox, laptop):
    job, folder = start_job(sandbox, {"early.csv": "0"}, WRITES_AT_THE_END)
    with sandbox.link("alpha") as link:
        sandbox.add_alias("cut", link)
        async with laptop.configure("cut").app() as user:
            await set_pull(user, f"cut:{job}", "out *.csv absent*")
            await user.press("3")
            link.refuse()
            link.drop()
            await user.see("The connection to cut", f"After {job}")
            link.refuse(False)
            await user.press("r")
            await user.see("● cut", f"After {job}")
            (folder / "go").touch()
            sandbox.wait_for("alpha", job, "COMPLETED")
            await user.press("r")
            await user.see("3 files downloaded", "Nothing matches", "Incomplete")
    arrived = laptop.downloads / f"cut-{job}"
    assert sorted(str(path.relative_to(arrived)) for path in arrived.rglob("*.[cp]*")) == [
        "b.csv",
        "early.csv",
        "out/a.csv",
    ]


async def test_a_pull_is_carried_out_at_the_next_start_unless_it_was_called_off(sandbox, laptop):
    job, folder = start_job(sandbox, {}, WRITES_AT_THE_END)
    other, other_folder = start_job(sandbox, {}, WRITES_AT_THE_END, "beta")
    async with laptop.app() as user:
        await set_pull(user, f"beta:{other}", ".")
        await user.press("D")
        await user.see("Nothing will be pulled")
        await set_pull(user, f"alpha:{job}", "out")
        await eventually(lambda: queue(user).transfers and queue(user).transfers[0].saved)
    (folder / "go").touch()
    (other_folder / "go").touch()
    sandbox.wait_for("alpha", job, "COMPLETED")
    sandbox.wait_for("beta", other, "COMPLETED")
    async with laptop.app() as user:
        await user.see("1 file downloaded")
        assert len(queue(user).transfers) == 1
    assert (laptop.downloads / f"alpha-{job}/out/a.csv").read_text() == "1\n"
    assert list(laptop.state.glob("transfers/*")) == []


async def test_the_app_outlives_the_folder_that_it_began_in(sandbox, laptop, monkeypatch, tmp_path):
    job, folder = start_job(sandbox, {"there.txt": "there"})
    (Path.home() / "notes.txt").write_text("from home")
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    async with laptop.app() as user:
        await user.go_to(f"alpha:{job}")
        gone.rmdir()
        await user.press("s")
        await user.see("Submit a job")
        await user.type("train.sh")
        await answer(user, "ctrl+s", "Save as a job file", "saved")
        await eventually((Path.home() / "saved.toml").exists)
        await user.press("escape")
        await browse(user, f"alpha:{job}")
        await answer(user, "u", "They go to", "notes.txt")
        await point_at(user, "notes.txt")
        with pytest.raises(ActionFailed, match=r"Cannot write curves\.csv"):
            save_table([], "curves.csv", overwrite=False)
        with pytest.raises(NotFound, match="current folder"):
            await expand_local("notes.txt")
        # The sandbox's own commands need one.
        monkeypatch.chdir(tmp_path)
    assert (folder / "notes.txt").read_text() == "from home"
