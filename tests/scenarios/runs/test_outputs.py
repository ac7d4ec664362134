"""Reaching a task's own files, on the cluster and after they were pulled and cleaned up."""

import re

import pytest

from tests.scenarios.runs.test_code import git, write
from tests.scenarios.runs.test_sweeps import project
from tests.support.browsing import browse, start_job
from tests.support.driver import eventually

SWEEP = '''name = "lr"
command = """echo step=1 loss={lr}; echo step=2 loss={lr}
echo step,acc > {out}/m.csv; echo 1,{lr} >> {out}/m.csv; echo {lr} > {out}/best-{lr}.pt"""
[code]
[sweep.parameters]
lr = [0.25, 0.75]
[results]
pull = ["{out}"]
'''


def finished(laptop, text):
    laptop.configure("alpha")
    return laptop.run("submit", project(laptop, text), "--follow").stdout.split()[0]


@pytest.mark.long
async def test_a_tasks_own_folder_is_listed_opened_and_downloaded(sandbox, laptop):
    ref = finished(laptop, SWEEP.partition("[results]")[0])
    folder = laptop.downloads / ref.replace(":", "-")
    assert [entry["name"] for entry in laptop.json("ls", f"{ref}_1", "{out}")] == ["best-0.75.pt", "m.csv"]
    assert [entry["name"] for entry in laptop.json("ls", ref, "{out}")] == ["0", "1"]
    assert f"such as {ref}_0" in laptop.run("get", ref, "{out}/best-{lr}.pt", code=2).stderr
    assert "{other} does not exist" in laptop.run("ls", f"{ref}_1", "{other}", code=5).stderr
    laptop.run("get", f"{ref}_0", "{out}/best-{lr}.pt", "{out}/*.csv")
    assert sorted(path.name for path in folder.glob("0/*")) == ["best-0.25.pt", "m.csv"]
    async with laptop.app((80, 24)) as user:
        await user.go_to(ref)
        await user.press("enter", "j", "j", "d")
        await user.see(f"Download the output of {ref}_1", "21 B in 2 files")
        await user.press("y")
        await eventually((folder / "1/best-0.75.pt").exists)
        await user.press("f")
        await user.see("› 1", "best-0.75.pt")


@pytest.mark.long
async def test_after_the_clean_up_the_pulled_copy_is_read(sandbox, laptop):
    ref = finished(laptop, SWEEP + "clean_up = true")
    log = laptop.run("logs", f"{ref}_1")
    assert log.stdout.endswith("step=2 loss=0.75\n") and "pulled copy" in log.stderr
    for options in (("--rank", "loss"), ("--rank", "acc", "--from", "{out}/m.csv")):
        ranked = laptop.run("metrics", ref, *options)
        assert re.search(r"0\.25.*0\.25", ranked.stdout) and re.search(r"0\.75.*0\.75", ranked.stdout)
        assert "the pulled copy was read (2 of 2 jobs)" in ranked.stderr
    copy = laptop.downloads / ref.replace(":", "-") / "1/m.csv"
    assert f"It was pulled to {copy}" in laptop.run("get", f"{ref}_1", "{out}/m.csv", code=5).stderr
    async with laptop.app() as user:
        await user.go_to(ref)
        await user.press("enter", "j", "j", "l")
        await user.see("step=2 loss=0.75", "pulled copy")
        await user.press("escape", "m")
        await user.see("the pulled copy was read")
        await user.press("escape", "d")
        await user.see(f"The files of {ref}_1 were pulled to")


@pytest.mark.long
async def test_a_folder_goes_without_what_git_ignores_unless_asked(sandbox, laptop):
    job, there = start_job(sandbox, {"a.txt": ""})
    write(local := laptop.folder / "model", "train.py", "data/big", "sub/a.py", "sub/a.pyc")
    write(local, ".gitignore", content="data/\n*.pyc\n")
    (local / "empty").mkdir()
    git(local, "init")
    async with laptop.app((80, 24)) as user:
        await browse(user, f"alpha:{job}")
        await user.press("u")
        await user.see("without .git and ignored files")
        await user.type(str(local))
        await user.press("enter")
        await user.see("3 files uploaded", "Left out", "model/.git/", "model/data/", "model/sub/a.pyc")
        arrived = {str(path.relative_to(there / "model")) for path in there.glob("model/**/*")}
        assert arrived == {".gitignore", "train.py", "sub", "sub/a.py", "empty"}
        await user.press("u")
        await user.type(str(local))
        await user.press("tab", "right", "enter")
        await user.see("3 already up to date")
        assert (there / "model/.git/HEAD").exists() and (there / "model/data/big").exists()


@pytest.mark.long
def test_a_failed_attempt_is_not_given_the_pulled_copy_of_its_rerun(sandbox, laptop):
    laptop.configure("alpha")
    text = 'command = "sh train.sh {n} {out}"\n[code]\n[sweep.parameters]\nn = [0, 1]\n'
    job = project(laptop, text + '[results]\npull = ["{out}"]\nclean_up = true')
    train = 'printf "step,acc\\n1,0.5\\n" > "$2/m.csv"\n'
    job.with_name("train.sh").write_text('[ "$1" = 0 ] || { echo a bug; exit 1; }\n' + train)
    first = laptop.run("submit", job, "--follow", code=1).stdout.split()[0]
    job.with_name("train.sh").write_text(train)
    rerun = laptop.run("rerun", first, "--failed", "--new-code", "--yes", "--follow")
    assert rerun.stderr.count("Removed alpha:") == 2
    assert laptop.run("logs", f"{first}_1").stdout == "a bug\n"
    assert "pulled to" in laptop.run("ls", f"{rerun.stdout.split()[0]}_1", "{out}/m.csv", code=5).stderr
    assert "pulled to" not in laptop.run("ls", f"{first}_1", "{out}/m.csv", code=5).stderr
    ranked = laptop.run("metrics", first, "--rank", "acc", "--from", "{out}/m.csv")
    assert "the pulled copy was read (2 of 2 jobs)" in ranked.stderr
