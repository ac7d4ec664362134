"""A run is one row of the grid, through its reruns and over its clusters."""

import asyncio

import pytest

from tests.scenarios.submit.test_form import fill
from tests.support.runs import buggy_sweep, results

pytestmark = pytest.mark.long

SWEEP = """
name = "split"
command = "sleep 300 # {seed}"
[sweep]
max_running = 2
[sweep.parameters]
seed = [0, 1, 2, 3, 4, 5]
"""


async def test_from_a_sweep_with_a_bug_to_the_winners_checkpoint_by_keys(sandbox, laptop):
    job, rewrite = buggy_sweep(laptop.configure("alpha"))
    async with laptop.app((80, 24)) as user:
        await user.see("● alpha")
        await user.press("s")
        await user.see("Submit a job")
        await fill(user, "what", str(job))
        await user.see("In ~/", "A sweep of 40 tasks")
        await user.press("enter")
        await user.see_row("▌", "×40", "tune", "Failed", "14 failed, 26 done", timeout=90)
        array = user.cursor_row.partition("×")[0].split()[-1]
        await user.see("ValueError: bad shape")
        await user.press("R")
        await user.see("Only the 14 failed tasks", "In ~/")
        rewrite()
        await user.press("n", "R")
        await user.see("Only the 14 failed tasks", "New, as it is now", "changed train.sh")
        await user.press("y")
        await user.see_no("Only the 14 failed tasks")

    async with laptop.app() as user:
        await user.see_row(f"{array} ×40", "Done", "40 done, 14 rerun", timeout=90)
        await user.until(lambda: len(results(laptop, "score")) == 40)
        await user.go_to(f"alpha:{array}")
        await user.press("R")
        await user.see("All 40 tasks", f"Nothing failed in alpha:{array}")
        await user.press("n", "m", ">")
        await user.see("1 width=8 0.27 ± 0 0.27 ± 0 2", "2 width=9")
        await user.press("b")
        await user.see("best values", "1 width=4")
        await user.press("j", "enter")
        await user.see_row("▌", "width=8 seed=0", "Done", "rerun")
        assert f" {array}_14" not in user.screen
        await user.press("d")
        await user.see("Download the output of", "/out/tune-", "in 2 files")
        await user.press("y")
        await user.until(lambda: results(laptop, "model.ckpt") == ["weights 8 0"])
        await user.press("+", "down")
        await user.see_row("▌", f"↳ {array}_14", "Failed")
        await user.press("l")
        await user.see("step=1 loss=1.59 ValueError: bad shape")


async def test_a_part_that_ended_before_the_window_counts_by_its_stored_records(sandbox, laptop):
    script = "[ -e tried ] && sleep 300; [ $SLURM_ARRAY_TASK_ID = 0 ] || ! touch tried"
    array = sandbox.sbatch("alpha", script, "--array=0-1%1", "-J", "early", cwd=sandbox.folder("early"))
    sandbox.wait_accounted("alpha", f"{array}_1", "FAILED")
    witness = sandbox.sbatch("alpha", "true", "-J", "witness")
    sandbox.wait_accounted("alpha", witness, "COMPLETED")
    async with laptop.configure("alpha").app() as user:
        await user.see("witness")
        await user.go_to(f"alpha:{array}")
        await user.press("R")
        await user.see("Only the")
        await user.press("y")
        await user.see_row(f"{array} ×2", "1 running, 1 done")
        await asyncio.to_thread(sandbox.wait_forgotten, "alpha", witness)
        await user.press("W")
        await user.type("1s")
        await user.press("enter", "r")
        await user.see_no("witness")
        await user.see_row(f"{array} ×2", "1 running, 1 done")
        await user.go_to(f"alpha:{array}")
        await user.press("+")
        await user.see_row(f"↳ {array}_1", "Failed")


async def test_a_sweep_on_two_clusters_is_one_row_for_every_key(sandbox, laptop):
    laptop.configure("alpha", "beta")
    refs = laptop.run("submit", "-c", "alpha", "-c", "beta", laptop.file("job.toml", SWEEP)).stdout.split()
    async with laptop.configure("alpha").app() as user:
        await user.see_row("×6", "3 unknown", f"{refs[1]} is not listed")
        await user.press("c")
        await user.see(f"Cancel {refs[0]}", f"left as it is: {refs[1]} is not listed")
    async with laptop.configure("alpha", "beta").app() as user:
        await user.see_row("alpha+beta", "×6", "split", "2 running, 4 pending")
        for key, then in (("d", f"Download the folder of {refs[0]}"), ("D", f"Pull when {refs[0]} ends")):
            await user.press(key)
            await user.see("which job", *refs)
            await user.press("end", "enter")
            await user.see(then)
            await user.press("escape")
        await user.press("f")
        await user.see("Open the folder of which job?")
        await user.press("escape")
        await user.press("c")
        await user.see("Cancel 2 jobs (6 tasks in all)?", *refs)
        await user.press("y")
        await user.see_row("×6", "Cancelled", "6 cancelled")
        await user.press("R")
        await user.see("Only the 6 cancelled tasks")
        await user.press("a")
        await user.see("All 6 tasks")
        await user.press("y")
        await user.see_row("×6", "split", "2 running, 4 pending, 6 rerun")
