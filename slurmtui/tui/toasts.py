"""Toasts, the app's pop-up messages. Nothing calls Textual's `notify`, which reads its strings as markup."""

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
_MIN_SECONDS = 0.1


class _Notification(Notification):
    @property
    def time_left(self) -> float:
        """The seconds left, always positive.

        The time can run out while the toast is built, and on a negative delay Textual's timer spins for ever.
        """
        return max(_MIN_SECONDS, super().time_left)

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
    """Catches a `SlurmtuiError` from the block, and shows it as a warning."""
    try:
        yield
    except SlurmtuiError as error:
        toast(node, str(error), "warning")


def copy_with_toast(node: DOMNode, text: str, what: str, heading: str = "") -> None:
    """Copies the text and shows a toast.

    That says "copied" only where it is known: a terminal never confirms it.
    """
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
    """Removes older information toasts, so that a small screen is not covered. Warnings and errors stay."""
    shown = shown_toasts(app)
    room = app.size.height // 3 - _rows(newest) - sum(_rows(older.message) for older in shown)
    for older in shown:
        if room < 0 and older.severity == "information":
            remove_toast(app, older)
            room += _rows(older.message)


def _rows(text: str) -> int:
    """Returns the height of a toast, with the gap above it."""
    return text.count("\n") + 2
