"""What is set with us wins over a script's and the environment's spellings, in the commands and the form."""

import re

import pytest

from tests.scenarios.submit.test_form import beside, choose, fill, open_form

PROFILE = "export SBATCH_ACCOUNT=def-me SBATCH_PARTITION=gpu"


def recorded(sandbox, ref):
    return sandbox.run("alpha", "scontrol", "--oneliner", "show", "job", ref.strip().partition(":")[2])


def test_a_job_file_wins_over_the_profile_also_in_a_rerun(sandbox, laptop):
    laptop.configure(alpha={"host": "alpha", "setup": PROFILE})
    job = laptop.file("job.toml", 'command = "echo $SBATCH_ACCOUNT"\n[resources]\naccount = "research"')
    said = laptop.run("submit", job, "--dry-run").stderr
    assert "From your environment: SBATCH_PARTITION=gpu\n" in said and "with --account=research" in said

    ref, printed = laptop.run("submit", job, "--workdir", sandbox.folder("run"), "--follow").stdout.split()
    assert printed == "def-me"
    again = laptop.run("rerun", ref, "--yes", "--", "--hold").stdout
    assert re.search("Account=research .*Partition=gpu ", recorded(sandbox, again))


def test_more_memory_keeps_its_spelling_and_an_option_replaces_it(sandbox, laptop):
    # The sandbox enforces no memory limit, so this job says what Slurm would.
    killed = "echo 'slurmstepd: error: Exceeded job memory limit'; kill -KILL $$"
    script = laptop.file("big.sh", f"#!/bin/sh\n#SBATCH --mem-per-cpu=1G -c 2 # why\n{killed}\n")
    laptop.configure("alpha")
    submit = ("submit", script, "--workdir", sandbox.folder("run"), "--follow")
    ref = laptop.run(*submit, code=1).stdout.split()[0]

    more = laptop.run("rerun", ref, "--more", "--yes", "--", "--hold")
    assert "at 2.0 GiB; 4.0 GiB may be enough" in more.stderr and "MinMemoryCPU=2G" in recorded(
        sandbox, more.stdout
    )
    whole = laptop.run("rerun", more.stdout.strip(), "--yes", "--", "--hold", "--mem=8G")
    assert "#SBATCH --mem-per-cpu=1G is overridden by --mem=8G" in whole.stderr
    assert re.search("CPUs/Task=2 .*MinMemoryNode=8G", recorded(sandbox, whole.stdout))


@pytest.mark.long
async def test_the_form_shows_and_checks_what_the_script_and_the_profile_set(sandbox, laptop):
    laptop.configure("beta", alpha={"host": "alpha", "setup": "export SBATCH_PARTITION=gpu"})
    lines = "#SBATCH --gpus-per-node=8 -t 120:0:0\n#SBATCH --ntasks-per-node=16 --mem-per-cpu=8G -q normal"
    script = laptop.file("wide.sh", f"#!/bin/sh\n{lines}\ntrue\n")
    async with laptop.app((80, 30)) as user:
        await open_form(user)
        await choose(user, "cluster", "alpha")
        await fill(user, "what", str(script))
        await user.see("gpu (environment)", "normal (script)", "8G per CPU (script)", "8 (script)")
        warnings = {"GPUs": "Asks for 8 GPUs", "Memory": "Asks for 128.0 GiB", "Time": "Asks for 5-00:00:00"}
        await user.until(lambda: all(text in beside(user, label) for label, text in warnings.items()))
        await fill(user, "resources.native", "-p batch --gpus=9")
        await user.until(lambda: "Asks for 9 GPUs in total, but batch can give 8" in beside(user, "GPUs"))
        for field, text in {"gpus": "0", "memory": "2G", "time": "5m", "native": "--hold"}.items():
            await fill(user, f"resources.{field}", text)
        await user.press("enter")
        await user.see("Submitted alpha:")
    job = recorded(sandbox, "alpha:" + sandbox.run("alpha", "squeue", "-h", "-o", "%i"))
    assert "MinMemoryNode=2G" in job and "TimeLimit=00:05:00" in job and not re.search("gpu[:=]", job)
