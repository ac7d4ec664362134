"""Logs in to the clusters of a sweep, and offers to go on without those that are down."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from slurmtui.errors import Unreachable
from slurmtui.model.spec import JobSpec
from slurmtui.services.cluster import Cluster


class SomeDown(Unreachable):
    """Some of a sweep's clusters cannot be reached, and the `others` can."""

    def __init__(self, errors: dict[Cluster, Unreachable], others: Sequence[Cluster]) -> None:
        detail = "\n".join(f"{error.title}\n{error.detail}".strip() for error in errors.values())
        super().__init__(f"{_names(list(errors))} cannot be reached", detail)
        self.others = others

    @property
    def question(self) -> str:
        return f"Run the whole sweep on {_names(self.others)}?"

    @property
    def warning(self) -> str:
        return f"{self.title}, so the whole sweep goes to {_names(self.others)}"


async def clusters_to_use(
    clusters: Sequence[Cluster],
    spec: JobSpec,
    may_skip: Callable[[SomeDown], Awaitable[bool]],
    connect: Callable[[Cluster], Awaitable[None]] = Cluster.connect,
) -> Sequence[Cluster]:
    """Returns the clusters, without those that are down if `may_skip` agrees. Raises SomeDown if not."""
    if len(clusters) == 1 or not spec.sweep:
        return clusters
    # Before the logins, which may cost the user two-factor codes.
    for cluster in clusters:
        cluster.refuse_if_read_only()
    # At once, since each machine that is off takes a whole timeout to tell.
    answers = await asyncio.gather(*map(connect, clusters), return_exceptions=True)
    errors: dict[Cluster, Unreachable] = {}
    for cluster, answer in zip(clusters, answers, strict=True):
        # A mistyped name is not a machine that is down.
        if isinstance(answer, Unreachable) and not cluster.likely_meant:
            errors[cluster] = answer
        elif answer:
            raise answer
    others = [cluster for cluster in clusters if cluster not in errors]
    if not others:
        raise errors[clusters[0]]
    if errors and not await may_skip(down := SomeDown(errors, others)):
        raise down
    return others


def _names(clusters: Sequence[Cluster]) -> str:
    *first, last = (cluster.name for cluster in clusters)
    return f"{', '.join(first)} and {last}" if first else last
