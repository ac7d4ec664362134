"""The corners of sbatch's options that the sandbox's controller cannot show."""

import pytest
from msgspec.structs import replace

from slurmtui.errors import WrongOption
from slurmtui.model.job import Job, State
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.schedulers.process.scheduler import Processes
from slurmtui.schedulers.sbatch.options import parse_options
from slurmtui.schedulers.sbatch.request import effective_request, sbatch_header
from slurmtui.schedulers.sbatch.resources import needs
from slurmtui.schedulers.slurm import sbatch
from slurmtui.schedulers.slurm.submit_line import parse_submission

SWITCHES = "stepmgr resv-ports oom-kill-step external spread-segments consolidate-segments stepm of-tomorrow"


def submission(lines, *options):
    script = f"#!/bin/sh\n#SBATCH {lines}\ntrue\n".encode()
    return Submission(script=script, file_name="a.sh", workdir="/w", native_options=options)


@pytest.mark.parametrize("switch", SWITCHES.split())
def test_a_switch_swallows_neither_the_next_option_nor_the_script(switch):
    first = submission("-t 5", f"--{switch}", "--hold", f"--{switch}", "--time=1")
    again = Processes(None).with_resources(
        Processes(None).without_dependencies(first), Resources(time=120), None
    )
    assert again.native_options == (f"--{switch}", f"--{switch}", "--time=2:00")
    job = Job(cluster="a", id="1", name="a.sh", state=State.FAILED, workdir="/w")
    found = parse_submission(job, f"sbatch --{switch} a.sh", "#!/bin/sh\n", None, [])
    assert (found.submission.as_words, found.uncertainties) == (f"--{switch} a.sh", ())


def test_a_value_may_look_like_an_option():
    assert parse_options(["-HJ", "-x", "--comm", "--hold"]) == {
        "--hold": "",
        "--job-name": "-x",
        "--comment": "--hold",
    }


@pytest.mark.parametrize("args", ["--stepmgr other.sh", "-HW", "--test", "--hold --time"])
def test_what_would_run_another_script_or_give_no_id_is_refused(args):
    with pytest.raises(WrongOption):
        sbatch.check_options(args.split())


@pytest.mark.parametrize(
    ("lines", "wanted", "command_line", "left"),
    [
        (
            "--gres=gpu:a100:4,tmp:9",
            {"gpus": 1},
            "--gres=gpu:a100:1,tmp:9",
            "#SBATCH --gres=gpu:a100:4,tmp:9",
        ),
        ("--gres=gpu:4,tmp:9", {"gpus": 0}, "--gres=tmp:9", "##SBATCH --gres=gpu:4,tmp:9"),
        ("-G 4 --gpu-bind=closest", {"gpus": 0}, "", "##SBATCH -G 4 --gpu-bind=closest"),
        ("-G 8", {"gpu_type": "a100"}, "--gpus=a100:8", "#SBATCH -G 8"),
        (
            "-G 2",
            {"gpus": 1, "native": ("--gres=tmp:9",)},
            "--gres=tmp:9 --gres=gpu:1,tmp:9",
            "##SBATCH -G 2",
        ),
        (
            "--tres-per-task=cpu=4,gres/gpu=1",
            {"cpus": 2},
            "--cpus-per-task=2",
            "#SBATCH --tres-per-task=gres/gpu=1",
        ),
        ("--mincpus=8 -J 'a b'", {"cpus": 2}, "--cpus-per-task=2", '#SBATCH -J "a b"'),
        ("--time-min=60", {"time": 600}, "--time=10:00", "##SBATCH --time-min=60"),
        ("--time-min=5", {"time": 600}, "--time=10:00", "#SBATCH --time-min=5"),
        ("-n1\n#SBATCH hetjob\n#SBATCH -G 1", {"gpus": 0}, "", "#SBATCH -n1\n#SBATCH hetjob\n##SBATCH -G 1"),
        ("--gpus-per-task=1 -n4", {"native": ("-G2",)}, "-G2", "#SBATCH -n4"),
        ("--gpus-per-task=4", {"native": ("-G2",)}, "-G2", "##SBATCH --gpus-per-task=4"),
    ],
)
def test_an_override_takes_only_its_own_resource_out_of_the_script(lines, wanted, command_line, left):
    request = effective_request(Processes(None).with_resources(submission(lines), Resources(**wanted), None))
    assert " ".join(request.command_line) == command_line
    assert (
        request.script.decode().removesuffix("\ntrue\n").partition(" # overridden")[0] == f"#!/bin/sh\n{left}"
    )


@pytest.mark.parametrize("gpus", [0, 2])
@pytest.mark.parametrize("has_script", [False, True])
def test_a_later_gres_without_gpus_keeps_those_that_were_set_with_us(has_script, gpus):
    dialect, wanted = Processes(None), Resources(gpus=gpus)
    if has_script:
        first = dialect.with_resources(submission("--gpus=4"), wanted, None)
    else:
        (line,) = sbatch_header(JobSpec(resources=wanted), None)
        first = replace(submission(line.removeprefix("#SBATCH ")), is_from_job_file=True)
    request = effective_request(dialect.with_options(first, ["--gres=tmp:9"]))
    assert request.command_line[-1] == ("--gres=gpu:2,tmp:9" if gpus else "--gres=tmp:9")
    assert request.resources.gpus == gpus and b"\n#SBATCH --gpus" not in request.script


def test_a_job_files_native_option_replaces_its_key():
    wanted = Resources(memory=1 << 30, time=60, native=("--mem-per-cpu=1G",))
    assert sbatch_header(JobSpec(resources=wanted), None) == [
        "#SBATCH --time=1:00",
        "#SBATCH --mem-per-cpu=1G",
    ]


def test_a_rerun_keeps_what_sbatch_had_combined():
    job = Job(cluster="a", id="1", name="a.sh", state=State.FAILED, workdir="/w")
    found = parse_submission(
        job, "sbatch --gpus=8 a.sh", "#!/bin/sh\n#SBATCH --gpus-per-node=4\n", "a.sh", []
    )
    assert effective_request(found.submission).values == {"--gpus": "8", "--gpus-per-node": "4"}


@pytest.mark.parametrize(
    ("args", "cpus", "gpus", "gibibytes"),
    [
        ("--tasks-per-node=16 --mem-per-cpu=8G", 16, None, 128),
        ("-n 64 -N 2 -c 2 --gpus=6 --mem-per-gpu=10G", 64, 3, 30),
        ("-n 64 -c 2 --gpus=6 --mem=0", 2, 1, 0),
        ("-n 8 -N 1-2 --gpus-per-task=1 --cpus-per-gpu=3", 12, 4, 0),
        ("--gpus-per-socket=2 --sockets-per-node=2 --ntasks-per-gpu=2", 8, 4, 0),
    ],
)
def test_what_the_fullest_node_must_have(args, cpus, gpus, gibibytes):
    found = needs(parse_options(args.split()))
    assert (found.cpus, found.gpus, (found.memory or 0) >> 30) == (cpus, gpus, gibibytes)
