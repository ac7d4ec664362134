"""A run's results, as records that are also the flat rows of a table."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, dataclass_transform

from slurmtui.model.job import State

Value = bool | int | float | str

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_PREFIXES = {"parameters": "param_", "metrics": "metric_"}


def natural(text: str) -> Value:
    """Returns the number or bool that a parameter is written as. Anything else, such as 007, stays text."""
    if _WHOLE.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return {"true": True, "false": False}.get(text, text)


# No dataclass, as pandas would put all the parameters of one in a single cell.
@dataclass_transform(kw_only_default=True, frozen_default=True)
class Row(Mapping[str, Any]):
    """A frozen record. As a mapping it has a key for each field, but for each parameter and metric its own.

    Where such a name is taken, it gets `param_` or `metric_` before it.
    """

    def __init__(self, **fields: Any) -> None:
        if fields.keys() != type(self).__annotations__.keys():
            raise TypeError(f"{type(self).__name__} takes {', '.join(type(self).__annotations__)}")
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed")

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in type(self).__annotations__)
        return f"{type(self).__name__}({', '.join(fields)})"

    def __getitem__(self, key: str) -> Any:
        return self._columns[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        fields, columns = type(self).__annotations__, dict[str, Any]()
        for field in fields:
            if field not in _PREFIXES:
                columns[field] = getattr(self, field)
                continue
            for name, value in getattr(self, field).items():
                while name in fields or name in columns:
                    name = _PREFIXES[field] + name
                columns[name] = value
        return columns


class Task(Row):
    """One task of a run, at its latest attempt. What is not known is None."""

    task: int | None
    """Its number in the run. A job that is no array has none."""
    ref: str
    """The attempt's `cluster:id`, for `attach`."""
    state: State
    parameters: Mapping[str, Value]
    metrics: Mapping[str, float]
    """The last value of each, which is final only if the task COMPLETED."""
    explanation: str | None
    exit_code: int | None
    start: datetime | None
    elapsed: int | None
    folder: Path | None
    """Its results on this machine, once they have been pulled."""


class CurvePoint(Row):
    """One point of a metric's curve, over the tasks that differ only in their seed."""

    configuration: str
    parameters: Mapping[str, Value]
    metric: str
    axis: str
    """What `x` counts: "step", "epoch" or "reading"."""
    x: float
    mean: float
    std: float | None
    """The sample standard deviation, which one task does not have."""
    min: float
    max: float
    runs: int
    """How many tasks have a finite value here."""


class Ranked(Row):
    """One configuration in a ranking, over the tasks that differ only in their seed."""

    rank: int | None
    """From 1, or None if no task has a finite value. Those come last."""
    configuration: str
    parameters: Mapping[str, Value]
    value: float | None
    """What it is ranked by: `last` or `best`."""
    std: float | None
    last: float | None
    best: float | None
    """The means of its tasks' last values, and of the best that each reached."""
    complete: bool
    """Whether each of its tasks COMPLETED and ended on a finite value. If not, `remarks` says why."""
    remarks: str
    tasks: tuple[str, ...]
    """The `cluster:id` of each, the best first."""
    folder: Path | None
    """The pulled results of its best task."""
