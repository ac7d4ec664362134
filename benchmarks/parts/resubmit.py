"""A whole `submit` after one line of the code was edited, beside `rsync` and then `ssh sbatch`.

rsync updates one copy in place, and slurmtui makes a new snapshot. Each logs in afresh, over a relay that
adds the round trip. They take turns, and each copy is compared with the code.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from statistics import median

import tomli_w

from benchmarks.report import Figure
from benchmarks.stage import environment
from benchmarks.terminal import NotMeasured

RTT_MS = 50
FILES, FILE_BYTES, FILES_IN_A_FOLDER = 2000, 25_000, 50
PEER = "rsync and ssh sbatch"
# Held, so that no job takes a core or writes to its copy.
HOLD = "--hold"


def _write_code(code, snapshots):
    for number in range(FILES):
        path = code / f"package{number // FILES_IN_A_FOLDER}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(FILE_BYTES // 2).hex())
    (code / "job.sh").write_text("#!/bin/sh\ntrue\n")
    job = {"command": "true", "workdir": str(snapshots), "code": {"path": "."}}
    (code / "job.toml").write_text(tomli_w.dumps(job))


def _seconds(commands, home):
    # Or the disk would still be busy with what the last one wrote.
    os.sync()
    began = time.perf_counter()
    for argv in commands:
        variables = environment(home)
        result = subprocess.run(argv, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode:
            raise NotMeasured(f"{argv[0]} failed:\n{result.stderr.decode(errors='replace')}")
    return time.perf_counter() - began


def _compare(code, copy):
    if subprocess.run(["diff", "-rq", "-x", ".slurmtui-run", code, copy]).returncode:
        raise NotMeasured(f"{copy} differs from {code}")


def measure(stage):
    sandbox, home = stage.sandbox, stage.new_folder()
    code, config = home / "code", home / "config.toml"
    snapshots, copy = sandbox.folder("snapshots"), sandbox.folder("copy")
    _write_code(code, snapshots)
    cluster = {"host": "distant", "ssh_config": str(sandbox.ssh_config)}
    config.write_text(tomli_w.dumps({"clusters": {"alpha": cluster}}))
    ssh = ["ssh", "-F", str(sandbox.ssh_config)]
    ours = [[sys.executable, "-m", "slurmtui", "--config", config, "submit", code / "job.toml", "--", HOLD]]
    theirs = [
        ["rsync", "-a", "-e", shlex.join(ssh), f"{code}/", f"distant:{copy}"],
        [*ssh, "distant", f"cd {shlex.quote(str(copy))} && sbatch {HOLD} job.sh"],
    ]
    times = []
    with sandbox.link("alpha", RTT_MS) as link:
        sandbox.add_alias("distant", link)
        for number in range(stage.loads + 1):
            (code / "train.py").write_text(f"learning_rate = {10**number}\n")
            earlier = set(snapshots.iterdir())
            times.append((_seconds(ours, home), _seconds(theirs, home)))
            (snapshot,) = set(snapshots.iterdir()) - earlier
            _compare(code, snapshot)
            _compare(code, copy)
    for folder in (home, snapshots, copy):
        shutil.rmtree(folder)
    what = f"{FILES:,} files of {FILES * FILE_BYTES // 10**6} MB in all, {RTT_MS} ms"
    (first, peer_first), again = times[0], [median(taken) for taken in zip(*times[1:], strict=True)]
    yield Figure(f"First submit, once: {what}", first, "s", PEER, peer_first, at_most_times=1)
    yield Figure(f"Submit after editing one line: {what}", again[0], "s", PEER, again[1], at_most_times=1)
