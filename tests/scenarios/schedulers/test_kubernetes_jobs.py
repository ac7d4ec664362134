"""States, logs and changes on real Kubernetes, as a user who is confined to one namespace."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from slurmtui.errors import NotFound
from slurmtui.model.job import ACTIVE_STATES, State, combined_state
from tests.sandbox import wait_until
from tests.support.inside import fetch, fetch_as, forwarding
from tests.support.kubernetes_site import DATA
from tests.support.terminal import Terminal

pytestmark = pytest.mark.long


async def test_every_job_has_its_real_state_and_reason_from_one_call(team):
    small = {"resources": {"limits": {"memory": "16Mi"}}}
    secret = {"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "k"}}}]}
    team.create(
        team.manifest("huge", "true", container={"resources": {"requests": {"cpu": "999"}}}),
        team.manifest("imageless", "true", container={"image": "localhost/absent:1"}),
        team.manifest("keyless", "true", container=secret),
        team.manifest("hungry", "exec tail /dev/zero", container=small),
        team.manifest("late", "sleep 600", job={"activeDeadlineSeconds": 1}),
        team.manifest("paused", "true", job={"suspend": True}),
        team.manifest("typo", "", container={"command": ["pyhton"]}),
        team.manifest("barred", "true", pod={"priorityClassName": "absent"}),
    )
    expected = {
        "huge": (State.PENDING, "no node fits: 1 Insufficient cpu"),
        "imageless": (State.PENDING, "cannot pull its image localhost/absent:1"),
        "keyless": (State.PENDING, 'secret "absent" not found'),
        "hungry": (State.OUT_OF_MEMORY, ""),
        "late": (State.TIMEOUT, ""),
        "paused": (State.SUSPENDED, "suspended"),
        "typo": (State.FAILED, "pyhton"),
        "barred": (State.PENDING, "no PriorityClass with name absent"),
    }
    async with team.laptop.workspace() as workspace, asyncio.timeout(60):
        cluster = workspace.cluster("k")
        await cluster.connect()
        while wrong := [
            job
            for job in (await cluster.list_jobs()).jobs
            if job.state is not expected[job.id][0] or expected[job.id][1] not in (job.note or "")
        ]:
            print(wrong)
            await asyncio.sleep(0.5)
        team.admin("delete", "job", "barred")
        before = len(workspace.command_log.entries)
        assert len((await cluster.list_jobs()).jobs) == len(expected) - 1
        assert len(workspace.command_log.entries) == before + 1
    info = team.laptop.json("info", "k:huge")
    assert (info["reason"], info["cpus"]) == ("Unschedulable", 999)
    assert any("FailedScheduling" in event for event in info["events"])
    assert "has not started yet: no node fits" in team.laptop.run("logs", "k:huge", code=5).stderr
    assert team.laptop.run("rerun", "k:paused", "--yes", "--follow").stdout.startswith("k:paused-")


def test_a_log_is_followed_from_before_the_start_and_across_restarts_over_ssh(team):
    team.configure(over_ssh=True)
    command = "echo >>runs; n=$(wc -l <runs); echo run $n; until [ -e go$n ]; do sleep 0.1; done"
    command += "; printf 'end %s' $n; [ $n = 2 ]"
    pod = DATA["pod"] | {"restartPolicy": "OnFailure"}
    settings = {"suspend": True, "backoffLimit": 3}
    team.create(team.manifest("again", command, job=settings, pod=pod, container=DATA["container"]))
    with team.laptop.start("logs", "-f", "k:again") as following:
        assert b"no output yet" in following.stderr.readline()
        assert team.laptop.run("release", "k:again").stdout == "k:again released\n"
        assert following.stdout.readline() == b"run 1\n"
        (team.storage / "go1").touch()
        restart = [following.stdout.readline() for _ in range(3)]
        assert restart == [b"end 1\n", b"[slurmtui: the container restarted]\n", b"run 2\n"]
        # Only now, since the node drops the first run's log when the second ends.
        (team.storage / "go2").touch()
        assert following.stdout.read() == b"end 2"
        assert following.wait() == 0


def test_a_job_in_kueues_queue_waits_and_is_left_to_kueue(team):
    """The Job is as Kueue's webhook leaves it. Kueue itself is not installed."""
    laptop, queued = team.laptop, team.manifest("queued", "sleep 600", job={"suspend": True})
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus"}
    team.create(queued)
    found = laptop.json("info", "k:queued")
    assert (found["state"], found["explanation"]) == ("PENDING", "waiting in Kueue's queue gpus")
    assert "was not held" in laptop.run("release", "k:queued").stdout
    refused = laptop.run("hold", "k:queued", "--yes", code=1)
    assert "Kueue decides" in refused.stdout + refused.stderr
    assert team.objects("jobs")[0]["spec"]["suspend"]
    queued["metadata"]["name"] = "other"
    file = laptop.file("other.json", json.dumps(queued))
    assert "cannot be held" in laptop.run("submit", file, "--", "--hold", code=2).stderr


def test_suspending_and_cancelling_keep_the_log_and_the_job(team):
    laptop = team.laptop
    ref = team.submit(team.job_file("long", "echo >>runs; echo run $(wc -l <runs); sleep 600"))
    wait_until((team.storage / "runs").exists)
    wait_until(lambda: laptop.run("status", ref).stdout == "RUNNING\n")
    assert "start from the beginning" in laptop.run("hold", ref, code=2).stderr
    assert laptop.run("hold", ref, "--yes").stdout == f"{ref} held\n"
    wait_until(lambda: not team.objects("pods"))
    assert (laptop.run("status", ref).stdout, laptop.run("logs", ref).stdout) == ("SUSPENDED\n", "run 1\n")
    laptop.run("release", ref)
    wait_until(lambda: (team.storage / "runs").read_text() == "\n\n")
    wait_until(lambda: laptop.run("status", ref).stdout == "RUNNING\n")
    assert laptop.run("cancel", ref, "--yes").stdout == f"{ref} cancelled\n"
    wait_until(lambda: not team.objects("jobs,pods"))
    first, heading, second = laptop.run("logs", ref).stdout.splitlines()
    assert (first, heading[:20], second) == ("run 1", "[slurmtui: pod long-", "run 2")
    assert [(job["name"], job["state"]) for job in laptop.json("jobs")] == [("long", "CANCELLED")]


def ports_opened_by(pid):
    """The TCP ports on which it and its descendants listen."""
    pids, sockets = [pid], set()
    for each in pids:
        with suppress(OSError):
            for file in Path(f"/proc/{each}/task").glob("*/children"):
                pids += file.read_text().split()
            sockets |= {os.readlink(link) for link in Path(f"/proc/{each}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return {int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_a_shell_and_a_port_forward_over_ssh(team):
    team.configure(over_ssh=True)
    laptop, server = team.laptop, "nc -ll -p 8125 -e cat & httpd -f -p 127.0.0.1:8123"
    ref = team.submit(team.job_file("web", f"echo ready; until [ -e page ]; do sleep 0.1; done; {server}"))
    team.until_log(ref, "ready")
    with forwarding(laptop, ref, "8123:0") as (process, url):
        wait_until(lambda: b"Nothing is listening on port 8123" in process.stderr.readline())
        command = "echo hello >page; until netstat -ltn | grep -q 8123; do sleep 0.1; done; pwd; exit 4"
        said = laptop.run("shell", ref, "--", "sh", "-c", command, code=4)
        assert (said.stdout, said.stderr) == ("/data\n", "")
        assert [fetch(f"{url}page") for _ in range(3)] == [b"hello\n"] * 3
    team.configure()
    with forwarding(laptop, ref, "8123:0") as (process, url):
        assert fetch(f"{url}page") == b"hello\n"
        assert fetch_as(65534, f"{url}page") == b""
        assert ports_opened_by(process.pid) == {urlsplit(url).port}
    with (
        forwarding(laptop, ref, "8125:0") as (_, url),
        socket.create_connection(("127.0.0.1", urlsplit(url).port), 30) as echo,
    ):
        for size in (1, 200, 100_000):
            echo.sendall(data := os.urandom(size))
            assert echo.makefile("rb").read(size) == data
    with forwarding(laptop, ref, "8124:0") as (process, url):
        assert fetch_as(os.getuid(), url) == b""
        wait_until(lambda: b"Nothing is listening on port 8124" in process.stderr.readline())
    with Terminal(laptop.argv("shell", ref)) as terminal:
        terminal.see("Entering", "/data $")
        terminal.type("echo $((6 * 7)) in $SLURMTUI_JOB_ID; exit\n")
        terminal.see(f"42 in {ref[2:]}", "exit=0")

    rules = [{"apiGroups": ["", "batch"], "resources": ["jobs", "pods"], "verbs": ["*"]}]
    team.admin("patch", "role", "data", f"--patch={json.dumps({'rules': rules})}")
    for args, right in (
        (("forward", ref, "8123:0"), "pods/portforward"),
        (("shell", ref, "--", "true"), "pods/exec"),
        (("cancel", ref, "--yes"), "pods/log"),
    ):
        assert right in laptop.run(*args, code=4).stderr
    assert len(team.objects("jobs")) == 1


def test_what_keeps_kubectl_from_working_is_named_with_its_fix(team, tmp_path):
    cluster, laptop = team.cluster, team.laptop
    team.create(team.manifest("paused", "true", job={"suspend": True}))
    assert laptop.json("jobs")[0]["state"] == "SUSPENDED"
    expired = {"KUBECONFIG": str(cluster.kubeconfig("CN=kim", expired=True))}
    said = laptop.run("jobs", code=4, env=expired).stderr
    assert "has expired" in said
    assert "Log in again" in said
    with_plugin = json.loads(cluster.kubeconfig("CN=kim").read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"}
    with_plugin["users"][0]["user"] = {"exec": plugin}
    failing = {"KUBECONFIG": str(laptop.file("plugin", json.dumps(with_plugin)))}
    assert "Log in again" in laptop.run("status", "k:paused", code=4, env=failing).stderr

    (tools := tmp_path / "tools").mkdir()
    for name in ("sh", "id", "head", "cat"):
        (tools / name).symlink_to(f"/usr/bin/{name}")
    assert "kubectl is not installed" in laptop.run("jobs", code=3, env={"PATH": str(tools)}).stderr
    assert laptop.json("jobs", "--offline")[0]["state"] == "SUSPENDED"

    team.configure(namespace="default")
    said = laptop.run("jobs", code=4).stderr
    assert "You may not list jobs on k (Forbidden)" in said
    assert "Check `namespace`" in said
    team.configure(context="elsewhere")
    assert "get-contexts" in laptop.run("jobs", code=2).stderr
    team.configure(context="sandbox", selector="owner=me")
    assert [job for job in laptop.json("jobs") if job["id"] == "paused"] == []


async def test_a_task_that_a_success_policy_left_out_has_not_completed_and_a_namesake_is_not_taken_for_it(
    team,
):
    first_wins = {
        "completionMode": "Indexed",
        "completions": 3,
        "parallelism": 2,
        "backoffLimit": 9,
        "successPolicy": {"rules": [{"succeededIndexes": "1"}]},
    }
    team.create(team.manifest("race", "[ $JOB_COMPLETION_INDEX = 1 ] && sleep 2", job=first_wins))
    async with team.laptop.workspace() as workspace, asyncio.timeout(60):
        cluster = workspace.cluster("k")
        await cluster.connect()
        while combined_state(jobs := (await cluster.scheduler.describe("race")).jobs) in ACTIVE_STATES:
            await asyncio.sleep(0.5)
        assert [job.id for job in jobs if job.state is State.COMPLETED] == ["race_1"]
        team.admin("delete", "job", "race")
        team.create(team.manifest("race", "true"))
        with pytest.raises(NotFound):
            await cluster.scheduler.original_submission(jobs[0])


def test_a_job_keeps_its_exit_code_once_its_pod_is_gone(team):
    team.create(team.manifest("brief", "exit 3"))
    team.laptop.run("wait", "k:brief", code=1)
    team.admin("delete", "pods", "--all")
    info = team.laptop.json("info", "k:brief")
    assert (info["state"], info["exit_code"]) == ("FAILED", 3)
