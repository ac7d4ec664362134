"""Limits and outages, on a sandbox of their own."""

from functools import partial

import pytest

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.schedulers.base import NoHistory, WindowTooWide
from tests.integration.slurm.rig import by_id, connected, once_listed
from tests.sandbox import Sandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def own(sandbox):
    """It asks for the shared one so as to be skipped where that is."""
    limits = "MaxArraySize=1000001\nMaxJobCount=3000000\nMessageTimeout=3\n"
    with Sandbox(min_job_age=2, slurm_conf=limits, slurmdbd_conf="MaxQueryTimeRange=1-00:00:00") as own:
        yield own


@pytest.fixture
async def site(own, tmp_path):
    async with connected(own, tmp_path) as site:
        yield site
    own.cancel_all()


async def test_a_million_tasks_are_one_record_and_can_be_changed_in_part(own, site):
    array = own.sbatch("alpha", "true", "--array=0-999999", "--begin=now+1day")
    everything = f"{array}_[0-999999]"
    assert by_id(await site.slurm.list_jobs())[everything].task_count == 1_000_000
    assert await site.act(Change(Verb.HOLD), everything) == ["held"]
    assert await site.act(Change(Verb.CANCEL), f"{array}_[10-899999]", f"{array}_5") == ["cancelled"] * 2
    assert by_id(await site.slurm.describe(array)).keys() == {f"{array}_[0-4,6-9,900000-999999]"}


async def test_a_window_that_is_refused(site):
    with pytest.raises(WindowTooWide):
        await site.slurm.list_history(7 * 86400)
    await site.slurm.list_history(7 * 86400, until=6 * 86400 + 60)


async def test_a_controller_that_times_out(own, site):
    job_id = own.sbatch("alpha", "true", "--hold")
    changes = (partial(site.slurm.change, Change(verb), [job_id]) for verb in (Verb.HOLD, Verb.CANCEL))
    with own.controller_frozen("alpha"):
        for ask in (site.slurm.list_jobs, partial(site.slurm.describe, job_id), *changes):
            with pytest.raises(Unreachable, match="Slurm on site is not answering"):
                await ask()
    assert (await site.slurm.list_jobs()).notes == ()


async def test_a_finished_job_that_the_queue_forgot_cannot_be_requeued(own, site):
    job_id = await site.submit("exit 1")
    own.wait_accounted("alpha", job_id, "FAILED")
    own.wait_forgotten("alpha", job_id)
    assert "must be submitted again" in (await site.act(Change(Verb.REQUEUE), job_id))[0]


async def test_accounting_that_is_down_and_then_late(own, site):
    job_id = await site.submit("until [ -e go ]; do sleep 0.1; done; exit 4")
    own.wait_accounted("alpha", job_id, "RUNNING")
    with own.accounting_down():
        with pytest.raises(Unreachable, match="Accounting on site is not answering") as error:
            await site.slurm.list_history(60)
        assert not isinstance(error.value, NoHistory | WindowTooWide)
        live = await site.slurm.describe(job_id)
        assert (live.jobs[0].state, live.notes) == (State.RUNNING, (error.value.title,))
        (site.folder / "go").touch()
        own.wait_forgotten("alpha", job_id)
        with pytest.raises(Unreachable):
            await site.slurm.describe(job_id)
    assert (await site.job(job_id)).state in (State.UNKNOWN, State.FAILED)
    ask = partial(site.slurm.look_up_history, [job_id])
    assert (await once_listed(ask, job_id, lambda job: job.has_ended)).exit_code == 4
