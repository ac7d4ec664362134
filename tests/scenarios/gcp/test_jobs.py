"""Jobs on Google Cloud: their states and reasons, what cannot be done to them, and a service that falters."""

import asyncio

import pytest

from slurmtui.errors import ConnectionLost, NotAnswering
from slurmtui.model.job import State
from slurmtui.model.submission import Submission
from tests.sandbox import wait_until
from tests.sandbox.gcp import BUCKET, EMPTY, LOST, PROJECT
from tests.sandbox.gcp_http import Status
from tests.support.driver import eventually
from tests.support.notifications import watching

pytestmark = pytest.mark.long

LIST = "laptop GET /v1/.*/jobs$"
COUNTING = "n=$(cat n 2>/dev/null); echo $((n += 1)) >n; echo run $n; "


def until_stored(cloud, ending, content):
    def is_there():
        return any(name.endswith(ending) and content in data for name, data in cloud.storage.files().items())

    wait_until(is_there, what=f"{content} in {ending}")


def test_a_lack_of_quota_and_a_missing_gpu_are_explained(cloud, cloud_user):
    cloud.batch.used_up_quota = "NVIDIA_L4_GPUS"
    waits = cloud_user.submit("true", resources={"gpus": 1})
    why = "over quota: NVIDIA_L4_GPUS allows 0"
    wait_until(lambda: why in cloud_user.run("jobs").stdout)
    assert "CODE_GCE_QUOTA_EXCEEDED" in cloud_user.run("info", f"cloud:{waits}").stdout
    cloud.batch.used_up_quota, cloud.batch.missing_gpus = None, {"nvidia-tesla-t4"}
    assert cloud_user.until_state(waits, "COMPLETED")["exit_code"] == 0

    fails = cloud_user.submit("true", resources={"gpu_type": "T4", "array": "0-3"})
    assert cloud_user.run("wait", f"cloud:{fails}", code=1)
    (row,) = (job for job in cloud_user.json("jobs") if job["id"] == f"{fails}_[0-3]")
    assert (row["state"], row["explanation"]) == ("FAILED", "the region has no nvidia-tesla-t4")


def test_a_spot_task_goes_on_from_its_files_after_a_preemption_until_its_restarts_run_out(cloud, cloud_user):
    job_id = cloud_user.submit(f"{COUNTING}sleep 600", resources={"spot": True, "max_restarts": 1})
    for run in (1, 2):
        until_stored(cloud, "/n", b"%d" % run)
        until_stored(cloud, ".out", b"run %d" % run)
        assert cloud_user.until_state(job_id, "RUNNING")["restarts"] == run - 1
        cloud.batch.preempt(job_id)
    info = cloud_user.until_state(job_id, "FAILED")
    assert info["explanation"] == "its Spot VM was preempted, with no restart left"
    assert [attempt["state"] for attempt in info["attempts"]] == ["FAILED", "FAILED"]
    assert cloud_user.run("info", f"cloud:{job_id}").stdout.count("Preempted, ") == 2
    log = cloud_user.run("logs", f"cloud:{job_id}").stdout
    assert log == "run 1\nslurmtui: restart 1, on a new VM after a preemption\nrun 2\n"
    assert [job["id"] for job in cloud_user.json("jobs")] == [job_id]


def test_a_failure_or_a_time_limit_never_restarts_and_what_was_written_is_kept(cloud, cloud_user):
    failing = cloud_user.submit(
        f"{COUNTING}echo 'KeyError: lr' >/dev/stderr; exit 3", resources={"spot": True}
    )
    slow = cloud_user.submit(f"{COUNTING}sleep 600", resources={"spot": True, "time": "6s"})
    info = cloud_user.until_state(failing, "FAILED")
    assert (info["exit_code"], info["explanation"], info["restarts"]) == (3, "KeyError: lr", 0)
    assert cloud_user.run("logs", f"cloud:{failing}").stdout == "run 1\nKeyError: lr\n"
    info = cloud_user.until_state(slow, "TIMEOUT")
    assert info["explanation"] == "hit its time limit of 0:06"
    assert cloud.storage.files(info["workdir"]) == {"": b"", "n": b"1\n", f"{slow}.out": b"run 1\n"}


def test_what_batch_cannot_do_is_refused_and_stops_nothing(cloud, cloud_user):
    array = cloud_user.submit("sleep 600", resources={"array": "1-3%2"})
    cloud_user.until_state(f"{array}_2", "RUNNING")
    ref = f"cloud:{array}"
    for arguments, words in (
        (("cancel", f"{ref}_1", "--yes"), "Batch cannot cancel one task"),
        (("cancel", f"{ref}_[1-2]", "--yes"), "Batch cannot cancel one task"),
        (("hold", ref), "cloud cannot hold a job"),
        (("signal", "TERM", ref, "--yes"), "cloud cannot signal a job"),
        (("shell", f"{ref}_1", "--", "true"), "cannot connect to a running job"),
    ):
        result = cloud_user.run(*arguments, code=1)
        assert words in result.stdout + result.stderr
    assert cloud.count("cancel") == 0
    assert "cancelled" in cloud_user.run("cancel", ref, "--yes").stdout
    assert [job["state"] for job in cloud_user.json("jobs")] == ["CANCELLED"] * 3
    cloud_user.configure(cloud=cloud.settings | {"read_only": True})
    assert "read-only" in cloud_user.run("put", "cloud:/a", cloud_user.config, code=1).stderr


async def test_a_faltering_service_changes_no_job_and_a_poll_costs_little(cloud, cloud_user, set_timings):
    async with cloud_user.workspace() as workspace:
        scheduler = workspace.cluster("cloud").scheduler

        async def submit(tag, command):
            sent = Submission(script=b"#!/bin/sh\n" + command, file_name="a", workdir=f"/{tag}", tag=tag)
            return (await scheduler.submit(sent)).job_id

        async def states():
            return {job.id: job.state for job in (await scheduler.list_jobs()).jobs}

        expected = {await submit("oldest", b"sleep 600"): State.RUNNING}
        expected |= {await submit(f"t{number}", b"true"): State.COMPLETED for number in range(7)}
        statuses = [job.message.status for job in cloud.batch.jobs.values()]
        await eventually(lambda: [each.state.name for each in statuses] == ["RUNNING", *["SUCCEEDED"] * 7])
        assert await states() == expected
        before = cloud.count("laptop")
        assert await states() == expected
        # The newest page, and the running job with its tasks.
        assert cloud.count("laptop") - before == 3
        for fault in (429, 503, LOST, EMPTY):
            cloud.inject(LIST, fault)
            cloud.inject("laptop GET .*/tasks", fault)
            assert await states() == expected
            assert cloud.clear_faults() == 0
        cloud.batch.lists_tasks = False
        with pytest.raises(NotAnswering):
            await states()
        cloud.inject(LIST, *[503] * 100)
        with pytest.raises(ConnectionLost, match="answered 503"):
            await states()


def test_an_expired_login_names_its_cure_and_only_the_owners_jobs_are_listed(cloud, cloud_user):
    theirs = cloud_user.configure(cloud=cloud.settings | {"owner": "kim"}).submit("true")
    cloud_user.configure(cloud=cloud.settings)
    cloud.inject(LIST, 401, 401)
    assert "gcloud auth application-default login" in cloud_user.run("jobs", code=4).stderr
    cloud.clear_faults()
    assert cloud_user.until_state(theirs, "COMPLETED")["user"] == "kim"
    assert cloud_user.json("jobs") == []


def test_doctor_gives_the_command_that_cures_each_step(cloud, cloud_user):
    def fails(step, code, **settings):
        result = cloud_user.configure(cloud=cloud.settings | settings).run("doctor", code=code)
        assert f"✗ {step}" in result.stdout
        return result.stderr

    steps = [line.split()[:2] for line in cloud_user.run("doctor").stdout.splitlines()[1:]]
    assert steps == [["✓", step] for step in ("config", "login", "project", "API", "region", "bucket")]
    cloud.inject(LIST, 401)
    assert "gcloud auth application-default login" in fails("login", 4)
    assert "gcloud projects list" in fails("project", 4, project="other-project")
    cloud.inject(LIST, Status(403, "Batch API has not been used in project 123456", "SERVICE_DISABLED"))
    assert "gcloud services enable batch.googleapis.com" in (said := fails("API", 4)) and PROJECT in said
    assert "gcloud compute regions list" in fails("region", 4, region="mars-north1")
    assert "gcloud storage buckets create gs://other" in fails("bucket", 1, bucket="other")
    cloud.storage.settings["softDeletePolicy"] = {"retentionDurationSeconds": "604800"}
    assert "--clear-soft-delete" in cloud_user.configure(cloud=cloud.settings).run("doctor").stdout
    cloud.storage.rights.remove("storage.objects.create")
    assert f"add-iam-policy-binding gs://{BUCKET}" in fails("bucket", 1)
    assert cloud.count("POST|PUT|DELETE") == 0


async def test_an_end_is_announced_once_and_a_restart_is_no_end(cloud, cloud_user):
    async with watching(cloud_user.workspace()) as watch:
        command = f"{COUNTING}[ $n = 2 ] || sleep 600"
        job_id = await asyncio.to_thread(cloud_user.submit, command, resources={"spot": True})
        await eventually(lambda: any(name.endswith("/n") for name in cloud.storage.files()))
        await watch.polls()
        cloud.batch.preempt(job_id)
        await watch.expect(f"cloud:{job_id}")
        await watch.polls(2)
    assert len(watch.titles) == 1 and "fail" not in watch.titles[0]
