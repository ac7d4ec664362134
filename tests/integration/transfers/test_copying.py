"""Awkward folders, copied both ways over real sshd and on this machine."""

import asyncio
import os
import socket

import pytest

from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed, NotFound, UsageError
from slurmtui.model.files import FileEntry, FileKind, Tree
from slurmtui.services.transfers.transfer import Transfer
from slurmtui.store import transfers
from tests.support.transfers import BIG, MAIN_WAYS, WAYS, both_directions, in_mid_copy, open_route
from tests.support.twins import files_under

NAMES = ("-rf", "two words", "new\nline", "back\\slash", "it's é", "bad\udcff", "*", "$(id)", "x" * 255)


def on(*routes):
    return pytest.mark.parametrize("route", routes, indirect=True)


@pytest.mark.long
@on(*both_directions(*WAYS))
async def test_any_name_and_size_arrives_with_its_time_and_executable_bit(route):
    (route.source / "sub/empty").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        route.write(f"sub/{name}", os.urandom(number * 1000))
        route.write(f"{name}/in", b"in")
    route.write("-big\n\udcff", os.urandom(BIG), 1e9 + 0.25).chmod(0o755)
    route.write("run.sh", b"#!/bin/sh\n", 1e9 + 0.25).chmod(0o755)
    os.link(route.source / "run.sh", route.source / "hard link")
    (route.source / "latest").symlink_to("sub/-rf")

    report = await route.copy()
    assert (report.problems, report.copied, report.done_bytes) == ([], 21, report.total_bytes)
    assert files_under(route.arrived) == files_under(route.source)
    assert ((route.arrived / "sub/empty").is_dir(), route.partials()) == (True, [])
    assert os.readlink(route.arrived / "latest") == "sub/-rf"
    for name, mode in {"run.sh": 0o700, "-big\n\udcff": 0o700, "sub/-rf": 0o600}.items():
        found = (route.arrived / name).stat()
        assert (int(found.st_mtime), found.st_mode & 0o700) == (1e9, mode)
    again = await route.copy()
    assert (again.complete, again.copied, again.unchanged) == (True, 0, 22)


@on("get: shell", "put: shell")
async def test_small_files_go_together_whatever_their_names(route):
    for number in range(300):
        route.write(f"{NAMES[number % len(NAMES)]}/{number}", b"%d" % number)
    for name in NAMES:
        route.write(f"deep/{name}", b"data")
    commands, execute = [], route.cluster.host._execute
    route.cluster.host._execute = lambda *given: commands.append(given) or execute(*given)
    await route.copy()
    assert files_under(route.arrived) == files_under(route.source)
    assert len(commands) < 10


@on(*both_directions(*MAIN_WAYS))
async def test_only_our_own_untouched_copy_is_replaced_unasked(route):
    for name in ("ours", "edited", "still", "script"):
        route.write(name, b"first")
    (route.source / "latest").symlink_to("ours")
    await route.copy()
    (route.arrived / "edited").write_text("mine!")
    (route.arrived / "theirs").write_text("mine")
    (route.arrived / "equal").write_text("second")
    for name in ("ours", "edited", "theirs", "equal"):
        route.write(name, b"second", 2e9)
    (route.source / "script").chmod(0o755)
    (route.source / "latest").unlink()
    (route.source / "latest").symlink_to("still")

    report = await route.copy()
    assert sorted(map(str, report.kept)) == [f"{route.arrived}/edited", f"{route.arrived}/theirs"]
    assert (report.complete, report.copied, report.unchanged) == (False, 2, 2)
    assert files_under(route.arrived) == files_under(route.source) | {"edited": b"mine!", "theirs": b"mine"}
    assert os.access(route.arrived / "script", os.X_OK)
    assert (await route.copy(overwrite=True)).complete
    assert files_under(route.arrived) == files_under(route.source)


@on("get: here", "put: here")
async def test_a_copy_of_another_source_is_kept(route):
    await route.copy(route.write("one/model.pt", b"one"))
    report = await route.copy(route.write("another/model.pt", b"another"))
    assert (len(report.kept), (route.target / "model.pt").read_text()) == (1, "one")


async def test_a_look_that_fails_is_not_taken_for_an_empty_folder(sandbox, laptop):
    tools = sandbox.folder("bin")
    fail = 'case $1 in ./*) echo "find: Input/output error" >&2; exit 1;; esac'
    text = f'#!/bin/sh\n{fail}\nexec /usr/bin/find "$@"'
    sandbox.user.write(tools / "find", text, 0o755)
    async with open_route("put: shell", sandbox, laptop, setup=f"PATH={tools}:$PATH") as route:
        (route.target / "file").write_text("theirs")
        with pytest.raises(ActionFailed, match="Input/output"):
            await route.copy(route.write("file", b"mine"))
        assert (route.target / "file").read_text() == "theirs"


@on("get: shell", "put: shell")
async def test_a_file_that_appears_during_the_copy_is_kept(route):
    route.write("big", bytes(BIG))
    report = await in_mid_copy(route.transfer(), lambda: (route.arrived / "big").write_text("mine")).run()
    assert (len(report.kept), files_under(route.arrived)) == (1, {"big": b"mine"})


@on("get: here")
async def test_a_damaged_record_costs_a_question_and_no_file(route):
    route.write("file", b"first")
    await route.copy()
    (state_folder() / transfers.FILE_NAME).write_bytes(b"junk" * 1000)
    route.write("file", b"second", 2e9)
    report = await route.copy()
    assert (len(report.kept), "record" in report.notes[0]) == (1, True)
    await route.copy(overwrite=True)
    route.write("file", b"third", 3e9)
    assert ((await route.copy()).complete, files_under(route.arrived)) == (True, {"file": b"third"})


@on("get: shell", "get: sftp")
async def test_what_cannot_be_read_costs_only_itself(route, monkeypatch):
    for number in range(10):
        route.write(f"file{number}", b"data")
    (route.source / "file4").chmod(0o600)
    route.write("big", bytes(BIG)).chmod(0o600)
    (route.source / "private").mkdir(mode=0o700)
    (route.source / "loop").symlink_to("loop")
    monkeypatch.chdir(route.source)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    report = await route.copy()
    assert sorted(files_under(route.arrived)) == [f"file{n}" for n in range(10) if n != 4]
    assert ["Permission denied" in problem for problem in report.problems] == [True] * 3
    assert ([note.partition(":")[0] for note in report.notes], report.total_bytes) == (["run/socket"], 36)

    report = await route.copy(*route.source.iterdir())
    assert (report.copied, len(report.problems)) == (9, 5)
    with pytest.raises(NotFound):
        await route.copy(route.source / "loop")


@on("put: shell", "put: sftp")
async def test_what_cannot_be_written_costs_only_itself(route, sandbox):
    for name in ("closed/a", "closed/b", "blocked/a", "open/a"):
        route.write(name, b"data")
    (route.arrived / "closed").mkdir(parents=True)
    (route.arrived / "blocked").write_text("a file")
    os.chown(route.arrived, sandbox.user.uid, -1)
    report = await route.copy(overwrite=True)
    assert files_under(route.arrived) == {"open/a": b"data", "blocked": b"a file"}
    assert "in the way" in report.problems[0]
    assert {"Permission denied" in problem for problem in report.problems[1:]} == {True}


@on(*both_directions(*MAIN_WAYS))
async def test_links_inside_are_kept_and_none_is_written_through(route):
    route.write("data/a", b"a")
    links = {"latest": "data/a", "outside": "/etc", "up": "../..", "loop": "loop", "sly": "loop/.."}
    for name, target in links.items():
        (route.source / name).symlink_to(target)
    report = await route.copy()
    assert {path.name for path in route.arrived.iterdir()} == {"data", "latest", "loop"}
    assert (os.readlink(route.arrived / "latest"), len(report.notes)) == ("data/a", 3)

    elsewhere = (route.arrived / "data").rename(route.target / "elsewhere")
    (route.arrived / "data").symlink_to(elsewhere)
    (route.arrived / "c").symlink_to(elsewhere / "a")
    route.write("data/b", b"b")
    route.write("c", b"c")
    assert not (await route.copy(overwrite=True)).complete
    assert (files_under(elsewhere), (route.arrived / "c").read_text()) == ({"a": b"a"}, "c")


@on("get: shell", "get: sftp", "put: here")
async def test_a_named_folder_with_nothing_but_skipped_links_is_a_failure(route):
    route.write("work/a.csv", b"a")
    for name in ("results/tables", "empty"):
        (route.source / name).mkdir(parents=True)
    (link := route.source / "results/tables/a.csv").symlink_to("../../work/a.csv")
    (route.source / "results/latest").symlink_to("tables")
    report = await route.copy(*(route.source / name for name in ("results", "empty", "work")))
    (problem,) = report.problems
    assert problem.startswith("results: no file was copied") and f"{link.parent}/*" in problem
    assert (await route.copy(link)).complete and (route.target / "a.csv").read_text() == "a"
    assert (await route.copy()).complete


@on("get: here")
async def test_no_name_in_a_listing_leads_out_of_the_destination(route, tmp_path):
    names = ["../../x", f"{tmp_path}/x", "a/../../../x", "", "..", "unlisted/x"]

    async def walk(_):
        return Tree([FileEntry(name, FileKind.FILE, 1, 0) for name in names], [])

    async def read_many(_, asked):
        return dict.fromkeys([*asked, "../x"], b"x")

    route.cluster.files.walk, route.cluster.files.read_many = walk, read_many
    report = await route.copy()
    assert ["lead out" in problem for problem in report.problems] == [True] * len(names)
    assert list(tmp_path.rglob("x")) == []


@on("get: shell")
async def test_names_that_differ_only_in_case_arrive_unless_the_disk_folds_them(route, monkeypatch):
    route.write("Data", b"upper")
    route.write("data", b"lower")
    assert ((await route.copy()).complete, files_under(route.arrived)) == (True, files_under(route.source))

    async def ignores_case(_):
        return True

    monkeypatch.setattr(Transfer, "_ignores_case", ignores_case)
    route.target /= "on a Mac"
    report = await route.copy(overwrite=True)
    assert (len(files_under(route.target)), "the same name as" in report.problems[0]) == (1, True)


@pytest.mark.long
@on(*both_directions(*MAIN_WAYS))
async def test_two_transfers_to_one_destination_do_not_harm_each_other(route):
    route.write("big", os.urandom(2 * BIG))
    for number in range(100):
        route.write(f"sub/{number}", os.urandom(5000))
    reports = await asyncio.gather(route.copy(), route.copy())
    assert [(report.problems, report.kept) for report in reports] == [([], [])] * 2
    assert files_under(route.arrived) == files_under(route.source)


@on("get: here", "put: here")
async def test_sources_that_cannot_arrive_are_refused(route):
    with pytest.raises(UsageError, match="both be copied to x"):
        await route.copy(route.write("a/x", b""), route.write("b/x", b""))
    with pytest.raises(UsageError, match="root"):
        await route.copy("/")
    route.target = route.write("a file", b"") / "below"
    with pytest.raises(ActionFailed, match="Not a directory"):
        await route.copy()


async def test_a_read_only_cluster_takes_no_upload(sandbox, laptop):
    async with open_route("put: here", sandbox, laptop, read_only=True) as route:
        with pytest.raises(ActionFailed, match="read-only"):
            await route.copy()
        assert not route.arrived.exists()
