"""Builds queries for Slurm, splits their replies into records, and reads Slurm's release.

Slurm escapes nothing, and a name can hold `|` or a newline. So every field ends with a random token.

`--json` is not used, as no schema spans the releases that are supported.
"""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator

from msgspec.structs import replace

from slurmtui.base.text import counted, decode
from slurmtui.model.job import Job
from slurmtui.remote.command import Command, Result, script
from slurmtui.schedulers.base import Listing
from slurmtui.timings import timings

Reader = Callable[[list[str]], Job | None]
"""Parses one record. Returns None for one to skip silently, and raises for one that it cannot read."""

ACCOUNTING_TIMEOUT = 30
"""Seconds to wait for one job's record, while the user waits."""
SHORT_TIMEOUT = 2
"""Seconds to wait for accounting where it only adds to the controller's answer."""
SEVERAL_CLUSTERS = "SLURM_CLUSTERS names several clusters; only the login node's own is shown"

# The last is what scontrol makes of a timeout.
ANSWER_LOST = ("Socket timed out", "Zero Bytes were transmitted", "Unexpected message received")
NO_CONTROLLER = "Unable to contact slurm controller"
NO_ACCOUNTING = "accounting storage is disabled"
NO_CONFIG = "Could not establish a configuration source"
# Every tool prints these about slurm.conf as it starts, and then carries on.
_CONFIG_WARNING = re.compile(
    rb"(?m)^\w+: error: (?:Ignoring |Translating |NodeNames?=|Parse error in file |_parse_next_key: "
    rb"|.*(?:is defunct|[Dd]eprecated|obsolete|has been (?:removed|renamed)|has moved to|no longer a valid"
    rb"|[Pp]lease (?:remove|update)|mutually exclusive with (?:Def|Max|Excl)|invalid, ignor)).*\n?"
)
_BLOCK_BYTES = 32768
_PAUSE = 0.0005

_SETTINGS = {
    "SLURM_TIME_FORMAT": "%s",
    # For where a site's wrapper drops the format: UTC has no hour that comes twice.
    "TZ": "UTC0",
    "SLURM_BITSTR_LEN": "0",
    # Else squeue folds a held task in with those that wait. From 23.02 it does so regardless.
    "SQUEUE_ARRAY_UNIQUE": "1",
}

# The user's own filters would apply on top of our options.
_USER_FILTERS = tuple(
    f"{tool}_{name}"
    for tool, names in {
        "SQUEUE": "ACCOUNT ALL ARRAY FEDERATION FORMAT FORMAT2 LICENSES LOCAL NAMES"
        " PARTITION PRIORITY QOS SIB SIBLING SORT STATES USERS",
        "SACCT": "FORMAT FEDERATION LOCAL",
        "SCANCEL": "ACCOUNT BATCH CRON CTLD FULL HURRY INTERACTIVE NAME PARTITION QOS STATE USER"
        " VERBOSE WCKEY",
        "SINFO": "ALL FEDERATION FORMAT FUTURE LOCAL PARTITION SORT",
        "SCONTROL": "ALL FEDERATION FUTURE LOCAL SIB SIBLING",
    }.items()
    for name in names.split()
)

# With several clusters, one id would mean a job on each, and scancel would cancel them all.
_ON_ONE_CLUSTER = f"""
case ${{SLURM_CLUSTERS-}} in
"") unset SLURM_CLUSTERS ;;
*,* | [Aa][Ll][Ll]) unset SLURM_CLUSTERS; echo "{SEVERAL_CLUSTERS}" >&2 ;;
esac
"""
# These do not read the variable themselves.
_CLUSTER_OPTION = dict.fromkeys(("sacct", "sshare"), '${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}')

Release = tuple[int, int]
"""Slurm's release as year and month, such as (24, 11). A few commands and file names depend on it."""

NEWEST: Release = (99, 12)
"""Stands for a release that is not known."""


def new_token() -> str:
    """Returns a random delimiter for fields."""
    # squeue reads a leading digit or dot as part of the width, and a comma as the next field.
    return f"~{secrets.token_hex(4)}~"


def query(tool: str, *arguments: str, timeout_factor: int = 1, through: str | None = None) -> Command:
    """Returns the command that runs a Slurm tool. Never for sbatch, whose environment the job inherits.

    `timeout_factor` multiplies the timeout. `through` is a script that runs the tool with its arguments.
    """
    text = through or f'exec {tool} "$@" {_CLUSTER_OPTION.get(tool, "")}'
    argv = script(tool, _ON_ONE_CLUSTER + text, *arguments)
    return Command(argv, env=_SETTINGS, unset=_USER_FILTERS, timeout=timings().slurm_query * timeout_factor)


def without_config_warnings(result: Result) -> Result:
    """Returns the result without Slurm's warnings about its own config, unless they were fatal."""
    if b"error: " not in result.stderr or b"fatal: " in result.stderr:
        return result
    return replace(result, stderr=_CONFIG_WARNING.sub(b"", result.stderr))


def has_failed(result: Result) -> bool:
    """Whether a query failed. Before 23.11.4 a failed query can exit 0."""
    return result.status != 0 or ("error:" in result.stderr_text and not result.stdout)


def split_records(output: bytes, token: str, width: int) -> Iterator[list[str] | None]:
    """Yields the values of each record, or None for a malformed one. The first value must have no newline."""
    values: list[str] = []
    lost = False
    for block in _blocks(output, token.encode()):
        values += decode(block).split(token)
        start = 0
        # A value that begins with a newline looks like the end of a record, so ends are found by counting.
        while (end := start + width) < len(values):
            if lost and not values[start].startswith("\n"):
                start += 1
            elif lost := not values[end].startswith("\n"):
                yield None
                start += 1
            else:
                # A site's wrapper may have printed lines of its own in front.
                values[start] = values[start].rpartition("\n")[2]
                yield values[start:end]
                start = end
        del values[:start]
    if any(not lost or value.startswith("\n") for value in values[:-1]):
        yield None


def _blocks(output: bytes, token: bytes) -> Iterator[bytes]:
    """Yields the output in blocks, cut between values, so that a long reply is never all decoded at once."""
    start = 0
    while (cut := output.find(token, start + _BLOCK_BYTES)) >= 0:
        yield output[start:cut]
        start = cut + len(token)
    yield output[start:]


async def read_records(output: bytes, token: str, width: int) -> AsyncIterator[list[str] | None]:
    """Yields what `split_records` does, and lets the event loop run every few milliseconds."""
    pause_at = time.monotonic() + timings().parsing_batch
    for values in split_records(output, token, width):
        yield values
        if time.monotonic() > pause_at:
            # A real sleep, so that other threads get the interpreter too.
            await asyncio.sleep(_PAUSE)
            pause_at = time.monotonic() + timings().parsing_batch


async def to_listing(output: bytes, token: str, width: int, read: Reader, tool: str) -> Listing:
    """Returns the jobs in a tool's reply, with a note if some records could not be read."""
    jobs = []
    unreadable = 0
    async for values in read_records(output, token, width):
        try:
            if values is None:
                unreadable += 1
            elif job := read(values):
                jobs.append(job)
        except Exception:
            # Whatever is wrong with one record, the others are still good.
            unreadable += 1
    notes = (f"{counted(unreadable, 'record')} from {tool} could not be read",) if unreadable else ()
    return Listing(jobs, notes)


def version_in(output: str) -> str | None:
    """Returns the version in the output of `--version`, such as `slurm-wlm 22.05.7-Atos.1.1`."""
    found = re.search(r"(?im)^slurm\S* ([0-9]\S*)", output)
    return found[1] if found else None


def release_in(output: str) -> Release | None:
    found = re.match(r"([0-9]{2})\.([0-9]{2})\b", version_in(output) or "")
    return (int(found[1]), int(found[2])) if found else None
