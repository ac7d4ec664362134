"""Puts the files of `samples/` on the demo's clusters, and submits them."""

import asyncio
import time
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from slurmtui.demo.layout import Layout
from slurmtui.model.job import State
from slurmtui.model.snapshot import DEFAULT_WINDOW, Snapshot
from slurmtui.services.jobs.lookup import take_snapshot
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.submit.submitter import Submitter
from slurmtui.services.workspace import Workspace

_LONGEST_WAIT = 30


class _Sample(NamedTuple):
    name: str
    cluster: str
    typical_states: set[State]


# The newest job is the top row, so the app opens on the log of the last one.
_SAMPLES = (
    _Sample("sweep", "beta", {State.COMPLETED, State.FAILED}),
    _Sample("dataset", "alpha", {State.COMPLETED}),
    _Sample("pi", "alpha", {State.TIMEOUT}),
    _Sample("train", "alpha", {State.RUNNING}),
)


async def submit_samples(workspace: Workspace, layout: Layout) -> None:
    for sample in _SAMPLES:
        folder = layout.home(sample.cluster) / sample.name
        folder.mkdir()
        _copy(f"{sample.name}.py", folder)
        request = SubmitRequest(file=str(_copy(f"{sample.name}.sh", folder)), on_cluster=True)
        submitter = Submitter(
            [workspace.cluster(sample.cluster)], await request.read(), workspace.config.download_dir
        )
        await submitter.submit()
        await submitter.close()


def write_first_script(layout: Layout) -> Path:
    """Writes the script that is left for the user to submit, and returns its path."""
    return _copy("hello.sh", layout.root)


async def wait_for_typical_states(workspace: Workspace) -> list[Snapshot]:
    """Returns the jobs once each sample is in its typical states, or as they are on a machine too busy."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while True:
        snapshots = await asyncio.gather(
            *(take_snapshot(cluster, DEFAULT_WINDOW) for cluster in workspace.clusters)
        )
        seen = {(job.name, job.state) for snapshot in snapshots for job in snapshot.jobs}
        wanted = {(sample.name, state) for sample in _SAMPLES for state in sample.typical_states}
        if wanted <= seen or any(snapshot.error for snapshot in snapshots) or time.monotonic() > deadline:
            return snapshots
        await asyncio.sleep(0.5)


def _copy(name: str, folder: Path) -> Path:
    copy = folder / name
    copy.write_bytes((files("slurmtui.demo") / "samples" / name).read_bytes())
    return copy
