"""Asks each cluster that can tell when a job would start there."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.units import format_duration
from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.schedulers.capabilities import Estimates
from slurmtui.services.cluster import Cluster
from slurmtui.services.submitting.planning import Request, plan

_AS_GOOD_AS_NOW = 30


class Estimate(Struct, frozen=True):
    cluster: str
    seconds: int | None
    why_not: str = ""

    @property
    def words(self) -> str:
        if self.seconds is None:
            return self.why_not
        return "now" if self.seconds <= _AS_GOOD_AS_NOW else f"in about {format_duration(self.seconds)}"


async def rank(clusters: Sequence[Cluster], request: Request, *, connect: bool = True) -> list[Estimate]:
    """Soonest first, and then those where it would not start."""
    able = [(each, each.scheduler) for each in clusters if isinstance(each.scheduler, Estimates)]
    if not able:
        raise UsageError("None of these clusters can tell when a job would start")
    estimates = await asyncio.gather(*(_estimate(*each, request, connect) for each in able))
    return sorted(estimates, key=lambda each: (each.seconds is None, max(each.seconds or 0, _AS_GOOD_AS_NOW)))


async def _estimate(cluster: Cluster, estimates: Estimates, request: Request, connect: bool) -> Estimate:
    try:
        submission = (await plan([cluster], request, connect=connect)).parts[0].submission
        # The trial takes a time that is over the partition's limit.
        offer = await cluster.scheduler.offer()
        if excesses := offer.excesses(cluster.scheduler.asked_for(submission)):
            return Estimate(cluster.name, None, "; ".join(excesses.values()))
        if request.spec.code:
            submission = replace(submission, workdir=cluster.host.account.home)
        return Estimate(cluster.name, await estimates.estimate(submission))
    except SlurmtuiError as error:
        return Estimate(cluster.name, None, error.title)
