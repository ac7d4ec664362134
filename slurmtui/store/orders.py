"""The transfers that are not done, a file each. Whoever has locked a file carries out its transfer."""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from slurmtui.base.files import atomic_write, lock_file
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.model.transfer import ORDER_VERSION, Order

FOLDER = "transfers"


class KeptOrder:
    def __init__(self, order: Order, path: Path, file: BinaryIO) -> None:
        self.order = order
        self._path = path
        self._file = file

    def release(self) -> None:
        """Leaves it to the next run."""
        self._file.close()

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self.release()


def keep(folder: Path, order: Order) -> KeptOrder:
    """Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{time.time_ns()}-{os.getpid()}.json"
    with ExitStack() as on_failure:
        with atomic_write(path) as file:
            # Locked before it has its name. A second descriptor holds the lock once the first is closed.
            held = on_failure.enter_context(open(os.dup(file.fileno()), "wb", buffering=0))
            lock_file(held)
            file.write(to_json(order).encode())
        on_failure.pop_all()
    return KeptOrder(order, path, held)


def claim_all(folder: Path) -> tuple[list[KeptOrder], list[str]]:
    """Those that no running slurmtui has, oldest first, and a note on each file that cannot be used."""
    claimed, notes = [], []
    for path in sorted(folder.glob("*.json")):
        try:
            file = path.open("r+b", buffering=0)
        except OSError:
            continue
        try:
            lock_file(file)
            if path.exists():
                claimed.append(KeptOrder(_read(file), path, file))
                continue
        except BlockingIOError:
            pass
        except (ValueError, OSError) as error:
            notes.append(f"A remembered transfer is not carried out: {error}. To drop it, delete {path}")
        file.close()
    return claimed, notes


def _read(file: BinaryIO) -> Order:
    order = from_json(text := file.read(), Order, ORDER_VERSION)
    if from_json(text, dict).get("harvest"):
        raise ValueError("it is for results, and has not been migrated yet")
    return order
