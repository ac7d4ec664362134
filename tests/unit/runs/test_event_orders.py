"""Orders of events that are hard to bring about on a real Slurm."""

import asyncio

import pytest
from msgspec.structs import replace

from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.run_record import shared_part
from slurmtui.services.jobs.actions import Effect, act
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.runs.pull import claim_pending_pulls
from slurmtui.services.submit.job_source import spec_from_file
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.rerun import prepare_rerun
from slurmtui.services.submit.submitter import Submitter
from tests.support.simulated_site import simulate
from tests.support.simulated_slurm import MIN_JOB_AGE


async def submit(site, *, failed_of=None, array="0", **results):
    async def work(workspace, cluster):
        if failed_of:
            again = await prepare_rerun(await describe(cluster, str(failed_of.id)))
            request = PlanRequest(origin=again.origin(only_failed=True, more=False))
        else:
            path = site.job_file(resources={"array": array}, results={"pull": ["{out}"], **results})
            request = PlanRequest(spec=await spec_from_file(path))
        submitter = Submitter([cluster], request, str(site.laptop.downloads))
        await submitter.submit()
        await submitter.close()

    await site.command("submit", work)
    return site.slurm.arrays[-1]


def run_a_task(site, array, ending):
    (waiting,) = (each for each in site.slurm.startable if each.array is array)
    site.finish(site.slurm.start(waiting), ending, str(array.id))


async def pull(site):
    """Returns the lines that are then on the laptop, without those of displaced attempts."""

    async def work(workspace, cluster):
        for each in await claim_pending_pulls(workspace):
            await each.step()
            each.release()

    await site.command("pull", work)
    return sorted(text.strip() for path, text in site.pulled.items() if "earlier" not in path.parts)


def test_a_rerun_that_leaves_an_empty_folder_hides_no_earlier_result(tmp_path):
    async def story(site):
        site.slurm.set_accounting(up=False)
        first = await submit(site)
        run_a_task(site, first, "completes")
        await asyncio.sleep(MIN_JOB_AGE + 1)
        run_a_task(site, await submit(site, failed_of=first), "fails at once")
        assert await pull(site) == [f"loss of {first.id}", f"weights of {first.id}"]

    simulate(story, tmp_path)


@pytest.mark.parametrize("pulled_between", [False, True])
def test_a_rerun_is_pulled_when_a_later_one_was_cancelled(tmp_path, pulled_between):
    async def story(site):
        first = await submit(site)
        run_a_task(site, first, "fails late")
        assert await pull(site) == [f"loss of {first.id}"]
        second, third = await submit(site, failed_of=first), await submit(site, failed_of=first)
        site.slurm.cancel(str(third.id))
        if pulled_between:
            await pull(site)
        run_a_task(site, second, "completes")
        assert await pull(site) == [f"loss of {second.id}", f"weights of {second.id}"]

    simulate(story, tmp_path)


def test_an_earlier_try_that_ends_last_does_not_replace_its_rerun(tmp_path):
    async def story(site):
        first = await submit(site)
        run_a_task(site, first, "fails late")
        second, third = await submit(site, failed_of=first), await submit(site, failed_of=first)
        run_a_task(site, third, "completes")
        await pull(site)
        run_a_task(site, second, "completes")
        assert await pull(site) == [f"loss of {third.id}", f"weights of {third.id}"]

    simulate(story, tmp_path)


def test_a_waiting_task_is_known_to_be_cancelled_while_accounting_is_down(tmp_path):
    async def story(site):
        site.slurm.set_accounting(up=False)
        array = await submit(site, array="0-1")
        seen = []

        async def work(workspace, cluster):
            task = f"{array.id}_1"
            (outcome,) = await act(cluster, Change(Verb.CANCEL), [(await describe(cluster, task)).summary])
            run_a_task(site, array, "completes")
            seen.extend([outcome.effect, (await describe(cluster, str(array.id))).summary.state])

        await site.command("cancel", work)
        assert seen == [Effect.DONE, State.CANCELLED]

    simulate(story, tmp_path)


def test_a_folder_in_which_another_machine_reran_a_task_is_not_cleaned_up(tmp_path):
    async def story(site):
        run_a_task(site, await submit(site, clean_up=True), "completes")
        notes = []

        async def work(workspace, cluster):
            (each,) = await claim_pending_pulls(workspace)
            rerun = replace(shared_part(each.parts[0], is_here=True), tag="far-0", submit="far", job_id="99")
            await workspace.runs.save(replace(rerun, cluster="alpha", **cluster.runs.address._asdict()))
            await each.step()
            notes.extend(each.report.notes)

        await site.command("pull", work)
        assert "alpha:99 was submitted from another machine" in notes[0]
        assert list(site.home.rglob("train.py"))

    simulate(story, tmp_path)
