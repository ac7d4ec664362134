"""The numbers that one job reported, kept in bounded memory however many there are."""

import copy
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal

Axis = Literal["step", "epoch", "reading"]
Curve = list[tuple[float, float]]
_Point = tuple[float, float, float, float]
"""Its number in the series, the step, the epoch and the value."""

MOST_NAMES = 100

_LEAST_ROOM = 16
_PLACES: dict[Axis, int] = {"reading": 0, "step": 1, "epoch": 2}
_BUCKET = 12
# Each rank of a distributed job may print the same step. With more than this, steps are too coarse.
_MOST_READINGS_PER_STEP = 16
_STEP = re.compile(r"(?i)(?:.*/)?(?:global|total|train|num)?[_ ]?(?:(?:time)?steps?|iter(?:ation)?s?)")
_EPOCH = re.compile(r"(?i)(?:.*/)?epoch")
_DULL = re.compile(r"(?i)(?<![a-z])(time(stamp)?|runtime|elapsed|eta|rank|pid|seed|batch|lr|rate)(?![a-z])")


class Series:
    """Past its room, each run of `stride` readings is kept as its lowest, its highest and its last."""

    def __init__(self) -> None:
        self.count = self.not_finite = 0
        self.stride = 1
        self.lowest, self.highest = math.inf, -math.inf
        self._buckets = array("d")
        self._first = self._low = self._high = self._last = (0.0, 0.0, 0.0, math.nan)
        self._steps = self._epochs = 1
        self._step_fell = self._epoch_fell = False

    @property
    def last(self) -> float:
        return self._last[3]

    def add(self, step: float, epoch: float, value: float, room: int) -> None:
        point, before = (self.count + 1, step, epoch, value), self._last
        if not self.count:
            self._first = before = point
        if step != before[1]:
            self._steps += 1
            self._step_fell |= step < before[1]
        if epoch != before[2]:
            self._epochs += 1
            self._epoch_fell |= epoch < before[2]
        if self.count % self.stride == 0:
            self._low = self._high = point
        if math.isfinite(value):
            if value < self._low[3] or not math.isfinite(self._low[3]):
                self._low = point
            if value > self._high[3] or not math.isfinite(self._high[3]):
                self._high = point
            self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        else:
            self.not_finite += 1
        self._last = point
        self.count += 1
        if self.count % self.stride == 0:
            self._buckets.extend(self._low + self._high + point)
            if len(self._buckets) > room * _BUCKET and len(self._buckets) % (2 * _BUCKET) == 0:
                self._halve()

    def copy(self) -> "Series":
        twin = copy.copy(self)
        twin._buckets = self._buckets[:]
        return twin

    def moves_along(self, axis: Axis) -> bool:
        if axis == "step":
            return not self._step_fell and 1 < self._steps >= self.count / _MOST_READINGS_PER_STEP
        return axis == "reading" or (not self._epoch_fell and self._epochs > 1)

    def curve(self, axis: Axis, *, extremes: bool = False) -> Curve:
        """Only values that were reported. With `extremes`, thinning loses no spike."""
        kept, (start, gap) = self._buckets, (0, 4) if extremes else (8, _BUCKET)
        points: list[Sequence[float]] = [kept[index : index + 4] for index in range(start, len(kept), gap)]
        points += [self._first, self._last, *((self._low, self._high) if extremes else ())]
        ordered = [point for _, point in sorted({point[0]: point for point in points}.items())]
        if axis == "epoch":
            return _within_epochs(ordered)
        return list({point[_PLACES[axis]]: point[3] for point in ordered}.items())

    def _halve(self) -> None:
        old, new = self._buckets, array("d")
        for left in range(0, len(old), 2 * _BUCKET):
            right = left + _BUCKET
            is_void = not math.isfinite(old[left + 3])
            usable = math.isfinite(old[right + 3])
            low = right if usable and (is_void or old[right + 3] < old[left + 3]) else left
            high = right if usable and (is_void or old[right + 7] > old[left + 7]) else left
            new += old[low : low + 4] + old[high + 4 : high + 8] + old[right + 8 : right + 12]
        self._buckets, self.stride = new, self.stride * 2


class Metrics:
    def __init__(self, room: int = 100_000, room_for_one: int = 1024, wanted: str | None = None) -> None:
        """The rooms are in points, for all the series together and for each. `wanted` always has a place."""
        self.wanted = wanted
        self.series: dict[str, Series] = {}
        self.crowded = False
        """Some names found no place."""
        self._room, self._room_for_one = room, room_for_one
        self._seen_once: dict[str, None] = {}
        self._step = self._epoch = 0.0
        self._roles: dict[str, Axis] = {}

    def add(self, values: dict[str, float]) -> None:
        """One line's numbers. A step or an epoch holds until the next, as it may have a line of its own."""
        measured = []
        for name, value in values.items():
            role = self._roles.get(name) or self._role_of(name)
            if role == "reading":
                measured.append((name, value))
            elif abs(value) < 1e18:
                self._step, self._epoch = (value, self._epoch) if role == "step" else (self._step, value)
        room = min(self._room_for_one, max(_LEAST_ROOM, self._room // (len(self.series) or 1)))
        for name, value in measured:
            if series := self.series.get(name):
                self._seen_once.pop(name, None)
            elif not (series := self._admit(name, values)):
                continue
            series.add(self._step, self._epoch, value, room)

    def _role_of(self, name: str) -> Axis:
        if len(self._roles) > 10 * MOST_NAMES:
            self._roles.clear()
        role: Axis = "step" if _STEP.fullmatch(name) else "epoch" if _EPOCH.fullmatch(name) else "reading"
        self._roles[name] = role
        return role

    def _admit(self, name: str, beside: dict[str, float]) -> Series | None:
        if name == self.wanted:
            return self.series.setdefault(name, Series())
        if len(self.series) >= MOST_NAMES:
            # A job often begins by printing hundreds of settings, which must not keep the loss out.
            oldest = next(iter(self._seen_once), None)
            if oldest is None or oldest in beside:
                self.crowded = True
                return None
            del self._seen_once[oldest], self.series[oldest]
        self._seen_once[name] = None
        return self.series.setdefault(name, Series())


def names_in_order(jobs: Iterable[Metrics]) -> list[str]:
    """What is most worth drawing comes first: a loss, other curves, and then numbers that came once."""
    is_curve: dict[str, bool] = {}
    for metrics in jobs:
        for name, series in metrics.series.items():
            is_curve[name] = is_curve.get(name, False) or series.count > 1
    return sorted(
        is_curve, key=lambda name: (not is_curve[name], "loss" not in name.lower(), bool(_DULL.search(name)))
    )


def shared_axis(several: Sequence[Series]) -> Axis:
    curves = [series for series in several if series.count > 1]
    axes: tuple[Axis, ...] = ("step", "epoch")
    return next(
        (axis for axis in axes if curves and all(each.moves_along(axis) for each in curves)), "reading"
    )


def format_number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def _within_epochs(points: Sequence[Sequence[float]]) -> Curve:
    """An epoch's readings are spread over it, and the last one lands on its number."""
    from_zero = len(points) > 1 and points[1][2] == 0
    curve: Curve = []
    count, start = 0.0, max(0.0, points[0][2] + from_zero - 1)
    for epoch, group in groupby(points, lambda point: point[2] + from_zero):
        within = list(group)
        last = within[-1][0]
        curve += [(epoch - (epoch - start) * (last - each[0]) / (last - count), each[3]) for each in within]
        count, start = last, epoch
    return curve
