"""The `logs` command."""

import asyncio
import sys
from typing import TYPE_CHECKING, Self

import click

from slurmtui.base.files import write_all
from slurmtui.base.text import printable
from slurmtui.cli.invocation import cluster_option, run
from slurmtui.cli.output import print_bytes, print_notes, warn
from slurmtui.errors import UsageError
from slurmtui.model.job import Job
from slurmtui.services.logs.screen import Tokenizer, replace_invalid_bytes
from slurmtui.services.logs.stream import Headings, LogStream

if TYPE_CHECKING:
    from slurmtui.services.workspace import Workspace


class LogPrinter:
    """Prints jobs' logs to stdout.

    A pipe gets the exact bytes. A terminal gets only the escapes that draw: a log may not set the clipboard.
    """

    def __init__(self, job_id: str) -> None:
        self._headings = Headings(job_id)
        self._unwritten = b""
        self._tokenizer = Tokenizer() if sys.stdout.isatty() else None

    def write(self, job: Job, data: bytes) -> None:
        if not data:
            return
        if heading := self._headings.before(job, data):
            self._unwritten += heading
        self._unwritten += (
            replace_invalid_bytes("".join(self._tokenizer.feed(data))).encode() if self._tokenizer else data
        )

    async def drain(self) -> None:
        # In a thread: behind `less`, this process must still serve those who share its login.
        data, self._unwritten = self._unwritten, b""
        if data:
            await asyncio.to_thread(write_all, sys.stdout.fileno(), data)

    def warn(self, text: str) -> None:
        warn(printable(text))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._tokenizer:
            print_bytes(b"\x1b[0m" if self._headings.at_line_start else b"\x1b[0m\n")


@click.command()
@cluster_option
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("--stderr", is_flag=True, help="Print the error log instead.")
@click.option("-n", "--lines", type=click.IntRange(min=0), metavar="LINES", help="Print only the last lines.")
@click.option(
    "--file", "log_file", metavar="PATH", help="Use this file on the cluster as the job's log, from now on."
)
def logs(job: str, follow: bool, stderr: bool, lines: int | None, log_file: str | None) -> None:
    """Print a job's log, or the log of each task in a job array."""
    from slurmtui.services.jobs.lookup import Need, find_job
    from slurmtui.services.jobs.wait import find_through_outages
    from slurmtui.services.logs.locate import pick
    from slurmtui.services.runs.attempts import later_attempt

    async def work(workspace: "Workspace") -> None:
        if follow:
            (resolved,) = await find_through_outages(workspace, [job], Need.TASKS, warn)
        else:
            resolved = await find_job(workspace, job)
        print_notes(await later_attempt(resolved.cluster, resolved.summary))
        if log_file and len(resolved.records) > 1:
            raise UsageError(f"Each task of {job} has its own log", hint="Name one task, such as 48190_7.")
        if log_file:
            await pick(resolved.cluster, resolved.records[0], log_file, stderr=stderr)
        with LogPrinter(resolved.job_id) as printer:
            stream = LogStream(resolved, printer, stderr=stderr, lines=lines)
            await (stream.follow() if follow else stream.print_once())

    run(work)
