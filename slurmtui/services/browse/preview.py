"""Previews of files and folders: code, a table, JSON, a log, or a description of a binary file."""

import asyncio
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

from slurmtui.base.text import decode, decode_file, printable
from slurmtui.model.files import FileEntry, FileKind, FolderOrder, by_name
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.screen import LogScreen, SgrState

_SIGNATURES = (
    (0, b"\x89PNG\r\n", "PNG image"),
    (0, b"\xff\xd8\xff", "JPEG image"),
    (0, b"GIF8", "GIF image"),
    (0, b"II*\0", "TIFF image"),
    (0, b"%PDF-", "PDF document"),
    (0, b"\x93NUMPY", "NumPy array"),
    (0, b"\x89HDF\r\n", "HDF5 data"),
    (0, b"CDF\x01", "NetCDF data"),
    (0, b"CDF\x02", "NetCDF data"),
    (0, b"PAR1", "Parquet table"),
    (0, b"ARROW1", "Arrow table"),
    (0, b"SQLite format 3\0", "SQLite database"),
    (0, b"PK\x03\x04", "Zip archive"),
    (0, b"\x1f\x8b", "gzip-compressed data"),
    (0, b"\xfd7zXZ\0", "xz-compressed data"),
    (0, b"\x28\xb5\x2f\xfd", "zstd-compressed data"),
    (0, b"\x7fELF", "Linux program, library or core dump"),
    (4, b"ftyp", "MP4 video"),
    (257, b"ustar\0", "tar archive"),
    (257, b"ustar  \0", "tar archive"),
)
# Formats that have no signature, or are zip archives inside.
_BY_ENDING = {
    ".pt": "PyTorch checkpoint",
    ".pth": "PyTorch checkpoint",
    ".ckpt": "Checkpoint",
    ".npz": "NumPy arrays",
    ".pkl": "Python pickle",
    ".pickle": "Python pickle",
    ".safetensors": "Tensors in the safetensors format",
    ".xlsx": "Excel workbook",
}

Role = Literal["plain", "muted", "accent", "good", "warning"]
Line = list[tuple[str, Role | SgrState]]

_LONGEST_LINE = 500
_WIDEST_CELL = 24
_MOST_COLUMNS = 100
_DEEPEST_INDENT = 20
# Some lexers take quadratic time.
_MOST_HIGHLIGHTED = 64 << 10
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"\s]+')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SCRIPT_ENDINGS = (".sbatch", ".slurm", ".job", ".pbs")

MOST_BYTES = 1 << 20
_BYTES_IN_A_LINE = 120
_FEWEST_BYTES = 4096
_MOST_ENTRIES = 500


def kind_by_signature(data: bytes) -> str | None:
    """Returns the file format that the first bytes show, if it is a known one."""
    return next((kind for start, mark, kind in _SIGNATURES if data.startswith(mark, start)), None)


def describe_binary(ending: str, data: bytes) -> str:
    kind = kind_by_signature(data)
    if kind == "PNG image" and len(data) >= 24:
        return f"{kind}, {int.from_bytes(data[16:20])} × {int.from_bytes(data[20:24])} pixels"
    if kind == "NumPy array" and (
        header := re.search(rb"'descr': '[<>|]?(.*?)'.*?'shape': (\(.*?\))", data[:4096])
    ):
        return printable(f"{kind} of {decode(header[1])}, shape {decode(header[2])}")
    if kind in (None, "Zip archive"):
        return _BY_ENDING.get(ending) or kind or "Binary data"
    return kind


class Preview(Struct, frozen=True):
    """The styled lines that are shown for a file or folder."""

    lines: list[Line]
    is_text: bool = True


def _message(*lines: str) -> Preview:
    return Preview([[(printable(text), "muted")] for text in lines], is_text=False)


def preview_of(name: str, data: bytes, *, whole: bool) -> Preview:
    """Returns the preview of a file that begins with `data`. `whole` says that this is all of it."""
    ending = posixpath.splitext(name)[1].lower()
    text = as_text(data, whole=whole)
    if text is None:
        return _message(describe_binary(ending, data))
    if ending in (".csv", ".tsv"):
        with suppress(csv.Error):
            return Preview(_table_lines(text, whole=whole))
    if ending in (".json", ".ipynb") and text.lstrip().startswith(("{", "[")):
        return Preview(list(_json_lines(text)))
    text = text.replace("\r\n", "\n")
    code = None if "\x1b" in text or "\r" in text else _code_lines(name, ending, text)
    return Preview(code or _log_lines(text))


def as_text(data: bytes, *, whole: bool) -> str | None:
    """Returns the decoded text, or None for a binary file."""
    text = decode_file(data, "replace", whole=whole)
    head = text[:4096]
    if kind_by_signature(data) or "\0" in head or head.count("\ufffd") > len(head) * 0.3:
        return None
    return text


def _log_lines(text: str) -> list[Line]:
    screen = LogScreen()
    screen.feed(text.encode())
    return [list(row.runs) for row in screen.rows[: screen.height]]


def _code_lines(name: str, ending: str, text: str) -> list[Line] | None:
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
        role: Role = next(
            (roles[ancestor] for ancestor in reversed(kind.split()) if ancestor in roles), "plain"
        )
        first, *others = value.split("\n")
        lines[-1].append((first, role))
        lines += ([(part, role)] for part in others)
    return lines[:-1]


def _json_lines(text: str) -> Iterator[Line]:
    """Yields the JSON indented token by token, which works on the beginning of one huge line."""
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


def _table_lines(text: str, *, whole: bool) -> list[Line]:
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
            (_cell(*cell) + "  ", "plain" if index else "accent")
            for cell in zip(row, widths, numeric, strict=False)
        ]
        for index, row in enumerate(rows)
    ]


def _cell(text: str, width: int, right: bool) -> str:
    if (spare := width - cell_len(text)) < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if right else text + " " * spare


async def read_preview(cluster: Cluster, path: str, entry: FileEntry, lines: int) -> tuple[Preview, bool]:
    """Returns a preview of at least `lines` lines, within MOST_BYTES, and whether that is all there is."""
    if entry.kind is FileKind.BROKEN_LINK:
        return _message("A broken symlink to", entry.link_target or ""), True
    if entry.kind is FileKind.OTHER:
        return _message("A socket, pipe or device, or a symlink that cannot be followed."), True
    if entry.kind is FileKind.FOLDER:
        return await _folder_preview(cluster, path), True
    data = b""
    wanted = min(MOST_BYTES, max(_FEWEST_BYTES, lines * _BYTES_IN_A_LINE))
    while True:
        piece = await cluster.files.read(path, len(data), wanted - len(data))
        data += piece.data
        if not data:
            return _message("This file is empty."), True
        whole = len(data) >= piece.file_size or not piece.data
        preview = await asyncio.to_thread(preview_of, entry.name, data, whole=whole)
        if whole or not preview.is_text or len(preview.lines) > lines or wanted == MOST_BYTES:
            return preview, whole or not preview.is_text
        wanted = min(MOST_BYTES, wanted * 4)


async def _folder_preview(cluster: Cluster, path: str) -> Preview:
    listed = await cluster.files.list(path, _MOST_ENTRIES)
    rows = FolderOrder().apply(by_name(listed[:_MOST_ENTRIES]), {})
    if not rows:
        return _message("Only hidden files are in this folder." if listed else "This folder is empty.")
    heading = _message(f"Some of {_MOST_ENTRIES} or more:").lines if len(listed) >= _MOST_ENTRIES else []
    heading += (
        [(printable(row.label), "accent" if row.kind is FileKind.FOLDER else "plain")] for row in rows
    )
    return Preview(heading, is_text=False)
