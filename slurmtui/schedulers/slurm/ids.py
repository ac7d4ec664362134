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
_MOST_IDS = 2000
# scancel reads a range as it reads node names, and refuses one of over 65,536.
_WIDEST_RANGE = 65_000
_MOST_RANGES = 5000
# Beyond this it is cheaper to ask for the whole array.
_MOST_TASKS_ASKED_FOR = 200


def is_job_id(text: str) -> bool:
    # Slurm would cut a larger number to 32 bits, and so mean another job.
    return _JOB_ID.fullmatch(text) is not None and int(parent_id_of(text)) < 2**32 - 2


def checked(job_id: str, raw_id: str) -> str:
    """A record's id, which is the same object as the raw one if they are equal."""
    if raw_id.isascii() and raw_id.isdigit():
        if job_id == raw_id:
            return raw_id
        if _JOB_ID.fullmatch(job_id):
            return job_id
    raise ValueError(f"{job_id!r} is no job id")


def is_federated(job_id: str) -> bool:
    return int(parent_id_of(job_id)) > 2**26


def to_ask_for(job_ids: Iterable[str]) -> list[str]:
    """For `--jobs`, which takes no ranges. The answer may hold more than was wanted."""
    asked = dict.fromkeys(parent_id_of(each) if is_task_group(each) else each for each in job_ids)
    counts = Counter(map(parent_id_of, asked))
    whole = {family for family, count in counts.items() if family in asked or count > _MOST_TASKS_ASKED_FOR}
    return list(dict.fromkeys(family if (family := parent_id_of(each)) in whole else each for each in asked))


def to_act_on(job_ids: Iterable[str]) -> list[str]:
    """An array's tasks become one list, which is one request. They never become the array's bare id."""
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
        for batch in batches(list(_without_steps(ranges)), _MOST_RANGES)
    ]
    return plain + lists


def _without_steps(ranges: Iterable[range]) -> Iterator[str]:
    """Neither scancel nor scontrol takes the `1-9:2` that squeue prints."""
    spans: list[list[int]] = []
    runs = (
        run
        for each in ranges
        if each
        for run in ([(each[0], each[-1])] if each.step == 1 else zip(each, each, strict=True))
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


def batches(words: Sequence[str], most: int = _MOST_IDS) -> Iterator[Sequence[str]]:
    """Each fits in one argument when joined with commas."""
    start = size = 0
    for index, word in enumerate(words):
        if index > start and (index - start == most or size + len(word) > _LONGEST_LIST):
            yield words[start:index]
            start, size = index, 0
        size += len(word) + 1
    if words:
        yield words[start:]
