"""What a run knows beyond the scheduler's rows, and what it may delete."""

import os
import signal
from pathlib import Path

import pytest

from slurmtui.model.job import State
from tests.integration.test_process import runners
from tests.sandbox import Sandbox, slurm_release, wait_until
from tests.support.disk import full_disk, small_disk
from tests.support.history import accounting_sql
from tests.support.laptop import Laptop
from tests.support.runs import files_in, job_file, results, watch

PROCESS = {"host": "alpha", "scheduler": "process"}
GATED = "until [ -e go ]; do sleep 0.1; done"


def workdir(laptop, ref):
    return Path(laptop.json("info", ref)["workdir"])


@pytest.mark.long
@pytest.mark.parametrize("submitted_by", ["slurmtui", "sbatch"])
async def test_tasks_cancelled_while_they_wait_are_accounted_for(sandbox, laptop, submitted_by):
    laptop.configure("alpha")
    folder = sandbox.folder("run")
    if submitted_by == "slurmtui":
        script = laptop.file("job.sh", f"#!/bin/sh\n{GATED}\n")
        ref = laptop.run("submit", script, "--workdir", folder, "--", "--array=0-5%1").stdout.strip()
    else:
        ref = "alpha:" + sandbox.sbatch("alpha", GATED, "--array=0-5%1", cwd=folder)
    array = ref.removeprefix("alpha:")
    sandbox.wait_for("alpha", f"{array}_0", "RUNNING")
    assert "cancelled" in laptop.run("cancel", f"{ref}_[2-4]", "--yes").stdout
    (folder / "go").touch()
    assert laptop.run("wait", ref, code=1).stdout == f"{ref} CANCELLED\n"
    assert laptop.run("status", f"{ref}_3").stdout == "CANCELLED\n"
    laptop.run("wait", f"{ref}_[0-1,5]")
    listed = {job["id"]: job["state"] for job in laptop.json("jobs", "--filter", f"id:{array}")}
    assert listed == {f"{array}_[2-4]": "CANCELLED"} | {f"{array}_{task}": "COMPLETED" for task in (0, 1, 5)}
    async with laptop.app() as user:
        await user.see_row(f"{array} ×6", "Cancelled")
    sandbox.wait_accounted("alpha", f"{array}_0", "COMPLETED")
    again = laptop.run("rerun", ref, "--failed", "--yes", "--inexact")
    assert "3 cancelled tasks" in again.stderr and "--array=2-4%1" in again.stderr


@pytest.mark.long
def test_follow_fails_when_waiting_tasks_are_cancelled_beside_it(sandbox, laptop):
    folder = sandbox.folder("run")
    script = laptop.file("job.sh", f"#!/bin/sh\n#SBATCH --array=0-3%1\n{GATED}\n")
    with laptop.start("submit", "-c", "alpha", script, "--workdir", folder, "--follow") as following:
        ref = following.stdout.readline().decode().strip()
        laptop.run("cancel", f"{ref}_[1-2]", "--yes")
        (folder / "go").touch()
        said = following.communicate(timeout=60)[1].decode()
    assert following.returncode == 1 and "2 completed, 2 cancelled" in said


def test_the_last_tasks_cancelled_with_scancel_are_unknown(sandbox, laptop):
    folder = sandbox.folder("run")
    array = sandbox.sbatch("alpha", f"#!/bin/sh\n#SBATCH --array=0-3%1\n{GATED}\n", cwd=folder)
    sandbox.wait_for("alpha", f"{array}_0", "RUNNING")
    sandbox.run("alpha", "scancel", f"{array}_[2-3]")
    (folder / "go").touch()
    sandbox.wait_for("alpha", f"{array}_1", "COMPLETED")
    info = laptop.json("info", f"alpha:{array}")
    assert (info["state"], info["explanation"]) == ("UNKNOWN", "2 completed, 2 unknown")


@pytest.mark.long
async def test_a_watched_array_that_lost_its_last_tasks_does_not_flash_up_as_done(sandbox, laptop):
    laptop.configure("alpha")
    folder = sandbox.folder("run")
    array = sandbox.sbatch("alpha", f"#!/bin/sh\n#SBATCH --array=0-3%1\n{GATED}\n", cwd=folder)
    sandbox.wait_for("alpha", f"{array}_0", "RUNNING")
    sandbox.run("alpha", "scancel", f"{array}_[1-3]")
    async with laptop.app() as user:
        monitor = user.app.monitor

        def states():
            return {job.state for job in monitor.snapshots[0].jobs if job.array_id == array}

        # Accounting may or may not have a record of the cancelled ones.
        await user.until(lambda: State.RUNNING in states() and not monitor.snapshots[0].loading_history)
        (folder / "go").touch()
        await user.until(lambda: State.COMPLETED in states())
        assert states() == {State.COMPLETED, State.CANCELLED}
        assert sum(job.task_count for job in monitor.snapshots[0].jobs if job.array_id == array) == 4


@pytest.mark.long
def test_an_overridden_array_in_a_script_holds_only_until_accounting_has_the_line(sandbox, laptop):
    array = sandbox.sbatch("alpha", "#!/bin/sh\n#SBATCH --array=0-9\ntrue\n", "--array=3")
    sandbox.wait_accounted("alpha", f"{array}_3", "COMPLETED")
    if slurm_release() < (21, 8):
        # It keeps no submit line, so the script's other tasks may have been cancelled.
        assert laptop.run("status", f"alpha:{array}").stdout == "UNKNOWN\n"
        return
    # Accounting trails the controller by some seconds.
    give = f"UPDATE alpha_job_table SET submit_line = '{{}}' WHERE id_array_job = {array}"
    accounting_sql(sandbox, give.format(""))
    laptop.run("status", f"alpha:{array}")
    accounting_sql(sandbox, give.format("sbatch --array=3"))
    assert laptop.run("status", f"alpha:{array}").stdout == "COMPLETED\n"


@pytest.mark.parametrize("cluster", [{"host": "alpha"}, PROCESS], ids=["slurm", "process"])
def test_clean_up_keeps_and_names_what_was_neither_uploaded_nor_pulled(sandbox, laptop, cluster):
    laptop.configure(site=cluster)
    command = """echo 1 > {out}/loss.csv; echo 2 > {out}/'odd\\name
.csv'; echo best > {out}/best.pt
mkdir -p ckpt __pycache__ empty; echo model > ckpt/model.pt
echo b > __pycache__/lib.pyc; echo n > __pycache__/notes
cp -p edited.txt stamp; printf later > edited.txt; touch -r stamp edited.txt; rm stamp"""
    files = {"lib/same.py": "pass", "edited.txt": "first"}
    done = laptop.run("submit", job_file(laptop, command, pull='"{out}/*.csv"', files=files), "--follow")
    ref = done.stdout.split()[0]
    kept = ["__pycache__/notes", "ckpt/model.pt", "edited.txt", f"out/job-{ref[5:]}/best.pt"]
    assert files_in(workdir(laptop, ref)) == [".slurmtui-run", *kept]
    assert f"no copy of: {', '.join(kept)}" in done.stderr
    assert sorted(results(laptop, "*.csv")) == ["1", "2"]
    assert "has been cleaned up" in laptop.run("rerun", ref, "--yes", code=5).stderr


def test_a_pulled_copy_that_was_changed_here_proves_nothing(sandbox, laptop):
    laptop.configure(site=PROCESS)
    command = "echo {n} > {out}/x; [ {n} = 1 ] || [ -e tried ] || { touch tried; exit 1; }"
    job = job_file(laptop, command, "[sweep.parameters]\nn = [1, 2]")
    ref = laptop.run("submit", job, "--follow", code=1).stdout.strip()
    (copy,) = laptop.downloads.glob("*/0/x")
    stamp = copy.stat()
    copy.write_text("9\n")
    os.utime(copy, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    laptop.run("rerun", ref, "--failed", "--yes", "--follow")
    assert files_in(workdir(laptop, ref)) == [".slurmtui-run", f"out/job-{ref[5:]}/0/x", "tried"]


@pytest.mark.long
def test_the_results_of_three_reruns_are_pulled_before_the_folder_goes(sandbox, laptop):
    laptop.configure("alpha")
    first = laptop.run("submit", job_file(laptop, "echo $SLURM_JOB_ID > {out}/x")).stdout.strip()
    laptop.run("wait", first)
    refs = [first, *(laptop.run("rerun", first, "--yes").stdout.strip() for _ in range(3))]
    laptop.run("wait", *refs)
    folder = workdir(laptop, first)
    with watch(laptop) as watching:
        watching.expect("results of", 4)
        watching.expect("Removed alpha:")
    assert sorted(results(laptop, "x")) == sorted(ref.removeprefix("alpha:") for ref in refs)
    assert not folder.exists()


@pytest.mark.long
def test_a_folder_behind_a_link_is_kept_under_a_job_that_runs_in_it(sandbox, laptop):
    laptop.configure("alpha")
    real = sandbox.folder("real")
    (link := real.with_name("scratch")).symlink_to(real)
    job = job_file(laptop, "echo 1 > {out}/x; echo said", top=f'workdir = "{link}"')
    refs = [laptop.run("submit", job).stdout.strip() for _ in range(2)]
    laptop.run("wait", *refs)
    busy, idle = (workdir(laptop, ref) for ref in refs)
    follow_up = sandbox.sbatch("alpha", GATED, cwd=busy)
    with watch(laptop) as watching:
        watching.expect(f"as alpha:{follow_up} runs in it")
        watching.expect("Removed alpha:")
    assert (busy / "job.toml").exists() and not idle.exists()
    assert results(laptop, "slurm-*.out") == ["said"] * 2


def test_a_run_outlives_the_job_cache_and_an_edit_of_setup(sandbox, laptop):
    laptop.configure("alpha")
    job = job_file(laptop, "echo {n} > {out}/x", "[sweep.parameters]\nn = [5, 6]")
    ref = laptop.run("submit", job).stdout.strip()
    laptop.run("wait", ref)
    (laptop.state / "history.sqlite3").unlink()
    laptop.configure(alpha={"host": "alpha", "setup": "export EDITED=1"})
    assert laptop.json("info", f"{ref}_1")["parameters"] == {"n": "6"}
    with watch(laptop) as watching:
        watching.expect("Removed alpha:")
    assert results(laptop, "x") == ["5", "6"]


@pytest.mark.long
def test_a_requeued_task_keeps_its_parameters_without_the_job_cache(sandbox, laptop):
    folder = sandbox.folder("run")
    job = laptop.file("job.toml", f'command = "{GATED} # {{n}}"\n[sweep.parameters]\nn = [5]')
    ref = laptop.run("submit", "-c", "alpha", job, "--workdir", folder).stdout.strip()
    task = f"{ref.removeprefix('alpha:')}_0"
    sandbox.wait_accounted("alpha", task, "RUNNING")
    wait_until(lambda: laptop.json("info", ref)["elapsed"] > 4)
    laptop.run("requeue", ref, "--yes")
    (folder / "go").touch()
    sandbox.start_requeued("alpha", task)
    sandbox.wait_accounted("alpha", task, "COMPLETED")
    sandbox.wait_forgotten("alpha", task)
    (laptop.state / "history.sqlite3").unlink()
    assert laptop.json("info", f"alpha:{task}")["parameters"] == {"n": "5"}


def test_each_cluster_of_a_sweep_brings_its_copy_of_a_shared_result(sandbox, laptop):
    laptop.configure("beta", box=PROCESS)
    job = job_file(laptop, "echo {n} > summary.csv", "[sweep.parameters]\nn = [1, 2]", pull='"summary.csv"')
    done = laptop.run("submit", "-c", "beta", "-c", "box", job, "--follow")
    assert sorted(results(laptop, "summary.csv")) == ["1", "2"]
    assert done.stderr.count("Removed ") == 2


def test_cancelling_one_array_of_a_sweep_names_the_rest(sandbox, laptop):
    job = laptop.file("job.toml", 'command = "sleep 60{n}"\n[sweep.parameters]\nn = [1, 2, 3, 4]')
    first, second = laptop.run("submit", "-c", "alpha", "-c", "beta", job).stdout.split()
    said = laptop.run("cancel", first, "--yes").stderr
    assert f"{first} has 2 of the 4 tasks of a sweep. The rest: {second}" in said
    assert "The rest" not in laptop.run("wait", first, second, "--timeout", "0", code=1).stderr


def test_a_run_that_cannot_be_recorded_says_so_once_and_cleans_nothing_up(sandbox, laptop):
    laptop.configure("alpha")
    job = job_file(laptop, "echo 1 > {out}/x")
    with small_disk(laptop.state), full_disk(laptop.state):
        left = laptop.run("submit", job).stderr
        assert "its results will not be pulled after you quit" in left and "results are pulled" not in left
        followed = laptop.run("submit", job, "--follow")
        assert "as its run could not be recorded" in followed.stderr
    assert results(laptop, "x") == ["1"]
    assert len(list(workdir(laptop, followed.stdout.split()[0]).rglob("x"))) == 1


@pytest.mark.long
@pytest.mark.parametrize("hours", [2, -2])
def test_a_span_is_counted_by_the_clusters_clock(sandbox, laptop, hours):
    laptop.configure("alpha")
    laptop.file(
        "sitecustomize.py", f"import time\nreal = time.time\ntime.time = lambda: real() + {hours} * 3600"
    )
    env = {"PYTHONPATH": os.pathsep.join([str(laptop.folder), os.environ.get("PYTHONPATH", "")])}
    job = laptop.file("job.toml", 'command = "true {n}"\n[sweep.parameters]\nn = [5]')
    ref = laptop.run("submit", job, "--follow", env=env).stdout.split()[0]
    for offline in ((), ("--offline",)):
        listed = laptop.json("jobs", "--since", "1h", *offline, env=env)
        assert {job["id"]: job["parameters"] for job in listed}[f"{ref[6:]}_0"] == {"n": "5"}


def test_the_tasks_of_an_array_in_brackets_are_expected_too(sandbox, laptop):
    folder = sandbox.folder("run")
    script = laptop.file("job.sh", f"#!/bin/sh\n#SBATCH --array=[0-3]%1\n{GATED}\n")
    ref = laptop.run("submit", "-c", "alpha", script, "--workdir", folder).stdout.strip()
    sandbox.run("alpha", "scancel", ref.removeprefix("alpha:") + "_[1-2]")
    assert [each["id"][-5:] for each in laptop.json("jobs", "--filter", f"id:{ref[6:]} state:unknown")] == [
        "[1-2]"
    ]


@pytest.mark.parametrize("cluster", [{"host": "alpha"}, PROCESS], ids=["slurm", "process"])
def test_each_task_has_its_own_out_when_a_native_option_makes_the_array(laptop, cluster):
    laptop.configure(alpha=cluster)
    file = job_file(laptop, "echo $SLURM_ARRAY_TASK_ID >{out}/n")
    laptop.run("submit", file, "--follow", "--", "--array=0-1")
    assert results(laptop, "n") == ["0", "1"]


@pytest.mark.long
def test_a_job_that_is_requeued_after_its_pull_is_pulled_again(tmp_path):
    with Sandbox(min_job_age=600) as own:
        laptop = Laptop(tmp_path, own.ssh_config).configure("alpha")
        file = job_file(laptop, "echo ${SLURM_RESTART_COUNT:-0} >{out}/try; [ $SLURM_RESTART_COUNT ]")
        ref = laptop.run("submit", file, "--follow", code=1).stdout.strip()
        assert results(laptop, "try") == ["0"]
        laptop.run("requeue", ref, "--yes")
        own.start_requeued("alpha", ref.removeprefix("alpha:"))
        laptop.run("wait", ref)
        with watch(laptop) as watching:
            watching.expect("Removed")
        assert results(laptop, "try") == ["1"]


def test_rerun_offers_the_tasks_of_a_plain_process_that_ended_unseen(offline_laptop):
    laptop = offline_laptop.configure(here={"scheduler": "process"})
    body = '[ "$SLURMTUI_TASK_ID" = 0 ] || { echo $$ >pid; exec sleep 600; }'
    script = laptop.file("job.sh", f"#!/bin/sh\n#SBATCH --array=0-2%1\n{body}\n")
    ref = laptop.run("submit", script, "--workdir", laptop.folder).stdout.strip()
    wait_until(lambda: (laptop.folder / "pid").exists() and (laptop.folder / "pid").read_text())
    # As a reboot would: nothing is left to record an end.
    for pid in (*runners(ref.removeprefix("here:")), (laptop.folder / "pid").read_text()):
        os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: laptop.run("status", f"{ref}_1").stdout == "UNKNOWN\n")
    said = laptop.run("rerun", ref, "--failed", code=2).stderr
    assert "--array=1-2%1" in said and "unknown" in said
