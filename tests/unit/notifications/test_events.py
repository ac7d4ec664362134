"""Which events are told, with the real poller and store behind a scheduler that says what a test wants."""

import asyncio
import sqlite3
import time

import pytest
from msgspec.structs import replace

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.notification import Notification
from slurmtui.model.run import Part, Run, SubmitState
from slurmtui.model.snapshot import Health
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import Sweep, TaskRange
from slurmtui.schedulers.base import Listing
from slurmtui.schedulers.capabilities import History, Requeues
from slurmtui.schedulers.slurm import restarts
from slurmtui.services.notifications import events
from slurmtui.services.notifications.service import send_pool_notification
from slurmtui.services.run_progress import submit_lock
from slurmtui.store.claims import Claims
from slurmtui.store.database import HISTORY, Database
from slurmtui.store.outbox import Outbox, OutboxEntry
from tests.support.driver import eventually
from tests.support.notifications import ALL_EVENTS, HANG, notify, watching, webhook  # noqa: F401
from tests.unit.store.test_cluster_store import RECORDING

# ruff: noqa: F811
HOUR = 3600


class Script(History):
    """One cluster's queue and accounting."""

    verbs = frozenset()

    def __init__(self, name):
        self.name = name
        self.queue, self.past = {}, {}
        self.failing = False
        self.described = 0
        self.born = int(time.time()) - 10 * HOUR

    def set(self, job_id, state, *, ago=-2, queued=True, **fields):
        """By default it happens just ahead, so that no test waits for the next second."""
        state, moment = State(state), int(time.time()) - ago
        times = {"submit": self.born, "start": None if state is State.PENDING else moment, "name": "train"}
        job = Job(cluster=self.name, id=job_id, state=state, workdir="/w", **times | fields)
        (self.queue if queued else self.past)[job_id] = job if job.active else replace(job, end=moment)

    async def list_jobs(self):
        if self.failing:
            raise Unreachable("The controller does not answer")
        return Listing(list(self.queue.values()))

    async def list_history(self, seconds, until=0):
        now = time.time()
        newest = now - until if until else now + HOUR
        return Listing([job for job in self.past.values() if now - seconds <= job.end <= newest])

    async def look_up_history(self, job_ids):
        return Listing([self.past[each] for each in job_ids if each in self.past])

    async def describe(self, *job_ids):
        self.described += 1
        return Listing([job for job in (self.past | self.queue).values() if parent_id_of(job.id) in job_ids])

    async def locate_log(self, job, *, stderr=False):
        return []


class World:
    def __init__(self, laptop):
        self.laptop = laptop.configure(a={"scheduler": "process"})
        notify(laptop, events=ALL_EVENTS)
        self.a, self.b = Script("a"), Script("b")

    def workspace(self):
        workspace = self.laptop.workspace()
        for cluster in workspace.clusters:
            cluster.scheduler = getattr(self, cluster.name)
        return workspace

    def watch(self, window=HOUR):
        return watching(self.workspace(), window)

    async def all_notified(self, watch):
        """All titles, once a last job has shown that nothing else is on its way."""
        self.a.set(last := str(time.time_ns()), "COMPLETED", name="last")
        await watch.expect(f"last (a:{last})")
        return [title for title in watch.titles if not title.startswith("last")]


@pytest.fixture
def world(offline_laptop, set_timings):
    set_timings(publish=0.01)
    return World(offline_laptop)


async def test_each_event_is_told_once_across_restarts_and_old_history_never(world):
    a = world.a
    a.set("1", "FAILED", ago=5)
    a.set("2", "COMPLETED", ago=600, queued=False)
    a.set("3_1", "FAILED", ago=5)
    a.set("4", "RUNNING", ago=60, elapsed=60, time_limit=HOUR)
    async with world.watch() as watch:
        a.set("5", "RUNNING", elapsed=1, time_limit=300)
        a.set("4", "RUNNING", ago=60, elapsed=HOUR - 500, time_limit=HOUR)
        a.set("6", "OUT_OF_MEMORY", memory=8 << 30)
        a.set("7", "FAILED", name="pool.rq")
        assert sorted(await world.all_notified(watch)) == [
            "train (a:4) is near its time limit",
            "train (a:5) started",
            "train (a:6) failed",
        ]
        assert {"8:20 left of 1:00:00", "ran out of memory (limit 8.0 GiB)"} < {
            n.text for n in watch.notifications
        }
    del a.queue["5"]
    a.set("5", "COMPLETED", queued=False)
    async with world.watch() as watch:
        await watch.expect("(a:5) completed")
        assert await world.all_notified(watch) == ["train (a:5) completed"]
    async with world.watch() as watch:
        assert await world.all_notified(watch) == []


class Restarting(Script, Requeues):
    async def list_attempts(self, job_ids):
        return []

    def max_restarts(self, submission):
        return restarts.max_restarts(submission)


@pytest.mark.parametrize("task", ["", "_0"])
async def test_the_time_limit_is_news_only_when_no_restart_is_left(world, task):
    a = world.a = Restarting("a")
    script = "\n".join(restarts.with_restarts([], Resources(max_restarts=2))).encode()
    async with world.watch() as watch:
        workspace = watch.monitor.workspace
        address = workspace.cluster("a").runs.address
        for job_id, count in (("1", 1), ("2", 2)):
            tag = f"tag{job_id}"
            part = Part(
                tag=tag, run=tag, submit=tag, cluster="a", identity=address.identity, place=address.place,
                workdir="/w", sent=SubmitState.ACCEPTED, sent_between=(a.born, a.born), job_id=job_id,
            )  # fmt: skip
            sent = Submission(script=script, file_name="train.sh", workdir="/w", tag=tag)
            await workspace.runs.save(Run(tag=tag, name="train", created_at=a.born), part, submissions=[sent])
            a.set(
                job_id + task, "RUNNING", ago=60, elapsed=HOUR - 9, time_limit=HOUR, restarts=count, tag=tag
            )
        await watch.expect("is near its time limit")
        assert await world.all_notified(watch) == [f"train (a:2{task}) is near its time limit"]


async def test_neither_a_failed_poll_nor_an_unknown_outcome_is_an_end(world):
    world.a.set("1", "RUNNING", ago=60)
    async with world.watch() as watch:
        world.a.failing = True
        await watch.until(lambda: watch.monitor.snapshots[0].health is Health.RETRYING)
        world.a.failing, world.a.queue = False, {}
        await watch.until(lambda: [job.state for job in watch.monitor.snapshots[0].jobs] == [State.UNKNOWN])
        assert await world.all_notified(watch) == []
        world.a.set("1", "TIMEOUT", ago=30, queued=False)
        assert (await watch.expect("(a:1) failed")).text == "hit its time limit"


async def test_a_wider_window_and_a_new_cluster_bring_only_old_history(world):
    async with world.watch() as watch:
        pass
    with sqlite3.connect(world.laptop.state / HISTORY.file_name) as opened:
        opened.execute("UPDATE notice_marks SET value = value - 36000 WHERE name = 'since'")
    opened.close()
    world.a.set("1", "FAILED", ago=5 * HOUR, queued=False)
    world.a.set("2", "FAILED", ago=60, queued=False)
    world.b.set("3", "FAILED", ago=5)
    async with world.watch() as watch:
        watch.monitor.set_window(8 * HOUR)
        workspace = watch.monitor.workspace
        workspace.config.clusters["b"] = ClusterConfig(scheduler="process", setup="true")
        workspace.cluster("b").scheduler = world.b
        watch.monitor.watch(workspace.cluster("b"))
        await watch.until(lambda: [len(each.jobs) for each in watch.monitor.snapshots] == [2, 1])
        world.b.set("4", "COMPLETED")
        await watch.expect("(b:4)")
        assert await world.all_notified(watch) == ["train (a:2) failed", "train (b:4) completed"]
        assert [notification.late for notification in watch.notifications[:2]] == [True, False]


async def test_a_cluster_whose_clock_is_ahead_brings_no_old_history(world):
    tools = world.laptop.folder
    world.laptop.file("date", "#!/bin/sh\necho $(($(/bin/date +%s) + 600))\n").chmod(0o755)
    world.laptop.configure(a={"scheduler": "process", "setup": f"PATH={tools}:$PATH", "login_shell": False})
    workspace = world.workspace()
    world.a.set("1", "COMPLETED", ago=-500)
    async with watching(workspace, HOUR) as watch:
        world.a.set("2", "COMPLETED", ago=-603)
        await watch.expect("(a:2)")
        assert watch.titles == ["train (a:2) completed"]


async def test_an_array_gives_a_start_its_quarters_and_one_summary(world):
    a = world.a
    a.set("9_[0-499]", "PENDING")
    async with world.watch() as watch:
        for done, text in ((0, "started"), (130, "25%"), (260, "50%"), (380, "75%")):
            a.queue = {}
            for task in range(done):
                # Most were never seen in the queue.
                a.set(f"9_{task}", "COMPLETED" if task % 100 else "FAILED", queued=task < 50, exit_code=3)
            a.set(f"9_{done}", "RUNNING")
            a.set(f"9_[{done + 1}-499]", "PENDING")
            await watch.expect(text)
    async with world.watch() as again:
        await again.polls()
        a.queue.pop("9_[381-499]")
        for task in range(380, 500):
            a.set(f"9_{task}", "COMPLETED", queued=task == 380)
        summary = await again.expect("ended")
        assert watch.titles + await world.all_notified(again) == [
            "train (a:9) started",
            *(f"train (a:9) is {percent}% done" for percent in (25, 50, 75)),
            "train (a:9) ended: 4 of 500 tasks failed",
        ]
        assert summary.text == "exited with code 3\n496 completed, 4 failed"
        assert (summary.event, summary.tasks) == ("fail", {"COMPLETED": 496, "FAILED": 4})


async def test_a_summary_waits_for_unknown_tasks_but_not_for_ever(world, set_timings):
    world.a.set("9_1", "COMPLETED", ago=9)
    world.a.set("9_2", "RUNNING", ago=9)
    async with world.watch() as watch:
        await watch.expect("50%")
        del world.a.queue["9_2"]
        await watch.polls()
        assert len(await world.all_notified(watch)) == 1
        set_timings(unknown_outcome_for_notification=0)
        assert (await watch.expect("(a:9) ended")).text == "1 completed, 1 unknown"


async def test_a_sweep_over_several_arrays_and_clusters_gives_one_summary(world):
    world.laptop.configure(a={"scheduler": "process"}, b={"scheduler": "process", "setup": "true"})
    sweep = Sweep({"seed": tuple("012")})

    async def record(name, job_id, first, sent=SubmitState.ACCEPTED):
        workspace, born = watch.monitor.workspace, world.a.born
        identity, place = workspace.cluster(name).runs.address
        part = Part(
            tag=f"tag-{first}",
            run="tag",
            submit="tag",
            cluster=name,
            identity=identity,
            place=place,
            workdir="/w",
            array="0",
            share=TaskRange(first, 1),
            sent=sent,
            sent_between=(born, int(time.time())),
            job_id=job_id,
        )
        await workspace.runs.save(Run(tag="tag", name="train", created_at=born, sweep=sweep), part)

    async with world.watch() as watch:
        submitting = watch.monitor.workspace.runs.claims.take(submit_lock("tag"))
        await record("a", "1", 0)
        await record("a", "", 1, SubmitState.NOT_YET)
        world.a.set("1_0", "COMPLETED")
        assert await world.all_notified(watch) == []
        await record("b", "", 2, SubmitState.NOT_YET)
        await record("a", "2", 1)
        await record("b", "1", 2)
        submitting.release()
        world.a.set("2_0", "TIMEOUT")
        world.b.set("1_0", "RUNNING")
        await watch.polls()
        assert await world.all_notified(watch) == []
        world.b.set("1_0", "COMPLETED")
        await watch.expect("ended")
        assert await world.all_notified(watch) == ["train (a:1) ended: 1 of 3 tasks failed"]


@pytest.mark.long
async def test_with_20_000_jobs_and_tasks_a_poll_costs_what_changed(world, monkeypatch):
    looked_at = []
    sort = events.EventDetector._sort
    monkeypatch.setattr(
        events.EventDetector,
        "_sort",
        lambda self, changes: looked_at.append(len(changes)) or sort(self, changes),
    )
    for task in range(19_999):
        world.a.set(f"9_{task}", "COMPLETED", ago=900, queued=False)
    world.a.set("9_19999", "RUNNING", ago=900)
    notify(world.laptop)
    async with world.watch() as watch:
        assert await world.all_notified(watch) == []
        assert sum(looked_at) >= 20_000
        looked_at.clear()
        await world.all_notified(watch)
        assert (sum(looked_at), world.a.described) == (1, 0)
        world.a.set("9_19999", "COMPLETED")
        await watch.expect("completed: 20,000 tasks", timeout=90)
        assert len(await world.all_notified(watch)) == 1


async def test_a_burst_is_one_post_and_what_was_refused_outlasts_a_restart(world, webhook):
    notify(world.laptop, webhook={"url": webhook.url})
    webhook.script = [(429, {"Retry-After": "1"}, "")]
    async with world.watch() as watch:
        for number in range(40):
            world.a.set(str(number), "COMPLETED" if number else "TIMEOUT")
        await watch.until(lambda: webhook.requests)
    async with world.watch() as watch:
        await watch.until(lambda: webhook.accepted)
    (first, *_), (second, *_) = webhook.requests
    assert second - first >= 1
    lines = webhook.accepted[0].split("\n")
    assert lines[:2] == ["Jobs: 1 failed, 39 completed", "✗ train (a:0) failed: hit its time limit"]
    assert lines[-1] == "and 28 more"


async def test_a_pool_speaks_for_its_workers_even_on_another_cluster(world):
    async with world.watch() as watch:
        for state in ("RUNNING", "FAILED"):
            for number in range(30):
                world.a.set(str(number), state, name="pool.rq", elapsed=59, time_limit=60)
            await watch.polls()
        async with world.laptop.configure(b={"scheduler": "process"}).workspace() as elsewhere:
            await send_pool_notification(elsewhere, "crashing", "", pytest.fail)
        assert await world.all_notified(watch) == ["crashing"]


async def test_what_a_pool_could_not_send_before_it_stopped_is_sent_once_by_the_next_run(world, webhook):
    notify(world.laptop, webhook={"url": webhook.url, "events": ["pool"]})
    webhook.script = [(503, {"Retry-After": "1"}, "")]
    async with world.workspace() as workspace:
        sending = asyncio.create_task(send_pool_notification(workspace, "has stopped", "", pytest.fail))
        await eventually(lambda: webhook.requests)
        sending.cancel()
        await asyncio.wait([sending])
    async with world.watch() as watch:
        await watch.until(lambda: webhook.accepted)
        async with world.workspace() as workspace:
            await send_pool_notification(workspace, "again", "", pytest.fail)
        await watch.until(lambda: "again" in webhook.accepted)
    assert webhook.accepted == ["has stopped", "again"]


async def test_a_hanging_webhook_and_command_hold_up_no_poll_no_other_channel_and_no_exit(world, webhook):
    waits = "touch began; until [ -e go ]; do sleep 0.05; done; touch finished"
    notify(world.laptop, webhook={"url": webhook.url}, command={"run": waits})
    webhook.script = [HANG]
    async with world.watch() as watch:
        world.a.set("1", "COMPLETED")
        await watch.until(lambda: webhook.requests and (world.laptop.folder / "began").exists())
        assert await world.all_notified(watch) == ["train (a:1) completed"]
    # Had anything waited for them, they would have timed out and caused a warning.
    assert [each for each in watch.warnings if "notification" in each.lower()] == []
    world.laptop.file("go", "")
    webhook.released.set()
    await eventually((world.laptop.folder / "finished").exists)


async def test_events_are_told_where_the_store_cannot_be_used(world):
    world.laptop.state.parent.mkdir(parents=True, exist_ok=True)
    world.laptop.state.write_text("a file, and no folder")
    async with world.watch() as watch:
        world.a.set("1", "COMPLETED")
        assert await world.all_notified(watch) == ["train (a:1) completed"]


async def test_a_store_of_version_1_keeps_what_each_channel_has_had(tmp_path, monkeypatch):
    with sqlite3.connect(tmp_path / HISTORY.file_name) as opened:
        opened.executescript(RECORDING.read_text())
    opened.close()
    monkeypatch.setattr(time, "time", lambda: 1_750_000_100.0)
    outbox, cluster = Outbox(database := Database(tmp_path), Claims(None)), "3d583e53a0ca390b65b02097963d2a32"
    await outbox.add(
        [OutboxEntry(cluster, "41 1749999100 end", Notification(event="fail", title="again", time=0))]
    )
    assert await outbox.begin(cluster, ["webhook", "bell"], time.time()) == 1_749_990_000
    taken = [
        (await outbox.pending(name, [cluster], ["fail"], 0, 0)).notifications
        for name in ("webhook", "bell", "x")
    ]
    assert [[notification.title for notification in each] for each in taken] == [
        [],
        [],
        ["caf\udce9 (alpha:41) failed"],
    ]
    await database.close()
