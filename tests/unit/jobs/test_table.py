"""Folding, filtering, sorting and marks."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from slurmtui.errors import UsageError
from slurmtui.model.columns import COLUMNS, Sort
from slurmtui.model.job import Job, State
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.table import JobTable


def job(job_id, state="RUNNING", cluster="alpha", **fields):
    return Job(cluster=cluster, id=job_id, state=State(state), **{"name": "n", "submit": 1} | fields)


def enter(table, *jobs, cluster="alpha"):
    list(table.update(cluster, jobs))
    return table


def ids(table):
    return [row.id for row in table.rows]


def chosen(table, cursor=None):
    return [job.id for job, _ in table.chosen(cursor)]


def sweep():
    return job("7_1", "FAILED"), job("7_2", "COMPLETED"), job("7_10"), job("7_[11-1000000%1]", "PENDING")


SAMPLES = [
    job("1", "FAILED", name="LR-sweep", partition="gpu", exit_code=3),
    job("2", "TIMEOUT", name="lr-x", partition="cpu", cluster="beta"),
    job("3_4", name="my run: two", node_list="gpu-07", workdir="/scratch/é"),
    job("30", "PENDING", reason="Priority"),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("state:failed cluster:alpha gpu lr-", "1"),
        ("", "1 2 3_4 30"),
        ("STATE:F", "1 2"),
        ("state:timeout,run", "2 3_4"),
        ("state:active -gpu", "30"),
        ("-state:ended !pending", "3_4"),
        ("state: -", "1 2 3_4 30"),
        ("id:3", "3_4"),
        ("beta:2", "2"),
        ('name:"my run', "3_4"),
        ('"run: t"', "3_4"),
        ("dir:É node:07", "3_4"),
        ("why:priority,code", "1 30"),
        ("[(.*", ""),
    ],
)
def test_the_filter_language(text, expected):
    assert [job.id for job in JobFilter(text).select(SAMPLES)] == expected.split()


@pytest.mark.parametrize(
    ("text", "fix"), [("stat:failed", "state:"), ("state:faild", '"failed"'), ("a " * 99, "30")]
)
def test_a_mistake_in_a_filter_is_named(text, fix):
    with pytest.raises(UsageError, match=fix):
        JobFilter(text)


@given(
    st.lists(
        st.sampled_from(["state", "id", "name", ":", ",", '"', "-", "!", " ", "3_[", "]", "r", "\udcff"])
    )
)
def test_whatever_is_typed_filters_or_is_explained(parts):
    try:
        selected = JobFilter("".join(parts)).select(SAMPLES)
    except UsageError as error:
        assert error.hint
    else:
        assert selected == [job for job in SAMPLES if job in selected]


def test_an_array_is_one_row_until_it_is_opened():
    table = enter(JobTable(), *sweep(), job("8", "COMPLETED"))
    array = table.run_at(table.rows[0])
    assert (ids(table), table.rows[0].state) == (["7", "8"], State.RUNNING)
    assert array.counts == {"FAILED": 1, "COMPLETED": 1, "RUNNING": 1, "PENDING": 999_990}
    table.opened.add(array.key)
    table.arrange()
    assert ids(table) == ["7", "7_1", "7_2", "7_10", "7_[11-1000000%1]", "8"]
    assert [chosen(table, row) for row in table.rows[:2]] == [["7"], ["7_1"]]


def test_under_a_filter_an_arrays_row_stands_only_for_the_tasks_that_match():
    table = enter(JobTable(), *sweep(), job("8", "FAILED"), job("9"))
    table.filter = JobFilter("state:failed")
    table.arrange()
    assert (sorted(ids(table)), table.matching) == (["7", "8"], 2)
    assert chosen(table, next(row for row in table.rows if row.id == "7")) == ["7_1"]
    table.mark_all_that_match()
    table.filter = JobFilter()
    table.arrange()
    assert (chosen(table), table.marked_count) == (["8", "7_1"], 2)


def test_marks_and_the_cursor_follow_a_requeue_but_not_a_reused_id():
    table = enter(JobTable(), job("1"), job("2"))
    first, second = sorted(table.rows, key=lambda row: row.id)
    table.mark_all_that_match()
    enter(table, job("1", "PENDING", submit=9, first_submit=1), job("2", submit=8), job("3", submit=7))
    assert [(job.id, job.state) for job, _ in table.chosen(None)] == [("1", State.PENDING)]
    assert (ids(table), table.index_of(first, False), table.index_of(second, False)) == (
        ["2", "3", "1"],
        2,
        None,
    )


def test_marked_pending_tasks_stay_marked_as_they_start_and_no_others_become_so():
    table = enter(JobTable(), job("7_1"), job("7_[2-4]", "PENDING"), job("7_[5-9]", "PENDING"))
    table.opened.add(table.run_at(table.rows[0]).key)
    table.arrange()
    group = table.rows[2]
    table.mark(group, True)
    enter(table, job("7_1"), job("7_2"), job("7_[3-4]", "PENDING"), job("7_[5-9]", "PENDING"))
    assert (chosen(table), table.rows[table.index_of(group, False)].id) == (["7_2", "7_[3-4]"], "7_[3-4]")
    enter(table, job("7_1"), job("7_2"), job("7_[3-9]", "PENDING"))
    assert chosen(table) == ["7_2", "7_[3-4]"]


def test_unmarking_one_task_of_a_marked_array_keeps_the_others():
    table = enter(JobTable(), *sweep())
    table.opened.add(table.run_at(table.rows[0]).key)
    table.arrange()
    table.mark(table.rows[0], True)
    assert chosen(table) == ["7"]
    table.mark(table.rows[3], False)
    assert (chosen(table), table.is_marked(table.rows[0])) == (["7_1", "7_2", "7_[11-1000000%1]"], False)


def test_the_same_id_on_two_clusters_is_two_jobs():
    table = enter(
        enter(JobTable(), job("1"), job("2_1")),
        job("1", cluster="beta"),
        job("2_1", cluster="beta"),
        cluster="beta",
    )
    for row in table.rows:
        table.mark(row, row.cluster == "beta")
    assert sorted(job.ref for job, _ in table.chosen(None)) == ["beta:1", "beta:2"]


@pytest.mark.parametrize("column", COLUMNS)
def test_every_column_sorts_both_ways_with_unknown_values_last(column):
    def filled(number, state):
        numbers = dict.fromkeys(
            ("submit", "start", "end", "elapsed", "gpus", "cpus", "node_count", "exit_code"), number
        )
        texts = dict.fromkeys(("cluster", "name", "partition", "workdir", "note"), f"{number:02}")
        return job(str(number), state, time_limit=99, **numbers | texts)

    low, high = filled(9, "RUNNING"), filled(10, "FAILED" if column == "state" else "RUNNING")
    blank = [] if column in ("cluster", "id", "name", "state") else [job("5", submit=None)]
    assert Sort(column).apply([*blank, high, low]) == [low, high, *blank]
    assert Sort(column, descending=True).apply([*blank, low, high]) == [high, low, *blank]


@given(
    st.lists(st.dictionaries(st.sampled_from(["1", "2", "3_1", "3_2", "4_[1-5]"]), st.sampled_from(State))),
    st.booleans(),
)
def test_step_by_step_it_comes_to_what_it_would_at_once(steps, bulk):
    table, known = JobTable(), {}
    extra = [job(str(number), "COMPLETED", submit=number % 7) for number in range(100, 300 if bulk else 100)]
    for step in steps:
        known = {
            each: known[each] if each in known and known[each].state is step[each] else job(each, step[each])
            for each in step
        }
        extra = [replace(each) for each in extra]
        fresh = enter(JobTable(), *known.values(), *extra)
        enter(table, *known.values(), *extra)
        assert ([(row.id, row.state) for row in table.rows], table.counts) == (
            [(row.id, row.state) for row in fresh.rows],
            fresh.counts,
        )


@pytest.mark.parametrize("seed", range(5))
def test_rows_stay_newest_first_however_jobs_come_and_go(seed):
    chance, table, jobs, numbers = random.Random(seed), JobTable(), [], itertools.count(1)
    for _ in range(8):
        lost = set(chance.sample(range(len(jobs)), min(len(jobs), chance.choice([0, 3, 200]))))
        jobs = [each for index, each in enumerate(jobs) if index not in lost]
        start, spread = chance.randint(1, 5000), chance.choice([1, 50, 5000])
        for _ in range(chance.choice([1, 30, 2000])):
            jobs.append(job(str(next(numbers)), submit=start + chance.randrange(spread)))
        assert enter(table, *jobs).rows == sorted(jobs, key=lambda each: (-each.submit, -int(each.id)))
