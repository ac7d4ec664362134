"""The store of runs: its sample, the migration of what the first release kept, damage, and its locks."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from slurmtui.config.paths import state_folder
from slurmtui.model.job import Job, State
from slurmtui.model.run import PullState, Run, SubmitState
from slurmtui.services.runs.pull import claim_pending_pulls
from slurmtui.services.workspace import Workspace, load_config
from slurmtui.store.claims import Claims
from slurmtui.store.migrations import migrate
from slurmtui.store.runs import RunStore
from tests.support.disk import full_disk, small_disk
from tests.support.recordings import restore_state

DOWNLOADS = "/home/me/laptop/downloads"
# Each statement that writes, and each removal of a file, counts as a moment at which to be killed.
MIGRATE = """
import os, pathlib, sqlite3, sys
from slurmtui.store.migrations import migrate

left = int(sys.argv[2])
def moment(*_):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), 9)

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.set_trace_callback(lambda text: text.lstrip().startswith(("SELECT", "PRAGMA")) or moment())
    return connection

sqlite3.connect = connect
sys.addaudithook(lambda event, _: event == "os.remove" and moment())
sys.stdin.read()
sys.exit(migrate(pathlib.Path(sys.argv[1])))
"""


def workspace(config):
    return Workspace(load_config(config), config, None)


def contents(folder):
    def dump(name):
        with closing(sqlite3.connect(folder / name)) as database:
            return [*database.iterdump(), database.execute("PRAGMA user_version").fetchone()]

    return dump("runs.sqlite3"), dump("history.sqlite3"), sorted(os.listdir(folder / "transfers"))


def migrating(folder, killed_at=0):
    return subprocess.Popen([sys.executable, "-c", MIGRATE, folder, str(killed_at)], stdin=subprocess.PIPE)


async def test_the_sample_opens_whole():
    async with workspace(restore_state("runs-v1")) as opened:
        (pull,) = await claim_pending_pulls(opened)
        first, again = await opened.runs.parts_of(pull.run.tag)
        assert (pull.run.name, dict(pull.run.sweep.parameters)) == ("lr", {"lr": ("0.1", "0.2")})
        assert (pull.results.pull, pull.results.clean_up, pull.parts) == (("{out}",), True, [again])
        assert [(part.job_id, part.array, part.pull, part.destination) for part in (first, again)] == [
            ("1", "0-1", PullState.DONE, f"{DOWNLOADS}/alpha-1"),
            ("3", "1", PullState.TO_PULL, f"{DOWNLOADS}/alpha-1"),
        ]
        assert (await opened.runs.submission(again.tag)).native_options == ("--array=1",)
        uploaded = (await opened.runs.uploads(pull.run.tag))["train.sh"]
        assert (uploaded.size, int(uploaded.modified), uploaded.digest[:8]) == (82, 1798901444, "065c4a3b")
        (array,) = await opened.runs.arrays(first.place, ["4"])
        assert (array.tasks, array.cancelled) == ("0-1,4", "2-3")
        jobs = [job async for page in opened.clusters[0].store.load(0) for job in page.jobs]
        assert {job.id: job.state for job in jobs} == {
            "1_0": State.COMPLETED,
            "1_1": State.FAILED,
            "3_1": State.COMPLETED,
            "4_[0-1,4]": State.PENDING,
        }
        assert opened.notes == ()


@pytest.mark.parametrize("history", ["kept", "deleted"])
async def test_the_pulls_that_the_first_release_left_are_still_due(history):
    config = restore_state()
    if history == "deleted":
        (state_folder() / "history.sqlite3").unlink()
    async with workspace(config) as opened:
        pulls = {
            f"{pull.cluster.name}:{pull.parts[0].job_id}": pull for pull in await claim_pending_pulls(opened)
        }
        assert {
            ref: (
                pull.parts[0].destination.removeprefix(DOWNLOADS),
                pull.results.clean_up,
                pull.parts[0].array,
            )
            for ref, pull in pulls.items()
        } == {
            "alpha:7": ("/alpha-4", False, "1" if history == "kept" else None),
            "alpha:8": ("/alpha-8", True, "0-3"),
            "alpha:9": ("/alpha-9", False, "0-1"),
            "beta:1": ("/alpha-9", False, "0-1"),
            "alpha:13": ("/alpha-13", True, "0-1"),
            "alpha:16": ("/alpha-16", False, "0-1"),
        }
        assert pulls["alpha:9"].run == pulls["beta:1"].run
        assert [pulls["beta:1"].parts[0].number_of(index) for index in (0, 1)] == [2, 3]
        assert opened.notes == ()


async def test_the_submits_of_the_first_release_keep_their_scripts_and_parameters_through_an_edit_of_setup():
    config = restore_state()
    async with workspace(config) as opened:
        alpha = opened.cluster("alpha")
        await opened.runs.adopt(alpha.runs.address, "alpha")
        jobs = {job.id: job async for page in alpha.store.load(0) for job in page.jobs}
    config.write_text(config.read_text().replace("[clusters.alpha]", '[clusters.alpha]\nsetup = "true"'))
    async with workspace(config) as opened:
        runs = opened.cluster("alpha").runs
        _, plain = await runs.run_of(jobs["1"])
        submission = await opened.runs.submission(plain.tag)
        assert (plain.sent, len(submission.arguments), submission.script[:2]) == (
            SubmitState.ACCEPTED,
            1,
            b"#!",
        )
        (run, first), (same, again) = [await runs.run_of(jobs[each]) for each in ("4_1", "7_1")]
        assert (run, first.pull, await opened.runs.parts_of(run.tag)) == (
            same,
            PullState.DONE,
            [first, again],
        )
        stored = jobs["4_1"]
        bare = Job(cluster="alpha", id="4_1", name="", state=State.FAILED, submit=stored.submit)
        assert (await runs.with_runs([bare]))[0].parameters == stored.parameters is not None
        assert await runs.run_of(jobs["3"]) is None


def test_a_migration_that_is_killed_at_any_moment_ends_the_same(tmp_path):
    restore_state()
    whole = shutil.copytree(state_folder(), tmp_path / "whole")
    assert migrate(whole) is None
    killed = 0
    for moment in (1, 2, 3, *range(5, 1000, 6)):
        folder = shutil.copytree(state_folder(), tmp_path / str(moment))
        process = migrating(folder, moment)
        process.communicate()
        assert (migrate(folder), contents(folder)) == (None, contents(whole)), moment
        if process.returncode == 0:
            break
        killed += process.returncode == -9
    assert killed > 10


def test_processes_that_start_at_once_migrate_once(tmp_path):
    restore_state()
    whole = shutil.copytree(state_folder(), tmp_path / "whole")
    assert migrate(whole) is None
    processes = [migrating(state_folder()) for _ in range(4)]
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4
    assert contents(state_folder()) == contents(whole)


async def test_on_a_full_disk_the_old_files_stay_and_are_migrated_later():
    with small_disk(state_folder()):
        config = restore_state()
        with full_disk(state_folder()):
            async with workspace(config) as opened:
                assert [job async for page in opened.cluster("alpha").store.load(0) for job in page.jobs]
                assert await claim_pending_pulls(opened) == []
                assert "is not fully migrated yet" in opened.notes[0]
        async with workspace(config) as opened:
            assert len(await claim_pending_pulls(opened)) == 6


async def test_a_damaged_store_is_reported_and_left_where_it_is(tmp_path):
    (file := tmp_path / "runs.sqlite3").write_bytes(content := b"no database\n" * 500)
    store, run = RunStore(tmp_path), Run(tag="t", name="n", created_at=0)
    assert not await store.save(run)
    assert (await store.runs(["t"]), store.is_saved("t")) == ({"t": run}, False)
    assert (
        "move it away" in store.notes[0] and [*tmp_path.iterdir()] == [file] and file.read_bytes() == content
    )
    file.unlink()
    assert await store.save() and await RunStore(tmp_path).runs(["t"]) == {"t": run}


async def test_a_lock_keeps_out_other_processes_until_its_own_ends_and_many_take_one_descriptor(tmp_path):
    holder = (
        "import pathlib, sys; from slurmtui.store.claims import Claims\n"
        "claim = Claims(pathlib.Path(sys.argv[1])).take('a'); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder, tmp_path], **pipes) as process:
        await asyncio.to_thread(process.stdout.readline)
        claims, before = Claims(tmp_path), len(os.listdir("/dev/fd"))
        many = [claims.take(str(number)) for number in range(300)]
        assert (all(many), claims.take("a"), Claims(tmp_path).take("7")) == (True, None, None)
        assert len(os.listdir("/dev/fd")) <= before + 1
        process.kill()
    assert claims.take("a")
