"""A script that chooses its own working directory still runs in the snapshot of its code."""

import pytest

pytestmark = pytest.mark.long


@pytest.mark.parametrize("scheduler", ["slurm", "process", "gridengine"])
def test_it_stays_in_its_snapshot_also_with_new_code(scheduler, request, laptop):
    if scheduler == "gridengine":
        site = {"host": "cell", "ssh_config": str(request.getfixturevalue("cell").ssh_config)}
    else:
        site = {"host": "alpha"}
    laptop.configure(site=site | {"scheduler": scheduler})
    (laptop.folder / "code/sub").mkdir(parents=True)
    laptop.file("code/word", "old\n")
    laptop.file("code/sub/word", "below\n")

    def submit(folder):
        option = "#$ -S /bin/sh -wd" if scheduler == "gridengine" else "#SBATCH --chdir"
        script = laptop.file("job.sh", f"#!/bin/sh\n{option} {folder}\ncat word\n")
        return laptop.run("submit", script, "--code", "code", "--follow")

    first = submit("/tmp")
    ref, word = first.stdout.split()
    assert word == "old" and "/tmp is not used, as the job runs in the snapshot" in first.stderr
    laptop.file("code/word", "new\n")
    assert laptop.run("rerun", ref, "--new-code", "--yes", "--follow").stdout.split()[1] == "new"
    # Grid Engine cannot start a job in a relative folder.
    if scheduler != "gridengine":
        inside = submit("sub")
        ref, word = inside.stdout.split()
        assert word == "below" and "not used" not in inside.stderr
        assert laptop.run("rerun", ref, "--new-code", "--yes", "--follow").stdout.split()[1] == "below"
