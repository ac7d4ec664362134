"""Why a job waits or failed, with real jobs."""

from datetime import datetime
from functools import partial

import pytest

from slurmtui.services import explain
from tests.sandbox import Sandbox, SandboxError, slurm_release, wait_until
from tests.support.laptop import Laptop

pytestmark = pytest.mark.long

RAISE = "/usr/bin/python3 -c \"{}['lr']\""


def until_reason(sandbox, job, reason):
    wait_until(lambda: sandbox.run("alpha", "squeue", "-h", "-j", job, "-o", "%r").strip() == reason)


async def test_a_time_over_the_limit_is_explained_and_fixed_by_a_key(sandbox, laptop):
    job = sandbox.sbatch("alpha", "sleep 300", "-p", "gpu", "-t", "10:00:00")
    until_reason(sandbox, job, "PartitionTimeLimit")
    assert "Asks for 10:00:00, but gpu allows 4:00:00" in laptop.run("info", f"alpha:{job}").stdout
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{job}")
        await user.see("will never start", "X Fix")
        await user.press("i")
        await user.see(
            "Asks for 10:00:00, but gpu allows 4:00:00", "X: Set the time limit of this job to 4:00:00"
        )
        await user.press("X")
        await user.see("(pending) to 4:00:00?")
        await user.press("y")
        await user.see_row("alpha", job, "Running")


def test_never_is_said_only_if_no_partition_would_do(sandbox, laptop):
    blocker = sandbox.sbatch("alpha", "sleep 300", "-N2", "--exclusive", "-t60")
    sandbox.wait_for("alpha", blocker, "RUNNING")
    cases = {
        "-p batch,gpu -t 600": False,
        "-p batch,gpu -N2": False,
        "-p gpu -t 600 --time-min=10": False,
        "-p gpu,batch -t 9-0": True,
        "-p gpu -N2": True,
        "-p gpu -c32": True,
    }
    # Newer releases refuse these outright.
    for options in ("-p gpu -N2", "-p gpu -c32") if slurm_release() >= (24, 11) else ():
        with pytest.raises(SandboxError, match="node configuration is not available"):
            sandbox.sbatch("alpha", "true", *options.split())
        del cases[options]
    jobs = {options: sandbox.sbatch("alpha", "true", *options.split()) for options in cases}
    wait_until(lambda: "None" not in sandbox.run("alpha", "squeue", "-h", "-tPD", "-o", "%r"))

    def explained(options):
        """Slurm can have no reason for a moment, even after it had one."""
        info = laptop.json("info", f"alpha:{jobs[options]}")
        return info if info["explanation"] or not cases[options] else None

    found = {options: wait_until(partial(explained, options), timeout=60) for options in cases}
    assert {
        options: "will never start" in str(info["explanation"]) for options, info in found.items()
    } == cases
    if "-p gpu -N2" in cases:
        assert found["-p gpu -N2"]["facts"] == ["Asks for 2 nodes, but gpu allows 1"]
    assert "2-00:00:00" in laptop.run("mend", f"alpha:{jobs['-p gpu,batch -t 9-0']}", "--yes").stdout
    sandbox.run("alpha", "scancel", blocker)
    for options in (each for each, never in cases.items() if not never):
        sandbox.wait_accounted("alpha", jobs[options], "COMPLETED", timeout=90)


async def test_info_that_was_asked_for_with_no_connection_comes_when_it_is_back(sandbox, laptop):
    job = sandbox.sbatch("alpha", "sleep 300", "-p", "gpu", "-t", "10:00:00")
    until_reason(sandbox, job, "PartitionTimeLimit")
    with sandbox.link("alpha") as link:
        sandbox.add_alias("cut", link)
        async with laptop.configure("cut").app() as user:
            await user.go_to(f"cut:{job}")
            link.refuse()
            link.drop()
            await user.see("The connection to cut")
            await user.press("i")
            await user.see("Cannot load more details")
            link.refuse(False)
            await user.see("Asks for 10:00:00, but gpu allows 4:00:00")


def test_a_dead_dependency_is_explained_and_fixed_by_a_command(sandbox, laptop):
    first = sandbox.sbatch("alpha", "exit 1")
    job = sandbox.sbatch("alpha", "sleep 300", f"--dependency=afterok:{first}")
    until_reason(sandbox, job, "DependencyNeverSatisfied")
    found = laptop.json("info", f"alpha:{job}")
    assert found["explanation"] == "will never start: its dependency failed"
    assert found["facts"] == [f"Waits for job {first} to succeed, which can no longer happen"]
    assert "no longer has that dependency" in laptop.run("mend", f"alpha:{job}", "--yes").stdout
    sandbox.wait_for("alpha", job, "RUNNING")
    assert "nothing to fix" in laptop.run("mend", f"alpha:{job}", "--yes", code=1).stderr


def test_the_position_in_the_queue_and_the_estimated_start(sandbox, laptop):
    whole = ("--nodes=2", "--exclusive", "--time=60")
    sandbox.wait_for(
        "alpha", sandbox.sbatch("alpha", "sleep 300", *whole, user=sandbox.other_user), "RUNNING"
    )
    first, second = (sandbox.sbatch("alpha", "true", *whole, f"--nice={nice}") for nice in (0, 5))
    later = sandbox.sbatch("alpha", "true", "--begin=now+2hours")
    # Until the scheduler first looks at it, Slurm says Resources of that one too.
    until_reason(sandbox, later, "BeginTime")
    until_reason(sandbox, first, "Resources")
    assert [laptop.json("info", f"alpha:{job}")["queue_position"] for job in (first, second, later)] == [
        1,
        2,
        None,
    ]
    assert "Position 2 of 2" in laptop.run("info", f"alpha:{second}").stdout
    found = laptop.json("info", f"alpha:{later}")
    waits = datetime.fromisoformat(found["estimated_start"]) - datetime.fromisoformat(found["submit"])
    assert abs(waits.total_seconds() - 7200) < 5


async def test_failures_are_explained_in_the_grid_and_by_info(sandbox, laptop):
    folder = sandbox.folder("run")
    # From 23.02 Slurm makes a log's folder if the user may.
    (folder / "root's").mkdir(mode=0o755)
    causes = {
        (RAISE, "-e", "apart.err"): "KeyError: 'lr'",
        ("pyton train.py",): "command not found: pyton",
        ("echo 'RuntimeError: CUDA out of memory. Tried 2 GiB'; exit 1",): "CUDA out of memory",
        ("true", "-o", "root's/absent/x.out"): "its log's folder does not exist",
        ("echo fine; exit 3",): "exited with code 3",
    }
    jobs = {sandbox.sbatch("alpha", *call, cwd=folder): cause for call, cause in causes.items()}
    for job in jobs:
        sandbox.wait_for("alpha", job, "FAILED")
    async with laptop.app() as user:
        for job, cause in jobs.items():
            await user.see_row("alpha", job, "Failed", cause)
    assert {job: laptop.json("info", f"alpha:{job}")["explanation"] for job in jobs} == jobs


async def test_causes_of_jobs_that_failed_unseen_are_found_unvisited_and_remembered(sandbox, laptop):
    folder = sandbox.folder("run")
    causes = {RAISE: "KeyError: 'lr'", "pyton train.py": "command not found: pyton"}
    jobs = {sandbox.sbatch("alpha", script, cwd=folder): cause for script, cause in causes.items()}
    for job in jobs:
        sandbox.wait_accounted("alpha", job, "FAILED")
        sandbox.wait_forgotten("alpha", job)
    on_top = sandbox.sbatch("alpha", "sleep 300")
    first, second = jobs
    assert "exited with code 1" in laptop.run("jobs", "--filter", f"id:{first}").stdout
    async with laptop.app() as user:
        for job, cause in jobs.items():
            await user.see_row(job, "Failed", cause)
        grid = user.app.view.grid
        assert grid.current.id == on_top
        await user.press("slash", *f"why:keyerror cluster:alpha id:{first},{second}", "enter")
        await user.until(lambda: [row.id for row in grid.rows] == [first])
    for log in folder.glob("slurm-*.out"):
        log.unlink()
    assert "KeyError: 'lr'" in laptop.run("jobs").stdout
    (found,) = laptop.json("jobs", "--offline", "--filter", f"why:pyton id:{first},{second}")
    assert (found["id"], found["explanation"]) == (second, "command not found: pyton")
    assert laptop.json("info", f"alpha:{first}")["explanation"] == "KeyError: 'lr'"


def test_who_cancelled(sandbox, laptop):
    own, other = (sandbox.sbatch("alpha", "sleep 300") for _ in range(2))
    sandbox.run("alpha", "scancel", own)
    sandbox.clusters["alpha"].admin("scancel", other)
    for job, name in ((own, "you"), (other, "root")):
        # For some seconds accounting holds a blank record of a job that ended at once.
        wait_until(lambda job=job: "/" in sandbox.run("alpha", "sacct", "-XPnj", job, "-o", "workdir"))
        assert laptop.json("info", f"alpha:{job}")["explanation"] == f"cancelled by {name}"


async def test_an_array_that_fails_in_two_ways_is_grouped_within_bounds(sandbox, laptop, monkeypatch):
    script = f"case $SLURM_ARRAY_TASK_ID in 1|3|4|8) {RAISE};; 6) pyton;; esac"
    array = sandbox.sbatch("alpha", script, "--array=0-9", cwd=sandbox.folder("run"))
    wait_until(lambda: not sandbox.run("alpha", "squeue", "-h"))
    assert laptop.json("info", f"alpha:{array}")["causes"] == [
        {"cause": "KeyError: 'lr'", "tasks": [1, 3, 4, 8]},
        {"cause": "command not found: pyton", "tasks": [6]},
    ]
    # A cause that is remembered needs no log.
    for store in laptop.state.glob("history.sqlite3*"):
        store.unlink()
    monkeypatch.setattr(explain, "MOST_LOGS", 2)
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{array}")
        await user.press("i")
        await user.see("3 tasks: log not read", "1 task: KeyError: 'lr' [1]", "1 task: command not found")
        monkeypatch.undo()
        await user.press("r")
        await user.see("4 tasks: KeyError: 'lr' [1,3-4,8]")


def test_limits_a_real_kill_for_memory_and_a_real_time_out(sandbox, tmp_path):
    with Sandbox(slurm_conf="AccountingStorageEnforce=limits,qos\nJobAcctGatherParams=OverMemoryKill") as own:
        laptop = Laptop(tmp_path, own.ssh_config).configure("alpha")
        slow = own.sbatch("alpha", "sleep 300", "--time=1")
        greedy = own.sbatch(
            "alpha",
            "/usr/bin/python3 -c \"import time; x = b'x' * 400_000_000; time.sleep(99)\"",
            "--mem=50M",
        )
        own.clusters["alpha"].admin(
            "sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxWall=30", "MaxTRES=cpu=4"
        )
        wait_until(
            lambda: (
                "MaxWallPJ=30" in own.clusters["alpha"].admin("scontrol", "show", "assoc_mgr", "flags=qos")
            )
        )
        long, wide = (
            own.sbatch("alpha", "true", "--time=90"),
            own.sbatch("alpha", "true", "--time=5", "-c", "8"),
        )
        until_reason(own, long, "QOSMaxWallDurationPerJobLimit")
        until_reason(own, wide, "QOSMaxCpuPerJobLimit")
        assert laptop.json("info", long)["facts"] == [
            "Asks for 1:30:00, and QOS normal allows 30:00 for a job"
        ]
        assert (
            "Asks for cpu=8, and QOS normal allows cpu=4 for a job"
            in laptop.run("mend", wide, "-y", code=1).stderr
        )
        laptop.run("mend", long, "--yes")
        own.wait_for("alpha", long, "COMPLETED", timeout=70)
        own.wait_for("alpha", greedy, "FAILED", "OUT_OF_MEMORY")
        assert laptop.json("info", greedy)["explanation"].startswith("ran out of memory")
        assert "100.0 MiB may be enough" in laptop.run("rerun", greedy, code=2).stderr
        own.wait_for("alpha", slow, "TIMEOUT", timeout=130)
        assert laptop.json("info", slow)["explanation"] == "hit its time limit of 1:00"
        assert "--time=2:00" in laptop.run("rerun", slow, "--more", code=2).stderr
