"""What each tool costs while nobody is at the keyboard.

The tools run side by side, each as its own user. Requests are the growth of that user's line in sdiag, and
one squeue makes several. CPU includes child processes, so it has squeue for turm, but not behind sshd.
"""

import re
import time
from contextlib import ExitStack

from benchmarks import screens
from benchmarks.processes import cpu_seconds, is_running
from benchmarks.report import Figure
from benchmarks.terminal import NotMeasured

# The app slows down after 60 s. The rest keeps its last quick poll out of the count.
LEFT_ALONE = 65
MINUTE = 60


def _requests(stage, account):
    """sdiag and the daemons run as root, so a user's line holds only what their tool sent."""
    report = stage.sandbox.clusters[account.cluster].admin("sdiag")
    return int(re.search(rf"\(\s*{account.user.uid}\) count:(\d+)", report)[1])


def measure(stage):
    launchers = {"slurmtui": stage.slurmtui, "turm": stage.turm, "lazyslurm-py": stage.lazyslurm}
    accounts = {name: stage.add_account() for name in launchers}
    with ExitStack() as running:
        tools = {name: running.enter_context(launch(accounts[name])) for name, launch in launchers.items()}
        for name, tool in tools.items():
            tool.see(screens.shows_queued_job, f"the jobs in {name}")
        time.sleep(LEFT_ALONE)
        requests_before = {name: _requests(stage, accounts[name]) for name in tools}
        cpu_before = {name: cpu_seconds(tool.pid) for name, tool in tools.items()}
        time.sleep(MINUTE)
        cpu = {name: cpu_seconds(tool.pid) - cpu_before[name] for name, tool in tools.items()}
        requests = {name: _requests(stage, accounts[name]) - requests_before[name] for name in tools}
        for name, tool in tools.items():
            # A tool that has stopped watching would look the most polite.
            if not is_running(tool.pid) or not requests[name]:
                raise NotMeasured(f"{name} ended, or did not poll for a minute:\n{tool.look().text}")

    asked, used = "Idle, 20 pending jobs: controller requests", "Idle, 20 pending jobs: CPU in a minute"
    for peer in ("turm", "lazyslurm-py"):
        yield Figure(asked, requests["slurmtui"], "/min", peer, requests[peer], at_most=4)
    yield Figure(used, cpu["slurmtui"], "s", "turm", cpu["turm"], at_most_times=1)
    yield Figure(used, cpu["slurmtui"], "s", "lazyslurm-py", cpu["lazyslurm-py"])
