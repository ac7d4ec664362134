"""Commands on a job's working directory."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, run
from slurmtui.cli.jobs import json_option
from slurmtui.cli.output import print_json, print_path, print_table, remark, show_progress
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job_report import iso_time
from slurmtui.model.text import printable
from slurmtui.model.transfer import TransferReport
from slurmtui.model.units import format_size, format_time

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.argument("job")
@click.argument("path", default=".")
@json_option
def ls(job: str, path: str, as_data: bool) -> None:
    """List a job's working directory, or PATH in it."""
    from slurmtui.services.files import list_path, path_in_workdir
    from slurmtui.services.jobs import find_job

    async def work(workspace: "Workspace") -> list[FileEntry]:
        target = await find_job(workspace, job)
        return await list_path(target.cluster, path_in_workdir(target.cluster, target.summary, path))

    entries = run(work)
    if as_data:
        print_json([_as_json(entry) for entry in entries])
    else:
        print_table(
            [(entry.shown_size.rjust(9), format_time(entry.modified), entry.label) for entry in entries]
        )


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
@click.option("-o", "--output", metavar="DIR", help="Download to here.  [default: download_dir/CLUSTER-ID]")
@click.option("--overwrite", is_flag=True, help="Replace local files that differ.")
def get(job: str, paths: tuple[str, ...], output: str | None, overwrite: bool) -> None:
    """Download a job's working directory, or PATHs in it. Prints where each arrived."""
    import asyncio
    import posixpath

    from slurmtui.config.paths import local_path
    from slurmtui.services.files import path_in_workdir
    from slurmtui.services.jobs import find_job
    from slurmtui.services.transfers.download import Download, usual_destination

    async def work(workspace: "Workspace") -> Download:
        target = await find_job(workspace, job)
        sources = [path_in_workdir(target.cluster, target.summary, path) for path in paths or ["."]]
        folder = (
            local_path(output) if output else usual_destination(workspace.config.download_dir, target.summary)
        )
        download = Download(target.cluster, sources, folder, overwrite=overwrite)
        drawing = asyncio.create_task(_draw_progress(download.report))
        try:
            await download.run()
        finally:
            drawing.cancel()
            show_progress("")
        return download

    download = run(work)
    report = download.report
    for source in download.sources:
        if (arrived := Path(report.destination, posixpath.basename(source))).exists():
            print_path(arrived)
    kept = [
        f"{path}: kept, as it differs from the cluster's; --overwrite replaces it" for path in report.kept
    ]
    for line in (*report.notes, *kept, *report.problems, report.summary):
        remark(printable(line))
    finish(0 if report.complete else 1)


async def _draw_progress(report: TransferReport) -> None:
    import asyncio

    while True:
        await asyncio.sleep(0.2)
        show_progress(f"{format_size(report.copied_bytes)} of {format_size(report.total_bytes)}")
