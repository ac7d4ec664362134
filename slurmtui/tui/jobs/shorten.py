"""Shortens jobs' names, arguments and parameters so that what differs between rows stays."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from os.path import commonprefix

from rich.cells import cell_len

from slurmtui.model.job import Job
from slurmtui.model.launch import LONGEST_LISTED
from slurmtui.model.sweep import Values, format_parameters

# A number such as 1e-3, or a run of letters, with the punctuation that follows it.
_WORD = re.compile(r"(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[^\W\d_]+)[\W_]*|[\W_]+")
_LONGEST_READ = 250
_VALUE = r"""(?:'[^']*'|"[^"]*"|\S)+"""
# A word, or an option with the value that follows it, which may be a negative number.
_ARGUMENT = re.compile(rf"--?[^\W\d][\w.-]* (?!-[^\d.]){_VALUE}|{_VALUE}")


class Names:
    """The texts of one column, which shortens any of them by leaving out the words that others have too."""

    def __init__(self, texts: Collection[str]) -> None:
        self._texts = texts
        self._shortened: dict[tuple[str, int], str] = {}

    def shorten(self, text: str, width: int) -> str:
        """Returns the text with "…" for what is left out. Its end may still need to be cut to `width`."""
        if cell_len(text) <= width:
            return text
        if (text, width) not in self._shortened:
            self._shortened[text, width] = self._shorten(text[:_LONGEST_READ], width)
        return self._shortened[text, width]

    @cached_property
    def _forks(self) -> set[str]:
        """The beginnings after which two texts go on differently."""
        return {commonprefix(pair) for pair in pairwise(sorted(self._texts))}  # noqa: RUF071

    def _shorten(self, text: str, width: int) -> str:
        telling = {min(end, len(text) - 1) for end in range(len(text) + 1) if text[:end] in self._forks}
        if not telling:
            return text
        words = [range(*word.span()) for word in _WORD.finditer(text) if word.start() <= max(telling)]
        kept = [True] * len(text)
        for word in words:
            if telling.isdisjoint(word):
                kept[word.start : word.stop] = [False] * len(word)
                if cell_len(shortened := _elide(text, kept)) <= width:
                    return shortened
        # The last word that tells must come before the cut. Letters make room for it, but half a number lies.
        end = words[-1].stop
        letters = [
            (index - word.start, index)
            for word in words
            if kept[word.start] and not text[word.start].isdigit()
            for index in word
            if index not in telling
        ]
        for _, index in sorted(letters, reverse=True):
            if cell_len(_elide(text[:end], kept[:end])) + (end < len(text)) <= width:
                break
            kept[index] = False
        return _elide(text, kept)


def _elide(text: str, kept: Sequence[bool]) -> str:
    runs = groupby(zip(text, kept, strict=True), key=lambda pair: pair[1])
    return "".join("".join(letter for letter, _ in run) if is_kept else "…" for is_kept, run in runs)


class Arguments:
    """The commands of some jobs, which tells jobs of one name apart by the arguments that differ."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        commands: dict[str, set[str]] = {}
        for job in jobs:
            if job.command:
                commands.setdefault(job.name, set()).add(job.command)
        self._shared = {
            name: frozenset.intersection(*(frozenset(_arguments(command)) for command in own))
            for name, own in commands.items()
            if len(own) > 1
        }
        self._labels: dict[tuple[str, str], str] = {}

    def label(self, job: Job) -> str:
        """Returns the job's name, and then each argument that some other job of that name lacks."""
        if not job.command or (shared := self._shared.get(job.name)) is None:
            return job.name
        if (key := (job.name, job.command)) not in self._labels:
            own = [word for word in _arguments(job.command) if word not in shared]
            self._labels[key] = " ".join(own if own[:1] == [job.name] else (job.name, *own))
        return self._labels[key]


@lru_cache(maxsize=512)
def _arguments(command: str) -> tuple[str, ...]:
    """Returns a command's words, each option joined to its value, and without the program's folder."""
    program, *arguments = _ARGUMENT.findall(command[:LONGEST_LISTED]) or [""]
    return (program.rpartition("/")[2], *arguments)


class Parameters:
    """The parameters of one sweep's tasks, which shortens them all in the same way."""

    def __init__(self, tasks: Sequence[Values]) -> None:
        self._shared = set(tasks[0]).intersection(*tasks) if len(set(tasks)) > 1 else set()
        self._longest = max(tasks, key=lambda values: len(format_parameters(values)))
        self._tasks = tasks

    def shorten(self, values: Values, width: int) -> str:
        """Returns the fullest form that fits the longest task, or else the values without names."""
        for own, longest in zip(self._forms(values), self._forms(self._longest), strict=True):
            if max(cell_len(own), cell_len(longest)) <= width:
                return own
        return self._bare.shorten(self._values_alone(values), width)

    @cached_property
    def _bare(self) -> Names:
        return Names(set(map(self._values_alone, self._tasks)))

    def _values_alone(self, values: Values) -> str:
        return " ".join(value for name, value in values if (name, value) not in self._shared)

    def _forms(self, values: Values) -> Iterator[str]:
        """Yields all parameters, then those that differ, with ever shorter names."""
        yield format_parameters(values)
        differing = [pair for pair in values if pair not in self._shared]
        rest = " …" if len(differing) < len(values) else ""
        yield format_parameters(tuple(differing)) + rest
        for most in (8, 5, 3, 2):
            yield " ".join(
                f"{name}={value}" if len(name) <= most else f"{name[: most - 1]}…={value}"
                for name, value in differing
            )
