"""The theme's symbols, labels and colours. A state is shown by symbol and word, never by colour alone."""

from typing import Literal

from textual.content import Content

from slurmtui.base.text import printable, printable_lines
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import FAILED_STATES, State

Tone = Literal["plain", "muted", "accent", "good", "warning", "bad"]
Cell = tuple[str, Tone]

STATE_LOOKS: dict[State, tuple[str, Tone]] = {
    State.RUNNING: ("● Running", "good"),
    State.PENDING: ("○ Pending", "warning"),
    State.SUSPENDED: ("‖ Suspended", "warning"),
    State.COMPLETED: ("✓ Done", "muted"),
    State.FAILED: ("✗ Failed", "bad"),
    State.TIMEOUT: ("✗ Timed out", "bad"),
    State.OUT_OF_MEMORY: ("✗ No memory", "bad"),
    State.CANCELLED: ("⊘ Cancelled", "muted"),
    State.UNKNOWN: ("? Unknown", "warning"),
}

STATE_TALLY: tuple[tuple[str, frozenset[State], Tone], ...] = (
    ("running", frozenset({State.RUNNING}), "good"),
    ("pending", frozenset({State.PENDING}), "warning"),
    ("suspended", frozenset({State.SUSPENDED}), "warning"),
    ("failed", FAILED_STATES, "bad"),
    ("cancelled", frozenset({State.CANCELLED}), "muted"),
    ("unknown", frozenset({State.UNKNOWN}), "warning"),
    ("done", frozenset({State.COMPLETED}), "muted"),
)

_STYLES: dict[Tone, str] = {
    "plain": "",
    "muted": "$foreground 60%",
    "accent": "$text-primary",
    "good": "$text-success",
    "warning": "$text-warning",
    "bad": "$text-error",
}


def line(text: str, tone: Tone = "plain", *, bold: bool = False) -> Content:
    """Returns one line of styled text, never read as markup.

    All text from a cluster reaches a label through here.
    """
    return _styled(printable(text), tone, bold)


def paragraph(text: str, tone: Tone = "plain") -> Content:
    """Returns styled text as `line` does, but keeps its line breaks."""
    return _styled(printable_lines(text), tone, False)


def error_text(error: SlurmtuiError, tone: Tone = "bad") -> Content:
    parts = (
        line(error.title, tone, bold=True),
        paragraph(error.detail.strip(), "muted"),
        paragraph(error.hint),
    )
    return Content("\n").join(part for part in parts if part)


def key_hints(*hints: tuple[str, str]) -> Content:
    return Content("  ").join(line(key, "accent", bold=True) + line(f" {label}") for key, label in hints)


PATH_IN_A_DIALOG = 66
"""The columns that a dialog has beside a short label."""


def keep_end(text: str, width: int) -> str:
    """Shortens a text to `width` by cutting its beginning, which in a path says least."""
    text = printable(text)
    return text if len(text) <= width else "…" + text[len(text) - max(width, 1) + 1 :]


def _styled(text: str, tone: Tone, bold: bool) -> Content:
    style = f"{'bold ' if bold else ''}{_STYLES[tone]}".strip()
    return Content.styled(text, style) if style and text else Content(text)
