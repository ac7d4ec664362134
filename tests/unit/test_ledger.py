from slurmtui.model.job import Job, State
from slurmtui.services.ledger import Ledger


def job(job_id, state, **fields):
    return Job(cluster="a", id=job_id, name="n", state=State(state), **{"submit": 1} | fields)


def states(ledger):
    return {job.id: job.state for job in ledger.jobs}


def test_a_job_that_vanishes_is_unknown_until_history_tells_and_keeps_its_log_path():
    ledger = Ledger()
    ledger.enter_queue([job("1", "RUNNING", stdout="/log")])
    ledger.enter_queue([])
    ledger.enter_history([job("1", "RUNNING")])
    assert (states(ledger), ledger.awaits_history) == ({"1": "UNKNOWN"}, True)
    ledger.enter_history([job("1", "FAILED", exit_code=3)])
    assert ledger.jobs == (job("1", "FAILED", exit_code=3, stdout="/log"),)
    assert not ledger.awaits_history


def test_history_that_trails_does_not_end_a_requeued_job():
    ledger = Ledger()
    ledger.enter_queue([job("1", "PENDING", submit=9)])
    ledger.enter_history([job("1", "FAILED")])
    assert states(ledger) == {"1": "PENDING"}


def test_a_job_newer_than_the_last_look_at_the_queue_is_not_called_unknown():
    ledger = Ledger()
    ledger.enter_queue([])
    ledger.enter_history([job("1", "RUNNING"), job("2", "RUNNING")])
    assert states(ledger) == {}
    ledger.enter_queue([job("1", "RUNNING")])
    assert states(ledger) == {"1": "RUNNING", "2": "UNKNOWN"}


def test_pending_tasks_are_not_counted_twice_as_their_id_changes():
    ledger = Ledger()
    ledger.enter_queue([job("1_[1-9]", "PENDING")])
    ledger.enter_history([job("1_[1-9]", "PENDING")])
    ledger.enter_queue([job("1_1", "RUNNING"), job("1_[2-9]", "PENDING")])
    assert states(ledger) == {"1_1": "RUNNING", "1_[2-9]": "PENDING"}


def test_final_figures_survive_later_polls():
    ledger = Ledger()
    ledger.enter_queue([job("1", "COMPLETED")])
    ledger.enter_history([job("1", "COMPLETED", consumed_energy=70)])
    ledger.enter_queue([job("1", "COMPLETED")])
    assert ledger.jobs[0].consumed_energy == 70


def test_history_is_not_awaited_for_ever():
    ledger = Ledger()
    ledger.enter_queue([job("1_3", "PENDING")])
    ledger.enter_queue([])
    for _ in range(20):
        ledger.enter_history([])
    assert (states(ledger), ledger.awaits_history) == ({"1_3": "UNKNOWN"}, False)
