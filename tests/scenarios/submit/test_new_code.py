"""Snapshots for scripts, and reruns of code that has changed."""

import shutil
from pathlib import Path

import pytest

from slurmtui import Client, ScriptText
from tests.sandbox import wait_until
from tests.scenarios.submit.test_form import fill
from tests.support.runs import files_in, job_file
from tests.support.terminal import Terminal

pytestmark = pytest.mark.long

PROCESS = {"host": "alpha", "scheduler": "process"}
SWEEP = "[sweep.parameters]\nn = [10, 11, 12]"
BUGGY = 'echo "old $1" > "$2/result"; [ "$1" != 11 ]'
FIXED = 'echo "new $1" > "$2/result"'


def workdir(laptop, ref):
    return Path(laptop.json("info", ref)["workdir"])


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


def pulled(laptop):
    return {path.parent.name: path.read_text().strip() for path in laptop.downloads.glob("*/*/result")}


def failed_sweep(laptop):
    job = job_file(laptop, "sh train.sh {n} {out}", SWEEP, files={"train.sh": BUGGY, "unused.txt": "x"})
    return Path(job), laptop.run("submit", job, "--follow", code=1).stdout.split()[0]


@pytest.mark.parametrize("cluster", [{"host": "alpha"}, PROCESS], ids=["slurm", "process"])
def test_failed_tasks_run_with_the_fix_and_each_snapshot_is_cleaned_up(sandbox, laptop, cluster):
    laptop.configure(site=cluster)
    job, first = failed_sweep(laptop)
    old = workdir(laptop, f"{first}_1")
    (job.parent / "train.sh").write_text(FIXED)
    (job.parent / "unused.txt").rename(job.parent / "renamed.txt")
    job.write_text(job.read_text().replace("12]", "99]"))

    same = laptop.run("rerun", first, "--failed", "--yes", "--follow", code=1)
    for text in ("code differs", "changed  train.sh", "added    renamed.txt", "removed  unused.txt"):
        assert text in same.stderr
    assert "--new-code" in same.stderr and "keeps its command, resources and parameters" in same.stderr
    assert (old / "train.sh").read_text() == BUGGY

    (old / "checkpoint").write_text("only here")
    new = laptop.run("rerun", first, "--failed", "--new-code", "--yes", "--follow")
    task = f"{new.stdout.split()[0]}_1"
    assert pulled(laptop) == {"0": "old 10", "1": "new 11", "2": "old 12"}
    assert len(list(laptop.downloads.iterdir())) == 1
    assert laptop.json("info", task)["run"] == laptop.json("info", f"{first}_1")["run"]
    assert workdir(laptop, task).parent == old.parent and not workdir(laptop, task).exists()
    left = [name for name in files_in(old) if not name.endswith("/1/result")]
    assert left == [".slurmtui-run", "checkpoint"]

    assert "--new-code" in laptop.run("rerun", first, "--same-code", "--yes", code=5).stderr
    laptop.run("rerun", task, "--same-code", "--yes", "--follow")
    assert pulled(laptop)["1"] == "new 11"


def test_a_shared_file_of_new_code_does_not_replace_what_the_other_tasks_wrote(sandbox, laptop):
    laptop.configure(site=PROCESS)
    files = {"train.sh": 'mkdir -p per; echo "old $1" | tee -a all.csv > per/$1; [ "$1" != 11 ]'}
    job = job_file(laptop, "sh train.sh {n}", SWEEP, pull='"all.csv", "per/{n}"', files=files)
    first = laptop.run("submit", job, "--follow", code=1).stdout.split()[0]
    old = workdir(laptop, f"{first}_1")
    (job.parent / "train.sh").write_text('mkdir -p per; echo "new $1" | tee -a all.csv > per/$1')
    new = laptop.run("rerun", first, "--failed", "--new-code", "--yes", "--follow")
    (folder,) = laptop.downloads.iterdir()
    apart = folder / new.stdout.split()[0].replace(":", "-")
    assert sorted((folder / "all.csv").read_text().splitlines()) == ["old 10", "old 11", "old 12"]
    assert (apart / "all.csv").read_text() == "new 11\n" and str(apart) in new.stderr
    assert (folder / "per/11").read_text() == "new 11\n"
    # Only the failed attempt's own result has no copy here.
    assert files_in(old) == [".slurmtui-run", "per/11"]
    assert not workdir(laptop, f"{new.stdout.split()[0]}_1").exists()


def test_the_api_takes_a_folder_of_code(sandbox, laptop):
    code = job_file(laptop, "true", files={"data.txt": "sent"}).parent
    laptop.configure(site=PROCESS)
    with Client(config=laptop.config) as client:
        job = client.submit(ScriptText("#!/bin/sh\ncat data.txt\n"), code=code)
        job.wait()
    assert laptop.run("logs", *job.refs).stdout.strip() == "sent"


def test_the_command_asks_and_takes_only_a_clear_answer(sandbox, laptop):
    laptop.configure(site=PROCESS)
    job, first = failed_sweep(laptop)
    (job.parent / "train.sh").write_text(FIXED)
    assert "--same-code" in laptop.run("rerun", first, "--failed", code=2).stderr
    laptop.run("rerun", first, "--new-code", "--same-code", "--yes", code=2)
    for answer, outcome in (("n", "Nothing was submitted"), ("new\ry", "exit=0")):
        with Terminal(laptop.argv("rerun", first, "--failed", "--follow")) as terminal:
            terminal.see("changed  train.sh", "[new/same]")
            terminal.type(f"{answer}\r")
            terminal.see(outcome)
    assert pulled(laptop)["1"] == "new 11"


def test_a_folder_that_has_gone_leaves_only_the_same_code(sandbox, laptop):
    laptop.configure(site=PROCESS)
    job, first = failed_sweep(laptop)
    shutil.rmtree(job.parent)
    assert "is not on this machine" in laptop.run("rerun", first, "--new-code", "--yes", code=1).stderr
    assert "Cannot check for new code" in laptop.run("rerun", first, "--failed", "--yes").stderr


def test_a_script_gets_a_snapshot_and_may_change_alone(sandbox, laptop):
    laptop.configure(site=PROCESS)
    (laptop.folder / "project").mkdir()
    code = Path(laptop.file("project/data.txt", "one\n")).parent
    script = Path(laptop.file("job.sh", "#!/bin/sh\ncat data.txt\n"))
    assert "is not a folder" in laptop.run("submit", script, "--code", script, code=2).stderr
    first, said = laptop.run("submit", script, "--code", code, "--follow").stdout.split()
    assert said == "one"
    # The same content at a later time is no change.
    (code / "data.txt").write_text("one\n")
    assert "differs" not in laptop.run("rerun", first, "--yes", "--follow").stderr
    script.write_text("#!/bin/sh\nrev data.txt\n")
    second, said = laptop.run("rerun", first, "--new-code", "--yes", "--follow").stdout.split()
    assert said == "eno" and workdir(laptop, second) == workdir(laptop, first)
    (code / "data.txt").write_text("two\n")
    assert laptop.run("rerun", second, "--new-code", "--yes", "--follow").stdout.split()[1] == "owt"


def test_a_missing_folder_is_created_only_when_agreed(sandbox, laptop):
    laptop.configure(site=PROCESS)
    folder = sandbox.folder("run") / "it's new" / "deep"
    submit = ("submit", laptop.file("job.sh", "#!/bin/sh\npwd\n"), "--workdir", folder)
    assert "--yes" in laptop.run(*submit, code=5).stderr
    laptop.run(*submit, "--yes", "--dry-run", code=5)
    assert not folder.parent.exists()
    assert laptop.run(*submit, "--yes", "--follow").stdout.endswith(f"{folder}\n")


async def test_the_app_creates_a_folder_uploads_code_and_reruns_with_the_fix(sandbox, laptop):
    laptop.configure("alpha")
    folder = sandbox.folder("run") / "new"
    (laptop.folder / "project").mkdir()
    data = Path(laptop.file("project/data.txt", "one"))
    script = laptop.file("job.sh", f"#!/bin/sh\ncat data.txt >> {folder}/ran\n")
    async with laptop.app((80, 24)) as user:
        await user.see("● alpha")
        await user.press("s")
        await user.see("Submit a job")
        await fill(user, "what", str(script))
        await fill(user, "workdir", str(folder))
        await user.press("enter")
        await user.see("Create the folder?")
        await user.press("y")
        await user.see("Submitted alpha:")
        await user.until((folder / "ran").exists)
        await user.press("s")
        await user.see("Submit a job")
        await fill(user, "code.path", str(data.parent))
        await user.press("enter")
        await user.until(lambda: (folder / "ran").read_text() == "one")
        (old,) = folder.glob("job-alpha-*")
        ref = next(f"alpha:{job['id']}" for job in laptop.json("jobs") if job["workdir"] == str(old))
        data.write_text("two")
        await user.go_to(ref)
        await user.press("R")
        await user.see("changed data.txt", "New, as it is now")
        await user.press("c")
        await user.see("Same, as it was")
        await user.press("c", "y")
        await user.until(lambda: (folder / "ran").read_text() == "onetwo")
        before = contents(old)
        data.write_text("three")
        await user.see_row("Done", "rerun")
        await user.press("R")
        await user.see("changed data.txt")
        await user.press("e")
        await user.see("Submit a job", "Uploads")
        await user.press("enter")
        await user.until(lambda: (folder / "ran").read_text() == "onetwothree")
    wait_until(lambda: len(list(folder.glob("job-alpha-*"))) == 3)
    assert contents(old) == before and before["data.txt"] == b"one"
