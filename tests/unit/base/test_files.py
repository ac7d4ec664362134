"""The atomic write, the file lock and versioned JSON."""

import errno
import fcntl
import os
import stat

import pytest

from slurmtui.base.files import atomic_write, lock_file
from slurmtui.base.versioned_json import NewerVersion, from_json, write_json


def write(path, **options):
    with atomic_write(path, **options) as file:
        file.write(b"new")


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_new_file_is_private_and_one_behind_a_link_keeps_its_mode(tmp_path):
    write(target := tmp_path / "target")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    target.write_text("old")
    target.chmod(0o664)
    (link := tmp_path / "link").symlink_to("target")
    write(link)
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (
        True,
        "new",
        0o664,
    )


def test_a_write_that_does_not_reach_the_disk_changes_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", failing(errno.EDQUOT))
    with pytest.raises(OSError, match="quota"):
        write(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["a"], "old")


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(FileExistsError), atomic_write(path := tmp_path / "a", overwrite=False):
        path.write_text("theirs")
    assert (os.listdir(tmp_path), path.read_text()) == (["a"], "theirs")


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write(path)
    assert path.is_fifo()


def test_a_file_system_without_locks_modes_or_fsync_can_be_used(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    monkeypatch.setattr(os, "fchmod", failing(errno.EPERM))
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    write(path)
    with path.open("r+b") as file:
        assert (lock_file(file), file.read()) == (False, b"new")


def test_a_lock_lasts_until_its_file_is_closed(tmp_path):
    with (tmp_path / "a").open("wb") as first, (tmp_path / "a").open("wb") as second:
        assert lock_file(first)
        with pytest.raises(BlockingIOError):
            lock_file(second)
        first.close()
        assert lock_file(second)


def test_a_name_that_is_not_utf8_comes_back(tmp_path):
    write_json(path := tmp_path / "a.json", ["caf\udce9"])
    assert from_json(path.read_bytes(), list[str]) == ["caf\udce9"]


@pytest.mark.parametrize(
    ("text", "is_newer"),
    [(b'{"version": 2, "a": []}', True), (b'{"version": 1, "a": []}', False), (b"\xff", False)],
)
def test_a_newer_record_is_told_from_a_damaged_one(text, is_newer):
    with pytest.raises(ValueError) as raised:
        from_json(text, dict[str, int], 1)
    assert isinstance(raised.value, NewerVersion) == is_newer
