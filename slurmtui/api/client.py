"""The way in: opens clusters, and gives handles on their jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Self

from slurmtui.api.arguments import Clusters, LocalPath, Submittable, read_config, read_request, text_of
from slurmtui.api.asking import CallbackPrompter
from slurmtui.api.job import AsyncJob
from slurmtui.api.lifetime import Lifetime
from slurmtui.api.records import LoginMessage, Question
from slurmtui.api.reporting import remark
from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.job_identity import one_job
from slurmtui.model.suggest import suggest
from slurmtui.services.jobs import all_found, find_job, split_reference
from slurmtui.services.runs.sweeps import rest_of_sweeps
from slurmtui.services.tracked import Tracked, Tracker
from slurmtui.services.workspace import Workspace


class AsyncClient:
    """Clusters, for use in one event loop. Each is logged in to when it is first needed.

    They are those of the config file `config`, or of the one that the commands use. With `clusters`, which
    holds the config's keys for each name, no config file is read. `ask` answers a login's questions;
    without it, a question is an error. `show` gets what a server says while it keeps a login waiting, and
    must return at once; without it, that is logged.
    """

    def __init__(
        self,
        *,
        config: LocalPath | None = None,
        clusters: Clusters | None = None,
        ask: Callable[[Question], Awaitable[str | None]] | None = None,
        show: Callable[[LoginMessage], object] | None = None,
    ) -> None:
        settings, path = read_config(config, clusters)
        self._workspace = Workspace(settings, path, CallbackPrompter(ask, show))
        self._workspace.remark = remark
        if not self._workspace.clusters:
            hint = f'Add one to {path}, or pass clusters={{"alpha": {{"host": "me@alpha"}}}}.'
            raise UsageError("No cluster is configured", hint=hint)
        self._trackers = {
            cluster.name: Tracker(self._workspace, cluster, remark, app_knows_it=clusters is None)
            for cluster in self._workspace.clusters
        }
        self._lifetime = Lifetime()
        self._closing: asyncio.Task[None] | None = None

    @property
    def clusters(self) -> tuple[str, ...]:
        """Their names. The client reaches no other."""
        return tuple(self._trackers)

    async def submit(
        self,
        job: Submittable,
        *,
        cluster: str | None = None,
        workdir: str | None = None,
        arguments: Sequence[str] = (),
        native_options: Sequence[str] = (),
        allow_large_code: bool = False,
    ) -> AsyncJob:
        """Submit a script's or job file's path, a ScriptText, a RemoteScript, or a job file as a dict.

        `cluster` is needed where there are several. `workdir` is a folder there, `arguments` go to the
        script, and `native_options` to the scheduler. Code above 100 MiB or 5,000 files is uploaded only
        with `allow_large_code`. After Uncertain, or if the call is interrupted, there may be a job.
        If only some arrays of a sweep were submitted, the error's `job` is the handle on those.
        """
        if cluster is None and len(self._trackers) > 1:
            choices = " or ".join(f"cluster={name!r}" for name in self._trackers)
            raise UsageError("It is not clear which cluster to submit to", hint=f"Give one: {choices}")
        tracker = self._tracker(self.clusters[0] if cluster is None else text_of("cluster", cluster))

        async def work() -> Tracked:
            request = await read_request(job, workdir, arguments, native_options)
            try:
                return await tracker.submit(request, allow_large_code=allow_large_code)
            except SlurmtuiError as error:
                error.job = error.job and AsyncJob(error.job, self._lifetime)
                raise

        return AsyncJob(await self._lifetime.run(work), self._lifetime)

    async def attach(self, ref: str, /, *more: str) -> AsyncJob:
        """The handle on an existing job: `cluster:id`, or a bare id that only one cluster has.

        Several of one cluster make one handle, as for a sweep that was split. Raises NotFound.
        """
        named = [split_reference(text_of("A job's id", each)) for each in (ref, *more)]
        trackers = {self._tracker(name) for name, _ in named if name}
        if len(trackers) > 1:
            raise UsageError("One handle cannot span clusters", hint="Attach to the jobs of each apart.")

        async def work() -> Tracked:
            if not trackers:
                only_one = len(self._trackers) == 1
                name = self.clusters[0] if only_one else (await find_job(self._workspace, ref)).cluster.name
                trackers.add(self._trackers[name])
            (tracker,) = trackers
            found = all_found(await tracker.look([job_id for _, job_id in named]))
            for note in await rest_of_sweeps(self._workspace, [each.summary for each in found]):
                remark(note)
            return Tracked(tracker, {each.job_id: partial(one_job, each.records[0]) for each in found})

        return AsyncJob(await self._lifetime.run(work), self._lifetime)

    async def close(self) -> None:
        """Log out. Calls that are under way raise UsageError, and the jobs go on."""
        await self._lifetime.end()
        # A task, so that a request that is cancelled as it closes still leaves no connection behind.
        self._closing = self._closing or asyncio.create_task(self._log_out(), name="close a client")
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _log_out(self) -> None:
        await self._workspace.close()
        for note in self._workspace.notes:
            remark(note)

    def _tracker(self, name: str) -> Tracker:
        # Unlike a command, never any ssh alias or address: an id may come from a web service's visitor.
        same_letters = (each for known, each in self._trackers.items() if known.lower() == name.lower())
        if tracker := self._trackers.get(name) or next(same_letters, None):
            return tracker
        raise UsageError(f"There is no cluster {name[:100]!r}", hint=suggest(name, self._trackers))
