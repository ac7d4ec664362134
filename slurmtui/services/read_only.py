"""Enforces a cluster's `read_only`: its scheduler and its files refuse whatever is not known to only read."""

from collections.abc import Callable, Container
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, TypeVar, cast

from slurmtui.schedulers.base import Scheduler
from slurmtui.schedulers.capabilities import READING_METHODS, ObjectStore

if TYPE_CHECKING:
    from slurmtui.remote.files.access import Files

_Seam = TypeVar("_Seam", Scheduler, ObjectStore)

_WRITER_READS = ("look", "partials", "real_path")


def read_only_scheduler(scheduler: _Seam, refuse: Callable[[], None]) -> _Seam:
    """Returns a proxy that refuses each async method that is not marked with `@reads`."""
    return cast(_Seam, _ReadOnly(scheduler, READING_METHODS, refuse))


def read_only_files(files: "Files", refuse: Callable[[], None]) -> "Files":
    """Returns a proxy whose `writer`, the only way to change a file, can only read."""
    return cast("Files", _ReadOnlyFiles(files, refuse))


class _ReadOnly:
    """A proxy that calls `refuse` in place of each async method that is not in `allowed`."""

    def __init__(self, target: object, allowed: Container[str], refuse: Callable[[], None]) -> None:
        self._target = target
        self._allowed = allowed
        self._refuse = refuse

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The target's class, so that `isinstance` finds a scheduler's capabilities."""
        return type(self._target)

    def __getattr__(self, name: str) -> object:
        found = getattr(self._target, name)
        return self._write if iscoroutinefunction(found) and name not in self._allowed else found

    async def _write(self, *_: object, **__: object) -> None:
        self._refuse()


class _ReadOnlyFiles:
    def __init__(self, files: "Files", refuse: Callable[[], None]) -> None:
        self._files = files
        self._refuse = refuse

    def __getattr__(self, name: str) -> object:
        return getattr(self._files, name)

    async def writer(self) -> object:
        return _ReadOnly(await self._files.writer(), _WRITER_READS, self._refuse)
