"""Plans a submit: reads and checks all that it needs, and changes nothing."""

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import closest, counted
from slurmtui.errors import (
    ActionFailed,
    UsageError,
    WrongOption,
)
from slurmtui.model.job_id import index_ranges
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.spec import MAX_ARRAY_TASKS, JobSpec, file_safe, names_in
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Submission, normalize_script
from slurmtui.model.sweep import ArrayLimits, TaskRange, split_tasks
from slurmtui.schedulers.capabilities import (
    Charges,
    HasCapacity,
    LimitsIndexes,
    NativeFile,
    Requeues,
    ResolvesRequests,
)
from slurmtui.schedulers.registry import SCHEDULERS, native_format
from slurmtui.schedulers.sbatch.request import EffectiveRequest
from slurmtui.services.cluster import Cluster
from slurmtui.services.submit.job_source import (
    check_script,
    checked_script,
    read_local,
)
from slurmtui.services.submit.request import PlanRequest, RerunSource
from slurmtui.services.submit.workdir import (
    MissingWorkdir,
    in_snapshot,
    job_files,
    workdir_for,
)

_MOST_ARRAYS = 1000


class PlannedPart(Struct, frozen=True):
    """One job or job array of a plan."""

    cluster: Cluster
    submission: Submission
    share: TaskRange | None = None
    native_file: NativeFile | None = None
    """What is sent, where that is not the script itself."""
    origin: RerunSource | None = None
    """The job that it repeats, in a rerun that was not edited."""

    @property
    def shown(self) -> bytes:
        if self.native_file:
            return self.native_file.content
        return request.script if (request := self.request) else self.submission.script

    @property
    def request(self) -> EffectiveRequest | None:
        scheduler = self.cluster.scheduler
        return (
            scheduler.effective_request(self.submission) if isinstance(scheduler, ResolvesRequests) else None
        )

    @property
    def options(self) -> tuple[str, ...]:
        """The options that go on the command line, apart from its dependencies."""
        request = replace(self, submission=replace(self.submission, after_success=(), after_end=())).request
        return request.command_line if request else self.submission.native_options

    def excesses(self, cluster_limits: ClusterLimits) -> dict[str, str]:
        """Returns, by resource, where it asks for more than the cluster has."""
        request = self.request
        return cluster_limits.excesses(
            self.cluster.scheduler.requested_resources(self.submission), request.total_gpus if request else 0
        )

    @property
    def inherited(self) -> str:
        """Says which variables of the login environment shape the job, if any do."""
        variables = request.variables if (request := self.request) else []
        return f"From your environment: {' '.join(variables)}" if variables else ""


class SubmitPlan(Struct, frozen=True):
    """The jobs that a request will submit, and the warnings to show first."""

    request: PlanRequest
    parts: list[PlannedPart]
    warnings: tuple[str, ...]

    @property
    def cost(self) -> str:
        """Says the most that it can use where that is paid for. Empty if all of it is free."""
        return "\n".join(
            f"On {part.cluster.name}: {scheduler.cost(part.submission)}"
            for part in self.parts
            if isinstance(scheduler := part.cluster.scheduler, Charges)
        )


async def _plan_rerun(request: PlanRequest, origin: RerunSource) -> SubmitPlan:
    parts: list[PlannedPart] = []
    warnings: list[str] = []
    snapshots: dict[Cluster, str] = {}
    for number, source in enumerate((origin, *origin.others)):
        again = replace(source.submission, tag=f"{request.tag}-{number:04}")
        if request.spec.code:
            own = replace(request, spec=replace(request.spec, workdir=again.workdir), origin=source)
            workdir = await workdir_for(source.cluster, own, again.file_name, "")
            again = replace(again, workdir=snapshots.setdefault(source.cluster, workdir))
            again = in_snapshot(source.cluster, again)[0]
        _refuse_huge_array(source.cluster, again)
        parts.append(
            PlannedPart(source.cluster, again, source.part.share if source.part else None, origin=source)
        )
        warnings += await source.cluster.scheduler.warnings_for(again)
    return SubmitPlan(request, parts, tuple(dict.fromkeys(warnings)))


async def plan(clusters: Sequence[Cluster], request: PlanRequest, *, connect: bool = True) -> SubmitPlan:
    """Checks a request and returns the jobs that it would submit."""
    spec, clusters = request.spec, list(dict.fromkeys(clusters))
    if (origin := request.origin) and not spec.script:
        return await _plan_rerun(request, origin)
    if len(clusters) > 1 and not spec.sweep:
        choices = " or ".join(f"-c {cluster.name}" for cluster in clusters)
        raise UsageError("It is not clear which cluster to submit to", hint=f"Give one: {choices}")
    if foreign_job := next(
        (job for job in request.after for cluster in clusters if job.cluster != cluster.name), None
    ):
        raise UsageError(f"A job can only wait for jobs on its own cluster, and not for {foreign_job.ref}")
    # Before the login, which may cost the user a two-factor code.
    await check_script(spec)
    _refuse_restarts(clusters, spec)
    for cluster in clusters if connect else ():
        await cluster.connect()
    parts: list[PlannedPart] = []
    capacities = await _capacities(clusters, request)
    for cluster, task_ranges in zip(clusters, await _task_ranges(capacities, spec), strict=True):
        if task_ranges:
            here = replace(request, spec=spec.on_cluster(cluster.name))
            common = await _common_submission(cluster, here)
            for task_range in task_ranges:
                parts.append(await _plan_part(cluster, here, common, task_range, len(parts)))
    warnings = _warnings(capacities, spec, parts) + _mistyped_clusters(clusters, spec)
    if spec.code:
        parts, overruled = _kept_in_snapshots(parts)
        warnings += overruled
    for part in {part.cluster: part for part in reversed(parts)}.values():
        own = await part.cluster.scheduler.warnings_for(part.submission)
        warnings += [f"{part.cluster.name}: {warning}" if len(clusters) > 1 else warning for warning in own]
    return SubmitPlan(request, parts, tuple(warnings))


def _kept_in_snapshots(parts: Sequence[PlannedPart]) -> tuple[list[PlannedPart], list[str]]:
    """Returns the parts as `in_snapshot` leaves them, and each of its warnings once."""
    kept, warnings = [], set()
    for part in parts:
        submission, warning = in_snapshot(part.cluster, part.submission)
        kept.append(replace(part, submission=submission))
        warnings.add(warning)
    return kept, sorted(warnings - {""})


async def plan_making_folders(
    clusters: Sequence[Cluster], request: PlanRequest, may_make: Callable[[MissingWorkdir], Awaitable[bool]]
) -> SubmitPlan:
    """Returns the `plan`, having created each missing working directory that `may_make` agrees to."""
    made: set[Cluster] = set()
    while True:
        try:
            return await plan(clusters, request)
        except MissingWorkdir as missing:
            cluster, path = missing.cluster, missing.path
            cluster.refuse_if_read_only()
            if cluster in made or not await may_make(missing):
                raise
        made.add(cluster)
        writer = await (job_files(cluster, path) or cluster.files).writer()
        if refusal := (await writer.make_folders(path, {"": 0o777})).get(""):
            raise ActionFailed(f"Cannot create {path} on {cluster.name}", refusal, "Choose another folder.")


async def _capacities(clusters: Sequence[Cluster], request: PlanRequest) -> dict[Cluster, int]:
    """Returns each cluster's weight in a sweep: how many tasks it runs at once, if all of them can tell."""
    known: dict[Cluster, int] = {}
    for cluster in clusters if len(clusters) > 1 else ():
        if isinstance(scheduler := cluster.scheduler, HasCapacity):
            spec = request.spec.on_cluster(cluster.name)
            one_task = TaskRange(0, 1, first_index=cluster.scheduler.first_index)
            sample = Submission(script=cluster.scheduler.render(spec, one_task), file_name="", workdir="")
            known[cluster] = await scheduler.capacity(
                cluster.scheduler.with_options(sample, request.native_options)
            )
    if len(known) < len(clusters):
        return {cluster: min(1, known.get(cluster, 1)) for cluster in clusters}
    # Where none has the GPUs, each says for itself what comes of that.
    return known if any(known.values()) else dict.fromkeys(clusters, 1)


async def _task_ranges(
    clusters: Mapping[Cluster, int], spec: JobSpec
) -> Sequence[Sequence[TaskRange | None]]:
    if spec.sweep is None:
        return [[None]]
    limits = []
    for cluster, capacity in clusters.items():
        scheduler = cluster.scheduler
        size = await scheduler.largest_array()
        if spec.sweep.task_count > size * _MOST_ARRAYS * len(clusters):
            raise UsageError(
                f"{cluster.name} allows only {counted(size, 'task')} in an array", hint="Use fewer values."
            )
        highest = await scheduler.highest_index() if isinstance(scheduler, LimitsIndexes) else None
        limits.append(ArrayLimits(size, scheduler.first_index, highest, capacity))
    return split_tasks(spec.sweep, limits)


async def _common_submission(cluster: Cluster, request: PlanRequest) -> Submission:
    """Returns the submission that all the request's parts on this cluster start from."""
    spec, account = request.spec, cluster.host.account
    script, file_name, in_place, usual_folder = (
        b"",
        f"{file_safe(spec.name or 'job')}.sh",
        None,
        account.start_folder,
    )
    if spec.script:
        path = account.absolute(spec.script.path) if spec.script.on_cluster else spec.script.path
        content = spec.script.content
        if content is None and spec.script.on_cluster:
            content = (await cluster.host_files.read(path, 0, MAX_SCRIPT_BYTES + 1)).data
            usual_folder = posixpath.dirname(path)
        elif content is None:
            content = await asyncio.to_thread(read_local, Path(path))
        script, file_name = checked_script(content, path), posixpath.basename(path)
        is_there = (spec.script.on_cluster or cluster.local) and spec.script.content is None
        in_place = path if is_there and script == content else None
    # Such a file says for itself where it runs.
    if is_native := bool(spec.script) and not script.startswith(b"#!"):
        _check_native_file(cluster, spec, file_name)
    workdir = (
        "" if is_native and not spec.pull else await workdir_for(cluster, request, file_name, usual_folder)
    )
    waited_for = tuple(job.id for job in request.after)
    return Submission(
        script=script,
        file_name=file_name,
        path=in_place,
        workdir=workdir,
        arguments=spec.arguments,
        after_success=() if request.after_any_end else waited_for,
        after_end=waited_for if request.after_any_end else (),
        is_rerun=request.origin is not None,
        is_from_job_file=request.origin.submission.is_from_job_file if request.origin else not spec.script,
    )


def _check_native_file(cluster: Cluster, spec: JobSpec, file_name: str) -> None:
    found = native_format(file_name)
    if found and found != SCHEDULERS[cluster.config.scheduler].native_format:
        raise UsageError(f"{file_name} is a {found.name}, which {cluster.name} cannot run", hint=found.hint)
    if cluster.containers:
        cluster.containers.check_native_file(spec, file_name)


async def _plan_part(
    cluster: Cluster, request: PlanRequest, common: Submission, task_range: TaskRange | None, number: int
) -> PlannedPart:
    spec, scheduler = request.spec, cluster.scheduler
    if spec.script:
        submission = scheduler.with_resources(common, spec.resources, spec.name)
    else:
        submission = replace(
            common, script=normalize_script(scheduler.render(spec, task_range), f"The script for {spec.name}")
        )
    submission = scheduler.with_options(submission, request.native_options)
    submission = replace(submission, tag=f"{request.tag}-{number:04}")
    _refuse_huge_array(cluster, submission)
    if not (spec.script or task_range or spec.resources.array) and (
        array := scheduler.requested_resources(submission).array
    ):
        # A native option made it an array, and each task needs its own {out} all the same.
        as_array = replace(spec, resources=replace(spec.resources, array=array))
        return await _plan_part(cluster, replace(request, spec=as_array), common, task_range, number)
    containers = cluster.containers
    return PlannedPart(
        cluster, submission, task_range, await containers.native_file(submission) if containers else None
    )


def _refuse_restarts(clusters: Sequence[Cluster], spec: JobSpec) -> None:
    for cluster in clusters:
        wanted = spec.on_cluster(cluster.name).resources
        if wanted.max_restarts and not isinstance(cluster.scheduler, Requeues):
            raise UsageError(
                f"max_restarts needs Slurm or Google Cloud, which {cluster.name} does not use",
                hint=f"Remove it, or set it to 0 under [clusters.{cluster.name}.resources].",
            )


def _refuse_huge_array(cluster: Cluster, submission: Submission) -> None:
    """Raises if a job array is too large, before a record or a log folder is made for each task."""
    array = cluster.scheduler.requested_resources(submission).array or ""
    if re.search("[0-9]{11}", array) or sum(map(len, index_ranges(array))) > MAX_ARRAY_TASKS:
        raise WrongOption(
            f"The array {array[:80]} is over the limit of {MAX_ARRAY_TASKS:,} tasks",
            hint="Check its indexes, or split it into several.",
        )


def _warnings(clusters: Mapping[Cluster, int], spec: JobSpec, parts: Sequence[PlannedPart]) -> list[str]:
    unused = [
        name for name in (spec.sweep.parameters if spec.sweep else ()) if name not in names_in(spec.command)
    ]
    warnings = [
        f"The command does not use {{{name}}}, so each value runs the same command" for name in unused
    ]
    for cluster in clusters:
        ranges = [part.share for part in parts if part.cluster is cluster]
        wanted = spec.on_cluster(cluster.name).resources
        if wanted.max_restarts and wanted.time and (wanted.restart_warning or 0) > wanted.time / 2:
            warnings.append(f"restart_warning is cut to half of the time limit on {cluster.name}")
        if keys := _unused_keys(cluster, spec.on_cluster(cluster.name)):
            warnings.append(f"Not used on {cluster.name}, whose scheduler has no such setting: {keys}")
        if not clusters[cluster]:
            warnings.append(f"{cluster.name} gets no task, as it has too few working GPUs for one")
        elif not ranges:
            warnings.append(f"{cluster.name} gets no task, as too few tasks run at once to use every cluster")
        elif len(ranges) > 1 and (first := ranges[0]):
            in_turn = ", which run one after the other" if first.max_running else ""
            warnings.append(
                f"{cluster.name} allows {first.count:,} tasks per array: using {len(ranges)} arrays{in_turn}"
            )
    return warnings


def _mistyped_clusters(clusters: Sequence[Cluster], spec: JobSpec) -> list[str]:
    """Returns a warning for each cluster that has no resources of its own, but a name much like it has."""
    others = spec.cluster_resources.keys() - {cluster.name.lower() for cluster in clusters}
    return [
        f"[clusters.{like}.resources] is not used on {cluster.name}, whose name differs"
        for cluster in clusters
        if cluster.name.lower() not in spec.cluster_resources
        and (like := closest(cluster.name.lower(), others))
    ]


def _unused_keys(cluster: Cluster, spec: JobSpec) -> str:
    """Returns the job file's keys that only other schedulers than this cluster's declare."""
    given = {f"resources.{key}" for key in spec.resources.scheduler_keys}
    given |= {f"environment.{key}" for key in spec.environment.scheduler_keys}
    return ", ".join(sorted(given.difference(SCHEDULERS[cluster.config.scheduler].job_keys)))
