"""Job ids: `12`, task `12_3`, tasks that share a record `12_[4-9%2]`, and part `12+1`."""

import re
from collections.abc import Sequence

_TASKS = re.compile(r"(?P<array>[^_]+)_(?:(?P<one>[0-9]+)|\[(?P<many>[^]%]*)(?:%[0-9]+)?\]?)")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([1-9][0-9]*))?)?")


def array_of(job_id: str) -> str | None:
    match = _TASKS.fullmatch(job_id) if "_" in job_id else None
    return match["array"] if match else None


def task_ranges(job_id: str) -> list[range]:
    """The task indexes that an id stands for, never expanded: there can be millions."""
    match = _TASKS.fullmatch(job_id)
    if not match:
        return []
    parts = (_RANGE.fullmatch(part) for part in (match["one"] or match["many"]).split(","))
    return [range(int(part[1]), int(part[2] or part[1]) + 1, int(part[3] or 1)) for part in parts if part]


def group_id(array: str, indexes: Sequence[int]) -> str:
    """The id of some tasks of an array, from their indexes in rising order."""
    if len(indexes) == 1:
        return f"{array}_{indexes[0]}"
    parts = []
    start = 0
    while start < len(indexes):
        end = start + 1
        step = indexes[end] - indexes[start] if end < len(indexes) else 1
        while end < len(indexes) and indexes[end] - indexes[end - 1] == step:
            end += 1
        if end - start < (2 if step == 1 else 3):
            parts.append(str(indexes[start]))
            start += 1
        else:
            parts.append(f"{indexes[start]}-{indexes[end - 1]}" + (f":{step}" if step > 1 else ""))
            start = end
    return f"{array}_[{','.join(parts)}]"


def is_task_group(job_id: str) -> bool:
    return "_[" in job_id


def count_tasks(job_id: str) -> int:
    if not is_task_group(job_id):
        return 1
    return sum(len(indexes) for indexes in task_ranges(job_id)) or 1


def overlaps(wanted: str, job_id: str) -> bool:
    """Whether asking for `wanted` takes in any of the record `job_id`."""
    if job_id == wanted or job_id.startswith((f"{wanted}_", f"{wanted}+")):
        return True
    array = array_of(wanted)
    if array is None or array != array_of(job_id):
        return False
    return any(_meet(ours, theirs) for ours in task_ranges(wanted) for theirs in task_ranges(job_id))


def records_under(wanted: Sequence[str], job_ids: Sequence[str]) -> dict[str, list[int]]:
    """For each wanted id, the places in `job_ids` that it overlaps. Quick for thousands of both."""
    exact = {job_id: index for index, job_id in enumerate(job_ids)}
    families: dict[str, list[int]] = {}
    for index, job_id in enumerate(job_ids):
        families.setdefault(family_of(job_id), []).append(index)
    groups = {
        key: [index for index in found if is_task_group(job_ids[index])] for key, found in families.items()
    }
    answer = {}
    for job_id in wanted:
        one_task = "_" in job_id and not is_task_group(job_id)
        near = (groups if one_task else families).get(family_of(job_id), [])
        answer[job_id] = [index for index in near if overlaps(job_id, job_ids[index])]
        if one_task and job_id in exact:
            answer[job_id] = [exact[job_id]]
    return answer


def family_of(job_id: str) -> str:
    """The id of the array or heterogeneous job that it is part of, or else its own."""
    return job_id.partition("_")[0].partition("+")[0]


def _meet(first: range, second: range) -> bool:
    if first.start >= second.stop or second.start >= first.stop:
        return False
    shorter, longer = sorted((first, second), key=len)
    return any(index in longer for index in shorter)


def natural_order(job_id: str) -> tuple[int, ...]:
    """Sorts `9` before `10`, and `12_2` before `12_10`."""
    return tuple(int(number) for number in re.findall(r"[0-9]+", job_id)[:2])
