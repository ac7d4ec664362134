"""The store of remembered jobs, through the app and the commands, against real Slurm."""

import asyncio
import re
import time
from contextlib import ExitStack

import pytest

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.services.jobs.expected_tasks import missing_tasks
from slurmtui.store.database import HISTORY
from tests.sandbox import slurm_release
from tests.sandbox.waiting import wait_until
from tests.support.disk import full_disk, small_disk
from tests.support.history import FIRST_ID, accounting_sql, fill_history

HOUR, DAY = 3600, 86400


@pytest.fixture
def laptop(laptop):
    return laptop.configure("alpha")


@pytest.fixture
def link(sandbox, laptop):
    with sandbox.link("alpha") as link:
        sandbox.add_alias("far", link)
        laptop.configure("far")
        yield link


@pytest.fixture
def past(sandbox):
    """The ids of jobs that ended over the last six days, oldest first."""
    yield fill_history(sandbox, "alpha", 600)
    fill_history(sandbox, "alpha", 0)


def made_up(ids):
    return sorted(each for each in ids if each.isdigit() and int(each) >= FIRST_ID)


def snapshot(user):
    return user.app.monitor.snapshots[0]


def past_in_grid(user):
    return made_up(job.id for job in user.app.view.grid.rows)


def past_listed(laptop):
    return made_up(job["id"] for job in laptop.json("jobs"))


def spans_asked(user):
    """In seconds ago, as (from, to)."""
    log = "\n".join(entry.text for entry in user.app.workspace.command_log.entries)
    found = re.findall(r"--starttime=now-(\d+)seconds --endtime=now-(\d+)seconds", log)
    return [(int(since), int(until)) for since, until in found]


async def loaded(user):
    await user.until(lambda: snapshot(user).polled_at and not snapshot(user).loading_history, "the history")


async def set_window(user, text):
    await user.press("W")
    await user.type(text)
    await user.press("enter")


def wrap_sacct(sandbox, laptop, script, alias="alpha"):
    """The script runs ahead of each sacct. Returns its folder, which is `$here` to it."""
    tools = sandbox.folder("bin")
    sandbox.user.write(
        tools / "sacct", f'#!/bin/sh\nhere={tools}\n{script}\nPATH=${{PATH#*:}} exec sacct "$@"\n'
    )
    (tools / "sacct").chmod(0o755)
    laptop.configure(alias, **{alias: {"setup": f"PATH={tools}:$PATH"}})
    return tools


async def test_remembered_rows_show_with_the_connection_down_and_need_no_login(sandbox, laptop, link):
    job = sandbox.sbatch("alpha", "sleep 300", "-J", "overnight")
    sandbox.wait_for("alpha", job, "RUNNING")
    assert "far has never been listed" in laptop.run("jobs", "--offline").stderr
    async with laptop.app() as user:
        await user.see_row("far", job, "● Running")
        await loaded(user)

    logins = sandbox.servers["alpha"].logins()
    offline = laptop.run("jobs", "--offline", "--filter", f"id:{job}")
    assert re.search(rf"far:{job} +overnight +RUNNING", offline.stdout)
    assert re.search(r"far as it was .+ ago", offline.stderr)
    assert sandbox.servers["alpha"].logins() == logins

    link.refuse(True)
    assert "jobs --offline" in laptop.run("jobs", code=3).stderr
    async with laptop.app() as user:
        await user.see("◌ far", "s old", "Trying again")
        await user.see_row("far", job, "overnight", "◌ Running")
        link.refuse(False)
        await user.refresh_until_row("far", job, "● Running")


@pytest.mark.long
async def test_a_job_that_ended_unseen_has_its_true_outcome_and_its_log(sandbox, laptop):
    folder = sandbox.folder("unseen")
    script = "#SBATCH -o odd-%j.txt\necho last words\nuntil [ -e go ]; do sleep 0.1; done\nexit 3"
    job = sandbox.sbatch("alpha", script, "-J", "unseen", cwd=folder)
    sandbox.wait_for("alpha", job, "RUNNING")
    laptop.run("jobs")
    (folder / "go").touch()
    sandbox.wait_accounted("alpha", job, "FAILED")
    sandbox.wait_forgotten("alpha", job)

    async with laptop.app() as user:
        await user.see_row("alpha", job, "unseen", "Failed")
        await user.go_to(f"alpha:{job}")
        await user.see("last words")
    info = laptop.json("info", job)
    assert (info["state"], info["exit_code"], info["stdout"]) == ("FAILED", 3, f"{folder}/odd-{job}.txt")
    log = laptop.run("logs", job)
    assert (log.stdout, log.stderr) == ("last words\n", "")
    (laptop.state / HISTORY.file_name).unlink()
    # From 24.05 accounting names the log.
    assert ("a guess" in laptop.run("logs", job).stderr) == (slurm_release() < (24, 5))


async def test_history_comes_newest_first_behind_live_rows_and_only_once(sandbox, laptop, past):
    held = sandbox.sbatch("alpha", "true", "--hold")
    gates = wrap_sacct(
        sandbox,
        laptop,
        """case $* in
        *--endtime=now-0seconds*) until [ -e $here/newest ]; do sleep 0.05; done ;;
        *--endtime=*) until [ -e $here/older ]; do sleep 0.05; done ;;
        esac""",
    )
    async with laptop.app() as user:
        await user.see_row("alpha", held, "Held")
        await user.see("loading the last 7 days")
        assert past_in_grid(user) == []
        (gates / "newest").touch()
        newest = await user.until(lambda: past_in_grid(user), "the newest jobs")
        assert newest == past[-len(newest) :] and len(newest) < 10
        (gates / "older").touch()
        await user.until(lambda: past_in_grid(user) == past, "all jobs")
        await loaded(user)
        assert spans_asked(user) == sorted(spans_asked(user))
        assert spans_asked(user)[-1][0] >= 7 * DAY

    async with laptop.app() as user:
        await loaded(user)
        await user.until(lambda: past_in_grid(user) == past, "all jobs")
        assert 0 < max(spans_asked(user))[0] < HOUR / 2


async def test_the_window_narrows_and_widens_and_only_what_is_new_is_asked_for(laptop, past):
    async with laptop.app() as user:
        await loaded(user)
        await user.until(lambda: past_in_grid(user) == past, "all jobs")
        asked = len(spans_asked(user))
        await set_window(user, "1d")
        # They ended evenly over six days.
        await user.until(lambda: 95 <= len(past_in_grid(user)) <= 105, "one day's jobs")
        assert past_in_grid(user) == past[-len(past_in_grid(user)) :]
        await set_window(user, "10d")
        await user.until(lambda: past_in_grid(user) == past, "all jobs again")
        await loaded(user)
        older = [span for span in spans_asked(user)[asked:] if span[0] > HOUR]
        assert older[0][1] >= 7 * DAY and older[-1][0] >= 10 * DAY


@pytest.fixture
def newcomer(sandbox, laptop):
    """A user with no other jobs in accounting."""
    user = sandbox.add_user()
    sandbox.add_alias("new", sandbox.servers["alpha"], user=user)
    laptop.configure("new")
    yield user
    fill_history(sandbox, "alpha", 0, user)


def test_a_backlog_of_days_is_listed_though_its_outage_was_never_seen(sandbox, laptop, newcomer):
    every = fill_history(sandbox, "alpha", 60, newcomer)
    give = f"UPDATE alpha_job_table SET id_user = {{}} WHERE id_job >= {every[20]}"
    accounting_sql(sandbox, give.format(0))
    assert past_listed(laptop) == every[:20]
    accounting_sql(sandbox, give.format(newcomer.uid))
    assert past_listed(laptop) == every


@pytest.mark.long
async def test_an_old_array_that_lost_its_last_tasks_is_never_shown_as_done(
    sandbox, laptop, newcomer, monkeypatch
):
    """They are made up in accounting, as `scancel` of waiting tasks leaves them: with no record."""
    tasks = fill_history(sandbox, "alpha", 24, newcomer)
    arrays = tasks[::3]
    accounting_sql(
        sandbox,
        f"""UPDATE alpha_job_table SET id_array_task = (id_job - {FIRST_ID}) MOD 3,
        id_array_job = id_job - id_array_task, time_submit = {int(time.time()) - 6 * DAY - HOUR},
        state = 3, exit_code = 0 WHERE id_user = {newcomer.uid}""",
    )
    # Before 21.08 accounting has no submit line, and so nothing tells.
    if "SubmitLine" in sandbox.run("alpha", "sacct", "--helpformat"):
        line = f"IF(id_array_job = {arrays[-1]}, 'sbatch -a 0-2 --wrap x', 'sbatch -a 0-4 --wrap x')"
        accounting_sql(
            sandbox, f"UPDATE alpha_job_table SET submit_line = {line} WHERE id_user = {newcomer.uid}"
        )
        short = {f"{array}_[3-4]" for array in arrays[:-1]}
    else:
        short = set()

    def unknown(jobs):
        return {job.id for job in jobs if job.state is State.UNKNOWN}

    def is_settled(jobs):
        shown = {job.array_id for job in jobs} & {parent_id_of(each) for each in short}
        assert shown <= {parent_id_of(each) for each in unknown(jobs)}
        return len(jobs) == len(tasks) + len(short) and unknown(jobs) == short

    async def slowly(*arguments):
        """As for big arrays, so that more history arrives meanwhile."""
        await asyncio.sleep(0.2)
        return await missing_tasks(*arguments)

    monkeypatch.setattr("slurmtui.services.jobs.whole_arrays.missing_tasks", slowly)
    async with laptop.app() as user:
        await user.until(lambda: is_settled(snapshot(user).jobs), "the lost tasks")
        assert sum("submit-line" in entry.text for entry in user.app.workspace.command_log.entries) <= 1
    for path in laptop.state.glob("*.sqlite3*"):
        path.unlink()
    assert {job["id"] for job in laptop.json("jobs") if job["state"] == "UNKNOWN"} == short


async def test_the_scripts_of_old_arrays_are_read_together(sandbox, laptop, newcomer):
    """As submitit leaves them. They are made up in accounting, where no script is stored for them."""
    folder = sandbox.folder("scripts", newcomer)
    tasks = fill_history(sandbox, "alpha", 24, newcomer)
    arrays = tasks[::3]
    for array in arrays[:-1]:
        (folder / f"{array}.sh").write_text("#!/bin/sh\n#SBATCH --array=0-4\n")
    written = int(time.time()) + 1
    # sacct leaves out what became eligible in the current second.
    wait_until(lambda: time.time() > written + 1)
    accounting_sql(
        sandbox,
        f"""UPDATE alpha_job_table SET id_array_task = (id_job - {FIRST_ID}) MOD 3,
        id_array_job = id_job - id_array_task, job_name = CONCAT(id_array_job, '.sh'), work_dir = '{folder}',
        time_submit = {written}, time_eligible = {written}, time_start = {written}, time_end = {written},
        state = 3, exit_code = 0 WHERE id_user = {newcomer.uid}""",
    )
    short = {f"{array}_[3-4]" for array in arrays[:-1]}
    async with laptop.app() as user:
        await user.until(
            lambda: {job.id for job in snapshot(user).jobs if job.state is State.UNKNOWN} == short,
            "the lost tasks",
        )
        # The log of the selected row takes one too.
        assert sum("read-script" in entry.text for entry in user.app.workspace.command_log.entries) <= 3


async def test_the_app_and_commands_use_the_store_at_once(sandbox, laptop, past):
    held = sandbox.sbatch("alpha", "true", "--hold")
    async with laptop.app() as user:
        runs = await asyncio.gather(*(asyncio.to_thread(laptop.run, "jobs") for _ in range(3)))
        for run in runs:
            assert (made_up(re.findall(r"alpha:(\d+)", run.stdout)), run.stderr) == (past, "")
        await loaded(user)
        assert snapshot(user).notes == ()
        stored = [job["id"] for job in await asyncio.to_thread(laptop.json, "jobs", "--offline")]
    assert (made_up(stored), stored.count(held)) == (past, 1)


def test_looking_at_anothers_job_does_not_list_it_as_ones_own(sandbox, laptop):
    theirs = sandbox.sbatch("alpha", "true", "--hold", user=sandbox.other_user)
    assert laptop.run("status", theirs).stdout == "PENDING\n"
    assert theirs not in [job["id"] for job in laptop.json("jobs")]


async def test_a_damaged_store_is_set_aside_with_a_warning(laptop, past):
    laptop.state.mkdir(parents=True)
    (laptop.state / HISTORY.file_name).write_text("first damage\n" * 100)
    async with laptop.app() as user:
        await user.see("was damaged, and was moved to", "● alpha")
        await user.until(lambda: past_in_grid(user) == past, "all jobs")
    (laptop.state / HISTORY.file_name).write_text("other damage\n" * 100)
    run = laptop.run("jobs")
    assert "was damaged, and was moved to" in run.stderr
    assert made_up(re.findall(r"alpha:(\d+)", run.stdout)) == past
    kept = sorted(path.read_text()[:5] for path in laptop.state.glob("*.damaged-*"))
    assert kept == ["first", "other"]


async def test_a_full_disk_does_not_stop_monitoring(sandbox, laptop, past):
    def offline_ids():
        return [job["id"] for job in laptop.json("jobs", "--offline")]

    with small_disk(laptop.state):
        with ExitStack() as fullness:
            fullness.enter_context(full_disk(laptop.state))
            async with laptop.app() as user:
                await user.see("Jobs are not being remembered", "full", "● alpha")
                await user.until(lambda: past_in_grid(user) == past, "all jobs")
                held = sandbox.sbatch("alpha", "true", "--hold")
                await user.refresh_until_row("alpha", held, "Held")
                fullness.close()
                await user.press("r")
                await user.see_no("Jobs are not being remembered")
                # Any write clears the note, and the poll's own may come later.
                await asyncio.to_thread(wait_until, lambda: held in offline_ids())
        assert held in offline_ids()
        # What could not be stored does not count as read.
        assert past_listed(laptop) == past


def test_a_window_that_is_refused_is_read_in_pieces(sandbox, laptop, past):
    # As MaxQueryTimeRange does, which would need a sandbox of its own.
    refuse = r"""span=$(echo "$*" | sed -n 's/.*now-\([0-9]*\)seconds.*now-\([0-9]*\)seconds.*/\1 - \2/p')
    if [ $((${span:-0})) -gt "$(cat $here/limit)" ]; then
        echo "sacct: error: slurmdbd: Too wide of a date range in query" >&2; exit 1
    fi"""
    limit = wrap_sacct(sandbox, laptop, refuse) / "limit"
    sandbox.user.write(limit, "60")
    assert "refuses such a long time range" in laptop.run("jobs").stderr
    limit.write_text(str(DAY))
    run = laptop.run("jobs")
    assert (made_up(re.findall(r"alpha:(\d+)", run.stdout)), run.stderr) == (past, "")


async def test_loading_ends_when_a_late_login_finds_no_accounting(sandbox, laptop, link):
    wrap_sacct(sandbox, laptop, "echo 'Slurm accounting storage is disabled' >&2; exit 1", "far")
    # The outcome of a job that has left the queue is the first thing asked of accounting.
    async with laptop.workspace() as workspace:
        gone = Job(cluster="far", id="4999999", name="gone", state=State.PENDING, submit=int(time.time()))
        await workspace.cluster("far").store.save([gone], time.time())
    link.refuse(True)
    async with laptop.app() as user:
        await user.see("Trying again", "gone")
        link.refuse(False)
        await user.press("r")
        await user.see("has no job accounting (sacct)", "● far")
        await user.see_no("loading the")
