"""How much the search for causes asks of a cluster, and where a cause may go once it is known."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable
from slurmtui.model.job import Details, Job, State
from slurmtui.services.cause_finder import CauseFinder
from slurmtui.services.explain import Explainer
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.notifications import messages
from slurmtui.store.cluster_store import ClusterStore
from slurmtui.store.database import Database
from tests.support.virtual_time import VirtualLoop


def failed(number, **fields):
    ending = {"submit": 1, "start": 2, "end": 3, "exit_code": 1}
    return Job(cluster="a", id=str(number), name="train", state=State.FAILED, **ending | fields)


class StandInCluster:
    name, connected, scheduler, error = "a", True, None, None


@pytest.fixture
def rig(monkeypatch):
    """A finder on a virtual clock. `read` lists the jobs whose logs it has gone for, and none has a cause."""
    cluster = StandInCluster()
    read = []

    async def read_log(cluster, job, writers):
        read.append(int(job.id))
        if cluster.error:
            raise cluster.error

    monkeypatch.setattr("slurmtui.services.explain._cause_in_log", read_log)
    loop, finder = VirtualLoop(monkeypatch), CauseFinder(cluster, Explainer())
    task = loop.create_task(finder.run())

    def show(jobs, seconds, selected=None):
        for _ in range(seconds):
            finder.want(jobs, selected)
            loop.run_until_complete(asyncio.sleep(1))

    yield SimpleNamespace(cluster=cluster, read=read, show=show)
    task.cancel()
    loop.run_until_complete(asyncio.wait([task]))
    loop.close()


def test_only_unexplained_failures_are_read_and_each_once(rig):
    others = [
        failed(2, details=Details(cause="known")),
        replace(failed(3), cluster="b"),
        failed(4, start=None),
    ]
    rig.show([failed(1), *others, replace(failed(5), state=State.TIMEOUT)], 60)
    assert rig.read == [1]


def test_the_selected_job_is_first_then_the_known_logs_and_accounting_is_asked_once_a_second(rig):
    jobs = [*map(failed, range(40)), failed(40, stdout="/log")]
    rig.show(jobs, 10, selected=jobs[7])
    assert rig.read[:3] == [7, 40, 0] and 5 < len(rig.read) <= 11
    before = list(rig.read)
    rig.show([], 60)
    assert rig.read == before


def test_nothing_is_asked_without_a_connection_and_an_error_is_not_soon_repeated(rig):
    rig.cluster.connected, rig.cluster.error = False, Unreachable("Accounting is down")
    rig.show([failed(1)], 10)
    assert rig.read == []
    rig.cluster.connected = True
    rig.show([failed(1)], 290)
    assert rig.read == [1]
    rig.cluster.error = None
    rig.show([failed(1)], 600)
    assert rig.read == [1, 1]


def test_a_cause_outlives_polls_but_not_a_requeue():
    cache, job = JobCache(), failed(1)
    cache.enter_queue([job])
    cache.enter_cause(replace(job, details=Details(cause="KeyError")))
    cache.enter_queue([job])
    cache.enter_queue([])
    cache.enter_history([replace(job, from_accounting=True)])
    for text in ("why:keyerror", 'why:"code 1"'):
        assert len(JobFilter(text).select(cache.jobs)) == 1
    cache.enter_queue([replace(job, start=5, end=6, restarts=1)])
    cache.enter_cause(replace(job, details=Details(cause="KeyError")))
    assert [job.details.cause for job in cache.jobs] == [None]


async def test_a_cause_that_is_read_later_replaces_the_stored_one(tmp_path):
    database = Database(tmp_path / "history.sqlite3")
    store = ClusterStore(database, "a", ClusterConfig())
    for cause in ("an error that it survived", "KeyError"):
        await store.save_cause(failed(1, details=Details(cause=cause)))
    assert [job.details.cause for job in await store.load_by_parent(["1"])] == ["KeyError"]
    await database.close()


async def test_a_remembered_cause_stays_out_of_what_is_sent_without_log_text():
    job = failed(1, details=Details(cause="token=secret"))
    notification = messages.ended(job, job.details.cause, late=False)
    assert "secret" not in f"{notification.text_without_log} {notification.job}"
    assert await messages.scheduler_causes([(None, job)]) == ["exited with code 1"]
