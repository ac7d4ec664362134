"""The log of commands that were run on the clusters, for the user to see. It is kept in memory only."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec import Struct

from slurmtui.errors import SlurmtuiError

MAX_ENTRIES = 2000

_LOOK_BACK_FOR_REPEATS = 8
_SECRET_NAME = r"--export|[\w-]*(?:token|secret|passw|key|auth)[\w-]*"


class LogEntry(Struct):
    """One command in the log, or one series of repeated commands."""

    number: int
    cluster: str
    text: str
    began: float
    seconds: float | None = None
    """How long it took. None while it runs."""
    outcome: str = ""
    failed: bool = False
    times: int = 1
    series: str | None = None


class CommandLog:
    """The latest commands, oldest first."""

    def __init__(self) -> None:
        self.entries: deque[LogEntry] = deque(maxlen=MAX_ENTRIES)
        self._count = 0

    @contextmanager
    def record(self, cluster: str, text: str, series: str | None = None) -> Iterator[LogEntry]:
        """Logs and times the block. Runs of one `series`, such as a followed log's reads, share an entry."""
        self._count += 1
        entry = LogEntry(self._count, cluster, text, time.time(), series=series)
        for earlier in islice(reversed(self.entries), _LOOK_BACK_FOR_REPEATS if series else 0):
            if (earlier.cluster, earlier.series, earlier.failed) == (cluster, series, False):
                entry.number, entry.times = earlier.number, earlier.times + 1
                self.entries[self.entries.index(earlier)] = entry
                break
        else:
            self.entries.append(entry)
        began = time.monotonic()
        try:
            yield entry
        except BaseException as error:
            entry.failed = isinstance(error, Exception)
            entry.outcome = error.title if isinstance(error, SlurmtuiError) else "stopped"
            raise
        finally:
            entry.seconds = time.monotonic() - began


def without_secrets(before: str, argument: str) -> str:
    """Returns the argument with secrets masked, as in `--export`. `before` is the previous argument."""
    if before.startswith("--") and re.fullmatch(_SECRET_NAME, before, re.IGNORECASE):
        return "***"
    return re.sub(rf"(?is)(?<![\w-])({_SECRET_NAME})=.*", r"\1=***", argument)
