"""Whole `get` and `put` commands, beside scp and rsync.

Each goes into an empty folder, and is compared with its source. A relay adds the round trip. Like its peers,
slurmtui is given a path. Where the row names a job, it is given that, and must first ask for its folder.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median

import tomli_w

from benchmarks.processes import PeakMemory
from benchmarks.report import Figure
from benchmarks.stage import environment
from benchmarks.terminal import NotMeasured

RTT_MS = 50
MEGABYTE = 1_000_000
FILES_IN_A_FOLDER = 500


class Race:
    def __init__(self, stage):
        self._stage = stage
        self._ssh_config = str(stage.sandbox.ssh_config)
        self._workdir = stage.sandbox.folder("results")
        self.finished_job = stage.sandbox.sbatch("alpha", "true", cwd=self._workdir)
        self.queued_job = stage.sandbox.sbatch("alpha", "true", "--begin=now+1day", cwd=self._workdir)
        stage.sandbox.wait_forgotten("alpha", self.finished_job)
        self.peak_megabytes = 0
        self._shared = {}

    @contextmanager
    def logged_in(self, alias):
        """Meanwhile slurmtui uses the login of `slurmtui login`."""
        home = self._stage.new_folder()
        program, variables = self._slurmtui(alias, home), environment(home)
        subprocess.run([*program, "login"], env=variables, check=True, capture_output=True)
        self._shared = {"SLURMTUI_SOCKET_DIR": variables["SLURMTUI_SOCKET_DIR"]}
        try:
            yield
        finally:
            self._shared = {}
            subprocess.run([*program, "logout"], env=variables, check=True, capture_output=True)

    @contextmanager
    def source(self, name):
        path = self._workdir / name
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path)

    def seconds(self, source, alias, *peers, job=None, upload=False, rounds=None):
        """The median of each tool. They take turns, so that a busy moment falls on all."""
        times = {tool: [] for tool in ("slurmtui", *peers)}
        for _ in range(rounds or self._stage.loads):
            for tool, taken in times.items():
                taken.append(self._time(tool, source, alias, job, upload))
        return {tool: median(taken) for tool, taken in times.items()}

    def _time(self, tool, source, alias, job, upload):
        home, out = self._stage.new_folder(), self._stage.sandbox.folder("out")
        ends = (source, f"{alias}:{out}") if upload else (f"{alias}:{source}", out)
        if tool == "slurmtui":
            download = ["get", *((job, source.name) if job else ends[:1]), "-o", out]
            argv = [*self._slurmtui(alias, home), *(["put", ends[1], source] if upload else download)]
        else:
            argv = [*self._peer(tool), *ends]
        # Or the disk would still be busy with what the last one wrote.
        os.sync()
        try:
            began = time.perf_counter()
            variables = environment(home) | self._shared
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(argv, env=variables, **pipes) as process, PeakMemory(process.pid) as peak:
                said = process.communicate()[0].decode(errors="replace")
                seconds = time.perf_counter() - began
            if process.returncode or subprocess.run(["diff", "-rq", source, out / source.name]).returncode:
                raise NotMeasured(f"{tool} did not copy {source}:\n{said}")
        finally:
            shutil.rmtree(home)
            shutil.rmtree(out)
        if tool == "slurmtui":
            self.peak_megabytes = max(self.peak_megabytes, peak.megabytes)
        return seconds

    def _peer(self, tool):
        if tool == "scp":
            return ["scp", "-F", self._ssh_config, "-rpq"]
        return ["rsync", "-a", "-e", shlex.join(["ssh", "-F", self._ssh_config])]

    def _slurmtui(self, alias, home):
        config = home / "config.toml"
        config.write_text(
            tomli_w.dumps({"clusters": {alias: {"host": alias, "ssh_config": self._ssh_config}}})
        )
        return [sys.executable, "-m", "slurmtui", "--config", config]


def _write_file(path, megabytes):
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(MEGABYTE))


def _write_small_files(folder, count):
    for number in range(count):
        path = folder / f"part{number // FILES_IN_A_FOLDER}" / f"sample-{number}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.urandom(4000))


def _figure(measure, times, at_most_times):
    ours = times.pop("slurmtui")
    peer = min(times, key=times.get)
    return Figure(measure, ours, "s", peer, times[peer], at_most_times=at_most_times)


def _small_files(race, count, rounds, limit, login=""):
    with race.source("small") as folder:
        _write_small_files(folder, count)
        what = f"{count:,} files of 4 KB, {RTT_MS} ms{login}"
        yield _figure(
            f"Upload {what}", race.seconds(folder, "far", "rsync", upload=True, rounds=rounds), limit
        )
        yield _figure(f"Download {what}", race.seconds(folder, "far", "rsync", rounds=rounds), limit)
        # Asking accounting for the working directory is a good part of so short a command.
        for where, job, more in (("queue", race.queued_job, 0), ("accounting", race.finished_job, 0.1)):
            times = race.seconds(folder, "far", "rsync", job=job, rounds=rounds)
            yield _figure(f"Download {what}, job in {where}", times, limit + more)


def measure(stage):
    race = Race(stage)
    with stage.sandbox.link("alpha", RTT_MS) as link:
        stage.sandbox.add_alias("far", link)
        with race.source("large") as folder:
            _write_file(folder / "weights.bin", 512)
            times = race.seconds(folder, "far", "scp", "rsync", job=race.finished_job)
            yield _figure(f"Download 512 MB, {RTT_MS} ms round trip", times, 0.5)
            times = race.seconds(folder, "far", "rsync", upload=True)
            yield _figure(f"Upload 512 MB, {RTT_MS} ms round trip", times, 0.5)
        with race.logged_in("far"):
            yield from _small_files(race, 2000, 3 * stage.loads, 0.9, ", shared login")
        # These lie close to their limits, and a round is short.
        yield from _small_files(race, 2000, 3 * stage.loads, 1)
        yield from _small_files(race, 20_000, stage.loads, 1.25)
    with race.source("large") as folder:
        _write_file(folder / "weights.bin", 1000)
        # Each tool's time varies by half from one round to the next, with what the page cache costs it.
        rounds = 7 * stage.loads
        times = race.seconds(folder, "alpha", "scp", job=race.finished_job, rounds=rounds)
        yield _figure(f"Download 1 GB, loopback: median of {rounds}", times, 1.1)
    yield Figure("Peak memory in any of these transfers", race.peak_megabytes, "MB", at_most=150)
