"""Finds a job's log file or says why there is none, and checks whether other jobs wrote to it."""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from heapq import nsmallest

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import NotFound, PermissionDenied, SlurmtuiError
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_heterogeneous, is_task_group, parent_id_of
from slurmtui.model.job_report import explain
from slurmtui.model.log_file import (
    CLOCK_SLACK,
    END_SLACK,
    NOWHERE,
    LogFile,
    ids_in_file_names,
    is_named_for,
    is_written_after,
    named_for,
)
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.local import LocalFiles
from slurmtui.schedulers.capabilities import RelaysLogs, RenamesJobs
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.lookup import take_snapshot
from slurmtui.services.local import THIS_MACHINE
from slurmtui.services.outputs import pulled_copy

_SEARCH_DEPTH = 3
_MOST_CHOICES = 30
_FAILED_AT_ONCE = 10

_LEAST_WINDOW = 3600
_MOST_LOCATED = 10

Entries = Mapping[str, FileEntry | None]
"""Files by path, with None for one that does not exist."""


class NoLogFolder(NotFound):
    """The log's folder does not exist, which made the job fail."""


class NoOutputYet(NotFound):
    """The job is active, and its log does not exist yet."""


class LocatedLog(Struct, frozen=True):
    """The file that is taken to be a job's log. `guess` gives the reason if that is not certain."""

    path: str
    guess: str | None = None
    others: Sequence[str] = ()
    """Other files that are just as likely to be the log."""
    changed_since: bool = False
    """Whether it was written to after the job had ended, so perhaps by another job."""
    is_older: bool = False
    """Whether it was last written to before the job started."""
    is_relayed: bool = False
    """Whether the scheduler relays it. Its path is then on no machine, and of no use to the user."""
    is_pulled: bool = False
    """Whether it is the pulled copy of a file that was cleaned up. Its path is then on this machine."""

    def files(self, cluster: Cluster) -> Files:
        """Returns the files through which to read it."""
        return LocalFiles(THIS_MACHINE) if self.is_pulled else cluster.files


async def locate(
    cluster: Cluster, job: Job, *, stderr: bool = False, search: bool = True, known: Entries | None = None
) -> LocatedLog:
    """Returns the job's log, or raises NotFound with the reason. An active job's log may not exist yet.

    `known` is what `look_ahead` has just found, which is not asked for again.
    """
    relayed = isinstance(cluster.scheduler, RelaysLogs)
    if not relayed and not await _has_earlier_log(cluster, job, stderr=stderr):
        _require_started(job)
    picked = await cluster.store.picked_log(job, stderr=stderr)
    if relayed and not picked:
        return await _relayed_log(cluster, job)
    named = [LogFile(picked)] if picked else await cluster.scheduler.locate_log(job, stderr=stderr)
    if not named:
        raise NotFound(f"{job.ref} has no log file", hint="An interactive job writes to its terminal.")
    # %N is the node's host name, which need not be the name that the scheduler gives.
    is_sure = bool(picked) or "%N" not in f"{job.stdout_pattern} {job.stderr_pattern}"
    is_named = not picked and _path_has_job_name(job, named)
    needs_no_stat = job.state in (State.RUNNING, State.SUSPENDED) and is_sure and not is_named
    found = [LocatedLog(named[0].path)] if needs_no_stat else await _existing(cluster, job, named, known)
    if is_named and all(log.is_older for log in found):
        found = await _before_rename(cluster, job, stderr=stderr) or found
    best, *others = found or await _search_or_raise(cluster, job, named, stderr=stderr, search=search)
    if best.path == NOWHERE:
        raise NotFound(f"The output of {job.ref} is sent to {_describe(best)}")
    alternatives = [log.path for log in others if log.guess == best.guess]
    return replace(best, others=alternatives, is_older=False)


async def likely_paths(cluster: Cluster, job: Job, *, stderr: bool) -> list[str]:
    """Returns the paths that `locate` would try first for a job that has started."""
    if isinstance(cluster.scheduler, RelaysLogs) or job.start is None or is_task_group(job.id):
        return []
    return [file.path for file in (await cluster.scheduler.locate_log(job, stderr=stderr))[:_MOST_CHOICES]]


async def look_ahead(cluster: Cluster, paths: Sequence[str]) -> Entries:
    """Returns the entries of many paths from one request. After a failure, each is left to report its own."""
    with suppress(SlurmtuiError):
        found = await cluster.files.stat_many(list(dict.fromkeys(paths)))
        return {path: found.get(path) for path in paths}
    return {}


async def pulled(cluster: Cluster, job: Job, path: str, guess: str | None = None) -> LocatedLog | None:
    """Returns the pulled copy of a job's file, if that has been cleaned up from the cluster."""
    copy = await pulled_copy(cluster, job, path)
    return LocatedLog(str(copy), guess, is_pulled=True) if copy else None


async def choices(cluster: Cluster, job: Job, *, stderr: bool = False) -> list[LocatedLog]:
    """Returns every file that may be the log, for the user to pick from."""
    if not job.was_requeued:
        _require_started(job)
    found = await _existing(cluster, job, await cluster.scheduler.locate_log(job, stderr=stderr))
    found += await _search_workdir(cluster, job, stderr=stderr, thorough=True)
    first_by_path = {log.path: log for log in reversed(found) if log.path != NOWHERE}
    return [log for log in found if first_by_path.get(log.path) is log]


async def pick(cluster: Cluster, job: Job, path: str, *, stderr: bool = False) -> LocatedLog:
    """Remembers that this file is the log. A relative path starts at the working directory."""
    path = cluster.host.account.absolute(path, job.workdir)
    await cluster.files.read(path, 0, 0)
    await cluster.store.pick_log(job, path, stderr=stderr)
    return LocatedLog(path)


def no_output_yet(job: Job, path: str) -> NotFound:
    return NoOutputYet(f"{job.ref} has no output yet", f"Waiting for {path}")


async def _search_or_raise(
    cluster: Cluster, job: Job, named: Sequence[LogFile], *, stderr: bool, search: bool
) -> list[LocatedLog]:
    """Searches for a log that is at none of the `named` paths. Raises NotFound if there is none."""
    if copy := await pulled(cluster, job, named[0].path, named[0].guess):
        return [copy]
    folder = posixpath.dirname(named[0].path)
    folder_is_missing = await _is_missing(cluster, folder)
    if folder_is_missing and job.state is State.FAILED and (job.elapsed or 0) < _FAILED_AT_ONCE:
        raise NoLogFolder(
            f"The log's folder does not exist, which is why {job.ref} failed",
            _describe(LogFile(folder, named[0].guess)),
            "Create the folder, and submit the job again.",
        )
    if search and (found := await _search_workdir(cluster, job, stderr=stderr, thorough=False)):
        return found
    if job.active:
        raise no_output_yet(job, named[0].path)
    raise NotFound(
        f"The log of {job.ref} was not found",
        "\n".join(f"Looked for {_describe(file)}" for file in named[:3]),
        "Its folder is gone too." if folder_is_missing else "It may have been moved or removed.",
    )


async def _relayed_log(cluster: Cluster, job: Job) -> LocatedLog:
    """Returns the log that the scheduler relays.

    It belongs to this job alone, so a job that waits to run again shows its earlier runs.
    """
    (log,) = await cluster.scheduler.locate_log(job)
    if not is_task_group(job.id) and not await _is_missing(cluster, log.path):
        return LocatedLog(log.path, is_relayed=True)
    _require_started(job)
    if job.active:
        raise NoOutputYet(f"{job.ref} has no output yet")
    raise NotFound(
        f"The log of {job.ref} is gone",
        "Its container never ran, or was removed before the log was read on this machine.",
    )


async def _has_earlier_log(cluster: Cluster, job: Job, *, stderr: bool) -> bool:
    """Whether the job has not started since it was requeued, and its log from before is there."""
    if job.start is not None or not job.was_requeued or is_task_group(job.id):
        return False
    files = await cluster.scheduler.locate_log(job, stderr=stderr)
    return bool(
        await _existing(cluster, job, files)
        or await _search_workdir(cluster, job, stderr=stderr, thorough=False)
    )


def _require_started(job: Job) -> None:
    # Whatever has the log's name now is left over from another job.
    if job.state is State.PENDING:
        why = explain(job)
        what = "waits to start again" if job.was_requeued else "has not started yet"
        raise NotFound(f"{job.ref} {what}" + (f": {why}" if why else ""))
    if is_task_group(job.id) and job.state is State.UNKNOWN:
        raise NotFound(
            f"There is no record of {job.ref}, so its log is not known",
            hint="Look in its folder with `slurmtui ls`.",
        )
    if is_task_group(job.id) or (job.start is None and job.state is State.CANCELLED):
        raise NotFound(f"{job.ref} never started, so it has no log")


def _describe(file: LogFile | LocatedLog) -> str:
    return f"{file.path} (a guess: {file.guess})" if file.guess else file.path


async def _existing(
    cluster: Cluster, job: Job, files: Sequence[LogFile], known: Entries | None = None
) -> list[LocatedLog]:
    async def check(file: LogFile) -> LocatedLog | None:
        if file.path == NOWHERE:
            return LocatedLog(file.path, file.guess)
        try:
            entry = known[file.path] if known and file.path in known else await cluster.files.stat(file.path)
        except NotFound:
            return None
        except PermissionDenied:
            # Reading it will say so.
            return LocatedLog(file.path, file.guess)
        if entry is None:
            return None
        older_than_the_job = entry.modified < (job.start or 0) - CLOCK_SLACK
        if file.guess and (entry.kind is not FileKind.FILE or older_than_the_job):
            return None
        changed_since = is_written_after(job, file.path, entry.modified)
        return LocatedLog(file.path, file.guess, changed_since=changed_since, is_older=older_than_the_job)

    results = await asyncio.gather(*map(check, files[:_MOST_CHOICES]), return_exceptions=True)
    if failure := next((result for result in results if isinstance(result, BaseException)), None):
        raise failure
    return [result for result in results if isinstance(result, LocatedLog)]


def _path_has_job_name(job: Job, files: Sequence[LogFile]) -> bool:
    if job.stdout_pattern:
        return "%x" in f"{job.stdout_pattern} {job.stderr_pattern}"
    return not job.active and any(job.name in file.path for file in files)


async def _before_rename(cluster: Cluster, job: Job, *, stderr: bool) -> list[LocatedLog]:
    """Returns the logs under the job's first name, as a log keeps the name that its job had at the start."""
    if not isinstance(cluster.scheduler, RenamesJobs):
        return []
    _, part = await cluster.runs.run_of(job) or (None, None)
    sent = await cluster.runs.store.submission(part.tag) if part else None
    if not (name := await cluster.scheduler.first_name(job, sent)) or name == job.name:
        return []
    files = await cluster.scheduler.locate_log(
        replace(job, name=name, stdout=None, stderr=None), stderr=stderr
    )
    return await _existing(
        cluster, job, [LogFile(file.path, f"it was submitted as {name}") for file in files]
    )


async def _is_missing(cluster: Cluster, path: str) -> bool:
    try:
        await cluster.files.stat(path)
    except (NotFound, PermissionDenied) as error:
        return isinstance(error, NotFound)
    return False


async def _search_workdir(cluster: Cluster, job: Job, *, stderr: bool, thorough: bool) -> list[LocatedLog]:
    if not job.workdir:
        return []
    entries: list[FileEntry] = []
    names: list[str] = []
    # Level by level, so that a huge folder deep down cannot use up the time of those near the top.
    for depth in range(1, _SEARCH_DEPTH + 1):
        entries += await cluster.files.find_named(job.workdir, ids_in_file_names(job), depth)
        if (names := named_for(job, entries, stderr=stderr)) and not thorough:
            break
    guess = "its name has the job's id"
    return [LocatedLog(posixpath.join(job.workdir, name), guess) for name in names[:_MOST_CHOICES]]


class LogWriters:
    """Which of a cluster's jobs write to which log. One listing serves all that had ended before it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._since = self._listed_at = 0.0
        self._by_log: dict[str | None, list[Job]] = {}
        self._without_log: dict[str | None, list[Job]] = {}
        """The jobs whose log path is not known, by working directory."""
        self._located: dict[object, set[str]] = {}

    async def is_last(self, job: Job, path: str) -> bool:
        """Whether no other job has written to `path` since. Call it after reading, as one may start then."""
        modified = (await self._cluster.files.stat(path)).modified
        if is_written_after(job, path, modified):
            return False
        if is_named_for(job, path) and modified < (job.end or modified) + END_SLACK:
            return True
        # The file's time misses a job that followed at once, and more if the file server's clock is behind.
        await self._list(job)
        if any(_may_have_overwritten(other, job) for other in self._by_log.get(path, ())):
            return False
        unknown = (
            other for other in self._without_log.get(job.workdir, ()) if _may_have_overwritten(other, job)
        )
        for other in nsmallest(
            _MOST_LOCATED, unknown, key=lambda rival: abs((rival.start or 0) - (job.end or 0))
        ):
            if path in await self._logs_of(other):
                return False
        return True

    async def _list(self, job: Job) -> None:
        start = job.start or 0
        if self._since <= start and (job.end or start) + END_SLACK < self._listed_at:
            return
        # Twice as far back as is needed, since an older job is often asked about next.
        now = self._cluster.host.now()
        window = max(_LEAST_WINDOW, 2 * int(now - start) + CLOCK_SLACK)
        snapshot = await take_snapshot(self._cluster, window)
        if snapshot.error:
            raise snapshot.error
        self._since, self._listed_at = now - window, now
        self._by_log, self._without_log = defaultdict(list), defaultdict(list)
        for other in snapshot.jobs:
            if other.stdout:
                for log in {other.stdout, other.stderr}:
                    self._by_log[log].append(other)
            else:
                self._without_log[other.workdir].append(other)

    async def _logs_of(self, job: Job) -> set[str]:
        if job.key not in self._located:
            found = [await self._cluster.scheduler.locate_log(job, stderr=stderr) for stderr in (False, True)]
            self._located[job.key] = {log.path for logs in found for log in logs}
        return self._located[job.key]


def _may_have_overwritten(other: Job, job: Job) -> bool:
    """Whether `other` has run, and is not known to have ended before `job` began."""
    is_same = other.id == job.id or (
        is_heterogeneous(job.id) and parent_id_of(other.id) == parent_id_of(job.id)
    )
    if is_same or other.start is None or other.state is State.PENDING:
        return False
    if other.end is None or job.start is None or other.end > job.start:
        return True
    # Times are whole seconds, so two that ran within the same one have no order.
    return other.start == job.end
