"""Expands sbatch's filename patterns, which Slurm before 24.05 hands back raw."""

import posixpath
import re

from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group, task_ranges

_NOT_AN_ARRAY = 4294967294
_MAX_PADDING = 10


def default_pattern(job_id: str) -> str:
    return "slurm-%A_%a.out" if "_" in job_id else "slurm-%j.out"


def with_log_paths(job: Job, batch_host: str | None = None) -> Job:
    """Unchanged if it has paths already, or if its patterns name no one file."""
    output, errors = job.stdout_pattern, job.stderr_pattern or job.stdout_pattern
    if job.stdout or not output or not errors or is_task_group(job.id):
        return job
    # Without a number of its own it stands for a whole array, or for a task that is yet to get one.
    if job.raw_id is None and (not job.array_id or re.search("%[0-9]*[jJ]", output + errors)):
        return job
    stdout = log_path(output, job, batch_host)
    return replace(
        job, stdout=stdout, stderr=stdout if errors == output else log_path(errors, job, batch_host)
    )


def log_path(pattern: str, job: Job, batch_host: str | None = None) -> str | None:
    """The batch script's file. None if it is relative to an unknown folder."""
    if "\\" in pattern:
        # A backslash anywhere turns all expansion off.
        name = re.sub(r"\\(.?)", r"\1", pattern, flags=re.DOTALL)
    else:
        name = _expand(pattern, job, batch_host or _first_node(job.node_list))
    if name.startswith("/"):
        return name
    return posixpath.join(job.workdir, name) if job.workdir else None


def _expand(pattern: str, job: Job, host: str | None) -> str:
    raw_id = job.raw_id or job.id
    task = next((indexes.start for indexes in task_ranges(job.id)), _NOT_AN_ARRAY)
    numbers = {
        "j": raw_id,
        "J": raw_id,
        "A": job.array_id or raw_id,
        "a": task,
        "b": task % 10,
        "n": 0,
        "t": 0,
    }
    texts = {"s": "batch", "u": job.user, "x": job.name, "N": host and host.partition(".")[0], "%": "%"}

    def value(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), _MAX_PADDING))
        return texts.get(letter) or match[0]

    return re.sub(r"%([0-9]{0,9})([A-Za-z%])", value, pattern)


def _first_node(node_list: str | None) -> str | None:
    if node_list is None:
        return None
    return re.sub(r"\[([0-9]+)[^]]*\]", r"\1", node_list).partition(",")[0]
