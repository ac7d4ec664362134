"""Finds named numbers in a log, a JSONL file or a CSV file, wherever its bytes were split."""

import codecs
import csv
import re
from contextlib import suppress

from slurmtui.model.metrics import Metrics
from slurmtui.model.text import decode

LONGEST_LINE = 1 << 16
TABLE_ENDINGS = (".csv", ".tsv")

_LONGEST_NAME = 80
_ESCAPE = re.compile(r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b]{0,4096}(?:\x07|\x1b\\)?")
_NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
_WRAPPER = r"(?:(?:tensor|array|np\.float\d\d|np\.int\d\d)\(\[?)?"
# Many programs put only a space after these.
_WELL_KNOWN = r"(?:\w{1,30}[_/])?(?:loss|acc|accuracy|ppl|perplexity|lr|reward)|epoch|step|iter|iteration"
_PAIR = re.compile(
    r"(?<![\w./?&-])((?:(?:train(?:ing)?|val(?:id(?:ation)?)?|test|eval) )?"
    # With no space after a colon, a whole number is a port or a line of a file.
    rf"(?:[^\W\d][\w./@-]{{0,60}}+(?= {{0,8}}(?:=|: |:\t|:-?\d+\.\d|:nan))|(?:{_WELL_KNOWN})(?= )))"
    rf" {{0,8}}+[=:]?[ \t]{{0,12}}+(?:(?<=epoch )\[|(?<=step )\[|(?<=epoch: )\[)? {{0,6}}+{_WRAPPER}"
    rf"((?>\d{{1,3}}(?:,\d{{3}})+(?![\d.])|{_NUMBER}))(?:m?s)?(?!\w|[.:-]\w|%\|)",
    re.IGNORECASE | re.ASCII,
)
_IN_DICT = re.compile(
    rf"""(["'])((?:(?!\1).){{1,{_LONGEST_NAME}}})\1\s*:\s*"""
    rf"""(?:(\{{)|(["']?){_WRAPPER}({_NUMBER})\4(?=\s*[,}})\]]))?"""
    r"""|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|([{}])""",
    re.IGNORECASE | re.ASCII,
)
_CELL = re.compile(_NUMBER, re.IGNORECASE | re.ASCII)


def numbers_in(line: str) -> dict[str, float]:
    """From `loss=0.41`, `loss: 0.41`, JSON or a Python dict."""
    if "\x1b" in line:
        line = _ESCAPE.sub("", line)
    before, brace, rest = line.partition("{")
    in_dict = _from_dict(brace + rest) if brace else {}
    pairs = _PAIR.findall(before if in_dict else line)
    return {name.replace(" ", "_"): float(number.replace(",", "")) for name, number in pairs} | in_dict


def _from_dict(text: str) -> dict[str, float]:
    found = {}
    path: list[str] = []
    for _, name, opens, _, number, brace in _IN_DICT.findall(text):
        if number:
            found["/".join(filter(None, (*path[-4:], name)))[-_LONGEST_NAME:]] = float(number)
        elif opens or brace == "{":
            path.append(name)
        elif brace and path:
            path.pop()
    return found


class LogParser:
    """Each state of a progress bar counts as a line."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.skipped = 0
        """Lines that were too long, or rows that did not fit the heading."""
        self._unfinished = b""
        self._mid_line = False

    def feed(self, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = unfinished[: LONGEST_LINE + 1]
        for line in lines:
            if self._mid_line:
                self._mid_line = False
            elif len(line) > LONGEST_LINE:
                self.skipped += 1
            elif line:
                self._take(decode(line.removeprefix(codecs.BOM_UTF8)))

    def jump(self) -> None:
        """The next bytes come from further on in the file, and so from the middle of a line."""
        self._unfinished, self._mid_line = b"", True

    def finish(self) -> bool:
        """Takes a last line that has no end. Returns whether there was one."""
        had_one = bool(self._unfinished)
        self.feed(b"\n" * had_one)
        return had_one

    def _take(self, line: str) -> None:
        if values := numbers_in(line):
            self.metrics.add(values)


class TableParser(LogParser):
    """CSV as spreadsheets save it: with commas, tabs, or semicolons and decimal commas."""

    _names: list[str] | None = None
    _separator = ""

    def read_heading(self, beginning: bytes) -> None:
        """For a file whose first rows are left out."""
        for line in beginning.splitlines(keepends=True):
            if self._names is None:
                self.feed(line)

    def _take(self, line: str) -> None:
        if line.startswith("#") or line.isspace() or not line:
            return
        if self._names is None and re.fullmatch(r"sep=[,;\t|]", line):
            self._separator = line[-1]
            return
        self._separator = self._separator or max(",;\t", key=re.sub('"[^"]*"', "", line).count)
        cells = line.split(self._separator)
        if '"' in line:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
        numbers = [_cell_number(cell) for cell in cells]
        if self._names is None:
            if None in numbers:
                self._names = [cell.strip()[:_LONGEST_NAME] for cell in cells]
                return
            self._names = [f"column_{index + 1}" for index in range(len(cells))]
        if any(cell.strip() for cell in cells[len(self._names) :]):
            self.skipped += 1
            return
        pairs = zip(self._names, numbers, strict=False)
        self.metrics.add({name: number for name, number in pairs if name and number is not None})


def _cell_number(cell: str) -> float | None:
    text = cell.strip().removesuffix("%").replace(",", ".")
    return float(text) if _CELL.fullmatch(text) else None


def parser_for(path: str, metrics: Metrics) -> LogParser:
    return (TableParser if path.lower().endswith(TABLE_ENDINGS) else LogParser)(metrics)
