"""What Info says of a job."""

import pytest
from msgspec.structs import replace

from slurmtui.model.job import Details, Job, State
from slurmtui.model.job_info import headline, sections, shorten_home
from slurmtui.model.job_report import cause_or_explanation, summarise

WAITING = Job(cluster="a", id="7", name="train", state=State.PENDING, elapsed=0, cpu_time=0, gpus=0)
RAN = replace(WAITING, start=100, elapsed=221, time_limit=600)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (replace(WAITING, note="held by you"), "Pending: held by you"),
        (replace(RAN, state=State.RUNNING), "Running for 3:41, with 6:19 of its time limit left"),
        (replace(RAN, state=State.RUNNING, time_limit=200), "Running for 3:41"),
        (replace(RAN, state=State.COMPLETED), "Completed after 3:41"),
        (replace(RAN, state=State.FAILED, exit_code=3), "Failed after 3:41: exited with code 3"),
        (
            replace(RAN, state=State.FAILED, details=Details(cause="KeyError: 'lr'")),
            "Failed after 3:41: KeyError: 'lr'",
        ),
        (
            replace(RAN, state=State.OUT_OF_MEMORY, details=Details(cause="Error")),
            "Failed after 3:41: ran out of memory",
        ),
        (
            replace(
                RAN,
                state=State.FAILED,
                native_state="NODE_FAIL",
                note="its node failed",
                details=Details(cause="Error"),
            ),
            "Failed after 3:41: its node failed",
        ),
        (replace(RAN, state=State.CANCELLED, note="cancelled by root"), "Cancelled by root after 3:41"),
        (replace(WAITING, state=State.CANCELLED), "Cancelled"),
        (replace(RAN, state=State.UNKNOWN, note="left the queue"), "Unknown: left the queue"),
    ],
)
def test_the_headline_says_what_happened_and_why(job, expected):
    assert headline(job, cause_or_explanation(job)) == expected


def test_one_tasks_cause_is_not_given_as_its_arrays():
    failed = replace(RAN, id="7_0", state=State.FAILED, native_state="FAILED", details=Details(cause="Error"))
    tasks = [failed, replace(RAN, id="7_1", state=State.COMPLETED)]
    array = summarise("7", tasks)
    assert headline(array, cause_or_explanation(array), tasks) == "Tasks: 1 failed, 1 completed"


def test_empty_fields_and_sections_are_left_out():
    assert sections(WAITING) == [("Job", [("Name", "train"), ("ID", "a:7"), ("State", "PENDING")])]


def test_every_field_is_shown_once_it_has_a_value():
    job = replace(
        RAN, state=State.CANCELLED, native_state="CANCELLED by 0", user="me", exit_code=0, signal=15,
        restarts=2, parameters=(("lr", "0.1"),), submit=1, end=321, partition="gpu", node_list="g[1-2]",
        node_count=2, cpus=8, gpus=4, memory=1 << 30, cpu_time=1768, consumed_energy=12000,
        workdir="/home/me/w", stdout="/home/me/w/out", stderr="/scratch/err",
    )  # fmt: skip
    shown = {title: dict(rows) for title, rows in sections(job, "/home/me", ["Started"])}
    assert list(shown.pop("Time")) == ["Submitted", "Started", "Ended", "Elapsed", "Time limit"]
    assert shown == {
        "Job": {
            "Name": "train", "ID": "a:7", "Parameters": "lr=0.1", "State": "CANCELLED (CANCELLED by 0)",
            "Exit code": "0", "Signal": "15", "Restarts": "2", "User": "me",
        },
        "Resources": {
            "Partition": "gpu", "Nodes": "2: g[1-2]", "CPUs": "8", "GPUs": "4", "Memory": "1.0 GiB per node",
            "CPU time": "29:28", "Energy": "12,000 J",
        },
        "Files": {"Folder": "~/w", "Stdout": "~/w/out", "Stderr": "/scratch/err"},
        "Events": {"": "Started"},
    }  # fmt: skip


@pytest.mark.parametrize(
    ("path", "home", "expected"),
    [
        ("/home/me", "/home/me", "~"),
        ("/home/me/a", "/home/me/", "~/a"),
        ("/home/meg/a", "/home/me", "/home/meg/a"),
        ("/mnt/home/me", "/home/me", "/mnt/home/me"),
        ("/data", "/", "/data"),
        ("/data", None, "/data"),
    ],
)
def test_only_the_home_folder_is_shortened(path, home, expected):
    assert shorten_home(path, home) == expected


def test_a_running_array_has_the_time_of_its_longest_task_that_still_runs():
    tasks = [
        Job(cluster="a", id=f"7_{index}", name="x", state=state, start=1, elapsed=elapsed)
        for index, (state, elapsed) in enumerate(
            [(State.COMPLETED, 90), (State.RUNNING, 20), (State.RUNNING, 5)]
        )
    ]
    assert summarise("7", tasks).elapsed == 20
