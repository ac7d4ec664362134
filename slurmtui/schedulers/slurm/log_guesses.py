"""Where a job that Slurm has forgotten may have written. Before 24.05 accounting holds no log path."""

from collections.abc import Sequence

from msgspec import Struct

from slurmtui.model.job import Job
from slurmtui.model.log_file import LogFile
from slurmtui.remote.command import Command, script
from slurmtui.schedulers.sbatch_options import directives, parse_options
from slurmtui.schedulers.slurm.log_paths import default_pattern, log_path
from slurmtui.schedulers.slurm.submit_line import SubmitLine

_FIRST_SCRIPT = """
for name; do
    case $name in /*) path=$name;; *) path=./$name;; esac
    if [ -f "$path" ] && [ "$(head -c 2 "$path" 2>/dev/null)" = '#!' ]; then
        printf '%s\\0' "$name"
        exec head -c 65536 "$path"
    fi
done
"""


class Clues(Struct, frozen=True):
    line: SubmitLine
    script_name: str | None = None
    script_text: str = ""
    script_source: str = ""


def read_first_script(names: Sequence[str], workdir: str) -> Command:
    """Prints the name, a NUL and the beginning of the first that is a script."""
    return Command(script("read-script", _FIRST_SCRIPT, *names), cwd=workdir, timeout=15)


def guesses(job: Job, clues: Clues, *, stderr: bool) -> list[LogFile]:
    """The likeliest first."""
    in_script = parse_options(directives(clues.script_text))
    on_line = "from its sbatch command"
    found: list[tuple[str, str]] = []
    for option in ("--error", "--output") if stderr else ("--output",):
        found += [(value, on_line) for value in clues.line.values(option, clues.script_name)]
        found += [(in_script[option], clues.script_source)] if in_script.get(option) else []
        if option == "--output":
            found.append((default_pattern(job.id), "Slurm's default name"))
        found += [(value, on_line) for value in clues.line.values_after_wrap(option)]
    files: dict[str, LogFile] = {}
    for pattern, source in found:
        if path := log_path(pattern, job):
            files.setdefault(path, LogFile(path, source))
    return list(files.values())
