"""Why jobs failed, with few logs read and little time spent, since a notice waits for it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_report import explain
from slurmtui.services.cluster import Cluster
from slurmtui.services.explaining import Explainer

MOST_LOGS = 20
_MOST_SECONDS = 20


async def causes_of(failed: Sequence[tuple[Cluster, Job]]) -> list[str]:
    """One for each. Where no log was read, it is what the scheduler says."""
    explainer = Explainer()
    with suppress(TimeoutError):
        async with asyncio.timeout(_MOST_SECONDS):
            # Spread out, since neighbours tend to fail alike.
            for cluster, job in failed[:: -(-len(failed) // MOST_LOGS) or 1]:
                if cluster.host.connected:
                    with suppress(SlurmtuiError):
                        await explainer.cause(cluster, job)
    return [explainer.known_cause(job) or explain(job) or "failed" for _, job in failed]
