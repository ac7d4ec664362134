"""One job file from a local folder to a ranking, on Slurm and on Google Cloud, and the app on the latter."""

import re
from contextlib import ExitStack

import pytest

from slurmtui import Client
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.twins import files_under

pytestmark = pytest.mark.long

TRAIN = """\
lr=$1 seed=$2 out=$3
[ -e "$out/checkpoint" ] && echo resumed || {
  echo 1 >"$out/checkpoint"
  # On a VM, this task runs until it is preempted.
  [ "$lr $seed ${SLURM_JOB_ID:-vm}" != "1 2 vm" ] || { echo step 1 loss 9; sleep 600; }
}
echo "step 2 loss 0.$lr$seed" | tee "$out/model"
"""
JOB = """\
command = "sh train.sh {lr} {seed} {out}"
code.path = "code"
resources = { time = "5m", spot = true }
sweep = { max_running = 3, parameters = { lr = [3, 1], seed = [0, 1, 2] } }
results.pull = ["{out}/model"]
"""


def test_one_job_file_gives_the_same_results_and_ranking_on_both_with_a_task_preempted(cloud, laptop):
    laptop.configure("alpha", cloud=cloud.settings)
    (laptop.folder / "code").mkdir()
    laptop.file("code/train.sh", TRAIN)
    file, outcomes = laptop.file("tune.toml", JOB), []
    with ExitStack() as stack:
        names = ("alpha", "cloud")
        running = [
            stack.enter_context(laptop.start("submit", "-c", name, file, "--yes", "--follow"))
            for name in names
        ]
        wait_until(lambda: any(name.endswith("/5/checkpoint") for name in cloud.storage.files()), 90)
        cloud.batch.preempt(*cloud.batch.jobs, 5)
        for process in running:
            printed, said = (text.decode() for text in process.communicate(timeout=120))
            assert process.returncode == 0, said
            ref = printed.split()[0]
            pulled = files_under(laptop.downloads / ref.replace(":", "-"))
            assert pulled.pop("tasks.json").count(b"COMPLETED") == 6
            ranking = laptop.json("metrics", ref, "--rank", "loss")
            outcomes.append((pulled, [(row["parameters"], round(row["value"], 6)) for row in ranking]))
    assert outcomes[0] == outcomes[1]
    assert pulled["5/model"] == b"step 2 loss 0.12\n" and len(pulled) == 6
    assert [value for _, value in outcomes[1][1]] == [0.11, 0.31]
    assert "resumed" in laptop.run("logs", f"{ref}_5").stdout
    assert laptop.json("info", f"{ref}_5")["restarts"] == 1


def test_a_sweep_is_split_over_slurm_and_the_cloud_and_pulled_and_ranked_from_python(cloud, laptop):
    laptop.configure("alpha", cloud=cloud.settings)
    sweep = {"name": "split", "command": "echo step 1 loss 0.{n} | tee {out}/n"}
    sweep |= {"sweep": {"parameters": {"n": [4, 3, 2, 1]}}, "results": {"pull": ["{out}"]}}
    with Client(config=laptop.config) as client:
        job = client.submit(sweep, cluster=["alpha", "cloud"], allow_cost=True)
        pulled = files_under(job.pull(timeout=90).folder)
        assert [pulled[f"{task}/n"][-2:] for task in range(4)] == [b"4\n", b"3\n", b"2\n", b"1\n"]
        assert [row["value"] for row in job.ranking("loss")] == [0.1, 0.2, 0.3, 0.4]
    assert [each.message.task_groups[0].task_count for each in cloud.batch.jobs.values()] == [2]


async def test_submit_watch_browse_cancel_and_rerun_by_key(cloud, cloud_user):
    command = "echo 7 >result; while :; do echo step $((n += 1)) loss 0.$((999 - n)); sleep 0.2; done"
    file = cloud_user.job_file(command, "ticking", resources={"spot": True, "disk": "80G"})
    async with cloud_user.app() as user:
        await user.see("● cloud")
        await user.press("s")
        await user.see("Submit a job", "a new folder")
        await user.type(str(file))
        await user.see("--disk=80G")
        for answer in "ny":
            await user.press("enter")
            await user.see("This costs money", "Spot e2-standard-2", "(the default)", "At most 4 VM-hours")
            assert not cloud.batch.jobs
            await user.press(answer)
            await user.see_no("This costs money")
        await user.see_row("ticking", "Running")

        def last_step():
            return max(map(int, re.findall(r"step ([0-9]+) loss", user.screen)), default=0)

        first = await user.until(last_step, "the log")
        await user.until(lambda: last_step() > first, "the log to grow")
        await user.press("m")
        await user.see("by step")
        await user.press("escape", "f")
        await user.see("result", ".out")
        await user.press("escape", "c")
        await user.see("Cancel cloud:ticking-")
        await user.press("y")
        await user.see_row("ticking", "Cancelled")
        await user.press("R")
        await user.see('"ticking"', "y Submit")
        await user.press("y")
        await user.see("This costs money")
        await user.press("y")
        await eventually(lambda: len(cloud.batch.jobs) == 2)
        await user.see_row("ticking", "Running")
