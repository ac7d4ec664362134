"""The state folder of the first release, through the commands and through today's records."""

import msgspec
import pytest

from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.errors import ActionFailed
from slurmtui.model.job import Job, State
from slurmtui.model.run import PullState, snapshot_tag
from slurmtui.model.run_record import RunRecord, checked, shared_part, shared_run
from slurmtui.services.submit.code_changes import find_changes
from slurmtui.services.submit.recent import recent_launches
from slurmtui.services.submit.rerun import Rerun
from tests.support.recordings import restore_state

RUNS = [
    {"alpha:1"}, {"alpha:2"}, {"alpha:3"}, {"alpha:4", "alpha:7"}, {"alpha:8"}, {"alpha:9", "beta:1"},
    # To that release a rerun of every task was a run of its own.
    {"alpha:13"}, {"alpha:16"},
]  # fmt: skip


@pytest.fixture
def upgraded(offline_laptop):
    offline_laptop.config = restore_state()
    return offline_laptop


def test_every_job_is_listed_with_its_run_and_parameters(upgraded):
    jobs = upgraded.json("jobs", "--offline", "--since", "3650d")
    by_run = {}
    for job in jobs:
        by_run.setdefault(job["run"], set()).add(f"{job['cluster']}:{job['id'].partition('_')[0]}")
    assert sorted(map(sorted, by_run.values())) == sorted(map(sorted, RUNS))
    assert len(jobs) == 19 and all(job["parameters"] for job in jobs if job["task"] is not None)


async def test_its_snapshots_have_no_new_code_as_their_source_was_not_recorded(upgraded):
    async with upgraded.workspace() as workspace:
        store = workspace.runs
        part = next(part for part in await store.parts_to_pull() if snapshot_tag([part], part.workdir))
        cluster, sent = workspace.cluster(part.cluster), await store.submission(part.tag)
        rerun = Rerun(
            cluster=cluster,
            job=Job(cluster=part.cluster, id=part.job_id, name="old", state=State.FAILED),
            original=sent,
            uncertainties=(),
            warnings=(),
            run=None,
            part=part,
            changes=await find_changes(cluster, part, sent),
        )
        rerun.check_code(new_code=False)
        with pytest.raises(ActionFailed, match="uploaded from was not recorded"):
            rerun.check_code(new_code=True)


async def test_its_runs_are_this_machines_own_and_survive_being_stored_again(upgraded):
    async with upgraded.workspace() as workspace:
        store = workspace.runs
        pending = await store.parts_to_pull()
        runs = await store.runs({part.run for part in pending})
        parts = [part for tag in runs for part in await store.parts_of(tag)]
        assert (len(runs), len(parts), len(pending)) == (5, 7, 6)
        assert all(part.destination and not part.is_from_record for part in parts)
        assert all(part.pull is PullState.TO_PULL for part in pending)
        assert await recent_launches(workspace) == [] and not await workspace.run_notes.load()
        for run in runs.values():
            shared = tuple(shared_part(part, is_here=True) for part in parts if part.run == run.tag)
            record = RunRecord(run=shared_run(run), parts=shared)
            assert to_json(checked(from_json(to_json(record), RunRecord))) == to_json(record)
        assert await store.save(*runs.values(), *parts) and workspace.notes == ()
    async with upgraded.workspace() as workspace:
        assert await workspace.runs.parts_to_pull() == pending
        assert msgspec.to_builtins(await workspace.runs.runs(runs)) == msgspec.to_builtins(runs)
