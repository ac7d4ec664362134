"""Files on this machine: the atomic write and the file lock."""

import errno
import fcntl
import os
import select
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path, *, mode: int = 0o600, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` at the end of the block, once all of it is on the disk.

    A symlink is followed. A file that exists keeps its mode, and a new one gets `mode` less the umask.
    Raises OSError, and then leaves `path` as it was.
    """
    target = Path(os.path.realpath(path))
    old_mode = _mode_to_keep(target, overwrite)
    temporary = target.with_name(f".slurmtui-{os.urandom(6).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode if old_mode is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            if old_mode is not None:
                # FAT and some network file systems have no modes.
                with suppress(OSError):
                    os.fchmod(descriptor, old_mode)
            yield file
            file.flush()
            # NFS reports a full quota only now.
            fsync(descriptor)
        if not overwrite:
            # Claims the name, in case a file has appeared meanwhile.
            target.touch(exist_ok=False)
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _mode_to_keep(path: Path, overwrite: bool) -> int | None:
    """Returns the mode of the file to replace, or None if there is none."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not overwrite:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    # A rename would not stop at either of these.
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    return stat.S_IMODE(mode)


def fsync(descriptor: int) -> None:
    """Waits until the file is on the disk, where its file system can do that."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def lock_file(file: BinaryIO | int, *, wait: bool = False, byte: int | None = None) -> bool:
    """Locks the file until it is closed. Returns False on a file system that has no locks.

    Raises BlockingIOError if the lock is taken. A lock on one `byte` belongs to the whole process.
    """
    how = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
    try:
        if byte is None:
            fcntl.flock(file, how)
        else:
            fcntl.lockf(file, how, 1, byte)
    except OSError as error:
        # POSIX lets lockf answer with either.
        if error.errno == errno.EAGAIN or (error.errno == errno.EACCES and byte is not None):
            raise BlockingIOError(errno.EAGAIN, "another process has locked it") from None
        return False
    return True


def write_all(descriptor: int, data: bytes) -> None:
    """Blocks until all is written. It takes no lock, so a thread that is stuck here holds up no exit."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
