"""A run of several jobs is one row, which speaks for the latest attempt at each task."""

import random

import pytest
from msgspec.structs import replace

from slurmtui.model.job import State
from slurmtui.model.job_id import group_id, index_list, task_ranges
from slurmtui.model.job_report import as_json
from slurmtui.model.run import Part, SubmitState
from slurmtui.model.sweep import Sweep, SweepTasks, TaskRange
from slurmtui.services.jobs.run_parts import RunParts
from slurmtui.services.jobs.table import JobTable
from tests.unit.jobs.test_shared_records import filtered
from tests.unit.jobs.test_table import chosen, enter, ids, job


def part(job_id, array=None, *, rerun=False, cluster="alpha", sent=SubmitState.ACCEPTED, **fields):
    return Part(
        tag=f"{cluster}-{job_id}",
        run="r",
        submit=f"again-{job_id}" if rerun else "r",
        cluster=cluster,
        identity="",
        place="",
        workdir="",
        array=array,
        sent=sent,
        sent_between=(1, 1),
        job_id=job_id,
        **fields,
    )


def link(table, parts, *jobs, cluster="alpha"):
    list(table.update(cluster, jobs, [RunParts(parts)]))
    return table


def opened(table, *, attempts=False):
    key = table.run_at(table.rows[0]).key
    table.opened.add(key)
    table.with_attempts = {key} if attempts else set()
    table.arrange()
    return ids(table)[1:]


FIRST_TRY = (job("7_0", "COMPLETED"), job("7_1", "FAILED"), job("7_[2-4]", "CANCELLED"))
RERUN = [part("7", "0-4"), part("9", "1,3", rerun=True)]


def test_a_task_is_listed_counted_and_filtered_by_its_latest_attempt():
    table = link(JobTable(), RERUN, *FIRST_TRY, job("9_1", "COMPLETED"), job("9_3"))
    run = table.run_at(table.rows[0])
    assert (len(table.rows), run.label, run.rerun_count, run.summary.state) == (1, "7 ×5", 2, "RUNNING")
    assert table.counts == {"COMPLETED": 2, "RUNNING": 1, "CANCELLED": 2}
    assert opened(table) == ["7_0", "9_1", "7_[2,4]", "9_3"]
    assert opened(table, attempts=True) == ["7_0", "9_1", "7_1", "7_[2,4]", "9_3", "7_3"]
    assert sorted(chosen(table, table.rows[0])) == ["7", "9"]
    assert ids(filtered(table, "state:failed")) == []
    assert chosen(filtered(table, "7_1"), table.rows[0]) == ["9_1"]


def test_a_job_that_was_rerun_takes_its_mark_and_the_cursor_to_the_new_attempt():
    failed, other = job("7", "FAILED"), job("8", "COMPLETED", submit=5)
    table = enter(JobTable(), failed, other)
    table.mark(failed, True)
    link(table, [part("7"), part("9", rerun=True)], failed, other, job("9", "COMPLETED", run="r"))
    assert (ids(table), table.counts, chosen(table)) == (["8", "9"], {"COMPLETED": 2}, ["9"])
    assert table.index_of(failed, False) == table.index_of_job("alpha", "9") == 1
    assert table.tasks_at(table.rows[1]) is None
    assert (ids(filtered(table, "id:7")), opened(table)) == (["9"], ["7"])
    assert ids(filtered(table, "-id:9")) == ["8"]


def test_an_array_stays_open_and_its_tasks_marked_when_it_is_rerun():
    table = enter(JobTable(), *FIRST_TRY)
    opened(table)
    table.mark(FIRST_TRY[0], True)
    link(table, RERUN, *FIRST_TRY, job("9_[1,3]", "PENDING"))
    assert (ids(table)[1:], chosen(table)) == (["7_0", "9_[1,3]", "7_[2,4]"], ["7_0"])


def test_an_earlier_attempt_stays_in_sight_until_it_ends():
    table = link(JobTable(), [part("7"), part("9", rerun=True)], job("7"), job("9", "COMPLETED"))
    assert (table.rows[0].state, sorted(chosen(table, table.rows[0]))) == ("RUNNING", ["7"])
    enter(table, job("7", "FAILED"), job("9", "COMPLETED"))
    assert (ids(table), table.counts) == (["9"], {"COMPLETED": 1})


def test_a_later_job_with_the_id_of_a_part_is_not_in_the_run():
    stranger = job("7", "FAILED", submit=9999)
    table = link(JobTable(), [part("7"), part("9", rerun=True)], stranger, job("9", "COMPLETED"))
    assert (ids(table), table.counts) == (["7", "9"], {"FAILED": 1, "COMPLETED": 1})


@pytest.mark.parametrize(
    ("parts", "listed", "total"),
    [
        ([part("7", "0-1"), part("3", "2-3", cluster="beta")], ["7_0", "7_1"], 4),
        ([part("7", "0-1"), part("", "2-3", sent=SubmitState.NOT_YET)], ["7_0", "7_1"], 4),
        ([part("7", "0-2"), part("9", "1", rerun=True)], ["9_1"], 3),
        ([part("7", "0-1"), part("9", "1", rerun=True)], ["7_0", "7_1"], 2),
        ([part("7"), part("9", rerun=True)], ["7"], 1),
        ([part("7"), part("", rerun=True, sent=SubmitState.UNCERTAIN)], ["7"], 1),
    ],
)
def test_a_run_is_not_done_while_a_part_is_unaccounted_for(parts, listed, total):
    jobs = [job(each, "COMPLETED") for each in listed]
    table = link(JobTable(), parts, *jobs)
    (row,) = table.rows
    assert (row.state, row.cluster, table.counts.total()) == ("UNKNOWN", "alpha", total)
    assert table.run_at(row).representative in jobs
    assert all(record in jobs for _, records in table.chosen(row) for record in records)
    assert filtered(table, "state:unknown").rows[0].cluster == "alpha"
    assert table.chosen(table.rows[0]) == []


def test_a_part_from_before_the_window_counts_by_its_stored_records_until_it_is_listed():
    table, rerun = JobTable(), (job("9_1", "COMPLETED"), job("9_3", "COMPLETED"))
    stored = [job(f"7_{n}", "FAILED" if n % 2 else "COMPLETED") for n in range(5)]
    list(table.update("alpha", rerun, [RunParts(RERUN, {0: stored[:4]})]))
    assert (table.rows[0].state, table.counts) == ("UNKNOWN", {"COMPLETED": 4, "UNKNOWN": 1})
    list(table.update("alpha", rerun, [RunParts(RERUN, {0: stored})]))
    assert (table.rows[0].state, opened(table)) == ("COMPLETED", ["7_0", "9_1", "7_2", "9_3", "7_4"])
    enter(table, *rerun, *stored[:4], job("7_4"))
    assert table.counts == {"COMPLETED": 4, "RUNNING": 1}
    enter(table, *rerun)
    assert table.counts == {"COMPLETED": 2, "UNKNOWN": 3}
    assert ids(enter(table)) == []


def test_a_sweep_on_two_clusters_has_its_tasks_by_number_and_marks_them_apart():
    sweep = Sweep({"lr": ("a", "b", "c", "d")})
    here, there = TaskRange(0, 2), TaskRange(2, 2)
    parts = [part("7", "0-1", share=here), part("7", "0-1", cluster="beta", share=there)]
    table = link(JobTable(), parts, job("7_[0-1]", "CANCELLED", sweep=SweepTasks(sweep, here)))
    assert filtered(table, "lr=d").matching_counts == {"UNKNOWN": 1}
    enter(filtered(table, ""), job("7_1", cluster="beta"), job("7_0", cluster="beta"), cluster="beta")
    opened(table)
    assert [row.ref for row in table.rows] == ["beta:7", "alpha:7_[0-1]", "beta:7_0", "beta:7_1"]
    table.mark(table.rows[0], True)
    table.mark(table.rows[2], False)
    assert [each.ref for each, _ in table.chosen(None)] == ["alpha:7_[0-1]", "beta:7_1"]
    assert table.as_one_job(filtered(table, "7_1").rows[0]) is None


def test_the_json_gives_the_jobs_of_a_run_one_key():
    jobs = [job("1_1"), job("1_2"), job("2", run="r"), job("3_1", run="r"), job("4"), job("5")]
    jobs += [job("6", name="pool.x", run="a"), job("7", name="pool.x", run="b")]
    keys = [as_json(each)["run"] for each in jobs]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4, 5, 6, 6]


@pytest.mark.parametrize("seed", range(30))
def test_however_it_is_rerun_and_listed_each_task_counts_once(seed):
    chance, table = random.Random(seed), JobTable()
    parts, listed, truth = [], {"alpha": [], "beta": []}, {}
    for attempt in range(4):
        tasks = sorted(chance.sample(range(12), chance.randint(1, 8))) if attempt else list(range(12))
        cluster, array = chance.choice(list(listed)), str(7 + attempt)
        parts.append(part(array, index_list(tasks), rerun=bool(attempt), cluster=cluster))
        states = {task: chance.choice(["COMPLETED", "FAILED", "CANCELLED"]) for task in tasks}
        if cancelled := [task for task in tasks if states[task] == "CANCELLED"]:
            listed[cluster].append(job(group_id(array, cancelled), "CANCELLED", cluster))
        listed[cluster] += [job(f"{array}_{n}", states[n], cluster) for n in tasks if n not in cancelled]
        listed[cluster] = [replace(each) if chance.random() < 0.3 else each for each in listed[cluster]]
        truth |= {task: (array, State(state)) for task, state in states.items()}
        link(table, list(parts), *listed[cluster], cluster=cluster)
        opened(table)
        shown = [
            (index, (row.array_id, row.state))
            for row in table.rows[1:]
            for span in task_ranges(row.id)
            for index in span
        ]
        assert (sorted(shown), table.counts.total()) == (sorted(truth.items()), 12)
