"""Finding a job's log, or saying why there is none."""

import shutil
from types import SimpleNamespace

import pytest

from tests.sandbox import slurm_release, wait_until
from tests.support.history import accounting_sql
from tests.support.laptop import Laptop
from tests.support.logs import see_lines

SAY = 'echo "output of $SLURM_JOB_NAME$SLURM_ARRAY_TASK_ID"'


def accounting_names_logs():
    return slurm_release() >= (24, 5)


@pytest.fixture(scope="module")
def forgotten(sandbox, same_user, tmp_path_factory):
    """Jobs by name, which have all left the controller. Only `seen_from` has ever listed them."""
    jobs = {}

    def submit(name, *options, header="", body=SAY, output=None, arguments=()):
        folder = sandbox.folder("a run")
        for each in ("logs dir", "deep/er"):
            (folder / each).mkdir(parents=True)
            sandbox.user.own(folder / each)
        sandbox.user.write(folder / "my job.sh", f"#!/bin/bash\n{header}\n{body}\n", 0o755)
        # Accounting has no trace of an option that came from the environment.
        hidden = ("env", f"SBATCH_OUTPUT={output}") if output else ()
        argv = (*hidden, "sbatch", "--parsable", "-J", name, *options, "my job.sh", *arguments)
        job = sandbox.run("alpha", *argv, cwd=folder).strip().partition(";")[0]
        jobs[name] = SimpleNamespace(id=job, ref=f"alpha:{job}", folder=folder)

    submit("command", "-o", "logs dir/%x-%5j.out", "-e", "%u.err", body=f"{SAY}; echo wrong >&2")
    submit("stored", header='#SBATCH --output="logs dir/stored.txt"')
    submit("disk", header="#SBATCH -o disk.txt")
    submit("default", arguments=("-o", "my job.sh"))
    submit("searched", output="deep/er/run-%j.log")
    submit("several", output="b-%j.log", body=f"{SAY}; echo another file >a-$SLURM_JOB_ID.log")
    submit("task", "--array=1-3", "-o", "logs dir/%A.%2a.%j")
    submit("nowhere", "-o", "/dev/null")
    submit("folderless", "-o", "missing/%j.out")
    submit("hidden", output="unrelated.txt")
    submit("removed")

    home = tmp_path_factory.mktemp("earlier")
    folders = {name: str(home) for name in ("HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")}
    Laptop(home, sandbox.ssh_config).configure("alpha").run("jobs", env=folders)
    for job in jobs.values():
        sandbox.wait_forgotten("alpha", job.id)
    (jobs["stored"].folder / "my job.sh").unlink()
    shutil.rmtree(jobs["removed"].folder)
    accounting_sql(
        sandbox, f"UPDATE alpha_job_table SET script_hash_inx = 0 WHERE id_job = {jobs['disk'].id}"
    )
    if accounting_names_logs():
        # As on a site with AccountingStoreFlags=no_stdio.
        unnamed = ",".join(jobs[name].id for name in ("hidden", "several"))
        accounting_sql(sandbox, f"UPDATE alpha_job_table SET std_out = '' WHERE id_job IN ({unnamed})")
    return SimpleNamespace(**jobs, seen_from=folders)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("command", "from its sbatch command"),
        ("stored", "from its script, as accounting stored it"),
        ("disk", "from my job.sh as it is now"),
        ("default", "Slurm's default name"),
        ("searched", "its name has the job's id"),
    ],
)
@pytest.mark.long
def test_a_job_that_was_never_seen_has_its_log_guessed(laptop, forgotten, name, source):
    result = laptop.run("logs", getattr(forgotten, name).ref)
    assert result.stdout == f"output of {name}\n"
    assert result.stderr == "" if accounting_names_logs() else f"(a guess: {source})" in result.stderr


@pytest.mark.long
def test_a_job_that_was_seen_once_needs_no_guess(laptop, forgotten):
    assert "was not found" in laptop.run("logs", forgotten.hidden.ref, code=5).stderr
    result = laptop.run("logs", forgotten.hidden.ref, env=forgotten.seen_from)
    assert (result.stdout, result.stderr) == ("output of hidden\n", "")


@pytest.mark.long
def test_each_task_has_its_own_log(laptop, forgotten):
    ref = forgotten.task.ref
    expected = "".join(f"==> {ref}_{task} <==\noutput of task{task}\n" for task in (1, 2, 3))
    assert laptop.run("logs", ref).stdout == expected
    assert laptop.run("logs", f"{ref}_3").stdout == "output of task3\n"
    assert "Name one task" in laptop.run("logs", ref, "--file", "x", code=2).stderr


@pytest.mark.long
def test_a_file_that_is_named_once_is_remembered(laptop, forgotten):
    ref = forgotten.hidden.ref
    assert "does not exist" in laptop.run("logs", ref, "--file", "mistyped", code=5).stderr
    assert laptop.run("logs", ref, "--file", "unrelated.txt").stdout == "output of hidden\n"
    assert laptop.run("logs", ref).stdout == "output of hidden\n"


@pytest.mark.long
async def test_one_of_several_is_picked_and_remembered(laptop, forgotten):
    job = forgotten.several
    assert f"or it is {job.folder}/b-{job.id}.log" in laptop.run("logs", job.ref).stderr
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.see("another file", "a guess, 1 of 2")
        await user.press("l", "o")
        await user.see(f"Which is the log of {job.ref}?", f"b-{job.id}.log")
        await user.press("j", "enter")
        await user.see("output of several")
        assert "guess" not in user.text
    result = laptop.run("logs", job.ref)
    assert (result.stdout, result.stderr) == ("output of several\n", "")


@pytest.mark.long
async def test_the_app_labels_a_guess_and_says_why_there_is_no_log(laptop, forgotten):
    async with laptop.app() as user:
        await user.go_to(forgotten.command.ref)
        label = "" if accounting_names_logs() else " · a guess"
        await user.see("output of command", f"logs dir/command-{forgotten.command.id:0>5}.out{label}")
        await user.press("l", "e")
        await see_lines(user, "wrong")
        await user.press("escape")
        # From 23.02 Slurm makes the folder.
        no_folder = ("The log's folder does not exist, which is why", "/missing")
        for job, *texts in (
            (forgotten.nowhere, "is sent to /dev/null"),
            (forgotten.folderless, *(no_folder if slurm_release() < (23, 2) else ["output of folderless"])),
            (forgotten.removed, "was not found", "Its folder is gone too"),
        ):
            await user.go_to(job.ref)
            await user.see(*texts)


def test_a_live_jobs_pattern_is_expanded_for_each_task(sandbox, laptop):
    folder = sandbox.folder("logs dir")
    options = ("-J", "task", "--array=7,8", "-o", "logs dir/%x-%5j-%3a-%%.out")
    job = sandbox.sbatch("alpha", f"{SAY}; sleep 300", *options, cwd=folder.parent)
    wait_until(lambda: [file.stat().st_size > 0 for file in folder.iterdir()] == [True, True])
    for task in (7, 8):
        result = laptop.run("logs", f"alpha:{job}_{task}")
        assert (result.stdout, result.stderr) == (f"output of task{task}\n", "")


def test_a_running_jobs_log_is_found_where_the_host_name_is_not_the_nodes(sandbox, laptop):
    folder = sandbox.folder("node")
    job = sandbox.sbatch("alpha", "echo here; sleep 300", "-o", "%j.%N.out", cwd=folder)
    wait_until(lambda: any(file.stat().st_size for file in folder.iterdir()))
    result = laptop.run("logs", f"alpha:{job}")
    assert (result.stdout, result.stderr) == ("here\n", "")


@pytest.mark.long
async def test_a_log_is_picked_up_when_it_appears(sandbox, laptop):
    folder = sandbox.folder("late")
    job = sandbox.sbatch(
        "alpha", "until [ -e go ]; do sleep 0.05; done; echo at last; sleep 300", "-H", cwd=folder
    )
    log = folder / f"slurm-{job}.out"
    log.write_text("left by another job\n")
    sandbox.user.own(log)
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{job}")
        await user.see(f"alpha:{job} has not started yet")
        await user.press("H", "y")
        await user.see("No output yet")
        (folder / "go").touch()
        await see_lines(user, "at last")


async def test_a_log_that_is_forbidden_or_not_there_yet_is_tried_again(sandbox, laptop):
    folder = sandbox.folder("shy")
    job = sandbox.sbatch("alpha", "echo at last; mv slurm-*.out aside; chmod 0 aside; sleep 300", cwd=folder)
    wait_until(lambda: (folder / "aside").exists() and not (folder / "aside").stat().st_mode & 0o777)
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{job}")
        await user.see("has no output yet", "Waiting for")
        log = (folder / "aside").rename(folder / f"slurm-{job}.out")
        await user.see("Permission denied")
        log.chmod(0o644)
        await see_lines(user, "at last")
