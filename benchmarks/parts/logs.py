"""Opening a huge log, following one, and keys while a job floods one.

An opening lasts from `j` onto a running job until its last line shows. Growth of memory is the rise of the
peak over the openings, paging back and a jump to the first byte.
"""

import random
import shlex
import shutil
import time
from contextlib import contextmanager
from statistics import median

from benchmarks.processes import PeakMemory
from benchmarks.report import Figure
from benchmarks.stage import Account
from benchmarks.terminal import NotMeasured, Terminal
from slurmtui.timings import timings
from tests.sandbox import wait_until
from tests.sandbox.commands import BASE_ENVIRONMENT

SIZES = {"1 GB": 10**9, "10 GB": 10**10}
TEXT_BYTES = 20_000_000
OPENINGS, APPENDS, QUIET_APPENDS, PRESSES = 5, 20, 3, 60
LINE = "step {:9} loss 0.1234 lr 3e-4 " + "." * 24 + "\n"
# 10 MB/s for at most 30 s.
FLOOD = """
import sys, time
start = time.monotonic()
for tick in range(600):
    sys.stdout.write(f"flood {tick:9} loss 0.1234 lr 3e-4 {'.' * 63}\\n" * 5000)
    sys.stdout.flush()
    time.sleep(max(0, start + (tick + 1) / 20 - time.monotonic()))
time.sleep(600)
"""


class Logs:
    """A user whose running jobs have a small log, or one that the part fills."""

    def __init__(self, stage):
        self.stage, self.sandbox = stage, stage.sandbox
        self.user = self.sandbox.add_user()
        self.alias = f"logs-{self.user.name}"
        self.sandbox.add_alias(self.alias, self.sandbox.servers["alpha"], user=self.user)

    @contextmanager
    def job(self, name, body="sleep 3000"):
        """Yields its log."""
        log = self.user.home / f"{name}.out"
        options = (f"--job-name={name}", f"--output={log}", "--open-mode=append")
        job = self.sandbox.sbatch("alpha", body, *options, user=self.user)
        try:
            wait_until(log.exists)
            yield log
        finally:
            self.sandbox.run("alpha", "scancel", job, user=self.user)
            self.sandbox.wait_for("alpha", job, "CANCELLED")
            log.unlink()

    def tools(self):
        account = Account(self.user, "alpha", self.alias, 0)
        return self.stage.slurmtui(account), self.stage.turm(account)

    def tail(self, *arguments):
        remote = shlex.join(["tail", *map(str, arguments)])
        ssh = ["ssh", "-tt", "-F", self.sandbox.ssh_config, self.alias, f"{remote}; exec cat"]
        return Terminal(ssh, BASE_ENVIRONMENT, self.stage.new_folder())


def _shows(text):
    return lambda screen: text in screen.text


def _append(log, text):
    with log.open("a") as file:
        file.write(f"{text}\n")


def _fill(log, size):
    """Text at both ends and a hole between, which takes no room and no time."""
    text = "".join(LINE.format(step) for step in range(TEXT_BYTES // len(LINE.format(0)))).encode()
    with log.open("r+b") as file:
        file.write(text)
        file.seek(size - len(text))
        file.write(text + b"end of the large log\n")


def _opening(logs):
    small_end, large_end = "end of the small log", "end of the large log"
    # The app lists the newest job first.
    with logs.job("large") as large, logs.job("small") as small:
        _append(small, small_end)
        for label, size in SIZES.items():
            large.write_text("")
            app, peer = logs.tools()
            with app:
                app.see(_shows(small_end), "the small log")
                app.wait_until_idle()
                with PeakMemory(app.pid) as before:
                    _fill(large, size)
                times = []
                with PeakMemory(app.pid) as after:
                    for _ in range(OPENINGS):
                        times.append(app.time_key("j", _shows(large_end), "the large log's end"))
                        app.wait_until_idle()
                        app.time_key("k", _shows(small_end), "the small log")
                        app.wait_until_idle()
                    _roam(app, large_end)
            tails = []
            for _ in range(OPENINGS):
                with logs.tail(large) as tail:
                    tails.append(tail.time_start(_shows(large_end), "the large log's end"))
            name = f"End of a {label} log on screen: median of {OPENINGS}"
            yield Figure(name, median(times), "s", "ssh tail", median(tails), at_most=0.3)
            growth = (f"Growth of memory, {label} log", after.megabytes - before.megabytes, "MB")
            # turm reads the whole file into memory.
            if size == min(SIZES.values()):
                seconds, megabytes = _turm_opening(peer, large, size, small_end, large_end)
                yield Figure(name, median(times), "s", "turm, once", seconds, at_most=0.3)
                yield Figure(*growth, "turm", megabytes, at_most=30)
            else:
                yield Figure(*growth, at_most=30)


def _roam(app, large_end):
    """Back through many reads, and to the first byte."""
    app.time_key("j", _shows(large_end), "the large log's end")
    app.press("z")
    for _ in range(500):
        app.press("PageUp")
        time.sleep(0.01)
    app.time_key("g", _shows(LINE.format(0).strip()), "the first line")
    app.wait_until_idle()


def _turm_opening(peer, large, size, small_end, large_end):
    """Returns seconds and megabytes."""
    large.write_text("not filled yet\n")
    with peer:
        peer.see(lambda screen: "small" in screen.text and "large" in screen.text, "both jobs")
        # Its order is squeue's, so either job can be first.
        peer.press("g")
        peer.see(lambda screen: small_end in screen.text or "not filled yet" in screen.text, "a log")
        key = "j" if small_end in peer.screen.text else "k"
        if key == "k":
            peer.time_key("j", _shows(small_end), "the small log")
        with PeakMemory(peer.pid) as before:
            _fill(large, size)
        with PeakMemory(peer.pid) as after:
            pressed = peer.press(key)
            seconds = peer.see(_shows(large_end), "the large log's end", 120) - pressed
    return seconds, after.megabytes - before.megabytes


def _time_append(terminal, log):
    # Uneven, so that lines cannot fall into step with a program's reads.
    time.sleep(random.uniform(0.05, 0.35))
    text, written = f"appended {random.getrandbits(40)}", time.perf_counter()
    _append(log, text)
    return terminal.see(_shows(text), "the new line") - written


def _following(logs):
    with logs.job("followed") as log:
        _append(log, "first line")
        app, peer = logs.tools()
        worst = {}
        for name, terminal in (("turm", peer), ("ssh tail -f", logs.tail("-f", log))):
            with terminal:
                _time_append(terminal, log)
                worst[name] = max(_time_append(terminal, log) for _ in range(APPENDS))
        with app:
            _time_append(app, log)
            ours = max(_time_append(app, log) for _ in range(APPENDS))
            for name, theirs in worst.items():
                yield Figure(f"Appended line shows: worst of {APPENDS}", ours, "s", name, theirs, at_most=0.5)
            late = []
            for _ in range(QUIET_APPENDS):
                time.sleep(timings().log_quiet_after + random.uniform(1, 4))
                late.append(_time_append(app, log))
            yield Figure(
                f"The same after a quiet minute: worst of {QUIET_APPENDS}", max(late), "s", at_most=3
            )


def _flooded(logs):
    with logs.job(
        "flood", f"until [ -e go ]; do sleep 0.1; done\nexec python3 -c {shlex.quote(FLOOD)}"
    ) as log:
        app, _ = logs.tools()
        with app:
            app.see(_shows("No output yet"), "the empty log")
            app.press("z")
            app.wait_until_idle()
            with PeakMemory(app.pid) as before:
                (logs.user.home / "go").touch()
            with PeakMemory(app.pid) as after:
                app.see(_shows("loss"), "the flood")
                began, size, times = time.perf_counter(), log.stat().st_size, []
                for _ in range(PRESSES // 2):
                    for key, word in (("k", "paused"), ("G", "following")):
                        # Longer while it follows, which is when it has work to do.
                        time.sleep(random.uniform(0.3, 0.6) if key == "k" else 0.05)
                        times.append(1000 * app.time_key(key, _shows(word), word))
                rate = (log.stat().st_size - size) / (time.perf_counter() - began)
        if rate < 9e6:
            raise NotMeasured(f"The job wrote only {rate / 1e6:.1f} MB/s.")
    yield Figure(f"Key while a job writes 10 MB/s: median of {PRESSES}", median(times), "ms", at_most=100)
    yield Figure("Key while a job writes 10 MB/s: worst", max(times), "ms", at_most=100)
    yield Figure("Growth of memory while it does", after.megabytes - before.megabytes, "MB", at_most=30)


def measure(stage):
    if shutil.disk_usage(stage.sandbox.root).free < 10**9:
        raise NotMeasured(f"This part needs 1 GB of free disk in {stage.sandbox.root}.")
    for part in (_opening, _flooded, _following):
        yield from part(Logs(stage))
