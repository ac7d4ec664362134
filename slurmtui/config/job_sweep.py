"""Reads the `[sweep]` of a job file (lists, globs and random draws), and expands a job file's globs."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from slurmtui.config.toml_file import to_schema, wrong_key
from slurmtui.model.files import natural_key
from slurmtui.model.spec import MAX_TASKS, OUT
from slurmtui.model.sweep import Sweep, draw

_Count = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
_DRAWS: tuple[Literal["uniform", "log_uniform", "choice"], ...] = ("uniform", "log_uniform", "choice")


def matching(pattern: str, folder: Path) -> Iterator[Path]:
    """Returns the paths that match a glob, each once whatever symlinks there are.

    `**` enters no symlink to a folder, and a wildcard matches no leading dot.
    """
    *above, last = Path(os.path.expanduser(pattern)).parts or (".",)
    if last == "**":
        above, last = [*above, last], "*"
    folders = [folder]
    for part in above:
        found = (
            match
            for start in folders
            for match in (_walk_folders(start) if part == "**" else _glob_in(start, part))
        )
        by_real_path: dict[str, Path] = {}
        for match in sorted(filter(os.path.isdir, found), key=lambda path: (_count_symlinks(path), path)):
            by_real_path.setdefault(os.path.realpath(match), match)
        folders = list(by_real_path.values())
    matches = (match for start in folders for match in _glob_in(start, last))
    return filter(os.path.isdir, matches) if pattern.endswith("/") else matches


def _glob_in(folder: Path, part: str) -> list[Path]:
    """Returns the matches in one folder. A symlink to a folder is left out if that folder matches too."""
    paths = [folder / name for name in sorted(glob.iglob(part, root_dir=folder))]
    aliases = {path for path in paths if os.path.islink(path) and os.path.isdir(path)}
    seen = {os.path.realpath(path) for path in paths if path not in aliases} if aliases else set()
    return [path for path in paths if path not in aliases or os.path.realpath(path) not in seen]


def _walk_folders(top: Path) -> Iterator[Path]:
    for folder, below, _ in os.walk(top):
        below[:] = [name for name in below if not name.startswith(".")]
        yield Path(folder)


def _count_symlinks(path: Path) -> int:
    return sum(map(os.path.islink, (path, *path.parents)))


class WrittenSweep(Struct, kw_only=True):
    """The `[sweep]` section, as it is written in a job file."""

    max_running: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    """The most tasks to run at once."""
    count: _Count | None = None
    """How many times the random parameters are drawn together."""
    seed: Annotated[int, Meta(ge=0, le=10**15)] = 0
    """The seed for those draws."""
    parameters: dict[str, Any]
    """A list of values, or a table with the keys below."""


class _Source(Struct, kw_only=True):
    files: str | None = None
    """A glob of local files, from the `[code]` folder."""
    uniform: list[Any] | None = None
    """Random draws from `[low, high]`."""
    log_uniform: list[Any] | None = None
    """The same, on a logarithmic scale."""
    choice: list[Any] | None = None
    """Random draws from a list."""
    count: _Count | None = None
    """Draws this parameter separately, this many times."""
    seed: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    """Its own seed."""


def read_sweep(path: Path, written: WrittenSweep, root: Path) -> tuple[Sweep, tuple[str, ...]]:
    """Returns the sweep, and the files that its globs found, as paths from `root`."""
    if not written.parameters:
        raise wrong_key(path, "sweep.parameters", "is empty", "Add one, such as seed = [0, 1, 2].")
    if len({name.replace("-", "_") for name in written.parameters}) < len(written.parameters):
        raise wrong_key(path, "sweep.parameters", "two names differ only in - and _", "Rename one.")
    parameters: dict[str, tuple[str, ...]] = {}
    together: list[str] = []
    files: list[str] = []
    for name, value in written.parameters.items():
        key = f"sweep.parameters.{name}"
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name) or name == OUT:
            hint = f"Use letters, digits, dashes and underscores, and not {OUT}, which is the task's folder."
            raise wrong_key(path, key, "not a usable name", hint)
        source = to_schema(path, value, _Source, key) if isinstance(value, dict) else None
        if source is None:
            parameters[name] = plain_values(path, key, value)
        elif sum(getattr(source, kind) is not None for kind in ("files", *_DRAWS)) != 1:
            raise wrong_key(
                path, key, "needs one source of values", "Give files, uniform, log_uniform or choice."
            )
        elif source.files is not None:
            parameters[name] = _files(path, f"{key}.files", source.files, root)
            files += parameters[name]
        else:
            parameters[name] = _drawn(path, name, source, written)
            together += [] if source.count else [name]
        # After each parameter, so that a huge sweep is refused before more of it is built.
        if Sweep(parameters, tuple(together)).task_count > MAX_TASKS:
            problem = f"make more than {MAX_TASKS:,} tasks"
            raise wrong_key(path, "sweep.parameters", problem, "Use fewer values, or several job files.")
    if written.count and not together:
        raise wrong_key(
            path,
            "sweep.count",
            "no parameter is sampled at random",
            "Add one such as lr = { uniform = [0, 1] }, or remove it.",
        )
    return Sweep(parameters, tuple(together), written.max_running), tuple(files)


def plain_values(path: Path, key: str, written: Any) -> tuple[str, ...]:
    """Returns a scalar, or a list of scalars, as strings. Raises WrongKey for anything else."""
    values = written if isinstance(written, list) else [written]
    if not values or any(isinstance(value, list | dict) or "\0" in str(value) for value in values):
        raise wrong_key(path, key, "not a list of plain values", 'Write it as [1, 2] or ["a", "b"].')
    return tuple(str(value).lower() if isinstance(value, bool) else str(value) for value in values)


def _files(path: Path, key: str, pattern: str, root: Path) -> tuple[str, ...]:
    matches = matching(pattern, path.parent)
    found = [os.path.relpath(file, root) for file in itertools.islice(matches, MAX_TASKS + 1)]
    if not found:
        raise wrong_key(path, key, f"no file matches {pattern}", f"The pattern starts at {path.parent}.")
    if outside := next((file for file in found if file.split("/")[0] == ".."), None):
        raise wrong_key(path, key, f"{outside} is outside {root}", "Only files inside it are uploaded.")
    # A leading dash would make an option of it.
    return tuple(f"./{file}" if file[0] == "-" else file for file in sorted(set(found), key=natural_key))


def _drawn(path: Path, name: str, source: _Source, sweep: WrittenSweep) -> tuple[str, ...]:
    kind = next(kind for kind in _DRAWS if getattr(source, kind) is not None)
    key = f"sweep.parameters.{name}.{kind}"
    among = plain_values(path, key, getattr(source, kind))
    if (count := source.count or sweep.count) is None:
        raise wrong_key(
            path,
            "sweep.count",
            f"missing, and {name} is sampled at random",
            "Write count = 20 under [sweep].",
        )
    if kind != "choice":
        try:
            low, high = map(float, among)
        except ValueError:
            low = high = math.nan
        if not (low < high and math.isfinite(high - low) and (kind == "uniform" or low > 0)):
            above = ", both above zero" if kind == "log_uniform" else ""
            raise wrong_key(
                path, key, "not a range", f"Write the lower number and then the higher{above}: [1e-5, 1e-2]."
            )
    return draw(kind, among, count, f"{sweep.seed if source.seed is None else source.seed} {name}")
