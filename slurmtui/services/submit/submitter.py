"""The one way to submit or rerun: check, ask, record the run, upload its code, and send each part once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from slurmtui.errors import NameTaken, SlurmtuiError, Uncertain
from slurmtui.model.run import (
    Part,
    PullSpec,
    PullState,
    Run,
    Source,
    SubmitState,
    latest_attempts,
)
from slurmtui.model.spec import out_stem
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.model.transfer import TransferReport
from slurmtui.schedulers.capabilities import Replaces
from slurmtui.schedulers.submit_once import is_refusal
from slurmtui.services.cluster import Cluster
from slurmtui.services.run_progress import accepted, folder_lock, pull_lock, submit_lock
from slurmtui.services.submit.job_source import check_script, source_of
from slurmtui.services.submit.plan import PlannedPart, SubmitPlan, plan_making_folders
from slurmtui.services.submit.provenance import command_of, commits_of
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.workdir import MissingWorkdir, refuse_if_cleaned_up
from slurmtui.store.claims import Claim

if TYPE_CHECKING:
    from slurmtui.services.runs.code import CodeCopy
    from slurmtui.services.runs.pull import ResultsPull


async def _never(_: object) -> bool:
    return False


class Submitter:
    """One submit. What it has done stays readable if it fails half way. `close` it when done."""

    def __init__(
        self,
        clusters: Sequence[Cluster],
        request: PlanRequest,
        download_dir: str,
        *,
        may_upload: Callable[[str], Awaitable[bool]] = _never,
        may_spend: Callable[[str], Awaitable[bool]] = _never,
        may_make: Callable[[MissingWorkdir], Awaitable[bool]] = _never,
        may_replace: Callable[[NameTaken], Awaitable[bool]] = _never,
        replaces: bool = False,
        on_wait: Callable[[str], None] = lambda _: None,
        accepted: Callable[[SubmitResult], None] = lambda _: None,
        owed: PullState = PullState.TO_PULL,
    ) -> None:
        """`may_upload` is asked about unusually large code, `may_spend` about the plan's `cost`, and
        `may_make` about a missing folder.

        `replaces` first deletes the jobs of its name, where the scheduler can, and `on_wait` is told what
        that waits for. Without it, `may_replace` is asked if the name is taken. `owed` says who may pull
        the results.
        """
        self.clusters = clusters
        self.submit_results: list[SubmitResult] = []
        self.warnings: list[str] = []
        self.upload: TransferReport | None = None
        """The upload's progress, while code is being uploaded."""
        self.is_uncertain = False
        """Whether it is uncertain if a job was made. Another `submit` finds out, and never makes a second."""
        self.parts: list[Part] = []
        self._request = request
        self._download_dir = download_dir
        self._may_upload = may_upload
        self._may_spend = may_spend
        self._may_make = may_make
        self._source = Source()
        self._may_replace = may_replace
        self._replaces = replaces
        self._on_wait = on_wait
        self._accepted = accepted
        self._pull_state = owed
        self._store = clusters[0].runs.store
        self._planned: list[PlannedPart] = []
        self._run: Run | None = None
        self._code: CodeCopy | None = None
        self._uploaded: set[Cluster] = set()
        self._claim: Claim | None = None
        self._pull_claims: dict[str, Claim | None] = {}

    @property
    def is_recorded(self) -> bool:
        """Whether another slurmtui would know of it."""
        return bool(self._store.database.path and self._run and self._store.is_saved(self._run.tag))

    async def submit(
        self, planned: SubmitPlan | None = None, connect: Callable[[], Awaitable[None]] | None = None
    ) -> bool:
        """Submits every part. Returns False if the upload or the cost was declined.

        `planned` is the request's plan, if one was just made. `connect` logs in, where callers share that.
        """
        if self._run is None and not await self._prepare(planned, connect):
            return False
        try:
            await self._send_all()
        except SlurmtuiError as error:
            self.is_uncertain = isinstance(error, Uncertain) or (self.is_uncertain and not is_refusal(error))
            await self._give_up(error)
            await self._write_records()
            raise
        finally:
            if self.submit_results and self._store.database.path and not self.is_recorded:
                self.warnings.append(self._unrecorded_warning())
        self.is_uncertain = False
        await self._write_records()
        return True

    def take_pulls(self) -> "list[ResultsPull]":
        """Returns a pull for each folder that will have results. The caller finishes or releases each."""
        if not self._run or not self._run.results:
            return []
        from slurmtui.services.runs.pull import ResultsPull

        by_lock: dict[tuple[Cluster, str], list[Part]] = {}
        for planned, part in zip(self._planned, self.parts, strict=True):
            if part.sent is SubmitState.ACCEPTED:
                by_lock.setdefault((planned.cluster, pull_lock(part)), []).append(part)
        return [
            ResultsPull(cluster, self._run, parts, self._pull_claims.pop(lock, None))
            for (cluster, lock), parts in by_lock.items()
        ]

    async def close(self) -> None:
        """Discards the code's copy and releases the claims.

        An uncertain submit is left to the next connection, and untaken pulls to the app or `watch`.
        """
        try:
            if self._code:
                await self._code.discard()
        finally:
            for claim in filter(None, (self._claim, *self._pull_claims.values())):
                claim.release()

    async def _prepare(
        self, planned: SubmitPlan | None, connect: Callable[[], Awaitable[None]] | None
    ) -> bool:
        request, spec = self._request, self._request.spec
        for cluster in self.clusters:
            cluster.refuse_if_read_only()
        # Before the login, which may cost the user a two-factor code.
        await check_script(spec)
        left_out: tuple[str, ...] = ()
        if spec.code:
            from slurmtui.services.runs.code import CodeCopy, scan_code

            code = await scan_code(spec.code, spec.input_files, spec.include)
            code.check_venv(spec.environment.venv)
            if code.size_warning and not await self._may_upload(code.size_warning):
                return False
            self._code, left_out = CodeCopy(code, request.tag), code.warnings
            self._code.read_ahead()
        if connect:
            await connect()
        planned = planned or await plan_making_folders(self.clusters, request, self._may_make)
        if planned.cost and not await self._may_spend("\n".join((planned.cost, *planned.warnings))):
            return False
        self._source = await source_of(request)
        self._planned, self.warnings = planned.parts, [*left_out, *planned.warnings]
        await self._record()
        return True

    async def _record(self) -> None:
        """Saves the run before anything is sent, so that whatever happens next can be found out."""
        store, tag = self._store, self._request.tag
        run, adopted = await self._run_to_join() or (self._new_run(), ())
        commits = await commits_of(self._request, self._planned)
        self.parts = [
            replace(self._part(run, planned), git=git)
            for planned, git in zip(self._planned, commits, strict=True)
        ]
        self._claim = store.claims.take(submit_lock(tag))
        for lock in dict.fromkeys(map(pull_lock, self.parts)) if run.results else ():
            self._pull_claims[lock] = store.claims.take(lock)
        async with store.claims.holding(folder_lock(run.tag)):
            if run.tag != tag:
                self._join(await store.parts_of(run.tag) or ())
            submissions = [planned.submission for planned in self._planned]
            await store.save(run, *adopted, *self.parts, submissions=submissions)
        self._run = run

    async def _run_to_join(self) -> tuple[Run, Sequence[Part]] | None:
        """Returns the run that a rerun is a further attempt in, and its first part if that is not stored."""
        origin, first = self._request.origin, self._planned[0]
        if not origin or not origin.is_another_attempt(first.cluster, first.submission, bool(self._code)):
            return None
        if origin.run:
            return origin.run, ()
        from slurmtui.services.runs.attempts import adopt

        run, part = await adopt(origin.cluster, origin.job)
        return run, (part,)

    def _join(self, earlier: Sequence[Part]) -> None:
        """Checks a rerun against the parts before it, and chooses the folder for its results."""
        folders = {part.workdir for part in self.parts}
        for part in earlier:
            refuse_if_cleaned_up(part if part.workdir in folders else None)
        if earlier and earlier[0].is_from_record:
            self.warnings.append("Its results are not pulled, as the run was launched from another machine")
        origin = self._request.origin
        if not origin or not origin.joins_the_others(self._planned[0].submission):
            return
        latest = latest_attempts(earlier)
        numbers = {part.number_of(index) for part in self.parts for index in part.tasks}
        replaced = [latest[number][0] for number in numbers & latest.keys()]
        # Results that were cleaned up have no other copy, so nothing may take their place.
        if len({part.destination for part in replaced}) == 1 and not any(
            part.cleaned_up for part in replaced
        ):
            self.parts = [replace(part, destination=replaced[0].destination) for part in self.parts]

    def _new_run(self) -> Run:
        origin, spec, first = self._request.origin, self._request.spec, self._planned[0]
        new = Run(
            tag=self._request.tag,
            name=spec.name or first.submission.file_name,
            created_at=int(time.time()),
            form=self._request.form,
            sweep=spec.sweep,
            results=PullSpec(pull=spec.pull, out_stem=out_stem(spec), clean_up=spec.clean_up, to=spec.pull_to)
            if spec.pull
            else None,
            code_copy=str(self._code.folder) if self._code else None,
        )
        if not origin or not origin.run:
            return new
        # Its folder is not one that [code] made for it.
        results = origin.run.results and replace(origin.run.results, clean_up=False)
        return replace(new, name=origin.run.name, sweep=origin.run.sweep, results=results)

    def _part(self, run: Run, planned: PlannedPart) -> Part:
        cluster, submission, origin = planned.cluster, planned.submission, self._request.origin
        before = origin and origin.part
        return Part(
            tag=submission.tag,
            run=run.tag,
            submit=self._request.tag,
            cluster=cluster.name,
            identity=cluster.runs.address.identity,
            place=cluster.runs.address.place,
            workdir=submission.workdir,
            command=command_of(self._request, planned),
            array=(cluster.scheduler.requested_resources(submission).array or "").partition("%")[0] or None,
            share=planned.share or (before.share if before else None),
            sent_between=(int(cluster.host.now()),) * 2,
            download_dir=self._download_dir,
            source=self._source_of(planned),
            code_copy=str(self._code.folder) if self._code and run.tag != self._request.tag else None,
            pull=self._pull_state if run.results else PullState.NONE,
        )

    def _source_of(self, planned: PlannedPart) -> Source:
        """Returns where a part came from. A rerun's script, and its code if it stays, are its origin's."""
        origin, own = planned.origin or self._request.origin, self._source
        if not origin:
            return own
        if not own.code and planned.submission.workdir == origin.submission.workdir:
            return origin.source
        return replace(
            origin.source,
            code=own.code,
            snapshot=own.snapshot,
            include=own.include,
            input_files=own.input_files,
        )

    async def _send_all(self) -> None:
        if self._code and not self._uploaded:
            uploads = await self._code.make({planned.cluster for planned in self._planned})
            await self._store.save(uploads={self._request.tag: uploads})
        for index, planned in enumerate(self._planned):
            if self.parts[index].sent is SubmitState.ACCEPTED:
                continue
            if self._code and planned.cluster not in self._uploaded:
                self.warnings += await self._code.upload(
                    planned.cluster, planned.submission.workdir, self._watch
                )
                self.upload = None
                self._uploaded.add(planned.cluster)
                # Discard it at once, since only an unfinished submit is looked at after a kill.
                if all(each.cluster in self._uploaded for each in self._planned):
                    await self._code.discard()
            await self._send(index, planned)

    async def _send(self, index: int, planned: PlannedPart) -> None:
        cluster, part, submission = planned.cluster, self.parts[index], planned.submission
        if (
            planned.share
            and planned.share.max_running
            and index
            and self._planned[index - 1].cluster is cluster
        ):
            # Each array has the whole cap, so they take turns.
            submission = replace(submission, after_end=(*submission.after_end, self.parts[index - 1].job_id))
        if part.sent is SubmitState.NOT_YET:
            now = int(cluster.host.now())
            self.parts[index] = part = replace(part, sent=SubmitState.UNCERTAIN, sent_between=(now, now))
            await self._store.save(part, submissions=[submission])
        result = await self._call_scheduler(cluster, submission)
        self.submit_results.append(result)
        self.warnings += (warning for warning in result.warnings if warning not in self.warnings)
        try:
            self._accepted(result)
        finally:
            self.parts[index] = await accepted(cluster, part, result.job_id, self.parts)
            await self._store.save(self.parts[index])
        to, folder = self._request.spec.pull_to, self.parts[index].destination
        if to and folder != to and not index:
            self.warnings.append(f"{to} is taken by another run, so these results go to {folder}")

    async def _call_scheduler(self, cluster: Cluster, submission: Submission) -> SubmitResult:
        scheduler = cluster.scheduler
        if not isinstance(scheduler, Replaces):
            return await scheduler.submit(submission)
        # A later part would replace the first.
        if not self._replaces or any(result.cluster == cluster.name for result in self.submit_results):
            try:
                return await cluster.scheduler.submit(submission)
            except NameTaken as taken:
                if not await self._may_replace(taken):
                    raise
        return await scheduler.replace(submission, self._on_wait)

    async def _give_up(self, error: SlurmtuiError) -> None:
        """Records which parts will never be sent, and adds those that were to the error."""
        if not self.is_uncertain:
            self.parts = [
                part if part.is_resolved else replace(part, sent=SubmitState.NEVER) for part in self.parts
            ]
            await self._store.save(*self.parts)
            await self._remove_unused_code(error)
        if self.submit_results:
            sent = ", ".join(result.ref for result in self.submit_results)
            done = f"The first {len(self.submit_results)} of {len(self.parts)} parts were submitted: {sent}"
            error.detail = f"{error.detail}\n{done}".strip()
            error.hint = error.hint if self.is_uncertain else self._how_to_send_the_rest()

    def _how_to_send_the_rest(self) -> str:
        if not (origin := self._request.origin):
            return "Cancel those before you submit the whole sweep again."
        if origin.whole:
            return "Cancel those before you rerun all its tasks again."
        return "To submit the rest, rerun the failed tasks again. Those that were submitted are left out."

    async def _remove_unused_code(self, error: SlurmtuiError) -> None:
        """Removes the code that was uploaded for parts that made no job. The error says what stays."""
        if not self._run or not self._uploaded:
            return
        from slurmtui.services.runs.clean_up import remove_unused

        for cluster in self._uploaded:
            parts = [part for part in self.parts if part.cluster == cluster.name]
            if all(part.sent is SubmitState.NEVER for part in parts) and (
                kept := await remove_unused(cluster, self._run, parts)
            ):
                error.detail = f"{error.detail}\n{kept}".strip()

    async def _write_records(self) -> None:
        """Leaves the run's record on each cluster that got a job, for the user's other machines."""
        sent = zip(self._planned, self.parts, strict=True)
        runs = {planned.cluster: part.run for planned, part in sent if part.sent is SubmitState.ACCEPTED}
        await asyncio.gather(*(cluster.runs.records.write(run) for cluster, run in runs.items()))

    def _unrecorded_warning(self) -> str:
        results = self._run and self._run.results
        lost = "slurmtui will not remember how it was submitted"
        if results:
            lost = "its results will not be pulled after you quit" + (
                ", and nothing is cleaned up" if results.clean_up else ""
            )
        return f"This run could not be recorded in {self._store.database.path}, so {lost}."

    def _watch(self, report: TransferReport) -> None:
        self.upload = report
