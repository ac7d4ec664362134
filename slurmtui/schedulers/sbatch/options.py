"""sbatch's options: their syntax on a command line, in #SBATCH lines and as SBATCH_* variables.

It also parses time limits, job arrays and node lists as sbatch would, for the schedulers that have no sbatch.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from slurmtui.base.units import parse_duration
from slurmtui.errors import WrongOption
from slurmtui.model.job_id import INDEX_LIST, index_ranges
from slurmtui.model.spec import MAX_TASKS

# The tables hold every option of Slurm 20.11 to 26.05. A later release or a site's plugin can add others.
_SHORT = dict(
    pair.split("=")
    for pair in """
    A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error
    F=nodefile G=gpus H=hold h=help i=input J=job-name k=no-kill L=licenses M=clusters m=distribution N=nodes
    n=ntasks O=overcommit o=output p=partition Q=quiet q=qos S=core-spec s=oversubscribe t=time V=version
    v=verbose W=wait w=nodelist x=exclude
    """.split()  # noqa: SIM905
)
# These take no value, or only one that is attached.
_SWITCHES = frozenset(
    """
    consolidate-segments contiguous exclusive external get-user-env help hold ignore-pbs nice no-kill
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports
    spread-job spread-segments stepmgr test-only usage use-min-nodes verbose version wait
    """.split()  # noqa: SIM905
)
_KNOWN = _SWITCHES.union(
    _SHORT.values(),
    """
    acctg-freq autocomplete batch bb bbf cluster cluster-constraint comment container container-id
    container-type context cores-per-socket cpu-freq cpus-per-gpu deadline delay-boot export export-file extra
    gid gpu-bind gpu-freq gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint kill-on-invalid-dep
    mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus network
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode power prefer
    priority profile reservation resources segment signal sockets-per-node switches tasks-per-node thread-spec
    threads-per-core time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
    """.split(),  # noqa: SIM905
)
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node", "ntasks-per-tres": "ntasks-per-gpu"}
# Of two variables for one option, the later wins.
_VARIABLES = {
    f"SBATCH_{name.upper().replace('-', '_')}": name
    for name in """
    account acctg-freq batch cluster-constraint clusters consolidate-segments constraint container
    container-id container-type core-spec cpus-per-gpu delay-boot distribution error exclusive export
    get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input
    job-name mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output overcommit partition
    power profile qos requeue reservation signal spread-job spread-segments thread-spec threads-per-core
    tres-bind tres-per-task use-min-nodes wait-all-nodes wckey
    """.split()  # noqa: SIM905
} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}

COMMAND_LINE, SCRIPT = "command line", "script"

WAITING_OPTIONS = ("--dependency", "--hold", "--begin", "--test-only")
"""The options that hold a job back. Ignoring one would run the job when the user asked that it not run."""


_RANGES = re.compile(r"(.*?)\[([0-9]{1,4}(?:[-,][0-9]{1,4})*)\](.*)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^[]*\])")


class Option(NamedTuple):
    """One sbatch option, and where it was written."""

    name: str
    """The long name, such as `--time`. Empty for an argument that belongs to no option."""
    value: str
    words: tuple[str, ...]
    """The arguments, as they were written."""
    source: str = COMMAND_LINE
    """COMMAND_LINE, SCRIPT, or the name of a variable."""

    def with_value(self, value: str) -> "Option":
        return self if value == self.value else self._replace(value=value, words=(f"{self.name}={value}",))

    @property
    def described(self) -> str:
        """The option as a message shows it, with where it was written."""
        if self.source not in (COMMAND_LINE, SCRIPT):
            return f"{self.source}={self.value}"
        return ("#SBATCH " if self.source == SCRIPT else "") + " ".join(self.words)


def option(name: str, value: object, source: str = COMMAND_LINE) -> Option:
    return Option(name, str(value), (f"{name}={value}",), source)


def read_options(args: Sequence[str], source: str = COMMAND_LINE) -> list[Option]:
    """Parses `-o x`, `-ox`, `-Ho x`, `--output x`, `--output=x` and `--out=x`, as getopt reads them."""
    found, left = [], list(reversed(args))
    while left:
        arg = left.pop()
        if bundle := re.fullmatch(r"(-[HhOQsVvW])(.+)", arg):
            arg = bundle[1]
            left.append(f"-{bundle[2]}")
        if arg in ("-", "--") or not arg.startswith("-"):
            found.append(Option("", arg, (arg,), source))
            continue
        name, _, value = arg.partition("=") if arg.startswith("--") else (arg[:2], "", arg[2:])
        if left and is_value_of(arg, left[-1]):
            found.append(Option(full_name(name), left[-1], (arg, left.pop()), source))
        else:
            found.append(Option(full_name(name), value, (arg,), source))
    return found


def to_args(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(arg for opt in options for arg in opt.words)


def parse_options(args: Sequence[str]) -> dict[str, str]:
    """Returns each option's last value, by long name."""
    return {opt.name: opt.value for opt in read_options(args) if opt.name}


def without(args: Sequence[str], names: Collection[str]) -> list[str]:
    """Returns the arguments without these options and their values."""
    return list(to_args(opt for opt in read_options(args) if opt.name not in names))


def full_name(name: str) -> str:
    """Returns the long name for a letter, an alias or an abbreviation. Any other stays as it is."""
    matches = _long_names(name)
    return f"--{_ALIASES.get(matches[0], matches[0])}" if len(matches) == 1 else name


@lru_cache(maxsize=1024)
def takes_a_value(arg: str) -> bool | None:
    """Whether the next argument belongs to this one. None for an option that is not in the tables."""
    if not (found := re.fullmatch(r"-[HhOQsVvW]*(\w)|--[\w-]+", arg)):
        return False
    # An abbreviation that fits several may fit only one in an older release.
    kinds = {name not in _SWITCHES for name in _long_names(f"-{found[1]}" if found[1] else arg)}
    return kinds.pop() if len(kinds) == 1 else None


def is_value_of(before: str, arg: str) -> bool:
    """Whether `arg` is the value of `before`. An unknown option is a switch if an option follows it."""
    takes = takes_a_value(before)
    return not arg.startswith("-") if takes is None else takes


def _long_names(name: str) -> list[str]:
    if not name.startswith("--"):
        return [_SHORT[name[1:]]] if name[1:] in _SHORT else []
    return [name[2:]] if name[2:] in _KNOWN else [known for known in _KNOWN if known.startswith(name[2:])]


def refuse_stray_arguments(args: Sequence[str]) -> None:
    """Raises WrongOption for an option with no value, or an argument that belongs to no option.

    sbatch takes the first such argument for the script, and would run that.
    """
    for opt in read_options(args):
        if not opt.name:
            raise WrongOption(
                f"{opt.value} is neither an option nor an option's value",
                hint="Give one script, and after it only the scheduler's options, such as --time=10.",
            )
        if opt.words[1:] == () and takes_a_value(opt.words[0]):
            raise WrongOption(f"{opt.words[0]} has no value", hint=f"Write it as {opt.name}=VALUE.")


def directive_lines(script: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the arguments of each #SBATCH line. They end at the first command."""
    for number, line in enumerate(script.split("\n")):
        if line.startswith("#SBATCH"):
            try:
                args = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                args = line.split()[1:]
            yield number, args
        elif line.strip() and not line.lstrip().startswith("#"):
            return


def directives(script: str) -> list[str]:
    """Returns the arguments of all the script's #SBATCH lines."""
    return [arg for _, args in directive_lines(script) for arg in args]


def as_directive(options: Iterable[Option]) -> str:
    """Returns an #SBATCH line with these options."""

    def written(arg: str) -> str:
        name, equals, value = arg.partition("=") if re.match(r"--[\w-]+=", arg) else ("", "", arg)
        if value != shlex.quote(value):
            value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return name + equals + value

    return " ".join(("#SBATCH", *map(written, to_args(options))))


def options_in_environment(variables: Mapping[str, str]) -> list[Option]:
    return [
        option(f"--{name}", variables[variable], variable)
        for variable, name in _VARIABLES.items()
        if variable in variables
    ]


def parse_time(text: str) -> int | None:
    """Returns seconds, as sbatch reads a time: a bare number is minutes, and `1-12` is days and hours."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        return parse_duration(text)
    parts = [int(digits) for digits in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def time_limit(text: str) -> int | None:
    """Returns the seconds of a --time value, or None for no limit. Raises WrongOption."""
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return None
    seconds = parse_time(text)
    if seconds is None:
        raise WrongOption(
            f"--time={text} is not a time limit", hint="Write it as 90 (minutes), 2h or 1-12:00:00."
        )
    return seconds or None


def array_tasks(text: str | None) -> tuple[list[range], int | None]:
    """Returns the indexes of an --array value, and how many tasks may run at once. Raises WrongOption."""
    if text is None:
        return [], None
    written = re.fullmatch(rf"{INDEX_LIST}(?:%([0-9]{{1,9}}))?", text)
    ranges = index_ranges(text) if written else []
    if not written or not all(ranges):
        raise WrongOption(
            f"--array={text[:80]} is not a list of tasks", hint="Write it as 0-9, 1,3,7 or 0-99%4."
        )
    if sum(map(len, ranges)) > MAX_TASKS:
        raise WrongOption(
            f"--array={text[:80]} is more than {MAX_TASKS:,} tasks", hint="Split it into several."
        )
    return ranges, int(written[1] or 0) or None


def expand_node_lists(lists: Iterable[str]) -> list[str]:
    """Expands Slurm's node lists: `gpu-[07-09],big` is four nodes."""
    nodes: list[str] = []
    for pattern in (part for node_list in lists for part in _COMMA_OUTSIDE_BRACKETS.split(node_list) if part):
        if not (found := _RANGES.fullmatch(pattern)):
            nodes.append(pattern)
            continue
        for part in found[2].split(","):
            ends = part.split("-")
            numbers = range(int(ends[0]), int(ends[-1]) + 1)
            nodes += expand_node_lists(f"{found[1]}{number:0{len(ends[0])}}{found[3]}" for number in numbers)
    return nodes
