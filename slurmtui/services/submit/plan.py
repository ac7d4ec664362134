"""Plans a submit and estimates its start: reads and checks all that it needs, and changes nothing."""

import asyncio
import hashlib
import posixpath
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from slurmtui.base.text import closest, counted
from slurmtui.base.units import format_duration
from slurmtui.config.paths import local_path
from slurmtui.errors import (
    ActionFailed,
    NotFound,
    NoWorkdir,
    SlurmtuiError,
    UsageError,
    WrongOption,
    WrongWorkdir,
)
from slurmtui.model.files import FileKind
from slurmtui.model.job import Job
from slurmtui.model.job_id import index_ranges
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.run import FormValues, Part, Run, Source
from slurmtui.model.spec import MAX_ARRAY_TASKS, JobSpec, Script, file_safe, names_in
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Submission, normalize_script
from slurmtui.model.sweep import ArrayLimits, TaskRange, split_tasks
from slurmtui.remote.files.access import Files
from slurmtui.schedulers.capabilities import (
    Estimates,
    HasCapacity,
    LimitsIndexes,
    NativeFile,
    Requeues,
    ResolvesRequests,
)
from slurmtui.schedulers.registry import SCHEDULERS, native_format
from slurmtui.schedulers.sbatch.request import EffectiveRequest
from slurmtui.services.cluster import Cluster

_RUNS = "slurmtui-runs"
RUNS_FOLDER = f"~/{_RUNS}"
_MOST_ARRAYS = 1000
_INPUT_OPTIONS = ("--export", "--wrap", "-v")

_COUNTS_AS_NOW = 30


class RerunSource(Struct, frozen=True, kw_only=True):
    """The job that a rerun repeats, and what the rerun takes over from it."""

    cluster: Cluster
    submission: Submission
    """The rerun as it was proposed, before any edit."""
    original: Submission
    """The attempt that it repeats, as that was submitted."""
    job: Job
    run: Run | None
    part: Part | None
    whole: bool
    """Whether the proposed rerun was of all the job's tasks."""
    others: "tuple[RerunSource, ...]" = ()
    """The other jobs of its run that are rerun in the same submit, unless it is edited."""
    source: Source = Source()
    uploads: bool = False
    """Whether it gets a new snapshot of `source.code`, beside the folder in `submission`."""

    @property
    def place(self) -> str:
        if self.uploads:
            return "a new snapshot, without the files that earlier attempts wrote"
        return self.submission.place

    def request(self) -> "PlanRequest":
        """Returns the request for the rerun as it was proposed."""
        return PlanRequest(
            spec=self.with_code(JobSpec(code=self.source.code if self.uploads else None)), origin=self
        )

    def with_code(self, spec: JobSpec) -> JobSpec:
        """Returns the spec with the files that the job was sent besides those of its `code`."""
        if not spec.code:
            return spec
        include = self.source.include if spec.code == self.source.code else ()
        return replace(spec, include=include, input_files=self.source.input_files)

    @property
    def pull(self) -> tuple[str, ...]:
        return self.run.results.pull if self.run and self.run.results else ()

    def is_another_attempt(self, cluster: Cluster, sent: Submission, has_new_code: bool) -> bool:
        """Whether it does the same work again. Other inputs, or a folder picked by hand, make a new run."""
        if cluster is not self.cluster or (sent.workdir != self.submission.workdir and not has_new_code):
            return False
        is_an_array = bool(self._tasks(sent)) == bool(self._tasks(self.original) or self.job.array_id)
        return is_an_array and _inputs(sent) == _inputs(self.original)

    def joins_the_others(self, sent: Submission) -> bool:
        """Whether the results go where the last attempt's did. Other tasks' would replace good ones."""
        return not self.whole and self._tasks(sent) == self._tasks(self.submission)

    def _tasks(self, submission: Submission) -> str:
        return (self.cluster.scheduler.requested_resources(submission).array or "").partition("%")[0]


def _inputs(submission: Submission) -> tuple[tuple[str, ...], set[str]]:
    """Returns the script's arguments, and the variables that options such as `--export=LR=3` set."""
    words = submission.native_options
    pairs = zip(("", *words), words, strict=False)
    return submission.arguments, {
        word.partition("=")[2] if word.startswith("--") else word
        for before, word in pairs
        if before in _INPUT_OPTIONS or (word.partition("=")[0] in _INPUT_OPTIONS and "=" in word)
    }


class MissingWorkdir(NoWorkdir):
    """The working directory that was asked for does not exist, and could be created."""

    def __init__(self, cluster: Cluster, path: str, error: NotFound) -> None:
        super().__init__(error.title, error.detail, "Create the working directory first, or choose another.")
        self.cluster = cluster
        self.path = path


def new_tag() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class PlanRequest(Struct, frozen=True, kw_only=True):
    """What to submit, and which jobs it waits for."""

    spec: JobSpec = JobSpec()
    job_file: str | None = None
    """The local path of the job file that `spec` was read from."""
    native_options: tuple[str, ...] = ()
    after: Sequence[Job] = ()
    after_any_end: bool = False
    """Whether it starts however the `after` jobs end. Otherwise they must succeed."""
    tag: str = field(default_factory=new_tag)
    """The submit's unique tag. Sent again with the same tag, it makes no further jobs."""
    origin: RerunSource | None = None
    """The job to rerun, if any. With no script in `spec`, it is submitted as it was proposed."""
    form: FormValues | None = None
    """How the submit form offers it again."""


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


async def spec_from_file(file: str, *, on_cluster: bool = False) -> JobSpec:
    from slurmtui.config.job_file import is_job_file, load_job_file

    if not is_job_file(file):
        return JobSpec(script=Script(file if on_cluster else str(local_path(file)), on_cluster))
    if on_cluster:
        raise UsageError("A job file must be on this machine", hint="Download it, and submit it from here.")
    await asyncio.to_thread(read_local, local_path(file))
    return await asyncio.to_thread(load_job_file, local_path(file), SCHEDULERS)


async def spec_from_table(path: Path, table: dict[str, Any]) -> JobSpec:
    """Returns the job that a table made in code describes, as if it were the job file at `path`."""
    from slurmtui.config.job_file import parse_job

    return await asyncio.to_thread(parse_job, path, table, SCHEDULERS)


def checked_script(content: bytes, name: str) -> bytes:
    """Returns a user's file as it is submitted. It must be a script, or in some scheduler's own format."""
    return normalize_script(content, name, may_be_native=native_format(name) is not None)


async def _plan_rerun(request: PlanRequest, origin: RerunSource) -> SubmitPlan:
    parts: list[PlannedPart] = []
    warnings: list[str] = []
    snapshots: dict[Cluster, str] = {}
    for number, source in enumerate((origin, *origin.others)):
        again = replace(source.submission, tag=f"{request.tag}-{number:04}")
        if request.spec.code:
            own = replace(request, spec=replace(request.spec, workdir=again.workdir), origin=source)
            workdir = await _workdir(source.cluster, own, again.file_name, "")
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
        writer = await (_job_files(cluster, path) or cluster.files).writer()
        if refusal := (await writer.make_folders(path, {"": 0o777})).get(""):
            raise ActionFailed(f"Cannot create {path} on {cluster.name}", refusal, "Choose another folder.")


async def source_of(request: PlanRequest) -> Source:
    """Returns where the request's script, code and job file are read from."""
    spec, job_file = request.spec, request.job_file or ""
    script = spec.script if spec.script and spec.script.content is None else Script("")
    return Source(
        script=script.path,
        script_on_cluster=script.on_cluster,
        code=spec.code or "",
        snapshot=request.tag if spec.code else "",
        include=spec.include,
        input_files=spec.input_files if spec.code else (),
        job_file=job_file,
        job_file_digest=job_file and await asyncio.to_thread(file_digest, job_file),
    )


def file_digest(path: str) -> str:
    """Returns the SHA-256 of a local file, or "" if there is no such file to read."""
    with suppress(OSError):
        if Path(path).is_file():
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


async def check_script(spec: JobSpec) -> None:
    if spec.script and not spec.script.on_cluster and spec.script.content is None:
        checked_script(await asyncio.to_thread(read_local, Path(spec.script.path)), spec.script.path)


def refuse_if_cleaned_up(part: Part | None) -> None:
    if part and part.cleaned_up:
        raise NoWorkdir(
            f"The code of {part.ref} has been cleaned up from {part.workdir}",
            hint="Submit its job file again.",
        )


async def checked_folder(cluster: Cluster, folder: str) -> str:
    """Returns the absolute path of a working directory, and raises if it is missing.

    Slurm would accept a folder that is not there, and run the job in /tmp.
    """
    path = _absolute(cluster, folder)
    if (files := _job_files(cluster, path)) is None:
        return path
    try:
        entry = await files.stat(path)
    except NotFound as error:
        raise MissingWorkdir(cluster, path, error) from None
    if entry.kind is not FileKind.FOLDER:
        raise WrongWorkdir(
            f"{path} on {cluster.name} is not a folder", hint="Choose another working directory."
        )
    return path


def _absolute(cluster: Cluster, folder: str) -> str:
    if not cluster.containers:
        return cluster.absolute(folder)
    usual = cluster.containers.usual_folder
    if folder.startswith("~") or (folder and not usual and not folder.startswith("/")):
        raise WrongWorkdir(
            f"{folder} is not a path in a container",
            hint="Give an absolute path, such as /data/run.",
        )
    return posixpath.normpath(posixpath.join(usual or "", folder)) if folder or usual else ""


def _job_files(cluster: Cluster, folder: str) -> Files | None:
    """Returns the files through which the folder can be seen, or None if only the job will see it."""
    if not cluster.path_map:
        return cluster.host_files
    return cluster.files if folder and cluster.path_map.reaches(folder) else None


async def _workdir(cluster: Cluster, request: PlanRequest, file_name: str, usual_folder: str) -> str:
    spec, path_map = request.spec, cluster.path_map
    if spec.code:
        name = file_safe(f"{spec.name or Path(file_name).stem}-{cluster.name}")
        runs = posixpath.join(cluster.start_folder, _RUNS) if path_map else RUNS_FOLDER
        parent, origin = _absolute(cluster, spec.workdir or runs), request.origin
        if origin and origin.source.code and parent == origin.submission.workdir:
            # Beside the snapshot that it takes the place of, and never in it.
            parent = posixpath.dirname(parent)
        workdir = posixpath.join(parent, f"{name}-{request.tag}")
    elif path_map and not spec.workdir:
        # Unchecked, as that would cost a login to the files host.
        workdir = _absolute(cluster, "")
    else:
        workdir = await checked_folder(cluster, spec.workdir or usual_folder)
    if path_map and (spec.code or spec.pull):
        path_map.stored_at(workdir or "/")
    if not spec.code and (files := _job_files(cluster, workdir)):
        for name in dict.fromkeys((*spec.input_files[:1], *spec.input_files[-1:])):
            try:
                await files.stat(posixpath.join(workdir, name))
            except NotFound as error:
                error.hint = "The sweep needs it. Add [code] to upload it, or run in a folder that has it."
                raise
    return workdir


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


def in_snapshot(cluster: Cluster, submission: Submission) -> tuple[Submission, str]:
    """Returns the submission with an option such as --chdir overruled if it leads out, and the warning."""
    scheduler, snapshot = cluster.scheduler, submission.workdir
    name, folder = scheduler.folder_option(submission) or ("", ".")
    path = PurePosixPath(posixpath.normpath(posixpath.join(snapshot, folder)))
    if not name or (path.is_relative_to(snapshot) and not folder.startswith(("~", "$"))):
        return submission, ""
    warning = f"{name} {folder} is not used, as the job runs in the snapshot of its code"
    return scheduler.with_options(submission, (name, snapshot)), warning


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
    workdir = "" if is_native and not spec.pull else await _workdir(cluster, request, file_name, usual_folder)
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
                f"max_restarts needs Slurm, which {cluster.name} does not use",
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


def read_local(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file", hint="Give a batch script or a job file.")
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except FileNotFoundError:
        hint = "Check the path, or say that the script is on the cluster (--remote)."
        raise NotFound(f"{path} does not exist on this machine", hint=hint) from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", hint="Give a batch script.") from None


class Estimate(Struct, frozen=True):
    """In how many seconds a job would start on a cluster, or why it would not."""

    cluster: str
    seconds: int | None
    why_not: str = ""

    @property
    def summary(self) -> str:
        if self.seconds is None:
            return self.why_not
        return "now" if self.seconds <= _COUNTS_AS_NOW else f"in about {format_duration(self.seconds)}"


async def rank(clusters: Sequence[Cluster], request: PlanRequest, *, connect: bool = True) -> list[Estimate]:
    """Asks each cluster that can estimate when the job would start. Soonest first, refusals last."""
    able = [(cluster, cluster.scheduler) for cluster in clusters if isinstance(cluster.scheduler, Estimates)]
    if not able:
        raise UsageError("None of these clusters can tell when a job would start")
    estimates = await asyncio.gather(*(_estimate(*pair, request, connect) for pair in able))
    return sorted(
        estimates, key=lambda estimate: (estimate.seconds is None, max(estimate.seconds or 0, _COUNTS_AS_NOW))
    )


async def _estimate(cluster: Cluster, estimates: Estimates, request: PlanRequest, connect: bool) -> Estimate:
    try:
        submission = (await plan([cluster], request, connect=connect)).parts[0].submission
        # The scheduler's estimate would accept a time limit that is over the partition's.
        cluster_limits = await cluster.scheduler.cluster_limits()
        if excesses := cluster_limits.excesses(cluster.scheduler.requested_resources(submission)):
            return Estimate(cluster.name, None, "; ".join(excesses.values()))
        if request.spec.code:
            submission = replace(submission, workdir=cluster.host.account.home)
        return Estimate(cluster.name, await estimates.estimate(submission))
    except SlurmtuiError as error:
        return Estimate(cluster.name, None, error.title)
