"""From a key to its effect on the screen.

A move ends when the cursor is on the next job and no other, and a scroll when every visible row shows
another job. While jobs load, the worst key stands for the longest stall, which can be longer by one pause.
"""

import itertools
import random
import time
from statistics import median

from benchmarks import screens
from benchmarks.report import Figure
from benchmarks.stage import LOAD_TIMEOUT, PENDING, time_remembered_row
from benchmarks.terminal import NotMeasured

PRESSES = 60
LONGEST_STALL_MS = 300
# Few enough rows that the view never scrolls.
SWING = 6


def _pause():
    # Uneven, so that the keys cannot fall into step with a program's frame timer.
    time.sleep(random.uniform(0.03, 0.07))


def _moves(terminal, names, cursor):
    """Walks the cursor down and up without end, and yields the milliseconds of each step."""
    terminal.see(lambda screen: cursor(screen) and len(names(screen)) > SWING, "the cursor")
    for key, step in itertools.cycle([("j", 1)] * SWING + [("k", -1)] * SWING):
        listed = names(terminal.screen)
        wanted = listed[listed.index(cursor(terminal.screen)) + step]
        yield 1000 * terminal.time_key(
            key, lambda screen, job=wanted: cursor(screen) == job, f"{wanted} chosen"
        )
        _pause()
        terminal.see(lambda screen: cursor(screen) and len(names(screen)) > SWING, "the cursor")


def _grid_moves(app):
    return _moves(app, screens.grid_names, screens.grid_cursor)


def _scroll(app, key):
    _pause()
    before = screens.grid_ids(app.look())

    def every_row_changed(screen):
        now = screens.grid_ids(screen)
        return len(now) == len(before) and all(old != new for old, new in zip(before, now, strict=True))

    return 1000 * app.time_key(key, every_row_changed, "another job on every row")


def _moves_while_loading(stage, account, state):
    times = []
    with stage.slurmtui(account, state) as app:
        if state:
            time_remembered_row(app)
        for milliseconds in _grid_moves(app):
            times.append(milliseconds)
            if account.is_loaded(app.screen):
                break
            if time.perf_counter() - app.started > LOAD_TIMEOUT:
                raise NotMeasured(f"The jobs never finished loading:\n{app.screen.text}")
    return times


def _figures(name, times, turm, at_most_times):
    yield Figure(
        f"{name}: median of {len(times)}", median(times), "ms", "turm", median(turm), None, at_most_times
    )
    yield Figure(f"{name}: worst", max(times), "ms", "turm", max(turm), at_most=LONGEST_STALL_MS)


def measure(stage):
    account = stage.long_history
    state = stage.full_store(account)
    with stage.turm(stage.no_history) as peer:
        peer.see(lambda screen: len(screens.turm_names(screen)) == PENDING, "turm's jobs")
        peer.wait_until_idle()
        turm = list(itertools.islice(_moves(peer, screens.turm_names, screens.turm_cursor), PRESSES))

    with stage.slurmtui(account, state) as app:
        app.see(account.is_loaded, "all jobs", LOAD_TIMEOUT)
        app.wait_until_idle()
        moves = list(itertools.islice(_grid_moves(app), PRESSES))
        # From here on the cursor is on the last visible row, so j scrolls too.
        app.press("PageDown")
        app.press("PageDown")
        app.wait_until_idle()
        pages = [_scroll(app, "PageDown") for _ in range(PRESSES // 2)]
        lines = [_scroll(app, "j") for _ in range(PRESSES // 2)]
    yield from _figures("Cursor move, 100,000 jobs", moves, turm, 2)
    yield from _figures("Scroll by a line, 100,000 jobs", lines, turm, 4)
    yield from _figures("Scroll by a page, 100,000 jobs", pages, turm, 4)

    from_sacct = _moves_while_loading(stage, account, None)
    yield from _figures("Cursor move while they load from sacct", from_sacct, turm, 2)
    # This load is short, so it takes several to gather enough keys.
    loads = [_moves_while_loading(stage, account, stage.full_store(account)) for _ in range(stage.loads)]
    yield from _figures("Cursor move while they load from the store", list(itertools.chain(*loads)), turm, 2)
