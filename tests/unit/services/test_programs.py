"""The system's opener."""

import pytest

from slurmtui.errors import ActionFailed
from slurmtui.services.local import open_with_system


async def test_an_opener_that_cannot_start_is_told(tmp_path, monkeypatch):
    for name in ("open", "xdg-open"):
        (tmp_path / name).write_text("#!/no/such/shell\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ActionFailed, match="could not be started"):
        await open_with_system(tmp_path / "plot.png")
