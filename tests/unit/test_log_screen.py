import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmtui.model.log_screen import MAX_COLUMNS, MAX_LINES, LogScreen
from slurmtui.model.pen import Pen


def drawn(*pieces):
    screen = LogScreen()
    for piece in pieces:
        screen.feed(piece)
    return screen


@pytest.mark.parametrize(
    ("log", "lines"),
    [
        (b"a\r\nb\r\n", ["a", "b"]),
        (b" 10%\r 99%\r100% done\nunfinished", ["100% done", "unfinished"]),
        (b"long line\rab", ["abng line"]),
        (b"long line\rab\x1b[K", ["ab"]),
        (b"outer 1\n\rinner 1\x1b[A\router 2\n\rinner 2", ["outer 2", "inner 2"]),
        (b"a\tb\bc", ["a       c"]),
        (b"\x1b]0;title\x07a\x1b]52;c;eA==\x1b\\b\x1b[2J\x1b[?25l\x1b(Bc\x07", ["abc"]),
        (b"\x1b]0;never ended\nnext", ["", "next"]),
        (b"caf\xc3\xa9 \xff", ["café \ufffd"]),
    ],
)
def test_what_is_drawn(log, lines):
    screen = drawn(log)
    assert [screen.text(index) for index in range(screen.height)] == lines


def test_colours():
    screen = drawn(b"\x1b[1;31ma\x1b[22;38;5;200;48;2;1;2;3mb\x1b[mc\x1b[92md")
    assert screen.lines[0] == [
        ("a", Pen(1, None, frozenset({"bold"}))),
        ("b", Pen(200, (1, 2, 3))),
        ("c", Pen()),
        ("d", Pen(10)),
    ]


def test_memory_is_bounded():
    screen = drawn(b"x\n" * (MAX_LINES + 5), b"y" * 100_000)
    assert (len(screen.lines), screen.dropped_lines, screen.text(-1)) == (MAX_LINES, 6, "y" * MAX_COLUMNS)


PARTS = [
    b"ab",
    b"\n",
    b"\r",
    b"\t",
    b"\b",
    b"\x1b",
    b"[",
    b"]",
    b"31",
    b";",
    b"m",
    b"A",
    b"K",
    b"\x07",
    b"\\",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*PARTS, "é".encode(), "漢".encode(), b"\xff", b"\x1b[1m"])).map(b"".join))
def test_how_the_bytes_were_split_makes_no_difference(log):
    assert drawn(log).lines == drawn(*(log[index : index + 1] for index in range(len(log)))).lines
