"""The bash script that runs a job description's command, under a scheduler's own header."""

import re
from collections.abc import Sequence

from slurmtui.model.placeholders import names_in, substitute
from slurmtui.model.spec import OUT, JobSpec
from slurmtui.model.text import encode
from slurmtui.remote.command import quote


def batch_script(spec: JobSpec, header: Sequence[str], job_id: str, task_index: str) -> bytes:
    """`job_id` and `task_index` name the variables in which the scheduler gives those."""
    lines = ["#!/usr/bin/env bash", *header, ""]
    variables = {name: f"sweep_{name.replace('-', '_')}" for name in spec.parameters}
    stride = spec.task_count
    for name, values in spec.parameters.items():
        stride //= len(values)
        lines.append(f"sweep=({' '.join(map(quote, values))})")
        lines.append(f"{variables[name]}=${{sweep[{task_index} / {stride} % {len(values)}]}}")
    if OUT in names_in(spec.command):
        variables[OUT] = f"sweep_{OUT}"
        stem = re.sub(r"[^\w.-]+", "_", spec.name)[:100]
        folder = f"out/{stem}-${job_id}" + (f"/${task_index}" if spec.parameters else "")
        lines += [f'{variables[OUT]}="$PWD/{folder}"', f'mkdir -p "${variables[OUT]}" || exit']
    lines.append(substitute(spec.command, variables).rstrip())
    return encode("\n".join(lines) + "\n")
