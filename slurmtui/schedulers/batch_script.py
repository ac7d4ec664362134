"""The bash script that runs a job description's command, under a scheduler's own header."""

from collections.abc import Mapping, Sequence

from slurmtui.base.text import decode, encode
from slurmtui.model.spec import OUT, Environment, JobSpec, names_in, out_stem, substitute
from slurmtui.model.sweep import TaskRange
from slurmtui.remote.command import quote

# A job inherits `module` only from a bash login.
_FIND_MODULE = """\
for init in "$MODULESHOME/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
  type module &>/dev/null || [ ! -r "$init" ] || . "$init"
done"""
_APPTAINER = '"$(command -v apptainer || command -v singularity || echo apptainer)"'
# Small images have no bash.
_IN_A_SHELL = """sh -c 'exec "$(command -v bash || echo sh)" -c "$@"' sh"""


def batch_script(
    spec: JobSpec, header: Sequence[str], job_id: str, task_index: str, share: TaskRange | None
) -> bytes:
    """`job_id` and `task_index` name the variables in which the scheduler gives those."""
    environment = spec.environment
    lines = ["#!/usr/bin/env bash", *header, ""]
    if environment.modules:
        lines += [_FIND_MODULE, f"module load {' '.join(map(quote, environment.modules))} || exit"]
    variables: dict[str, str] = {}
    if sweep := spec.sweep:
        lines.append(task_line(task_index, share))
        for name, values in sweep.parameters.items():
            variables[name] = f"sweep_{name.replace('-', '_')}"
            lines.append(f"sweep=({' '.join(map(as_word, values))})")
            lines.append(f"{variables[name]}=${{sweep[task / {sweep.stride(name)} % {len(values)}]}}")
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        task = task_folder(share) if sweep else f"/${task_index}" if spec.resources.array else ""
        lines += [
            f'{variables[OUT]}="$PWD/{out_stem(spec)}${job_id}{task}"',
            f'mkdir -p "${variables[OUT]}" || exit',
        ]
    command = [*activations(environment), substitute(spec.command, variables).rstrip()]
    lines += [_in_container(spec, command, variables)] if environment.container else command
    return encode("\n".join(lines) + "\n")


def task_line(task_index: str, share: TaskRange | None) -> str:
    """Sets `task` to its position in the whole sweep, from 0."""
    return f"task=$(({task_index} + {share.offset}))" if share and share.offset else f"task=${task_index}"


def task_folder(share: TaskRange | None) -> str:
    """The end of `{out}`, which is the task's number. It comes after `task_line`."""
    return f"/$((task + {share.counted_from}))" if share and share.counted_from else "/$task"


def activations(environment: Environment) -> list[str]:
    lines = []
    if environment.conda:
        lines.append('conda_hook=$("${CONDA_EXE:-conda}" shell.posix hook) && eval "$conda_hook" || exit')
        lines.append(f"conda activate {_path(environment.conda)} || exit")
    if environment.venv:
        lines.append(f". {_path(environment.venv.rstrip('/') + '/bin/activate')} || exit")
    return lines + [f"export {name}={as_word(value)}" for name, value in environment.variables.items()]


def _in_container(spec: JobSpec, command: Sequence[str], variables: Mapping[str, str]) -> str:
    """Values go in as arguments, since Apptainer can evaluate what is in the environment."""
    taken = [f"{variable}=${{{number}}}" for number, variable in enumerate(variables.values(), 1)]
    given = "".join(f' "${variable}"' for variable in variables.values())
    gpus = " --nv" if spec.resources.gpus or spec.resources.gpu_type else ""
    text = quote("\n".join([*taken, *command]))
    image = _path(spec.environment.container or "")
    return f'{_APPTAINER} exec{gpus} --bind "$PWD" {image} \\\n  {_IN_A_SHELL} {text} job{given}'


def as_word(text: str) -> str:
    """A script cannot hold a Windows line end: it would be mended, or sbatch would refuse it."""
    return quote(text).replace("\r", "'\"$(printf '\\r')\"'")


def interpreter_of(script: bytes) -> str:
    """Its `#!` line as shell words, split as the kernel would: a program and at most one argument."""
    return " ".join(map(quote, decode(script[2:].partition(b"\n")[0]).strip().split(None, 1)))


def _path(path: str) -> str:
    return f'"$HOME"{quote(path[1:])}' if path.startswith("~/") else quote(path)
