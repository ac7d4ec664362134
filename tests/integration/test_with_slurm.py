"""A run that asks for a release of Slurm gets that release, or does not run."""

import subprocess
from pathlib import Path

from tests.sandbox import slurm_version

SCRIPT = Path(__file__).parents[2] / "scripts" / "with-slurm"


def test_an_unknown_release_runs_nothing_and_names_the_known_ones():
    result = subprocess.run([SCRIPT, "23.02", "echo", "ran"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "20.11 22.05 24.11 26.05" in result.stderr


def test_the_controller_logins_and_jobs_all_have_the_same_release(sandbox):
    folder = sandbox.folder("run")
    sandbox.wait_for("alpha", sandbox.sbatch("alpha", "srun --version", "-o", "log", cwd=folder), "COMPLETED")
    ssh = ("ssh", "-F", sandbox.ssh_config, "alpha", "squeue --version")
    login = subprocess.run(ssh, capture_output=True, text=True).stdout
    config = sandbox.run("alpha", "scontrol", "show", "config").partition("SLURM_VERSION")[2].split()
    assert {(folder / "log").read_text().split()[-1], login.split()[-1], config[1]} == {slurm_version()}
