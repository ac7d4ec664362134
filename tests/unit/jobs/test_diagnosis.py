import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.model.explanation import cause_in, group_causes
from slurmtui.model.job import Job, State
from slurmtui.model.sweep import Sweep, SweepTasks, TaskRange
from slurmtui.schedulers.slurm import parsing, waiting
from slurmtui.schedulers.slurm.waiting import describe_dependencies, position_in_queue

TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n    f()\n'


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            f"{TRACEBACK}KeyError: 'lr'\nwandb: Synced 3 files\nsrun: error: n1: task 0: Exited",
            "KeyError: 'lr'",
        ),
        (
            f"{TRACEBACK}OSError: a\n\nDuring handling of it:\n\n{TRACEBACK}KeyboardInterrupt",
            "KeyboardInterrupt",
        ),
        ("".join(f"[rank3]: {line}\n" for line in f"{TRACEBACK}ValueError: x".split("\n")), "ValueError: x"),
        (f"{TRACEBACK}ValueError: x\n{TRACEBACK}torch.errors.ChildFailedError:\n====", "ValueError: x"),
        (f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory. Tried 2 GiB", "CUDA out of memory"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch", "ran out of memory"),
        ("/var/spool/job1/slurm_script: line 4: pyton: command not found", "command not found: pyton"),
        ("/var/spool/job1/slurm_script: 2: pyton: not found", "command not found: pyton"),
        (
            "/x/slurm_script: line 2: cd: data: No such file or directory",
            "cd: data: No such file or directory",
        ),
        (f"{TRACEBACK}ValueError: survived\n" + "epoch\n" * 200, None),
        ("[2027-01-02T17:41:09.768] error: *** JOB 19 ON n1 CANCELLED AT 17:41 DUE to SIGNAL ***", None),
        ("[2027-01-02T17:41:09.768] error: Detected 1 oom_kill event in StepId=1.batch", "ran out of memory"),
        ("[2027-01-02T17:41:09.768] ERROR no data", "[2027-01-02T17:41:09.768] ERROR no data"),
        ("test error: 0.12\n3: done", None),
        ("", None),
    ],
)
def test_the_cause_in_a_logs_end(log, cause):
    assert cause_in(log.split("\n")) == cause


@given(st.lists(st.sampled_from([*TRACEBACK.split("\n"), "E: " + "x" * 300, "0: ", "ERROR", ": not found"])))
def test_any_lines_give_one_short_line_or_none(lines):
    assert (cause := cause_in(lines)) is None or 0 < len(cause) <= 200


def test_causes_that_differ_only_in_numbers_are_one():
    said = ["index 3 is out", "index 41 is out", "exited with code 1", "exited with code 2", "index 3 is out"]
    found = [
        (Job(cluster="a", id=f"7_{task}", name="n", state=State.FAILED), each)
        for task, each in enumerate(said)
    ]
    assert list(map(str, group_causes(found))) == [
        "3 tasks: index N is out [0-1,4]",
        "1 task: exited with code 1 [2]",
        "1 task: exited with code 2 [3]",
    ]


@pytest.mark.parametrize(
    ("reason", "field", "never_starts"),
    [
        ("QOSMaxWallDurationPerJobLimit", "MaxWall", True),
        ("AssocMaxCpuPerJobLimit", "MaxTRES", True),
        ("QOSMaxMemoryPerNode", "MaxTRESPerNode", True),
        ("QOSMinGRES", "MinTRES", True),
        ("QOSMaxGRESPerUser", "MaxTRESPU", False),
        ("QOSMaxJobsPerUserLimit", "MaxJobsPU", False),
        ("MaxNodePerAccount", "MaxTRESPA", False),
        ("AssocGrpCpuLimit", "GrpTRES", False),
        ("AssocGrpCPUMinutesLimit", None, False),
        ("PartitionNodeLimit", None, False),
        ("InvalidAccount", None, False),
        ("Something new", None, False),
    ],
)
def test_reasons_by_category(reason, field, never_starts):
    limit = waiting.limit_named(reason)
    assert (limit and limit.field, parsing.never_starts(reason)) == (field, never_starts)
    assert not parsing.never_starts(reason, "short,long")


def test_the_queue_position_counts_tasks_and_only_jobs_in_line():
    queue = "5 Resources\n6_[1-10] Priority\n7 JobHeldUser\n8 Priority\n9 None\n"
    assert (
        position_in_queue(queue, "8"),
        position_in_queue(queue, "6_[1-10]"),
        position_in_queue(queue, "7"),
    ) == (
        (12, 13),
        (2, 13),
        None,
    )


def test_dependencies():
    assert describe_dependencies("afterok:12(failed),afterany:13_*(unfulfilled)") == [
        "Waits for job 12 to succeed, which can no longer happen",
        "Waits for job 13 to end",
    ]


def test_causes_give_the_tasks_numbers_and_their_ids_where_those_differ():
    sweep = SweepTasks(Sweep({"n": tuple("abcdef")}), TaskRange(4, 2))
    tasks = [Job(cluster="c", id=f"9_{n}", name="n", state=State.FAILED, sweep=sweep) for n in (0, 1)]
    (cause,) = group_causes((task, "no data") for task in tasks)
    assert (cause.tasks, str(cause)) == ((4, 5), "2 tasks: no data [4-5] (as 9_[0-1])")
