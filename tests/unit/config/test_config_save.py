"""Saving a cluster leaves the rest of the config as the user wrote it."""

import errno
import os
import stat

import pytest

from slurmtui.config.save import save_cluster
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.workspace import load_config

NEW = ClusterConfig(host="127.0.0.1")
TABLE = '[clusters.new]\nhost = "127.0.0.1"\nscheduler = "slurm"\n'
MINE = "# café\n[clusters.old]  # mine\n\n[keys]\ncancel = 'x'\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.toml"


def test_a_new_file_starts_with_its_version(tmp_path):
    path = tmp_path / "not" / "yet" / "config.toml"
    save_cluster(path, "new", NEW, SCHEDULERS)
    assert path.read_text() == f"version = 1\n\n{TABLE}"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_comments_line_ends_encoding_and_mode_are_kept(path, line_end, mark, encoding):
    path.write_bytes((mark + MINE).replace("\n", line_end).encode(encoding))
    path.chmod(0o664)
    save_cluster(path, "new", NEW, SCHEDULERS)
    assert path.read_bytes() == f"{mark}{MINE}\n{TABLE}".replace("\n", line_end).encode(encoding)
    assert stat.S_IMODE(path.stat().st_mode) == 0o664
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("text", ["", "# no line end", "[Clusters.old]", "[clusters]\nold = {}\n"])
def test_awkward_files_and_values_load_again(path, text):
    path.write_text(text)
    cluster = ClusterConfig(scheduler="process", setup='export A="é\\"; # [x]')
    save_cluster(path, "a.b", cluster, SCHEDULERS)
    assert load_config(path).clusters["a.b"] == cluster
    assert path.read_text().startswith(text)


def test_a_symlink_stays_and_relative_paths_still_start_beside_it(path, tmp_path):
    target = tmp_path / "dotfiles" / "slurmtui.toml"
    target.parent.mkdir()
    target.write_text('[clusters.old]\nhost = "127.0.0.1"\nssh_config = "ssh"\n')
    (tmp_path / "ssh").touch()
    path.symlink_to("dotfiles/slurmtui.toml")
    save_cluster(path, "new", NEW, SCHEDULERS)
    assert path.is_symlink()
    assert target.read_text().endswith(TABLE)


@pytest.mark.parametrize(
    ("text", "name", "stderr_text"),
    [
        (MINE, "OLD", "already a cluster"),
        (MINE, "a b", "not a usable name"),
        ("clusters = { old = {} }\n", "new", "would not load"),
        ("half = \n", "new", "not valid TOML"),
    ],
)
def test_a_refusal_leaves_the_file_alone(path, text, name, stderr_text):
    path.write_text(text)
    with pytest.raises(UsageError, match=stderr_text):
        save_cluster(path, name, NEW, SCHEDULERS)
    assert path.read_text() == text
    assert os.listdir(path.parent) == [path.name]


def test_a_full_disk_leaves_the_file_alone_and_gives_the_lines(path, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text(MINE)
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(ActionFailed, match="No space") as refusal:
        save_cluster(path, "new", NEW, SCHEDULERS)
    assert refusal.value.detail == TABLE
    assert path.read_text() == MINE
    assert os.listdir(path.parent) == [path.name]


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_text(MINE)
    # Root may write to any file, whatever its mode.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(ActionFailed, match="read-only"):
        save_cluster(path, "new", NEW, SCHEDULERS)
    assert path.read_text() == MINE
