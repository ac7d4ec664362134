"""The beginning of a file as lines to look at: code, a table, JSON, a log, or a few words on it."""

import csv
import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Literal

from msgspec import Struct
from rich.cells import cell_len, set_cell_size

from slurmtui.base.text import decode_file, printable
from slurmtui.model.binary_files import describe_binary, kind_by_signature
from slurmtui.services.logs.screen import LogScreen, Pen

Role = Literal["plain", "muted", "accent", "good", "warning"]
Line = list[tuple[str, Role | Pen]]

_LONGEST_LINE = 500
_WIDEST_CELL = 24
_MOST_COLUMNS = 100
_DEEPEST_INDENT = 20
# Some lexers take quadratic time.
_MOST_HIGHLIGHTED = 64 << 10
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"\s]+')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SCRIPT_ENDINGS = (".sbatch", ".slurm", ".job", ".pbs")


class Preview(Struct, frozen=True):
    lines: list[Line]
    is_text: bool = True


def words(*lines: str) -> Preview:
    return Preview([[(printable(text), "muted")] for text in lines], is_text=False)


def preview_of(name: str, data: bytes, *, whole: bool) -> Preview:
    ending = posixpath.splitext(name)[1].lower()
    text = as_text(data, whole=whole)
    if text is None:
        return words(describe_binary(ending, data))
    if ending in (".csv", ".tsv"):
        with suppress(csv.Error):
            return Preview(_table(text, whole=whole))
    if ending in (".json", ".ipynb") and text.lstrip().startswith(("{", "[")):
        return Preview(list(_json(text)))
    text = text.replace("\r\n", "\n")
    code = None if "\x1b" in text or "\r" in text else _code(name, ending, text)
    return Preview(code or _as_a_terminal_draws(text))


def as_text(data: bytes, *, whole: bool) -> str | None:
    """None for a binary file."""
    text = decode_file(data, "replace", whole=whole)
    head = text[:4096]
    if kind_by_signature(data) or "\0" in head or head.count("\ufffd") > len(head) * 0.3:
        return None
    return text


def _as_a_terminal_draws(text: str) -> list[Line]:
    screen = LogScreen()
    screen.feed(text.encode())
    return [list(row.runs) for row in screen.rows[: screen.height]]


def _code(name: str, ending: str, text: str) -> list[Line] | None:
    if ending in (".out", ".err", ".log", ".txt"):
        return None
    from pygments.lexers import get_lexer_for_filename
    from pygments.token import Comment, Generic, Keyword, Name, Number, String

    if ending in _SCRIPT_ENDINGS or (not ending and text.startswith("#!")):
        name = "script.py" if "python" in text.partition("\n")[0] else "script.sh"
    try:
        lexer = get_lexer_for_filename(name.lower() if ending else name, stripnl=False)
    except ValueError:
        return None
    roles: dict[object, Role] = {Comment: "muted", String: "good", Number: "warning"}
    roles |= dict.fromkeys((Keyword, Name.Tag, Name.Function, Name.Class, Generic.Heading), "accent")
    text = "\n".join(
        printable(line[:_LONGEST_LINE].expandtabs(4)) for line in text.removesuffix("\n").split("\n")
    )
    tokens = list(lexer.get_tokens(text[:_MOST_HIGHLIGHTED]))
    if len(text) > _MOST_HIGHLIGHTED:
        # The lexer has ended its part with a newline of its own.
        added = text[_MOST_HIGHLIGHTED - 1] != "\n"
        kind, last = tokens.pop()
        tokens += [(kind, last[: len(last) - added]), (Name, text[_MOST_HIGHLIGHTED:] + "\n")]
    lines: list[Line] = [[]]
    for kind, value in tokens:
        role: Role = next((roles[each] for each in reversed(kind.split()) if each in roles), "plain")
        first, *others = value.split("\n")
        lines[-1].append((first, role))
        lines += ([(part, role)] for part in others)
    return lines[:-1]


def _json(text: str) -> Iterator[Line]:
    """Indents token by token, which works on the beginning of a file that is one huge line."""
    tokens = _JSON_TOKEN.findall(text)
    line: Line = []
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if not line:
            line = [("  " * min(depth, _DEEPEST_INDENT), "plain")]
        role: Role = "accent" if following == ":" else "good" if token[0] == '"' else "warning"
        if token[0] in "[]{},:":
            token, role = ": " if token == ":" else "".join(token.split()), "muted"
        line.append((printable(token[:_LONGEST_LINE]), role))
        depth = max(0, depth + (token in ("{", "[")) - (following in ("}", "]")))
        if token in ("{", "[", ",") or following in ("}", "]", "") or not depth:
            yield line
            line = []


def _table(text: str, *, whole: bool) -> list[Line]:
    delimiter = max("\t,;", key=text.partition("\n")[0].count)
    records = [record for record in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if record]
    if not whole and len(records) > 1:
        records.pop()
    rows = [[printable(cell[: _WIDEST_CELL * 2]) for cell in record[:_MOST_COLUMNS]] for record in records]
    columns = list(zip_longest(*rows, fillvalue=""))
    widths = [min(_WIDEST_CELL, max(map(cell_len, column))) for column in columns]
    numeric = [all(_NUMBER.fullmatch(cell) or not cell for cell in column[1:]) for column in columns]
    return [
        [
            (_cell(*each) + "  ", "plain" if index else "accent")
            for each in zip(row, widths, numeric, strict=False)
        ]
        for index, row in enumerate(rows)
    ]


def _cell(text: str, width: int, right: bool) -> str:
    if (spare := width - cell_len(text)) < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if right else text + " " * spare
