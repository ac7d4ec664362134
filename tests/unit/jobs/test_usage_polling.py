"""How often usage and nodes are asked for, on a clock that the test turns."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.nodes import FreeResources
from slurmtui.model.usage import MeasuredUsage
from slurmtui.schedulers.capabilities import Measures, Nodes
from slurmtui.services import nodes, usage
from slurmtui.services.jobs.schedule import PollSchedule

LIVE = Job(cluster="a", id="7", name="n", state=State.RUNNING, start=1)


class Cluster(Measures, Nodes):
    name, now, failing = "a", 0, False

    def __init__(self, monkeypatch, minimum=0):
        self.config = ClusterConfig(min_poll_interval=minimum)
        self.scheduler, self.host, self.asked = self, SimpleNamespace(connected=True), []
        for module in (nodes, usage):
            monkeypatch.setattr(module, "PollSchedule", lambda least: PollSchedule(least, lambda: self.now))

    async def connect(self):
        pass

    async def list_nodes(self):
        self.asked.append(self.now)
        if self.failing:
            raise Unreachable("down")
        return FreeResources([])

    async def fair_shares(self):
        return []

    async def measure(self, jobs):
        await self.list_nodes()
        return {job.id: MeasuredUsage(memory_peak=5, final=not job.active) for job in jobs}

    async def for_seconds(self, seconds, step):
        for _ in range(seconds):
            await step()
            self.now += 1


@pytest.mark.parametrize(
    ("minimum", "expected"), [(0, [0, 10, 20, 30, 40, 50, 110, 170, 230]), (120, [0, 120, 240])]
)
async def test_a_live_job_is_asked_about_politely(monkeypatch, minimum, expected):
    cluster, pollers = Cluster(monkeypatch, minimum), usage.UsagePollers()
    pollers.of(cluster, LIVE, [LIVE])
    await cluster.for_seconds(250, lambda: pollers.read_if_due(pollers.of(cluster, LIVE, [LIVE])))
    assert cluster.asked == expected


async def test_an_ended_job_is_asked_about_once_more_and_then_never(monkeypatch):
    cluster, pollers = Cluster(monkeypatch), usage.UsagePollers()
    await pollers.read_if_due(pollers.of(cluster, LIVE, [LIVE]))
    done = replace(LIVE, state=State.COMPLETED)
    poller = pollers.of(cluster, done, [done])
    await cluster.for_seconds(100, lambda: pollers.read_if_due(poller))
    poller.hurry()
    await pollers.read_if_due(poller)
    assert cluster.asked == [0, 10]


async def test_a_job_that_vanished_is_asked_about_again_once_its_end_is_known(monkeypatch):
    cluster, pollers = Cluster(monkeypatch), usage.UsagePollers()
    for job in (replace(LIVE, state=State.UNKNOWN), replace(LIVE, state=State.FAILED)):
        await cluster.for_seconds(30, lambda job=job: pollers.read_if_due(pollers.of(cluster, job, [job])))
    assert cluster.asked == [0, 30]


async def test_a_failure_keeps_the_figures_and_backs_off(monkeypatch):
    cluster, pollers = Cluster(monkeypatch), usage.UsagePollers()
    poller = pollers.of(cluster, LIVE, [LIVE])
    await pollers.read_if_due(poller)
    cluster.failing = True
    await cluster.for_seconds(100, lambda: pollers.read_if_due(poller))
    assert cluster.asked == [0, 10, 20, 40, 80]
    assert (poller.error.title, poller.report.usages[0].measured.memory_peak) == ("down", 5)


@pytest.mark.parametrize(("minimum", "expected"), [(0, [0, 30, 90, 150]), (120, [0, 120])])
async def test_nodes_are_asked_for_politely(monkeypatch, minimum, expected):
    cluster = Cluster(monkeypatch, minimum)
    await cluster.for_seconds(200, nodes.NodesPoller(cluster).read_if_due)
    assert cluster.asked == expected
