"""Job ids: `12`, task `12_3`, tasks that share a record `12_[4-9%2]`, and part `12+1`."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

_TASKS = re.compile(r"(?P<array>[^_]+)_(?:(?P<one>[0-9]+)|\[(?P<many>[^]%]*)(?:%[0-9]+)?\]?)")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([1-9][0-9]*))?)?")
_INDEXES = r"[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
INDEX_LIST = rf"{_INDEXES}(?:,{_INDEXES})*"
"""A pattern for an array's tasks as users write them: `1,3-9:2`."""
_LONGEST_SHOWN = 100
OTHER_TASKS = "_[?]"
"""The suffix of an array's id that stands for any tasks beside the known ones. It counts as no task."""


def array_of(job_id: str) -> str | None:
    """Returns the id of the job array that a task or a group of tasks is in, or else None."""
    # Not by _TASKS, which would read all of a long list each time.
    array, _, tasks = job_id.partition("_")
    return array if array and (tasks.startswith("[") or (tasks.isascii() and tasks.isdigit())) else None


def in_array(job_id: str) -> bool:
    """Whether it names one task or a group of them."""
    return "_" in job_id


def is_heterogeneous(job_id: str) -> bool:
    """Whether it names one part of a heterogeneous job."""
    return "+" in job_id


def split_id(job_id: str) -> tuple[str, str]:
    """Returns the array's id and its tasks, such as `12` and `[4-9%2]`. Any other id is left whole."""
    array, _, tasks = job_id.partition("_")
    return array, tasks


def task_id(array: str, tasks: int | str) -> str:
    """Returns the id of one task, or of a list of them such as `1,3-9:2`."""
    return f"{array}_{tasks}" if str(tasks).isdigit() else f"{array}_[{tasks}]"


def task_index(job_id: str) -> int | None:
    """Returns the index of one task. None for a group, and for a job that is in no array."""
    tasks = split_id(job_id)[1]
    return int(tasks) if tasks.isdecimal() else None


def task_list(job_id: str) -> str:
    """Returns the id's indexes without brackets or cap, such as `1,3-9:2`. Empty for none, as in `12_[?]`."""
    tasks = split_id(job_id)[1].strip("[]").partition("%")[0]
    return tasks if tasks[:1].isdigit() else ""


def lists_tasks(job_id: str) -> bool:
    """Whether it is a group that names its tasks, which `12_[?]` does not."""
    start = job_id.find("_[")
    return start >= 0 and job_id[start + 2 : start + 3].isdigit()


def split_cluster(reference: str) -> tuple[str, str]:
    """Splits `cluster:id`. Either part may be empty, or hold colons: `host:2222` and `12_[1-9:2]`."""
    head, bracket, tasks = reference.strip().partition("_[")
    cluster, _, job_id = head.rpartition(":")
    return cluster, job_id and job_id + bracket + tasks


def short_id(job_id: str) -> str:
    """Returns the id cut short for showing, as scattered tasks can make one of many kilobytes."""
    cut = job_id.find(",", _LONGEST_SHOWN) if is_task_group(job_id) else -1
    return job_id if cut < 0 else f"{job_id[:cut]},…]"


def task_ranges(job_id: str) -> list[range]:
    """Returns the task indexes that an id stands for, never expanded: there can be millions."""
    match = _TASKS.fullmatch(job_id)
    return index_ranges(match["one"] or match["many"]) if match else []


def index_ranges(text: str) -> list[range]:
    """Returns the ranges in `1,3-9:2`, ignoring a cap such as `%4` and whatever is not a range."""
    parts = (_RANGE.fullmatch(part) for part in text.partition("%")[0].split(","))
    return [range(int(part[1]), int(part[2] or part[1]) + 1, int(part[3] or 1)) for part in parts if part]


def group_id(array: str, indexes: Sequence[int]) -> str:
    """Returns the id of some tasks of an array, from their indexes in rising order."""
    return task_id(array, index_list(indexes))


def index_list(indexes: Sequence[int]) -> str:
    """Returns a list such as `1,3-9:2`, from indexes in rising order."""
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
    return ",".join(parts)


def is_task_group(job_id: str) -> bool:
    return "_[" in job_id


def count_tasks(job_id: str) -> int:
    if not is_task_group(job_id):
        return 1
    return 0 if job_id.endswith(OTHER_TASKS) else sum(len(indexes) for indexes in task_ranges(job_id)) or 1


def overlaps(wanted: str, job_id: str) -> bool:
    """Whether the id `wanted` covers any of the record `job_id`."""
    if job_id == wanted or job_id.startswith((f"{wanted}_", f"{wanted}+")):
        return True
    array = array_of(wanted)
    if array is None or array != array_of(job_id):
        return False
    shorter, longer = sorted((wanted, job_id), key=len)
    return any(any(common_tasks(longer, indexes)) for indexes in task_ranges(shorter))


def records_under(wanted: Sequence[str], job_ids: Sequence[str]) -> dict[str, list[int]]:
    """Returns for each wanted id the positions in `job_ids` that it overlaps. Quick for thousands of both."""
    exact = {job_id: index for index, job_id in enumerate(job_ids)}
    by_parent: dict[str, list[int]] = {}
    for index, job_id in enumerate(job_ids):
        by_parent.setdefault(parent_id_of(job_id), []).append(index)
    groups = {
        key: [index for index in found if is_task_group(job_ids[index])] for key, found in by_parent.items()
    }
    answer = {}
    for job_id in wanted:
        one_task = in_array(job_id) and not is_task_group(job_id)
        candidates = (groups if one_task else by_parent).get(parent_id_of(job_id), [])
        answer[job_id] = [index for index in candidates if overlaps(job_id, job_ids[index])]
        if one_task and job_id in exact:
            answer[job_id] = [exact[job_id]]
    return answer


def parent_id_of(job_id: str) -> str:
    """Returns the id of the array or heterogeneous job that it is part of, or else its own."""
    return job_id.partition("_")[0].partition("+")[0]


def is_plain_number(job_id: str) -> bool:
    """Whether it is neither a name, nor a part of an array or of a heterogeneous job."""
    return job_id.isdecimal()


def id_number(job_id: str) -> int:
    """Returns the number of the job or of its array, or 0 where ids are names."""
    number = job_id if job_id.isdecimal() else parent_id_of(job_id)
    return int(number) if number.isdecimal() else 0


@lru_cache(maxsize=64)
def _in_order(job_id: str) -> tuple[list[range], list[int]]:
    """Returns the id's ranges sorted by start, and the highest stop up to each one."""
    ranges = sorted(task_ranges(job_id), key=lambda indexes: indexes.start)
    return ranges, list(accumulate((indexes.stop for indexes in ranges), max))


def common_tasks(job_id: str, indexes: range) -> Iterator[range]:
    """Yields the parts of `indexes` that the id has. It bisects, as both can have thousands of ranges."""
    ranges, reach = _in_order(job_id)
    position = bisect_left(ranges, indexes.stop, key=lambda span: span.start) - 1
    while position >= 0 and reach[position] > indexes.start:
        if both := _intersection(indexes, ranges[position]):
            yield both
        position -= 1


def _intersection(first: range, second: range) -> range:
    earlier, later = sorted((first, second), key=lambda indexes: indexes.start)
    # After so many steps, the two fall on each other as they did at first.
    start = next((index for index in later[: earlier.step] if index in earlier), later.stop)
    return range(start, min(first.stop, second.stop), math.lcm(first.step, second.step))


def natural_order(job_id: str) -> tuple[int, ...]:
    """Returns a key that sorts `9` before `10`, and `12_2` before `12_10`."""
    # The digits in an id that is a name say nothing of its order.
    parent_id = parent_id_of(job_id)
    numbered = job_id if parent_id.isdecimal() else f"0{job_id[len(parent_id) :]}"
    return tuple(int(number) for number in re.findall(r"[0-9]+", numbered)[:2])
