"""Dialogs that are only read: the help, the clusters' state, a long report."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from slurmtui.config.keys import ACTIONS, Scope
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.keys import key_labels
from slurmtui.tui.look import line


class Page(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,enter,question_mark", "close"),
        Binding("j,down", "scroll(1)"),
        Binding("k,up", "scroll(-1)"),
        Binding("pagedown,space,ctrl+d", "scroll(10)"),
        Binding("pageup,ctrl+u", "scroll(-10)"),
    ]
    hints: tuple[tuple[str, str], ...] = (("j k", "Scroll"), ("Esc", "Close"))

    def __init__(self, heading: str, content: Callable[[], Content]) -> None:
        """The content is asked for again each second, so that ages and states stay true."""
        super().__init__()
        self.heading = heading
        self._content = content

    def compose_body(self) -> ComposeResult:
        yield Static(self._content())

    def on_mount(self) -> None:
        self.set_interval(1, lambda: self.query_one("#body Static", Static).update(self._content()))

    def action_scroll(self, lines: int) -> None:
        self.query_one("#body").scroll_relative(y=lines, animate=False)


class ClustersPage(Page):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(ACTIONS["add_cluster"].keys, "add_cluster", id="add_cluster")
    ]

    def __init__(self, content: Callable[[], Content], chosen: Mapping[str, str]) -> None:
        super().__init__("Clusters", content)
        self.hints = ((key_labels("add_cluster", chosen)[0], "Add a cluster"), *Page.hints)

    async def action_add_cluster(self) -> None:
        self.action_close()
        await self.app.run_action("add_cluster")


def help_text(chosen: Mapping[str, str], first: Scope) -> Content:
    sections = []
    for scope in sorted(Scope, key=lambda scope: scope is not first):
        rows = [
            line(f"  {' '.join(key_labels(name, chosen)):<12} ", "accent") + line(action.help)
            for name, action in ACTIONS.items()
            if action.scope is scope
        ]
        sections.append(Content("\n").join([line(scope.value, bold=True), *rows]))
    return Content("\n\n").join(sections)
