"""What servers say while they keep a login waiting. It never has the focus, so keys go where they did."""

from collections.abc import Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.style import Style
from textual.widgets import Static

from slurmtui.model.question import LoginMessage, last_link
from slurmtui.tui.look import key_hints, line, paragraph
from slurmtui.tui.toasts import copy_and_tell

COPY_KEY, COPY_HINT = "ctrl+l", ("^L", "Copy the link")
MORE_KEY, _MORE_HINT = "ctrl+n", ("^N", "More")


def with_link(text: str) -> Content:
    """A terminal that knows links can open this one whole, however it is wrapped."""
    content = paragraph(text)
    if link := last_link(content.plain):
        start = content.plain.rindex(link)
        return content.stylize(Style(link=link, underline=True), start, start + len(link))
    return content


class LoginMessages(VerticalScroll, can_focus=False):
    # No border, padding or scrollbar, which would get into a link that is selected with the mouse.
    DEFAULT_CSS = """
    LoginMessages {
        dock: bottom;
        height: auto;
        max-height: 50%;
        background: $panel;
        scrollbar-size-vertical: 0;
        #sender { dock: top; }
        #keys { dock: bottom; }
        .bar { height: 1; background: $primary 30%; text-wrap: nowrap; text-overflow: ellipsis; }
    }
    """

    def __init__(self, messages: Sequence[LoginMessage]) -> None:
        super().__init__()
        senders = dict.fromkeys(message.sender for message in messages)
        self._sender = (
            " and ".join(dict.fromkeys(each.target for each in messages))
            if len(senders) > 1
            else messages[0].sender
        )
        # The login that has waited longest goes last, where its link is the one to copy.
        text = "\n\n".join(
            "\n".join(
                ([f"{sender}:"] if len(senders) > 1 else [])
                + [each.text for each in messages if each.sender == sender]
            )
            for sender in reversed(senders)
        )
        self.link = last_link(text)
        # The line with the link is kept in sight, and failing that the last.
        start = text.rfind("\n", 0, text.rindex(self.link) if self.link else len(text)) + 1
        self._before, self._rest = (
            Static(paragraph(text[: max(0, start - 1)])),
            Static(with_link(text[start:])),
        )
        self._before.display = start > 0
        self._hints = Static(id="keys", classes="bar")

    def compose(self) -> ComposeResult:
        yield Static(line(f"Logging in to {self._sender}", bold=True), id="sender", classes="bar")
        yield from (self._before, self._rest, self._hints)

    @property
    def _rows(self) -> int:
        """Between the two bars."""
        return self.size.height - 2

    @property
    def has_more(self) -> bool:
        return self.max_scroll_y > 0

    def on_resize(self) -> None:
        self.call_after_refresh(self._settle)

    def on_click(self, event: events.Click) -> None:
        event.stop()
        self.copy_link()

    def copy_link(self) -> None:
        if self.link:
            copy_and_tell(self, self.link, "the link")

    def turn_page(self) -> None:
        is_at_end = self.scroll_y >= self.max_scroll_y
        self.scroll_to(y=0 if is_at_end else self.scroll_y + self._rows, animate=False)

    def _settle(self) -> None:
        spare_rows = self._rows - self._rest.size.height
        self.scroll_to(y=self._before.size.height - max(0, spare_rows), animate=False, immediate=True)
        hints = ([COPY_HINT] if self.link else []) + ([_MORE_HINT] if self.has_more else [])
        self._hints.update(line("Waiting for the server…  ") + key_hints(*hints))
