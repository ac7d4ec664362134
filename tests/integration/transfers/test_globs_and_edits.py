"""Choosing files by pattern, and writing an edited one back."""

import os

import pytest

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.services.transfers.globs import expand_local, expand_remote
from slurmtui.services.transfers.write_back import LARGEST, ChangedMeanwhile, replace_file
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
    content = os.urandom(LARGEST)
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
        with pytest.raises(ChangedMeanwhile):
            await replace_file(route.cluster, str(path), b"mine", expected=expected)
    assert files_under(route.source) == {file.name: b"theirs", "link": b"theirs"}


async def test_a_read_only_cluster_takes_no_edit(sandbox, laptop):
    async with open_route("get: here", sandbox, laptop, read_only=True) as route:
        file = route.write("file", b"old")
        with pytest.raises(ActionFailed, match="read-only"):
            await replace_file(route.cluster, str(file), b"new", expected=b"old")
        assert file.read_text() == "old"
