"""Slurm's release, on which a few of its commands and file names depend."""

import re

Release = tuple[int, int]
"""The year and month, such as (24, 11)."""

NEWEST: Release = (99, 12)
"""Stands for one that is not known."""


def version_in(output: str) -> str | None:
    """From what `--version` prints, such as `slurm-wlm 22.05.7-Atos.1.1`."""
    found = re.search(r"(?im)^slurm\S* ([0-9]\S*)", output)
    return found[1] if found else None


def release_in(output: str) -> Release | None:
    found = re.match(r"([0-9]{2})\.([0-9]{2})\b", version_in(output) or "")
    return (int(found[1]), int(found[2])) if found else None
