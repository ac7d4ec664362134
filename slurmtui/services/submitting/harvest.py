"""Pulls the results of a submit as its tasks end, and then removes its folder if asked to."""

import glob
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from slurmtui.errors import ActionFailed, NotFound, PermissionDenied
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.placeholders import fill_in, names_in
from slurmtui.model.run import Harvest, Run
from slurmtui.model.spec import OUT
from slurmtui.model.text import counted
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import NoShell
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs import Target, describe_each
from slurmtui.services.logs.locate import locate
from slurmtui.services.submitting.code import PROOF_FILE
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.globs import expand_remote

_REMOVE = f'[ ! -L "$1" ] && [ "$(cat "$1/{PROOF_FILE}")" = "$2" ] && rm -rf -- "$1"'
_Task = tuple[Run, Job]


class Harvester:
    def __init__(
        self, cluster: Cluster, harvest: Harvest, watch: Callable[[TransferReport], None] = lambda _: None
    ) -> None:
        """`watch` is given the report that tells most at the moment."""
        self._cluster = cluster
        self._harvest = harvest
        self._watch = watch
        self._workdir = harvest.runs[0].workdir
        results = harvest.runs[0].results
        assert results
        self._results = results
        self.report = TransferReport(destination=Path(results.destination))
        self.pulled: set[str] = set()
        """The ids of the tasks."""

    async def step(
        self, targets: Sequence[Target | NotFound] | None = None, *, overwrite: bool = False
    ) -> bool:
        """Returns whether that was the last. `targets` are the runs as the caller has just seen them."""
        runs = self._harvest.runs
        if targets is None:
            targets = await describe_each(self._cluster, [run.job_id for run in runs])
        tasks = [
            (run, job)
            for run, target in zip(runs, targets, strict=True)
            for job in self._records(run, target)
        ]
        ran = [(run, job) for run, job in tasks if not job.active and not is_task_group(job.id)]
        if any(job.active for _, job in tasks):
            news = [(run, job) for run, job in ran if job.id not in self.pulled]
            await self._pull(news, shared=False, overwrite=overwrite)
            self.pulled.update(job.id for _, job in news)
            return False
        # All again: a task may have been requeued, and a shared file system can show a file late.
        last = await self._pull(ran, shared=True, overwrite=overwrite)
        self.pulled.update(job.id for _, job in ran)
        if self._harvest.clean_up_tag and last.complete and last.copied:
            last = await self._pull(ran, shared=True, overwrite=False)
        self.report.problems, self.report.kept, self.report.notes = last.problems, last.kept, last.notes
        if tag := self._harvest.clean_up_tag:
            why = await self._why_to_keep([job for _, job in tasks], last) or await self._remove(tag)
            place = f"{self._cluster.name}:{self._workdir}"
            self.report.notes.insert(0, f"Kept {place}, as {why}" if why else f"Removed {place}")
        return True

    def _records(self, run: Run, target: Target | NotFound) -> Sequence[Job]:
        if isinstance(target, Target) and run.is_of(target.records[0]):
            return target.records
        # The scheduler has forgotten it, but its files are still there.
        job_ids = [f"{run.job_id}_{index}" for index in run.share.indexes] if run.share else [run.job_id]
        return [Job(cluster=self._cluster.name, id=each, name="", state=State.UNKNOWN) for each in job_ids]

    async def _pull(self, tasks: Sequence[_Task], *, shared: bool, overwrite: bool) -> TransferReport:
        """Returns the report of this pass alone."""
        root = Path(self._results.destination)
        passed = TransferReport(destination=root)
        groups: dict[Path, list[str]] = {}
        for pattern in self._results.pull:
            for run, job in tasks if names_in(pattern) else tasks[:1] if shared else ():
                try:
                    for source in await self._sources(pattern, run, job):
                        groups.setdefault(self._place_for(source, run), []).append(source)
                except NotFound as error:
                    # One that failed or never ran need not have written anything.
                    (passed.problems if job.state is State.COMPLETED else passed.notes).append(error.title)
                except PermissionDenied as error:
                    passed.problems.append(error.title)
        if shared and self._harvest.clean_up_tag:
            for source in await self._logs(job for _, job in tasks):
                groups.setdefault(root / "logs", []).append(source)
        try:
            for folder, sources in groups.items():
                download = Download(self._cluster, sources, folder, overwrite=overwrite)
                download.successors = dict.fromkeys(
                    map(self._outs, self._results.earlier_jobs), self._outs(self._harvest.runs[0].job_id)
                )
                self._watch(download.report)
                try:
                    await download.run()
                finally:
                    self.report.add(download.report)
                    passed.add(download.report)
                passed.problems += download.report.problems
                passed.kept += download.report.kept
                passed.notes += download.report.notes
        finally:
            self._watch(self.report)
        return passed

    async def _sources(self, pattern: str, run: Run, job: Job) -> list[str]:
        task = run.task_of(job)
        values = dict(run.parameters_of(job) or ())
        values[OUT] = f"{self._results.out_stem}{run.job_id}" + ("" if task is None else f"/{task}")
        if re.search(r"[*?[]", pattern):
            escaped = {name: glob.escape(value) for name, value in values.items()}
            return await expand_remote(self._cluster, fill_in(pattern, escaped), self._workdir)
        path = self._cluster.host.account.absolute(fill_in(pattern, values), self._workdir)
        await self._cluster.files.stat(path)
        return [path]

    def _outs(self, job_id: str) -> str:
        return posixpath.join(self._workdir, f"{self._results.out_stem}{job_id}")

    def _place_for(self, source: str, run: Run) -> Path:
        """A task's `{out}` arrives under its number. All else keeps its path from the working directory."""
        folder, root = posixpath.dirname(source), Path(self._results.destination)
        for start in (self._outs(run.job_id), self._workdir):
            if f"{folder}/".startswith(f"{start.rstrip('/')}/"):
                return root / posixpath.relpath(folder, start)
        return root if source == self._workdir else root / folder.lstrip("/")

    async def _logs(self, jobs: Iterable[Job]) -> list[str]:
        """They would go with the folder."""
        paths = []
        for job in jobs:
            for stderr in (False, True) if job.stdout != job.stderr or not job.stdout else (False,):
                with suppress(NotFound):
                    paths.append((await locate(self._cluster, job, stderr=stderr, search=False)).path)
        inside = [path for path in dict.fromkeys(paths) if path.startswith(f"{self._workdir}/")]
        names = {posixpath.basename(path) for path in inside}
        # With equal names, their folders tell them apart.
        tops = (f"{self._workdir}/{posixpath.relpath(path, self._workdir).split('/')[0]}" for path in inside)
        return inside if len(names) == len(inside) else list(dict.fromkeys(tops))

    async def _why_to_keep(self, jobs: Sequence[Job], last: TransferReport) -> str | None:
        if unfinished := sum(job.task_count for job in jobs if job.state is not State.COMPLETED):
            return f"{counted(unfinished, 'task')} did not complete, and a rerun needs it"
        if len(jobs) < sum(run.share.count if run.share else 1 for run in self._harvest.runs):
            return "some tasks are not accounted for"
        if not last.complete or last.copied:
            return "not every result could be pulled and checked"
        # A link that leads out of a result is skipped, and what it leads to may exist only in the folder.
        if last.notes:
            return "part of a result was skipped"
        listed = (await self._cluster.scheduler.list_jobs()).jobs
        inside = (job for job in listed if job.active and f"{job.workdir}/".startswith(f"{self._workdir}/"))
        return next((f"{job.ref} runs in it" for job in inside), None)

    async def _remove(self, tag: str) -> str | None:
        try:
            self._cluster.refuse_if_read_only()
            host, folder = await self._cluster.shell_for(self._workdir)
            result = await host.run(Command(script("remove-run", _REMOVE, folder, tag), timeout=600))
        except (ActionFailed, NoShell) as error:
            return error.title
        return (
            None if result.status == 0 else result.complaint[-200:] or "it no longer has the mark of this run"
        )
