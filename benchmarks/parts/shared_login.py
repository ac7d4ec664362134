"""Commands and the app after `slurmtui login`, beside a fresh `ssh` and lazyslurm-py on its open master.

`jobs` lists both the queue and accounting, and so does its peer. A relay adds the round trip.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

import tomli_w

from benchmarks import screens
from benchmarks.report import Figure
from benchmarks.stage import environment
from benchmarks.terminal import NotMeasured
from tests.sandbox import wait_until

RTT_MS = 50
MEGABYTES = 512


def _seconds(argv, home, expected=""):
    began = time.perf_counter()
    result = subprocess.run(
        argv, env=environment(home), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if result.returncode or expected not in result.stdout:
        raise NotMeasured(f"{argv} failed:\n{result.stdout}{result.stderr}")
    return seconds


def _medians(rounds, *timers):
    # In turns, so that a busy moment hits all alike. The first round only warms the caches.
    taken = [[timer() for timer in timers] for _ in range(1 + rounds)][1:]
    return map(median, zip(*taken, strict=True))


class Laptop:
    def __init__(self, stage, account):
        self.home = stage.new_folder()
        self.ssh = ["ssh", "-F", stage.sandbox.ssh_config, account.alias]
        cluster = {"host": account.alias, "ssh_config": str(stage.sandbox.ssh_config)}
        (self.home / "config.toml").write_text(tomli_w.dumps({"clusters": {"alpha": cluster}}))

    def run(self, *arguments, expected=""):
        argv = [sys.executable, "-m", "slurmtui", "--config", self.home / "config.toml", *arguments]
        return _seconds(argv, self.home, expected)

    @contextmanager
    def logged_in(self):
        self.run("login")
        try:
            yield self
        finally:
            self.run("logout", expected="logged out")


def _commands(stage, account, laptop):
    folder = stage.sandbox.folder("run", account.user)
    job = stage.sandbox.sbatch("alpha", "seq 100000; sleep 3600", cwd=folder, user=account.user)
    log = folder / f"slurm-{job}.out"
    wait_until(lambda: log.exists() and log.read_text().endswith("100000\n"))
    for name, arguments, peer, command, expected, limit in (
        ("status JOB", ("status", job), "ssh squeue", f"squeue -j {job} -o %T", "RUNNING", 0.5),
        (
            "jobs",
            ("jobs",),
            "ssh squeue and sacct",
            "squeue --me -o %j; sacct -X -S now-7days",
            "queued-19",
            1,
        ),
        ("logs --lines 20", ("logs", job, "--lines=20"), "ssh tail", f"tail -n 20 '{log}'", "99981\n", 1),
    ):
        ours, theirs = _medians(
            stage.starts,
            lambda: laptop.run(*arguments, expected=expected),  # noqa: B023
            lambda: _seconds([*laptop.ssh, command], laptop.home, expected),  # noqa: B023
        )
        yield Figure(f"Shared login, {RTT_MS} ms: `{name}`", ours, "s", peer, theirs, at_most_times=limit)
    stage.sandbox.run("alpha", "scancel", job, user=account.user)


@contextmanager
def _master_of_lazyslurm(stage, account, laptop):
    """Yields a home in which its master is open, with no lazyslurm-py beside it to take a core."""
    home = stage.new_folder()
    with stage.lazyslurm(account, home) as first:
        first.see(screens.shows_queued_job, "the first row")
        (path,) = home.rglob("*.sock")
    path.unlink(missing_ok=True)
    with subprocess.Popen([*laptop.ssh, "-MN", "-S", path], stdin=subprocess.DEVNULL) as master:
        try:
            wait_until(path.exists)
            yield home
        finally:
            master.terminate()


def _first_row(stage, account, laptop, where):
    def seconds(terminal, condition):
        with terminal:
            return terminal.time_start(condition, "the first row")

    sockets = {"SLURMTUI_SOCKET_DIR": environment(laptop.home)["SLURMTUI_SOCKET_DIR"]}
    with _master_of_lazyslurm(stage, account, laptop) as home:
        logins = stage.sandbox.servers["alpha"].logins()
        ours, theirs = _medians(
            stage.starts,
            lambda: seconds(stage.slurmtui_on({"alpha": account.alias}, **sockets), screens.has_live_row),
            lambda: seconds(stage.lazyslurm(account, home), screens.shows_queued_job),
        )
        if stage.sandbox.servers["alpha"].logins() != logins:
            raise NotMeasured("One of them logged in again.")
    name = f"Shared login, {where}: first live row"
    return Figure(name, ours, "s", "lazyslurm-py on its master", theirs, at_most_times=0.5)


def _download(stage, account, shared, where):
    source = stage.sandbox.folder("large", account.user) / "weights.bin"
    source.write_bytes(os.urandom(MEGABYTES * 10**6))

    def seconds(laptop):
        out = stage.new_folder()
        os.sync()
        taken = laptop.run("get", f"alpha:{source}", "-o", out)
        _seconds(["cmp", source, out / source.name], laptop.home)
        shutil.rmtree(out)
        return taken

    alone = Laptop(stage, account)
    ours, theirs = _medians(stage.loads, lambda: seconds(shared), lambda: seconds(alone))
    source.unlink()
    name = f"Shared login, {where}: download {MEGABYTES} MB"
    return Figure(name, ours, "s", "its own login", theirs, at_most_times=1.1)


def measure(stage):
    with stage.sandbox.link("alpha", RTT_MS) as link:
        far = stage.add_account(link=link)
        with Laptop(stage, far).logged_in() as laptop:
            yield _first_row(stage, far, laptop, f"{RTT_MS} ms")
            yield from _commands(stage, far, laptop)
            yield _download(stage, far, laptop, f"{RTT_MS} ms")
    near = stage.no_history
    with Laptop(stage, near).logged_in() as laptop:
        yield _first_row(stage, near, laptop, "loopback")
        yield _download(stage, near, laptop, "loopback")
