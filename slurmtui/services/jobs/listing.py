"""Lists and filters the jobs of several clusters once, for the `jobs` command and the API."""

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from slurmtui.model.snapshot import Snapshot
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.services.jobs.lookup import load_snapshot, take_snapshot
from slurmtui.services.workspace import Workspace


async def list_jobs(
    workspace: Workspace,
    clusters: Sequence[Cluster],
    window: int,
    filter_text: str,
    *,
    offline: bool = False,
    with_commands: bool = True,
) -> list[Snapshot]:
    """Returns each cluster's matching jobs of the last `window` seconds, or its error."""
    job_filter = JobFilter(filter_text, workspace.run_notes.of)
    take = (
        load_snapshot if offline else partial(take_snapshot, with_commands=with_commands or bool(job_filter))
    )
    snapshots = await asyncio.gather(*(take(cluster, window) for cluster in clusters))
    # After the listing, which brings the notes of other machines.
    if job_filter:
        await workspace.run_notes.load()
    return [replace(snapshot, jobs=tuple(job_filter.select(snapshot.jobs))) for snapshot in snapshots]
