"""Pulls the results of a submit as its tasks end. The app, `watch`, `--follow` and the API all use this."""

import glob
import math
import posixpath
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import NotFound, PermissionDenied
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, task_ranges
from slurmtui.model.run import Part, PullState, Run, SubmitState, as_file_name
from slurmtui.model.spec import OUT, fill_in, names_in
from slurmtui.model.transfer import TransferReport
from slurmtui.schedulers.base import HistoryDown
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.lookup import ResolvedJob, describe_each
from slurmtui.services.logs.locate import locate
from slurmtui.services.run_progress import pull_lock
from slurmtui.services.runs.clean_up import clean_up, local_folder, real_paths
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.paths import expand_remote
from slurmtui.services.workspace import Workspace
from slurmtui.store.claims import Claim
from slurmtui.timings import timings

# For so long, results that are not there are looked for again at each start, if nothing tells of their job.
_LOOK_AGAIN_FOR = 7 * 86400


class _Task(Struct, frozen=True):
    part: Part
    index: int | None
    job: Job | None
    """None where the scheduler has forgotten the whole job. Its files are still there."""

    @property
    def state(self) -> State:
        return self.job.state if self.job else State.UNKNOWN

    @property
    def active(self) -> bool:
        return bool(self.job and self.job.active)

    @property
    def may_have_completed(self) -> bool:
        return self.state in (State.COMPLETED, State.UNKNOWN)

    @property
    def never_ran(self) -> bool:
        return self.state is State.CANCELLED and self.job is not None and is_task_group(self.job.id)


class ResultsPull:
    """The pull for the parts that one submit has on one cluster. The transfer queue steps it."""

    def __init__(self, cluster: Cluster, run: Run, parts: Sequence[Part], claim: Claim | None) -> None:
        assert run.results
        self.cluster = cluster
        self.run = run
        self.results = run.results
        self.parts = list(parts)
        self.report = TransferReport(destination=Path(parts[0].destination))
        self.watch: Callable[[TransferReport], None] = lambda _: None
        """Is given the report that tells most at the moment."""
        self.pulled: dict[tuple[str, int | None], tuple[State, int | None]] = {}
        """For each task that has been pulled, how and when it had then ended."""
        self.is_owed = True
        self._awaits_outcomes = False
        """All has been pulled that is there, and the clean-up waits to hear how some tasks ended."""
        self._claim = claim
        self._asked_at = -math.inf
        self._history_down = False
        self._unknown_since: float | None = None

    @property
    def awaits_accounting(self) -> bool:
        return self._awaits_outcomes and self._history_down

    @property
    def has_just_asked_for_outcomes(self) -> bool:
        return self._awaits_outcomes and time.monotonic() - self._asked_at < timings().unknown_outcome

    def restart(self) -> None:
        """So that the report tells only of what follows."""
        self.report = TransferReport(destination=self.report.destination)

    def release(self) -> None:
        """Leaves what is still owed to another slurmtui."""
        if self._claim:
            self._claim.release()

    async def cancel(self) -> None:
        await self._record(PullState.NONE)

    async def revive(self) -> None:
        if not self.is_owed:
            self._claim = self.cluster.runs.store.claims.take(pull_lock(self.parts[0]))
            await self._record(PullState.OWED)

    async def step(
        self, targets: Sequence[ResolvedJob | NotFound] | None = None, *, overwrite: bool = False
    ) -> bool:
        """Pulls what has ended, and returns whether that was the last.

        `targets` are the parts as a waiter has just seen them, which has itself waited for accounting to say
        how the tasks ended. Without them it asks the cluster, and a clean-up waits for that.
        """
        patient = targets is None
        self._asked_at = time.monotonic()
        try:
            targets = targets or await describe_each(self.cluster, [part.job_id for part in self.parts])
            self._history_down = any(
                isinstance(target, ResolvedJob) and target.history_down for target in targets
            )
        except HistoryDown as error:
            targets, self._history_down = [NotFound(error.title)] * len(self.parts), True
        tasks = [
            task for part, target in zip(self.parts, targets, strict=True) for task in _tasks(part, target)
        ]
        ended = [task for task in tasks if not task.active]
        self._awaits_outcomes = len(ended) == len(tasks) and patient and self._may_hear_more(ended)
        if len(ended) < len(tasks) or self._awaits_outcomes:
            news = [task for task in ended if self.pulled.get((task.part.tag, task.index)) != _ending(task)]
            await self._pull(news, shared=self._awaits_outcomes and bool(news), overwrite=overwrite)
            return False
        # All again: a task may have been requeued, and a shared file system can show a file late.
        last = await self._pull(ended, shared=True, overwrite=overwrite)
        if self.results.clean_up and last.complete and last.copied:
            last = await self._pull(ended, shared=True, overwrite=False)
        self.report.problems, self.report.kept, self.report.notes = last.problems, last.kept, last.notes
        await self._conclude(ended, last)
        return True

    def _may_hear_more(self, tasks: Sequence[_Task]) -> bool:
        if not self.results.clean_up or all(task.state is not State.UNKNOWN for task in tasks):
            return False
        # Once accounting is back, the controller takes a while to hand over its backlog.
        if self._unknown_since is None or self._history_down:
            self._unknown_since = time.monotonic()
        return time.monotonic() - self._unknown_since < timings().unknown_outcome

    async def _conclude(self, tasks: Sequence[_Task], last: TransferReport) -> None:
        unknown = any(task.state is State.UNKNOWN for task in tasks)
        is_recent = self.cluster.host.now() - self.parts[0].sent_between[1] < _LOOK_AGAIN_FOR
        is_unheard_of = is_recent and any(task.job is None for task in tasks)
        if (unknown and self._history_down and self.results.clean_up) or (is_unheard_of and last.problems):
            self.report.notes.append(
                "Not all of it is accounted for, so the app or `watch` looks again later"
            )
            return
        # A link that leads out of a result is skipped, and what it leads to may exist only in the folder.
        await self._record(PullState.DONE if last.complete and not last.has_skipped else PullState.INCOMPLETE)
        if self.results.clean_up:
            self.report.notes[:0] = await clean_up(self.cluster, self.run, self.parts[0].workdir, last)

    async def _record(self, pull: PullState) -> None:
        store = self.cluster.runs.store
        stored = {part.tag: part for part in await store.parts_of(self.run.tag) or ()}
        self.parts = [replace(stored.get(part.tag, part), pull=pull) for part in self.parts]
        self.is_owed = pull is PullState.OWED
        # While that is not on disk, another slurmtui would do it all again.
        if await store.save(*self.parts) and not self.is_owed:
            self.release()

    async def _pull(self, tasks: Sequence[_Task], *, shared: bool, overwrite: bool) -> TransferReport:
        """Returns the report of this pass alone. With `shared`, also what belongs to no one task."""
        passed = TransferReport(destination=self.report.destination)
        if not tasks:
            return passed
        every = await self.cluster.runs.store.parts_of(self.run.tag) or self.parts
        # Their files on the cluster are gone, since every one of them is here.
        if any(part.cleaned_up and part.tag == self.parts[0].tag for part in every):
            return passed
        joined = [
            part
            for part in every
            if part.sent is SubmitState.ACCEPTED and part.destination == self.parts[0].destination
        ]
        groups = await self._find(
            tasks, [part for part in joined if part.workdir == self.parts[0].workdir], passed, shared
        )
        if shared and self.results.clean_up:
            for source in await self._logs([task.job for task in tasks if task.job]):
                groups.setdefault((Path(self.report.destination, "logs"), None), []).append(source)
        try:
            # One at a time, or two clusters could each take the other's file for absent.
            async with self.cluster.runs.store.claims.holding(f"write {self.report.destination}"):
                for (folder, rerun), sources in groups.items():
                    await self._download(sources, folder, rerun, passed, joined, overwrite)
        finally:
            self.watch(self.report)
        self.pulled.update(((task.part.tag, task.index), _ending(task)) for task in tasks)
        return passed

    async def _find(
        self, tasks: Sequence[_Task], attempts: Sequence[Part], passed: TransferReport, shared: bool
    ) -> dict[tuple[Path, Part | None], list[str]]:
        """The sources by their local folder and the rerun that wrote them, if one did.

        `attempts` are the parts that have this destination.
        """
        groups: dict[tuple[Path, Part | None], dict[str, None]] = {}
        has = {part.tag: set(part.indexes) for part in attempts}
        for pattern in self.results.pull:
            for task in tasks if names_in(pattern) else _worst_last(tasks)[:1] if shared else ():
                tries = [
                    part for part in attempts if task.index in has[part.tag] and part.share == task.part.share
                ]
                if not (candidates := await self._candidates(pattern, task, tries)):
                    continue
                try:
                    part, sources = await self._sources(pattern, candidates, task.index)
                    rerun = part if part.submit != part.run else None
                    for source in sources:
                        groups.setdefault((local_folder(self.run, part, source), rerun), {})[source] = None
                except NotFound as error:
                    # One that failed or never ran need not have written anything.
                    (passed.problems if task.may_have_completed else passed.notes).append(error.title)
                except PermissionDenied as error:
                    passed.problems.append(error.title)
        return {key: list(sources) for key, sources in groups.items()}

    async def _candidates(self, pattern: str, task: _Task, tries: Sequence[Part]) -> list[Part]:
        """Returns the tries of a task in which to look for a pattern, the best first, or none to skip it."""
        is_for_a_task = bool(names_in(pattern))
        has_a_rerun = is_for_a_task and bool(tries) and tries[-1].tag != task.part.tag
        if has_a_rerun and await self._gives_way(pattern, task, tries):
            return []
        # A rerun that did not complete and wrote nothing leaves the try before it standing.
        earlier = tries[-2::-1] if task.state is not State.COMPLETED and not has_a_rerun else []
        return [] if is_for_a_task and task.never_ran and not earlier else [task.part, *earlier]

    async def _gives_way(self, pattern: str, task: _Task, tries: Sequence[Part]) -> bool:
        """Whether a rerun takes its place. One that wrote nothing does not, and its pull may be over."""
        for part in reversed(tries) if task.may_have_completed else ():
            with suppress(NotFound, PermissionDenied):
                await self._sources(pattern, [part], task.index, must_hold_files=True)
                return part.tag != task.part.tag
        return True

    async def _sources(
        self, pattern: str, tries: Sequence[Part], index: int | None, *, must_hold_files: bool = False
    ) -> tuple[Part, list[str]]:
        """From the first of the tries that has any."""
        part, *earlier = tries
        number, sweep = part.number_of(index), self.run.sweep
        values = (
            dict(sweep.values_of(index + part.share.offset))
            if sweep and part.share and index is not None
            else {}
        )
        values[OUT] = f"{self.results.out_stem}{part.job_id}" + ("" if number is None else f"/{number}")
        try:
            if re.search(r"[*?[]", pattern):
                escaped = {name: glob.escape(value) for name, value in values.items()}
                return part, await expand_remote(self.cluster, fill_in(pattern, escaped), part.workdir)
            path = self.cluster.host.account.absolute(fill_in(pattern, values), part.workdir)
            is_a_folder = (await self.cluster.files.stat(path)).kind is FileKind.FOLDER
            # A task's script makes its {out} before the command runs.
            if is_a_folder and (earlier or must_hold_files) and not await self.cluster.files.list(path, 1):
                raise NotFound(f"{path} is empty")
        except NotFound:
            if not earlier:
                raise
            return await self._sources(pattern, earlier, index)
        return part, [path]

    async def _download(
        self,
        sources: Sequence[str],
        folder: Path,
        rerun: Part | None,
        passed: TransferReport,
        joined: Sequence[Part],
        overwrite: bool,
    ) -> None:
        root, own = Path(self.report.destination), self.parts[0]
        download = Download(self.cluster, sources, folder, overwrite=overwrite)
        if rerun:
            # What was pulled of an earlier try gives way to a rerun's.
            stem = posixpath.join(own.workdir, self.results.out_stem)
            earlier = takewhile(lambda part: part.tag != rerun.tag, joined)
            download.successors = {stem + part.job_id: stem + rerun.job_id for part in earlier}
        report = await self._run(download, passed)
        if report.kept and any(
            part.workdir != own.workdir or part.identity != own.identity for part in joined
        ):
            # Another cluster of the sweep has a file of that name, so this one's goes in a folder of its own.
            by_name = {posixpath.basename(source): posixpath.dirname(source) for source in sources}
            kept, report.kept = report.kept, []
            apart: dict[Path, list[str]] = {}
            for path in kept:
                name = path.relative_to(folder)
                there = root / as_file_name(own.cluster) / path.parent.relative_to(root)
                apart.setdefault(there, []).append(posixpath.join(by_name[name.parts[0]], str(name)))
            for there, theirs in apart.items():
                passed.take_in(await self._run(Download(self.cluster, theirs, there), passed))
                passed.notes.append(f"What differs from another cluster's copy is in {there}")
        passed.take_in(report)

    async def _run(self, download: Download, passed: TransferReport) -> TransferReport:
        self.watch(download.report)
        try:
            return await download.run()
        finally:
            self.report.add(download.report)
            passed.add(download.report)

    async def _logs(self, jobs: Sequence[Job]) -> list[str]:
        """Those in the working directory, so that it can be emptied."""
        workdir, paths = self.parts[0].workdir, []
        for job in {job.id: job for job in jobs if job.start}.values():
            for stderr in (False, True) if job.stdout != job.stderr or not job.stdout else (False,):
                with suppress(NotFound):
                    paths.append((await locate(self.cluster, job, stderr=stderr, search=False)).path)
        # The scheduler names the folder by its real path.
        starts = (workdir, (await real_paths(self.cluster, [workdir])).get(workdir, workdir))
        inside = list(
            dict.fromkeys(
                path[len(start) + 1 :] for path in paths for start in starts if path.startswith(f"{start}/")
            )
        )
        # With equal names, their folders tell them apart.
        if len(set(map(posixpath.basename, inside))) < len(inside):
            inside = list(dict.fromkeys(name.partition("/")[0] for name in inside))
        return [posixpath.join(workdir, name) for name in inside]


async def claim_owed(workspace: Workspace) -> list[ResultsPull]:
    """The pulls on its clusters that no running slurmtui has, the oldest first."""
    store = workspace.runs
    claimed: dict[str, tuple[Cluster, Claim]] = {}
    for lock, part in {pull_lock(part): part for part in await store.parts_to_pull()}.items():
        if (cluster := cluster_of(part, workspace.clusters)) and (claim := store.claims.take(lock)):
            claimed[lock] = cluster, claim
    # Again, as whoever had one may have finished it just before.
    owed: dict[str, list[Part]] = {}
    for part in await store.parts_to_pull() if claimed else ():
        owed.setdefault(pull_lock(part), []).append(part)
    runs = await store.runs({parts[0].run for parts in owed.values()})
    return [
        ResultsPull(cluster, runs[owed[lock][0].run], owed[lock], claim)
        for lock, (cluster, claim) in claimed.items()
        if lock in owed and owed[lock][0].run in runs
    ]


def _tasks(part: Part, target: ResolvedJob | NotFound) -> list[_Task]:
    """One for each task that it is expected to have, or has."""
    records = target.records if isinstance(target, ResolvedJob) else ()
    records = records if any(map(part.made, records)) else ()
    found: dict[int | None, Job | None] = {
        index: job for job in records for indexes in task_ranges(job.id) for index in indexes
    }
    if not found and records:
        return [_Task(part, None, records[0])]
    return [_Task(part, index, job) for index, job in (found or dict.fromkeys(part.tasks)).items()]


def _ending(task: _Task) -> tuple[State, int | None]:
    return task.state, task.job.end if task.job else None


def _worst_last(tasks: Sequence[_Task]) -> list[_Task]:
    """If any task completed, what they share should be there."""
    return sorted(tasks, key=lambda task: task.state is not State.COMPLETED)
