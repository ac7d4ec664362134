"""Commands that tell what a job uses, and what the clusters have free."""

from typing import TYPE_CHECKING

import click

from slurmtui.cli.invocation import cluster_option, finish, json_option, run
from slurmtui.cli.output import print_data, print_error, print_json, print_notes, print_table

if TYPE_CHECKING:
    from slurmtui.services.nodes import NodesReport
    from slurmtui.services.usage import UsagePoller
    from slurmtui.services.workspace import Workspace


@click.command()
@cluster_option
@click.argument("job")
@json_option
def usage(job: str, as_data: bool) -> None:
    """Print what a job uses of what it asked for."""
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.usage import measure

    async def work(workspace: "Workspace") -> "UsagePoller":
        target = await find_job(workspace, job)
        print_notes(target.notes)
        return await measure(target.cluster, target.summary, target.records)

    meter = run(work)
    report = meter.report
    if as_data:
        print_json(report.as_json())
    else:
        if report.heading:
            print_data(report.heading)
        print_table([(gauge.label, gauge.percent or "-", gauge.text) for gauge in report.gauges])
        if report.advice:
            print_data(report.advice)
        print_notes(report.notes)
    if meter.error:
        raise meter.error


@click.command()
@cluster_option
@json_option
def nodes(as_data: bool) -> None:
    """Print free CPUs, memory and GPUs, and which nodes are down."""
    import asyncio

    from slurmtui.services.nodes import NodesPoller

    printed: list[str] = []

    async def ask(poller: NodesPoller) -> "NodesReport":
        survey = await poller.read()
        if survey.room and not as_data:
            if printed:
                print_data("")
            printed.append(survey.cluster)
            _print_room(survey)
        _print_troubles(survey)
        return survey

    async def work(workspace: "Workspace") -> list["NodesReport"]:
        return await asyncio.gather(*(ask(NodesPoller(cluster)) for cluster in workspace.require_clusters()))

    surveys = run(work)
    if as_data:
        print_json([survey.as_json() for survey in surveys])
    finish(max((survey.error.exit_code for survey in surveys if survey.error), default=0))


def _print_room(survey: "NodesReport") -> None:
    from slurmtui.base.units import format_time
    from slurmtui.services import nodes as report

    assert survey.room
    print_data(f"{survey.cluster}: {survey.fair_share}")
    rows = [
        (
            report.partition_label(each),
            report.format_amount(each.nodes),
            report.format_amount(each.cpus),
            report.format_memory(each.memory),
            report.format_limit(each),
            ", ".join(report.format_gpus(*gpus) for gpus in each.gpus.items()) or "-",
        )
        for each in survey.room.partitions
    ]
    print_table([("PARTITION", "IDLE NODES", "FREE CPUS", "FREE MEMORY", "TIME LIMIT", "FREE GPUS"), *rows])
    # The names come last, since one long list would push every row apart.
    outages = [
        (each.state, format_time(each.since) if each.since else "-", each.reason or "-", each.folded)
        for each in survey.room.outages
    ]
    if outages:
        print_table([("UNAVAILABLE", "SINCE", "WHY", "NODES"), *outages])


def _print_troubles(survey: "NodesReport") -> None:
    from slurmtui.services.nodes import NOT_SUPPORTED

    if survey.room:
        print_notes(f"{survey.cluster}: {note}" for note in survey.room.notes)
    elif not survey.supported:
        print_notes([f"{survey.cluster}: {NOT_SUPPORTED}"])
    if survey.error:
        print_error(survey.error)
