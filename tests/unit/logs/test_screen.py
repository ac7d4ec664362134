"""What is drawn of a log's bytes, and how rows become lines on show."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from slurmtui.services.logs.screen import (
    MAX_COLUMNS,
    PLAIN,
    LogScreen,
    SgrState,
    apply_sgr,
    escape_for,
    highlighted,
    wrapped,
)
from slurmtui.services.logs.window import Viewport

RED = SgrState(1)


def drawn(*pieces):
    screen = LogScreen()
    for piece in pieces:
        screen.feed(piece)
    return screen


def texts(screen):
    return [row.text for row in screen.rows[: screen.height]]


@pytest.mark.parametrize(
    ("log", "lines"),
    [
        (b"a\r\nb\r\n", ["a", "b"]),
        (b" 10%\r 99%\r100% done\nunfinished", ["100% done", "unfinished"]),
        (b"long line\rab", ["abng line"]),
        (b"long line\rab\x1b[K", ["ab"]),
        (b"long line\x1b[2K\x1b[3Gab", ["  ab"]),
        (b"outer 1\n\rinner 1\x1b[A\router 2\n\rinner 2", ["outer 2", "inner 2"]),
        (b"a\tb\bc", ["a       c"]),
        ("漢字\tb".encode(), ["漢字    b"]),
        ("漢字\rx".encode(), ["x 字"]),
        ("e\u0301e\u0301\rx".encode(), ["xe\u0301"]),
        (b"\x1b]0;title\x07a\x1b]52;c;eA==\x1b\\b\x1b[2J\x1b[?25l\x1b(Bc\x07", ["abc"]),
        ("a\x9b\u202e\0b".encode(), ["ab"]),
        (b"\x1b]0;never ended\nnext", ["", "next"]),
        (b"caf\xc3\xa9 \xff", ["café \ufffd"]),
    ],
)
def test_what_is_drawn(log, lines):
    assert texts(drawn(log)) == lines


def test_colours():
    screen = drawn(b"\x1b[1;31ma\x1b[22;38;5;200;48;2;1;2;3mb\x1b[mc\x1b[92md")
    assert screen.rows[0].runs == (
        ("a", SgrState(1, None, frozenset({"bold"}))),
        ("b", SgrState(200, (1, 2, 3))),
        ("c", PLAIN),
        ("d", SgrState(10)),
    )


@pytest.mark.parametrize(
    ("parameters", "style"),
    [
        ("38:2::1:2:3", SgrState((1, 2, 3))),
        ("58;5;1", PLAIN),
        ("58;2;1;31;4;32", SgrState(2)),
        ("38;5", PLAIN),
    ],
)
def test_rarer_colour_codes(parameters, style):
    assert apply_sgr(PLAIN, parameters) == style


@given(st.lists(st.integers(0, 110) | st.sampled_from([38, 48, 2, 5, 999]), min_size=1))
def test_a_style_survives_being_written_for_a_pager(codes):
    style = apply_sgr(PLAIN, ";".join(map(str, codes)))
    assert apply_sgr(RED, escape_for(style)[2:-1]) == style


def test_a_long_line_goes_on_in_further_rows_and_never_splits_a_wide_character():
    screen = drawn(b"x" * (MAX_COLUMNS - 1) + "漢y\nz".encode())
    assert [(row.offset, row.continues, row.text[:2]) for row in screen.rows] == [
        (0, False, "xx"),
        (MAX_COLUMNS - 1, True, "漢y"),
        (MAX_COLUMNS + 4, False, "z"),
    ]


PARTS = [
    *(
        each.encode()
        for each in ("ab", "é", "漢", "\u0301", "🙂", "\u202e", "\x9b", *"\n\r\t\b\0\a\x1b[];mAK\\")
    ),
    *(b"31", b"\xff", b"\xe6\xbc", b"\xed\xa0\x80", b"\x1b[1m", b"\x1b[A", b"\x1b[B", b"\x1b[1K", b"\x1b]0;"),
    *(b"\x1b[3999G", b"x" * (MAX_COLUMNS - 1), b"1" * 70),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PARTS), min_size=5, max_size=30), st.randoms(use_true_random=True))
def test_how_the_bytes_were_split_makes_no_difference(parts, random):
    log = b"".join(parts)
    # Every byte by itself, but for the middle of long runs.
    everywhere = [at for at in range(len(log)) if log[max(0, at - 4) : at + 4] != b"x" * 8]
    for cuts in (everywhere, sorted(random.sample(everywhere, 3))):
        pieces = [log[start:end] for start, end in zip([0, *cuts], [*cuts, len(log)], strict=True)]
        assert drawn(*pieces).rows == drawn(log).rows


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.text("ab漢\u0301", min_size=1, max_size=12), st.sampled_from([PLAIN, RED]))),
    st.integers(2, 9),
)
def test_folding_keeps_every_character_and_fills_each_line(runs, width):
    lines = wrapped(tuple(runs), width)
    kept = [(character, style) for line in lines for text, style in line for character in text]
    assert kept == [(character, style) for text, style in runs for character in text]
    widths = [sum(cell_len(character) for text, _ in line for character in text) for line in lines]
    assert max(widths) <= width
    assert [each for each in widths[:-1] if each < width - 1] == []


def test_a_highlight_can_span_colours():
    mark = SgrState(3)
    assert highlighted((("ab", RED), ("cd", PLAIN)), [(1, 3)], mark) == (
        ("a", RED),
        ("bc", mark),
        ("d", PLAIN),
    )


def viewport(width, height, wrap=False):
    view = Viewport()
    view.width, view.height, view.wrap = width, height, wrap
    return view


def on_show(view, screen, anchor):
    return [view.parts(row.runs)[part][0][0] for row, part in view.lines(screen, anchor)]


def test_a_view_follows_the_end_or_stays_on_its_rows_as_more_come():
    screen, view = drawn(b"1\n2\n3\n4\n"), viewport(9, 2)
    anchor = view.moved(screen, None, -1)
    screen.feed(b"5\n")
    assert (on_show(view, screen, anchor), on_show(view, screen, None)) == (["2", "3"], ["4", "5"])
    assert not view.is_at_end(screen, anchor)
    assert view.is_at_end(screen, view.moved(screen, anchor, 99))


@given(st.lists(st.text("abc", min_size=1, max_size=20), min_size=1), st.lists(st.integers(-9, 9)))
def test_a_wrapped_view_moves_by_lines_and_stops_at_both_ends(rows, moves):
    screen, view = drawn("\n".join(rows).encode()), viewport(4, 3, wrap=True)
    lines = [row[start : start + 4] for row in rows for start in range(0, len(row), 4)]
    top = last = max(0, len(lines) - 3)
    anchor = None
    for move in [0, *moves]:
        anchor, top = view.moved(screen, anchor, move), max(0, min(top + move, last))
        assert on_show(view, screen, anchor) == lines[top : top + 3]
