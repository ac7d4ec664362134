"""Whole `get` commands, beside scp and rsync.

Each goes into an empty folder, and is compared with its source. A relay adds the round trip. The job has
left the queue unless the row says otherwise, so `get` asks accounting for its folder.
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
from benchmarks.terminal import NotMeasured
from tests.sandbox.commands import BASE_ENVIRONMENT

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

    @contextmanager
    def source(self, name):
        path = self._workdir / name
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path)

    def seconds(self, source, alias, *peers, job=None, rounds=None):
        """The median of each tool. They take turns, so that a busy moment falls on all."""
        times = {tool: [] for tool in ("slurmtui", *peers)}
        for _ in range(rounds or self._stage.loads):
            for tool, taken in times.items():
                taken.append(self._time(tool, source, alias, job or self.finished_job))
        return {tool: median(taken) for tool, taken in times.items()}

    def _time(self, tool, source, alias, job):
        home = self._stage.new_folder()
        (out := home / "out").mkdir()
        argv = self._argv(tool, source, alias, job, out)
        # Or the disk would still be busy with what the last one wrote.
        os.sync()
        try:
            began = time.perf_counter()
            environment = {**BASE_ENVIRONMENT, "HOME": home}
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(argv, env=environment, **pipes) as process, PeakMemory(process.pid) as peak:
                said = process.communicate()[0].decode(errors="replace")
                seconds = time.perf_counter() - began
            if process.returncode or subprocess.run(["diff", "-rq", source, out / source.name]).returncode:
                raise NotMeasured(f"{tool} did not copy {source}:\n{said}")
        finally:
            shutil.rmtree(home)
        if tool == "slurmtui":
            self.peak_megabytes = max(self.peak_megabytes, peak.megabytes)
        return seconds

    def _argv(self, tool, source, alias, job, out):
        if tool == "scp":
            return ["scp", "-F", self._ssh_config, "-rpq", f"{alias}:{source}", out]
        if tool == "rsync":
            return [
                "rsync",
                "-a",
                "-e",
                shlex.join(["ssh", "-F", self._ssh_config]),
                f"{alias}:{source}",
                out,
            ]
        config = out.with_name("config.toml")
        config.write_text(
            tomli_w.dumps({"clusters": {"alpha": {"host": alias, "ssh_config": self._ssh_config}}})
        )
        return [
            sys.executable,
            "-m",
            "slurmtui",
            "--config",
            config,
            "get",
            job,
            source.name,
            "-o",
            out,
        ]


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


def measure(stage):
    race = Race(stage)
    with stage.sandbox.link("alpha", RTT_MS) as link:
        stage.sandbox.add_alias("far", link)
        with race.source("large") as folder:
            _write_file(folder / "weights.bin", 512)
            times = race.seconds(folder, "far", "scp", "rsync")
            yield _figure(f"Download 512 MB, {RTT_MS} ms round trip", times, 0.5)
        for count in (2000, 20_000):
            with race.source("small") as folder:
                _write_small_files(folder, count)
                # Asking accounting for the working directory is a good part of so short a command.
                for where, job in (("queue", race.queued_job), ("accounting", race.finished_job)):
                    times = race.seconds(folder, "far", "rsync", job=job)
                    yield _figure(
                        f"Download {count:,} files of 4 KB, {RTT_MS} ms, job in {where}", times, 1.25
                    )
    with race.source("large") as folder:
        _write_file(folder / "weights.bin", 1000)
        # Each tool's time varies by half from one round to the next, with what the page cache costs it.
        rounds = 7 * stage.loads
        times = race.seconds(folder, "alpha", "scp", rounds=rounds)
        yield _figure(f"Download 1 GB, loopback: median of {rounds}", times, 1.1)
    yield Figure("Peak memory in any of these downloads", race.peak_megabytes, "MB", at_most=150)
