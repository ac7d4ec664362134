"""Filters and marks on the record that an array's pending tasks share."""

import random

import pytest
from msgspec.structs import replace

from slurmtui.model.job import State
from slurmtui.model.job_id import group_id, task_ranges
from slurmtui.model.sweep import Sweep, SweepTasks, TaskRange
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.table import JobTable
from tests.unit.jobs.test_table import chosen, enter, job

SWEEP = Sweep({"opt": ("adam", "adamw", "SGD"), "seed": ("1", "10"), "data_seed": ("1", "")})
TERMS = [
    *("opt=adam", "opt=sgd", "OPT=adamw", "opt=", "opt=ada", "seed=1", "seed=10", 'data_seed=""', "pt=adam"),
    *(
        "adam",
        "seed",
        "1",
        "0",
        "7",
        "7_",
        "alpha:7",
        "pending",
        "state:run",
        "name:n",
        "x=1",
        "cluster:beta",
    ),
    *('"opt=adam seed=1"', "7_3", "alpha:7_11", "beta:7_3", "7_[2-9:3,4]", "id:7", "id:7_1,7_05,8_2"),
    *("id:7_[0-40:2,1-40:3],7_5", "id:7_[3-", "id:7_[9-2]", "id:8"),
]


def indexes(records):
    return sorted(index for each in records for part in task_ranges(each.id) for index in part)


def listed(waiting, running=(), tasks=None):
    """As a scheduler lists them, and with a record for each task."""

    def one(index, state):
        return job(f"7_{index}", state, sweep=tasks, parameters=tasks and tasks.values_of(index))

    started, singly = [one(each, "RUNNING") for each in running], [one(each, "PENDING") for each in waiting]
    shared = [job(group_id("7", waiting)[:-1] + "%1]", "PENDING", sweep=tasks)] if waiting[1:] else singly
    return started + shared, started + singly


def filtered(table, text):
    table.filter = JobFilter(text)
    table.arrange()
    return table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("opt=sgd", ["7_[8-11]"]),
        ("opt=adam", ["7_0", "7_[1-3]"]),
        ("-opt=adam seed=1", ["7_[4-5,8-9]"]),
        ('-"opt=adam seed=1" data_seed=1', ["7_[2-10:2]"]),
        ("7_1", ["7_1"]),
        ("-id:7_[0,2-4],7_11", ["7_[1,5-10]"]),
        ("adam -7_0", ["7_[1-7]"]),
        ("opt=", ["7_0", "7_[1-11%1]"]),
        ("opt=ad", []),
    ],
)
def test_a_filter_narrows_a_shared_record_to_the_tasks_that_match(text, expected):
    records, _ = listed(range(1, 12), [0], SweepTasks(SWEEP, TaskRange(0, 12)))
    assert [each.id for each in JobFilter(text).select(records)] == expected


@pytest.mark.parametrize("seed", range(4))
def test_filters_and_marks_take_the_same_tasks_whether_or_not_they_share_a_record(seed):
    chance = random.Random(seed)
    for _ in range(150):
        names = chance.sample(list(SWEEP.parameters), 3)
        sweep = Sweep({name: SWEEP.parameters[name] for name in names} | {"n": tuple("abc")})
        sweep = replace(sweep, drawn_together=chance.choice([(), ("seed", "data_seed")]))
        first = chance.randrange(sweep.task_count - 1)
        task_range = TaskRange(
            first, chance.randint(2, sweep.task_count - first), first_index=chance.randint(0, 1)
        )
        tasks = SweepTasks(sweep, task_range) if chance.random() < 0.8 else None
        present = [each for each in task_range.indexes if chance.random() < 0.8]
        tables, marked = (JobTable(), JobTable()), set()
        for started in sorted(chance.randint(0, len(present)) for _ in range(3)):
            text = " ".join(
                chance.choice(["", "-"]) + each for each in chance.sample(TERMS, chance.randint(1, 2))
            )
            shared, singly = listed(present[started:], present[:started], tasks)
            got, wanted = JobFilter(text).select(shared), JobFilter(text).select(singly)
            assert indexes(got) == indexes(wanted), text
            assert all(each in wanted for each in got if each.task_count == 1), text
            on = chance.random() < 0.7
            marked = marked | set(indexes(wanted)) if on else marked - set(indexes(wanted))
            for table, records in zip(tables, (shared, singly), strict=True):
                assert filtered(enter(table, *records), text).matching == len(wanted)
                for row in table.rows:
                    table.mark(row, on)
                acted_on = [each for _, records in filtered(table, "").chosen(None) for each in records]
                assert (indexes(acted_on), table.marked_count) == (sorted(marked), len(marked)), text


def test_every_kind_of_action_on_a_filtered_row_names_only_its_tasks():
    table = filtered(enter(JobTable(), job("7_0"), job("7_[1-3999999%1]", "PENDING")), "-7_3")
    (row,) = table.rows
    assert (chosen(table, row), table.matching) == (["7_0", "7_[1-2,4-3999999]"], 3_999_999)
    assert table.as_one_job(row).id == "7_[0,1-2,4-3999999]"


def test_a_record_that_names_no_tasks_is_kept_or_left_whole():
    unknown = job("7_[?]", "UNKNOWN")
    table = enter(JobTable(), job("7_[1-4]", "CANCELLED"), unknown)
    for text, expected in {"state:unknown": ["7_[?]"], "7_2": ["7_2"], "-7_[1-3]": ["7_[?]", "7_4"]}.items():
        assert chosen(filtered(table, text), table.rows[0]) == expected
    filtered(table, "7_2").mark_all_that_match()
    assert (chosen(filtered(table, "")), table.is_marked(unknown)) == (["7_2"], False)
    filtered(table, "state:unknown").mark_all_that_match()
    assert [each.state for each, _ in table.chosen(None)] == [State.UNKNOWN, State.CANCELLED]
