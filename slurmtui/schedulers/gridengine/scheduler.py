"""The scheduler for Grid Engine."""

import asyncio
import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from slurmtui.base.text import first_few
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.explanation import Explanation
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.log_file import LogFile
from slurmtui.model.merge import last_moment
from slurmtui.model.spec import MAX_TASKS, JobSpec, Resources
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.model.usage import MeasuredUsage
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import Listing, NoHistory, Scheduler, under
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.capabilities import Explains, History, Measures
from slurmtui.schedulers.gridengine import changes, options, qstat, queue
from slurmtui.schedulers.gridengine.config import GridEngineConfig
from slurmtui.schedulers.gridengine.metadata import JobMetadataFiles, JobRequest, SiteNames
from slurmtui.schedulers.gridengine.qacct import QacctCache
from slurmtui.schedulers.gridengine.qsub import GridEngineSubmitter
from slurmtui.schedulers.gridengine.queue import Queue, failure

_MAX_REASONS, _MAX_GUESSES = 6, 12
_GUESS = "it has the usual name; qacct does not say where a log is"
_CHANGES_AT_ONCE = 2000
_VIRTUAL = "Memory is virtual memory, which is what Grid Engine counts."


class GridEngine(Scheduler, Explains, History, Measures):
    """Grid Engine, whose records come from qstat, qacct and slurmtui's own metadata files."""

    verbs = frozenset(changes.PROGRAMS)
    first_index = 1
    unused_resources = frozenset({"qos", "gpu_type"})

    def __init__(self, host: Host, config: ClusterConfig) -> None:
        self._host = host
        self._names = SiteNames.of(config.of(GridEngineConfig))
        self._metadata_files = JobMetadataFiles(host, read_only=config.read_only)
        self._queue = Queue(host, self._names, self._metadata_files)
        self._accounting = QacctCache(host)
        self._submitter = GridEngineSubmitter(host, self._queue, self._metadata_files, self._accounting)
        self._cluster_limits = ClusterLimits()
        self._largest_array: int | None = None
        self._waiting: set[str] = set()
        """The ids that were pending at the last listing, or were submitted since."""

    async def version(self) -> str | None:
        """Returns the version, or None if this is no working Grid Engine.

        PBS and Slurm have a qstat too, and Debian's packages install one that has no cell.
        """
        usage = await self._host.run(Command(("qstat", "-help")), Lane.POLL)
        found = re.match(r"(\S*GE|[OG]CS) [0-9].*", usage.output)
        if not found or (await self._host.run(qstat.rows_command(self._host.account.user), Lane.POLL)).status:
            return None
        return f"Grid Engine ({found[0].strip()})"

    async def list_jobs(self) -> Listing:
        waited = set(self._waiting)
        live = await self._queue.jobs(Lane.POLL)
        # Tasks can leave without ever being seen to run, and nothing else would report them in time.
        left = sorted(waited.difference(job.id for job in live))
        numbers = set(map(parent_id_of, left))
        await self._metadata_files.read(numbers, Lane.POLL)
        gone = under(left, await asyncio.to_thread(self._gone, numbers, live)) if left else []
        self._waiting = (self._waiting - waited) | {job.id for job in live if job.state is State.PENDING}
        return Listing(live + gone)

    async def describe(self, *job_ids: str) -> Listing:
        return await self._describe(job_ids, Lane.ACTION)

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        """Returns these ended jobs, and the other tasks of their arrays, which qacct reads anyway."""
        listing = await self._describe(sorted(set(map(parent_id_of, job_ids))), Lane.HISTORY)
        return Listing([job for job in listing.jobs if job.has_ended], listing.notes, listing.partial)

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        await self._accounting.read_span(seconds, until)
        await self._metadata_files.read_recent(seconds)
        since, before = time.time() - seconds, time.time() - until
        accounted = {
            number
            for number in self._accounting.numbers
            if any((record.end or record.request.submit) >= since for record in self._accounting.of(number))
        }
        await self._metadata_files.read(accounted - self._metadata_files.facts.keys(), Lane.HISTORY)
        jobs = await asyncio.to_thread(self._past, accounted | self._metadata_files.facts.keys())
        in_span = [
            job for job in jobs if last_moment(job) >= since and (not until or (job.submit or 0) <= before)
        ]
        return Listing(in_span, self._accounting.notes + self._metadata_files.notes)

    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        header = options.header(spec, task_range, self._names)
        return batch_script(spec, header, "JOB_ID", "SGE_TASK_ID", task_range)

    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        return options.with_resources(submission, wanted, name, self._names)

    def with_options(self, submission: Submission, options: Sequence[str]) -> Submission:
        return replace(submission, native_options=(*submission.native_options, *options))

    def requested_resources(self, submission: Submission) -> Resources:
        return options.requested_resources(submission, self._names)

    def folder_option(self, submission: Submission) -> tuple[str, str] | None:
        folder = options.last(options.all_options(submission), "-wd")
        return ("-wd", folder) if folder else None

    def without_dependencies(self, submission: Submission) -> Submission:
        return options.without_dependencies(submission)

    async def cluster_limits(self) -> ClusterLimits:
        if not self._cluster_limits.partitions:
            self._cluster_limits = qstat.parse_queues(
                (await self._host.run(qstat.queues_command(self._names.gpu))).output
            )
        return self._cluster_limits

    async def largest_array(self) -> int:
        if self._largest_array is None:
            settings = (await self._host.run(Command(("qconf", "-sconf")))).output
            if found := re.search(r"(?m)^max_aj_tasks\s+([0-9]+)", settings):
                self._largest_array = int(found[1])
        return min(self._largest_array or MAX_TASKS, MAX_TASKS)

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        return await self._submitter.warnings_for(submission)

    async def submit(self, submission: Submission) -> SubmitResult:
        submitted = await self._submitter.submit(submission)
        self._waiting.add(submitted.job_id)
        return submitted

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        if submitted := await self._submitter.find_submitted(submission, age):
            self._waiting.add(submitted.job_id)
        return submitted

    async def original_submission(self, job: Job) -> OriginalSubmission:
        return await self._submitter.original_submission(job)

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        refused = {job_id: "it is not a job's id" for job_id in job_ids if not changes.is_job_id(job_id)}
        valid = [job_id for job_id in job_ids if job_id not in refused]
        is_deletion = change.verb is Verb.CANCEL
        before = await self._queue.jobs(Lane.ACTION, set(map(parent_id_of, valid))) if is_deletion else []
        for start in range(0, len(valid), _CHANGES_AT_ONCE):
            batch = valid[start : start + _CHANGES_AT_ONCE]
            result = await self._host.run(changes.command(change.verb, batch))
            stderr_lines = changes.stderr_lines(result)
            if result.status == NO_SUCH_PROGRAM or any("qmaster" in line for line in stderr_lines):
                raise failure(self._host, changes.PROGRAMS[change.verb], result)
            refused |= changes.refusals(batch, stderr_lines)
            done = [job_id for job_id in batch if job_id not in refused]
            await self._metadata_files.write(changes.deletions(done, before, self._queue.now), Lane.ACTION)
        return refused

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        if path := job.stderr if stderr else job.stdout:
            return [LogFile(path)]
        number = parent_id_of(job.id)
        await self._metadata_files.read([number], Lane.ACTION, with_neighbours=True)
        request = self._metadata_files.facts.get(number)
        if request and request.interactive and request.submit == job.submit:
            return []
        # It ended before it was seen. Users run their jobs in few folders.
        others = sorted(
            self._metadata_files.facts.values(), key=lambda other: abs(other.submit - (job.submit or 0))
        )
        folders = dict.fromkeys((job.workdir, self._host.account.home, *(other.workdir for other in others)))
        guesses = (
            JobRequest(number=number, submit=0, name=job.name, workdir=folder) for folder in folders if folder
        )
        paths = (self._queue.cell.log_path(guess, job.id, None, stderr=stderr) for guess in guesses)
        return [LogFile(path, _GUESS) for path in islice(paths, _MAX_GUESSES) if path]

    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, MeasuredUsage]:
        live = await self._queue.details({parent_id_of(job.id) for job in jobs if job.active}, Lane.HISTORY)
        if unread := {parent_id_of(job.id) for job in jobs if not job.active and not self._final_usage(job)}:
            with suppress(NoHistory):
                await self._accounting.read_jobs(unread, awaited=True)
        measured = {}
        for job in jobs:
            details = live.get(parent_id_of(job.id))
            if job.active and details and (used := details.usage.get(job.id)):
                measured[job.id] = MeasuredUsage(
                    elapsed=max(0, self._queue.now - job.start) if job.start else None,
                    cpu_used=used.get("cpu"),
                    memory_peak=int(used.get("maxvmem", 0)) or None,
                    memory_now=int(used.get("vmem", 0)) or None,
                    notes=(_VIRTUAL,),
                )
            else:
                waiting = "Its node has not reported yet." if job.active else "Accounting has no figures yet."
                measured[job.id] = self._final_usage(job) or MeasuredUsage(notes=(waiting,))
        return measured

    async def why_waiting(self, job: Job) -> Explanation:
        number = parent_id_of(job.id)
        details = (await self._queue.details([number], Lane.ACTION)).get(number)
        # It blames max_aj_instances for the job's own -tc, and says "hold" of a job that waits for another.
        known = (
            "hold state",
            "error state",
            *(["max_aj_instances"] if details and details.request.cap else []),
        )
        pending_reasons = [
            reason
            for reason in (details.pending_reasons if details else ())
            if not any(map(reason.__contains__, known))
        ]
        if details and job.never_starts:
            pending_reasons = self._queue.excesses(details.request) or pending_reasons
        return Explanation(headline=job.note, facts=tuple(first_few(pending_reasons, _MAX_REASONS)))

    async def who_cancelled(self, job: Job) -> str | None:
        """Returns the job's owner, as only the user's own deletions can be told from other kills."""
        return job.user

    async def _describe(self, job_ids: Sequence[str], lane: Lane) -> Listing:
        wanted = list(filter(changes.is_job_id, job_ids))
        if not (numbers := set(map(parent_id_of, wanted))):
            return Listing([])
        live = await self._queue.jobs(lane, numbers)
        queued = {job.id for job in live}
        if queued.issuperset(wanted):
            return Listing(under(wanted, live))
        await self._metadata_files.read(numbers, lane)
        gone = under(wanted, await asyncio.to_thread(self._gone, numbers, live))
        known = {parent_id_of(job.id) for job in (*live, *gone)} | self._metadata_files.facts.keys()
        notes: tuple[str, ...] = ()
        to_look_up = {parent_id_of(job.id) for job in self._not_final(gone)} | (numbers - known)
        if to_look_up := to_look_up | self._partial(numbers):
            try:
                await self._accounting.read_jobs(to_look_up, awaited=lane is Lane.ACTION)
                notes = self._accounting.notes
            except Unreachable as error:
                needs_accounting = not isinstance(error, NoHistory) and not numbers <= known
                if lane is Lane.HISTORY or isinstance(error, ConnectionLost) or needs_accounting:
                    raise
                notes = (error.title,)
            gone = under(wanted, await asyncio.to_thread(self._gone, numbers, live))
        return Listing(under(wanted, live) + gone, notes + self._metadata_files.notes, self._partial(numbers))

    def _partial(self, numbers: Collection[str]) -> frozenset[str]:
        """Returns the arrays that only accounting knows, which does not say what tasks they had."""
        partial = set()
        for number in numbers:
            request, accounted = queue.latest_with_number(
                self._metadata_files.facts.get(number), self._accounting.of(number)
            )
            if request is None and any(record.id != number for record in accounted):
                partial.add(number)
        return frozenset(partial)

    def _not_final(self, gone: Sequence[Job]) -> list[Job]:
        """Returns the jobs of which accounting may yet say more, so none that was deleted while pending."""
        numbers = {parent_id_of(job.id) for job in gone}
        final = {
            (record.id, record.request.submit)
            for number in numbers
            for record in self._accounting.of(number)
            if record.is_final
        }
        never_ran = {job.id for job in gone if job.state is State.CANCELLED and job.start is None}
        return [job for job in gone if (job.id, job.submit) not in final and job.id not in never_ran]

    def _gone(self, numbers: Collection[str], live: Sequence[Job]) -> list[Job]:
        """Returns the records of these jobs' tasks that have left the queue."""
        live_by_number: dict[str, list[Job]] = {}
        for job in live:
            live_by_number.setdefault(parent_id_of(job.id), []).append(job)
        cell, jobs = self._queue.cell, []
        for number in numbers:
            request, accounted = queue.latest_with_number(
                self._metadata_files.facts.get(number), self._accounting.of(number)
            )
            jobs += queue.gone(
                cell,
                request,
                live_by_number.get(number, ()),
                accounted,
                self._metadata_files.deletions(number),
            )
        return jobs

    def _past(self, numbers: Collection[str]) -> list[Job]:
        """Returns these jobs' records without running qstat.

        A job with no known end is pending until the next poll decides.
        """
        cell, jobs = self._queue.cell, []
        for number in numbers:
            accounted = self._accounting.of(number)
            request, last = queue.latest_with_number(self._metadata_files.facts.get(number), accounted)
            earlier = [
                record for record in accounted if not last or record.request.submit != last[0].request.submit
            ]
            jobs += [queue.ended(cell, None, record, ()) for record in earlier]
            records = queue.gone(
                cell, request, (), last, self._metadata_files.deletions(number), unknown=False
            )
            jobs += records or (
                [cell.job(request, number, State.PENDING)] if request and not request.tasks else []
            )
        return jobs

    def _final_usage(self, job: Job) -> MeasuredUsage | None:
        for record in self._accounting.of(parent_id_of(job.id)) if not job.active else ():
            if (record.id, record.start) == (job.id, job.start):
                return MeasuredUsage(
                    elapsed=job.elapsed,
                    cpu_used=record.cpu,
                    memory_peak=record.memory_peak,
                    final=True,
                    notes=(_VIRTUAL,) if record.memory_peak else (),
                )
        return None
