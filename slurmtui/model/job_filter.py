"""The filter language of the app and of `jobs --filter`: `state:failed cluster:alpha gpu -name:test`."""

import re
from collections.abc import Callable, Iterable
from operator import attrgetter

from slurmtui.errors import UsageError
from slurmtui.model.job import ACTIVE_STATES, FAILED_STATES, Job, State
from slurmtui.model.job_id import family_of, overlaps
from slurmtui.model.job_report import explain
from slurmtui.model.suggest import closest, suggest
from slurmtui.model.sweep import as_words

MAX_TERMS = 30

_Test = Callable[[Job], object]

_STATES: dict[str, frozenset[State]] = {
    **{state.lower(): frozenset({state}) for state in State},
    "failed": FAILED_STATES,
    "active": ACTIVE_STATES,
    "ended": frozenset(State) - ACTIVE_STATES,
    "done": frozenset({State.COMPLETED}),
    "canceled": frozenset({State.CANCELLED}),
    "oom": frozenset({State.OUT_OF_MEMORY}),
}

_TEXT_FIELDS: dict[str, Callable[[Job], str | None]] = {
    "name": attrgetter("name"),
    "partition": attrgetter("partition"),
    "node": attrgetter("node_list"),
    "dir": attrgetter("workdir"),
    "why": lambda job: f"{explain(job) or ''} {job.reason or ''}",
}
FIELDS = ("state", "cluster", "id", *_TEXT_FIELDS)

# An unfinished quote runs to the end, since the filter applies as it is typed.
_TERM = re.compile(r'(?:[^\s"]+|"[^"]*"?)+')


class JobFilter:
    """Every term must hold. Raises UsageError for one that is surely a mistake."""

    def __init__(self, text: str = "") -> None:
        terms = _TERM.findall(text.lower())
        if len(terms) > MAX_TERMS:
            raise UsageError(f"A filter can have up to {MAX_TERMS} terms", hint="Join values with commas.")
        self._tests = [test for term in terms if (test := _parse_term(term))]

    def __bool__(self) -> bool:
        return bool(self._tests)

    def __and__(self, other: "JobFilter") -> "JobFilter":
        both = JobFilter()
        both._tests = other._tests + self._tests
        return both

    def select(self, jobs: Iterable[Job]) -> list[Job]:
        for test in self._tests:
            jobs = filter(test, jobs)
        return list(jobs)


def _parse_term(term: str) -> _Test | None:
    if term[0] in "-!":
        inner = _parse_term(term.lstrip("-!")) if term.lstrip("-!") else None
        return inner and (lambda job: not inner(job))
    field, colon, written = term.partition(":")
    if not colon or field not in FIELDS:
        if colon and field.isalpha() and not written[:1].isdigit() and (meant := closest(field, FIELDS)):
            raise UsageError(f"A filter has no field {field}:", hint=f"Did you mean {meant}:?")
        return _anywhere(term.replace('"', ""))
    values = [value.replace('"', "") for value in re.findall(r'(?:[^,"]+|"[^"]*"?)+', written)]
    if not values:
        return None
    if field == "state":
        states = frozenset().union(*map(_states_called, values))
        return lambda job: job.state in states
    if field == "cluster":
        return _remembering(attrgetter("cluster"), lambda name: name in values)
    if field == "id":
        families = set(map(family_of, values))
        return lambda job: family_of(job.id) in families and any(overlaps(each, job.id) for each in values)
    return _remembering(_TEXT_FIELDS[field], lambda text: any(value in text for value in values))


def _states_called(word: str) -> frozenset[State]:
    states = frozenset().union(*(states for name, states in _STATES.items() if name.startswith(word)))
    if not states:
        raise UsageError(f"There is no state {word}", hint=suggest(word, _STATES))
    return states


def _anywhere(word: str) -> _Test:
    return lambda job: (
        word in f"{job.cluster}:{job.id}\n{job.name}\n{job.partition or ''}\n{job.node_list or ''}".lower()
        or (job.parameters is not None and word in as_words(job.parameters).lower())
        or word == job.state.lower()
    )


def _remembering(field: Callable[[Job], str | None], holds: Callable[[str], bool]) -> _Test:
    """Many jobs share few values."""
    answers: dict[str | None, bool] = {None: False}

    def test(job: Job) -> bool:
        if (value := field(job)) not in answers:
            answers[value] = holds((value or "").lower())
        return answers[value]

    return test
