"""The store of remembered jobs, and what it does when its file cannot be used."""

import asyncio
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from slurmtui.base.cooperative import BATCH
from slurmtui.config.schema import ClusterConfig
from slurmtui.model.coverage import Coverage
from slurmtui.model.job import Job, State
from slurmtui.store.cluster_store import PAGE, ClusterStore
from slurmtui.store.database import HISTORY, Database
from slurmtui.store.migrations import migrate
from tests.support.disk import full_disk, small_disk

RECORDING = Path(__file__).parents[2] / "recordings/store-v1.sql"
THEN = 1_750_000_000
NOBODY = 65534

# Every field is set, so that none can drop out of the format unseen.
WHOLE = Job(
    cluster="alpha", id="41", name="caf\udce9 é", state=State.FAILED, native_state="FAILED", user="ada",
    reason="NonZeroExitCode", note="it failed", partition="gpu", node_list="gpu-[1-2]", node_count=2, cpus=8,
    gpus=4, submit=THEN - 900, start=THEN - 800, end=THEN - 200, elapsed=600, cpu_time=4800, time_limit=3600,
    exit_code=3, signal=9, consumed_energy=5000, workdir="/scratch/vit", stdout="/scratch/vit/41.out",
    stderr="/scratch/vit/41.err", raw_id="41", held=True, stdout_pattern="%j.out", stderr_pattern="%j.err",
    first_submit=THEN - 1000,
)  # fmt: skip
RUNNING = Job(
    cluster="alpha", id="42_1", name="sweep", state=State.RUNNING, submit=THEN - 100, start=THEN - 50,
    elapsed=50, stdout_pattern="%A_%a.log",
)  # fmt: skip


def ended(number, **changes):
    job = Job(cluster="alpha", id=str(number), name="n", state=State.COMPLETED, submit=THEN, end=THEN + 1)
    return replace(job, **changes)


@pytest.fixture
async def store(tmp_path):
    """Each call opens the store as another run of the program would."""
    opened = []

    def store(folder=tmp_path, name="alpha", host="alpha"):
        opened.append(Database(folder))
        return ClusterStore(opened[-1], name, ClusterConfig(host=host))

    yield store
    for database in opened:
        await database.close()


async def loaded(cluster_store, since=0):
    return [job async for page in cluster_store.load(since) for job in page.jobs]


async def covered(cluster_store):
    return [page async for page in cluster_store.load(0)][-1].coverage.spans


def run_sql(folder, script):
    with closing(sqlite3.connect(folder / HISTORY.file_name)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("text", ["plain", "caf\udce9 \udcff\udc80", "é 訓練 🎉", 'a"b\\udce9\n\0'])
async def test_a_job_comes_back_as_it_was(store, text):
    jobs = [replace(WHOLE, name=text, workdir=f"/{text}"), ended(1, end=THEN - 500)]
    assert await store().save(jobs, THEN) == jobs
    assert await loaded(store()) == jobs


async def test_jobs_belong_to_a_host_and_not_to_its_name(store):
    await store().save([WHOLE], THEN)
    assert await loaded(store(name="renamed")) == [replace(WHOLE, cluster="renamed")]
    assert await loaded(store(host="elsewhere")) == []


async def test_pages_give_live_jobs_and_then_the_newest_each_once(store):
    jobs = [ended(number, end=THEN + number // (PAGE + 50)) for number in range(3 * PAGE)]
    await store().save([RUNNING, *jobs], THEN)
    assert await loaded(store()) == [RUNNING, *reversed(jobs)]
    assert await loaded(store(), since=THEN + 2) == [RUNNING, *reversed(jobs[2 * (PAGE + 50) :])]


async def test_a_job_that_left_the_queue_is_unknown_and_a_late_writer_undoes_no_end(store):
    cluster_store = store()
    await cluster_store.save([RUNNING], THEN)
    await cluster_store.end_poll([], THEN + 10)
    assert [job.state for job in await loaded(cluster_store)] == [State.UNKNOWN]
    await cluster_store.save(
        [replace(RUNNING, state=State.FAILED, end=THEN + 5, stdout_pattern=None)], THEN + 20
    )
    await store().save([RUNNING], THEN + 1)
    assert await loaded(cluster_store) == [replace(RUNNING, state=State.FAILED, end=THEN + 5)]


async def test_what_accounting_added_outlasts_a_later_look_at_the_queue(store):
    listed = ended(1, state=State.CANCELLED, native_state="CANCELLED")
    whole = replace(listed, native_state="CANCELLED by 1000", cpu_time=40)
    for moment, job in enumerate((listed, replace(whole, from_accounting=True), listed)):
        await store().save([job], THEN + moment)
    assert await loaded(store()) == [whole]


async def test_a_batch_fits_the_limits_of_an_old_sqlite(store):
    cluster_store = store()
    await cluster_store.database.read(
        lambda opened: opened.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    )
    await cluster_store.save([ended(number) for number in range(BATCH)], THEN)
    assert (len(await loaded(cluster_store)), cluster_store.database.notes) == (BATCH, ())


async def test_only_its_owner_can_read_it(store, tmp_path):
    folder, before = tmp_path / "state", os.umask(0)
    try:
        await store(folder).save([WHOLE], THEN)
    finally:
        os.umask(before)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()} == {HISTORY.file_name: 0o600}


async def test_a_file_of_version_1_opens_whole(store, tmp_path):
    run_sql(tmp_path, RECORDING.read_text())
    cluster_store = store()
    (page,) = [page async for page in cluster_store.load(0)]
    assert page.jobs == [replace(RUNNING, elapsed=60), WHOLE]
    assert (page.polled_at, page.coverage.spans) == (THEN + 10, ((THEN - 86400, THEN - 300),))
    (sibling,) = await cluster_store.save([ended("42_2", submit=RUNNING.submit)], THEN + 20)
    assert (sibling.stdout_pattern, cluster_store.database.notes) == ("%A_%a.log", ())


def rewriting(change):
    return lambda folder: (folder / HISTORY.file_name).write_bytes(
        change((folder / HISTORY.file_name).read_bytes())
    )


DAMAGE = {
    "garbage": rewriting(lambda _: b"no database\n" * 500),
    "truncated": rewriting(lambda content: content[: len(content) // 2]),
    "schema that is not text": rewriting(lambda content: content.replace(b"TABLE jobs", b"T\xffBLE jobs")),
    "lost column": rewriting(lambda content: content.replace(b"seen_at REAL", b"seen_by REAL")),
    "lost table": lambda folder: run_sql(folder, "DROP TABLE jobs"),
    "bad record": lambda folder: run_sql(folder, """UPDATE jobs SET record = '{"id": 4' WHERE id = '41'"""),
    "bad coverage": lambda folder: run_sql(folder, "UPDATE clusters SET coverage = '[1'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("migrated", [False, True])
async def test_a_damaged_file_is_set_aside_with_a_note(store, tmp_path, damage, migrated):
    run_sql(tmp_path, RECORDING.read_text())
    assert not (migrated and migrate(tmp_path))
    DAMAGE[damage](tmp_path)
    content = (tmp_path / HISTORY.file_name).read_bytes()
    cluster_store = store()
    assert (await loaded(cluster_store), await covered(cluster_store)) == ([], ())
    (aside,) = tmp_path.glob("*.damaged-*")
    assert aside.read_bytes() == content or not migrated
    await cluster_store.save([WHOLE], THEN)
    (note,) = cluster_store.database.notes
    assert note.endswith(f"moved to {aside}")
    assert await loaded(store()) == [WHOLE]


async def test_no_changed_byte_raises(store, tmp_path):
    run_sql(tmp_path, RECORDING.read_text())
    good, chance, noticed = (tmp_path / HISTORY.file_name).read_bytes(), random.Random(1), 0
    for offset in chance.sample([offset for offset, byte in enumerate(good) if byte], 40):
        (tmp_path / HISTORY.file_name).write_bytes(good[:offset] + b"\xff" + good[offset + 1 :])
        cluster_store = store()
        await loaded(cluster_store)
        await cluster_store.save([RUNNING], THEN + 20)
        await cluster_store.database.close()
        noticed += bool(cluster_store.database.notes)
    assert noticed > 20


async def test_a_file_deleted_in_use_is_made_again_and_claims_no_lost_jobs(store, tmp_path):
    cluster_store = store()
    generation = cluster_store.database.generation
    await cluster_store.save([ended(1)], THEN)
    (tmp_path / HISTORY.file_name).unlink()
    await cluster_store.save([ended(2)], THEN)
    await cluster_store.cover((THEN, THEN + 9), generation)
    assert (await loaded(store()), await covered(store()), cluster_store.database.notes) == (
        [ended(2)],
        (),
        (),
    )


async def test_a_file_from_a_newer_version_is_left_alone(store, tmp_path):
    run_sql(
        tmp_path, RECORDING.read_text() + f"PRAGMA user_version = {HISTORY.version + 1}; DROP TABLE jobs;"
    )
    content = (tmp_path / HISTORY.file_name).read_bytes()
    cluster_store = store()
    assert (await loaded(cluster_store), await cluster_store.save([WHOLE], THEN)) == ([], None)
    assert "a newer slurmtui" in cluster_store.database.notes[0]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {HISTORY.file_name: content}


@pytest.mark.parametrize("earlier", [[], [WHOLE]], ids=["new", "in use"])
async def test_a_full_disk_gives_a_note_until_there_is_room(store, tmp_path, earlier):
    with small_disk(tmp_path):
        if earlier:
            await store().save(earlier, THEN)
        cluster_store = store()
        with full_disk(tmp_path):
            assert await cluster_store.save([ended(1)], THEN) is None
            assert await loaded(cluster_store) == earlier
            (note,) = cluster_store.database.notes
            assert note.startswith("Jobs are not being remembered")
        await cluster_store.save([ended(1)], THEN)
        assert (await loaded(cluster_store), cluster_store.database.notes) == ([ended(1), *earlier], ())


LIMITED = """
import asyncio, resource
from slurmtui.config.schema import ClusterConfig
from slurmtui.config.paths import state_folder
from slurmtui.store.database import Database
from slurmtui.store.cluster_store import ClusterStore

memory = ClusterStore(Database(state_folder()), "alpha", ClusterConfig(host="alpha"))
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
for limit in (5000, most):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, most))
    asyncio.run(memory.end_poll([], 1))
    print(memory.database.notes)
"""


def test_a_limit_on_file_size_gives_a_note_until_it_is_raised():
    limited, raised = subprocess.check_output([sys.executable, "-c", LIMITED], text=True).splitlines()
    assert ("Jobs are not being remembered" in limited, raised) == (True, "()")


@pytest.mark.parametrize("earlier", [[], [WHOLE]], ids=["new", "in use"])
async def test_a_read_only_folder_gives_a_note_until_it_is_writable(store, earlier):
    with ExitStack() as stack:
        # Not tmp_path, which only its owner can reach.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Loads the thread pool while Python's own files can still be read.
        await asyncio.to_thread(int)
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, -1)
            os.seteuid(NOBODY)
            stack.callback(os.seteuid, 0)
        if earlier:
            await store(folder).save(earlier, THEN)
        cluster_store = store(folder)
        folder.chmod(0o500)
        assert await cluster_store.save([ended(1)], THEN) is None
        assert await loaded(cluster_store) == earlier
        (note,) = cluster_store.database.notes
        assert note.startswith("Jobs are not being remembered")
        folder.chmod(0o700)
        await cluster_store.save([ended(1)], THEN)
        assert (await loaded(cluster_store), cluster_store.database.notes) == ([ended(1), *earlier], ())


WRITER = """
import asyncio, pathlib, sys
from slurmtui.config.schema import ClusterConfig
from slurmtui.model.job import Job, State
from slurmtui.store.database import Database
from slurmtui.store.cluster_store import ClusterStore

async def main(folder, writer):
    memory = ClusterStore(Database(pathlib.Path(folder)), "alpha", ClusterConfig(host="alpha"))
    print("ready", flush=True)
    sys.stdin.read()
    for number in range(15):
        ids = (f"{writer}{number}", f"shared{number}")
        jobs = [Job(cluster="alpha", id=each, name="n", state=State.FAILED, end=9) for each in ids]
        assert await memory.save(jobs, 10), memory.database.notes

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("damaged", [False, True], ids=["new", "damaged"])
async def test_processes_that_write_at_once_lose_and_double_nothing(store, tmp_path, damaged):
    if damaged:
        (tmp_path / HISTORY.file_name).write_text("no database\n" * 500)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        writers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name], **pipes))
            for name in "abcd"
        ]
        assert [writer.stdout.readline() for writer in writers] == [b"ready\n"] * 4
        for writer in writers:
            writer.stdin.close()
    assert [writer.returncode for writer in writers] == [0] * 4
    expected = [f"{name}{number}" for name in (*"abcd", "shared") for number in range(15)]
    assert sorted(job.id for job in await loaded(store())) == sorted(expected)
    assert len(list(tmp_path.glob("*.damaged-*"))) == damaged


spans = st.tuples(st.integers(0, 60), st.integers(0, 60))


def seconds_in(*spans):
    return {second for first, last in spans for second in range(first, last)}


@given(st.lists(spans, max_size=8), spans)
def test_coverage_is_what_was_read_and_its_gaps_are_the_rest_newest_first(read, window):
    coverage = Coverage()
    for span in read:
        coverage = coverage.including(*span, now=60)
    edges = [edge for span in coverage.spans for edge in span]
    assert edges == sorted(set(edges))
    assert seconds_in(*coverage.spans) == seconds_in(*read)
    unread = seconds_in(window) - seconds_in(*read)
    while gap := coverage.newest_gap(*window):
        assert max(unread) in seconds_in(gap) <= unread
        unread -= seconds_in(gap)
        coverage = coverage.including(*gap, now=60)
    assert unread == set()


def test_after_an_outage_nothing_new_counts_as_read_for_a_while():
    coverage = Coverage(((THEN - 900, THEN - 300),)).after_failure(THEN)
    assert coverage.including(THEN - 300, THEN, THEN + 60).spans == ((THEN - 900, THEN - 300),)
    assert coverage.including(THEN - 300, THEN, THEN + 3600).spans == ((THEN - 900, THEN),)


async def test_what_a_wrong_clock_wrote_shuts_out_nothing(store):
    future = time.time() + 86400
    cluster_store = store()
    await cluster_store.end_poll([], future)
    await cluster_store.save([RUNNING], THEN)
    await cluster_store.end_poll([RUNNING.id], THEN)
    assert await loaded(cluster_store) == [RUNNING]
    assert Coverage(((0, future),)).between(0, THEN).spans == ()
