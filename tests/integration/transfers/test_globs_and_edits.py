"""Choosing files by pattern, and writing an edited one back."""

import asyncio
import os
import struct

import pytest

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.remote.files.writing import NoSpace
from slurmtui.services.browse.edit import MAX_EDIT_BYTES, EditConflict, replace_file
from slurmtui.services.transfers.paths import expand_local, expand_remote
from tests.support.disk import small_disk
from tests.support.driver import eventually
from tests.support.inside import user_with_tools
from tests.support.transfers import MAIN_WAYS, open_route
from tests.support.twins import files_under

on_each = pytest.mark.parametrize("route", [f"get: {way}" for way in MAIN_WAYS], indirect=True)


@on_each
async def test_globs(route):
    base = route.source / "lr[1]*"
    for name in ("a.pt", "b.pt", ".c.pt", "[ab].txt", "a.txt", "x/d.pt", "x/y/e.pt", ".git/f.pt", "$(id).sh"):
        route.write(f"{base.name}/{name}", b"")
    for pattern, names in {
        "*.pt": ["a.pt", "b.pt"],
        ".*.pt": [".c.pt"],
        "[!a].p?": ["b.pt"],
        "[ab].txt": ["[ab].txt"],
        "*/*.pt": ["x/d.pt"],
        "**/*.pt": ["a.pt", "b.pt", "x/d.pt", "x/y/e.pt"],
        "$(id)*": ["$(id).sh"],
        f"{base}/x/?.pt": ["x/d.pt"],
    }.items():
        assert await expand_remote(route.cluster, pattern, str(base)) == [f"{base}/{name}" for name in names]
        assert await expand_local(pattern, base) == [base / name for name in names]
    for pattern in ("*.none", "gone/*", "a.pt/*"):
        with pytest.raises(NotFound, match="Nothing matches"):
            await expand_remote(route.cluster, pattern, str(base))


@on_each
async def test_an_edit_replaces_a_links_target_and_keeps_its_mode(route, sandbox):
    file = route.write("it's\n", b"old")
    file.chmod(0o775)
    for path in (route.source, file):
        os.chown(path, sandbox.user.uid, sandbox.user.gid)
    link = route.source / "link"
    link.symlink_to(file.name)
    content = os.urandom(MAX_EDIT_BYTES)
    await replace_file(route.cluster, str(link), content, expected=b"old")
    assert (link.is_symlink(), file.stat().st_mode & 0o7777, file.stat().st_mtime > 1e9) == (
        True,
        0o775,
        True,
    )
    assert file.read_bytes() == content
    await replace_file(route.cluster, str(link), b"", expected=content)

    file.write_text("theirs")
    for path, expected in ((link, b"their"), (link, b"others"), (route.source / "gone", b"")):
        with pytest.raises(EditConflict):
            await replace_file(route.cluster, str(path), b"mine", expected=expected)
    assert files_under(route.source) == {file.name: b"theirs", "link": b"theirs"}


def acl(user):
    """As Linux stores it: that user may write, and the group only read."""
    rules = ((1, 6, -1), (2, 6, user), (4, 4, -1), (16, 6, -1), (32, 0, -1))
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)


def all_but_content(path):
    found = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return found.st_uid, found.st_gid, found.st_mode, found.st_nlink, attributes


@on_each
async def test_an_edit_changes_only_the_content(route, sandbox):
    user, other = sandbox.user, sandbox.other_user
    os.chown(route.source, user.uid, user.gid)
    owners = {"theirs": (other.uid, other.gid), "their group": (user.uid, other.gid)}
    files = {name: route.write(name, b"before") for name in ("plain", "shared", "linked", *owners)}
    for name, file in files.items():
        os.chown(file, *owners.get(name, (user.uid, user.gid)))
        if name != "plain":
            os.setxattr(file, "system.posix_acl_access", acl(user.uid if name == "theirs" else other.uid))
            os.setxattr(file, "user.origin", b"lab")
    os.link(files["linked"], route.source / "twin")
    os.setxattr(route.source, "system.posix_acl_default", acl(other.uid))
    for old, new in ((b"before", b"much longer"), (b"much longer", b"short"), (b"short", b"")):
        for name, file in files.items():
            before = all_but_content(file)
            await replace_file(route.cluster, str(file), new, expected=old)
            assert all_but_content(file) == before, name
        assert files_under(route.source) == dict.fromkeys([*files, "twin"], new)


@pytest.mark.parametrize("route", ["get: shell"], indirect=True)
async def test_a_script_that_is_running_does_not_see_an_edit_under_it(route, sandbox):
    file = route.write("job.sh", b"before")
    for path in (route.source, file):
        os.chown(path, sandbox.user.uid, sandbox.user.gid)
    with file.open("rb") as running:
        await replace_file(route.cluster, str(file), b"after", expected=b"before")
        assert (running.read(), file.read_bytes()) == (b"before", b"after")


@pytest.mark.parametrize(
    ("kind", "tools", "is_renamed"),
    [
        ("nfs", {}, True),
        ("nfs", {"python3": "exit 127"}, False),
        ("nfs", {"cp": 'chmod --reference="$4" "$5"'}, False),
        ("gpfs", {"mmgetacl": "echo same"}, True),
        ("gpfs", {"mmgetacl": 'echo "$1"'}, False),
        ("gpfs", {}, False),
    ],
)
async def test_a_network_file_system_gets_a_rename_if_its_acls_are_seen_to_be_kept(
    sandbox, laptop, kind, tools, is_renamed
):
    stat = f'[ "$1" != -f ] || exec echo {kind}; exec /usr/bin/stat "$@"'
    user = user_with_tools(sandbox, stat=stat, **tools)
    sandbox.add_alias("saving", sandbox.link("alpha"), user=user)
    file = user.write("folder/file", "before")
    os.setxattr(file, "system.posix_acl_access", acl(sandbox.other_user.uid))
    before = all_but_content(file)
    async with laptop.configure("saving").workspace() as workspace:
        await (cluster := workspace.cluster("saving")).connect()
        with file.open("rb") as running:
            await replace_file(cluster, str(file), b"after", expected=b"before")
            assert running.read() == (b"before" if is_renamed else b"after")
    assert (file.read_bytes(), all_but_content(file)) == (b"after", before)


@on_each
async def test_a_shell_script_is_not_rewritten_in_place_unasked(route, sandbox):
    for name, old in {"job.sh": b"old\n", "job": b"#!/usr/bin/env bash\n"}.items():
        file = route.write(name, old)
        for path in (route.source, file):
            os.chown(path, sandbox.user.uid, sandbox.user.gid)
        os.link(file, route.source.parent / name)
        with pytest.raises(ActionFailed, match="only be saved in place"):
            await replace_file(route.cluster, str(file), b"new", expected=old)
        assert files_under(route.source) == {name: old}
        await replace_file(route.cluster, str(file), old + b"more", expected=old)
        file.unlink()


async def test_a_copy_in_place_outlives_the_connection_and_a_failed_one_is_kept(sandbox, laptop):
    gate = """case "$*" in if=*saved*) touch "$HOME/began"; until [ -e "$HOME/go" ]; do sleep 0.1; done
[ ! -e "$HOME/lie" ] || exit 0;; esac; exec /bin/dd "$@" """
    user = user_with_tools(sandbox, dd=gate)
    link = sandbox.link("alpha")
    sandbox.add_alias("saving", link, user=user)
    file = user.write("folder/file", "before")
    os.link(file, file.with_name("twin"))
    async with laptop.configure("saving").workspace() as workspace:
        await (cluster := workspace.cluster("saving")).connect()
        saving = asyncio.create_task(replace_file(cluster, str(file), b"afterwards", expected=b"before"))
        await eventually((user.home / "began").exists)
        link.drop()
        with pytest.raises(ActionFailed, match="not known whether"):
            await saving
        await cluster.connect()
        user.write("go", "")
        await eventually(lambda: len(os.listdir(file.parent)) == 2)
        assert files_under(file.parent) == {"file": b"afterwards", "twin": b"afterwards"}

        user.write("lie", "")
        with pytest.raises(ActionFailed) as caught:
            await replace_file(cluster, str(file), b"third", expected=b"afterwards")
        (copy,) = file.parent.glob("slurmtui-saved-*")
        assert (copy.read_bytes(), str(copy) in caught.value.detail) == (b"third", True)


@on_each
async def test_an_edit_in_place_that_fills_the_disk_leaves_the_file_as_it_was(route):
    with small_disk(route.source):
        file = route.write("file", b"before")
        file.chmod(0o666)
        os.link(file, route.source / "twin")
        with pytest.raises(NoSpace):
            await replace_file(route.cluster, str(file), b"x" * 1_500_000, expected=b"before")
        assert files_under(route.source) == {"file": b"before", "twin": b"before"}


async def test_a_read_only_cluster_takes_no_edit(sandbox, laptop):
    async with open_route("get: here", sandbox, laptop, read_only=True) as route:
        file = route.write("file", b"old")
        with pytest.raises(ActionFailed, match="read-only"):
            await replace_file(route.cluster, str(file), b"new", expected=b"old")
        assert file.read_text() == "old"


@pytest.mark.parametrize("route", ["get: shell", "get: here"], indirect=True)
async def test_a_file_system_that_shows_no_acls_gets_no_rename(route, sandbox):
    with small_disk(route.source, "ramfs"):
        file = route.write("file", b"before")
        for path in (route.source, file):
            os.chown(path, sandbox.user.uid, sandbox.user.gid)
        inode = file.stat().st_ino
        await replace_file(route.cluster, str(file), b"after", expected=b"before")
        assert (file.read_bytes(), file.stat().st_ino) == (b"after", inode)
