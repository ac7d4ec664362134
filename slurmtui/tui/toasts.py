"""Passing messages. `notify` reads its strings as markup, so nothing else calls it."""

from typing import Literal

from textual.dom import DOMNode

from slurmtui.model.text import printable_lines

_SECONDS = {"information": 5, "warning": 10, "error": 15}


def toast(
    node: DOMNode,
    text: str,
    severity: Literal["information", "warning", "error"] = "information",
    seconds: float = 0,
) -> None:
    node.app.notify(
        printable_lines(text), severity=severity, timeout=seconds or _SECONDS[severity], markup=False
    )
