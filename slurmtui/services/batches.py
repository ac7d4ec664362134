"""Long lists of jobs in pieces, so that working through one never holds up the event loop."""

from collections.abc import AsyncIterator, Sequence

from slurmtui.model.job import Job
from slurmtui.schedulers.breathing import breathe

BATCH = 250


async def in_batches(jobs: Sequence[Job]) -> AsyncIterator[Sequence[Job]]:
    for start in range(0, len(jobs), BATCH):
        if start:
            await breathe()
        yield jobs[start : start + BATCH]
