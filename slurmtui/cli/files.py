"""The commands on a cluster's files: `ls`, `get` and `put`."""

import gc
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from slurmtui.base.text import printable
from slurmtui.base.units import format_time
from slurmtui.cli.invocation import cluster_option, finish, json_option, run
from slurmtui.cli.output import print_json, print_notes, print_path, print_table, warn
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import Job
from slurmtui.model.job_report import iso_time
from slurmtui.model.transfer import TransferReport

if TYPE_CHECKING:
    from slurmtui.services.cluster import Cluster
    from slurmtui.services.transfers.download import Download
    from slurmtui.services.transfers.transfer import Transfer
    from slurmtui.services.workspace import Workspace

_TransferT = TypeVar("_TransferT", bound="Transfer")
# One lists the files while the other asks how private their folders are.
_DOWNLOAD_SHELLS = 2


@click.command()
@cluster_option
@click.argument("job")
@click.argument("path", default=".")
@json_option
def ls(job: str, path: str, as_data: bool) -> None:
    """List a job's working directory, or PATH in it.

    PATH may hold {out} and a sweep's parameters. For files without a job, JOB may be cluster:/FOLDER or
    cluster:~/FOLDER, here and in get and put.
    """
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.transfers.locations import absolute_path, find_location, split_location
    from slurmtui.services.transfers.paths import filled_path, list_path

    async def work(workspace: "Workspace") -> list[FileEntry]:
        if location := split_location(job):
            cluster, folder = await find_location(workspace, *location)
            return await list_path(cluster, absolute_path(cluster, path, folder))
        resolved = await find_job(workspace, job)
        await _note_later_attempt(resolved.cluster, resolved.summary)
        return await list_path(resolved.cluster, await filled_path(resolved.cluster, resolved.summary, path))

    entries = run(work)
    if as_data:
        print_json([_as_json(entry) for entry in entries])
    else:
        print_table(
            [(entry.shown_size.rjust(9), format_time(entry.modified), entry.label) for entry in entries]
        )


async def _note_later_attempt(cluster: "Cluster", job: Job) -> None:
    """Says so if these are the files of an attempt that no longer counts."""
    if job.run:
        from slurmtui.services.runs.attempts import later_attempt

        print_notes(await later_attempt(cluster, job))


def _as_json(entry: FileEntry) -> dict[str, object]:
    return {
        "name": entry.name,
        "kind": entry.kind.value,
        "size": entry.size if entry.kind is FileKind.FILE and entry.link_target is None else None,
        "modified": iso_time(entry.modified),
        "link_target": entry.link_target,
    }


@click.command()
@cluster_option
@click.argument("job")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "-o", "--output", metavar="DIR", help="Download into this folder.  [default: download_dir/CLUSTER-ID]"
)
@click.option("--overwrite", is_flag=True, help="Also replace local files that you created or edited.")
def get(job: str, paths: tuple[str, ...], output: str | None, overwrite: bool) -> None:
    """Download a job's folder, PATHs in it, or cluster:PATH. Prints the local paths.

    A PATH may be a quoted glob, and hold {out} and a sweep's parameters. Running it again resumes, and
    fetches only what changed.
    """
    _pause_gc()
    from slurmtui.config.paths import local_path
    from slurmtui.services.transfers.locations import common_folder, find_location, sources_at, split_location
    from slurmtui.services.transfers.paths import default_folder, locate_job, locate_sources
    from slurmtui.services.transfers.requests import destination_for

    async def work(workspace: "Workspace") -> "Download":
        download_dir = workspace.config.download_dir
        if location := split_location(job):
            cluster, start = await find_location(workspace, *location, _DOWNLOAD_SHELLS)
            sources = await _asking_about_home(sources_at(cluster, start, paths))
            usual = destination_for(download_dir, cluster, None, common_folder(sources))
        else:
            cluster, summary = await locate_job(workspace, job, paths, _DOWNLOAD_SHELLS)
            await _note_later_attempt(cluster, summary)
            sources = await _asking_about_home(locate_sources(cluster, summary, paths))
            usual = await default_folder(download_dir, cluster, summary, paths)
        from slurmtui.services.transfers.download import Download

        folder = local_path(output) if output else usual
        return await _run_transfer(lambda: Download(cluster, sources, folder, overwrite=overwrite))

    download = run(work)
    for path in download.arrived():
        print_path(path)
    _report_and_exit(download.report)


async def _asking_about_home(sources: Awaitable[list[str]]) -> list[str]:
    """Returns the sources. If they hold the home folder, only once the user has agreed at a terminal."""
    from slurmtui.services.transfers.paths import WholeHome

    try:
        return await sources
    except WholeHome as home:
        from slurmtui.cli.prompts import confirm

        if not sys.stdin.isatty():
            raise
        if not await confirm(f"{home.title}. Download all of it?"):
            raise ActionFailed("Nothing was downloaded", hint=home.hint) from None
        return home.sources


@click.command()
@cluster_option
@click.argument("job")
@click.argument("paths", nargs=-1, required=True, metavar="LOCAL...", type=click.Path(readable=False))
@click.option("--to", metavar="PATH", default=".", help="A folder, relative to the working directory.")
@click.option("--overwrite", is_flag=True, help="Also replace files created or edited on the cluster.")
def put(job: str, paths: tuple[str, ...], to: str, overwrite: bool) -> None:
    """Upload files and folders into a job's folder, or cluster:PATH.

    Running it again resumes, and sends only what changed.
    """
    _pause_gc()
    from slurmtui.services.transfers.locations import absolute_path, find_location, split_location
    from slurmtui.services.transfers.paths import expand_local, locate_job, path_in_workdir
    from slurmtui.services.transfers.streams import local_sizes, streams_for
    from slurmtui.services.transfers.upload import Upload

    # As from an unset variable. It would stand for the whole current folder.
    if "" in paths:
        raise UsageError("A path to upload is empty", hint="For the current folder, write a dot.")

    async def work(workspace: "Workspace") -> Upload:
        location = split_location(job)
        sources = [source for path in paths for source in await expand_local(path)]
        shells = streams_for(local_sizes(sources))
        if location:
            workspace.cluster(location[0]).refuse_if_read_only()
            cluster, start = await find_location(workspace, *location, shells)
            folder = absolute_path(cluster, to, start)
        else:
            cluster, summary = await locate_job(workspace, job, shells=shells)
            folder = path_in_workdir(cluster, summary, to)
        return await _run_transfer(lambda: Upload(cluster, sources, folder, overwrite=overwrite))

    _report_and_exit(run(work).report)


def _pause_gc() -> None:
    """Turns off garbage collection until the transfer starts.

    Start-up makes many objects and no garbage. Freezing them later speeds the exit too.
    """
    gc.disable()


async def _run_transfer(create: Callable[[], _TransferT]) -> _TransferT:
    """Runs a transfer under a progress bar, resumes it after a lost connection, and returns it."""
    from slurmtui.cli.progress import showing_progress, warn_above_bar
    from slurmtui.services.transfers.resuming import Resuming

    gc.freeze()
    gc.enable()
    resuming = Resuming(create, warn_above_bar)
    async with showing_progress(lambda: resuming.current.report):
        await resuming.run()
    return resuming.current


def _report_and_exit(report: TransferReport) -> None:
    not_replaced = [
        f"{path}: not overwritten, as it was edited or came from elsewhere; --overwrite replaces it"
        for path in report.kept
    ]
    for line in (*report.notes, *not_replaced, *report.problems, report.summary):
        warn(printable(line))
    finish(0 if report.complete else 1)
