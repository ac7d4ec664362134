"""What the controller said of a job is kept, though accounting's copy of it differs."""

import pytest

from tests.integration.slurm.rig import wrapped
from tests.sandbox import wait_until

FIELDS = ("name", "workdir", "state", "exit_code", "signal", "gpus", "time_limit", "stdout")
NAME = 'caf\udce9 😀 "x"'


def told(job):
    return {field: job[field] for field in FIELDS}


@pytest.fixture
def forget(sandbox, laptop):
    """Call it to have squeue list nothing, as after MinJobAge."""
    flag = sandbox.folder("flag") / "forgotten"
    setup = wrapped(sandbox, "squeue", f'[ -e {flag} ] || exec $real "$@"')
    laptop.configure(alpha={"host": "alpha", "setup": setup})
    return flag.touch


@pytest.mark.long
@pytest.mark.parametrize("first", ["info", "jobs"])
def test_ends_stay_as_the_controller_told_them(sandbox, laptop, forget, first):
    folder = sandbox.folder(NAME)
    codes = {
        sandbox.sbatch("alpha", f"exit {code}", "-J", NAME, cwd=folder): code for code in (255, 137, 130, 128)
    }
    killed = sandbox.sbatch("alpha", "touch started; sleep 600", cwd=folder)
    waiting = sandbox.sbatch("alpha", "true", "--begin=now+1", "--exclusive", "--nodes=2", "--gres=gpu:1")
    wait_until((folder / "started").exists)
    sandbox.run("alpha", "scancel", waiting, killed)
    # Accounting says CANCELLED at once. The controller learns the signal only when the script has ended.
    sandbox.wait_for("alpha", killed, "CANCELLED")
    ids = [*codes, killed, waiting]

    def ask(command):
        jobs = laptop.json("jobs") if command == "jobs" else [laptop.json("info", each) for each in ids]
        return {job["id"]: told(job) for job in jobs if job["id"] in ids}

    # Before the wait for accounting, during which the controller may forget them.
    before = ask(first)
    assert {each: before[each]["exit_code"] for each in codes} == codes
    assert (before[killed]["signal"], before[waiting]["gpus"]) == (15, 2)
    for job_id in ids:
        sandbox.wait_accounted("alpha", job_id, "FAILED", "CANCELLED")
    assert ask(first) == before
    forget()
    for command in ("info", "jobs"):
        after = ask(command)
        for job_id in ids:
            assert after[job_id] == before[job_id], command


def test_a_job_seen_only_while_it_ran_keeps_its_name_and_its_log(sandbox, laptop, forget):
    folder = sandbox.folder(NAME)
    script = "echo hello; until [ -e go ]; do sleep 0.1; done"
    job_id = sandbox.sbatch("alpha", script, "-J", NAME + "x" * 300, "-o", "log-%j", cwd=folder)
    sandbox.wait_for("alpha", job_id, "RUNNING")
    before = told(laptop.json("info", job_id))
    forget()
    (folder / "go").touch()
    sandbox.wait_accounted("alpha", job_id, "COMPLETED")
    for _ in range(2):
        assert told(laptop.json("info", job_id)) == before | {"state": "COMPLETED", "exit_code": 0}
    assert laptop.run("logs", job_id).stdout == "hello\n"
