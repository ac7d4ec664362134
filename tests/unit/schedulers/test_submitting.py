import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.config.job_file import parse_job
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import ArrayLimits, Sweep, TaskRange, split_tasks
from slurmtui.remote.command import Result
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.process.scheduler import Processes
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.schedulers.sbatch.request import effective_request
from slurmtui.schedulers.slurm import sbatch
from slurmtui.schedulers.slurm.limits import largest_array, parse_limits
from slurmtui.schedulers.slurm.submit_line import parse_submission
from slurmtui.schedulers.submit_once import AnswerLost
from slurmtui.services.runs.code import Code, CodeCopy, scan_code

DRAWN = """command = "echo {lr} {opt} {n}"
[sweep]
count = 50
seed = 3
[sweep.parameters]
lr = { log_uniform = [1e-5, 1e-1] }
n = [1, 2]
opt = { choice = ["adam", "sgd"] }
"""


def parsed(text, folder=Path("/nowhere")):
    return parse_job(folder / "job.toml", tomllib.loads(text, parse_float=str), SCHEDULERS)


@given(
    st.integers(1, 300),
    st.none() | st.integers(1, 9),
    st.lists(
        st.builds(ArrayLimits, st.integers(1, 120), st.just(1), st.none())
        | st.builds(ArrayLimits, st.integers(1, 120), st.just(0), st.none() | st.integers(119, 200)),
        min_size=1,
        max_size=4,
    ),
)
def test_splitting_gives_each_task_once_within_the_cap_and_the_largest_arrays(total, cap, limits):
    by_cluster = split_tasks(Sweep({"n": tuple(map(str, range(total)))}, (), cap), limits)
    assert [
        task_range.first + index
        for own in by_cluster
        for task_range in own
        for index in range(task_range.count)
    ] == [*range(total)]
    ranges = [
        (task_range, allowed) for own, allowed in zip(by_cluster, limits, strict=True) for task_range in own
    ]
    start = max(allowed.lowest_index for _, allowed in ranges)
    numbers = [task_range.number_of(index) for task_range, _ in ranges for index in task_range.indexes]
    assert numbers == [*range(start, start + total)]
    for task_range, allowed in ranges:
        highest, last = allowed.highest_index or total, task_range.indexes[-1]
        assert 0 < task_range.count <= allowed.tasks
        assert allowed.lowest_index <= task_range.first_index <= last <= highest
        assert task_range.number_of(last) == last or task_range.number_of(last) > highest
    assert cap is None or sum(own[0].max_running for own in by_cluster if own) <= cap


@given(
    st.integers(1, 200), st.none() | st.integers(1, 40), st.lists(st.integers(0, 8), max_size=4).filter(any)
)
def test_boxes_get_tasks_by_what_they_run_at_once(total, cap, capacities):
    limits = [ArrayLimits(1000, capacity=capacity) for capacity in capacities]
    shares = split_tasks(Sweep({"n": tuple(map(str, range(total)))}, (), cap), limits)
    assert sum(share.count for own in shares for share in own) == total
    assert cap is None or sum(own[0].max_running for own in shares if own) <= cap
    for own, capacity in zip(shares, capacities, strict=True):
        assert capacity or not own
        if own and not cap:
            assert own[0].count <= capacity * -(-total // sum(capacities))
        assert not (own and cap) or own[0].max_running


def test_random_parameters_are_drawn_together_and_alike_each_time():
    sweep = parsed(DRAWN).sweep
    rates = [float(rate) for rate in sweep.parameters["lr"]]
    assert (
        sweep.task_count == 100 and sweep == parsed(DRAWN).sweep != parsed(DRAWN.replace("= 3", "= 4")).sweep
    )
    assert all(1e-5 <= rate <= 1e-1 for rate in rates) and 15 < sum(rate < 1e-3 for rate in rates) < 35
    assert set(sweep.parameters["opt"]) == {"adam", "sgd"}
    assert parsed(DRAWN.replace('"sgd"]', '"sgd"], count = 3')).sweep.task_count == 300


@pytest.mark.parametrize("task", [0, 1, 37, 99])
@pytest.mark.parametrize("first_index", [0, 1])
def test_the_script_and_the_grid_agree_on_a_tasks_values(task, first_index):
    spec = parsed(DRAWN)
    task_range = TaskRange(task // 10 * 10, 10, first_index=first_index)
    index = task_range.indexes[task % 10]
    script = batch_script(spec, [], "JOB", "TASK", task_range)
    printed = subprocess.run(["bash"], input=b"TASK=%d\n" % index + script, capture_output=True).stdout
    assert task_range.number_of(index) == task
    values = dict(spec.sweep.values_of(task))
    assert printed.decode().split() == [values["lr"], values["opt"], values["n"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DRAWN.replace("count = 50", ""), "sweep.count: missing"),
        (DRAWN.replace("1e-5", "0"), "sweep.parameters.lr.log_uniform: not a range"),
        (DRAWN.replace("1e-1", "inf"), "not a range"),
        (
            DRAWN.replace("log_uniform", "loguniform"),
            'sweep.parameters.lr.loguniform: unknown key\nDid you mean "log_uniform"',
        ),
        (DRAWN.replace("50", "60000"), "more than 100,000 tasks"),
        ('command = "x"\nsweep.parameters.c.files = "*.none"', "sweep.parameters.c.files: no file matches"),
        ('command = "x"\nsweep.parameters.c.files = "/etc/passwd"', "is outside"),
        ('command = "x"\nresults.pull = ["{out}"]', "results.pull: the command does not use {out}"),
        ('command = "x"\nresults = { pull = "a", clean_up = true }', "results.clean_up: needs [code]"),
        ('command = "x"\ncode.path = "absent"', "code.path:"),
        ('command = "x"\nscript = "a.sh"', "script: cannot be used with command"),
        ('script = "a.sh"\nenvironment.conda = "torch"', "environment: needs a command"),
        (
            'command = "x"\nenvironment.variables."A B" = 1',
            "environment.variables.A B: not a variable's name",
        ),
        ('command = "x"\nresources.array = "1..3"', "resources.array: not a list of tasks"),
    ],
)
def test_a_mistake_names_its_key(text, message):
    with pytest.raises(UsageError) as raised:
        parsed(text)
    assert message in str(raised.value)


def submission(script="", *options, **fields):
    return Submission(
        script=f"#!/bin/sh\n{script}\n".encode(),
        file_name="a.sh",
        workdir="/w",
        native_options=options,
        **fields,
    )


def test_what_a_submission_asks_for_and_how_it_is_changed():
    first = submission(
        "#SBATCH -t 1-12 -p gpu --gres=tmp:1,gpu:a100:2", "-c4", "--mem-per-cpu", "500", "-t", "90"
    )
    assert Processes(None).requested_resources(first) == Resources(
        cpus=4, gpus=2, gpu_type="a100", memory=2000 << 20, time=5400, partition="gpu"
    )
    assert Processes(None).with_resources(first, Resources(time=60, memory=1 << 30), None).native_options == (
        "-c4",
        "--mem=1024M",
        "--time=1:00",
    )
    waiting = submission("#SBATCH -d afterok:1", after_end=("2", "3_4"))
    assert effective_request(waiting).command_line == ("--dependency=afterok:1,afterany:2:3_4",)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [("gpu:a100:2(S:0),gpu:a100:2(S:1)", {"a100": 4}), ("gpu:no_consume:4", {"": 4})],
)
def test_a_nodes_gpus_are_all_in_its_limits(gres, gpus):
    assert parse_limits(f"gpu*|infinite|1|8|1000|{gres}|1", "", "").partition("gpu").gpus == gpus


def test_a_clusters_limits():
    partitions = "cpu*|infinite|1-infinite|64|250000|(null)|9\n"
    partitions += "gpu|4:00:00|1-2|32+|500000|gpu:a100:4(S:0,1),gpu:t4:1|3\n"
    partitions += "gpu|4:00:00|1-2|48|100000|gpu:2|1\nbanner\n"
    offered = parse_limits(partitions, "here|lab|normal,long\nthere|other|normal\n", "ClusterName   = here")
    assert (offered.qos(None), list(offered.qos_by_account)) == (["long", "normal"], ["lab"])
    assert offered.partition("gpu").gpus == {"a100": 4, "t4": 1, "": 2}
    assert offered.excesses(Resources(time=10**7, nodes=500, cpus=64)) == {}
    assert offered.excesses(Resources(partition="gpu,cpu", time=10**5)) == {}
    asked = Resources(partition="gpu", time=10**5, nodes=3, cpus=49, memory=1 << 40, gpus=2, gpu_type="t4")
    assert set(offered.excesses(asked)) == {"time", "nodes", "cpus", "memory", "gpus"}
    # The partition has 12, but gives a job at most two nodes.
    spread = Resources(partition="gpu", gpus=1, gpu_type="a100")
    assert offered.excesses(spread, total_gpus=8) == {}
    assert offered.excesses(spread, total_gpus=9) == {"gpus": "Asks for 9 GPUs in total, but gpu can give 8"}
    assert largest_array("MaxArraySize  = 1001\nSchedulerParameters = a,max_array_tasks=300") == 300


@pytest.mark.parametrize(
    ("line", "script_name", "options", "arguments", "exact"),
    [
        ("sbatch job.sh", "job.sh", (), (), True),
        (
            "sbatch --parsable --comment=slurmtui:1 -D .. -t 5 /tmp/x/job.sh a",
            None,
            ("-t", "5"),
            ("a",),
            True,
        ),
        ("sbatch --exclusive my dir/job.sh -o", "my dir/job.sh", ("--exclusive",), ("-o",), True),
        ("sbatch job.sh a b", "job.sh", (), ("a", "b"), False),
        ("sbatch --comment=two words job.sh", "job.sh", ("--comment=two", "words"), (), False),
        (None, None, (), (), False),
    ],
)
def test_a_command_is_recovered_or_marked_uncertain(line, script_name, options, arguments, exact):
    job = Job(cluster="a", id="1", name="job.sh", state=State.FAILED, workdir="/w")
    found = parse_submission(job, line, "#!/bin/sh\n", script_name, [])
    assert (found.submission.native_options, found.submission.arguments, not found.uncertainties) == (
        options,
        arguments,
        exact,
    )


@pytest.mark.parametrize(("status", "output"), [(137, b""), (1, b"42\n")], ids=["killed", "waited for"])
def test_an_sbatch_that_may_have_made_a_job_is_no_refusal(status, output):
    with pytest.raises(AnswerLost):
        sbatch.parse(Result(status, output, b""), "alpha")


async def test_a_sweeps_files_under_a_linked_folder_go_as_files(tmp_path):
    for folder in ("common", "code"):
        (tmp_path / folder).mkdir()
    (tmp_path / "common/a.yaml").write_text("a")
    (tmp_path / "code/configs").symlink_to("../common")
    assert (await scan_code(str(tmp_path / "code"), ["configs/a.yaml"])).sizes == {"configs/a.yaml": 1}


def test_a_code_path_that_cannot_be_looked_at_names_its_key(tmp_path):
    with pytest.raises(UsageError, match=r"code\.path"):
        parsed(f'command = "true"\n[code]\npath = "{"a" * 300}"', tmp_path)


async def test_a_temporary_folder_that_takes_no_copy_of_the_code_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(ActionFailed, match="no place for a copy"):
        await CodeCopy(Code(tmp_path, {}), "tag").make()
