"""`AsyncClient`, which opens clusters and gives handles on their jobs, and its login prompts."""

import asyncio
import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Self

from slurmtui.api.arguments import Clusters, LocalPath, Submittable, checked_text, read_config, read_request
from slurmtui.api.files import local_sources, upload
from slurmtui.api.job import AsyncJob
from slurmtui.api.lifetime import Lifetime
from slurmtui.api.records import JobInfo, LoginMessage, Question, Uploaded
from slurmtui.api.reporting import job_info, warn
from slurmtui.base.text import printable_lines, suggest
from slurmtui.base.units import parse_window
from slurmtui.errors import HostKeyNotTrusted, LoginNeeded, NameTaken, SlurmtuiError, UsageError
from slurmtui.model import question as login
from slurmtui.model.job_identity import is_same_job
from slurmtui.model.run import PullState
from slurmtui.model.snapshot import in_display_order
from slurmtui.services.cluster import Cluster
from slurmtui.services.jobs.listing import list_jobs
from slurmtui.services.jobs.lookup import all_found, find_job, split_reference
from slurmtui.services.monitor import Monitor
from slurmtui.services.runs.attempts import rest_of_sweeps
from slurmtui.services.submit.clusters import SomeDown, clusters_to_use
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.submitter import Submitter
from slurmtui.services.transfers.locations import find_location, split_location
from slurmtui.services.workspace import Workspace


class CallbackPrompter:
    """Passes a login's questions to the program's callback. With none, the login fails at once."""

    def __init__(
        self,
        callback: Callable[[Question], Awaitable[str | None]] | None,
        show: Callable[[LoginMessage], object] | None,
    ) -> None:
        if inspect.iscoroutinefunction(show):
            raise UsageError(
                "show is an async function", hint="Define it with `def`, as it is never awaited."
            )
        self._callback = callback
        self._show = show
        self._prompt_lock = asyncio.Lock()

    def show(self, message: login.LoginMessage) -> Callable[[], None]:
        text, log = printable_lines(message.text), logging.getLogger("slurmtui")
        try:
            if self._show:
                self._show(LoginMessage(host=message.host, target=message.target, text=text))
            else:
                log.warning("Logging in to %s:\n%s", message.sender, text)
        except Exception:
            log.exception("show failed on this message from %s:\n%s", message.sender, text)
        return lambda: None

    async def ask(self, question: login.Question) -> str | None:
        is_yes_or_no = question.kind is login.AnswerKind.YES_OR_NO
        shown = Question(
            host=question.host,
            prompt=printable_lines(question.prompt),
            instructions=printable_lines(question.instructions),
            kind=question.kind.value,
            target=question.target,
            banner=printable_lines(question.banner),
        )
        if self._callback is None:
            raise _unanswered_error(shown)
        async with self._prompt_lock:
            pending = self._callback(shown)
            if not isinstance(pending, Awaitable):
                raise UsageError(
                    "ask is not an async function", hint="Write it with `async def`, or use Client."
                )
            answer = await pending
        if not isinstance(answer, str | None):
            hint = 'Return the answer as text, "yes" to agree, or None to decline.'
            raise UsageError(f"ask returned a {type(answer).__name__}", hint=hint)
        if answer is not None and is_yes_or_no:
            return "yes" if answer.strip().lower() in ("y", "yes") else None
        return answer


def _unanswered_error(question: Question) -> HostKeyNotTrusted | LoginNeeded:
    if question.kind == "yes or no" and "SHA256:" in question.instructions:
        return HostKeyNotTrusted(
            f"The host key of {question.host} is unknown",
            question.instructions,
            "Add the key that the cluster publishes to known_hosts, or give the client an ask callback.",
        )
    return LoginNeeded(
        f"{question.target} ({question.host}) asks a question, and there is nobody to answer it",
        f"{question.instructions}\n{question.prompt}".strip(),
        "To answer it, give the client an ask callback. A client that shares logins can also use that of "
        "`slurmtui login`.",
    )


async def _never_replace(taken: NameTaken) -> bool:
    taken.hint = "Pass replace=True, or give this one another name."
    return False


class AsyncClient:
    """A client for clusters, for use in one event loop. It logs in to each when it is first needed.

    The clusters come from the file `config`, or from the config that the commands use. With `clusters`, which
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
        self._workspace.warn = warn
        if not self._workspace.clusters:
            hint = f'Add one to {path}, or pass clusters={{"alpha": {{"host": "me@alpha"}}}}.'
            raise UsageError("No cluster is configured", hint=hint)
        self._clusters = {cluster.name: cluster for cluster in self._workspace.clusters}
        # It is never run, so it sends no notifications and takes no other process's pulls.
        self._monitor = Monitor(self._workspace)
        # The app does not know clusters that are in no config file.
        self._pull_state = PullState.TO_PULL if clusters is None else PullState.TO_PULL_BY_HANDLE
        self._lifetime = Lifetime()
        self._closing: asyncio.Task[None] | None = None

    @property
    def clusters(self) -> tuple[str, ...]:
        """The names of the clusters. The client reaches no other."""
        return tuple(self._clusters)

    async def submit(
        self,
        job: Submittable,
        *,
        cluster: str | Sequence[str] | None = None,
        workdir: str | None = None,
        code: LocalPath | None = None,
        arguments: Iterable[object] = (),
        native_options: Sequence[str] = (),
        allow_large_code: bool = False,
        allow_cost: bool = False,
        replace: bool = False,
        skip_unreachable: bool = False,
    ) -> AsyncJob:
        """Submit a script's or job file's path, a ScriptText, a RemoteScript, or a job file as a dict.

        `cluster` is needed where there are several. `workdir` is a folder there, `arguments` go to the
        script, and `native_options` to the scheduler. `code` is a local folder, in an uploaded copy of which
        the job runs. Above 100 MiB or 5,000 files that needs `allow_large_code`.
        A job that costs money, as on Google Cloud, needs `allow_cost`.
        On Kubernetes, `replace` first deletes the jobs of the same name, even while they run. Without it,
        a manifest whose name is in use raises NameTaken.
        A sweep is split over a list of clusters, and with `skip_unreachable` over those of them that are up.
        After Uncertain, or if the call is interrupted, there may be a job.
        If only some arrays of a sweep were submitted, the error's `job` is the handle on those.
        """
        names = cluster if isinstance(cluster, list | tuple) and cluster else [cluster]
        named = [self._cluster(checked_text("cluster", name)) for name in names if cluster is not None]
        chosen = list(dict.fromkeys(named or self._clusters.values()))

        async def may_skip(down: SomeDown) -> bool:
            down.hint = "Nothing was submitted. To use the others, pass skip_unreachable=True."
            if skip_unreachable:
                warn(down.warning)
            return skip_unreachable

        async def work() -> AsyncJob:
            request = await read_request(job, workdir, code, arguments, native_options)
            if len(chosen) > 1 and not (named and request.spec.sweep):
                choices = " or ".join(f"cluster={each.name!r}" for each in chosen)
                raise UsageError("It is not clear which cluster to submit to", hint=f"Give one: {choices}")
            up = await clusters_to_use(chosen, request.spec, may_skip, self._connect)
            return await self._submit(up, request, allow_large_code, allow_cost, replace)

        return await self._lifetime.run(work)

    async def attach(self, ref: str, /, *more: str) -> AsyncJob:
        """Return the handle on an existing job: `cluster:id`, or a bare id that only one cluster has.

        Several make one handle, as for a sweep that was split. Raises NotFound.
        """
        named = [split_reference(checked_text("A job's id", reference)) for reference in (ref, *more)]
        clusters = {self._cluster(name) for name, _ in named if name} or set(self._workspace.clusters)
        if len(clusters) > 1 and len({bool(name) for name, _ in named}) > 1:
            raise UsageError("It is not clear which cluster each id is on", hint="Write each as cluster:id.")

        async def work() -> AsyncJob:
            is_clear = len(clusters) == 1 or named[0][0]
            usual = clusters.pop() if is_clear else (await find_job(self._workspace, ref)).cluster
            ids: dict[Cluster, list[str]] = {}
            for name, job_id in named:
                ids.setdefault(self._cluster(name) if name else usual, []).append(job_id)
            found = []
            for cluster, job_ids in ids.items():
                found += all_found(await self._monitor.status_batcher(cluster).look(job_ids))
            for note in await rest_of_sweeps(self._workspace, [resolved.summary for resolved in found]):
                warn(note)
            jobs = {(each.cluster, each.job_id): partial(is_same_job, each.records[0]) for each in found}
            return AsyncJob(
                self._monitor,
                self._lifetime,
                self._submit,
                jobs,
                seen=[job for each in found for job in each.records],
            )

        return await self._lifetime.run(work)

    async def jobs(self, filter: str = "", *, since: str = "7d", cluster: str | None = None) -> list[JobInfo]:
        """Return your active jobs and those that ended within `since`, as `slurmtui jobs` lists them.

        `filter` is the app's, such as "state:failed lr-". Raises if one of the clusters cannot be listed.
        """
        text, window = (
            checked_text("filter", filter, may_be_empty=True),
            parse_window(checked_text("since", since)),
        )
        names = self.clusters if cluster is None else [checked_text("cluster", cluster)]
        clusters = list(map(self._cluster, names))
        snapshots = await self._lifetime.run(lambda: list_jobs(self._workspace, clusters, window, text))
        for snapshot in snapshots:
            if error := snapshot.error:
                error.hint += "\nTo list another cluster, pass its name as cluster." if clusters[1:] else ""
                raise error
            for note in snapshot.notes:
                warn(note)
        return list(map(job_info, in_display_order(job for snapshot in snapshots for job in snapshot.jobs)))

    async def upload(self, *paths: LocalPath, to: str, overwrite: bool = False) -> Uploaded:
        """Copy local files, folders or globs into the folder `cluster:PATH`, where PATH starts with / or ~.

        Resumes, and skips what is up to date. Raises ActionFailed as `AsyncJob.download` does.
        """
        if ":" not in checked_text("to", to) or not (location := split_location(os.fspath(to))):
            hint = 'Write it as cluster:PATH, such as "alpha:~/data".'
            raise UsageError(f"{to!r} is not a folder on a cluster", hint=hint)
        chosen = self._cluster(location[0])
        chosen.refuse_if_read_only()

        async def work() -> Uploaded:
            sources = await local_sources(paths)
            return await upload(
                sources, [await find_location(self._workspace, chosen.name, location[1])], overwrite
            )

        return await self._lifetime.run(work)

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
            warn(note)

    async def _connect(self, *clusters: Cluster) -> None:
        for each in clusters:
            await self._monitor.status_batcher(each).connect()

    async def _submit(
        self,
        clusters: Sequence[Cluster],
        request: PlanRequest,
        allow_large_code: bool,
        allow_cost: bool,
        replace: bool = False,
    ) -> AsyncJob:
        async def may_upload(size_warning: str) -> bool:
            if not allow_large_code:
                hint = "List what is not code in .gitignore, or pass allow_large_code=True."
                raise UsageError("The code to upload is unusually large", size_warning, hint)
            return True

        async def may_spend(cost: str) -> bool:
            if allow_cost is not True:
                raise UsageError("This job costs money", cost, "To submit it, pass allow_cost=True.")
            return True

        submitter = Submitter(
            clusters,
            request,
            self._workspace.config.download_dir,
            may_upload=may_upload,
            may_spend=may_spend,
            may_replace=_never_replace,
            replaces=replace,
            on_wait=warn,
            owed=self._pull_state,
        )
        try:
            await submitter.submit(connect=partial(self._connect, *clusters))
            return self._handle_on(submitter)
        except SlurmtuiError as error:
            error.job = self._handle_on(submitter) if submitter.submit_results else None
            raise
        finally:
            await submitter.close()

    def _handle_on(self, submitter: Submitter) -> AsyncJob:
        """Returns the handle on the parts that were sent, and logs the submit's warnings."""
        for warning in submitter.warnings:
            warn(warning)
        sent = {
            (self._clusters[part.cluster], part.job_id): part.made for part in submitter.parts if part.job_id
        }
        unsent = [part for part in submitter.parts if not part.job_id]
        return AsyncJob(self._monitor, self._lifetime, self._submit, sent, submitter.take_pulls(), unsent)

    def _cluster(self, name: str) -> Cluster:
        # Unlike a command, never any ssh alias or address: an id may come from a web service's visitor.
        same_letters = (cluster for known, cluster in self._clusters.items() if known.lower() == name.lower())
        if cluster := self._clusters.get(name) or next(same_letters, None):
            return cluster
        raise UsageError(f"There is no cluster {name[:100]!r}", hint=suggest(name, self._clusters))
