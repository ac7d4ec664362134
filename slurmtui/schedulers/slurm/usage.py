"""What Slurm measured of jobs. Its parsers are imported late, for a quick start."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.errors import LinkLost, Unreachable
from slurmtui.model.job import Job
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.capabilities import Measures
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.records import A_MOMENT, ACCOUNTING_TIMEOUT, NO_ACCOUNTING, has_failed

if TYPE_CHECKING:
    from slurmtui.model.usage import Measured
    from slurmtui.schedulers.slurm.steps import Step

    Steps = dict[str, list[Step]]

_ACCOUNTED_WITHIN = 300


class SlurmUsage(SlurmCalls, Measures):
    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, "Measured"]:
        from slurmtui.schedulers.slurm import steps

        running = [job for job in jobs if job.active]
        past: Steps = {}
        failure = None
        try:
            past = await self._past_steps(jobs)
        except Unreachable as error:
            if isinstance(error, LinkLost) or not (running or isinstance(error, NoHistory)):
                raise
            failure = error
        live, complaint = await self._live_steps(running, past)
        answer = {}
        for job in jobs:
            raw_id = job.raw_id or job.id
            rows = steps.of_this_run(job, past.get(raw_id, ()))
            found = steps.add_up(job, rows, live.get(raw_id, ()))
            # An end that nobody saw has no time, and no figures are on their way for it.
            overdue = not job.active and time.time() - (job.end or 0) > _ACCOUNTED_WITHIN
            given_up = not job.active and isinstance(failure, NoHistory) if failure else overdue
            found = replace(found, final=found.final or given_up)
            answer[job.id] = replace(found, notes=_notes(job, found, failure, complaint))
        return answer

    async def _past_steps(self, jobs: Sequence[Job]) -> "Steps":
        from slurmtui.schedulers.slurm import steps

        seconds = A_MOMENT if all(job.active for job in jobs) else ACCOUNTING_TIMEOUT
        result = await self._accounting.ask(steps.past_command(job.id for job in jobs), seconds)
        if NO_ACCOUNTING in result.complaint:
            raise NoHistory(f"{self._host.name} keeps no accounting")
        if has_failed(result):
            title = f"Accounting on {self._host.name} is not answering"
            raise Unreachable(title, result.complaint[-2000:], "Try again in a while.")
        return steps.parse_steps(result.output, await self._times.reader("sacct", result))

    async def _live_steps(self, jobs: Sequence[Job], past: "Steps") -> tuple["Steps", str]:
        from slurmtui.schedulers.slurm import steps

        whole, named = [], []
        for job in jobs:
            raw_id = job.raw_id or job.id
            if raw_id == job.array_id:
                # The last task's number is also its array's, and would have sstat visit every task.
                names = {"batch", *(step.name for step in past.get(raw_id, ()) if step.name and step.running)}
                named += [f"{raw_id}.{name}" for name in sorted(names)]
            else:
                whole.append(raw_id)
        found: Steps = {}
        complaint = ""
        for selection in filter(None, (whole, named)):
            result = await self._send(steps.live_command(selection, all_steps=selection is whole))
            found |= steps.parse_steps(result.output)
            complaint = complaint or result.complaint.partition("\n")[0][:200]
        return found, complaint


def _notes(job: Job, found: "Measured", failure: Unreachable | None, complaint: str) -> tuple[str, ...]:
    notes = []
    if failure:
        notes.append(f"{failure.title}, so steps that have ended are not counted.")
    if found.cpu_used is None and found.memory_peak is None:
        if job.active:
            notes.append(f"No live figures: {complaint}" if complaint else "Slurm has taken no sample yet.")
        elif not failure:
            none = "Slurm has no figures for it. The site may not gather them (JobAcctGatherType)."
            notes.append(none if found.final else "Accounting does not have its figures yet.")
    elif job.active and complaint and "no steps running" not in complaint.lower():
        notes.append(f"Some steps may be missing: {complaint}")
    if job.gpus and found.memory_peak and found.gpus_busy is None:
        notes.append("No GPU use is recorded: this Slurm does not measure it, or they are idle.")
    if job.active and found.cpu_used is not None and found.cpu_used < (found.elapsed or 0) / 2:
        notes.append("Until a step ends, its CPU time may leave out programs that have exited.")
    return tuple(notes)
