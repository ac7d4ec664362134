"""What each change does on real Slurm, and to which jobs."""

import pytest

from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.job_id import count_tasks
from tests.integration.slurm.rig import by_id, connected, requests
from tests.sandbox import slurm_release
from tests.support.driver import eventually

CANCEL, HOLD, RELEASE, REQUEUE = (
    Change(verb) for verb in (Verb.CANCEL, Verb.HOLD, Verb.RELEASE, Verb.REQUEUE)
)
USR1 = Change(Verb.SIGNAL, signal="USR1")
LATER = "--begin=now+1day"
TWO_PARTS = "#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1\nsleep 600\n"


def tasks(sandbox, array, field="%r"):
    """The state that Slurm itself gives each task that is active."""
    lines = sandbox.run("alpha", "squeue", "-hr", "-j", array, "-o", f"%K {field}").splitlines()
    return {int(index): value for index, value in map(str.split, lines)}


def held(sandbox, array):
    return {index for index, reason in tasks(sandbox, array).items() if reason == "JobHeldUser"}


async def test_holding_some_tasks_leaves_the_others(sandbox, tmp_path):
    array = sandbox.sbatch("alpha", "true", "--array=1-9%2", LATER)
    async with connected(sandbox, tmp_path) as site:
        assert await site.act(HOLD, f"{array}_2", f"{array}_[5-9:2]") == ["held", "held"]
        assert held(sandbox, array) == {2, 5, 7, 9}
        listed = by_id(await site.slurm.list_jobs())
        if slurm_release() >= (23, 2):
            assert listed[f"{array}_[1-9]"].note == "some of these tasks are held"
        else:
            assert {each for each in listed if listed[each].held} == {f"{array}_{n}" for n in (2, 5, 7, 9)}
        assert await site.act(RELEASE, array) == ["released"]
        assert held(sandbox, array) == set()


@pytest.mark.long
async def test_the_task_that_has_its_arrays_number_is_only_a_task(sandbox, site):
    script = 'trap "touch got-$SLURM_ARRAY_TASK_ID" USR1; touch on-$SLURM_ARRAY_TASK_ID\n'
    array = await site.submit(script + "while :; do sleep 0.1; done", "--array=1-3", "--time=9")
    await eventually(lambda: len(list(site.folder.glob("on-*"))) == 3)
    last = f"{array}_3"
    assert (await site.job(last)).raw_id == array
    assert await site.act(USR1, last) == ["was sent SIGUSR1"]
    await eventually((site.folder / "got-3").exists)
    await site.act(Change(Verb.SET_TIME_LIMIT, time_limit=250), last)
    assert tasks(sandbox, array, "%l") == {1: "9:00", 2: "9:00", 3: "5:00"}
    assert await site.act(REQUEUE, last) == ["requeued"]
    await site.until(last, State.PENDING)
    assert await site.act(HOLD, last) == ["held"]
    assert tasks(sandbox, array, "%T") == {1: "RUNNING", 2: "RUNNING", 3: "PENDING"}
    assert await site.cancel(last) == "cancelled"
    assert tasks(sandbox, array, "%T") == {1: "RUNNING", 2: "RUNNING"}
    assert [path.name for path in site.folder.glob("got-*")] == ["got-3"]


async def test_a_signal_reaches_script_and_step_and_spares_tasks_that_wait(sandbox, site):
    loop = "while :; do sleep 0.1; done"
    step = f"""srun sh -c 'trap "touch step" USR1; touch ready; {loop}'"""
    array = await site.submit(f'trap "touch script" USR1\n{step} &\n{loop}', "--array=1-4%1")
    await eventually((site.folder / "ready").exists)
    assert await site.act(USR1, array) == ["was sent SIGUSR1"]
    await eventually(lambda: (site.folder / "script").exists() and (site.folder / "step").exists())
    refused = await site.slurm.change(Change(Verb.SIGNAL, signal="KILL"), [f"{array}_3"])
    assert refused == {f"{array}_3": "Slurm sends no signal to a job that is PENDING"}
    assert {2, 3, 4} <= tasks(sandbox, array).keys()


@pytest.mark.long
async def test_each_task_gets_a_signal_once_while_others_wait(sandbox, site):
    script = 'trap "echo x >>got-$SLURM_ARRAY_TASK_ID" USR1; touch on-$SLURM_ARRAY_TASK_ID\n'
    array = await site.submit(script + "while :; do sleep 0.5; done", "--array=1-20%12")
    await eventually(lambda: len(list(site.folder.glob("on-*"))) == 12)
    before = requests(sandbox)
    assert await site.act(USR1, array) == ["was sent SIGUSR1"]
    await eventually(lambda: [path.read_text() for path in site.folder.glob("got-*")] == ["x\n"] * 12)
    assert (requests(sandbox) - before)["REQUEST_KILL_JOB"] == 12
    assert "scancel" not in sandbox.run("alpha", "ps", "-u", sandbox.user.name, "-o", "comm").split()


@pytest.mark.long
async def test_a_stopped_job_can_be_continued_and_a_suspended_one_takes_no_signal(sandbox, site):
    job_id = await site.submit("touch on; sleep 600")
    await eventually((site.folder / "on").exists)
    for signal, state in (("STOP", State.SUSPENDED), ("CONT", State.RUNNING)):
        assert await site.act(Change(Verb.SIGNAL, signal=signal), job_id) == [f"was sent SIG{signal}"]
        await eventually(lambda: sandbox.state("alpha", job_id) != "SIGNALING")
        await site.until(job_id, state)
    sandbox.clusters["alpha"].admin("scontrol", "suspend", job_id)
    assert await site.act(USR1, job_id) == ["was refused: Slurm sends no signal to a job that is SUSPENDED"]


async def test_each_refusal_has_its_reason_and_stops_no_other_job(sandbox, site):
    mine, locked = (sandbox.sbatch("alpha", "true", "--hold") for _ in range(2))
    array = sandbox.sbatch("alpha", "true", "--hold", "--array=1-4")
    foreign = sandbox.sbatch("alpha", "true", "--hold", "--array=1-2", user=sandbox.other_user)
    sandbox.clusters["alpha"].admin("scontrol", "hold", f"{locked},{array}_2")
    asked = [locked, mine, f"{array}_1", f"{array}_2", f"{array}_3", f"{foreign}_1"]
    said = dict(zip(asked, await site.act(RELEASE, *asked), strict=True))
    assert [each for each in asked if said[each] == "released"] == [mine, f"{array}_1", f"{array}_3"]
    assert all("only its owner can release it" in said[each] for each in (locked, asked[3], asked[5]))
    refused = await site.slurm.change(CANCEL, [f"{foreign}_2", "99999999", "--me", f"{array}_[9-1]", locked])
    assert refused == {f"{foreign}_2": "Access/permission denied", "--me": "it is not a Slurm job id"}
    assert (sandbox.state("alpha", locked), held(sandbox, array)) == ("CANCELLED", {4})


@pytest.mark.long
async def test_what_slurm_will_not_do_to_a_running_job(site):
    job_id = await site.submit("sleep 600", "--time=5", "--no-requeue")
    await site.until(job_id, State.RUNNING)
    assert (
        "administrator raise it" in (await site.act(Change(Verb.SET_TIME_LIMIT, time_limit=600), job_id))[0]
    )
    assert "not requeueable" in (await site.act(REQUEUE, job_id))[0]
    assert await site.act(HOLD, job_id) == ["is not pending"]
    assert "submitted again" in (await site.slurm.change(REQUEUE, ["99999999"]))["99999999"]


@pytest.mark.long
async def test_an_array_with_tasks_in_every_state(sandbox, site):
    array = await site.submit("[ $SLURM_ARRAY_TASK_ID = 1 ] || sleep 600", "--array=1-4%1", "--time=9")
    await site.until(f"{array}_2", State.RUNNING)
    limit = Change(Verb.SET_TIME_LIMIT, time_limit=300)
    assert await site.act(limit, array) == ["now has a time limit of 5:00"]
    assert await site.act(HOLD, array) == ["held"]
    assert await site.act(RELEASE, array) == ["released"]
    assert await site.act(REQUEUE, array) == ["requeued"]
    assert tasks(sandbox, array).keys() == {2, 3, 4}


@pytest.mark.long
async def test_a_heterogeneous_job(sandbox, site):
    whole = sandbox.sbatch("alpha", TWO_PARTS, "--hold", cwd=site.folder)
    first, second = f"{whole}+0", f"{whole}+1"
    assert by_id(await site.slurm.describe(whole)).keys() == {first, second}
    assert by_id(await site.slurm.describe(second)).keys() == {second}
    assert (await site.cancel(second)).startswith("was refused")
    assert await site.act(RELEASE, whole) == ["released"]
    await site.until(second, State.RUNNING, timeout=60)
    assert "requeued whole" in (await site.act(REQUEUE, second))[0]
    assert await site.act(Change(Verb.SIGNAL, signal="CONT"), second) == ["was sent SIGCONT"]
    assert await site.act(CANCEL, first, second) == ["cancelled", "cancelled"]


@pytest.mark.long
async def test_thousands_of_tasks_take_one_request(sandbox, site):
    array = sandbox.sbatch("alpha", "true", "--array=0-9999", "--hold")
    odd = [f"{array}_{index}" for index in range(1, 10000, 2)]
    before = requests(sandbox)
    assert await site.slurm.change(CANCEL, odd) == {}
    assert (requests(sandbox) - before)["REQUEST_KILL_JOB"] == 1
    assert (await site.slurm.describe(*odd)).jobs == []
    (rest,) = (await site.slurm.describe(*(f"{array}_{index}" for index in range(0, 10000, 2)))).jobs
    assert count_tasks(rest.id) == 5000
    assert await site.cancel(rest.id) == "cancelled"


async def test_thousands_of_ids_are_asked_for_in_a_few_calls(sandbox, site):
    job_id = sandbox.sbatch("alpha", "true", "--hold")
    unknown = [str(number) for number in range(50_000_000, 50_005_000)]
    assert by_id(await site.slurm.describe(*unknown, job_id)).keys() == {job_id}
    assert by_id(await site.slurm.look_up_history(unknown)) == {}
    assert len([text for text in site.commands() if text.startswith(("sacct", "squeue"))]) <= 13
