"""Jupyter in a job: submits it or finds it, waits until it answers, and brings it to the browser."""

import asyncio
import html
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote as quote_for_url

from msgspec import Meta, Struct
from msgspec.structs import replace

from slurmtui.base.files import atomic_write
from slurmtui.base.versioned_json import from_json
from slurmtui.config.job_file import is_job_file, read_job_table
from slurmtui.config.paths import local_path
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import FAILED_STATES, LIVE_FIRST, Job, State
from slurmtui.model.job_report import explain
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Submission
from slurmtui.remote.command import Command, quote, script
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.services.attach.forward import AnnouncedUrl, Forward, Ports
from slurmtui.services.attach.node import nodes_of
from slurmtui.services.cluster import Cluster
from slurmtui.services.explain import Explainer, explain_job
from slurmtui.services.jobs.lookup import Need, ResolvedJob, describe
from slurmtui.services.jobs.wait import Waiter, look_through_outages
from slurmtui.services.local import run_opener, start_program
from slurmtui.services.submit.job_source import read_local, spec_from_table
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.wait_progress import Progress

NAME = "slurmtui-notebook"
"""The name of its run, by which it is found again."""
VERSION = 1

_FOLDER = f"folder=${{XDG_STATE_HOME:-$HOME/.local/state}}/slurmtui/notebooks-{VERSION}/$1\n"
# NFS goes on saying that a new folder is missing, until its parent is listed.
_READ_SERVER = """ls "${folder%/*}" >/dev/null && cd "$folder" &&
  cat "$(ls -tr jpserver-*.json nbserver-*.json | head -n 1)" """
_FROM_A_JOB_FILE = ("version", "workdir", "resources", "environment", "code", "clusters")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2


class Server(Struct, frozen=True):
    """What Jupyter writes about itself once it has a port."""

    port: Annotated[int, Meta(ge=1, le=65535)]
    token: str = ""
    password: bool = False
    secure: bool = False
    base_url: str = "/"

    @property
    def url(self) -> AnnouncedUrl:
        query = f"?token={quote_for_url(self.token, '', errors='replace')}" if self.token else ""
        path = quote_for_url(self.base_url.lstrip("/"), errors="replace")
        return AnnouncedUrl("https" if self.secure else "http", f"/{path}{query}")


async def read_server(cluster: Cluster, run: str) -> Server | None:
    """Returns the Jupyter of the run with this tag, or None until it has started."""
    text = script("find-jupyter", _FOLDER + _READ_SERVER, run)
    found = await cluster.host.run(Command(text, series=f"notebook {run}"))
    try:
        return from_json(found.stdout, Server)
    except ValueError:
        return None


def refuse_if_no_notebooks(cluster: Cluster) -> None:
    if cluster.containers or not cluster.can_enter_jobs:
        raise ActionFailed(
            f"slurmtui cannot start notebooks on {cluster.name}",
            "That takes Slurm, or a machine with no scheduler.",
            "Submit a job that runs Jupyter, and use `slurmtui forward`." if cluster.can_enter_jobs else "",
        )


async def notebook_spec(file: str | None, workdir: str | None, environment: Mapping[str, Any]) -> JobSpec:
    """Returns the job, with no command yet: one task of the job file's, if any, under the other two."""
    path, table = local_path(file or "notebook"), {}
    if file:
        if not is_job_file(file):
            raise UsageError(
                f"{file} is not a job file",
                hint="Give a .toml file or none. The scheduler's options come after --, as in -- --gpus=1.",
            )
        await asyncio.to_thread(read_local, path)
        written = await asyncio.to_thread(read_job_table, path, SCHEDULERS)
        table = {key: written[key] for key in _FROM_A_JOB_FILE if key in written}
    spec = await spec_from_table(path, table | {"name": NAME, "command": "jupyter"})
    given = {key: value for key, value in environment.items() if value}
    once = {"array": None, "max_restarts": None, "restart_warning": None}
    return replace(
        spec,
        workdir=workdir or spec.workdir,
        environment=replace(spec.environment, **given),
        resources=replace(spec.resources, **once),
        cluster_resources={name: replace(own, **once) for name, own in spec.cluster_resources.items()},
    )


async def notebook_request(
    cluster: Cluster, spec: JobSpec, native_options: tuple[str, ...], ip: str
) -> PlanRequest:
    """Returns the request that runs Jupyter. It holds no secret, as the scheduler keeps the script."""
    cluster.refuse_if_read_only()
    await cluster.connect()
    sample = cluster.scheduler.with_options(Submission(script=b"", file_name="", workdir=""), native_options)
    if cluster.scheduler.requested_resources(sample).array:
        raise UsageError("A notebook cannot be a job array", hint="Leave that option out.")
    request = PlanRequest(native_options=native_options)
    # Asked here, since the job may get another environment.
    found = await cluster.host.run(
        Command(script("notebook-folder", _FOLDER + 'printf %s "$folder"', request.tag))
    )
    text = files(__package__).joinpath("jupyter.sh").read_text()
    command = f"# Jupyter\nfolder={quote(found.output)} ip={quote(ip)}\n{text}"
    return replace(request, spec=replace(spec, command=command))


class Notebook:
    """One job that runs Jupyter, or will."""

    def __init__(self, cluster: Cluster, job_id: str, run: str, job: Job | None = None) -> None:
        self.cluster = cluster
        self.ref = f"{cluster.name}:{job_id}"
        self.job = job
        """Its record, as it was last seen."""
        self._job_id = job_id
        self._run = run

    async def connect(self, say: Callable[[str], None]) -> Forward:
        """Waits for the job and for Jupyter, and returns the open forward. It rides out a lost connection."""
        job, server = await self._wait_for_server(say)
        if not (server.token or server.password):
            say(
                "Warning: your Jupyter config there turns off its token, "
                "so other users of the node can run code as you."
            )
        forward = Forward((await nodes_of(self.cluster, job))[0], Ports(server.port), server.url, say)
        await forward.open()
        return forward

    async def _look(self) -> list[ResolvedJob]:
        if self.job:
            return [ResolvedJob(self.cluster, self._job_id, [self.job])]
        return [await describe(self.cluster, self._job_id, Need.STATE)]

    async def _wait_for_server(self, say: Callable[[str], None]) -> tuple[Job, Server]:
        waiter = Waiter(await look_through_outages(self._look, say), say)
        progress, first = Progress([waiter], say, says_tally=False), waiter.targets[0]
        pause, is_explained, was_running = _FIRST_PAUSE, False, False
        while not waiter.finished:
            async with waiter.outage.ride_out():
                await waiter.poll_if_due()
                self.job = job = waiter.targets[0].summary
                if job.state is State.RUNNING:
                    if server := await read_server(self.cluster, self._run):
                        return job, server
                    if not was_running:
                        say(f"{job.ref} runs on {job.node_list}. Waiting for Jupyter to start…")
                        pause, was_running = _FIRST_PAUSE, True
                elif job.active:
                    await progress.report()
                    # Not at the first look, when every job is pending.
                    if not is_explained and waiter.targets[0] is not first:
                        is_explained = True
                        for line in (await explain_job(waiter.targets[0]))[0].lines:
                            say(f"  {line}")
            await asyncio.sleep(pause := min(pause * 1.05, _LONGEST_PAUSE))
        self.job = waiter.targets[0].summary
        raise await self._failure(self.job)

    async def _failure(self, job: Job) -> ActionFailed:
        why = await Explainer().cause(self.cluster, job) if job.state in FAILED_STATES else explain(job)
        if why == "command not found: jupyter":
            return ActionFailed(
                f"There is no Jupyter in the environment of {job.ref}",
                hint="Name one that has it with --venv, --conda, --module or --container. "
                "`pip install jupyterlab` adds it to one.",
            )
        return ActionFailed(
            f"{job.ref} ended {job.state} before Jupyter answered",
            why or "",
            f"See `slurmtui logs {job.ref}`.",
        )


async def find_notebook(cluster: Cluster) -> Notebook | None:
    """Returns the user's notebook there, if any: one that runs before one that waits, and then the newest."""
    await cluster.connect()
    jobs = [job for job in (await cluster.list_jobs()).jobs if job.active and not job.array_id]
    runs = await cluster.runs.store.runs({job.run for job in jobs if job.run})
    for job in sorted(jobs, key=lambda job: (LIVE_FIRST[job.state], -(job.submit or 0))):
        if (run := runs.get(job.run or "")) and run.name == NAME:
            return Notebook(cluster, job.id, run.tag, job)
    return None


class BrowserPage:
    """A private page that leads on to a link. Given the link itself, a browser would show it to `ps`."""

    def __init__(self) -> None:
        self._folder: str | None = None

    async def open(self, url: str) -> None:
        instead = "Open the link yourself."
        try:
            self._folder = tempfile.mkdtemp(prefix="slurmtui-")
            page, link = Path(self._folder, "notebook.html"), html.escape(url)
            with atomic_write(page) as file:
                refresh = f'<meta http-equiv="refresh" content="0;url={link}">'
                file.write(f'<!DOCTYPE html>{refresh}<a href="{link}">Open Jupyter</a>\n'.encode())
        except OSError as error:
            raise ActionFailed(f"Cannot write a page for the browser: {error.strerror}", instead) from None
        if browser := shutil.which(os.environ.get("BROWSER", "")):
            await start_program((browser, page.as_uri()), "the notebook", instead)
        else:
            await run_opener(page.as_uri(), "the notebook", instead)

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
