"""The whole loop from the command line, checked on the cluster's side too."""

import os
import re
import shutil
import signal
from datetime import datetime
from functools import partial

import pytest

from tests.sandbox import wait_until
from tests.support.twins import FOLDER, NAME, files_under, script_for, start_twins


@pytest.fixture
def twins(sandbox):
    return start_twins(sandbox)


def test_jobs_lists_both_clusters(sandbox, laptop, twins):
    held = sandbox.sbatch("alpha", "true", "--hold")
    foreign = sandbox.sbatch("alpha", "sleep 300", user=sandbox.other_user)
    jobs = {(job["cluster"], job["id"]): job for job in laptop.json("jobs")}
    for cluster, folder in twins.folders.items():
        job = jobs[cluster, twins.id]
        assert (job["name"], job["state"], job["workdir"]) == (NAME, "RUNNING", str(folder))
    assert (jobs["alpha", held]["state"], jobs["alpha", held]["reason"]) == ("PENDING", "JobHeldUser")
    assert ("alpha", foreign) not in jobs
    table = laptop.run("jobs", "-c", "beta").stdout
    assert table.split("\n")[1].split()[:5] == [f"beta:{twins.id}", *NAME.split(), "RUNNING"]
    assert "alpha:" not in table


@pytest.mark.long
def test_info_agrees_with_accounting_before_and_after_the_queue_forgets(sandbox, laptop, twins):
    folder = twins.folders["beta"]
    assert laptop.run("status", f"beta:{twins.id}").stdout == "RUNNING\n"
    for name in ("go", "stop"):
        (folder / name).touch()
    sandbox.wait_accounted("beta", twins.id, "FAILED")
    fresh = laptop.json("info", f"beta:{twins.id}")
    sacct = ("sacct", "-nXP", "-j", twins.id, "-o", "Submit,Start,End,ElapsedRaw,CPUTimeRAW,NodeList")
    *numbers, nodes = sandbox.run("beta", "env", "SLURM_TIME_FORMAT=%s", *sacct).strip().split("|")
    times = [datetime.fromisoformat(fresh[field]).timestamp() for field in ("submit", "start", "end")]
    assert [*times, fresh["elapsed"], fresh["cpu_time"]] == [int(number) for number in numbers]
    expected = {
        "cluster": "beta",
        "id": twins.id,
        "name": NAME,
        "user": sandbox.user.name,
        "state": "FAILED",
        "native_state": "FAILED",
        "reason": None,
        "explanation": "exited with code 3",
        "exit_code": 3,
        "partition": "batch",
        "node_list": nodes,
        "node_count": 1,
        "signal": None,
        "consumed_energy": None,
        "workdir": str(folder),
        "stdout": str(folder / f"slurm-{twins.id}.out"),
    }
    assert {field: fresh[field] for field in expected} == expected

    sandbox.wait_forgotten("beta", twins.id)
    assert laptop.json("info", f"beta:{twins.id}") | {"stdout": 0, "stderr": 0} == fresh | {
        "stdout": 0,
        "stderr": 0,
    }
    assert (twins.id, "FAILED") in [(job["id"], job["state"]) for job in laptop.json("jobs", "-c", "beta")]
    assert laptop.run("logs", f"beta:{twins.id}").stdout.endswith("last line from beta\n")
    printed = laptop.run("info", f"beta:{twins.id}").stdout
    assert re.match(r"Failed after 0:\d\d: exited with code 3\n\nJob\n", printed)
    shown = dict(re.findall(r"(?m)^  (\S.*?)  +(.*)$", printed))
    assert shown.keys() >= {"ID", "State", "User", "Nodes", "Partition", "Submitted", "Started", "Ended"}
    in_home = f"~/{folder.relative_to(sandbox.user.home)}"
    assert (shown["Name"], shown["Exit code"], shown["Folder"]) == (NAME, "3", in_home)
    assert laptop.run("status", f"alpha:{twins.id}").stdout == "RUNNING\n"


def test_a_bare_id_is_refused_where_two_clusters_have_it(sandbox, laptop, twins):
    refusal = laptop.run("cancel", twins.id, "--yes", code=2).stderr
    assert f"alpha:{twins.id} or beta:{twins.id}" in refusal
    assert laptop.run("logs", "-c", "beta", twins.id).stdout == "first line from beta\n"
    only_alpha = sandbox.sbatch("alpha", "true", "--hold")
    assert laptop.json("info", only_alpha)["cluster"] == "alpha"
    assert sandbox.state("alpha", twins.id) == sandbox.state("beta", twins.id) == "RUNNING"


@pytest.mark.parametrize("job", ["alpha:999999", "999999", "alpha:--all", "alpha:1;id"])
def test_no_such_job(laptop, job):
    assert "no job" in laptop.run("status", job, code=5).stderr


@pytest.mark.parametrize("on_cluster", [False, True], ids=["local script", "script on the cluster"])
def test_submit(sandbox, laptop, on_cluster):
    folder = sandbox.folder(FOLDER)
    if on_cluster:
        source = ("--remote", sandbox.user.write(folder / "my job.sh", script_for("beta")))
    else:
        source = (laptop.file("my job.sh", script_for("beta")), "--workdir", folder)
    cluster, job_id = laptop.run("submit", "-c", "beta", *source, "--", "--time=7").stdout.strip().split(":")
    assert cluster == "beta"
    assert (
        sandbox.run("beta", "squeue", "-h", "-o", "%i\t%j\t%Z\t%l") == f"{job_id}\t{NAME}\t{folder}\t7:00\n"
    )
    assert sandbox.run("beta", "scontrol", "write", "batch_script", job_id, "-") == script_for("beta")
    assert sandbox.run("alpha", "squeue", "-h") == ""


def test_submit_normalizes_a_windows_script_names_the_job_after_it_and_leaks_no_variable(laptop):
    script = laptop.file(
        "wïn 1.sh", b'\xef\xbb\xbf#!/bin/sh\r\necho "$SLURM_JOB_NAME ${SLURM_TIME_FORMAT-}${LC_ALL-}."\r\n'
    )
    result = laptop.run("submit", "-c", "alpha", script, "--follow")
    assert result.stdout.split("\n")[1:] == ["wïn 1.sh .", ""]
    assert "ended COMPLETED" in result.stderr


def test_submit_follow_fails_with_the_job(laptop):
    result = laptop.run(
        "submit", "-c", "alpha", laptop.file("a.sh", "#!/bin/sh\nexit 4\n"), "--follow", code=1
    )
    assert "ended FAILED: exited with code 4" in result.stderr


def test_submits_that_are_refused_leave_no_job(sandbox, laptop):
    script = laptop.file("a.sh", "#!/bin/sh\nsleep 300\n")
    for arguments, code, message in [
        (("-c", "alpha", script, "--", "-p", "nowhere"), 1, "invalid partition"),
        (("-c", "alpha", script, "--workdir", "~/nowhere"), 5, "Create the working directory"),
        (("-c", "alpha", "missing.sh"), 5, "does not exist on this machine"),
        (("-c", "alpha", "--remote", "missing.sh"), 5, "does not exist on alpha"),
        (("-c", "alpha", laptop.file("b.sh", "sleep 300\n")), 2, "#!/bin/bash"),
        (("-c", "alpha", script, "--", "--time=5", "b.sh"), 2, "b.sh is neither an option"),
        (("-c", "alpha", script, "--", "--exclusive", "b.sh"), 2, "b.sh is neither an option"),
        (("-c", "alpha", script, "--", "--wait"), 2, "--follow"),
        ((script,), 2, "-c alpha or -c beta"),
    ]:
        assert message in laptop.run("submit", *arguments, code=code).stderr
    assert laptop.run("submit", "-c", "alpha", script, "--dry-run").stdout == script.read_text()
    assert sandbox.run("alpha", "squeue", "-h") == ""


@pytest.mark.long
def test_logs_follows_until_the_job_ends(laptop, twins):
    folder = twins.folders["alpha"]
    with laptop.start("logs", "-f", f"alpha:{twins.id}") as follower:
        assert follower.stdout.readline() == b"first line from alpha\n"
        (folder / "go").touch()
        assert follower.stdout.readline() == b"second line from alpha\n"
        (folder / "stop").touch()
        assert follower.stdout.read() == b"last line from alpha\n"
        assert follower.wait() == 0
    assert laptop.run("logs", f"alpha:{twins.id}", "-n", 2).stdout.startswith("second line")


@pytest.mark.parametrize(
    ("sent", "on_interrupt"), [(signal.SIGINT, signal.SIG_DFL), (signal.SIGTERM, signal.SIG_IGN)]
)
def test_an_interrupt_exits_130(laptop, twins, sent, on_interrupt):
    as_the_shell_left_it = partial(signal.signal, signal.SIGINT, on_interrupt)
    with laptop.start("logs", "-f", f"alpha:{twins.id}", preexec_fn=as_the_shell_left_it) as follower:
        follower.stdout.readline()
        follower.send_signal(sent)
        assert (follower.wait(), follower.stderr.read().strip()) == (130, b"")


def test_a_log_that_is_rewritten_longer_is_read_from_its_start(laptop, twins):
    folder = twins.folders["alpha"]
    with laptop.start("logs", "-f", f"alpha:{twins.id}") as follower:
        follower.stdout.readline()
        with (folder / f"slurm-{twins.id}.out").open("r+") as log:
            log.write("the second run, with a longer first line\n")
        assert follower.stdout.readline() == b"the second run, with a longer first line\n"
        assert b"was truncated" in follower.stderr.readline()


def test_piped_logs_are_the_exact_bytes(sandbox, laptop):
    folder = sandbox.folder("bytes")
    job = sandbox.sbatch("alpha", "head -c 3000000 /dev/urandom; echo wrong >&2", "-e", "e-%j", cwd=folder)
    sandbox.wait_for("alpha", job, "COMPLETED")
    printed = laptop.run("logs", f"alpha:{job}").stdout.encode(errors="surrogateescape")
    assert printed == (folder / f"slurm-{job}.out").read_bytes()
    with laptop.start("logs", f"alpha:{job}") as cut_short:
        cut_short.stdout.close()
        assert (cut_short.wait(), cut_short.stderr.read()) == (0, b"")
    assert laptop.run("logs", f"alpha:{job}", "--stderr").stdout == "wrong\n"


@pytest.mark.long
def test_an_array_is_one_job_and_its_tasks_are_their_own(sandbox, laptop):
    script = 'echo "task $SLURM_ARRAY_TASK_ID"; sleep 300'
    array = sandbox.sbatch("alpha", script, "--array=1-6%2", cwd=sandbox.folder("array"))
    expected = f"==> alpha:{array}_1 <==\ntask 1\n==> alpha:{array}_2 <==\ntask 2\n"
    sandbox.wait_for("alpha", f"{array}_2", "RUNNING")
    wait_until(lambda: laptop.run("logs", f"alpha:{array}").stdout == expected)
    assert laptop.json("info", f"alpha:{array}")["explanation"] == "2 running, 4 pending"
    assert laptop.run("status", f"alpha:{array}_5").stdout == "PENDING\n"

    assert laptop.run("cancel", "-y", f"alpha:{array}_6").stdout == f"alpha:{array}_6 cancelled\n"
    assert sandbox.run("alpha", "squeue", "-hr", "-o", "%K", "-S", "i").split() == ["1", "2", "3", "4", "5"]
    assert "(5 tasks)" in laptop.run("cancel", f"alpha:{array}", code=2).stderr
    laptop.run("cancel", "-y", f"alpha:{array}")
    assert sandbox.run("alpha", "squeue", "-h") == ""
    wait_until(lambda: laptop.json("info", f"alpha:{array}")["explanation"] == "6 cancelled")
    assert array not in [job["id"] for job in laptop.json("jobs", "-c", "alpha")]


def test_cancel_needs_a_yes_and_reports_what_happened(sandbox, laptop, twins):
    refusal = laptop.run("cancel", f"beta:{twins.id}", code=2).stderr
    assert f'beta:{twins.id} "{NAME}"' in refusal
    assert "--yes" in refusal
    assert sandbox.state("beta", twins.id) == "RUNNING"

    assert laptop.run("cancel", f"beta:{twins.id}", "--yes").stdout == f"beta:{twins.id} cancelled\n"
    assert (sandbox.state("beta", twins.id), sandbox.state("alpha", twins.id)) == ("CANCELLED", "RUNNING")
    assert "had already finished" in laptop.run("cancel", f"beta:{twins.id}").stdout

    foreign = sandbox.sbatch("alpha", "sleep 300", "--hold", user=sandbox.other_user)
    assert (
        "was refused: Access/permission denied"
        in laptop.run("cancel", "-y", f"alpha:{foreign}", code=1).stdout
    )


def test_read_only_refuses_changes(sandbox, laptop, twins):
    laptop.configure("alpha", alpha={"read_only": True})
    assert "read-only" in laptop.run("cancel", "-y", f"alpha:{twins.id}", code=1).stderr
    assert "read-only" in laptop.run("submit", laptop.file("a.sh", "#!/bin/sh\nsleep 9\n"), code=1).stderr
    assert sandbox.run("alpha", "squeue", "-h", "-o", "%i %T") == f"{twins.id} RUNNING\n"


def test_ls_and_get(laptop, twins):
    job, folder = f"beta:{twins.id}", twins.folders["beta"]
    listed = [(entry["name"], entry["kind"], entry["size"]) for entry in laptop.json("ls", job)]
    assert listed == [("results", "folder", None), (f"slurm-{twins.id}.out", "file", 21)]
    assert laptop.run("ls", job, "results/deep").stdout.endswith("  it's [b]é.txt\n")
    assert "does not exist on beta" in laptop.run("ls", job, "nothing", code=5).stderr

    laptop.run("get", job, "results/deep/it's [b]é.txt", "results/", "-o", "out")
    assert (laptop.folder / "out/it's [b]é.txt").read_text() == "notes of beta\n"
    assert files_under(laptop.folder / "out/results") == files_under(folder / "results")

    arrived = laptop.downloads / f"beta-{twins.id}" / FOLDER
    assert laptop.run("get", job).stdout == f"{arrived}\n"
    assert files_under(arrived) == files_under(folder)
    (arrived / "results/model.bin").write_text("my own edit")
    assert "--overwrite" in laptop.run("get", job, code=1).stderr
    assert (arrived / "results/model.bin").read_text() == "my own edit"
    laptop.run("get", job, "--overwrite")
    assert files_under(arrived) == files_under(folder)
    laptop.run("get", job, "nothing", code=5)


def test_a_refused_key_is_explained_and_the_other_cluster_is_listed(sandbox, laptop, twins):
    laptop.configure("beta", gamma={"host": "badkey"})
    result = laptop.run("jobs", code=4)
    for part in ("gamma", sandbox.user.name, "127.0.0.1", str(sandbox.wrong_key), "SSH key may be wrong"):
        assert part in result.stderr
    assert f"beta:{twins.id}" in result.stdout
    assert f"say beta:{twins.id}" in laptop.run("status", twins.id, code=4).stderr


def test_an_unknown_host_key_stops_a_script_before_the_login(sandbox, laptop):
    sandbox.add_alias("stranger", sandbox.servers["alpha"], f"UserKnownHostsFile {laptop.folder}/known_hosts")
    logins = sandbox.servers["alpha"].logins()
    laptop.configure("stranger")
    assert "SHA256:" in laptop.run("jobs", code=4).stderr
    assert sandbox.servers["alpha"].logins() == logins


def test_an_unreachable_cluster_exits_3_and_the_other_is_listed(sandbox, laptop, twins):
    link = sandbox.link("alpha")
    link.refuse(True)
    sandbox.add_alias("down", link)
    result = laptop.configure("beta", "down").run("jobs", code=3)
    assert f"beta:{twins.id}" in result.stdout
    assert "down" in result.stderr


def test_an_ssh_alias_needs_no_config(sandbox, laptop, twins):
    # ssh reads ~/.ssh/config from the password database, so only a wrapper can point it elsewhere.
    laptop.file("ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {sandbox.ssh_config} "$@"\n').chmod(0o755)
    laptop.config = None
    jobs = laptop.json("-c", "beta", "jobs", env={"PATH": f"{laptop.folder}:{os.environ['PATH']}"})
    assert (jobs[0]["cluster"], jobs[0]["id"]) == ("beta", twins.id)


def test_a_login_node_needs_no_config(sandbox, laptop):
    laptop.config = None
    on_alpha = sandbox.clusters["alpha"].variables
    ref = laptop.run(
        "submit", laptop.file("a.sh", "#!/bin/sh\npwd\nsleep 300\n"), env=on_alpha
    ).stdout.strip()
    sandbox.wait_for("alpha", ref.removeprefix("local:"), "RUNNING")
    assert laptop.json("jobs", env=on_alpha)[0]["workdir"] == str(laptop.folder)
    wait_until(lambda: [log for log in laptop.folder.glob("slurm-*.out") if log.read_text()])
    assert laptop.run("logs", ref, env=on_alpha).stdout == f"{laptop.folder}\n"
