"""The Slurm scheduler: runs the commands that its sibling modules build and parse."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job
from slurmtui.model.job_id import array_of, is_task_group, parent_id_of, records_under, task_ranges
from slurmtui.model.launch import Launch
from slurmtui.model.log_file import LogFile
from slurmtui.model.merge import merge_listings, without_duplicates
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import OriginalSubmission, Submission, SubmitResult
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import HistoryDown, Listing, NoHistory, SubmittedTasks
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.capabilities import (
    CancelsPending,
    Estimates,
    FindsFolders,
    ForgetsTasks,
    History,
    LimitsIndexes,
    RenamesJobs,
    Requeues,
    ResolvesRequests,
    SlowHistory,
)
from slurmtui.schedulers.sbatch.options import directives, parse_options
from slurmtui.schedulers.sbatch.request import EffectiveRequest, check_paths, sbatch_header
from slurmtui.schedulers.slurm import (
    changes,
    ids,
    limits,
    log_paths,
    parsing,
    restarts,
    sacct,
    sbatch,
    squeue,
)
from slurmtui.schedulers.slurm.attach import SlurmExec
from slurmtui.schedulers.slurm.finished_jobs import FinishedJobLookup
from slurmtui.schedulers.slurm.log_paths import Naming, with_log_paths
from slurmtui.schedulers.slurm.records import (
    ACCOUNTING_TIMEOUT,
    SEVERAL_CLUSTERS,
    SHORT_TIMEOUT,
    new_token,
    release_in,
)
from slurmtui.schedulers.slurm.sinfo import SlurmNodes
from slurmtui.schedulers.slurm.submitting import SlurmSubmitter
from slurmtui.schedulers.slurm.usage import SlurmUsage
from slurmtui.schedulers.slurm.waiting import SlurmWaiting
from slurmtui.schedulers.submit_once import with_input_file

_MAX_TASKS_UNFOLDED = 10_000
_MAX_BANNER_BYTES = 8192
_HISTORY_CHECK_TIMEOUT = 6


class Slurm(
    SlurmWaiting,
    SlurmUsage,
    SlurmNodes,
    SlurmExec,
    CancelsPending,
    Estimates,
    FindsFolders,
    ForgetsTasks,
    History,
    LimitsIndexes,
    RenamesJobs,
    Requeues,
    ResolvesRequests,
    SlowHistory,
):
    """The scheduler for Slurm, with all its capabilities."""

    verbs = frozenset(Verb) - {Verb.REMOVE}
    first_index = 0

    def __init__(self, host: Host, address: str | None = None) -> None:
        super().__init__(host, address)
        self._federated = False
        self._finished_jobs = FinishedJobLookup(self._ask, self._accounting, self._forgets_before)
        self._first_names = log_paths.FirstNames(self.original_submission, self._ask)

    async def list_jobs(self) -> Listing:
        return await self._squeue(Lane.POLL, self._user_option)

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        return await self._accounting.list(
            Lane.HISTORY, *sacct.window(self._host.account.user, seconds, until)
        )

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        return await self._accounted(Lane.HISTORY, [job_id for job_id in job_ids if ids.is_job_id(job_id)])

    async def list_attempts(self, job_ids: Sequence[str]) -> Sequence[Job]:
        records: list[Job] = []
        for batch in _selections(ids.to_ask_for(filter(ids.is_job_id, job_ids))):
            seconds = self._accounting.timeout
            records += (await self._accounting.list(Lane.ACTION, batch, "--duplicates", seconds=seconds)).jobs
        return records

    def max_restarts(self, submission: Submission) -> int:
        return restarts.max_restarts(submission)

    def expect_history(self) -> None:
        if not self._accounting.knows_fields:
            self._host.prefetch(sacct.list_fields())

    async def check_history(self) -> None:
        await self._accounting.list(
            Lane.ACTION, *sacct.window(self._host.account.user, 1, 0), seconds=_HISTORY_CHECK_TIMEOUT
        )

    async def describe_queued(self, *asked: str) -> Listing:
        job_ids = [job_id for job_id in asked if ids.is_job_id(job_id)]
        live = await self._unfolded(await self._queued(job_ids, only_mine=True))
        jobs = without_duplicates(_under(job_ids, live.jobs))
        return Listing(jobs, live.notes, frozenset(array for job in jobs if (array := job.array_id)))

    async def describe(self, *asked: str) -> Listing:
        return await self._describe(asked, ACCOUNTING_TIMEOUT)

    async def describe_briefly(self, *asked: str) -> Listing:
        return await self._describe(asked, SHORT_TIMEOUT)

    async def _describe(self, asked: Sequence[str], seconds: float) -> Listing:
        job_ids = [job_id for job_id in asked if ids.is_job_id(job_id)]
        # Accounting first: then a job that it calls active and the queue lacks has truly left the queue.
        failure = None
        try:
            past = await self._accounted(Lane.ACTION, job_ids, seconds)
        except ConnectionLost:
            raise
        except Unreachable as error:
            past, failure = Listing([], (error.title,)), error
        live = await self._unfolded(await self._queued(job_ids, past.jobs))
        if failure and not live.jobs and not isinstance(failure, NoHistory):
            raise failure
        naming = await self._naming_for(past.jobs)
        jobs = [
            with_log_paths(job, naming) if job.from_accounting and job.has_ended else job
            for job in without_duplicates(_under(job_ids, merge_listings(live.jobs, past.jobs)))
        ]
        partial = _partial(job_ids, jobs, live, past)
        return Listing(jobs, live.notes + past.notes, partial, isinstance(failure, HistoryDown))

    async def keeps_ended_for(self) -> float:
        return limits.min_job_age(await self._settings())

    async def _forgets_before(self) -> float:
        # The controller purges once a minute.
        return self._host.now() - await self.keeps_ended_for() - 60

    async def submitted_tasks(self, jobs: Sequence[Job]) -> SubmittedTasks:
        return await self._finished_jobs.submitted_tasks(jobs)

    async def tag_of(self, job: Job) -> str | None:
        return await self._finished_jobs.tag_of(job)

    async def find_folder(self, job_id: str) -> str | None:
        token = new_token()
        return squeue.parse_workdir(
            (await self._ask(squeue.workdir_command(job_id, token))).stdout, job_id, token
        )

    def render(self, spec: JobSpec, task_range: TaskRange | None = None) -> bytes:
        job_id = "SLURM_ARRAY_JOB_ID" if task_range or spec.resources.array else "SLURM_JOB_ID"
        header = restarts.with_restarts(sbatch_header(spec, task_range), spec.resources)
        return batch_script(spec, header, job_id, "SLURM_ARRAY_TASK_ID", task_range)

    def effective_request(self, submission: Submission) -> EffectiveRequest:
        return sbatch.request(submission, self._host.variables)

    _resolved = effective_request

    async def largest_array(self) -> int:
        return limits.largest_array(await self._settings())

    async def highest_index(self) -> int:
        return limits.array_size(await self._settings()) - 1

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        """Returns the warnings. Slurm checks each option, but lets a job over a time limit wait for ever."""
        sbatch.check_options(submission.native_options)
        request = self.effective_request(submission)
        restarts.check_options(submission, request)
        path_warnings = check_paths(request, submission.workdir, self._host.account.home)
        _, cluster_warnings = await self._pinned(submission)
        asked, warnings = request.resources, (*request.warnings, *path_warnings, *cluster_warnings)
        if not asked.time:
            return warnings
        partitions = self._cluster_limits or limits.parse_limits(
            (await self._ask(limits.PARTITIONS)).output, "", ""
        )
        excess = partitions.excesses(asked).get("time")
        return (*warnings, f"{excess}, so it may never start") if excess else warnings

    async def submit(self, submission: Submission) -> SubmitResult:
        pinned, _ = await self._pinned(submission)
        result = await self._submitter(pinned).submit()
        if restarts.max_restarts(submission):
            await restarts.require_requeueable(result, self._ask)
        return result

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        return await self._submitter(submission).find(age)

    def _submitter(self, submission: Submission) -> SlurmSubmitter:
        return SlurmSubmitter(
            self._host,
            submission,
            self._ask,
            self.keeps_ended_for,
            self._cluster_name,
            self._accounting.has_field,
        )

    async def _pinned(self, submission: Submission) -> tuple[Submission, tuple[str, ...]]:
        """Returns the submission pinned to the cluster that our queries reach, and warnings about that."""
        request = self.effective_request(submission)
        pin = await sbatch.pin(
            self._cluster,
            self._cluster_name,
            ("--clusters", parse_options(request.command_line).get("--clusters")),
            *((name, self._host.variables.get(name)) for name in ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")),
            ("#SBATCH --clusters", parse_options(directives(decode(submission.script))).get("--clusters")),
        )
        return replace(submission, native_options=(*submission.native_options, *pin.options)), pin.warnings

    async def estimate(self, submission: Submission) -> int:
        pinned, _ = await self._pinned(submission)
        test = with_input_file(
            "slurmtui", submission.file_name, sbatch.test_only_command(pinned, self._host.variables)
        )
        return sbatch.parse_test_only(await self._send(test))

    async def launch_of(self, job: Job) -> Launch:
        return await self._finished_jobs.launch_of(job)

    async def original_submission(self, job: Job) -> OriginalSubmission:
        return await self._finished_jobs.original_submission(job)

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        refused = {job_id: "it is not a Slurm job id" for job_id in job_ids if not ids.is_job_id(job_id)}
        sent_as = changes.ids_to_send(change.verb, [job_id for job_id in job_ids if job_id not in refused])
        to_send = list(dict.fromkeys(sent_as.values()))
        if change.signal:
            reasons = await self._signal(change.signal, to_send)
        else:
            parts = [sent_id for sent_id in to_send if "+" in sent_id] if change.verb is Verb.REQUEUE else []
            reasons = dict.fromkeys(parts, "a heterogeneous job can only be requeued whole")
            to_send = [sent_id for sent_id in to_send if sent_id not in reasons]
            for batch in ids.batches(ids.to_act_on(to_send)):
                result = await self._send(changes.command(change, batch))
                reasons |= changes.refusals(change.verb, result, to_send, batch)
        return refused | {
            job_id: reasons[sent_id] for job_id, sent_id in sent_as.items() if sent_id in reasons
        }

    async def cancel_pending(self, job_ids: Sequence[str]) -> None:
        for batch in ids.batches([job_id for job_id in job_ids if ids.is_job_id(job_id)]):
            for command in changes.cancel_pending(batch):
                await self._send(command)

    async def _signal(self, signal: str, job_ids: Sequence[str]) -> dict[str, str]:
        array_records = (await self._queued([parent_id_of(job_id) for job_id in job_ids])).jobs
        jobs = _under(job_ids, array_records)
        refused: dict[str, str] = {}
        for command, batch in changes.signal_commands(signal, jobs, array_records):
            refused |= changes.refusals(Verb.SIGNAL, await self._send(command), batch, batch)
        reasons = {}
        for job_id, found in records_under(job_ids, [job.id for job in jobs]).items():
            records = [jobs[index] for index in found if jobs[index].active]
            if records and not any(map(changes.can_signal, records)):
                reasons[job_id] = f"Slurm sends no signal to a job that is {records[0].native_state}"
            for job in records:
                if why := refused.get(job.id) or refused.get(job.raw_id or ""):
                    reasons[job_id] = why
        return reasons

    async def locate_log(self, job: Job, *, stderr: bool = False) -> Sequence[LogFile]:
        if not job.stdout:
            job = with_log_paths(job, await self._naming_for([job]))
        return await self._finished_jobs.locate_log(job, stderr=stderr)

    async def _naming_for(self, jobs: Sequence[Job]) -> Naming:
        patterns = {
            pattern for job in jobs for pattern in (job.stdout_pattern, job.stderr_pattern) if pattern
        }
        return await self._naming(" ".join(patterns), Lane.ACTION)

    async def first_name(self, job: Job, sent: Submission | None) -> str | None:
        return sbatch.job_name(sent, self._host.variables) if sent else await self._first_names.of(job)

    @property
    def _user_option(self) -> str:
        return f"--user={self._host.account.user}"

    async def _queued(
        self, job_ids: Sequence[str], accounted: Sequence[Job] = (), *, only_mine: bool = False
    ) -> Listing:
        """Returns the controller's records for these ids.

        Given several ids and no user, squeue fetches everyone's jobs. That is the last resort.
        """
        asked = ids.to_ask_for(job_ids)
        listings = []
        if len(asked) > 1:
            listings = [
                await self._squeue(Lane.ACTION, self._user_option, batch) for batch in _selections(asked)
            ]
            mine = [job for job in accounted if job.user == self._host.account.user] + _joined(listings).jobs
            found = {parent_id_of(job.id) for job in mine} | {job.raw_id for job in mine}
            asked = [] if only_mine else [job_id for job_id in asked if parent_id_of(job_id) not in found]
        return _joined(listings + [await self._squeue(Lane.ACTION, batch) for batch in _selections(asked)])

    async def _unfolded(self, live: Listing) -> Listing:
        """Returns the listing, task by task for arrays where squeue does not say which tasks are held."""
        folded = [job for job in live.jobs if parsing.is_partly_held(job.reason)]
        if not folded or sum(job.task_count for job in folded) > _MAX_TASKS_UNFOLDED:
            return live
        arrays = {parent_id_of(job.id) for job in folded}
        tasks = await self._squeue(Lane.ACTION, f"--jobs={','.join(arrays)}", "--array")
        others = [job for job in live.jobs if parent_id_of(job.id) not in arrays]
        return _joined([Listing(others, live.notes), tasks])

    async def _accounted(self, lane: Lane, job_ids: Sequence[str], seconds: float | None = None) -> Listing:
        selections = _selections(ids.to_ask_for(job_ids))
        return _joined([await self._accounting.list(lane, batch, seconds=seconds) for batch in selections])

    async def _squeue(self, lane: Lane, *selection: str) -> Listing:
        token, release, federated = new_token(), self._release, self._federated
        result = await self._ask(squeue.command(token, selection, release, federated=federated), lane)
        if "Invalid job id" in result.stderr_text:
            return Listing([])
        # When the directory of users is down, squeue can say so, list nothing and exit 0.
        if result.status != 0 or "Invalid user" in result.stderr_text:
            raise self._not_answering(result)
        if not release and (
            reported := release_in(decode(result.stdout[:_MAX_BANNER_BYTES]).partition(token)[0])
        ):
            self._release = reported
            if squeue.must_ask_again(result.stdout, reported):
                return await self._squeue(lane, *selection)
        naming = await self._naming(squeue.tokens_in(result.stdout), lane) if self._release else Naming()
        read_time = await self._times.reader("squeue", result)
        listing = await squeue.parse(result.stdout, token, self._cluster, release, naming, read_time)
        listing = replace(listing, jobs=await self._partitions.mark_never_starting(listing.jobs))
        if not federated and any(ids.is_federated(job.id) for job in listing.jobs):
            self._federated = True
            return await self._squeue(lane, *selection)
        if SEVERAL_CLUSTERS in result.stderr_text:
            return Listing(listing.jobs, (*listing.notes, SEVERAL_CLUSTERS))
        return listing


def _selections(asked: Sequence[str]) -> list[str]:
    return [f"--jobs={','.join(batch)}" for batch in ids.batches(asked)]


def _joined(listings: Sequence[Listing]) -> Listing:
    jobs = {job.id: job for listing in listings for job in listing.jobs}
    return Listing(
        list(jobs.values()), tuple(dict.fromkeys(note for listing in listings for note in listing.notes))
    )


def _partial(job_ids: Sequence[str], jobs: Sequence[Job], live: Listing, past: Listing) -> frozenset[str]:
    """Returns the arrays that may have had tasks not in `jobs`. An id with no record may be an array's."""
    known = {parent_id_of(job.id) for job in jobs} | {job.raw_id for job in jobs}
    arrays = {
        parent_id_of(job_id) for job_id in job_ids if array_of(job_id) or parent_id_of(job_id) not in known
    }
    arrays |= {array for job in jobs if (array := job.array_id)}
    if {*live.notes, *past.notes} - {SEVERAL_CLUSTERS}:
        return frozenset(arrays)
    partial = arrays - {job.array_id for job in past.jobs}
    listed = {job.id for job in jobs}
    for waiting in past.jobs:
        if waiting.active and is_task_group(waiting.id) and waiting.id not in listed:
            array = parent_id_of(waiting.id)
            lost = _indexes(array, [waiting.id]) - _indexes(array, listed)
            if lost if array in job_ids else lost & _indexes(array, job_ids):
                partial.add(array)
    return frozenset(partial)


def _indexes(array: str, job_ids: Iterable[str]) -> set[int]:
    return set().union(
        *(tasks for job_id in job_ids if array_of(job_id) == array for tasks in task_ranges(job_id))
    )


def _under(job_ids: Sequence[str], jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs that these ids name. A task or a hetjob's part is also known by its own number."""
    indexes = {
        index for found in records_under(job_ids, [job.id for job in jobs]).values() for index in found
    }
    numbers = set(job_ids)
    return [job for index, job in enumerate(jobs) if index in indexes or job.raw_id in numbers]
