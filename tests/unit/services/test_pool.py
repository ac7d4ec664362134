"""How many workers to add or retire, the back-off, and the folded row."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slurmtui.model.job import Job, State
from slurmtui.model.pool import (
    BacklogReading,
    CrashBackoff,
    ScalingDecision,
    ScalingRules,
    crashed,
    decide,
    with_reading,
)
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.table import JobTable


def job(job_id, state="RUNNING", name="pool.rq", **fields):
    return Job(cluster="alpha", id=str(job_id), name=name, state=State(state), **{"submit": 1} | fields)


def series(*backlogs):
    return [BacklogReading(10 * index, backlog) for index, backlog in enumerate(backlogs)]


TIMES = st.sampled_from([0, 10, 25])
RULES = st.builds(
    lambda least, spread, **rest: ScalingRules(min=least, max=least + spread, **rest),
    st.integers(0, 3),
    st.integers(0, 6),
    tasks_per_worker=st.integers(1, 3),
    grow_after=TIMES,
    shrink_after=TIMES,
    warm_up=TIMES,
)
BACKLOGS = st.lists(st.integers(0, 20), min_size=1, max_size=8)
WORKERS = st.lists(st.tuples(st.sampled_from(["PENDING", "RUNNING", "SUSPENDED"]), TIMES), max_size=10).map(
    lambda each: [job(number, state, elapsed=elapsed) for number, (state, elapsed) in enumerate(each)]
)


@settings(max_examples=200)
@given(RULES, BACKLOGS, WORKERS, st.integers(0, 4))
def test_no_decision_breaks_a_limit_or_touches_the_wrong_worker(rules, backlogs, staying, leaving):
    decision = decide(rules, series(*backlogs), staying, leaving)
    retired, wanted = [*decision.cancel, *decision.ask], rules.wanted(backlogs[-1])
    assert len({each.id for each in retired}) == len(retired) and not (decision.add and retired)
    if decision.add:
        assert len(staying) + decision.add <= min(wanted, rules.max - leaving)
    if retired:
        assert len(staying) - len(retired) >= wanted >= rules.min
    assert len(staying) + decision.add >= min(rules.min, rules.max - leaving)
    assert all(each.state is State.PENDING for each in decision.cancel)
    assert all(each.state is State.RUNNING and each.elapsed >= rules.warm_up for each in decision.ask)
    kept = [each for each in staying if each not in retired]
    assert not decision.ask or all(each.state is not State.PENDING for each in kept)
    added = [job(100 + number, "PENDING") for number in range(decision.add)]
    assert decide(rules, series(*backlogs), kept + added, leaving + len(decision.ask)) == ScalingDecision()


def test_a_worker_near_its_time_limit_is_asked_to_leave_and_replaced():
    old, young = (job(each, time_limit=43200, elapsed=43200 - left) for each, left in ((1, 900), (2, 901)))
    rules, readings = ScalingRules(max=3, grow_after=0, shrink_after=0), series(2)
    assert decide(rules, readings, [old, young], 0) == ScalingDecision(add=1, ask=(old,))
    assert decide(rules, readings, [old, young], 1) == ScalingDecision(ask=(old,))
    assert decide(rules, series(1), [old, young], 0) == ScalingDecision(ask=(old,))
    assert decide(replace(rules, leave_before=0), readings, [old, young], 0) == ScalingDecision()
    assert decide(rules, series(1), [job(3, time_limit=600, elapsed=449)], 0) == ScalingDecision()


@given(RULES, st.integers(0, 20), st.integers(0, 10))
def test_a_lasting_backlog_gets_just_its_workers(rules, backlog, count):
    decision = decide(rules, series(*[backlog] * 4), [job(each, elapsed=99) for each in range(count)], 0)
    assert count + decision.add - len(decision.ask) == rules.wanted(backlog)


@given(RULES, BACKLOGS, WORKERS)
def test_dropping_old_readings_changes_no_decision(rules, backlogs, staying):
    kept = []
    for reading in series(*backlogs):
        kept = with_reading(rules, kept, reading)
    assert len(kept) <= 4
    assert decide(rules, kept, staying, 0) == decide(rules, series(*backlogs), staying, 0)


def test_only_what_persists_counts():
    rules, two = ScalingRules(max=9, grow_after=20, shrink_after=20, warm_up=0), [job(9), job(10)]
    assert decide(replace(rules, min=1), [], [], 0) == ScalingDecision()
    for backlogs in ([9, 9], [0, 9, 9], [9, 0, 9], [0, 0], [2, 0, 0]):
        assert decide(rules, series(*backlogs), two, 0) == ScalingDecision()
    assert decide(rules, series(0, 5, 9, 7), two, 0) == ScalingDecision(add=3)
    assert decide(rules, series(9, 0, 1, 0), two, 0) == ScalingDecision(ask=(job(10),))


def test_what_is_a_crash_and_how_long_it_holds_the_pool_back():
    assert [state for state in State if crashed(job(1, state, elapsed=60), needed=True)] == [
        State.FAILED,
        State.OUT_OF_MEMORY,
    ]
    brief = job(1, "COMPLETED", elapsed=1)
    assert crashed(brief, needed=True) and not crashed(brief, needed=False)
    assert [CrashBackoff(count).pause(30) for count in (0, 1, 2, 3, 9999)] == [0, 60, 120, 240, 1800]
    assert [CrashBackoff(2, 1000).allow(5, 30, now) for now in (1119, 1120, 7)] == [0, 5, 5]
    assert CrashBackoff(3, 1000).allow(5, 30, 2000) == 1
    assert [CrashBackoff(3, 1000).are_over(job(1, elapsed=age), 1400) for age in (9, 300, 900)] == [0, 1, 0]


def test_workers_fold_into_a_row_that_stands_for_the_live_ones():
    table = JobTable()
    past, waiting = job(1, "FAILED", start=1, end=2), job(3, "PENDING", workdir="/b")
    others = [job(4, name="pool.sh"), job(5, name="pool.x"), job("6_1"), job("6_2")]
    list(table.update("alpha", [past, job(2, start=3), waiting, *others]))
    labels = [array.label if (array := table.run_at(row)) else row.id for row in table.rows]
    assert labels == ["6 ×2", "pool ×1", "4", "pool ×3"]
    row = table.rows[-1]
    assert row.id == "2" and [each.id for each, _ in table.chosen(row)] == ["3", "2"]
    assert table.run_above(table.rows[0]) is None

    table.opened.add(table.run_at(row).key)
    table.arrange()
    assert [each.id for each in table.rows[3:]] == ["2", "3", "2", "1"]
    table.mark(row, True)
    assert [table.is_marked(each) for each in table.rows[3:]] == [True, True, True, False]
    table.mark(table.rows[5], False)
    assert table.is_marked(waiting) and not table.is_marked(row) and table.marked_count == 1

    list(table.update("alpha", [past, job(2, "COMPLETED", start=3, end=4), job(3, start=5), *others]))
    assert [each.id for each, _ in table.chosen(None)] == ["3"]
    assert table.rows[table.index_of(waiting, False)].state is State.RUNNING
    assert table.run_at(table.rows[table.index_of(row, True)]).label == "pool ×3"
    table.mark(table.rows[table.index_of(row, True)], False)
    table.filter = JobFilter("state:failed")
    table.arrange()
    assert [each.id for each, _ in table.chosen(table.rows[0])] == ["1"]
