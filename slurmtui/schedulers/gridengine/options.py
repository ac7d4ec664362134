"""qsub's options, written for a job's resources and read back from a script or a command line."""

import re
import shlex
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slurmtui.base.text import decode
from slurmtui.errors import UsageError
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import SiteNames
from slurmtui.schedulers.sbatch.options import expand_node_lists

Option = tuple[str, ...]
"""A qsub option: its name, then its values."""

END_OF_HEADER = "# slurmtui gives qsub the options above, and none from below."
UNMET = "slurmtui_unmet_"
"""The prefix of the context keys that record a resource which Grid Engine cannot be asked for."""

_SWITCHES = {"-cwd", "-clear", "-h", "-hard", "-help", "-notify", "-soft", "-terse", "-V", "-verify"}
_BINDING_KINDS = ("env", "pe", "set")
# The characters that qsub refuses, and those that qmaster 8.1.9 fails on: spaces and all but ASCII.
_NOT_IN_A_NAME = re.compile(r"[^!-~]+|[/:@\\*?]")
_KEYWORDS = ("NONE", "ALL", "TEMPLATE")
_LONGEST_NAME = 200


def valid_name(name: str) -> str:
    """Returns the name, changed where Grid Engine would not accept it."""
    name = _NOT_IN_A_NAME.sub("_", name)[:_LONGEST_NAME]
    return f"job-{name}" if not name or name[0] in "0123456789-" or name.upper() in _KEYWORDS else name


def parse(arguments: Sequence[str]) -> list[Option]:
    """Groups arguments into options. An argument that belongs to no option becomes one of its own."""
    options, position = [], 0
    while position < len(arguments):
        name, following = arguments[position], arguments[position + 1 : position + 2]
        count = 0 if name in _SWITCHES or not name.startswith("-") else 1
        if name == "-pe" or (name == "-binding" and following and following[0] in _BINDING_KINDS):
            count = 2
        options.append(tuple(arguments[position : position + 1 + count]))
        position += 1 + count
    return options


def flatten(options: Sequence[Option]) -> list[str]:
    return [argument for option in options for argument in option]


def directives(script: bytes) -> list[Option]:
    """Returns the options on a script's `#$` lines, which qsub reads even after the first command."""
    arguments: list[str] = []
    for line in decode(script).split("\n"):
        if line == END_OF_HEADER:
            break
        if line.startswith("#$"):
            try:
                arguments += shlex.split(line[2:], comments=True)
            except ValueError:
                arguments += line[2:].split()
    return parse(arguments)


def all_options(submission: Submission) -> list[Option]:
    return directives(submission.script) + parse(submission.native_options)


def last(options: Sequence[Option], name: str, index: int = 1) -> str | None:
    """Returns the value at `index` in the last option with this name."""
    return next(
        (option[index] for option in reversed(options) if option[0] == name and len(option) > index),
        None,
    )


def has(options: Sequence[Option], *names: str) -> bool:
    return any(option[0] in names for option in options)


def without(options: Sequence[Option], names: Collection[str]) -> list[Option]:
    return [option for option in options if option[0] not in names]


def hard_requests(options: Sequence[Option]) -> dict[str, str]:
    """Returns the -l resources that are not under -soft."""
    found: dict[str, str] = {}
    is_hard = True
    for name, *given in options:
        is_hard = {"-hard": True, "-soft": False}.get(name, is_hard)
        if name == "-l" and is_hard and given:
            found |= values.requests(given[0])
    return found


def for_resources(wanted: Resources, name: str | None, names: SiteNames, slots: int = 1) -> list[Option]:
    """Returns the options that request these resources. `slots` applies unless they name CPUs."""
    tasks, _, cap = (wanted.array or "").partition("%")
    simple = {"-N": name and valid_name(name), "-q": wanted.partition, "-A": wanted.account, "-t": tasks}
    return [
        *((option, value) for option, value in simple.items() if value),
        *([("-tc", cap)] if cap.strip("0") else []),
        *([("-pe", names.parallel_environment, str(wanted.cpus))] if (wanted.cpus or 1) > 1 else []),
        *_requests(wanted, names, wanted.cpus or slots),
        *_unmet(wanted, name),
        *parse([word for text in wanted.native for word in _split(text)]),
    ]


def _requests(wanted: Resources, names: SiteNames, slots: int) -> list[Option]:
    """Returns the -l options."""
    requests = {
        "h_rt": wanted.time,
        # Grid Engine counts memory for each slot.
        names.memory: wanted.memory and f"{-(-wanted.memory // (slots << 20))}M",
        names.gpu: wanted.gpus or (1 if wanted.gpu_type and wanted.gpus is None else None),
        "h": wanted.exclude and f"!({'|'.join(expand_node_lists(wanted.exclude))})",
    }
    return [("-l", f"{resource}={value}") for resource, value in requests.items() if value]


def _unmet(wanted: Resources, name: str | None) -> list[Option]:
    """Returns -ac options, which record in the job's context what Grid Engine cannot be asked for."""
    unmet = {
        "name": name if name and valid_name(name) != name else None,
        "gpu_type": wanted.gpu_type,
        "qos": wanted.qos,
        "nodes": str(wanted.nodes) if (wanted.nodes or 1) > 1 else None,
    }
    plain = {what: re.sub(r"[^-.A-Za-z0-9]+", "_", text) for what, text in unmet.items() if text}
    return [("-ac", f"{UNMET}{what}={text}") for what, text in plain.items()]


def header(spec: JobSpec, task_range: TaskRange | None, names: SiteNames) -> list[str]:
    """Returns the `#$` lines of a job file's script."""
    wanted = spec.resources
    if task_range:
        wanted = replace(wanted, array=task_range.array)
    # One log, as a job file has on every scheduler.
    options = [("-S", "/bin/bash"), ("-j", "y"), *for_resources(wanted, spec.name, names)]
    if broken := next((word for word in flatten(options) if "\n" in word), None):
        raise UsageError(f"{broken!r} has a line break", hint="Write each of a job's resources on one line.")
    return [*(f"#$ {shlex.join(option)}" for option in options), END_OF_HEADER]


def with_resources(
    submission: Submission, wanted: Resources, name: str | None, names: SiteNames
) -> Submission:
    """Returns the submission with these resources on the command line, which wins over the script."""
    before = all_options(submission)
    environment = last(before, "-pe")
    if environment:
        names = replace(names, parallel_environment=environment)
    added = for_resources(wanted, name, names, values.leading_int(last(before, "-pe", 2)) or 1)
    if environment and wanted.cpus == 1:
        added.append(("-pe", environment, "1"))
    if added and has(before, "-soft"):
        added.insert(0, ("-hard",))
    remaining = without(
        parse(submission.native_options), {option[0] for option in added} - {"-l", "-ac", "-hard"}
    )
    return replace(submission, native_options=tuple(flatten(remaining + added)))


def requested_resources(submission: Submission, names: SiteNames) -> Resources:
    options = all_options(submission)
    requests, slots = hard_requests(options), values.leading_int(last(options, "-pe", 2))
    memory, tasks, cap = values.amount(requests.get(names.memory)), last(options, "-t"), last(options, "-tc")
    return Resources(
        cpus=slots,
        gpus=values.leading_int(requests.get(names.gpu)),
        memory=int(memory * (slots or 1)) if memory else None,
        time=values.seconds(requests.get("h_rt")),
        partition=last(options, "-q"),
        account=last(options, "-A"),
        array=tasks and (f"{tasks}%{cap}" if cap else tasks),
    )


def without_dependencies(submission: Submission) -> Submission:
    options = without(parse(submission.native_options), ("-h", "-a", "-hold_jid", "-hold_jid_ad"))
    return replace(submission, native_options=tuple(flatten(options)), after_success=(), after_end=())


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError(f"{text} has an unmatched quote", hint="Write it as you would for qsub.") from None
