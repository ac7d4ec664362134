"""A sweep's tasks, and how they are split among clusters and job arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Literal

from msgspec import Struct

Values = tuple[tuple[str, str], ...]
"""One task's parameters, by name."""


class Sweep(Struct, frozen=True):
    """A parameter sweep. One task runs for each combination, and the last parameter changes fastest."""

    parameters: Mapping[str, tuple[str, ...]]
    drawn_together: tuple[str, ...] = ()
    """The parameters that change in step, as one parameter would."""
    max_running: int | None = None
    quoted: Values = ()
    """The values that look like a number or a bool but were given as text, such as "3.10"."""

    @property
    def task_count(self) -> int:
        return math.prod(len(self.parameters[name]) for name in self._axes)

    def stride(self, name: str) -> int:
        """Returns how many tasks in a row share a value of this parameter."""
        axis = self.drawn_together[0] if name in self.drawn_together else name
        later = self._axes[self._axes.index(axis) + 1 :]
        return math.prod(len(self.parameters[later_name]) for later_name in later)

    def values_of(self, task: int) -> Values:
        return tuple(
            (name, values[task // self.stride(name) % len(values)])
            for name, values in self.parameters.items()
        )

    @property
    def _axes(self) -> list[str]:
        return [name for name in self.parameters if name not in self.drawn_together[1:]]


class TaskRange(Struct, frozen=True):
    """The tasks of a sweep that make one array."""

    first: int
    count: int
    max_running: int | None = None
    first_index: int = 0
    """What the scheduler calls the first of them."""
    counted_from: int = 0
    """The number of the sweep's first task."""

    @property
    def indexes(self) -> range:
        return range(self.first_index, self.first_index + self.count)

    @property
    def offset(self) -> int:
        """What to add to a task's index in the array to get its position in the sweep, from 0."""
        return self.first - self.first_index

    def number_of(self, index: int) -> int:
        """Returns the task's number, which names its `{out}` and its folder of results."""
        return index + self.offset + self.counted_from

    @property
    def array(self) -> str:
        """The indexes and their cap, in the form of `Resources.array`."""
        cap = f"%{self.max_running}" if self.max_running else ""
        return f"{self.indexes[0]}-{self.indexes[-1]}{cap}"


class SweepTasks:
    """The parameters and numbers of one array's tasks, by their indexes. All its records share one."""

    def __init__(self, sweep: Sweep, share: TaskRange) -> None:
        self.sweep = sweep
        self.share = share

    def values_of(self, index: int) -> Values:
        return self.sweep.values_of(index + self.share.offset)

    def where(self, name: str, holds: Callable[[str], bool]) -> str:
        """Returns a digit per task: 1 if its value of this parameter passes, else 0. Each is tested once."""
        values, stride, share = self.sweep.parameters[name], self.sweep.stride(name), self.share
        first, skipped = divmod(share.first, stride)
        count = (skipped + share.count - 1) // stride + 1
        start = first % len(values)
        cycle = (values[start : start + count] + values[: min(start, count)])[:count]
        period = "".join(["1" * stride if holds(value) else "0" * stride for value in cycle])
        return (period * -(-count // len(cycle)))[skipped : skipped + share.count]


class ArrayLimits(Struct, frozen=True):
    """What one cluster allows an array."""

    tasks: int
    lowest_index: int = 0
    highest_index: int | None = None
    capacity: int = 1
    """How many tasks it runs at once, compared with the other clusters. With 0 it gets none."""


def split_tasks(sweep: Sweep, limits: Sequence[ArrayLimits]) -> list[list[TaskRange]]:
    """Returns each cluster's job arrays. With a cap, those of one cluster must run one after the other.

    A task's index is its number, unless that is higher than its cluster allows.
    """
    total, cap = sweep.task_count, sweep.max_running
    able = [cluster for cluster, allowed in enumerate(limits) if allowed.capacity]
    used = sorted(able, key=lambda cluster: -limits[cluster].capacity)[: min(total, cap or total)]
    weights = [allowed.capacity * (cluster in used) for cluster, allowed in enumerate(limits)]
    caps: Sequence[int | None] = [None] * len(limits)
    if cap:
        steps = [-(-cap * reached // sum(weights)) for reached in accumulate(weights, initial=0)]
        caps = weights = [end - start for start, end in pairwise(steps)]
    # In proportion to how many run at once, so that all finish together.
    edges = [total * reached // sum(weights) for reached in accumulate(weights, initial=0)]
    counted_from = max(
        limits[cluster].lowest_index for cluster in used if edges[cluster] < edges[cluster + 1]
    )
    ranges: list[list[TaskRange]] = [[] for _ in limits]
    for cluster, allowed in enumerate(limits):
        for first in range(edges[cluster], edges[cluster + 1], allowed.tasks):
            count, number = min(allowed.tasks, edges[cluster + 1] - first), first + counted_from
            fits = allowed.highest_index is None or number + count - 1 <= allowed.highest_index
            first_index = number if fits else allowed.lowest_index
            ranges[cluster].append(TaskRange(first, count, caps[cluster], first_index, counted_from))
    return ranges


def draw(
    kind: Literal["uniform", "log_uniform", "choice"], among: Sequence[str | int], count: int, seed: str
) -> tuple[str, ...]:
    """Returns `count` random values. It uses only `random()`, which no Python version changes for a seed."""
    import random

    generator = random.Random(seed)
    fractions = [generator.random() for _ in range(count)]
    if kind == "choice":
        return tuple(str(among[int(fraction * len(among))]) for fraction in fractions)
    low, high = map(float, among)
    numbers = (
        low + fraction * (high - low)
        if kind == "uniform"
        else math.exp(math.log(low) + fraction * (math.log(high) - math.log(low)))
        for fraction in fractions
    )
    return tuple(f"{number:.6g}" for number in numbers)


def format_parameters(values: Values) -> str:
    return " ".join(f"{name}={value}" for name, value in values)
