"""Reads accounting's SubmitLine, whose words were joined with spaces and so have lost their quoting."""

import re
from collections.abc import Iterator

from slurmtui.schedulers.sbatch.options import full_name, takes_a_value

_MOST_WORDS = 200
_MOST_WORDS_IN_A_PATH = 6
SCRIPT_ENDING = re.compile(r"\.(sh|bash|sbatch|batch|slurm|sl|job|sub|pbs|py)$")


def without_name(line: str, job_name: str) -> str:
    """The name is known, and its words could pass for options."""
    return re.sub(rf" (-J ?|--job[-a-z]*[ =]){re.escape(job_name)}(?= |$)", "", line, count=1)


class SubmitLine:
    def __init__(self, text: str, job_name: str) -> None:
        self._words = without_name(text, job_name).split(" ")[1 : 1 + _MOST_WORDS]
        wraps = (index for index, word in enumerate(self._words) if word.partition("=")[0] == "--wrap")
        self._wrap = next(wraps, len(self._words))

    @property
    def is_wrapped(self) -> bool:
        return self._wrap < len(self._words)

    def possible_scripts(self) -> list[str]:
        return list(dict.fromkeys(path for index in self._stray() for path in self._paths_from(index)))

    def values(self, option: str, script: str | None = None) -> list[str]:
        """What the option may have been. Words after the script are its arguments, and no options."""
        starts = [index for index in self._stray() if script in self._paths_from(index)]
        starts = starts or [index for index in self._stray() if SCRIPT_ENDING.search(self._words[index])]
        return self._values(option, range(min([*starts, self._wrap])))

    def values_after_wrap(self, option: str) -> list[str]:
        """These may belong to the wrapped command instead."""
        return self._values(option, range(self._wrap + 1, len(self._words)))

    def _values(self, option: str, indexes: range) -> list[str]:
        found = []
        for index in reversed(indexes):
            word = self._words[index]
            name, attached, _ = word.partition("=") if word.startswith("--") else (word[:2], word[2:], "")
            if word.startswith("-") and full_name(name) == option:
                skipped = (len(name) + word.startswith("--")) if attached else 0
                paths = self._paths_from(index if attached else index + 1, indexes.stop)
                found += [path[skipped:] for path in reversed(paths)]
        return [value for value in found if value]

    def _stray(self) -> Iterator[int]:
        """The words that are no option, and need not be the beginning of one's value."""
        words = self._words[: self._wrap]
        for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
            if word and not word.startswith("-") and not takes_a_value(before):
                yield index

    def _paths_from(self, start: int, stop: int | None = None) -> list[str]:
        """Shortest first."""
        words = self._words[start:stop][:_MOST_WORDS_IN_A_PATH]
        count = next((at for at, word in enumerate(words) if at and re.match(r"-+\w", word)), len(words))
        return [" ".join(words[:length]) for length in range(1, count + 1)]
