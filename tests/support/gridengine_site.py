"""The Grid Engine cell that a test run shares, and laptops that reach it."""

import contextlib
import os

import pytest

from tests.sandbox.gridengine import ALIAS, Cell
from tests.support.dialects import QSUB
from tests.support.laptop import Laptop
from tests.support.site import Site
from tests.support.skipping import started_or_skipped
from tests.support.twins import FOLDER

DIALECT = QSUB


@pytest.fixture(scope="session")
def gridengine():
    with started_or_skipped("Grid Engine", Cell()) as started:
        yield started


@pytest.fixture
def cell(gridengine):
    """Emptied after the test."""
    yield gridengine
    gridengine.delete_all()


def prepare(kind, request, tmp_path):
    cell, settings = request.getfixturevalue("cell"), {"scheduler": "gridengine"}
    if kind.endswith("over ssh"):
        settings["host"] = ALIAS
    else:
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.setenv("PATH", str(cell.bin), prepend=os.pathsep)
        for name, value in cell.environment.items():
            monkeypatch.setenv(name, value)
    return Laptop(tmp_path, cell.ssh_config).configure(site=settings), cell.folder(FOLDER)


class Rig:
    """A laptop whose cluster "site" is the cell, over SSH, and a folder there."""

    def __init__(self, cell, tmp_path):
        self.cell = cell
        self.folder, self.tools = self.cell.folder(FOLDER), self.cell.folder("bin")
        self.laptop = Laptop(tmp_path, self.cell.ssh_config)
        self.configure()

    def configure(self, **settings):
        usual = {"host": ALIAS, "scheduler": "gridengine", "setup": f"PATH={self.tools}:$PATH"}
        return self.laptop.configure(site=usual | settings)

    def wrap(self, program, before):
        self.cell.user.write(
            self.tools / program, f'#!/bin/sh\n{before}\nexec /usr/bin/{program} "$@"\n', 0o755
        )

    def submit(self, name, content, *arguments, code=0):
        file = self.laptop.file(name, content)
        return self.laptop.run("submit", file, "--workdir", self.folder, *arguments, code=code)

    @contextlib.asynccontextmanager
    async def site(self):
        async with self.laptop.workspace() as workspace:
            yield Site(self.laptop, workspace.cluster("site"), self.folder, DIALECT)
