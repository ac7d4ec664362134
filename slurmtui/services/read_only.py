"""Enforces a cluster's `read_only`: the scheduler and the files that it hands out refuse every write."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slurmtui.remote.files.access import Files
    from slurmtui.schedulers.scheduler import Scheduler

# `find_submitted` finishes an interrupted submit, which can release its job.
SCHEDULER_WRITES = ("submit", "find_submitted", "replace", "change", "cancel_pending", "allocate")
_WRITER_READS = ("look", "partials", "real_path")


def guard_scheduler(scheduler: "Scheduler", refuse: Callable[[], None]) -> None:
    """Replaces its writing methods in place, so that it keeps its class and so its capabilities."""

    async def write(*_: object, **__: object) -> None:
        refuse()

    for name in SCHEDULER_WRITES:
        if hasattr(scheduler, name):
            setattr(scheduler, name, write)


def guard_files(files: "Files", refuse: Callable[[], None]) -> None:
    """Makes its `writer` give one that can only look."""
    open_writer = files.writer

    async def writer() -> Any:
        return _ReadOnlyWriter(await open_writer(), refuse)

    files.writer = writer  # type: ignore[method-assign]


class _ReadOnlyWriter:
    def __init__(self, writer: object, refuse: Callable[[], None]) -> None:
        self._writer = writer
        self._refuse = refuse

    def __getattr__(self, name: str) -> object:
        if name not in _WRITER_READS:
            self._refuse()
        return getattr(self._writer, name)
