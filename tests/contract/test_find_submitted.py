"""Finding out later what became of a submit that was interrupted, on each scheduler for real."""

import secrets
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from slurmtui.errors import SlurmtuiError, Uncertain
from slurmtui.model.job import State
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.remote.command import Command, script
from tests.support.site import kinds, open_site

ANSWERS = 'cd "${XDG_STATE_HOME:-$HOME/.local/state}/slurmtui/submits-1"'


# Google Cloud has no host to keep answers on. tests/scenarios/gcp/test_submitting.py tries its own way.
@pytest.fixture(params=kinds(slow=["slurm"], without=["gridengine over ssh", "gcp"]))
async def site(request, tmp_path):
    async with open_site(request.param, request, tmp_path) as site:
        await site.cluster.connect()
        yield site


def submission_for(site, command, **resources):
    tag = secrets.token_hex(8)
    spec = JobSpec(name=f"t{tag}", command=command, resources=Resources(**resources))
    text = site.cluster.scheduler.render(spec)
    return Submission(script=text, file_name="job.sh", workdir=str(site.folder), tag=tag)


@asynccontextmanager
async def later(site):
    """The scheduler as the next command has it."""
    async with site.laptop.workspace() as workspace:
        cluster = workspace.cluster("site")
        await cluster.connect()
        yield cluster.scheduler


async def spoil_answer(site, submission, how):
    result = await site.cluster.host.run(Command(script("spoil", f"{ANSWERS} && {how}", submission.tag)))
    assert result.status == 0, result


async def test_a_job_is_found_by_its_answer_or_its_tag_and_every_record_has_the_tag(site):
    submission = submission_for(site, "until [ -e go ]; do sleep 0.1; done", array="1-3%1")
    job_id = (await site.cluster.scheduler.submit(submission)).job_id
    site.submitted.append(job_id)
    await site.until(f"{job_id}_1", State.RUNNING)
    async with later(site) as scheduler:
        assert (await scheduler.find_submitted(submission, 1)).job_id == job_id
        assert {job.tag for job in (await scheduler.describe(job_id)).jobs} == {submission.tag}
    (site.folder / "go").touch()
    await site.until(job_id, State.COMPLETED, timeout=60)
    for how in ('true >"$1/out"; true >"$1/status"', 'rm -r "$1"'):
        await spoil_answer(site, submission, how)
        async with later(site) as scheduler:
            assert (await scheduler.find_submitted(submission, 60)).job_id == job_id
            assert [job.tag for job in (await scheduler.describe(job_id)).jobs] == [submission.tag] * 3


async def test_a_submit_that_had_not_arrived_makes_no_job_afterwards(site):
    submission = submission_for(site, "true")
    async with later(site) as scheduler:
        assert await scheduler.find_submitted(submission, 1) is None
        with pytest.raises(SlurmtuiError):
            await site.cluster.scheduler.submit(submission)
        assert await scheduler.find_submitted(submission, 2) is None
    assert submission.tag not in {job.tag for job in (await site.listed()).values()}


async def test_a_refused_submit_made_no_job_and_one_that_has_not_ended_is_uncertain(site):
    submission = submission_for(site, "true")
    await site.cluster.scheduler.find_submitted(submission, 1)
    await spoil_answer(site, submission, 'echo 1 >"$1/status"; echo denied >"$1/errors"')
    async with later(site) as scheduler:
        assert await scheduler.find_submitted(submission, 1) is None
        unfinished = replace(submission, tag=f"{submission.tag}-2")
        await spoil_answer(site, unfinished, 'mkdir "$1"')
        with pytest.raises(Uncertain):
            await scheduler.find_submitted(unfinished, 1)
