import pytest

from slurmtui.errors import ActionFailed
from slurmtui.model.columns import Sort
from slurmtui.store.preferences import Preferences, load_preferences, save_preferences

VERSION_1 = (
    '{"version":1,"sort":{"column":"name","descending":true},'
    '"columns":{"cpus":true},"window":3600,"light":true}'
)


def test_version_1_opens_whole_and_is_written_alike(tmp_path):
    (path := tmp_path / "preferences.json").write_text(VERSION_1)
    loaded = load_preferences(path)
    assert loaded == Preferences(sort=Sort("name", True), columns={"cpus": True}, window=3600, light=True)
    save_preferences(tmp_path / "new/preferences.json", loaded)
    assert (tmp_path / "new/preferences.json").read_text() == VERSION_1


@pytest.mark.parametrize("content", [b"", b"\xff{", b'{"window": -1}'])
def test_a_damaged_file_means_the_defaults(tmp_path, content):
    (path := tmp_path / "preferences.json").write_bytes(content)
    assert load_preferences(path) == Preferences()


@pytest.mark.parametrize("content", ['{"version": 2, "light": true}', '{"version": 2, "window": "7d"}'])
def test_a_newer_file_is_neither_used_nor_overwritten(tmp_path, content):
    (path := tmp_path / "preferences.json").write_text(content)
    assert load_preferences(path) == Preferences()
    with pytest.raises(ActionFailed, match="a newer slurmtui"):
        save_preferences(path, Preferences())
    assert path.read_text() == content
