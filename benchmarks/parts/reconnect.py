"""A connection that is cut, and one that falls silent.

A drop lasts until a job submitted just before the cut is counted. A freeze starts just after a poll, and
lasts until the cluster's badge no longer says live.
"""

import time
from statistics import median

from benchmarks import screens
from benchmarks.report import Figure
from benchmarks.terminal import NotMeasured

DROPS = 3
# A connection that breaks again at once is flapping, and the app is right to back off from that.
STEADY_FOR = 2


def _submit_unseen_job(stage, account, app):
    """Returns a condition that only a later poll can meet."""
    pending = screens.tally(app.look())["pending"]
    stage.submit(account, "unseen")
    return lambda screen: screens.is_live(screen) and screens.tally(screen).get("pending") == pending + 1


def _time_drop(stage, account, app, link):
    time.sleep(STEADY_FOR)
    server = stage.sandbox.servers[account.cluster]
    logins, is_fresh = server.logins(), _submit_unseen_job(stage, account, app)
    if is_fresh(app.look()):
        # A regular poll came between.
        return _time_drop(stage, account, app, link)
    dropped = time.perf_counter()
    link.drop()
    seconds = app.see(is_fresh, "a job that was submitted just before the drop", 60) - dropped
    if server.logins() == logins:
        raise NotMeasured("The new job showed without a new login.")
    return seconds


def measure(stage):
    with stage.sandbox.link("alpha") as link:
        account = stage.add_account(link=link)
        with stage.slurmtui(account) as app:
            app.see(account.is_loaded, "all jobs")
            drops = [_time_drop(stage, account, app, link) for _ in range(DROPS)]
            yield Figure(f"Dropped link to fresh data: median of {DROPS}", median(drops), "s", at_most=3)

            # Just after a poll is the worst moment: the next is furthest away.
            frozen = time.perf_counter()
            link.freeze()
            noticed = app.see(lambda screen: not screens.is_live(screen), "the badge to change", 90)
            yield Figure("Frozen link noticed", noticed - frozen, "s", at_most=15)

            app.see(screens.is_live, "a new login")
            app.wait_until_idle()
            link.freeze()
            yield Figure("Quit on a frozen link", app.time_exit("q"), "s")
