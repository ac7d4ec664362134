"""A run is one row of the grid, through its reruns and over its clusters."""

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


async def test_a_sweep_on_two_clusters_is_one_row_for_every_key(sandbox, laptop):
    laptop.configure("alpha", "beta")
    refs = laptop.run("submit", "-c", "alpha", "-c", "beta", laptop.file("job.toml", SWEEP)).stdout.split()
    async with laptop.configure("alpha").app() as user:
        await user.see_row("×6", "3 unknown", f"{refs[1]} is not listed")
        await user.press("c")
        await user.see(f"Cancel {refs[0]}", f"left as it is: {refs[1]} is not listed")
    async with laptop.configure("alpha", "beta").app() as user:
        await user.see_row("alpha+beta", "×6", "split", "2 running, 4 pending")
        await user.press("c")
        await user.see("Cancel 2 jobs (6 tasks in all)?", *refs)
        await user.press("y")
        await user.see_row("×6", "Cancelled", "6 cancelled")
