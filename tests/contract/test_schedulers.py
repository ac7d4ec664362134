"""What every scheduler must do, run against each for real."""

import asyncio
import time

import pytest

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.job_report import count_states
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.paths import list_path, path_in_workdir
from tests.support.dialects import Lack
from tests.support.driver import eventually
from tests.support.site import is_running, kinds, open_site, unique_sleep
from tests.support.twins import files_under

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"

# SSH is below the seam, so the tests that move logs and files are enough for it.
ONCE_EACH = kinds(without=["gridengine over ssh"])
EVERY_WAY = pytest.mark.parametrize("site", kinds(), indirect=True)


@pytest.fixture(params=ONCE_EACH)
async def site(request, tmp_path):
    async with open_site(request.param, request, tmp_path) as site:
        yield site


def is_named(site, job, name):
    if job.name != name and Lack.FREE_NAMES in site.dialect.lacks:
        return any(job.name in warning for warning in site.warnings)
    return job.name == name


async def is_refused(site, change, job_id):
    (said,) = await site.act(change, job_id)
    return said.startswith("was refused: ") and "task" in said


@EVERY_WAY
async def test_a_job_from_start_to_end(site):
    began = int(time.time())
    name = site.dialect.awkward_name
    job_id = await site.start(f"pwd; {UNTIL_GO}; echo done; exit 3", name=name, seconds=300)
    running = await site.until(job_id, State.RUNNING)
    assert is_named(site, running, name)
    assert running.workdir == str(site.folder)
    assert running.user == site.cluster.host.account.user or Lack.OWNERS in site.dialect.lacks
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


@EVERY_WAY
async def test_logs_go_where_the_script_says_and_files_can_be_fetched(site, tmp_path):
    body = "echo out; echo err >&2; mkdir results; echo 7 >results/n\n"
    if Lack.LOG_FILES in site.dialect.lacks:
        job_id = await site.start(body, shared=False)
        job = await site.until(job_id, State.COMPLETED)
        assert job.exit_code == 0
        assert sorted((await site.log(job_id)).split()) == ["err", "out"]
        assert "err\n" in await site.log(job_id, stderr=True)
    else:
        job_id = await site.submit(f"#!/usr/bin/env bash\n{site.dialect.log_header}{body}")
        job = await site.until(job_id, State.COMPLETED)
        assert (job.name, job.exit_code) == ("job.sh", 0)
        assert job.stdout == f"{site.folder}/{site.dialect.log_name(job_id)}"
        assert (await site.log(job_id), await site.log(job_id, stderr=True)) == ("out\n", "err\n")
    results = path_in_workdir(site.cluster, job, "results")
    assert [entry.name for entry in await list_path(site.cluster, results)] == ["n"]
    await Download(site.cluster, [results], tmp_path / "out").run()
    assert files_under(tmp_path / "out") == {"results/n": b"7\n"}


@pytest.mark.long
async def test_cancel_ends_the_job_and_its_children_and_no_other(site):
    child, parent, other = unique_sleep(), unique_sleep(), unique_sleep()
    job_id, other_id = await site.start(f"{child} & {parent}"), await site.start(other)
    await eventually(lambda: all(map(is_running, (child, parent, other))))
    assert await site.cancel(job_id) == "cancelled"
    await eventually(lambda: not is_running(child) and not is_running(parent))
    assert [(await site.job(each)).state for each in (job_id, other_id)] == [State.CANCELLED, State.RUNNING]
    assert is_running(other)


@pytest.mark.long
async def test_cancelling_one_task_leaves_the_rest_of_its_array(site):
    tasks, (first, second, third, fourth, fifth) = site.tasks(5, cap=2)
    array = await site.start(f"touch began-${site.dialect.task_index}; {UNTIL_GO}", array=tasks)
    await eventually(lambda: len(list(site.folder.glob("began-*"))) == 2)
    for task in (first, second):
        await site.until(f"{array}_{task}", State.RUNNING)
    assert count_states((await describe(site.cluster, array)).records) == {State.RUNNING: 2, State.PENDING: 3}
    assert (await site.job(f"{array}_{fourth}")).state is State.PENDING
    if Lack.TASK_CHANGES in site.dialect.lacks:
        assert await is_refused(site, Change(Verb.CANCEL), f"{array}_{first}")
        (site.folder / "go").touch()
        await site.until(array, State.COMPLETED, timeout=60)
        assert len(list(site.folder.glob("began-*"))) == 5
        return
    assert [await site.cancel(f"{array}_{task}") for task in (fourth, first)] == ["cancelled", "cancelled"]
    (site.folder / "go").touch()
    await site.until(array, State.CANCELLED)
    states = [(await site.job(f"{array}_{task}")).state for task in (first, second, third, fifth)]
    assert states == [State.CANCELLED, State.COMPLETED, State.COMPLETED, State.COMPLETED]
    assert not (site.folder / f"began-{fourth}").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    "verb", [verb for verb in Verb if verb not in (Verb.CANCEL, Verb.DROP_DEPENDENCY, Verb.REMOVE)]
)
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
    tasks, (first, second) = site.tasks(2, cap=1)
    array = await site.start("touch began; exec sleep 600", array=tasks, seconds=300)
    await eventually((site.folder / "began").exists)
    await site.until(f"{array}_{first}", State.RUNNING)
    job_id = f"{array}_{second if verb in (Verb.HOLD, Verb.RELEASE) else first}"
    if verb not in site.cluster.scheduler.verbs:
        with pytest.raises(ActionFailed, match=f"cannot {verb} a job"):
            await site.act(change, job_id)
        assert not shows(await site.job(job_id)) or verb is Verb.RELEASE
        return
    if Lack.TASK_CHANGES in site.dialect.lacks:
        assert verb is Verb.RELEASE or await is_refused(site, change, job_id)
        job_id = array
    if verb is Verb.RELEASE:
        await site.act(Change(Verb.HOLD), job_id)
    assert await site.act(change, job_id) == [said]
    if verb is Verb.SIGNAL:
        await site.until(job_id, State.FAILED, State.CANCELLED)
    if verb is Verb.REQUEUE:
        # It runs until its processes have gone.
        await site.until(job_id, State.PENDING)
    assert shows(await site.job(job_id))


@pytest.mark.long
async def test_a_sweep_runs_each_combination_once_within_its_cap_with_the_laptop_closed(site):
    values = ["it's", '$(touch hacked) "a" \\ *\n-é']
    command = """
        echo + >>running; printf '%s|%s|%s' {text} "{seed}" '{text}' >{out}/got
        until [ "$(grep -c + running)" -ge 2 ]; do sleep 0.1; done
        echo - >>running; [ {seed} != 2 ]
    """
    sweep = {"max_running": 2, "parameters": {"text": values, "seed": [0, 1, 2]}}
    described = {
        "name": 'a "b" #c \\',
        "command": site.in_shared_folder(command),
        "resources": {"time": "2h"},
        "sweep": sweep,
    }
    array = await site.submit_described(described)
    await site.cluster.close()
    events = site.folder / "running"
    await eventually(lambda: events.exists() and events.read_text().count("-") == 6, timeout=60)
    marks = events.read_text().split()
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) == 2

    job = await site.until(array, State.FAILED)
    assert is_named(site, job, described["name"])
    assert job.time_limit == 7200
    assert count_states((await describe(site.cluster, array)).records) == {
        State.COMPLETED: 4,
        State.FAILED: 2,
    }
    if Lack.SHARED_FILES in site.dialect.lacks:
        await Download(site.cluster, [f"{site.folder}/out"], site.folder).run()
    got = [path.read_text() for path in sorted(site.folder.glob(f"out/*-{array}/*/got"))]
    assert got == [f"{text}|{seed}|{text}" for text in values for seed in (0, 1, 2)]
    assert not (site.folder / "hacked").exists()
    for task in (await describe(site.cluster, array)).records:
        (got,) = site.folder.glob(f"out/*-{array}/{task.id.partition('_')[2]}/got")
        assert got.read_text().split("|")[1] == dict(task.parameters)["seed"]
    tasks = (await describe(site.cluster, array)).records
    assert [(task.parameters, task.state is State.FAILED) for task in tasks] == [
        ((("text", text), ("seed", seed)), seed == "2") for text in values for seed in "012"
    ]


async def test_a_resource_is_granted_or_said_not_to_be(site):
    described = {"command": "true", "resources": {"gpus": 2, "cpus": 4, "memory": "1 GiB"}}
    job_id = await site.submit_described(described)
    phrases, said = site.dialect.not_granted, " ".join(site.warnings)
    deadline = time.monotonic() + 30
    # A request that no node can meet waits, and says for what.
    while (job := await site.job(job_id)).state is not State.COMPLETED:
        if job.state is State.PENDING and phrases and all(phrase in (job.note or "") for phrase in phrases):
            assert (job.gpus, job.cpus) == (2, 4)
            return
        assert time.monotonic() < deadline, job
        await asyncio.sleep(0.1)
    cpus = min(job.cpus, 4) if Lack.EXACT_SIZES in site.dialect.lacks else job.cpus
    assert (job.gpus, cpus) == (2, 4) or (phrases and all(phrase in said for phrase in phrases))


async def test_submits_at_once_get_different_ids(site):
    async with site.laptop.workspace() as second_laptop:
        other = type(site)(site.laptop, second_laptop.cluster("site"), site.folder, site.dialect)
        ids = await asyncio.gather(
            *(each.start("true", file=f"j{n}.sh") for n, each in enumerate([site, other] * 4))
        )
        assert len(set(ids)) == 8
        seen = await other.listed()
        site.submitted += other.submitted
        names = [seen[job_id].name for job_id in ids]
        if site.dialect.options:
            assert names == [f"j{n}.sh" for n in range(8)]
        else:
            assert [name.partition("-")[0] for name in names] == [f"j{n}" for n in range(8)]


async def test_what_does_not_exist_or_is_refused(site):
    for job_id in ("99999999", "99999999_1", "..", "-1", "x"):
        with pytest.raises(NotFound):
            await site.job(job_id)
    before = (await site.listed()).keys()
    for options in site.dialect.refused_options:
        with pytest.raises(SlurmtuiError, match=r"(?i)time|array"):
            await site.submit("true", *options, name="refused.sh")
    for resources in ({"time": "soon"}, {"array": "9-1"}):
        with pytest.raises(SlurmtuiError, match=r"(?i)time|array"):
            await site.submit_described({"name": "refused", "command": "true", "resources": resources})
    new = [job.name for job_id, job in (await site.listed()).items() if job_id not in before]
    assert not [name for name in new if name.startswith("refused")]


# Slurm counts in whole minutes, and checks twice a minute.
@pytest.mark.parametrize("site", kinds(slow=["slurm"], without=["gridengine over ssh"]), indirect=True)
async def test_the_time_limit_is_enforced(site):
    sleep = unique_sleep()
    job_id = await site.start(sleep, seconds=1)
    job = await site.until(job_id, State.TIMEOUT, timeout=150)
    assert job.elapsed >= job.time_limit
    await eventually(lambda: not is_running(sleep))
