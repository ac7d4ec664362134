"""Reads the `[sweep]` of a job file (trials, lists, globs and random draws), and expands globs."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from slurmtui.config.toml_file import to_schema, wrong_key
from slurmtui.model.files import natural_key
from slurmtui.model.spec import MAX_TASKS, OUT, JobSpec
from slurmtui.model.sweep import Sweep, draw

_Count = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
_DRAWS = ("uniform", "log_uniform", "integers", "choice")
_LIKE_A_VALUE = re.compile(r"true|false|-?[0-9][-+.0-9eE]*")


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
    trials: list[Any] | None = None
    """Combinations of your own, as in `[{ lr = 0.1, arch = "mlp" }, { lr = 0.3, arch = "cnn" }]`."""
    parameters: dict[str, Any] = {}
    """A list of values, or a table with the keys below."""


class _Source(Struct, kw_only=True):
    files: str | None = None
    """A glob of local files, from the `[code]` folder."""
    uniform: list[Any] | None = None
    """Random draws from `[low, high]`."""
    log_uniform: list[Any] | None = None
    """The same, on a logarithmic scale."""
    integers: list[Any] | None = None
    """Random whole numbers from `[low, high]`, both included."""
    choice: list[Any] | None = None
    """Random draws from a list."""
    count: _Count | None = None
    """Draws this parameter separately, this many times."""
    seed: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    """Its own seed."""


def read_sweep(path: Path, written: WrittenSweep, root: Path) -> tuple[Sweep, tuple[str, ...]]:
    """Returns the sweep, and the files that its globs found, as paths from `root`."""
    trials = {} if written.trials is None else _trials(path, written.trials)
    if not written.parameters and not trials:
        hint = "Add one under [sweep.parameters], such as seed = [0, 1, 2], or give trials."
        raise wrong_key(path, "sweep.parameters", "is empty", hint)
    if both := trials.keys() & written.parameters.keys():
        raise wrong_key(path, f"sweep.parameters.{min(both)}", "is also in the trials", "Keep one of them.")
    names = [*trials, *written.parameters]
    if len({name.replace("-", "_") for name in names}) < len(names):
        raise wrong_key(path, "sweep.parameters", "two names differ only in - and _", "Rename one.")
    parameters: dict[str, tuple[str, ...]] = {}
    together: list[str] = []
    files: list[str] = []
    for name, value in written.parameters.items():
        key = f"sweep.parameters.{name}"
        _check_name(path, key, name)
        source = to_schema(path, value, _Source, key) if isinstance(value, dict) else None
        if source is None:
            parameters[name] = plain_values(path, key, value)
        elif sum(getattr(source, kind) is not None for kind in ("files", *_DRAWS)) != 1:
            raise wrong_key(
                path,
                key,
                "needs one source of values",
                "Give files, uniform, log_uniform, integers or choice.",
            )
        elif source.files is not None:
            parameters[name] = _files(path, f"{key}.files", source.files, root)
            files += parameters[name]
        else:
            parameters[name] = _drawn(path, name, source, written)
            together += [] if source.count else [name]
        # After each parameter, so that a huge sweep is refused before more of it is built.
        if Sweep(parameters, tuple(together)).task_count * len(written.trials or [()]) > MAX_TASKS:
            problem = f"make more than {MAX_TASKS:,} tasks"
            raise wrong_key(path, "sweep.parameters", problem, "Use fewer values, or several job files.")
    if written.count and not together:
        raise wrong_key(
            path,
            "sweep.count",
            "no parameter is sampled at random",
            "Add one such as lr = { uniform = [0, 1] }, or remove it.",
        )
    return _times(trials, Sweep(parameters, tuple(together), written.max_running)), tuple(files)


def with_quoted(spec: JobSpec, path: Path, table: dict[str, Any]) -> JobSpec:
    """Returns the job with its `Sweep.quoted`. `table` is the job's, read with its decimals as numbers."""
    if not spec.sweep:
        return spec
    section = next(value for key, value in table.items() if key.lower() == "sweep")
    written = to_schema(path, section, WrittenSweep)
    given = [pair for trial in written.trials or () for pair in trial.items()]
    for name, values in written.parameters.items():
        if isinstance(values, dict):
            source = to_schema(path, values, _Source)
            values = list(spec.sweep.parameters[name]) if source.files else source.choice or []
        given += ((name, value) for value in (values if isinstance(values, list) else [values]))
    quoted = {(name, text) for name, text in given if isinstance(text, str) and _LIKE_A_VALUE.fullmatch(text)}
    return replace(spec, sweep=replace(spec.sweep, quoted=tuple(sorted(quoted))))


def _check_name(path: Path, key: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name) or name == OUT:
        hint = f"Use letters, digits, dashes and underscores, and not {OUT}, which is the task's folder."
        raise wrong_key(path, key, "not a usable name", hint)


def _trials(path: Path, trials: list[Any]) -> dict[str, tuple[str, ...]]:
    """Returns by name the value that each trial has."""
    if not 0 < len(trials) <= MAX_TASKS:
        problem = f"has more than {MAX_TASKS:,} trials" if trials else "is empty"
        raise wrong_key(path, "sweep.trials", problem, f"Give 1 to {MAX_TASKS:,} trials.")
    for number, trial in enumerate(trials):
        key = f"sweep.trials[{number}]"
        if not isinstance(trial, dict) or not trial:
            raise wrong_key(path, key, "has no names and values", "Write each trial as { lr = 0.1 }.")
        if odd := trial.keys() ^ trials[0].keys():
            problem = f"is not in trial {0 if min(odd) in trial else number}"
            hint = 'Give every trial the same names, with "" for a value that it does not use.'
            raise wrong_key(path, f"sweep.trials.{min(odd)}", problem, hint)
        for name, value in trial.items():
            _check_name(path, f"{key}.{name}", name)
            if isinstance(value, list | dict):
                hint = 'Give a number or text, such as "64,64" for several.'
                raise wrong_key(path, f"{key}.{name}", "not a plain value", hint)
    return {
        name: plain_values(path, f"sweep.trials.{name}", [trial[name] for trial in trials])
        for name in trials[0]
    }


def _times(trials: dict[str, tuple[str, ...]], sweep: Sweep) -> Sweep:
    """Returns the sweep run once for each trial. The trials change slowest, then what is drawn together."""
    if not trials:
        return sweep
    # A sweep has one group of parameters that change in step, so the group lists each pair of the two.
    drawn = {name: sweep.parameters[name] for name in sweep.drawn_together}
    trial_count, draw_count = (max(map(len, group.values()), default=1) for group in (trials, drawn))
    in_step = {
        name: tuple(value for value in values for _ in range(draw_count)) for name, values in trials.items()
    }
    in_step |= {name: values * trial_count for name, values in drawn.items()}
    others = {name: values for name, values in sweep.parameters.items() if name not in drawn}
    return Sweep(in_step | others, tuple(in_step), sweep.max_running)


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
    seed = f"{sweep.seed if source.seed is None else source.seed} {name}"
    if kind == "choice":
        return draw("choice", among, count, seed)
    if kind == "integers":
        return draw("choice", _whole_numbers(path, key, among), count, seed)
    try:
        low, high = map(float, among)
    except ValueError:
        low = high = math.nan
    if not (low < high and math.isfinite(high - low) and (kind == "uniform" or low > 0)):
        above = ", both above zero" if kind == "log_uniform" else ""
        raise wrong_key(
            path, key, "not a range", f"Write the lower number and then the higher{above}: [1e-5, 1e-2]."
        )
    return draw("uniform" if kind == "uniform" else "log_uniform", among, count, seed)


def _whole_numbers(path: Path, key: str, ends: tuple[str, ...]) -> range:
    are_whole = len(ends) == 2 and all(re.fullmatch(r"-?[0-9]{1,15}", end) for end in ends)
    if are_whole and (numbers := range(int(ends[0]), int(ends[1]) + 1)):
        return numbers
    raise wrong_key(path, key, "not a range", "Write the lowest whole number and then the highest: [1, 5].")
