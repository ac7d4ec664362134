"""A search means the same on a login node, with grep, as here."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmtui.errors import UsageError
from slurmtui.remote.files.local import LocalFiles
from slurmtui.services.logs.search import ERRORS, find, search_for

LETTERS = "aAb1 éÉß漢.[]()*+?{}|^$\\-&~<'\""


def first_match(search, text):
    """Its offset, on which both must agree."""
    data, pattern = text.encode(), search.pattern.encode()
    grep = subprocess.run(
        ["grep", "-aboE", "-e", pattern], input=data, capture_output=True, env={"LC_ALL": "C"}
    )
    assert grep.stderr == b""
    match = re.search(pattern, data)
    assert (match and match.start()) == (int(grep.stdout.split(b":")[0]) if grep.stdout else None)
    return match and match.start()


@settings(max_examples=150)
@given(st.text(LETTERS, min_size=1, max_size=5).filter(str.strip), st.text(LETTERS), st.booleans())
def test_typed_text_is_taken_as_it_is_by_grep_and_python(typed, around, present):
    text = around + typed * present + around
    # A capital ß is two letters, and is not looked for.
    index = (text.lower() if typed == typed.lower() else text).find(typed)
    assert first_match(search_for(typed), text) == (None if index < 0 else len(text[:index].encode()))


def test_colour_between_words_does_not_hide_a_match():
    assert first_match(search_for("loss: 0.5"), "\x1b[1mLoss\x1b[0m: \x1b[32m0.5") == 4


def test_an_empty_search_is_refused():
    with pytest.raises(UsageError, match="nothing to look for"):
        search_for("  ")


@pytest.mark.parametrize(
    "line",
    [
        "Traceback (most recent call last):",
        "torch.OutOfMemoryError: CUDA",
        "java.lang.NullPointerException",
        "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
        "12:00 ERROR no data",
        "12:00 \x1b[31mERROR\x1b[0m no data",
        "\x1b[1;31merror\x1b[0m\x1b[1m: aborting",
        "a.c:1: \x1b[01;31m\x1b[Kerror: \x1b[m\x1b[K‘x’ undeclared",
        "Error in library(x) : there is no package",
        "job.sh: line 3: 77 Killed python a.py",
        "job.sh: line 3: pyhton: command not found",
        "Segmentation fault (core dumped)",
    ],
)
def test_what_counts_as_an_error(line):
    assert first_match(ERRORS, f"fine\n{line}\n") >= len("fine\n")
    assert ERRORS.spans_in(re.sub("\x1b.*?[mK]", "", line))


@pytest.mark.parametrize(
    "line",
    [
        "val error: 0.12",
        "Error: -3e-4",
        "error:   0.12",
        "error: \x1b[32m0.12",
        "mean error: ",
        "0 errors",
        "TERROR",
        "MeanSquaredErrors",
    ],
)
def test_what_does_not(line):
    assert first_match(ERRORS, f"{line}\nfine\n") is None


def test_the_whole_name_of_an_error_is_marked():
    assert ERRORS.spans_in("a ZeroDivisionError: b") == [(2, 19)]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("distance", [0, (1 << 20) - 3, (1 << 20) + 4093, (5 << 20) - 3, (6 << 20) - 6])
async def test_a_match_is_found_where_two_spans_meet(tmp_path, distance, last):
    size = 6 << 20
    offset = size - distance - 6 if last else distance
    (tmp_path / "log").write_bytes(b"." * offset + b"Needle" + b"." * (size - offset - 6))
    arguments = (LocalFiles("here"), str(tmp_path / "log"), search_for("Needle"), range(size))
    assert await find(*arguments, last=last, progress=lambda _: None) == offset
