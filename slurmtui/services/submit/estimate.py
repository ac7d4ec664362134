"""Estimates when a job would start on each cluster."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.units import format_duration
from slurmtui.errors import (
    SlurmtuiError,
    UsageError,
)
from slurmtui.schedulers.capabilities import (
    Estimates,
)
from slurmtui.services.cluster import Cluster
from slurmtui.services.submit.plan import plan
from slurmtui.services.submit.request import PlanRequest

_COUNTS_AS_NOW = 30


class Estimate(Struct, frozen=True):
    """In how many seconds a job would start on a cluster, or why it would not."""

    cluster: str
    seconds: int | None
    why_not: str = ""

    @property
    def summary(self) -> str:
        if self.seconds is None:
            return self.why_not
        return "now" if self.seconds <= _COUNTS_AS_NOW else f"in about {format_duration(self.seconds)}"


async def rank(clusters: Sequence[Cluster], request: PlanRequest, *, connect: bool = True) -> list[Estimate]:
    """Asks each cluster that can estimate when the job would start. Soonest first, refusals last."""
    able = [(cluster, cluster.scheduler) for cluster in clusters if isinstance(cluster.scheduler, Estimates)]
    if not able:
        raise UsageError("None of these clusters can tell when a job would start")
    estimates = await asyncio.gather(*(_estimate(*pair, request, connect) for pair in able))
    return sorted(
        estimates, key=lambda estimate: (estimate.seconds is None, max(estimate.seconds or 0, _COUNTS_AS_NOW))
    )


async def _estimate(cluster: Cluster, estimates: Estimates, request: PlanRequest, connect: bool) -> Estimate:
    try:
        submission = (await plan([cluster], request, connect=connect)).parts[0].submission
        # The scheduler's estimate would accept a time limit that is over the partition's.
        cluster_limits = await cluster.scheduler.cluster_limits()
        if excesses := cluster_limits.excesses(cluster.scheduler.requested_resources(submission)):
            return Estimate(cluster.name, None, "; ".join(excesses.values()))
        if request.spec.code:
            submission = replace(submission, workdir=cluster.host.account.home)
        return Estimate(cluster.name, await estimates.estimate(submission))
    except SlurmtuiError as error:
        return Estimate(cluster.name, None, error.title)
