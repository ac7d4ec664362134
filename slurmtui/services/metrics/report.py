"""Reads all the metrics of some tasks once, and ranks them, for the `metrics` command and the API."""

from collections.abc import Callable, Sequence

from slurmtui.base.text import suggest
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import Job
from slurmtui.services.metrics.collector import POINTS_TO_PRINT, MetricsCollector
from slurmtui.services.metrics.compare import RankedGroup, higher_is_better, rank
from slurmtui.services.metrics.ranking import why_not_ranked
from slurmtui.services.metrics.reader import Source
from slurmtui.services.metrics.series import names_for
from slurmtui.services.workspace import Workspace


async def read_whole(
    workspace: Workspace,
    jobs: Sequence[Job],
    source: Source,
    wanted: Sequence[str],
    on_change: Callable[[MetricsCollector], None] = lambda _: None,
) -> MetricsCollector:
    """Returns a collector that has read every byte of every job. The `wanted` metrics are always kept."""
    collector: MetricsCollector = MetricsCollector(
        workspace,
        jobs,
        source,
        lambda: on_change(collector),
        points=POINTS_TO_PRINT,
        whole=True,
        wanted=wanted,
    )
    await collector.read()
    return collector


def metrics_to_show(
    collector: MetricsCollector, asked: Sequence[str], over: Sequence[str], *, is_ranking: bool, hint: str
) -> list[str]:
    """Returns the full names of the metrics that were asked for, or with none of them all.

    Raises for a metric or a parameter in `over` that no job has, and if a ranking would be partial.
    `hint` says how to read another file.
    """
    if not (names := collector.names):
        error = collector.why_empty
        error.hint += "" if collector.source.file or collector.problems else f"\n{hint}"
        raise error
    wanted = [_full_name(name, collector) for name in asked] or names
    if is_ranking and (refusal := why_not_ranked(collector, wanted[0])):
        raise refusal
    parameters = {name: None for reading in collector.readers for name, _ in reading.job.parameters or ()}
    for kind, given, known in (("metric", wanted, names), ("parameter", over, list(parameters))):
        if unknown := [name for name in given if name not in known]:
            advice = suggest(unknown[0], known) if known else "Only a job file's sweep has parameters."
            raise UsageError(f'There is no {kind} "{unknown[0]}"', hint=advice)
    return wanted


def rank_all(
    collector: MetricsCollector, metric: str, over: Sequence[str], best: str | None, by: str | None
) -> list[RankedGroup]:
    """Returns every configuration, with the "lowest" or "highest" first, by its "last" or "best" value."""
    highest_first = best == "highest" if best else higher_is_better(metric)
    groups = collector.groups([metric], over, not_started=True)
    return rank(groups, metric, highest_first=highest_first, by_best=by == "best")


def _full_name(asked: str, collector: MetricsCollector) -> str:
    """Returns the full name of the one metric that ends in `asked`, if none is called just that."""
    names, unclear = collector.names, collector.unclear
    found = names_for(asked, [*names, *(name for name in unclear if name not in names)])
    if len(found) > 1:
        raise UsageError(f'"{asked}" can mean several metrics', hint=f"Name one of {', '.join(found)}.")
    if found and found[0] not in names:
        raise ActionFailed(
            f"{found[0]} was left out: {unclear[found[0]]}",
            hint="Have the job print each metric under a name of its own, with a decimal point.",
        )
    return found[0] if found else asked
