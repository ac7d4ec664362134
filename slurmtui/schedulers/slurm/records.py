"""Asking Slurm for records, and splitting its reply.

Slurm escapes nothing, and a name can hold `|` or a newline. So every field ends with a random token.
"""

import secrets
from collections.abc import Callable, Sequence

from slurmtui.model.job import Job
from slurmtui.model.text import counted
from slurmtui.remote.command import Command
from slurmtui.schedulers.scheduler import Listing

Record = dict[str, str]

TIMEOUT = 60

_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

# The user's own filters would apply on top of our options.
_USER_FILTERS = tuple(
    f"{tool}_{name}"
    for tool, names in {
        "SQUEUE": "ACCOUNT ALL ARRAY ARRAY_UNIQUE FEDERATION FORMAT FORMAT2 LICENSES LOCAL NAMES"
        " PARTITION PRIORITY QOS SIB SIBLING SORT STATES USERS",
        "SACCT": "FORMAT FEDERATION LOCAL",
        "SCANCEL": "ACCOUNT BATCH CRON CTLD FULL HURRY INTERACTIVE NAME PARTITION QOS STATE USER"
        " VERBOSE WCKEY",
    }.items()
    for name in names.split()
)


def new_token() -> str:
    # squeue reads a leading digit or dot as part of the width, and a comma as the next field.
    return f"~{secrets.token_hex(4)}~"


def query(*argv: str) -> Command:
    """Never for sbatch, whose environment the job inherits."""
    return Command(argv, env=_SETTINGS, unset=_USER_FILTERS, timeout=TIMEOUT)


def split_records(output: str, token: str, fields: Sequence[str]) -> tuple[list[Record], int]:
    """The records, and how many were malformed. The first field must be one with no newline in it."""
    records = []
    malformed = 0
    # A value that begins with a newline looks like the end of a record, so ends are found by counting.
    values = output.split(token)
    start = 0
    while start < len(values) - 1:
        end = start + len(fields)
        if end < len(values) and values[end].startswith("\n"):
            record = dict(zip(fields, values[start:end], strict=True))
            # A site's wrapper may have printed lines of its own in front.
            record[fields[0]] = values[start].rpartition("\n")[2]
            records.append(record)
            start = end
        else:
            malformed += 1
            later = (index for index in range(start + 1, len(values)) if values[index].startswith("\n"))
            start = next(later, len(values))
    return records, malformed


def to_listing(
    output: str, token: str, fields: Sequence[str], read: Callable[[Record], Job], tool: str
) -> Listing:
    records, malformed = split_records(output, token, fields)
    notes = (f"{counted(malformed, 'record')} from {tool} could not be read",) if malformed else ()
    return Listing([read(record) for record in records], notes)
