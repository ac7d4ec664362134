"""Searches a whole log on the cluster, in spans, so a near match is quick and a far one can be cancelled."""

import re
from collections.abc import Callable

from msgspec import Struct

from slurmtui.errors import UsageError
from slurmtui.remote.files.access import Files
from slurmtui.services.logs.live import LiveLog
from slurmtui.services.logs.locate import LocatedLog, locate

_ESCAPE = "\x1b\\[[0-9;]*[mK]"
# Colour begins and ends between words.
_COLOUR = f"({_ESCAPE})*"
# No number, and no control: Python would match a line's end, which grep never sees.
_WORDS = f"( |{_ESCAPE})*[^-0-9\x01- ]"

_FIRST_SPAN = 1 << 20
# Also the most that grep holds in memory on the login node.
_WIDEST_SPAN = 64 << 20
_OVERLAP = 4096


class Search(Struct, frozen=True):
    """What to look for in a log, in the syntax that `grep -E` and Python's `re` share, for bytes."""

    pattern: str
    wanted: str
    """What is searched for, as it reads after `No match for`."""
    whole_words: bool = False

    def spans_in(self, text: str) -> list[tuple[int, int]]:
        pattern = rf"(?<!\w)\w*?(?:{self.pattern})\w*" if self.whole_words else self.pattern
        return [match.span() for match in re.finditer(pattern, text)]


# A metric such as `error: 0.12` does not match.
ERRORS = Search(
    r"Traceback \(most recent call last\)|[A-Za-z](Error|Exception)\b|Segmentation fault|command not found"
    rf"|(\b|{_ESCAPE})((ERROR|FATAL|Killed)\b|([Ee]rror|[Ff]atal|panic){_COLOUR}: {_WORDS}|Error in )"
    r"|No such file or directory|Permission denied|[Oo]ut of memory|oom.kill",
    "an error or a traceback",
    whole_words=True,
)


def search_for(text: str) -> Search:
    """Returns a search for the literal text. Letter case matters only if it has a capital."""
    if not text.strip():
        raise UsageError("There is nothing to look for", hint="Type some text, or press Esc.")
    any_case = text == text.lower()
    words = re.findall(r"\w+|.", text)
    pattern = _COLOUR.join("".join(_letter(letter, any_case) for letter in word) for word in words)
    return Search(pattern, f'"{text}"')


def _letter(letter: str, any_case: bool) -> str:
    capital = letter.upper()
    if any_case and capital != letter and len(capital) == 1:
        # In bytes, a letter outside ASCII is several, which a bracket would take apart.
        return f"[{letter}{capital}]" if (letter + capital).isascii() else f"({letter}|{capital})"
    return f"\\{letter}" if letter in r".[]()*+?{}|^$\\" else letter


async def find(
    files: Files,
    path: str,
    search: Search,
    within: range,
    *,
    last: bool,
    progress: Callable[[float], None],
) -> int | None:
    """Returns the offset of the first match, or with `last` of the last one."""
    done, width = 0, _FIRST_SPAN
    progress(0)
    while done < len(within):
        span = (
            within[-done - width - _OVERLAP : len(within) - done]
            if last
            else within[done:][: width + _OVERLAP]
        )
        if (found := await files.search(path, search.pattern, span, last=last)) is not None:
            return found
        done, width = done + width, min(width * 4, _WIDEST_SPAN)
        progress(min(1, done / len(within)))
    return None


async def last_in_other_log(
    live: LiveLog, searched: str | None, search: Search, progress: Callable[[float], None]
) -> tuple[LocatedLog, int] | None:
    """Searches whichever of stdout and stderr is not shown. Returns it and the offset of its last match."""
    other = await locate(live.cluster, live.job, stderr=not live.stderr)
    if other.path == searched or other.is_relayed:
        return None
    files = other.files(live.cluster)
    whole = range((await files.stat(other.path)).size)
    found = await find(files, other.path, search, whole, last=True, progress=progress)
    return None if found is None else (other, found)
