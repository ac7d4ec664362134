"""A plain machine's GPUs and its cap on running tasks, shared among submits."""

import asyncio
import os
import random
import re
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from slurmtui.errors import UsageError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.job_report import count_states
from tests.support.driver import eventually
from tests.support.gpus import PretendGpus
from tests.support.laptop import Laptop
from tests.support.site import Site, is_running, unique_sleep

SAY_AND_STAY = 'echo "$CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES"; sleep 600'
# No process has this number, so it looks like one that a container or hidepid hides.
A_STRANGER = 2**22 + 1


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    pretend = PretendGpus(tmp_path / "nvidia", 3)
    monkeypatch.setenv("PATH", f"{pretend.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return pretend


@pytest.fixture
def box(tmp_path):
    @asynccontextmanager
    async def opened(**settings):
        laptop = Laptop(tmp_path).configure(site={"scheduler": "process", **settings})
        async with laptop.workspace() as workspace:
            site = Site(laptop, workspace.cluster("site"), tmp_path)
            try:
                yield site
            finally:
                await site.cluster.scheduler.change(Change(Verb.CANCEL), site.submitted)

    return opened


async def given(site, job_id):
    """The GPUs of a job, once it runs. What it sees must be what slurmtui says."""
    await site.until(job_id, State.RUNNING)
    async with asyncio.timeout(30):
        while not (log := await site.log(job_id)):
            await asyncio.sleep(0.05)
    ids = (await site.job(job_id)).details.gpu_ids
    assert log == f"PCI_BUS_ID {ids}\n"
    return ids


async def waits(site, job_id, reason):
    async with asyncio.timeout(30):
        while reason not in ((job := await site.job(job_id)).note or ""):
            assert job.state is State.PENDING
            await asyncio.sleep(0.05)


def events(job_id):
    (path,) = Path(os.environ["XDG_STATE_HOME"]).glob(f"slurmtui/jobs/*/{job_id}/events")
    return path.read_text()


async def test_each_task_has_its_own_gpus_and_they_are_given_in_turn(gpus, box):
    async with box() as site:
        two = await site.submit(SAY_AND_STAY, "--gres=gpu:2")
        assert (await given(site, two), site.warnings) == ("0,1", ())
        three = await site.submit(SAY_AND_STAY, "--gpus=3")
        await waits(site, three, "a free GPU")
        one = await site.submit(SAY_AND_STAY, "--gpus=1")
        await waits(site, one, "a free GPU")
        await site.until(await site.submit("true"), State.COMPLETED)
        await site.cancel(three)
        assert await given(site, one) == "2"
        assert (await site.job(three)).start is None
        with pytest.raises(UsageError, match=r"4 GPUs, and \S+ offers 3"):
            await site.submit("true", "--gpus=4")


@pytest.mark.long
async def test_other_peoples_gpus_are_passed_over_and_our_own_come_last(gpus, box):
    gpus.used_by({0: A_STRANGER, 1: os.getpid()})
    async with box() as site:
        assert [await given(site, await site.submit(SAY_AND_STAY, "--gpus=1")) for _ in "ab"] == ["2", "1"]
        last = await site.submit(SAY_AND_STAY, "--gpus=1")
        await waits(site, last, "someone else")
        (gpus.folder / "broken").touch()
        gpus.used_by({})
        await waits(site, last, "nvidia-smi")
        (gpus.folder / "broken").unlink()
        assert await given(site, last) == "0"


@pytest.mark.long
async def test_a_job_that_waits_for_other_people_leaves_the_free_gpus_to_smaller_ones(gpus, box):
    gpus.used_by({0: A_STRANGER})
    async with box() as site:
        three = await site.submit(SAY_AND_STAY, "--gpus=3")
        await waits(site, three, "someone else")
        small = [await site.submit(SAY_AND_STAY, "--gpus=1") for _ in "ab"]
        assert [await given(site, job) for job in small] == ["1", "2"]
        gpus.used_by({})
        await waits(site, three, "a free GPU")
        await waits(site, await site.submit(SAY_AND_STAY, "--gpus=1"), "a free GPU")
        for job in small:
            await site.cancel(job)
        assert await given(site, three) == "0,1,2"


async def test_a_line_for_some_gpus_holds_up_no_task_for_others(gpus, box):
    async with box(gpu_ids=[0]) as one, box(gpu_ids=[1, 2]) as other:
        assert await given(one, await one.submit(SAY_AND_STAY, "--gpus=1")) == "0"
        await waits(one, await one.submit(SAY_AND_STAY, "--gpus=1"), "a free GPU")
        assert await given(other, await other.submit(SAY_AND_STAY, "--gpus=1")) == "1"


async def test_gpu_ids_are_enough_without_nvidia_smi_and_can_be_shared(gpus, box):
    (gpus.folder / "nvidia-smi").unlink()
    async with box(gpu_ids=[5, 2], tasks_per_gpu=2) as site:
        jobs = [await site.submit(SAY_AND_STAY, "--gpus=1") for _ in range(5)]
        assert [await given(site, job) for job in jobs[:4]] == ["5", "2", "5", "2"]
        await waits(site, jobs[4], "a free GPU")


async def test_a_gpu_that_a_task_has_to_itself_is_not_shared_by_another_laptop(gpus, box):
    async with box(gpu_ids=[1]) as one, box(gpu_ids=[1], tasks_per_gpu=4) as other:
        assert await given(one, await one.submit(SAY_AND_STAY, "--gpus=1")) == "1"
        await waits(other, await other.submit(SAY_AND_STAY, "--gpus=1"), "a free GPU")


async def test_which_gpus_there_are(gpus, box, monkeypatch):
    async with box(gpu_ids=[0, 7]) as site:
        with pytest.raises(UsageError, match="has no GPU 7"):
            await site.submit("true", "--gpus=1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    async with box() as site:
        assert await given(site, await site.submit(SAY_AND_STAY, "--gpus=2")) == "2,1"
    (gpus.folder / "broken").touch()
    async with box() as site:
        await site.until(await site.submit("true", "--gpus=1"), State.COMPLETED)
        assert ["Not enforced" in site.warnings[0], "version mismatch" in site.warnings[1]] == [True, True]


async def test_a_task_that_outlives_its_runner_keeps_its_gpu_until_it_ends(gpus, box):
    async with box(gpu_ids=[0]) as site:
        daemon = unique_sleep()
        first = await site.submit(f"setsid {daemon} &\nsleep 600", "--gpus=1")
        await eventually(lambda: is_running(daemon))
        for pid in re.findall(r" (?:worker|start 0) (\d+):", events(first)):
            os.killpg(int(pid), signal.SIGKILL)
        second = await site.submit(SAY_AND_STAY, "--gpus=1")
        await waits(site, second, "a free GPU")
        assert is_running(daemon)
        await site.cancel(first)
        assert (await given(site, second), is_running(daemon)) == ("0", False)


async def test_max_running_queues_single_submits(box):
    async with box(max_running=1) as site:
        first, second = [await site.submit("sleep 600") for _ in "ab"]
        await site.until(first, State.RUNNING)
        await waits(site, second, "max_running")
        await site.cancel(first)
        await site.until(second, State.RUNNING)


@pytest.mark.long
@pytest.mark.timeout(240)
async def test_no_gpu_is_held_twice_or_lost_under_ten_submits_and_random_kills(gpus, box, tmp_path):
    # The kernel is the judge: a lock lasts exactly as long as a process of its task.
    body = """fd=6
for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
  eval "exec $((fd += 1))>gpu$gpu"
  flock -n $fd; [ $? != 1 ] || echo "$SLURMTUI_JOB_ID" >>held-twice
done
echo ran >>ran; sleep 0.7"""
    chance = random.Random(22)
    async with box() as site:
        submits = (
            site.submit(body, f"--gpus={1 + number % 2}", "--array=1-4", name=f"{number}.sh")
            for number in range(10)
        )
        jobs, kills = await asyncio.gather(*submits), 0
        while active := [job for job in (await site.listed()).values() if job.active]:
            for job in active:
                if job.state is State.RUNNING and chance.random() < 0.1:
                    pids = re.search(rf" start {job.task} (\d+):\S+ (\d+):", events(job.array_id)).groups()
                    for pid in chance.sample(pids, chance.randint(1, 2)):
                        with suppress(ProcessLookupError):
                            os.kill(int(pid), signal.SIGKILL)
                            kills += 1
            await asyncio.sleep(0.1)
        counts = count_states((await site.listed()).values())
        assert (len(set(jobs)), counts.total(), (tmp_path / "held-twice").exists()) == (10, 40, False)
        assert kills >= 3 and (tmp_path / "ran").read_text().count("ran") >= 15
        assert await given(site, await site.submit(SAY_AND_STAY, "--gpus=3")) == "0,1,2"
