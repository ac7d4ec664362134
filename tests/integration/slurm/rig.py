"""Slurm's side of the seam, on a sandbox."""

import asyncio
import re
import shutil
import time
from collections import Counter
from contextlib import asynccontextmanager

from tests.support.laptop import Laptop
from tests.support.site import Site


@asynccontextmanager
async def connected(sandbox, tmp_path, host="alpha", **settings):
    laptop = Laptop(tmp_path, sandbox.ssh_config).configure(site={"host": host, **settings})
    async with laptop.workspace() as workspace:
        site = Site(laptop, workspace.cluster("site"), sandbox.folder("run"))
        await site.cluster.connect()
        site.slurm = site.cluster.scheduler
        site.commands = lambda: [entry.text for entry in workspace.command_log.entries]
        yield site


def by_id(listing):
    assert listing.notes == ()
    return {job.id: job for job in listing.jobs}


async def once_listed(ask, job_id, condition=lambda job: True):
    deadline = time.monotonic() + 60
    while not ((job := by_id(await ask()).get(job_id)) and condition(job)):
        assert time.monotonic() < deadline, job
        await asyncio.sleep(0.2)
    return job


def wrapped(sandbox, tool, text):
    """A `setup` line that puts a script before the tool, which the script knows as $real."""
    folder = sandbox.folder("bin")
    sandbox.user.write(folder / tool, f"#!/bin/sh\nreal={shutil.which(tool)}\n{text}\n").chmod(0o755)
    return f"PATH={folder}:$PATH"


def requests(sandbox):
    """How many of each kind the controller has had from clients."""
    counts = re.findall(r"(REQUEST_\w+) +\( *\d+\) count:(\d+)", sandbox.clusters["alpha"].admin("sdiag"))
    return Counter({kind: int(count) for kind, count in counts if kind != "REQUEST_STATS_INFO"})
