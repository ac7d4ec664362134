"""`tasks.json`, which says beside a run's pulled results which task each folder is of. All here blocks."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from slurmtui.base.files import atomic_write
from slurmtui.model.job import ACTIVE_STATES, State
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.run import Part, Run, latest_attempts
from slurmtui.model.spec import OUT, fill_in, names_in
from slurmtui.services.outputs import local_folder, task_values

INDEX = "tasks.json"
OTHER_NAME = "slurmtui-tasks.json"
"""Its name where a result or a file of the user's has the usual one."""


class _Row(Struct, frozen=True, forbid_unknown_fields=True):
    task: int | None
    cluster: str
    id: str
    state: State
    parameters: dict[str, str]
    folder: str | None


def write_index(run: Run, parts: Sequence[Part], states: Mapping[tuple[str, int | None], State]) -> Path:
    """Lists the latest attempt at each task of the parts, which share a folder, and returns the file.

    `states` are by tag and index. Any other task keeps what the file said of it. Raises OSError.
    """
    root = Path(parts[0].destination)
    path, before = _own_index(root, parts)
    known = {(row.cluster, row.id): row for row in before or ()}
    rows = []
    for number, (part, index) in sorted(latest_attempts(parts).items(), key=lambda item: item[0] or 0):
        job_id = part.job_id if index is None else f"{part.job_id}_{index}"
        state, row = states.get((part.tag, index)), known.get((part.cluster, job_id))
        if state or not row:
            values = task_values(run, part, index)
            folder = task_folder(run, part, values) if state and state not in ACTIVE_STATES else None
            del values[OUT]
            row = _Row(number, part.cluster, job_id, state or State.UNKNOWN, values, folder)
        rows.append(row)
    if rows != before:
        # The folder on the cluster may be private.
        root.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(path, mode=0o666, overwrite=before is not None) as file:
            file.write(_encoded(rows))
    return path


def give_way(parts: Sequence[Part]) -> None:
    """Frees the usual name for a result that has it."""
    root = Path(parts[0].destination)
    if _read(root / INDEX, parts) is not None and not os.path.lexists(root / OTHER_NAME):
        with suppress(OSError):
            (root / INDEX).rename(root / OTHER_NAME)


def _own_index(root: Path, parts: Sequence[Part]) -> tuple[Path, list[_Row] | None]:
    """Returns the file to write, and its rows if it exists."""
    for path in (root / OTHER_NAME, root / INDEX):
        if (rows := _read(path, parts)) is not None:
            return path, rows
    return root / (OTHER_NAME if os.path.lexists(root / INDEX) else INDEX), None


def _read(path: Path, parts: Sequence[Part]) -> list[_Row] | None:
    """Returns the file's rows, if it lists these parts' tasks in just the way that it is written here."""
    with suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
        if path.is_file() and not path.is_symlink():
            data = path.read_bytes()
            rows, ids = msgspec.convert(json.loads(data), list[_Row]), {part.job_id for part in parts}
            if rows and all(parent_id_of(row.id) in ids for row in rows) and _encoded(rows) == data:
                return rows
    return None


def _encoded(rows: Sequence[_Row]) -> bytes:
    lines = ",\n".join(f"  {json.dumps(msgspec.to_builtins(row))}" for row in rows)
    return f"[\n{lines}\n]\n".encode()


def task_folder(run: Run, part: Part, values: Mapping[str, str]) -> str | None:
    """Returns where the task's own results are, or None if it should have some and none were pulled."""
    assert run.results
    own = sorted(filter(names_in, run.results.pull), key=lambda pattern: OUT not in names_in(pattern))
    for pattern in own:
        steps = pattern.split("/")
        last = max(position for position, step in enumerate(steps) if names_in(step))
        for count in range(last + 1, 0, -1):
            start = "/".join(steps[:count])
            source = posixpath.normpath(posixpath.join(part.workdir, fill_in(start, values)))
            path = local_folder(run, part, source) / posixpath.basename(source)
            if names_in(start) and os.path.exists(path):
                return os.path.relpath(path if os.path.isdir(path) else path.parent, part.destination)
    return None if own and part.array else "."
