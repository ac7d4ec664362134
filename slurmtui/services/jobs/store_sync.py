"""Between the store and the services: what is written of a reply, and what the store adds to one."""

from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group, parent_id_of
from slurmtui.model.merge import only_stored, without_doubles
from slurmtui.services.cluster import Cluster
from slurmtui.store.job_cache import ClusterStore


class QueueWriter:
    """Writes only what differs from the listing before."""

    def __init__(self, memory: ClusterStore) -> None:
        self._memory = memory
        self._written: dict[str, Job] = {}
        self._generation = memory.database.generation

    async def write(self, jobs: Sequence[Job], at: float, clock_ahead: float | None) -> None:
        generation = self._memory.database.generation
        before = self._written if generation == self._generation else {}
        self._written, self._generation = {}, generation
        written: dict[str, Job] = {}
        active: list[str] = []
        changed = len(before) != len(jobs) or not before
        async for batch in in_batches(jobs):
            if news := [job for job in batch if _is_news(job, before.get(job.id))]:
                changed = True
                if await self._memory.save(news, at) is None:
                    return
            written.update((job.id, job) for job in batch)
            active += (job.id for job in batch if job.active)
        await self._memory.end_poll(active, at, clock_ahead or 0, changed=changed)
        self._written = written


def _is_news(job: Job, before: Job | None) -> bool:
    return before is None or replace(before, elapsed=job.elapsed, cpu_time=job.cpu_time) != job


async def with_remembered(
    cluster: Cluster, job_ids: Sequence[str], described: Sequence[Job], seen_at: float
) -> list[Job]:
    """Stores what the scheduler said of these ids, and adds the logs and the records that it has lost."""
    # Anyone's job can be asked for by its id, and what is stored is listed as the person's own.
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
    jobs += await cluster.runs.with_runs(await _forgotten(cluster.store, job_ids, jobs), may_ask=False)
    return [await _with_log_paths(cluster, job) for job in without_doubles(jobs)]


def _shares_a_record(job: Job) -> bool:
    """Whether it stands for waiting tasks that have no record of their own, even if listed one by one."""
    has_no_number = bool(job.array_id) and job.raw_id == job.array_id and not job.restarts
    return job.active if is_task_group(job.id) else job.state is State.PENDING and has_no_number


async def remembered_ends(cluster: Cluster, job_ids: Sequence[str]) -> list[Job]:
    """Nothing unless each is one job that is known to have ended. An array may have tasks never seen."""
    found = {job.id: job for job in await _forgotten(cluster.store, job_ids, []) if job.has_ended}
    if not found.keys() >= set(job_ids):
        return []
    return [await _with_log_paths(cluster, found[job_id]) for job_id in dict.fromkeys(job_ids)]


async def _forgotten(memory: ClusterStore, job_ids: Sequence[str], described: Sequence[Job]) -> list[Job]:
    described_ids = {job.id for job in described}
    families = {
        parent_id_of(job_id) for job_id in job_ids if job_id not in described_ids and job_id.isascii()
    }
    return only_stored(await memory.families(families), described) if families else []


async def _with_log_paths(cluster: Cluster, job: Job) -> Job:
    if job.stdout or not (job.stdout_pattern and job.start and job.raw_id and job.workdir):
        return job
    output, errors = [await cluster.scheduler.locate_log(job, stderr=each) for each in (False, True)]
    if not output or not errors or output[0].guess:
        return job
    return replace(job, stdout=output[0].path, stderr=errors[0].path)


async def remembered_references(clusters: Sequence[Cluster], beginning: str) -> dict[str, str]:
    """The latest jobs whose `cluster:id` begins so, with their names. Tasks only after their array."""
    found: dict[str, str] = {}
    for cluster in clusters:
        async for page in cluster.store.load(0):
            for job in page.jobs:
                family = f"{cluster.name}:{parent_id_of(job.id)}"
                is_task_meant = len(beginning) > len(family) and not is_task_group(job.id)
                if (reference := job.ref if is_task_meant else family).startswith(beginning):
                    found.setdefault(reference, job.name)
            break
    return found
