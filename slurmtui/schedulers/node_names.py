"""Slurm's short form for a list of nodes, for the schedulers that do not know it."""

import re
from collections.abc import Iterable

_RANGES = re.compile(r"(.*?)\[([0-9]{1,4}(?:[-,][0-9]{1,4})*)\](.*)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^[]*\])")


def each_node(lists: Iterable[str]) -> list[str]:
    """`gpu-[07-09],big` is four nodes."""
    nodes: list[str] = []
    for pattern in (part for each in lists for part in _COMMA_OUTSIDE_BRACKETS.split(each) if part):
        if not (found := _RANGES.fullmatch(pattern)):
            nodes.append(pattern)
            continue
        for part in found[2].split(","):
            ends = part.split("-")
            numbers = range(int(ends[0]), int(ends[-1]) + 1)
            nodes += each_node(f"{found[1]}{number:0{len(ends[0])}}{found[3]}" for number in numbers)
    return nodes
