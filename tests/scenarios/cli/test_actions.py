"""Changing jobs and waiting for them from the command line, checked on the cluster's side too."""

import pytest

from tests.sandbox import wait_until


def shown(sandbox, job_id, field):
    return sandbox.run("alpha", "squeue", "-h", "-j", job_id, "-O", field).strip()


def test_hold_and_release(sandbox, laptop):
    one, two = (sandbox.sbatch("alpha", "true", "--begin=now+1day") for _ in range(2))
    assert laptop.run("hold", "-c", "alpha", one, two).stdout == f"alpha:{one} held\nalpha:{two} held\n"
    assert shown(sandbox, one, "Reason") == "JobHeldUser"
    sandbox.clusters["alpha"].admin("scontrol", "hold", two)
    first, second = laptop.run("release", "-c", "alpha", one, two, code=1).stdout.splitlines()
    assert (first, second.startswith(f"alpha:{two} was refused: ")) == (f"alpha:{one} released", True)
    assert [shown(sandbox, each, "PriorityLong") == "0" for each in (one, two)] == [False, True]


@pytest.mark.long
def test_signal_time_limit_and_requeue(sandbox, laptop):
    folder = sandbox.folder("run")
    script = "trap 'touch saved' USR1; touch ready; while :; do sleep 0.1; done"
    job_id = sandbox.sbatch("alpha", script, "--time=60", cwd=folder)
    job = f"alpha:{job_id}"
    wait_until((folder / "ready").exists)
    assert laptop.run("signal", "usr1", job, "--yes").stdout == f"{job} was sent SIGUSR1\n"
    wait_until((folder / "saved").exists)
    assert laptop.run("time-limit", "30m", job, "--yes").stdout == f"{job} now has a time limit of 30:00\n"
    assert "administrator" in laptop.run("time-limit", "2h", job, "--yes", code=1).stdout
    assert shown(sandbox, job_id, "TimeLimit") == "30:00"
    assert laptop.run("requeue", job, "--yes").stdout == f"{job} requeued\n"
    assert shown(sandbox, job_id, "RestartCnt") == "1"


@pytest.mark.long
def test_wait_says_how_jobs_ended(sandbox, laptop):
    folder = sandbox.folder("run")
    good = sandbox.sbatch("alpha", "until [ -e go ]; do sleep 0.1; done", "--array=1-2", cwd=folder)
    bad = sandbox.sbatch("beta", "exit 3")
    assert "The jobs were not cancelled" in laptop.run("wait", f"alpha:{good}", "--timeout=0", code=1).stderr
    (folder / "go").touch()
    both = laptop.run("wait", f"alpha:{good}", f"beta:{bad}", code=1).stdout
    assert both == f"alpha:{good} COMPLETED\nbeta:{bad} FAILED\n"
    laptop.run("wait", f"alpha:{good}_2")


@pytest.mark.long
def test_read_only_refuses_every_change(sandbox, laptop):
    held, running = (
        sandbox.sbatch("alpha", "true", "--hold"),
        sandbox.sbatch("alpha", "sleep 600", "--time=9"),
    )
    waiting = sandbox.sbatch("alpha", "true", "--begin=now+1day")
    sandbox.wait_for("alpha", running, "RUNNING")
    laptop.configure("alpha", alpha={"read_only": True})
    on_running = (["cancel"], ["requeue"], ["signal", "KILL"], ["time-limit", "1m"])
    for command in (["hold", waiting], ["release", held], *([*each, running] for each in on_running)):
        assert "alpha is read-only" in laptop.run(*command, "--yes", code=1).stderr
    assert shown(sandbox, running, "State,TimeLimit").split() == ["RUNNING", "9:00"]
    assert [shown(sandbox, each, "PriorityLong") == "0" for each in (held, waiting)] == [True, False]
