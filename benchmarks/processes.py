"""What a process and its descendants use, from /proc."""

import contextlib
import os
import re
import signal
import threading
from pathlib import Path

SAMPLE_EVERY = 0.05


def _read(path):
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _stat(pid):
    """The fields after the name, which may hold spaces."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def is_running(pid):
    return _stat(pid)[:1] not in ([], ["Z"])


def process_tree(pid):
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    children = [child for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]
    return [pid, *(member for child in children for member in process_tree(int(child)))]


def cpu_seconds(pid):
    """User and system time, including that of children who have ended."""
    ticks = sum(int(field) for member in process_tree(pid) for field in _stat(member)[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_megabytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", _read(f"/proc/{pid}/status"))[1]) * 1024 / 1e6


def kill_process_tree(pid):
    for member in process_tree(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


class PeakMemory:
    """The kernel keeps each process's peak. Sampling is for children who end early."""

    def __init__(self, pid):
        self.megabytes = 0
        self._pid = pid
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._sample()

    def _watch(self):
        while not self._done.wait(SAMPLE_EVERY):
            self._sample()

    def _sample(self):
        statuses = "".join(_read(f"/proc/{member}/status") for member in process_tree(self._pid))
        kibibytes = sum(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses)))
        self.megabytes = max(self.megabytes, kibibytes * 1024 / 1e6)
