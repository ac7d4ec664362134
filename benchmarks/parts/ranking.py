"""A whole `metrics --rank` of a sweep that has ended, beside `ssh cat` of the same files.

Each logs in afresh, over a relay that adds the round trip. The peer neither finds the files nor ranks.
"""

import shlex
import subprocess
import sys
import time
from statistics import median

import tomli_w

from benchmarks.report import Figure
from benchmarks.terminal import NotMeasured
from tests.sandbox.commands import BASE_ENVIRONMENT

RTT_MS = 50
TASKS, LINES = 500, 20
_CSV = f"(echo step,loss; seq -f %g,{{n}}.5 {LINES}) > {{out}}/metrics.csv"
COMMAND = f"{_CSV}; seq -f 'step=%g loss={{n}}.5' {LINES}"


def run(argv, home):
    """Returns the command's seconds and the lines that it printed."""
    began, environment = time.perf_counter(), {**BASE_ENVIRONMENT, "HOME": home}
    result = subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise NotMeasured(f"{argv[0]} failed:\n{result.stderr}")
    return time.perf_counter() - began, result.stdout.splitlines()


def _median_seconds(argv, home, times, lines):
    runs = [run(argv, home) for _ in range(times)]
    if any(len(printed) < lines for _, printed in runs):
        raise NotMeasured(f"{argv[0]} printed fewer than {lines} lines")
    return median(seconds for seconds, _ in runs)


def measure(stage):
    sandbox, home = stage.sandbox, stage.new_folder()
    folder, config = sandbox.folder("sweep"), home / "config.toml"
    job = {"command": COMMAND, "workdir": str(folder), "sweep": {"parameters": {"n": list(range(TASKS))}}}
    (home / "job.toml").write_text(tomli_w.dumps(job))
    cluster = {"host": "distant-sweep", "ssh_config": str(sandbox.ssh_config)}
    config.write_text(tomli_w.dumps({"clusters": {"alpha": cluster}}))
    ours = [sys.executable, "-m", "slurmtui", "--config", config]
    ssh = ["ssh", "-F", sandbox.ssh_config, cluster["host"]]
    with sandbox.link("alpha", RTT_MS) as link:
        sandbox.add_alias(cluster["host"], link)
        _, (ref,) = run([*ours, "submit", home / "job.toml"], home)
        run([*ours, "wait", ref], home)
        for what, options, files in (
            ("logs", [], "*.out"),
            ("CSV files", ["--from", "{out}/metrics.csv"], "$(find . -name metrics.csv)"),
        ):
            rank = [*ours, "metrics", ref, "--rank", "loss", *options]
            cat = [*ssh, f"cd {shlex.quote(str(folder))} && cat {files}"]
            yield Figure(
                f"Rank a sweep of {TASKS} tasks by its {what}, {RTT_MS} ms",
                _median_seconds(rank, home, stage.loads, TASKS),
                "s",
                "ssh cat",
                _median_seconds(cat, home, stage.loads, TASKS * LINES),
            )
