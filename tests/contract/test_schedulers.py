"""What every scheduler must do, run against each for real."""

import asyncio
import time

import pytest
import tomli_w

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.job_report import tally
from slurmtui.services.files import list_path, path_in_workdir
from slurmtui.services.jobs import describe
from slurmtui.services.transfers.download import Download
from tests.support.driver import eventually
from tests.support.site import KINDS, is_running, open_site, unique_sleep
from tests.support.twins import NAME, files_under

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"


@pytest.fixture(params=KINDS)
async def site(request, tmp_path):
    async with open_site(request.param, request, tmp_path) as site:
        yield site


async def test_a_job_from_start_to_end(site):
    began = int(time.time())
    job_id = await site.submit(f"pwd; {UNTIL_GO}; echo done; exit 3", f"--job-name={NAME}", "--time=5")
    running = await site.until(job_id, State.RUNNING)
    assert (running.name, running.workdir, running.user) == (
        NAME,
        str(site.folder),
        site.cluster.host.account.user,
    )
    assert (running.time_limit, running.node_count, running.end, running.exit_code) == (300, 1, None, None)
    assert (await site.listed())[job_id].state is State.RUNNING

    following = asyncio.create_task(site.log(job_id, follow=True))
    (site.folder / "go").touch()
    assert await following == f"{site.folder}\ndone\n"
    ended = await site.job(job_id)
    assert (ended.state, ended.exit_code, ended.signal) == (State.FAILED, 3, None)
    assert began <= ended.submit <= ended.start <= ended.end <= time.time()
    assert ended.elapsed == ended.end - ended.start
    assert (await site.listed())[job_id].state is State.FAILED
    assert await site.cancel(job_id) == "had already finished (FAILED)"


async def test_logs_go_where_the_script_says_and_files_can_be_fetched(site, tmp_path):
    header = '#!/usr/bin/env bash\n#SBATCH -o "my logs-%x-%4j.out"\n#SBATCH --error=errors\n'
    job_id = await site.submit(f"{header}echo out; echo err >&2; mkdir results; echo 7 >results/n\n")
    job = await site.until(job_id, State.COMPLETED)
    assert (job.name, job.exit_code) == ("job.sh", 0)
    assert job.stdout == f"{site.folder}/my logs-job.sh-{job_id:0>4}.out"
    assert (await site.log(job_id), await site.log(job_id, stderr=True)) == ("out\n", "err\n")
    results = path_in_workdir(site.cluster, job, "results")
    assert [entry.name for entry in await list_path(site.cluster, results)] == ["n"]
    await Download(site.cluster, [results], tmp_path / "out").run()
    assert files_under(tmp_path / "out") == {"results/n": b"7\n"}


async def test_cancel_ends_the_job_and_its_children_and_no_other(site):
    child, parent, other = unique_sleep(), unique_sleep(), unique_sleep()
    job_id, other_id = await site.submit(f"{child} & {parent}"), await site.submit(other)
    await eventually(lambda: all(map(is_running, (child, parent, other))))
    assert await site.cancel(job_id) == "cancelled"
    await eventually(lambda: not is_running(child) and not is_running(parent))
    assert [(await site.job(each)).state for each in (job_id, other_id)] == [State.CANCELLED, State.RUNNING]
    assert is_running(other)


async def test_cancelling_one_task_leaves_the_rest_of_its_array(site):
    array = await site.submit(f"touch began-$SLURM_ARRAY_TASK_ID; {UNTIL_GO}", "--array=1-5%2")
    await eventually(lambda: len(list(site.folder.glob("began-*"))) == 2)
    assert tally((await describe(site.cluster, array)).records) == {State.RUNNING: 2, State.PENDING: 3}
    assert (await site.job(f"{array}_4")).state is State.PENDING
    assert [await site.cancel(f"{array}_{task}") for task in (4, 1)] == ["cancelled", "cancelled"]
    (site.folder / "go").touch()
    await site.until(array, State.CANCELLED)
    states = [(await site.job(f"{array}_{task}")).state for task in (1, 2, 3, 5)]
    assert states == [State.CANCELLED, State.COMPLETED, State.COMPLETED, State.COMPLETED]
    assert not (site.folder / "began-4").exists()


@pytest.mark.parametrize("verb", [verb for verb in Verb if verb not in (Verb.CANCEL, Verb.DROP_DEPENDENCY)])
async def test_a_verb_works_or_is_refused_with_a_reason(site, verb):
    change, said, shows = {
        Verb.HOLD: (Change(verb), "held", lambda job: job.held),
        Verb.RELEASE: (Change(verb), "released", lambda job: not job.held),
        Verb.REQUEUE: (Change(verb), "requeued", lambda job: job.state is State.PENDING),
        Verb.SIGNAL: (Change(verb, signal="TERM"), "was sent SIGTERM", lambda job: job.has_ended),
        Verb.SET_TIME_LIMIT: (
            Change(verb, time_limit=120),
            "now has a time limit of 2:00",
            lambda job: job.time_limit == 120,
        ),
    }[verb]
    array = await site.submit("touch began; exec sleep 600", "--array=1-2%1", "--time=5")
    await eventually((site.folder / "began").exists)
    await site.until(f"{array}_1", State.RUNNING)
    job_id = f"{array}_2" if verb in (Verb.HOLD, Verb.RELEASE) else f"{array}_1"
    if verb not in site.cluster.scheduler.verbs:
        with pytest.raises(ActionFailed, match=f"cannot {verb} a job"):
            await site.act(change, job_id)
        assert not shows(await site.job(job_id)) or verb is Verb.RELEASE
        return
    if verb is Verb.RELEASE:
        await site.act(Change(Verb.HOLD), job_id)
    assert await site.act(change, job_id) == [said]
    if verb is Verb.SIGNAL:
        await site.until(job_id, State.FAILED, State.CANCELLED)
    assert shows(await site.job(job_id))


async def test_a_sweep_runs_each_combination_once_within_its_cap_with_the_laptop_closed(site):
    values = ["it's", '$(touch hacked) "a" \\ *\n-é']
    command = """
        echo + >>running; printf '%s|%s|%s' {text} "{seed}" '{text}' >{out}/got
        until [ "$(grep -c + running)" -ge 2 ]; do sleep 0.1; done
        echo - >>running; [ {seed} != 2 ]
    """
    sweep = {"max_running": 2, "parameters": {"text": values, "seed": [0, 1, 2]}}
    described = {"name": 'a "b" #c \\', "command": command, "resources": {"time": "2h"}, "sweep": sweep}
    array = await site.submit(tomli_w.dumps(described), name="job.toml")
    await site.cluster.close()
    events = site.folder / "running"
    await eventually(lambda: events.exists() and events.read_text().count("-") == 6)
    marks = events.read_text().split()
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) == 2

    job = await site.until(array, State.FAILED)
    assert (job.name, job.time_limit) == (described["name"], 7200)
    assert tally((await describe(site.cluster, array)).records) == {State.COMPLETED: 4, State.FAILED: 2}
    got = [path.read_text() for path in sorted(site.folder.glob(f"out/*-{array}/*/got"))]
    assert got == [f"{text}|{seed}|{text}" for text in values for seed in (0, 1, 2)]
    assert not (site.folder / "hacked").exists()


async def test_a_resource_is_granted_or_said_not_to_be(site):
    job_file = 'command = "true"\n[resources]\ngpus = 2\ncpus = 4\nmemory = "1 GiB"\n'
    job = await site.until(await site.submit(job_file, name="job.toml"), State.COMPLETED)
    said = " ".join(site.notices)
    assert (job.gpus, job.cpus) == (2, 4) or all(word in said for word in ("gpu:2", "cpus", "1024M"))


async def test_submits_at_once_get_different_ids(site):
    async with site.laptop.workspace() as second_laptop:
        other = type(site)(site.laptop, second_laptop.cluster("site"), site.folder)
        ids = await asyncio.gather(
            *(each.submit("true", name=f"{n}.sh") for n, each in enumerate([site, other] * 4))
        )
        assert len(set(ids)) == 8
        seen = await other.listed()
        assert [seen[job_id].name for job_id in ids] == [f"{n}.sh" for n in range(8)]


async def test_what_does_not_exist_or_is_refused(site):
    for job_id in ("99999999", "99999999_1", "..", "-1", "x"):
        with pytest.raises(NotFound):
            await site.job(job_id)
    before = (await site.listed()).keys()
    for option in ("--time=soon", "--array=9-1"):
        with pytest.raises(SlurmtuiError, match=r"(?i)time|array"):
            await site.submit("true", option, name="refused.sh")
    assert "refused.sh" not in {
        job.name for job_id, job in (await site.listed()).items() if job_id not in before
    }


# Slurm counts in whole minutes, and checks twice a minute.
@pytest.mark.parametrize("site", [pytest.param(KINDS[0], marks=pytest.mark.long), *KINDS[1:]], indirect=True)
async def test_the_time_limit_is_enforced(site):
    sleep = unique_sleep()
    job_id = await site.submit(sleep, "--time=0:01")
    job = await site.until(job_id, State.TIMEOUT, timeout=150)
    assert job.elapsed >= job.time_limit
    await eventually(lambda: not is_running(sleep))
