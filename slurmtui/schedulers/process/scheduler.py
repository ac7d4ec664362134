"""The scheduler for plain processes, with their resource usage and a shell beside them."""

import asyncio
import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError, TimedOut, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of, task_ranges
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.spec import MAX_TASKS, JobSpec
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.command import Command, Result, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import Listing, under
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.capabilities import HasCapacity, History, Measures, Nodes, SupportsExec
from slurmtui.schedulers.process import commands, gpus, record
from slurmtui.schedulers.process.config import ProcessConfig
from slurmtui.schedulers.process.request import Machine, ProcessRequest
from slurmtui.schedulers.sbatch.request import SbatchDialect, check_paths, effective_request, sbatch_header
from slurmtui.schedulers.submit_once import SubmitOnce

if TYPE_CHECKING:
    from slurmtui.model.nodes import FairShare, FreeResources
    from slurmtui.model.usage import MeasuredUsage

# Each task leads a session. Its start time is checked, since the number may have gone to another process.
# With the name cut out of /proc's line, 5 is the session, 13 to 16 are ticks (with those of children
# that have ended), 21 is the start time and 23 the resident pages.
_SAMPLE = """
cd "$1" || exit
shift
[ -r /proc/self/stat ] || exit 0
read -r boot </proc/sys/kernel/random/boot_id
{
  for id; do
    case $id in *_*) task=${id#*_} ;; *) task=0 ;; esac
    cat "${id%_*}/events" "${id%_*}/spare/$task" 2>/dev/null |
      awk -v id="$id" -v task="$task" '$2 == "start" && $3 == task { print "task", id, $4, $1 }'
  done
  cat /proc/[0-9]*/stat 2>/dev/null
} | awk -v boot="$boot" -v now="$(date +%s)" -v hertz="$(getconf CLK_TCK)" -v page="$(getconf PAGESIZE)" '
  $1 == "task" { id[$3] = $2; start[$3] = $4; next }
  sub(/ \\(.*\\) /, " ") {
    ticks[$5] += $13 + $14 + $15 + $16
    pages[$5] += $23
    if (($1 ":" $21 "@" boot) in id) leader[$1 ":" $21 "@" boot] = $1
  }
  END {
    if (hertz && page) for (name in leader) printf "%s %.0f %.0f %.0f\\n", id[name], now - start[name],
      ticks[leader[name]] * 1000 / hertz, pages[leader[name]] * page
  }'
"""

_LIVE = "With no scheduler, peak memory, GPU use and energy are not recorded."
_NOT_LIVE = "With no scheduler, CPU and memory are known only while it runs, on Linux. Nothing records them."

_JUST_FINISHED = 300
_is_number = re.compile(r"[1-9][0-9]{0,17}").fullmatch


class ProcessExec(SupportsExec):
    """Attaches to a job that is a plain process: a shell on its host, in its folder."""

    _host: Host
    ends_commands = False

    async def nodes_of(self, job: Job) -> Sequence[str]:
        return [job.node_list or self._host.name]

    async def address_of(self, node: str) -> str:
        return "localhost"

    def enter(self, job: Job, node: str, text: str, *, terminal: bool) -> Command:
        gpus = job.details.gpu_ids
        env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        return Command(script("enter", text), cwd=job.workdir, env=env, shown=f"(enter job {job.id})")


def sample_command(jobs_folder: str, job_ids: Sequence[str]) -> Command:
    return Command(script("measure-jobs", _SAMPLE, jobs_folder, *job_ids))


def parse_samples(output: str) -> dict[str, "MeasuredUsage"]:
    """Returns the usage by job id, from lines of id, elapsed seconds, CPU milliseconds and memory bytes."""
    from slurmtui.model.usage import MeasuredUsage

    samples = {}
    for job_id, *figures in filter(None, map(str.split, output.split("\n"))):
        if len(figures) == 3 and all(figure.isascii() and figure.isdigit() for figure in figures):
            elapsed, cpu, memory = map(int, figures)
            samples[job_id] = MeasuredUsage(
                elapsed=elapsed, cpu_used=cpu / 1000, memory_now=memory or None, notes=(_LIVE,)
            )
    return samples


class ProcessUsage(Measures):
    """Measures a running job from /proc. Once it has ended, only its time is on record."""

    _host: Host

    @abstractmethod
    async def _machine(self) -> Machine: ...

    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, "MeasuredUsage"]:
        from slurmtui.model.usage import MeasuredUsage

        samples = {}
        if running := [job.id for job in jobs if job.active]:
            result = await self._host.run(sample_command((await self._machine()).jobs_folder, running))
            if result.status != 0:
                title = f"The processes on {self._host.name} cannot be measured"
                raise Unreachable(title, result.stderr_text, "Try again in a while.")
            samples = parse_samples(result.output)
        return {
            job.id: samples.get(job.id) or MeasuredUsage(final=not job.active, notes=(_NOT_LIVE,))
            for job in jobs
        }


class _Launch(SubmitOnce):
    scheduler_name, program = "the machine", "The launch"
    # A launch that is slow may still write its record.
    longest_request = math.inf

    def __init__(self, host: Host, submission: Submission, jobs_folder: str) -> None:
        super().__init__(host, submission)
        self._jobs_folder = jobs_folder

    async def _parse_answer(self, answer: Result) -> SubmitResult:
        # An earlier try with this tag may have launched it, under the id that it took.
        if not answer.status and _is_number(job_id := answer.output.strip()):
            return SubmitResult(self._host.name, job_id)
        # A full disk can garble the answer.
        if submitted := (await self._search(None, 1))[0]:
            return submitted
        raise _unusable(self._host, answer.stderr_text, ActionFailed)

    async def _look(self) -> tuple[str | None, bool]:
        result = await self._host.run(commands.find_by_tag(self._jobs_folder, self._submission.tag))
        if result.status:
            raise _unusable(self._host, result.stderr_text, Unreachable)
        return result.output.strip() or None, True


class Processes(SbatchDialect, ProcessUsage, ProcessExec, History, Nodes, HasCapacity):
    """Runs jobs as plain processes through runner.sh, with a folder of records for each."""

    verbs = frozenset({Verb.CANCEL, Verb.REMOVE})
    first_index = 0
    unused_resources = frozenset({"partition", "account", "qos", "gpu_type"})

    def __init__(self, host: Host, config: ProcessConfig = ProcessConfig()) -> None:  # noqa: B008
        self._host = host
        self._config = config
        self._cached_gpus: gpus.Gpus | None = None
        self._cached_machine: Machine | None = None

    async def version(self) -> str | None:
        return f"plain processes on {(await self._machine()).name}"

    async def list_jobs(self) -> Listing:
        return await self._list(Lane.POLL, _JUST_FINISHED)

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        return await self._list(Lane.HISTORY, seconds, until=until)

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        return await self.describe(*job_ids)

    async def describe(self, *job_ids: str) -> Listing:
        numbers = set(filter(_is_number, map(parent_id_of, job_ids)))
        if not numbers:
            return Listing([])
        listing = await self._list(Lane.ACTION, 0, " ".join(numbers))
        return Listing(under(job_ids, listing.jobs), listing.notes)

    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        header = sbatch_header(spec, task_range)
        return batch_script(spec, header, "SLURMTUI_JOB_ID", "SLURMTUI_TASK_ID", task_range)

    async def cluster_limits(self) -> ClusterLimits:
        return ClusterLimits()

    async def largest_array(self) -> int:
        return MAX_TASKS

    async def capacity(self, submission: Submission) -> int:
        found, gpu_count = await self._gpus_for(submission)
        if gpu_count > len(found.ids):
            return 0
        return ProcessRequest(submission, await self._machine(), self._config, found, gpu_count).capacity

    async def list_nodes(self) -> "FreeResources":
        from slurmtui.model.nodes import FreeResources
        from slurmtui.schedulers.process import box

        listing = await self.list_jobs()
        load = (await self._host.run(box.LOAD)).output
        try:
            result = await self._host.run(box.GPUS)
            said = f"{result.output}\n{result.stderr_text}".strip().partition("\n")[0]
            found, notes = ("", [f"nvidia-smi fails: {said}"]) if result.status else (result.output, [])
        except TimedOut:
            found, notes = "", ["nvidia-smi does not answer"]
        running = [job for job in listing.jobs if job.state is State.RUNNING]
        machine = box.parse((await self._machine()).cpus, load, found, running, self._config.gpu_ids)
        return FreeResources((), notes=(*listing.notes, *notes), box=machine)

    async def fair_shares(self) -> Sequence["FairShare"]:
        return ()

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        warnings = (await self._request(submission)).warnings
        request = effective_request(submission)
        return (*warnings, *check_paths(request, submission.workdir, self._host.account.home))

    async def submit(self, submission: Submission) -> SubmitResult:
        machine = await self._machine()
        request = await self._request(submission)
        job_id = (await self._change(commands.take_an_id(machine.jobs_folder))).strip()
        launch = commands.launch(machine.jobs_folder, job_id, request, submission)
        return await _Launch(self._host, submission, machine.jobs_folder).send(launch, "script")

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        return await _Launch(self._host, submission, (await self._machine()).jobs_folder).find(age)

    async def original_submission(self, job: Job) -> OriginalSubmission:
        command = commands.read_submission((await self._machine()).jobs_folder, parent_id_of(job.id))
        try:
            return OriginalSubmission(commands.parse_submission((await self._host.run(command)).stdout))
        except (ValueError, TypeError):
            raise NotFound(
                f"The record of {job.ref} is gone or damaged", hint="Submit it as a new job."
            ) from None

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        folder = (await self._machine()).jobs_folder
        ids_by_parent: dict[str, list[str]] = {}
        refusals: dict[str, str] = {}
        for job_id in job_ids:
            # With no tasks named, the runner would cancel them all.
            are_tasks = _is_number(parent_id_of(job_id)) and any(task_ranges(job_id))
            if _is_number(job_id) or (are_tasks and change.verb is Verb.CANCEL):
                ids_by_parent.setdefault(parent_id_of(job_id), []).append(job_id)
            else:
                refusals[job_id] = "it is not a job's id"
        for number, members in ids_by_parent.items():
            tasks = (
                []
                if number in members
                else [part for member in members for part in task_ranges(member) if part]
            )
            try:
                await self._change(
                    commands.remove(folder, number)
                    if change.verb is Verb.REMOVE
                    else commands.cancel(folder, number, tasks)
                )
            except ActionFailed as error:
                refusals |= dict.fromkeys(members, error.detail or error.title)
        return refusals

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        path = job.stderr if stderr else job.stdout
        return [LogFile(path)] if path else []

    async def _machine(self) -> Machine:
        if self._cached_machine is None:
            name, cpus, folder, _ = (
                await self._run(commands.ABOUT_THE_MACHINE, Lane.POLL, Unreachable)
            ).split("\0")
            account = self._host.account
            self._cached_machine = Machine(
                name, int(cpus or 1), account.user, account.absolute(folder, account.home)
            )
        return self._cached_machine

    async def _request(self, submission: Submission) -> ProcessRequest:
        found, gpu_count = await self._gpus_for(submission)
        return ProcessRequest(submission, await self._machine(), self._config, found, gpu_count)

    async def _gpus_for(self, submission: Submission) -> tuple[gpus.Gpus, int]:
        """Returns the GPUs on offer, and how many each task asks for."""
        # nvidia-smi can take seconds, so it is asked only for a job that needs it, and once.
        found = gpus.Gpus()
        gpu_count = max(
            effective_request(submission).total_gpus, self.requested_resources(submission).gpus or 0
        )
        if gpu_count:
            found = self._cached_gpus or gpus.parse(
                await self._run(gpus.LIST, Lane.ACTION, Unreachable), self._config.gpu_ids, self._host.name
            )
            self._cached_gpus = None if found.failure else found
        return found, gpu_count

    async def _list(self, lane: Lane, seconds: int, job_ids: str = "", until: int = 0) -> Listing:
        command = commands.list_jobs((await self._machine()).jobs_folder, seconds, until, job_ids)
        return await asyncio.to_thread(
            record.parse, await self._run(command, lane, Unreachable), self._host.name
        )

    async def _change(self, command: Command) -> str:
        return await self._run(command, Lane.ACTION, ActionFailed)

    async def _run(self, command: Command, lane: Lane, failure: type[SlurmtuiError]) -> str:
        result = await self._host.run(command, lane)
        if result.status != 0:
            raise _unusable(self._host, result.stderr_text, failure)
        return result.output


def _unusable(host: Host, stderr: str, failure: type[SlurmtuiError]) -> SlurmtuiError:
    return failure(
        f"The job records on {host.name} cannot be used",
        stderr,
        "Check the free space and the permissions of ~/.local/state/slurmtui there.",
    )
