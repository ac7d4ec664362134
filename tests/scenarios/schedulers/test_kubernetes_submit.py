"""Submitting to real Kubernetes, by the commands and in the app."""

import asyncio
import json
import os
from codecs import BOM_UTF8
from unittest.mock import ANY

import pytest

from slurmtui import AsyncClient, NotFound, State
from slurmtui.errors import Uncertain
from slurmtui.schedulers.kubernetes.manifest import to_yaml
from slurmtui.schedulers.kubernetes.volumes import RELAYED_LOGS
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.submit.submitter import Submitter
from tests.sandbox.kubernetes import GPU_TYPE
from tests.support.kubernetes_site import DATA
from tests.support.twins import files_under

pytestmark = pytest.mark.long

MANIFEST = """\
# With what it needs.
apiVersion: v1
kind: ConfigMap
metadata: {{name: words}}
data: {{WORD: {word}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: {image}
        envFrom: [configMapRef: {{name: words}}]
        command: [sh, -c, 'echo $WORD; {then}']
"""


def manifest_file(team, word, then="true", image=None):
    text = MANIFEST.format(word=word, then=then, image=image or team.cluster.image)
    return team.laptop.file("hello.yaml", BOM_UTF8 + text.replace("\n", "\r\n").encode())


def test_a_manifest_goes_in_as_it_is_and_replaces_only_when_told(team):
    team.configure(files=False, labels={"owner": "kim"}, selector="owner=kim")
    laptop = team.laptop
    assert team.submit(manifest_file(team, "first", "sleep 600")) == "k:hello"
    team.until_log("k:hello", "first")
    assert team.objects("jobs")[0]["spec"]["backoffLimit"] == 6
    assert "files_host" in laptop.run("ls", "k:hello", code=5).stderr
    assert "--replace" in laptop.run("submit", manifest_file(team, "second"), "--yes", code=1).stderr
    invalid = manifest_file(team, "second", image='""')
    assert "nothing was replaced" in laptop.run("submit", invalid, "--replace", code=1).stderr
    assert laptop.run("status", "k:hello").stdout == "RUNNING\n"

    followed = laptop.run("submit", manifest_file(team, "second"), "--replace", "--follow")
    assert followed.stdout == "k:hello\nsecond\n"
    assert "Waiting for 1 pod of k:hello to stop" in followed.stderr
    assert sorted(job["state"] for job in laptop.json("jobs")) == ["CANCELLED", "COMPLETED"]

    job = team.manifest("other", "true")
    for text, words in (
        ("kind: [Job", "is not a manifest"),
        (json.dumps(job | {"metadata": {"name": "other", "namespace": "theirs"}}), "does not match"),
        ("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: hunter2}", "holds a Secret"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}", "holds 0 Jobs"),
    ):
        said = laptop.run("submit", laptop.file("bad.yml", text), code=2).stderr
        assert words in said
        assert "hunter2" not in said
    uploading = team.job_file("code", "true", code={"path": str(team.storage)})
    assert "files_host" in laptop.run("submit", uploading, code=1).stderr
    assert len(team.objects("jobs")) == 1


def test_a_job_file_gets_its_resources_and_secrets_and_is_retried_only_if_asked(team):
    laptop = team.laptop
    team.admin("create", "secret", "generic", "wandb", "--from-literal=key=hunter2-of-mine")
    command = 'echo "${#WANDB_API_KEY} $TEXT"; df -k /dev/shm | awk "NR==2 {print \\$2}"; ls -d /more; exit 3'
    full = team.job_file(
        "Full Run",
        command,
        resources={"cpus": 1, "memory": "512M", "gpus": 2, "gpu_type": GPU_TYPE, "shared_memory": "128M"}
        | {"exclude": ["node9"], "partition": "gpu"},
        environment={
            "container": team.cluster.image,
            "secrets": {"WANDB_API_KEY": "wandb/key"},
            "variables": {"TEXT": "$(SLURMTUI_JOB_ID) $$ \r'é'"},
            "volumes": {"/more": "data"},
        },
    )
    team.configure(image="localhost/absent:1", labels={"owner": "kim"}, selector="owner=kim")
    resources = {"retries": 1, "shared_memory": "host"}
    flaky = "[ -e tried ] || { touch tried; exit 1; }"
    retried = team.submit(
        team.job_file("flaky", flaky, resources=resources, environment={"container": team.cluster.image})
    )
    result = laptop.run("submit", full, "--follow", code=1)
    ref, log = result.stdout.split("\n", 1)
    assert log == "15 $(SLURMTUI_JOB_ID) $$ \r'é'\n131072\n/more\n"
    assert "Not used, as a pod has no such setting: --partition gpu" in result.stderr
    info = laptop.json("info", ref)
    assert (info["name"], info["exit_code"], info["cpus"], info["gpus"]) == ("Full Run", 3, 1, 2)
    laptop.run("wait", retried)

    pods = [pod["spec"] for pod in team.objects("pods")]
    assert [pod.get("hostIPC") for pod in pods] == [True, True, None]
    assert pods[2]["nodeSelector"] == {"nvidia.com/gpu.product": GPU_TYPE}
    assert pods[2]["containers"][0]["resources"]["limits"]["memory"] == "512Mi"
    assert not any(b"hunter2" in content for content in files_under(laptop.state).values())
    assert "hunter2" not in json.dumps([info, team.objects("jobs")])

    printed = laptop.run("submit", full, "--dry-run").stdout
    read_back = json.loads(team.admin("create", "--dry-run=client", "-ojson", "-f-", input=printed))
    assert (
        read_back["spec"]["template"]["spec"]["containers"][0]["command"]
        == pods[2]["containers"][0]["command"]
    )
    awkward = ["no", "1e3", "a: b", " x\n", "a\n\n b\n", '\x1b\x85\u2028😀\\"', "#\n---\n", ""]
    words = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
    words["data"] = {f"k{number}": text for number, text in enumerate(awkward)}
    read_back = json.loads(team.admin("create", "--dry-run=client", "-ojson", "-f-", input=to_yaml(words)))
    assert read_back["data"] == words["data"]


def test_a_sweep_with_code_and_results_through_a_files_host(team):
    team.configure(over_ssh=True)
    laptop = team.laptop
    (code := laptop.folder / "code").mkdir()
    (code / "work.sh").write_text('echo "lr $1" | tee "$2/result"; [ "$1" != 1 ] || [ -e /data/mended ]')
    tables = {"code": {"path": "code"}, "results": {"pull": ["{out}"], "clean_up": True}}
    sweep = {"max_running": 2, "parameters": {"lr": [0, 1, 2]}}
    result = laptop.run(
        "submit", team.job_file("lr", "sh work.sh {lr} {out}", sweep=sweep, **tables), "--follow", code=1
    )
    ref = result.stdout.strip()
    assert "2 completed, 1 failed" in result.stderr
    spec = team.objects("jobs")[0]["spec"]
    assert (spec["completionMode"], spec["completions"], spec["parallelism"]) == ("Indexed", 3, 2)
    (pulled,) = laptop.downloads.iterdir()
    assert files_under(pulled) == {"tasks.json": ANY} | {
        f"{n}/result": f"lr {n}\n".encode() for n in range(3)
    }

    laptop.run("put", ref, laptop.file("mended", "yes"), "--to", "/data")
    assert (team.storage / "mended").read_text() == "yes"
    assert "work.sh" in laptop.run("ls", ref).stdout
    laptop.run("get", ref, "work.sh", "-o", laptop.folder / "got")
    assert files_under(laptop.folder / "got") == files_under(code)
    assert "only inside the pod" in laptop.run("ls", ref, "/etc", code=5).stderr

    with laptop.start("submit", team.job_file("tidy", "ls >{out}/seen", **tables), "--follow") as tidy:
        again = laptop.run("rerun", ref, "--failed", "--yes", "--follow").stdout.strip()
        assert laptop.json("info", f"{again}_1")["parameters"] == {"lr": "1"}
        assert b"Removed k:/data/slurmtui-runs/tidy" in tidy.communicate()[1]
    # The rerun made the sweep succeed, so its folder is cleaned up too.
    assert list((team.storage / "slurmtui-runs").iterdir()) == []
    earlier = {f"earlier/{ref.replace(':', '-')}/1/result": b"lr 1\n"}
    assert (
        files_under(pulled)
        == {"tasks.json": ANY} | {f"{n}/result": f"lr {n}\n".encode() for n in range(3)} | earlier
    )


async def test_a_submit_whose_answer_is_lost_makes_one_job(team, monkeypatch, set_timings):
    """The real kubectl runs, and then its connection seems to break."""
    set_timings(submit_lookup_interval=0.1)
    real, broken = team.cluster.root / "bin/kubectl", team.laptop.file("broken", "")
    (tools := team.laptop.folder / "tools").mkdir()
    (tools / "kubectl").write_text(
        f"""#!/bin/sh
        case "$*" in
        *create*) {real} "$@" >/dev/null; touch {broken}.now;;
        *) [ -e {broken} ] && [ -e {broken}.now ] || exec {real} "$@";;
        esac
        echo "Unable to connect to the server: unexpected EOF" >&2; exit 1"""
    )
    (tools / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    request = await SubmitRequest(file=str(team.job_file("once", "true"))).read()
    async with team.laptop.workspace() as workspace:
        sending = Submitter([workspace.cluster("k")], request, "")
        with pytest.raises(Uncertain):
            await sending.submit()
        broken.unlink()
        await sending.submit()
    assert [job["metadata"]["name"] for job in team.objects("jobs")] == [sending.submit_results[0].job_id]


async def test_the_app_submits_replaces_browses_suspends_and_survives_an_outage(team):
    job = team.manifest("train", "echo >>runs; echo run $(wc -l <runs); sleep 600", **DATA)
    file = team.laptop.file("train.yaml", to_yaml(job))

    async def submit(user):
        await user.press("s")
        await user.see("Submit a job")
        await user.press("ctrl+u")
        await user.type(str(file))
        await user.see("kind: Job")
        await user.press("enter")

    async with team.laptop.app() as user:
        await submit(user)
        await user.see("Submitted k:train")
        await user.see("run 1")
        assert RELAYED_LOGS not in user.screen
        await submit(user)
        await user.see("Replace the job?", 'already has a job named "train"')
        await user.press("y")
        await user.see("run 2")
        await user.see_row("train", "Cancelled")
        await user.press("i")
        await user.see("Events", "Started: Started container")
        await user.press("escape", "f")
        await user.see("k:/ › data", "runs")
        await user.press("1", "H")
        await user.see("start from the beginning")
        await user.press("y")
        await user.see_row("train", "suspended")

        team.admin("delete", "rolebinding", "data")
        await user.press("r")
        await user.see("You may not list jobs")
        await user.see_row("train", "suspended")


async def test_a_handle_and_a_wait_do_not_follow_a_name_to_the_job_that_replaces_theirs(team, set_timings):
    set_timings(unknown_outcome=0)
    async with AsyncClient(config=team.laptop.config) as client:
        submitted = await client.submit(team.job_file("train", "sleep 600"))
        attached = await client.attach(*submitted.refs)
        waiting = asyncio.create_task(submitted.wait())
        await attached.status()
        team.admin("delete", "job", submitted.id, "--cascade=foreground")
        team.create(team.manifest(submitted.id, "sleep 600"))
        assert (await waiting).state is State.UNKNOWN
        for handle in (submitted, attached):
            with pytest.raises(NotFound, match="now belongs to another job"):
                await handle.cancel()
    assert len(team.objects("jobs")) == 1
