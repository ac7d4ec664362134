"""What a release has stored opens whole. `tests/recordings/README.md` says how each sample was made."""

import json
import os
import re
import shutil
import time
import tomllib

import msgspec
import pytest

from slurmtui.cli.attach import proxy
from slurmtui.config.job_file import load_job_file
from slurmtui.config.paths import state_folder
from slurmtui.config.pool_file import load_pool_file
from slurmtui.model.columns import Sort
from slurmtui.model.job import Job, State
from slurmtui.model.pool import CrashBackoff, Pool, ScalingRules
from slurmtui.model.spec import Environment, JobSpec, Resources
from slurmtui.model.sweep import Sweep
from slurmtui.remote.command import Command
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine.metadata import JobMetadataFiles
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.schedulers.submit_once import run_once
from slurmtui.services.attach.notebook import read_server
from slurmtui.services.pools.lease import Lease, RunsElsewhere
from slurmtui.services.transfers.download import Download
from slurmtui.services.workspace import load_config
from slurmtui.store.claims import Claims
from slurmtui.store.cluster_store import ClusterStore
from slurmtui.store.database import Database
from slurmtui.store.kubernetes_archive import Archive, log_name, read_progress
from slurmtui.store.migrations import migrate
from slurmtui.store.notes import NoteStore
from slurmtui.store.outbox import Outbox
from slurmtui.store.pools import PoolState, open_pool_store
from slurmtui.store.preferences import Preferences, load_preferences, preferences_file
from slurmtui.store.transfers import CopiedFiles, claim_all
from tests.support.recordings import RECORDINGS, restore_state

SAMPLES = {
    ("Config", 1): "config-v1.toml",
    ("Job file", 1): "job-v1.toml",
    ("Pool file", 1): "pool-v1.toml",
    ("Remembered jobs", 1): "submits-v1/history.sql",
    ("Remembered jobs", 2): "runs-v1/history.sql",
    # Opened in tests/unit/store/test_runs.py.
    ("Runs", 1): "runs-v1/runs.sql",
    ("Notes", 1): "notes-v1/notes.sql",
    ("The grid's look", 1): "submits-v1/preferences.json",
    ("Unfinished transfers", 1): "submits-v1/transfers",
    ("The record of copied files", 1): "submits-v1/written-v1.sql",
    ("A pool's memory", 1): "pool-memory-v1.json",
    ("Kubernetes logs", 1): "kubernetes-1",
    ("Partial files", 1): "partial-v1",
    ("Answers to submits", 1): "submit-answer-v1",
    # Opened in tests/unit/runs/test_run_records.py.
    ("Run records", 1): "run-record-v1",
    ("A pool's lease", 1): "pool-v1.lease",
    ("A pool's drained workers", 1): "pool-drained-1",
    # Opened in tests/integration/test_process.py.
    ("Plain processes", 1): "process-record-v1",
    # Opened in tests/unit/schedulers/test_gcp.py.
    ("Google Cloud settings", 1): "batch-settings-v1.sh",
    ("Grid Engine notes", 1): "gridengine-notes-v1",
    ("Keys and ssh entries for jobs", 1): "ssh-1",
    ("A notebook's port and token", 1): "notebooks-1",
}
ALPHA = "483be59a511aac52a38dc9b80e8e23cd"
RECORDED_AT = 1798900800


def test_every_version_of_every_format_in_the_manual_has_a_sample():
    manual = (RECORDINGS.parents[1] / "docs/storage.md").read_text()
    rows = re.findall(r"^\| \[?([^]|]+?)(?:\]\S+)? \|.* \| (\d+) \|$", manual, re.MULTILINE)
    listed = {(name, version) for name, latest in rows for version in range(1, int(latest) + 1)}
    assert listed == {key for key, sample in SAMPLES.items() if (RECORDINGS / sample).exists()}


def as_far_as(written, read):
    """What was read, without the fields that the sample does not have."""
    if isinstance(written, dict) and isinstance(read, dict):
        return {key: as_far_as(value, read.get(key, "lost")) for key, value in written.items()}
    return read


def assert_whole(written, read):
    assert as_far_as(written, json.loads(msgspec.json.encode(read))) == written


def rows_of(table):
    """The JSON records in the sample's table."""
    dump = (RECORDINGS / "submits-v1/history.sql").read_text()
    return [json.loads(each) for each in re.findall(rf"""INTO "{table}" .*?'(\{{.*\}})'""", dump)]


def put(sample, relative_path):
    (path := state_folder() / relative_path).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if (RECORDINGS / sample).is_dir() else shutil.copy)(RECORDINGS / sample, path)
    return path


@pytest.fixture
async def here(offline_laptop):
    """This machine as a cluster, so that the test's state folder is the cluster's too."""
    async with offline_laptop.configure(here={"scheduler": "process"}).workspace() as workspace:
        await (cluster := workspace.cluster("here")).connect()
        yield cluster


@pytest.fixture
async def history():
    """Gives the store, and what it remembers of each cluster."""
    clusters = load_config(restore_state()).clusters
    database = Database(state_folder())
    yield database, {name: ClusterStore(database, name, config) for name, config in clusters.items()}
    assert database.notes == ()
    await database.close()


# What the user writes


def test_a_config():
    path = RECORDINGS / "config-v1.toml"
    config = msgspec.to_builtins(load_config(path))
    for cluster in config["clusters"].values():
        for own in cluster.pop("scheduler_configs"):
            cluster.update(own)
    assert_whole(tomllib.loads(path.read_text()), config)


def test_a_job_file_and_the_values_that_its_seeds_draw():
    assert load_job_file(RECORDINGS / "job-v1.toml", SCHEDULERS) == JobSpec(
        name="lr-sweep", command="python train.py {config} {seed} {lr} {dropout} {opt} {out}",
        workdir="~/runs", code=str(RECORDINGS), input_files=("job-v1.toml",), pull=("{out}", "*.csv"),
        clean_up=True,
        resources=Resources(
            cpus=4, nodes=2, gpus=1, gpu_type="a100", memory=16 << 30, time=36 * 3600, partition="gpu",
            account="vision", qos="long", exclude=("gpu-3",), native=("--exclusive",),
            scheduler_keys={"shared_memory": "8G", "retries": 2},
        ),
        environment=Environment(
            modules=("cuda/12.4",), conda="torch", venv="~/venvs/torch", container="~/images/torch.sif",
            variables={"OMP_NUM_THREADS": "4"},
            scheduler_keys={"secrets": {"WANDB_API_KEY": "wandb/api-key"}, "volumes": {"/sets": "a-claim"}},
        ),
        sweep=Sweep(
            parameters={
                "config": ("job-v1.toml",), "seed": ("0", "1"), "lr": ("3.76123e-05", "1.42549e-05"),
                "dropout": ("0.243764", "0.407656"), "opt": ("sgd",),
            },
            drawn_together=("lr", "dropout"), max_running=2,
        ),
    )  # fmt: skip


def test_a_pool_file():
    assert load_pool_file(RECORDINGS / "pool-v1.toml", SCHEDULERS) == Pool(
        name="render", cluster="alpha", folder=str(RECORDINGS), interval=1, timeout=60, backlog=". ./backlog",
        backlog_on="here", signal=None, drain="echo $SLURMTUI_JOB_ID >>drained", drain_on="cluster",
        rules=ScalingRules(min=0, max=2, tasks_per_worker=1, grow_after=0, shrink_after=1, warm_up=2),
        worker=JobSpec(
            name="pool.render", command="mkdir crashed && exit 1; sleep 600", workdir="~",
            resources=Resources(cpus=1, time=12 * 3600),
            environment=Environment(variables={"QUEUE": "frames"}),
        ),
    )  # fmt: skip


# On the laptop


async def test_remembered_jobs(history):
    _, stores = history
    read = {}
    for store in stores.values():
        (page,) = [page async for page in store.load(0)]
        read |= {job.ref: job for job in page.jobs}
        assert int(page.polled_at) == 1798900761
    written = {f"{record['cluster']}:{record['id']}": record for record in rows_of("jobs")}
    assert len(read) == len(written) == 19
    assert_whole(written, read)


async def test_the_time_that_the_remembered_jobs_cover(history, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: RECORDED_AT)
    (page,) = [page async for page in history[1]["alpha"].load(0)]
    assert page.coverage.spans == ((1798295948.3927755, 1798900461.7556272),)


async def test_the_log_patterns_of_remembered_arrays(history):
    _, stores = history
    arrays = rows_of("arrays")
    assert len(arrays) == 7
    for array in arrays:
        cluster, number = array["cluster"], array["id"].partition("_")[0]
        task = Job(cluster=cluster, id=f"{number}_9", name="n", state=State.FAILED, submit=array["submit"])
        (informed,) = await stores[cluster].save([task], RECORDED_AT)
        assert (informed.stdout_pattern, informed.stderr_pattern) == ("slurm-%A_%a.out",) * 2


async def test_a_picked_log(history):
    store = history[1]["alpha"]
    (job,) = await store.load_by_parent(["1"])
    picked = [await store.picked_log(job, stderr=stderr) for stderr in (False, True)]
    assert picked == ["/home/me/project/other.log", None]


async def test_notifications_and_which_channels_have_had_them(history, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: RECORDED_AT)
    outbox, keys = Outbox(history[0], Claims(None)), ["1 1798900741 end", "3 1798900744 end"]
    assert await outbox.known(ALPHA, keys) == set(keys)
    assert int(await outbox.begin(ALPHA, ["toast"], RECORDED_AT)) == 1798900747
    assert not (await outbox.pending("toast", [ALPHA], ["end", "fail"], 0, 0)).notifications
    untold = (await outbox.pending("bell", [ALPHA], ["end", "fail"], 0, 0)).notifications
    assert len(untold) == 2
    for written, read in zip(rows_of("notices"), untold, strict=True):
        assert_whole(written, read)


async def test_notes():
    restore_state("notes-v1")
    store = NoteStore(state_folder())
    of_a_run, of_a_job = (await store.load()).values()
    await store.database.close()
    assert (of_a_run.text, of_a_run.run) == ("first try", "20270103-144713-b050587b")
    assert (of_a_job.text, of_a_job.place, of_a_job.job.ref) == ("from sbatch", ALPHA, "alpha:3")


def test_the_grids_look():
    restore_state()
    assert load_preferences(preferences_file()) == Preferences(
        sort=Sort("cluster", False), columns={"elapsed": False}, window=3 * 86400, light=True
    )


def test_a_pull_that_waits_for_its_job():
    restore_state()
    assert migrate(state_folder()) is None
    claimed, notes = claim_all(state_folder() / "transfers")
    for each in claimed:
        each.release()
    (transfer,) = [each.request for each in claimed]
    assert notes == []
    assert (transfer.direction, transfer.cluster, transfer.identity) == ("download", "alpha", ALPHA)
    assert (transfer.sources, transfer.workdir) == (("out", "*.csv"), "/home/me/project")
    assert transfer.destination == "/home/me/laptop/downloads/alpha-2"


def test_the_record_of_copied_files():
    restore_state()
    record, folder = CopiedFiles(state_folder()), "/home/me/laptop/downloads/alpha-4"
    source = "alpha.example.org:/home/me/slurmtui-runs/flaky-alpha-20270102-143904-bf2ae554/out/flaky-4"
    assert record.stamps("", [folder]) == [
        (f"{folder}/{task}/result.txt", f"{source}/{task}/result.txt", f"3 1798900745.{fraction} -", "")
        for task, fraction in enumerate(("775341", "775341", "7654357"))
    ]
    uploaded = [len(record.stamps(f"{name}.example.org", ["/home/me"])) for name in ("alpha", "beta")]
    assert uploaded == [12, 3]


def test_a_pools_stored_state():
    put("pool-memory-v1.json", f"pools/render-{ALPHA}.json")
    with open_pool_store(state_folder(), "render", ALPHA) as store:
        assert store.state == PoolState(
            workers={"7", "9"},
            asked={"9@1798900690": 1798900693.3175123},
            crashes=CrashBackoff(1, 1798900688.2094338),
        )


def test_a_deleted_kubernetes_job_and_its_log():
    (path,) = put("kubernetes-1", "kubernetes-1").glob("*/deleted/*")
    archive = Archive(None, None, "team-3")
    (deleted,) = archive.deleted(names=frozenset({"train-0a333"}))
    (job,) = deleted.jobs
    assert_whole(json.loads(path.read_text())["jobs"][0], job)
    assert json.loads(deleted.manifest)["metadata"]["name"] == "train-0a333"
    log = archive.log(log_name(job))
    assert log.read_text() == "epoch 1\nepoch 2\n"
    assert_whole(json.loads(log.with_suffix(".json").read_text()), read_progress(log))


async def test_a_partial_file_is_resumed(here, tmp_path):
    (source := tmp_path / "model.pt").write_bytes(b"0123456789abcde\n" * 2**20)
    source.chmod(0o644)
    os.utime(source, (1750000000, 1750000000))
    destination = shutil.copytree(RECORDINGS / "partial-v1", tmp_path / "arrived")
    report = await Download(here, [str(source)], destination).run()
    assert (report.resumed_bytes, os.listdir(destination)) == (160, ["model.pt"])
    assert (destination / "model.pt").read_bytes() == source.read_bytes()


# On a cluster


async def test_the_answer_to_a_submit_is_given_again_and_nothing_runs(here):
    (record,) = put("submit-answer-v1", "submits-1").iterdir()
    answer = await run_once(here.host, record.name, "script", Command(("echo", "submitted twice")))
    assert (answer.status, answer.stdout, answer.stderr) == (0, b"13\n", b"")


async def test_a_pools_lease_keeps_off_another_machine(here):
    lease = put("pool-v1.lease", "pools/render.lease")
    # It lapses by the cluster's clock, which a test cannot set.
    lease.write_text(lease.read_text().replace("1798901115", f"{time.time() + 99:.0f}"))
    with pytest.raises(RunsElsewhere, match=r"running on laptop\.example\.org, as process 18784"):
        await Lease(here, "render", 60).renew()


async def test_a_worker_that_another_machine_drained_is_not_drained_again(here):
    shutil.copytree(RECORDINGS / "pool-drained-1", state_folder() / "pools/render.drained-1", symlinks=True)
    lease, live = Lease(here, "render", 60), ["41@1798901000", "42@1798901000"]
    assert [await lease.claim_drain(run, live) for run in live] == [False, True]


def test_an_ssh_entry_still_names_its_job():
    (entry,) = (RECORDINGS / "ssh-1/hosts").iterdir()
    given = proxy.make_context("proxy", re.search(" proxy (.*)", entry.read_text())[1].split()).params
    assert (given["job"], given["node"], given["submitted"]) == ("alpha:1", "alpha-1", 1799070200)


async def test_a_running_notebook_is_still_found(here):
    (run,) = put("notebooks-1", "notebooks-1").iterdir()
    server = await read_server(here, run.name)
    assert (server.port, server.url.path) == (22742, "/?token=made-up")


async def test_grid_engine_notes(offline_laptop):
    (path,) = put("gridengine-notes-v1", "gridengine").glob("*/*")
    setup = "export SGE_ROOT=/opt/sge; unset SGE_CELL SGE_CLUSTER_NAME"
    async with offline_laptop.configure(
        here={"scheduler": "process", "setup": setup}
    ).workspace() as workspace:
        await (cluster := workspace.cluster("here")).connect()
        metadata_files = JobMetadataFiles(cluster.host, read_only=True)
        await metadata_files.read(["1", "2"], Lane.HISTORY)
    _, array, _, held, deletion = (json.loads(line[2:]) for line in path.read_text().split("\n") if line)
    assert_whole({"1": array["facts"], "2": held["facts"]}, metadata_files.facts)
    assert_whole(deletion["deletion"], *metadata_files.deletions("2"))
    assert metadata_files.notes == ()
