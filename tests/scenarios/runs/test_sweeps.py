"""Job files from a local folder to pulled results, on real Slurm and on plain processes."""

import itertools
import json
import os
import re

import pytest

from tests.sandbox import Sandbox
from tests.support.driver import eventually
from tests.support.laptop import Laptop
from tests.support.terminal import Terminal

TRAIN = """#!/bin/sh
date +%s.%N > "$3/began"; cp -- "$1" "$3/config"; echo "$2" > "$3/seed"; echo "training $2"
sleep 0.7; date +%s.%N > "$3/ended"
"""
SWEEP = """
name = "lr sweep"
command = "./train.sh {config} {seed} {out}"
[code]
path = "."
[sweep]
max_running = 2
[sweep.parameters]
config = { files = "configs/*.yaml" }
seed = [0, 1, 2]
[results]
pull = ["{out}"]
"""
KINDS = {"slurm": {"host": "alpha"}, "process": {"host": "alpha", "scheduler": "process"}}


def project(laptop, text=SWEEP):
    folder = laptop.folder / "my project"
    (folder / "configs").mkdir(parents=True)
    for name, content in {
        "configs/it's a.yaml": "a",
        "configs/$b.yaml": "b",
        "train.sh": TRAIN,
        "job.toml": text,
    }.items():
        (folder / name).write_text(content)
    (folder / "train.sh").chmod(0o755)
    return folder / "job.toml"


def most_at_once(tasks):
    steps = sorted(
        (float((task / name).read_text()), step)
        for task in tasks
        for name, step in (("began", 1), ("ended", -1))
    )
    return max(itertools.accumulate(step for _, step in steps))


def pulled(laptop):
    return sorted(laptop.downloads.glob("*/[0-9]*"), key=lambda task: int(task.name))


def assert_all_six(laptop, at_once=(2,)):
    tasks = pulled(laptop)
    assert [(task / "config").read_text() + (task / "seed").read_text().strip() for task in tasks] == [
        "b0",
        "b1",
        "b2",
        "a0",
        "a1",
        "a2",
    ]
    assert most_at_once(tasks) in at_once


@pytest.mark.parametrize("kind", KINDS)
def test_one_command_goes_from_a_local_folder_to_pulled_results(sandbox, laptop, kind):
    laptop.configure(site=KINDS[kind])
    result = laptop.run("submit", project(laptop, SWEEP + "clean_up = true"), "--follow")
    assert_all_six(laptop)
    ref = result.stdout.strip()
    task = laptop.json("info", f"{ref}_4")
    assert task["parameters"] == {"config": "configs/it's a.yaml", "seed": "1"}
    assert "Removed site:" in result.stderr and not os.path.exists(task["workdir"])
    assert sorted(log.read_text() for log in laptop.downloads.glob("*/logs/*"))[::2] == [
        f"training {seed}\n" for seed in range(3)
    ]
    assert list(laptop.state.glob("transfers/*")) == []


@pytest.mark.long
def test_a_sweep_is_split_over_clusters_within_its_cap(sandbox, laptop):
    laptop.configure("beta", box=KINDS["process"])
    job = project(laptop)
    assert "Give one" in laptop.run("submit", job, code=2).stderr
    with Terminal(laptop.argv("submit", "-c", "beta", "-c", "box", job, "--follow")) as terminal:
        terminal.see(" of 6 ended", "█")
        terminal.see("beta:", "box:", "exit=0", timeout=60)
    # The plain processes can be done before Slurm starts a task.
    assert_all_six(laptop, at_once=(1, 2))


@pytest.mark.long
def test_a_sweep_over_the_largest_array_is_split_and_keeps_its_cap(sandbox, tmp_path):
    with Sandbox(slurm_conf="MaxArraySize=4") as small:
        laptop = Laptop(tmp_path, small.ssh_config).configure("alpha")
        result = laptop.run("submit", project(laptop), "--follow")
        first, second = result.stdout.split()
        assert "allows 4 tasks per array" in result.stderr
        last = laptop.json("info", f"{second}_1")
        assert (last["task"], last["parameters"]["seed"]) == (5, "2")
        assert re.search(r"(?m)^  Task +5$", laptop.run("info", f"{second}_1").stdout)
        assert_all_six(laptop)
        assert [folder.name for folder in laptop.downloads.iterdir()] == [first.replace(":", "-")]


def test_the_snapshot_honours_gitignore_and_later_edits_change_nothing(sandbox, laptop):
    job = project(laptop, 'command = "cat train.sh; find . -type f | sort"\n[code]\n')
    folder = job.parent
    for name, content in {
        ".gitignore": "\ufeff*.pt\r\ndata/\r\n!keep.pt\r\n",
        "configs/.gitignore": "$b*\n",
        **dict.fromkeys(("model.pt", "keep.pt", "data/x", ".git/HEAD"), ""),
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    ref = laptop.run("submit", "-c", "alpha", job, "--", "--hold", "-o", "../snapshot.log").stdout.strip()
    (folder / "train.sh").write_text("edited later")
    laptop.run("release", ref)
    sent = [
        ".gitignore",
        ".slurmtui-run",
        "configs/.gitignore",
        "configs/it's a.yaml",
        "job.toml",
        "keep.pt",
        "train.sh",
    ]
    assert laptop.run("logs", "-f", ref).stdout == TRAIN + "".join(f"./{name}\n" for name in sent)


def test_a_large_upload_asks_first_and_a_dry_run_changes_nothing(sandbox, laptop):
    job = project(laptop)
    runs = set(sandbox.user.home.glob("slurmtui-runs/*"))
    with (job.parent / "data.bin").open("wb") as file:
        file.truncate(200 << 20)
    assert "data.bin (200.0 MiB)" in laptop.run("submit", "-c", "alpha", job, code=2).stderr
    printed = laptop.run("submit", "-c", "alpha", job, "--dry-run").stdout
    assert "#SBATCH --array=0-5%2\n" in printed and "# task 5: config=configs/it's a.yaml seed=2\n" in printed
    assert (sandbox.run("alpha", "squeue", "-h"), set(sandbox.user.home.glob("slurmtui-runs/*"))) == (
        "",
        runs,
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("echo 1 > {out}/x; exit {n}", "1 task did not complete"),
        ("echo 1 > {out}/x; chmod {n}00 {out}/x", "not every result"),
        ("echo 1 > {out}/x; chmod $((700 * {n} / 4)) {out}", "not every result"),
    ],
)
def test_a_folder_is_kept_unless_all_is_well(sandbox, laptop, command, why):
    text = f'command = "{command}"\n[code]\n[sweep.parameters]\nn = [0, 4]\n'
    text += '[results]\npull = "{out}/x"\nclean_up = true'
    result = laptop.run("submit", "-c", "alpha", project(laptop, text), "--follow", code=1)
    assert re.search(f"Kept alpha:.* as {why}", result.stderr)
    assert (laptop.downloads / result.stdout.strip().replace(":", "-") / "1/x").exists()
    assert os.path.exists(laptop.json("info", result.stdout.strip())["workdir"])


def test_a_folder_is_kept_if_a_result_is_only_a_link_into_it(sandbox, laptop):
    text = 'command = "echo 1 > model; ln -s $PWD/model {out}/best; touch {out}/loss"\n[code]\n'
    text += '[results]\npull = "{out}"\nclean_up = true'
    result = laptop.run("submit", "-c", "alpha", project(laptop, text), "--follow")
    assert os.path.exists(laptop.json("info", result.stdout.split()[0])["workdir"] + "/model")
    assert "as part of a result was skipped" in result.stderr


@pytest.mark.long
async def test_the_app_pulls_each_task_as_it_ends_and_shows_its_parameters(sandbox, laptop):
    folder = sandbox.folder("run")
    text = 'command = "until [ -e go{seed} ]; do sleep 0.2; done; echo {lr} > {out}/loss"\n'
    text += '[sweep.parameters]\nlr = [1e-3]\nseed = [7, 8]\n[results]\npull = ["{out}/lo*"]'
    async with laptop.app() as user:
        await user.see("● alpha")
        ref = laptop.run("submit", "-c", "alpha", project(laptop, text), "--workdir", folder).stdout.strip()
        array = ref.partition(":")[2]
        sandbox.wait_for("alpha", f"{array}_1", "RUNNING")
        await user.press("r")
        await user.go_to(ref)
        await user.press("enter", "j", "i")
        await user.see("lr=1e-3 seed=8", "Parameters lr=1e-3 seed=7")
        for task, seed in enumerate((7, 8)):
            (folder / f"go{seed}").touch()
            sandbox.wait_for("alpha", f"{array}_{task}", "COMPLETED")
            await user.press("r")
            await eventually((laptop.downloads / f"alpha-{array}/{task}/loss").exists)
            assert len(pulled(laptop)) == task + 1
        await user.see("2 files downloaded")
    assert [job["id"] for job in laptop.json("jobs", "--offline", "--filter", "seed=8")] == [f"{array}_1"]


def test_values_reach_the_command_as_data(sandbox, laptop):
    values = ["a b", "$(touch x)", "it's", 'q"', "*", "-n", "two\r\nlines", "", "é\\", "{v}"]
    text = 'command = \'printf "%s|%s" {v} "${GREETING}" > {out}/v\'\n'
    text += '[environment]\nvariables = { GREETING = "$hi" }\n'
    text += f'[sweep.parameters]\nv = {json.dumps(values)}\n[results]\npull = ["{{out}}"]'
    laptop.run("submit", "-c", "alpha", project(laptop, text), "--workdir", sandbox.folder("run"), "--follow")
    assert [(task / "v").read_bytes().decode() for task in pulled(laptop)] == [
        f"{value}|$hi" for value in values
    ]
