"""A job that `--clusters` could send elsewhere is made where later commands reach it, or not at all."""

import pytest

from tests.integration.slurm.rig import wrapped
from tests.support.terminal import Terminal

TWO_PARTS = "#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1 "


def made(sandbox, name):
    """The ids of the live jobs of this name, by cluster."""
    ids = {
        each: sandbox.run(each, "squeue", "-h", "-n", name, "-o", "%i").split() for each in sandbox.clusters
    }
    return {cluster: found for cluster, found in ids.items() if found}


def submit(laptop, setup, lines, *options, code=0):
    laptop.configure(alpha={"host": "alpha", "setup": setup})
    script = laptop.file("roams", f"#!/bin/sh\n{lines}\nsleep 600\n")
    return laptop.run("submit", script, "--", *options, code=code)


@pytest.mark.parametrize(
    ("setup", "lines", "options"),
    [
        ("true", "#SBATCH --cluster=beta", ()),
        ("true", TWO_PARTS + "-HMbeta", ()),
        ("export SLURM_CLUSTERS=alpha", "", ("-M", "beta")),
        ("export SBATCH_CLUSTERS=beta", "#SBATCH -M alpha", ()),
    ],
)
def test_a_job_for_another_cluster_is_refused(sandbox, laptop, setup, lines, options):
    assert 'setup = "export SLURM_CLUSTERS=beta"' in submit(laptop, setup, lines, *options, code=2).stderr
    assert made(sandbox, "roams") == {}


@pytest.mark.long
@pytest.mark.parametrize(
    ("setup", "lines", "cluster"),
    [
        ("export SLURM_CLUSTERS=beta,alpha", "", "alpha"),
        ("true", "#SBATCH -M all", "alpha"),
        ("export SLURM_CLUSTERS=beta", "", "beta"),
    ],
)
def test_a_job_goes_where_later_commands_reach_it(sandbox, laptop, setup, lines, cluster):
    # Left to choose, sbatch would take the cluster that is not busy.
    busy = sandbox.sbatch(cluster, "sleep 600", "--nodes=2", "--exclusive", "--time=9")
    sandbox.wait_for(cluster, busy, "RUNNING")
    result = submit(laptop, setup, lines)
    assert made(sandbox, "roams") == {cluster: [result.stdout.strip().removeprefix("alpha:")]}
    assert ("the job goes to alpha" in result.stderr) == (cluster == "alpha")
    laptop.run("cancel", result.stdout.strip(), "--yes")
    assert made(sandbox, "roams") == {}


def test_a_job_that_a_wrapper_sent_elsewhere_is_named_and_not_taken_for_ours(sandbox, laptop):
    result = submit(laptop, wrapped(sandbox, "sbatch", 'exec $real -M beta "$@"'), "", code=1)
    (job_id,) = made(sandbox, "roams")["beta"]
    assert (result.stdout, f"job {job_id} on the Slurm cluster beta" in result.stderr) == ("", True)


@pytest.mark.long
def test_an_interactive_job_stays_too(sandbox, laptop):
    laptop.configure(alpha={"host": "alpha", "setup": "export SLURM_CLUSTERS=beta,alpha"})
    with Terminal(laptop.argv("allocate", "--", "-M", "beta"), size=(160, 24)) as terminal:
        terminal.see("export SLURM_CLUSTERS=beta")
    with Terminal(laptop.argv("allocate"), size=(160, 24)) as terminal:
        terminal.see("the job goes to alpha", "$")
        (job_id,) = made(sandbox, "interactive")["alpha"]
        with Terminal(laptop.argv("shell", f"alpha:{job_id}")) as second:
            second.see("$")
            second.type("echo in-$SLURMD_NODENAME-$SLURM_JOB_ID\n")
            second.see_match(f"in-alpha-.-{job_id}")
