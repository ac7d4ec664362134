"""Finds what is new in `kubectl logs --timestamps`, which can only start at a whole second."""

import re
from datetime import datetime

from slurmtui.store.kubernetes_archive import Cursor

_LINE = re.compile(rb"^([0-9-]{10}T[0-9:]{8}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{5})) ([^\n]*\n?)", re.MULTILINE)

Line = tuple[str, bytes]


def since_option(cursor: Cursor) -> tuple[str, ...]:
    return (f"--since-time={re.sub(r'[.][0-9]+', '', cursor.stamp)}",) if cursor.stamp else ()


def parse_lines(reply: bytes, *, has_ended: bool) -> list[Line]:
    """What has no stamp is the kubelet's own excuse. A last line without its end may still grow."""
    lines = [(stamp.decode(), text) for stamp, text in _LINE.findall(reply)]
    return lines if has_ended or not lines or lines[-1][1].endswith(b"\n") else lines[:-1]


def joins(cursor: Cursor, lines: list[Line]) -> bool:
    """Whether they take in the last line that was read, so that nothing lies between."""
    return any(stamp == cursor.stamp for stamp, _ in lines)


def advance(cursor: Cursor, lines: list[Line]) -> tuple[Cursor, bytes]:
    """By position where it can, as the stamps of stdout and stderr need not be in order."""
    places = [place for place, (stamp, _) in enumerate(lines) if stamp == cursor.stamp]
    if places:
        news = lines[places[: cursor.count][-1] + 1 :]
    else:
        news = [line for line in lines if not cursor.stamp or _order(line[0]) > _order(cursor.stamp)]
    if not news:
        return cursor, b""
    last = news[-1][0]
    return Cursor(last, sum(stamp == last for stamp, _ in lines)), b"".join(text for _, text in news)


def _order(stamp: str) -> tuple[datetime, str]:
    # Python's times stop at microseconds.
    return datetime.fromisoformat(stamp), stamp
