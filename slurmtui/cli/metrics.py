"""The `metrics` and `links` commands."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, run
from slurmtui.cli.output import print_data, print_notes, print_table, show_progress, warn
from slurmtui.errors import ActionFailed, NotFound, UsageError
from slurmtui.model.job import Job
from slurmtui.model.job_id import in_array

if TYPE_CHECKING:
    from slurmtui.services.metrics.collector import MetricsCollector
    from slurmtui.services.metrics.compare import RankedGroup
    from slurmtui.services.metrics.reader import Source
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
@click.option("--from", "path", metavar="FILE", help="Read this CSV or JSONL file in the job's folder.")
@click.option("--stderr", is_flag=True, help="Read the error log instead.")
@click.option(
    "-m", "--metric", "picked", metavar="METRIC", multiple=True, help="Print only this metric. Repeatable."
)
@click.option(
    "--rank", "ranked", metavar="METRIC", help="Rank the configurations by this metric's last value."
)
@click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="What --rank puts first. By default, guessed from the name.",
)
@click.option(
    "--over",
    metavar="PARAMETER",
    multiple=True,
    help="Average over this parameter instead of the seed. Repeatable.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print every point, or the ranking, as CSV.")
@click.option("-o", "--output", metavar="FILE", help="Save that CSV in a file.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@click.option("--all", is_flag=True, expose_value=False, help="Read every log in full, which is the default.")
def metrics(
    jobs: tuple[str, ...],
    path: str | None,
    stderr: bool,
    picked: tuple[str, ...],
    ranked: str | None,
    best: str | None,
    over: tuple[str, ...],
    as_csv: bool,
    output: str | None,
    overwrite: bool,
) -> None:
    """Print the numbers that jobs report, such as a loss.

    A sweep's tasks that differ only in their seed are merged into one configuration.
    """
    from slurmtui.services.metrics import compare as tables
    from slurmtui.services.metrics.compare import save_table
    from slurmtui.services.metrics.reader import Source

    if path is not None and (stderr or not path.strip()):
        raise UsageError("--from needs a file, and cannot be used with --stderr", hint="Name one source.")
    if (best and ranked is None) or (picked and ranked is not None):
        raise UsageError("--best needs --rank, and cannot be used with --metric", hint="Try --rank loss.")
    asked, is_ranking = (picked, False) if ranked is None else ((ranked,), True)
    source = Source(path, stderr)
    collector, sweep_notes = run(lambda workspace: _collect(workspace, jobs, source, asked, is_ranking))
    wanted = _metrics_to_show(collector, asked, is_ranking)
    _refuse_unknown(collector, wanted, over)
    name_notes = [
        f"Using {full} for {name}" for name, full in zip(asked, wanted, strict=False) if name != full
    ]
    notes = collector.notes + name_notes + sweep_notes
    if is_ranking:
        ranked_groups, ranking_notes = _rank(collector, wanted[0], over, best)
        table, rows = tables.ranking(ranked_groups), tables.ranking_rows(ranked_groups, wanted[0])
        notes += ranking_notes
    else:
        groups = collector.groups(wanted, over)
        table, rows = tables.overview(groups, wanted), tables.merged_rows(groups, wanted)
        if collector.is_thinned and (as_csv or output is not None):
            notes.append("Long curves are downsampled to evenly spaced points")
    if output is not None:
        warn(f"Saved {save_table(rows, output, overwrite=overwrite)}")
    elif as_csv:
        sys.stdout.buffer.writelines(line.encode() for line in tables.csv_lines(rows))
    else:
        print_table([[title.upper() for title in table[0]], *table[1:]])
    print_notes(notes)
    finish(_exit_code(collector, wanted, is_ranking))


def _metrics_to_show(collector: "MetricsCollector", asked: Sequence[str], is_ranking: bool) -> list[str]:
    """Returns the metrics' full names. Raises if there are none, or if a ranking would be partial."""
    from slurmtui.services.metrics.ranking import why_not_ranked

    if not (names := collector.names):
        error = collector.why_empty
        error.hint += "" if collector.source.file or collector.problems else "\nTry --stderr, or --from FILE."
        raise error
    wanted = [_full_name(name, collector) for name in asked] or names
    if is_ranking and (refusal := why_not_ranked(collector, wanted[0])):
        raise refusal
    return wanted


def _refuse_unknown(collector: "MetricsCollector", wanted: Sequence[str], over: Sequence[str]) -> None:
    """Raises for a metric or a parameter that no job has."""
    from slurmtui.base.text import suggest

    parameters = {name: None for reading in collector.readers for name, _ in reading.job.parameters or ()}
    for kind, given, known in (("metric", wanted, collector.names), ("parameter", over, list(parameters))):
        if unknown := [name for name in given if name not in known]:
            hint = suggest(unknown[0], known) if known else "Only a job file's sweep has parameters."
            raise UsageError(f'There is no {kind} "{unknown[0]}"', hint=hint)


def _rank(
    collector: "MetricsCollector", metric: str, over: Sequence[str], best: str | None
) -> tuple[list["RankedGroup"], list[str]]:
    """Returns the configurations, best first, and the notes on that ranking."""
    from slurmtui.services.metrics.compare import higher_is_better, rank
    from slurmtui.services.metrics.ranking import tasks_without

    highest_first = best == "highest" if best else higher_is_better(metric)
    groups, notes = collector.groups([metric], over, not_started=True), tasks_without(collector, metric)
    if not best:
        first, other = ("highest", "lowest") if highest_first else ("lowest", "highest")
        notes.append(f"The {first} {metric} is first; --best {other} reverses the order")
    return rank(groups, metric, highest_first=highest_first), notes


def _exit_code(collector: "MetricsCollector", wanted: Sequence[str], is_ranking: bool) -> int:
    """Returns 0 unless the table lacks values. A task may write nothing, but each must have been read."""
    codes = [problem.exit_code for problem in collector.problems if not isinstance(problem, NotFound)]
    lacks_values = not is_ranking and (collector.unknown or collector.unclear.keys() & set(wanted))
    return max([*codes, 1 if lacks_values else 0])


def _full_name(asked: str, collector: "MetricsCollector") -> str:
    """Returns the full name of the one metric that ends in `asked`, if none is called just that."""
    from slurmtui.services.metrics.series import names_for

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


async def _collect(
    workspace: "Workspace",
    references: tuple[str, ...],
    source: "Source",
    wanted: tuple[str, ...],
    is_ranking: bool,
) -> tuple["MetricsCollector", list[str]]:
    """Reads the jobs' metrics. Returns the collector, and notes on a sweep's arrays that were not named."""
    from slurmtui.services.jobs.arrays import part_in
    from slurmtui.services.jobs.lookup import all_found, find_jobs
    from slurmtui.services.metrics.collector import POINTS_TO_PRINT, MetricsCollector
    from slurmtui.services.metrics.ranking import with_whole_sweeps

    found = all_found(await find_jobs(workspace, references))
    found, notes = await with_whole_sweeps(workspace, found) if is_ranking else (found, [])
    jobs: dict[str, Job] = {}
    for resolved in found:
        # A record of pending tasks can hold more than were named.
        named = (
            part_in(job, resolved.job_id) if in_array(resolved.job_id) else job for job in resolved.records
        )
        jobs |= {job.ref: job for job in named if job}

    sweeps = {job.sweep.sweep.task_count for job in jobs.values() if job.sweep}
    count = sum(job.task_count for job in jobs.values() if job.sweep)
    if not is_ranking and count < max(sweeps, default=0):
        notes.append(f"These are {count:,} of the sweep's {max(sweeps):,} tasks")

    def changed() -> None:
        show_progress(f"Reading {collector.progress:.0%}")

    collector = MetricsCollector(
        workspace,
        list(jobs.values()),
        source,
        changed,
        points=POINTS_TO_PRINT,
        whole=True,
        wanted=wanted,
    )
    try:
        await collector.read()
    finally:
        show_progress("")
    return collector, notes


@click.command()
@cluster_option
@click.argument("job")
@click.option("--open", "number", type=click.IntRange(min=1), metavar="N", help="Open the Nth in a browser.")
def links(job: str, number: int | None) -> None:
    """Print the web links in a job's log, experiment trackers first."""
    from slurmtui.base.text import counted
    from slurmtui.services.jobs.arrays import Array
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.metrics.links import find_links, open_link

    async def work(workspace: "Workspace") -> None:
        resolved = await find_job(workspace, job)
        log_owner = resolved.records[0]
        if len(resolved.records) > 1:
            log_owner = Array(list(resolved.records)).representative
            print_notes([f"Each task has its own log. Showing the log of {log_owner.ref}"])
        found, notes = await find_links(resolved.cluster, log_owner)
        print_notes(notes)
        if number and number > len(found):
            raise UsageError(
                f"The log has only {counted(len(found), 'link')}", hint="Leave out --open to list them."
            )
        for link in [found[number - 1]] if number else found:
            print_data(link)
        if number:
            await open_link(found[number - 1])

    run(work)
