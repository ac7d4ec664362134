"""The `pool` command against real Slurm, and on a plain machine."""

import asyncio
import shutil
import signal
import time

import pytest

from slurmtui.errors import Uncertain, UsageError
from slurmtui.model.pool import is_worker
from slurmtui.services.pools.autoscaler import load_pool, open_pool
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.notifications import ALL_EVENTS, KEEP, delivered, notify, watching, webhook  # noqa: F401
from tests.support.pools import await_rounds, pool_file, running, set_backlog, workers
from tests.support.site import open_site

# ruff: noqa: F811
POLITE = {"command": "trap 'exit 0' TERM\nwhile :; do sleep 0.2; done"}
WAITING = POLITE | {"resources": {"native": ["--begin=now+1hour"]}}


def wrapped(sandbox, laptop, tool, text):
    tools = sandbox.folder("bin")
    sandbox.user.write(tools / tool, f"#!/bin/sh\ncd {tools}\n{text}\n", 0o755)
    laptop.configure("alpha", alpha={"setup": f"PATH={tools}:$PATH"})
    return tools


@pytest.mark.long
def test_a_restart_adopts_and_a_second_copy_is_refused(sandbox, laptop, tmp_path):
    file = pool_file(laptop, "twice", POLITE, backlog=50, min=1)
    elsewhere = {"XDG_STATE_HOME": str(tmp_path / "another machine")}
    with running(laptop, file) as pool:
        pool.see("2 running")
        first = workers(sandbox, "twice")
        refusal = laptop.run("pool", file, code=1).stderr
        assert f"already running on this machine, as process {pool.process.pid}" in refusal
        assert "twice.lease on alpha" in laptop.run("pool", file, code=1, env=elsewhere).stderr
        pool.interrupt()
        assert "leaving 2 workers" in pool.said and "--retire" in pool.said
    assert not (sandbox.user.home / ".local/state/slurmtui/pools/twice.lease").exists()
    with running(laptop, file, env=elsewhere) as pool:
        pool.see("Adopted 2 workers")
        await_rounds(laptop, 1)
        assert workers(sandbox, "twice") == first and len(first) == 2
    assert laptop.run("pool", file, "--retire").stderr.count("has exited") == 2
    assert {sandbox.state("alpha", job) for job in first} == {"COMPLETED"}


@pytest.mark.long
def test_workers_are_retired_although_their_folder_is_gone(offline_laptop):
    laptop = offline_laptop.configure(alpha={"scheduler": "process"})
    (folder := laptop.folder / "work").mkdir()
    pid_file = laptop.folder / "pid"
    command = f"trap 'exit 0' TERM\necho $$ >{pid_file}\nwhile :; do sleep 0.2; done"
    worker = {"command": command, "workdir": str(folder)}
    file = pool_file(laptop, "homeless", worker, backlog=1, drain=f"kill $(cat {pid_file})")
    with running(laptop, file) as pool:
        pool.see("1 running")
        pool.until(pid_file.exists)
        pool.interrupt()
    shutil.rmtree(folder)
    assert "has exited" in laptop.run("pool", file, "--retire").stderr


def test_a_lease_from_another_machine_holds_until_it_lapses(sandbox, laptop):
    lease = sandbox.user.home / ".local/state/slurmtui/pools/far.lease"
    sandbox.run("alpha", "mkdir", "-p", lease.parent)
    sandbox.user.write(lease, "1 1000 12@far-away\n")
    with running(laptop, pool_file(laptop, "far", POLITE)) as pool:
        pool.see("workers: none")
        pool.until(
            lambda: lease.write_text(f"1 {time.time() + 99:.0f} 12@far-away\n") and pool.process.poll()
        )
        assert pool.process.returncode == 1 and "already running on far-away, as process 12" in pool.said
    assert "far-away" in lease.read_text()


@pytest.mark.long
def test_a_bad_backlog_or_a_lost_cluster_changes_nothing(sandbox, laptop):
    file = pool_file(laptop, "steady", WAITING, backlog=1, timeout=1)
    with sandbox.link("alpha") as link:
        sandbox.add_alias("shaky", link)
        with running(laptop.configure(alpha={"host": "shaky"}), file) as pool:
            pool.see("1 pending")
            before = workers(sandbox, "steady")
            for command, message in (
                ("echo 0; echo 'no \033[2Jredis' >&2; exit 3", "no \\x1b[2Jredis"),
                ("true", "It printed nothing"),
                ("echo 9 tasks", "It printed '9 tasks'"),
                ("yes 0", "did not end within 1 second"),
            ):
                set_backlog(laptop, command)
                pool.see(message)
            set_backlog(laptop, 1)
            pool.see("1 pending", 2)
            link.refuse()
            link.drop()
            set_backlog(laptop, 0)
            pool.see("The pool waits", 5)
            assert workers(sandbox, "steady") == before and pool.said.count("Added") == 1
            link.refuse(False)
            pool.see("workers: none", 2)
    assert [sandbox.state("alpha", job) for job in before] == ["CANCELLED"]


async def test_a_pending_worker_that_starts_at_the_last_moment_is_not_cancelled(sandbox, laptop):
    """One starts after the pool's look, and the other would after scancel's own."""
    file = pool_file(laptop, "late", WAITING, backlog=2)
    start = "/usr/bin/scontrol update JobId=$(cat {}) StartTime=now"
    until = 'until squeue -h -j $(cat {}) -o "%T %r" | grep -q "{}"; do sleep 0.1; done'
    first = f"{start.format('first')}; {until.format('first', 'RUNNING')}"
    tools = wrapped(
        sandbox, laptop, "scontrol", f'[ "$1" != uhold ] || {{ {first}; }}\nexec /usr/bin/scontrol "$@"'
    )
    second = f"{start.format('second')}; squeue -h -j $(cat second) -o '%T %Q' >seen"
    sandbox.user.write(
        tools / "scancel", f'#!/bin/sh\ncd {tools}\n{second}\nexec /usr/bin/scancel "$@"\n', 0o755
    )
    async with laptop.workspace() as workspace:
        with open_pool(workspace, workspace.cluster("alpha"), load_pool(file), print) as autoscaler:
            await autoscaler.round()
            started, waiting = workers(sandbox, "late")
            (tools / "first").write_text(started), (tools / "second").write_text(waiting)
            set_backlog(laptop, 0)
            await autoscaler.round()
    assert (sandbox.state("alpha", started), sandbox.state("alpha", waiting)) == ("RUNNING", "CANCELLED")
    assert (tools / "seen").read_text() == "PENDING 0\n"
    assert int(sandbox.run("alpha", "squeue", "-h", "-j", started, "-o", "%Q")) > 0


@pytest.mark.parametrize("reached", [True, False], ids=["it went through", "it did not"])
async def test_an_uncertain_submit_duplicates_nothing_across_a_restart(sandbox, laptop, reached):
    name = f"doubt{reached:d}"
    pool = load_pool(pool_file(laptop, name, WAITING, backlog=2))
    async with laptop.workspace() as workspace:
        cluster = workspace.cluster("alpha")
        submit, uncertain = cluster.scheduler.submit, []

        async def lose_the_answer(submission):
            uncertain.append(submission)
            if reached:
                await submit(submission)
            raise Uncertain("The link went")

        cluster.scheduler.submit = lose_the_answer
        with open_pool(workspace, cluster, pool, print) as autoscaler:
            await autoscaler.round()
        assert len(workers(sandbox, name)) == reached
        cluster.scheduler.submit = submit
        with open_pool(workspace, cluster, pool, print) as autoscaler:
            await autoscaler.round()
            # As if the first had only been held up on its way.
            await submit(*uncertain)
    assert len(workers(sandbox, name)) == 2


@pytest.mark.long
async def test_workers_that_crash_back_off_and_raise_one_notification(sandbox, laptop, webhook):
    notify(laptop.configure("alpha"), events=ALL_EVENTS, webhook={"url": webhook.url}, command=KEEP)
    worker = {"command": "date +%s >>starts; echo 'ImportError: no module <rq>' >&2; exit 3"}
    folder = sandbox.folder("crashing")
    async with watching(laptop.workspace()) as watch:
        with running(laptop, pool_file(laptop, "crash", worker | {"workdir": str(folder)}, 1)) as pool:
            await watch.until(lambda: "No worker is added for 16s" in pool.said, 90)
        await watch.polls()
    title = "The pool crash on alpha has workers that keep crashing"
    (notification,), (post,) = delivered(laptop), webhook.accepted
    assert (notification["event"], notification["title"], watch.titles) == ("pool", title, [title])
    assert "ImportError: no module <rq>" in notification["text"] and "no module" not in post
    assert "exited with code 3" in post
    with running(laptop, laptop.folder / "pool.toml"):
        await_rounds(laptop, 1)
    a, b, c, d = map(int, (folder / "starts").read_text().split())
    assert b - a >= 2 and c - b >= 4 and d - c >= 8


async def test_a_refused_submit_backs_off_and_a_script_keeps_its_options(sandbox, laptop):
    said = []
    for partition in ("nowhere", "gpu"):
        laptop.file("w.sh", f"#!/bin/sh\r\n#SBATCH -J mine --hold\r\n#SBATCH -p {partition}\r\nsleep 9\r\n")
        pool = load_pool(pool_file(laptop, partition, "w.sh", backlog=1, interval=60))
        async with laptop.workspace() as workspace:
            with open_pool(workspace, workspace.cluster("alpha"), pool, said.append) as autoscaler:
                await autoscaler.round()
                await autoscaler.round()
    assert sum("refused the job" in line for line in said) == 1 and "No worker is added for 2m" in said
    assert sandbox.run("alpha", "squeue", "-h", "-o", "%j %P") == "pool.gpu gpu\n"
    assert "will not start as it is: held by you" in "".join(said)


async def test_a_pool_that_is_still_broken_after_a_restart_says_so_again(sandbox, laptop, set_timings):
    set_timings(longest_pause_after_crashes=0)
    notify(laptop, command=KEEP)
    pool = load_pool(pool_file(laptop, "again", POLITE | {"resources": {"partition": "nowhere"}}, 1))
    async with laptop.workspace() as workspace:
        for run, rounds in ((1, 4), (2, 2)):
            with open_pool(workspace, workspace.cluster("alpha"), pool, print) as autoscaler:
                for _ in range(rounds):
                    await autoscaler.round()
                await asyncio.gather(*autoscaler._notifications)
            assert [each["title"] for each in delivered(laptop)] == run * [
                "The pool again on alpha cannot submit its workers"
            ]


async def test_a_cancel_that_was_cut_short_is_completed_at_the_next_start(sandbox, laptop):
    pool = load_pool(pool_file(laptop, "cut", WAITING))
    job = sandbox.sbatch("alpha", "true", "-J", "pool.cut", "--begin=now+1hour")
    tools = wrapped(sandbox, laptop, "scancel", "echo 'Socket timed out' >&2; exit 1")
    async with laptop.workspace() as workspace:
        for state in ("PENDING", "CANCELLED"):
            with open_pool(workspace, workspace.cluster("alpha"), pool, print) as autoscaler:
                await autoscaler.round()
            assert sandbox.state("alpha", job) == state
            (tools / "scancel").write_text('#!/bin/sh\nexec /usr/bin/scancel "$@"\n')
            # Though a worker is wanted again, since this one is held.
            set_backlog(laptop, 1)


async def test_a_pool_that_is_stuck_or_has_lost_count_notifies_the_user(sandbox, laptop):
    notify(laptop, command=KEEP)
    folder = sandbox.folder("far side")
    pool = load_pool(pool_file(laptop, "lost", WAITING | {"workdir": str(folder)}, backlog_on="cluster"))
    async with laptop.workspace() as workspace:
        with open_pool(workspace, workspace.cluster("alpha"), pool, print) as autoscaler:
            for _ in range(12):
                await autoscaler.round()
            await eventually(lambda: delivered(laptop))
            sandbox.user.write(folder / "backlog", "echo 1")
            await autoscaler.round()
            (job,) = workers(sandbox, "lost")
            sandbox.run("alpha", "scontrol", "update", f"JobId={job}", "JobName=mine")
            with pytest.raises(UsageError, match="is now named mine"):
                await autoscaler.run()
    assert [each["title"].partition("alpha ")[2] for each in delivered(laptop)] == ["is stuck", "has stopped"]
    assert workers(sandbox, "lost") == {}


async def test_a_site_s_rules_are_kept(sandbox, laptop):
    file = pool_file(laptop, "rules", POLITE)
    laptop.configure("alpha", alpha={"read_only": True})
    assert "alpha is read-only" in laptop.run("pool", file, code=1).stderr
    async with laptop.configure("alpha", alpha={"min_poll_interval": 500}).workspace() as workspace:
        with open_pool(workspace, workspace.cluster("alpha"), load_pool(file), print) as autoscaler:
            assert [await autoscaler.round(), await autoscaler.round()] == [500, 500]
            set_backlog(laptop, "false")
            assert await autoscaler.round() == 500
        assert sum(entry.text.startswith("squeue") for entry in workspace.command_log.entries) == 1


@pytest.mark.long
def test_a_plain_machine_refuses_a_signal_and_drains_each_worker_once(offline_laptop):
    laptop = offline_laptop.configure(alpha={"scheduler": "process"})
    worker = {"command": "for _ in $(seq 600); do [ ! -e go ] || exit 0; sleep 0.1; done"}
    refusal = laptop.run("pool", pool_file(laptop, "plain", worker, 2), code=2).stderr
    assert "cannot signal a job" in refusal and "drain" in refusal
    drain = 'test -e able && echo "$SLURMTUI_POOL $SLURMTUI_JOB_ID" >>drained'
    file, drained = pool_file(laptop, "plain", worker, 2, drain=drain), laptop.folder / "drained"
    try:
        with running(laptop, file) as pool:
            pool.see("2 running")
            set_backlog(laptop, 0)
            pool.see("The drain command exited with code 1")
            laptop.file("able", "")
            pool.see("2 leaving")
            assert "cannot cancel pending jobs only" in pool.said
            pool.process.send_signal(signal.SIGKILL)
        with running(laptop, file) as pool:
            pool.see("2 leaving")
            await_rounds(laptop, 1)
        # As on another machine.
        for state_file in (laptop.state / "pools").glob("*.json"):
            state_file.unlink()
        with running(laptop, file) as pool:
            pool.see("has already been asked", 2)
            laptop.file("go", "")
            pool.see("has exited", 2)
    finally:
        laptop.file("go", "")
    assert sorted(drained.read_text().splitlines()) == ["plain 1", "plain 2"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["gridengine over ssh", "kubernetes"])
async def test_another_scheduler_s_workers_are_adopted_and_drained(kind, request, tmp_path):
    async with open_site(kind, request, tmp_path) as site:
        laptop, go = site.laptop, site.folder / "go"
        worker = {"command": "until [ -e go ]; do sleep 0.2; done", "workdir": str(site.folder)}
        drain = 'echo "$SLURMTUI_JOB_ID" >>drained'
        file = pool_file(laptop, "My_q", worker | site.dialect.defaults, 5, cluster="site", drain=drain)
        with running(laptop, file) as pool:
            pool.see("2 running")
        with running(laptop, file) as pool:
            pool.see("Adopted 2 workers")
            set_backlog(laptop, 0)
            pool.see("2 leaving")
            jobs = {name: job for name, job in (await site.listed()).items() if job.active}
            go.touch()
            pool.see("workers: none")
            pool.interrupt()
        assert "Added" not in pool.said and "Stopped, with no workers" in pool.said
        assert sorted((laptop.folder / "drained").read_text().split()) == sorted(jobs)
        assert [is_worker(job) for job in jobs.values()] == [True, True]


@pytest.mark.long
async def test_a_pool_is_one_row_that_opens_marks_and_cancels(sandbox, laptop):
    jobs = [sandbox.sbatch("alpha", f"echo worker {each}; sleep 300", "-J", "pool.fold") for each in "abc"]
    other = sandbox.sbatch("alpha", "sleep 300", "-J", "pool.sh")
    wait_until(lambda: set(workers(sandbox, "fold").values()) == {"RUNNING"})
    async with laptop.app() as user:
        await user.see_row(other, "pool.sh")
        await user.press("slash")
        await user.type("pool.fold")
        await user.press("enter")
        await user.see("▸ alpha pool ×3 pool.fold ● Running", "3 running", "worker a")
        await user.press("enter", "j", "space", "c")
        await user.see(f'Cancel alpha:{jobs[2]} "pool.fold" (running)?')
        await user.press("y")
        await user.see(f"alpha:{jobs[2]} cancelled")
        await user.see_row(jobs[2], "Cancelled")
        await user.press("left", "c")
        await user.see("Cancel 2 jobs?")
        await user.press("y")
        await user.see("Press O for each job")
        await user.until(lambda: not workers(sandbox, "fold"), "the workers to end")
    assert (workers(sandbox, "fold"), sandbox.state("alpha", other)) == ({}, "RUNNING")


@pytest.mark.long
def test_a_worker_leaves_ahead_of_its_time_limit(sandbox, laptop):
    worker = POLITE | {"resources": {"time": "1m"}}
    with running(laptop, pool_file(laptop, "limit", worker, 1, leave_before=57)) as pool:
        pool.see("has exited")
        pool.see("Added 1 worker", 2)
        assert "Backlog 0" not in pool.said


LOOP = 'until [ "$leave" ] || [ -e done ]; do timeout 1h python3 task.py; done'
TASK = """\
import os, time
print(file=open("begun", "a"), flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
open("done", "w").close()
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "name", "why"),
    [
        (f"trap leave=1 TERM; trap 'echo over' EXIT\n{LOOP}", "TERM", "has an EXIT trap"),
        (f"trap leave=1 INT\n{LOOP}", "INT", "catches SIGINT"),
        (
            "python3 -c \"import subprocess as s; s.run('timeout 1h python3 task.py'.split())\"",
            "TERM",
            "no handler",
        ),
        (
            'srun python3 -c "import subprocess as s, signal; signal.signal(10, print); '
            "s.run(['python3', 'task.py'])\"",
            "USR1",
            "srun may",
        ),
    ],
    ids=["a loop with an exit trap", "a loop and INT", "no handler", "srun"],
)
def test_a_signal_never_reaches_the_task_and_the_pool_says_why(sandbox, laptop, command, name, why):
    notify(laptop, command=KEEP)
    folder = sandbox.folder("unsure")
    sandbox.user.write(folder / "task.py", TASK)
    worker = {"command": command, "workdir": str(folder)}
    with running(laptop, pool_file(laptop, "unsure", worker, 1, signal=name)) as pool:
        pool.until((folder / "begun").exists)
        (job,) = workers(sandbox, "unsure")
        set_backlog(laptop, 0)
        log = folder / f"slurm-{job}.out"
        pool.until(lambda: "slurmtui:" in log.read_text())
        await_rounds(laptop, 1)
        (folder / "go").touch()
        pool.until((folder / "done").exists, 10)
        assert (folder / "begun").read_text() == "\n", "the task was killed, and began again"
        pool.see(f"alpha:{job} got no signal, and keeps running")
        (notification,) = pool.until(lambda: delivered(laptop))
        assert why in pool.said and why in notification["text"] and "drain" in notification["text"]
        pool.interrupt()
