"""Which Slurm the sandbox runs. `scripts/with-slurm` chooses another than the installed one."""

import functools

from tests.sandbox.commands import output


@functools.cache
def slurm_version() -> str:
    """Such as `24.11.5`. Ask inside a test, since a machine without Slurm must still collect it."""
    return output("slurmd", "-V").split()[-1]


def slurm_release() -> tuple[int, int]:
    """The year and month, to compare as in `slurm_release() >= (23, 2)`."""
    year, month, *_ = slurm_version().split(".")
    return int(year), int(month)
