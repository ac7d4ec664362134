"""Curves, rankings and links of real jobs, by key presses and by commands."""

import asyncio
import csv
import io
import os
import re
import subprocess
import sys

import pytest

from slurmtui.remote.files.shell import ShellFiles
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.metrics import collector, reader
from slurmtui.services.metrics.collector import MetricsCollector
from slurmtui.services.metrics.reader import Source
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.laptop import PROGRAM
from tests.support.logs import start_job, watch
from tests.support.terminal import Terminal

pytestmark = pytest.mark.long

CURVE = re.compile("[⠁-⣿]{3}")
RUN = "https://wandb.example/me/vit/runs/x1"
SWEEP = r"""
name = "tune"
command = '''
for step in 1 2 3; do echo "step=$step loss=$(( {width} * (4 - step) + {seed} ))"; done
printf '\357\273\277epoch;val_acc\r\n1;0,1\r\n2;0,%s%s\r\n' {width} {seed} > {out}/scores.csv
'''
[sweep.parameters]
width = [5, 1]
seed = [0, 2]
"""


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The file in which a stand-in for the system's opener notes its arguments."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("xdg-open", "open"):
        (folder / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/opened\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return tmp_path / "opened"


@pytest.fixture
def box(offline_laptop):
    """Runs jobs as processes on this machine."""
    return offline_laptop.configure(box={"scheduler": "process"})


def finished(box, script, name="job.sh"):
    content = script if name.endswith(".toml") else f"#!/bin/bash\n{script}\n"
    ref = box.run("submit", box.file(name, content), "--workdir", box.folder).stdout.strip()
    box.run("wait", ref)
    return ref


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


async def test_a_curve_follows_a_slurm_job_without_rereading_or_asking_the_scheduler(
    sandbox, laptop, monkeypatch
):
    bar = r'for n in $(seq 40); do printf "\r\e[32mstep $n\e[0m loss=$((100 - n)) acc: 0.$n"; done; echo'
    later = """echo '{"step": 41, "loss": NaN}'; echo "{'step': 42, 'loss': 7.5}" """
    job = start_job(
        sandbox, f"gate one; {bar}; gate two; {later}; gate three; echo loss=3 >slurm-$SLURM_JOB_ID.out"
    )
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.press("m")
        await user.see("No metrics were found in the log yet", "Press e")
        job.open("one")
        await user.see("loss 60 by step", "also acc", "following")
        assert CURVE.search(user.screen)
        reads = watch(monkeypatch, ShellFiles, "read")
        await user.press("[", "m")
        await user.see("loss 60 by step", "following")
        scheduler = type(user.app.workspace.cluster("alpha").scheduler)
        located, described = (watch(monkeypatch, scheduler, method) for method in ("locate_log", "describe"))
        job.open("two")
        await user.see("loss 7.5 by step 1 NaN or inf")
        # Meanwhile the app may read why an earlier test's job failed.
        assert all(call[0].id != job.id for call in located) and all(job.id not in ids for ids in described)
        offsets = [offset for path, offset, _ in reads if path == str(job.log)]
        assert offsets and min(offsets) > 0
        await user.press("=", "n")
        await user.see("acc 0.4 by step, log scale")
        await user.press("o", "k", "space", "enter")
        await user.see("acc 0.4", "loss 7.5")
        job.open("three")
        await user.see("loss 3 in the order printed")


async def test_a_sweep_is_merged_ranked_and_saved_in_the_app(box):
    ref = finished(box, SWEEP, "tune.toml")
    saved = box.downloads / ref.replace(":", "-") / "curves.csv"
    async with box.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("m")
        await user.see("width=1 2 ± 1.4", "width=5 6 ± 1.4", "4 tasks")
        await user.press("d", "enter")
        await user.see("Saved")
        assert [(row["width"], row["x"], row["mean"], row["runs"]) for row in rows_of(saved.read_text())] == [
            (str(width), str(step), str(width * (4 - step) + 1), "2")
            for width in (5, 1)
            for step in (1, 2, 3)
        ]
        saved.write_text("mine")
        for answer in "ny":
            assert saved.read_text() == "mine"
            await user.press("d", "enter")
            await user.see("Replace the file?")
            await user.press(answer)
        await user.until(lambda: saved.read_text().startswith("run,width,metric"))
        user.app.clear_notifications()

        await user.press(">")
        await user.see("lowest first", "1 width=1 2 ± 1.4")
        await user.press(">")
        await user.see("highest first", "1 width=5 6 ± 1.4")
        saved.unlink()
        await user.press(">", "e")
        await user.see("{out}/scores.csv")
        await user.press("j", "j", "enter")
        await user.see("val_acc by epoch", "width=5 0.51 ± 0.014")
        await user.press(">")
        await user.see("val_acc highest first", "1 width=5")


def test_a_sweep_on_slurm_is_ranked_from_each_tasks_own_file(sandbox, laptop):
    laptop.configure("alpha")
    job = laptop.file("tune.toml", SWEEP)
    ref = laptop.run("submit", job, "--workdir", sandbox.folder("a sweep")).stdout.strip()
    laptop.run("wait", ref)
    assert re.search(r"1 +width=1 +2 ± 1.4", laptop.run("metrics", ref, "--rank", "loss").stdout)
    ranked = laptop.run("metrics", ref, "--from", "{out}/scores.csv", "--rank", "val_acc")
    assert re.search(r"1 +width=5 +0.51 ± 0.014", ranked.stdout)


def test_a_sweep_is_merged_ranked_and_saved_by_the_command(box):
    ref = finished(box, SWEEP, "tune.toml")
    assert re.search(r"width=5 +loss +6 ± 1.4 +5 +17 +6 +0", box.run("metrics", ref).stdout)
    ranked = box.run("metrics", ref, "--from", "{out}/scores.csv", "--rank", "val_acc", "--csv")
    assert [(row["rank"], row["width"], row["mean"]) for row in rows_of(ranked.stdout)] == [
        ("1", "5", "0.51"),
        ("2", "1", "0.11"),
    ]
    assert "highest val_acc is first" in ranked.stderr
    mine = box.file("mine.csv", "mine")
    assert "--overwrite" in box.run("metrics", ref, "-o", mine, code=1).stderr
    assert mine.read_text() == "mine"
    box.run("metrics", ref, "--over", "width", "-o", mine, "--overwrite")
    assert [row["mean"] for row in rows_of(mine.read_text()) if row["seed"] == "2"] == ["11", "8", "5"]
    assert 'Did you mean "loss"' in box.run("metrics", ref, "--rank", "los", code=2).stderr
    assert "does not exist" in box.run("metrics", ref, "--from", "none.csv", code=5).stderr


async def test_marked_jobs_of_two_clusters_are_overlaid_and_a_waiting_one_says_why_not(sandbox, laptop):
    jobs = [
        start_job(sandbox, f"seq -f loss=%g {last - 9} {last}", cluster=cluster)
        for cluster, last in (("alpha", 20), ("beta", 30))
    ]
    held = sandbox.sbatch("alpha", "true", "--hold")
    async with laptop.app() as user:
        await user.go_to(f"alpha:{held}")
        await user.press("m")
        await user.see("has not started yet")
        await user.press("escape")
        for job in jobs:
            await user.go_to(job.ref)
            await user.press("space")
        await user.press("m")
        await user.see(f"━ {jobs[0].ref} 20", f"━ {jobs[1].ref} 30", "2 marked")
        strips = user.app.screen._compositor.render_strips()
        assert len({part.style.color for strip in strips for part in strip if CURVE.search(part.text)}) == 2


async def test_links_are_listed_copied_and_opened_only_on_a_key(box, opened):
    script = (
        f"#SBATCH -e errors\necho file:///etc/passwd http://docs.example/a.; printf '\\e[4m{RUN}\\e[0m' >&2"
    )
    ref = finished(box, script)
    assert box.run("links", ref).stdout.split() == [RUN, "http://docs.example/a"]
    async with box.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("@")
        await user.see(f"wandb.example {RUN}")
        await user.press("j", "y")
        await user.until(lambda: user.app.clipboard == "http://docs.example/a")
        await user.press("@")
        await user.see(f"wandb.example {RUN}")
        assert not opened.exists()
        await user.press("enter")
        await user.see("Opened")
    box.run("links", ref, "--open", 2)
    assert opened.read_text().split() == [RUN, "http://docs.example/a"]


async def test_reading_is_bounded_and_says_what_it_left_out(box, monkeypatch):
    script = "#SBATCH --array=0-2\nexec > $SLURM_ARRAY_TASK_ID.txt\n"
    script += "seq -f 'step=%g loss=1' 999; printf 'step=1000 loss=5'"
    ref = finished(box, script)
    monkeypatch.setattr(collector, "BYTES_OF_ONE", 1024)
    monkeypatch.setattr(collector, "MOST_JOBS", 2)
    async with box.workspace() as workspace:
        jobs = (await describe(workspace.cluster("box"), ref.partition(":")[2])).records
        part, whole = (
            MetricsCollector(workspace, jobs, Source("{task}.txt"), whole=each) for each in (False, True)
        )
        await asyncio.gather(part.read(), whole.read())
        assert part.notes[0] == "Only 2 of 3 jobs were read"
        assert re.fullmatch(r"Only the last 1.* of {task}.txt was read \(2 of 2 jobs\)", part.notes[1])
        points = part.readers[0].metrics.series["loss"].curve("step")
        assert points == [*((step, 1) for step in range(938, 1000)), (1000, 5)]
        assert (whole.notes, [each.metrics.series["loss"].count for each in whole.readers]) == (
            [],
            [1000] * 3,
        )
        # A shared file system delivers the rest of the last line late.
        with (box.folder / "0.txt").open("a") as file:
            file.write(".5\n")
        whole.retry()
        await whole.read()
        series = whole.readers[0].metrics.series["loss"]
        assert (series.count, series.last) == (1000, 5.5)


async def test_no_figure_comes_from_a_part_of_the_seeds_or_the_bytes(box, monkeypatch):
    job = """
name = "part"
command = "echo loss=$(( {x} + {seed} )); yes . | head -c 3000"
[sweep.parameters]
seed = [0, 2]
x = [10, 20]
"""
    ref = finished(box, job, "part.toml")
    monkeypatch.setattr(collector, "BYTES_OF_ONE", 1024)
    monkeypatch.setattr(collector, "MOST_JOBS", 2)
    async with box.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("m")
        await user.see("x=10 11 ± 1.4", "Only 2 of 4 jobs")
        await user.press("d")
        await user.see("The curves of every metric")
        await user.press("enter")
        await user.see("Saved")
    rows = rows_of((box.downloads / ref.replace(":", "-") / "curves.csv").read_text())
    assert [(row["param_x"], row["x"], row["mean"]) for row in rows] == [("10", "1", "11"), ("20", "1", "21")]


def test_the_command_finds_the_lowest_at_the_start_of_a_long_log(box):
    ref = finished(box, "echo loss=1; head -c 68000000 /dev/zero; echo; echo loss=5")
    assert re.search(r"loss +5 +1 +5 +2", box.run("metrics", ref).stdout)


def test_an_unclear_setting_does_not_fail_the_command(box):
    listed = box.run("metrics", finished(box, "echo milestones=30,60; echo loss=0.5"))
    assert "milestones" not in listed.stdout and "Left out milestones: the comma in 30,60" in listed.stderr


async def test_what_is_unclear_is_left_out_with_the_reason_and_never_ranked(box):
    lines = ["Train: loss=0.3 | Val: loss=0.9 acc=0.8", "gap: 0,412", "gap: 1,200", "a=1 a=2"]
    ref = finished(box, "\n".join(f"echo '{line}'" for line in lines))
    listed = box.run("metrics", ref, code=1)
    assert re.search(r"Train_loss +0.3 .*Val_loss +0.9 .*gap +0.412", listed.stdout, re.DOTALL)
    assert "Left out values of gap: the comma in 1,200" in listed.stderr
    assert "Using Val_acc for acc" in box.run("metrics", ref, "--rank", "acc").stderr
    assert "Train_loss, Val_loss" in box.run("metrics", ref, "-m", "loss", code=2).stderr
    assert "1,200" in box.run("metrics", ref, "--rank", "gap", code=1).stderr
    assert "a was left out: a line has it twice" in box.run("metrics", ref, "-m", "a", code=1).stderr
    async with box.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("m")
        await user.see(
            "Train_loss 0.3", "Left out values of gap: the comma", "Left out a: a line has it twice"
        )


async def test_a_million_points_are_drawn_while_the_keys_work(box, monkeypatch):
    program = 'BEGIN { for (n = 1; n <= 1e6; n++) print "step=" n " loss=" (n == 654321 ? 777 : 1 + n % 2) }'
    ref = finished(box, f"awk '{program}'")
    real, batches = reader.yield_to_ui, []

    async def pausing_part_way():
        batches.append(None)
        await (asyncio.Future() if len(batches) == 500 else real())

    monkeypatch.setattr(reader, "yield_to_ui", pausing_part_way)
    async with box.app() as user:
        await user.go_to(ref)
        await user.press("m")
        await eventually(lambda: len(batches) == 500)
        await user.press("=")
        await user.see("reading", "log scale")
        # Leaving part way loses nothing.
        await user.press("l", "m")
        await user.see("1,000,000 points", "100┤", timeout=120)
        series = user.app.view.pane.tab.collector.readers[0].metrics.series["loss"]
        points = series.curve("step", extremes=True)
        assert len(points) < 3100 and (654321, 777) in points


def test_the_demos_training_job_draws_its_curve(tmp_path):
    with Terminal(["env", f"TMPDIR={tmp_path}", *PROGRAM, "demo"], (100, 40)) as terminal:
        terminal.see("● Running", "loss=0.")
        terminal.press("m")
        terminal.see("loss 0.", "by epoch", "val_loss")
        assert CURVE.search(terminal.screen)
        terminal.press("e")
        terminal.see("metrics.csv")
        terminal.press("j", "j", "Enter")
        terminal.see("val_acc", "metrics.csv · following")
        terminal.press("q")
        terminal.see("exit=0")
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_the_apps_start_loads_nothing_for_plots():
    code = "import sys, slurmtui.tui.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "slurmtui.tui.pane" in loaded
    assert [name for name in loaded if re.search("plot|metrics", name)] == []
