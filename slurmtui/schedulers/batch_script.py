"""The script that runs a job description's command, under a scheduler's own header."""

from collections.abc import Mapping, Sequence

from slurmtui.base.text import decode, encode
from slurmtui.model.spec import OUT, Environment, JobSpec, names_in, out_stem, substitute, sweep_variables
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.command import quote

JOB_ID, TASK_ID = "SLURMTUI_JOB_ID", "SLURMTUI_TASK_ID"

# A job inherits `module` only from a bash login.
_FIND_MODULE = """\
for init in "$MODULESHOME/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
  type module &>/dev/null || [ ! -r "$init" ] || . "$init"
done"""
_APPTAINER = '"$(command -v apptainer || command -v singularity || echo apptainer)"'
# Small images have no bash.
_BEST_SHELL = '"$(command -v bash || echo sh)"'
_IN_A_SHELL = """sh -c 'exec "$(command -v bash || echo sh)" -c "$@"' sh"""


def batch_script(
    spec: JobSpec, header: Sequence[str], job_id: str, task_index: str, task_range: TaskRange | None
) -> bytes:
    """Returns the script. `job_id` and `task_index` name the scheduler's variables for those values."""
    environment = spec.environment
    lines = ["#!/usr/bin/env bash", *header, ""]
    if environment.modules:
        lines += [_FIND_MODULE, f"module load {' '.join(map(quote, environment.modules))} || exit"]
    variables: dict[str, str] = {}
    if sweep := spec.sweep:
        lines.append(task_line(task_index, task_range))
        for name, (variable, values, stride) in sweep_variables(sweep, spec.command).items():
            variables[name] = variable
            lines.append(f"sweep=({' '.join(map(quote_for_script, values))})")
            lines.append(f"{variable}=${{sweep[task / {stride} % {len(values)}]}}")
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        task = task_folder(task_range) if sweep else f"/${task_index}" if spec.resources.array else ""
        lines += [
            f'{variables[OUT]}="$PWD/{out_stem(spec)}${job_id}{task}"',
            f'mkdir -p "${variables[OUT]}" || exit',
        ]
    command = [*activations(environment), substitute(spec.command, variables).rstrip()]
    lines += [_in_container(spec, command, variables)] if environment.container else command
    return encode("\n".join(lines) + "\n")


def posix_script(spec: JobSpec, header: Sequence[str], task_range: TaskRange | None) -> bytes:
    """Returns the script for any POSIX shell, as an image may have no bash. It reads JOB_ID and TASK_ID."""
    lines = ["#!/bin/sh", *header]
    variables: dict[str, str] = {}
    if sweep := spec.sweep:
        lines.append(task_line(TASK_ID, task_range))
        for name, (variable, values, stride) in sweep_variables(sweep, spec.command).items():
            variables[name] = variable
            lines.append(f"set -- {' '.join(map(quote_for_script, values))}")
            lines.append(f"shift $((task / {stride} % {len(values)})); {variable}=$1; set --")
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        task = task_folder(task_range) if sweep else f"/${TASK_ID}" if spec.resources.array else ""
        lines.append(f'{variables[OUT]}="${{PWD%/}}/{out_stem(spec)}${JOB_ID}{task}"')
        lines.append(f'mkdir -p "${variables[OUT]}" || exit')
    lines += activations(spec.environment)
    return encode("\n".join([*lines, substitute(spec.command, variables).rstrip(), ""]))


def task_line(task_index: str, task_range: TaskRange | None) -> str:
    """Returns the shell line that sets `task` to the task's position in the whole sweep, from 0."""
    offset = task_range.offset if task_range else 0
    return f"task=$(({task_index} + {offset}))" if offset else f"task=${task_index}"


def task_folder(task_range: TaskRange | None) -> str:
    """Returns the end of `{out}`, which is the task's number. It is valid only after `task_line`."""
    return f"/$((task + {task_range.counted_from}))" if task_range and task_range.counted_from else "/$task"


def activations(environment: Environment) -> list[str]:
    """Returns the shell lines that activate conda or a venv, and export the environment's variables."""
    lines = []
    if environment.conda:
        lines.append('conda_hook=$("${CONDA_EXE:-conda}" shell.posix hook) && eval "$conda_hook" || exit')
        lines.append(f"conda activate {_path(environment.conda)} || exit")
    if environment.venv:
        lines.append(f". {_path(environment.venv.rstrip('/') + '/bin/activate')} || exit")
    return lines + [
        f"export {name}={quote_for_script(value)}" for name, value in environment.variables.items()
    ]


def _in_container(spec: JobSpec, command: Sequence[str], variables: Mapping[str, str]) -> str:
    """Returns the line that runs the command in Apptainer.

    Values go in as arguments, since Apptainer can evaluate what is in the environment.
    """
    assignments = [f"{variable}=${{{number}}}" for number, variable in enumerate(variables.values(), 1)]
    arguments = "".join(f' "${variable}"' for variable in variables.values())
    gpus = " --nv" if spec.resources.gpus or spec.resources.gpu_type else ""
    text = quote("\n".join([*assignments, *command]))
    image = _path(spec.environment.container or "")
    return f'{_APPTAINER} exec{gpus} --bind "$PWD" {image} \\\n  {_IN_A_SHELL} {text} job{arguments}'


def quote_for_script(text: str) -> str:
    """Quotes text with no raw carriage return, which would be normalized, or which sbatch would refuse."""
    return quote(text).replace("\r", "'\"$(printf '\\r')\"'")


def interpreter_of(script: bytes) -> str:
    """Returns its `#!` line quoted, and split as the kernel would: a program and at most one argument."""
    return " ".join(map(quote, decode(script[2:].partition(b"\n")[0]).strip().split(None, 1)))


def portable_interpreter(script: str) -> str:
    """Returns the quoted words that run a script in any image. A shell script gets bash if it can."""
    shebang = script.partition("\n")[0].removeprefix("#!").split()
    program, *options = shebang[1:] if shebang[0].endswith("/env") and shebang[1:] else shebang
    is_shell = program.rpartition("/")[2] in ("sh", "bash")
    return " ".join([_BEST_SHELL, *map(quote, options)] if is_shell else map(quote, shebang))


def _path(path: str) -> str:
    return f'"$HOME"{quote(path[1:])}' if path.startswith("~/") else quote(path)
