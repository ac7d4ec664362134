"""Submits a job again from its original script and folder."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, format_size
from slurmtui.errors import ActionFailed, NotFound, NoWorkdir, UsageError
from slurmtui.model.explanation import OUT_OF_MEMORY
from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import index_list, is_heterogeneous, parent_id_of, task_ranges
from slurmtui.model.job_report import format_state_counts
from slurmtui.model.run import Part, Run
from slurmtui.model.spec import Resources
from slurmtui.model.submission import MAX_SCRIPT_BYTES, OriginalSubmission, Submission
from slurmtui.schedulers.capabilities import ResolvesRequests
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.submit.code_changes import CodeChanges, find_changes
from slurmtui.services.submit.request import RerunSource
from slurmtui.services.submit.workdir import checked_folder, refuse_if_cleaned_up


class Rerun(Struct, frozen=True, kw_only=True):
    """A job that can be submitted again, with the choices of its failed tasks and of more resources."""

    cluster: Cluster
    job: Job
    original: Submission
    uncertainties: tuple[str, ...]
    """The reasons why `original` may differ from what was first submitted."""
    warnings: tuple[str, ...]
    run: Run | None
    part: Part | None
    tasks: tuple[int, ...] = ()
    """The tasks that were asked for, if only some of a job array's were."""
    failed: tuple[int, ...] = ()
    """The tasks that have ended and are not known to have completed."""
    failed_summary: str = ""
    active: int = 0
    """How many of its tasks are still pending or running. A job that is no array counts as one."""
    is_an_array: bool = False
    more: Resources | None = None
    proposal: str = ""
    """Says what `more` is, and why."""
    others: "tuple[Rerun, ...]" = ()
    """The other jobs of its run whose failed tasks are rerun with its own."""
    repeats_others: bool = False
    """Whether all their tasks are, failed or not."""
    changes: CodeChanges = CodeChanges()
    gone: NoWorkdir | None = None
    """Why it cannot run in its snapshot again, if that has been cleaned up or deleted."""

    @property
    def all_changes(self) -> CodeChanges:
        return reduce(CodeChanges.joined, (other.changes for other in self.others), self.changes)

    @property
    def lost_snapshot(self) -> NoWorkdir | None:
        return next((each.gone for each in (self, *self.others) if each.gone), None)

    @property
    def needs_upload(self) -> bool:
        """Whether new code needs a new snapshot. A new script alone does not."""
        return bool(self.all_changes.files or self.lost_snapshot)

    @property
    def can_upload_the_same(self) -> bool:
        """Whether its snapshot is lost and nothing has changed, so that a new upload is the same code."""
        return bool(self.lost_snapshot and not self.all_changes and not self.all_changes.unknown)

    def second_copy(self, origin: RerunSource, *, only_failed: bool) -> str:
        """Returns a warning if the rerun repeats what has not ended, else an empty text."""
        if not self.active or (only_failed and self.failed):
            return ""
        what = f"{self.job.ref} is still {self.job.state.lower()}"
        if self.is_an_array and self.job.task is None:
            what = f"{self.job.ref} still has {counted(self.active, 'active task')}"
        where = "" if origin.uploads else " in the same folder, where they may overwrite each other's files"
        return f"{what}, so this starts a second copy{where}."

    def check_code(self, *, new_code: bool) -> None:
        """Raises if it cannot be rerun with the new code, or with the same."""
        source = self.changes.source
        if not new_code:
            if lost := self.lost_snapshot:
                raise NoWorkdir(lost.title, lost.detail, "Add --new-code to upload the code as it is now.")
        elif self.changes.unknown or not (source.script or source.code or self.original.is_from_job_file):
            raise ActionFailed(
                f"There is no new code for {self.job.ref}",
                self.changes.unknown or "It is not known which file its script came from",
                "Use --same-code, or submit it again from where the code is now.",
            )

    def submission(self, *, only_failed: bool = False, more: bool = False) -> Submission:
        scheduler = self.cluster.scheduler
        if (
            only_failed
            and not self.failed
            and (self.job.active or self.job.state is State.COMPLETED or self.is_an_array)
        ):
            raise ActionFailed(
                f"Nothing failed in {self.job.ref}", hint="Leave out --failed to run it all again."
            )
        wanted = (self.more if more else None) or Resources()
        if tasks := self.failed if only_failed else self.tasks:
            _, percent, cap = (scheduler.requested_resources(self.original).array or "").partition("%")
            wanted = replace(wanted, array=index_list(tasks) + percent + cap)
        return scheduler.with_resources(self.original, wanted, None)

    def origin(
        self, *, only_failed: bool, more: bool, options: Sequence[str] = (), new_code: bool = False
    ) -> RerunSource:
        self.check_code(new_code=new_code)
        submission = self.submission(only_failed=only_failed, more=more)
        submission = self.cluster.scheduler.with_options(submission, options)
        if new_code and self.changes.script:
            submission = replace(submission, script=self.changes.script, path=None)
        whole = not (only_failed and self.failed) and not self.tasks
        return RerunSource(
            cluster=self.cluster,
            submission=submission,
            original=self.original,
            job=self.job,
            run=self.run,
            part=self.part,
            whole=whole,
            source=self.changes.source,
            uploads=new_code and self.needs_upload,
            others=tuple(
                other.origin(
                    only_failed=not self.repeats_others, more=more, options=options, new_code=new_code
                )
                for other in self.others
            ),
        )


async def prepare_rerun(resolved: ResolvedJob) -> Rerun:
    """Returns what a rerun of the job would submit. It changes nothing."""
    cluster, job, records = resolved.cluster, resolved.summary, resolved.records
    cluster.refuse_if_read_only()
    if is_heterogeneous(records[0].id):
        raise UsageError(
            f"{job.ref} is a heterogeneous job, which cannot be rerun", hint="Submit its script again."
        )
    run, part = await cluster.runs.run_of(records[0]) or (None, None)
    submission = part and await cluster.runs.store.submission(part.tag)
    found_original = (
        OriginalSubmission(submission)
        if submission
        else await cluster.scheduler.original_submission(records[0])
    )
    original = cluster.scheduler.without_dependencies(found_original.submission)
    changes = await find_changes(cluster, part, original)
    gone = await _why_gone(cluster, part, original.workdir, changes)
    warnings = (
        []
        if submission or cluster.containers
        else ["It gets your login environment, not that of the shell that first submitted it"]
    )
    if (
        original.native_options != found_original.submission.native_options
        or found_original.submission.after_success
    ):
        warnings.append("It does not keep the dependencies of the first run")
    if original.path and not await _is_unchanged(cluster, original):
        original = replace(original, path=None)
    warnings += changes.notes
    warnings += [f"Cannot check for new code: {changes.unknown}"] if changes.unknown else []
    more, proposal = await _more_resources(cluster, original, records)
    asked = set(_indexes_of(job)) if job.id != parent_id_of(job.id) else None
    failed = failed_tasks(records, asked)
    if any(not record.task_count for record in records):
        warnings.append("It is not known which tasks it had, so some that failed may be left out")
    return Rerun(
        cluster=cluster,
        job=job,
        original=original,
        uncertainties=found_original.uncertainties,
        warnings=tuple(warnings),
        run=run,
        part=part,
        tasks=tuple(sorted(asked or ())),
        failed=tuple(sorted(failed)),
        failed_summary=describe_failures(Counter(failed.values())),
        active=_count_active(records, asked),
        is_an_array=bool(records[0].array_id),
        more=more,
        proposal=proposal,
        changes=changes,
        gone=gone,
    )


async def _why_gone(
    cluster: Cluster, part: Part | None, workdir: str, changes: CodeChanges
) -> NoWorkdir | None:
    """Returns why the job's folder cannot be used. Raises that, unless a new snapshot can take its place."""
    try:
        refuse_if_cleaned_up(part)
        if not cluster.containers:
            await checked_folder(cluster, workdir)
    except NoWorkdir as error:
        if changes.can_upload:
            return error
        error.detail = changes.unknown or error.detail
        raise
    return None


def failed_tasks(records: Sequence[Job], asked: set[int] | None) -> dict[int, State]:
    """Returns the state of each task that ended without completing, by index. `asked` is None for all."""
    ended = (job for job in records if not job.active and job.state is not State.COMPLETED)
    return {
        index: job.state for job in ended for index in _indexes_of(job) if asked is None or index in asked
    }


def _count_active(records: Sequence[Job], asked: set[int] | None) -> int:
    active = [job for job in records if job.active]
    return len(asked.intersection(_indexes_of(*active))) if asked else sum(job.task_count for job in active)


def describe_failures(counts: Counter[State]) -> str:
    if counts.keys() <= FAILED_STATES:
        return counted(counts.total(), "failed task")
    if counts.keys() == {State.CANCELLED}:
        return counted(counts.total(), "cancelled task")
    return f"{counted(counts.total(), 'task')} ({format_state_counts(counts)})"


def _indexes_of(*jobs: Job) -> tuple[int, ...]:
    return tuple(sorted({index for job in jobs for span in task_ranges(job.id) for index in span}))


async def _is_unchanged(cluster: Cluster, submission: Submission) -> bool:
    with suppress(NotFound, ActionFailed):
        return (
            await cluster.host_files.read(submission.path or "", 0, MAX_SCRIPT_BYTES)
        ).data == submission.script
    return False


async def _out_of_memory(cluster: Cluster, records: Sequence[Job]) -> Job | None:
    """Returns a job among these that ran out of memory, if one did."""
    if out_of_memory := next((job for job in records if job.state is State.OUT_OF_MEMORY), None):
        return out_of_memory
    # Some sites kill for memory in a way that only the log shows.
    killed = next((job for job in records if job.state is State.FAILED and job.signal), None)
    return killed if killed and await Explainer().cause(cluster, killed) == OUT_OF_MEMORY else None


async def _more_resources(
    cluster: Cluster, original: Submission, records: Sequence[Job]
) -> tuple[Resources | None, str]:
    """Returns twice the time or memory that ran out, within the partition's limit, and a text on that."""
    asked = cluster.scheduler.requested_resources(original)
    timed_out = next((job for job in records if job.state is State.TIMEOUT), None)
    out_of_memory = await _out_of_memory(cluster, records)
    if not (job := timed_out or out_of_memory):
        return None, ""
    partition = (await cluster.scheduler.cluster_limits()).partition(job.partition)
    more, sentences = Resources(), []
    for field, had, ended, format_amount in (
        ("time", timed_out and (timed_out.time_limit or asked.time), "timed out at", format_duration),
        (
            "memory",
            out_of_memory and (out_of_memory.memory or asked.memory),
            "ran out of memory at",
            format_size,
        ),
    ):
        if had:
            amount = min(2 * had, getattr(partition, field, None) or 2 * had)
            more = replace(more, **{field: amount}) if amount > had else more
            if field == "memory" and isinstance(cluster.scheduler, ResolvesRequests):
                more = cluster.scheduler.effective_request(original).with_more_memory(more, had)
            fix = (
                f"{format_amount(amount)} may be enough"
                if amount > had
                else f"{job.partition} allows no more"
            )
            sentences.append(f"It {ended} {format_amount(had)}; {fix}.")
    return (None if more == Resources() else more), " ".join(sentences)
