"""Pulls the results of a submit as its tasks end. The app, `watch`, `--follow` and the API all use this."""

import asyncio
import math
import os
import posixpath
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from slurmtui.errors import NotFound
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import task_ranges
from slurmtui.model.run import Part, PullState, Run, SubmitState
from slurmtui.model.transfer import TransferReport
from slurmtui.schedulers.base import HistoryDown
from slurmtui.services.cluster import Cluster, cluster_of
from slurmtui.services.jobs.lookup import ResolvedJob, describe_each
from slurmtui.services.outputs import folder_apart
from slurmtui.services.run_progress import pull_lock
from slurmtui.services.runs.clean_up import clean_up
from slurmtui.services.runs.earlier_results import out_of, set_aside
from slurmtui.services.runs.result_downloads import downloads_for
from slurmtui.services.runs.result_sources import Group, ResultSources, Task
from slurmtui.services.runs.task_index import INDEX, give_way, write_index
from slurmtui.services.transfers.download import Download
from slurmtui.services.workspace import Workspace
from slurmtui.store.claims import Claim
from slurmtui.timings import timings

# Seconds for which missing results are looked for again at each start, if their job has no record.
_LOOK_AGAIN_FOR = 7 * 86400


class ResultsPull:
    """The pull for the parts that one submit has on one cluster. The transfer queue steps it."""

    def __init__(self, cluster: Cluster, run: Run, parts: Sequence[Part], claim: Claim | None) -> None:
        assert run.results
        self.cluster = cluster
        self.run = run
        self.results = run.results
        self.parts = list(parts)
        self.report = TransferReport(destination=Path(parts[0].destination))
        self.on_report: Callable[[TransferReport], None] = lambda _: None
        """The callback that is given the report to show at the moment."""
        self.pulled: dict[tuple[str, int | None], tuple[State, int | None]] = {}
        """The state and end time that each task had when it was pulled."""
        self.needs_pull = True
        self._awaits_outcomes = False
        """Whether all that is there has been pulled, and the clean-up waits to learn how some tasks ended."""
        self._claim = claim
        self._sources = ResultSources(cluster, run)
        self._asked_at = -math.inf
        self._history_down = False
        self._unknown_since: float | None = None
        self._indexed: dict[tuple[str, int | None], State] = {}

    @property
    def awaits_accounting(self) -> bool:
        return self._awaits_outcomes and self._history_down

    @property
    def has_just_asked_for_outcomes(self) -> bool:
        return self._awaits_outcomes and time.monotonic() - self._asked_at < timings().unknown_outcome

    def restart(self) -> None:
        """Starts a new report, which covers only what follows."""
        self.report = TransferReport(destination=self.report.destination)

    def release(self) -> None:
        """Releases the claim, which leaves what is still to be pulled to another slurmtui."""
        if self._claim:
            self._claim.release()

    async def cancel(self) -> None:
        await self._record(PullState.NONE)

    async def revive(self) -> None:
        if not self.needs_pull:
            self._claim = self.cluster.runs.store.claims.take(pull_lock(self.parts[0]))
            await self._record(PullState.TO_PULL)

    async def step(
        self, resolved_jobs: Sequence[ResolvedJob | NotFound] | None = None, *, overwrite: bool = False
    ) -> bool:
        """Pulls the results of the tasks that have ended, and returns whether the pull is finished.

        `resolved_jobs` are the parts as a waiter has just seen them, which has itself waited for accounting
        to say how the tasks ended. Without them it asks the cluster, and a clean-up waits for accounting.
        """
        may_wait = resolved_jobs is None
        self._asked_at = time.monotonic()
        try:
            resolved_jobs = resolved_jobs or await describe_each(
                self.cluster, [part.job_id for part in self.parts]
            )
            self._history_down = any(
                isinstance(resolved, ResolvedJob) and resolved.history_down for resolved in resolved_jobs
            )
        except HistoryDown as error:
            resolved_jobs, self._history_down = [NotFound(error.title)] * len(self.parts), True
        tasks = [
            task
            for part, resolved in zip(self.parts, resolved_jobs, strict=True)
            for task in _tasks(part, resolved)
        ]
        ended = [task for task in tasks if not task.active]
        self._awaits_outcomes = len(ended) == len(tasks) and may_wait and self._may_get_outcomes(ended)
        if len(ended) < len(tasks) or self._awaits_outcomes:
            newly_ended = [
                task for task in ended if self.pulled.get((task.part.tag, task.index)) != _outcome(task)
            ]
            await self._pull(
                newly_ended, with_shared=self._awaits_outcomes and bool(newly_ended), overwrite=overwrite
            )
            await self._write_index(tasks, has_pulled=bool(newly_ended))
            return False
        # Pull all again: a task may have been requeued, and a shared file system can show a file late.
        last = await self._pull(ended, with_shared=True, overwrite=overwrite)
        if self.results.clean_up and last.complete and last.copied:
            last = await self._pull(ended, with_shared=True, overwrite=False)
        last.notes += await self._write_index(tasks, has_pulled=True)
        self.report.problems, self.report.kept, self.report.notes = last.problems, last.kept, last.notes
        await self._finish(ended, last)
        return True

    async def _write_index(self, tasks: Sequence[Task], *, has_pulled: bool) -> list[str]:
        """Brings `tasks.json` up to date, and returns notes. A failure to write it fails no pull."""
        if not has_pulled and self._indexed == _states(tasks):
            return []
        store, folder = self.cluster.runs.store, self.report.destination
        parts = self._with_my_destination(await store.parts_of(self.run.tag) or self.parts) or self.parts
        # The folder comes with the first result, unless another cluster's pull will want these states.
        is_awaited = len(parts) > len(self.parts) and not any(task.active for task in tasks)
        if not is_awaited and not await asyncio.to_thread(os.path.isdir, folder):
            return []
        try:
            async with store.claims.holding(f"write {folder}"):
                path = await asyncio.to_thread(write_index, self.run, parts, _states(tasks))
        except OSError as error:
            return [f"The list of tasks could not be written in {folder}: {error.strerror}"]
        self._indexed = _states(tasks)
        return [] if path.name == INDEX else [f"The tasks are listed in {path.name}, as {INDEX} is taken"]

    def _with_my_destination(self, parts: Sequence[Part]) -> list[Part]:
        own = self.parts[0].destination
        return [part for part in parts if part.sent is SubmitState.ACCEPTED and part.destination == own]

    def _may_get_outcomes(self, tasks: Sequence[Task]) -> bool:
        if not self.results.clean_up or all(task.state is not State.UNKNOWN for task in tasks):
            return False
        # Once accounting is back, the controller takes a while to hand over its backlog.
        if self._unknown_since is None or self._history_down:
            self._unknown_since = time.monotonic()
        return time.monotonic() - self._unknown_since < timings().unknown_outcome

    async def _finish(self, tasks: Sequence[Task], last: TransferReport) -> None:
        unknown = any(task.state is State.UNKNOWN for task in tasks)
        is_recent = self.cluster.host.now() - self.parts[0].sent_between[1] < _LOOK_AGAIN_FOR
        has_no_record = is_recent and any(task.job is None for task in tasks)
        if (unknown and self._history_down and self.results.clean_up) or (has_no_record and last.problems):
            self.report.notes.append(
                "Some tasks are not in accounting yet. The app or `slurmtui watch` will check again"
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
        self.needs_pull = pull is PullState.TO_PULL
        # While that is not on disk, another slurmtui would do it all again.
        if await store.save(*self.parts) and not self.needs_pull:
            self.release()

    async def _pull(self, tasks: Sequence[Task], *, with_shared: bool, overwrite: bool) -> TransferReport:
        """Pulls these tasks' results, and returns a report. `with_shared` adds their common ones."""
        pass_report = TransferReport(destination=self.report.destination)
        if not tasks:
            return pass_report
        all_parts = await self.cluster.runs.store.parts_of(self.run.tag) or self.parts
        # Their files on the cluster are gone, since every one of them is here.
        if any(part.cleaned_up and part.tag == self.parts[0].tag for part in all_parts):
            return pass_report
        same_destination = self._with_my_destination(all_parts)
        groups = await self._sources.find(tasks, same_destination, pass_report, with_shared)
        if with_shared and self.results.clean_up:
            for source in await self._sources.logs(
                [task.job for task in tasks if task.job], self.parts[0].workdir
            ):
                groups.setdefault(Group(Path(self.report.destination, "logs")), []).append(source)
        try:
            # One at a time, or two clusters could each take the other's file for absent.
            async with self.cluster.runs.store.claims.holding(f"write {self.report.destination}"):
                await self._set_earlier_aside(groups, same_destination)
                root = Path(self.report.destination)
                for group, download in await downloads_for(self.cluster, root, groups, overwrite=overwrite):
                    await self._download(download, group, pass_report, same_destination)
        finally:
            self.on_report(self.report)
        self.pulled.update(((task.part.tag, task.index), _outcome(task)) for task in tasks)
        return pass_report

    async def _set_earlier_aside(self, groups: Mapping[Group, list[str]], parts: Sequence[Part]) -> None:
        """Clears the local folder of each task for which a rerun's `{out}` is about to be pulled."""
        for position, rerun in enumerate(parts):
            # Boxes count their ids alike, so another cluster's `{out}` can have the same path.
            if not (position and rerun.is_rerun and rerun.cluster == self.parts[0].cluster):
                continue
            out = f"{out_of(self.run, rerun)}/"
            inside = (path for paths in groups.values() for path in paths if path.startswith(out))
            if numbers := {path.removeprefix(out).partition("/")[0] for path in inside}:
                await asyncio.to_thread(set_aside, self.cluster.written, self.run, parts[:position], numbers)

    async def _download(
        self,
        download: Download,
        group: Group,
        pass_report: TransferReport,
        same_destination: Sequence[Part],
    ) -> None:
        root, own, folder = Path(self.report.destination), self.parts[0], group.folder
        sources = download.sources
        if folder == root and any(posixpath.basename(source).lower() == INDEX for source in sources):
            await asyncio.to_thread(give_way, same_destination or self.parts)
        if group.rerun:
            download.successors = self._successors(group.rerun, same_destination, group.is_shared)
        report = await self._run(download, pass_report)
        if report.kept and any(
            part.workdir != own.workdir or part.identity != own.identity for part in same_destination
        ):
            # Another cluster or snapshot has a file of that name, so this one's goes in a folder of its own.
            by_name = {posixpath.basename(source): posixpath.dirname(source) for source in sources}
            kept, report.kept = report.kept, []
            apart: dict[Path, list[str]] = {}
            for path in kept:
                name = path.relative_to(folder)
                there = root / folder_apart(own) / path.parent.relative_to(root)
                apart.setdefault(there, []).append(posixpath.join(by_name[name.parts[0]], str(name)))
            other = "another attempt" if own.is_rerun else "another cluster"
            for there, theirs in apart.items():
                pass_report.merge_problems(
                    await self._run(Download(self.cluster, theirs, there), pass_report)
                )
                pass_report.notes.append(f"Files that differ from {other}'s copy are in {there}")
        pass_report.merge_problems(report)

    def _successors(self, rerun: Part, parts: Sequence[Part], is_shared: bool) -> dict[str, str]:
        """Returns the rerun's folders, by those of the earlier attempts whose pulled files it replaces."""
        # What was pulled of a folder that has been cleaned up is the only copy.
        earlier = [
            part
            for part in takewhile(lambda part: part.tag != rerun.tag, parts)
            if part.share == rerun.share and not part.cleaned_up
        ]
        outs = {out_of(self.run, part): out_of(self.run, rerun) for part in earlier}
        # A shared file of a new snapshot lacks what the tasks that were not rerun wrote to theirs.
        if is_shared and not all(set(part.indexes) <= set(rerun.indexes) for part in earlier):
            return outs
        return outs | {part.workdir: rerun.workdir for part in earlier}

    async def _run(self, download: Download, pass_report: TransferReport) -> TransferReport:
        self.on_report(download.report)
        try:
            return await download.run()
        finally:
            self.report.add(download.report)
            pass_report.add(download.report)


async def claim_pending_pulls(workspace: Workspace) -> list[ResultsPull]:
    """Claims and returns the workspace's pending pulls that no running slurmtui has, the oldest first."""
    store = workspace.runs
    claimed: dict[str, tuple[Cluster, Claim]] = {}
    for lock, part in {pull_lock(part): part for part in await store.parts_to_pull()}.items():
        if (cluster := cluster_of(part, workspace.clusters)) and (claim := store.claims.take(lock)):
            claimed[lock] = cluster, claim
    # Read again, as the claim's last holder may have just finished the pull.
    pending: dict[str, list[Part]] = {}
    for part in await store.parts_to_pull() if claimed else ():
        pending.setdefault(pull_lock(part), []).append(part)
    runs = await store.runs({parts[0].run for parts in pending.values()})
    return [
        ResultsPull(cluster, runs[pending[lock][0].run], pending[lock], claim)
        for lock, (cluster, claim) in claimed.items()
        if lock in pending and pending[lock][0].run in runs
    ]


def _tasks(part: Part, resolved: ResolvedJob | NotFound) -> list[Task]:
    """Returns the tasks that the part has, or is expected to have."""
    records = resolved.records if isinstance(resolved, ResolvedJob) else ()
    records = records if any(map(part.made, records)) else ()
    found: dict[int | None, Job | None] = {
        index: job for job in records for indexes in task_ranges(job.id) for index in indexes
    }
    if not found and records:
        return [Task(part, None, records[0])]
    return [Task(part, index, job) for index, job in (found or dict.fromkeys(part.tasks)).items()]


def _states(tasks: Sequence[Task]) -> dict[tuple[str, int | None], State]:
    return {(task.part.tag, task.index): task.state for task in tasks}


def _outcome(task: Task) -> tuple[State, int | None]:
    return task.state, task.job.end if task.job else None
