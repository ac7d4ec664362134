"""Reads what the tools show."""

import re

QUEUED_NAME = re.compile(r"queued-\d+")
_GRID_ROW = re.compile(r"^\W{1,6}(?:(?:alpha|beta) +)?(\d\S*) +\S.*? [●○◌‖✓✗⊘?] ", re.MULTILINE)
_TALLY = re.compile(r"([\d,]+) (running|pending|suspended|failed|cancelled|unknown|done)")
_GREEN_GROUND = re.compile(r"\x1b\[(?:42|48;5;2)m")


def _number(text):
    return int(text.replace(",", ""))


def _only_name(lines):
    """A half-drawn screen has two cursors, or none."""
    found = QUEUED_NAME.search(lines[0]) if len(lines) == 1 else None
    return found and found[0]


def shows_queued_job(screen):
    return bool(QUEUED_NAME.search(screen.text))


def turm_cursor(screen):
    return _only_name([line for line in screen.styled if _GREEN_GROUND.search(line)])


def turm_names(screen):
    return re.findall(rf"^│PD [^│]*?({QUEUED_NAME.pattern})", screen.text, re.MULTILINE)


def grid_cursor(screen):
    return _only_name([line for line in _grid_lines(screen) if line.startswith("▌")])


def grid_names(screen):
    return QUEUED_NAME.findall("\n".join(_grid_lines(screen)))


def grid_ids(screen):
    return _GRID_ROW.findall("\n".join(_grid_lines(screen)))


def _grid_lines(screen):
    return [line for line in screen.lines[2:] if _GRID_ROW.match(line)]


def has_live_row(screen):
    return any(QUEUED_NAME.search(line) and "◌" not in line for line in _grid_lines(screen))


def has_remembered_row(screen):
    return any(QUEUED_NAME.search(line) and "◌" in line for line in _grid_lines(screen))


def is_live(screen):
    return "● " in screen.lines[0]


def tally(screen):
    return {state: _number(count) for count, state in _TALLY.findall(screen.lines[1])}


def has_loaded(screen, jobs):
    return is_live(screen) and "loading" not in screen.lines[1] and sum(tally(screen).values()) == jobs


def matches(screen):
    """None without a filter."""
    found = re.search(r"([\d,]+) of [\d,]+", screen.lines[1])
    return found and _number(found[1])


def sorted_by(screen):
    found = re.search(r"\w+[▲▼]", screen.text)
    return found and found[0]
