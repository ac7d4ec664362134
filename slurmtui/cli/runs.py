"""The commands about runs: `diff` and `note`."""

from typing import TYPE_CHECKING

import click

from slurmtui.base.text import printable
from slurmtui.cli.invocation import cluster_option, run
from slurmtui.cli.output import print_data, print_notes, warn

if TYPE_CHECKING:
    from slurmtui.services.runs.diff import DiffLine
    from slurmtui.services.workspace import Workspace

_COLOURS = {"removed": "red", "added": "green", "place": "cyan", "unknown": "yellow"}


@click.command()
@cluster_option
@click.argument("references", nargs=2, metavar="JOB JOB")
def diff(references: tuple[str, str]) -> None:
    """Compare two jobs: arguments, resources, parameters and code."""
    from slurmtui.services.jobs.lookup import Need, find_job
    from slurmtui.services.runs.diff import compare

    async def work(workspace: "Workspace") -> "list[DiffLine]":
        first, second = [await find_job(workspace, job, Need.STATE) for job in references]
        print_notes(dict.fromkeys((*first.notes, *second.notes)))
        return await compare(first, second)

    for kind, text in run(work):
        click.secho(printable(text.expandtabs()), fg=_COLOURS.get(kind), bold=kind == "heading")


@click.command()
@cluster_option
@click.argument("job")
@click.argument("words", nargs=-1, metavar="[TEXT]")
def note(job: str, words: tuple[str, ...]) -> None:
    """Put a searchable note on a job's run.

    With no TEXT it prints the note. An empty TEXT removes it.
    """
    from slurmtui.services.jobs.lookup import Need, find_job

    async def work(workspace: "Workspace") -> None:
        resolved, notes = await find_job(workspace, job, Need.STATE), workspace.run_notes
        await notes.load()
        before = notes.of(resolved.records[0])
        if words:
            await notes.set(resolved.records[0], " ".join(words))
            if before and before != notes.of(resolved.records[0]):
                warn(f"The note was: {before}")
        elif before:
            print_data(before)
        else:
            print_notes(notes.store.database.notes or [f"{resolved.summary.ref} has no note"])

    run(work)
