"""The numbers that one job reported, kept in bounded memory however many there are."""

import copy
import math
import re
from array import array
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

Axis = Literal["step", "epoch", "reading"]
Curve = list[tuple[float, float]]
_Point = tuple[float, float, float, float]
"""Its number in the series, the step, the epoch and the value."""

MOST_NAMES = 100

_LEAST_ROOM = 16
_MOST_SET_ASIDE = 2000
_MOST_WORDS = 8
_PLACES: dict[Axis, int] = {"reading": 0, "step": 1, "epoch": 2}
_BUCKET = 12
# Each rank of a distributed job may print the same step. With more than this, steps are too coarse.
_MOST_READINGS_PER_STEP = 16
_STEP = re.compile(r"(?i)(?:.*/)?(?:global|total|train|num)?[_ ]?(?:(?:time)?steps?|iter(?:ation)?s?)")
_EPOCH = re.compile(r"(?i)(?:.*/|train_)?epoch")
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

    @property
    def last_place(self) -> tuple[float, float]:
        """The step and the epoch of the last reading."""
        return self._last[1:3]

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
            if not math.isfinite(self._low[3]):
                self._low = self._high = point
            elif value < self._low[3]:
                self._low = point
            elif value > self._high[3]:
                self._high = point
            if not self.lowest <= value <= self.highest:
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


class Label(NamedTuple):
    """A word that stood before a name. Other lines show whether it is a part of the name."""

    word: str = ""
    key: str = ""
    """The same for words that mean the same."""
    is_firm: bool = False
    """It is not merely the end of a message."""


_BARE = Label()


@dataclass
class _Variants:
    """The readings of one name by their label, for as long as they may be one metric."""

    latest: Label
    labels: dict[str, Label] = field(default_factory=dict)
    series: dict[str, Series] = field(default_factory=dict)
    """Empty while there has been only one label."""
    changes: int = 0
    are_apart: bool = False


class Metrics:
    def __init__(self, room: int = 100_000, room_for_one: int = 1024, wanted: Collection[str] = ()) -> None:
        """The rooms are in points, for all the series together and for each. The `wanted` have a place."""
        self.wanted = wanted
        self.series: dict[str, Series] = {}
        self.crowded = False
        """Some names found no place."""
        self.unclear: dict[str, str] = {}
        """Why values of these names were left out."""
        self._room, self._room_for_one = room, room_for_one
        self._share = room_for_one
        self._seen_once: dict[str, None] = {}
        self._set_aside: dict[str, Series | None] = {}
        """The one reading of each name that has no place, in case it comes again. None once any is lost."""
        self._count_when_unclear: dict[str, int] = {}
        self.has_decimal_commas = False
        """A number in the log has proved it."""
        self.labels: dict[str, Label] = {}
        """Those of the line that is added next."""
        self._variants: dict[str, _Variants] = {}
        self._step = self._epoch = 0.0
        self._has_axis = False

    def add(self, values: dict[str, float]) -> None:
        """One line's numbers. A step or an epoch holds until the next, as it may have a line of its own."""
        measured = []
        for name, value in values.items():
            role = role_of(name)
            if role == "reading":
                measured.append((name, value))
            elif abs(value) < 1e18:
                self._step, self._epoch = (value, self._epoch) if role == "step" else (self._step, value)
                self._has_axis = True
        labels, variants = self.labels, self._variants
        for name, value in measured:
            if name in labels or name in variants:
                label, known = labels.get(name, _BARE), variants.get(name)
                if not known or known.series or known.are_apart or known.latest.key != label.key:
                    name = self._name_for(name, label, value)
            if series := self.series.get(name):
                self._seen_once.pop(name, None)
            elif series := self._admit(name, values):
                self._share = min(self._room_for_one, max(_LEAST_ROOM, self._room // (len(self.series) or 1)))
            else:
                continue
            series.add(self._step, self._epoch, value, self._share)
        if labels:
            self.labels = {}

    def advances(self, values: dict[str, float]) -> bool:
        """Whether the line has a later step or epoch than the log has reached."""
        reached = {"step": self._step, "epoch": self._epoch}
        return self._has_axis and any(
            value > reached.get(role_of(name), math.inf) for name, value in values.items()
        )

    def leave_out(self, name: str, why: str) -> None:
        """Records that one value could not be read for certain."""
        if name in self.series or name in self.wanted or len(self.unclear) < MOST_NAMES:
            self.unclear.setdefault(name, why)
            self._count_when_unclear[name] = self.series[name].count if name in self.series else 0

    def forget(self, name: str) -> None:
        for kept in (self.series, self._seen_once, self.unclear, self._variants):
            kept.pop(name, None)

    def is_last_unclear(self, name: str) -> bool:
        series = self.series.get(name)
        return name in self.unclear and (not series or series.count == self._count_when_unclear[name])

    def _name_for(self, name: str, label: Label, value: float) -> str:
        """The name, with the label's word before it once the log has shown that they are two metrics."""
        merged = self.series.get(name)
        if not (known := self._variants.get(name)):
            if len(self._variants) >= _MOST_SET_ASIDE and not merged:
                return name
            first = _BARE if merged or not label.word else label
            known = self._variants[name] = _Variants(first, labels={first.key: first})
        # `Final loss` ends whichever curve there is.
        if label.key == "final":
            label = _BARE if known.are_apart or "" in known.labels else known.latest
        if len(known.labels) <= _MOST_WORDS:
            label = known.labels.setdefault(label.key, label)
        if merged and not known.are_apart:
            if label.key != known.latest.key:
                known.series = known.series or {known.latest.key: merged.copy()}
                if self._are_two(known, label, merged, value):
                    self._part(name, known)
            if known.series:
                known.series.setdefault(label.key, Series()).add(self._step, self._epoch, value, self._share)
        known.latest = label
        return f"{label.word}_{name}" if known.are_apart and label.word else name

    def _are_two(self, known: _Variants, label: Label, merged: Series, value: float) -> bool:
        if len(known.labels) > _MOST_WORDS or sum(each.is_firm for each in known.labels.values()) > 1:
            return True
        if repr(value) == repr(merged.last):
            return False
        known.changes += 1
        is_same_place = merged.last_place == (self._step, self._epoch)
        return known.changes > 1 or (is_same_place and (self._has_axis or bool(label.word)))

    def _part(self, name: str, known: _Variants) -> None:
        """Gives each label's readings so far a series of their own."""
        del self.series[name]
        self._seen_once.pop(name, None)
        for key, series in known.series.items():
            own = f"{known.labels[key].word}_{name}" if key else name
            if own in self.series:
                self.leave_out(own, f"some were first taken for {name}")
            elif not key or self._admit(own, {}):
                self.series[own] = series
                if series.count > 1:
                    self._seen_once.pop(own, None)
            if own in self.series and name in self.unclear:
                self.leave_out(own, self.unclear[name])
        known.series, known.are_apart = {}, True

    def _admit(self, name: str, beside: dict[str, float]) -> Series | None:
        """A series has all its name's readings or is not kept, so that its lowest is the lowest."""
        if name in self.wanted:
            return self.series.setdefault(name, Series())
        came_before = name in self._set_aside
        if (series := self._set_aside.pop(name, Series())) is None:
            self._set_aside[name] = None
            return None
        if len(self.series) >= MOST_NAMES:
            # A job often begins by printing hundreds of settings, which must not keep the loss out.
            oldest = next(iter(self._seen_once), None)
            if oldest is None or oldest in beside:
                self.crowded = True
                return self._put_aside(name, None if came_before else series)
            del self._seen_once[oldest]
            self._put_aside(oldest, self.series.pop(oldest))
        if not came_before:
            self._seen_once[name] = None
        return self.series.setdefault(name, series)

    def _put_aside(self, name: str, series: Series | None) -> Series | None:
        if len(self._set_aside) < _MOST_SET_ASIDE:
            self._set_aside[name] = series
        else:
            self.crowded = True
        return series


@lru_cache(10 * MOST_NAMES)
def role_of(name: str) -> Axis:
    """The axis that a number of this name gives, or "reading" for a metric."""
    return "step" if _STEP.fullmatch(name) else "epoch" if _EPOCH.fullmatch(name) else "reading"


def names_for(asked: str, names: Collection[str]) -> list[str]:
    """The name itself, or else those that end in it, as `Val_acc` does in `acc`."""
    return [asked] if asked in names else [name for name in names if name.endswith(f"_{asked}")]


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
