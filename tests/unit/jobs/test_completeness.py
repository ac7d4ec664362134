"""Which records under one id are of one array."""

from slurmtui.model.completeness import split_by_array
from slurmtui.model.job import Job, State

DAY = 86400


def task(index, submit, **fields):
    usual = {"name": "train", "workdir": "/run", "state": State.COMPLETED, "end": submit + 60}
    return Job(cluster="alpha", id=f"7_{index}", submit=submit, **usual | fields)


def test_a_task_that_is_requeued_days_after_the_others_ended_is_still_of_their_array():
    records = [task(0, DAY, state=State.FAILED), task(1, DAY), task(2, 9 * DAY)]
    assert split_by_array(records) == [records]


def test_an_earlier_array_with_the_id_is_apart_if_a_task_is_there_twice_or_anything_differs():
    earlier = [task(0, DAY), task(1, DAY)]
    for later in (task(0, 9 * DAY), task(2, 9 * DAY, name="other"), task(2, 9 * DAY, restarts=0)):
        assert split_by_array([*earlier, later]) == [[later], earlier]
