"""Expands sbatch's filename patterns, which Slurm before 24.05 hands back raw, and finds a job's `%x`."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import NotFound
from slurmtui.model.job import Job
from slurmtui.model.job_id import is_task_group, task_ranges
from slurmtui.model.submission import OriginalSubmission
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.slurm.records import NEWEST, Release, query

_NOT_AN_ARRAY = 4294967294
_MAX_PADDING = 10
_KNOWN_SINCE = {"b": (24, 11), "r": (25, 11), "S": (25, 11)}

_MAX_CACHED_NAMES = 200


class Naming(Struct, frozen=True):
    """What a log's name depends on, beside the job."""

    release: Release = NEWEST
    host_names: Mapping[str, str] = {}
    """Host names by node name. Through 25.05 they are what `%N` stands for."""


_NEWEST_NAMING = Naming()


def uses(letters: str, *patterns: str | None) -> bool:
    """Whether any of the patterns has a `%` with one of these letters."""
    return any(
        pattern and re.search(f"%[0-9]*[{letters}]", pattern.replace("%%", "")) for pattern in patterns
    )


def default_pattern(job_id: str) -> str:
    return "slurm-%A_%a.out" if "_" in job_id else "slurm-%j.out"


def with_log_paths(job: Job, naming: Naming = _NEWEST_NAMING, batch_host: str | None = None) -> Job:
    """Returns the job with its log paths, or unchanged if it has them or its patterns name no one file."""
    output, errors = job.stdout_pattern, job.stderr_pattern or job.stdout_pattern
    if job.stdout or not output or not errors or is_task_group(job.id):
        return job
    # Without a number of its own it stands for a whole array, or for a task that is yet to get one.
    if job.raw_id is None and (not job.array_id or uses("jJ", output, errors)):
        return job
    stdout = log_path(output, job, naming, batch_host)
    return replace(
        job, stdout=stdout, stderr=stdout if errors == output else log_path(errors, job, naming, batch_host)
    )


def log_path(
    pattern: str, job: Job, naming: Naming = _NEWEST_NAMING, batch_host: str | None = None
) -> str | None:
    """Returns the path that a pattern gives for the batch script. None if relative to an unknown folder."""
    if "\\" in pattern:
        # A backslash anywhere turns all expansion off. Through 25.05 a doubled one stands for itself.
        replacement = r"\1" if naming.release < (25, 11) else r"\2"
        name = re.sub(r"\\(\\|([^\\]?))", replacement, pattern)
    else:
        name = _expand(pattern, job, naming, batch_host or _first_node(job.node_list))
    if name.startswith("/"):
        return name
    return posixpath.join(job.workdir, name) if job.workdir else None


def _expand(pattern: str, job: Job, naming: Naming, node: str | None) -> str:
    raw_id = job.raw_id or job.id
    task = next((indexes.start for indexes in task_ranges(job.id)), _NOT_AN_ARRAY)
    numbers = {
        "j": raw_id,
        "J": raw_id,
        "A": job.array_id or raw_id,
        "a": task,
        "b": task % 10,
        "n": 0,
        "r": job.restarts or 0,
        "t": 0,
    }
    if node and naming.release < (25, 11):
        node = naming.host_names.get(node, node).partition(".")[0]
    texts = {"s": "batch", "u": job.user, "x": job.name, "N": node, "S": job.details.sluid, "%": "%"}

    def value(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if naming.release < _KNOWN_SINCE.get(letter, naming.release):
            return f"{width or '%'}{letter}"
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), _MAX_PADDING))
        return texts.get(letter) or match[0]

    return re.sub(r"%([0-9]{0,9})([A-Za-z%])", value, pattern)


def _first_node(node_list: str | None) -> str | None:
    if node_list is None:
        return None
    return re.sub(r"\[([0-9]+)[^]]*\]", r"\1", node_list).partition(",")[0]


class FirstNames:
    """The names that jobs were submitted under. Slurm is asked once for each job or array.

    Slurm expands `%x` when a job starts, but after a rename it reports only the new name.
    """

    def __init__(
        self,
        original_submission: Callable[[Job], Awaitable[OriginalSubmission]],
        ask: Callable[[Command], Awaitable[Result]],
    ) -> None:
        self._original_submission = original_submission
        self._ask = ask
        self._names: dict[object, str | None] = {}

    async def of(self, job: Job) -> str | None:
        key = (job.array_id or job.id, job.submit)
        if key not in self._names:
            name = await self._look_up(job)
            self._names = dict(list(self._names.items())[-_MAX_CACHED_NAMES:]) | {key: name}
        return self._names[key]

    async def _look_up(self, job: Job) -> str | None:
        try:
            if name := (await self._original_submission(job)).first_name:
                return name
        except NotFound:
            pass
        # Unless it is given a name, sbatch names a job after its script.
        listed = await self._ask(
            query("squeue", f"--jobs={job.id}", "--states=all", "--noheader", "--format=%o")
        )
        return posixpath.basename(listed.output.partition("\n")[0]) or None
