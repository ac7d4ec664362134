"""The `[sweep]` of a job file: lists, globs and random draws."""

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

# The globs of a job file, which find each local file once whatever links there are.


def matching(pattern: str, folder: Path) -> Iterator[Path]:
    """`**` enters no link to a folder, and a wildcard matches no leading dot."""
    *above, last = Path(os.path.expanduser(pattern)).parts or (".",)
    if last == "**":
        above, last = [*above, last], "*"
    folders = [folder]
    for part in above:
        found = (
            each
            for start in folders
            for each in (_with_all_below(start) if part == "**" else _in(start, part))
        )
        by_real_path: dict[str, Path] = {}
        for each in sorted(filter(os.path.isdir, found), key=lambda path: (_links_in(path), path)):
            by_real_path.setdefault(os.path.realpath(each), each)
        folders = list(by_real_path.values())
    matches = (each for start in folders for each in _in(start, last))
    return filter(os.path.isdir, matches) if pattern.endswith("/") else matches


def _in(folder: Path, part: str) -> list[Path]:
    """A link to a folder is left out if that folder matches too."""
    paths = [folder / name for name in sorted(glob.iglob(part, root_dir=folder))]
    aliases = {path for path in paths if os.path.islink(path) and os.path.isdir(path)}
    seen = {os.path.realpath(path) for path in paths if path not in aliases} if aliases else set()
    return [path for path in paths if path not in aliases or os.path.realpath(path) not in seen]


def _with_all_below(top: Path) -> Iterator[Path]:
    for folder, below, _ in os.walk(top):
        below[:] = [name for name in below if not name.startswith(".")]
        yield Path(folder)


def _links_in(path: Path) -> int:
    return sum(map(os.path.islink, (path, *path.parents)))


_Count = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
_DRAWS: tuple[Literal["uniform", "log_uniform", "choice"], ...] = ("uniform", "log_uniform", "choice")


class WrittenSweep(Struct, kw_only=True):
    max_running: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    count: _Count | None = None
    seed: Annotated[int, Meta(ge=0, le=10**15)] = 0
    parameters: dict[str, Any]


class _Source(Struct, kw_only=True):
    files: str | None = None
    uniform: list[Any] | None = None
    log_uniform: list[Any] | None = None
    choice: list[Any] | None = None
    count: _Count | None = None
    seed: Annotated[int, Meta(ge=0, le=10**15)] | None = None


def read_sweep(path: Path, written: WrittenSweep, root: Path) -> tuple[Sweep, tuple[str, ...]]:
    """Also returns the files that its globs found. Those are named from `root`."""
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
        # After each, so that a huge sweep is refused before more of it is built.
        if Sweep(parameters, tuple(together)).task_count > MAX_TASKS:
            problem = f"make more than {MAX_TASKS:,} tasks"
            raise wrong_key(path, "sweep.parameters", problem, "Use fewer values, or several job files.")
    if written.count and not together:
        raise wrong_key(
            path,
            "sweep.count",
            "no parameter is drawn with it",
            "Add one such as lr = { uniform = [0, 1] }, or take it out.",
        )
    return Sweep(parameters, tuple(together), written.max_running), tuple(files)


def plain_values(path: Path, key: str, written: Any) -> tuple[str, ...]:
    values = written if isinstance(written, list) else [written]
    if not values or any(isinstance(value, list | dict) or "\0" in str(value) for value in values):
        raise wrong_key(path, key, "not a list of plain values", 'Write it as [1, 2] or ["a", "b"].')
    return tuple(str(value).lower() if isinstance(value, bool) else str(value) for value in values)


def _files(path: Path, key: str, pattern: str, root: Path) -> tuple[str, ...]:
    matches = matching(pattern, path.parent)
    found = [os.path.relpath(each, root) for each in itertools.islice(matches, MAX_TASKS + 1)]
    if not found:
        raise wrong_key(path, key, f"no file matches {pattern}", f"The pattern starts at {path.parent}.")
    if outside := next((each for each in found if each.split("/")[0] == ".."), None):
        raise wrong_key(
            path, key, f"{outside} is outside {root}", "Only what is inside can reach the cluster."
        )
    # A leading dash would make an option of it.
    return tuple(f"./{each}" if each[0] == "-" else each for each in sorted(set(found), key=natural_key))


def _drawn(path: Path, name: str, source: _Source, sweep: WrittenSweep) -> tuple[str, ...]:
    kind = next(kind for kind in _DRAWS if getattr(source, kind) is not None)
    key = f"sweep.parameters.{name}.{kind}"
    among = plain_values(path, key, getattr(source, kind))
    if (count := source.count or sweep.count) is None:
        raise wrong_key(
            path, "sweep.count", f"missing, and {name} is drawn at random", "Write count = 20 under [sweep]."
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
