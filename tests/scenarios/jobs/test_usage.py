"""Real jobs with a known load, measured live and after their end."""

import pytest

from tests.sandbox import wait_until

pytestmark = pytest.mark.long

MIB = 1 << 20


def load(mebibytes, *, busy):
    """Holds this much memory, and keeps one CPU busy for `busy` seconds of its own time, until `stop`."""
    program = (
        f'$x = "x"; $x x= {mebibytes * MIB}; 1 while (times)[0] + (times)[1] < {busy};'
        ' open(F, ">", "ready$ENV{SLURM_ARRAY_TASK_ID}"); select(undef, undef, undef, 0.1) until -e "stop"'
    )
    return f"perl -e '{program}'"


def asked(user, tool):
    return sum(entry.text.startswith(tool) for entry in user.app.workspace.command_log.entries)


def asked_for_steps(user):
    return sum("TRESUsageInTot" in entry.text for entry in user.app.workspace.command_log.entries)


async def ticks(user, count=3):
    """Waits until the tab has had that many chances to ask."""
    tab, seen = user.app.view.pane.tab, []
    timer = tab.set_interval(0.3, lambda: seen.append(1))
    await user.until(lambda: len(seen) >= count)
    timer.stop()


def measured_usage(laptop, ref):
    return wait_until(lambda: (found := laptop.json("usage", ref))["memory_peak"] and found)


async def test_a_known_load_live_and_ended(sandbox, laptop):
    folder = sandbox.folder("load")
    options = ("-c4", "--mem=1G", "--time=2:00:00", "--gres=gpu:1")
    job = sandbox.sbatch("alpha", load(256, busy=2), *options, cwd=folder)
    ref = f"alpha:{job}"
    wait_until((folder / "ready").exists)
    live = laptop.json("usage", ref)
    assert 256 * MIB < live["memory_now"] <= live["memory_peak"] < 290 * MIB
    assert 1 <= live["cpu_used"] <= 3
    assert 0 < live["cpu_fraction"] <= 0.3
    assert (live["memory"], live["gpu_fraction"], live["consumed_energy"]) == (1024 * MIB, None, None)
    assert set(live["suggested"].values()) == {None}

    async with laptop.app((80, 24)) as user:
        await user.go_to(ref)
        assert asked_for_steps(user) == 0
        await user.press("U")
        await user.see("of 1.0 GiB at peak", "of 4 CPUs busy", "unknown; asked for 1 GPU", "of 2:00:00")
        await user.until(lambda: any(f" {percent}% " in user.screen for percent in (25, 26, 27, 28)))

        # Under another view it asks nothing, even when it is due.
        await user.press("3")
        before = asked(user, "sstat")
        user.app.view.pane.tab.reload()
        await ticks(user)
        assert asked(user, "sstat") == before
        await user.press("1")
        await user.until(lambda: asked(user, "sstat") == before + 1)

        (folder / "stop").touch()
        sandbox.wait_accounted("alpha", job, "COMPLETED")
        await user.refresh_until_row(job, "Done")
        await user.press("r")
        await user.see(
            "Next time, request a time limit of 10 minutes.", "of 1.0 GiB at peak", "a run this short"
        )
        before = asked_for_steps(user)
        await user.press("l", "U", "r")
        await ticks(user)
        assert "of 1.0 GiB at peak" in user.text
        assert asked_for_steps(user) == before

    ended = laptop.json("usage", ref)
    assert 256 * MIB < ended["memory_peak"] < 290 * MIB
    assert 1.9 < ended["cpu_used"] < 3
    assert (ended["memory_now"], ended["suggested"]["time"]) == (None, 600)


def test_an_array_gives_the_range_over_its_tasks(sandbox, laptop):
    folder = sandbox.folder("range")
    script = f"[ $SLURM_ARRAY_TASK_ID = 0 ] && exec {load(64, busy=0)}\n{load(192, busy=0)}; exit 1"
    job = sandbox.sbatch("alpha", script, "--array=0-1", "--mem=512M", "--time=2:00:00", cwd=folder)
    wait_until(lambda: (folder / "ready0").exists() and (folder / "ready1").exists())
    live = laptop.json("usage", f"alpha:{job}")
    assert [task["memory_peak"] // (64 * MIB) for task in live["tasks"]] == [1, 3]
    (folder / "stop").touch()
    sandbox.wait_accounted("alpha", f"{job}_0", "COMPLETED")
    sandbox.wait_accounted("alpha", f"{job}_1", "FAILED")
    heading, _, _, memory, *rest = laptop.run("usage", f"alpha:{job}").stdout.splitlines()
    assert heading == "Lowest to highest of 2 tasks that started"
    low, _, high = memory.split()[1:4]
    assert 12 <= int(low) <= 17
    assert 37 <= int(high.rstrip("%")) <= 42
    assert not any("Next time" in line for line in rest)


def test_a_job_that_waits_and_one_that_does_not_exist(sandbox, laptop):
    job = sandbox.sbatch("alpha", "true", "--hold")
    assert laptop.run("usage", f"alpha:{job}").stdout == "It has not started yet.\n"
    assert "has no job 999999" in laptop.run("usage", "alpha:999999", code=5).stderr


def test_with_no_scheduler_a_job_is_measured_only_while_it_runs(offline_laptop):
    laptop = offline_laptop.configure(box={"scheduler": "process"})
    spin = "perl -e '1 while (times)[0] + (times)[1] < 0.5'"
    file = laptop.file("job.sh", f"#!/bin/sh\n#SBATCH --time=10 --array=3\n{spin}\n{load(64, busy=0)}\n")
    ref = laptop.run("submit", "-c", "box", file, "--workdir", laptop.folder).stdout.strip()
    try:
        wait_until(lambda: list(laptop.folder.glob("ready*")))
        live = laptop.json("usage", ref)
    finally:
        (laptop.folder / "stop").touch()
    assert 64 * MIB < live["memory_now"] < 90 * MIB
    assert 0.45 < live["cpu_used"] < 1.5
    assert (live["memory_peak"], live["cpu_fraction"]) == (None, None)
    laptop.run("wait", ref)
    result = laptop.run("usage", f"{ref}_3")
    time, *others = (line.split() for line in result.stdout.splitlines()[:4])
    assert time[-2:] == ["of", "10:00"]
    assert others == [[each, "-", "unknown"] for each in ("CPU", "Memory", "Energy")]
    assert "only while it runs" in result.stderr


def test_a_live_figure_that_misses_exited_programs_says_so(sandbox, laptop):
    folder = sandbox.folder("brief")
    spin = "perl -e '1 while (times)[0] + (times)[1] < 0.2'"
    script = f"for _ in $(seq 15); do {spin}; done; {load(1, busy=0)}"
    job = sandbox.sbatch("alpha", script, cwd=folder)
    wait_until((folder / "ready").exists)
    live = laptop.json("usage", f"alpha:{job}")
    assert live["cpu_used"] < 1.5
    assert "have exited" in live["notes"][0]
    (folder / "stop").touch()
    sandbox.wait_accounted("alpha", job, "COMPLETED")
    assert measured_usage(laptop, f"alpha:{job}")["cpu_used"] > 2.8


def test_the_tasks_of_a_step_on_two_nodes_add_up(sandbox, laptop):
    folder = sandbox.folder("wide")
    job = sandbox.sbatch("alpha", f"srun {load(128, busy=1)}", "-N2", "-n2", "--mem=512M", cwd=folder)

    def both_hold():
        found = laptop.json("usage", f"alpha:{job}")
        return (found["memory_now"] or 0) > 256 * MIB and (folder / "ready").exists()

    wait_until(both_hold)
    (folder / "stop").touch()
    sandbox.wait_accounted("alpha", job, "COMPLETED")
    ended = measured_usage(laptop, f"alpha:{job}")
    assert 256 * MIB < ended["memory_peak"] < 320 * MIB
    assert ended["memory"] == 1024 * MIB
    assert 1.9 < ended["cpu_used"] < 3


def test_a_job_that_ran_long_enough_is_advised_on_cpus_and_memory(sandbox, laptop):
    folder = sandbox.folder("roomy")
    script = f"(sleep 61; touch stop) & {load(256, busy=1)}"
    job = sandbox.sbatch("alpha", script, "-c8", "--mem=8G", "--time=2:00:00", cwd=folder)
    sandbox.wait_accounted("alpha", job, "COMPLETED", timeout=100)
    assert measured_usage(laptop, f"alpha:{job}")["suggested"] == {
        "cpus": 1,
        "memory": 512 * MIB,
        "time": 600,
    }


def test_sstat_is_not_asked_about_another_clusters_job(sandbox, laptop):
    job = sandbox.align_ids()
    for cluster in ("alpha", "beta"):
        assert sandbox.sbatch(cluster, "sleep 300") == job
        sandbox.wait_for(cluster, job, "RUNNING")
    laptop.configure(
        own={"host": "alpha", "setup": "export SLURM_CLUSTERS=alpha"},
        other={"host": "alpha", "setup": "export SLURM_CLUSTERS=beta"},
    )
    assert measured_usage(laptop, f"own:{job}")["memory_now"] > 0
    other = laptop.json("usage", f"other:{job}")
    assert other["memory_peak"] is None
    assert "SLURM_CLUSTERS" in other["notes"][0]
    (free,) = laptop.json("nodes", "-c", "other")
    assert free["fair_share"][0]["account"] == "research"
