"""What this machine keeps of a cluster: copies of logs, and the records of the Jobs that were deleted.

Everything here touches the disk, so it belongs in a thread.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from slurmtui.base.versioned_json import from_json, write_json
from slurmtui.config.paths import state_folder
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed
from slurmtui.model.job import Job
from slurmtui.model.spec import file_safe

VERSION = 1


class Deleted(Struct, frozen=True):
    jobs: list[Job]
    manifest: bytes
    """For a rerun."""


class Archive:
    def __init__(self, config: ClusterConfig) -> None:
        place = json.dumps([config.host, config.context, config.namespace]).encode()
        self._root = state_folder() / f"kubernetes-{VERSION}" / hashlib.sha256(place).hexdigest()[:16]

    def log(self, name: str) -> Path:
        return self._root / "logs" / name

    def keep(self, name: str, uid: str, deleted: Deleted) -> None:
        with writing_in(self._root / "deleted"):
            write_json(self._record(name, uid), deleted)

    def forget(self, name: str, uid: str) -> None:
        with suppress(OSError):
            self._record(name, uid).unlink()

    def deleted(self, *, since: float = 0, names: frozenset[str] | None = None) -> list[Deleted]:
        """The oldest first. One that cannot be read is left out."""
        found = []
        for path in (self._root / "deleted").glob("*.json"):
            with suppress(OSError, ValueError):
                is_named = names is None or path.name.partition("_")[0] in names
                if is_named and (moment := path.stat().st_mtime) >= since:
                    found.append((moment, from_json(path.read_bytes(), Deleted)))
        return [each for _, each in sorted(found, key=lambda pair: pair[0]) if each.jobs]

    def _record(self, name: str, uid: str) -> Path:
        return self._root / "deleted" / f"{file_safe(name)}_{file_safe(uid)}.json"


def log_name(job: Job) -> str:
    """Under the start of the Job's uid, as a later Job can have its name."""
    return f"{file_safe(job.uid or '')[:8]}/{file_safe(job.id)}.log"


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        # Logs and manifests can hold what others must not read.
        for each in (folder.parent, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ActionFailed(
            f"Cannot write in {folder}: {error.strerror}",
            hint="Free some space there, or mend its permissions.",
        ) from None
