"""The benchmarks print the table of docs/benchmarks.md, and say apart what is over its limit."""

from pathlib import Path

from benchmarks import report
from benchmarks.report import Figure

PAGE = (Path(__file__).parents[2] / "docs/benchmarks.md").read_text()


def test_the_table_has_the_form_of_the_manual():
    figures = [Figure("Requests", 2, "/min", "a", 90), Figure("Requests", 2, "/min", "b", 84)]
    rows = report.rows([*figures, Figure("Memory", 71.2, "MB", at_most=1)])
    assert list(map(report.markdown_row, rows)) == [
        "| Requests | 2/min | a: 90/min; b: 84/min |",
        "| Memory | 71 MB |  |",
    ]
    assert report.markdown_header() in PAGE


def test_only_figures_over_their_limit_are_named():
    figures = [
        Figure("No limit", 9, "s"),
        Figure("At it", 3, "s", at_most=3),
        Figure("Slow", 4, "s", "a", 9, at_most=3),
        Figure("Slow", 4, "s", "b", 9, at_most=3),
        Figure("Behind", 5, "ms", "a", 2, at_most_times=2),
    ]
    assert report.over_limit(figures) == [
        "Over its limit of 3.00 s: Slow",
        "Over its limit of 4.0 ms: Behind",
    ]
