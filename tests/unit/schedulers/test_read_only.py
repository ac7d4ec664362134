"""A read-only cluster refuses writes also from code that does not ask first."""

from inspect import getmembers, iscoroutinefunction

import pytest

from slurmtui.errors import ActionFailed
from slurmtui.schedulers import capabilities
from slurmtui.schedulers.base import Scheduler
from slurmtui.schedulers.capabilities import READING_METHODS, History
from slurmtui.schedulers.process.scheduler import Processes
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.pools.lease import Lease

WRITES = {"submit", "find_submitted", "remove", "replace", "change", "cancel_pending", "allocate"}


def test_the_seam_marks_every_method_that_only_reads():
    """One without its mark would fail on a read-only cluster."""
    classes = [Scheduler, *(kind for kind in vars(capabilities).values() if isinstance(kind, type))]
    methods = {name for kind in classes for name, _ in getmembers(kind, iscoroutinefunction)}
    assert methods - READING_METHODS - {"__call__"} == WRITES


@pytest.mark.parametrize("name", SCHEDULERS)
async def test_every_scheduler_refuses_its_writes(offline_laptop, name):
    async with offline_laptop.configure(a={"scheduler": name, "read_only": True}).workspace() as workspace:
        scheduler = workspace.cluster("a").scheduler
        writes = [getattr(scheduler, method) for method in WRITES if hasattr(scheduler, method)]
        assert len(writes) >= 3
        for write in writes:
            with pytest.raises(ActionFailed, match="a is read-only"):
                await write(None)


async def test_a_new_method_is_refused_and_capabilities_stay(offline_laptop, monkeypatch):
    async def purge(self):
        pytest.fail("It ran")

    monkeypatch.setattr(Processes, "purge", purge, raising=False)
    offline_laptop.configure(here={"scheduler": "process", "read_only": True})
    async with offline_laptop.workspace() as workspace:
        cluster = workspace.cluster("here")
        with pytest.raises(ActionFailed, match="read-only"):
            await cluster.scheduler.purge()
        await cluster.connect()
        assert isinstance(cluster.scheduler, History)
        assert (await cluster.scheduler.list_history(60)).jobs == []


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
        with pytest.raises(ActionFailed, match="read-only"):
            await Lease(cluster, "workers", 60).renew()
    assert (tmp_path / "kept").exists()
