"""Finds the paths on the cluster that a run's `[results]` name, and which attempt each comes from."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.errors import NotFound, PermissionDenied
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.run import Part, Run
from slurmtui.model.spec import OUT, fill_in, names_in
from slurmtui.model.transfer import TransferReport
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import Entries, likely_paths, locate, look_ahead
from slurmtui.services.outputs import local_folder, task_values
from slurmtui.services.runs.clean_up import real_paths
from slurmtui.services.transfers.paths import expand_remote


class Task(Struct, frozen=True):
    """One attempt at a task, whose results are to be pulled."""

    part: Part
    index: int | None
    job: Job | None
    """The task's record, or None if the scheduler has forgotten the whole job. Its files are still there."""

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


class Group(NamedTuple):
    """What the sources of one download have in common."""

    folder: Path
    rerun: Part | None = None
    """The rerun that wrote them, if one did."""
    is_shared: bool = False
    """Whether they belong to no one task."""


class ResultSources:
    """Looks up what there is to pull of one run on one cluster."""

    def __init__(self, cluster: Cluster, run: Run) -> None:
        assert run.results
        self.cluster, self.run, self.results = cluster, run, run.results

    async def find(
        self, tasks: Sequence[Task], parts: Sequence[Part], pass_report: TransferReport, with_shared: bool
    ) -> dict[Group, list[str]]:
        """Returns the sources, by the download that they go with.

        `parts` are those that have this destination.
        """
        groups: dict[Group, dict[str, None]] = {}
        unwritten: Counter[str] = Counter()
        indexes_by_tag = {part.tag: set(part.indexes) for part in parts}
        for pattern in self.results.pull:
            wanted = _tasks_for(pattern, tasks, with_shared)
            listed = await self._listed(pattern, wanted)
            for task in wanted:
                attempts = [
                    part
                    for part in parts
                    if task.index in indexes_by_tag[part.tag] and part.share == task.part.share
                ]
                if not (candidates := await self._candidates(pattern, task, attempts)):
                    continue
                try:
                    part, sources = await self._sources(pattern, candidates, task.index, listed)
                    if sources[1:] and not _is_glob(pattern):
                        others = counted(len(sources) - 1, "other version")
                        pass_report.notes.append(
                            f"Several tasks wrote {pattern}, so it has {others} beside it"
                        )
                    rerun = part if part.is_rerun else None
                    for source in sources:
                        group = Group(local_folder(self.run, part, source), rerun, not names_in(pattern))
                        groups.setdefault(group, {})[source] = None
                except NotFound as error:
                    # One that failed or never ran need not have written anything.
                    if task.may_have_completed:
                        pass_report.problems.append(error.title)
                    elif task.index is not None and names_in(pattern):
                        unwritten[pattern] += 1
                    else:
                        pass_report.notes.append(error.title)
                except PermissionDenied as error:
                    pass_report.problems.append(error.title)
        pass_report.notes += (
            f"{counted(count, 'task')} that did not complete left no {pattern}"
            for pattern, count in unwritten.items()
        )
        return {key: list(sources) for key, sources in groups.items()}

    async def _listed(self, pattern: str, tasks: Sequence[Task]) -> Entries:
        """Returns the entries of the tasks' paths, where one request can serve several."""
        if _is_glob(pattern) or len(tasks) < 2:
            return {}
        return await look_ahead(self.cluster, [self._path(pattern, task.part, task.index) for task in tasks])

    async def _candidates(self, pattern: str, task: Task, attempts: Sequence[Part]) -> list[Part]:
        """Returns a task's attempts in which to look for a pattern, the best first, or none to skip it."""
        is_for_a_task = bool(names_in(pattern))
        has_a_rerun = is_for_a_task and bool(attempts) and attempts[-1].tag != task.part.tag
        if has_a_rerun and await self._is_superseded(pattern, task, attempts):
            return []
        # If a rerun did not complete and wrote nothing, the attempt before it counts.
        earlier = attempts[-2::-1] if task.state is not State.COMPLETED and not has_a_rerun else []
        return [] if is_for_a_task and task.never_ran and not earlier else [task.part, *earlier]

    async def _is_superseded(self, pattern: str, task: Task, attempts: Sequence[Part]) -> bool:
        """Whether a rerun replaces the task. One that wrote nothing does not, and its pull may be over."""
        for part in reversed(attempts) if task.may_have_completed else ():
            if part.cleaned_up:
                return part.tag != task.part.tag
            with suppress(NotFound, PermissionDenied):
                await self._sources(pattern, [part], task.index, {}, must_hold_files=True)
                return part.tag != task.part.tag
        return True

    async def _sources(
        self,
        pattern: str,
        attempts: Sequence[Part],
        index: int | None,
        listed: Entries,
        *,
        must_hold_files: bool = False,
    ) -> tuple[Part, list[str]]:
        """Returns the first of the attempts that has paths for the pattern, and those paths.

        `listed` has the entries that are known already, by path.
        """
        part, *earlier = attempts
        try:
            if _is_glob(pattern):
                values = task_values(self.run, part, index)
                escaped = {name: glob.escape(value) for name, value in values.items()}
                return part, await expand_remote(self.cluster, fill_in(pattern, escaped), part.workdir)
            path = self._path(pattern, part, index)
            is_a_folder = (listed.get(path) or await self.cluster.files.stat(path)).kind is FileKind.FOLDER
            # A task's script makes its {out} before the command runs.
            if is_a_folder and (earlier or must_hold_files) and not await self.cluster.files.list(path, 1):
                raise NotFound(f"{path} is empty")
        except NotFound:
            if not earlier:
                raise
            return await self._sources(pattern, earlier, index, listed)
        objects = None if is_a_folder or OUT in names_in(pattern) else self.cluster.object_store
        return part, [path, *(await objects.other_versions(path) if objects else ())]

    def _path(self, pattern: str, part: Part, index: int | None) -> str:
        name = fill_in(pattern, task_values(self.run, part, index))
        return self.cluster.host.account.absolute(name, part.workdir)

    async def logs(self, jobs: Sequence[Job], workdir: str) -> list[str]:
        """Returns the jobs' logs that are in the working directory, which are pulled so it can be emptied."""
        streams = [
            (job, stderr)
            for job in {job.id: job for job in jobs if job.start}.values()
            for stderr in ((False, True) if job.stdout != job.stderr or not job.stdout else (False,))
        ]
        likely, paths = [], []
        with suppress(NotFound):
            for job, stderr in streams:
                likely += await likely_paths(self.cluster, job, stderr=stderr)
        known = await look_ahead(self.cluster, likely)
        for job, stderr in streams:
            with suppress(NotFound):
                paths.append((await locate(self.cluster, job, stderr=stderr, search=False, known=known)).path)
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


def _is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?[]", pattern))


def _tasks_for(pattern: str, tasks: Sequence[Task], with_shared: bool) -> Sequence[Task]:
    """Returns the tasks to look up a pattern for. One with no `{name}` is shared, and is looked up once."""
    if names_in(pattern):
        return tasks
    return _completed_first(tasks)[:1] if with_shared else ()


def _completed_first(tasks: Sequence[Task]) -> list[Task]:
    """Sorts the completed tasks first, since if any completed, the results that they share should exist."""
    return sorted(tasks, key=lambda task: task.state is not State.COMPLETED)
