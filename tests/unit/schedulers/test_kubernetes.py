"""The parsers and the quoting of the Kubernetes scheduler."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.config.job_file import parse_job
from slurmtui.config.paths import state_folder
from slurmtui.errors import UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import natural_order
from slurmtui.model.spec import Environment, JobSpec, Resources
from slurmtui.model.submission import Submission, normalize_script
from slurmtui.model.sweep import Sweep, TaskRange
from slurmtui.remote.files.mapped import moved
from slurmtui.schedulers.kubernetes import manifest
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.kubernetes.listing import records_of
from slurmtui.schedulers.kubernetes.logs import advance, parse_lines, since_option
from slurmtui.schedulers.kubernetes.objects import parse_jobs_and_pods, quantity, workloads_of
from slurmtui.schedulers.kubernetes.request import PodRequest, render_script
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.workspace import load_config
from slurmtui.store.kubernetes_archive import Archive, Cursor, Deleted
from tests.support.laptop import Laptop

TEXTS = st.text(st.sampled_from("ab$()'\"\\`{}#%é\n\r *"), max_size=12)


def as_the_kubelet_expands(text):
    """Every variable is defined, so that none can slip through unnoticed."""
    return re.sub(r"\$\$|\$\([^)]*\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)


def submitted(spec, task_range=None, options=(), **settings):
    text = normalize_script(render_script(spec, task_range), "script")
    submission = Submission(script=text, file_name="job.sh", workdir="", native_options=options)
    request, config = PodRequest(submission), KubernetesConfig(image="busybox", **settings)
    job = manifest.for_script(submission, request, config)
    manifest.apply_request(job, request, config)
    return job


def run_task(job, index):
    (container,) = job["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: each.get("value", "") for each in container["env"]}
    env |= {"JOB_COMPLETION_INDEX": str(index), "PATH": os.defpath}
    argv = list(map(as_the_kubelet_expands, container["command"]))
    return subprocess.run(argv, env=env, capture_output=True, check=True).stdout.decode()


@given(st.lists(TEXTS | st.just("a\n#SBATCH --hold\n"), min_size=1, max_size=3), TEXTS)
def test_values_reach_the_command_as_they_are(values, variable):
    spec = JobSpec(
        command='printf "%s|%s" {v} "$V"',
        sweep=Sweep({"v": tuple(values)}),
        environment=Environment(variables={"V": variable}),
    )
    job = submitted(spec, TaskRange(0, len(values)))
    assert run_task(job, len(values) - 1) == f"{values[-1]}|{variable}"


@given(st.sets(st.integers(0, 30), min_size=1, max_size=8), st.data())
def test_each_index_runs_the_task_that_its_record_names(tasks, data):
    job = submitted(
        JobSpec(command="echo $SLURMTUI_TASK_ID"), options=(f"--array={','.join(map(str, tasks))}",)
    )
    index = data.draw(st.integers(0, len(tasks) - 1))
    (workload,) = workloads_of(parse_jobs_and_pods(json.dumps(job).encode()))
    assert int(run_task(job, index)) == workload.task_numbers[index] == sorted(tasks)[index]


@given(st.text(max_size=80), st.text(max_size=8))
def test_any_name_makes_a_valid_one(name, tag):
    made = manifest.unique_name(name, tag)
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", made)
    assert len(f"{made}-99999") <= 63


@given(
    st.lists(st.tuples(st.integers(0, 2), st.binary(max_size=4)), max_size=12), st.lists(st.integers(0, 12))
)
def test_a_log_read_in_pieces_loses_and_repeats_nothing(entries, looks):
    lines, tenths = [], 0
    for step, text in entries:
        tenths += 4 * step
        lines.append(
            (f"2026-01-01T00:00:{tenths // 10:02}.{tenths % 10}00000000Z", text.replace(b"\n", b"") + b"\n")
        )
    cursor, copy = Cursor(), b""
    for written in (*sorted(looks), len(lines)):
        since = "".join(since_option(cursor)).removeprefix("--since-time=").rstrip("Z")
        reply = b"".join(f"{stamp} ".encode() + text for stamp, text in lines[:written] if stamp >= since)
        cursor, new_data = advance(cursor, parse_lines(reply, has_ended=False))
        copy += new_data
    assert copy == b"".join(text for _, text in lines)


def test_an_unfinished_line_waits_and_the_kubelets_excuse_is_no_line():
    reply = b"2026-01-01T00:00:00.1+01:00 half"
    assert parse_lines(reply, has_ended=False) == []
    assert parse_lines(reply, has_ended=True) == [("2026-01-01T00:00:00.1+01:00", b"half")]
    assert parse_lines(b"unable to retrieve container logs for containerd://1", has_ended=True) == []


@pytest.mark.parametrize(
    ("text", "amount"),
    [("500m", 1), ("2", 2), ("1.5Gi", 3 << 29), ("1e3", 1000), ("3k", 3000), ("lots", None)],
)
def test_quantities(text, amount):
    assert quantity(text) == amount


def test_tasks_keep_their_outcome_when_their_pods_are_gone_and_a_namesakes_pod_is_ignored():
    spec = {"completionMode": "Indexed", "completions": 100_000, "parallelism": 1}
    job = {"kind": "Job", "metadata": {"name": "a", "uid": "new"}, "spec": spec}
    job["status"] = {"completedIndexes": "0,2", "failedIndexes": "1"}
    index = {"batch.kubernetes.io/job-completion-index": "3"}
    pod = {
        "kind": "Pod",
        "metadata": {"annotations": index, "ownerReferences": [{"name": "a", "uid": "old"}]},
    }
    (workload,) = workloads_of(
        parse_jobs_and_pods(json.dumps({"kind": "List", "items": [job, pod]}).encode())
    )
    assert [(each.id, each.state) for each in records_of(workload, "k", KubernetesConfig(), 0)] == [
        ("a_0", State.COMPLETED),
        ("a_1", State.FAILED),
        ("a_2", State.COMPLETED),
        ("a_[3-99999]", State.PENDING),
    ]


def test_tasks_sort_by_index_whatever_digits_their_name_has():
    assert sorted(["r50-v2-7f3_10", "r50-v2-7f3_9"], key=natural_order) == ["r50-v2-7f3_9", "r50-v2-7f3_10"]


@pytest.mark.parametrize(
    ("path", "stored"),
    [
        ("/data", "/a"),
        ("/data/x", "/a/x"),
        ("/data/sub/y", "/b/y"),
        ("/database", None),
        ("/data/../etc", None),
    ],
)
def test_a_path_is_moved_by_the_deepest_volume(path, stored):
    assert moved(path, {"/data/": "/a", "/data/sub": "/b"}) == stored


@pytest.mark.parametrize(
    "option",
    ["--dependency=afterok:1", "--mem=lots", "--secret=A=Not A Name", "--volume=data=x", "--retries=-1"],
)
def test_a_wrong_option_is_refused_by_name(option):
    with pytest.raises(UsageError, match=option.partition("=")[0]):
        submitted(JobSpec(command="true"), options=(option,))


def test_gpus_have_the_sites_names_and_each_excluded_node_is_named():
    resources = Resources(gpus=2, gpu_type="mi300", exclude=("big", "gpu-[08-09,11]-b"))
    spec = JobSpec(name="n", command="true", resources=resources)
    pod = submitted(spec, gpu_resource="amd.com/gpu", gpu_type_label="card")["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "2"}
    assert pod["nodeSelector"] == {"card": "mi300"}
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert [each["values"] for each in term["matchFields"]] == [
        ["big"],
        ["gpu-08-b"],
        ["gpu-09-b"],
        ["gpu-11-b"],
    ]


def test_a_wrong_key_is_named_and_a_secret_is_not_repeated(tmp_path):
    table = {"command": "true", "environment": {"secrets": {"KEY": "Hunter 2!"}}}
    with pytest.raises(UsageError, match=r"environment\.secrets\.KEY") as raised:
        parse_job(Path("a.toml"), table, SCHEDULERS)
    assert "Hunter" not in str(raised.value)
    for key, value in {"volumes": {"data": "x"}, "files_paths": {"/a": "b"}, "shared_memory": "big"}.items():
        with pytest.raises(UsageError, match=rf"clusters\.k\.{key}"):
            load_config(Laptop(tmp_path).configure(k={"scheduler": "kubernetes", key: value}).config)


async def test_a_script_gets_the_resources_that_only_a_pod_has(offline_laptop):
    table = {"remote_script": "a.sh", "resources": {"retries": 2, "shared_memory": "host"}}
    spec = parse_job(Path("a.toml"), table, SCHEDULERS)
    submission = Submission(script=b"#!/bin/sh\ntrue\n", file_name="a.sh", workdir="")
    async with offline_laptop.configure(k={"scheduler": "kubernetes"}).workspace() as workspace:
        request = PodRequest(
            workspace.cluster("k").scheduler.with_resources(submission, spec.resources, None)
        )
    assert (request.retries, request.shared_memory) == (2, "host")


def test_another_scheduler_says_what_it_cannot_honour(offline_laptop):
    laptop = offline_laptop.configure(box={"scheduler": "process"})
    text = 'command = "true"\n[resources]\nretries = 2\n[environment]\nsecrets = { KEY = "wandb" }\n'
    said = laptop.run("submit", laptop.file("a.toml", text), "--dry-run").stderr
    assert (
        "Not used on box, whose scheduler has no such setting: environment.secrets, resources.retries" in said
    )
    assert "is a manifest" in laptop.run("submit", laptop.file("a.yaml", "kind: Job"), code=2).stderr


def test_a_damaged_record_of_a_deleted_job_costs_only_itself():
    archive = Archive(None, None, None)
    for name in ("good", "bad"):
        job = Job(cluster="k", id=name, name=name, state=State.CANCELLED)
        archive.keep(name, "uid", Deleted([job], b""))
    (path,) = state_folder().glob("kubernetes-1/*/deleted/bad_*")
    path.write_bytes(path.read_bytes().replace(b"bad", b"\xff"))
    assert [each.jobs[0].id for each in archive.deleted()] == ["good"]


@pytest.mark.parametrize(
    ("options", "amounts", "kind"),
    [
        ("--gpus=a100:2 --cpus-per-gpu=3 --mem-per-gpu=1G", ("6", "2048Mi", "2"), "a100"),
        ("--gpus-per-node=3 --mem-per-cpu=1G", ("2", "2048Mi", "3"), None),
        ("--gpus-per-task=1", ("2", "500Mi", "1"), None),
        ("--gpus=0", ("2", "500Mi", None), None),
    ],
)
def test_each_spelling_replaces_the_job_files_amount_in_the_pod(options, amounts, kind):
    spec = JobSpec(command="true", resources=Resources(cpus=2, memory=500 << 20, gpus=4))
    pod = submitted(spec, options=tuple(options.split()))["spec"]["template"]["spec"]
    for bound in ("requests", "limits"):
        asked = pod["containers"][0]["resources"][bound]
        assert tuple(map(asked.get, ("cpu", "memory", "nvidia.com/gpu"))) == amounts
    assert list(pod.get("nodeSelector", {}).values()) == [kind] * bool(kind)


@pytest.mark.parametrize(
    "option", ["--gpus=1.5", "--gpus-per-node=-1", "--cpus-per-gpu=x", "--mem-per-gpu=lots"]
)
def test_an_amount_that_cannot_be_read_is_refused(option):
    with pytest.raises(UsageError, match="cannot be read"):
        submitted(JobSpec(command="true", resources=Resources(gpus=1)), options=(option,))
