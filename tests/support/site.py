"""One cluster of any kind, used through the services as both front ends use it.

A kind with a sandbox of its own is a module in `_MODULES`, imported when a test first asks for it. It has:

    DIALECT                             a `dialects.Dialect`
    prepare(kind, request, tmp_path)    returns a Laptop with a cluster named "site", and a new folder in
                                        which its jobs run, at the same path for the jobs and the tests

`prepare` gets its sandbox with `request.getfixturevalue`, and cleans up with `request.addfinalizer`.
The contract's job scripts need only busybox's sh, and take an id for a word without `_`.
"""

import asyncio
import importlib
import secrets
import shlex
import subprocess
import time
from contextlib import asynccontextmanager

import pytest
import tomli_w
from msgspec.structs import replace

from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.services.jobs.actions import act
from slurmtui.services.jobs.lookup import describe, take_snapshot
from slurmtui.services.logs.stream import LogStream
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.submit.submitter import Submitter
from tests.support.dialects import SBATCH, Lack
from tests.support.laptop import Laptop
from tests.support.twins import FOLDER

_MODULES = {
    "gridengine here": "tests.support.gridengine_site",
    "gridengine over ssh": "tests.support.gridengine_site",
    "kubernetes": "tests.support.kubernetes_site",
    "gcp": "tests.support.gcp_site",
}
KINDS = ("slurm", "process over ssh", "process here", *_MODULES)


def kinds(*, slow=(), without=()):
    """As parameters of a test. Those with a sandbox of their own are `long`."""
    return [
        pytest.param(kind, marks=[pytest.mark.long] if kind in (*_MODULES, *slow) else [])
        for kind in KINDS
        if kind not in without
    ]


async def _agree(_):
    return True


async def submit(cluster, request):
    """Through the workflow that the commands, the app and the API use. Returns the first result."""
    submitter = Submitter([cluster], await request.read(), "downloads", may_spend=_agree)
    try:
        await submitter.submit()
    finally:
        await submitter.close()
    return replace(submitter.submit_results[0], warnings=tuple(submitter.warnings))


def unique_sleep():
    """A command that can be told from every other process on the machine."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


def is_running(command):
    return subprocess.run(["pgrep", "-xf", command], capture_output=True).returncode == 0


class Site:
    def __init__(self, laptop, cluster, folder, dialect=SBATCH):
        self.laptop = laptop
        self.dialect = dialect
        self.cluster = cluster
        self.folder = folder
        self.submitted = []
        self.warnings = ()

    async def submit(self, body, *options, name="job.sh"):
        content = body if name.endswith(".toml") or body.startswith("#!") else f"#!/bin/sh\n{body}\n"
        file = self.laptop.file(name, content)
        request = SubmitRequest(file=str(file), workdir=str(self.folder), native_options=options)
        submitted = await submit(self.cluster, request)
        self.submitted.append(submitted.job_id)
        self.warnings = submitted.warnings
        return submitted.job_id

    async def start(self, body, *, name=None, seconds=None, array=None, file="job.sh", shared=True):
        """Submits in the scheduler's own syntax, or else as a job file."""
        body = self.in_shared_folder(body) if shared else body
        if self.dialect.options:
            return await self.submit(body, *self.dialect.options(name, seconds, array), name=file)
        resources = {"time": seconds and f"{seconds}s", "array": array}
        described = {
            "name": name or f"{file.removesuffix('.sh')}-{secrets.token_hex(3)}",
            "command": body,
            "resources": {key: value for key, value in resources.items() if value},
        }
        return await self.submit_described(described, f"{file}.toml")

    def in_shared_folder(self, body):
        """The commands, run where the test sees their files at once. A stand-in's VMs are on this machine."""
        is_apart = Lack.SHARED_FILES in self.dialect.lacks
        return f"cd {shlex.quote(str(self.folder))}\n{body}" if is_apart else body

    async def submit_described(self, described, file="job.toml"):
        tables = {name: {**table, **described.get(name, {})} for name, table in self.dialect.defaults.items()}
        return await self.submit(tomli_w.dumps(described | tables), name=file)

    def tasks(self, count, cap):
        """An array as `start` takes it, and its indexes. They start at 1 where native options can say so."""
        first = 1 if self.dialect.options else self.dialect.first_task
        return f"{first}-{first + count - 1}%{cap}", range(first, first + count)

    async def job(self, job_id):
        return (await describe(self.cluster, job_id)).summary

    async def listed(self):
        snapshot = await take_snapshot(self.cluster, 3600)
        assert snapshot.error is None
        return {job.id: job for job in snapshot.jobs}

    async def until(self, job_id, *states, timeout=30):
        deadline = time.monotonic() + timeout
        lags = Lack.PROMPT_OUTCOMES in self.dialect.lacks and State.UNKNOWN not in states
        while True:
            target = await describe(self.cluster, job_id)
            unsettled = lags and any(job.state is State.UNKNOWN for job in target.records)
            if target.summary.state in states and not unsettled:
                return target.summary
            assert time.monotonic() < deadline, target.summary
            await asyncio.sleep(0.1)

    async def log(self, job_id, *, follow=False, **options):
        output = _Collected()
        stream = LogStream(await describe(self.cluster, job_id), output, **options)
        await (stream.follow() if follow else stream.print_once())
        return output.data.decode()

    async def cancel(self, job_id):
        return (await self.act(Change(Verb.CANCEL), job_id))[0]

    async def act(self, change, *job_ids):
        return [
            outcome.message
            for outcome in await act(self.cluster, change, [await self.job(each) for each in job_ids])
        ]


class _Collected:
    data = b""

    def write(self, job, data):
        self.data += data

    async def drain(self):
        pass

    def warn(self, text):
        pass


@asynccontextmanager
async def open_site(kind, request, tmp_path):
    dialect = SBATCH
    if kind in _MODULES:
        module = importlib.import_module(_MODULES[kind])
        dialect, (laptop, folder) = module.DIALECT, module.prepare(kind, request, tmp_path)
    elif kind == "process here":
        laptop = Laptop(tmp_path).configure(site={"scheduler": "process"})
        folder = tmp_path / FOLDER
        folder.mkdir()
    else:
        sandbox = request.getfixturevalue("sandbox")
        settings = {"host": "alpha", "scheduler": kind.split()[0]}
        laptop = Laptop(tmp_path, sandbox.ssh_config).configure(site=settings)
        folder = sandbox.folder(FOLDER)
    async with laptop.workspace() as workspace:
        site = Site(laptop, workspace.cluster("site"), folder, dialect)
        try:
            yield site
        finally:
            await site.cluster.connect()
            if site.submitted:
                await site.cluster.scheduler.change(Change(Verb.CANCEL), site.submitted)
