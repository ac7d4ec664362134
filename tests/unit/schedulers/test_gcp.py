"""Google Cloud's config, machines, options and credentials, and records that the stand-in never gives."""

import ast
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.errors import ConnectionLost, LoginRefused, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.schedulers.gcp import vm
from slurmtui.schedulers.gcp.batch import JOB_ID
from slurmtui.schedulers.gcp.config import GcpConfig
from slurmtui.schedulers.gcp.definition import job_definition, settings_in
from slurmtui.schedulers.gcp.machines import choose_machine
from slurmtui.schedulers.gcp.messages import BatchJob, BatchTask, Event
from slurmtui.schedulers.gcp.records import JobRecords
from slurmtui.schedulers.gcp.request import VmRequest
from slurmtui.services.workspace import load_config
from slurmtui.store import cluster_store

PLACE = {"scheduler": "gcp", "project": "my-project", "region": "us-east1", "bucket": "my-bucket"}


def request(*options, script=b"#!/bin/sh\n", name="a.sh", arguments=()):
    sent = Submission(
        script=script, file_name=name, workdir="/a", native_options=options, arguments=arguments, tag="t"
    )
    return VmRequest(sent)


@pytest.mark.parametrize(
    ("options", "machine"),
    [
        ("", "e2-standard-2 (2 CPUs, 8 GiB)"),
        ("-c3", "e2-standard-4 (4 CPUs, 16 GiB)"),
        ("--mem=30G", "e2-highmem-4 (4 CPUs, 32 GiB)"),
        ("-c40 --mem-per-cpu=6G", "n2-standard-64 (64 CPUs, 256 GiB)"),
        ("--gpus=3", "g2-standard-48 (48 CPUs, 192 GiB, 4 L4 GPUs)"),
        ("--gres=gpu:A100:2", "a2-highgpu-2g (24 CPUs, 170 GiB, 2 A100 GPUs)"),
        ("--gres=gpu:nvidia-tesla-t4:1 -c6", "n1-standard-8 (8 CPUs, 30 GiB, 1 T4 GPU)"),
        ("--gres=gpu:h100:1 --spot", "a3-highgpu-1g (26 CPUs, 234 GiB, 1 H100 GPU)"),
        ("--gres=none --machine-type=n1-standard-4", "n1-standard-4 (4 CPUs, 15 GiB)"),
        ("--machine-type=a2-highgpu-1g", "a2-highgpu-1g (12 CPUs, 85 GiB, 1 A100 GPU)"),
        ("--machine-type=c3-highcpu-22", "c3-highcpu-22"),
    ],
)
def test_the_cheapest_machine_that_fits(options, machine):
    assert str(request(*options.split()).machine) == machine


@given(st.integers(1, 96), st.integers(1, 384), st.integers(0, 8))
def test_a_machine_has_all_that_was_asked_for(cpus, gib, gpus):
    machine = choose_machine(Resources(cpus=cpus, memory=gib << 30, gpus=gpus), None, spot=False)
    assert machine.cpus >= cpus and machine.memory >= gib << 30
    assert machine.gpus >= gpus and bool(machine.gpus) == bool(gpus)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--time=0", "time limit of up to 14 days"),
        ("--time=UNLIMITED", "time limit of up to 14 days"),
        ("--time=15-0", "time limit of up to 14 days"),
        ("--hold", "nothing like --hold"),
        ("--dependency=afterok:1", "nothing like --dependency"),
        ("--gres=gpu:k80:1", "one of l4, a100"),
        ("--gres=gpu:h100:1", "only as Spot"),
        ("--gpus=9", "The largest is g2-standard-96"),
        ("--machine-type=e2-standard-2 --gpus=1", "does not have"),
        ("--machine-type=c3-highcpu-22 --gpus=1", "does not have"),
        ("--machine-type=e2-standard-2 --mem=9G", "does not have"),
        ("--machine-type=../x", "not a machine type"),
        ("--image=~/torch.sif", "not an image in a registry"),
        ("--disk=1G", "a size from"),
        ("--spot=maybe", "--spot=no"),
        ("--mem=lots", "16G"),
    ],
)
def test_what_cannot_be_given_is_refused(options, words):
    with pytest.raises(UsageError, match=words):
        request(*options.split())


def test_the_cost_is_never_understated_and_restarts_need_spot():
    assert "1 VM, time limit 1:00:00 (the default)\nAt most 1 VM-hour," in request().cost
    assert "At most 0.01 VM-hours" in request("--time=0:01").cost
    assert "500 tasks, 10 at once" in (
        cost := request("-a0-499", "-t120", "--spot", "--max-restarts=99").cost
    )
    assert "At most 11,000 VM-hours" in cost
    assert request("--max-restarts=5").restarts == 0
    assert "only with spot" in request("--max-restarts=5").warnings[0]
    assert request("--spot", "--max-restarts=0").restarts == 0


@given(st.text(min_size=1), st.binary(), st.lists(st.text() | st.just("\nEND\n"), max_size=3))
def test_any_name_script_and_arguments_make_a_valid_job_that_gives_them_back(name, body, arguments):
    asked = request(script=b"#!/bin/sh\n:\n" + body, name=name, arguments=tuple(arguments))
    assert JOB_ID.fullmatch(asked.job_id)
    text = job_definition(asked, GcpConfig(), "me")["taskGroups"][0]["taskSpec"]["runnables"][0]["script"][
        "text"
    ]
    assert text.split("\n").count("END") == 2
    assert settings_in(text).submission == asked.submission


def test_the_settings_of_the_first_version_are_read():
    settings = settings_in((Path(__file__).parents[2] / "recordings/batch-settings-v1.sh").read_text())
    assert (settings.name, settings.tasks, settings.submission.arguments) == ("a.sh", "1-3", ("x y",))


def test_a_job_over_the_limit_of_a_definition_is_refused():
    with pytest.raises(UsageError, match="1 MB"):
        job_definition(request(script=b"#!/bin/sh\n" + b":\n" * 500_000), GcpConfig(), "me")


def test_the_program_on_the_vm_needs_only_python_3_9():
    tree = ast.parse(Path(vm.__file__).read_text(), feature_version=(3, 9))
    assert not [node for node in ast.walk(tree) if "slurmtui" in (getattr(node, "module", None) or "")]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("region", "europe-west4-a", "not a zone"),
        ("bucket", "gs://mine", "no gs://"),
        ("project", "My Project", "project's id"),
        ("owner", 'a" OR "b', "lower-case"),
        ("api_endpoint", "http://batch.example.org", "loopback"),
        ("storage_endpoint", "http://127.0.0.1@example.org", "loopback"),
        ("host", "alpha", "needs no SSH"),
    ],
)
def test_a_wrong_key_is_named(offline_laptop, key, value, words):
    with pytest.raises(UsageError, match=words):
        load_config(offline_laptop.configure(cloud=PLACE | {key: value}).config)


def test_a_missing_key_is_named(offline_laptop):
    said = (
        offline_laptop.configure(cloud={"scheduler": "gcp", "project": "abcdef"})
        .run("status", "a", code=2)
        .stderr
    )
    assert "cloud has no region or bucket" in said


def test_project_and_region_alone_identify_the_cluster(offline_laptop, monkeypatch):
    def identity(**changes):
        return cluster_store.identity_of(
            load_config(offline_laptop.configure(a=PLACE | changes).config).clusters["a"]
        )

    first = identity()
    monkeypatch.setenv("SLURM_CONF", "/another")
    monkeypatch.setattr("os.uname", lambda: pytest.fail("A laptop's name changes with its network."))
    assert (
        first == identity(bucket="other") != identity(region="us-west1") != identity(project="other") != first
    )


async def test_credentials_go_to_no_loopback_endpoint_and_into_no_error(cloud, cloud_user, monkeypatch):
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError, TransportError
    from google.oauth2.credentials import Credentials

    answers = [DefaultCredentialsError("s3cr3t"), TransportError("s3cr3t"), Credentials("s3cr3t")]

    def default(scopes):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer, None

    monkeypatch.setattr(google.auth, "default", default)
    # Only Batch is asked, so this address is never tried.
    cloud_user.configure(cloud=cloud.settings | {"storage_endpoint": "https://storage.invalid"})
    async with cloud_user.workspace() as workspace:
        scheduler = workspace.cluster("cloud").scheduler
        for kind in (LoginRefused, ConnectionLost):
            with pytest.raises(kind) as error:
                await scheduler.list_jobs()
            assert "s3cr3t" not in str(error.value) and not (error.value.__cause__ or error.value.__context__)
        assert (await scheduler.list_jobs()).jobs == []
    assert [request.headers["Authorization"] for request in cloud.requests] == [None]


def states(job_state, tasks, *events, now=1000):
    job = BatchJob(
        id="j", uid="u", owner=None, state=job_state, created=1, updated=900, task_count=3, time_limit=500,
        events=[Event(time, f"Job state is set {text}") for time, text in events], machine_type="e2",
        cpus=None, memory=None, gpus=None, image=None, max_restarts=1, settings=None,
    )  # fmt: skip
    listed = [
        BatchTask(position, steps[-1][1], [Event(time, "", state, *code) for time, state, *code in steps])
        for position, steps in enumerate(tasks)
    ]
    common = Job(cluster="c", id="", name="", state=State.PENDING)
    return {record.id: record.state.name for record in JobRecords(common, job, listed, now).latest}


RAN, STARTED = (5, "to RUNNING"), (10, "RUNNING")


def test_a_task_gets_only_the_end_that_batch_gives_evidence_for():
    assert states("FAILED", [], RAN) == {"j_[0-2]": "UNKNOWN"}
    assert states("FAILED", []) == {"j_[0-2]": "FAILED"}
    assert states("SUCCEEDED", [], RAN) == dict.fromkeys(("j_0", "j_1", "j_2"), "COMPLETED")
    assert states("CANCELLED", []) == {"j_[0-2]": "CANCELLED"}
    tasks = [[STARTED, (20, "FAILED", 1)], [STARTED], [(1, "PENDING")]]
    assert states("FAILED", tasks, RAN) == {"j_0": "FAILED", "j_1": "RUNNING", "j_2": "PENDING"}
    assert states("FAILED", tasks, RAN, now=9000) == {"j_0": "FAILED", "j_1": "UNKNOWN", "j_2": "FAILED"}
    tasks = [[STARTED, (20, "FAILED", 1)], [STARTED, (40, "FAILED", 50004)], [STARTED, (35, "SUCCEEDED")]]
    cancel = (30, "to CANCELLATION_IN_PROGRESS")
    assert states("CANCELLED", tasks, RAN, cancel) == {
        "j_0": "FAILED",
        "j_1": "CANCELLED",
        "j_2": "COMPLETED",
    }
    assert states("RUNNING", [[STARTED, (20, "PENDING", 50001)]], RAN) == {
        "j_0": "PENDING",
        "j_[1-2]": "PENDING",
    }
