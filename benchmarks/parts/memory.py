"""Peak memory and the time to load all jobs, at two sizes.

Memory is the sum of VmHWM over the process and its children, in the worst of the loads. A megabyte is
1,000,000 bytes. A load lasts from the start of the process until the tally counts every job.
"""

from statistics import median

from benchmarks.processes import PeakMemory
from benchmarks.report import Figure
from benchmarks.stage import LOAD_TIMEOUT, time_remembered_row

TARGET_MB = 200
LINEAR = 100_000 / 10_000


def _load(stage, account, state):
    with stage.slurmtui(account, state) as app, PeakMemory(app.pid) as peak:
        if state:
            time_remembered_row(app)
        seconds = app.time_start(account.is_loaded, "all jobs", LOAD_TIMEOUT)
        # The store may still be being written.
        app.wait_until_idle()
    return seconds, peak.megabytes


def _typical_load(stage, account, make_state):
    """The median time and the highest peak."""
    seconds, peaks = zip(
        *(_load(stage, account, make_state(account)) for _ in range(stage.loads)), strict=True
    )
    return median(seconds), max(peaks)


def measure(stage):
    yield Figure("Peak memory, 20 jobs", _load(stage, stage.no_history, None)[1], "MB")
    for source, make_state in (("sacct", lambda _: None), ("the store", stage.full_store)):
        short_time, short_peak = _typical_load(stage, stage.short_history, make_state)
        seconds, peak = _typical_load(stage, stage.long_history, make_state)
        jobs, fewer = f"100,000 jobs from {source}", "10,000 jobs"
        yield Figure(f"Peak memory, {jobs}", peak, "MB", at_most=TARGET_MB)
        yield Figure(f"Growth of memory, {jobs}", peak, "MB", fewer, short_peak, at_most_times=LINEAR)
        yield Figure(f"Time to load {jobs}", seconds, "s", fewer, short_time, at_most_times=LINEAR)
