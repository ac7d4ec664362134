"""Where a job that Slurm has forgotten may have written. Before 24.05 accounting holds no log path."""

import math
from collections.abc import Sequence

from msgspec import Struct

from slurmtui.model.job import Job
from slurmtui.model.log_file import LogFile
from slurmtui.model.submission import MAX_SCRIPT_BYTES
from slurmtui.remote.command import Command, script
from slurmtui.schedulers.sbatch_options import directives, parse_options
from slurmtui.schedulers.slurm.log_paths import default_pattern, log_path
from slurmtui.schedulers.slurm.submit_line import SubmitLine

_FIRST_SCRIPT = """
length=$1
shift
for name; do
    case $name in /*) path=$name;; *) path=./$name;; esac
    if [ -f "$path" ] && [ "$(head -c 2 "$path" 2>/dev/null)" = '#!' ]; then
        printf '%s\\0%s\\0' "$name" "$(stat -L -c %Z "$path" 2>/dev/null)"
        exec head -c "$length" "$path"
    fi
done
"""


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


def read_first_script(names: Sequence[str], workdir: str, *, whole: bool) -> Command:
    """Prints the name, the ctime and the beginning of the first that is a script."""
    length = MAX_SCRIPT_BYTES if whole else 1 << 16
    return Command(script("read-script", _FIRST_SCRIPT, length, *names), cwd=workdir, timeout=15)


def parse_script(output: str) -> ScriptFile:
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
