"""Submitting a script or a job file. Nothing here ever tries twice."""

import asyncio
import posixpath
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.config.job_file import is_job_file, load_job_file
from slurmtui.config.paths import local_path
from slurmtui.errors import LinkLost, NotFound, TimedOut, UsageError
from slurmtui.model.files import FileKind
from slurmtui.model.placeholders import names_in
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Receipt, Submission, mend_script
from slurmtui.services.cluster import Cluster


class SubmitRequest(Struct, frozen=True, kw_only=True):
    file: str
    on_cluster: bool = False
    workdir: str | None = None
    """By default the folder of a script on the cluster, else the home folder."""
    native_options: tuple[str, ...] = ()


async def prepare(cluster: Cluster, request: SubmitRequest) -> tuple[Submission, tuple[str, ...]]:
    """Read and check everything, and change nothing. Also returns what the person should be told."""
    notices: tuple[str, ...] = ()
    if request.on_cluster:
        if is_job_file(request.file):
            raise UsageError(
                "A job file must be on this machine", hint="Download it, and submit it from here."
            )
        await cluster.connect()
        path = cluster.host.account.absolute(request.file)
        content = (await cluster.host_files.read(path, 0, MAX_SCRIPT_BYTES + 1)).data
    else:
        path = str(local_path(request.file))
        content = await asyncio.to_thread(_read_local, Path(path))
    if is_job_file(path):
        spec = await asyncio.to_thread(load_job_file, Path(path))
        script = mend_script(cluster.scheduler.render(spec), f"The script for {path}")
        unused = [name for name in spec.parameters if name not in names_in(spec.command)]
        notices = tuple(
            f"The command does not use {{{name}}}, so its values only repeat it" for name in unused
        )
    else:
        script = mend_script(content, path)
    await cluster.connect()
    usual_folder = posixpath.dirname(path) if request.on_cluster else cluster.host.account.start_folder
    in_place = (request.on_cluster or cluster.local) and script == content
    submission = Submission(
        script=script,
        file_name=posixpath.basename(path),
        path=path if in_place else None,
        workdir=await _checked_folder(cluster, request.workdir or usual_folder),
        native_options=request.native_options,
    )
    return submission, notices + await cluster.scheduler.review(submission)


async def submit(cluster: Cluster, request: SubmitRequest) -> Receipt:
    cluster.refuse_if_read_only()
    submission, notices = await prepare(cluster, request)
    try:
        receipt = await cluster.scheduler.submit(submission)
    except (LinkLost, TimedOut) as error:
        error.hint = f"The job may have been accepted. Look at {cluster.name}'s jobs before submitting again."
        raise
    return replace(receipt, notices=notices + receipt.notices)


def _read_local(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except FileNotFoundError:
        hint = "Check the path, or say that the script is on the cluster (--remote)."
        raise NotFound(f"{path} does not exist on this machine", hint=hint) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", hint="Give a batch script.") from None


async def _checked_folder(cluster: Cluster, folder: str) -> str:
    """Slurm would accept a folder that is not there, and run the job in /tmp."""
    path = cluster.host.account.absolute(folder)
    try:
        entry = await cluster.host_files.stat(path)
    except NotFound as error:
        error.hint = "Create the working directory first, or choose another."
        raise
    if entry.kind is not FileKind.FOLDER:
        raise UsageError(
            f"{path} on {cluster.name} is not a folder", hint="Choose another working directory."
        )
    return path
