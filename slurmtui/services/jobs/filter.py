"""The filter language of the app and of `jobs --filter`: `state:failed cluster:alpha gpu -name:test`."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from itertools import chain
from operator import and_, attrgetter, call
from typing import NamedTuple

from slurmtui.base.text import closest, suggest
from slurmtui.errors import UsageError
from slurmtui.model.job import ACTIVE_STATES, FAILED_STATES, Job, State
from slurmtui.model.job_id import array_of, in_array, parent_id_of, split_cluster, split_id
from slurmtui.model.job_report import explain
from slurmtui.services.jobs.arrays import is_shared, joined_id, mask_from, mask_of, narrowed, part_in

MAX_TERMS = 30

_Test = Callable[[Job], object]
NoteOf = Callable[[Job], str | None]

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
    "command": attrgetter("command"),
    "partition": attrgetter("partition"),
    "node": attrgetter("node_list"),
    "dir": attrgetter("workdir"),
    "why": lambda job: f"{explain(job) or ''} {job.reason or ''}\n{job.details.cause or ''}",
}
FIELDS = ("state", "cluster", "id", "note", *_TEXT_FIELDS)

# An unfinished quote runs to the end, since the filter applies as it is typed.
_TERM = re.compile(r'(?:[^\s"]+|"[^"]*"?)+')
# A comma within a list of tasks does not end the value.
_VALUE = re.compile(r'(?:_\[[-0-9,:%]*|[^,"]|"[^"]*"?)+')


class _Term(NamedTuple):
    test: _Test
    mask: Callable[[Job], int]
    """For a shared record, the tasks that would pass `test` if each had its own."""


class JobFilter:
    """A parsed filter, of which every term must hold. Raises UsageError for one that is surely a mistake."""

    def __init__(self, text: str = "", note_of: NoteOf = lambda _: None) -> None:
        terms = _TERM.findall(text.lower())
        if len(terms) > MAX_TERMS:
            raise UsageError(f"A filter can have up to {MAX_TERMS} terms", hint="Join values with commas.")
        self._terms = [parsed for term in terms if (parsed := _parse_term(term, note_of))]

    def __bool__(self) -> bool:
        return bool(self._terms)

    def __and__(self, other: "JobFilter") -> "JobFilter":
        both = JobFilter()
        both._terms = other._terms + self._terms
        return both

    def select(self, jobs: Sequence[Job]) -> list[Job]:
        """Returns the records that match. A shared record is narrowed to its tasks that do."""
        parts = {id(job): self._matching_part(job) for job in jobs if is_shared(job)}
        if not parts:
            return self.select_unshared(jobs)
        passed = set(map(id, self.select_unshared(job for job in jobs if id(job) not in parts)))
        return [part for job in jobs if (part := job if id(job) in passed else parts.get(id(job)))]

    def select_unshared(self, jobs: Iterable[Job]) -> list[Job]:
        """Returns the records that match. Quicker than `select`, but none may be shared."""
        for term in self._terms:
            jobs = filter(term.test, jobs)
        return list(jobs)

    def _matching_part(self, job: Job) -> Job | None:
        mask = -1
        for term in self._terms:
            if not (mask := mask & term.mask(job)):
                break
        return narrowed(job, mask)


def _parse_term(term: str, note_of: NoteOf) -> _Term | None:
    # With two dashes it is one of a command's options.
    if term[0] in "-!" and not re.match("--[a-z]", term):
        inner = _parse_term(term.lstrip("-!"), note_of) if term.lstrip("-!") else None
        if inner is None:
            return None
        test, mask = inner
        return _Term(lambda job: not test(job), lambda job: ~mask(job))
    field, colon, written = term.partition(":")
    if not colon or field not in FIELDS:
        if colon and field.isalpha() and not written[:1].isdigit() and (meant := closest(field, FIELDS)):
            raise UsageError(f"A filter has no field {field}:", hint=f"Did you mean {meant}:?")
        return _phrase(term, note_of)
    values = [value.replace('"', "") for value in _VALUE.findall(written)]
    if not values:
        return None
    if field == "state":
        states = frozenset().union(*map(_states_called, values))
        return _for_all_tasks(lambda job: job.state in states)
    if field == "cluster":
        return _for_all_tasks(_cached_test(attrgetter("cluster"), lambda name: name in values))
    if field == "id":
        return _ids(values)
    text_of = note_of if field == "note" else _TEXT_FIELDS[field]
    return _for_all_tasks(_cached_test(text_of, lambda text: any(value in text for value in values)))


def _for_all_tasks(test: _Test) -> _Term:
    """Returns the term for a field that the tasks of a shared record have in common."""
    return _Term(test, lambda job: -bool(test(job)))


def _states_called(word: str) -> frozenset[State]:
    states = frozenset().union(*(states for name, states in _STATES.items() if name.startswith(word)))
    if not states:
        raise UsageError(f"There is no state {word}", hint=suggest(word, _STATES))
    return states


def _ids(values: Sequence[str]) -> _Term:
    arrays = {array for value in values if (array := array_of(value))}
    tasks = {
        array: joined_id(array, (value for value in values if array_of(value) == array)) for array in arrays
    }

    def test(job: Job) -> object:
        parent_id = parent_id_of(job.id)
        return (
            parent_id in values or job.id in values or (parent_id in tasks and part_in(job, tasks[parent_id]))
        )

    def mask(job: Job) -> int:
        parent_id = parent_id_of(job.id)
        return -1 if parent_id in values else mask_of(job.id, tasks[parent_id]) if parent_id in tasks else 0

    return _Term(test, mask)


def _phrase(term: str, note_of: NoteOf) -> _Term:
    """Returns the term for free text. Several parameters in quotes, as the grid shows them, must all hold."""
    whole, pieces = _word(term, note_of), re.split(r" (?=\w+=)", term.replace('"', ""))
    if len(pieces) == 1 or "=" not in pieces[0]:
        return whole
    parts = [_word(f'"{piece}"', note_of) for piece in pieces]
    return _Term(
        lambda job: whole.test(job) or (job.parameters and all(part.test(job) for part in parts)),
        lambda job: whole.mask(job) | reduce(and_, (part.mask(job) for part in parts), -bool(job.sweep)),
    )


def _word(term: str, note_of: NoteOf) -> _Term:
    """Returns the term for one word.

    A task's index and a `NAME=VALUE` count only whole: `12_3` is not 12_30, nor `opt=adam` adamw.
    """
    word = term.replace('"', "")
    array, indexes = split_id(word)
    cluster, array = split_cluster(array)
    tasks = f"{array}_{indexes}"
    by_id = _ids([tasks]) if array_of(tasks) else None
    name, equals, value = word.partition("=")
    state = next((known for known in State if known.lower() == word), None)

    def in_text(job: Job) -> bool:
        own = f"{split_id(job.id)[0]}_" if in_array(job.id) else job.id
        text = (
            f"{job.cluster}:{own}\n{job.name}\n{job.partition or ''}\n{job.node_list or ''}\n"
            f"{job.command or ''}\n{note_of(job) or ''}"
        )
        return word in text.lower() or job.state is state

    def holds(parameter: str, is_named: bool) -> Callable[[str], bool]:
        """Returns the test for a parameter's value. `is_named` says that NAME is one of the sweep's."""
        if is_named and parameter.lower() == name:
            # With no value yet it keeps them all, since the filter applies as it is typed.
            return lambda text: text.lower() == value or term == f"{name}="
        if not equals and word in parameter.lower():
            return lambda text: True
        return lambda text: not is_named and word in text.lower()

    @cache
    def tests_for(parameters: tuple[str, ...]) -> tuple[bool, list[Callable[[str], bool]]]:
        is_named = bool(equals) and name in map(str.lower, parameters)
        return is_named, [holds(parameter, is_named) for parameter in parameters]

    def test(job: Job) -> object:
        if job.parameters and not equals:
            if word in "\n".join(chain.from_iterable(job.parameters)).lower():
                return True
        elif job.parameters:
            names, values = zip(*job.parameters, strict=True)
            is_named, tests = tests_for(names)
            if (found := any(map(call, tests, values))) or is_named:
                return found
        return in_text(job) or (
            by_id and array in job.id and cluster in ("", job.cluster) and by_id.test(job)
        )

    def mask(job: Job) -> int:
        is_named, tests = tests_for(tuple(job.sweep.sweep.parameters if job.sweep else ()))
        if not is_named and in_text(job):
            return -1
        found = by_id.mask(job) if by_id and cluster in ("", job.cluster) and not is_named else 0
        if sweep := job.sweep:
            for parameter, value_test in zip(sweep.sweep.parameters, tests, strict=True):
                if "1" in (digits := sweep.where(parameter, value_test)):
                    found |= mask_from(job.id, digits, sweep.share.first_index)
        return found

    return _Term(test, mask)


def _cached_test(field: Callable[[Job], str | None], holds: Callable[[str], bool]) -> _Test:
    """Returns a test of one field that caches its answers, as many jobs share few values."""
    answers: dict[str | None, bool] = {None: False}

    def test(job: Job) -> bool:
        if (value := field(job)) not in answers:
            answers[value] = holds((value or "").lower())
        return answers[value]

    return test
