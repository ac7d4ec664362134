"""No copy is more open than its source, and none is taken for current on its size and time alone."""

import os
import time

import pytest

from slurmtui.services.transfers.download import Download
from tests.support.transfers import BIG, MAIN_WAYS, both_directions, in_mid_copy


def on(*routes):
    return pytest.mark.parametrize("route", routes, indirect=True)


def close(route, name, mode):
    os.chown(route.source / name, route.source.parent.stat().st_uid, -1)
    (route.source / name).chmod(mode)


def modes(folder, *names):
    return [(folder / name).stat().st_mode & 0o777 for name in names]


@on(*both_directions(*MAIN_WAYS))
async def test_a_private_folder_is_private_from_the_start(route):
    route.write("closed/open/big", bytes(BIG))
    route.write("group/a", b"a")
    for name, mode in {"": 0o710, "closed": 0o700, "group": 0o550}.items():
        close(route, name, mode)
    seen = []
    names = ("", "closed", "closed/open", "group")
    await in_mid_copy(route.transfer(), lambda: seen.extend(modes(route.arrived, *names))).run()
    assert seen == modes(route.arrived, *names) == [0o710, 0o700, 0o755, 0o750]

    route.target /= "new"
    await route.copy(route.source / "closed/open")
    assert modes(route.target, "", "open") == [0o700, 0o755]


@on("get: shell", "get: sftp", "get: here")
async def test_the_parents_that_a_download_makes_are_private_if_any_of_the_sources_are(route):
    source = route.write("closed/open/a", b"a")
    close(route, "closed", 0o700)
    await Download(route.cluster, [str(source)], route.target / "closed/open").run()
    assert modes(route.target, "closed", "closed/open") == [0o700, 0o700]


@on(*both_directions(*MAIN_WAYS))
async def test_what_has_been_closed_since_the_last_copy_is_closed(route):
    route.write("a", b"a")
    route.write("folder/b", b"b")
    await route.copy()
    close(route, "a", 0o600)
    close(route, "folder", 0o700)
    route.write("folder/big", bytes(BIG))
    assert (await route.copy()).complete
    assert modes(route.arrived, "a", "folder/b", "folder/big", "folder") == [0o600, 0o600, 0o600, 0o755]
    assert (await route.copy()).unchanged == 3


@on(*both_directions(*MAIN_WAYS))
async def test_an_edit_that_keeps_size_and_time_is_copied(route):
    second = int(time.time())
    for content in (b"old", b"new"):
        route.write("a", content, second)
        assert (await route.copy()).copied == 1 and (route.arrived / "a").read_bytes() == content
    assert (await route.copy()).unchanged == 1

    route.write("theirs", b"one")
    (route.arrived / "theirs").write_bytes(b"two")
    os.utime(route.arrived / "theirs", (1e9, 1e9))
    assert [path.name for path in (await route.copy()).kept] == ["theirs"]


@on("put: sftp")
async def test_an_upload_does_not_resume_over_an_edit_between_its_samples(route):
    def interrupt():
        raise KeyError

    size = 3 * BIG
    route.write("big", bytes(size))
    with pytest.raises(KeyError):
        await in_mid_copy(route.transfer(), interrupt, after=2 * BIG).run()
    edited = bytes(1 << 20) + b"x" + bytes(size - (1 << 20) - 1)
    route.write("big", edited)
    await route.copy()
    assert (route.arrived / "big").read_bytes().find(b"x") == 1 << 20


@on("get: here")
async def test_a_file_is_on_disk_before_it_replaces_another(route, monkeypatch):
    def write(modified):
        for name, size in {"small": 1, "big": BIG}.items():
            route.write(name, bytes(size), modified)

    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file)) or fsync(file))
    write(1e9)
    await route.copy()
    assert not synced
    write(2e9)
    await route.copy()
    assert {each.st_ino for each in synced} == {path.stat().st_ino for path in route.arrived.iterdir()}
