"""When the poller logs in and reads accounting, behind a scheduler that says what a test wants."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from slurmtui.model.snapshot import Health
from slurmtui.services.jobs.poller import Poller
from tests.support.driver import eventually
from tests.unit.notifications.test_events import HOUR, Script


@pytest.fixture
def script(set_timings, monkeypatch):
    # However slow the machine, the store is read before the login, and no poll comes unasked.
    monkeypatch.setattr("slurmtui.services.jobs.poller._WAIT_FOR_THE_STORE", None)
    set_timings(publish=0.01, poll=HOUR)
    return Script("a")


@pytest.fixture
def polling(offline_laptop, script):
    @asynccontextmanager
    async def polling(before_login=None):
        async with offline_laptop.configure(a={"scheduler": "process"}).workspace() as workspace:
            (cluster,) = workspace.clusters
            cluster.scheduler = script
            poller = Poller(cluster, lambda: None, HOUR)
            task = asyncio.create_task(poller.run(before_login))
            try:
                yield poller
            finally:
                task.cancel()
                await asyncio.wait([task])

    return polling


async def loaded(poller):
    await eventually(lambda: not poller.snapshot.loading_history)
    return {job.id for job in poller.snapshot.jobs}


async def test_the_first_login_waits_for_the_caller_only_once_there_are_remembered_jobs(script, polling):
    script.set("1", "COMPLETED", ago=600, queued=False)
    snapshots = []

    async def before_login():
        snapshots.append(poller.snapshot)

    for _ in range(2):
        async with polling(before_login) as poller:
            assert await loaded(poller) == {"1"}
    assert [(seen.health, seen.remembered, len(seen.jobs)) for seen in snapshots] == [
        (Health.CONNECTING, True, 1)
    ]


async def test_a_wider_window_is_read_without_waiting_for_a_poll(script, polling):
    script.set("1", "COMPLETED", ago=600, queued=False)
    script.set("2", "COMPLETED", ago=5 * HOUR, queued=False)
    async with polling() as poller:
        assert await loaded(poller) == {"1"}
        polled_at = poller.snapshot.polled_at
        poller.set_window(6 * HOUR)
        assert (await loaded(poller), poller.snapshot.polled_at) == ({"1", "2"}, polled_at)
        poller.set_window(HOUR)
        await eventually(lambda: len(poller.snapshot.jobs) == 1)


async def test_accounting_is_not_asked_until_the_queue_answers(script, polling):
    script.set("1", "COMPLETED", ago=600, queued=False)
    script.failing = True
    async with polling() as poller:
        await eventually(lambda: poller.snapshot.health is Health.RETRYING)
        assert (poller.snapshot.jobs, poller.snapshot.loading_history) == ((), True)
        script.failing = False
        poller.refresh()
        assert await loaded(poller) == {"1"}
