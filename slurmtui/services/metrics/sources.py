"""Where a job's metrics are read from: one of its logs, or a file in its folder."""

import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from slurmtui.base.text import suggest
from slurmtui.errors import ActionFailed, NotFound, UsageError
from slurmtui.model.files import FileEntry
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import family_of, split_id, task_index
from slurmtui.model.log_file import is_named_for
from slurmtui.model.metrics_parsing import TABLE_ENDINGS
from slurmtui.model.spec import OUT, JobSpec, fill_in, names_in, out_stem
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import Located, locate

_ENDINGS = (*TABLE_ENDINGS, ".jsonl", ".ndjson")
_DEPTH = 3
_MOST_OFFERED = 50


class Source(NamedTuple):
    file: str | None = None
    """From the working directory, with placeholders. None is the log."""
    stderr: bool = False

    def __str__(self) -> str:
        return self.file or ("the error log" if self.stderr else "the log")


async def find_source(cluster: Cluster, job: Job, source: Source, *, search: bool) -> Located:
    if source.file is None or job.state is State.PENDING:
        log = await locate(cluster, job, stderr=source.stderr, search=search)
        if log.changed_since and not is_named_for(job, log.path):
            raise ActionFailed(
                f"The log of {job.ref} was written to after it ended, perhaps by another job",
                hint=f"To read it all the same, name it as the file: {log.path}",
            )
        return log
    values = await _placeholders(cluster, job)
    if unknown := sorted(names_in(source.file) - values.keys()):
        raise UsageError(
            f"{{{unknown[0]}}} stands for nothing in {job.ref}", hint=suggest(unknown[0], values)
        )
    if job.workdir is None and not source.file.startswith(("/", "~")):
        raise NotFound(f"The working directory of {job.ref} is not known", hint="Give the file's whole path.")
    return Located(cluster.host.account.absolute(fill_in(source.file, values), job.workdir))


async def files_to_offer(cluster: Cluster, job: Job, *, for_several: bool) -> list[str]:
    """The newest first. For several jobs, what names this one is turned into a placeholder."""
    if job.workdir is None:
        return []
    values = await _placeholders(cluster, job)
    found: dict[str, FileEntry] = {}
    for folder in (values[OUT], ""):
        for depth in range(1, _DEPTH + 1):
            with suppress(NotFound, ActionFailed):
                entries = await cluster.files.find_named(posixpath.join(job.workdir, folder), _ENDINGS, depth)
                found |= {posixpath.join(folder, entry.name): entry for entry in entries}
    outs = values[OUT].rpartition("-")[0] + "-"
    names = [
        name
        for name in sorted(found, key=lambda name: -found[name].modified)
        if name.lower().endswith(_ENDINGS)
        and (name.startswith(f"{values[OUT]}/") or not name.startswith(outs))
    ]
    if for_several:
        names = sorted((_for_any(name, values) for name in names), key=lambda name: not names_in(name))
    return names[:_MOST_OFFERED]


def _for_any(name: str, values: dict[str, str]) -> str:
    if name.startswith(f"{values[OUT]}/"):
        return f"{{{OUT}}}{name.removeprefix(values[OUT])}"
    for key in ("id", "task"):
        if key in values:
            name = re.sub(rf"(?<![0-9.]){re.escape(values[key])}(?![0-9]|\.[0-9])", f"{{{key}}}", name)
    return name


async def _placeholders(cluster: Cluster, job: Job) -> dict[str, str]:
    run, part = await cluster.runs.run_of(job) or (None, None)
    index = task_index(job.id)
    task = str(part.number_of(index)) if part and index is not None else split_id(job.id)[1]
    stem = run.results.out_stem if run and run.results else out_stem(JobSpec(name=job.name, command=""))
    values = {"id": job.id, OUT: f"{stem}{family_of(job.id)}" + (f"/{task}" if task else "")}
    return values | ({"task": task} if task else {}) | dict(job.parameters or ())
