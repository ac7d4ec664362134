"""What we take a job to ask for, against what the controller records, however and wherever it is spelled."""

import os
import random
import re
import shlex

import pytest
import tomli_w

from slurmtui.base.units import parse_duration, parse_size
from slurmtui.errors import WrongOption
from slurmtui.schedulers.sbatch.options import full_name, takes_a_value
from slurmtui.services.submit.plan import plan
from slurmtui.services.submit.submit_request import SubmitRequest
from tests.integration.slurm.rig import connected
from tests.sandbox import wait_until
from tests.sandbox.release import slurm_release

SEED = int(os.environ.get("SLURMTUI_SEED", 0))
LOGINS, JOBS_EACH = 5, 10

# For each setting: its spellings, and how a number from 1 to 4 is written in them.
SPELLINGS = {
    "memory": ["--mem={}G", "--mem {}024", "--mem-per-cpu={}00M", "--mem-per-c {}00", "--mem-per-gpu={}G"],
    "cpus": ["-c {}", "-c{}", "--cpus-per-task={}", "--cpus-per-gpu={}"],
    "gpus": [
        "--gres=gpu:{}",
        "--gres gpu:a100:{}",
        "-G {}",
        "--gpus=a100:{}",
        "--gpus-per-node={}",
        "--gpus-per-task={}",
    ],
    "time": ["-t {}0", "--time={}:0:0", "--time 0-{}", "--time={}0:00", "-t0-0:{}5", "--time=0-{}:1:0"],
    "partition": ["-p gpu", "--part=batch"],
    "name": ["-J n{}", "--job-name=name{}", "-HJ bundled{}"],
}
NEWER_CPUS = {"cpus": [*SPELLINGS["cpus"], "--tres-per-task=cpu={}"]}
VARIABLES = {
    "memory": ["SBATCH_MEM_PER_NODE={}G", "SBATCH_MEM_PER_CPU={}50", "SBATCH_MEM_PER_GPU={}G"],
    "cpus": ["SBATCH_CPUS_PER_GPU={}"],
    "gpus": ["SBATCH_GRES=gpu:{}", "SBATCH_GPUS={}", "SBATCH_GPUS_PER_NODE={}", "SBATCH_GPUS_PER_TASK={}"],
    "time": ["SBATCH_TIMELIMIT={}:30:00"],
    "partition": ["SBATCH_PARTITION=gpu", "SBATCH_PARTITION=batch"],
    "name": ["SBATCH_JOB_NAME=env{}"],
}


def draw(dice, table, chance):
    return {
        key: dice.choice(spellings).format(dice.randint(1, 4))
        for key, spellings in table.items()
        if dice.random() < chance
    }


def recorded(sandbox, job_id):
    text = sandbox.clusters["alpha"].admin("scontrol", "--oneliner", "show", "job", job_id)
    return dict(re.findall(r"(\w+)=(\S*)", text))


def granted(record):
    """For one task on one node, from the controller's own fields."""

    def count(field, pattern):
        found = re.search(pattern, record.get(field, ""))
        return int(found[1]) if found else 0

    gpu = r"gpu(?::a100)?[:=]([0-9]+)"
    gpus = [each for field in ("TresPerNode", "TresPerJob", "TresPerTask") if (each := count(field, gpu))]
    assert len(gpus) <= 1, "GPUs are asked for in two ways"
    cpus = count("CpusPerTres", gpu) * sum(gpus) or int(record["Task"])
    memory = (count("MemPerTres", gpu) * sum(gpus) << 20) or (
        parse_size(record["MinMemoryNode"])
        if "MinMemoryNode" in record
        else parse_size(record["MinMemoryCPU"]) * cpus
    )
    return {
        "memory": memory,
        "cpus": cpus,
        "gpus": sum(gpus),
        "time": parse_duration(record["TimeLimit"]),
        "partition": record["Partition"],
        "name": record["JobName"],
    }


def a_mix(dice, variables):
    """The lines of a script, the keys of a job file and the options after `--`, which sbatch could run."""
    spellings = SPELLINGS | (NEWER_CPUS if slurm_release() >= (23, 11) else {})
    while True:
        lines, options = (
            draw(dice, spellings, 0.6) if dice.random() < 0.7 else None,
            draw(dice, spellings, 0.2),
        )
        keys = {
            "memory": f"{dice.randint(5, 8)}G",
            "cpus": dice.randint(1, 6),
            "gpus": dice.randint(0, 3),
            "time": f"{dice.randint(3, 9)}m",
            "partition": dice.choice(["gpu", "batch"]),
            "name": "ours",
        }
        keys = {key: value for key, value in keys.items() if dice.random() < 0.45}
        theirs = [source["gpus"] for source in (lines or {}, variables) if "gpus" in source]
        is_ours = "gpus" in keys or "gpus" in options
        has_gpus = "gpus" in options or keys.get("gpus", bool(theirs))
        per_gpu = [
            source
            for source in (lines or {}, variables, options)
            if any(re.search("per.gpu", each, re.IGNORECASE) for each in source.values())
        ]
        needs_none = not per_gpu or (keys.get("gpus") == 0 and options not in per_gpu)
        # Left to themselves, the script and the environment combine as sbatch has them do.
        if (is_ours or len(theirs) < 2) and (has_gpus or needs_none):
            return lines, keys, options


@pytest.mark.long
@pytest.mark.parametrize("seed", range(SEED, SEED + LOGINS))
async def test_the_controller_records_what_we_worked_out_and_what_was_set_with_us(sandbox, tmp_path, seed):
    dice = random.Random(seed)
    variables = draw(dice, VARIABLES, 0.5)
    setup = "; ".join(f"export {each}" for each in variables.values()) or "true"
    async with connected(sandbox, tmp_path, setup=setup) as site:
        for _ in range(JOBS_EACH):
            lines, keys, options = mix = a_mix(dice, variables)
            described = {"command": "true"}
            if lines is not None:
                between = dice.choice([" ", "\n#SBATCH "])
                script = f"#!/bin/sh\n#SBATCH {between.join(lines.values())}\ntrue\n"
                described = {"script": str(site.laptop.file("job.sh", script))}
            described |= {key: keys[key] for key in keys.keys() & {"name"}}
            described["resources"] = {key: keys[key] for key in keys.keys() - {"name"}}
            file = site.laptop.file("job.toml", tomli_w.dumps(described))
            args = ("--hold", "-N1", "-n1", *shlex.split(" ".join(options.values())))
            print(seed, variables, mix)

            planned = await plan(
                [site.cluster], await SubmitRequest(file=str(file), native_options=args).read()
            )
            request = planned.parts[0].request
            got = granted(recorded(sandbox, await site.submit(file.read_text(), *args, name="job.toml")))

            asked = request.resources
            assert got == {
                "memory": asked.memory or (500 << 20) * got["cpus"],
                "cpus": asked.cpus or 1,
                "gpus": asked.gpus or 0,
                "time": asked.time or got["time"],
                "partition": asked.partition or "batch",
                "name": request.values.get("--job-name") or planned.parts[0].submission.file_name,
            }
            assert bool(asked.time) == any("time" in each for each in (lines or {}, variables, keys, options))
            for key in keys.keys() - options.keys():
                assert got[key] == {"memory": parse_size, "time": parse_duration}.get(key, lambda same: same)(
                    keys[key]
                )
            for key, spelled in options.items():
                assert [" ".join(each.words) for each in request.setting(key)] in (
                    [spelled],
                    [spelled.replace("H", "")],
                )


async def test_an_override_reaches_every_component_and_spares_what_counts_the_tasks(sandbox, site):
    parts = "#SBATCH -n1 --mem-per-cpu=1G\n#SBATCH hetjob\n#SBATCH -n1 --mem-per-cpu=2G\ntrue"
    job = await site.submit(parts, "--hold", "--mem=3G")
    assert sandbox.clusters["alpha"].admin("scontrol", "show", "job", job).count("MinMemoryNode=3G") == 2

    for line, given in (("--gpus=4", "--gpus-per-task=1"), ("--gpus-per-task=1", "--gpus=4")):
        record = recorded(sandbox, await site.submit(f"#SBATCH {line}\ntrue", "--hold", given))
        assert record["TresPerJob"].endswith("4") and record["TresPerTask"].endswith("1")


def test_each_option_of_this_sbatch_is_known_to_take_a_value_or_not(sandbox):
    usage = sandbox.run("alpha", "sbatch", "--help")
    names = sorted(set(re.findall(r"(?m)^ +(?:-\w,? +)?(--[a-z][-a-z]+)", usage)))
    letters = dict(re.findall(r"(?m)^ +(-\w),? +(--[a-z][-a-z]+)", usage))
    assert len(names) > 80 and {each: full_name(each) for each in letters} == letters
    # getopt names an option whose value is missing. With no script, sbatch makes no job.
    ask = 'for name; do sbatch "$name" </dev/null 2>&1 | grep -E "requires an|unrecognized"; done; true'
    said = sandbox.run("alpha", "sh", "-c", ask, "sh", *names)
    real = {
        name: f"'{name}' requires" in said for name in names if f"unrecognized option '{name}'" not in said
    }
    # One that a later release adds is read as a switch where another option follows it.
    assert {name: kind for name in real if (kind := takes_a_value(name)) not in (real[name], None)} == {}
    assert sum(takes_a_value(name) is None for name in real) < 5


async def test_log_folders_follow_the_name_and_the_environment_and_never_a_tilde(sandbox, tmp_path):
    async with connected(sandbox, tmp_path, setup="export SBATCH_OUTPUT=from:env/%j.out") as site:
        home = site.cluster.host.account.home
        for wrong, right in (("~/logs/%j.err", f"{home}/logs/%j.err"), ("$HOME/$USER/e", f"{home}/%u/e")):
            with pytest.raises(WrongOption) as raised:
                await site.submit(f"#SBATCH --error={wrong}\ntrue")
            assert raised.value.hint == f"Write it as: #SBATCH --error={right}"
        for wrong in ("-D ~/run", "-J ~/run -e %x.err"):
            with pytest.raises(WrongOption):
                await site.submit(f"#SBATCH {wrong}\ntrue")
        assert not list(site.folder.iterdir())

        job = await site.submit("#SBATCH -J exp/run1 -e logs/%x-%j.err\necho out; echo err >&2")
        sandbox.wait_for("alpha", job, "COMPLETED")
        assert (site.folder / f"from:env/{job}.out").read_text() == "out\n"
        assert (site.folder / f"logs/exp/run1-{job}.err").read_text() == "err\n"


async def test_the_log_of_a_job_that_renames_itself_is_found(sandbox, site):
    body = "echo mine; scontrol update job=$SLURM_JOB_ID name=epoch-3; touch renamed-$SLURM_JOB_ID; sleep 60"
    left_over = sandbox.user.write(site.folder / "epoch-3.out", "an earlier job's\n")
    os.utime(left_over, (1, 1))
    sandbox.user.write(site.folder / "theirs", f"#!/bin/sh\n{body}\n")
    for job in (
        await site.submit(body, "-J", "ours", "-o", "%x.out"),
        sandbox.run("alpha", "sbatch", "--parsable", "-o", "%x.out", "theirs", cwd=site.folder).strip(),
    ):
        wait_until((site.folder / f"renamed-{job}").exists)
        assert await site.log(job) == "mine\n"


async def test_a_job_inherits_nothing_of_the_allocation_that_we_run_in(sandbox, tmp_path):
    around = "SLURM_JOB_ID=99999 SLURM_MEM_PER_CPU=9000 SLURM_NTASKS=40 SLURM_CPU_BIND=quiet,mask_cpu:0xF0"
    setup = f"export {around} SLURM_ARRAY_TASK_ID=7 SLURM_GPUS=3 SLURM_KILL_BAD_EXIT=1"
    async with connected(sandbox, tmp_path, setup=setup) as site:
        job = await site.submit(
            "srun sh -c 'echo ${SLURM_ARRAY_TASK_ID-no task} $SLURM_KILL_BAD_EXIT'", "--mem=1G"
        )
        assert sandbox.wait_for("alpha", job, "COMPLETED", "FAILED") == "COMPLETED", await site.log(job)
        assert await site.log(job) == "no task 1\n"
