"""A run is one row of the grid, through its reruns and over its clusters."""

import asyncio

import pytest

pytestmark = pytest.mark.long

SWEEP = """
name = "split"
command = "sleep 300 # {seed}"
[sweep]
max_running = 2
[sweep.parameters]
seed = [0, 1, 2, 3, 4, 5]
"""


async def test_rerun_tasks_join_their_row_and_earlier_logs_are_a_key_away(sandbox, laptop):
    folder = sandbox.folder("flaky")
    script = "n=$SLURM_ARRAY_TASK_ID; [ $n = 0 -o -e tried-$n ] && echo fine || ! echo bug | tee tried-$n"
    array = sandbox.sbatch("alpha", script, "--array=0-2", "-J", "flaky", cwd=folder)
    for task, state in enumerate(("COMPLETED", "FAILED", "FAILED")):
        sandbox.wait_accounted("alpha", f"{array}_{task}", state)
    async with laptop.configure("alpha").app() as user:
        await user.see_row(f"{array} ×3", "Failed", "2 failed, 1 done")
        await user.go_to(f"alpha:{array}")
        await user.press("R")
        await user.see("Only the 2 failed tasks")
        await user.press("y")
        await user.see_row(f"{array} ×3", "Done", "3 done, 2 rerun")
        assert user.screen.count(" flaky ") == 1
        await user.press("right", "down", "down")
        await user.see("fine")
        assert "rerun" in user.cursor_row and f"{array}_1" not in user.screen
        await user.press("A", "down")
        await user.see_row("▌", f"↳ {array}_1", "Failed")
        await user.see("bug")
    assert len({job["run"] for job in laptop.json("jobs") if job["name"] == "flaky"}) == 1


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
        await user.press("A")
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
