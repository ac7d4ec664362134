"""Awkward folders, downloaded over real sshd."""

import os

import pytest

from slurmtui.errors import NotFound, PermissionDenied
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.services.transfers.destination import Destination
from slurmtui.services.transfers.download import Download
from tests.support.twins import files_under

NAMES = ("-rf", "two words", "new\nline", "back\\slash", "it's é", "bad\udcff", "*", "x" * 255)


@pytest.fixture
async def cluster(laptop):
    async with laptop.workspace() as workspace:
        await workspace.cluster("alpha").connect()
        yield workspace.cluster("alpha")


@pytest.fixture
def folder(sandbox):
    return sandbox.folder("run")


async def download(cluster, folder, tmp_path, **options):
    return await Download(cluster, [str(folder)], tmp_path / "out", **options).run()


async def test_any_name_and_size_arrives_with_its_time_and_executable_bit(cluster, folder, tmp_path):
    (folder / "sub/empty").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        (folder / "sub" / name).write_bytes(os.urandom(number * 300_000))
    (folder / "run.sh").write_text("#!/bin/sh\n")
    (folder / "run.sh").chmod(0o755)
    os.utime(folder / "run.sh", (1e9, 1e9))
    os.link(folder / "run.sh", folder / "hard link")

    assert {entry.name for entry in await cluster.files.list(f"{folder}/sub")} == {*NAMES, "empty"}
    report = await download(cluster, folder, tmp_path)
    arrived = tmp_path / "out/run"
    assert (report.complete, report.copied, report.copied_bytes) == (True, 10, report.total_bytes)
    assert files_under(arrived) == files_under(folder)
    assert (arrived / "sub/empty").is_dir()
    assert ((arrived / "run.sh").stat().st_mtime, os.access(arrived / "run.sh", os.X_OK)) == (1e9, True)
    again = await download(cluster, folder, tmp_path)
    assert (again.copied, again.unchanged) == (0, 10)


async def test_what_cannot_be_read_costs_only_itself(cluster, folder, tmp_path):
    for number in range(10):
        (folder / f"file{number}").write_text("data")
    (folder / "file4").chmod(0o600)
    (folder / "private").mkdir(mode=0o700)
    os.mkfifo(folder / "pipe")
    report = await download(cluster, folder, tmp_path)
    assert sorted(files_under(tmp_path / "out/run")) == [f"file{n}" for n in range(10) if n != 4]
    assert ["Permission denied" in problem for problem in report.problems] == [True, True]
    assert [note.partition(":")[0] for note in report.notes] == ["run/pipe"]
    with pytest.raises(PermissionDenied):
        await cluster.files.list(f"{folder}/private")
    with pytest.raises(NotFound):
        await cluster.files.list(f"{folder}/gone")


async def test_links_inside_are_kept_and_none_is_written_through(cluster, folder, tmp_path):
    (folder / "data").mkdir()
    (folder / "data/a").write_text("a")
    for name, target in {
        "latest": "data/a",
        "outside": "/etc",
        "up": "../..",
        "loop": "loop",
        "sly": "loop/..",
    }.items():
        (folder / name).symlink_to(target)
    report = await download(cluster, folder, tmp_path)
    arrived = tmp_path / "out/run"
    assert {path.name for path in arrived.iterdir()} == {"data", "latest", "loop"}
    assert (os.readlink(arrived / "latest"), len(report.notes)) == ("data/a", 3)

    elsewhere = (arrived / "data").rename(tmp_path / "elsewhere")
    (arrived / "data").symlink_to(elsewhere)
    (folder / "data/b").write_text("b")
    assert not (await download(cluster, folder, tmp_path, overwrite=True)).complete
    assert list(files_under(elsewhere)) == ["a"]


async def test_a_file_that_shrinks_in_mid_copy_does_not_arrive(cluster, folder, tmp_path):
    (folder / "big").write_bytes(bytes(3 << 20))
    copy = cluster.files.copy

    async def shrink_then_copy(*arguments):
        os.truncate(folder / "big", 1 << 20)
        await copy(*arguments)

    cluster.files.copy = shrink_then_copy
    report = await download(cluster, folder, tmp_path)
    assert report.problems == ["run/big: it changed while it was copied; download it again"]
    assert files_under(tmp_path / "out") == {}


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", ""])
def test_no_name_leads_out_of_the_destination(tmp_path, name):
    with pytest.raises(OSError, match="lead out"):
        Destination(tmp_path).save(FileEntry(name, FileKind.FILE, 1, 0), b"x")
