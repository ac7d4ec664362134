"""Which tasks of an array a requeue runs again."""

import pytest

from slurmtui.model.change import Change, Verb
from slurmtui.services.jobs.actions import act
from slurmtui.services.jobs.lookup import find_job

SCRIPT = 'until [ -e "end-$SLURM_ARRAY_TASK_ID" ]; do sleep 0.1; done'


@pytest.fixture
def folder(sandbox):
    return sandbox.folder("requeue")


@pytest.fixture
def array(sandbox, folder):
    """Task 0 has finished, and 1 and 2 run."""
    (folder / "end-0").touch()
    array = sandbox.sbatch("alpha", SCRIPT, "--array=0-2", "--job-name=thrice", cwd=folder)
    for index, state in enumerate(("COMPLETED", "RUNNING", "RUNNING")):
        sandbox.wait_for("alpha", f"{array}_{index}", state)
    return array


def requeued(sandbox, array):
    lines = sandbox.run("alpha", "squeue", "-hr", "-t", "all", "-j", array, "-O", "ArrayTaskID,RestartCnt")
    return {int(index) for index, count in map(str.split, lines.splitlines()) if count != "0"}


@pytest.mark.long
def test_finished_tasks_run_again_only_when_named(sandbox, laptop, array):
    question = laptop.run("requeue", f"alpha:{array}", code=2).stderr
    assert "(2 tasks)" in question and "overwrites" not in question
    assert laptop.run("requeue", f"alpha:{array}", "--yes").stdout == f"alpha:{array} requeued\n"
    assert requeued(sandbox, array) == {1, 2}
    question = laptop.run("requeue", f"alpha:{array}_[0-1]", code=2).stderr
    assert "runs 1 finished task again, and overwrites its log" in question
    assert f"{array}_0 requeued" in laptop.run("requeue", f"alpha:{array}_[0-1]", "--yes").stdout
    assert requeued(sandbox, array) == {0, 1, 2}


async def test_a_task_that_finishes_after_the_question_is_left_alone(sandbox, laptop, folder, array):
    async with laptop.workspace() as workspace:
        task = await find_job(workspace, f"alpha:{array}_1")
        (folder / "end-1").touch()
        sandbox.wait_for("alpha", f"{array}_1", "COMPLETED")
        (outcome,) = await act(task.cluster, Change(Verb.REQUEUE), [task.summary])
        assert outcome.message.startswith("had already finished (COMPLETED)")
        # As for one that finishes after the last look.
        assert await task.cluster.scheduler.change(Change(Verb.REQUEUE), [task.job_id]) == {}
    assert requeued(sandbox, array) == set()


@pytest.mark.long
async def test_a_filter_names_no_finished_task_and_the_cursor_does(sandbox, laptop, array):
    async with laptop.app() as user:
        await user.go_to(f"alpha:{array}")
        await user.press("slash")
        await user.type(f"id:{array} -id:{array}_2")
        await user.press("enter", "asterisk", "Q")
        await user.see(f"Requeue alpha:{array}_1", f"Skipped: alpha:{array}_0 had already finished")
        await user.press("n", "escape", "right")
        await user.go_to(f"alpha:{array}_0")
        await user.press("Q")
        await user.see(f"Requeue alpha:{array}_0", "overwrites its log")
        await user.press("n", "space", "Q")
        await user.see(f"Requeue alpha:{array}_0", "overwrites its log")
        await user.press("y")
        await user.see(f"alpha:{array}_0 requeued")
    assert requeued(sandbox, array) == {0}
