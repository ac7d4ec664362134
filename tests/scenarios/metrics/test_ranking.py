"""A ranking covers every task or is refused, in the command and in the app."""

import re

import pytest
from msgspec.structs import replace

from slurmtui.model.job import State
from slurmtui.services.jobs.lookup import find_job
from slurmtui.services.metrics import collector
from slurmtui.services.metrics.ranking import why_not_ranked, why_only_a_part
from slurmtui.services.metrics.reader import Source
from tests.sandbox import wait_until
from tests.scenarios.metrics.test_plots import finished, rows_of

# The last task is the best, and says so only once, before much other output.
ARRAY = """#SBATCH --array=0-{last}
echo loss=$(( 1000 - SLURM_ARRAY_TASK_ID )); seq -f 'setting_%g=1' {settings}; yes . | head -c 3000
"""
SWEEP = """
name = "tune"
command = "case {width}{seed} in 51) ;; 30) echo loss=3; sleep 600 ;; *) echo loss={width} ;; esac"
[sweep]
max_running = 1
[sweep.parameters]
width = [5, 3, 1]
seed = [0, 1]
"""


@pytest.fixture
def box(offline_laptop):
    return offline_laptop.configure(box={"scheduler": "process"})


@pytest.mark.long
def test_the_command_ranks_more_tasks_than_a_plot_reads(box):
    ref = finished(box, ARRAY.format(last=299, settings=150))
    rows = rows_of(box.run("metrics", ref, "--rank", "loss", "--csv").stdout)
    assert (len(rows), rows[0]["run"], rows[0]["mean"]) == (300, f"{ref}_299", "701")


@pytest.mark.long
@pytest.mark.parametrize(("limit", "value"), [("MOST_JOBS", 7), ("BYTES_OF_ONE", 3010)])
async def test_the_app_reads_past_its_limits_to_rank_and_calls_nothing_best_until_then(
    box, monkeypatch, limit, value
):
    ref = finished(
        box, ARRAY.format(last=7, settings=0) + "echo loss=$((9 - SLURM_ARRAY_TASK_ID))" * (value > 7)
    )
    monkeypatch.setattr(collector, limit, value)
    async with box.app() as user:
        await user.go_to(ref)
        await user.press("m")
        await user.see("Only ", ", unranked")
        assert "best" not in user.text
        await user.press(">")
        await user.see(f"1 {ref}_7")
        await user.press(">", ">")
        await user.see("the best 6 of 8")


@pytest.mark.long
async def test_a_log_that_is_gone_or_shared_means_a_refusal(box):
    ref = finished(box, ARRAY.format(last=2, settings=0) + "echo loss,x > all.csv; echo 1,1 >> all.csv")
    assert "shares" in box.run("metrics", ref, "--from", "all.csv", "--rank", "loss", code=1).stderr
    (box.folder / box.json("info", f"{ref}_2")["stdout"]).unlink()
    saved = box.folder / "ranking.csv"
    refused = box.run("metrics", ref, "--rank", "loss", "-o", saved, code=1)
    assert f"{ref}_2" in refused.stderr and not refused.stdout and not saved.exists()
    others = re.search("name or mark them: '(.*)'", refused.stderr)[1]
    assert [row["run"] for row in rows_of(box.run("metrics", others, "--rank", "loss", "--csv").stdout)] == [
        f"{ref}_1",
        f"{ref}_0",
    ]
    async with box.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("m")
        await user.see("3 tasks", "in the order printed")
        await user.press(">")
        await user.see("Not ranked: loss is not known for 1 task", f"{ref}_2")
        await user.press("d")
        await user.see("There is no ranking to save")


@pytest.mark.long
def test_tasks_that_wait_or_print_nothing_are_accounted_for(sandbox, laptop):
    laptop.configure("alpha")
    ref = laptop.run(
        "submit", laptop.file("tune.toml", SWEEP), "--workdir", sandbox.folder("tune")
    ).stdout.strip()
    sandbox.wait_for("alpha", f"{ref.partition(':')[2]}_2", "RUNNING")
    wait_until(lambda: "loss" in laptop.run("logs", f"{ref}_2").stdout)
    result = laptop.run("metrics", ref, "--rank", "loss", "--csv")
    assert [(row["rank"], row["width"], row["remarks"]) for row in rows_of(result.stdout)] == [
        ("1", "3", "1 running, 1 pending"),
        ("2", "5", "1 did not report loss"),
        ("", "1", "2 pending"),
    ]
    assert "Ranked 2 of 6 tasks: 3 not started yet, 1 without loss" in result.stderr


async def test_tasks_that_the_scheduler_has_forgotten_count_only_if_their_logs_are_found(box):
    ref = finished(box, "#SBATCH --array=0-2\necho loss=$SLURM_ARRAY_TASK_ID > $SLURM_ARRAY_TASK_ID.txt")
    async with box.workspace() as workspace:
        first = (await find_job(workspace, ref)).records[0]
        for tasks, refusal in {"[1-2]": "None", "[1-3]": "for 1 task", "[?]": "may have had more"}.items():
            forgotten = replace(first, id=f"{first.array_id}_{tasks}", state=State.UNKNOWN, start=None)
            read = collector.MetricsCollector(workspace, [first, forgotten], Source("{task}.txt"), whole=True)
            await read.read()
            assert refusal in str(why_not_ranked(read, "loss"))


async def test_an_array_older_than_the_time_window_is_not_ranked_from_what_is_listed(box):
    ref = finished(box, "#SBATCH --array=0-1\necho loss=$SLURM_ARRAY_TASK_ID")
    async with box.workspace() as workspace:
        tasks = (await find_job(workspace, ref)).records
    assert why_only_a_part(tasks, {"box": tasks[0].submit}) is None
    assert "time window" in str(why_only_a_part(tasks, {"box": tasks[0].submit + 1}))
    assert "history of box" in str(why_only_a_part(tasks, {}))


SPREAD = """
name = "spread"
command = "echo loss=$(( {width} + {seed} ))"
[sweep.parameters]
width = [5, 7, 1]
seed = [0, 2]
"""
FLAKY = """
name = "flaky"
command = "[ -e ok ] || [ {width} = 5 ] || ! echo loss=9 && echo loss={width}"
[sweep.parameters]
width = [5, 1]
"""


@pytest.mark.long
async def test_any_array_of_a_sweep_over_three_clusters_ranks_all_of_it_or_nothing(sandbox, laptop):
    laptop.configure("alpha", "beta", box={"host": "alpha", "scheduler": "process"})
    where = ("-c", "alpha", "-c", "beta", "-c", "box", "--workdir", sandbox.folder("spread"))
    job = laptop.file("spread.toml", SPREAD)
    first, second, third = laptop.run("submit", *where, job).stdout.split()
    for ref in (first, second, third):
        laptop.run("wait", ref)
    for named in ([first], [third, first]):
        result = laptop.run("metrics", *named, "--rank", "loss", "--csv")
        rows = [(row["width"], row["mean"], row["runs"]) for row in rows_of(result.stdout)]
        assert rows == [("1", "2", "2"), ("5", "6", "2"), ("7", "8", "2")]
        assert f"Included {second}" in result.stderr
    async with laptop.app((80, 24)) as user:
        await user.go_to(first)
        await user.press("m")
        await user.see("6 tasks", "width=7")
        await user.press(">")
        await user.see("1 width=1 2 ± 1.4", "3 width=7")
    laptop.configure("alpha", "beta")
    refused = laptop.run("metrics", first, "--rank", "loss", code=1)
    assert third in refused.stderr and not refused.stdout
    async with laptop.app((80, 24)) as user:
        await user.go_to(first)
        await user.press("m", ">")
        await user.see(f"also has 2 tasks in {third}")
        await user.press("d")
        await user.see("There is no ranking to save")


@pytest.mark.long
async def test_a_task_that_was_rerun_counts_by_its_latest_attempt(box):
    first = box.run("submit", box.file("flaky.toml", FLAKY), "--workdir", box.folder).stdout.strip()
    box.run("wait", first, code=1)
    box.file("ok", "")
    box.run("wait", box.run("rerun", first, "--failed", "--yes").stdout.strip())
    rows = rows_of(box.run("metrics", first, "--rank", "loss", "--csv").stdout)
    assert [(row["width"], row["mean"], row["runs"]) for row in rows] == [("1", "1", "1"), ("5", "5", "1")]
    async with box.app() as user:
        await user.go_to(first)
        await user.press("m", ">")
        await user.see("1 width=1 1 1 1", "2 width=5")
