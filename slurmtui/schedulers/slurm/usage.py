"""The resources that jobs use, as Slurm measured them.

Usage lives on a job's steps: sstat has those that run, and sacct those that have ended.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.units import parse_duration
from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.model.job import ACTIVE_STATES, Job
from slurmtui.model.usage import MeasuredUsage
from slurmtui.remote.command import Command
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.capabilities import Measures
from slurmtui.schedulers.slurm import parsing
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.parsing import ReadTime
from slurmtui.schedulers.slurm.records import (
    ACCOUNTING_TIMEOUT,
    NO_ACCOUNTING,
    SHORT_TIMEOUT,
    has_failed,
    query,
)

ANOTHER_CLUSTER = "sstat cannot reach the cluster that SLURM_CLUSTERS names"

# All are in 20.11, and none can hold a `|` or a newline.
_LIVE_FIELDS = ("JobID", "TRESUsageInTot", "TRESUsageInMax", "ConsumedEnergyRaw")
_PAST_FIELDS = ("JobIDRaw", *_LIVE_FIELDS[1:], "State", "Start", "End", "ElapsedRaw", "TotalCPU")
_LAYOUT = ("--noheader", "--parsable2", "--noconvert")

# sstat knows only the login node's own cluster, where the same number is another job.
_ON_THIS_CLUSTER = f"""
if [ -n "${{SLURM_CLUSTERS-}}" ] &&
    ! (unset SLURM_CLUSTERS; scontrol show config) | tr -d ' ' | grep -qixF "ClusterName=$SLURM_CLUSTERS"
then echo "{ANOTHER_CLUSTER}" >&2; exit 1
fi
exec sstat "$@"
"""

_STEP_ID = re.compile(r"([0-9]+)(?:\+[0-9]+)?(?:\.([\w+]+))?", re.ASCII)
_AMOUNT = re.compile(r"([0-9]{1,17}(?:\.[0-9]{1,9})?)([KMGTP]?)")

_ACCOUNTED_WITHIN = 300


class JobStep(Struct, frozen=True, kw_only=True):
    """One row of sstat or sacct: the usage of a job step."""

    job: str
    """The raw id."""
    name: str
    """Empty for the job's own row."""
    running: bool = True
    start: int | None = None
    end: int | None = None
    elapsed: int | None = None
    cpu: float | None = None
    memory: int | None = None
    """Over its tasks: the last sample while it runs, and the sum of their peaks afterwards."""
    largest_task: int | None = None
    gpu_percent: int | None = None
    gpu_memory: int | None = None
    energy: int | None = None


def past_command(job_ids: Iterable[str]) -> Command:
    return query("sacct", f"--jobs={','.join(job_ids)}", *_LAYOUT, f"--format={','.join(_PAST_FIELDS)}")


def live_command(selection: Iterable[str], *, all_steps: bool) -> Command:
    options = (*(["--allsteps"] if all_steps else []), *_LAYOUT, f"--format={','.join(_LIVE_FIELDS)}")
    return query("sstat", f"--jobs={','.join(selection)}", *options, through=_ON_THIS_CLUSTER)


def parse_steps(output: str, read_time: ReadTime = parsing.number) -> dict[str, list[JobStep]]:
    """Returns the steps in either tool's reply, by raw job id. Skips other lines, such as a wrapper's."""
    jobs: dict[str, list[JobStep]] = {}
    for line in output.split("\n"):
        values = line.split("|")
        if len(values) in (len(_LIVE_FIELDS), len(_PAST_FIELDS)) and (found := _STEP_ID.fullmatch(values[0])):
            jobs.setdefault(found[1], []).append(_step(found[1], found[2] or "", values, read_time))
    return jobs


def _step(job: str, name: str, values: list[str], read_time: ReadTime) -> JobStep:
    total, largest = _tres(values[1]), _tres(values[2])
    state, start, end, elapsed, cpu = values[4:] or ("RUNNING", "", "", "", "")
    sampled, counted = _seconds(total.get("cpu", "")), _seconds(cpu)
    running = parsing.common_state(state) in ACTIVE_STATES
    # Before 23.02.3 the total of an ended step is only its last sample, so the largest task can be more.
    sources = (total,) if running else (total, largest)
    gpu_memory, gpu_percent = (
        max((value for tres in sources if (value := _amount(tres.get(name, ""))) is not None), default=None)
        for name in ("gres/gpumem", "gres/gpuutil")
    )
    return JobStep(
        job=job,
        name=name,
        running=running,
        start=read_time(start),
        end=read_time(end),
        elapsed=parsing.number(elapsed),
        # TotalCPU is zero where nothing is gathered, and misses the children of a step that was killed.
        cpu=max(counted or 0, sampled or 0) or sampled,
        memory=_amount(total.get("mem", "")) or None,
        largest_task=_amount(largest.get("mem", "")) or None,
        # A GPU that cannot be read gives two zeros.
        gpu_percent=gpu_percent if gpu_percent or gpu_memory else None,
        gpu_memory=gpu_memory or None,
        energy=parsing.number(values[3]) or None,
    )


def _tres(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (item.partition("=") for item in text.split(","))}


def _amount(text: str) -> int | None:
    found = _AMOUNT.fullmatch(text)
    return round(float(found[1]) * 1024 ** " KMGTP".index(found[2] or " ")) if found else None


def _seconds(text: str) -> float | None:
    """Parses `MM:SS.mmm` or `[D-]HH:MM:SS`. A step with no sample yet can claim millions of years."""
    whole, _, thousandths = text.partition(".")
    seconds = parse_duration(whole) if ":" in whole else None
    return None if seconds is None else seconds + (parsing.number(thousandths[:3]) or 0) / 1000


def of_this_run(job: Job, rows: Sequence[JobStep]) -> Sequence[JobStep]:
    """Returns the rows, or none if they are of another run of the job.

    sacct answers with an id's newest record, which after a requeue or a reuse can be another run.
    """
    for row in rows:
        earlier = not row.running and row.end and job.start and row.end < job.start
        later = row.start and job.end and row.start > job.end
        if not row.name and (earlier or later):
            return ()
    return rows


def add_up(job: Job, past: Sequence[JobStep], live: Sequence[JobStep]) -> MeasuredUsage:
    """Returns a job's usage, from sacct's rows (`past`) and sstat's (`live`)."""
    own = next((row for row in past if not row.name), None)
    named = [row for row in past if row.name]
    ended = [step for step in named if not step.running]
    done = {step.name for step in ended}
    running = [step for step in live if step.name not in done]
    elapsed = own.elapsed if own and own.elapsed is not None and job.active else job.elapsed
    if not _is_whole(job, own, named, running):
        return MeasuredUsage(elapsed=elapsed)
    # Before 22.05 a job that is one srun can have its figures on its own row.
    ended = ended or ([own] if own and not own.running else [])
    return _totals(job, elapsed, past, ended, running)


def _is_whole(job: Job, own: JobStep | None, named: Sequence[JobStep], running: Sequence[JobStep]) -> bool:
    """Whether the steps account for all of the job. Part of them would pass for a job that does little."""
    unfinished = [step for step in named if step.running]
    if not job.active:
        return own is not None and not own.running and not unfinished
    if any(step.cpu is not None or step.memory for step in running if step.name != "extern"):
        return True
    return len(unfinished) < len(named) and all(step.name == "extern" for step in unfinished)


def _totals(
    job: Job,
    elapsed: int | None,
    past: Sequence[JobStep],
    ended: Sequence[JobStep],
    running: Sequence[JobStep],
) -> MeasuredUsage:
    """Returns what the ended and the running steps have used together. `past` is all of sacct's rows."""
    starts = {step.name: step.start for step in past if step.name}

    def peak(read: Callable[[JobStep], int | None]) -> int | None:
        spans = [(step.start, step.end, read(step)) for step in ended]
        return _most_at_once(spans + [(starts.get(step.name), None, read(step)) for step in running])

    def now(read: Callable[[JobStep], int | None]) -> int | None:
        known = [value for step in running if (value := read(step)) is not None]
        return sum(known) if known else None

    cpu = [step.cpu for step in (*ended, *running) if step.cpu is not None]
    gpu = now if job.active else peak
    gpu_percent = gpu(lambda step: step.gpu_percent)
    return MeasuredUsage(
        elapsed=elapsed,
        cpu_used=sum(cpu) if cpu else None,
        memory_peak=peak(lambda step: max(step.memory or 0, step.largest_task or 0) or None),
        memory_now=now(lambda step: step.memory),
        gpus_busy=None if gpu_percent is None else gpu_percent / 100,
        gpu_memory=gpu(lambda step: step.gpu_memory),
        # Each step reads the meters of whole nodes, so a sum would count the same joules again.
        energy=max((step.energy for step in (*past, *running) if step.energy), default=None),
        final=not job.active and bool(starts),
    )


def _most_at_once(spans: Iterable[tuple[int | None, int | None, int | None]]) -> int | None:
    """Returns the peak total of (start, end, amount) spans. Only steps that ran side by side add up."""
    changes: list[tuple[float, int]] = []
    for start, end, amount in spans:
        if amount is not None:
            begins = start or 0
            changes += [(begins, amount), (max(end, begins + 0.5) if end else float("inf"), -amount)]
    level = most = 0
    for _, change in sorted(changes):
        level += change
        most = max(most, level)
    return most if changes else None


Steps = dict[str, list[JobStep]]


class SlurmUsage(SlurmCalls, Measures):
    """The part of `Slurm` that measures jobs."""

    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, MeasuredUsage]:
        running = [job for job in jobs if job.active]
        past: Steps = {}
        failure = None
        try:
            past = await self._past_steps(jobs)
        except Unreachable as error:
            if isinstance(error, ConnectionLost) or not (running or isinstance(error, NoHistory)):
                raise
            failure = error
        live, stderr_text = await self._live_steps(running, past)
        answer = {}
        for job in jobs:
            raw_id = job.raw_id or job.id
            rows = of_this_run(job, past.get(raw_id, ()))
            found = add_up(job, rows, live.get(raw_id, ()))
            # An end that nobody saw has no time, and no figures are on their way for it.
            overdue = not job.active and time.time() - (job.end or 0) > _ACCOUNTED_WITHIN
            given_up = not job.active and isinstance(failure, NoHistory) if failure else overdue
            found = replace(found, final=found.final or given_up)
            answer[job.id] = replace(found, notes=_notes(job, found, failure, stderr_text))
        return answer

    async def _past_steps(self, jobs: Sequence[Job]) -> Steps:
        seconds = SHORT_TIMEOUT if all(job.active for job in jobs) else ACCOUNTING_TIMEOUT
        result = await self._accounting.ask(past_command(job.id for job in jobs), seconds)
        if NO_ACCOUNTING in result.stderr_text:
            raise NoHistory(f"{self._host.name} has no job accounting (sacct)")
        if has_failed(result):
            title = f"Accounting on {self._host.name} is not answering"
            raise Unreachable(title, result.stderr_text[-2000:], "Try again in a while.")
        return parse_steps(result.output, await self._times.reader("sacct", result))

    async def _live_steps(self, jobs: Sequence[Job], past: Steps) -> tuple[Steps, str]:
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
        stderr_text = ""
        for selection in filter(None, (whole, named)):
            result = await self._send(live_command(selection, all_steps=selection is whole))
            found |= parse_steps(result.output)
            stderr_text = stderr_text or result.stderr_text.partition("\n")[0][:200]
        return found, stderr_text


def _notes(job: Job, found: MeasuredUsage, failure: Unreachable | None, stderr_text: str) -> tuple[str, ...]:
    notes = []
    if failure:
        notes.append(f"{failure.title}, so steps that have ended are not counted.")
    if found.cpu_used is None and found.memory_peak is None:
        if job.active:
            notes.append(
                f"No live figures: {stderr_text}" if stderr_text else "Slurm has taken no sample yet."
            )
        elif not failure:
            none = "Slurm has no figures for it. The site may not gather them (JobAcctGatherType)."
            notes.append(none if found.final else "Accounting does not have its figures yet.")
    elif job.active and stderr_text and "no steps running" not in stderr_text.lower():
        notes.append(f"Some steps may be missing: {stderr_text}")
    if job.gpus and found.memory_peak and found.gpus_busy is None:
        notes.append("No GPU use is recorded: this Slurm does not measure it, or they are idle.")
    if job.active and found.cpu_used is not None and found.cpu_used < (found.elapsed or 0) / 2:
        notes.append("Until a step ends, its CPU time may leave out programs that have exited.")
    return tuple(notes)
