"""Draws screenshots/ from the app. The jobs are made up, since real ones would be only seconds old."""

import asyncio
import math
import os
import re
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest import mock

from slurmtui.model.files import FileChunk, FileEntry, FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.log_file import LogFile
from slurmtui.tui.app import SlurmtuiApp
from tests.snapshots.stand_ins import NOW, FixedCluster, workspace_of
from tests.support.driver import Driver

FOLDER = Path(__file__).parents[1] / "screenshots"
MINUTE, HOUR = 60, 3600


def job(ref, name, state, age, elapsed=None, **fields):
    """Returns a job that was submitted `age` seconds ago. One that has ended started at once."""
    cluster, job_id = ref.split(":")
    folder = f"/scratch/me/{name}"
    usual = {"user": "me", "partition": "gpu" if "gpus" in fields else "cpu", "workdir": folder}
    if state == "RUNNING":
        usual |= {"start": NOW - elapsed, "elapsed": elapsed}
    elif elapsed:
        usual |= {"start": NOW - age, "elapsed": elapsed, "end": NOW - age + elapsed}
    usual |= {"submit": NOW - age, "stdout": f"{folder}/slurm-{job_id}.out"}
    return Job(cluster=cluster, id=job_id, name=name, state=State(state), **usual | fields)


def sweep():
    for index, values in enumerate(product(("1e-4", "3e-4", "1e-3", "3e-3"), ("128", "256"), "012")):
        state = "COMPLETED" if index < 14 else "RUNNING" if index < 18 else "PENDING"
        yield job(
            *(f"alpha:48190_{index}", "lr-sweep", state, 4 * HOUR, None if index >= 18 else 2875 - index * 9),
            gpus=1,
            time_limit=HOUR,
            node_list=f"gpu-0{index % 4 + 1}",
            parameters=tuple(zip(("lr", "batch", "seed"), values, strict=True)),
        )


JOBS = [
    job(
        "alpha:48213",
        "finetune-vit",
        "RUNNING",
        3 * HOUR,
        9667,
        gpus=4,
        node_list="gpu-07",
        time_limit=8 * HOUR,
    ),
    *sweep(),
    job(
        "beta:9874",
        "md-lysozyme",
        "RUNNING",
        20 * HOUR,
        68_412,
        node_list="cn[112-115]",
        time_limit=24 * HOUR,
    ),
    job("beta:9931", "md-lysozyme-350K", "PENDING", 25 * MINUTE, note="waiting for free resources"),
    job("alpha:48214", "evaluate", "PENDING", 3 * HOUR, gpus=1, note="waiting for another job"),
    job("beta:9912", "align-reads", "FAILED", 50 * MINUTE, 134, exit_code=1),
    job("beta:9907", "build-index", "OUT_OF_MEMORY", 2 * HOUR, 1093, memory=32 << 30),
    job("beta:9909", "build-index", "COMPLETED", 95 * MINUTE, 2531),
    job("alpha:48102", "prepare-data", "COMPLETED", 6 * HOUR, 1406),
]


def epoch_line(epoch):
    loss, accuracy = 0.31 + 2.1 * math.exp(-epoch / 7), 0.92 - 0.5 * math.exp(-epoch / 6)
    saved = f"\x1b[34mINFO\x1b[0m saved checkpoints/epoch-{epoch:03}.pt\n" * (epoch % 5 == 0)
    return (
        f"epoch {epoch:2}/60 \x1b[36m{'━' * 20}\x1b[0m 100%  "
        f"loss \x1b[1m{loss:.3f}\x1b[0m  val_accuracy \x1b[32m{accuracy:.3f}\x1b[0m\n{saved}"
    )


TRAINING = "".join(map(epoch_line, range(1, 24))) + f"epoch 24/60 \x1b[36m{'━' * 13:20}\x1b[0m  65%"
SCRIPT = """#!/bin/bash
#SBATCH --job-name=finetune-vit
#SBATCH --partition=gpu
#SBATCH --gres=gpu:4
#SBATCH --mem=64G
#SBATCH --time=08:00:00

module load cuda
source .venv/bin/activate

srun python train.py \\
    --config config.yaml \\
    --epochs 60
"""
CONTENTS = {
    "slurm-48213.out": TRAINING,
    "slurm-9912.out": "Traceback (most recent call last):\nFileNotFoundError: reads/S02_R1.fastq.gz\n",
    "train.sbatch": SCRIPT,
}
FILES = [
    FileEntry("checkpoints", FileKind.FOLDER, 4096, NOW - 26 * MINUTE),
    FileEntry("figures", FileKind.FOLDER, 4096, NOW - 5 * MINUTE),
    FileEntry("config.yaml", FileKind.FILE, 412, NOW - 3 * HOUR),
    FileEntry("metrics.csv", FileKind.FILE, 1180, NOW - 5 * MINUTE),
    FileEntry("model.py", FileKind.FILE, 7215, NOW - 50 * HOUR),
    FileEntry("slurm-48213.out", FileKind.FILE, len(TRAINING.encode()), NOW - 2),
    FileEntry("train.py", FileKind.FILE, 5300, NOW - 4 * HOUR),
    FileEntry("train.sbatch", FileKind.FILE, len(SCRIPT), NOW - 3 * HOUR),
]


def content_of(path):
    return CONTENTS.get(Path(path).name, "").encode()


class WorkingDay(FixedCluster):
    async def connect(self):
        self.connected = True

    async def wait_lost(self):
        await asyncio.Event().wait()

    async def locate_log(self, job, *, stderr):
        return [LogFile(job.stdout)]

    async def stat(self, path):
        written = next((job.end for job in JOBS if job.stdout == path), None) or NOW
        return FileEntry(path, FileKind.FILE, len(content_of(path)), written)

    async def read(self, path, offset, length):
        content = content_of(path)
        start = offset if offset >= 0 else max(0, len(content) + offset)
        return FileChunk(content[start:][:length], start, len(content))

    async def list(self, folder, limit=None):
        return FILES


def save(user, name):
    svg = user.app.export_screenshot(title="slurmtui")
    # The fonts would be fetched from the web, and some viewers drop leading spaces.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas").replace(
        "<svg ", '<svg xml:space="preserve" ', 1
    )
    (FOLDER / f"{name}.svg").write_text(svg)


async def draw(name, size, keys, *texts):
    app = SlurmtuiApp(workspace_of(JOBS, kind=WorkingDay))
    async with app.run_test(size=size) as pilot:
        user = Driver(pilot)
        await user.see("● alpha", "● beta", "epoch 24")
        await user.press(*keys)
        await user.see(*texts)
        await user.until(lambda: user.has_drawn)
        save(user, name)
        app.workers.cancel_all()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, mock.patch.object(time, "time", lambda: NOW):
        os.environ.update(TZ="UTC", XDG_STATE_HOME=home, XDG_CACHE_HOME=home, XDG_DATA_HOME=home)
        os.environ.pop("NO_COLOR", None)
        time.tzset()
        asyncio.run(draw("jobs", (120, 30), (), "following", "FileNotFoundError"))
        asyncio.run(draw("files", (80, 24), ("f", "G"), "module load"))
