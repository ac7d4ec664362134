"""Which keys the bottom line of the jobs view offers, the most useful first."""

from collections.abc import Sequence

from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.services.cluster import Cluster
from slurmtui.tui.keys import Hints

_LABELS = {
    "submit": "Submit",
    "cancel": "Cancel",
    "rerun": "Rerun",
    "cure": "Fix",
    "hold": "Hold",
    "remove": "Remove",
    "time_limit": "Time limit",
    "info": "Info",
    "plot": "Plot",
    "shell": "Shell",
    "log": "Log",
    "last_error": "Error",
    "files": "Files",
    "usage": "Usage",
    "filter": "Filter",
    "mark": "Mark",
    "preset": "Active/failed",
}
_VERBS = {
    "hold": Verb.HOLD,
    "remove": Verb.REMOVE,
    "requeue": Verb.REQUEUE,
    "signal": Verb.SIGNAL,
    "time_limit": Verb.SET_TIME_LIMIT,
}
_REFUSED_IF_READ_ONLY = {"cancel", "rerun", "cure", "shell", *_VERBS}
_MARK_HINTS: Hints = (
    *(("back", "Unmark"), ("cancel", "Cancel"), ("plot", "Compare"), ("diff", "Diff")),
    ("hold", "Hold/release"),
    *(("requeue", "Requeue"), ("signal", "Signal"), ("time_limit", "Time limit"), ("copy", "Copy ids")),
    ("remove", "Remove"),
)
_WIDE = 100


def grid_hints(row: Hints, *, has_marks: bool, is_open: bool | None, width: int) -> Hints:
    """Returns the hints while the grid has the focus. `is_open` is None unless the row is a job array."""
    ending = (("columns", "Columns"), ("download", "Download" if width >= _WIDE else "Get"))
    if has_marks:
        return (*row, *ending, ("sort_next", "Sort"))
    fold = () if is_open is None else (("open", "Fold" if is_open else "Tasks"),)
    return (
        *(*_labelled("submit"), *row[:4], *fold, *_labelled("filter"), *row[4:]),
        *(*_labelled("mark", "preset"), *ending, ("sort_next", "Sort")),
    )


def pane_hints(tab: Hints, row: Hints) -> Hints:
    """Returns the hints while a tab has the focus. Its own come first, as its keys win."""
    fix = tuple(hint for hint in row if hint[0] == "cure")
    others = (hint for hint in row if hint[0] not in ("log", "info"))
    return (*fix, *tab, *others, ("columns", "Columns"), ("download", "Download"), ("sort_next", "Sort jobs"))


def mark_hints(clusters: Sequence[Cluster]) -> Hints:
    """Returns the hints for marked jobs, without what none of the clusters can do."""
    return tuple(hint for hint in _MARK_HINTS if any(_can_do(cluster, hint[0]) for cluster in clusters))


def row_hints(job: Job, cluster: Cluster) -> Hints:
    """Returns the hints for what can be done with a job in its state."""
    actions = (
        name
        for name in _actions_for(job)
        if _can_do(cluster, name) and not (name == "remove" and job.details.is_deleted)
    )
    return tuple((name, "Release" if name == "hold" and job.held else _LABELS[name]) for name in actions)


def _can_do(cluster: Cluster, action: str) -> bool:
    if cluster.config.read_only and action in _REFUSED_IF_READ_ONLY:
        return False
    if action == "shell":
        return cluster.can_enter_jobs
    return action not in _VERBS or _VERBS[action] in cluster.scheduler.verbs


def _actions_for(job: Job) -> tuple[str, ...]:
    if job.never_starts:
        return ("cure", "cancel", "info", "rerun")
    match job.state:
        case State.RUNNING:
            return ("cancel", "info", "plot", "shell", "log", "files", "usage", "rerun")
        case State.PENDING:
            return ("cancel", "info", "hold", "time_limit", "files")
        case State.SUSPENDED | State.UNKNOWN:
            return ("cancel", "info", "log", "files", "plot")
        case State.COMPLETED | State.CANCELLED:
            return ("rerun", "info", "plot", "files", "log", "usage", "remove")
    return ("rerun", "info", "last_error", "plot", "log", "files", "usage", "remove")


def _labelled(*actions: str) -> Hints:
    return tuple((action, _LABELS[action]) for action in actions)
