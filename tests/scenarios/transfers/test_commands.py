"""`ls`, `get` and `put` as processes."""

import contextlib
import os
import random
import re
import shutil

import pytest

from tests.sandbox import wait_until
from tests.support.terminal import Terminal
from tests.support.transfers import BIG
from tests.support.twins import files_under

pytestmark = pytest.mark.long

CUTS = 30


@pytest.fixture
def workdir(sandbox):
    return sandbox.folder("lr[1]")


@pytest.fixture
def job(sandbox, workdir):
    return "alpha:" + sandbox.sbatch("alpha", "true", "--begin=now+1day", cwd=workdir)


@pytest.fixture
def link(sandbox, laptop):
    with sandbox.link("alpha", 10) as link:
        sandbox.add_alias("cli-transfers", link)
        laptop.configure(alpha={"host": "cli-transfers"})
        yield link


def bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total


def large_file(path):
    """Sparse, and more than any buffer on the way holds."""
    path.write_bytes(os.urandom(BIG))
    os.truncate(path, 200 << 20)
    return path


def test_get_takes_globs_and_put_sends_back(laptop, job, workdir):
    for name in ("a.pt", "b.pt", "notes"):
        (workdir / name).write_text(name)
    out = laptop.folder / "out"
    assert laptop.run("get", job, "*.pt", "-o", out).stdout == f"{out}/a.pt\n{out}/b.pt\n"
    assert "Nothing matches" in laptop.run("get", job, "*.none", code=5).stderr
    assert "gone does not exist" in laptop.run("get", job, "notes", "gone", "-o", out, code=1).stderr
    assert files_under(out) == files_under(workdir)

    assert "2 files uploaded" in laptop.run("put", job, "out/*.pt", "--to", "new/in").stderr
    assert files_under(workdir / "new/in") == {"a.pt": b"a.pt", "b.pt": b"b.pt"}
    laptop.file("notes", "my notes")
    assert "--overwrite" in laptop.run("put", job, "notes", code=1).stderr
    assert (workdir / "notes").read_text() == "notes"
    laptop.run("put", job, "notes", "--overwrite")
    assert (workdir / "notes").read_text() == "my notes"
    laptop.run("put", job, "gone", code=5)
    laptop.run("put", job, "", code=2)


def test_ls_lists_in_the_browsers_order(laptop, job, workdir):
    for name in ("epoch_10", "Epoch_9"):
        (workdir / name).touch()
    (workdir / "plots").mkdir()
    assert [entry["name"] for entry in laptop.json("ls", job)] == ["plots", "Epoch_9", "epoch_10"]


def test_get_reconnects_by_itself_and_draws_a_bar(laptop, job, workdir, link):
    source, out = large_file(workdir / "big"), laptop.folder / "out"
    with Terminal(laptop.argv("get", job, "big", "-o", out)) as terminal:
        wait_until(lambda: bytes_under(out) > 1 << 20)
        link.freeze()
        wait_until(lambda: re.search(r"░ +\d+% +.* of 200.0 MiB +.*/s +[\d:-]+ left", terminal.screen))
        link.drop()
        terminal.see("trying again", "of it resumed", "exit=0")
    assert files_under(out) == {"big": source.read_bytes()}


def test_put_gives_up_on_a_connection_that_stays_down_and_resumes_later(laptop, job, workdir, link):
    source = large_file(laptop.folder / "big")
    with laptop.start("put", job, "big") as process:
        wait_until(lambda: bytes_under(workdir) > 1 << 20)
        link.refuse()
        link.drop()
        stderr = process.communicate(timeout=60)[1].decode()
    assert (process.returncode, "It resumes" in stderr, (workdir / "big").exists()) == (3, True, False)
    assert "of it resumed" in laptop.configure("alpha").run("put", job, "big").stderr
    assert files_under(workdir) == {"big": source.read_bytes()}


def test_a_killed_upload_to_a_distant_host_leaves_no_hole_and_resumes(sandbox, laptop, workdir):
    content = large_file(laptop.folder / "big").read_bytes()
    with sandbox.link("alpha", 30) as far:
        sandbox.add_alias("put-far", far)
        command = ("put", f"put-far:{workdir}", "big")
        with laptop.configure("put-far").start(*command) as process:
            wait_until(lambda: bytes_under(workdir) > 40 << 20)
            process.kill()
        (partial,) = workdir.iterdir()
        assert (partial.suffix, content.startswith(partial.read_bytes())) == (".part", True)
        assert "of it resumed" in laptop.run(*command).stderr
    assert files_under(workdir) == {"big": content}


@pytest.mark.timeout(600)
def test_a_folder_download_survives_being_cut_or_killed_anywhere(laptop, job, workdir, link):
    chance = random.Random(7)
    sizes = [chance.randrange(40_000) for _ in range(600)] + [2 * BIG, 3 * BIG, 1 << 20, 4 * BIG]
    for number, size in enumerate(sizes):
        (path := workdir / f"part{number % 7}" / str(number)).parent.mkdir(exist_ok=True)
        path.write_bytes(chance.randbytes(size))
    expected, unfinished, resumed = files_under(workdir), 0, 0
    out = laptop.folder / "out"
    for number in range(CUTS):
        point, command = chance.randrange(1, sum(sizes)), ("get", job, "-o", out)
        with laptop.start(*command) as process:
            while bytes_under(out) < point:
                assert process.poll() is None or bytes_under(out) >= point, process.stderr.read()
            if number % 2:
                link.refuse()
                link.drop()
                # It tells of the drop, or that it had all by then.
                process.stderr.readline()
            process.kill()
        link.refuse(False)
        found = files_under(out / workdir.name)
        finished = {name: data for name, data in found.items() if not name.endswith(".part")}
        assert [name for name, data in finished.items() if data != expected[name]] == [], point
        unfinished += len(finished) < len(expected)
        resumed += "of it resumed" in laptop.run(*command).stderr
        assert files_under(out / workdir.name) == expected, point
        shutil.rmtree(out)
    assert (unfinished > CUTS * 2 // 3, resumed > CUTS // 3) == (True, True), (unfinished, resumed)


def test_what_arrived_before_a_drop_counts_as_downloaded(laptop, job, workdir, link):
    (workdir / "all").mkdir()
    out = laptop.folder / "out"
    (workdir / "all/old").write_text("old")
    laptop.run("get", job, "all", "-o", out)
    (workdir / "all/new").write_text("new")
    large_file(workdir / "all/big")
    with laptop.start("get", job, "all", "-o", out) as process:
        wait_until(lambda: bytes_under(out) > 1 << 20)
        link.drop()
        stderr = process.communicate(timeout=60)[1].decode()
    assert "trying again" in stderr
    assert re.search(r"2 files downloaded \(200.0 MiB, .* of it resumed\), 1 already up to date", stderr)
