"""sbatch's options, written into a script and read back. Plain machines understand them too."""

import re
import shlex
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slurmtui.errors import WrongOption
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import Share
from slurmtui.model.text import decode
from slurmtui.model.units import format_duration, parse_duration, parse_size

_LONG_NAMES = {"-J": "--job-name", "-t": "--time", "-a": "--array", "-o": "--output", "-e": "--error"}
_LONG_NAMES |= {
    "-c": "--cpus-per-task",
    "-D": "--chdir",
    "-d": "--dependency",
    "-H": "--hold",
    "-b": "--begin",
    "-p": "--partition",
    "-A": "--account",
    "-q": "--qos",
    "-N": "--nodes",
    "-G": "--gpus",
    "-M": "--clusters",
    "-W": "--wait",
    "-Q": "--quiet",
    "-v": "--verbose",
    "--comment": "--comment",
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
    words = [each for word in words for each in _unbundled(word)]
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("--"):
            name, attached, value = word.partition("=")
        elif word.startswith("-"):
            name, attached, value = word[:2], word[2:], word[2:]
        else:
            continue
        options[full_name(name)] = value if attached or following.startswith("-") else following
    return options


def _unbundled(word: str) -> list[str]:
    """`-Hp gpu` is `-H -p gpu`."""
    found = re.fullmatch(r"-([HOQsvW]+)(.+)", word)
    return [f"-{each}" for each in (*found[1], found[2])] if found else [word]


def refuse_stray_words(words: Sequence[str]) -> None:
    """sbatch takes the first word that is no option's value for the script, and would run that."""
    for before, word in zip(["-H", *words], words, strict=False):
        if word in ("-", "--") or not (word.startswith("-") or takes_a_value(before)):
            raise WrongOption(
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


def options_for(wanted: Resources, name: str | None = None) -> list[str]:
    """A word each, without the native ones."""
    gpus = ":".join(filter(None, ("gpu", wanted.gpu_type, str(wanted.gpus or 1))))
    options = {
        "--job-name": name,
        "--nodes": wanted.nodes,
        "--cpus-per-task": wanted.cpus,
        "--gres": gpus if wanted.gpus or (wanted.gpu_type and wanted.gpus is None) else None,
        "--mem": wanted.memory and f"{-(-wanted.memory // 2**20)}M",
        "--time": wanted.time and format_duration(wanted.time),
        "--partition": wanted.partition,
        "--account": wanted.account,
        "--qos": wanted.qos,
        "--exclude": ",".join(wanted.exclude),
        "--array": wanted.array,
    }
    return [f"{option}={value}" for option, value in options.items() if value]


def header(spec: JobSpec, share: Share | None) -> list[str]:
    """The #SBATCH lines that ask for what a job file describes."""
    wanted = spec.resources
    if share:
        wanted = replace(wanted, array=share.array)
    options = (option.partition("=") for option in options_for(wanted, spec.name))
    lines = [f"{name}={_quoted(value)}" for name, _, value in options]
    return [f"#SBATCH {line}" for line in (*lines, *wanted.native)]


def with_resources(submission: Submission, wanted: Resources, name: str | None) -> Submission:
    """On the command line, where they win over the script's own."""
    options = [*options_for(wanted, name), *(word for each in wanted.native for word in shlex.split(each))]
    replaced = [*parse_options(options), *(("--mem-per-cpu", "--mem-per-gpu") if wanted.memory else ())]
    return replace(submission, native_options=(*without(submission.native_options, replaced), *options))


def all_options(submission: Submission) -> dict[str, str]:
    return parse_options(directives(decode(submission.script))) | parse_options(submission.native_options)


def command_line(submission: Submission) -> list[str]:
    """Its options, with the jobs that it waits for joined to those that the script names."""
    kinds = (("afterok", submission.after_success), ("afterany", submission.after_end))
    waits = [":".join((kind, *job_ids)) for kind, job_ids in kinds if job_ids]
    if not waits:
        return list(submission.native_options)
    own = filter(None, [all_options(submission).get("--dependency")])
    return [*submission.native_options, f"--dependency={','.join((*own, *waits))}"]


def asked_for(submission: Submission) -> Resources:
    """As far as it can be compared with a limit."""
    options = all_options(submission)

    def number(text: str) -> int | None:
        return int(found[0]) if (found := re.match("[0-9]{1,9}", text)) else None

    def size(text: str) -> int | None:
        return parse_size(f"{text}M" if text.isdecimal() else text)

    gpus = re.search(
        r"(?:^|,)gpu(?::([^:,]*[^:,0-9][^:,]*))?(?::([0-9]{1,9}))?(?:,|$)", options.get("--gres", "")
    )
    cpus, for_each_cpu = number(options.get("--cpus-per-task", "")), size(options.get("--mem-per-cpu", ""))
    return Resources(
        cpus=cpus,
        nodes=number(options.get("--nodes", "")),
        gpus=int(gpus[2] or 1) if gpus else None,
        gpu_type=gpus[1] if gpus else None,
        memory=size(options.get("--mem", "")) or (for_each_cpu and for_each_cpu * (cpus or 1)),
        time=parse_time(options.get("--time", "")),
        partition=options.get("--partition"),
        account=options.get("--account"),
        qos=options.get("--qos"),
        # sbatch also takes `[0-3]` and `1, 2`.
        array=re.sub(r"[][\s]", "", options.get("--array", "")) or None,
    )


def parse_time(text: str) -> int | None:
    """As sbatch reads it: a bare number is minutes, and `1-12` is days and hours."""
    return parse_duration(f"{text}:00" if re.fullmatch(r"([0-9]+-)?[0-9]+", text) else text)


def without(words: Sequence[str], names: Collection[str]) -> list[str]:
    """Leaves out these options, with their values."""
    kept, is_value, dropping = [], False, False
    for word in words:
        if not is_value:
            dropping = (
                word.startswith("-")
                and full_name(word.partition("=")[0] if word.startswith("--") else word[:2]) in names
            )
        is_value = not is_value and takes_a_value(word)
        kept += [] if dropping else [word]
    return kept


def _quoted(value: str) -> str:
    if value == shlex.quote(value):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def afresh(submission: Submission) -> Submission:
    """Without what made the first run wait."""
    options = without(submission.native_options, ("--dependency", "--hold", "--begin"))
    return replace(submission, native_options=tuple(options), after_success=(), after_end=())


class SbatchDialect:
    """What the schedulers that read sbatch's options share."""

    with_resources = staticmethod(with_resources)
    asked_for = staticmethod(asked_for)
    afresh = staticmethod(afresh)
