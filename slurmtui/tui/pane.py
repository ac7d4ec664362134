"""The pane under the grid: a strip of tabs, and the one tab that shows the job under the cursor."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from slurmtui.config.keys import Scope
from slurmtui.model.job import Job, State
from slurmtui.model.run_key import array_key
from slurmtui.services.cluster import Cluster
from slurmtui.tui.keys import Hints
from slurmtui.tui.theme import keep_end, line
from slurmtui.tui.widgets.bar import SkipsEmptyRenders


class Selection(NamedTuple):
    """The row under the cursor, with all that a tab needs to show it."""

    cluster: Cluster
    job: Job
    writer: Job
    """The job whose log is shown: the job itself, or one of a job array's tasks."""
    records: Sequence[Job] = ()
    """The tasks, each by its latest attempt, if the row sums up several."""
    marked: Sequence[Job] = ()
    """The records of the marked jobs, for a tab that compares them."""
    unfiltered: Counter[State] | None = None
    """The state counts of the whole job array, if a filter hides some of its tasks."""
    marked_in_part: bool = False
    """Whether only some tasks of a job array are marked."""
    listed_since: Mapping[str, float] = {}
    """For each cluster whose history has loaded, the time from which all its finished jobs are listed."""

    @property
    def records_on_cluster(self) -> Sequence[Job]:
        """The tasks that `cluster` can be asked about."""
        here = [task for task in self.records if task.cluster == self.job.cluster]
        return here if len(here) < len(self.records) else self.records

    @property
    def own_records(self) -> list[Job]:
        """The tasks that are in the array of `job`, of the several that a run can have."""
        key = array_key(self.job)
        return [task for task in self.records if array_key(task) == key]


class CaptionChanged(Message):
    """Posted by a tab when its caption may have changed."""


class Tab(Protocol):
    """What the pane needs of each of its tabs."""

    scope: Scope

    @property
    def hints(self) -> Hints: ...

    @property
    def caption(self) -> tuple[str, str]:
        """A path, which may be shortened, and a word on its state."""

    @property
    def path(self) -> str | None:
        """What the copy key copies here."""

    def reload(self) -> None: ...

    def show_job(self, selection: Selection | None) -> None:
        """Shows a job, and is called again after each poll. With None, the tab must stop reading."""


class TabStrip(SkipsEmptyRenders):
    """The line above the pane, with the tabs' labels and the current tab's caption."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "TabStrip { height: 1; text-wrap: nowrap; }"

    def __init__(self, pane: "Pane") -> None:
        super().__init__()
        self._pane = pane

    def render(self) -> Content:
        pane = self._pane
        focused = pane.has_focus_within

        def rule(text: str) -> Content:
            return line(text, "accent" if focused else "muted")

        tabs = rule("─") + Content().join(
            line(f" {label} ", "accent", bold=True).stylize("reverse")
            if label == pane.label
            else line(f" {label} ", "muted")
            for label in pane.labels
        )
        path, state = pane.tab.caption if pane.opened else ("", "")
        room = self.size.width - tabs.cell_length - len(state) - 8
        caption = " · ".join(part for part in (keep_end(path, room) if room > 4 else "", state) if part)
        ending = line(f" {caption} ", "muted") + rule("─") if caption else Content()
        return tabs + rule("─" * (self.size.width - tabs.cell_length - ending.cell_length)) + ending

    def on_click(self, event: events.Click) -> None:
        edge = 1
        for label in self._pane.labels:
            edge += len(label) + 2
            if event.x < edge:
                return self._pane.select(label)
        return None


class Pane(SkipsEmptyRenders):
    """Holds the tabs, and passes the selection to the one that is visible."""

    DEFAULT_CSS = "Pane { layout: vertical; overflow: hidden hidden; }"

    def __init__(self, tabs: Mapping[str, Callable[[], Tab]]) -> None:
        """`tabs` returns each by its label. None is asked for until it is shown, after the first rows."""
        super().__init__()
        self._tabs = tabs
        self.labels = list(tabs)
        self.label = self.labels[0]
        self.opened: list[Tab] = []
        self.selection: Selection | None = None
        self._strip = TabStrip(self)

    @property
    def tab(self) -> Tab:
        """The visible tab, which is mounted at its first use."""
        if (tab := self._tabs[self.label]()) not in self.opened:
            self.opened.append(tab)
            self.mount(widget := _as_widget(tab).add_class("tab"))
            # Textual sends none if any widget's size is looked up between the mount and the next layout.
            self.call_after_refresh(
                lambda: widget.post_message(events.Resize(widget.size, widget.virtual_size))
            )
        return tab

    @property
    def body(self) -> Widget:
        return _as_widget(self.tab)

    def compose(self) -> ComposeResult:
        yield self._strip

    def show_job(self, selection: Selection | None) -> None:
        self.selection = selection
        caption = self.tab.caption
        self.tab.show_job(selection)
        if self.tab.caption != caption:
            self._strip.refresh()

    def select(self, label: str) -> None:
        if label != self.label:
            leaving, focused = self.tab, self.has_focus_within
            self.label = label
            self.body.display = True
            if focused:
                self.screen.set_focus(self.body)
            _as_widget(leaving).display = False
            leaving.show_job(None)
            self.show_job(self.selection)
            self._strip.refresh()

    def step(self, step: int) -> None:
        self.select(self.labels[(self.labels.index(self.label) + step) % len(self.labels)])

    def on_caption_changed(self) -> None:
        self._strip.refresh()

    on_descendant_focus = on_descendant_blur = on_caption_changed


def _as_widget(tab: Tab) -> Widget:
    assert isinstance(tab, Widget)
    return tab
