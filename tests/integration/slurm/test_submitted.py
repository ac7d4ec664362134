"""What Slurm still tells of how a job was submitted: its tag, its tasks, and whether it was made at all."""

import time
from contextlib import nullcontext
from functools import partial

import pytest
from msgspec.structs import replace

from slurmtui.errors import Uncertain
from slurmtui.model.job import State
from slurmtui.model.submission import Submission
from slurmtui.schedulers import submit_once
from slurmtui.schedulers.base import HistoryDown
from slurmtui.schedulers.slurm import sbatch
from slurmtui.services.submit.request import new_tag
from tests.integration.slurm.rig import by_id, connected, once_listed, wrapped
from tests.sandbox import slurm_release
from tests.sandbox.waiting import wait_until

NO_ACCOUNTING = "echo 'sacct: error: Problem talking to the database' >&2; exit 1"


def has_submit_line():
    return slurm_release() >= (21, 8)


def submission(site, *options):
    return Submission(
        script=b"#!/bin/sh\ntrue\n",
        file_name="job.sh",
        workdir=str(site.folder),
        native_options=options,
        tag=f"{new_tag()}-0000",
    )


async def test_a_tag_is_read_from_the_queue_and_from_accounting(sandbox, site):
    ours = [submission(site), submission(site, "--comment=mine")]
    tags = {(await site.slurm.submit(each)).job_id: each.tag for each in ours}
    script = sandbox.user.write(sandbox.folder(f"code-{new_tag()}") / "job.sh", "#!/bin/sh\ntrue\n")
    plain, commented = (
        sandbox.run("alpha", "sbatch", "--parsable", *each, script).strip().partition(";")[0]
        for each in ((), ("--comment=mine",))
    )
    listed = by_id(await site.slurm.list_jobs())
    in_queue = tags | {plain: "", commented: None}
    assert {each: listed[each].tag for each in in_queue} == in_queue
    assert listed[plain].restarts == 0
    for job_id, tag in in_queue.items():
        past = await once_listed(partial(site.slurm.look_up_history, [job_id]), job_id)
        assert (past.tag, await site.slurm.tag_of(past)) == (None, (tag or "") if has_submit_line() else None)
    assert await site.slurm.tag_of(replace(past, submit=past.submit - 100)) is None
    assert await site.slurm.keeps_ended_for() == sandbox.min_job_age


async def test_the_tasks_of_an_array_are_read_from_its_command_or_its_script(sandbox, site, tmp_path):
    script = sandbox.user.write(site.folder / "run", "#!/bin/sh\n#SBATCH -a 0-8:2%1\nsleep 60\n")
    wait_until(lambda: time.time() > script.stat().st_ctime + 1.1)
    in_script, on_line = (
        sandbox.run("alpha", "sbatch", "--parsable", *each, cwd=site.folder).strip().partition(";")[0]
        for each in (("run", "-a", "0"), ("--array=11,13-15%1", "run"))
    )
    records = {}
    from_line = "11,13-15" if has_submit_line() else None
    for array, first, tasks in ((in_script, 0, "0-8:2"), (on_line, 11, from_line)):
        sandbox.wait_accounted("alpha", f"{array}_{first}", "RUNNING")
        listing = await site.slurm.describe(array)
        answers = [await site.slurm.submitted_tasks([job]) for job in listing.jobs]
        assert [(each.indexes.get(array), each.unanswered) for each in answers] == [(tasks, set())] * 2
        assert not listing.partial
        records[array] = listing.jobs[0]

    async with connected(sandbox, tmp_path, setup=wrapped(sandbox, "sacct", NO_ACCOUNTING)) as down:
        assert (await down.slurm.describe(in_script, f"{on_line}_11")).partial == {in_script, on_line}
        answer = await down.slurm.submitted_tasks(list(records.values()))
        assert (answer.indexes, answer.unanswered) == ({in_script: "0-8:2"}, {in_script, on_line})
        forgotten = replace(records[in_script], id="999999_2")
        assert (await down.slurm.submitted_tasks([forgotten])).indexes == {"999999": "0-8:2"}
        old = replace(forgotten, id="999998_2", state=State.COMPLETED, end=int(time.time()) - 86400)
        assert (await down.slurm.submitted_tasks([old])).indexes == {"999998": "0-8:2"}
        assert "read-queued-script 999998" not in down.commands()
        script.touch()
        assert not (await down.slurm.submitted_tasks([forgotten])).indexes


async def test_an_interrupted_submit_is_finished_or_shut_out(sandbox, site):
    host = site.cluster.host
    held = submission(site, "--output=logs/%j/out")
    await submit_once.run_once(host, held.tag, held.file_name, sbatch.command(held, "--hold"))
    submitted = await site.slurm.find_submitted(held, 5)
    sandbox.wait_for("alpha", submitted.job_id, "COMPLETED")
    assert (site.folder / "logs" / submitted.job_id / "out").exists()
    assert await site.slurm.find_submitted(held, 5) == submitted and not submitted.warnings

    unrecorded = submission(site)
    made = await host.run(submit_once.with_input_file(unrecorded.tag, "job.sh", sbatch.command(unrecorded)))
    assert (await site.slurm.find_submitted(unrecorded, 5)).job_id == sbatch.parse(made, "site").job_id

    refused, late = submission(site, "--partition=none"), submission(site)
    await submit_once.run_once(host, refused.tag, refused.file_name, sbatch.command(refused))
    assert await site.slurm.find_submitted(refused, 5000) is None
    # With no submit lines to search, only the queue shows that there is no such job, and not for long.
    with nullcontext() if has_submit_line() else pytest.raises(Uncertain):
        assert await site.slurm.find_submitted(late, 5000) is None
    await submit_once.run_once(host, late.tag, late.file_name, sbatch.command(late))
    assert late.tag not in {job.tag for job in (await site.slurm.list_jobs()).jobs}


async def test_without_accounting_only_a_recent_submit_is_known_to_have_made_no_job(sandbox, tmp_path):
    async with connected(sandbox, tmp_path, setup=wrapped(sandbox, "sacct", NO_ACCOUNTING)) as site:
        assert await site.slurm.find_submitted(submission(site), 0) is None
        with pytest.raises(Uncertain):
            await site.slurm.find_submitted(submission(site), sandbox.min_job_age + 1)
        with pytest.raises(HistoryDown):
            await site.slurm.describe("999999")
