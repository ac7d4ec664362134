"""`AsyncJob`, the handle on a job."""

import asyncio
import codecs
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from slurmtui.api.arguments import LocalPath, checked_arguments, checked_lines, checked_text, checked_timeout
from slurmtui.api.display import showing_progress, table_html
from slurmtui.api.files import finish_pulls, local_sources, upload
from slurmtui.api.lifetime import Lifetime
from slurmtui.api.records import Downloaded, JobInfo, LogChunk, Uploaded
from slurmtui.api.reporting import job_info, require_complete, warn
from slurmtui.api.rerun import rerun_source
from slurmtui.api.results import Results, check_choice, check_ranking, checked_names, checked_source
from slurmtui.api.rows import CurvePoint, Ranked, Task
from slurmtui.config.paths import local_path
from slurmtui.errors import ActionFailed, NotFound, UsageError, WaitTimedOut
from slurmtui.model import job as model
from slurmtui.model.change import Verb
from slurmtui.model.completeness import unlisted_tasks
from slurmtui.model.explanation import Cause, Explanation
from slurmtui.model.job import State
from slurmtui.model.run import Part
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import explain_job
from slurmtui.services.jobs.actions import Effect, Outcome, refuse_if_unable
from slurmtui.services.jobs.lookup import Need, ResolvedJob, all_found
from slurmtui.services.jobs.wait import Waiter, look_through_outages
from slurmtui.services.logs.stream import Headings, read_logs
from slurmtui.services.monitor import Monitor
from slurmtui.services.runs.attempts import attempt_history
from slurmtui.services.runs.launch import find_launch
from slurmtui.services.runs.pull import ResultsPull
from slurmtui.services.runs.pulled import pulls_of_run
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.paths import default_folder, locate_sources, path_in_workdir
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.workspace import Workspace

Result = TypeVar("Result")
Submit = Callable[[Sequence[Cluster], PlanRequest, bool, bool], Awaitable["AsyncJob"]]
"""A client's submit. Its last argument allows large code."""


class AsyncJob:
    """A job, an array, or the arrays of one sweep. It comes from `AsyncClient.submit` or `attach`."""

    def __init__(
        self,
        monitor: Monitor,
        lifetime: Lifetime,
        submit: Submit,
        jobs: Mapping[tuple[Cluster, str], Callable[[model.Job], bool]],
        pulls: Sequence[ResultsPull] = (),
        unsent: Sequence[Part] = (),
        seen: Sequence[model.Job] = (),
    ) -> None:
        self._monitor = monitor
        self._lifetime = lifetime
        self._submit = submit
        self._job_ids: dict[Cluster, list[str]] = {}
        for cluster, job_id in jobs:
            self._job_ids.setdefault(cluster, []).append(job_id)
        # For each id, whether a record is of this job, since schedulers reuse ids.
        self._is_same_job = jobs
        # While the handle exists, the app leaves these pulls alone.
        self._pulls = pulls
        self._pulling = asyncio.Lock()
        self._unsent = unsent
        self._seen = seen, time.time()

    def __repr__(self) -> str:
        return f"<AsyncJob {' '.join(self.refs)}>"

    def _repr_html_(self) -> str:
        """Returns a notebook's table of it, as the latest call saw it. Drawing asks the cluster nothing."""
        return table_html(self.refs, *self._seen)

    @property
    def cluster(self) -> str:
        """The name of the job's cluster, or the first of a sweep's."""
        return next(iter(self._job_ids)).name

    @property
    def id(self) -> str:
        """The scheduler's id for the job, or for the first array of a sweep that was split."""
        return next(iter(self._job_ids.values()))[0]

    @property
    def refs(self) -> tuple[str, ...]:
        """`cluster:id` for each of its arrays or jobs. `attach(*refs)` gives the same handle again."""
        return tuple(f"{cluster.name}:{job_id}" for cluster, job_id in self._is_same_job)

    async def status(self) -> State:
        """Return the job's state. An array is active while any task is, and COMPLETED only if all were."""
        return self._merged(await self._lifetime.run(self._resolve)).summary.state

    async def info(self) -> JobInfo:
        """Return all that is known of the job, with why it waits or failed."""

        async def work() -> JobInfo:
            parts = await self._resolve(Need.FIGURES)
            resolved = self._merged(parts)
            # Only its own cluster has a task's log and launch.
            shares = [self._merged([part for part in parts if part.cluster is one]) for one in self._job_ids]
            why, notes = await _explain(shares, resolved.summary.state)
            launch, missing = await find_launch(self._monitor.workspace, shares[0])
            attempts, lost = await _attempts(self._monitor.workspace, parts)
            for note in dict.fromkeys((*notes, *missing, *lost)):
                warn(note)
            return job_info(resolved.summary, resolved.tasks, why, launch, attempts)

        return await self._lifetime.run(work)

    async def wait(self, *, timeout: float | None = None, progress: bool = False) -> JobInfo:
        """Return the job's info once it has ended, however it ended. Rides out a lost connection.

        The state is UNKNOWN if it left the queue and nothing tells how. Raises WaitTimedOut after
        `timeout` seconds. `progress` shows a tally, why tasks wait and each failure, in a notebook as a table
        and elsewhere on stderr.
        """
        waiters: dict[Cluster, Waiter] = {}

        async def begin(cluster: Cluster) -> list[Waiter]:
            found = await look_through_outages(partial(self._resolve_on, cluster), warn)
            waiters[cluster] = Waiter(found, warn, self._monitor.status_batcher(cluster))
            return [waiters[cluster]]

        async def finish(cluster: Cluster) -> list[ResolvedJob]:
            await waiters[cluster].wait()
            return waiters[cluster].targets

        async def work() -> list[ResolvedJob]:
            in_order = await self._on_each(begin)
            async with showing_progress(self.refs, in_order) if progress else nullcontext():
                return self._noted(await self._on_each(finish))

        resolved = self._merged(await self._run_with_timeout(timeout, work))
        return job_info(resolved.summary, resolved.tasks)

    async def cancel(self) -> bool:
        """Cancel the job, with all its tasks. Returns False if it had already ended."""

        async def work(cluster: Cluster) -> Sequence[Outcome]:
            refuse_if_unable(cluster, Verb.CANCEL)
            summaries = [part.summary for part in await self._resolve_on(cluster)]
            return await self._monitor.status_batcher(cluster).cancel(summaries)

        outcomes = await self._lifetime.run(lambda: self._on_each(work))
        if failed := [str(outcome) for outcome in outcomes if outcome.effect is Effect.FAILED]:
            raise ActionFailed(failed[0], "\n".join(failed[1:]), "Look at its status before you try again.")
        return any(outcome.effect is not Effect.NOT_NEEDED for outcome in outcomes)

    async def logs(self, *, stderr: bool = False, lines: int | None = None) -> str:
        """Return `log_bytes` as text. What is not UTF-8 becomes U+FFFD."""
        return (await self.log_bytes(stderr=stderr, lines=lines)).decode(errors="replace")

    async def log_bytes(self, *, stderr: bool = False, lines: int | None = None) -> bytes:
        """Return the job's log so far, or the last `lines` of it. Each task's is under a heading.

        Raises NotFound if there is none, as before it starts.
        """
        checked_lines(lines)
        pieces: list[bytes] = []

        async def work() -> None:
            parts = await self._resolve(Need.TASKS)
            headings = Headings(parts[0].job_id if len(parts) == 1 else "")

            async def on_data(job: model.Job, data: bytes) -> None:
                pieces.extend((headings.before(job, data), data))

            await read_logs(parts, on_data, warn, follow=None, stderr=stderr, lines=lines)

        await self._lifetime.run(work)
        return b"".join(pieces)

    async def follow(
        self, *, stderr: bool = False, lines: int | None = None
    ) -> AsyncGenerator[LogChunk, None]:
        """Yield the job's log as it grows, from the start or the last `lines`, until the job has ended.

        Waits for it to start, and rides out a lost connection.
        """
        checked_lines(lines)
        ready: asyncio.Queue[LogChunk | None] = asyncio.Queue()
        free_slots = asyncio.Semaphore(2)
        decoders: dict[tuple[str, str], codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")("replace")
        )

        async def on_data(job: model.Job, data: bytes) -> None:
            await free_slots.acquire()
            ready.put_nowait(LogChunk(id=job.id, data=data, text=decoders[job.cluster, job.id].decode(data)))

        async def work() -> None:
            parts = await look_through_outages(self._resolve, warn)
            await read_logs(
                parts, on_data, warn, follow=self._monitor.status_batcher, stderr=stderr, lines=lines
            )

        reading = self._lifetime.start(work)
        reading.add_done_callback(lambda _: ready.put_nowait(None))
        try:
            while chunk := await ready.get():
                free_slots.release()
                yield chunk
            await self._lifetime.result_of(reading)
        finally:
            reading.cancel()
        for (_, job_id), decoder in decoders.items():
            if rest := decoder.decode(b"", final=True):
                yield LogChunk(id=job_id, data=b"", text=rest)

    async def download(self, *paths: str, to: LocalPath | None = None, overwrite: bool = False) -> Downloaded:
        """Copy paths or globs from its working directory, or with none all of it, into the folder `to`.

        Resumes, and skips what is up to date. Raises ActionFailed, after copying the rest, if a file
        could not be copied or, without `overwrite`, would replace one that was made or changed here.
        `to` defaults to `download_dir/CLUSTER-ID`. To copy a working directory that holds your home folder,
        pass ".".
        """
        sources = [checked_text("A path to download", path) for path in paths]
        folder = None if to is None else local_path(checked_text("to", to))

        async def work() -> Download:
            cluster, *others = self._job_ids
            if others:
                hint = "Use pull, or attach to one of its refs and download from that."
                raise UsageError("It has a working directory on each of its clusters", hint=hint)
            job = self._merged(await self._resolve()).summary
            found = await locate_sources(cluster, job, sources)
            download_dir = self._monitor.workspace.config.download_dir
            into = folder or await default_folder(download_dir, cluster, job, sources)
            resuming = Resuming(lambda: Download(cluster, found, into, overwrite=overwrite), warn)
            await resuming.run()
            return resuming.current

        done = await self._lifetime.run(work)
        require_complete(done.report, "Pass overwrite=True to replace the files that were kept.")
        arrived = tuple(await asyncio.to_thread(done.arrived))
        return Downloaded(folder=Path(done.report.destination), paths=arrived, copied=done.report.copied)

    async def upload(self, *paths: LocalPath, to: str = ".", overwrite: bool = False) -> Uploaded:
        """Copy local files, folders or globs into the folder `to`, which starts at its working directory.

        Resumes, and skips what is up to date. Raises ActionFailed as `download` does.
        """
        checked_text("to", to)

        async def work() -> Uploaded:
            sources = await local_sources(paths)
            parts = await self._resolve()
            folders = {
                (part.cluster, path_in_workdir(part.cluster, part.summary, to)): None for part in parts
            }
            return await upload(sources, list(folders), overwrite)

        return await self._lifetime.run(work)

    async def pull(self, *, timeout: float | None = None) -> Downloaded:
        """Download the `results` of its whole run as each task ends, and return when all have.

        The run must have been submitted from this machine. Raises WaitTimedOut after `timeout` seconds.
        """

        async def work() -> Downloaded:
            async with self._pulling:
                return await finish_pulls(self._monitor, await self._pulls_of_run())

        return await self._run_with_timeout(timeout, work)

    async def tasks(
        self, *, metrics: bool = True, file: str | None = None, stderr: bool = False
    ) -> list[Task]:
        """Return each task of its run at its latest attempt, in order. Raises unless all can be read.

        Metrics come from the log, the error log, or a CSV or JSONL `file` such as "{out}/metrics.csv".
        """
        source = checked_source(file, stderr)
        return await self._read_results(lambda results: results.tasks(source if metrics else None))

    async def curves(
        self, *metrics: str, over: str | Sequence[str] = (), file: str | None = None, stderr: bool = False
    ) -> list[CurvePoint]:
        """Return every point of these metrics, or of all, merged over the seeds or the parameters `over`."""
        source, asked = checked_source(file, stderr), checked_names("A metric", metrics)
        seeds = checked_names("over", over)
        return await self._read_results(lambda results: results.curves(source, asked, seeds))

    async def ranking(
        self,
        metric: str,
        *,
        by: Literal["last", "best"] = "last",
        best: Literal["lowest", "highest"] | None = None,
        over: str | Sequence[str] = (),
        file: str | None = None,
        stderr: bool = False,
    ) -> list[Ranked]:
        """Return its run's configurations, best first, merged over the seeds or the parameters `over`.

        `best` is guessed from the metric's name. Tasks that failed or still run count with the values
        that they have, so look at `complete`. Raises ActionFailed if a task's value cannot be known.
        """
        check_ranking(metric, by, best)
        source, seeds = checked_source(file, stderr), checked_names("over", over)
        return await self._read_results(lambda results: results.ranking(source, metric, seeds, best, by))

    async def rerun(
        self,
        *,
        failed: bool = False,
        code: Literal["new", "same"] | None = None,
        more: bool = False,
        native_options: Sequence[str] = (),
        inexact: bool = False,
        allow_large_code: bool = False,
        allow_cost: bool = False,
    ) -> "AsyncJob":
        """Submit it again, or only its run's `failed` tasks, and return the handle on that attempt.

        If the code or script has changed, `code` must say which to use. `more` doubles the time or memory
        that ran out. `inexact` goes ahead where the original options are uncertain.
        """
        check_choice("code", code, ("new", "same", None))
        options = checked_arguments("native_options", native_options)

        async def work() -> AsyncJob:
            workspace, parts = self._monitor.workspace, await self._resolve(Need.TASKS)
            source = await rerun_source(
                workspace, parts, failed=failed, code=code, more=more, options=options, inexact=inexact
            )
            return await self._submit([source.cluster], source.request(), allow_large_code, allow_cost)

        return await self._lifetime.run(work)

    async def _read_results(self, read: Callable[[Results], Awaitable[Result]]) -> Result:
        async def work() -> Result:
            return await read(await Results.find(self._monitor.workspace, await self._resolve(Need.TASKS)))

        return await self._lifetime.run(work)

    async def _pulls_of_run(self) -> list[ResultsPull]:
        # A handle from `submit` needs no scheduler, which may have forgotten the job.
        own = [(pull.run, part) for pull in self._pulls for part in pull.parts]
        for resolved in () if own else await look_through_outages(self._resolve, warn):
            found = await resolved.cluster.runs.run_of(resolved.records[0])
            if not (found and found[0].results):
                raise UsageError(
                    f"{resolved.summary.ref} has no results to pull",
                    "It was not submitted from this machine with `results.pull` in its description.",
                    "Name the paths to download instead.",
                )
            own.append(found)
        if len({run.tag for run, _ in own}) > 1:
            raise UsageError("These jobs are not of one run", hint="Attach to each, and pull that.")
        return await pulls_of_run(
            self._monitor.workspace, own[0][0], [part.tag for _, part in own], self._pulls
        )

    async def _on_each(self, work: Callable[[Cluster], Awaitable[Sequence[Result]]]) -> list[Result]:
        """Returns the results of all its clusters. One that fails does not cut the others short."""
        results: list[Result] = []
        for answer in await asyncio.gather(*map(work, self._job_ids), return_exceptions=True):
            if isinstance(answer, BaseException):
                raise answer
            results += answer
        return results

    def _noted(self, parts: list[ResolvedJob]) -> list[ResolvedJob]:
        """Returns the parts, and keeps them for the notebook's table."""
        self._seen = self._merged(parts).records, time.time()
        return parts

    async def _resolve(self, need: Need = Need.STATE) -> list[ResolvedJob]:
        """Returns each of its arrays or jobs as it is now."""
        return self._noted(await self._on_each(partial(self._resolve_on, need=need)))

    async def _resolve_on(self, cluster: Cluster, need: Need = Need.STATE) -> list[ResolvedJob]:
        job_ids = self._job_ids[cluster]
        answers = await self._monitor.status_batcher(cluster).look(job_ids, need)
        for index, (job_id, answer) in enumerate(zip(job_ids, answers, strict=True)):
            is_ours = self._is_same_job[cluster, job_id]
            if isinstance(answer, ResolvedJob) and not any(map(is_ours, answer.records)):
                hint = "Attach again if you mean that one."
                answers[index] = NotFound(f"{cluster.name}:{job_id} now belongs to another job", hint=hint)
        return all_found(answers)

    def _merged(self, parts: Sequence[ResolvedJob]) -> ResolvedJob:
        """Returns a sweep's arrays under the id of the first, with its tasks that were not submitted."""
        records = [job for part in parts for job in part.records]
        return replace(parts[0], records=records + unlisted_tasks(records[0], self._unsent))

    async def _run_with_timeout(
        self, timeout: float | None, work: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Result:
        try:
            async with asyncio.timeout(checked_timeout(timeout)) as limit:
                return await self._lifetime.run(work)
        except TimeoutError:
            if not limit.expired():
                raise
            raise WaitTimedOut(
                f"Gave up on {self.refs[0]} after {timeout:g} s",
                " ".join(f"{each.name} is not connected." for each in self._job_ids if not each.connected),
                "The job was not cancelled. Wait again, or cancel it.",
            ) from None


async def _explain(shares: Sequence[ResolvedJob], state: State) -> tuple[Explanation, tuple[str, ...]]:
    """Returns the explanation of a share that is in the whole sweep's state, with the causes of them all."""
    in_order = sorted(shares, key=lambda share: share.summary.state is not state)
    answers = [await explain_job(share) for share in in_order]
    if len(answers) == 1:
        return answers[0]
    tasks: dict[str, list[int]] = defaultdict(list)
    for why, _ in answers:
        for cause in why.causes:
            tasks[cause.text] += cause.tasks
    causes = tuple(Cause(text, tuple(sorted(numbers))) for text, numbers in tasks.items())
    return replace(answers[0][0], causes=causes), tuple(note for _, notes in answers for note in notes)


async def _attempts(workspace: Workspace, parts: Sequence[ResolvedJob]) -> tuple[list[model.Job], list[str]]:
    """Returns the attempts at the tasks of all the parts, oldest first, and notes on what is not known."""
    histories = [await attempt_history(workspace, part) for part in parts]
    attempts = [job for jobs, _ in histories for job in jobs]
    if parts[1:]:
        attempts = sorted(
            {(job.ref, job.start): job for job in attempts}.values(), key=lambda job: job.submit or 0
        )
    return attempts, [note for _, notes in histories for note in notes]
