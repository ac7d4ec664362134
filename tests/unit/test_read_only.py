"""A read-only cluster refuses writes also from code that does not ask first."""

from typing import get_args

import pytest

from slurmtui.config.schema import SchedulerName
from slurmtui.errors import ActionFailed
from slurmtui.services.read_only import SCHEDULER_WRITES


async def test_every_scheduler_refuses_its_writes(offline_laptop):
    offline_laptop.configure(
        **{name: {"scheduler": name, "read_only": True} for name in get_args(SchedulerName)}
    )
    refused = set()
    async with offline_laptop.workspace() as workspace:
        for cluster in workspace.clusters:
            for name in SCHEDULER_WRITES:
                if write := getattr(cluster.scheduler, name, None):
                    with pytest.raises(ActionFailed, match=f"{cluster.name} is read-only"):
                        await write(None)
                    refused.add(name)
    # A method that is renamed must not lose its guard.
    assert refused == set(SCHEDULER_WRITES)


async def test_its_files_can_be_looked_at_and_not_changed(offline_laptop, tmp_path):
    (tmp_path / "kept").touch()
    offline_laptop.configure(here={"scheduler": "process", "read_only": True})
    async with offline_laptop.workspace() as workspace:
        cluster = workspace.cluster("here")
        writer = await cluster.files.writer()
        assert list(await writer.look(str(tmp_path), ["kept"])) == ["kept"]
        with pytest.raises(ActionFailed, match="read-only"):
            await writer.remove(str(tmp_path), ["kept"])
        with pytest.raises(ActionFailed, match="read-only"):
            await cluster.shell_for(str(tmp_path))
    assert (tmp_path / "kept").exists()
