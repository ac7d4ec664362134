"""Plain processes behind the scheduler seam."""

import asyncio
import re

from slurmtui.errors import ActionFailed, SlurmtuiError, Unreachable
from slurmtui.model.job import Job, LogFiles
from slurmtui.model.job_id import array_of, overlaps, task_ranges
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import Command
from slurmtui.remote.host import Host
from slurmtui.remote.pool import Lane
from slurmtui.schedulers import sbatch_options
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.process import commands, record
from slurmtui.schedulers.process.request import Machine, Request
from slurmtui.schedulers.scheduler import Listing

_JUST_FINISHED = 300


class Processes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._about: Machine | None = None

    async def version(self) -> str | None:
        return f"plain processes on {(await self._machine()).name}"

    async def list_jobs(self) -> Listing:
        return await self._list(Lane.POLL, _JUST_FINISHED)

    async def list_history(self, seconds: int) -> Listing:
        return await self._list(Lane.HISTORY, seconds)

    async def describe(self, job_id: str) -> Listing:
        number = array_of(job_id) or job_id
        if not re.fullmatch(r"[1-9][0-9]{0,17}", number):
            return Listing([])
        listing = await self._list(Lane.ACTION, 0, number)
        return Listing([job for job in listing.jobs if overlaps(job_id, job.id)], listing.notes)

    def render(self, spec: JobSpec) -> bytes:
        return batch_script(spec, sbatch_options.header(spec), "SLURMTUI_JOB_ID", "SLURMTUI_TASK_ID")

    async def review(self, submission: Submission) -> tuple[str, ...]:
        return Request(submission, await self._machine()).notices

    async def submit(self, submission: Submission) -> Receipt:
        machine = await self._machine()
        request = Request(submission, machine)
        job_id = (await self._change(commands.take_an_id(machine.jobs_folder))).strip()
        description = request.describe(job_id)
        await self._change(
            commands.launch(machine.jobs_folder, job_id, description, request.workers, submission.script)
        )
        return Receipt(self._host.name, job_id)

    async def cancel(self, job_id: str) -> None:
        folder = (await self._machine()).jobs_folder
        await self._change(commands.cancel(folder, array_of(job_id) or job_id, task_ranges(job_id)))

    async def locate_logs(self, job: Job) -> LogFiles | None:
        return LogFiles(job.stdout, job.stderr) if job.stdout and job.stderr else None

    async def _machine(self) -> Machine:
        if self._about is None:
            name, cpus, folder, _ = (
                await self._run(commands.ABOUT_THE_MACHINE, Lane.POLL, Unreachable)
            ).split("\0")
            account = self._host.account
            self._about = Machine(name, int(cpus or 1), account.user, account.absolute(folder, account.home))
        return self._about

    async def _list(self, lane: Lane, seconds: int, job_id: str = "") -> Listing:
        command = commands.list_jobs((await self._machine()).jobs_folder, seconds, job_id)
        return await asyncio.to_thread(
            record.parse, await self._run(command, lane, Unreachable), self._host.name
        )

    async def _change(self, command: Command) -> str:
        return await self._run(command, Lane.ACTION, ActionFailed)

    async def _run(self, command: Command, lane: Lane, failure: type[SlurmtuiError]) -> str:
        result = await self._host.run(command, lane)
        if result.status != 0:
            raise failure(
                f"The job records on {self._host.name} cannot be used",
                result.complaint,
                "Check the free space and the permissions of ~/.local/state/slurmtui there.",
            )
        return result.output
