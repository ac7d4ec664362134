"""Folding, filtering, sorting, marking and changing jobs, by key, against real Slurm."""

import asyncio
import base64
import re

import pytest

from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.terminal import Terminal

SWEEP = '[ "$SLURM_ARRAY_TASK_ID" != 1 ] || exit 1; echo "task $SLURM_ARRAY_TASK_ID"; sleep 300'


def queue(sandbox, field="%T", cluster="alpha"):
    lines = sandbox.run(cluster, "squeue", "-hr", "-o", f"%i {field}").splitlines()
    return dict(line.split(" ", 1) for line in lines)


async def show_only(user, text):
    await user.press("slash")
    await user.type(text)
    await user.press("enter")


@pytest.fixture
def sweep(sandbox):
    array = sandbox.sbatch("alpha", SWEEP, "-J", "lr-sweep", "--array=1-9%2", cwd=sandbox.folder("sweep"))
    sandbox.wait_for("alpha", f"{array}_3", "RUNNING")
    return array


async def test_an_array_folds_and_one_task_is_cancelled_alone(sandbox, laptop, sweep):
    async with laptop.app() as user:
        await user.go_to(f"alpha:{sweep}")
        await user.see(f"▸ alpha {sweep} ×9 lr-sweep ● Running", "1 failed, 2 running, 6 pending", "task 2")
        assert f"{sweep}_3" not in user.screen
        await user.press("enter", "j", "j", "j")
        await user.see("▾ alpha", f"{sweep}_[4-9%2]", "task 3")
        await user.press("c")
        await user.see(f'Cancel alpha:{sweep}_3 "lr-sweep" (running)?')
        await user.press("y")
        await user.see(f"alpha:{sweep}_3 cancelled")
        await user.see_row(f"{sweep}_3", "Cancelled")
        assert f"{sweep}_3" in user.cursor_row
        assert sorted(queue(sandbox)) == [f"{sweep}_{task}" for task in (2, 4, 5, 6, 7, 8, 9)]

        await user.press("left", "c")
        await user.see(f'Cancel alpha:{sweep} "lr-sweep" (7 tasks)?')
        await user.press("y")
        await user.see(f"alpha:{sweep} cancelled")
    assert queue(sandbox) == {}


@pytest.mark.long
async def test_the_filter_counts_as_it_is_typed_and_agrees_with_the_command(sandbox, laptop, sweep):
    other = sandbox.sbatch("beta", "sleep 300", "-J", "lr-other", "--hold")
    text = f"lr- state:failed cluster:alpha id:{sweep}"
    async with laptop.app() as user:
        await user.see("lr-sweep", "lr-other")
        await user.press("slash")
        await user.type(f"id:{other} lr-o")
        await user.see_no("lr-sweep")
        await user.see(" 1 of ")
        await user.type(" stat:")
        await user.see("Did you mean state:?")
        await user.press("escape")
        await show_only(user, text)
        await user.see(f"{sweep} ×1", "1 failed, of 9", " 1 of ")
        await user.press("escape", "a")
        await user.see("active: 9 of", "lr-other")
        await user.press("a")
        await user.see("failed: ")
        await user.see_no("lr-other")
        await user.press("a")
        await user.see("lr-other")
        await show_only(user, "nothing-like-it")
        await user.see("No job matches")
    assert [job["id"] for job in laptop.json("jobs", "--filter", text)] == [f"{sweep}_1"]
    assert "state:" in laptop.run("jobs", "--filter", "stat:failed", code=2).stderr


@pytest.mark.long
async def test_info_does_not_pass_off_the_matching_tasks_as_their_array(sandbox, laptop, sweep):
    async with laptop.app((80, 24)) as user:
        await show_only(user, f"id:{sweep} state:failed")
        await user.see(f"{sweep} ×1")
        await user.press("i")
        await user.see("Only matching tasks are below. All tasks: 6 pending, 2 running, 1 failed", "FAILED")
        sandbox.run("alpha", "scancel", f"{sweep}_2")
        await user.press("r")
        await user.see("1 failed, 1 cancelled")
        await user.press("escape", "escape")
        await user.see(f"{sweep} ×9", "RUNNING")
        assert "Only matching tasks" not in user.screen


@pytest.mark.long
async def test_marked_jobs_on_two_clusters_are_cancelled_and_each_is_reported(sandbox, laptop, sweep):
    folder = sandbox.folder("marked")
    ending = sandbox.sbatch("alpha", "until [ -e go ]; do sleep 0.1; done", "-J", "doomed-a", cwd=folder)
    never_starts = sandbox.sbatch("beta", "sleep 300", "-J", "doomed-b")
    spared = sandbox.sbatch("beta", "sleep 300", "-J", "spared")
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{sweep}")
        await user.press("space")
        await user.see("9 marked")
        await show_only(user, "doomed")
        await user.go_to(f"beta:{never_starts}")
        await user.press("space")
        await user.go_to(f"alpha:{ending}")
        await user.press("space")
        newcomer = sandbox.sbatch("alpha", "true", "--hold", "-J", "doomed-c")
        await user.refresh_until_row("alpha", newcomer, "doomed-c")
        await user.see("11 marked", f"* alpha {ending} ", f"* beta {never_starts} ")
        await user.press("c")
        await user.see(
            "Cancel 3 jobs (10 tasks in all)?", f'beta:{never_starts} "doomed-b"', '"lr-sweep" (8 tasks)'
        )
        (folder / "go").touch()
        await asyncio.to_thread(sandbox.wait_for, "alpha", ending, "COMPLETED")
        await user.press("y")
        await user.see("2 cancelled, 1 had already finished")
        await user.press("O")
        await user.see(f"alpha:{ending} had already finished (COMPLETED)", f"beta:{never_starts} cancelled")
    assert (list(queue(sandbox)), list(queue(sandbox, cluster="beta"))) == ([newcomer], [spared])


@pytest.mark.long
async def test_all_that_match_are_held_released_and_given_a_time_limit(sandbox, laptop):
    later = ("--begin=now+1hour", "--time=60")
    jobs = [sandbox.sbatch("alpha", "true", "-J", name, *later) for name in ("pick-1", "pick-2", "leave")]

    async def change_all(*keys, text=""):
        await user.press("asterisk")
        await user.see("2 marked")
        await user.press(*keys)
        await user.type(text)
        await user.press(*(["enter"] if text else []))

    async with laptop.app() as user:
        await user.see("leave")
        await show_only(user, "pick- state:active")
        await change_all("H")
        await user.see("Hold 2 jobs?")
        await user.press("y")
        await user.see("2 held")
        assert [queue(sandbox, "%r")[job] for job in jobs] == ["JobHeldUser", "JobHeldUser", "BeginTime"]
        await user.until(lambda: user.screen.count("‖ Held") == 2)
        await change_all("H")
        await user.see("Release 2 jobs?")
        await user.press("y")
        await user.see("2 released")
        await change_all("T", text="soon")
        await user.see("Write it as 90m")
        await user.press("ctrl+u")
        await user.type("20m")
        await user.press("enter")
        await user.see("Set the time limit of 2 jobs to 20:00?")
        await user.press("y")
        await user.see("2 now ha")
    assert [queue(sandbox, "%l")[job] for job in jobs] == ["20:00", "20:00", "1:00:00"]
    assert "JobHeldUser" not in queue(sandbox, "%r").values()


async def test_a_signal_arrives_and_a_requeued_job_keeps_the_cursor_and_its_mark(sandbox, laptop):
    script = "trap 'echo caught' USR1; echo ready; while :; do sleep 0.1; done"
    job = sandbox.sbatch("alpha", script, "--requeue", cwd=sandbox.folder("signal"))
    sandbox.wait_for("alpha", sandbox.sbatch("alpha", "sleep 300"), "RUNNING")
    async with laptop.app() as user:
        await user.go_to(f"alpha:{job}")
        await user.see("ready")
        await user.press("K", "enter")
        await user.see(f"Send SIGUSR1 to alpha:{job}")
        await user.press("y")
        await user.see("caught", "was sent SIGUSR1")
        await user.press("Q")
        await user.see(f"Requeue alpha:{job}")
        await user.press("y", "space")
        await user.go_to(f"alpha:{job}")
        await user.see(f"alpha:{job} requeued")
        await user.see_row("alpha", job, "Pending")
        assert re.match(rf"▌\* +alpha +{job} ", user.cursor_row)
        assert sum(row.ref == f"alpha:{job}" for row in user.app.view.grid.rows) == 1
    assert queue(sandbox)[job] == "PENDING"


@pytest.mark.long
async def test_a_read_only_cluster_and_a_scheduler_that_cannot_say_so(sandbox, laptop):
    job = sandbox.sbatch("alpha", "true", "--hold")
    laptop.configure("alpha", alpha={"read_only": True}, box={"scheduler": "process"})
    plain = laptop.run("submit", "-c", "box", laptop.file("a.sh", "#!/bin/sh\nsleep 60\n")).stdout.strip()
    async with laptop.app() as user:
        await user.go_to(f"alpha:{job}")
        for key in "cHQKT":
            user.app.clear_notifications()
            await user.see_no("read-only")
            await user.press(key)
            await user.see("alpha is read-only")
            assert len(user.app.screen_stack) == 1
        await user.go_to(plain)
        await user.press("H")
        await user.see("box cannot hold a job")
        await user.press("c", "y")
        await user.see(f"{plain} cancelled")
    assert queue(sandbox, "%r") == {job: "JobHeldUser"}


@pytest.mark.long
async def test_order_columns_window_and_theme_are_remembered(sandbox, laptop):
    for name in ("order-b", "order-c", "order-a"):
        sandbox.sbatch("alpha", "true", "--hold", "-J", name)

    def order():
        return "".join(re.findall(r"order-(\w)", user.screen))

    async with laptop.app() as user:
        await show_only(user, "order- state:active")
        await user.until(lambda: order() == "acb")
        await user.press("o", *"jjjjjjjj", "space", *"kkkkk", "enter")
        await user.see("Name▲", "CPUs")
        assert order() == "abc"
        await user.pilot.click("JobGrid", offset=(user.screen.split("\n")[3].index("Name"), 0))
        await user.until(lambda: order() == "cba")
        await user.pilot.click("JobGrid", offset=(30, 2))
        await user.until(lambda: "order-b" in user.cursor_row)
        await user.press("t", "W")
        await user.type("36h")
        await user.press("enter")
        await user.see("last 36 hours")
        await eventually(lambda: "129600" in "".join(path.read_text() for path in laptop.state.glob("pref*")))
    async with laptop.app() as user:
        await user.see("Name▼", "CPUs", "last 36 hours")
        assert not user.app.current_theme.dark
        await user.press("greater_than_sign")
        await user.see("State▲")


async def test_elapsed_time_ticks_with_no_poll(sandbox, laptop):
    job = sandbox.sbatch("alpha", "sleep 300")
    sandbox.wait_for("alpha", job, "RUNNING")
    async with laptop.configure("alpha", alpha={"min_poll_interval": 600}).app() as user:
        await user.go_to(f"alpha:{job}")
        seen = set()
        await user.until(lambda: seen.update(re.findall(r" 0:\d\d ", user.cursor_row)) or len(seen) == 3)
        # The rows of earlier tests can bring a lookup by id, which is no poll.
        calls = [entry.text for entry in user.app.workspace.command_log.entries]
        asked = [call for call in calls if call.startswith("squeue")]
        polls = [call for call in asked if "--jobs=" not in call]
        assert len(polls) == 1, asked
        assert not any(re.search(rf"--jobs={job}\b", call) for call in asked), asked


@pytest.mark.long
async def test_help_follows_the_focus_the_palette_acts_and_any_size_will_do(laptop, sweep):
    async with laptop.app() as user:
        await user.go_to(f"alpha:{sweep}")
        for key, first in (("escape", "In the grid"), ("l", "In a log"), ("f", "In files")):
            await user.press(key, "question_mark")
            await user.until(lambda first=first: re.search(rf"Keys ─.*\n.*\n.*│ {first}", user.screen))
            await user.press("escape")
        await user.press("escape", "ctrl+p")
        await user.type("unfold")
        await user.see("show a run's tasks")
        await user.press("enter")
        await user.see(f"{sweep}_2")
        for size in ((1, 1), (20, 6), (300, 90), (60, 12)):
            await user.pilot.resize_terminal(*size)
            await user.press("j", "k", "i", "f", "escape", "o", "escape")
        await user.see("lr-sweep", "Running")


def test_copy_reaches_the_terminal_and_no_color_is_obeyed(sandbox, laptop):
    job = sandbox.sbatch("alpha", "true", "--hold", "-J", "plain-to-see")
    with Terminal(["env", "NO_COLOR=1", *laptop.argv("-c", "alpha")]) as terminal:
        sent = terminal.record(laptop.folder / "sent")
        terminal.see("plain-to-see", "Held")
        terminal.press("y")
        sequence = b"\x1b]52;c;" + base64.b64encode(f"alpha:{job}".encode())
        wait_until(lambda: sent.exists() and sequence in sent.read_bytes())
        colours = re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)", sent.read_bytes())
        assert [colour for colour in colours if len(set(colour)) > 1] == []
        assert b"plain-to-see" in sent.read_bytes()
