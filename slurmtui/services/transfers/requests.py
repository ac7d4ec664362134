"""Turns what the user picked or typed into a `TransferRequest` for the queue."""

import asyncio
import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path

from slurmtui.errors import NotFound, UsageError
from slurmtui.model.job import Job
from slurmtui.model.run import as_file_name, job_folder
from slurmtui.model.transfer import TransferRequest
from slurmtui.services.cluster import Cluster


def download_request(cluster: Cluster, sources: Sequence[str], destination: Path) -> TransferRequest:
    return TransferRequest(
        direction="download", cluster=cluster.name, sources=tuple(sources), destination=str(destination)
    )


def destination_for(download_dir: str, cluster: Cluster, job: Job | None, folder: str) -> Path:
    """Returns where a folder's entries are downloaded. It mirrors the cluster, so names never clash."""
    if job and job.workdir and (folder + "/").startswith(job.workdir.rstrip("/") + "/"):
        return job_folder(download_dir, job.cluster, job.id) / posixpath.relpath(folder, job.workdir)
    return Path(download_dir, as_file_name(cluster.name), posixpath.normpath(folder).lstrip("/"))


def pull_request(cluster: Cluster, job: Job, typed: str, destination: Path) -> TransferRequest:
    """Returns a request to download the typed paths once the job has ended."""
    if job.workdir is None:
        raise UsageError(f"The working directory of {job.ref} is not known")
    return TransferRequest(
        direction="download",
        cluster=cluster.name,
        sources=tuple(typed_paths(typed)),
        destination=str(destination),
        after_job=job.id,
        workdir=job.workdir,
    )


async def upload_request(
    cluster: Cluster, typed: str, base: Path, folder: str, *, skips_ignored: bool = False
) -> TransferRequest:
    """Returns a request to upload the typed paths or globs. A relative path starts at `base`."""
    cluster.refuse_if_read_only()
    if not typed.strip():
        raise _no_path()
    try:
        # One path with spaces needs no quotes.
        sources = await _existing([typed.strip()], base)
    except NotFound:
        sources = await _existing(typed_paths(typed), base)
    return TransferRequest(
        direction="upload",
        cluster=cluster.name,
        sources=tuple(map(str, sources)),
        destination=folder,
        skips_ignored=skips_ignored,
    )


async def _existing(patterns: Sequence[str], base: Path) -> list[Path]:
    from slurmtui.services.transfers.paths import expand_local

    paths = [path for pattern in patterns for path in await expand_local(pattern, base)]
    if absent := await asyncio.to_thread(lambda: [path for path in paths if not os.path.lexists(path)]):
        raise NotFound(f"{absent[0]} does not exist on this machine", hint="Check the path.")
    return paths


def typed_paths(typed: str) -> list[str]:
    try:
        paths = [path for path in shlex.split(typed) if path]
    except ValueError:
        raise UsageError(
            "A quote is not closed", hint='Put a name with an apostrophe in double quotes: "it\'s".'
        ) from None
    if not paths:
        raise _no_path()
    return paths


def _no_path() -> UsageError:
    return UsageError("No path was given", hint="Type one or more, or press Esc.")
