"""A log stays right while connections drop and files change, and costs the cluster little."""

import asyncio
import time

import pytest
from textual.events import Key

from slurmtui.remote.files.shell import ShellFiles
from slurmtui.remote.host import Host
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.logs import live
from slurmtui.services.logs.live import LiveLog, pause_between_reads
from tests.support.driver import eventually
from tests.support.history import fill_history
from tests.support.logs import log_lines, see_lines, start_job, watch


@pytest.mark.long
async def test_no_line_is_lost_or_doubled_when_the_connection_drops(sandbox, laptop):
    job = start_job(sandbox, "until [ -e stop ]; do echo line $((++n)); sleep 0.02; done; echo the end")
    link = sandbox.link("alpha")
    sandbox.add_alias("far", link)
    laptop.configure(far={"host": "far"})
    async with laptop.app((80, 24)) as user:
        await user.see("following", "line")
        link.refuse(True)
        link.drop()
        await user.see("not updating")
        size = job.log.stat().st_size
        await user.until(lambda: job.log.stat().st_size > size + 100, "more output")
        link.refuse(False)
        await user.see("following")
        job.open("stop")
        await user.see("the end")
        rows = user.app.view.pane.body.window.screen.rows
        assert "\n".join(row.text for row in rows) == job.log.read_text()


@pytest.mark.long
async def test_truncation_by_a_requeue_is_said(sandbox, laptop):
    job = start_job(sandbox, "echo run ${SLURM_RESTART_COUNT:-0}; seq 3")
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await see_lines(user, "run 0", "1")
        sandbox.run("alpha", "scontrol", "requeue", job.id)
        await asyncio.to_thread(sandbox.wait_for, "alpha", job.id, "PENDING")
        await user.refresh_until_row(job.id, "Pending")
        assert "run 0" in user.text
        sandbox.start_requeued("alpha", job.id)
        await user.see("run 1", "truncated")
        await user.until(lambda: log_lines(user)[:5] == ["run 1", "1", "2", "3", ""])


@pytest.mark.long
async def test_replacement_and_deletion_are_said(sandbox, laptop):
    job = start_job(sandbox, "echo the first file")
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.see("the first file")
        (job.folder / "new").write_text("the second file, longer\n")
        (job.folder / "new").replace(job.log)
        await user.see("the second file", "replaced")
        assert "the first file" not in user.text
        job.log.unlink()
        await user.see("the second file", "deleted")
        job.log.write_text("the third\n")
        await user.see("the third", "following")


def test_the_command_says_what_befell_the_file_and_ends_with_the_job(sandbox, laptop):
    job = start_job(
        sandbox, "echo one; gate stop; printf 'last bytes' >>slurm-$SLURM_JOB_ID.out", stays=False
    )
    with laptop.start("logs", "-f", job.ref) as follower:
        assert follower.stdout.readline() == b"one\n"
        sandbox.user.write(job.folder / "new", "two\n", 0o644)
        job.log.rename(job.folder / "old")
        assert b"was deleted" in follower.stderr.readline()
        (job.folder / "new").rename(job.log)
        assert b"was replaced" in follower.stderr.readline()
        job.open("stop")
        assert (follower.stdout.read(), follower.wait()) == (b"two\nlast bytes", 0)


async def test_following_runs_nothing_but_reads(sandbox, laptop, monkeypatch):
    job = start_job(sandbox, "while echo more; do sleep 0.05; done")
    async with laptop.workspace() as workspace:
        cluster = workspace.cluster("alpha")
        updates = []
        log = LiveLog(cluster, (await describe(cluster, job.id)).summary, lambda: updates.append(True))
        commands, reads = watch(monkeypatch, Host, "run"), watch(monkeypatch, ShellFiles, "read")
        following = asyncio.create_task(log.run())
        await eventually(lambda: len(updates) > 4)
        following.cancel()
        assert len(commands) == len(reads) > 4


@pytest.mark.long
async def test_a_quiet_file_is_read_less_often_until_it_grows(sandbox, laptop, monkeypatch, set_timings):
    job = start_job(sandbox, "echo one; gate go; echo two")
    pauses = []

    def noted(grew_at):
        pauses.append(pause_between_reads(grew_at))
        return pauses[-1]

    set_timings(log_quiet_after=1)
    monkeypatch.setattr(live, "pause_between_reads", noted)
    async with laptop.app((80, 24)) as user:
        await see_lines(user, "one")
        busy = pause_between_reads(time.monotonic())
        await user.until(lambda: pauses[-1] > 5 * busy, "a long pause")
        pauses.clear()
        job.open("go")
        await see_lines(user, "one", "two")
        assert busy in pauses


@pytest.fixture
def many_jobs(sandbox):
    # A user of their own, whom no other test sees. Finished jobs cost the most, as each needs sacct.
    user = sandbox.add_user()
    sandbox.add_alias("busy", sandbox.servers["alpha"], user=user)
    yield fill_history(sandbox, "alpha", 201, user)
    fill_history(sandbox, "alpha", 0, user)


@pytest.mark.long
async def test_holding_j_over_200_jobs_opens_few_logs(sandbox, laptop, many_jobs, monkeypatch):
    laptop.configure(alpha={"host": "busy"})
    async with laptop.app((80, 24)) as user:
        # History comes a day at a time, and `j` on the last row so far does nothing.
        await user.until(lambda: len(user.app.view.grid.rows) == len(many_jobs), "every job")
        await user.see(f"The log of alpha:{many_jobs[-1]} was not found")
        commands = watch(monkeypatch, Host, "run")
        for _ in range(200):
            user.app.post_message(Key("j", "j"))
            # A key's rate of repeat.
            await asyncio.sleep(0.01)
        await user.see(f"The log of alpha:{many_jobs[0]} was not found")
        assert len(commands) < 100
