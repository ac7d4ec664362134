"""What only the process scheduler has to get right."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from slurmtui.errors import UsageError
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.job_report import count_states
from slurmtui.schedulers.process import commands
from tests.sandbox import wait_until
from tests.support.disk import full_disk, small_disk
from tests.support.driver import eventually
from tests.support.site import is_running, open_site, unique_sleep

RECORDED = Path(__file__).parents[1] / "recordings/process-record-v1"
UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"


@pytest.fixture
async def site(request, tmp_path):
    async with open_site("process here", request, tmp_path) as site:
        yield site


def record(job_id):
    return Path(os.environ["XDG_STATE_HOME"], "slurmtui/jobs", socket.gethostname().partition(".")[0], job_id)


def recorded_pids(job_id, event):
    return [
        int(pid) for pid in re.findall(rf" {event} (?:\d+ )?(\d+):", (record(job_id) / "events").read_text())
    ]


def runners(job_id):
    return subprocess.run(["pgrep", "-f", f"{record(job_id)}/runner.sh"], capture_output=True).stdout.split()


async def test_a_job_has_its_own_group_and_leaves_nothing_when_it_ends(site):
    straggler = unique_sleep()
    script = f"setsid {straggler} &\nps -o pgid= -p $$; echo $$; grep SigIgn /proc/self/status; exit 137"
    job_id = await site.submit(script, "--time=777:00")
    job = await site.until(job_id, State.FAILED)
    group, pid, _, ignored = (await site.log(job_id)).split()
    assert (group, int(ignored, 16) & 0b110, job.exit_code) == (pid, 0, 137)
    assert not is_running(straggler)
    await eventually(lambda: not runners(job_id) and not is_running(f"sleep {777 * 60}"))
    assert record(job_id).stat().st_mode & 0o077 == 0


@pytest.mark.long
async def test_cancel_reaches_daemons_sends_one_term_and_then_kills(site):
    daemon, disguised, deaf = unique_sleep(), unique_sleep(), unique_sleep()
    job_id = await site.submit(
        f"(setsid {daemon} &)\nsetsid env -i {disguised} &\n(trap '' TERM; {deaf}) &\n"
        "trap 'echo term >>signals' TERM; touch ready; while :; do sleep 0.1; done"
    )
    await eventually(
        lambda: (site.folder / "ready").exists() and all(map(is_running, (daemon, disguised, deaf)))
    )
    assert await site.cancel(job_id) == "was cancelled, and is still stopping"
    assert [is_running(each) for each in (daemon, disguised, deaf)] == [False, False, True]
    job = await site.until(job_id, State.CANCELLED)
    assert (job.signal, is_running(deaf), (site.folder / "signals").read_text()) == (9, False, "term\n")


@pytest.mark.parametrize("after", ["a reused pid", "a reboot"])
async def test_a_strangers_process_is_neither_taken_for_the_job_nor_killed(site, after):
    array = await site.submit(unique_sleep(), "--array=1-2%1")
    await site.until(f"{array}_1", State.RUNNING)
    for pid in recorded_pids(array, "worker") + recorded_pids(array, "start"):
        os.killpg(pid, signal.SIGKILL)
    with subprocess.Popen(unique_sleep().split(), start_new_session=True) as stranger:
        try:
            birth = Path(f"/proc/{stranger.pid}/stat").read_text().split()[21]
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            name = (
                f"{stranger.pid}:1@{boot}" if after == "a reused pid" else f"{stranger.pid}:{birth}@earlier"
            )
            events = record(array) / "events"
            events.write_text(re.sub(r"\d+:\d+@\S+", name, events.read_text()))
            subprocess.run(
                [
                    "sh",
                    "-c",
                    'echo 0 cancel 1 1 1 >>"$0/cancelled"; sh "$0/runner.sh" stop_cancelled',
                    record(array),
                ],
                check=True,
                capture_output=True,
            )
            jobs = await site.listed()
            assert [jobs[f"{array}_{task}"].state for task in (1, 2)] == [State.UNKNOWN, State.FAILED]
            assert "restarted" in jobs[f"{array}_1"].note
            assert stranger.poll() is None
        finally:
            stranger.kill()


async def test_a_job_whose_runner_was_killed_still_shows_and_can_be_cancelled(site):
    sleep = unique_sleep()
    job_id = await site.submit(sleep)
    await eventually(lambda: is_running(sleep))
    os.kill(recorded_pids(job_id, "worker")[0], signal.SIGKILL)
    assert (await site.job(job_id)).state is State.RUNNING
    assert await site.cancel(job_id) == "cancelled"
    assert not is_running(sleep)


async def test_the_ways_for_a_mac_work_with_linuxs_ps_and_perl(site, monkeypatch, tmp_path):
    runner = Path(commands.__file__).with_name("runner.sh").read_text()
    for probe in ("command -v setsid >/dev/null", "[ -r /proc/self/stat ]"):
        assert probe in runner
        runner = runner.replace(probe, "false")
    (tmp_path / "runner.sh").write_text(runner)
    shutil.copy(Path(commands.__file__).with_name("slots.sh"), tmp_path)
    monkeypatch.setattr(commands, "files", lambda _: tmp_path)
    child = unique_sleep()
    job_id = await site.submit(f"{child} & wait")
    await eventually(lambda: is_running(child))
    assert (await site.job(job_id)).state is State.RUNNING
    assert await site.cancel(job_id) == "cancelled"
    assert not is_running(child)


@pytest.mark.long
async def test_an_array_with_no_cap_runs_a_task_for_each_cpu_and_says_so(site):
    array = await site.submit("true", "--array=0-299")
    assert f"Runs {len(os.sched_getaffinity(0))} task" in site.warnings[0]
    await site.until(array, State.COMPLETED, timeout=120)
    assert len(recorded_pids(array, "start")) == len(list(site.folder.glob(f"job-{array}_*.out"))) == 300


@pytest.mark.parametrize("option", ["--dependency=afterok:1", "-H", "--begin=now+1hour", "--array=0-100000"])
async def test_what_cannot_be_left_out_is_refused(site, option):
    with pytest.raises(UsageError):
        await site.submit("true", option)
    assert await site.listed() == {}


async def test_a_log_that_cannot_be_written_is_the_reason(site):
    job = await site.until(await site.submit("true", "--output=/proc/none/log"), State.FAILED)
    assert job.note == "could not write its log"


async def test_records_of_version_1_open_and_a_bad_one_costs_only_itself(site):
    shutil.copytree(RECORDED, record("7"))
    for job_id, description in (("8", "{"), ("9", '{"version": 2}')):
        shutil.copytree(record("7"), record(job_id))
        (record(job_id) / "job.json").write_text(description + "\n")
    (record("9") / "events").write_text("in other words\n")
    for events in record("").glob("*/events"):
        events.touch()
    await site.cluster.connect()
    listing = await site.cluster.scheduler.list_history(60)
    assert [(job.id, job.state, job.exit_code, job.stdout) for job in listing.jobs] == [
        ("7_1", State.FAILED, 3, "/home/me/run/job-7_1.box.out"),
        ("7_3", State.CANCELLED, 0, "/home/me/run/job-7_3.box.out"),
        ("7_[5-9:2]", State.CANCELLED, None, None),
    ]
    assert listing.notes == (
        "1 job record on site could not be read",
        "1 job on site can be shown only by a newer slurmtui",
    )


async def test_an_id_that_names_no_task_does_not_cancel_the_whole_array(site):
    job_id = await site.submit(unique_sleep(), "--array=0-1%1")
    await site.until(f"{job_id}_0", State.RUNNING)
    odd = [f"{job_id}{ending}" for ending in ("_[]", "_[1-0]", "_x", "+1")]
    for each in odd:
        assert list(await site.cluster.scheduler.change(Change(Verb.CANCEL), [each])) == [each]
    assert (record(job_id) / "cancelled").read_text().strip() == ""


async def records_of(site, job_id):
    await site.cluster.connect()
    return (await site.cluster.scheduler.describe(job_id)).jobs


async def until_held_up(site, array):
    for _ in range(300):
        jobs = await records_of(site, array)
        if "full" in (jobs[-1].note or "") and State.RUNNING not in count_states(jobs):
            return jobs
        await asyncio.sleep(0.1)
    raise AssertionError(count_states(jobs))


def fill_last_block(path):
    with path.open("a") as file:
        file.write("\n" * (-path.stat().st_size % 4096))


async def test_a_full_disk_loses_no_outcome_and_holds_up_the_tasks_that_it_could_not_record(site):
    body = f"echo $SLURMTUI_TASK_ID >>ran; {UNTIL_GO}; exit $((SLURMTUI_TASK_ID % 2 * 137))"

    def ran():
        return sorted(map(int, (site.folder / "ran").read_text().split()))

    with small_disk(record("")):
        array = await site.submit(body, "--array=0-11%2")
        await eventually(lambda: (site.folder / "ran").exists() and ran() == [0, 1])
        fill_last_block(record(array) / "events")
        with full_disk(record("")):
            (site.folder / "go").touch()
            *ended, waiting = await until_held_up(site, array)
            assert sorted((job.task, job.exit_code) for job in ended) == [(n, n % 2 * 137) for n in ran()]
            assert (waiting.state, waiting.task_count) == (State.PENDING, 12 - len(ran()))
        await site.until(array, State.FAILED)
        assert count_states(await records_of(site, array)) == {State.COMPLETED: 6, State.FAILED: 6}
        assert ran() == [*range(12)]


async def test_on_a_full_disk_a_cancelled_task_that_exits_with_0_has_not_completed(site):
    with small_disk(record("")):
        array = await site.submit(f"trap 'exit 0' TERM; touch began; {UNTIL_GO}", "--array=0-1%1")
        await eventually((site.folder / "began").exists)
        fill_last_block(record(array) / "events")
        with full_disk(record("")):
            await site.cancel(array)
            await eventually(lambda: not runners(array))
            assert count_states(await records_of(site, array)) == {State.CANCELLED: 2}


async def test_what_an_earlier_runner_could_not_record_is_unknown(site):
    shutil.copytree(RECORDED, record("7"))
    (record("7") / "cancelled").write_text("")
    # As a full disk leaves them, with lines that are cut short and run into the next.
    (record("7") / "events").write_text(
        "10 submit\n10 start 1 2:1@b 1:1@b\n11 end 1 0\n11 start 3 3:1@b 1:1@b\n"
        "12 start 112 start 5 4:1@b 1:1@b\n13 end 5 0\n14 start 1"
    )
    assert [(job.id, job.state, job.tag) for job in await records_of(site, "7")] == [
        ("7_1", State.COMPLETED, None),
        ("7_3", State.UNKNOWN, None),
        ("7_5", State.COMPLETED, None),
        ("7_[7,9]", State.UNKNOWN, None),
    ]


@pytest.mark.parametrize("forgotten", ["the newest job", "all jobs"])
async def test_an_id_never_comes_round_again(site, forgotten):
    for _ in range(2):
        await site.until(job_id := await site.submit("true"), State.COMPLETED)
    await eventually(lambda: not runners(job_id))
    shutil.rmtree(record(job_id if forgotten == "the newest job" else ""))
    assert (job_id, await site.submit("true")) == ("2", "3")


@pytest.mark.parametrize(("forgotten", "next_id"), [(None, "8"), ("7", "1007")])
async def test_ids_go_on_from_those_of_an_earlier_release(site, forgotten, next_id):
    for job_id in ("6", "7"):
        shutil.copytree(RECORDED, record(job_id), copy_function=shutil.copy)
        os.utime(record(job_id) / "job.json", (100, 100))
    os.utime(record(""), (100, 100))
    if forgotten:
        shutil.rmtree(record(forgotten))
    assert [await site.submit("true") for _ in range(2)] == [next_id, str(int(next_id) + 1)]


def kill_runners(job_id):
    for pid in runners(job_id):
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


async def test_cancel_finds_daemons_that_shed_their_environment_and_spares_another_job_s(site):
    titled, cleared, others = unique_sleep(), unique_sleep(), unique_sleep()
    array = await site.submit(
        f'if [ "$SLURMTUI_TASK_ID" = 1 ]; then (setsid env -i {others} &); else\n'
        f"(setsid perl -e '$0 = \"{titled}\"; sleep 600' &); (setsid env -i {cleared} &); fi\nsleep 600",
        "--array=0-1%2",
    )
    await eventually(lambda: all(map(is_running, (titled, cleared, others))))
    await site.cancel(f"{array}_0")
    await site.until(f"{array}_0", State.CANCELLED)
    assert [is_running(each) for each in (titled, cleared, others)] == [False, False, True]


async def test_a_job_that_was_submitted_by_another_outlives_it(site):
    inner = unique_sleep()
    (site.folder / "inner.sh").write_text(f"#!/bin/sh\n{inner}\n")
    site.submitted.append("2")
    submit = f"{sys.executable} -m slurmtui --config {site.laptop.config} submit inner.sh"
    await site.until(await site.submit(submit), State.COMPLETED)
    await eventually(lambda: is_running(inner))
    assert (await site.job("2")).state is State.RUNNING


async def test_with_its_runner_killed_a_job_runs_for_as_long_as_its_daemon_does(site):
    daemon = "trap 'touch told' TERM; touch ready; until [ -e go ]; do sleep 0.1; done"
    job_id = await site.submit(f'(setsid env -i sh -c "{daemon}" &); sleep 600')
    try:
        await eventually((site.folder / "ready").exists)
        kill_runners(job_id)
        os.killpg(recorded_pids(job_id, "start")[0], signal.SIGKILL)
        assert (await site.job(job_id)).state is State.RUNNING
        await site.cluster.scheduler.change(Change(Verb.CANCEL), [job_id])
        await eventually((site.folder / "told").exists)
        assert (await site.job(job_id)).state is State.RUNNING
    finally:
        (site.folder / "go").touch()
    await site.until(job_id, State.CANCELLED)


@pytest.mark.long
@pytest.mark.parametrize("timer_too", [False, True], ids=["unwatched", "at the next look"])
async def test_the_time_limit_holds_once_the_runner_has_been_killed(site, timer_too):
    sleep = unique_sleep()
    job_id = await site.submit(sleep, "--time=0:05")
    await eventually(lambda: is_running(sleep))
    (worker,), (leader,) = recorded_pids(job_id, "worker"), recorded_pids(job_id, "start")
    children = subprocess.run(["pgrep", "-P", str(worker)], capture_output=True).stdout.split()
    kill_runners(job_id)
    if timer_too:
        for timer in set(map(int, children)) - {leader}:
            with suppress(ProcessLookupError):
                os.killpg(timer, signal.SIGKILL)
    else:
        await eventually(lambda: not is_running(sleep))
    await site.until(job_id, State.TIMEOUT, timeout=15)
    assert not is_running(sleep)


@pytest.mark.parametrize("fill", ["cat /dev/zero >filler", "while true >$((n += 1)); do :; done"])
def test_a_job_that_has_filled_the_disk_of_the_state_folder_is_cancelled(offline_laptop, fill):
    laptop, state = offline_laptop.configure(alpha={"scheduler": "process"}), os.environ["XDG_STATE_HOME"]
    full, told = laptop.folder / "full", laptop.folder / "told"
    script = f"#!/bin/sh\ntrap 'echo >>{told}; exit' TERM\ncd {state}; {fill}; touch {full}\nsleep 60 & wait"
    with small_disk(Path(state)):
        subprocess.run(["mount", "-o", "remount,nr_inodes=200", state], check=True)
        laptop.run("submit", laptop.file("fill.sh", script))
        wait_until(full.exists)
        assert "cancelled" in laptop.run("cancel", "--yes", "1").stdout
        wait_until(lambda: "CANCELLED" in laptop.run("status", "1").stdout)
        assert told.read_text() == "\n"


async def test_a_cancel_that_cannot_be_recorded_still_stops_what_runs(site):
    sleep = unique_sleep()
    with small_disk(record("")):
        job_id = await site.submit(sleep)
        await eventually(lambda: is_running(sleep))
        fill_last_block(record(job_id) / "cancelled")
        with full_disk(record("")):
            await site.cancel(job_id)
            await site.until(job_id, State.CANCELLED, timeout=10)
            assert not is_running(sleep)
