"""The numbers that one job reported, kept in bounded memory however many there are."""

import copy
import math
import re
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

Axis = Literal["step", "epoch", "reading"]
Curve = list[tuple[float, float]]
_Point = tuple[float, float, float, float]
"""One reading: its number in the series, the step, the epoch and the value."""

MOST_NAMES = 100

_MIN_CAPACITY = 16
_MOST_SET_ASIDE = 2000
_MOST_WORDS = 8
_AXIS_INDEX: dict[Axis, int] = {"reading": 0, "step": 1, "epoch": 2}
_BUCKET = 12
# Each rank of a distributed job may print the same step. With more than this, steps are too coarse.
_MOST_READINGS_PER_STEP = 16
_STEP = re.compile(r"(?i)(?:.*/)?(?:global|total|train|num)?[_ ]?(?:(?:time)?steps?|iter(?:ation)?s?)")
_EPOCH = re.compile(r"(?i)(?:.*/|train_)?epoch")
_UNINTERESTING = re.compile(
    r"(?i)(?<![a-z])(time(stamp)?|runtime|elapsed|eta|rank|pid|seed|batch|lr|rate)(?![a-z])"
)


class Series:
    """One metric's readings. Past its capacity, each `stride` of them keeps its lowest, highest and last."""

    def __init__(self) -> None:
        self.count = self.not_finite = 0
        self.stride = 1
        self.lowest, self.highest = math.inf, -math.inf
        self._buckets = array("d")
        self._first = self._low = self._high = self._last = (0.0, 0.0, 0.0, math.nan)
        self._steps = self._epochs = 1
        self._step_fell = self._epoch_fell = False
        self.is_interrupted = False
        """Whether the job is known to have restarted since the series last moved on."""

    @property
    def last(self) -> float:
        return self._last[3]

    @property
    def last_position(self) -> tuple[float, float]:
        """The step and the epoch of the last reading."""
        return self._last[1:3]

    def add(self, step: float, epoch: float, value: float, capacity: int) -> None:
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
            if len(self._buckets) > capacity * _BUCKET and len(self._buckets) % (2 * _BUCKET) == 0:
                self._halve()

    def resume_at(self, step: float, epoch: float, capacity: int) -> None:
        """Drops the readings that a job is about to repeat, if it has gone back to a checkpoint."""
        here, last = (epoch, step), (self._last[2], self._last[1])
        if here == last:
            return
        is_interrupted, self.is_interrupted = self.is_interrupted, False
        # Going back to the very start is also what a new phase does, or a counter within each epoch.
        is_midway = here > (self._first[2], self._first[1])
        has_order = not self._epoch_fell and (not self._step_fell or self._epochs > 1)
        if here < last and has_order and (is_interrupted or is_midway):
            if self._steps > 1 and not self._step_fell:
                self._keep_while(lambda point: point[1] < step, capacity)
            else:
                self._keep_while(lambda point: (point[2], point[1]) < here, capacity)

    def _keep_while(self, is_kept: Callable[[Sequence[float]], bool], capacity: int) -> None:
        buckets = self._buckets
        whole = sum(is_kept(buckets[at + 8 : at + 12]) for at in range(0, len(buckets), _BUCKET))
        cut = buckets[whole * _BUCKET :][:_BUCKET] or array("d", self._low + self._high + self._last)
        del buckets[whole * _BUCKET :]
        self.count = whole * self.stride
        values = buckets[3::4]
        finite = [value for value in values if math.isfinite(value)]
        self.lowest, self.highest = min(finite, default=math.inf), max(finite, default=-math.inf)
        if self.stride == 1:
            self.not_finite = (len(values) - len(finite)) // 3
        if whole:
            self._last = (buckets[-4], buckets[-3], buckets[-2], buckets[-1])
        # The extremes of the bucket that is cut through may be the curve's best.
        left = {tuple(cut[:4]), tuple(cut[4:8]), *(() if whole else (self._first,))}
        for _, step, epoch, value in sorted(filter(is_kept, left)):
            self.add(step, epoch, value, capacity)

    def copy(self) -> "Series":
        duplicate = copy.copy(self)
        duplicate._buckets = self._buckets[:]
        return duplicate

    def moves_along(self, axis: Axis) -> bool:
        if axis == "step":
            return not self._step_fell and 1 < self._steps >= self.count / _MOST_READINGS_PER_STEP
        return axis == "reading" or (not self._epoch_fell and self._epochs > 1)

    def curve(self, axis: Axis, *, extremes: bool = False) -> Curve:
        """Returns (x, value) points that were all reported. With `extremes`, thinning loses no spike."""
        buckets, (start, gap) = self._buckets, (0, 4) if extremes else (8, _BUCKET)
        points: list[Sequence[float]] = [
            buckets[index : index + 4] for index in range(start, len(buckets), gap)
        ]
        points += [self._first, self._last, *((self._low, self._high) if extremes else ())]
        ordered = [point for _, point in sorted({point[0]: point for point in points}.items())]
        if axis == "epoch":
            return _within_epochs(ordered)
        return list({point[_AXIS_INDEX[axis]]: point[3] for point in ordered}.items())

    def _halve(self) -> None:
        old, new = self._buckets, array("d")
        for left in range(0, len(old), 2 * _BUCKET):
            right = left + _BUCKET
            is_empty = not math.isfinite(old[left + 3])
            usable = math.isfinite(old[right + 3])
            low = right if usable and (is_empty or old[right + 3] < old[left + 3]) else left
            high = right if usable and (is_empty or old[right + 7] > old[left + 7]) else left
            new += old[low : low + 4] + old[high + 4 : high + 8] + old[right + 8 : right + 12]
        self._buckets, self.stride = new, self.stride * 2


class Label(NamedTuple):
    """A word that stood before a name. Other lines show whether it is a part of the name."""

    word: str = ""
    key: str = ""
    """A key that is the same for words that mean the same."""
    is_firm: bool = False
    """Whether the word is more than just the end of a message."""


_BARE = Label()


@dataclass
class _Variants:
    """The readings of one name by their label, for as long as they may be one metric."""

    latest: Label
    labels: dict[str, Label] = field(default_factory=dict)
    series: dict[str, Series] = field(default_factory=dict)
    """The series by label's key. Empty while there has been only one label."""
    changes: int = 0
    are_apart: bool = False


class Metrics:
    """All the series of one job, by metric name."""

    def __init__(self, room: int = 100_000, room_for_one: int = 1024, wanted: Collection[str] = ()) -> None:
        """`room` is the most points in all, and `room_for_one` in a series. `wanted` names always fit."""
        self.wanted = wanted
        self.series: dict[str, Series] = {}
        self.crowded = False
        """Whether some names were dropped for lack of space."""
        self.unclear: dict[str, str] = {}
        """Why values were left out, by name."""
        self._capacity, self._most_per_series = room, room_for_one
        self._series_capacity = room_for_one
        self._seen_once: dict[str, None] = {}
        self._set_aside: dict[str, Series | None] = {}
        """The one reading of each name that did not fit, in case it comes again. None once any is lost."""
        self._count_when_unclear: dict[str, int] = {}
        self.has_decimal_commas = False
        """Whether a number in the log has proved that commas mark decimals."""
        self.labels: dict[str, Label] = {}
        """The labels of the line that is added next, by name."""
        self._variants: dict[str, _Variants] = {}
        self._step = self._epoch = 0.0
        self._has_axis = False
        self.was_requeued = False
        """Whether steps that go back are taken to be repeated from a checkpoint, and so count once."""

    def add(self, values: dict[str, float]) -> None:
        """Adds one line's numbers. A step or epoch holds until the next, as it may have its own line."""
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
                if self.was_requeued:
                    series.resume_at(self._step, self._epoch, self._series_capacity)
            elif series := self._admit(name, values):
                self._series_capacity = min(
                    self._most_per_series, max(_MIN_CAPACITY, self._capacity // (len(self.series) or 1))
                )
            else:
                continue
            series.add(self._step, self._epoch, value, self._series_capacity)
        if labels:
            self.labels = {}

    def interrupt(self) -> None:
        """Records that the job restarted at this point of its log."""
        self.was_requeued = True
        for series in self.series.values():
            series.is_interrupted = True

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
        for table in (self.series, self._seen_once, self.unclear, self._variants):
            table.pop(name, None)

    def is_last_unclear(self, name: str) -> bool:
        series = self.series.get(name)
        return name in self.unclear and (not series or series.count == self._count_when_unclear[name])

    def _name_for(self, name: str, label: Label, value: float) -> str:
        """Returns the name, prefixed with the label once the log has shown that there are two metrics."""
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
                    self._split_by_label(name, known)
            if known.series:
                known.series.setdefault(label.key, Series()).add(
                    self._step, self._epoch, value, self._series_capacity
                )
        known.latest = label
        return f"{label.word}_{name}" if known.are_apart and label.word else name

    def _are_two(self, known: _Variants, label: Label, merged: Series, value: float) -> bool:
        if len(known.labels) > _MOST_WORDS or sum(other.is_firm for other in known.labels.values()) > 1:
            return True
        if repr(value) == repr(merged.last):
            return False
        known.changes += 1
        is_same_position = merged.last_position == (self._step, self._epoch)
        return known.changes > 1 or (is_same_position and (self._has_axis or bool(label.word)))

    def _split_by_label(self, name: str, known: _Variants) -> None:
        """Gives each label's readings so far a series of their own."""
        del self.series[name]
        self._seen_once.pop(name, None)
        for key, series in known.series.items():
            own = f"{known.labels[key].word}_{name}" if key else name
            if own in self.series:
                self.leave_out(own, f"some were first read as {name}")
            elif not key or self._admit(own, {}):
                self.series[own] = series
                if series.count > 1:
                    self._seen_once.pop(own, None)
            if own in self.series and name in self.unclear:
                self.leave_out(own, self.unclear[name])
        known.series, known.are_apart = {}, True

    def _admit(self, name: str, beside: dict[str, float]) -> Series | None:
        """Returns the series for a new name, or None if it is dropped.

        A series has all its name's readings or none, so that its lowest value is the true lowest.
        """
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
    """Returns the axis that a number of this name gives, or "reading" for a metric."""
    return "step" if _STEP.fullmatch(name) else "epoch" if _EPOCH.fullmatch(name) else "reading"


def names_for(asked: str, names: Collection[str]) -> list[str]:
    """Returns the name itself if it exists, else those that end in it, as `Val_acc` does in `acc`."""
    return [asked] if asked in names else [name for name in names if name.endswith(f"_{asked}")]


def names_in_order(jobs: Iterable[Metrics]) -> list[str]:
    """Returns the names in the order worth drawing: a loss, other curves, then numbers that came once."""
    is_curve: dict[str, bool] = {}
    for metrics in jobs:
        for name, series in metrics.series.items():
            is_curve[name] = is_curve.get(name, False) or series.count > 1
    return sorted(
        is_curve,
        key=lambda name: (not is_curve[name], "loss" not in name.lower(), bool(_UNINTERESTING.search(name))),
    )


def shared_axis(all_series: Sequence[Series]) -> Axis:
    """Returns the first of step and epoch along which all the curves move, else the reading's number."""
    curves = [series for series in all_series if series.count > 1]
    axes: tuple[Axis, ...] = ("step", "epoch")
    return next(
        (axis for axis in axes if curves and all(series.moves_along(axis) for series in curves)), "reading"
    )


def format_number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def _within_epochs(points: Sequence[Sequence[float]]) -> Curve:
    """Returns a curve with each epoch's readings spread over it, so that the last lands on its number."""
    from_zero = len(points) > 1 and points[1][2] == 0
    curve: Curve = []
    count, start = 0.0, max(0.0, points[0][2] + from_zero - 1)
    for epoch, group in groupby(points, lambda point: point[2] + from_zero):
        within = list(group)
        last = within[-1][0]
        curve += [
            (epoch - (epoch - start) * (last - point[0]) / (last - count), point[3]) for point in within
        ]
        count, start = last, epoch
    return curve
