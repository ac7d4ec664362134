"""Running a job again, by command and by key."""

import pytest

from tests.sandbox import wait_until

pytestmark = pytest.mark.long

FLAKY = """#!/bin/sh
echo "$SLURM_ARRAY_TASK_ID $1" >> ran
[ -e mended ] || case $SLURM_ARRAY_TASK_ID in 7|23|41) exit 1;; esac
"""


@pytest.mark.parametrize("scheduler", ["slurm", "process"])
def test_of_fifty_tasks_exactly_the_three_that_failed_run_again(sandbox, laptop, scheduler):
    folder = sandbox.folder("it's a run")
    laptop.configure(site={"host": "alpha", "scheduler": scheduler})
    script = laptop.file("flaky.sh", FLAKY)
    options = ("--workdir", folder, "--args", "'a b'", "--follow", "--", "--array=0-49%25", "-J", "my sweep")
    first = laptop.run("submit", script, *options, code=1).stdout.split()[0]
    script.unlink()
    (folder / "ran").unlink()
    (folder / "mended").touch()
    assert "--array=7,23,41%25" in laptop.run("rerun", first, "--failed", code=2).stderr
    if scheduler == "process":
        # As from another laptop.
        (laptop.state / "history.sqlite3").unlink()
    second = laptop.run("rerun", first, "--failed", "--yes", "--follow").stdout.split()[0]
    assert sorted((folder / "ran").read_text().splitlines()) == ["23 a b", "41 a b", "7 a b"]
    assert laptop.json("info", second)["name"] == "my sweep"
    assert "Nothing failed in" in laptop.run("rerun", second, "--failed", "--yes", code=1).stderr


@pytest.fixture(scope="module")
def forgotten(sandbox, same_user):
    """Submitted by hand, and gone from the queue. Each writes what it was given to `ran`."""
    body = 'echo "$SLURM_JOB_NAME|$SLURM_CPUS_PER_TASK|$SLURM_ARRAY_TASK_ID|$*" >> ran'
    calls = {
        "options": ("-c", "3", "-J", "tune -once", "-t5", "--mem=1G", "my job.sh", "x"),
        "wrapped": ("-c2", f"--wrap={body}", "-o", "w.log"),
        "array": ("--array=1-3", "my job.sh"),
        "lost quotes": ("-o", "a b.log", "my job.sh", "one two"),
    }
    jobs = {}
    for name, call in calls.items():
        folder = sandbox.folder("it's a run")
        sandbox.user.write(folder / "my job.sh", f'#!/bin/sh\n{body}\n[ "$SLURM_ARRAY_TASK_ID" != 2 ]\n')
        jobs[name] = (sandbox.run("alpha", "sbatch", "--parsable", *call, cwd=folder).strip(), folder)
    for job, folder in jobs.values():
        sandbox.wait_forgotten("alpha", job)
        (folder / "my job.sh").write_text("#!/bin/sh\necho edited since > ran\n")
    return jobs


@pytest.mark.parametrize("name", ["options", "wrapped"])
def test_a_forgotten_job_that_was_submitted_by_hand_runs_as_it_did(laptop, forgotten, name):
    job, folder = forgotten[name]
    ref = laptop.run("rerun", f"alpha:{job}", "--yes", "--follow").stdout.split()[0]
    first, second = (folder / "ran").read_text().splitlines()
    assert first == second
    before, after = (laptop.json("info", each) for each in (f"alpha:{job}", ref))
    assert [after[key] for key in ("name", "time_limit", "workdir")] == [
        before[key] for key in ("name", "time_limit", "workdir")
    ]


async def test_the_app_offers_the_failed_tasks_and_shows_them_first(sandbox, laptop, forgotten):
    job, folder = forgotten["array"]
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{job}")
        await user.press("R")
        await user.see("Only the 1 failed task", "--array=2 ")
        await user.press("a")
        await user.see("All 3 tasks", "--array=1-3")
        await user.press("a", "y")
        await user.see("Submitted alpha:")
    wait_until(lambda: (folder / "ran").read_text().splitlines()[3:] == ["my job.sh||2|"])


async def test_what_is_not_known_exactly_is_said_and_opens_the_form(sandbox, laptop, forgotten):
    job, folder = forgotten["lost quotes"]
    assert "does not keep the quotes" in laptop.run("rerun", f"alpha:{job}", "--yes", code=1).stderr
    async with laptop.app() as user:
        await user.go_to(f"alpha:{job}")
        await user.press("R")
        await user.see(
            "Submit a job", "cannot be rerun exactly", "original script", "one two", "is neither an option"
        )
        await user.press("ctrl+u")
        await user.type("-o 'a b.log' -c 2")
        await user.see(">> ran")
        await user.press("enter")
        await user.see("Submitted alpha:")
    wait_until(lambda: (folder / "ran").read_text().splitlines()[1:] == ["my job.sh|2||one two"])


async def test_after_a_time_out_more_is_proposed(sandbox, laptop):
    laptop.configure(box={"host": "alpha", "scheduler": "process"})
    job = laptop.file("slow.toml", 'command = "sleep 1.6"\n[resources]\ntime = "1s"')
    ref = laptop.run("submit", job, "--workdir", sandbox.folder("run"), "--follow", code=1).stdout.split()[0]
    assert "timed out at 0:01; 0:02 may be enough. Add --more" in laptop.run("rerun", ref, code=2).stderr
    async with laptop.app() as user:
        await user.go_to(ref)
        await user.press("R")
        await user.see("--time=0:02", "m Same resources")
        await user.press("y")
        await user.see("Submitted box:")
        await user.until(lambda: user.app.view.grid.current.time_limit == 2)


def test_a_script_that_changed_since_is_said_and_the_original_runs(sandbox, laptop):
    folder = sandbox.folder("run")
    script = sandbox.user.write(folder / "job.sh", "#!/bin/sh\necho original\n")
    ref = laptop.run("submit", "-c", "alpha", "--remote", script, "--follow").stdout.split()[0]
    script.write_text("#!/bin/sh\necho edited\n")
    result = laptop.run("rerun", ref, "--yes", "--follow")
    assert result.stdout.split()[1:] == ["original"] and "has changed since" in result.stderr


def test_a_reruns_results_replace_the_failed_trys_but_not_what_was_edited(sandbox, laptop):
    folder = sandbox.folder("run")
    laptop.configure(box={"host": "alpha", "scheduler": "process"})
    command = "for f in score notes; do cat try >{out}/$f; done; [ {n} = 0 ] || grep -q third try"
    job = laptop.file(
        "job.toml", f'command = "{command}"\nsweep.parameters.n = [0, 1]\nresults.pull = ["{{out}}"]'
    )
    sandbox.user.write(folder / "try", "first")
    ref = laptop.run("submit", job, "--workdir", folder, "--follow", code=1).stdout.split()[0]
    (results,) = laptop.downloads.iterdir()
    (results / "1/notes").write_text("my own")
    for attempt in ("the second", "and the third"):
        (folder / "try").write_text(attempt)
        ref = laptop.run("rerun", ref, "--failed", "--yes", "--follow", code=1).stdout.split()[0]
        found = [(results / name).read_text() for name in ("0/score", "1/score", "1/notes")]
        assert found == ["first", attempt, "my own"]


@pytest.mark.parametrize(("options", "joins"), [(" --time=5", True), (" --array=0-1", False)])
async def test_an_edited_rerun_keeps_its_parameters_and_its_pull(sandbox, laptop, options, joins):
    folder = sandbox.folder("run")
    laptop.configure(box={"host": "alpha", "scheduler": "process"})
    command = "cat try >{out}/score; [ {lr} = low ] || grep -q second try"
    job = laptop.file(
        "job.toml",
        f'command = "{command}"\nsweep.parameters.lr = ["low", "high"]\nresults.pull = ["{{out}}"]',
    )
    sandbox.user.write(folder / "try", "first")
    first = laptop.run("submit", job, "--workdir", folder, "--follow", code=1).stdout.split()[0]
    (results,) = laptop.downloads.iterdir()
    (folder / "try").write_text("the second")
    async with laptop.app() as user:
        await user.go_to(first)
        await user.press("R")
        await user.see("Only the 1 failed task")
        await user.press("e")
        await user.see("original script", "Pulls {out}")
        await user.type(options)
        await user.press("enter")
        await user.see("Submitted box:")
        grid = user.app.view.grid
        await user.until(lambda: not grid.current.ref.startswith(first))
        again = grid.current.id.partition("_")[0]
        await user.press("r")
        await user.see("downloaded", timeout=60)
    assert laptop.json("info", f"box:{again}_1")["parameters"] == {"lr": "high"}
    scores = {str(path.parent): path.read_text() for path in laptop.downloads.glob("*/*/score")}
    own = {} if joins else {f"{laptop.downloads}/box-{again}/{task}": "the second" for task in (0, 1)}
    assert scores == {f"{results}/0": "first", f"{results}/1": "the second" if joins else "first", **own}
