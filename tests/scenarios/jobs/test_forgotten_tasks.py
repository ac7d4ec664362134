"""A part is not the whole, and a number is not a job: on a Slurm that forgets quickly and reuses its ids."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.integration.slurm.rig import wrapped
from tests.sandbox import Sandbox, wait_until
from tests.support.laptop import Laptop
from tests.support.runs import files_in, job_file, results, watch

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def own(sandbox):
    """It asks for the shared one so as to be skipped where that is."""
    with Sandbox(min_job_age=2, slurm_conf="MaxJobId=60\nMaxJobCount=50\n") as own:
        yield own


@pytest.fixture
def laptop(own, tmp_path):
    yield Laptop(tmp_path, own.ssh_config).configure("alpha")
    own.cancel_all()


def submit(laptop, *arguments):
    return laptop.run("submit", *arguments).stdout.strip().removeprefix("alpha:")


def test_results_of_tasks_forgotten_while_accounting_is_down_all_arrive(own, laptop):
    gate = own.folder("gate")
    last_waits = f'[ "$SLURM_ARRAY_TASK_ID" != 3 ] || until [ -e {gate}/go ]; do sleep 0.1; done'
    command = f"{last_waits}; echo $SLURM_ARRAY_TASK_ID > {{out}}/x"
    with own.accounting_down():
        arrays = [
            submit(laptop, job_file(laptop, command, '[resources]\narray = "0-3"')),
            submit(laptop, job_file(laptop, command + " # {n}", "[sweep.parameters]\nn = [1, 2, 3, 4]")),
        ]
        folders = [Path(laptop.json("info", array)["workdir"]) for array in arrays]
        for array in arrays:
            for task in range(3):
                own.wait_forgotten("alpha", f"{array}_{task}")
        (laptop.state / "history.sqlite3").unlink()
        (gate / "go").touch()
        with watch(laptop) as watching:
            watching.expect("Clean-up is waiting for sacct", 2)
        assert results(laptop, "x") == [*"0123", *"0123"]
        assert all(len(list(folder.rglob("x"))) == 4 for folder in folders)
    for array in arrays:
        for task in range(4):
            own.wait_accounted("alpha", f"{array}_{task}", "COMPLETED", timeout=90)
    with watch(laptop) as watching:
        watching.expect("Removed alpha:", 2)
    assert results(laptop, "x") == [*"0123", *"0123"] and not any(map(os.path.exists, folders))


async def test_an_array_whose_failed_task_was_forgotten_is_not_completed(own, laptop):
    folder = own.folder("run")
    body = '[ "$SLURM_ARRAY_TASK_ID" != 0 ] || exit 1\nuntil [ -e go ]; do sleep 0.1; done'
    script = laptop.file("job.sh", f"#!/bin/sh\n{body}\n")
    with own.accounting_down():
        ours = submit(laptop, script, "--workdir", folder, "--", "--array=0-2")
        in_script = own.sbatch("alpha", f"#!/bin/sh\n#SBATCH --array=0-2\n{body}\n", cwd=folder)
        untold = own.sbatch("alpha", body, "--array=0-2", cwd=folder)
        arrays = (ours, in_script, untold)
        for array in arrays:
            own.wait_for("alpha", f"{array}_2", "RUNNING")
            own.wait_forgotten("alpha", f"{array}_0")
        async with laptop.app() as user:
            await user.see_row(f"{ours} ×3", "Running")
            (folder / "go").touch()
            for array in arrays:
                for task in (1, 2):
                    own.wait_for("alpha", f"{array}_{task}", "COMPLETED")
            await user.press("r")
            for array in arrays:
                await user.see_row(array, "Unknown")
            await user.see_row(untold, "2 done, maybe more tasks")
        waited = laptop.run("wait", *arrays, "--timeout", "0.1", code=1)
        assert waited.stdout.split()[1::2] == ["UNKNOWN"] * 3
        assert "1 unknown" in laptop.json("info", ours)["explanation"]
        assert laptop.json("info", untold)["explanation"] == "2 completed, maybe more tasks"
        assert laptop.run("status", f"{untold}_[0-2]").stdout == "UNKNOWN\n"
    for array in arrays:
        own.wait_accounted("alpha", f"{array}_0", "FAILED", timeout=90)
    assert laptop.run("wait", *arrays, code=1).stdout.split()[1::2] == ["FAILED"] * 3


def test_an_array_that_was_seen_whole_completes_without_accounting(own, laptop):
    folder = own.folder("run")
    array = own.sbatch("alpha", "until [ -e go ]; do sleep 0.1; done", "--array=1-2", cwd=folder)
    own.wait_accounted("alpha", f"{array}_2", "RUNNING")
    assert laptop.json("info", array)["explanation"] == "2 running"
    with own.accounting_down():
        (folder / "go").touch()
        assert laptop.run("wait", array).stdout == f"alpha:{array} COMPLETED\n"
    own.wait_accounted("alpha", f"{array}_2", "COMPLETED", timeout=90)


@pytest.mark.parametrize(("seen", "values"), [("in the queue", [7, 8]), ("only in accounting", [7])])
def test_a_later_job_with_the_same_id_and_folder_gets_nothing_of_the_earlier(own, laptop, seen, values):
    folder = own.folder("run")
    text = f'name = "same"\ncommand = "echo old {{n}}"\n[sweep.parameters]\nn = {values}'
    array = submit(laptop, laptop.file("job.toml", text), "--workdir", folder)
    laptop.run("wait", array)
    assert laptop.json("info", f"{array}_0")["parameters"] == {"n": "7"}
    own.wait_forgotten("alpha", array)
    cluster = own.clusters["alpha"]
    two_before = (int(array) - 3) % 59 + 1
    wait_until(lambda: cluster.use_up_id() == two_before, timeout=60)
    # Slurm deletes a trial's files only when it next forgets a job, and dies if a new job has the id by then.
    own.wait_forgotten("alpha", own.sbatch("alpha", "true"))
    script = "#!/bin/sh\necho new; until [ -e go ]; do sleep 0.1; done\n"
    assert own.sbatch("alpha", script, "--job-name=same", "--array=0", cwd=folder) == array
    # sacct can list the earlier array's task 0 beside it.
    wait_until(lambda: "RUNNING" in own.run("alpha", "sacct", "-X", "-j", array, "-o", "State"))
    if seen == "only in accounting":
        (folder / "go").touch()
        own.wait_forgotten("alpha", array)
    assert laptop.json("info", f"{array}_0")["parameters"] is None
    again = laptop.run("rerun", array, "--yes", "--inexact").stdout.strip()
    (folder / "go").touch()
    laptop.run("wait", again)
    assert laptop.run("logs", f"{again}_0").stdout == "new\n"
    assert len(files_in(folder)) == len(values) + 2


def test_what_the_controller_knows_asks_nothing_of_an_accounting_that_hangs(own, laptop):
    folder = own.folder("run")
    setup = wrapped(own, "sacct", f'echo "$*" >>{folder}/asked; $real "$@"; touch {folder}/waited-out')
    laptop.configure(alpha={"host": "alpha", "setup": setup})
    job = own.sbatch("alpha", "echo hello; sleep 600", cwd=folder)
    script = laptop.file("job.sh", "#!/bin/sh\nsleep 600\n")
    own.wait_for("alpha", job, "RUNNING")
    with own.accounting_frozen():
        array = submit(laptop, script, "--workdir", folder, "--", "--array=0-3%1")
        for each in (job, array):
            assert "RUNNING" in laptop.run("wait", each, "--timeout", "1", code=1).stdout
            assert laptop.run("status", each).stdout == "RUNNING\n"
        assert laptop.run("logs", job).stdout == "hello\n"
        assert laptop.json("info", job)["state"] == "RUNNING"
        assert laptop.run("cancel", job, array, "--yes").stdout.count("cancelled") == 2
        assert not (folder / "asked").exists()
        listed = laptop.run("jobs")
        assert f"alpha:{job} " in listed.stdout and "Accounting on alpha is not answering" in listed.stderr
        assert "before the jobs' state was known" in laptop.run("wait", "59", "--timeout", "5", code=3).stderr
        assert not (folder / "waited-out").exists()


def test_a_slow_accounting_is_waited_for_where_the_controller_knows_nothing(own, laptop):
    job = own.sbatch("alpha", "true")
    own.wait_accounted("alpha", job, "COMPLETED")
    own.wait_forgotten("alpha", job)
    slow = 'case "$*" in *--jobs*) sleep 2.5;; esac; exec $real "$@"'
    laptop.configure(alpha={"host": "alpha", "setup": wrapped(own, "sacct", slow)})
    assert laptop.run("cancel", job, "--yes").stdout == f"alpha:{job} had left the queue\n"


def test_a_wait_that_starts_while_the_controller_is_silent_rides_it_out(own, laptop):
    job = own.sbatch("alpha", "true", "--hold")
    with ExitStack() as outage:
        outage.enter_context(own.controller_frozen("alpha"))
        with laptop.start("wait", job) as waiting:
            assert b"is not answering; trying again" in waiting.stderr.readline()
            outage.close()
            own.run("alpha", "scontrol", "release", job)
            assert (waiting.wait(60), waiting.stdout.read()) == (0, f"alpha:{job} COMPLETED\n".encode())
