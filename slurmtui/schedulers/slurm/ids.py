"""Job ids as Slurm prints them, and as its commands take them, which is not the same."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from slurmtui.model.job_id import array_of, is_task_group, parent_id_of, task_ranges

_RANGE = r"[0-9]{1,7}(?:-[0-9]{1,7}(?::[1-9][0-9]{0,6})?)?"
_JOB_ID = re.compile(
    rf"[1-9][0-9]{{0,9}}(?:_[0-9]{{1,7}}|_\[{_RANGE}(?:,{_RANGE})*+(?:%[0-9]+)?\]|\+[0-9]{{1,5}})?"
)

# Linux takes 128 KiB in one argument.
_LONGEST_LIST = 60_000
_MAX_IDS = 2000
# scancel reads a range as it reads node names, and refuses one of over 65,536.
_WIDEST_RANGE = 65_000
_MAX_RANGES = 5000
# Beyond this it is cheaper to ask for the whole array.
_MAX_TASKS_ASKED_FOR = 200


def is_job_id(text: str) -> bool:
    # Slurm would cut a larger number to 32 bits, and so mean another job.
    return _JOB_ID.fullmatch(text) is not None and int(parent_id_of(text)) < 2**32 - 2


def checked(job_id: str, raw_id: str) -> str:
    """Returns a record's id, as the same object as `raw_id` if equal. Raises ValueError if malformed."""
    if raw_id.isascii() and raw_id.isdigit():
        if job_id == raw_id:
            return raw_id
        if _JOB_ID.fullmatch(job_id):
            return job_id
    raise ValueError(f"{job_id!r} is not a job id")


def is_federated(job_id: str) -> bool:
    return int(parent_id_of(job_id)) > 2**26


def to_ask_for(job_ids: Iterable[str]) -> list[str]:
    """Returns the ids for `--jobs`, which takes no ranges. The answer may hold more than was wanted."""
    asked = dict.fromkeys(parent_id_of(job_id) if is_task_group(job_id) else job_id for job_id in job_ids)
    counts = Counter(map(parent_id_of, asked))
    whole = {
        parent_id for parent_id, count in counts.items() if parent_id in asked or count > _MAX_TASKS_ASKED_FOR
    }
    return list(
        dict.fromkeys(
            parent_id if (parent_id := parent_id_of(job_id)) in whole else job_id for job_id in asked
        )
    )


def to_act_on(job_ids: Iterable[str]) -> list[str]:
    """Returns the ids for scancel and scontrol.

    An array's tasks become one list, which is one request. They never become the array's bare id.
    """
    plain = []
    tasks: dict[str, list[range]] = {}
    for job_id in job_ids:
        if array := array_of(job_id):
            tasks.setdefault(array, []).extend(task_ranges(job_id))
        else:
            plain.append(job_id)
    whole = set(plain)
    lists = [
        f"{array}_[{','.join(batch)}]"
        for array, ranges in tasks.items()
        if array not in whole
        for batch in batches(list(_without_steps(ranges)), _MAX_RANGES)
    ]
    return plain + lists


def _without_steps(ranges: Iterable[range]) -> Iterator[str]:
    """Yields ranges with no step: neither scancel nor scontrol takes the `1-9:2` that squeue prints."""
    spans: list[list[int]] = []
    runs = (
        run
        for tasks in ranges
        if tasks
        for run in ([(tasks[0], tasks[-1])] if tasks.step == 1 else zip(tasks, tasks, strict=True))
    )
    for first, last in sorted(runs):
        if spans and first <= spans[-1][1] + 1:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    for first, last in spans:
        for start in range(first, last + 1, _WIDEST_RANGE):
            end = min(start + _WIDEST_RANGE - 1, last)
            yield f"{start}-{end}" if end > start else str(start)


def batches(job_ids: Sequence[str], max_ids: int = _MAX_IDS) -> Iterator[Sequence[str]]:
    """Yields batches of the ids, each of which fits in one argument when joined with commas."""
    start = size = 0
    for index, job_id in enumerate(job_ids):
        if index > start and (index - start == max_ids or size + len(job_id) > _LONGEST_LIST):
            yield job_ids[start:index]
            start, size = index, 0
        size += len(job_id) + 1
    if job_ids:
        yield job_ids[start:]
