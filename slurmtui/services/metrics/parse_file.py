"""Finds named numbers in a log, a JSONL file or a CSV file, wherever its bytes were split."""

import codecs
import csv
import re
from contextlib import suppress
from dataclasses import dataclass

from slurmtui.base.text import decode
from slurmtui.services.metrics.parse_line import (
    LONGEST_NAME,
    NUMBER,
    SPLIT_KEYS,
    choose_value,
    clean_cell,
    decimal_mark,
    drop_conflicts,
    is_evaluation,
    name_in_split,
    names_a_split,
    numbers_in,
    parse_number,
    split_alone,
    why_unclear,
)
from slurmtui.services.metrics.series import MOST_NAMES, Metrics, role_of

LONGEST_LINE = 1 << 16
TABLE_ENDINGS = (".csv", ".tsv")

_IS_PLAIN = re.compile(NUMBER, re.IGNORECASE | re.ASCII).fullmatch
_IS_HEADING = re.compile(
    r"(?i)[ \t]*(?:step|epoch|iter(?:ation)?)(?:[ \t]+[a-z][\w/@.\[\]-]{0,60})+\s*"
).fullmatch
_IS_ROW = re.compile(rf"[ \t]*\d+(?:[ \t]+(?>{NUMBER}))+\s*", re.IGNORECASE | re.ASCII).fullmatch
# What may be the heading of another table, or the line that LAMMPS closes one with.
_ENDS_TABLE = re.compile(r"\s*(?:[A-Za-z][\w/@\[\]-]*+\s*+)++|Loop time of .*").fullmatch
_IS_USUAL_COLUMN = re.compile(r"(?i)(?:\S*[_/])?(?:loss|acc|accuracy|time)").fullmatch
_IS_SUMMARY = re.compile(r"(?i)(?:grand |sub)?totals?:?|sum|mean|average|avg").fullmatch
# The line of `max_restarts`, and Slurm's own.
_RESTART = re.compile(r"slurmtui: restart \d|DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAILURE)")


@dataclass
class _Section:
    """The lines after one that holds only a split, such as `Validation:`."""

    split: str
    indent: int
    has_colon: bool
    is_indented: bool = False
    has_numbers: bool = False


class LogParser:
    """Parses a log or a JSONL file into `Metrics`. Each state of a progress bar counts as a line."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.skipped = 0
        """The number of lines that were too long, and of rows that did not fit the heading."""
        self._names: list[str] = []
        self._has_rows = False
        self._unfinished = b""
        self._mid_line = False
        self._section: _Section | None = None
        self._outside = ""
        """The latest line with numbers that was in no section."""
        self._seen_only_after: dict[str, str] = {}
        """For each name that has come only where a split may have applied, that split."""

    def feed(self, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = unfinished[: LONGEST_LINE + 1]
        for line in lines:
            if self._mid_line:
                self._mid_line = False
            elif len(line) > LONGEST_LINE:
                self.skipped += 1
            elif line:
                self._parse_line(decode(line.removeprefix(codecs.BOM_UTF8)))

    def jump(self) -> None:
        """Prepares for bytes from further on in the file, and so from the middle of a line."""
        self._unfinished, self._mid_line = b"", True
        self._section = None

    def finish(self) -> bool:
        """Parses a last line that has no newline. Returns whether there was one."""
        had_one = bool(self._unfinished)
        self.feed(b"\n" if had_one else b"")
        return had_one

    def _parse_line(self, line: str) -> None:
        if ("slurmtui: " in line or " DUE TO " in line) and _RESTART.search(line):
            self.metrics.interrupt()
            return
        if self._names and _IS_ROW(line):
            if len(cells := line.split()) == len(self._names):
                pairs = list(zip(self._names, map(float, cells), strict=True))
                self.metrics.add(drop_conflicts(pairs, self.metrics))
                self._has_rows = True
            return
        if self._names and (_ENDS_TABLE(line) if self._has_rows else any(map(str.isalnum, line))):
            self._names = []
        section = self._section
        split = self._split_above(line, section) if section else ""
        if values := numbers_in(line, self.metrics, split):
            if not self._section:
                self._outside = line
            if not split and (self._section or self._seen_only_after):
                values = self._without_mixed(values)
            self.metrics.add(values)
            return
        self.metrics.labels = {}
        if split := split_alone(line):
            self._section = _Section(split, _indent(line), line.rstrip().endswith(":"))
        elif _IS_HEADING(line):
            # Columns set apart by spaces, as LAMMPS prints them.
            self._names, self._has_rows = line.split(), False

    def _split_above(self, line: str, section: _Section) -> str:
        """Returns the section's split if the line is indented under it. A line further left ends it."""
        indent = _indent(line)
        # Some programs indent every line of numbers.
        if indent > section.indent and (section.has_colon or indent != _indent(self._outside)):
            section.is_indented |= not line.isspace()
            return section.split
        if section.is_indented and not line.isspace():
            self._section = None
        return ""

    def _without_mixed(self, values: dict[str, float]) -> dict[str, float]:
        """Leaves out what may be a `val` or `test` value under the name of another curve."""
        section, metrics, only_after = self._section, self.metrics, self._seen_only_after
        if section and (
            not is_evaluation(section.split)
            or (not section.has_colon and any(map(names_a_split, values)))
            or ((section.has_numbers or not section.has_colon) and metrics.advances(values))
        ):
            section = self._section = None
        split = section.split if section else ""
        if section:
            section.has_numbers |= any(role_of(name) == "reading" for name in values)
        remaining = dict(values)
        for name in values:
            if name_in_split("val", name) == name:
                continue
            if section and name not in metrics.series and len(only_after) < MOST_NAMES:
                only_after[name] = split
            if (first := only_after.get(name, "")).lower() == split.lower():
                continue
            if split:
                del remaining[name]
            else:
                del only_after[name]
                metrics.forget(name)
            metrics.leave_out(name, f'those after the line "{split or first}" may be another metric')
        return remaining


class TableParser(LogParser):
    """Parses CSV as spreadsheets save it: with commas, tabs, or semicolons and decimal commas."""

    _separator = ","
    _is_separator_named = False
    _mark = ""
    """The decimal mark that the latest numbers proved."""
    _is_first_numeric = False
    _axis: int | None = None
    _split: int | None = None

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._texts: dict[str, str] = {}
        """By column, the latest cell that has a digit but is no number."""

    def _parse_line(self, line: str) -> None:
        if line.startswith("#") or line.isspace() or not line:
            return
        if not self._names and re.fullmatch(r"sep=[,;\t|]", line):
            self._separator, self._is_separator_named = line[-1], True
            return
        cells = _cells(line, self._separator)
        if self._has_rows and any(map(_IS_PLAIN, cells)):
            self._parse_row(cells)
            return
        separator = self._separator
        if not self._is_separator_named:
            separator = max(separator + ",;\t|", key=re.sub('"[^"]*"', "", line).count)
        heading = _cells(line, separator)
        if self._is_heading(heading):
            self._separator = separator
            self._set_names([cell[:LONGEST_NAME] for cell in heading])
        elif self._names:
            self._parse_row(cells)
        elif any(heading):
            self._separator = separator
            self._set_names([f"column_{index + 1}" for index in range(len(heading))])
            self._parse_row(heading)

    def _is_heading(self, cells: list[str]) -> bool:
        """Whether the cells are a heading.

        A title may come before the heading, units after it, and a resumed job may write another.
        """
        new, old = [cell for cell in cells if cell], [name for name in self._names if name]
        if not old:
            return not all(map(parse_number, new))
        if any(map(parse_number, new)):
            return not self._has_rows and len(new) > len(old) and any(map(_is_usual, new))
        if self._has_rows:
            return len(new) > 1 and (any(role_of(cell) != "reading" for cell in new) or bool({*new} & {*old}))
        if any(map(_is_usual, old)) != any(map(_is_usual, new)) and len(old) > 1:
            return any(map(_is_usual, new))
        return len(new) > len(old) or any(map(_is_usual, new)) or any(map(parse_number, old))

    def _set_names(self, names: list[str]) -> None:
        old, series = self._names, self.metrics.series
        if old and old[0] not in series and not any(map(_is_usual, old)) and any(map(_is_usual, names)):
            # That was a title, and its rows were settings such as "Seed,7".
            for name in old:
                self.metrics.forget(name)
        self._names, self._texts, self._is_first_numeric = names, {}, False
        self._axis = next((index for index, name in enumerate(names) if role_of(name) != "reading"), None)
        self._split = next(
            (index for index, name in enumerate(names) if re.fullmatch(SPLIT_KEYS, name)), None
        )

    def _parse_row(self, cells: list[str]) -> None:
        names = self._names
        if any(cells[len(names) :]):
            self.skipped += 1
            return
        if self._is_summary(cells):
            return
        if self._split is not None and self._split < len(cells):
            names = [name and name_in_split(cells[self._split], name) for name in names]
        texts = [(name, cell) for name, cell in zip(names, cells, strict=False) if name and cell]
        if self._mark == "." and all(_IS_PLAIN(text) for _, text in texts):
            pairs = [(name, float(text)) for name, text in texts]
        else:
            pairs = self._numbers(texts)
        self._has_rows |= bool(pairs)
        self._is_first_numeric = self._is_first_numeric or bool(parse_number(cells[0]))
        if self._texts:
            # Text is an error only in a column that has numbers too.
            for name in [name for name in self._texts if name in self.metrics.series or name in dict(pairs)]:
                self.metrics.leave_out(name, f'"{self._texts.pop(name)}" is not a number')
        self.metrics.add(drop_conflicts(pairs, self.metrics))

    def _is_summary(self, cells: list[str]) -> bool:
        """Whether a word such as `mean` stands where a number belongs. In a text column it is only data."""
        axis_cell = None if self._axis is None else cells[self._axis] if self._axis < len(cells) else ""
        if _IS_SUMMARY(cells[0]) and (self._is_first_numeric or axis_cell == ""):
            return True
        return bool(axis_cell and _IS_SUMMARY(axis_cell))

    def _numbers(self, texts: list[tuple[str, str]]) -> list[tuple[str, float]]:
        parsed = [parse_number(clean_cell(text)) for _, text in texts]
        self._mark = decimal_mark(parsed) or self._mark
        pairs = []
        for (name, text), candidates in zip(texts, parsed, strict=True):
            mark = self._mark or ("," if self._separator == ";" and "," in text else "")
            if (value := choose_value(name, text, candidates, mark)) is not None:
                pairs.append((name, value))
            elif candidates:
                self.metrics.leave_out(name, why_unclear(text))
            elif re.search(r"\d", text) and not text.startswith("#"):
                self._texts[name] = text[:LONGEST_NAME]
        return pairs


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _cells(line: str, separator: str) -> list[str]:
    cells = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_usual(name: str) -> bool:
    return role_of(name) != "reading" or bool(_IS_USUAL_COLUMN(name))


def parser_for(path: str, metrics: Metrics) -> LogParser:
    return (TableParser if path.lower().endswith(TABLE_ENDINGS) else LogParser)(metrics)
