"""The transfers that are not done, a file each. Whoever has locked a file carries out its transfer."""

import errno
import fcntl
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from slurmtui.model.transfer_order import ORDER_VERSION, Order
from slurmtui.model.versions import is_newer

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
    draft = path.with_suffix(".new")
    file = draft.open("xb", buffering=0)
    try:
        try_lock(file)
        # Python's encoder, which spells out the surrogates that stand for bytes that are not UTF-8.
        content = json.dumps(msgspec.to_builtins(order)).encode()
        # On a disk that fills up, an unbuffered write takes what fits and raises nothing.
        if file.write(content) != len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # NFS reports a full quota only now.
        os.fsync(file.fileno())
        draft.rename(path)
    except OSError:
        file.close()
        draft.unlink(missing_ok=True)
        raise
    return KeptOrder(order, path, file)


def claim_all(folder: Path) -> tuple[list[KeptOrder], list[str]]:
    """Those that no running slurmtui has, oldest first, and a note on each file that cannot be used."""
    claimed, notes = [], []
    for path in sorted(folder.glob("*.json")):
        try:
            file = path.open("r+b", buffering=0)
        except OSError:
            continue
        try:
            if try_lock(file) and path.exists():
                claimed.append(KeptOrder(_read(file), path, file))
                continue
        except (ValueError, OSError, msgspec.MsgspecError) as error:
            notes.append(f"A remembered transfer is not carried out: {error}. To drop it, delete {path}")
        file.close()
    return claimed, notes


def _read(file: BinaryIO) -> Order:
    fields = json.load(file)
    if is_newer(fields, ORDER_VERSION):
        raise ValueError("a newer slurmtui wrote it")
    order = msgspec.convert(fields, Order)
    if fields.get("harvest"):
        raise ValueError("it is for results, and has not been migrated yet")
    return order


def try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        # Some network file systems have no locks.
        pass
    return True
