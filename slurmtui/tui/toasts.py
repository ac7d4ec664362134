"""Passing messages. Nothing calls `notify`, which reads its strings as markup."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from textual.app import App
from textual.dom import DOMNode
from textual.notifications import Notification, Notify

from slurmtui.base.text import printable_lines
from slurmtui.errors import SlurmtuiError
from slurmtui.tui.compat import remove_toast, shown_toasts

_SECONDS = {"information": 5, "warning": 10, "error": 15}
_BRIEFEST = 0.1


class _Notification(Notification):
    @property
    def time_left(self) -> float:
        """It can run out while its toast is built, and on a negative delay Textual's timer spins for ever."""
        return max(_BRIEFEST, super().time_left)

    @property
    def has_expired(self) -> bool:
        return super().time_left <= 0


def toast(
    node: DOMNode,
    text: str,
    severity: Literal["information", "warning", "error"] = "information",
    seconds: float = 0,
) -> None:
    app, shown = node.app, printable_lines(text)
    _make_room(app, shown)
    app.post_message(Notify(_Notification(shown, "", severity, seconds or _SECONDS[severity], markup=False)))


@contextmanager
def warning_on_error(node: DOMNode) -> Iterator[None]:
    """A failure ends the block, and the person is told."""
    try:
        yield
    except SlurmtuiError as error:
        toast(node, str(error), "warning")


def copy_and_tell(node: DOMNode, text: str, what: str, heading: str = "") -> None:
    """Copies the text, and says "copied" only where that is known. A terminal does not tell."""
    from slurmtui.services.local import copy_to_pasteboard, has_pasteboard

    app = node.app

    def through_the_terminal() -> None:
        app.copy_to_clipboard(text)
        toast(app, f"{heading}Sent to the terminal's clipboard: {what}")

    async def with_pbcopy() -> None:
        if await asyncio.to_thread(copy_to_pasteboard, text):
            toast(app, f"{heading}Copied: {what}")
        else:
            through_the_terminal()

    # macOS's own Terminal ignores OSC 52.
    if has_pasteboard():
        app.run_worker(with_pbcopy())
    else:
        through_the_terminal()


def _make_room(app: App[Any], newest: str) -> None:
    """Older good news gives way, so that a small screen is not covered. Trouble stays for its time."""
    shown = shown_toasts(app)
    room = app.size.height // 3 - _rows(newest) - sum(_rows(older.message) for older in shown)
    for older in shown:
        if room < 0 and older.severity == "information":
            remove_toast(app, older)
            room += _rows(older.message)


def _rows(text: str) -> int:
    """With the gap above it."""
    return text.count("\n") + 2
