"""Which attempt at a task counts, on a simulated Slurm."""

import asyncio

import pytest

from slurmtui.model.job import State
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.runs.attempts import find_attempts, find_latest
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.rerun import prepare_rerun
from slurmtui.services.submit.rerun_failed import prepare_failed
from slurmtui.services.submit.submitter import Submitter
from tests.support.simulated_site import simulate
from tests.support.simulated_slurm import MIN_JOB_AGE
from tests.unit.runs.test_event_orders import pull, run_a_task, submit


async def ask(site, question, job_id):
    answers = []

    async def work(workspace, cluster):
        answers.append(await question(workspace, await describe(cluster, str(job_id))))

    await site.command(f"{question.__name__} {job_id}", work)
    return answers[0] if answers else site.steps[-1]


async def rerun(site, job_id, *, failed=True, options=()):
    """Returns the arrays that it made."""
    before = len(site.slurm.arrays)

    async def send(workspace, named):
        again = await (prepare_failed(workspace, named) if failed else prepare_rerun(named))
        request = PlanRequest(origin=again.origin(only_failed=failed, more=False, options=options))
        submitter = Submitter([again.cluster], request, str(site.laptop.downloads))
        await submitter.submit()
        await submitter.close()

    await ask(site, send, job_id)
    return site.slurm.arrays[before:]


async def latest_ids(site, job_id):
    latest = await ask(site, find_latest, job_id)
    return sorted(record.id for job in latest.complete() for record in job.records)


def run_all(site, array, *endings):
    for ending in endings:
        run_a_task(site, array, ending)


def test_a_second_rerun_takes_only_what_failed_at_its_latest_attempt(tmp_path):
    async def story(site):
        first = await submit(site, array="0-4")
        run_all(site, first, "completes", "fails late", "fails late", "fails late")
        (second,) = await rerun(site, first.id)
        assert list(second.states) == [1, 2, 3]
        assert await rerun(site, first.id) == []
        assert "Nothing failed" in site.steps[-1]
        run_all(site, second, "completes", "fails late")
        run_all(site, first, "fails late")

        third, fourth = await rerun(site, second.id)
        assert (list(third.states), list(fourth.states)) == ([4], [2])
        for array in (second, third, fourth):
            run_all(site, array, "completes")
        expected = [f"{first.id}_0", f"{second.id}_1", f"{second.id}_3", f"{third.id}_4", f"{fourth.id}_2"]
        for array in (first, second, third, fourth):
            assert await latest_ids(site, array.id) == expected
        assert await latest_ids(site, f"{first.id}_2") == [f"{fourth.id}_2"]
        assert [(job.id, job.state) for job in await ask(site, find_attempts, f"{second.id}_2")] == [
            (f"{first.id}_2", State.FAILED),
            (f"{second.id}_2", State.FAILED),
            (f"{fourth.id}_2", State.COMPLETED),
        ]
        await pull(site)
        latest = {path: text for path, text in site.pulled.items() if "earlier" not in path.parts}
        assert {path.parent.name: text.split()[-1] for path, text in latest.items()} == {
            job_id[-1]: job_id[:-2] for job_id in expected
        }

    simulate(story, tmp_path)


def test_a_rerun_of_all_is_the_latest_attempt_and_keeps_the_earlier_results(tmp_path):
    async def story(site):
        first = await submit(site, array="0-1")
        run_all(site, first, "completes", "completes")
        (second,) = await rerun(site, first.id, failed=False)
        run_all(site, second, "completes", "fails late")
        await pull(site)
        (third,) = await rerun(site, first.id)
        run_all(site, third, "completes")
        assert await latest_ids(site, first.id) == [f"{second.id}_0", f"{third.id}_1"]
        await pull(site)
        folder = site.laptop.downloads / f"alpha-{second.id}"
        displaced = folder / "earlier" / folder.name / "1" / "loss.csv"
        assert displaced.read_text() == f"loss of {second.id}\n"
        displaced.unlink()
        losses = {path.parts[-3:-1]: text for path, text in site.pulled.items() if path.name == "loss.csv"}
        assert losses == {
            (f"alpha-{folder.id}", task): f"loss of {writer.id}\n"
            for folder, task, writer in [
                *((first, "0", first), (first, "1", first)),
                *((second, "0", second), (second, "1", third)),
            ]
        }

    simulate(story, tmp_path)


@pytest.mark.parametrize(("option", "joins"), [("--job-name=again", True), ("--export=ALL,LR=3", False)])
def test_other_inputs_make_a_new_run(tmp_path, option, joins):
    async def story(site):
        first = await submit(site)
        run_all(site, first, "fails late")
        (second,) = await rerun(site, first.id, options=[option])
        run_all(site, second, "completes")
        assert await latest_ids(site, first.id) == [f"{(second if joins else first).id}_0"]

    simulate(story, tmp_path)


def test_an_attempt_that_cannot_be_read_is_not_replaced_by_an_earlier_one(tmp_path):
    async def story(site):
        first = await submit(site, array="0-1")
        run_all(site, first, "fails late")
        (second,) = await rerun(site, first.id)
        site.slurm.set_accounting(up=False)
        run_all(site, second, "completes")
        await asyncio.sleep(MIN_JOB_AGE + 1)
        latest = await ask(site, find_latest, first.id)
        states = {record.id: record.state for job in latest.jobs for record in job.records}
        assert states.pop(f"{second.id}_0") is State.UNKNOWN
        assert list(states.values()) == [State.PENDING]

    simulate(story, tmp_path)
