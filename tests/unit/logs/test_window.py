"""A window that slides over a real file shows what drawing the whole file would."""

import asyncio
import random

import pytest

from slurmtui.remote.files.local import LocalFiles
from slurmtui.services.logs import window as window_module
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.logs.screen import LogScreen
from slurmtui.services.logs.window import LogWindow, Viewport

PAGE = 40


def lines(name, count):
    return "".join(f"\x1b[3{step % 8}m{name}\x1b[0m line {step} é漢\n" for step in range(count))


def bar(name, count):
    return "".join(f"\r{name} {step:6}/{count} |███  |" for step in range(count)) + "\n"


def nested_bars(name, count, depth=1):
    """As tqdm writes them."""
    down, up = "\n" * depth, "\x1b[A" * depth
    text = f"\r{name} outer      0"
    for step in range(count):
        if step % 50 == 0:
            text += f"\r{name} outer {step:6}"
            text += f"\n\r{name} middle {step:6}\x1b[A" * (depth - 1)
        text += f"{down}\r{name} inner {step:6} |██ |{up}"
    return f"{text}\r{name} outer   done\n{down}"


def long_line(name, count):
    return "".join(f"{name}é{step}," for step in range(count)) + "\n"


KINDS = {
    "lines": lines,
    "bar": bar,
    "nested bars": nested_bars,
    "three bars": lambda name, count: nested_bars(name, count, 2),
    "long line": long_line,
    "blank lines": lambda name, count: f"{name}\n" + "\n" * (count // 10),
    "crlf": lambda name, count: lines(name, count).replace("\n", "\r\n"),
}


@pytest.fixture
def small_reads(monkeypatch):
    """So that a small file has many seams, and does not fit in memory."""
    sizes = {"_FIRST_BYTES": 4096, "_FORWARD_BYTES": 8192, "_ROWS_AT_HAND": 100}
    for name, size in (sizes | {"_MEMORY_ON_EACH_SIDE": 200_000}).items():
        monkeypatch.setattr(window_module, name, size)


async def advance_fully(window):
    async with asyncio.timeout(60):
        await window.advance()
        while window.wants_more:
            await window.advance()


async def opened(path):
    window = LogWindow(LocalFiles("here"), str(path))
    await advance_fully(window)
    return window


def as_lines(rows):
    """Where a long line breaks into rows depends on where reading began."""
    return "".join(("" if row.continues else "\n") + row.text for row in rows).split("\n")[1:]


def whole(path):
    screen = LogScreen()
    screen.feed(path.read_bytes())
    return as_lines(screen.rows[: screen.height])


async def paged(window, step):
    """The rows that pass by on the way to one end, in the file's order."""
    view = Viewport()
    view.height = PAGE
    passed = []
    while True:
        screen = window.screen
        top = view.lines(screen, window.anchor)[0].row
        anchor = view.moved(screen, window.anchor, step)
        shown = [line.row for line in view.lines(screen, anchor)]
        old, new = (next(at for at, row in enumerate(screen.rows) if row is each) for each in (top, shown[0]))
        if old == new:
            assert (screen.start == 0) if step < 0 else (screen.end == window.size)
            return passed if step < 0 else passed + shown
        passed = screen.rows[new:old] + passed if step < 0 else passed + screen.rows[old:new]
        window.look_at(anchor)
        await advance_fully(window)


async def check_both_ways(path):
    window = await opened(path)
    last_page = window.screen.rows[: window.screen.height][-PAGE:]
    expected = whole(path)
    assert as_lines(await paged(window, -PAGE) + last_page) == expected
    assert as_lines(await paged(window, PAGE)) == expected


@pytest.mark.parametrize("kind", KINDS)
async def test_each_kind_of_output_is_whole_across_reads(tmp_path, small_reads, kind):
    path = tmp_path / "log"
    path.write_text(lines("a", 300) + KINDS[kind]("b", 2500) + lines("c", 900))
    await check_both_ways(path)


@pytest.mark.parametrize("seed", range(12))
async def test_no_row_is_lost_or_doubled_on_the_way_to_the_first_byte_and_back(tmp_path, small_reads, seed):
    chance, path = random.Random(seed), tmp_path / "log"
    kinds = chance.choices(list(KINDS.values()), k=25)
    parts = [kind(f"part{at}", chance.choice([1, 30, 200, 700])) for at, kind in enumerate(kinds)]
    path.write_text("".join(parts) + lines("end", PAGE))
    await check_both_ways(path)


@pytest.mark.parametrize("kind", ["bar", "nested bars", "three bars"])
@pytest.mark.parametrize("cut", [0, 7, 11])
async def test_a_log_that_ends_inside_a_bar_shows_it_once_and_goes_on(tmp_path, small_reads, kind, cut):
    path, data = tmp_path / "log", (lines("a", 5) + KINDS[kind]("b", 1500) + "after\n").encode()
    path.write_bytes(data[: 30_000 + cut])
    window = await opened(path)
    assert as_lines(window.screen.rows[: window.screen.height]) == whole(path)
    for end in range(33_000, len(data) + 3000, 3000):
        with path.open("ab") as file:
            file.write(data[file.tell() : end])
        await advance_fully(window)
        assert as_lines(window.screen.rows[: window.screen.height]) == whole(path)


async def test_memory_stays_bounded_on_the_way_through_a_file(tmp_path, small_reads):
    path = tmp_path / "log"
    path.write_text(lines("a", 10_000))
    window, most = await opened(path), 0
    while window.screen.start:
        window.look_at(window.screen.start)
        await advance_fully(window)
        most = max(most, len(window.screen.rows))
    assert most < 1000


async def test_only_the_end_of_a_huge_file_is_read_and_a_jump_reads_only_its_target(tmp_path):
    path = tmp_path / "log"
    with path.open("w") as file:
        file.write(lines("first", 5000))
        file.seek(10 << 30)
        file.write(lines("last", 5000))
    window = await opened(path)
    assert window.screen.rows[-2].text == "last line 4999 é漢"
    window.look_at(0)
    await advance_fully(window)
    assert window.screen.rows[0].text == "first line 0 é漢"
    assert window.screen.end < 1 << 20


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("count", [1, 9000])
async def test_a_file_that_was_written_again_is_noticed_even_if_longer(tmp_path, paused, count):
    path = tmp_path / "log"
    path.write_text(lines("old", 8000))
    window = await opened(path)
    if paused:
        window.look_at(0)
        await advance_fully(window)
    path.write_text(lines("new", count))
    await advance_fully(window)
    assert (window.restart, window.screen.rows[-2].text) == ("truncated", f"new line {count - 1} é漢")


@pytest.mark.parametrize(
    ("data", "count", "expected"),
    [
        (b"a\nb\nc\n", 2, b"b\nc\n"),
        (b"a\nb\nc", 1, b"c"),
        (b"a\n", 5, b"a\n"),
        (b"a\n", 0, b""),
        (b"", 3, b""),
    ],
)
async def test_the_last_lines_are_those_of_tail(tmp_path, data, count, expected):
    (tmp_path / "log").write_bytes(data)
    reader = LogReader(LocalFiles("here"), str(tmp_path / "log"))
    await reader.start_at_last_lines(count)
    assert (await reader.read()).data == expected
