import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.model.job_id import group_id, overlaps, task_ranges
from slurmtui.schedulers.slurm import ids

RANGES = st.lists(
    st.tuples(st.integers(0, 40), st.integers(0, 40), st.integers(1, 7)), min_size=1, max_size=4
)
GROUPS = RANGES.map(lambda ranges: "12_[" + ",".join("{}-{}:{}".format(*each) for each in ranges) + "]")


def indexes(*job_ids):
    return {index for job_id in job_ids for each in task_ranges(job_id) for index in each}


@given(GROUPS, GROUPS)
def test_groups_overlap_if_they_share_a_task(one, other):
    assert overlaps(one, other) == (bool(indexes(one) & indexes(other)) or one == other)


@given(st.lists(GROUPS))
def test_slurm_is_told_exactly_the_tasks_that_are_meant(groups):
    told = ids.to_act_on(groups)
    assert indexes(*told) == indexes(*groups)
    assert all(each.startswith("12_[") and ":" not in each for each in told)


def test_a_huge_list_is_sent_in_pieces_that_fit_an_argument():
    group = group_id("12", range(1_000_000, 1_060_000, 2))
    arguments = [",".join(batch) for batch in ids.batches(ids.to_act_on([group]))]
    assert max(map(len, arguments)) < 2**17
    assert indexes(*ids.to_act_on([group])) == indexes(group)


@pytest.mark.parametrize(
    "text", ["", "0", "12_", "12_[]", "12_*", "12_[1-]", "12,13", "12.0", "4294967308", "١٢"]
)
def test_what_slurm_might_take_for_other_jobs_is_no_id(text):
    assert not ids.is_job_id(text)
