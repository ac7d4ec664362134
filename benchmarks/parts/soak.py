"""Half an hour with 20 clusters, jobs coming and going, and four logs followed.

The clusters are accounts on the sandbox's two, each with its own login. Each round samples the app, and
the median of the last sixth of the samples is compared with that of the second.
"""

import itertools
import os
import re
import signal
import time
from pathlib import Path
from statistics import median

from benchmarks import processes, screens
from benchmarks.report import Figure
from benchmarks.stage import PENDING
from tests.sandbox import wait_until

CLUSTERS = 20
LOGS = 4
ROUND = 3
ROUNDS_BETWEEN_VISITS = 20
# Each line has its log's number and the time, so that the screen shows whether it is still followed.
WRITER = 'while :; do printf "\\r50%%\\rlog{number} at %s loss=0.5\\n" $(date +%s); sleep 0.1; done'
MEASURES = (("memory", "MB"), ("asyncio tasks", ""), ("threads", ""), ("file descriptors", ""))


def _see_fresh_logs(app):
    now = int(time.time())

    def is_fresh(screen):
        stamps = re.findall(r"log(\d) at (\d+)", screen.text)
        return len({number for number, moment in stamps if int(moment) >= now}) == LOGS

    app.see(is_fresh, "a new line in each log", 60)


def _pin_logs(app):
    for number in range(LOGS):
        app.press("/")
        app.type(f"writer{number}")
        app.press("Enter")
        app.see(lambda screen, log=f"log{number} at": log in screen.text, "its log")
        for key in ("p", "/", "C-u", "Enter"):
            app.press(key)
    app.press("P")


def _visit_the_grid(app):
    app.press("Escape")
    app.see(lambda screen: "s Submit" in screen.text, "the grid")
    app.type("Gkkjg")
    app.press("P")


def _sample(app, counts):
    before = len(counts.read_text().split())
    os.kill(app.pid, signal.SIGUSR1)
    (tasks,) = wait_until(lambda: counts.read_text().split()[before:])
    threads, descriptors = (len(os.listdir(f"/proc/{app.pid}/{each}")) for each in ("task", "fd"))
    return processes.resident_megabytes(app.pid), int(tasks), threads, descriptors


def measure(stage):
    sandbox, counts = stage.sandbox, stage.new_folder() / "tasks"
    counts.touch()
    accounts = [stage.add_account(("alpha", "beta")[number % 2]) for number in range(CLUSTERS)]
    for number, account in enumerate(accounts[:LOGS]):
        sandbox.sbatch(account.cluster, WRITER.format(number=number), f"-Jwriter{number}", user=account.user)
    hosts = {f"site{number}": account.alias for number, account in enumerate(accounts)}
    program = [Path(__file__).parent.with_name("counted_app.py")]
    samples, jobs = [], CLUSTERS * PENDING + LOGS
    with stage.slurmtui_on(hosts, program=program, TASK_COUNTS=counts) as app:
        app.see(lambda screen: sum(screens.tally(screen).values()) == jobs, "every cluster's jobs", 120)
        _pin_logs(app)
        end = time.monotonic() + 60 * stage.minutes
        for turn, account in enumerate(itertools.cycle(accounts), 1):
            if time.monotonic() > end:
                break
            script = f"echo working; sleep 8; exit {int(turn % 7 == 0)}"
            sandbox.sbatch(account.cluster, script, "-Jchurn", user=account.user)
            jobs += 1
            if turn % ROUNDS_BETWEEN_VISITS == 0:
                _visit_the_grid(app)
            time.sleep(ROUND)
            _see_fresh_logs(app)
            samples.append(_sample(app, counts))
        app.press("Escape")
        app.see(lambda screen: sum(screens.tally(screen).values()) == jobs, "every job that came", 120)
    sixth = len(samples) // 6
    for (name, unit), values in zip(MEASURES, zip(*samples, strict=True), strict=True):
        early, late = median(values[sixth : 2 * sixth]), median(values[-sixth:])
        title = f"{stage.minutes} minutes with {CLUSTERS} clusters: {name} at the end"
        yield Figure(title, late, unit, "early on", early, at_most_times=1.1)
