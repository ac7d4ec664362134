"""Two awkward jobs with one id, one on each cluster, for tests that nothing mixes them up."""

from dataclasses import dataclass
from pathlib import Path

from tests.sandbox import wait_until

NAME = "train|a [/x] é"
FOLDER = "it's a run"

SCRIPT = """#!/bin/bash
#SBATCH --job-name="{name}"
mkdir -p results/deep
echo "weights of {cluster}" >results/model.bin
echo "notes of {cluster}" >"results/deep/it's [b]é.txt"
echo "first line from {cluster}"
until [ -e go ]; do sleep 0.1; done
echo "second line from {cluster}"
until [ -e stop ]; do sleep 0.1; done
echo "last line from {cluster}"
exit 3
"""


def script_for(cluster):
    return SCRIPT.format(name=NAME, cluster=cluster)


@dataclass
class Twins:
    id: str
    folders: dict[str, Path]


def start_twins(sandbox):
    job_id = sandbox.align_ids()
    folders = {cluster: sandbox.folder(FOLDER) for cluster in ("alpha", "beta")}
    for cluster, folder in folders.items():
        assert sandbox.sbatch(cluster, script_for(cluster), cwd=folder) == job_id
    for folder in folders.values():
        log = folder / f"slurm-{job_id}.out"
        wait_until(lambda log=log: log.exists() and log.read_text(), what="a twin's first line")
    return Twins(job_id, folders)


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
