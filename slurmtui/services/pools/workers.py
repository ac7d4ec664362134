"""A pool's workers on the scheduler, and the commands that its pool file gives."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.base.units import format_span
from slurmtui.errors import (
    ActionFailed,
    ConnectionLost,
    NotFound,
    NoWorkdir,
    SlurmtuiError,
    TimedOut,
    Unreachable,
    UsageError,
    WrongWorkdir,
)
from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.merge import outcome_unknown
from slurmtui.model.pool import CommandLocation, Pool
from slurmtui.model.spec import Resources
from slurmtui.model.submission import Submission
from slurmtui.remote.command import Command, script
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.capabilities import CancelsPending
from slurmtui.schedulers.relay import ASK_TO_EXIT, read_answer, refusal_in, with_relay
from slurmtui.schedulers.submit_once import is_refusal
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import locate
from slurmtui.services.pools.lease import Lease
from slurmtui.services.submit.plan import plan
from slurmtui.services.submit.request import PlanRequest, new_tag
from slurmtui.services.submit.workdir import checked_folder
from slurmtui.store.pools import PoolStore

_MAX_OUTPUT = 4096
_COUNTS = re.compile(r"\s*[0-9]{1,15}(\s+[0-9]{1,15})*\s*")

_RESIGNAL_AFTER = 30


class PoolCommands:
    """Runs the pool file's own commands: `backlog` and `drain`."""

    def __init__(self, pool: Pool, cluster: Cluster, this_machine: Cluster) -> None:
        self._pool = pool
        self._clusters = {"cluster": cluster, "here": this_machine}

    async def backlog(self, workdir: str) -> int:
        pool = self._pool
        output = await self._run("backlog", pool.backlog, pool.backlog_on, workdir, {})
        if len(output) > _MAX_OUTPUT or not _COUNTS.fullmatch(output):
            printed = repr(output.strip()[:80]) if output.strip() else "nothing"
            raise ActionFailed(
                "The backlog command printed no count",
                f"It printed {printed}.",
                "Make it print only whole numbers, such as 12.",
            )
        return sum(map(int, output.split()))

    async def drain(self, worker: Job, workdir: str) -> None:
        """Runs the drain command for a worker. Raises ActionFailed only if it is known to have failed."""
        variables = {"SLURMTUI_JOB_ID": worker.id, "SLURMTUI_NODES": worker.node_list or ""}
        await self._run("drain", self._pool.drain or "", self._pool.drain_on, workdir, variables)

    async def _run(
        self, key: str, text: str, on: CommandLocation, workdir: str, variables: Mapping[str, str]
    ) -> str:
        pool, runs_on, output = self._pool, self._clusters[on], bytearray()
        command = Command(
            script(key, text),
            cwd=workdir if on == "cluster" else pool.folder,
            env={"SLURMTUI_POOL": pool.name, **variables},
            timeout=pool.timeout + 5,
        )

        async def collect(data: bytes) -> None:
            output.extend(data[: _MAX_OUTPUT * 4 + 4 - len(output)])

        await runs_on.connect()
        try:
            # The host's own timeout counts only silence.
            result = await asyncio.wait_for(
                runs_on.writable_host.stream(command, collect, Lane.ACTION), pool.timeout
            )
        except TimeoutError:
            title = f"The {key} command did not end within {format_span(int(pool.timeout))}"
            raise TimedOut(title, hint="Fix it, or raise timeout in the pool file.") from None
        if result.status:
            last_lines = "\n".join(result.stderr_text[-1000:].splitlines()[-3:])
            where = f"{command.cwd} on {runs_on.name}"
            title = f"The {key} command exited with code {result.status}"
            raise ActionFailed(title, last_lines, f"Try it in {where}.")
        return decode(bytes(output))


def check_cluster_supports(cluster: Cluster, pool: Pool) -> None:
    """Raises if the cluster is read-only, or cannot send the signal that the pool needs."""
    cluster.refuse_if_read_only()
    if pool.signal and Verb.SIGNAL not in cluster.scheduler.verbs:
        raise UsageError(
            f"{cluster.name} cannot signal a job, so its workers could never be asked to exit",
            hint="In the pool file, give a drain command in place of signal.",
        )


def _run_of(job: Job) -> str:
    """Returns the key of a worker's run. One that starts, or is requeued, has not been asked to leave."""
    return f"{job.id}@{'' if job.state is State.PENDING else job.start}"


class Workers:
    """A pool's worker jobs: finds them, adds one, and retires some."""

    def __init__(
        self,
        cluster: Cluster,
        pool: Pool,
        store: PoolStore,
        commands: PoolCommands,
        lease: Lease,
        report: Callable[[str], None],
    ) -> None:
        self.live: list[Job] = []
        self._cluster = cluster
        self._pool = pool
        self._store = store
        self._state = store.state
        self._commands = commands
        self._lease = lease
        self._report = report
        self._submission: Submission | None = None
        self._signalled_at: dict[str, float] = {}
        self._answered: set[str] = set()

    async def submission(self) -> Submission:
        """Returns the workers' submission. It is made once, so editing a script changes no running pool."""
        if self._submission is None:
            scheduler, pool = self._cluster.scheduler, self._pool
            planned = await plan([self._cluster], PlanRequest(spec=pool.worker))
            if planned.cost:
                raise UsageError(
                    f"A pool cannot run on {self._cluster.name}, where each job's cost must be confirmed",
                    hint="Submit the workers as a job array, which has a limit.",
                )
            # Whatever the job calls itself, since it is found by this name.
            made = scheduler.with_resources(planned.parts[0].submission, Resources(), pool.job_name)
            # Each runs beside others of the same name, which Kubernetes would otherwise want to replace.
            made = replace(made, is_rerun=True)
            if scheduler.requested_resources(made).array:
                raise UsageError("A pool's worker cannot be an array", hint="Remove that option.")
            for warning in planned.warnings:
                self._report(warning)
            if not isinstance(scheduler, CancelsPending):
                self._report(
                    f"{self._cluster.name} cannot cancel pending jobs only, "
                    "so a spare worker is left to start and then asked to exit"
                )
            if pool.signal:
                made = with_relay(made, pool.signal, pool.worker.command)
            self._submission = replace(made, path=None)
        return self._submission

    def asked_at(self, job: Job) -> float | None:
        """Returns when the worker was asked to leave, if it was."""
        return self._state.asked.get(_run_of(job))

    @property
    def staying(self) -> list[Job]:
        return [job for job in self.live if self.asked_at(job) is None]

    @property
    def leaving(self) -> list[Job]:
        return [job for job in self.live if self.asked_at(job) is not None]

    async def poll(self) -> list[tuple[Job, bool]]:
        """Updates `live`. Returns the workers that have newly ended, each with whether it was asked to."""
        state, jobs = self._state, await self._listed()
        jobs |= await self._look_up_missing(state.workers - jobs.keys())
        asked = {run.partition("@")[0] for run in state.asked}
        ended = [
            (job, job.id in asked) for job in jobs.values() if job.id in state.workers and not job.active
        ]
        self.live = [job for job in jobs.values() if job.active]
        runs = set(map(_run_of, self.live))
        state.workers = {job.id for job in self.live}
        state.asked = {run: when for run, when in state.asked.items() if run in runs}
        self._signalled_at = {run: when for run, when in self._signalled_at.items() if run in runs}
        self._answered &= runs
        return ended

    async def _listed(self) -> dict[str, Job]:
        """Returns the pool's workers in the queue, by id. Raises if one has been renamed."""
        state, name = self._state, self._pool.job_name
        listing = await self._cluster.scheduler.list_jobs()
        # Of a job in several parts, the first stands for all.
        jobs = {
            parent_id_of(job.id): replace(job, id=parent_id_of(job.id))
            for job in listing.jobs
            if job.id in (parent_id_of(job.id), f"{parent_id_of(job.id)}+0")
            and (job.name == name or (job.active and parent_id_of(job.id) in state.workers))
        }
        if renamed := [job for job in jobs.values() if job.name != name]:
            state.workers -= {job.id for job in renamed}
            self._store.save()
            raise UsageError(
                f"The worker {renamed[0].ref} is now named {renamed[0].name}, so the pool would lose count",
                hint=f"Make sure that nothing renames a job from {name}, and start the pool again.",
            )
        return jobs

    async def _look_up_missing(self, job_ids: set[str]) -> dict[str, Job]:
        """Returns the records of workers that ended and left the queue between two slow polls."""
        name, cluster = self._pool.job_name, self._cluster
        last_seen = {job.id: job for job in self.live}
        found = {
            job_id: outcome_unknown(
                last_seen.get(job_id) or Job(cluster=cluster.name, id=job_id, name=name, state=State.UNKNOWN)
            )
            for job_id in job_ids
        }
        try:
            described = (await cluster.scheduler.describe(*job_ids)).jobs if job_ids else []
        except ConnectionLost:
            raise
        except Unreachable:
            # The queue has answered, and a pool must not stand still for want of accounting.
            described = []
        return found | {job.id: job for job in described if job.id in job_ids and job.name == name}

    async def add(self) -> Job | None:
        """Submits a worker and returns it, or None if that only confirmed one that was already counted.

        While a submit's outcome is uncertain, the next uses the same tag, so that the two make one job.
        """
        state, submission = self._state, await self.submission()
        state.tag = state.tag or new_tag()
        self._store.save()
        try:
            submitted = await self._cluster.scheduler.submit(replace(submission, tag=state.tag))
        except SlurmtuiError as error:
            if is_refusal(error):
                state.tag = None
            raise
        is_new, state.tag = submitted.job_id not in state.workers, None
        state.workers.add(submitted.job_id)
        self._store.save()
        if not is_new:
            return None
        name = self._pool.job_name
        self.live.append(Job(cluster=submitted.cluster, id=submitted.job_id, name=name, state=State.PENDING))
        return self.live[-1]

    async def cancel(self, pending: Sequence[Job]) -> None:
        """Cancels these pending workers, and any that an earlier try left waiting and perhaps held."""
        scheduler = self._cluster.scheduler
        if isinstance(scheduler, CancelsPending):
            self._record_asked(pending)
            if job_ids := [job.id for job in self.leaving if job.state is State.PENDING]:
                await scheduler.cancel_pending(job_ids)
            for job in pending:
                self._report(f"Cancelling {job.ref}, unless it has just started")

    async def ask_to_leave(self, running: Sequence[Job]) -> None:
        await (self._signal(running) if self._pool.signal else self._drain(running))

    async def _signal(self, running: Sequence[Job]) -> None:
        """Signals workers to leave.

        A signal can be lost, so it is repeated ever more rarely. The worker gets only the first.
        """
        self._record_asked(running)
        now = time.time()

        def is_due(job: Job) -> bool:
            last = self._signalled_at.get(_run_of(job))
            return last is None or now - last > max(_RESIGNAL_AFTER, last - (self.asked_at(job) or 0))

        if due := [job for job in self.leaving if job.state is State.RUNNING and is_due(job)]:
            refused = await self._cluster.scheduler.change(ASK_TO_EXIT, [job.id for job in due])
            self._signalled_at |= dict.fromkeys(map(_run_of, due), now)
            for job in running:
                why = refused.get(job.id)
                self._report(
                    f"{job.ref} could not be asked yet: {why}" if why else f"Asked {job.ref} to exit"
                )

    async def unsignalled(self) -> list[tuple[Job, str]]:
        """Returns the workers whose wrapper has newly answered that it sends no signal, with the reason."""
        found = []
        for job in self.leaving:
            if _run_of(job) not in self._signalled_at.keys() - self._answered:
                continue
            try:
                log = await locate(self._cluster, job, stderr=True, search=False)
            except (NotFound, ActionFailed):
                continue
            if answer := (await self._cluster.host.run(read_answer(log.path, job.id))).output:
                self._answered.add(_run_of(job))
                if why := refusal_in(answer):
                    found.append((job, why))
        return found

    async def _drain(self, running: Sequence[Job]) -> None:
        """Runs the drain command for each worker.

        One that may have run is never repeated, since a second request often means force.
        """
        failure = None
        for job in running:
            workdir = await self._drain_folder(job)
            is_first = await self._lease.claim_drain(_run_of(job), [*map(_run_of, self.live)])
            self._record_asked([job])
            if not is_first:
                self._report(f"{job.ref} has already been asked to exit")
                continue
            try:
                await self._commands.drain(job, workdir)
            except ActionFailed as error:
                del self._state.asked[_run_of(job)]
                await self._lease.release_drain(_run_of(job))
                failure = error
            except SlurmtuiError:
                self._report(f"It is not known whether {job.ref} was asked to exit. It is not asked again.")
                raise
            else:
                self._report(f"Asked {job.ref} to exit")
        if failure:
            raise failure

    async def _drain_folder(self, job: Job) -> str:
        """Returns the folder for a drain command on the cluster: the workers', or home once that is gone."""
        folder = self._submission.workdir if self._submission else job.workdir
        with suppress(NoWorkdir, WrongWorkdir):
            if folder and self._pool.drain_on == "cluster":
                return await checked_folder(self._cluster, folder)
        return self._cluster.host.account.start_folder

    def _record_asked(self, jobs: Sequence[Job]) -> None:
        before = dict(self._state.asked)
        self._state.asked |= dict.fromkeys(map(_run_of, jobs), time.time())
        try:
            self._store.save()
        except ActionFailed:
            self._state.asked = before
            raise
