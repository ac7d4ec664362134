"""A disk that really is full."""

import errno
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(folder, kind="tmpfs"):
    """Mounts one on the folder, or skips the test where that is not allowed."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = subprocess.run(["mount", "-t", kind, "-o", "size=2m", "tmpfs", folder], capture_output=True)
    if mount.returncode:
        pytest.skip(f"a {kind} cannot be mounted: {mount.stderr.decode().strip()}")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full_disk(folder):
    """For a folder on a `small_disk`."""
    filler = folder / "filler"
    with pytest.raises(OSError) as error:
        filler.write_bytes(bytes(4 << 20))
    assert error.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        filler.unlink()
