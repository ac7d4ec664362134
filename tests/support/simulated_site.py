"""A laptop and a simulated Slurm in one folder, with real files and stores, on a virtual clock."""

import asyncio
import math
import os
import sqlite3
import tempfile
import time
from contextvars import ContextVar
from functools import partial, partialmethod
from pathlib import Path

import pytest
import tomli_w

from slurmtui.base import cooperative
from slurmtui.errors import SlurmtuiError
from slurmtui.store.claims import Claims
from tests.support.laptop import Laptop
from tests.support.simulated_slurm import SimulatedHost, SimulatedSlurm
from tests.support.virtual_time import Process, VirtualLoop

_client = ContextVar("client")
_COMMAND = """\
[ "$ENDING" != "fails at once" ] || exit 1
echo "loss of $ATTEMPT" >{out}/loss.csv
[ "$ENDING" != "fails late" ] || exit 1
echo "weights of $ATTEMPT" >{out}/best.pt
echo "summary of $ATTEMPT" >>summary.txt
echo "log of $ATTEMPT"
"""


def simulate(story, folder):
    """Runs the coroutine function `story` with a Site. An error carries the steps that led to it."""
    with pytest.MonkeyPatch.context() as patch:
        site = Site(folder, patch)
        try:
            with asyncio.Runner(loop_factory=partial(VirtualLoop, patch)) as runner:
                runner.run(story(site))
        except Exception as error:
            error.add_note("\n".join(site.steps))
            raise


class Site:
    def __init__(self, folder, patch):
        self.slurm = SimulatedSlurm()
        self.home, self._code = folder / "cluster", folder / "code"
        for each in (self.home, self._code):
            each.mkdir(parents=True)
        (self._code / "train.py").write_text("pass\n")
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        patch.setattr(tempfile, "tempdir", str(folder))
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=_connection_class(self)))
        # A key from an earlier test would lie in the virtual future, and all work would wait for it.
        for name in ("_answered_at", "_asked_at"):
            patch.setattr(cooperative, name, -math.inf)
        patch.setattr(Claims, "take", partialmethod(_take_until_the_client_ends, Claims.take))
        self.laptop = Laptop(folder).configure(alpha={})
        self.state_is_full = False
        self.steps = []

    def log(self, text):
        self.steps.append(f"{time.monotonic():7.1f}  {text}")

    @property
    def pulled(self):
        """The text of each file on the laptop."""
        return _files(self.laptop.downloads)

    def job_file(self, **tables):
        job = {"command": _COMMAND, "code": {"path": str(self._code)}} | tables
        return str(self.laptop.file("train.toml", tomli_w.dumps(job)))

    def finish(self, task, ending, mark):
        """Returns the text of each file that it wrote, which holds `mark`.

        `ending` is "completes", "fails at once" or "fails late".
        """
        self.log(f"{task.id} {ending}")
        before = _files(self.home)
        self.slurm.finish(task, ENDING=ending, ATTEMPT=mark)
        new_files = {
            path: text for path, text in _files(self.home).items() if text and before.get(path) != text
        }
        for path in new_files:
            os.utime(path, (time.time(), time.time()))
        return new_files

    def start_client(self, what, work, *, cut_at=None, counting=""):
        """It is interrupted at that many starts and ends of commands that begin with `counting`."""
        self.log(what)

        def at_each_command(command):
            nonlocal cut_at
            if cut_at and str(command).startswith(counting) and not (cut_at := cut_at - 1):
                self.log(f"  interrupted at {str(command)[:20]}")
                asyncio.get_running_loop().call_soon(process.interrupt)

        async def main():
            _client.set(asyncio.current_task())
            async with self.laptop.workspace() as workspace:
                workspace.warn = lambda text: self.log(f"  {text}")
                (cluster,) = workspace.clusters
                cluster.host = SimulatedHost(cluster.name, self.slurm, self.home, at_each_command)
                try:
                    await work(workspace, cluster)
                except SlurmtuiError as error:
                    self.log(f"  error: {error.title}")

        process = Process(main())
        return process

    async def command(self, what, work, **cut):
        process = self.start_client(what, work, **cut)
        await asyncio.wait([process.main])
        await process.end()


def _take_until_the_client_ends(claims, take, name):
    """A real lock ends with its process."""
    if (claim := take(claims, name)) and (client := _client.get(None)):
        release = claim.release
        client.add_done_callback(lambda _: release())
    return claim


def _files(folder):
    """Returns the files that jobs wrote, or their copies."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path: path.read_text() for path in paths if path.name != "tasks.json"}


def _connection_class(site):
    class Connection(sqlite3.Connection):
        """Fails to write while the state folder is full, and never waits for the disk."""

        def execute(self, statement, *values):
            if site.state_is_full and statement.startswith(("BEGIN IMMEDIATE", "DELETE")):
                raise sqlite3.OperationalError("database or disk is full")
            is_a_setting = statement.startswith("PRAGMA synchronous")
            return super().execute("PRAGMA synchronous = OFF" if is_a_setting else statement, *values)

    return Connection
