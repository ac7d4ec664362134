"""What the two views of real Slurm say, whatever the jobs and the user's environment are like."""

import re
import time
from functools import partial

import pytest
from msgspec.structs import replace

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.log_file import LogFile
from slurmtui.schedulers.base import NoHistory
from tests.integration.slurm.rig import by_id, connected, once_listed, requests, wrapped
from tests.sandbox import slurm_release, slurm_version
from tests.sandbox.cluster import overridden

ODD = "\na|b, 'c' %j é\t\x1b[31m\udcff\n"


async def in_history(site, job_id):
    return await once_listed(partial(site.slurm.list_history, 600), job_id, lambda job: job.has_ended)


async def test_any_bytes_in_names_comments_and_paths(sandbox, site):
    folder = sandbox.folder(ODD)
    names = [ODD, "None", "x" * 300]
    ids = [sandbox.sbatch("alpha", "echo hi", "-J", name, f"--comment={ODD}", cwd=folder) for name in names]
    for job_id, name in zip(ids, names, strict=True):
        live = await once_listed(site.slurm.list_jobs, job_id, lambda job: job.has_ended)
        assert (live.name, live.workdir) == (name, str(folder))
        assert live.stdout == f"{folder}/slurm-{job_id}.out"
        assert await site.log(job_id) == "hi\n"
    past = await in_history(site, ids[0])
    # The database itself replaces what is not UTF-8.
    assert (past.name, past.workdir) == tuple(text.replace("\udcff", "?") for text in (ODD, str(folder)))


async def test_every_form_of_id(sandbox, site):
    scattered = ",".join(str(n * n) for n in range(2, 300))
    forms = {"1-100%5": 100, "1,3,7-9": 5, "1-99:2": 50, "1%1": 1, scattered: 298, "0-100000": 100001}
    arrays = {sandbox.sbatch("alpha", "true", "--hold", f"--array={form}"): form for form in forms}
    listed = by_id(await site.slurm.list_jobs())
    for array, form in arrays.items():
        job = listed[f"{array}_[{form}]"]
        assert (job.task_count, job.held, job.stdout_pattern) == (forms[form], True, "slurm-%A_%a.out")
    ids = [f"{array}_[{form}]" for array, form in arrays.items()]
    assert await site.act(Change(Verb.CANCEL), *ids) == ["cancelled"] * len(ids)
    assert sandbox.clusters["alpha"].live_jobs() == []


@pytest.mark.long
async def test_a_long_list_of_tasks_in_accounting(sandbox, site):
    scattered = ",".join(str(n * n) for n in range(2, 300))
    array = sandbox.sbatch("alpha", "true", "--hold", f"--array={scattered}")
    sandbox.run("alpha", "scancel", array)
    sandbox.wait_accounted("alpha", array, "CANCELLED")
    listing = await site.slurm.look_up_history([array])
    # Before 20.11.8 sacct cuts the id, so that nobody can tell which tasks it stands for.
    if re.match(r"20\.11\.[0-7]$", slurm_version()):
        assert (listing.jobs, listing.notes) == ([], ("1 record from sacct could not be read",))
    else:
        assert by_id(listing).keys() == {f"{array}_[{scattered}]"}


@pytest.mark.long
async def test_why_jobs_wait_and_the_placeholders_for_no_time(sandbox, site):
    submit = partial(sandbox.sbatch, "alpha", "true")
    held, by_admin = submit("--hold"), submit("--begin=now+1day")
    sandbox.clusters["alpha"].admin("scontrol", "hold", by_admin)
    expected = {
        held: ("held by you", True),
        by_admin: ("held by an administrator", True),
        submit(f"--dependency=afterok:{held}"): ("waiting for another job", False),
        submit("--begin=now+1day"): ("waiting for its begin time", False),
        submit("--time=UNLIMITED"): ("will never start: asks for more time than its partition allows", False),
    }
    for job_id, (note, is_held) in expected.items():
        job = await once_listed(site.slurm.list_jobs, job_id, lambda job, note=note: job.note == note)
        assert (job.state, job.held) == (State.PENDING, is_held)
        assert (job.start, job.end, job.exit_code, job.node_list) == (None, None, None, None)
    assert job.time_limit is None


@pytest.mark.long
async def test_a_requeued_job_is_one_job_that_waits_again(sandbox, site):
    job_id = await site.submit("sleep 600")
    await site.until(job_id, State.RUNNING)
    sandbox.run("alpha", "scontrol", "requeuehold", job_id)
    job = await site.until(job_id, State.PENDING)
    assert (job.held, job.start, job.end, job.note) == (True, None, None, "requeued and held")
    assert (await site.listed())[job_id].state is State.PENDING
    assert await site.act(Change(Verb.RELEASE), job_id) == ["released"]


@pytest.mark.long
async def test_the_queue_knows_high_exit_codes_better_than_accounting(site):
    ids = {code: await site.submit(f"exit {code}") for code in (137, 128)}
    accounted = [137, 128] if slurm_release() >= (25, 11) else [9, None]
    assert [(await in_history(site, job_id)).exit_code for job_id in ids.values()] == accounted
    assert [(await site.job(job_id)).exit_code for job_id in ids.values()] == [137, 128]


@pytest.mark.long
async def test_a_groups_patterns_find_the_log_of_a_task_that_only_accounting_saw(site):
    array = await site.submit("echo out", "--array=1-2", "--hold", "-o", "%x-%3a-%j", "-e", "err")
    group = by_id(await site.slurm.list_jobs())[f"{array}_[1-2]"]
    assert (group.stdout_pattern, group.stdout) == (f"{site.folder}/%x-%3a-%j", None)
    await site.slurm.change(Change(Verb.RELEASE), [array])
    task = replace(
        await in_history(site, f"{array}_1"),
        stdout_pattern=group.stdout_pattern,
        stderr_pattern=group.stderr_pattern,
    )
    log = site.folder / f"job.sh-001-{task.raw_id}"
    assert await site.slurm.locate_log(task) == [LogFile(str(log))]
    assert await site.slurm.locate_log(task, stderr=True) == [LogFile(f"{site.folder}/err")]
    assert log.read_text() == "out\n"


async def test_a_hidden_partition(sandbox, site):
    admin = sandbox.clusters["alpha"].admin
    admin("scontrol", "create", "PartitionName=secret", "Nodes=ALL", "Hidden=YES")
    try:
        job_id = sandbox.sbatch("alpha", "true", "--hold", "--partition=secret")
        assert job_id not in sandbox.run("alpha", "squeue", "-h", "-o", "%i").split()
        assert by_id(await site.slurm.list_jobs())[job_id].partition == "secret"
    finally:
        sandbox.cancel_all()
        admin("scontrol", "delete", "PartitionName=secret")


@pytest.mark.long
async def test_the_users_variables_and_time_zone_change_nothing(sandbox, tmp_path):
    variables = (
        "SQUEUE_STATES=S SQUEUE_PARTITION=gpu SQUEUE_USERS=root SQUEUE_NAMES=x SQUEUE_ARRAY=1"
        " SQUEUE_FORMAT=%i SQUEUE_FORMAT2=name SQUEUE_ACCOUNT=x SQUEUE_QOS=x SACCT_FORMAT=jobid"
        " SCANCEL_INTERACTIVE=true SCANCEL_STATE=RUNNING SCANCEL_PARTITION=gpu SCANCEL_BATCH=true"
        " SCONTROL_FEDERATION=1 SLURM_TIME_FORMAT=relative SLURM_BITSTR_LEN=1 SLURM_CLUSTERS= TZ=Pacific/Apia"
    )
    began = int(time.time())
    done, array = (
        sandbox.sbatch("alpha", "true"),
        sandbox.sbatch("alpha", "true", "--hold", "--array=1,3,7-9"),
    )
    async with connected(sandbox, tmp_path, setup=f"export {variables}") as site:
        assert began <= by_id(await site.slurm.list_jobs())[f"{array}_[1,3,7-9]"].submit <= time.time()
        past = await in_history(site, done)
        assert began <= past.submit <= past.start <= past.end <= time.time()
        assert done not in by_id(await site.slurm.list_history(7200, until=3600))
        assert await site.act(Change(Verb.SET_TIME_LIMIT, time_limit=60), array) == [
            "now has a time limit of 1:00"
        ]
        assert await site.cancel(array) == "cancelled"


@pytest.mark.long
async def test_slurm_clusters_takes_every_command_to_that_cluster(sandbox, tmp_path):
    job_id = sandbox.align_ids()
    sandbox.sbatch("alpha", "sleep 600", "--job-name=here")
    sandbox.sbatch("beta", "sleep 600", "--job-name=there")
    async with connected(sandbox, tmp_path, setup="export SLURM_CLUSTERS=beta") as site:
        assert (await site.until(job_id, State.RUNNING)).name == "there"
        assert await site.cancel(job_id) == "cancelled"
        assert (await in_history(site, job_id)).name == "there"
    assert sandbox.state("alpha", job_id) == "RUNNING"


async def test_with_several_in_slurm_clusters_one_id_still_means_one_job(sandbox, tmp_path):
    job_id = sandbox.align_ids()
    for cluster in sandbox.clusters:
        sandbox.sbatch(cluster, "true", "--hold")
    async with connected(sandbox, tmp_path, setup="export SLURM_CLUSTERS=alpha,beta") as site:
        assert "names several clusters" in (await site.slurm.list_jobs()).notes[0]
        assert await site.cancel(job_id) == "cancelled"
    assert [sandbox.state(cluster, job_id) for cluster in ("alpha", "beta")] == ["CANCELLED", "PENDING"]


async def test_accounting_that_is_off(sandbox, tmp_path):
    text = overridden(
        sandbox.clusters["alpha"].conf.read_text(), "AccountingStorageType=accounting_storage/none\n"
    )
    text = "\n".join(
        line for line in text.splitlines() if "StorageTRES" not in line and "StoreFlags" not in line
    )
    conf = sandbox.user.write(sandbox.folder("conf") / "slurm.conf", text)
    job_id = sandbox.sbatch("alpha", "true", "--hold")
    async with connected(sandbox, tmp_path, setup=f"export SLURM_CONF={conf}") as site:
        with pytest.raises(NoHistory):
            await site.slurm.list_history(60)
        assert await site.cancel(job_id) == "cancelled"


@pytest.mark.parametrize(
    ("tool", "stderr_text"), [("sacct", "sacct: error: lost"), ("squeue", "squeue: error: Invalid user: ada")]
)
async def test_a_failure_that_exits_0_is_not_an_empty_list(sandbox, tmp_path, tool, stderr_text):
    async with connected(sandbox, tmp_path, setup=wrapped(sandbox, tool, f"echo {stderr_text} >&2")) as site:
        with pytest.raises(Unreachable, match="not answering"):
            await (site.slurm.list_history(60) if tool == "sacct" else site.slurm.list_jobs())


async def test_an_unreadable_record_costs_only_itself(sandbox, tmp_path):
    good, bad = (sandbox.sbatch("alpha", "true", "--hold") for _ in range(2))
    setup = wrapped(sandbox, "squeue", f'echo Welcome; $real "$@" | sed "s/^{bad}~/what~/"')
    async with connected(sandbox, tmp_path, setup=setup) as site:
        listing = await site.slurm.list_jobs()
    assert [job.id for job in listing.jobs if job.active] == [good]
    assert listing.notes == ("1 record from squeue could not be read",)


async def test_a_poll_is_one_command_and_two_requests_and_history_none(sandbox, site):
    await site.slurm.list_jobs()
    assert not [text for text in site.commands() if "sacct" in text]

    async def requests_of_a_poll():
        before = requests(sandbox)
        await site.slurm.list_jobs()
        for _ in range(2):
            await site.slurm.list_history(60)
        return requests(sandbox) - before

    # sdiag counts every client's requests. What two polls have in common is ours.
    made = await requests_of_a_poll() & await requests_of_a_poll()
    assert made == {"REQUEST_JOB_USER_INFO": 1, "REQUEST_PARTITION_INFO": 1}
    assert site.commands().count("sacct --helpformat") == 1
