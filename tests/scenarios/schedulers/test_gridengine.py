"""Grid Engine through the command line and the app, against a real cell in another time zone."""

import asyncio
import time
from datetime import datetime

import pytest

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import State
from slurmtui.model.spec import Resources
from slurmtui.schedulers.registry import detect_scheduler
from slurmtui.services.jobs.lookup import take_snapshot
from slurmtui.services.submit.submit_request import SubmitRequest
from tests.sandbox import wait_until
from tests.sandbox.gridengine import ALIAS, HOST
from tests.support.driver import eventually
from tests.support.gridengine_site import Rig
from tests.support.site import submit

pytestmark = pytest.mark.long

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"


@pytest.fixture
def rig(cell, tmp_path):
    return Rig(cell, tmp_path)


def test_a_job_files_resources_reach_the_cell_and_the_rest_is_said(rig):
    described = """\ufeffname = "3 é/x"\r
        command = '''echo "$NSLOTS $QUEUE $(ulimit -v)"\n#$ -l h_rt=1\n[[ -n $BASH ]] && echo err >&2'''\r
        [resources]
        cpus = 2\ngpus = 1\nmemory = "2G"\ntime = "10m"\npartition = "all.q"\nexclude = ["node-[01-06]"]
        qos = "high"\ngpu_type = "a100"\nnodes = 2
    """
    rig.configure(gpu_resource="card")
    result = rig.submit("job.toml", described, "--follow")
    for message in ("no QOS", "no GPU types", "2 nodes", "named job-3__x", "takes 2 GPUs"):
        assert message in result.stderr
    ref = next(word for word in result.stdout.split() if word.startswith("site:"))
    assert rig.laptop.run("logs", ref).stdout == f"2 all.q {1 << 21}\nerr\n"
    job = rig.laptop.json("info", ref)
    assert [job[key] for key in ("cpus", "gpus", "time_limit", "partition")] == [2, 1, 600, "all.q"]
    assert abs(datetime.fromisoformat(job["end"]).timestamp() - time.time()) < 60

    excluded = rig.submit(
        "job.toml", 'command = "true"\n[resources]\nexclude = ["node-[06-08]"]'
    ).stdout.strip()
    wait_until(lambda: f"offers only qf:hostname={HOST}" in rig.laptop.run("info", excluded).stdout)
    rig.configure(gpu_resource="tpu")
    assert "gpu_resource" in rig.submit("job.toml", 'command = "true"\n[resources]\ngpus = 1', code=1).stderr


def test_a_job_that_asks_for_more_than_any_queue_offers_will_never_start(rig):
    def waiting(*options):
        return "site:" + rig.cell.qsub("true", "-a", "203512312359", *options, cwd=rig.folder)

    never = {
        waiting("-q", "short.q", "-l", "h_rt=7200"): "h_rt=7200, but short.q offers 0:30:0",
        waiting("-t", "1-3", "-l", "gpu=3"): "gpu=3, but all.q offers 2",
        waiting("-l", "gpu=1", "-q", "short.q"): "gpu=1, but short.q offers none",
        waiting("-pe", "smp", "25"): "25 slots on one host, but its queues offer 24",
    }
    fitting = (
        "-l h_rt=7200,gpu=2",
        "-l mem_free=1M,h_vmem=9T",
        "-pe smp 2-99",
        "-q short.q -soft -l h_rt=7200",
        "-h -l gpu=3",
    )
    may_start = {waiting(*options.split()) for options in fitting}
    said = {f"site:{job['id'].partition('_')[0]}": job["explanation"] for job in rig.laptop.json("jobs")}
    assert {ref for ref in (*never, *may_start) if "will never start" in said[ref]} == never.keys()
    for ref, why in never.items():
        assert why in rig.laptop.run("info", ref).stdout


def test_a_job_cancelled_as_it_waits_is_cancelled_for_every_laptop(rig, tmp_path, monkeypatch):
    alone = rig.submit("a.sh", "#!/bin/sh\ntrue", "--", "-h").stdout.strip()
    array = rig.submit("a.sh", "#!/bin/sh\ntrue", "--", "-h", "-t", "1-6").stdout.strip()
    assert rig.laptop.run("cancel", "--yes", alone, f"{array}_[2-4]").stdout.count("cancelled") == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another laptop"))
    states = {f"site:{job['id']}": job["state"] for job in rig.laptop.json("jobs")}
    wanted = {alone: "CANCELLED", f"{array}_[2-4]": "CANCELLED", f"{array}_[1,5-6]": "PENDING"}
    assert wanted.items() <= states.items()
    assert rig.cell.run("qacct", "-j", alone.removeprefix("site:"), check=False) == ""


async def test_a_job_that_cannot_start_has_failed_with_its_reason(rig):
    job_id = rig.cell.qsub("true", "-cwd", "-o", "/nowhere/log", cwd=rig.folder)
    async with rig.site() as site:
        job = await site.until(job_id, State.FAILED)
        assert job.native_state == "Eqw"
        assert (
            job.note == 'failed to start: can\'t open output file "/nowhere/log": No such file or directory'
        )
    rig.cell.run("qdel", job_id)
    async with rig.site() as site:
        job = await site.until(job_id, State.FAILED)
        assert (job.note, job.exit_code) == ("failed to start: opening input/output file", None)
        assert (await site.listed())[job_id].state is State.FAILED


async def test_a_job_that_has_left_is_unknown_until_accounting_tells(rig):
    rig.wrap("qacct", '[ -e "${0%/*}/flushed" ] || { echo "error: job id 1 not found" >&2; exit 1; }')
    async with rig.site() as site:
        job_id = await site.submit("echo hello; exit 4")
        await site.until(job_id, State.UNKNOWN)
        assert await site.log(job_id) == "hello\n"
        (rig.tools / "flushed").touch()
        assert (await site.until(job_id, State.FAILED)).exit_code == 4


async def test_a_job_submitted_by_hand_keeps_its_folder_logs_and_usage_and_can_be_rerun(
    rig, tmp_path, monkeypatch
):
    (rig.folder / "logs").mkdir()
    rig.cell.user.own(rig.folder / "logs")
    hostile = "a<b>&\x01\udcff</VA_value>"
    options = ("-cwd", "-o", "logs", "-e", "$HOSTNAME.err", "-N", "x<&]]>", "-v", f"V={hostile}")
    body = "echo out; echo err >&2; until [ -e go ]; do :; done"
    job_id = rig.cell.qsub(body, *options, cwd=rig.folder)
    async with rig.site() as site:
        job = await site.until(job_id, State.RUNNING)
        assert (job.name, job.node_list) == ("x<&]]>", HOST)
        assert abs(job.start - time.time()) < 60
        # A job that is still on its way to the node ("t") counts as running too.
        while (await site.job(job_id)).native_state != "r":
            await asyncio.sleep(0.1)
        rig.cell.run("qhold", job_id)
        assert ((held := await site.job(job_id)).state, held.native_state) == (State.RUNNING, "hr")
        while not (used := (await site.cluster.scheduler.measure([job]))[job_id]).cpu_used:
            await asyncio.sleep(0.3)
        assert used.memory_now and not used.final
        (rig.folder / "go").touch()
        job = await site.until(job_id, State.COMPLETED)
        final = (await site.cluster.scheduler.measure([job]))[job_id]
        assert final.final and final.cpu_used >= used.cpu_used - 0.01 and final.memory_peak > 1 << 20
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another laptop"))
    ref, laptop = f"site:{job_id}", rig.laptop
    assert (laptop.run("logs", ref).stdout, laptop.run("logs", ref, "--stderr").stdout) == ("out\n", "err\n")
    assert f"{HOST}.err" in laptop.run("ls", ref).stdout
    assert "virtual memory" in laptop.run("usage", ref).stderr
    assert "is not known exactly" in laptop.run("rerun", ref, "--yes", code=1).stderr
    again = laptop.run("rerun", ref, "--yes", "--inexact").stdout.strip()
    laptop.run("wait", again)
    assert (rig.folder / f"logs/x<&]]>.o{again.removeprefix('site:')}").read_text() == "out\n"


def test_the_log_of_a_job_that_was_never_seen_is_guessed_from_the_folders_of_others(rig):
    rig.submit("seen.sh", "#!/bin/sh\ntrue")
    job_id = rig.cell.qsub("echo unseen", "-cwd", cwd=rig.folder)
    wait_until(lambda: rig.cell.run("qacct", "-j", job_id, check=False))
    result = rig.laptop.run("logs", f"site:{job_id}")
    assert result.stdout == "unseen\n" and "guess" in result.stderr


async def test_an_array_that_only_accounting_knows_may_have_had_more_tasks(rig):
    unseen = rig.cell.qsub("true", "-t", "1-3", "-h", "-cwd", cwd=rig.folder).partition(".")[0]
    rig.cell.run("qdel", f"{unseen}.3")
    rig.cell.run("qrls", unseen)
    wait_until(lambda: rig.cell.run("qacct", "-j", unseen, check=False).count("taskid") == 2)
    async with rig.site() as site:
        seen = await site.start("true", array="1-2")
        await site.until(seen, State.COMPLETED)
        listing = await site.cluster.scheduler.describe(unseen, seen)
        assert listing.partial == {unseen}
        assert {job.tag for job in listing.jobs if job.array_id == unseen} == {None}


def test_only_the_failed_tasks_run_again_though_they_are_no_range(rig):
    body = "#!/bin/sh\n#$ -t 1-6 -tc 4\necho $SGE_TASK_ID >>ran; case $SGE_TASK_ID in 1|2|5) [ -e go ];; esac"
    array = rig.submit("1st try.sh", body).stdout.strip()
    rig.laptop.run("wait", array, code=1)
    (rig.folder / "ran").unlink()
    (rig.folder / "go").touch()
    again = rig.laptop.run("rerun", array, "--failed", "--yes").stdout.strip()
    rig.laptop.run("wait", again)
    assert sorted((rig.folder / "ran").read_text().split()) == ["1", "2", "5"]


def test_a_sweeps_task_has_one_number_in_its_id_its_causes_and_its_folders(rig):
    rig.laptop.configure(site={"host": ALIAS, "scheduler": "gridengine"}, box={"scheduler": "process"})
    text = """
        command = "echo {n} >{out}/n; echo {out} >{out}/where; [ {n} = a ] || [ {n} = c ]"
        sweep.parameters.n = ["a", "b", "c", "d"]
        results.pull = ["{out}"]
    """
    clusters = ("-c", "site", "-c", "box")
    assert "# task 4: n=d" in rig.submit("job.toml", text, *clusters, "--dry-run").stdout
    refs = rig.submit("job.toml", text, *clusters, "--follow", code=1).stdout.split()
    for ref, number, value in zip(refs, (2, 4), "bd", strict=True):
        assert [cause["tasks"] for cause in rig.laptop.json("info", ref)["causes"]] == [[number]]
        task = rig.laptop.json("info", f"{ref}_{number}")
        assert (task["task"], task["parameters"]) == (number, {"n": value})
        (pulled,) = rig.laptop.downloads.glob(f"*/{number}")
        assert (pulled / "n").read_text() == f"{value}\n"
        assert (pulled / "where").read_text().endswith(f"/{number}\n")


async def test_the_app_shows_live_rows_while_qacct_is_slow_and_asks_it_rarely(rig):
    rig.wrap("qacct", f'cd "${{0%/*}}"; echo >>calls; {UNTIL_GO}')
    running = rig.cell.qsub("echo first line; sleep 600", "-cwd", "-N", "train", cwd=rig.folder)
    held = rig.cell.qsub("true", "-h", "-N", "later", cwd=rig.folder)
    waiting = rig.cell.qsub("true", "-hold_jid", held, "-N", "last", cwd=rig.folder)
    async with rig.laptop.app() as app:
        await app.see_row(held, "later", "held")
        await app.see_row(waiting, "last", f"waiting for {held} to end")
        await app.refresh_until_row(running, "train", "Running")
        await app.go_to(f"site:{running}")
        await app.see("first line")
        await eventually((rig.tools / "calls").exists)
        (rig.tools / "go").touch()
        await app.until(lambda: not any(each.loading_history for each in app.app.monitor.snapshots))
        # A week is asked for in eight steps.
        assert (rig.tools / "calls").read_text() == "\n"
        for job_id, name in ((waiting, "last"), (running, "train")):
            await app.go_to(f"site:{job_id}")
            await app.press("c")
            await app.see("Cancel", name)
            await app.press("y")
            await app.see_row(job_id, name, "Cancelled")


@pytest.mark.parametrize("mishap", ["kill -9 $PPID", "link"])
async def test_a_submit_whose_answer_is_lost_makes_one_job(rig, mishap):
    ending = f'cd "${{0%/*}}"; touch taken; {UNTIL_GO}' if mishap == "link" else mishap
    rig.wrap("qsub", f'/usr/bin/qsub "$@"; {ending}; exit')
    request = SubmitRequest(file=str(rig.laptop.file("once.sh", "#!/bin/sh\ntrue")), native_options=("-h",))
    async with rig.laptop.workspace() as workspace:
        cluster = workspace.cluster("site")
        sending = asyncio.create_task(submit(cluster, request))
        if mishap == "link":
            await eventually((rig.tools / "taken").exists)
            await cluster.host.close()
            (rig.tools / "go").touch()
        submitted = await sending
    assert [row.split()[0] for row in rig.cell.run("qstat", "-u", "*").splitlines()[2:]] == [submitted.job_id]


def test_a_wrappers_own_number_is_not_the_job(rig):
    other = rig.submit("other.sh", "#!/bin/sh\n#$ -h -t 1-4\ntrue").stdout.strip().removeprefix("site:")
    rig.wrap("qsub", f'/usr/bin/qsub "$@"; echo {other}; exit')
    ref = rig.submit("gaps.sh", "#!/bin/sh\ntrue", "--", "-h", "-t", "1,2,4").stdout.strip()
    rig.submit("no.sh", "#!/bin/sh\ntrue", "--", "-q", "absent.q", "-t", "1,2,4", code=3)
    rows = [row.split() for row in rig.cell.run("qstat", "-u", "*", "-g", "d").splitlines()[2:]]
    tasks = {name: "".join(row[-1] for row in rows if row[2] == name) for name in ("other.sh", "gaps.sh")}
    assert ref != f"site:{other}" and tasks == {"other.sh": "1234", "gaps.sh": "124"}


async def test_queues_are_offered_with_their_time_limits(rig):
    async with rig.site() as site:
        await site.cluster.connect()
        limits = await site.cluster.scheduler.cluster_limits()
    assert [(each.name, each.time) for each in limits.partitions] == [("all.q", None), ("short.q", 1800)]
    assert list(limits.excesses(Resources(partition="short.q", time=3600, gpus=1))) == ["time"]


async def test_a_cell_is_detected_and_a_qstat_without_one_is_not(rig):
    async def detected(**settings):
        async with rig.configure(**settings).workspace() as workspace:
            await workspace.cluster("site").connect()
            return await workspace.cluster("site").scheduler.version()

    assert (await detected()).startswith("Grid Engine (SGE 8")
    assert await detected(setup=f"export SGE_ROOT={rig.folder.parent}") is None
    rig.wrap("qstat", 'echo "usage: qstat [-f [-1]] [-W site_specific] [-x]"; exit')
    assert await detected() is None
    rig.wrap("qstat", "")
    rig.wrap("squeue", "exit 127")
    rig.wrap("sinfo", "exit 127")
    async with rig.laptop.workspace() as workspace:
        await workspace.cluster("site").connect()
        assert (await detect_scheduler(workspace.cluster("site").host))[0] == "gridengine"


async def test_a_qmaster_that_does_not_answer_is_no_empty_queue(rig):
    async with rig.configure(setup="export SGE_QMASTER_PORT=6999").workspace() as workspace:
        cluster = workspace.cluster("site")
        error = (await take_snapshot(cluster, 3600)).error
        assert (error.exit_code, error.title) == (3, "qstat on site failed")
        with pytest.raises(SlurmtuiError, match="not answering"):
            await submit(cluster, SubmitRequest(file=str(rig.laptop.file("a.sh", "#!/bin/sh\ntrue"))))
