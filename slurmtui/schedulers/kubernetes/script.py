"""A job description as a script for any POSIX shell, and the command line that runs a script in a pod."""

import re
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.model.spec import OUT, Environment, JobSpec, Resources, names_in, out_stem, substitute
from slurmtui.model.sweep import Share
from slurmtui.remote.command import quote
from slurmtui.schedulers.batch_script import activations, as_word, task_folder, task_line
from slurmtui.schedulers.sbatch import request

JOB_ID, TASK_ID, TASKS = "SLURMTUI_JOB_ID", "SLURMTUI_TASK_ID", "SLURMTUI_TASKS"

# Process 1 gets only the signals that it traps, so without the trap a cancel would take the whole grace time.
_STARTER = f"""\
index=$JOB_COMPLETION_INDEX
for run in ${TASKS}; do
  first=${{run%+*}} count=${{run#*+}}
  [ "$index" -ge "$count" ] || {{ export {TASK_ID}=$((first + index)); break; }}
  index=$((index - count))
done
trap 'trap "" TERM; kill -s TERM 0; wait; exit 143' TERM
script=$1; shift
printf %s "$script" | {{interpreter}} /dev/fd/3 "$@" 3<&0 </dev/null &
wait $!
"""
_BEST_SHELL = '"$(command -v bash || echo sh)"'


def with_pod_options(resources: Resources, environment: Environment) -> Resources:
    """Returns the resources with what only a pod has as further options, which `request.py` reads back."""
    own = {**resources.scheduler_keys, **environment.scheduler_keys}
    options = [
        ("--image", environment.container),
        ("--shared-memory", own.get("shared_memory")),
        ("--retries", own.get("retries")),
        ("--modules", ",".join(environment.modules)),
        *(("--secret", f"{name}={source}") for name, source in own.get("secrets", {}).items()),
        *(("--volume", f"{mount}={source}") for mount, source in own.get("volumes", {}).items()),
    ]
    native = (*(f"{name}={shlex.quote(str(value))}" for name, value in options if value), *resources.native)
    return replace(resources, native=native)


def render_script(spec: JobSpec, share: Share | None) -> bytes:
    environment, resources = spec.environment, with_pod_options(spec.resources, spec.environment)
    lines = ["#!/bin/sh", *request.sbatch_header(replace(spec, resources=resources), share)]
    variables: dict[str, str] = {}
    if sweep := spec.sweep:
        lines.append(task_line(TASK_ID, share))
        for name, values in sweep.parameters.items():
            variables[name] = f"sweep_{name.replace('-', '_')}"
            lines.append(f"set -- {' '.join(map(as_word, values))}")
            lines.append(
                f"shift $((task / {sweep.stride(name)} % {len(values)})); {variables[name]}=$1; set --"
            )
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        task = task_folder(share) if sweep else f"/${TASK_ID}" if resources.array else ""
        lines.append(f'{variables[OUT]}="${{PWD%/}}/{out_stem(spec)}${JOB_ID}{task}"')
        lines.append(f'mkdir -p "${variables[OUT]}" || exit')
    lines += activations(environment)
    return encode("\n".join([*lines, substitute(spec.command, variables).rstrip(), ""]))


def command_for(script: str, arguments: Sequence[str]) -> list[str]:
    """A shell script gets bash where the image has it, as it would on other schedulers."""
    words = script.partition("\n")[0].removeprefix("#!").split()
    program, *options = words[1:] if words[0].endswith("/env") and words[1:] else words
    is_shell = program.rpartition("/")[2] in ("sh", "bash")
    interpreter = " ".join([_BEST_SHELL, *map(quote, options)] if is_shell else map(quote, words))
    starter = _STARTER.replace("{interpreter}", interpreter)
    return [unexpanded(word) for word in ("sh", "-c", starter, "job", script, *arguments)]


def unexpanded(text: str) -> str:
    """Kubernetes would replace `$(NAME)`, and turn `$$` into `$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def runs_of(numbers: Sequence[int]) -> str:
    """For the starter: `1+3 7+1` is the tasks 1, 2, 3 and 7."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and sum(runs[-1]) == number:
            runs[-1][1] += 1
        else:
            runs.append([number, 1])
    return " ".join(f"{first}+{count}" for first, count in runs)
