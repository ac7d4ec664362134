"""The Grid Engine cell that a test run shares, and laptops that reach it."""

import contextlib
import os

import pytest

from tests.sandbox import Unavailable
from tests.sandbox.gridengine import ALIAS, Cell, KernelRefuses
from tests.support.dialects import QSUB
from tests.support.laptop import Laptop
from tests.support.site import Site
from tests.support.twins import FOLDER

DIALECT = QSUB

_CELL = pytest.StashKey[Cell]()


def shared_cell(request):
    """Started for the first test that asks, and emptied after each.

    It is kept with the run's config, as the contract tests cannot see a fixture of this module.
    """
    config = request.config
    if _CELL not in config.stash:
        stack = contextlib.ExitStack()
        try:
            config.stash[_CELL] = stack.enter_context(Cell())
        except KernelRefuses as error:
            # Printed as well, since pytest lists the reasons for skips only on request.
            request.node.warn(pytest.PytestWarning(f"Grid Engine is not tested. {error}"))
            pytest.skip(str(error))
        except Unavailable as error:
            if os.environ.get("SLURMTUI_REQUIRE_SANDBOX") == "1":
                raise
            pytest.skip(f"the sandbox is not available\nWhy: {error.reason}\nTo enable them: {error.cure}")
        config.add_cleanup(stack.close)
    request.addfinalizer(config.stash[_CELL].delete_all)
    return config.stash[_CELL]


def prepare(kind, request, tmp_path):
    cell, settings = shared_cell(request), {"scheduler": "gridengine"}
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

    def __init__(self, request, tmp_path):
        self.cell = shared_cell(request)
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
