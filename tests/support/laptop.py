"""A user's machine: a config file, a download folder, and the two ways to run the program."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import tomli_w

from slurmtui.services.workspace import Workspace, load_config
from slurmtui.store.preferences import preferences_file
from slurmtui.timings import timings
from slurmtui.tui.app import SlurmtuiApp
from tests.support import warm_python
from tests.support.driver import Driver

PROGRAM = (sys.executable, "-m", "slurmtui")
_SECONDS_TO_RUN = 120


class NobodyToAsk:
    async def ask(self, question):
        raise AssertionError(f"asked {question}")


class Laptop:
    def __init__(self, folder: Path, ssh_config: Path | None = None):
        self.folder = folder
        self.ssh_config = ssh_config
        self.config = folder / "config.toml"
        self.downloads = folder / "downloads"
        self.state = preferences_file().parent
        self.configure()

    def configure(self, *aliases, keys=None, **clusters):
        """Each alias of the sandbox becomes a cluster of that name; keywords give further settings."""
        tables = {alias: {"host": alias} for alias in aliases}
        for name, settings in clusters.items():
            tables[name] = tables.get(name, {}) | settings
        for table in tables.values():
            if "host" in table:
                table.setdefault("ssh_config", str(self.ssh_config))
        config = {"download_dir": str(self.downloads), "clusters": tables, "keys": keys or {}}
        self.config.write_text(tomli_w.dumps(config))
        return self

    @property
    def crashes(self):
        return "".join(path.read_text() for path in self.state.glob("crash-*"))

    def file(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def argv(self, *arguments):
        config = ("--config", self.config) if self.config else ()
        return [*PROGRAM, *map(str, (*config, *arguments))]

    @contextmanager
    def start(self, *arguments, env=None, **options):
        """With no terminal, as from cron."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        options = {"cwd": self.folder, "env": os.environ | (env or {}), "start_new_session": True} | pipes
        with subprocess.Popen(self.argv(*arguments), **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, code=0, env=None, fresh=False):
        """In a fork of a warm interpreter. `fresh` is for tests of imports and of what a process inherits."""
        argv, environment = self.argv(*arguments), os.environ | (env or {})
        if fresh or not warm_python.can_fork(environment):
            with self.start(*arguments, env=env) as process:
                stdout, stderr = process.communicate(timeout=_SECONDS_TO_RUN)
            status = process.returncode
        else:
            args = argv[len(PROGRAM) :]
            status, stdout, stderr = warm_python.run(
                args, self.folder, environment, _SECONDS_TO_RUN, timings()
            )
        result = subprocess.CompletedProcess(
            argv, status, stdout.decode(errors="surrogateescape"), stderr.decode()
        )
        assert "Traceback" not in result.stderr and not self.crashes, result.stderr + self.crashes
        assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def workspace(self, prompter=None):
        return Workspace(load_config(self.config), self.config, prompter or NobodyToAsk())

    @asynccontextmanager
    async def app(self, size=(140, 40)):
        app = SlurmtuiApp(self.workspace, preferences_file=preferences_file())
        async with app.run_test(size=size, notifications=True) as pilot:
            try:
                yield Driver(pilot)
            finally:
                # As on a real exit. `run_test` would leave them at work on widgets that it takes apart.
                app.workers.cancel_all()
