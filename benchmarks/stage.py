"""The users, jobs and programs that the measures share. Each is made on first use."""

import itertools
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tomli_w

from benchmarks import screens
from benchmarks.peers import peer_program
from benchmarks.terminal import NotMeasured, Terminal
from tests.sandbox import User
from tests.sandbox.commands import BASE_ENVIRONMENT, PATH
from tests.support.history import fill_history

PENDING = 20
LOAD_TIMEOUT = 180
TERMINAL_VARIABLES = {"TERM": "tmux-256color", "COLORTERM": "truecolor"}


@dataclass(frozen=True)
class Account:
    """A user with jobs of their own, and the SSH alias that logs them in."""

    user: User
    cluster: str
    alias: str
    jobs: int

    def is_loaded(self, screen):
        return screens.has_loaded(screen, self.jobs)


class Stage:
    def __init__(self, sandbox, starts, loads, minutes):
        self.sandbox = sandbox
        self.starts = starts
        self.loads = loads
        self.minutes = minutes
        self._numbers = itertools.count(1)
        self._stores = {}

    @cached_property
    def no_history(self):
        return self.add_account()

    @cached_property
    def short_history(self):
        return self.add_account(history=10_000)

    @cached_property
    def long_history(self):
        # Apart, so that its rows slow nobody else's sacct.
        return self.add_account("beta", history=100_000)

    def add_account(self, cluster="alpha", history=0, link=None):
        user = self.sandbox.add_user()
        alias = f"login{next(self._numbers)}"
        self.sandbox.add_alias(alias, link or self.sandbox.servers[cluster], user=user)
        account = Account(user, cluster, alias, PENDING + history)
        for number in range(PENDING):
            self.submit(account, f"queued-{number:02}")
        if history:
            fill_history(self.sandbox, cluster, history, user=user)
        return account

    def submit(self, account, name):
        options = ("--begin=now+1day", f"--job-name={name}")
        self.sandbox.sbatch(account.cluster, "true", *options, user=account.user)

    def full_store(self, account):
        """A state folder as the app leaves it once it has loaded all of the account's jobs."""
        if account not in self._stores:
            state = self.new_folder()
            with self.slurmtui(account, state) as app:
                app.see(account.is_loaded, "all jobs", LOAD_TIMEOUT)
                app.wait_until_idle()
                app.time_exit("q")
            self._stores[account] = state
        # A copy, so that no run inherits another's sort order or half-written store.
        return shutil.copytree(self._stores[account], self.new_folder() / "state")

    def new_folder(self):
        folder = self.sandbox.root / f"run{next(self._numbers)}"
        folder.mkdir()
        return folder

    def slurmtui(self, account, state=None):
        """Without `state` its store is empty."""
        return self.slurmtui_on({account.cluster: account.alias}, state)

    def slurmtui_on(self, hosts, state=None, program=("-m", "slurmtui"), **variables):
        home, ssh_config = self.new_folder(), str(self.sandbox.ssh_config)
        clusters = {name: {"host": host, "ssh_config": ssh_config} for name, host in hosts.items()}
        config = home / "config.toml"
        config.write_text(tomli_w.dumps({"clusters": clusters}))
        argv = [sys.executable, *program, "--config", config]
        return _terminal(argv, home, XDG_STATE_HOME=state or home / "state", **variables)

    def empty_app(self):
        return _terminal([sys.executable, Path(__file__).with_name("empty_app.py")], self.new_folder())

    def lazyslurm(self, account, home=None):
        home = home or self.new_folder()
        # It has no option for an ssh_config, and ssh does not look for one in $HOME.
        ssh = shlex.join([shutil.which("ssh", path=PATH), "-F", str(self.sandbox.ssh_config)])
        (home / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (home / "ssh").chmod(0o755)
        # Without --no-live it would connect to the names of the nodes.
        argv = [peer_program("lazyslurm"), "--no-live", "--remote", f"{account.user.name}@{account.alias}"]
        return _terminal(argv, home, PATH=f"{home}:{PATH}")

    def turm(self, account):
        """It has no remote mode, so it runs as on a login node."""
        folder, user = self.new_folder(), account.user
        # The user may not be able to reach the checkout.
        program = shutil.copy(peer_program("turm"), folder)
        folder.chmod(0o755)
        argv = ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups", program, "--me"]
        return _terminal(argv, folder, **self.sandbox.environment(account.cluster, user))


def time_remembered_row(app):
    """Also makes sure that a run on a full store really opens from it."""
    seconds = app.time_start(screens.grid_names, "the first row")
    if not screens.has_remembered_row(app.screen):
        raise NotMeasured(f"The first row was not a remembered one:\n{app.screen.text}")
    return seconds


def environment(home):
    """That of a user with this home folder, who shares logins with no other."""
    return {**BASE_ENVIRONMENT, "HOME": home, "SLURMTUI_SOCKET_DIR": home / "sockets"}


def _terminal(argv, home, **variables):
    return Terminal(argv, {**environment(home), **TERMINAL_VARIABLES, **variables}, home)
