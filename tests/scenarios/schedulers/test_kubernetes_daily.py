"""Crashing pods, names that come again, and Jobs that are removed or expire, on real Kubernetes."""

import json

import pytest

from slurmtui import Client, State
from slurmtui.errors import NameTaken
from tests.sandbox import wait_until
from tests.support.kubernetes_site import DATA

pytestmark = pytest.mark.long

CRASH = "echo >>$0; n=$(wc -l <$0); echo run $n; [ $n = 1 ] || sleep 600; echo 'KeyError: lr'; exit 3"


async def test_a_crashing_job_shows_its_try_its_cause_and_its_log(team):
    laptop = team.laptop
    team.create(
        team.manifest("pods", CRASH.replace("$0", "a"), job={"backoffLimit": 6}, **DATA),
        team.manifest(
            "restarts",
            "echo 'KeyError: lr'; exit 4",
            job={"backoffLimit": 6},
            pod={"restartPolicy": "OnFailure"},
        ),
    )
    typo = team.submit(team.job_file("typo", "true", resources={"gpus": 1, "gpu_type": "A1000"}))

    def info_once(ref, words):
        return wait_until(lambda: words in (text := laptop.run("info", ref).stdout) and text, 60, words)

    assert "KeyError: lr" in info_once("k:pods", "try 2 of 7 is next, after exit code 3")
    assert laptop.run("logs", "k:pods").stdout.startswith("run 1\nKeyError: lr\n")
    async with laptop.app() as user:
        await user.refresh_until_row("restarts", "of 7 is next, after exit code 4")
        await user.go_to("k:restarts")
        await user.see("KeyError: lr")
    info = info_once(typo, "no node has the GPU type A1000")
    assert team.cluster.image in info
    assert "nvidia.com/gpu.product=A1000" in info
    info_once("k:pods", "try 2 of 7, after exit code 3")
    assert (
        "k:pods is still running, so this starts a second copy"
        in laptop.run("rerun", "k:pods", code=2).stderr
    )


def test_a_name_can_come_again_and_a_refused_submit_leaves_no_code(team, caplog):
    laptop = team.laptop
    (code := laptop.folder / "code").mkdir()
    (code / "work.sh").write_text("true")
    manifest = laptop.file("own.json", json.dumps(team.manifest("own", "sleep 600")))
    with Client(config=laptop.config) as client:
        trials = [client.submit({"name": "trial", "command": "true"}) for _ in range(2)]
        assert [trial.wait().state for trial in trials] == [State.COMPLETED] * 2
        client.submit(manifest)
        with pytest.raises(NameTaken, match="replace=True"):
            client.submit(manifest)
        assert client.submit(manifest, replace=True).id == "own"
        assert "Waiting for 1 pod of k:own to stop" in caplog.text
        last = client.submit({"name": "trial", "command": "true"}, replace=True)
    assert sorted(job["metadata"]["name"] for job in team.objects("jobs")) == ["own", last.id]

    refused = team.job_file(
        "bad", "sh work.sh", code={"path": "code"}, resources={"gpus": 1, "gpu_type": "a/b"}
    )
    assert "refused the job" in laptop.run("submit", refused, code=1).stderr
    assert list((team.storage / "slurmtui-runs").iterdir()) == []


def test_rm_deletes_only_finished_jobs_and_keeps_their_logs_and_files(team):
    laptop = team.laptop
    team.create(
        team.manifest("done", "echo kept | tee result; exit 3", **DATA), team.manifest("busy", "sleep 600")
    )
    sweep = team.submit(team.job_file("lr", "echo lr {lr}", sweep={"parameters": {"lr": [1, 2]}}))
    wait_until(lambda: sum("conditions" in job["status"] for job in team.objects("jobs")) == 2, 60)
    laptop.run("wait", "k:done", sweep, code=1)
    assert "Remove k:done" in laptop.run("rm", "k:done", code=2).stderr
    assert "has not finished" in laptop.run("rm", "k:busy", "--yes", code=1).stdout
    assert "only all of it" in laptop.run("rm", f"{sweep}_1", "--yes", code=1).stdout
    assert len(team.objects("jobs")) == 3
    assert laptop.run("rm", "k:done", sweep, "--yes").stdout == f"k:done removed\n{sweep} removed\n"
    wait_until(lambda: [item["kind"] for item in team.objects("jobs,pods")] == ["Job", "Pod"])
    assert laptop.run("logs", "k:done").stdout == (team.storage / "result").read_text() == "kept\n"
    assert laptop.run("logs", f"{sweep}_1").stdout == "lr 2\n"
    assert laptop.json("info", "k:done")["exit_code"] == 3
    assert "already gone" in laptop.run("rm", "k:done").stdout


def test_a_job_that_deletes_itself_at_once_is_known_to_have_ended_as_it_did(team):
    laptop = team.laptop

    def file(name, command):
        job = team.manifest(name, command, job={"ttlSecondsAfterFinished": 0})
        return laptop.file(f"{name}.json", json.dumps(job))

    team.submit(file("unseen", "true"))
    team.submit(file("fails", "exit 3"))
    followed = laptop.run("submit", file("brief", "sleep 2"), "--follow")
    assert "k:brief ended COMPLETED" in followed.stderr
    assert "before all of its log is read" in followed.stderr
    wait_until(lambda: not team.objects("jobs"))
    assert [laptop.run("status", f"k:{name}").stdout for name in ("unseen", "fails")] == [
        "COMPLETED\n",
        "FAILED\n",
    ]
    assert sorted(job["state"] for job in laptop.json("jobs")) == ["COMPLETED", "COMPLETED", "FAILED"]

    team.submit(file("brief", "exit 3"))
    wait_until(lambda: not team.objects("jobs"))
    team.admin("delete", "events", "--all")
    assert laptop.run("status", "k:brief").stdout == "UNKNOWN\n"
