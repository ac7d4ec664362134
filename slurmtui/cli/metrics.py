"""The `metrics` and `links` commands."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from slurmtui.cli.invocation import cluster_option, finish, json_option, run
from slurmtui.cli.output import print_data, print_json, print_notes, print_table, show_progress, warn
from slurmtui.errors import NotFound, UsageError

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
@click.option("--rank", "ranked", metavar="METRIC", help="Rank the configurations by this metric.")
@click.option(
    "--by", type=click.Choice(["last", "best"]), help="Rank by the last value (default), or the best reached."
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
@click.option("--as-named", is_flag=True, help="Take the latest of the named attempts, not of the run.")
@json_option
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
    by: str | None,
    best: str | None,
    over: tuple[str, ...],
    as_named: bool,
    as_data: bool,
    as_csv: bool,
    output: str | None,
    overwrite: bool,
) -> None:
    """Print the numbers that jobs report, such as a loss.

    Each task counts once, by its latest attempt. A sweep's tasks that differ only in their seed are merged.
    """
    from slurmtui.services.metrics import compare as tables
    from slurmtui.services.metrics.compare import save_table
    from slurmtui.services.metrics.reader import Source
    from slurmtui.services.metrics.report import metrics_to_show

    _refuse_conflicts(click.get_current_context().params)
    asked, is_ranking = (picked, False) if ranked is None else ((ranked,), True)
    source = Source(path, stderr)
    collector, sweep_notes = run(lambda space: _collect(space, jobs, source, asked, is_ranking, as_named))
    wanted = metrics_to_show(
        collector, asked, over, is_ranking=is_ranking, hint="Try --stderr, or --from FILE."
    )
    name_notes = [
        f"Using {full} for {name}" for name, full in zip(asked, wanted, strict=False) if name != full
    ]
    notes = collector.notes + name_notes + sweep_notes
    if is_ranking:
        ranked_groups, ranking_notes = _rank(collector, wanted[0], over, best, by)
        data = tables.ranking_json(ranked_groups)
        table, rows = tables.ranking(ranked_groups), tables.ranking_rows(ranked_groups, wanted[0])
        notes += ranking_notes
    else:
        groups = collector.groups(wanted, over)
        data = tables.overview_json(groups, wanted)
        table, rows = tables.overview(groups, wanted), tables.merged_rows(groups, wanted)
        if collector.is_thinned and (as_csv or output is not None):
            notes.append("Long curves are downsampled to evenly spaced points")
    if output is not None:
        warn(f"Saved {save_table(rows, output, overwrite=overwrite)}")
    elif as_data:
        print_json(data)
    elif as_csv:
        sys.stdout.buffer.writelines(line.encode() for line in tables.csv_lines(rows))
    else:
        print_table([[title.upper() for title in table[0]], *table[1:]])
    print_notes(notes)
    finish(_exit_code(collector, wanted, is_ranking))


def _refuse_conflicts(given: Mapping[str, Any]) -> None:
    path, is_ranking = given["path"], given["ranked"] is not None
    if path is not None and (given["stderr"] or not path.strip()):
        raise UsageError("--from needs a file, and cannot be used with --stderr", hint="Name one source.")
    if (given["best"] and not is_ranking) or (given["picked"] and is_ranking):
        raise UsageError("--best needs --rank, and cannot be used with --metric", hint="Try --rank loss.")
    if given["by"] and not is_ranking:
        raise UsageError("--by needs --rank", hint=f"Try --rank loss --by {given['by']}.")
    if given["as_data"] and (given["as_csv"] or given["output"] is not None):
        raise UsageError("--json cannot be used with --csv or --output", hint="Choose one format.")


def _rank(
    collector: "MetricsCollector", metric: str, over: Sequence[str], best: str | None, by: str | None
) -> tuple[list["RankedGroup"], list[str]]:
    """Returns the configurations, best first, and the notes on that ranking."""
    from slurmtui.services.metrics.compare import higher_is_better
    from slurmtui.services.metrics.ranking import tasks_without
    from slurmtui.services.metrics.report import rank_all

    notes = tasks_without(collector, metric)
    if not best:
        first, other = ("highest", "lowest") if higher_is_better(metric) else ("lowest", "highest")
        notes.append(f"The {first} {metric} is first; --best {other} reverses the order")
    return rank_all(collector, metric, over, best, by), notes


def _exit_code(collector: "MetricsCollector", wanted: Sequence[str], is_ranking: bool) -> int:
    """Returns 0 unless the table lacks values. A task may write nothing, but each must have been read."""
    codes = [problem.exit_code for problem in collector.problems if not isinstance(problem, NotFound)]
    lacks_values = not is_ranking and (collector.unknown or collector.unclear.keys() & set(wanted))
    return max([*codes, 1 if lacks_values else 0])


async def _collect(
    workspace: "Workspace",
    references: tuple[str, ...],
    source: "Source",
    wanted: tuple[str, ...],
    is_ranking: bool,
    as_named: bool,
) -> tuple["MetricsCollector", list[str]]:
    """Reads the jobs' metrics. Returns the collector, and notes on jobs of their runs that were not named."""
    from slurmtui.services.jobs.lookup import all_found, find_jobs
    from slurmtui.services.metrics.ranking import latest_of_each_task
    from slurmtui.services.metrics.report import read_whole

    found = all_found(await find_jobs(workspace, references))
    by_job, notes = await latest_of_each_task(workspace, found, whole_runs=is_ranking, as_named=as_named)
    jobs = [job for records in by_job for job in records]
    sweeps = {job.sweep.sweep.task_count for job in jobs if job.sweep}
    count = sum(job.task_count for job in jobs if job.sweep)
    if not is_ranking and count < max(sweeps, default=0):
        notes.append(f"These are {count:,} of the sweep's {max(sweeps):,} tasks")

    def on_change(collector: "MetricsCollector") -> None:
        show_progress(f"Reading {collector.progress:.0%}")

    try:
        return await read_whole(workspace, jobs, source, wanted, on_change), notes
    finally:
        show_progress("")


@click.command()
@cluster_option
@click.argument("job")
@click.option("--open", "number", type=click.IntRange(min=1), metavar="N", help="Open the Nth in a browser.")
def links(job: str, number: int | None) -> None:
    """Print the web links in a job's log, experiment trackers first."""
    from slurmtui.base.text import counted
    from slurmtui.model.job_report import log_owner
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.metrics.links import find_links, open_link

    async def work(workspace: "Workspace") -> None:
        resolved = await find_job(workspace, job)
        writer = log_owner(resolved.records)
        if len(resolved.records) > 1:
            print_notes([f"Each task has its own log. Showing the log of {writer.ref}"])
        found, notes = await find_links(resolved.cluster, writer)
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
