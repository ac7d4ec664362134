"""`max_restarts` on real Slurm. Its shortest limit is a minute, so all the jobs wait at the same time."""

import csv
import re

import pytest

from tests.sandbox import Sandbox
from tests.sandbox.release import slurm_release
from tests.sandbox.waiting import wait_until
from tests.support.laptop import Laptop

SITE = """\
AuthInfo=socket={munge},cred_expire=5
JobRequeue=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=batch Nodes=ALL Default=YES PreemptMode=OFF PriorityTier=2
PartitionName=requeues Nodes={name}-1 PreemptMode=REQUEUE
PartitionName=grace Nodes={name}-2 PreemptMode=CANCEL GraceTime=25
"""
# Each attempt does 10 steps, and waits for TERM unless it is attempt $1. Its checkpoint is 2 steps behind.
TRAIN = """#!/bin/bash
trap 'sleep 1; echo $((step - 2)) > "$2/checkpoint"; echo saved; exit $code' TERM
from=$(cat "$2/checkpoint" 2>/dev/null || echo 0) attempt=$((${SLURM_RESTART_COUNT:-0} + 1)) code=${3:-0}
[ $from != 0 ] || echo step,loss > "$2/metrics.csv"
for step in $(seq $((from + 1)) $((from + 10))); do
  echo "step $step loss $((100 - step)).$attempt"; echo "$step,$((100 - step)).$attempt" >> "$2/metrics.csv"
done
[ $attempt != $1 ] || exit 0
sleep 600 & wait
"""
NO_REQUEUE = """
function slurm_job_submit(job) job.requeue = 0; return 0 end
function slurm_job_modify() return 0 end
"""
JOB = """
command = "{command}"
[code]
[results]
pull = ["{{out}}"]
clean_up = true
[resources]
time = "{time}"
max_restarts = {restarts}
{more}
"""


class Site:
    def __init__(self, sandbox, laptop):
        self.sandbox, self.laptop = sandbox, laptop
        (laptop.folder / "code").mkdir()
        laptop.file("code/train.sh", TRAIN).chmod(0o755)

    def file(self, command, restarts=5, time="1m", more=""):
        text = JOB.format(command=command, restarts=restarts, time=time, more=more)
        return self.laptop.file("code/job.toml", text)

    def submit(self, *job, cluster="alpha", **keys):
        return self.laptop.run("submit", "-c", cluster, self.file(*job, **keys)).stdout.strip()

    def admin(self, ref, *argv):
        cluster, job_id = ref.split(":")
        return self.sandbox.clusters[cluster].admin(*(word.format(job_id) for word in argv)).strip()

    def see(self, ref, text):
        path = re.search(r"StdOut=(\S+)", self.admin(ref, "scontrol", "show", "job", "{}"))[1]
        wait_until(lambda: text in self.admin(ref, "sh", "-c", f"cat {path} || :"), timeout=90, what=text)

    def end(self, ref):
        """The state in which it ends, and its restarts."""
        self.sandbox.wait_for(
            *ref.split(":"), "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", timeout=120
        )
        job = self.laptop.json("info", ref)
        return job["state"], job["restarts"]

    def curve(self, ref, *options):
        rows = csv.DictReader(self.laptop.run("metrics", ref, "--csv", *options).stdout.splitlines())
        return [(int(float(row["x"])), float(row["mean"])) for row in rows]


@pytest.mark.long
def test_jobs_restart_at_their_limit_and_when_preempted_and_at_no_other_time(sandbox, tmp_path):
    with Sandbox(min_job_age=600, slurm_conf=SITE) as own:
        laptop = Laptop(tmp_path, own.ssh_config).configure("alpha", "beta")
        site = Site(own, laptop)
        three_limits = site.submit("./train.sh 3 {out} 1; echo finished")
        with laptop.start("wait", three_limits) as waiting, laptop.start("watch") as watch:
            # The last task has the array's own id.
            sweep = site.submit("./train.sh {last} {out}", more="[sweep.parameters]\nlast = [1, 2]")
            in_a_step = site.submit("srun ./train.sh 2 {out}")
            failing = site.submit("exit 3 # {out}")
            cancelled = site.submit("trap '' TERM; sleep 600 # {out}")
            deaf = site.submit("trap '' TERM; ((SLURM_RESTART_COUNT)) || sleep 600 # {out}")
            used_up = site.submit("./train.sh 9 {out}", restarts=1)
            preempted = [
                site.submit("./train.sh 2 {out}", time="1h", more=f'partition = "{name}"', cluster="beta")
                for name in ("requeues", "grace")
            ]
            site.see(used_up, "step 10")
            laptop.run("requeue", used_up, "--yes")
            for ref in preempted:
                site.see(ref, "step 10")
            own.sbatch("beta", "true", "--nodes=2", "--exclusive")

            site.see(cancelled, "gets TERM")
            laptop.run("cancel", cancelled, "--yes")
            site.see(used_up, "max_restarts = 1 is used up")
            site.admin(used_up, "scontrol", "update", "job={}", "EndTime=now")
            site.see(three_limits, "restart 1 of 5")
            assert not list(laptop.downloads.glob(three_limits.replace(":", "-")))
            assert waiting.communicate(timeout=120)[0].decode() == f"{three_limits} COMPLETED\n"
            watch.kill()
            events = watch.communicate()[0].decode()
        # Only in the last attempt is the limit news.
        warned = set(re.findall(r"\((\S+)\) is near its time limit", events))
        assert warned <= {used_up}
        stopped = set(re.findall(r"\((\S+)\) (?:failed|was cancelled|ended)", events))
        # This release marks a job that has had grace time as PREEMPTED, even when a later attempt finishes.
        marked = preempted[1:] if slurm_release() == (24, 11) else []
        assert {failing, *marked} <= stopped <= {failing, cancelled, used_up, *marked}, events

        log = laptop.run("logs", three_limits).stdout
        assert log.count("finished") == 1
        assert log.count("saved") == 2
        assert re.search(
            rf"{three_limits}: 2 restarts, 1:\d\d in total", laptop.run("info", three_limits).stdout
        )
        steps = [(step, 100 - step + min(3, (step + 7) // 8) / 10) for step in range(1, 27)]
        assert site.curve(three_limits) == site.curve(three_limits, "--from", "{out}/metrics.csv") == steps
        ends = {
            three_limits: ("COMPLETED", 2),
            f"{sweep}_0": ("COMPLETED", 0),
            f"{sweep}_1": ("COMPLETED", 1),
            in_a_step: ("COMPLETED", 1),
            deaf: ("COMPLETED", 1),
            failing: ("FAILED", 0),
            cancelled: ("CANCELLED", 0),
            used_up: ("TIMEOUT", 1),
            **dict.fromkeys(preempted, ("COMPLETED", 1)),
            **dict.fromkeys(marked, ("CANCELLED", 1)),
        }
        assert {ref: site.end(ref) for ref in ends} == ends
        for ref in (in_a_step, preempted[1]):
            assert "saved" in laptop.run("logs", ref).stdout


@pytest.mark.long
def test_a_site_that_forbids_requeueing_refuses_max_restarts(sandbox, tmp_path):
    with Sandbox() as own:
        alpha = own.clusters["alpha"]
        site = Site(own, Laptop(tmp_path, own.ssh_config).configure("alpha"))
        job = site.file("sleep 600 # {out}")
        assert "--no-requeue" in site.laptop.run("submit", job, "--", "--no-requeue", code=2).stderr
        if slurm_release() < (21, 8):
            pytest.skip("20.11 refuses every job once this plugin is added")
        (alpha.conf.parent / "job_submit.lua").write_text(NO_REQUEUE)
        alpha.conf.write_text(alpha.conf.read_text() + "JobSubmitPlugins=lua\n")
        alpha.admin("scontrol", "reconfigure")
        wait_until(lambda: "lua" in alpha.admin("scontrol", "show", "config", check=False))
        assert "alpha forbids requeueing" in site.laptop.run("submit", job, code=1).stderr
        wait_until(lambda: not alpha.live_jobs())


@pytest.mark.long
async def test_a_requeued_task_has_its_log_and_curve_while_it_waits(sandbox, laptop):
    script = "echo step 1 loss 2.5; echo step 2 loss 1.5; sleep 600"
    folder = sandbox.folder("requeued")
    array = sandbox.sbatch("alpha", script, "--array=0-3%1", cwd=folder)
    log = folder / f"slurm-{array}_0.out"
    wait_until(lambda: log.exists() and "step 2" in log.read_text())
    async with laptop.app() as user:
        await user.see_row(f"{array} ×4", "Running")
        await user.go_to(f"alpha:{array}")
        await user.press("right", "down", "Q")
        await user.see(f"Requeue alpha:{array}_0")
        await user.press("y")
        await user.see_row(f"{array}_0", "Pending")
        await user.go_to(f"alpha:{array}_0")
        await user.see("step 2 loss 1.5")
    assert "step 2 loss 1.5" in laptop.run("logs", f"alpha:{array}_0").stdout
    wait_until(lambda: re.search(rf"{array}_0 +loss +1.5", laptop.run("metrics", f"alpha:{array}").stdout))
    assert "has not started yet" in laptop.run("logs", f"alpha:{array}_3", code=5).stderr
