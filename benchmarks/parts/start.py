"""From the start of the process to the first row.

The clock stops when a pending job's row shows, live or remembered. Each start has a fresh home folder
and its own tmux server.
"""

from statistics import median

from benchmarks import screens
from benchmarks.report import Figure
from benchmarks.stage import time_remembered_row


def _time_until(terminal, condition):
    with terminal:
        return terminal.time_start(condition, "the first row")


def _time_remembered(stage, account):
    with stage.slurmtui(account, stage.full_store(account)) as app:
        return time_remembered_row(app)


def _medians(stage, *starts):
    # In turns, so that a busy moment hits all alike. The first round only warms the caches.
    rounds = [[start() for start in starts] for _ in range(1 + stage.starts)][1:]
    return map(median, zip(*rounds, strict=True))


def measure(stage):
    few, many = stage.no_history, stage.long_history
    peer, with_few, with_many = _medians(
        stage,
        lambda: _time_until(stage.lazyslurm(few), screens.shows_queued_job),
        lambda: _time_until(stage.slurmtui(few), screens.has_live_row),
        lambda: _time_until(stage.slurmtui(many), screens.has_live_row),
    )
    name = "First live row, empty store"
    yield Figure(name, with_few, "s", "lazyslurm-py", peer, at_most_times=0.5)
    yield Figure(f"{name}, 100,000 jobs", with_many, "s", "no history", with_few, at_most_times=1.2)

    empty, with_few, with_many = _medians(
        stage,
        lambda: _time_until(stage.empty_app(), lambda screen: "nothing to show" in screen.text),
        lambda: _time_remembered(stage, few),
        lambda: _time_remembered(stage, many),
    )
    for jobs, seconds in (("20", with_few), ("100,000", with_many)):
        name = f"First remembered row, {jobs} jobs"
        yield Figure(name, seconds, "s", "empty Textual app", empty, at_most_times=1.5)
