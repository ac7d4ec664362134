"""`AsyncJob`, the handle on a job."""

import asyncio
import codecs
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from slurmtui.api.arguments import LocalPath, checked_lines, checked_text, checked_timeout
from slurmtui.api.lifetime import Lifetime
from slurmtui.api.records import Downloaded, JobInfo, LogChunk
from slurmtui.api.reporting import downloaded, job_info, warn
from slurmtui.config.paths import local_path
from slurmtui.errors import ActionFailed, NotFound, UsageError, WaitTimedOut
from slurmtui.model import job as model
from slurmtui.model.change import Verb
from slurmtui.model.completeness import unlisted_tasks
from slurmtui.model.explanation import Cause, Explanation
from slurmtui.model.job import State
from slurmtui.model.run import Part
from slurmtui.model.transfer import TransferReport
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import explain_job
from slurmtui.services.jobs.actions import Effect, Outcome, refuse_if_unable
from slurmtui.services.jobs.expected_tasks import forgotten_tasks
from slurmtui.services.jobs.lookup import Need, ResolvedJob, all_found
from slurmtui.services.jobs.wait import Waiter, look_through_outages
from slurmtui.services.logs.stream import Headings, read_logs
from slurmtui.services.monitor import Monitor
from slurmtui.services.runs.launch import find_launch
from slurmtui.services.runs.pull import ResultsPull
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.paths import default_folder, locate_sources
from slurmtui.services.transfers.transfer import Resuming

Result = TypeVar("Result")


class AsyncJob:
    """A job, an array, or the arrays of one sweep. It comes from `AsyncClient.submit` or `attach`."""

    def __init__(
        self,
        monitor: Monitor,
        lifetime: Lifetime,
        jobs: Mapping[tuple[Cluster, str], Callable[[model.Job], bool]],
        pulls: Sequence[ResultsPull] = (),
        unsent: Sequence[Part] = (),
    ) -> None:
        self._monitor = monitor
        self._lifetime = lifetime
        self._job_ids: dict[Cluster, list[str]] = {}
        for cluster, job_id in jobs:
            self._job_ids.setdefault(cluster, []).append(job_id)
        # For each id, whether a record is of this job, since schedulers reuse ids.
        self._is_same_job = jobs
        # While the handle exists, the app leaves these pulls alone.
        self._pulls = {pull.cluster: pull for pull in pulls}
        self._pulling = asyncio.Lock()
        self._unsent = unsent

    def __repr__(self) -> str:
        return f"<AsyncJob {' '.join(self.refs)}>"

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
            for note in dict.fromkeys(notes + missing):
                warn(note)
            return job_info(resolved.summary, resolved.tasks, why, launch)

        return await self._lifetime.run(work)

    async def wait(self, *, timeout: float | None = None) -> JobInfo:
        """Return the job's info once it has ended, however it ended. Rides out a lost connection.

        The state is UNKNOWN if it left the queue and nothing tells how. Raises WaitTimedOut after
        `timeout` seconds.
        """

        async def work(cluster: Cluster) -> list[ResolvedJob]:
            waiter = await self._waiter(cluster)
            await waiter.wait()
            return waiter.targets

        resolved = self._merged(await self._run_with_timeout(timeout, lambda: self._on_each(work)))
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
        arrived = await asyncio.to_thread(done.arrived)
        return downloaded(done.report, arrived, "Pass overwrite=True to replace the files that were kept.")

    async def pull(self, *, timeout: float | None = None) -> Downloaded:
        """Download the `results` that its description names as each task ends, and return when all have.

        Only for the handle that `submit` returned. Raises WaitTimedOut after `timeout` seconds.
        """

        async def follow(cluster: Cluster) -> list[TransferReport]:
            (pull := self._pulls[cluster]).restart()
            await self._monitor.transfers.follow(pull, await self._waiter(cluster, even_if_forgotten=True))
            return [pull.report]

        async def work() -> list[TransferReport]:
            if not self._pulls:
                raise UsageError(
                    f"{self.refs[0]} has no results to pull",
                    "Only the handle that submit returned knows them, "
                    "from `results.pull` in its description.",
                    "Name the paths to download instead.",
                )
            async with self._pulling:
                return await self._on_each(follow)

        reports = await self._run_with_timeout(timeout, work)
        done = [downloaded(each, (), "Move the files that were kept, and call it again.") for each in reports]
        return Downloaded(folder=done[0].folder, paths=(), copied=sum(each.copied for each in done))

    async def _on_each(self, work: Callable[[Cluster], Awaitable[Sequence[Result]]]) -> list[Result]:
        """Returns the results of all its clusters. One that fails does not cut the others short."""
        results: list[Result] = []
        for answer in await asyncio.gather(*map(work, self._job_ids), return_exceptions=True):
            if isinstance(answer, BaseException):
                raise answer
            results += answer
        return results

    async def _waiter(self, cluster: Cluster, *, even_if_forgotten: bool = False) -> Waiter:
        look = partial(self._resolve_on, cluster, even_if_forgotten=even_if_forgotten)
        return Waiter(await look_through_outages(look, warn), warn, self._monitor.status_batcher(cluster))

    async def _resolve(self, need: Need = Need.STATE) -> list[ResolvedJob]:
        """Returns each of its arrays or jobs as it is now."""
        return await self._on_each(partial(self._resolve_on, need=need))

    async def _resolve_on(
        self, cluster: Cluster, need: Need = Need.STATE, *, even_if_forgotten: bool = False
    ) -> list[ResolvedJob]:
        job_ids, pull = self._job_ids[cluster], self._pulls.get(cluster)
        answers = await self._monitor.status_batcher(cluster).look(job_ids, need)
        for index, (job_id, answer) in enumerate(zip(job_ids, answers, strict=True)):
            is_ours = self._is_same_job[cluster, job_id]
            if isinstance(answer, ResolvedJob) and not any(map(is_ours, answer.records)):
                hint = "Attach again if you mean that one."
                answers[index] = NotFound(f"{cluster.name}:{job_id} now belongs to another job", hint=hint)
            if even_if_forgotten and pull and isinstance(answers[index], NotFound):
                records = await forgotten_tasks(cluster, pull.parts[index])
                answers[index] = ResolvedJob(cluster, job_id, records)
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
