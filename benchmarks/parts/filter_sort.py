"""Filtering and sorting 100,000 jobs.

A filter's key ends when the count is right and the rows have changed, and a sort when the header's arrow
has moved. Clearing the filter includes Textual's wait to tell Esc from the start of a sequence.
"""

from statistics import median

from benchmarks import screens
from benchmarks.report import Figure
from benchmarks.stage import LOAD_TIMEOUT
from slurmtui.model.columns import COLUMNS

TARGET = 0.4
ROUNDS = 2


def _time_count(app, key, count):
    def has_applied(screen):
        return screens.matches(screen) == count and screens.grid_ids(screen) != before

    app.wait_until_idle()
    before = screens.grid_ids(app.look())
    return app.time_key(key, has_applied, f"{count or 'all'} matching jobs")


def _begin_filter(app, text):
    app.press("/")
    app.wait_until_idle()
    app.type(text)
    app.see(lambda screen: f" {text}" in screen.text, "the filter's text")


def _filter_times(app):
    failed = screens.tally(app.look())["failed"]
    _begin_filter(app, "state:")
    yield _time_count(app, "f", failed)
    yield _time_count(app, "Escape", None)
    # A bare word is looked for in several fields of every job. This one fits queued-10 to queued-19.
    _begin_filter(app, "queued-1")
    app.see(lambda screen: screens.matches(screen) == 10, "10 matching jobs")
    yield _time_count(app, "7", 1)
    yield _time_count(app, "BSpace", 10)
    yield _time_count(app, "Escape", None)


def _time_sort(app):
    app.wait_until_idle()
    before = screens.sorted_by(app.look())
    return app.time_key(">", lambda screen: screens.sorted_by(screen) != before, "another sort column")


def measure(stage):
    account = stage.long_history
    with stage.slurmtui(account, stage.full_store(account)) as app:
        app.see(account.is_loaded, "all jobs", LOAD_TIMEOUT)
        filters = [seconds for _ in range(ROUNDS) for seconds in _filter_times(app)]
        sorts = [_time_sort(app) for column in COLUMNS.values() if column.shown_by_default]
    for name, times in (("Filter", filters), ("Sort", sorts)):
        yield Figure(f"{name} 100,000 jobs: median of {len(times)}", median(times), "s", at_most=TARGET)
        yield Figure(f"{name} 100,000 jobs: worst", max(times), "s", at_most=TARGET)
