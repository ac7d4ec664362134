"""What must hold on every release of Slurm, although they differ underneath."""

from collections import Counter
from functools import partial

import pytest

from slurmtui.model.explanation import cause_in
from slurmtui.model.job import State
from slurmtui.model.job_id import parent_id_of
from slurmtui.services.jobs.lookup import describe
from tests.integration.slurm.rig import by_id, connected, once_listed
from tests.sandbox import Sandbox
from tests.support.driver import eventually

TWO_PARTS = "#!/bin/sh\n#SBATCH -n1 -w alpha-1\n#SBATCH hetjob\n#SBATCH -n1\nsleep 600\n"
EVERY_TOKEN = "log-%A-%a-%3b-%b-%j-%J-%N-%n-%r-%3r-%S-%s-%t-%u-%x-%%"


def states(jobs, parent_id):
    counts = Counter()
    for job in jobs:
        if parent_id_of(job.id) == parent_id:
            counts[job.state] += job.task_count
    return counts


async def everywhere(site, parent_id):
    """How many of its tasks are in each state, which `jobs` and `info` must agree on."""
    listed = states((await site.listed()).values(), parent_id)
    assert states((await describe(site.cluster, parent_id)).records, parent_id) == listed
    return listed


async def test_a_task_that_is_held_released_and_cancelled_counts_once(sandbox, site):
    array = sandbox.sbatch("alpha", "true", "--array=0-5", "--begin=now+1hour")
    sandbox.run("alpha", "scontrol", "uhold", f"{array}_2")
    assert await everywhere(site, array) == {State.PENDING: 6}
    sandbox.run("alpha", "scontrol", "release", f"{array}_2")
    await once_listed(partial(site.slurm.look_up_history, [array]), f"{array}_2")
    assert await everywhere(site, array) == {State.PENDING: 6}
    # Cancelled in this way, the other five are listed under the array's bare id.
    sandbox.run("alpha", "scancel", f"--user={sandbox.user.name}")
    assert await everywhere(site, array) == {State.CANCELLED: 6}


@pytest.mark.long
async def test_tasks_that_are_requeued_while_others_wait_count_once(sandbox, site):
    script = "[ $SLURM_ARRAY_TASK_ID = 0 ] && exit 1; sleep 600"
    array = sandbox.sbatch("alpha", script, "--array=0-5%1", cwd=site.folder)
    await site.until(f"{array}_1", State.RUNNING)
    async with site.laptop.app() as app:

        async def until_it_has(counts):
            def shown():
                return states(app.app.view._table._entered.get("site", ()), array)

            await app.press("r")
            await eventually(lambda: shown() == counts, shown)
            assert await everywhere(site, array) == counts

        await until_it_has({State.FAILED: 1, State.RUNNING: 1, State.PENDING: 4})
        sandbox.run("alpha", "scontrol", "uhold", f"{array}_[2-5]")
        sandbox.run("alpha", "scontrol", "requeuehold", f"{array}_[0-1]")
        await eventually(lambda: sandbox.state("alpha", f"{array}_1") in ("PENDING", "REQUEUE_HOLD"))
        await until_it_has({State.PENDING: 6})


@pytest.mark.long
async def test_a_heterogeneous_job_that_never_starts_has_only_its_parts(sandbox, site):
    sandbox.wait_for("alpha", sandbox.sbatch("alpha", "sleep 600", "--exclusive", "-w", "alpha-1"), "RUNNING")
    whole = sandbox.sbatch("alpha", TWO_PARTS, "--job-name=two parts", cwd=site.folder)

    async def parts():
        listed = await site.listed()
        return {job.id: job.state for job in listed.values() if job.workdir == str(site.folder)}

    sandbox.wait_accounted("alpha", whole, "PENDING")
    assert await parts() == {f"{whole}+0": State.PENDING, f"{whole}+1": State.PENDING}
    assert await everywhere(site, whole) == {State.PENDING: 2}
    sandbox.run("alpha", "scancel", whole)
    sandbox.wait_forgotten("alpha", whole)
    # The second time, from what the first has stored.
    for _ in range(2):
        assert await parts() == {f"{whole}+0": State.CANCELLED, f"{whole}+1": State.CANCELLED}


async def test_the_first_listing_has_a_stopped_job_and_its_log_names_no_cause(sandbox, site):
    job_id = sandbox.sbatch("alpha", "touch on; exec sleep 600", "-o", "log", cwd=site.folder)
    await eventually((site.folder / "on").exists)
    sandbox.run("alpha", "scancel", "--full", "--signal=STOP", job_id)
    await eventually(lambda: "STOPPED" in sandbox.run("alpha", "squeue", "-j", job_id, "-o", "%T"))
    assert by_id(await site.slurm.list_jobs())[job_id].state is State.SUSPENDED
    sandbox.run("alpha", "scancel", job_id)
    log = await eventually(lambda: (site.folder / "log").read_text())
    assert "error: *** JOB" in log
    assert cause_in(log.splitlines()) is None


@pytest.mark.long
async def test_a_log_is_where_slurm_puts_it_in_each_run(sandbox, site):
    script = 'echo $SLURM_RESTART_COUNT; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    options = ("--array=17", "-J", "run", "-o", EVERY_TOKEN, "-e", r"err\\or\%j")
    task = f"{sandbox.sbatch('alpha', script, *options, cwd=site.folder)}_17"
    await eventually(lambda: len(list(site.folder.iterdir())) == 2)
    first = by_id(await site.slurm.list_jobs())[task]
    assert {first.stdout, first.stderr} == set(map(str, site.folder.iterdir()))
    sandbox.run("alpha", "scontrol", "requeue", task)
    sandbox.start_requeued("alpha", task)
    await site.until(task, State.COMPLETED)
    assert await site.log(task) == "1\n"
    past = await once_listed(partial(site.slurm.look_up_history, [task]), task, lambda job: job.has_ended)
    if past.stdout_pattern:
        assert (await site.slurm.locate_log(past))[0].path == (await site.job(task)).stdout


@pytest.mark.long
@pytest.mark.usefixtures("sandbox")
async def test_gpus_are_counted_where_accounting_has_none(tmp_path):
    requests = {
        "": None,
        "--gres=gpu": 1,
        "--gres=gpu:a100:2 -N2": 4,
        "--gpus=a100:3": 3,
        "--gpus-per-node=3 -N2": 6,
        "--gpus-per-task=2 -n2": 4,
    }
    with Sandbox(min_job_age=2, slurm_conf="AccountingStorageTRES=cpu\n") as own:
        gpus = {own.sbatch("alpha", "true", "--hold", *each.split()): n for each, n in requests.items()}
        async with connected(own, tmp_path) as site:
            assert {job.id: job.gpus for job in (await site.listed()).values()} == gpus
            own.run("alpha", "scontrol", "release", ",".join(gpus))
            for job_id in gpus:
                await site.until(job_id, State.COMPLETED)
            for job_id in gpus:
                own.wait_forgotten("alpha", job_id)
            assert "gpu" not in own.run("alpha", "sacct", "-nXP", "-o", "AllocTRES")
            assert {job.id: job.gpus for job in (await site.listed()).values()} == gpus
            assert {job_id: (await site.job(job_id)).gpus for job_id in gpus} == gpus
