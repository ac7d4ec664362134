"""What a submission asks of sbatch, from all its sources. Plain machines and Kubernetes read it too.

From the weakest: a script's #SBATCH lines, SBATCH_* variables, a job file, and the command line. That is
sbatch's own order, except that it knows no job file and lets different spellings of one resource clash.
Such spellings, like --mem and --mem-per-cpu, are called rivals here.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import decode, encode
from slurmtui.errors import WrongOption
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import TaskRange
from slurmtui.schedulers.base import Scheduler
from slurmtui.schedulers.sbatch.options import (
    COMMAND_LINE,
    SCRIPT,
    Option,
    as_directive,
    directive_lines,
    directives,
    option,
    options_in_environment,
    read_options,
    to_args,
    without,
)
from slurmtui.schedulers.sbatch.resources import (
    MEMORY_OPTIONS,
    fields_of,
    in_megabytes,
    needs,
    only_gpus,
    options_for,
    parse_memory,
    total_gpus,
    with_other_gres,
    without_rivals,
    without_zero_gpus,
)

# sbatch reads their variables only from 22.05, and accounting would keep no trace of them.
_LOG_OPTIONS = ("--output", "--error")

# `~` and `$HOME` in the paths of sbatch's options, which no shell expands.
_SHELL_EXPANSION = re.compile(r"^~[^/]*(?=/|$)|\$(?:\{(\w+)[^}]*\}|([A-Za-z_]\w*)|\([^)]*\))")
_PATTERNS = {
    **dict.fromkeys(("USER", "LOGNAME"), "%u"),
    **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "%j"),
    "SLURM_JOB_NAME": "%x",
    "SLURM_ARRAY_JOB_ID": "%A",
    "SLURM_ARRAY_TASK_ID": "%a",
}


class EffectiveRequest(Struct, frozen=True, kw_only=True):
    """The options that count, and what to give sbatch so that exactly those do."""

    options: Mapping[str, Option]
    """The options in force, by long name."""
    script: bytes
    """The script, with the options that lost to a rival spelling turned into comments."""
    command_line: tuple[str, ...]
    unset: tuple[str, ...]
    """The variables that lost to a rival spelling."""
    warnings: tuple[str, ...]

    @property
    def values(self) -> dict[str, str]:
        return {name: opt.value for name, opt in self.options.items()}

    @property
    def resources(self) -> Resources:
        return needs(self.values)

    @property
    def total_gpus(self) -> int:
        return total_gpus(self.values)

    @property
    def variables(self) -> list[str]:
        """The environment variables that are in force, each with its value."""
        return [opt.described for opt in self.options.values() if opt.source not in (COMMAND_LINE, SCRIPT)]

    def setting(self, field: str) -> list[Option]:
        """Returns the options that set this field of Resources, or `name`."""
        return [opt for opt in self.options.values() if field in fields_of(opt) and opt.value]

    def with_more_memory(self, more: Resources, old_memory: int) -> Resources:
        """Returns `more`, with memory per CPU or GPU if it was asked so: the next try may get other nodes."""
        for name in MEMORY_OPTIONS[1:]:
            if more.memory and (size := parse_memory(self.values.get(name, ""))):
                per_unit = in_megabytes(size * more.memory // old_memory >> 20 << 20)
                return replace(more, memory=None, native=(f"{name}={per_unit}",))
        return more


def effective_request(submission: Submission, variables: Mapping[str, str] = {}) -> EffectiveRequest:
    """Resolves the submission's options. `variables` are those of the environment in which sbatch runs."""
    lines, first = _script_options(submission.script)
    given = read_options(submission.native_options)
    exported = options_in_environment(variables)
    beside = [*_on_lines(lines, first), *exported]
    # sbatch applies its command line to every component of a heterogeneous job.
    remaining = {number: without_rivals(options, given, beside) for number, options in lines.items()}
    in_script = _on_lines(remaining, first)
    inherited, from_job_file = _against_script(submission, without_rivals(exported, given, beside), in_script)
    options = {opt.name: opt for opt in (*in_script, *inherited, *from_job_file, *given) if opt.name}

    dependency = _dependency(submission, options)
    options |= {opt.name: opt for opt in dependency}

    command_line = [*_to_repeat(exported, inherited, from_job_file, options), *given, *dependency]
    gres = options.get("--gres")
    is_ours = gres in given or (submission.is_from_job_file and gres not in inherited)
    if gres and is_ours and needs({gres.name: gres.value}).gpus == 0:
        # No spelling of "no GPU" works everywhere, so every --gres has to go.
        remaining = {number: _without_gres(line) for number, line in remaining.items()}
        inherited = _without_gres(inherited)
        command_line = [*_without_gres(command_line), *without_zero_gpus(gres)]

    lost = [opt for number, line in lines.items() for opt in line if opt not in remaining[number]]
    dropped = [opt for opt in exported if opt not in inherited]
    warnings = [
        *_conflict_warnings((*lost, *dropped), options),
        *_override_warnings(in_script, inherited, options),
    ]
    return EffectiveRequest(
        options=options,
        script=_rewritten(submission.script, lines, remaining) if lost else submission.script,
        command_line=to_args(command_line),
        unset=tuple(opt.source for opt in dropped),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _script_options(script: bytes) -> tuple[dict[int, list[Option]], list[int]]:
    """Returns the options by line, and the lines before any `hetjob`. That component runs the script."""
    lines, first, is_first = {}, [], True
    for number, args in directive_lines(decode(script)):
        is_first = is_first and not (args and args[0].lower() in ("hetjob", "packjob"))
        lines[number] = read_options(args, SCRIPT)
        if is_first:
            first.append(number)
    return lines, first


def _on_lines(lines: Mapping[int, list[Option]], numbers: Sequence[int]) -> list[Option]:
    """Returns the options on these lines of a script."""
    return [found for number in numbers for found in lines[number]]


def _against_script(
    submission: Submission, exported: Sequence[Option], in_script: Sequence[Option]
) -> tuple[list[Option], list[Option]]:
    """Returns the variables that the script leaves in force, and its options to repeat to override them."""
    if submission.is_from_job_file:
        inherited = without_rivals(exported, in_script)
        return inherited, _beaten_by_variables(in_script, inherited)
    # Where sbatch allows only one spelling, it takes the script's. Some releases refuse the job instead.
    exclusive = [own for own in in_script if fields_of(own) in ({"memory"}, {"cpus"})]
    return without_rivals(exported, exclusive), []


def _to_repeat(
    exported: Sequence[Option],
    inherited: Sequence[Option],
    from_job_file: Sequence[Option],
    options: Mapping[str, Option],
) -> list[Option]:
    """Returns the options that count only on the command line, such as the rest of a variable's list."""
    moved = [left for left in inherited if left not in exported or (left.name in _LOG_OPTIONS and left.value)]
    return [wanted for wanted in (*moved, *from_job_file) if options[wanted.name] is wanted]


def _conflict_warnings(losers: Sequence[Option], options: Mapping[str, Option]) -> list[str]:
    """Returns a warning for each option that lost to a rival spelling."""
    return [
        f"{loser.described} is overridden by {winner}"
        for loser in losers
        if (winner := _winner(loser, options))
    ]


def _override_warnings(
    in_script: Sequence[Option], inherited: Sequence[Option], options: Mapping[str, Option]
) -> list[str]:
    """Returns a warning for each option of the script to which a variable gives another value."""
    return [
        f"{winner.described} in your environment overrides {own.described}"
        for own in {own.name: own for own in in_script if own.name}.values()
        if (winner := options[own.name]) in inherited and winner.value != own.value
    ]


def _without_gres(options: Sequence[Option]) -> list[Option]:
    return [opt for opt in options if opt.name != "--gres"]


def _beaten_by_variables(header: Sequence[Option], inherited: Sequence[Option]) -> list[Option]:
    """Returns the options of a job file that must also go on the command line."""
    exported = {opt.name: opt.value for opt in inherited}
    return [
        with_other_gres(opt, exported[name]) if name == "--gres" and _is_only_gpus(opt) else opt
        for name, opt in {opt.name: opt for opt in header}.items()
        if name in exported
    ]


def _is_only_gpus(gres: Option) -> bool:
    return "," not in gres.value and bool(fields_of(gres))


def _dependency(submission: Submission, options: Mapping[str, Option]) -> list[Option]:
    """Returns a --dependency on the jobs that it waits for, joined to those that its options name."""
    kinds = (("afterok", submission.after_success), ("afterany", submission.after_end))
    if not (waits := [":".join((kind, *job_ids)) for kind, job_ids in kinds if job_ids]):
        return []
    own = options.get("--dependency")
    return [option("--dependency", ",".join(filter(None, (own and own.value, *waits))))]


def _winner(loser: Option, options: Mapping[str, Option]) -> str:
    rivals = [opt for opt in options.values() if without_rivals([loser], [opt], options.values()) != [loser]]
    successor = options.get(loser.name, loser)
    return " ".join(to_args(rivals or ([successor] if successor.value != loser.value else [])))


def _rewritten(
    script: bytes, lines: Mapping[int, list[Option]], remaining: Mapping[int, list[Option]]
) -> bytes:
    """Returns the script with only the remaining options. Lines keep their numbers, for shell errors."""
    text = decode(script).split("\n")
    for number, options in remaining.items():
        if lost := " ".join(to_args(opt for opt in lines[number] if opt not in options)):
            text[number] = f"{as_directive(options)} # overridden: {lost}" if options else f"#{text[number]}"
    return encode("\n".join(text))


def _layered(
    earlier: Sequence[Option], later: Sequence[Option], beside: Sequence[Option] = ()
) -> list[Option]:
    """Returns what is left of `earlier`. Only resources are replaced, since some other options add up."""
    repeated = {opt.name for opt in later if fields_of(opt) or opt.name == "--gres"}
    return [opt for opt in without_rivals(earlier, later, beside) if opt.name not in repeated]


def _own_options(wanted: Resources, name: str | None, before: Mapping[str, str]) -> list[list[Option]]:
    """Returns the options for the fields of `wanted`: those before its native options, and those after."""
    native = read_options([arg for text in wanted.native for arg in shlex.split(text)])
    own = options_for(wanted, name, before)
    return [_layered(own, native), _joined_gres(own, native)]


def _joined_gres(own: Sequence[Option], later: Sequence[Option]) -> list[Option]:
    """Returns a --gres with our GPUs and the items of a later one that names none, and would replace ours."""
    gres, theirs = ([opt for opt in options if opt.name == "--gres"][-1:] for options in (own, later))
    if not (gres and theirs) or any("gpus" in fields_of(opt) for opt in later):
        return []
    return [with_other_gres(gpus, theirs[0].value) for gpus in only_gpus(gres[0])]


def with_own_options(resources: Resources, options: Iterable[tuple[str, object]]) -> Resources:
    """Returns the resources with those of a scheduler's own options that have a value, as native ones."""
    own = (f"{name}={shlex.quote(str(value))}" for name, value in options if value)
    return replace(resources, native=(*own, *resources.native))


def sbatch_header(spec: JobSpec, task_range: TaskRange | None) -> list[str]:
    """Returns the #SBATCH lines that ask for what a job file describes."""
    wanted = replace(spec.resources, array=task_range.array) if task_range else spec.resources
    first, last = (
        [as_directive([opt]) for opt in options] for options in _own_options(wanted, spec.name, {})
    )
    return [*first, *(f"#SBATCH {text}" for text in wanted.native), *last]


class SbatchDialect(Scheduler):
    """The base of the schedulers that take sbatch's options."""

    def _resolved(self, submission: Submission) -> EffectiveRequest:
        return effective_request(submission)

    def requested_resources(self, submission: Submission) -> Resources:
        return self._resolved(submission).resources

    def with_resources(self, submission: Submission, wanted: Resources, name: str | None) -> Submission:
        first, last = _own_options(wanted, name, self._resolved(submission).values)
        native = (arg for text in wanted.native for arg in shlex.split(text))
        return self.with_options(submission, (*to_args(first), *native, *to_args(last)))

    def with_options(self, submission: Submission, options: Sequence[str]) -> Submission:
        in_script = read_options(directives(decode(submission.script)), SCRIPT)
        earlier, later = read_options(submission.native_options), read_options(options)
        left = _layered(earlier, later, in_script)
        own = [*without_rivals(in_script, earlier), *earlier] if submission.is_from_job_file else earlier
        joined = _joined_gres(own, later)
        return replace(submission, native_options=(*to_args(left), *options, *to_args(joined)))

    def folder_option(self, submission: Submission) -> tuple[str, str] | None:
        folder = self._resolved(submission).values.get("--chdir")
        return ("--chdir", folder) if folder else None

    def without_dependencies(self, submission: Submission) -> Submission:
        options = without(submission.native_options, ("--dependency", "--hold", "--begin"))
        return replace(submission, native_options=tuple(options), after_success=(), after_end=())


def check_paths(request: EffectiveRequest, workdir: str, home: str) -> list[str]:
    """Returns warnings for log names with a variable. Raises WrongOption for a folder with one, or `~`."""
    warnings = []
    names = ["--chdir", "--output", "--error"]
    if any("%x" in request.values.get(name, "") for name in names):
        names.append("--job-name")
    for opt in filter(None, map(request.options.get, names)):
        # The working directory exists, whatever it is called.
        is_inside = f"{opt.value}/".startswith(f"{workdir}/")
        start = len(workdir) if is_inside else 0
        folder = opt.value if opt.name == "--chdir" else posixpath.dirname(opt.value)
        if found := _SHELL_EXPANSION.search(folder, start):
            raise WrongOption(
                f"{opt.described} names a folder that is literally called {found[0]}",
                "No shell reads this path, so neither ~ nor a variable is expanded in it.",
                _path_hint(opt, workdir, home),
            )
        if (
            (found := _SHELL_EXPANSION.search(opt.value, start))
            and found[0].startswith("$")
            and opt.name != "--job-name"
        ):
            warnings.append(f"{found[0]} is not expanded in a log's name. {_path_hint(opt, workdir, home)}")
    return warnings


def _path_hint(wrong: Option, workdir: str, home: str) -> str:
    known = {"~": home, "HOME": home, "PWD": workdir, "SLURM_SUBMIT_DIR": workdir}
    known |= {} if wrong.name in ("--chdir", "--job-name") else _PATTERNS
    path = _SHELL_EXPANSION.sub(
        lambda found: known.get(found[1] or found[2] or found[0], found[0]), wrong.value
    )
    if left := _SHELL_EXPANSION.search(path):
        return f"Write out what {left[0]} stands for."
    right = option(wrong.name, path, wrong.source)
    if wrong.source == SCRIPT:
        return f"Write it as: {as_directive([right])}"
    return f"Write it as: {'' if wrong.source == COMMAND_LINE else 'export '}{right.described}"
