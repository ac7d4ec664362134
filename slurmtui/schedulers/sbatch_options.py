"""sbatch's options, written into a script and read back. Plain machines understand them too."""

import re
import shlex
from collections.abc import Sequence

from slurmtui.errors import UsageError
from slurmtui.model.spec import JobSpec
from slurmtui.model.units import format_duration

_LONG_NAMES = {"-J": "--job-name", "-t": "--time", "-a": "--array", "-o": "--output", "-e": "--error"}
_LONG_NAMES |= {
    "-c": "--cpus-per-task",
    "-D": "--chdir",
    "-d": "--dependency",
    "-H": "--hold",
    "-b": "--begin",
}
# These take no value, or only one that is attached with "=".
_SWITCHES = frozenset(
    {"-H", "-k", "-O", "-Q", "-s", "-v", "-W", "--contiguous", "--exclusive", "--get-user-env", "--hold"}
    | {"--ignore-pbs", "--nice", "--no-kill", "--no-requeue", "--overcommit", "--oversubscribe", "--parsable"}
    | {"--propagate", "--quiet", "--reboot", "--requeue", "--spread-job", "--test-only", "--use-min-nodes"}
    | {"--verbose", "--wait"}
)
# Shorter ones could mean several options.
_SHORTEST_ABBREVIATION = len("--err")


def directives(script: str) -> list[str]:
    """The words of the #SBATCH lines, which sbatch stops reading at the first command."""
    found: list[str] = []
    for line in script.split("\n"):
        if line.startswith("#SBATCH"):
            try:
                found += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                found += line.split()[1:]
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return found


def parse_options(words: Sequence[str]) -> dict[str, str]:
    """Each option's last value, from `-o x`, `-ox`, `--output x`, `--output=x` or `--out=x`."""
    options = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("--"):
            name, attached, value = word.partition("=")
        elif word.startswith("-"):
            name, attached, value = word[:2], word[2:], word[2:]
        else:
            continue
        options[full_name(name)] = value if attached or following.startswith("-") else following
    return options


def refuse_stray_words(words: Sequence[str]) -> None:
    """sbatch takes the first word that is no option's value for the script, and would run that."""
    for before, word in zip(["-H", *words], words, strict=False):
        if word in ("-", "--") or not (word.startswith("-") or takes_a_value(before)):
            raise UsageError(
                f"{word} is neither an option nor an option's value",
                hint="Give one script, and after it only the scheduler's options, such as --time=10.",
            )


def takes_a_value(word: str) -> bool:
    """Whether the next word belongs to this one."""
    return bool(re.fullmatch(r"-\w|--[\w-]+", word)) and word not in _SWITCHES


def full_name(name: str) -> str:
    if len(name) < _SHORTEST_ABBREVIATION:
        return _LONG_NAMES.get(name, name)
    return next((long for long in _LONG_NAMES.values() if long.startswith(name)), name)


def header(spec: JobSpec) -> list[str]:
    """The #SBATCH lines that ask for what a job file describes."""
    wanted = spec.resources
    gpus = ":".join(filter(None, ("gpu", wanted.gpu_type, str(wanted.gpus or 1))))
    cap = f"%{spec.max_running}" if spec.max_running else ""
    options = {
        "--job-name": spec.name,
        "--nodes": wanted.nodes,
        "--cpus-per-task": wanted.cpus,
        "--gres": gpus if wanted.gpus or (wanted.gpu_type and wanted.gpus is None) else None,
        "--mem": wanted.memory and f"{-(-wanted.memory // 2**20)}M",
        "--time": wanted.time and format_duration(wanted.time),
        "--partition": wanted.partition,
        "--account": wanted.account,
        "--qos": wanted.qos,
        "--exclude": ",".join(wanted.exclude),
        "--array": f"0-{spec.task_count - 1}{cap}" if spec.parameters else None,
    }
    lines = [f"{name}={_quoted(str(value))}" for name, value in options.items() if value]
    return [f"#SBATCH {line}" for line in (*lines, *wanted.native)]


def _quoted(value: str) -> str:
    if value == shlex.quote(value):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
