"""A folder of 100,000 entries in the browser.

The clock runs from `f` until the first rows show, and then until the full count does.
"""

import time
from statistics import median

from benchmarks import screens
from benchmarks.report import Figure

ENTRIES = 100_000


def _cursor(screen):
    return next((line[:30] for line in screen.lines if line.startswith("▌")), None)


def _visit(app):
    """Seconds to the first rows and to all of them, and the milliseconds of each key in between."""
    began = time.perf_counter()
    first = app.time_key("f", lambda screen: "part_" in screen.text, "the first rows")
    keys = []
    while f"{ENTRIES:,} items" not in app.look().text:
        before = _cursor(app.screen)
        keys.append(
            1000 * app.time_key("j", lambda screen, row=before: _cursor(screen) != row, "the next row")
        )
        time.sleep(0.05)
    took = time.perf_counter() - began
    app.time_key("1", screens.shows_queued_job, "the jobs")
    return first, took, keys


def measure(stage):
    account = stage.add_account()
    stage.sandbox.run("alpha", "sh", "-c", f"seq -f part_%.0f {ENTRIES} | xargs touch", user=account.user)
    with stage.slurmtui(account) as app:
        app.see(screens.has_live_row, "the jobs")
        app.wait_until_idle()
        first, whole, keys = zip(*(_visit(app) for _ in range(stage.loads)), strict=True)
    name = "Folder of 100,000 entries"
    yield Figure(f"{name}: first rows, worst of {len(first)}", max(first), "s", at_most=1)
    yield Figure(f"{name}: all of them", median(whole), "s")
    yield Figure(
        f"{name}: slowest key meanwhile", max(max(each, default=0) for each in keys), "ms", at_most=300
    )
