"""The values of sbatch's options, checked as sbatch would, for schedulers that read them themselves."""

import re

from slurmtui.errors import WrongOption
from slurmtui.model.job_id import INDEX_LIST, index_ranges
from slurmtui.model.spec import MAX_TASKS
from slurmtui.schedulers.sbatch_options import parse_time

WAITING_OPTIONS = ("--dependency", "--hold", "--begin", "--test-only")
"""Going ahead without these would run the job when the person asked that it should not."""


def time_limit(text: str) -> int | None:
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return None
    seconds = parse_time(text)
    if seconds is None:
        raise WrongOption(
            f"--time={text} is not a time limit", hint="Write it as 90 (minutes), 2h or 1-12:00:00."
        )
    return seconds or None


def array_tasks(text: str | None) -> tuple[list[range], int | None]:
    """Its indexes, and how many may run at once."""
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
