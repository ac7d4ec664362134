"""The `usage` and `nodes` commands: what a job uses, and what the clusters have free."""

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
    """Print a job's CPU, memory and GPU efficiency, like seff."""
    from slurmtui.services.jobs.lookup import find_job
    from slurmtui.services.usage import measure

    async def work(workspace: "Workspace") -> "UsagePoller":
        resolved = await find_job(workspace, job)
        print_notes(resolved.notes)
        return await measure(resolved.cluster, resolved.summary, resolved.records)

    poller = run(work)
    report = poller.report
    if as_data:
        print_json(report.as_json())
    else:
        if report.heading:
            print_data(report.heading)
        print_table([(gauge.label, gauge.percent or "-", gauge.text) for gauge in report.gauges])
        if report.advice:
            print_data(report.advice)
        print_notes(report.notes)
    if poller.error:
        raise poller.error


@click.command()
@cluster_option
@json_option
def nodes(as_data: bool) -> None:
    """Print free CPUs, memory and GPUs, and which nodes are down."""
    import asyncio

    from slurmtui.services.nodes import NodesPoller

    printed: list[str] = []

    async def ask(poller: NodesPoller) -> "NodesReport":
        report = await poller.read()
        if report.free and not as_data:
            if printed:
                print_data("")
            printed.append(report.cluster)
            _print_free_resources(report)
        _print_notes_and_error(report)
        return report

    async def work(workspace: "Workspace") -> list["NodesReport"]:
        return await asyncio.gather(*(ask(NodesPoller(cluster)) for cluster in workspace.require_clusters()))

    reports = run(work)
    if as_data:
        print_json([report.as_json() for report in reports])
    finish(max((report.error.exit_code for report in reports if report.error), default=0))


def _print_free_resources(report: "NodesReport") -> None:
    from slurmtui.base.units import format_time
    from slurmtui.services import nodes as formats

    assert report.free
    if box := report.free.box:
        print_data(f"{report.cluster}:")
        devices = [
            (f"{each.label}  {each.model}".rstrip(), each.load or "-", each.memory or "-", each.users or "-")
            for each in formats.devices(box)
        ]
        print_table([("DEVICE", "LOAD", "FREE MEMORY", "USED BY"), *devices])
        return
    print_data(f"{report.cluster}: {report.fair_share}")
    rows = [
        (
            formats.partition_label(partition),
            formats.format_amount(partition.nodes),
            formats.format_amount(partition.cpus),
            formats.format_memory(partition.memory),
            formats.format_limit(partition),
            ", ".join(formats.format_gpus(*gpus) for gpus in partition.gpus.items()) or "-",
        )
        for partition in report.free.partitions
    ]
    print_table([("PARTITION", "IDLE NODES", "FREE CPUS", "FREE MEMORY", "TIME LIMIT", "FREE GPUS"), *rows])
    # The names come last, since one long list would push every row apart.
    outages = [
        (
            outage.state,
            format_time(outage.since) if outage.since else "-",
            outage.reason or "-",
            outage.folded,
        )
        for outage in report.free.outages
    ]
    if outages:
        print_table([("UNAVAILABLE", "SINCE", "WHY", "NODES"), *outages])


def _print_notes_and_error(report: "NodesReport") -> None:
    from slurmtui.services.nodes import NOT_SUPPORTED

    if report.free:
        print_notes(f"{report.cluster}: {note}" for note in report.free.notes)
    elif not report.supported:
        print_notes([f"{report.cluster}: {NOT_SUPPORTED}"])
    if report.error:
        print_error(report.error)
