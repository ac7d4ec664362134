"""The colours and attributes that a log has switched on."""

from functools import lru_cache
from typing import NamedTuple

Colour = int | tuple[int, int, int] | None
"""One of the terminal's 256 colours, red, green and blue, or the default."""

_SWITCHES_ON = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse", 9: "strike"}
_SWITCHES_OFF = {22: {"bold", "dim"}, 23: {"italic"}, 24: {"underline"}, 27: {"reverse"}, 29: {"strike"}}
_UNDERLINE_COLOUR = 58


class Pen(NamedTuple):
    foreground: Colour = None
    background: Colour = None
    attributes: frozenset[str] = frozenset()


PLAIN = Pen()


@lru_cache(maxsize=1024)
def change_pen(pen: Pen, parameters: str) -> Pen:
    """The pen after the escape `ESC [ parameters m`."""
    foreground, background, attributes = pen
    codes = [int(code or 0) for code in parameters.replace("2::", "2:").replace(":", ";").split(";")]
    while codes:
        code = codes.pop(0)
        if code == 0:
            foreground, background, attributes = Pen()
        elif code in _SWITCHES_ON:
            attributes |= {_SWITCHES_ON[code]}
        elif code in _SWITCHES_OFF:
            attributes -= _SWITCHES_OFF[code]
        elif code // 10 in (3, 9):
            foreground = _take_colour(code, codes)
        elif code // 10 in (4, 10):
            background = _take_colour(code, codes)
        elif code == _UNDERLINE_COLOUR:
            _take_colour(code, codes)
    return Pen(foreground, background, attributes)


def _take_colour(code: int, rest: list[int]) -> Colour:
    if code % 10 < 8:
        return code % 10 + (8 if code >= 90 else 0)
    if code % 10 == 9 or not rest:
        return None
    length = 3 if rest.pop(0) == 2 else 1
    values = [min(value, 255) for value in rest[:length]]
    del rest[:length]
    if len(values) == 3:
        return (values[0], values[1], values[2])
    return values[0] if len(values) == length else None


def escape_for(pen: Pen) -> str:
    """Gives a terminal this pen, whichever it had."""
    codes = [0, *(code for code, name in _SWITCHES_ON.items() if name in pen.attributes)]
    for code, colour in ((38, pen.foreground), (48, pen.background)):
        if colour is not None:
            codes += (code, 5, colour) if isinstance(colour, int) else (code, 2, *colour)
    return f"\x1b[{';'.join(map(str, codes))}m"
