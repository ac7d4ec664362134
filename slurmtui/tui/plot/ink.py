"""Lines of coloured text, which a thread can lay out without touching a widget."""

from rich.cells import cell_len, set_cell_size

from slurmtui.base.text import printable
from slurmtui.tui.look import Tone

Ink = Tone | int
"""A number is a curve's colour."""
Line = list[tuple[str, Ink]]

# Okabe and Ito's colours, which the colour-blind can tell apart, with darker ones for a light theme.
DARK_THEME = ("#56b4e9", "#e69f00", "#2fc79b", "#e58fc0", "#f0e442", "#ff7043")
LIGHT_THEME = ("#0072b2", "#b86e00", "#00805d", "#b0508a", "#7a7400", "#c43c00")
FAINT = len(DARK_THEME)
"""Added to a colour, for a spread."""


def fitted(line: Line, width: int) -> Line:
    """Cut or padded to exactly this width, with remote text made printable."""
    result: Line = []
    for text, ink in line:
        text = printable(text)
        if cell_len(text) > width:
            return [*result, (set_cell_size(text, width - 1) + "…", ink)] if width > 0 else result
        result.append((text, ink))
        width -= cell_len(text)
    return [*result, (" " * width, "plain")]
