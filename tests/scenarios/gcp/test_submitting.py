"""Submitting to Google Cloud: the question about money, the VM asked for, and one job for a submit."""

import asyncio
import random
import subprocess
import sys
import threading
import zipfile

import pytest
from msgspec.structs import replace

from slurmtui import Client, State
from slurmtui.errors import ActionFailed, SlurmtuiError, Uncertain, UsageError
from slurmtui.model.submission import Submission
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.submit.submitter import Submitter
from tests.sandbox import wait_until
from tests.sandbox.gcp import DROPPED, LOST
from tests.sandbox.gcp_batch import IMAGE
from tests.sandbox.gcp_http import Status
from tests.support import pools

CREATE = "laptop POST /v1/.*/jobs$"
SWEEP = {"max_running": 2, "parameters": {"seed": [0, 1, 2]}}


def test_nothing_is_sent_or_uploaded_until_the_cost_is_agreed_to(cloud, cloud_user):
    (cloud_user.folder / "code").mkdir()
    cloud_user.file("code/a.py", "")
    resources = {"gpus": 1, "time": "90m", "spot": True}
    file = cloud_user.job_file("echo {seed}", resources=resources, sweep=SWEEP, code={"path": "code"})
    cost = (
        "On cloud: Spot g2-standard-4 (4 CPUs, 16 GiB, 1 L4 GPU), 50 GB disk\n"
        "3 tasks, 2 at once, time limit 1:30:00, up to 3 restarts\n"
        "At most 18 VM-hours"
    )
    assert cost in (said := cloud_user.run("submit", file, code=2).stderr) and "Add --yes" in said
    assert cost in cloud_user.run("submit", file, "--dry-run").stderr
    with (
        Client(config=cloud_user.config) as client,
        pytest.raises(UsageError, match="allow_cost=True") as error,
    ):
        client.submit(file)
    assert cost in error.value.detail
    pool = pools.pool_file(cloud_user, "p", {"command": "true"}, cluster="cloud", drain="true")
    assert "A pool cannot run on cloud" in cloud_user.run("pool", pool, code=2).stderr
    assert cloud.count("POST|PUT") == 0

    assert cost in cloud_user.run("submit", file, "--yes").stderr
    (job,) = cloud.batch.jobs.values()
    (group,) = job.message.task_groups
    assert (group.task_count, group.parallelism, group.task_count_per_node) == (3, 2, 1)
    assert (job.spec.max_run_duration.total_seconds(), job.spec.max_retry_count) == (5400, 3)
    assert (job.policy.machine_type, job.policy.provisioning_model.name) == ("g2-standard-4", "SPOT")
    assert job.message.allocation_policy.instances[0].install_gpu_drivers
    assert not (job.message.logs_policy or job.policy.disks)


@pytest.mark.long
def test_a_rerun_asks_too_and_needs_no_record_on_this_machine(cloud, cloud_user):
    script = cloud_user.file(
        "train.sh", '#!/bin/bash\r\n#SBATCH -t 5 -p gpu\r\necho "$1|$SLURMTUI_JOB_ID"\r\n'
    )
    with Client(config=cloud_user.config) as client:
        job = client.submit(script, arguments=["it's $HOME"], allow_cost=True)
        assert job.wait().state is State.COMPLETED
        with pytest.raises(UsageError, match="costs money"):
            job.rerun()
        assert job.rerun(allow_cost=True).wait().state is State.COMPLETED
    elsewhere = {"XDG_STATE_HOME": str(cloud_user.folder / "desktop")}
    result = cloud_user.run("rerun", job.refs[0], "--yes", "--follow", env=elsewhere)
    ref, log = result.stdout.splitlines()
    assert log == f"it's $HOME|{ref.partition(':')[2]}"
    assert "1 VM, time limit 5:00\n" in result.stderr
    assert "Not used, as a task gets one new VM: --partition gpu" in result.stderr
    assert len(cloud.batch.jobs) == 3


@pytest.mark.long
def test_what_a_script_expects_of_slurm_is_given_or_said_before_the_question(cloud, cloud_user):
    script = cloud_user.file("a.sh", "#!/bin/sh\n#SBATCH -a 7\necho $SLURM_ARRAY_TASK_ID$SLURM_NTASKS\n")
    assert "A VM has no Slurm, and so no SLURM_NTASKS" in cloud_user.run("submit", script, code=2).stderr
    result = cloud_user.run("submit", script, "--yes")
    assert result.stderr.count("no Slurm") == 1
    cloud_user.until_state(result.stdout.strip().partition(":")[2], "COMPLETED")
    assert cloud_user.run("logs", result.stdout.strip() + "_7").stdout == "7\n"


async def _agree(_):
    return True


@pytest.mark.long
async def test_twenty_cut_submits_never_give_two_jobs(cloud, cloud_user, set_timings):
    chance, uncertain = random.Random(1), 0
    async with cloud_user.workspace() as workspace:
        for number in range(20):
            # With no time to try again, the submit has to say that it does not know.
            set_timings(submit_outcome=chance.choice([0, 30]))
            cloud.inject(CREATE, *chance.choices([LOST, LOST, DROPPED, 503, 429], k=chance.randint(1, 2)))
            if number % 4 == 0:
                # A refusal of a later try says nothing of the first.
                cloud.inject(CREATE, 401)
            request = await SubmitRequest(file=str(cloud_user.job_file("true", f"cut{number}"))).read()
            submitter = Submitter([workspace.cluster("cloud")], request, "downloads", may_spend=_agree)
            while not submitter.submit_results:
                try:
                    await submitter.submit()
                except SlurmtuiError:
                    assert submitter.is_uncertain
                    uncertain += 1
            await submitter.close()
            cloud.clear_faults()
            assert list(cloud.batch.jobs)[number:] == [submitter.submit_results[0].job_id]
    assert uncertain and cloud.count(CREATE) > 20


@pytest.mark.long
def test_a_submit_that_is_killed_before_its_answer_is_found_by_the_next_command(cloud, cloud_user):
    file = cloud_user.job_file("echo 7 >{out}/n", results={"pull": ["{out}"]})
    killed = threading.Event()
    cloud.inject(CREATE, killed.wait)
    with cloud_user.start("submit", file, "--yes"):
        wait_until(lambda: cloud.batch.jobs)
    killed.set()
    (job_id,) = cloud.batch.jobs
    assert f"was interrupted. It created cloud:{job_id}." in cloud_user.run("jobs").stderr
    with cloud_user.start("watch"):
        wait_until(lambda: list(cloud_user.downloads.rglob("n")), 60)
    assert len(cloud.batch.jobs) == 1


async def test_no_job_is_ruled_out_while_its_request_may_still_arrive(cloud, cloud_user):
    sent = Submission(script=b"#!/bin/sh\ntrue\n", file_name="a.sh", workdir="/a", tag="one")
    async with cloud_user.workspace() as workspace:
        scheduler = workspace.cluster("cloud").scheduler
        with pytest.raises(Uncertain):
            await scheduler.find_submitted(sent, 1)
        assert await scheduler.find_submitted(sent, 3600) is None
        first, second = await asyncio.gather(scheduler.submit(sent), scheduler.submit(sent))
        assert first == second == await scheduler.find_submitted(sent, 1)
        assert list(cloud.batch.jobs) == [first.job_id]
        # Two tags can give one id, however seldom.
        other = cloud.batch.jobs[first.job_id].spec.runnables[0].script
        other.text = other.text.replace('"tag":"one"', '"tag":"two"')
        with pytest.raises(ActionFailed, match="Another job"):
            await scheduler.submit(sent)
        cloud.inject(CREATE, LOST, 409)
        assert (await scheduler.submit(replace(sent, tag="three"))).job_id in cloud.batch.jobs


@pytest.mark.long
def test_a_refused_submit_names_the_cure_and_leaves_nothing_in_the_bucket(cloud, cloud_user):
    (cloud_user.folder / "code/deep").mkdir(parents=True)
    cloud_user.file("code/deep/a.py", "1")
    cloud.inject(CREATE, Status(403, "Caller does not have permission 'iam.serviceAccounts.actAs'"))
    said = cloud_user.run(
        "submit", cloud_user.job_file("true", code={"path": "code"}), "--yes", code=1
    ).stderr
    assert "actAs" in said and "iam.serviceAccountUser" in said
    file = cloud_user.job_file("true", code={"path": "code"}, environment={"requirements": "missing.txt"})
    assert "missing.txt is not in the job's folder" in cloud_user.run("submit", file, "--yes", code=2).stderr
    assert (cloud.batch.jobs, cloud.storage.files()) == ({}, {})


@pytest.mark.long
def test_requirements_go_into_a_new_venv_and_a_container_runs_the_command(cloud, cloud_user):
    (code := cloud_user.folder / "code").mkdir()
    with zipfile.ZipFile(code / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "WORD = 'installed'")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    cloud_user.file("code/needs.txt", "./tiny-1-py3-none-any.whl\n")
    environment = {"requirements": "needs.txt", "conda": "ml", "modules": ["cuda"], "variables": {"A": "a b"}}
    command = "python -c 'import tiny; print(tiny.WORD)'; echo $A"
    file = cloud_user.job_file(command, environment=environment, code={"path": "code"})
    result = cloud_user.run("submit", file, "--yes", "--follow")
    assert result.stdout.splitlines()[1:] == ["installed", "a b"]
    assert "Not used, as a task gets one new VM: --modules cuda, --conda ml" in result.stderr
    assert not [name for name in cloud.storage.files() if "venv" in name]

    file = cloud_user.job_file("echo $IN_A_CONTAINER", environment={"container": f"docker://{IMAGE}"})
    assert cloud_user.run("submit", file, "--yes", "--follow").stdout.endswith("\nyes\n")
    job_id = cloud_user.submit("true", environment={"container": "absent:1"})
    assert "the container did not start" in cloud_user.until_state(job_id, "FAILED")["explanation"]


def test_without_the_extra_one_line_says_how_to_install_it(cloud_user):
    hidden = "import sys; sys.modules['google'] = None; from slurmtui.cli.main import main; main()"
    argv = [sys.executable, "-c", hidden, "--config", cloud_user.config, "status", "cloud:a"]
    result = subprocess.run(argv, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "source folder" in line and "'.[gcp]'" in line


def test_the_clients_load_only_for_such_a_cluster_and_off_the_event_loop(cloud, cloud_user):
    cloud_user.configure(cloud=cloud.settings, here={"scheduler": "process"})
    spy = (
        "import sys, threading; first = threading.get_ident()\n"
        "def note(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'google':\n"
        "        print('main thread' if threading.get_ident() == first else 'worker')\n"
        "sys.addaudithook(note); from slurmtui.cli.main import main; main()"
    )
    for name, printed in (("here", "[]\n"), ("cloud", "worker\n[]\n")):
        argv = [sys.executable, "-c", spy, "--config", cloud_user.config, "jobs", "--json", "-c", name]
        assert subprocess.run(argv, capture_output=True, text=True).stdout == printed
