"""Passing messages. `notify` reads its strings as markup, so nothing else calls it."""

from typing import Any, Literal

from textual.app import App
from textual.dom import DOMNode

from slurmtui.model.text import printable_lines

_SECONDS = {"information": 5, "warning": 10, "error": 15}


def toast(
    node: DOMNode,
    text: str,
    severity: Literal["information", "warning", "error"] = "information",
    seconds: float = 0,
) -> None:
    app, shown = node.app, printable_lines(text)
    _make_room(app, shown)
    app.notify(shown, severity=severity, timeout=seconds or _SECONDS[severity], markup=False)


def _make_room(app: App[Any], newest: str) -> None:
    """Older good news gives way, so that a small screen is not covered. Trouble stays for its time."""
    room = app.size.height // 3 - _rows(newest) - sum(_rows(each.message) for each in app._notifications)
    for each in list(app._notifications):
        if room < 0 and each.severity == "information":
            app._unnotify(each)
            room += _rows(each.message)


def _rows(text: str) -> int:
    """With the gap above it."""
    return text.count("\n") + 2
