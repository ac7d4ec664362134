"""The API's uploads and pulls."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from slurmtui.api.arguments import LocalPath, checked_text
from slurmtui.api.records import Downloaded, Uploaded
from slurmtui.api.reporting import require_complete, warn
from slurmtui.errors import UsageError
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.wait import Waiter, look_through_outages
from slurmtui.services.monitor import Monitor
from slurmtui.services.runs.pull import ResultsPull
from slurmtui.services.runs.pulled import jobs_of, pulled_paths
from slurmtui.services.transfers.paths import expand_local
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.transfers.upload import Upload


async def local_sources(paths: Sequence[LocalPath]) -> list[Path]:
    if not paths:
        raise UsageError("There is nothing to upload", hint="Name local files, folders or globs.")
    return [found for path in paths for found in await expand_local(checked_text("A path to upload", path))]


async def upload(
    sources: Sequence[Path], folders: Sequence[tuple[Cluster, str]], overwrite: bool
) -> Uploaded:
    for cluster, _ in folders:
        cluster.refuse_if_read_only()
    reports = []
    for cluster, folder in folders:
        resuming = Resuming(partial(Upload, cluster, sources, folder, overwrite=overwrite), warn)
        await resuming.run()
        reports.append(resuming.current.report)
    for report in reports:
        require_complete(report, "Pass overwrite=True to replace the files that were kept.")
    return Uploaded(
        folders=tuple(f"{cluster.name}:{folder}" for cluster, folder in folders),
        copied=sum(report.copied for report in reports),
    )


async def finish_pulls(monitor: Monitor, pulls: Sequence[ResultsPull]) -> Downloaded:
    """Pulls until every task has ended. A cluster that fails does not cut the others short."""

    async def follow(pull: ResultsPull) -> None:
        pull.restart()
        batcher = monitor.status_batcher(pull.cluster)
        jobs = await look_through_outages(partial(jobs_of, pull, batcher), warn)
        await monitor.transfers.follow(pull, Waiter(jobs, warn, batcher))

    for error in filter(None, await asyncio.gather(*map(follow, pulls), return_exceptions=True)):
        raise error
    for pull in pulls:
        require_complete(pull.report, "Move the files that were kept, and call it again.")
    return Downloaded(
        folder=Path(pulls[-1].report.destination),
        paths=tuple(await asyncio.to_thread(pulled_paths, pulls)),
        copied=sum(pull.report.copied for pull in pulls),
    )
