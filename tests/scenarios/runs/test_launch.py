"""How a job was launched: its command and commit in Info and the filter, `diff`, and notes."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest

import slurmtui
from slurmtui.services.submit.submit_request import SubmitRequest
from tests.sandbox import wait_until
from tests.scenarios.runs.test_code import git, write
from tests.support.site import kinds, open_site, submit

JOB = """name = "fit"
command = "sh train.sh --lr {lr} --key hunter2"
[resources]
time = "%s"
[sweep.parameters]
lr = [0.1, 0.3]
[code]
"""
SCRIPT = "#!/bin/sh\nsleep 300\n"


def head(folder):
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


@pytest.mark.long
def test_two_launches_from_a_repository(laptop):
    laptop.configure(here={"scheduler": "process"})
    write(code := laptop.folder / "code", "job.toml", content=JOB % "5m")
    write(code, "train.sh", content="true\necho first\n")
    write(code, "data.bin", content="\0a")
    git(code, "init")
    git(code, "add", ".")
    git(code, "commit", "-m", "first")
    first = laptop.run("submit", code / "job.toml").stdout.strip()
    write(code, "job.toml", content=JOB % "9m")
    write(code, "train.sh", content="true\necho second\n")
    write(code, "data.bin", content="\0b")
    second = laptop.run("submit", code / "job.toml").stdout.strip()
    laptop.run("wait", first, second)
    write(code, "train.sh", content="true\necho third\n")
    again = laptop.run("rerun", first, "--yes").stdout.strip()
    laptop.run("wait", again)

    for ref, dirty, seconds in ((first, False, 300), (second, True, 540), (again, False, 300)):
        info = laptop.json("info", ref)
        assert info["command"] == "sh train.sh --lr {lr} --key hunter2"
        assert info["git"] == {"commit": head(code), "dirty": dirty}
        assert info["resources"]["time"] == seconds
    assert f"{head(code)[:12]}, with uncommitted changes" in laptop.run("info", second).stdout

    said = laptop.run("diff", f"{first}_0", f"{second}_1").stdout
    for part in ("Command\n  same", "- Time limit: 5:00\n+ Time limit: 9:00", "- lr: 0.1\n+ lr: 0.3"):
        assert part in said
    assert " true\n-echo first\n+echo second" in said and "data.bin (changed)\n? Not text" in said
    assert "Code\n  same" in laptop.run("diff", first, again).stdout

    # The commit still has the first version. The second is nowhere any more.
    shutil.rmtree(laptop.json("info", first)["workdir"])
    assert "-echo first\n+echo second" in laptop.run("diff", first, second).stdout
    Path(laptop.json("info", second)["workdir"], "train.sh").write_text("true\necho first\n")
    said = laptop.run("diff", first, second).stdout
    assert f"train.sh (changed)\n? The version of {second} can no longer be read: its copy" in said

    git(code, "commit", "-am", "second")
    newer = laptop.run("rerun", second, "--new-code", "--yes").stdout.strip()
    assert laptop.json("info", newer)["git"] == {"commit": head(code), "dirty": False}
    assert laptop.json("info", second)["git"]["commit"] != head(code)
    said = laptop.run("diff", first, newer).stdout
    assert "-echo first\n+echo third" in said and f"{newer} also has {second}, with other code" in said

    laptop.run("note", f"{first}_1", "The", "Baseline")
    assert laptop.json("info", again)["note"] == "The Baseline" and not laptop.json("info", second)["note"]
    noted = {job["id"].partition("_")[0] for job in laptop.json("jobs", "--filter", "baseline")}
    assert noted == {ref.partition(":")[2] for ref in (first, again)}
    assert "The Baseline" in laptop.run("note", again, "").stderr
    assert laptop.run("note", first).stdout == "" and not laptop.json("jobs", "--filter", "note:base")
    with slurmtui.Client(config=laptop.config) as client:
        assert client.attach(newer).info().git == {"commit": head(code), "dirty": False}


def test_the_commit_of_the_folder_that_a_job_runs_in(laptop):
    laptop.configure(here={"scheduler": "process"})
    write(repo := laptop.folder / "it's a repo", "go.sh", content="#!/bin/sh\ntrue\n")
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "first")
    write(repo, "an-earlier.log")
    first = laptop.run("submit", repo / "go.sh", "--workdir", repo).stdout.strip()
    write(repo, "lib.py")
    git(repo, "add", "lib.py")
    again = laptop.run("rerun", first, "--yes").stdout.strip()
    from_home = laptop.run("submit", repo / "go.sh").stdout.strip()
    untracked = laptop.run("submit", laptop.file("other.sh", "#!/bin/sh\ntrue\n")).stdout.strip()
    clean, dirty = ({"commit": head(repo), "dirty": dirty} for dirty in (False, True))
    found = [laptop.json("info", ref)["git"] for ref in (first, again, from_home, untracked)]
    assert found == [clean, dirty, dirty, None]


@pytest.mark.long
async def test_jobs_submitted_elsewhere(sandbox, laptop):
    laptop.configure("alpha")
    write(folder := sandbox.folder("elsewhere"), "sweep.sh", content=SCRIPT)
    wrap = 'echo "a  b" --seed 7; sleep 300'

    def sbatch(*arguments):
        job_id = sandbox.run("alpha", "sbatch", "--parsable", "--hold", *arguments, cwd=folder).strip()
        return f"alpha:{job_id}"

    slow, fast = (sbatch("-t", "5", "sweep.sh", "--epochs", "3", "--lr", lr) for lr in ("0.001", "0.3"))
    wrapped = sbatch(f"--wrap={wrap}", "-t", "7")
    try:
        wait_until(lambda: laptop.json("info", fast)["command"] == "sweep.sh --epochs 3 --lr 0.3")
        assert laptop.json("info", wrapped)["command"] == wrap
        said = laptop.run("diff", slow, wrapped).stdout
        assert f"- sweep.sh --epochs 3 --lr 0.001\n+ {wrap}" in said and "Code\n? Not known" in said
        async with laptop.app(size=(100, 30)) as user:
            await user.see("sweep.sh --lr 0.001", "sweep.sh --lr 0.3")
            await user.go_to(fast)
            await user.press("number_sign")
            await user.type("diverges")
            await user.press("enter")
            await user.see_no("Note on")
            await user.press("space")
            await user.go_to(slow)
            await user.press("space", "equals_sign")
            await user.see("- sweep.sh --epochs 3 --lr 0.001", "+ sweep.sh --epochs 3 --lr 0.3")
            await user.press("escape", "escape", "slash")
            await user.type("diverg")
            await user.press("enter", "i")
            await user.see("Note diverges", "Command sweep.sh --epochs 3 --lr 0.3")
            await user.see_no("0.001")
        assert [f"alpha:{job['id']}" for job in laptop.json("jobs", "--filter", '"--lr 0.001"')] == [slow]
    finally:
        laptop.run("cancel", slow, fast, wrapped, "--yes")
    found = laptop.json("jobs", "--filter", '"--lr 0.3" note:diverges')
    assert [f"alpha:{job['id']}" for job in found] == [fast]


@pytest.mark.parametrize("kind", kinds(slow=("slurm",), without=("process over ssh", "gridengine over ssh")))
async def test_each_scheduler_keeps_the_arguments(kind, request, tmp_path):
    async with open_site(kind, request, tmp_path) as site:
        file = site.laptop.file("keeps.sh", SCRIPT)
        asked = SubmitRequest(file=str(file), workdir=str(site.folder), arguments=("--lr", "0.3"))
        site.submitted.append(job_id := (await submit(site.cluster, asked)).job_id)
        assert (await site.job(job_id)).command == "keeps.sh --lr 0.3"
        # As on a machine that has no record of the run.
        scheduler = site.cluster.scheduler

        async def kept():
            (job,) = (await scheduler.describe(job_id)).jobs
            return (await scheduler.launch_of(job)).command

        for _ in range(100):
            if "--lr" in (command := await kept()):
                break
            await asyncio.sleep(0.1)
        assert "keeps" in command and command.endswith(" --lr 0.3")
