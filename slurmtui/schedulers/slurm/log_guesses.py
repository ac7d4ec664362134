"""Where a job that Slurm has forgotten may have written. Before 24.05 accounting holds no log path."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator

from msgspec import Struct

from slurmtui.model.job import Job
from slurmtui.model.log_file import LogFile
from slurmtui.model.submission import MAX_SCRIPT_BYTES
from slurmtui.remote.command import Command, Result, script
from slurmtui.schedulers.sbatch.options import directives, parse_options
from slurmtui.schedulers.slurm.log_paths import default_pattern, log_path
from slurmtui.schedulers.slurm.records import new_token
from slurmtui.schedulers.slurm.submit_line import SubmitLine

# Each search is a folder, the names to try there, and the token.
_FIRST_SCRIPTS = """
length=$1 token=$2 folder=
shift 2
for word; do
    if [ "$word" = "$token" ]; then
        printf %s "$token"
        folder=
    elif [ -z "$folder" ]; then
        folder=$word found=
    elif [ -z "$found" ]; then
        case $word in /*) path=$word;; *) path=$folder/$word;; esac
        if [ -f "$path" ] && [ "$(head -c 2 "$path" 2>/dev/null)" = '#!' ]; then
            found=yes
            printf '%s\\0%s\\0' "$word" "$(stat -L -c %Z "$path" 2>/dev/null)"
            head -c "$length" "$path"
        fi
    fi
done
"""
_MOST_SEARCHES_IN_A_COMMAND = 200
_MOST_CHARACTERS_IN_A_COMMAND = 60_000

Search = tuple[str, ...]
"""A working directory, and the names that a job's script may have."""


class Clues(Struct, frozen=True):
    line: SubmitLine
    script_name: str | None = None
    script_text: str = ""
    script_source: str = ""


class ScriptFile(Struct, frozen=True):
    name: str = ""
    text: str = ""
    changed: float = math.inf
    """Its ctime, by the cluster's clock."""


async def read_first_scripts(
    run: Callable[[Command], Awaitable[Result]], searches: Iterable[Search], *, whole: bool
) -> dict[Search, ScriptFile]:
    """For each search, the first of its names that is a script. Many go into one command."""
    length, token = MAX_SCRIPT_BYTES if whole else 1 << 16, new_token()
    found: dict[Search, ScriptFile] = {}
    for batch in _batches(dict.fromkeys(searches)):
        words = (word for search in batch for word in (*search, token))
        result = await run(Command(script("read-scripts", _FIRST_SCRIPTS, length, token, *words), timeout=15))
        found |= zip(batch, map(_parse_script, result.output.split(token)[:-1]), strict=False)
    return found


def _batches(searches: Iterable[Search]) -> Iterator[list[Search]]:
    batch: list[Search] = []
    size = 0
    for search in searches:
        batch.append(search)
        size += sum(map(len, search))
        if len(batch) == _MOST_SEARCHES_IN_A_COMMAND or size > _MOST_CHARACTERS_IN_A_COMMAND:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parse_script(output: str) -> ScriptFile:
    if output.count("\0") < 2:
        return ScriptFile()
    name, changed, text = output.split("\0", 2)
    return ScriptFile(name, text, int(changed) if changed.isdigit() else math.inf)


def guesses(job: Job, clues: Clues, *, stderr: bool) -> list[LogFile]:
    """The likeliest first."""
    files = _guesses_for("--output", job, clues)
    if stderr:
        shared = [LogFile(file.path, f"stdout, {file.guess}") for file in files]
        files = _guesses_for("--error", job, clues) + shared
    return list(
        {file.path: next(each for each in files if each.path == file.path) for file in files}.values()
    )


def _guesses_for(option: str, job: Job, clues: Clues) -> list[LogFile]:
    on_line = "from its sbatch command"
    found = [(value, on_line) for value in clues.line.values(option, clues.script_name)]
    if in_script := parse_options(directives(clues.script_text)).get(option):
        found.append((in_script, clues.script_source))
    if option == "--output":
        found.append((default_pattern(job.id), "Slurm's default name"))
    found += [(value, on_line) for value in clues.line.values_after_wrap(option)]
    return [LogFile(path, source) for pattern, source in found if (path := log_path(pattern, job))]
