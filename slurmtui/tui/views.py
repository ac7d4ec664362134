"""What all views share: the bars with the title, each cluster's state, the job counts and the key hints."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from textual import events
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from slurmtui.base.text import counted
from slurmtui.base.units import format_age
from slurmtui.config.keys import ACTIONS, NO_KEY, Scope
from slurmtui.model.job import Job, State
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.jobs.table import JobTable
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.tui.keys import Hints, key_labels
from slurmtui.tui.theme import STATE_LOOKS, STATE_TALLY, error_text, key_hints, line
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.widgets.bar import Bar

_NAME = "slurmtui "
_GAP = "  "
# These keys mean something else from pane to pane, so their hints are never left out.
_ALWAYS_HINTED = ("o", "e", "d", ">")
_ROOM_FOR_QUIT = 100
FILTER_HINTS: Hints = (("open", "Keep"), ("back", "Clear"))


def badge(snapshot: Snapshot) -> Content:
    """Returns a cluster's name and connection state, for the title bar."""
    name = snapshot.cluster
    age = f"{format_age(time.time() - snapshot.polled_at)} old" if snapshot.polled_at else None
    match snapshot.health:
        case Health.LIVE:
            return line("● ", "good") + line(name)
        case Health.CONNECTING:
            return line(f"◌ {name} {age}, connecting" if age else f"◌ {name} connecting", "muted")
        case Health.RETRYING:
            return line(f"◌ {name} {age or 'unreachable'}", "warning")
        case Health.LOGIN_NEEDED:
            return line(f"✗ {name} {age or 'not logged in'}", "bad")


def badges(snapshots: Sequence[Snapshot], width: int) -> Content:
    """Returns every cluster's badge. If they do not fit, the live clusters are only counted."""
    text = Content("   ").join(map(badge, snapshots))
    not_live = [badge(snapshot) for snapshot in snapshots if snapshot.health is not Health.LIVE]
    if text.cell_length > width and (live := len(snapshots) - len(not_live)):
        text = Content("   ").join([line("● ", "good") + line(f"{live} live"), *not_live])
    return text.truncate(max(0, width), ellipsis=True)


def counts_line(counts: Counter[State]) -> Content:
    return line(" · ", "muted").join(
        line(f"{count:,} {label}", tone)
        for label, states, tone in STATE_TALLY
        if (count := sum(counts[state] for state in states))
    )


def job_line(job: Job) -> Content:
    """Returns the line that names the job while its pane hides the grid."""
    return line(f"{job.ref}  ", "muted") + line(f"{job.name}  ", bold=True) + line(*STATE_LOOKS[job.state])


def what_next(snapshot: Snapshot, refresh_key: str) -> str:
    return f"Press {refresh_key} to log in." if snapshot.health is Health.LOGIN_NEEDED else "Trying again."


def problem_lines(snapshots: Sequence[Snapshot], refresh_key: str, *, brief: bool) -> Content:
    """Returns the clusters' warnings and errors.

    A failed login is shown in full, as only the user can fix it.
    """
    parts = []
    for snapshot in snapshots:
        parts += [line(note, "warning") for note in snapshot.notes]
        if snapshot.error is None:
            continue
        if brief or (snapshot.health is Health.RETRYING and snapshot.polled_at and not snapshot.remembered):
            title = line(snapshot.error.title.rstrip(".") + ".", "warning")
            parts.append(title + line(f" {what_next(snapshot, refresh_key)}", "muted"))
        else:
            # A hint of several lines can end in one to be copied.
            gap = Content("\n" if "\n" in snapshot.error.hint else "")
            then = line(f"{'' if gap else ' '}{what_next(snapshot, refresh_key)}", "accent")
            parts.append(error_text(snapshot.error) + gap + then)
    return Content("\n").join(parts)


def cluster_report(snapshots: Sequence[Snapshot]) -> Content:
    sections = []
    for snapshot in snapshots:
        parts = [badge(snapshot)]
        if snapshot.polled_at:
            age = format_age(time.time() - snapshot.polled_at)
            parts[0] += line(f"   {counted(len(snapshot.jobs), 'job')}, as of {age} ago", "muted")
        if snapshot.error:
            parts.append(error_text(snapshot.error))
        sections.append(Content("\n").join([*parts, *(line(note, "warning") for note in snapshot.notes)]))
    return Content("\n\n").join(sections) or line("No cluster is configured.", "muted")


def why_empty(snapshots: Sequence[Snapshot], submit_key: str, add_key: str, window: str) -> str:
    """Returns the text that an empty grid shows."""
    if not snapshots:
        return f"No cluster is configured. Press {add_key} to add one."
    if waiting := [snapshot.cluster for snapshot in snapshots if snapshot.health is Health.CONNECTING]:
        return f"Connecting to {', '.join(waiting)}…"
    if not (live := [snapshot for snapshot in snapshots if snapshot.health is Health.LIVE]):
        return "No cluster has answered, so there are no jobs to show."
    if any(snapshot.loading_history for snapshot in live):
        return "No jobs in the queue. Reading the history…"
    names = ", ".join(snapshot.cluster for snapshot in live)
    return f"No jobs on {names} in the {window}. Press {submit_key} to submit one."


class Title(Bar):
    """The top line: the views, which a click opens, and each cluster's state."""

    _edges: tuple[tuple[int, str], ...] = ()

    def show_views(
        self, labels: Mapping[str, str], current: str, width: int, badges: Callable[[int], Content]
    ) -> None:
        """Draws the line, with `labels` keyed by action. If room is short, the clusters get it first."""
        right = badges(width - len(_NAME) - 4)
        room = width - right.cell_length - 3
        needed = sum(len(label) + len(_GAP) for label in labels.values())
        left = line(_NAME, "accent", bold=True) if room >= needed + len(_NAME) or room < needed else Content()
        self._edges = ()
        for action, label in labels.items() if room >= needed else ():
            left += _GAP if left else ""
            left += line(label, bold=True).stylize("underline") if action == current else line(label, "muted")
            self._edges += ((left.cell_length + 2, action),)
        self.show(left, right)

    async def on_click(self, event: events.Click) -> None:
        if action := next((action for edge, action in self._edges if event.x < edge), None):
            await self.app.run_action(action)


class Bars:
    """The lines above and below a view: the title, the job counts, the problems and the key hints."""

    def __init__(self, keys: Mapping[str, str], view: str, transfers: TransferController) -> None:
        self.title, self.tally, self.hints = Title(id="title"), Bar(id="tally"), Bar(id="hints")
        self._view = view
        self._transfers = transfers
        self.problems = Static(id="problems")
        self.brief_problems = False
        self.changes_with_time = False
        self._keys = keys
        self._shown_problems = Content()
        self.problems.display = False

    def key(self, action: str) -> str:
        return key_labels(action, self._keys)[0]

    def show_clusters(self, snapshots: Sequence[Snapshot], width: int) -> None:
        self.changes_with_time = any(snapshot.health is not Health.LIVE for snapshot in snapshots)
        names = {
            "jobs_view": "Jobs",
            "files_view": "Files",
            "transfers_view": "Transfers",
            "nodes_view": "Nodes",
        }
        names["transfers_view"] += f" {self._transfers.progress}".rstrip()
        views = {action: f"{self.key(action)} {name}" for action, name in names.items()}
        self.title.show_views(views, self._view, width, lambda room: badges(snapshots, room))
        problems = problem_lines(snapshots, self.key("refresh"), brief=self.brief_problems)
        if not problems.is_same(self._shown_problems):
            self._shown_problems = problems
            self.problems.display = bool(problems)
            self.problems.update(problems)

    def show_tally(self, table: JobTable, zoomed_job: Job | None, preset: str, ending: Content) -> None:
        """Shows the job counts, or `zoomed_job` if its pane fills the screen."""
        parts = [line(f"{table.marked_count:,} marked", "accent", bold=True)] if table.marks else []
        if table.filter:
            only = "" if preset == "all" else f"{preset}: "
            parts.append(line(f"{only}{table.matching:,} of {table.counts.total():,}", "accent"))
        left = job_line(zoomed_job) if zoomed_job else counts_line(table.matching_counts)
        self.tally.show(left, line(" · ", "muted").join([*parts, ending]))

    def show_hints(self, hints: Hints, width: int) -> None:
        """Shows as many key hints as fit. Of several for one key, the first is the one that applies."""
        by_key = {self.key(action): (action, label) for action, label in reversed(hints)}
        applying = [hint for hint in dict.fromkeys(hints) if hint in by_key.values()]
        labelled = [
            (ACTIONS[action].keys, (self.key(action), label))
            for action, label in applying
            if self.key(action) != NO_KEY
        ]
        first = [hint for default, hint in labelled if default not in _ALWAYS_HINTED]
        last = [hint for key in _ALWAYS_HINTED for default, hint in labelled if default == key]
        right = [(self.key("help"), "Help"), (self.key("quit"), "Quit")]

        def fits() -> bool:
            return sum(len(key) + len(label) + 3 for key, label in (*first, *last, *right)) <= width

        if width < _ROOM_FOR_QUIT and not fits():
            right.pop()
        while first and not fits():
            first.pop()
        self.hints.show(key_hints(*first, *last), key_hints(*right))


class SideView(Screen[None], inherit_bindings=False):
    """The base of the views other than the jobs view. It keeps their bars up to date."""

    scope: Scope
    opened_by: str
    """The action that opens the view, whose name is highlighted in the title."""

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferController) -> None:
        super().__init__()
        self.monitor = monitor
        self.feed = feed
        self.transfers = transfers
        self.bars = Bars(monitor.workspace.config.keys, self.opened_by, transfers)

    @property
    def hints(self) -> Hints:
        return ()

    def on_mount(self) -> None:
        self.set_interval(0.5, lambda: self.tick() if self.is_active else None)

    def tick(self) -> None:
        self.draw_bars()

    def show_snapshots(self) -> None:
        self.draw_bars()

    def draw_bars(self) -> None:
        self.bars.show_clusters(self.feed.snapshots, self.size.width)
        self.bars.show_hints(self.hints, self.size.width)

    def on_screen_resume(self) -> None:
        self.show_snapshots()

    def on_resize(self) -> None:
        self.draw_bars()

    def on_descendant_focus(self) -> None:
        self.draw_bars()

    def action_refresh(self) -> None:
        self.monitor.refresh()
