"""Reads and checks the script or job file that a submit comes from."""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from slurmtui.config.paths import local_path
from slurmtui.errors import (
    NotFound,
    UsageError,
)
from slurmtui.model.run import Source
from slurmtui.model.spec import JobSpec, Script
from slurmtui.model.submission import MAX_SCRIPT_BYTES, normalize_script
from slurmtui.schedulers.registry import SCHEDULERS, native_format
from slurmtui.services.submit.request import PlanRequest


async def spec_from_file(file: str, *, on_cluster: bool = False) -> JobSpec:
    from slurmtui.config.job_file import is_job_file, load_job_file

    if not is_job_file(file):
        return JobSpec(script=Script(file if on_cluster else str(local_path(file)), on_cluster))
    if on_cluster:
        raise UsageError("A job file must be on this machine", hint="Download it, and submit it from here.")
    await asyncio.to_thread(read_local, local_path(file))
    return await asyncio.to_thread(load_job_file, local_path(file), SCHEDULERS)


async def spec_from_table(path: Path, table: dict[str, Any]) -> JobSpec:
    """Returns the job that a table made in code describes, as if it were the job file at `path`."""
    from slurmtui.config.job_file import parse_job

    return await asyncio.to_thread(parse_job, path, table, SCHEDULERS)


def checked_script(content: bytes, name: str) -> bytes:
    """Returns a user's file as it is submitted. It must be a script, or in some scheduler's own format."""
    return normalize_script(content, name, may_be_native=native_format(name) is not None)


async def source_of(request: PlanRequest) -> Source:
    """Returns where the request's script, code and job file are read from."""
    spec, job_file = request.spec, request.job_file or ""
    script = spec.script if spec.script and spec.script.content is None else Script("")
    return Source(
        script=script.path,
        script_on_cluster=script.on_cluster,
        code=spec.code or "",
        snapshot=request.tag if spec.code else "",
        include=spec.include,
        input_files=spec.input_files if spec.code else (),
        job_file=job_file,
        job_file_digest=job_file and await asyncio.to_thread(file_digest, job_file),
    )


def file_digest(path: str) -> str:
    """Returns the SHA-256 of a local file, or "" if there is no such file to read."""
    with suppress(OSError):
        if Path(path).is_file():
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


async def check_script(spec: JobSpec) -> None:
    if spec.script and not spec.script.on_cluster and spec.script.content is None:
        checked_script(await asyncio.to_thread(read_local, Path(spec.script.path)), spec.script.path)


def read_local(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file", hint="Give a batch script or a job file.")
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except FileNotFoundError:
        hint = "Check the path, or say that the script is on the cluster (--remote)."
        raise NotFound(f"{path} does not exist on this machine", hint=hint) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", hint="Give a batch script.") from None
