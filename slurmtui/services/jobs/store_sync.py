"""Writes the scheduler's replies to the store, and adds what only the store knows to them."""

from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, parent_id_of
from slurmtui.model.merge import only_stored, without_duplicates
from slurmtui.services.cluster import Cluster
from slurmtui.store.cluster_store import ClusterStore


class QueueWriter:
    """Stores queue listings. It writes only what differs from the listing before."""

    def __init__(self, store: ClusterStore) -> None:
        self._store = store
        self._written: dict[str, Job] = {}
        self._generation = store.database.generation

    async def write(self, jobs: Sequence[Job], at: float, clock_ahead: float | None) -> None:
        generation = self._store.database.generation
        before = self._written if generation == self._generation else {}
        self._written, self._generation = {}, generation
        written: dict[str, Job] = {}
        active: list[str] = []
        changed = len(before) != len(jobs) or not before
        async for batch in in_batches(jobs):
            if updates := [job for job in batch if _has_changed(job, before.get(job.id))]:
                changed = True
                if await self._store.save(updates, at) is None:
                    return
            written.update((job.id, job) for job in batch)
            active += (job.id for job in batch if job.active)
        await self._store.end_poll(active, at, clock_ahead or 0, changed=changed)
        self._written = written


def _has_changed(job: Job, before: Job | None) -> bool:
    return before is None or replace(before, elapsed=job.elapsed, cpu_time=job.cpu_time) != job


async def merge_with_store(
    cluster: Cluster, job_ids: Sequence[str], described: Sequence[Job], seen_at: float
) -> list[Job]:
    """Stores what the scheduler said of these ids, and adds the logs and the records that it has lost."""
    # Anyone's job can be asked for by its id, and what is stored is listed as the user's own.
    owners = (None, cluster.host.account.user)
    own = [job for job in described if job.user in owners]
    jobs = [job for job in described if job.user not in owners]
    # Only a whole listing can tell which ids of waiting tasks are out of date, so only that stores them.
    waiting = [job for job in own if _shares_a_record(job)]
    async for batch in in_batches(waiting):
        await cluster.store.save_patterns(batch)
    async for batch in in_batches([job for job in own if not _shares_a_record(job)]):
        jobs += await cluster.store.save(batch, seen_at) or batch
    jobs += waiting
    jobs += await cluster.runs.with_runs(await _only_in_store(cluster.store, job_ids, jobs), may_ask=False)
    return [await _with_log_paths(cluster, job) for job in without_duplicates(jobs)]


def _shares_a_record(job: Job) -> bool:
    """Whether it stands for waiting tasks that have no record of their own, even if listed one by one."""
    has_no_number = bool(job.array_id) and job.raw_id == job.array_id and not job.restarts
    return job.active if is_task_group(job.id) else job.state is State.PENDING and has_no_number


async def stored_ends(cluster: Cluster, job_ids: Sequence[str]) -> list[Job]:
    """Returns the stored jobs, or nothing unless each id is one job that is known to have ended.

    Arrays are left out, as one may have tasks that were never seen.
    """
    found = {job.id: job for job in await _only_in_store(cluster.store, job_ids, []) if job.has_ended}
    if not found.keys() >= set(job_ids):
        return []
    return [await _with_log_paths(cluster, found[job_id]) for job_id in dict.fromkeys(job_ids)]


async def _only_in_store(store: ClusterStore, job_ids: Sequence[str], described: Sequence[Job]) -> list[Job]:
    described_ids = {job.id for job in described}
    parent_ids = {
        parent_id_of(job_id) for job_id in job_ids if job_id not in described_ids and job_id.isascii()
    }
    return only_stored(await store.load_by_parent(parent_ids), described) if parent_ids else []


async def _with_log_paths(cluster: Cluster, job: Job) -> Job:
    if job.stdout or not (job.stdout_pattern and job.start and job.raw_id and job.workdir):
        return job
    output, errors = [await cluster.scheduler.locate_log(job, stderr=stderr) for stderr in (False, True)]
    if not output or not errors or output[0].guess:
        return job
    return replace(job, stdout=output[0].path, stderr=errors[0].path)


async def stored_references(clusters: Sequence[Cluster], prefix: str) -> dict[str, str]:
    """Returns the names of the latest stored jobs whose `cluster:id` starts with `prefix`, by that reference.

    An array's tasks are offered only once the prefix goes past its id.
    """
    found: dict[str, str] = {}
    for cluster in clusters:
        async for page in cluster.store.load(0):
            for job in page.jobs:
                parent_ref = f"{cluster.name}:{parent_id_of(job.id)}"
                is_task_meant = len(prefix) > len(parent_ref) and not is_task_group(job.id)
                if (reference := job.ref if is_task_meant else parent_ref).startswith(prefix):
                    found.setdefault(reference, job.name)
            break
    return found
