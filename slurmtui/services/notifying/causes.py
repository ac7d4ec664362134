"""Why jobs failed, with few logs read and little time spent, since a notice waits for it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer, spread

MOST_LOGS = 20
_MOST_SECONDS = 20

Failed = Sequence[tuple[Cluster, Job]]


async def scheduler_causes(failed: Failed) -> list[str]:
    """One for each, with no log read."""
    return [Explainer().best_cause(job) for _, job in failed]


async def causes_of(failed: Failed) -> list[str]:
    """One for each. Where no log was read, it is what the scheduler says."""
    explainer = Explainer()
    with suppress(TimeoutError):
        async with asyncio.timeout(_MOST_SECONDS):
            for cluster, job in spread(failed, MOST_LOGS):
                if cluster.host.connected:
                    with suppress(SlurmtuiError):
                        await explainer.cause(cluster, job)
    return [explainer.best_cause(job) for _, job in failed]
