import itertools

import pytest

from slurmtui.model.job import Job, State
from slurmtui.services.jobs.cache import JobCache


def job(job_id, state, **fields):
    return Job(cluster="a", id=job_id, name="n", state=State(state), **{"submit": 1} | fields)


def states(cache):
    return {job.id: job.state for job in cache.jobs}


def test_a_job_that_vanishes_is_unknown_until_history_tells_and_keeps_its_log_path():
    cache = JobCache()
    cache.enter_queue([job("1", "RUNNING", stdout="/log")])
    cache.enter_queue([])
    cache.enter_history([job("1", "RUNNING")])
    assert (states(cache), cache.awaited(0)) == ({"1": "UNKNOWN"}, ["1"])
    cache.enter_history([job("1", "FAILED", exit_code=3)])
    assert cache.jobs == (job("1", "FAILED", exit_code=3, stdout="/log"),)
    assert not cache.awaited(0)


def test_history_that_trails_does_not_end_a_requeued_job():
    cache = JobCache()
    cache.enter_queue([job("1", "PENDING", submit=9)])
    cache.enter_history([job("1", "FAILED")])
    assert states(cache) == {"1": "PENDING"}


def test_a_job_newer_than_the_last_look_at_the_queue_is_not_called_unknown():
    cache = JobCache()
    cache.enter_queue([])
    cache.enter_history([job("1", "RUNNING"), job("2", "RUNNING")])
    assert states(cache) == {}
    cache.enter_queue([job("1", "RUNNING")])
    assert states(cache) == {"1": "RUNNING", "2": "UNKNOWN"}


def test_pending_tasks_are_not_counted_twice_as_their_id_changes():
    cache = JobCache()
    cache.enter_queue([job("1_[1-9]", "PENDING")])
    cache.enter_history([job("1_[1-9]", "PENDING")])
    cache.enter_queue([job("1_1", "RUNNING"), job("1_[2-9]", "PENDING")])
    assert states(cache) == {"1_1": "RUNNING", "1_[2-9]": "PENDING"}


def test_final_figures_survive_later_polls():
    cache = JobCache()
    cache.enter_queue([job("1", "COMPLETED")])
    cache.enter_history([job("1", "COMPLETED", consumed_energy=70)])
    cache.enter_queue([job("1", "COMPLETED")])
    assert cache.jobs[0].consumed_energy == 70


def test_history_is_asked_ever_more_rarely_and_not_for_ever():
    cache = JobCache()
    cache.enter_queue([job("1_3", "PENDING")])
    cache.enter_queue([])
    asked_at = []
    for now in range(10_000):
        if ids := cache.awaited(now):
            cache.asked_about(ids, now)
            asked_at.append(now)
    assert asked_at == [0, 1, 5, 13, 28, 58, 118, 238, 538, 1138]
    assert states(cache) == {"1_3": "UNKNOWN"}


def test_what_did_not_change_stays_the_same_object():
    cache = JobCache()

    def poll(elapsed):
        cache.enter_queue([job("1", "PENDING"), job("2", "FAILED"), job("3", "RUNNING", elapsed=elapsed)])
        cache.enter_history([job("2", "FAILED", cpu_time=4), job("4", "COMPLETED", end=50)])
        cache.age_out(10, 100)
        return cache.jobs

    first = poll(1)
    assert poll(1) is first
    assert [new is old for new, old in zip(poll(2), first, strict=True)] == [True, True, False, True]


def test_a_key_lasts_through_requeues_and_an_earlier_run_never_comes_back():
    cache = JobCache()
    cache.enter_queue([job("1", "RUNNING", stdout_pattern="%j.log")])
    key = cache.jobs[0].key
    for submit in (20, 20, 30):
        cache.enter_queue([job("1", "PENDING", submit=submit)])
    cache.enter_queue([])
    cache.enter_history([job("1", "COMPLETED", submit=20, end=25)])
    assert (states(cache), cache.awaited(0)) == ({"1": "UNKNOWN"}, ["1"])
    cache.enter_history([job("1", "FAILED", submit=30, end=35), job("1", "COMPLETED", end=5)])
    assert [(each.key, each.state, each.stdout_pattern) for each in cache.jobs] == [(key, "FAILED", "%j.log")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_reused_id_is_another_job(order):
    cache = JobCache()
    old, new = job("1", "COMPLETED", end=5, stdout="/old"), job("1", "RUNNING", submit=10**7)
    for enter, each in [(cache.enter_history, old), (cache.enter_queue, new)][::order] * 2:
        enter([each])
    assert set(cache.jobs) == {old, new}
    cache.enter_queue([])
    cache.enter_history([old])
    assert {each.submit: each.state for each in cache.jobs} == {1: "COMPLETED", 10**7: "UNKNOWN"}
    cache.age_out(100, 100)
    assert [each.submit for each in cache.jobs] == [10**7]


def test_a_task_first_seen_in_history_has_its_arrays_patterns():
    cache = JobCache()
    cache.enter_stored([job("1_[1-9]", "PENDING", stdout_pattern="%a.out", stderr_pattern="%a.err")])
    cache.enter_queue([])
    cache.enter_history([job("1_4", "COMPLETED"), job("2_4", "COMPLETED")])
    assert [(each.id, each.stderr_pattern) for each in cache.jobs] == [("1_4", "%a.err"), ("2_4", None)]


@pytest.mark.parametrize("order", list(itertools.permutations(["52", "52_[2-4]", "52_[2-5]"])))
def test_a_cancelled_remainder_is_listed_once(order):
    cache = JobCache()
    cache.enter_history([job(job_id, "CANCELLED", raw_id="52") for job_id in order])
    jobs = cache.jobs
    cache.enter_history([job(job_id, "CANCELLED", raw_id="52") for job_id in order])
    assert (list(states(cache)), cache.jobs is jobs) == (["52_[2-4]"], True)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_cancelled_remainder_does_not_count_tasks_that_another_reply_lists_as_started(order):
    remainder = job("52_[0-3%1]", "CANCELLED", raw_id="52", from_accounting=True)
    records = [remainder, *(job(f"52_{n}", "COMPLETED", raw_id=f"6{n}", start=2) for n in (0, 1))]
    cache = JobCache()
    for _ in range(2):
        for index in order:
            cache.enter_history([records[index]])
        assert states(cache) == {"52_0": "COMPLETED", "52_1": "COMPLETED", "52_[2-3]": "CANCELLED"}


def test_a_remembered_job_that_is_gone_is_unknown_and_none_undoes_a_live_one():
    cache = JobCache()
    cache.enter_stored([job("1", "RUNNING"), job("2", "PENDING")])
    assert [each.id for each in cache.enter_queue([job("2", "RUNNING")])] == ["1"]
    cache.enter_stored([job("1", "RUNNING"), job("2", "PENDING")])
    assert states(cache) == {"1": "UNKNOWN", "2": "RUNNING"}


def test_finished_jobs_age_out_in_batches_and_queued_ones_never():
    cache = JobCache()
    cache.enter_queue([job("a", "PENDING"), job("b", "FAILED", end=2)])
    cache.enter_history([job(str(end), "COMPLETED", end=end) for end in range(1, 1001)])
    assert [cache.age_out(990, 400) for _ in range(3)] == [True, True, False]
    assert set(states(cache)) == {"a", "b", *map(str, range(990, 1001))}
    cache.enter_queue([])
    cache.age_out(2000, 400)
    assert states(cache) == {"a": "UNKNOWN"}


@pytest.mark.parametrize("copied_state", ["FAILED", "COMPLETED"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_controllers_state_outranks_accountings_in_any_order(order, copied_state):
    told, copy = job("1", "FAILED", exit_code=137), job("1", copied_state, exit_code=9, from_accounting=True)
    cache = JobCache()
    steps = (
        lambda: (cache.enter_queue([told]), cache.enter_queue([])),
        lambda: cache.enter_history([copy]),
        lambda: cache.enter_stored([copy]),
    )
    for step in order:
        steps[step]()
    assert cache.jobs == (told,)


def test_a_task_that_is_folded_back_among_the_waiting_is_asked_about_if_it_leaves_unseen():
    cache = JobCache()
    cache.enter_queue([job("1_0", "FAILED"), job("1_[1-9]", "PENDING")])
    cache.enter_queue([job("1_[0-9]", "PENDING")])
    cache.enter_history([job("1_0", "FAILED")])
    assert states(cache) == {"1_[0-9]": "PENDING"}
    cache.enter_history([job("1_1", "COMPLETED")])
    cache.enter_queue([job("1_[2-9]", "PENDING")])
    assert (states(cache), cache.awaited(0)) == ({"1_1": "COMPLETED", "1_[2-9]": "PENDING"}, ["1_0"])


@pytest.mark.parametrize("is_seen", [True, False], ids=["seen running", "only in accounting"])
def test_a_requeued_task_keeps_a_record_apart_from_its_waiting_range(is_seen):
    cache = JobCache()
    if is_seen:
        cache.enter_queue([job("1_0", "RUNNING", start=5), job("1_[1-9]", "PENDING")])
    cache.enter_queue([job("1_[0-9]", "PENDING")])
    if not is_seen:
        assert states(cache) == {"1_[0-9]": "PENDING"}
        cache.enter_history([job("1_0", "PENDING", submit=9, restarts=1)])
    assert states(cache) == {"1_0": "PENDING", "1_[1-9]": "PENDING"}
    assert [(each.was_requeued, each.start) for each in cache.jobs] == [(True, None), (False, None)]
    cache.enter_queue([job("1_0", "RUNNING", submit=9, restarts=1), job("1_[1-9]", "PENDING")])
    assert sorted((each.id, each.state) for each in cache.jobs) == [
        ("1_0", "RUNNING"),
        ("1_[1-9]", "PENDING"),
    ]


def test_a_record_that_does_not_know_the_end_never_replaces_one_that_does():
    cache = JobCache()
    cache.enter_history([job("1", "FAILED", exit_code=3)])
    cache.enter_history([job("1", "UNKNOWN")])
    assert cache.jobs == (job("1", "FAILED", exit_code=3),)


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_run_stands_whether_the_store_or_accounting_has_it(order):
    runs = [job("1", "FAILED", end=5), job("1", "COMPLETED", submit=9, end=20, restarts=1)][::order]
    cache = JobCache()
    cache.enter_history(runs[:1])
    key = cache.jobs[0].key
    cache.enter_stored(runs[1:])
    assert [(found.key, found.state) for found in cache.jobs] == [(key, "COMPLETED")]


@pytest.mark.parametrize("source", ["enter_history", "enter_stored"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_listed_job_that_has_lost_the_details_of_its_end_gets_them_back(order, source):
    told = job("1", "OUT_OF_MEMORY", native_state="OOMKilled", exit_code=137)
    listed = job("1", "FAILED", native_state="Failed", from_accounting=True)
    cache = JobCache()
    for enter, record in [(cache.enter_queue, listed), (getattr(cache, source), told)][::order]:
        enter([record])
    assert cache.jobs == (told,)
